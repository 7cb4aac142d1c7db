"""The int8 CPU layers against torch's float layers."""

import copy
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cmin_ros.model.backends.cpu.dense import convolve_int8, pack_layer
from cmin_ros.model.backends.cpu.int8_gemm import INSTRUCTIONS, MAX_WEIGHT
from cmin_ros.model.backends.cpu.quantization import quantize_network
from cmin_ros.model.backends.cpu.simd import CPU_FEATURES
from cmin_ros.model.network import CMIN
from cmin_ros.model.presets import ModelConfig

pytestmark = pytest.mark.skipif(not INSTRUCTIONS, reason="this CPU has no instructions for int8 dot products")


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("grid", "inputs", "outputs", "kernel_size", "stride", "padding", "relu"),
    [
        ((5, 7), 3, 32, 3, 1, 1, True),
        ((6, 26), 32, 64, 4, 2, 1, False),
        ((8, 4), 3, 96, 4, 4, 0, False),
        ((1, 1), 96, 33, 1, 1, 0, False),
    ],
)
@pytest.mark.parametrize("min_input", [0, -100, -255])
def test_int8_matmul_is_exact_for_integers(grid, inputs, outputs, kernel_size, stride, padding, relu, min_input):
    x = torch.randint(min_input, min_input + 256, (*grid, inputs)).float()
    weight = torch.randint(-MAX_WEIGHT, MAX_WEIGHT, (outputs, inputs, kernel_size, kernel_size)).float()
    # The extremes fix both scales at 1, and would overflow 16-bit accumulators if any input could.
    x[0, 0, :2], x[0, 0, 2], weight[:, :2] = min_input + 255, min_input, MAX_WEIGHT
    bias = torch.randint(-999, 999, (outputs,)).float()
    expected = F.conv2d(x.permute(2, 0, 1).double(), weight.double(), bias.double(), stride, padding).permute(1, 2, 0)
    layer = pack_layer(weight, bias, stride, padding, relu)
    actual = convolve_int8(x.numpy(), layer, 1, np.empty(0, np.float32))
    np.testing.assert_array_equal(actual[0, ..., :outputs], (expected.relu() if relu else expected).numpy())
    np.testing.assert_array_equal(convolve_int8(x.numpy(), layer, 1, actual.ravel()), 2 * actual)


@pytest.mark.skipif(not {"+avx2", "+avx512vnni"} <= set(CPU_FEATURES), reason="needs a CPU with more than AVX2")
def test_int8_matmul_is_exact_with_avx2(tmp_path):
    settings = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", __file__, "-k", "exact_for_integers"]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert "12 passed" in result.stdout, result.stdout + result.stderr


@pytest.fixture(scope="module", params=[("overlap", 1), ("patch", 3)])
def networks(request):
    """A float network and its quantized copy, with no parameter left at a default that could hide an error."""
    torch.manual_seed(0)
    stem, state_count = request.param
    config = ModelConfig(name="small", widths=(32, 96, 64, 64), depths=(1, 1, 1, 1), stem=stem, states=state_count)
    network = CMIN(config).eval().requires_grad_(False)
    for name, weight in network.named_parameters():
        if weight.ndim == 1 or name.endswith(("A_log", "dt_bias")):
            weight += 0.3 * torch.randn_like(weight) + (3 if name.endswith("dt_bias") else 0)
        if name.endswith("x_proj.weight"):
            weight *= 8
    quantized = copy.deepcopy(network)
    quantize_network(quantized)
    return network, quantized


@pytest.mark.parametrize(
    ("name", "shapes", "tolerance"),
    [
        ("input_normalization", [(6, 10, 3), (6, 10, 1)], 1e-5),
        ("stage_norm.1", [(3, 5, 96)], 1e-5),
        ("upsample_add", [(1, 3, 96), (2, 6, 96)], 1e-5),
        ("upsample_add", [(4, 2, 32), (8, 4, 32)], 1e-5),
        ("gelu", [(4, 4, 32)], 1e-3),
        ("stem", [(32, 64, 3)], 0.04),
        ("down.0", [(6, 4, 32)], 0.03),
        ("sfem.0.0", [(5, 7, 32)], 0.04),
        ("sfem.1.0", [(1, 1, 96)], 0.04),
    ],
)
def test_quantized_layer_matches_float_layer(networks, name, shapes, tolerance):
    inputs = [torch.randn(1, *shape) if shape[-1] > 1 else torch.rand(1, *shape).round() for shape in shapes]
    float_output, int8_output = (network.get_submodule(name)(*inputs) for network in networks)
    branch_output = float_output - inputs[0] if name.startswith("sfem") else float_output
    assert int8_output.shape == float_output.shape
    assert (int8_output - float_output).norm() < tolerance * branch_output.norm()


def test_quantized_network_matches_float_network(networks):
    image, valid = torch.rand(1, 3, 64, 96), torch.ones(1, 1, 64, 96)
    (float_output, float_weight), (int8_output, int8_weight) = (network(image, valid) for network in networks)
    assert (float_output * int8_output).sum(1).mean() > 0.998
    torch.testing.assert_close(int8_weight, float_weight, rtol=0, atol=0.02)
