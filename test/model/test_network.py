"""The network and its layers."""

import pytest
import torch

from cmin_ros.model.blocks import apply_causal_conv_silu
from cmin_ros.model.layers import OverlapStem
from cmin_ros.model.lcam import LCAM
from cmin_ros.model.network import CMIN
from cmin_ros.model.presets import ModelConfig
from cmin_ros.model.vss import VSS


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("grid", [(5, 7), (1, 1)])
def test_vss_fused_kernels_match_torch_in_both_passes(grid):
    block = VSS(64, state_count=2, rank=None)
    for weight in (block.D, *block.out_norm.parameters()):
        torch.nn.init.normal_(weight)
    x, gate, output_gradient = (torch.randn(2, *grid, 128, requires_grad=True) for _ in range(3))
    leaves = [x, gate, block.D, block.dt_weight, *block.conv.parameters(), *block.out_norm.parameters()]
    expected, fused = block.mix_tokens(x, gate), block.mix_tokens_fused(x, gate)
    torch.testing.assert_close(fused, expected, rtol=1e-4, atol=1e-4)
    gradients = (torch.autograd.grad(y, leaves, output_gradient) for y in (fused, expected))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


def test_overlap_stem_output_is_unchanged_by_batch_norm_folding():
    stem, pixels = OverlapStem(64), torch.randn(2, 32, 32, 3) * 2 + 1
    for _ in range(5):
        stem(pixels)
    unfolded = torch.nn.Sequential(*stem).eval()(pixels.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    torch.testing.assert_close(stem.eval()(pixels), unfolded, rtol=1e-4, atol=1e-4)


def test_lcam_attends_only_within_corresponding_window():
    lcam, view, reference = LCAM(32, 32, "offset"), torch.randn(1, 16, 16, 32), torch.randn(1, 48, 48, 32)
    modified_view = view.clone()
    modified_view[:, :8, 8:] = torch.randn(1, 8, 8, 32)
    has_changed = (lcam(view, reference) - lcam(modified_view, reference)).abs().amax(-1)[0] > 1e-6
    assert has_changed[:24, 24:].all()
    assert has_changed.sum() == 24 * 24


def test_lcam_with_radial_encoding_peaks_at_view_center_before_training():
    lcam, reference = LCAM(64, 64, "radial"), torch.randn(1, 24, 24, 64)
    response = lcam(reference[:, 4:12, 12:20], reference)[0].norm(dim=-1)
    row, column = divmod(int(response.argmax()), 24)
    assert row in (7, 8)
    assert column in (15, 16)


def test_causal_convolution_ignores_later_tokens():
    weight, x = torch.randn(3, 1, 4), torch.randn(1, 3, 10)
    full_output = apply_causal_conv_silu(x, weight, None)
    torch.testing.assert_close(full_output[..., :6], apply_causal_conv_silu(x[..., :6], weight, None))


@pytest.mark.parametrize("block", ["vss", "resnet", "vit", "localvim"])
def test_network_has_outputs_and_gradients_for_non_square_images(block):
    network = CMIN(ModelConfig(name="small", widths=(32, 32, 64, 64), depths=(1, 1, 2, 1), states=2, block=block))
    view, reference = (
        network.extract_tokens(torch.rand(2, 3, *shape), torch.ones(2, 1, *shape)) for shape in ((64, 96), (96, 160))
    )
    heatmap, (descriptors, logits) = network.compute_heatmap(view, reference), network.compute_descriptors(view)
    assert heatmap.shape == (2, 24, 40)
    assert descriptors.shape == (2, 32, 16, 24)

    (heatmap.square().mean() + descriptors[:, 0].mean() + logits.mean()).backward()
    unused = [name for name, weight in network.named_parameters() if weight.grad is None or not weight.grad.any()]
    assert unused == ["log_gain"]
