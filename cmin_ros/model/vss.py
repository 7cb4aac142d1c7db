"""The vanilla VSS block. The paper calls it SFEM when both images share its weights."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmin_ros.model.layers import TokenConv
from cmin_ros.model.scan import run_selective_scan
from cmin_ros.model.scan.orders import get_cross_scan_orders


class SelectiveScan(nn.Module):
    """The parameters of a selective scan over 2 * `width` channels, with Mamba's names."""

    def __init__(self, width: int, state_count: int, rank: int | None, order_count: int) -> None:
        super().__init__()
        inner_width, rank = 2 * width, rank or math.ceil(width / 16)
        self.x_proj = nn.Linear(inner_width, order_count * (rank + 2 * state_count), bias=False)
        self.dt_weight = nn.Parameter(torch.empty(order_count, inner_width, rank).uniform_(-(rank**-0.5), rank**-0.5))
        self.dt_bias = nn.Parameter(torch.empty(order_count, inner_width).uniform_(math.log(0.001), math.log(0.1)))
        self.A_log = nn.Parameter(
            torch.tensor([math.log(n + 1) for n in range(state_count)]).repeat(order_count, inner_width, 1)
        )
        self.D = nn.Parameter(torch.ones(inner_width))

    def scan_tokens(self, x: Tensor, orders: Tensor) -> Tensor:
        """Scan `x`, (B, L, E), with delta, B and C projected from it. The caller adds the skip term `x * D`."""
        order_count, _, rank = self.dt_weight.shape
        delta_low_rank, bc_projections = self.x_proj(x).tensor_split([order_count * rank], -1)
        delta_low_rank, bc_projections = (
            delta_low_rank.unflatten(-1, (order_count, -1)),
            bc_projections.unflatten(-1, (order_count, 2, -1)),
        )
        return run_selective_scan(
            x, delta_low_rank, bc_projections, self.dt_weight, self.dt_bias, -self.A_log.exp(), orders
        )


class VSS(SelectiveScan):
    def __init__(self, width: int, state_count: int, rank: int | None) -> None:
        super().__init__(width, state_count, rank, order_count=4)
        inner_width = 2 * width
        self.norm = nn.LayerNorm(width)
        self.in_proj = nn.Linear(width, 2 * inner_width, bias=False)
        self.conv = TokenConv(inner_width, inner_width, 3, padding=1, groups=inner_width)
        self.out_norm = nn.LayerNorm(inner_width)
        self.out_proj = nn.Linear(inner_width, width, bias=False)

    def run_cross_scan(self, x: Tensor) -> Tensor:
        return self.scan_tokens(x.flatten(1, 2), get_cross_scan_orders(*x.shape[1:3], x.device)).reshape(x.shape)

    def mix_tokens(self, x: Tensor, gate: Tensor) -> Tensor:
        """Apply the depthwise convolution, the four-way scan and the output gate to tokens (B, H, W, E)."""
        x = F.silu(self.conv(x))
        return self.out_norm(self.run_cross_scan(x) + x * self.D) * F.silu(gate)

    def mix_tokens_fused(self, x: Tensor, gate: Tensor) -> Tensor:
        """Compute `mix_tokens` with the fused CPU kernels. They are imported here because Numba is slow to import."""
        from cmin_ros.model.backends.cpu.conv import apply_conv_silu
        from cmin_ros.model.backends.cpu.gate import apply_gated_norm

        x = apply_conv_silu(x, self.conv.weight, self.conv.bias)
        return apply_gated_norm(self.run_cross_scan(x), x, gate, self.D, self.out_norm.weight, self.out_norm.bias)

    def forward(self, tokens: Tensor) -> Tensor:
        normalized = self.norm(tokens)
        x, gate = (F.linear(normalized, half) for half in self.in_proj.weight.chunk(2))
        return tokens + self.out_proj((self.mix_tokens_fused if x.is_cpu else self.mix_tokens)(x, gate))
