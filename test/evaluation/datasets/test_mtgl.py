"""The MTGL40-5 reader, and the retrieval metrics."""

import shutil

import pytest

from cmin_ros.evaluation.datasets.mtgl import read_mtgl
from helpers.evaluation import run_eval


def test_eval_mtgl_scores_retrieval_and_skips_invalid_input(mtgl_root, tmp_path):
    (mtgl_root / "0/support/4/0_0.jpg").write_text("not an image")
    (mtgl_root / "2/query").mkdir(parents=True)
    report = run_eval("mtgl", mtgl_root, "--out", tmp_path / "out")
    assert report["scored"] == 2
    assert report["skipped"] == 2
    assert report["figures"]["R@1-Q"] == 100
    assert report["figures"]["R@1-K"] == 100
    assert report["figures"]["mean error, m"] < 3


def test_eval_mtgl_scores_wrong_patch_on_correct_map(mtgl_root):
    shutil.copy(mtgl_root / "0/support/4/2_2.jpg", mtgl_root / "0/query/3/1_1.jpg")
    (mtgl_root / "1/label.txt").write_text("no coordinates")
    metrics = run_eval("mtgl", mtgl_root)["figures"]
    assert metrics["R@1-Q"] == 50
    assert metrics["R@1-K"] == 100
    assert metrics["mean error, m"] == pytest.approx(90 * 2**0.5, abs=1)


def test_read_mtgl_parses_both_naming_schemes(mtgl_root):
    (by_row_and_column, by_index), _ = read_mtgl(mtgl_root, 3, 4)
    assert list(by_row_and_column.support_centers.values()) == list(by_index.support_centers.values())
    assert by_row_and_column.support_centers[mtgl_root / "0/support/4/0_2.jpg"] == 1 + 1j
