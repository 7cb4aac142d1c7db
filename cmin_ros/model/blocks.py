"""The SFEM block types: VSS, and the paper's alternatives. Each maps tokens (B, H, W, C) to the same shape."""

from importlib.util import find_spec

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmin_ros.model.layers import HEAD_WIDTH, TokenConv, apply_channels_first
from cmin_ros.model.presets import ModelConfig
from cmin_ros.model.scan.orders import get_local_scan_orders
from cmin_ros.model.vss import VSS, SelectiveScan


class ResNet(nn.Module):
    """A basic residual block."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            *(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()),
            *(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        return F.relu(tokens + apply_channels_first(self.branch, tokens))


class ViT(nn.Module):
    """Global self-attention and an MLP. A depthwise convolution encodes position, so any image size works."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.position = TokenConv(width, width, 3, padding=1, groups=width)
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        x = (tokens + self.position(tokens)).flatten(1, 2)
        queries, keys, values = self.qkv(self.norm(x)).unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2))
        return (x + self.mlp(x)).reshape(tokens.shape)


def apply_causal_conv_silu(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Apply a causal depthwise convolution and SiLU to `x`, (B, E, L), with a Conv1d's `weight` (E, 1, taps)."""
    if x.is_cuda and find_spec("causal_conv1d"):
        from causal_conv1d import causal_conv1d_fn

        return causal_conv1d_fn(x.contiguous(), weight[:, 0].float(), bias, activation="silu")
    return F.silu(F.conv1d(F.pad(x, (weight.shape[-1] - 1, 0)), weight, bias, groups=len(weight)))


class _VimBranch(SelectiveScan):
    """One scan order of a Vim block: a causal convolution, then a selective scan."""

    def __init__(self, width: int, state_count: int, rank: int | None) -> None:
        super().__init__(width, state_count, rank, order_count=1)
        self.conv = nn.Conv1d(2 * width, 2 * width, 4, groups=2 * width)

    def forward(self, x: Tensor, order: Tensor) -> Tensor:
        x = apply_causal_conv_silu(x[:, order].mT, self.conv.weight, self.conv.bias).mT
        y = self.scan_tokens(x, torch.arange(len(order), device=x.device)[None]) + x * self.D
        return y[:, order.argsort()]


class LocalVim(nn.Module):
    """The sum of Vim branches in global and windowed orders, each weighted by channel and by token."""

    def __init__(self, width: int, state_count: int, rank: int | None) -> None:
        super().__init__()
        inner_width = 2 * width
        self.norm = nn.LayerNorm(width)
        self.in_proj = nn.Linear(width, 2 * inner_width, bias=False)
        self.branches = nn.ModuleList(_VimBranch(width, state_count, rank) for _ in range(4))
        self.squeeze = nn.Sequential(nn.LayerNorm(inner_width), nn.Linear(inner_width, inner_width // 8), nn.GELU())
        self.by_channel = nn.Linear(inner_width // 8, inner_width)
        self.by_token = nn.Linear(inner_width // 4, 1)
        self.out_proj = nn.Linear(inner_width, width, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x, gate = self.in_proj(self.norm(tokens)).flatten(1, 2).chunk(2, -1)
        scan_orders = get_local_scan_orders(tokens.shape[1], tokens.shape[2], tokens.device)
        y = torch.stack([branch(x, order) for branch, order in zip(self.branches, scan_orders, strict=True)])
        local = self.squeeze(y)
        global_mean = local.mean(2, keepdim=True)
        y = y * self.by_channel(global_mean).sigmoid()
        y = y * self.by_token(torch.cat([local, global_mean.expand_as(local)], -1)).sigmoid()
        return tokens + self.out_proj(y.sum(0) * F.silu(gate)).reshape(tokens.shape)


def make_block(config: ModelConfig, width: int) -> nn.Module:
    if config.block in ("resnet", "vit"):
        return (ResNet if config.block == "resnet" else ViT)(width)
    return (VSS if config.block == "vss" else LocalVim)(width, config.states, config.step_rank)
