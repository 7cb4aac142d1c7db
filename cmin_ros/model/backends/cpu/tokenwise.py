"""Inference kernels for the layers between the dense ones. Tokens are contiguous float32 (1, H, W, C)."""

import numpy as np

from cmin_ros.model.backends.cpu.simd import (
    LANES,
    Array,
    allocate_aligned,
    jit_fastmath_kernel,
    jit_kernel,
    load_vector,
    sigmoid,
    store_vector,
)

_f32 = np.float32


@jit_fastmath_kernel
def apply_layer_norm(tokens: Array, weight: Array, bias: Array, epsilon: float) -> Array:
    x = tokens.reshape(-1, len(weight))
    out, inverse_count = allocate_aligned(x.size).reshape(x.shape), _f32(1 / x.shape[1])
    for p in range(len(x)):
        mean = squares = _f32(0)
        for c in range(x.shape[1]):
            mean += x[p, c]
        mean *= inverse_count
        for c in range(x.shape[1]):
            squares += (x[p, c] - mean) * (x[p, c] - mean)
        scale = _f32(1) / np.sqrt(squares * inverse_count + _f32(epsilon))
        for c in range(x.shape[1]):
            out[p, c] = (x[p, c] - mean) * scale * weight[c] + bias[c]
    return out.reshape(tokens.shape)


@jit_fastmath_kernel
def normalize_pixels(pixels: Array, mask: Array, contrast_epsilon: float) -> Array:
    """Compute `MaskedNormalization` for one RGB image."""
    x, valid, out = pixels.reshape(-1), mask.reshape(-1), allocate_aligned(pixels.size)
    count = red = green = blue = squares = 0.0
    for p in range(len(valid)):
        r, g, b = np.float64(x[3 * p]), np.float64(x[3 * p + 1]), np.float64(x[3 * p + 2])
        count += valid[p]
        red, green, blue = red + r * valid[p], green + g * valid[p], blue + b * valid[p]
        squares += (r * r + g * g + b * b) * valid[p]
    count = max(count, 1.0)
    variance = max(squares - (red * red + green * green + blue * blue) / count, 0.0) / (3 * count)
    scale = _f32(1 / (np.sqrt(variance) + contrast_epsilon))
    means = _f32(red / count), _f32(green / count), _f32(blue / count)
    for p in range(len(valid)):
        for c in range(3):
            out[3 * p + c] = (x[3 * p + c] - means[c]) * valid[p] * scale
    return out.reshape(pixels.shape)


@jit_fastmath_kernel
def upsample_add(coarse: Array, fine: Array) -> Array:
    """Return `coarse`, upsampled bilinearly by 2, plus `fine`."""
    _, rows, columns, channels = coarse.shape
    out = allocate_aligned(fine.size).reshape(fine.shape)
    for i in range(2 * rows):
        near, far = coarse[0, i // 2], coarse[0, min(max(i // 2 + i % 2 * 2 - 1, 0), rows - 1)]
        for j in range(2 * columns):
            u, v = np.uintp(j // 2), np.uintp(min(max(j // 2 + j % 2 * 2 - 1, 0), columns - 1))
            for c in range(channels):
                blend = _f32(9) * near[u, c] + _f32(3) * (near[v, c] + far[u, c]) + far[v, c]
                out[0, i, j, c] = fine[0, i, j, c] + _f32(1 / 16) * blend
    return out


@jit_kernel
def apply_gelu(tokens: Array) -> Array:
    """Apply the tanh approximation of GELU, which is accurate to 5e-4. The size is a multiple of `LANES`."""
    x, out = tokens.reshape(-1), allocate_aligned(tokens.size)
    for e in range(0, len(x), LANES):
        z = load_vector(x, (e,))
        store_vector(out, (e,), z * sigmoid(z * (1.5957691 + 0.0713548 * z * z)))
    return out.reshape(tokens.shape)
