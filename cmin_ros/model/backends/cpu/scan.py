"""The selective scan on the CPU. Delta is projected in registers, so no tensor holds it for every order."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba.extending import register_jitable
from torch import Tensor

from cmin_ros.model.backends.cpu.simd import (
    LANES,
    Array,
    allocate_aligned,
    broadcast,
    exp,
    fast_exp,
    fast_softplus,
    jit_kernel,
    launch_kernel,
    load_vector,
    prefetch_vector,
    sigmoid,
    softplus,
    store_vector,
    sum_lanes,
    to_kernel_layout,
)

_CHUNK_TOKENS = 16


@register_jitable(forceinline=True)
def _project_deltas(
    delta_low_rank: Array, weight: Array, bias: Array, b: int, indices: Array, k: int, e: int, deltas: Array
) -> None:
    """Write the deltas, before softplus, of the tokens at `indices`. Pairs of tokens share each weight load."""
    for t in range(0, len(indices), 2):
        u = min(t + 1, len(indices) - 1)
        p, q = np.uintp(indices[t]), np.uintp(indices[u])
        first = second = load_vector(bias, (k, e))
        for r in range(weight.shape[2]):
            factor = load_vector(weight, (k, e // LANES, r, 0))
            first += delta_low_rank[b, p, k, r] * factor
            second += delta_low_rank[b, q, k, r] * factor
        store_vector(deltas, (t, 0), first)
        store_vector(deltas, (u, 0), second)


@jit_kernel
def forward_kernel(
    x: Array,
    delta_low_rank: Array,
    bc_projections: Array,
    weight: Array,
    bias: Array,
    a_diagonal: Array,
    orders: Array,
    y: Array,
    fast: bool = False,
) -> None:
    """Add the scan to `y`. Each chunk is processed in short loops, whose iterations the CPU can overlap."""
    state, deltas = (
        allocate_aligned(a_diagonal.shape[1] * LANES).reshape(-1, LANES),
        allocate_aligned(_CHUNK_TOKENS * LANES).reshape(-1, LANES),
    )
    for b in range(x.shape[0]):
        for e in range(0, x.shape[2], LANES):
            for k in range(len(orders)):
                for n in range(len(state)):
                    store_vector(state, (n, 0), 0)
                for start in range(0, x.shape[1], _CHUNK_TOKENS):
                    indices = orders[k, start : start + _CHUNK_TOKENS]
                    _project_deltas(delta_low_rank, weight, bias, b, indices, k, e, deltas)
                    for t in range(len(indices)):
                        prefetch_vector(x, (b, indices[t], e))
                        prefetch_vector(y, (b, indices[t], e))
                        raw = load_vector(deltas, (t, 0))
                        store_vector(deltas, (t, 0), fast_softplus(raw) if fast else softplus(raw))
                    for n in range(len(state)):
                        h, a_value = load_vector(state, (n, 0)), load_vector(a_diagonal, (k, n, e))
                        for t in range(len(indices)):
                            p, delta = np.uintp(indices[t]), load_vector(deltas, (t, 0))
                            decay = fast_exp(delta * a_value) if fast else exp(delta * a_value)
                            h = decay * h + bc_projections[b, p, k, 0, n] * (delta * load_vector(x, (b, p, e)))
                            store_vector(y, (b, p, e), load_vector(y, (b, p, e)) + bc_projections[b, p, k, 1, n] * h)
                        store_vector(state, (n, 0), h)


@jit_kernel
def _backward_kernel(
    x: Array,
    delta_low_rank: Array,
    bc_projections: Array,
    weight: Array,
    bias: Array,
    a_diagonal: Array,
    orders: Array,
    state: Array,
    deltas: Array,
    slopes: Array,
    decayed_states: Array,
    dy: Array,
    dx: Array,
    d_raw: Array,
    d_bc: Array,
    d_bias: Array,
    d_a: Array,
) -> None:
    """Recompute the forward pass of each order into cache-sized buffers, then backpropagate through it."""
    for b in range(x.shape[0]):
        for e in range(0, x.shape[2], LANES):
            for k in range(len(orders)):
                for n in range(len(state)):
                    store_vector(state, (n, 0), 0)
                _project_deltas(delta_low_rank, weight, bias, b, orders[k], k, e, slopes)
                for t in range(x.shape[1]):
                    p, raw = orders[k, t], load_vector(slopes, (t, 0))
                    delta = softplus(raw)
                    store_vector(deltas, (t, 0), delta)
                    store_vector(slopes, (t, 0), sigmoid(raw))
                    scaled_input = delta * load_vector(x, (b, p, e))
                    for n in range(len(state)):
                        decayed = exp(delta * load_vector(a_diagonal, (k, n, e))) * load_vector(state, (n, 0))
                        store_vector(decayed_states, (t, n, 0), decayed)
                        store_vector(state, (n, 0), decayed + bc_projections[b, p, k, 0, n] * scaled_input)
                for n in range(len(state)):
                    store_vector(state, (n, 0), 0)  # reused for the gradient of the state
                for t in range(x.shape[1] - 1, -1, -1):
                    p = orders[k, t]
                    delta, value, d_out = (
                        load_vector(deltas, (t, 0)),
                        load_vector(x, (b, p, e)),
                        load_vector(dy, (b, p, e)),
                    )
                    scaled_input, d_scaled_input, d_delta = delta * value, broadcast(0), broadcast(0)
                    for n in range(len(state)):
                        b_value, decayed, a_value = (
                            bc_projections[b, p, k, 0, n],
                            load_vector(decayed_states, (t, n, 0)),
                            load_vector(a_diagonal, (k, n, e)),
                        )
                        d_state = load_vector(state, (n, 0)) + bc_projections[b, p, k, 1, n] * d_out
                        d_bc[b, p, k, 0, n] += sum_lanes(d_state * scaled_input)
                        d_bc[b, p, k, 1, n] += sum_lanes(d_out * (decayed + b_value * scaled_input))
                        d_scaled_input += b_value * d_state
                        d_delta += d_state * decayed * a_value
                        store_vector(d_a, (k, n, e), load_vector(d_a, (k, n, e)) + d_state * decayed * delta)
                        store_vector(state, (n, 0), d_state * exp(delta * a_value))
                    d_delta = (d_delta + d_scaled_input * value) * load_vector(slopes, (t, 0))
                    store_vector(d_raw, (k, b, p, e), d_delta)
                    store_vector(d_bias, (k, e), load_vector(d_bias, (k, e)) + d_delta)
                    store_vector(dx, (b, p, e), load_vector(dx, (b, p, e)) + d_scaled_input * delta)


def pack_parameters(weight: Tensor, bias: Tensor, a_diagonal: Tensor) -> list[Tensor]:
    """Return the parameters in the kernels' memory layout."""
    return [tensor.float().contiguous() for tensor in (weight.unflatten(1, (-1, LANES)).mT, bias, a_diagonal.mT)]


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        delta_low_rank: Tensor,
        bc_projections: Tensor,
        weight: Tensor,
        bias: Tensor,
        a_diagonal: Tensor,
        orders: Tensor,
    ) -> Tensor:
        projections = (tensor.float().contiguous() for tensor in (delta_low_rank, bc_projections))
        inputs = to_kernel_layout(x), *projections, *pack_parameters(weight, bias, a_diagonal), orders.contiguous()
        y = torch.zeros(x.shape)
        launch_kernel(forward_kernel, *inputs, y)
        ctx.save_for_backward(weight, *inputs)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        weight, *inputs = ctx.saved_tensors
        x, delta_low_rank, bc_projections, _, bias, a_diagonal, orders = inputs
        length, states = x.shape[1], a_diagonal.shape[1]
        workspace = torch.empty(states, LANES), *torch.empty(2, length, LANES), torch.empty(length, states, LANES)
        dx, d_bc, d_bias, d_a = (torch.zeros(tensor.shape) for tensor in (x, bc_projections, bias, a_diagonal))
        d_raw = x.new_empty(len(orders), *x.shape)
        launch_kernel(_backward_kernel, *inputs, *workspace, dy.contiguous(), dx, d_raw, d_bc, d_bias, d_a)
        d_raw = d_raw.flatten(1, 2)
        d_low_rank = (d_raw @ weight.to(x.dtype)).transpose(0, 1).reshape(delta_low_rank.shape)
        d_weight = (delta_low_rank.flatten(0, 1).permute(1, 2, 0).to(x.dtype).contiguous() @ d_raw).mT
        return dx, d_low_rank, d_bc, d_weight, d_bias, d_a.mT, None


def run_scan(
    x: Tensor,
    delta_low_rank: Tensor,
    bc_projections: Tensor,
    weight: Tensor,
    bias: Tensor,
    a_diagonal: Tensor,
    orders: Tensor,
) -> Tensor:
    channels = x.shape[-1]
    if padding := -channels % LANES:
        x, bias = (F.pad(tensor, (0, padding)) for tensor in (x, bias))
        weight, a_diagonal = (F.pad(tensor, (0, 0, 0, padding)) for tensor in (weight, a_diagonal))
    y = _Scan.apply(x, delta_low_rank, bc_projections, weight, bias, a_diagonal, orders)
    return y[..., :channels] if padding else y
