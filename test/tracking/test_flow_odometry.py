"""Optical flow between map matches, on a flight at 30 Hz."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from cmin_ros.evaluation.localization_metrics import LocalizationMetrics
from cmin_ros.simulation.flight import simulate
from cmin_ros.tracking.settings import Settings
from cmin_ros.tracking.tracker import Tracker


@pytest.fixture(scope="module")
def flight(ground):
    return list(simulate(ground, 32, rate_hz=30))


@pytest.fixture(scope="module")
def tracker(imagery, encoder):
    with closing(Tracker(imagery, encoder, Settings())) as shared:
        yield shared


def test_flow_gives_fixes_between_map_matches_at_5_hz(tracker, flight):
    tracker.start(*flight[0][1])
    metrics, estimates = LocalizationMetrics(), [tracker.update(frame) for frame, _ in flight]
    for estimate, (_, truth) in zip(estimates, flight, strict=True):
        metrics.add_estimate(estimate, truth)
    encoded_indices = [index for index, one in enumerate(estimates) if "encode" in one.stage_ms]
    assert len(encoded_indices) <= 9
    assert np.diff(encoded_indices).max() == 6
    assert metrics.found_count == len(flight)
    assert metrics.inside_95_fraction == 1


@pytest.mark.parametrize(
    "modify_image",
    [
        lambda image: image[:, ::-1].copy(),
        lambda image: np.roll(image, 60, axis=0),
        lambda image: np.random.default_rng(0).integers(100, 140, image.shape, np.uint8),
    ],
    ids=["other ground", "jump", "noise"],
)
def test_frame_that_flow_cannot_explain_is_searched(tracker, flight, modify_image):
    tracker.start(*flight[0][1])
    for frame, _ in flight[:3]:
        tracker.update(frame)
    frame, _ = flight[3]
    assert "correlate" in tracker.update(replace(frame, image=modify_image(frame.image))).stage_ms


def test_zero_interval_matches_every_frame(imagery, encoder, flight):
    with closing(Tracker(imagery, encoder, Settings(tracking={"map_interval_s": 0}))) as tracker:
        tracker.start(*flight[0][1])
        assert all(tracker.update(frame).heatmap for frame, _ in flight[:4])
