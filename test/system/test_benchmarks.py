"""The single-frame and cross-time benchmarks, on the generated landscape."""

import importlib
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from cmin_ros.errors import InputError
from cmin_ros.evaluation.datasets.flight import make_flight_task
from cmin_ros.evaluation.replay import compute_footprint_size_m
from cmin_ros.flights.folder import write_flight
from cmin_ros.geometry.position import EastNorth
from cmin_ros.simulation.flight import simulate
from cmin_ros.tracking.settings import Settings
from cmin_ros.tracking.single_frame import SingleFrameLocalizer
from helpers.evaluation import LOCAL_FRAME


@pytest.fixture(scope="module")
def import_script():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
        yield importlib.import_module


@pytest.fixture(scope="module")
def single_frames(import_script):
    return import_script("single_frames")


@pytest.fixture(scope="module")
def frame_and_truth(ground):
    return next(simulate(ground, 1, height_m=120))


@pytest.fixture
def task(imagery, frame_and_truth):
    frame, truth = frame_and_truth
    return make_flight_task(frame, imagery, truth, (0,))


@pytest.fixture(scope="module")
def cases(single_frames, tmp_path_factory, landscape, frame_and_truth):
    """One case for each group and site, with the generated landscape in place of the real data."""
    directory = tmp_path_factory.mktemp("sites")
    for site in ("arroio_flight1", "fengyuan", "ortholoc", "ariel_low"):
        flight_directory = write_flight(directory / site, [frame_and_truth])
        for map_name in ("map.tif", "map_2014-03.tif"):
            (flight_directory / map_name).symlink_to(landscape.map)
    (directory / "joplin_before.tif").symlink_to(landscape.map)
    (directory / "joplin_after.tif").symlink_to(landscape.ground)
    return list(single_frames.generate_cases(directory, directory, 0, max_count=1))


def measure_first_case(single_frames, cases, matcher_name):
    method = single_frames.create_method(matcher_name, Settings())
    return single_frames.measure_method(method, [(0, cases[0])], 5, 0)["whole"]


def test_generate_cases_crops_hard_cases_to_half_size(cases):
    assert [case.group for case in cases] == ["whole"] * 3 + ["hard"] * 3 + ["low"]
    whole_size_m, cropped_size_m = (compute_footprint_size_m(cases[index].load_frame()) for index in (0, 3))
    assert cropped_size_m == pytest.approx(whole_size_m / 2, rel=0.02)


def test_measure_method_scores_acceptance_of_our_matcher(single_frames, cases):
    row = measure_first_case(single_frames, cases, "ours")
    assert row["Top-1 correct"] == 1
    assert row["Found"] == 1
    assert row["Accepted mirrored"] == 0
    assert row["Accepted adjacent"] == 0


@pytest.mark.parametrize("matcher_name", ["edges", "sift"])
def test_measure_method_omits_acceptance_for_baselines(single_frames, cases, matcher_name):
    row = measure_first_case(single_frames, cases, matcher_name)
    assert row["Top-1 correct"] == 1
    assert row.keys().isdisjoint(["Found", "Accepted mirrored", "Accepted adjacent"])


def test_our_method_equals_single_frame_localizer(single_frames, task, imagery, encoder):
    _, estimate = single_frames.create_method("ours", Settings())(task)
    with closing(SingleFrameLocalizer(imagery, encoder, Settings())) as localizer:
        expected = localizer.locate(task.frame, task.prior)
    assert estimate.kind == "fix"
    assert str(estimate) == str(expected)
    assert estimate.confidence == expected.confidence


def test_mirror_task_flips_same_window(single_frames, task, landscape):
    task = replace(task, prior=LOCAL_FRAME.to_lat_lon(EastNorth(90, 40)))
    with single_frames.MirroredImagery(landscape.map) as mirrored_imagery:
        original, mirrored = (
            variant.imagery.read_square(LOCAL_FRAME, LOCAL_FRAME.to_east_north(variant.prior), 200, 256).rgb.astype(int)
            for variant in (task, single_frames.mirror_task(task, mirrored_imagery))
        )
    assert np.abs(original[:, ::-1] - mirrored).mean() < 0.1
    assert np.abs(original - mirrored).mean() > 0.1


def test_cross_time_runs_both_methods_and_caches_baseline(import_script, landscape, tmp_path, capsys):
    cross_time, cache_path = import_script("cross_time"), tmp_path / "baseline.json"
    options = {"baseline": "pooled", "stride_m": 120, "count": 2, "cache": cache_path}
    cross_time.main(*landscape, **options)
    full_output = capsys.readouterr().out
    assert "| Relocalizer | R@1 within 20 m, % | 100 |" in full_output
    assert "| patches of the map | 25 |" in full_output

    modification_time_ns = cache_path.stat().st_mtime_ns
    cross_time.main(*landscape, **options, run_relocalizer=False)
    assert full_output.startswith(capsys.readouterr().out)
    assert cache_path.stat().st_mtime_ns == modification_time_ns

    with pytest.raises(InputError, match="Use another file"):
        cross_time.main(*landscape, **options, seed=1)
