"""The selective scan on a GPU, in Triton.

One program handles one image, one order and a block of channels. It processes the tokens in chunks, each a parallel
scan over a (tokens, states, channels) tile. Only the state at the start of each chunk is saved for the backward pass.
Values that vary by order and channel have the layout (B * L, K, E) and the dtype of the deltas. Arithmetic is float32.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

# The fastest of 12 configurations on an H100, for the forward and backward passes of cmin-nano.
_SINGLE_STATE_TILE = {"T": 16, "STATES": 1, "BLOCK": 32}
_SINGLE_STATE_WARP_COUNT = 1


@triton.jit
def _combine_states(decay_a: tl.tensor, state_a: tl.tensor, decay_b: tl.tensor, state_b: tl.tensor) -> tuple:
    return decay_a * decay_b, decay_b * state_a + state_b


@triton.jit
def _load_float32(pointer: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointer, mask, 0.0).to(tl.float32)


@triton.jit
def _compute_softplus(raw: tl.tensor, mask: tl.tensor) -> tl.tensor:
    small = tl.exp(-tl.abs(raw))
    tail = tl.where(small < 1e-3, small * (1 - small / 2), tl.log(1 + small))
    return tl.where(mask, tl.maximum(raw, 0.0) + tail, 0.0)


@triton.jit
def forward_kernel(
    X: tl.tensor, RAW: tl.tensor, BIAS: tl.tensor, BC: tl.tensor, A: tl.tensor, ORDERS: tl.tensor,
    STARTS: tl.tensor, Y: tl.tensor, L: tl.tensor, K: tl.tensor, E: tl.tensor, N: tl.tensor,
    T: tl.constexpr, STATES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    k, b = tl.program_id(1), tl.program_id(2).to(tl.int64)
    r, n = tl.arange(0, T)[:, None, None], tl.arange(0, STATES)[None, :, None]
    e = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[None, None, :]
    mask = (n < N) & (e < E)
    a_value, bias = _load_float32(A + (k * E + e) * N + n, mask), _load_float32(BIAS + k * E + e, e < E)
    carry = tl.zeros((1, STATES, BLOCK), tl.float32)
    chunks = tl.cdiv(L, T)
    for chunk in range(chunks):
        tl.store(STARTS + (((b * K + k) * chunks + chunk) * N + n) * E + e, carry, mask)
        t = chunk * T + r
        p = b * L + tl.load(ORDERS + k * L + t, t < L, 0)
        token_offset, bc_offset = (p * K + k) * E + e, 2 * (p * K + k) * N + n
        channel_mask, state_mask = (t < L) & (e < E), (t < L) & (n < N)
        delta = _compute_softplus(_load_float32(RAW + token_offset, channel_mask) + bias, channel_mask)
        state_input = delta * _load_float32(X + p * E + e, channel_mask) * _load_float32(BC + bc_offset, state_mask)
        decay, state = tl.associative_scan((tl.exp(delta * a_value), state_input), 0, _combine_states)
        state += decay * carry
        tl.store(
            Y + token_offset,
            tl.sum(state * _load_float32(BC + bc_offset + N, state_mask), 1, keep_dims=True),
            channel_mask,
        )
        carry = tl.sum(tl.where(r == T - 1, state, 0.0), 0, keep_dims=True)


@triton.jit
def backward_kernel(
    X: tl.tensor, RAW: tl.tensor, BIAS: tl.tensor, BC: tl.tensor, A: tl.tensor, ORDERS: tl.tensor,
    STARTS: tl.tensor, DY: tl.tensor, DX: tl.tensor, D_RAW: tl.tensor, D_BIAS: tl.tensor, D_BC: tl.tensor,
    D_A: tl.tensor, L: tl.tensor, K: tl.tensor, E: tl.tensor, N: tl.tensor,
    T: tl.constexpr, STATES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    k, b = tl.program_id(1), tl.program_id(2).to(tl.int64)
    r, n = tl.arange(0, T)[:, None, None], tl.arange(0, STATES)[None, :, None]
    e = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[None, None, :]
    mask = (n < N) & (e < E)
    a_value, bias = _load_float32(A + (k * E + e) * N + n, mask), _load_float32(BIAS + k * E + e, e < E)
    carry = tl.zeros((1, STATES, BLOCK), tl.float32)
    d_a_value, d_bias = tl.zeros((T, STATES, BLOCK), tl.float32), tl.zeros((T, 1, BLOCK), tl.float32)
    chunks = tl.cdiv(L, T)
    for iteration in range(chunks):
        chunk = chunks - 1 - iteration
        t = chunk * T + r
        p = b * L + tl.load(ORDERS + k * L + t, t < L, 0)
        token_offset, bc_offset = (p * K + k) * E + e, 2 * (p * K + k) * N + n
        channel_mask, state_mask = (t < L) & (e < E), (t < L) & (n < N)
        raw, x = _load_float32(RAW + token_offset, channel_mask) + bias, _load_float32(X + p * E + e, channel_mask)
        delta, b_value = _compute_softplus(raw, channel_mask), _load_float32(BC + bc_offset, state_mask)
        state_input = delta * x * b_value
        decay, state = tl.associative_scan((tl.exp(delta * a_value), state_input), 0, _combine_states)
        state += decay * tl.load(STARTS + (((b * K + k) * chunks + chunk) * N + n) * E + e, mask, 0.0)

        # A state's gradient propagates back through the decay of the next token.
        next_token, next_mask = b * L + tl.load(ORDERS + k * L + t + 1, t + 1 < L, 0), (t + 1 < L) & (e < E)
        next_decay = tl.exp(
            _compute_softplus(_load_float32(RAW + (next_token * K + k) * E + e, next_mask) + bias, next_mask) * a_value
        )
        dy = _load_float32(DY + p * E + e, channel_mask)
        d_local = dy * _load_float32(BC + bc_offset + N, state_mask)
        decay, d_state = tl.associative_scan((next_decay, d_local), 0, _combine_states, reverse=True)
        d_state += decay * carry
        carry = tl.sum(tl.where(r == 0, d_state, 0.0), 0, keep_dims=True)

        d_exponent = d_state * (state - state_input)
        d_scaled_input = tl.sum(d_state * b_value, 1, keep_dims=True)
        d_raw = (d_scaled_input * x + tl.sum(d_exponent * a_value, 1, keep_dims=True)) * tl.sigmoid(raw)
        tl.store(DX + token_offset, d_scaled_input * delta, channel_mask)
        tl.store(D_RAW + token_offset, d_raw, channel_mask)
        tl.atomic_add(D_BC + bc_offset, tl.sum(d_state * delta * x, 2, keep_dims=True), state_mask, "relaxed")
        tl.atomic_add(D_BC + bc_offset + N, tl.sum(state * dy, 2, keep_dims=True), state_mask, "relaxed")
        d_a_value += d_exponent * delta
        d_bias += d_raw
    tl.store(D_A + ((b * K + k) * E + e) * N + n, tl.sum(d_a_value, 0, keep_dims=True), mask)
    tl.store(D_BIAS + (b * K + k) * E + e, tl.sum(d_bias, 0, keep_dims=True), e < E)


def get_tile_sizes(states: int) -> dict[str, int]:
    """Return the kernels' compile-time constants: tokens, padded states and channels per tile."""
    if states == 1:
        return _SINGLE_STATE_TILE
    padded = triton.next_power_of_2(states)
    return {"T": 16, "STATES": padded, "BLOCK": max(4, min(32, 128 // padded))}


def _launch_kernel(kernel: Any, *tensors: Tensor) -> None:
    (batch, length, channels), (orders, _, states) = tensors[0].shape, tensors[4].shape
    sizes, warp_count = get_tile_sizes(states), _SINGLE_STATE_WARP_COUNT if states == 1 else 4
    with torch.cuda.device_of(tensors[0]):
        kernel[triton.cdiv(channels, sizes["BLOCK"]), orders, batch](
            *tensors, length, orders, channels, states, **sizes, num_warps=warp_count
        )


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        x, raw, _, _, a_diagonal, _ = inputs
        order_count, channels, states = a_diagonal.shape
        chunks = triton.cdiv(x.shape[1], get_tile_sizes(states)["T"])
        starts, y = (
            x.new_empty(len(x), order_count, chunks, states, channels, dtype=torch.float32),
            torch.empty_like(raw),
        )
        _launch_kernel(forward_kernel, *inputs, starts, y)
        ctx.save_for_backward(*inputs, starts)
        return y.sum(1, dtype=torch.float32).view(x.shape)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, raw, bias, bc_projections, a_diagonal, _, starts = saved = ctx.saved_tensors
        dx, d_raw, d_bc = torch.empty_like(raw), torch.empty_like(raw), starts.new_zeros(bc_projections.shape)
        d_bias, d_a = (starts.new_empty(len(x), *tensor.shape) for tensor in (bias, a_diagonal))
        _launch_kernel(backward_kernel, *saved, dy.contiguous(), dx, d_raw, d_bias, d_bc, d_a)
        return dx.sum(1).view(x.shape), d_raw, d_bias.sum(0), d_bc, d_a.sum(0), None


def run_scan(
    x: Tensor,
    delta_low_rank: Tensor,
    bc_projections: Tensor,
    weight: Tensor,
    bias: Tensor,
    a_diagonal: Tensor,
    orders: Tensor,
) -> Tensor:
    # One block-diagonal product: the weight gradient of a batched one reduces B * L rows in only K thread blocks.
    identity = torch.eye(len(weight), dtype=weight.dtype, device=weight.device)
    block_diagonal = (identity[:, None, :, None] * weight[:, :, None]).flatten(2).flatten(0, 1)
    raw = (delta_low_rank.flatten(2).flatten(0, 1) @ block_diagonal.T).unflatten(1, weight.shape[:2])
    return _Scan.apply(*(tensor.contiguous() for tensor in (x, raw, bias, bc_projections, a_diagonal, orders)))
