"""The SIMD vector type. It is built on `numba.core`, so these tests fail when Numba changes what it uses."""

import numba
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from llvmlite import binding
from numba.core.codegen import get_host_cpu_features

from cmin_ros.model.backends.cpu import simd
from cmin_ros.model.backends.cpu.int8_gemm import INSTRUCTIONS, TILE_OUTPUTS, multiply_tile
from cmin_ros.model.backends.cpu.simd import LANES, load_vector, prefetch_vector, store_vector, sum_lanes


def test_numba_host_features_are_comma_separated_llvm_flags():
    """With another format, no instruction set would be found, and int8 inference would be silently disabled."""
    expected = set(binding.get_host_cpu_features().flatten().split(","))
    assert set(get_host_cpu_features().split(",")) == expected


@pytest.mark.parametrize("name", ["CPU_NAME", "CPU_FEATURES"])
def test_numba_config_has_target_override(name):
    assert hasattr(numba.config, name)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_vector_intrinsics_compile_without_cache(dtype):
    @numba.njit
    def apply_operations(x, out, total):
        prefetch_vector(x, (0,))
        vector = load_vector(x, (0,))
        store_vector(out, (0,), 2 * simd.softplus(vector) + simd.sigmoid(vector) - simd.exp(vector))
        total[0] = sum_lanes(vector)

    x, out, total = torch.linspace(-3, 1, LANES).to(dtype), torch.empty(LANES), torch.empty(1)
    simd.launch_kernel(apply_operations, x, out, total)
    x = x.float()
    torch.testing.assert_close(out, 2 * F.softplus(x) + x.sigmoid() - x.exp(), rtol=0, atol=1e-4)
    torch.testing.assert_close(total[0], x.sum())


@pytest.mark.skipif(not INSTRUCTIONS, reason="this CPU has no instructions for int8 dot products")
def test_int8_microkernel_compiles_without_cache():
    @numba.njit
    def multiply_one_token(inputs, weights, affine, out):
        multiply_tile(inputs, np.zeros(1, np.intp), 0, weights, affine, out[0, :0], out, (0, 0, 0), -np.inf)

    inputs, weights = np.arange(4, dtype=np.int8), np.ones((1, 1, 1, 4 * TILE_OUTPUTS), np.int8)
    out = np.zeros((1, TILE_OUTPUTS), np.float32)
    multiply_one_token(inputs, weights, np.ones((1, 2, TILE_OUTPUTS), np.float32), out)
    np.testing.assert_array_equal(out, inputs.sum() + 1)
