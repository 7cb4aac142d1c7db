"""CMIN: SFEM, LCAM, neck and heatmap head, with a descriptor head on the same SFEM features."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmin_ros.model.blocks import make_block
from cmin_ros.model.layers import (
    MaskedNormalization,
    TokenConv,
    UpsampleAdd,
    make_downsampling,
    make_stem,
    upsample_tokens,
)
from cmin_ros.model.lcam import LCAM
from cmin_ros.model.presets import STRIDE, ModelConfig

StageTokens = list[list[Tensor]]  # the output of every block of every stage


def compute_token_mask(valid: Tensor) -> Tensor:
    """Return 1 for the tokens whose pixels are all valid, and 0 for the others."""
    return (F.avg_pool2d(valid, STRIDE) > 0.99).float()


class CMIN(nn.Module):
    """The network. Images are (B, 3, H, W) in 0..1, and masks (B, 1, H, W) of 0 and 1. H and W are multiples of 32."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        widths, pyramid_width = config.widths, config.pyramid_width
        stages = list(zip(widths, config.depths, strict=True))
        self.input_normalization, self.upsample_add, self.gelu = MaskedNormalization(), UpsampleAdd(), nn.GELU()
        # `Checkpoint.fingerprint` hashes the names of the modules below, so renaming one invalidates every index.
        self.stem = make_stem(config)
        self.down = nn.ModuleList(make_downsampling(config, stage) for stage in range(3))
        self.sfem = nn.ModuleList(
            nn.Sequential(*(make_block(config, width) for _ in range(depth))) for width, depth in stages
        )
        self.stage_norm = nn.ModuleList(nn.LayerNorm(width) for width in widths)
        self.lcam = nn.ModuleList(
            nn.ModuleList(LCAM(width, width // config.lcam_divisor, config.position_encoding) for _ in range(depth))
            for width, depth in stages
        )
        self.neck = nn.ModuleList(nn.Linear(fine + coarse, fine) for fine, coarse in pairwise(widths))
        self.head = nn.Linear(widths[0], 1)
        nn.init.constant_(self.head.bias, -5.0)  # the prior: nearly every token is a negative
        self.lateral = nn.ModuleList(nn.Linear(width, pyramid_width) for width in widths)
        self.smooth = nn.ModuleList(TokenConv(pyramid_width, pyramid_width, 3, padding=1) for _ in range(2))
        self.describe = nn.Linear(pyramid_width, config.channels + 1)
        # Log inverse temperatures of training's token-level and view-level contrastive losses.
        self.log_gain = nn.Parameter(torch.tensor([math.log(12.0), math.log(40.0)]))

    def extract_tokens(self, image: Tensor, valid: Tensor) -> StageTokens:
        """Run the stem and the SFEM stages on one image. A map's tokens therefore do not depend on the view."""
        x = self.stem(self.input_normalization(image.permute(0, 2, 3, 1), valid.permute(0, 2, 3, 1)))
        tokens: StageTokens = []
        for stage, blocks in enumerate(self.sfem):
            if stage:
                # VMamba's merging has its own normalization.
                x = self.down[stage - 1](x if self.config.stem == "patch" else self.stage_norm[stage - 1](x))
            tokens.append([x := block(x) for block in blocks.children()])
        return tokens

    def compute_descriptors(self, tokens: StageTokens) -> tuple[Tensor, Tensor]:
        """Return unit descriptors (B, C, H/4, W/4), and the logits (B, 1, H/4, W/4) of their weights."""
        levels = [self.lateral[stage](self.stage_norm[stage](outputs[-1])) for stage, outputs in enumerate(tokens)]
        y = self.upsample_add(levels[3], levels[2])
        for stage in (1, 0):
            y = self.upsample_add(y, levels[stage])
            y = y + self.smooth[stage](self.gelu(y))
        out = self.describe(self.gelu(y)).float()
        return F.normalize(out[..., :-1], dim=-1).permute(0, 3, 1, 2), out[..., -1:].permute(0, 3, 1, 2)

    def compute_heatmap(self, view: StageTokens, reference: StageTokens) -> Tensor:
        """Run LCAM, neck and head. Return logits (B, H/4, W/4) that the view's center lies in each map token."""
        attended = [
            torch.stack([lcam(*pair) for lcam, *pair in zip(lcams.children(), *outputs, strict=True)]).sum(0)
            for lcams, *outputs in zip(self.lcam, view, reference, strict=True)
        ]
        y = attended[3]
        for stage in (2, 1, 0):
            y = F.gelu(self.neck[stage](torch.cat([upsample_tokens(y), attended[stage]], -1)))
        return self.head(y)[..., 0].float()

    def forward(self, image: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """Return unit descriptors (B, C, H/4, W/4) and weights (B, 1, H/4, W/4), which are 0 outside `valid`."""
        descriptors, logits = self.compute_descriptors(self.extract_tokens(image, valid))
        return descriptors, logits.sigmoid() * compute_token_mask(valid)
