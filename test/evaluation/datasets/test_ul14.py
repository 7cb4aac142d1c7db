"""The UL14 reader, and the output files of `cmin eval`."""

import json

import numpy as np
import pytest
from PIL import Image

from cmin_ros.errors import InputError
from cmin_ros.evaluation.datasets.ul14 import read_ul14
from cmin_ros.evaluation.metrics import evaluate_localization
from helpers.cli import invoke_cmin


def test_eval_ul14_writes_table_json_and_plots(ul14_root, tmp_path):
    table = invoke_cmin("eval", "ul14", ul14_root, "--use-heading", "--out", tmp_path / "out")
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert report["scored"] == 1
    assert report["skipped"] == 1
    assert report["method"] == "descriptors"
    assert report["figures"]["MA@3"] == 100
    assert report["samples"][0]["name"] == "Town_80_0/0.jpg"
    assert f"{report['figures']['RDS']:.2f}" in table
    assert np.array(Image.open(tmp_path / "out" / "plots.png")).std() > 10


@pytest.mark.parametrize("labels", ["{", '{"0.jpg": [1]}', '{"0.jpg": [900, 5]}', "{}"])
def test_read_ul14_rejects_invalid_labels(ul14_root, labels, caplog):
    (ul14_root / "test" / "Town_80_0" / "labels.json").write_text(labels)
    with pytest.raises(InputError, match="of 2 listed, none is readable"):
        evaluate_localization(read_ul14(ul14_root), lambda task: None)
    assert "label" in caplog.records[0].getMessage().replace(str(ul14_root), "")
