"""An explicit SIMD vector type for Numba, and the conversion of tensors for kernels.

LLVM does not auto-vectorize loops that call exp, or that mix bfloat16 with float32, so the kernels use explicit
vectors. LLVM still selects the instructions, so one source serves AVX-512, AVX2 and NEON.

This module and int8_gemm.py use `numba.core`, which has no stability guarantee. test_simd.py checks each use.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_builtin, models, register_model, type_callable
from torch import Tensor

from cmin_ros.common.jit import jit

Array = np.ndarray
Vector = Any  # exists only inside compiled code
Lowering = tuple[Any, Callable[..., Any]]
intrinsic: Callable[..., Callable[..., Vector]] = numba.extending.intrinsic  # callers omit the first argument

_FEATURE_OVERRIDE = getattr(numba.config, "CPU_FEATURES", None)  # set by NUMBA_CPU_FEATURES
CPU_FEATURES = (get_host_cpu_features() if _FEATURE_OVERRIDE is None else _FEATURE_OVERRIDE).split(
    ","
)  # those that Numba compiles for
# A vector spans four registers: four independent chains hide the latency of the polynomials.
LANES = 64 if "+avx512f" in CPU_FEATURES else 32 if "+avx" in CPU_FEATURES else 16
_CACHE_LINE_BYTES = 64

_FLOAT_VECTOR, _INT32_VECTOR, _INT16_VECTOR = (
    ir.VectorType(item, LANES) for item in (ir.FloatType(), ir.IntType(32), ir.IntType(16))
)


class _VectorType(types.Type):
    pass


_vector = _VectorType("vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: Any) -> None:
        super().__init__(manager, value_type, _FLOAT_VECTOR)


_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
jit_kernel = jit(**_OPTIONS)
jit_fastmath_kernel = jit(**_OPTIONS, fastmath={"reassoc", "contract", "nsz"})  # may reorder sums


def launch_kernel(compiled: Callable[..., None], *tensors: Tensor) -> None:
    """Call a kernel with contiguous tensors, passed as arrays. bfloat16 is passed as int16."""
    compiled(*((t.view(torch.int16) if t.dtype == torch.bfloat16 else t).detach().numpy() for t in tensors))


@jit_kernel
def allocate_aligned(size: int) -> Array:
    """Return `size` uninitialized floats that start on a cache line, so that no register load spans two lines."""
    buffer = np.empty(size + _CACHE_LINE_BYTES // 4, np.float32)
    start = -np.intp(buffer.ctypes.data) % _CACHE_LINE_BYTES // 4
    return buffer[start : start + size]


def to_kernel_layout(tensor: Tensor) -> Tensor:
    """Return `tensor` in a form that `load_vector` can read: contiguous, and bfloat16 or float32."""
    return (tensor if tensor.dtype == torch.bfloat16 else tensor.float()).contiguous()


def call_intrinsic(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    """Emit a call to the intrinsic `llvm.<name>`. LLVM upgrades the names and types of its older versions."""
    value_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, value_type, f"llvm.{name}"), arguments)


def _emit_broadcast(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    """Return a vector unchanged, or a scalar copied to every lane."""
    if value_type == _vector:
        return value
    first = builder.insert_element(
        _FLOAT_VECTOR(None), context.cast(builder, value, value_type, types.float32), cgutils.int32_t(0)
    )
    return builder.shuffle_vector(first, first, _INT32_VECTOR(None))


def _emit_address(context: Any, builder: Any, value_types: Any, values: Any) -> Any:
    if value_types[0].layout != "C" or value_types[0].dtype not in (types.float32, types.int16):
        raise TypeError(f"Expected a contiguous float32 or bfloat16 array, but got {value_types[0]}.")
    array = context.make_array(value_types[0])(context, builder, values[0])
    parts = zip(cgutils.unpack_tuple(builder, values[1]), value_types[1], strict=True)
    index = [context.cast(builder, part, value_type, types.intp) for part, value_type in parts]
    pointer = cgutils.get_item_pointer(context, builder, value_types[0], array, index)
    return builder.bitcast(
        pointer, (_FLOAT_VECTOR if value_types[0].dtype == types.float32 else _INT16_VECTOR).as_pointer()
    )


@intrinsic
def load_vector(_: Any, array: Any, index: Any) -> Lowering:
    """Load `LANES` elements, starting at the tuple `index`. Bounds are not checked."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        elements = builder.load(_emit_address(context, builder, signature.args, values), align=2)
        if array.dtype == types.float32:
            return elements
        return builder.bitcast(builder.shl(builder.zext(elements, _INT32_VECTOR), _INT32_VECTOR(16)), _FLOAT_VECTOR)

    return _vector(array, index), generate_code


@intrinsic
def store_vector(_: Any, array: Any, index: Any, vector: Any) -> Lowering:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        elements = _emit_broadcast(context, builder, values[2], vector)
        if array.dtype != types.float32:
            rounded = builder.add(builder.bitcast(elements, _INT32_VECTOR), _INT32_VECTOR(0x8000))
            elements = builder.trunc(builder.lshr(rounded, _INT32_VECTOR(16)), _INT16_VECTOR)
        builder.store(elements, _emit_address(context, builder, signature.args, values), align=2)

    return types.void(array, index, vector), generate_code


@intrinsic
def prefetch_vector(_: Any, array: Any, index: Any) -> Lowering:
    """Prefetch the cache lines that `load_vector` would read."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = builder.bitcast(_emit_address(context, builder, signature.args, values), cgutils.voidptr_t)
        hints = [cgutils.int32_t(n) for n in (0, 3, 1)]  # read, high locality, data cache
        for offset in range(0, LANES * array.dtype.bitwidth // 8, _CACHE_LINE_BYTES):
            call_intrinsic(
                builder, "prefetch.p0i8", ir.VoidType(), builder.gep(start, [cgutils.int32_t(offset)]), *hints
            )

    return types.void(array, index), generate_code


def _define_unary(emit: Callable[[Any, Any], Any], result_type: Any = _vector) -> Any:
    @intrinsic
    def apply_operation(_: Any, a: Any) -> Lowering:
        return result_type(a), lambda context, builder, _, values: emit(
            builder, _emit_broadcast(context, builder, values[0], a)
        )

    return apply_operation


def _emit_lane_sum(builder: Any, elements: Any) -> Any:
    count = LANES
    while count := count // 2:
        halves = (ir.VectorType(ir.IntType(32), count)(list(range(start, start + count))) for start in (0, count))
        elements = builder.fadd(*(builder.shuffle_vector(elements, elements, half) for half in halves))
    return builder.extract_element(elements, cgutils.int32_t(0))


def _emit_polynomial(builder: Any, x: Any, coefficients: tuple[float, ...]) -> Any:
    """Evaluate a polynomial by Horner's rule. The constant term is the first of `coefficients`."""
    value = _FLOAT_VECTOR(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = builder.fadd(builder.fmul(value, x, flags=["contract"]), _FLOAT_VECTOR(coefficient), flags=["contract"])
    return value


def emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_exp(builder: Any, x: Any, fast: bool = False) -> Any:
    """Emit exp(x), clamped to 2^-100..2^100 to avoid denormals and infinity.

    The relative error is under 1e-6 near 0. With `fast` it is up to 2e-4, and x must not be positive.
    """
    x = emit_maximum(builder, _FLOAT_VECTOR(-100.0), builder.fmul(x, _FLOAT_VECTOR(1.44269504)))
    if not fast:
        x = builder.select(builder.fcmp_ordered("<", _FLOAT_VECTOR(100.0), x), _FLOAT_VECTOR(100.0), x)
    rounding_bias = _FLOAT_VECTOR(
        1.5 * 2**23 + (0 if fast else 127)
    )  # adding it leaves the rounded exponent in the low bits
    shifted = builder.fadd(x, rounding_bias)
    remainder = builder.fsub(x, builder.fsub(shifted, rounding_bias))
    power = builder.shl(builder.bitcast(shifted, _INT32_VECTOR), _INT32_VECTOR(23))
    if fast:
        fraction = _emit_polynomial(builder, remainder, (1.0, 0.693283, 0.2422117, 0.0550091))
        return builder.bitcast(builder.add(builder.bitcast(fraction, _INT32_VECTOR), power), _FLOAT_VECTOR)
    fraction = _emit_polynomial(builder, remainder, (1.0, 0.6931472, 0.2402235, 0.0555036, 0.0096664, 0.0013391))
    return builder.fmul(builder.bitcast(power, _FLOAT_VECTOR), fraction)


def _emit_softplus(builder: Any, x: Any, fast: bool = False) -> Any:
    """Emit max(x, 0) + log(1 + exp(-|x|)), with a relative error under 1e-5, or 1e-3 with `fast`."""
    tail = _emit_exp(
        builder,
        builder.bitcast(builder.or_(builder.bitcast(x, _INT32_VECTOR), _INT32_VECTOR(-(2**31))), _FLOAT_VECTOR),
        fast,
    )
    coefficients = 0.9999988, -0.4998720, 0.3311212, -0.2351505, 0.1494371, -0.0665896, 0.0142032
    ratio = _emit_polynomial(builder, tail, (0.9996077, -0.4864182, 0.2540302, -0.0743444) if fast else coefficients)
    logarithm = builder.fmul(tail, ratio, flags=["contract"])
    return builder.fadd(logarithm, emit_maximum(builder, x, _FLOAT_VECTOR(0.0)), flags=["contract"])


def _emit_sigmoid(builder: Any, x: Any) -> Any:
    return builder.fdiv(_FLOAT_VECTOR(1.0), builder.fadd(_emit_exp(builder, builder.fneg(x)), _FLOAT_VECTOR(1.0)))


broadcast = _define_unary(lambda _, elements: elements)
sum_lanes = _define_unary(_emit_lane_sum, types.float32)
exp = _define_unary(_emit_exp)
softplus = _define_unary(_emit_softplus)
sigmoid = _define_unary(_emit_sigmoid)
fast_exp = _define_unary(partial(_emit_exp, fast=True))
fast_softplus = _define_unary(partial(_emit_softplus, fast=True))


def _define_operators(symbols: tuple[Any, ...], instruction: str) -> None:
    """Define the Python operators `symbols` between two vectors, and between a vector and a scalar."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = (_emit_broadcast(context, builder, *operand) for operand in zip(values, signature.args, strict=True))
        return getattr(builder, instruction)(*operands, flags=["contract"])

    for symbol in symbols:
        type_callable(symbol)(lambda _: lambda a, b: _vector if _vector in (a, b) else None)
        for value_types in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
            lower_builtin(symbol, *value_types)(generate_code)


_define_operators((operator.add, operator.iadd), "fadd")
_define_operators((operator.sub,), "fsub")
_define_operators((operator.mul,), "fmul")
