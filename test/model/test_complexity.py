"""Parameter and FLOP counts, and `cmin models`, which prints them."""

import json

import pytest

from cmin_ros.cli.models import list_models
from cmin_ros.model.complexity import count_gflops
from cmin_ros.model.network import CMIN
from cmin_ros.model.presets import PRESETS, PRETRAINED_PRESET, ModelConfig


def test_list_models_prints_parameter_count_of_each_preset(capsys):
    list_models(as_json=True)
    counts = {row["name"]: row["parameters"] for row in json.loads(capsys.readouterr().out)}
    assert counts.keys() == {PRETRAINED_PRESET, "cmin-t", "cmin-s", "cmin-b"}
    assert counts[PRETRAINED_PRESET] == sum(weight.numel() for weight in CMIN(PRESETS[PRETRAINED_PRESET]).parameters())
    assert counts["cmin-t"] == pytest.approx(34.8e6, rel=0.12)
    assert counts["cmin-t"] < counts["cmin-s"] < counts["cmin-b"]


def test_count_gflops_includes_added_block_and_its_lcam():
    shallow = ModelConfig(name="small", widths=(32, 32, 32, 32), depths=(1, 1, 1, 1), block="resnet")
    added_gflops = count_gflops(shallow.model_copy(update={"depths": (2, 1, 1, 1)})) - count_gflops(shallow)
    view_tokens, window_tokens, linear_flops = 32**2, 96**2, 32**2
    block_flops = (view_tokens + window_tokens) * 18 * linear_flops
    lcam_flops = view_tokens * (2 * linear_flops + 2 * 32) + window_tokens * (2 * linear_flops + 2 * 64 * 32)
    assert added_gflops == pytest.approx((block_flops + lcam_flops) / 1e9)
