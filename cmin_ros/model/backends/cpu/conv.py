"""The VSS block's 3x3 depthwise convolution and SiLU, fused."""

from typing import Any

import torch
from numba.extending import register_jitable
from torch import Tensor

from cmin_ros.model.backends.cpu.simd import (
    LANES,
    Array,
    Vector,
    jit_kernel,
    launch_kernel,
    load_vector,
    sigmoid,
    store_vector,
    to_kernel_layout,
)


@register_jitable(forceinline=True)
def _accumulate_taps(x: Array, taps: Array, b: int, i: int, j: int, e: int, value: Vector) -> Vector:
    for u in range(3):
        for v in range(3):
            if 0 < i + u <= x.shape[1] and 0 < j + v <= x.shape[2]:
                value += load_vector(taps, (u, v, e)) * load_vector(x, (b, i + u - 1, j + v - 1, e))
    return value


@jit_kernel
def forward_kernel(x: Array, taps: Array, bias: Array, y: Array) -> None:
    for b in range(x.shape[0]):
        for i in range(x.shape[1]):
            for j in range(x.shape[2]):
                for e in range(0, x.shape[3], LANES):
                    z = _accumulate_taps(x, taps, b, i, j, e, load_vector(bias, (e,)))
                    store_vector(y, (b, i, j, e), z * sigmoid(z))


@jit_kernel
def _backward_kernel(x: Array, taps: Array, bias: Array, dy: Array, dx: Array, d_taps: Array, d_bias: Array) -> None:
    for b in range(x.shape[0]):
        for i in range(x.shape[1]):
            for j in range(x.shape[2]):
                for e in range(0, x.shape[3], LANES):
                    z = _accumulate_taps(x, taps, b, i, j, e, load_vector(bias, (e,)))
                    activation = sigmoid(z)
                    dz = load_vector(dy, (b, i, j, e)) * activation * (1 + z * (1 - activation))
                    store_vector(d_bias, (e,), load_vector(d_bias, (e,)) + dz)
                    for u in range(3):
                        for v in range(3):
                            if 0 < i + u <= x.shape[1] and 0 < j + v <= x.shape[2]:
                                index = (b, i + u - 1, j + v - 1, e)
                                store_vector(
                                    d_taps, (u, v, e), load_vector(d_taps, (u, v, e)) + dz * load_vector(x, index)
                                )
                                store_vector(dx, index, load_vector(dx, index) + dz * load_vector(taps, (u, v, e)))


def pack_taps(weight: Tensor) -> Tensor:
    """Convert a Conv2d's `weight` (E, 1, 3, 3) to contiguous float32 (3, 3, E)."""
    return weight[:, 0].permute(1, 2, 0).float().contiguous()


class _ConvSilu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        inputs = to_kernel_layout(x), pack_taps(weight), bias.float()
        y = torch.empty_like(inputs[0])
        launch_kernel(forward_kernel, *inputs, y)
        ctx.save_for_backward(*inputs)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, ...]:
        dx, d_taps, d_bias = (torch.zeros(tensor.shape) for tensor in ctx.saved_tensors)
        launch_kernel(_backward_kernel, *ctx.saved_tensors, to_kernel_layout(dy), dx, d_taps, d_bias)
        return dx, d_taps.permute(2, 0, 1)[:, None], d_bias


def apply_conv_silu(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Apply a Conv2d's `weight` (E, 1, 3, 3) and SiLU to tokens (B, H, W, E). E is a multiple of 64."""
    return _ConvSilu.apply(x, weight, bias)
