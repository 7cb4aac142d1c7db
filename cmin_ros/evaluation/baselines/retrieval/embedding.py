"""Image embeddings for retrieval: the paper's ImageNet backbones, or pooled CMIN descriptors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmin_ros.errors import InputError
from cmin_ros.evaluation.baselines.retrieval.config import PATCH_SIDE_PX
from cmin_ros.model.checkpoint import read_tensors, write_tensors
from cmin_ros.model.devices import select_device, supports_bfloat16
from cmin_ros.model.encoder import Encoder

Embedder = Callable[[Sequence[np.ndarray]], np.ndarray]  # n square uint8 RGB images of any size to (n, d)

TIMM_MODEL_NAMES = {"densenet121": "densenet121.tv_in1k", "resnet50": "resnet50.a1_in1k"}

_FILE_FORMAT = "cmin-baseline"
_IMAGENET_MEAN, _IMAGENET_STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None] * 255


def resize_square(image: np.ndarray, side_px: int) -> np.ndarray:
    return cv2.resize(
        image, (side_px, side_px), interpolation=cv2.INTER_AREA if len(image) > side_px else cv2.INTER_CUBIC
    )


def create_pooled_embedder(encoder: Encoder, side_px: int = 128, grid_size: int = 4) -> Embedder:
    """Return an embedder that average-pools CMIN descriptors to `grid_size` x `grid_size`. It needs no download."""

    def compute_embeddings(images: Sequence[np.ndarray]) -> np.ndarray:
        valid = np.ones((side_px, side_px), bool)
        descriptors = torch.stack([encoder(resize_square(image, side_px), valid).descriptors for image in images])
        return F.normalize(F.adaptive_avg_pool2d(descriptors, grid_size), dim=1).flatten(1).cpu().numpy()

    return compute_embeddings


@dataclass(frozen=True)
class Backbone:
    """An `Embedder` whose network maps ImageNet-normalized images of `side_px` to vectors."""

    name: str
    network: nn.Module
    side_px: int = PATCH_SIDE_PX

    @classmethod
    def from_source(cls, source: str, device: str = "auto", side_px: int = PATCH_SIDE_PX) -> "Backbone":
        """Load ImageNet weights by a key of `TIMM_MODEL_NAMES`, or a file from `write_file`, which sets `side_px`."""
        if source in TIMM_MODEL_NAMES:
            name, network = source, _create_network(source, pretrained=True)
        elif not Path(source).is_file():
            raise InputError(f"The baseline is {source!r}; expected {', '.join(TIMM_MODEL_NAMES)} or a file.")
        else:
            tensors, metadata = read_tensors(Path(source))
            name, stored_side = metadata.get("backbone", ""), metadata.get("side", "")
            if metadata.get("format") != _FILE_FORMAT or name not in TIMM_MODEL_NAMES or not stored_side.isdecimal():
                raise InputError(f"{source} is not a baseline from `cmin tune-baseline`.")
            network, side_px = _create_network(name, pretrained=False), int(stored_side)
            try:
                network.load_state_dict(tensors)
            except RuntimeError as error:
                raise InputError(f"{source} is corrupt: its tensors do not match the {name} architecture.") from error
        network.to(select_device(device)[0], memory_format=torch.channels_last)  # type: ignore[call-overload]
        return cls(name, network, side_px)

    def write_file(self, path: Path) -> None:
        write_tensors(
            path, self.network.state_dict(), {"format": _FILE_FORMAT, "backbone": self.name, "side": str(self.side_px)}
        )

    def compute_embeddings(self, images: Sequence[np.ndarray]) -> Tensor:
        """Return (n, d) L2-normalized embeddings, leaving the network's training mode and gradients as they are."""
        device = next(self.network.parameters()).device
        batch = torch.from_numpy(np.stack([resize_square(image, self.side_px) for image in images])).permute(0, 3, 1, 2)
        with torch.autocast(device.type, torch.bfloat16, enabled=supports_bfloat16(device)):
            embeddings = self.network(((batch - _IMAGENET_MEAN) / _IMAGENET_STD).to(device))
        return F.normalize(embeddings.float(), dim=1)

    @torch.no_grad()
    def __call__(self, images: Sequence[np.ndarray]) -> np.ndarray:
        self.network.eval()
        return self.compute_embeddings(images).cpu().numpy()


def _create_network(name: str, pretrained: bool) -> nn.Module:
    try:
        import timm
    except (ImportError, RuntimeError) as error:  # RuntimeError: torchvision was built for another torch version
        raise InputError(f"The {name} baseline needs timm and torchvision. Run `pip install timm`.") from error
    try:
        return timm.create_model(TIMM_MODEL_NAMES[name], pretrained=pretrained, num_classes=0)
    except Exception as error:  # the hub client's exception types vary between versions
        raise InputError(
            f"Cannot download {TIMM_MODEL_NAMES[name]} from the Hugging Face hub: {type(error).__name__}."
        ) from error
