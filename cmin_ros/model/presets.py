"""Network configurations. Importing this module does not import torch."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

STRIDE = 4  # pixels per descriptor
IMAGE_SIZE_MULTIPLE = 32  # pixels per token of the last stage; image width and height are multiples of it

BlockType = Literal["vss", "resnet", "vit", "localvim"]
PositionEncoding = Literal["offset", "radial"]
_Width = Annotated[int, Field(ge=32, le=2048, multiple_of=32)]
_Depth = Annotated[int, Field(ge=1, le=64)]


class ModelConfig(BaseModel):
    """The architecture of a network, as stored in its checkpoint."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    widths: tuple[_Width, _Width, _Width, _Width]
    depths: tuple[_Depth, _Depth, _Depth, _Depth]
    block: BlockType = "vss"
    states: int = Field(16, ge=1, le=64, description="State count of the selective scan, per channel.")
    step_rank: int | None = Field(None, ge=1, le=128, description="Rank of the scan's delta. None: width / 16.")
    stem: Literal["patch", "overlap"] = Field("patch", description="VMamba's patches, or overlapping convolutions.")
    lcam_divisor: Literal[1, 2] = Field(1, description="A stage's width divided by the width of its attention.")
    position_encoding: PositionEncoding = Field(
        "offset", description="How LCAM's values encode a token's position relative to the view's center."
    )
    pyramid_width: _Width = Field(96, description="Width of the feature pyramid of the descriptor head.")
    channels: int = Field(32, ge=4, le=256, description="Length of a descriptor.")


PRETRAINED_PRESET = "cmin-nano"

PRESETS = {
    config.name: config
    for config in (
        ModelConfig(
            name=PRETRAINED_PRESET,
            widths=(64, 128, 192, 256),
            depths=(2, 2, 4, 2),
            states=1,
            step_rank=14,
            stem="overlap",
            lcam_divisor=2,
        ),
        ModelConfig(name="cmin-t", widths=(96, 192, 384, 768), depths=(2, 2, 9, 2)),
        ModelConfig(name="cmin-s", widths=(96, 192, 384, 768), depths=(2, 2, 27, 2)),
        ModelConfig(name="cmin-b", widths=(128, 256, 512, 1024), depths=(2, 2, 27, 2)),
    )
}
