"""Triton layer normalization for training on CUDA.

Under autocast, torch's layer norm converts to float32 and launches one thread block per row, which is slow for rows of
64 to 512 channels. These kernels read and write the autocast type, and fuse the skip term and gate of the VSS block.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor, nn

from cmin_ros.model.vss import VSS

_TILE_ELEMENT_COUNT = 2048
_MAX_BACKWARD_PROGRAM_COUNT = 1024


@triton.jit
def _normalize_rows(x: tl.tensor, mask: tl.tensor, C: tl.constexpr, EPS: tl.constexpr) -> tuple:
    centered = tl.where(mask, x - tl.sum(x, 1, keep_dims=True) / C, 0.0)
    inverse_std = 1 / tl.sqrt(tl.sum(centered * centered, 1, keep_dims=True) / C + EPS)
    return centered * inverse_std, inverse_std


@triton.jit(do_not_specialize=["row_count"])
def _forward_kernel(
    X: tl.tensor, WEIGHT: tl.tensor, BIAS: tl.tensor, SKIP: tl.tensor, SKIP_GAIN: tl.tensor, GATE: tl.tensor,
    OUT: tl.tensor, row_count: tl.tensor,
    C: tl.constexpr, EPS: tl.constexpr, GATED: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    row, column = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    offset, mask = row * C + column, (row < row_count) & (column < C)
    x = tl.load(X + offset, mask, 0.0).to(tl.float32)
    if GATED:
        x += tl.load(SKIP + offset, mask, 0.0).to(tl.float32) * tl.load(SKIP_GAIN + column, column < C, 0.0)
    normalized, _inverse_std = _normalize_rows(x, mask, C, EPS)
    out = normalized * tl.load(WEIGHT + column, column < C, 0.0) + tl.load(BIAS + column, column < C, 0.0)
    if GATED:
        gate = tl.load(GATE + offset, mask, 0.0).to(tl.float32)
        out *= gate * tl.sigmoid(gate)
    tl.store(OUT + offset, out, mask)


@triton.jit(do_not_specialize=["row_count"])
def _backward_kernel(
    X: tl.tensor, WEIGHT: tl.tensor, BIAS: tl.tensor, SKIP: tl.tensor, SKIP_GAIN: tl.tensor, GATE: tl.tensor,
    D_OUT: tl.tensor, D_X: tl.tensor, D_SKIP: tl.tensor, D_GATE: tl.tensor, D_PARAMETERS: tl.tensor,
    row_count: tl.tensor,
    C: tl.constexpr, EPS: tl.constexpr, GATED: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    column = tl.arange(0, COLUMNS)[None, :]
    weight, bias = tl.load(WEIGHT + column, column < C, 0.0), tl.load(BIAS + column, column < C, 0.0)
    d_weight = tl.zeros((ROWS, COLUMNS), tl.float32)
    d_bias = tl.zeros((ROWS, COLUMNS), tl.float32)
    d_skip_gain = tl.zeros((ROWS, COLUMNS), tl.float32)
    for tile_index in range(tl.program_id(0), tl.cdiv(row_count, ROWS), tl.num_programs(0)):
        row = tile_index * ROWS + tl.arange(0, ROWS)[:, None].to(tl.int64)
        offset, mask = row * C + column, (row < row_count) & (column < C)
        x, d_out = tl.load(X + offset, mask, 0.0).to(tl.float32), tl.load(D_OUT + offset, mask, 0.0).to(tl.float32)
        if GATED:
            skip, skip_gain = tl.load(SKIP + offset, mask, 0.0), tl.load(SKIP_GAIN + column, column < C, 0.0)
            x += skip.to(tl.float32) * skip_gain
        normalized, inverse_std = _normalize_rows(x, mask, C, EPS)
        if GATED:
            gate = tl.load(GATE + offset, mask, 0.0).to(tl.float32)
            sigmoid = tl.sigmoid(gate)
            tl.store(D_GATE + offset, d_out * (normalized * weight + bias) * sigmoid * (1 + gate * (1 - sigmoid)), mask)
            d_out *= gate * sigmoid
        d_weight += d_out * normalized
        d_bias += d_out
        d_normalized = d_out * weight
        mean, projection = tl.sum(d_normalized, 1, keep_dims=True), tl.sum(d_normalized * normalized, 1, keep_dims=True)
        d_x = (d_normalized - (mean + normalized * projection) / C) * inverse_std
        tl.store(D_X + offset, d_x, mask)
        if GATED:
            tl.store(D_SKIP + offset, d_x * skip_gain, mask)
            d_skip_gain += d_x * skip.to(tl.float32)
    partial_sums = D_PARAMETERS + tl.program_id(0) * 3 * C + column
    tl.store(partial_sums, tl.sum(d_weight, 0, keep_dims=True), column < C)
    tl.store(partial_sums + C, tl.sum(d_bias, 0, keep_dims=True), column < C)
    tl.store(partial_sums + 2 * C, tl.sum(d_skip_gain, 0, keep_dims=True), column < C)


class _LayerNorm(torch.autograd.Function):
    """`layer_norm(x)`, or `layer_norm(x + skip * skip_gain) * silu(gate)` if those three tensors follow `bias`."""

    @staticmethod
    def forward(ctx: Any, eps: float, *inputs: Tensor) -> Tensor:
        x, is_gated = inputs[0], len(inputs) == 6
        channel_count, device_type = x.shape[-1], x.device.type
        column_count = triton.next_power_of_2(channel_count)
        tile_rows = max(_TILE_ELEMENT_COUNT // column_count, 1)
        ctx.constants = {"C": channel_count, "EPS": eps, "GATED": is_gated, "ROWS": tile_rows, "COLUMNS": column_count}
        ctx.row_count = x.numel() // channel_count
        ctx.tile_count = triton.cdiv(ctx.row_count, tile_rows)
        tensors = [tensor.contiguous() for tensor in (inputs if is_gated else inputs * 2)]  # unused if not gated
        dtype = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else x.dtype
        out = torch.empty_like(tensors[0], dtype=dtype)
        _forward_kernel[(ctx.tile_count,)](*tensors, out, ctx.row_count, **ctx.constants)
        ctx.save_for_backward(*tensors)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, _, skip, _, gate = tensors = ctx.saved_tensors
        is_gated, program_count = ctx.constants["GATED"], min(ctx.tile_count, _MAX_BACKWARD_PROGRAM_COUNT)
        d_x, partial_sums = torch.empty_like(x), weight.new_empty(program_count, 3, len(weight))
        d_skip, d_gate = (torch.empty_like(skip), torch.empty_like(gate)) if is_gated else (d_x, d_x)
        _backward_kernel[(program_count,)](
            *tensors, d_out.contiguous(), d_x, d_skip, d_gate, partial_sums, ctx.row_count, **ctx.constants
        )
        d_weight, d_bias, d_skip_gain = partial_sums.sum(0)
        return None, d_x, d_weight, d_bias, *((d_skip, d_skip_gain, d_gate) if is_gated else ())


def apply_layer_norm(norm: nn.LayerNorm, x: Tensor, *skip_and_gate: Tensor) -> Tensor:
    """Apply `norm` to `x` with the Triton kernels. `skip_and_gate` is empty, or (skip, skip_gain, gate)."""
    return _LayerNorm.apply(norm.eps, x, norm.weight, norm.bias, *skip_and_gate)


def _mix_tokens(block: VSS, x: Tensor, gate: Tensor) -> Tensor:
    x = F.silu(block.conv(x))
    return apply_layer_norm(block.out_norm, block.run_cross_scan(x), x, block.D, gate)


def fuse_layer_norms(network: nn.Module) -> None:
    """Make `network` use these kernels. Its parameters and their names are unchanged."""
    for module in network.modules():
        if isinstance(module, nn.LayerNorm):
            module.forward = partial(apply_layer_norm, module)  # type: ignore[method-assign]
        elif isinstance(module, VSS):
            module.mix_tokens = partial(_mix_tokens, module)  # type: ignore[method-assign]
