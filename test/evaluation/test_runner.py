"""Input validation of `cmin eval`."""

import pytest

from cmin_ros.errors import InputError
from helpers.cli import invoke_cmin


@pytest.mark.parametrize(
    ("layout", "options", "expected_message"),
    [
        ("ul14", [], "expected directories that each contain UAV/0.JPG"),
        ("visloc", [], "expected directories NN"),
        ("mtgl", [], "expected locations"),
        ("flight", ["--map", "map.tif"], "no frames.csv"),
        ("flight", [], "Set --map"),
        ("ul14", ["--baseline", "resnet50"], "--baseline is for mtgl"),
    ],
)
def test_eval_rejects_empty_dataset_or_invalid_option(tmp_path, layout, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        invoke_cmin("eval", layout, tmp_path, *options)


def test_eval_does_not_overwrite_an_input(ul14_root, tmp_path):
    (weights_path := tmp_path / "report.json").write_text("weights")
    with pytest.raises(InputError, match="one of the inputs"):
        invoke_cmin("eval", "ul14", ul14_root, "--out", tmp_path, "--set", f"model.weights={weights_path}")
