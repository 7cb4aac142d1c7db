"""Loading of checkpoints in vanilla VMamba's layout."""

from argparse import Namespace

import pytest
import torch
import torch.nn.functional as F

from cmin_ros.errors import InputError
from cmin_ros.model.network import CMIN
from cmin_ros.model.presets import ModelConfig
from cmin_ros.model.vmamba import load_vmamba

WIDTH, INNER_WIDTH, RANK, STATE_COUNT = 32, 64, 2, 16
CONFIG = ModelConfig(name="small", widths=(WIDTH, WIDTH, WIDTH, WIDTH), depths=(1, 1, 1, 1))
BLOCK_SHAPES = {
    "norm.weight": (WIDTH,),
    "norm.bias": (WIDTH,),
    "op.in_proj.weight": (2 * INNER_WIDTH, WIDTH),
    "op.conv2d.weight": (INNER_WIDTH, 1, 3, 3),
    "op.conv2d.bias": (INNER_WIDTH,),
    "op.x_proj_weight": (4, RANK + 2 * STATE_COUNT, INNER_WIDTH),
    "op.dt_projs_weight": (4, INNER_WIDTH, RANK),
    "op.dt_projs_bias": (4, INNER_WIDTH),
    "op.A_logs": (4 * INNER_WIDTH, STATE_COUNT),
    "op.Ds": (4 * INNER_WIDTH,),
    "op.out_norm.weight": (INNER_WIDTH,),
    "op.out_norm.bias": (INNER_WIDTH,),
    "op.out_proj.weight": (WIDTH, INNER_WIDTH),
}
DOWNSAMPLING_SHAPES = {"norm.weight": (4 * WIDTH,), "norm.bias": (4 * WIDTH,), "reduction.weight": (WIDTH, 4 * WIDTH)}


@pytest.fixture
def tensors():
    torch.manual_seed(0)
    shapes = {f"patch_embed.{name}": (WIDTH,) for name in ("0.bias", "2.weight", "2.bias")}
    shapes |= {"patch_embed.0.weight": (WIDTH, 3, 4, 4), "classifier.head.weight": (10, WIDTH)}
    shapes |= {f"layers.{i}.blocks.0.{name}": shape for i in range(4) for name, shape in BLOCK_SHAPES.items()}
    shapes |= {f"layers.{i}.downsample.{name}": shape for i in range(3) for name, shape in DOWNSAMPLING_SHAPES.items()}
    return {name: torch.randn(shape) * 0.4 for name, shape in shapes.items()}


def run_reference_block(weights, tokens):
    """Compute one VSS block on tokens (H, W, C) directly from the checkpoint's tensors."""
    rows, columns, _ = tokens.shape
    x, gate = (
        F.layer_norm(tokens, (WIDTH,), weights["norm.weight"], weights["norm.bias"]) @ weights["op.in_proj.weight"].T
    ).chunk(2, -1)
    x = F.silu(
        F.conv2d(
            x.permute(2, 0, 1), weights["op.conv2d.weight"], weights["op.conv2d.bias"], padding=1, groups=INNER_WIDTH
        )
    )
    row_major = [(i, j) for i in range(rows) for j in range(columns)]
    column_major = [(i, j) for j in range(columns) for i in range(rows)]
    y = torch.zeros(rows, columns, INNER_WIDTH)
    for k, order in enumerate((row_major, column_major, row_major[::-1], column_major[::-1])):
        state, channels = 0, slice(k * INNER_WIDTH, (k + 1) * INNER_WIDTH)
        for i, j in order:
            low_rank, b_projection, c_projection = (weights["op.x_proj_weight"][k] @ x[:, i, j]).split(
                [RANK, STATE_COUNT, STATE_COUNT]
            )
            delta = F.softplus(weights["op.dt_projs_weight"][k] @ low_rank + weights["op.dt_projs_bias"][k])[:, None]
            state = (-delta * weights["op.A_logs"][channels].exp()).exp() * state + delta * x[
                :, i, j, None
            ] * b_projection
            y[i, j] += state @ c_projection + weights["op.Ds"][channels] * x[:, i, j]
    y = F.layer_norm(y, (INNER_WIDTH,), weights["op.out_norm.weight"], weights["op.out_norm.bias"])
    return tokens + (y * F.silu(gate)) @ weights["op.out_proj.weight"].T


def rename_as_first_release(name):
    name = name.replace("blocks.0.norm", "blocks.0.ln_1").replace(".op.", ".self_attention.")
    return name.replace("patch_embed.0", "patch_embed.proj").replace("patch_embed.2", "patch_embed.norm")


def rename_as_single_file_release(name):
    return name.replace("downsample.norm", "downsample.1").replace("downsample.reduction", "downsample.2")


@pytest.mark.parametrize("rename", [str, rename_as_first_release, rename_as_single_file_release])
def test_load_vmamba_reproduces_reference_block(tensors, rename, tmp_path):
    torch.save({"model": {rename(name): tensor for name, tensor in tensors.items()}, "epoch": 3}, tmp_path / "v.pth")
    network, tokens = CMIN(CONFIG), torch.randn(3, 4, WIDTH)
    load_vmamba(network, tmp_path / "v.pth")
    expected = run_reference_block({name: tensors[f"layers.2.blocks.0.{name}"] for name in BLOCK_SHAPES}, tokens)
    torch.testing.assert_close(network.sfem[2][0](tokens[None])[0], expected, rtol=1e-3, atol=1e-3)
    assert torch.equal(network.stem[1].bias, tensors["patch_embed.2.bias"])
    assert torch.equal(network.down[1].reduction.weight, tensors["layers.1.downsample.reduction.weight"])


@pytest.mark.parametrize(
    ("change", "message"),
    [({"depths": (1, 1, 2, 1)}, "lacks sfem.2.1"), ({"widths": (64, 64, 64, 64)}, "other shapes")],
)
def test_load_vmamba_rejects_other_architecture(tensors, tmp_path, change, message):
    torch.save(tensors, tmp_path / "v.pth")
    with pytest.raises(InputError, match=message):
        load_vmamba(CMIN(CONFIG.model_copy(update=change)), tmp_path / "v.pth")


def test_load_vmamba_rejects_pickled_objects(tensors, tmp_path):
    torch.save({"model": tensors, "config": Namespace(rate=1)}, tmp_path / "v.pth")
    with pytest.raises(InputError, match="more than tensors"):
        load_vmamba(CMIN(CONFIG), tmp_path / "v.pth")
