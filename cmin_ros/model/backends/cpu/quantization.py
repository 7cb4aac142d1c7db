"""Quantization for single-image inference: the layers of a network are replaced by Numba kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch import Tensor, nn

from cmin_ros.model.backends.cpu import conv, gate, scan, tokenwise
from cmin_ros.model.backends.cpu.dense import PackedLayer, convolve_int8, pack_layer
from cmin_ros.model.backends.cpu.int8_gemm import INSTRUCTIONS
from cmin_ros.model.backends.cpu.simd import Array, allocate_aligned, jit_kernel
from cmin_ros.model.layers import MaskedNormalization, OverlapStem, PatchMerging, TokenConv, UpsampleAdd
from cmin_ros.model.scan.orders import get_cross_scan_orders
from cmin_ros.model.vss import VSS

_CPU = torch.device("cpu")
_NO_RESIDUAL = np.empty(0, np.float32)


class _KernelLayer(nn.Module):
    """Call `function` with the input tensors as arrays, followed by `arguments`."""

    def __init__(self, function: Callable[..., Array], *arguments: Any) -> None:
        super().__init__()
        self.function, self.arguments = function, arguments

    def __call__(self, *inputs: Tensor) -> Tensor:
        return torch.from_numpy(self.function(*[np.ascontiguousarray(x.numpy()) for x in inputs], *self.arguments))


def _run_dense_layers(x: Array, output_count: int, *layers: PackedLayer) -> Array:
    for layer in layers:
        x = convolve_int8(x[0], layer, 1, _NO_RESIDUAL)
    return x[..., :output_count]


@jit_kernel
def _vss_kernel(
    tokens: Array,
    orders: Array,
    norm: Any,
    dense: Any,
    conv_parameters: Any,
    scan_parameters: Any,
    gate_parameters: Any,
) -> Array:
    """Compute `VSS.forward` in one call, so that the GIL is acquired once."""
    in_proj, x_proj, out_proj = dense
    one, no_residual = len(tokens), tokens.reshape(-1)[:0]  # for a literal 1, Numba would recompile `convolve_int8`
    halves = convolve_int8(tokenwise.apply_layer_norm(tokens, *norm)[0], in_proj, 2 * one, no_residual)
    y, inner = halves[:1], halves.shape[3]  # the first half is reused as a buffer, as it is in cache
    x = allocate_aligned(y.size).reshape(y.shape)
    conv.forward_kernel(y, *conv_parameters, x)

    length, rank, state_count = orders.shape[1], scan_parameters[0].shape[2], scan_parameters[2].shape[1]
    projections = convolve_int8(x[0], x_proj, one, no_residual).reshape(1, length, -1)
    batch_stride, token_stride = projections.strides[:2]
    delta_low_rank = as_strided(projections, (1, length, 4, rank), (batch_stride, token_stride, 4 * rank, 4))
    bc_projections = as_strided(
        projections[:, :, 4 * rank :],
        (1, length, 4, 2, state_count),
        (batch_stride, token_stride, 8 * state_count, 4 * state_count, 4),
    )
    y.reshape(-1)[:] = 0
    scan.forward_kernel(
        x.reshape(1, -1, inner), delta_low_rank, bc_projections, *scan_parameters, orders, y.reshape(1, -1, inner), True
    )

    flat, gates = halves.reshape(2, -1, inner)[0], halves.reshape(2, -1, inner)[1]
    gate.forward_kernel(flat, x.reshape(-1, inner), gates, *gate_parameters, allocate_aligned(inner), flat)
    return convolve_int8(y[0], out_proj, one, tokens.reshape(-1))


def _run_vss(tokens: Array, *arguments: Any) -> Array:
    return _vss_kernel(tokens, get_cross_scan_orders(*tokens.shape[1:3], _CPU).numpy(), *arguments)


def _to_arrays(*tensors: Any) -> tuple[Array, ...]:
    return tuple(tensor.numpy() for tensor in tensors)


def quantize_layer(layer: nn.Module) -> nn.Module:
    """Return the kernel-based replacement for `layer`, or `layer` itself if there is none."""
    match layer:
        case VSS():
            return _KernelLayer(
                _run_vss,
                quantize_layer(layer.norm).arguments,
                tuple(pack_layer(linear.weight) for linear in (layer.in_proj, layer.x_proj, layer.out_proj)),
                _to_arrays(conv.pack_taps(layer.conv.weight), layer.conv.bias),
                _to_arrays(*scan.pack_parameters(layer.dt_weight, layer.dt_bias, -layer.A_log.exp())),
                _to_arrays(layer.D, layer.out_norm.weight, layer.out_norm.bias),
            )
        case OverlapStem():
            return _KernelLayer(
                _run_dense_layers,
                layer[-1].num_features,
                *(pack_layer(*arguments) for arguments in layer.fold_batch_norms()),
            )
        case TokenConv():
            return _KernelLayer(
                _run_dense_layers,
                layer.out_channels,
                pack_layer(layer.weight, layer.bias, layer.stride[0], int(layer.padding[0])),
            )
        case nn.Linear():
            return _KernelLayer(_run_dense_layers, layer.out_features, pack_layer(layer.weight, layer.bias))
        case nn.LayerNorm():
            return _KernelLayer(tokenwise.apply_layer_norm, *_to_arrays(layer.weight, layer.bias), layer.eps)
        case MaskedNormalization():
            return _KernelLayer(tokenwise.normalize_pixels, layer.contrast_epsilon)
        case UpsampleAdd():
            return _KernelLayer(tokenwise.upsample_add)
        case nn.GELU():
            return _KernelLayer(tokenwise.apply_gelu)
        case nn.Sequential() | nn.ModuleList() | PatchMerging():
            for name, child in layer.named_children():
                setattr(layer, name, quantize_layer(child))
    return layer


def quantize_network(network: nn.Module) -> str | None:
    """Replace the children of `network` in place, and return the name of the precision.

    The heatmap's own layers, and blocks other than VSS, stay with torch. A CPU without int8 dot-product instructions
    keeps all layers, and the result is None.
    """
    if INSTRUCTIONS is None:
        return None
    for name, layer in network.named_children():
        if name not in ("lcam", "neck", "head"):
            setattr(network, name, quantize_layer(layer))
    return f"int8 ({INSTRUCTIONS.name})"
