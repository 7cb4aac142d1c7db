"""The output gate of the VSS block, fused: LayerNorm(y + skip * x) * SiLU(gate)."""

from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from cmin_ros.model.backends.cpu.simd import (
    LANES,
    Array,
    broadcast,
    jit_kernel,
    launch_kernel,
    load_vector,
    sigmoid,
    store_vector,
    sum_lanes,
    to_kernel_layout,
)

_EPSILON = 1e-5  # as in nn.LayerNorm


@register_jitable(forceinline=True)
def _center_token(y: Array, x: Array, skip: Array, p: int, row: Array) -> float:
    """Write token `p` minus its mean to `row`, and return the reciprocal of its standard deviation."""
    sums, squares = broadcast(0), broadcast(0)
    for e in range(0, len(row), LANES):
        value = load_vector(y, (p, e)) + load_vector(skip, (e,)) * load_vector(x, (p, e))
        store_vector(row, (e,), value)
        sums += value
    mean = sum_lanes(sums) / len(row)
    for e in range(0, len(row), LANES):
        value = load_vector(row, (e,)) - mean
        store_vector(row, (e,), value)
        squares += value * value
    return 1 / np.sqrt(sum_lanes(squares) / len(row) + _EPSILON)


@jit_kernel
def forward_kernel(
    y: Array, x: Array, gate: Array, skip: Array, weight: Array, bias: Array, row: Array, out: Array
) -> None:
    for p in range(len(y)):
        scale = _center_token(y, x, skip, p, row)
        for e in range(0, len(row), LANES):
            g = load_vector(gate, (p, e))
            store_vector(
                out,
                (p, e),
                (load_vector(row, (e,)) * scale * load_vector(weight, (e,)) + load_vector(bias, (e,))) * g * sigmoid(g),
            )


@jit_kernel
def _backward_kernel(
    y: Array, x: Array, gate: Array, skip: Array, weight: Array, bias: Array, row: Array, d_out: Array,
    dy: Array, dx: Array, d_gate: Array, d_skip: Array, d_weight: Array, d_bias: Array,
) -> None:  # fmt: skip
    for p in range(len(y)):
        scale = _center_token(y, x, skip, p, row)
        sums, products = broadcast(0), broadcast(0)
        for e in range(0, len(row), LANES):
            normalized, g, d, gamma = (
                load_vector(row, (e,)) * scale,
                load_vector(gate, (p, e)),
                load_vector(d_out, (p, e)),
                load_vector(weight, (e,)),
            )
            activation = sigmoid(g)
            store_vector(
                d_gate,
                (p, e),
                d * (normalized * gamma + load_vector(bias, (e,))) * activation * (1 + g * (1 - activation)),
            )
            d = d * g * activation
            store_vector(d_weight, (e,), load_vector(d_weight, (e,)) + d * normalized)
            store_vector(d_bias, (e,), load_vector(d_bias, (e,)) + d)
            store_vector(dy, (p, e), d * gamma)
            sums += d * gamma
            products += d * gamma * normalized
        mean, slope = sum_lanes(sums) / len(row), sum_lanes(products) / len(row) * scale
        for e in range(0, len(row), LANES):
            d = (load_vector(dy, (p, e)) - mean - load_vector(row, (e,)) * slope) * scale
            store_vector(dy, (p, e), d)
            store_vector(dx, (p, e), d * load_vector(skip, (e,)))
            store_vector(d_skip, (e,), load_vector(d_skip, (e,)) + d * load_vector(x, (p, e)))


class _GatedNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, x: Tensor, gate: Tensor, skip: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        inputs = [to_kernel_layout(t).flatten(0, -2) for t in (y.float(), x, gate)] + [
            t.float() for t in (skip, weight, bias)
        ]
        out = torch.empty_like(inputs[2])
        launch_kernel(forward_kernel, *inputs, torch.empty(len(skip)), out)
        ctx.save_for_backward(*inputs)
        return out.view(y.shape)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, ...]:
        inputs = ctx.saved_tensors
        token_gradients, parameter_gradients = (
            [torch.empty_like(t) for t in inputs[:3]],
            [torch.zeros_like(t) for t in inputs[3:]],
        )
        launch_kernel(
            _backward_kernel,
            *inputs,
            torch.empty(d_out.shape[-1]),
            to_kernel_layout(d_out).flatten(0, -2),
            *token_gradients,
            *parameter_gradients,
        )
        return *(t.view(d_out.shape) for t in token_gradients), *parameter_gradients


def apply_gated_norm(y: Tensor, x: Tensor, gate: Tensor, skip: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Apply the gate to tokens (..., E), with a LayerNorm's `weight` and `bias`. E is a multiple of 64."""
    return _GatedNorm.apply(y, x, gate, skip, weight, bias)
