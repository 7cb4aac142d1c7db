"""The relocalizer, with the pretrained weights."""

import shutil
from contextlib import closing
from copy import copy
from dataclasses import replace

import numpy as np
import pytest
import rasterio

from cmin_ros.evaluation.localization_metrics import LocalizationMetrics, compute_found_radius_m
from cmin_ros.evaluation.replay import compute_footprint_size_m
from cmin_ros.geometry.attitude import rotate_about_vertical
from cmin_ros.geometry.local import compute_offset_m
from cmin_ros.maps.imagery import Imagery
from cmin_ros.matching.verification import mirror_check
from cmin_ros.relocalization.build import build_index
from cmin_ros.relocalization.index import open_index
from cmin_ros.relocalization.relocalizer import Relocalizer
from cmin_ros.simulation.flight import simulate
from cmin_ros.simulation.landscape import write_landscape
from cmin_ros.tracking.estimate import FailureReason
from cmin_ros.tracking.settings import Settings
from cmin_ros.tracking.tracker import Tracker


@pytest.fixture(scope="module")
def index(index_path, imagery, encoder):
    return open_index(index_path, imagery, encoder)


@pytest.fixture(scope="module")
def flight(ground):
    return list(simulate(ground, 40, rate_hz=1))


@pytest.fixture
def relocalizer(index, encoder):
    with closing(Relocalizer(index, encoder, Settings())) as relocalizer:
        yield relocalizer


def evaluate_locate(relocalizer, flight, modify_frame=lambda frame: frame):
    metrics = LocalizationMetrics()
    for frame, truth in flight:
        metrics.add_estimate(relocalizer.locate(modify_frame(frame)), truth)
    return metrics


def compute_distance_m(first, second):
    return np.hypot(*compute_offset_m(*first, *second))


def remove_heading(frame):
    return replace(frame, attitude=rotate_about_vertical(frame.attitude, 2.0), has_heading=False)


def remove_height(frame):
    return replace(frame, height_m=None)


@pytest.mark.parametrize("method", ["correlation", "retrieval"])
def test_locate_finds_frames_without_prior(index, encoder, flight, method):
    with closing(Relocalizer(index, encoder, Settings(), method)) as relocalizer:
        metrics = evaluate_locate(relocalizer, flight[::5])
    assert metrics.found_count >= 7
    assert metrics.false_fix_count == 0


@pytest.mark.parametrize("remove_input", [remove_heading, remove_height])
def test_locate_searches_over_missing_input(relocalizer, flight, remove_input):
    metrics = evaluate_locate(relocalizer, flight[::10], remove_input)
    assert metrics.found_count >= 3
    assert metrics.false_fix_count == 0


@pytest.mark.parametrize(("focal_change_px", "expected_is_mirrored"), [(0, False), (1, True)])
def test_mirror_check_runs_once_for_each_camera(
    relocalizer, flight, monkeypatch, focal_change_px, expected_is_mirrored
):
    frame, _ = flight[0]
    assert relocalizer.locate(frame).position is not None

    def return_better_match(_, match):
        features = match.candidate.alignment.features
        alignment = replace(match.candidate.alignment, features=features | {"overlap": features["overlap"] + 1})
        return replace(match.candidate, alignment=alignment), match.search

    monkeypatch.setattr(mirror_check, "_match_mirrored_image", return_better_match)
    result = relocalizer.locate(replace(frame, camera=replace(frame.camera, fx=frame.camera.fx + focal_change_px)))
    assert (result.position is None) == expected_is_mirrored


def test_update_reports_blank_image(relocalizer, flight):
    frame, _ = flight[0]
    result = relocalizer.update(replace(frame, image=np.zeros_like(frame.image)))
    assert result.estimate.failure is FailureReason.BLANK_IMAGE


def test_rank_positions_returns_truth_first_and_no_duplicates(relocalizer, flight):
    frame, truth = flight[0]
    distances_m = [compute_distance_m(truth, position) for position in relocalizer.rank_positions(frame, 3)]
    assert distances_m[0] < 10
    assert min(distances_m[1:]) > 10


def test_update_gives_no_fix_outside_indexed_maps(relocalizer, other_landscape):
    with Imagery(other_landscape.ground) as scene:
        results = [relocalizer.update(frame) for frame, _ in simulate(scene, 3, rate_hz=0.4, height_m=80)]
    assert not any(result.position for result in results)
    assert results[-1].draw_candidates().shape == (256, 1024, 3)


def test_update_repeats_a_failed_search_only_for_new_ground_or_after_an_interval(index, encoder, other_landscape):
    with Imagery(other_landscape.ground) as scene:
        frames = [frame for frame, _ in simulate(scene, 3, rate_hz=1, height_m=80)]
    with closing(Relocalizer(index, encoder, Settings(model={"witness": "none"}))) as relocalizer:
        first = relocalizer.update(frames[0])
        assert relocalizer.update(replace(frames[0], time_s=1)) is first
        assert (retry := relocalizer.update(replace(frames[0], time_s=4))) is not first
        assert relocalizer.update(replace(frames[2], time_s=5)) is not retry


def test_update_accumulates_log_odds_only_over_new_ground(relocalizer, index, encoder, flight):
    """The calibration is scaled down so that no single frame is accepted."""
    scale = 3 / relocalizer.update(flight[0][0]).matches[0].log_odds
    calibration = {name: scale * value for name, value in encoder.checkpoint.calibration.items()}
    scaled_encoder = copy(encoder)
    scaled_encoder.checkpoint = replace(encoder.checkpoint, calibration=calibration)
    settings = Settings(model={"witness": "none"})  # DINOv2 would add to the coarse stage's log-odds
    with closing(Relocalizer(index, scaled_encoder, settings)) as scaled_relocalizer:
        assert evaluate_locate(scaled_relocalizer, flight[:16:4]).fix_count == 0

        hover = [replace(flight[0][0], time_s=time_s) for time_s in range(5)]
        assert not any(scaled_relocalizer.update(frame).position for frame in hover)

        metrics = LocalizationMetrics()
        for frame, truth in flight[:20:2]:
            metrics.add_estimate(scaled_relocalizer.update(frame).estimate, truth)
    assert metrics.fix_count > 0
    assert metrics.found_count == metrics.fix_count


def test_identical_sites_are_resolved_only_by_reachable_region(other_landscape, encoder, tmp_path):
    duplicate, index_path = write_landscape(tmp_path, 350, seed=5, center=(-33.0, 151.1)), tmp_path / "both.index"
    with Imagery([other_landscape.map, duplicate.map]) as maps, Imagery(other_landscape.ground) as scene:
        build_index(maps, encoder, index_path)
        (frame, truth), *_ = simulate(scene, 1, height_m=80)
        with closing(Tracker(maps, encoder, Settings())) as tracker:
            tracker.start(*truth)
            last_pose = tracker.update(frame).position
        with closing(Relocalizer(open_index(index_path, maps, encoder), encoder, Settings())) as relocalizer:
            assert relocalizer.locate(frame).position is None

            relocalizer.reset(last_pose, frame.time_s - 10)
            assert compute_distance_m(truth, relocalizer.update(frame).position.lat_lon) < 10


def test_locate_finds_frames_from_high_altitude(other_landscape, encoder, tmp_path):
    """The landscape is enlarged 32 times, so that 2,560 m gives the view that 80 m gives of the original."""
    map_path, scene_path = (shutil.copy(path, tmp_path) for path in (other_landscape.map, other_landscape.ground))
    for path in (map_path, scene_path):
        with rasterio.open(path, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as raster:
            raster.transform = rasterio.Affine(*np.multiply(raster.transform[:6], (32, 32, 1, 32, 32, 1)))
    with Imagery(map_path) as maps, Imagery(scene_path) as scene:
        build_index(maps, encoder, tmp_path / "map.index")
        (frame, truth), *_ = simulate(scene, 1, height_m=2560)
        with closing(
            Relocalizer(open_index(tmp_path / "map.index", maps, encoder), encoder, Settings())
        ) as relocalizer:
            position = relocalizer.locate(frame).position
    assert compute_distance_m(truth, position.lat_lon) < compute_found_radius_m(compute_footprint_size_m(frame))
