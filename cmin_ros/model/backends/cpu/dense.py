"""Convolutions and linear layers in int8, for inference.

Weights are quantized once, with one scale per output. Each input is quantized dynamically to 256 levels over its own
range, so no calibration is needed. Accumulation is exact, and the output is float32.
"""

import numpy as np
import torch
import torch.nn.functional as F
from numba.extending import register_jitable
from torch import Tensor

from cmin_ros.model.backends.cpu.int8_gemm import (
    GROUP_SIZE,
    MAX_WEIGHT,
    MIN_INPUT,
    TILE_OUTPUTS,
    TILE_TOKENS,
    multiply_tile,
)
from cmin_ros.model.backends.cpu.simd import Array, allocate_aligned, jit_kernel

# Weights by panel; scale, bias and weight sum of each output; stride; padding; minimum output. Numba unboxes a plain
# tuple fastest.
PackedLayer = tuple[Array, Array, int, int, float]
_CHUNK_TOKENS = 8 * TILE_TOKENS  # tokens whose inputs stay in cache while all weight panels are applied
# Strided layers dither the rounding threshold. Otherwise a uniform area has the same rounding error at every tap.
_DITHER = np.array([[1, 5], [7, 3]]) / 8


@register_jitable
def _compute_range(x: Array) -> tuple[np.float32, np.float32]:
    """Return the minimum and maximum of `x` and 0. The bits are compared as integers, which LLVM can vectorize."""
    bits = x.reshape(-1).view(np.int32)
    low, high = np.uint32(1 << 31), np.int32(0)
    for i in range(len(bits)):
        low, high = max(low, np.uint32(bits[i])), max(high, bits[i])
    return np.uint32(low).view(np.float32), np.int32(high).view(np.float32)


@jit_kernel
def convolve_int8(x: Array, layer: PackedLayer, split_count: int, residual: Array) -> Array:
    """Apply `layer` to contiguous float32 (H, W, inputs), and add the flat `residual` unless it is empty.

    Returns:
        (split_count, h, w, outputs / split_count), with the outputs padded to a multiple of `TILE_OUTPUTS`.
    """
    weights, parameters, stride, padding, min_output = layer
    rows, columns, channels = x.shape
    low, high = _compute_range(x)
    step = max(float(high - low), 1e-20) / 255
    zero_point = MIN_INPUT + np.rint(-low / step)
    inverse_step = np.float32(1 / step)
    shifts = np.empty((2, columns * channels), np.float32)
    for i in range(2):
        for j in range(columns):
            shifts[i, j * channels : (j + 1) * channels] = (
                zero_point - MIN_INPUT + (_DITHER[i, j % 2] if stride > 1 else 0.5)
            )

    pitch = (columns + 2 * padding) * channels
    inputs = np.empty((rows + 2 * padding) * pitch + GROUP_SIZE, np.int8)  # a run may end within a group
    if padding:
        inputs[:] = np.int32(zero_point)
    lines = x.reshape(rows, -1)
    for i in range(rows):
        line, shift, quantized = lines[i], shifts[i % 2], inputs[(i + padding) * pitch + padding * channels :]
        for j in range(len(line)):
            quantized[j] = np.int32(min(line[j] * inverse_step + shift[j], np.float32(255))) + MIN_INPUT

    affine = np.empty((len(weights), 2, TILE_OUTPUTS), np.float32)
    for panel in range(len(weights)):
        for n in range(TILE_OUTPUTS):
            affine[panel, 0, n] = step * parameters[0, panel, n]
            affine[panel, 1, n] = parameters[1, panel, n] - step * zero_point * parameters[2, panel, n]

    output_rows = (rows + 2 * padding - weights.shape[1]) // stride + 1
    output_columns = (columns + 2 * padding - weights.shape[1]) // stride + 1
    tokens, width = output_rows * output_columns, len(weights) * TILE_OUTPUTS // split_count
    out = allocate_aligned(split_count * tokens * width).reshape(split_count, output_rows, output_columns, width)
    starts = np.empty(tokens, np.intp)
    for i in range(output_rows):
        for j in range(output_columns):
            starts[i * output_columns + j] = stride * (i * pitch + j * channels)
    for chunk in range(0, tokens, _CHUNK_TOKENS):
        for panel in range(len(weights)):
            split, column = divmod(panel * TILE_OUTPUTS, width)
            for first in range(chunk, min(chunk + _CHUNK_TOKENS, tokens), TILE_TOKENS):
                output_offset = (split * tokens + first) * width + column
                multiply_tile(
                    inputs, starts, pitch, weights, affine, residual, out, (first, panel, output_offset), min_output
                )
    return out


def pack_layer(
    weight: Tensor, bias: Tensor | None = None, stride: int = 1, padding: int = 0, relu: bool = False
) -> PackedLayer:
    """Quantize the `weight` of a convolution, (outputs, inputs, size, size), or a linear layer, (outputs, inputs)."""
    weight = weight if weight.ndim == 4 else weight[..., None, None]
    scale = weight.abs().amax((1, 2, 3)).clamp(min=1e-20) / MAX_WEIGHT
    levels, output_padding = (weight / scale[:, None, None, None]).round_(), -len(weight) % TILE_OUTPUTS
    parameters = torch.stack([scale, torch.zeros_like(scale) if bias is None else bias, scale * levels.sum((1, 2, 3))])
    parameters = F.pad(parameters, (0, output_padding)).unflatten(1, (-1, TILE_OUTPUTS))
    runs = levels.to(torch.int8).permute(0, 2, 3, 1).flatten(2)
    runs = F.pad(runs, (0, -runs.shape[2] % GROUP_SIZE, 0, 0, 0, output_padding))
    panels = runs.unflatten(2, (-1, GROUP_SIZE)).unflatten(0, (-1, TILE_OUTPUTS)).permute(0, 2, 3, 1, 4).flatten(3)
    return panels.contiguous().numpy(), parameters.numpy(), stride, padding, 0.0 if relu else -np.inf
