"""Small layers on tokens, which have the layout (batch, rows, columns, channels)."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmin_ros.model.presets import ModelConfig

HEAD_WIDTH = 32  # channels per attention head


def apply_channels_first(layer: Callable[[Tensor], Tensor], tokens: Tensor) -> Tensor:
    """Apply a layer that expects (B, C, H, W). No data is copied: the permuted view is channels-last."""
    return layer(tokens.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def upsample_tokens(tokens: Tensor) -> Tensor:
    return apply_channels_first(lambda x: F.interpolate(x, scale_factor=2.0, mode="bilinear"), tokens).to(tokens.dtype)


class MaskedNormalization(nn.Module):
    """Subtract each channel's mean and divide by the contrast, both over the valid pixels. Other pixels become 0."""

    contrast_epsilon = 0.02

    def forward(self, pixels: Tensor, valid: Tensor) -> Tensor:
        valid_count = valid.sum((1, 2), keepdim=True).clamp(min=1)
        pixels = (pixels - (pixels * valid).sum((1, 2), keepdim=True) / valid_count) * valid
        contrast = (pixels.square().sum((1, 2), keepdim=True) / valid_count).mean(3, keepdim=True).sqrt()
        return (pixels / (contrast + self.contrast_epsilon)).contiguous()


class UpsampleAdd(nn.Module):
    """One top-down step of a feature pyramid."""

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        return upsample_tokens(coarse) + fine


class TokenConv(nn.Conv2d):
    def forward(self, tokens: Tensor) -> Tensor:
        return apply_channels_first(super().forward, tokens)


class OverlapStem(nn.Sequential):
    """Three convolutions with batch norms. In evaluation mode each norm is folded into its convolution."""

    def __init__(self, width: int) -> None:
        super().__init__(
            *(nn.Conv2d(3, 32, 3, 1, 1, bias=False), nn.BatchNorm2d(32), nn.ReLU(inplace=True)),
            *(nn.Conv2d(32, 32, 4, 2, 1, bias=False), nn.BatchNorm2d(32), nn.ReLU(inplace=True)),
            *(nn.Conv2d(32, width, 4, 2, 1, bias=False), nn.BatchNorm2d(width)),
        )

    def fold_batch_norms(self) -> Iterator[tuple[Tensor, Tensor, int, int, bool]]:
        """Yield each convolution's folded weight and bias, its stride and padding, and whether a ReLU follows."""
        layers: list[Any] = list(self)
        for conv, norm in zip(layers[::3], layers[1::3], strict=True):
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            weight, bias = conv.weight * scale[:, None, None, None], norm.bias - scale * norm.running_mean
            yield weight, bias, conv.stride[0], conv.padding[0], norm is not layers[-1]

    def _run_folded(self, x: Tensor) -> Tensor:
        for weight, bias, stride, padding, has_relu in self.fold_batch_norms():
            x = F.conv2d(x, weight, bias, stride, padding)
            x = x.relu_() if has_relu else x
        return x

    def forward(self, pixels: Tensor) -> Tensor:
        return apply_channels_first(super().forward if self.training else self._run_folded, pixels)


class PatchMerging(nn.Module):
    """VMamba's downsampling: concatenate 2x2 neighbors, normalize, project."""

    def __init__(self, width: int, output_width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * width)
        self.reduction = nn.Linear(4 * width, output_width, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        neighbors = [tokens[:, row::2, column::2] for row, column in ((0, 0), (1, 0), (0, 1), (1, 1))]
        return self.reduction(self.norm(torch.cat(neighbors, -1)))


def make_stem(config: ModelConfig) -> nn.Sequential:
    """Return the layers that map pixels to the tokens of the first stage."""
    width = config.widths[0]
    if config.stem == "patch":
        return nn.Sequential(TokenConv(3, width, 4, 4), nn.LayerNorm(width))
    return OverlapStem(width)


def make_downsampling(config: ModelConfig, stage: int) -> nn.Module:
    """Return the layer that maps the tokens of `stage` to those of the next stage."""
    width, output_width = config.widths[stage : stage + 2]
    if config.stem == "patch":
        return PatchMerging(width, output_width)
    return TokenConv(width, output_width, 4, 2, 1) if stage < 2 else TokenConv(width, output_width, 2, 2)
