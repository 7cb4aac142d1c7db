"""The int8 matrix-multiplication microkernel, written in the CPU's dot-product instructions."""

import platform
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils

from cmin_ros.model.backends.cpu.simd import CPU_FEATURES, Lowering, call_intrinsic, emit_maximum, intrinsic

GROUP_SIZE = 4  # adjacent bytes whose products one instruction accumulates
_INT8, _INT16, _INT32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)


def _cast_to_bytes(builder: Any, *registers: Any) -> list[Any]:
    return [builder.bitcast(words, ir.VectorType(_INT8, GROUP_SIZE * words.type.count)) for words in registers]


def _emit_vnni_dot(builder: Any, sums: Any, inputs: Any, weights: Any) -> Any:
    return call_intrinsic(builder, f"x86.avx512.vpdpbusd.{32 * sums.type.count}", sums.type, sums, inputs, weights)


def _emit_avx2_dot(builder: Any, sums: Any, inputs: Any, weights: Any) -> Any:
    int16_vector = ir.VectorType(_INT16, 16)
    pairs = call_intrinsic(builder, "x86.avx2.pmadd.ub.sw", int16_vector, *_cast_to_bytes(builder, inputs, weights))
    return builder.add(sums, call_intrinsic(builder, "x86.avx2.pmadd.wd", sums.type, pairs, int16_vector(1)))


def _emit_neon_dot(builder: Any, sums: Any, inputs: Any, weights: Any) -> Any:
    return call_intrinsic(
        builder, "aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, *_cast_to_bytes(builder, weights, inputs)
    )


def _has_sdot() -> bool:
    """Return whether LLVM emits `sdot` for this ARM CPU. LLVM infers that from the CPU name, not from a feature."""
    words = ir.VectorType(_INT32, 16)
    function = ir.Function(ir.Module(), ir.FunctionType(_INT32, [ir.VectorType(_INT8, 16)] * 2), "dot")
    builder = ir.IRBuilder(function.append_basic_block())
    products = builder.mul(*(builder.sext(argument, words) for argument in function.args))
    builder.ret(call_intrinsic(builder, "vector.reduce.add.v16i32", _INT32, products))
    cpu = getattr(config, "CPU_NAME", None) or binding.get_host_cpu_name()  # as Numba selects it
    machine = binding.Target.from_default_triple().create_target_machine(cpu)
    return "sdot" in machine.emit_assembly(binding.parse_assembly(str(function.module)))


class InstructionSet(NamedTuple):
    name: str
    emit_dot: Callable[[Any, Any, Any, Any], Any]
    lanes: int  # int32 accumulators per register
    # The tile size whose accumulators stay in registers. `outputs` divides 32.
    tokens: int
    outputs: int
    min_input: int = 0
    max_weight: int = 127


_BY_FEATURE = {
    "+avx512vnni": InstructionSet("AVX-512 VNNI", _emit_vnni_dot, 16, 8, 32),
    "+avxvnni": InstructionSet("AVX-VNNI", _emit_vnni_dot, 8, 6, 16),
    "+avx2": InstructionSet("AVX2", _emit_avx2_dot, 8, 4, 16, max_weight=64),  # two products must fit in 16 bits
    "+dotprod": InstructionSet("NEON", _emit_neon_dot, 4, 5, 16, min_input=-128),
}
_HOST_FEATURES = (
    [*CPU_FEATURES, "+dotprod"] if platform.machine() in ("aarch64", "arm64") and _has_sdot() else CPU_FEATURES
)
INSTRUCTIONS = next((instructions for feature, instructions in _BY_FEATURE.items() if feature in _HOST_FEATURES), None)
_, _emit_dot, _LANES, TILE_TOKENS, TILE_OUTPUTS, MIN_INPUT, MAX_WEIGHT = INSTRUCTIONS or _BY_FEATURE["+avx2"]
_SUM_VECTOR, _FLOAT_VECTOR = ir.VectorType(_INT32, _LANES), ir.VectorType(ir.FloatType(), _LANES)


@intrinsic
def multiply_tile(
    _: Any,
    inputs: Any,
    starts: Any,
    pitch: Any,
    weights: Any,
    affine: Any,
    residual: Any,
    out: Any,
    tile_index: Any,
    min_output: Any,
) -> Lowering:
    """Compute one tile of max(scale * (inputs @ weights) + bias + residual, min_output). Bounds are not checked.

    Args:
        inputs: Flat int8 array. Token t reads runs of bytes from `starts[t]` on, `pitch` bytes apart.
        starts: The input offset of each token. Past its end, the last token is repeated.
        weights: (panels, runs, groups, TILE_OUTPUTS * GROUP_SIZE).
        affine: (panels, 2, TILE_OUTPUTS): scale and bias.
        residual: Of the size of `out`, or empty.
        tile_index: The first of `TILE_TOKENS` tokens, the panel of outputs, and the tile's flat offset in `out`.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        inputs, starts, weights, affine, residual, out = (
            context.make_array(signature.args[n])(context, builder, values[n]) for n in (0, 1, 3, 4, 5, 6)
        )
        pitch, (first, panel, output_offset), min_output = (
            values[2],
            cgutils.unpack_tuple(builder, values[7]),
            values[8],
        )
        runs, groups = cgutils.unpack_tuple(builder, weights.shape)[1:3]
        index, width = first.type, cgutils.unpack_tuple(builder, out.shape)[-1]

        def emit_pointer(array: Any, value_type: Any, *offsets: Any) -> Any:
            address = array.data
            for offset in offsets:
                address = builder.gep(address, [index(offset) if isinstance(offset, int) else offset])
            return builder.bitcast(address, value_type.as_pointer())

        def emit_load(array: Any, value_type: Any, *offsets: Any) -> Any:
            return builder.load(emit_pointer(array, value_type, *offsets), align=1)

        def emit_broadcast(value: Any, value_type: Any) -> Any:
            lane = builder.insert_element(value_type(None), value, _INT32(0))
            return builder.shuffle_vector(lane, lane, _SUM_VECTOR(None))

        last = builder.sub(builder.sub(starts.nitems, first), index(1))
        tokens = [builder.select(builder.icmp_signed("<", index(t), last), index(t), last) for t in range(TILE_TOKENS)]
        origins = [emit_load(starts, index, first, token) for token in tokens]
        columns = range(0, TILE_OUTPUTS, _LANES)
        sums = [[cgutils.alloca_once_value(builder, _SUM_VECTOR(None)) for _ in columns] for _ in tokens]
        with cgutils.for_range(builder, runs) as run, cgutils.for_range(builder, groups) as group:
            step = builder.add(builder.mul(builder.add(builder.mul(panel, runs), run.index), groups), group.index)
            factors = [
                emit_load(weights, _SUM_VECTOR, builder.mul(step, index(TILE_OUTPUTS * GROUP_SIZE)), n * GROUP_SIZE)
                for n in columns
            ]
            input_offset = builder.add(builder.mul(run.index, pitch), builder.mul(group.index, index(GROUP_SIZE)))
            for origin, slots in zip(origins, sums, strict=True):
                input_group = emit_broadcast(emit_load(inputs, _INT32, origin, input_offset), _SUM_VECTOR)
                for slot, factor in zip(slots, factors, strict=True):
                    builder.store(_emit_dot(builder, builder.load(slot), input_group, factor), slot)

        def emit_output(has_residual: bool) -> None:
            for n, slots in zip(columns, zip(*sums, strict=True), strict=True):
                scale, bias = (
                    emit_load(affine, _FLOAT_VECTOR, builder.mul(panel, index(2 * TILE_OUTPUTS)), n + k)
                    for k in (0, TILE_OUTPUTS)
                )
                for token, slot in zip(tokens, slots, strict=True):
                    offsets = output_offset, builder.mul(token, width), n
                    y = builder.fmul(builder.sitofp(builder.load(slot), _FLOAT_VECTOR), scale, flags=["contract"])
                    y = builder.fadd(y, bias, flags=["contract"])
                    y = builder.fadd(y, emit_load(residual, _FLOAT_VECTOR, *offsets)) if has_residual else y
                    builder.store(
                        emit_maximum(builder, emit_broadcast(min_output, _FLOAT_VECTOR), y),
                        emit_pointer(out, _FLOAT_VECTOR, *offsets),
                        align=1,
                    )

        with builder.if_else(cgutils.is_true(builder, residual.nitems)) as branches:
            for branch, has_residual in zip(branches, (True, False), strict=True):
                with branch:
                    emit_output(has_residual)

    return types.void(
        inputs, starts, types.intp, weights, affine, residual, out, types.UniTuple(types.intp, 3), types.float32
    ), generate_code
