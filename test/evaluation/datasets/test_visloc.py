"""The UAV-VisLoc reader."""

from contextlib import ExitStack

import numpy as np

from cmin_ros.evaluation.datasets.visloc import read_visloc
from cmin_ros.geometry.local import compute_offset_m
from helpers.evaluation import run_eval


def test_eval_visloc_locates_rotated_frame_and_skips_invalid_rows(visloc_root):
    report = run_eval("visloc", visloc_root, "--window-m", 400, "--use-heading")
    assert report["scored"] == 1
    assert report["skipped"] == 3
    assert report["figures"]["MA@3"] == 100


def test_read_visloc_offsets_windows_by_seed(visloc_root):
    # No Phi1 column, as in flight 07.
    (visloc_root / "03" / "03.csv").write_text("num,filename,date,lat,lon,height\n1,03_0001.JPG,,47,8,689\n")
    offsets_m = []
    for root, seed in (visloc_root, 0), (visloc_root / "03", 0), (visloc_root, 1):
        with ExitStack() as stack, read_visloc(root, stack, 400, True, seed)[0].open() as (task, truth):
            offsets_m.append(tuple(compute_offset_m(*truth, *task.prior)))
            assert not task.frame.has_heading
    assert offsets_m[0] == offsets_m[1]
    assert offsets_m[0] != offsets_m[2]
    assert 20 < np.abs(offsets_m).max() <= 160
