"""The reference implementation of the scan, one token at a time. Every kernel is checked against it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cmin_ros.model.scan.orders import get_cross_scan_orders


def project_deltas(delta_low_rank: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return the deltas before softplus, (B, L, K, E)."""
    return torch.einsum("blkr,ker->blke", delta_low_rank.float(), weight.float()).float() + bias


def gather_by_order(per_order: Tensor, orders: Tensor) -> Tensor:
    """Permute the tokens of `per_order`, (B, L, K, ...), into each of the K `orders`."""
    return per_order[:, orders.T, torch.arange(len(orders), device=orders.device)]


def run_scan(
    x: Tensor,
    delta_low_rank: Tensor,
    bc_projections: Tensor,
    weight: Tensor,
    bias: Tensor,
    a_diagonal: Tensor,
    orders: Tensor,
) -> Tensor:
    deltas = gather_by_order(F.softplus(project_deltas(delta_low_rank, weight, bias)), orders)[..., None]
    values, bc_projections = x.float()[:, orders.T, :, None], gather_by_order(bc_projections.float(), orders)
    state, outputs = deltas.new_zeros(()), []
    for delta, value, bc in zip(deltas.unbind(1), values.unbind(1), bc_projections.unbind(1), strict=True):
        state = (delta * a_diagonal).exp() * state + delta * value * bc[:, :, :1]
        outputs.append((state * bc[:, :, 1:]).sum(-1))
    return gather_by_order(torch.stack(outputs, 1), orders.argsort()).sum(2)


def make_example_inputs(
    batch_size: int, rows: int, columns: int, channels: int, state_count: int, rank: int = 3
) -> tuple[Tensor, ...]:
    """Return deterministic pseudorandom scan arguments, for checking a kernel."""
    generator = torch.Generator().manual_seed(0)
    tokens = (batch_size, rows * columns)
    shapes = (*tokens, channels), (*tokens, 4, rank), (*tokens, 4, 2, state_count), (4, channels, rank), (4, channels)
    x, delta_low_rank, bc_projections, weight, bias = (torch.randn(shape, generator=generator) for shape in shapes)
    a_diagonal = -2 * torch.rand(4, channels, state_count, generator=generator)
    return (
        x,
        delta_low_rank,
        bc_projections / state_count**0.5,
        weight / 2,
        bias - 1,
        a_diagonal,
        get_cross_scan_orders(rows, columns, x.device),
    )
