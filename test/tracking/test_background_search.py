"""The tracker with a live camera, while a map search is blocked by the test."""

import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

from cmin_ros.evaluation.localization_metrics import LocalizationMetrics
from cmin_ros.simulation.flight import simulate
from cmin_ros.tracking.estimate import FailureReason, IntegrityAlert
from cmin_ros.tracking.map_search import MapSearch
from cmin_ros.tracking.settings import Settings
from cmin_ros.tracking.tracker import Tracker


@pytest.fixture(scope="module")
def flight(ground):
    return list(simulate(ground, 9, rate_hz=2))


@pytest.fixture(scope="module")
def frames(flight):
    return [frame for frame, _ in flight]


@pytest.fixture(scope="module")
def shared_tracker(imagery, encoder):
    with closing(Tracker(imagery, encoder, Settings())) as tracker:
        yield tracker


@pytest.fixture
def tracker(shared_tracker, flight):
    shared_tracker.start(*flight[0][1])
    return shared_tracker


@contextmanager
def delay_search(tracker, modify_match=lambda match: match):
    """Block the searches that start in the `with` block, and wait for their results after it."""
    release, find_match = threading.Event(), MapSearch.find_match

    def find_match_late(search, matcher):
        assert release.wait(60)
        return modify_match(find_match(search, matcher))

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(MapSearch, "find_match", find_match_late)
        try:
            yield
        finally:
            release.set()
    tracker._search_runner._executor.submit(int).result()


def update_live(tracker, frames, is_frame_waiting):
    return [tracker.update(frame, lambda: is_frame_waiting) for frame in frames]


def test_results_equal_offline_ones_while_no_frame_is_waiting(tracker, flight, frames):
    live = update_live(tracker, frames[:3], is_frame_waiting=False)
    tracker.start(*flight[0][1])
    assert [one.position.lat_lon for one in live] == [tracker.update(frame).position.lat_lon for frame in frames[:3]]


def test_frames_coast_during_a_slow_search(tracker, flight, frames):
    update_live(tracker, frames[:3], is_frame_waiting=False)
    with delay_search(tracker):
        estimates = update_live(tracker, frames[3:7], is_frame_waiting=True)
    metrics = LocalizationMetrics()
    for estimate, (_, truth) in zip(estimates, flight[3:7], strict=True):
        metrics.add_estimate(estimate, truth)
    assert {(one.state, one.failure) for one in estimates} == {("coasting", FailureReason.SEARCH_IN_PROGRESS)}
    assert not any(one.alerts for one in estimates)
    assert max(metrics.errors_m) < 10
    assert metrics.inside_95_fraction == 1


@pytest.mark.parametrize("slow_index", [0, 3])
def test_late_match_has_the_effect_of_dropping_the_frames_after_it(tracker, flight, frames, slow_index):
    update_live(tracker, frames[:slow_index], is_frame_waiting=False)
    with delay_search(tracker):
        interim = update_live(tracker, frames[slow_index : slow_index + 3], is_frame_waiting=True)
    [estimate] = update_live(tracker, [frames[slow_index + 3]], is_frame_waiting=False)

    tracker.start(*flight[0][1])
    *_, expected = map(tracker.update, [*frames[: slow_index + 1], frames[slow_index + 3]])
    assert {one.kind for one in interim} == {"coast" if slow_index else "none"}
    assert estimate.kind == "fix"
    assert estimate.position.lat_lon == expected.position.lat_lon


def test_late_rejection_keeps_the_odometry_of_the_frames_after_it(tracker, frames):
    update_live(tracker, frames[:3], is_frame_waiting=False)
    with delay_search(tracker, lambda match: replace(match, model_log_odds=-10)):
        update_live(tracker, frames[3:7], is_frame_waiting=True)
    with delay_search(tracker):
        [estimate] = update_live(tracker, [frames[7]], is_frame_waiting=True)
    assert estimate.state == "coasting"
    assert estimate.failure is FailureReason.LOW_CONFIDENCE
    assert estimate.heatmap is not None
    assert IntegrityAlert.MAP_CONTRADICTION in estimate.alerts
    assert tracker._track.filter.time_step_s == pytest.approx(0.5)
    assert tracker._track.state_machine.failure_count == 1


def test_track_whose_every_search_is_slow_gives_fixes(tracker, frames, monkeypatch):
    with delay_search(tracker):
        update_live(tracker, frames[:1], is_frame_waiting=True)
    find_match = MapSearch.find_match
    monkeypatch.setattr(MapSearch, "find_match", lambda *arguments: time.sleep(0.5) or find_match(*arguments))
    assert [one.kind for one in update_live(tracker, frames[1:4], is_frame_waiting=True)] == ["fix"] * 3


@pytest.mark.parametrize("late_log_odds", [-10, 20])
def test_late_result_does_not_restore_a_rejected_velocity_input(tracker, ground, late_log_odds):
    flight = list(simulate(ground, 16, rate_hz=2, vio_drift_fraction=0.02))
    frames = [frame for frame, _ in flight[:9]] + [
        replace(frame, image=0 * frame.image, motion=replace(frame.motion, velocity=frame.motion.velocity + 6))
        for frame, _ in flight[9:]
    ]
    tracker.start(*flight[0][1])
    update_live(tracker, frames[:8], is_frame_waiting=False)
    with delay_search(tracker, lambda match: replace(match, model_log_odds=late_log_odds)):
        interim = update_live(tracker, frames[8:14], is_frame_waiting=True)
    assert IntegrityAlert.VELOCITY_MISMATCH in interim[1].alerts
    assert [one.kind for one in update_live(tracker, frames[14:], is_frame_waiting=False)] == ["none"] * 2


def test_restart_discards_a_running_search(tracker, flight, frames):
    with delay_search(tracker):
        update_live(tracker, frames[:1], is_frame_waiting=True)
        tracker.start(*flight[1][1])
    blank = replace(frames[1], image=0 * frames[1].image)
    assert update_live(tracker, [blank], is_frame_waiting=False)[0].state == "searching"


def test_error_of_a_late_search_is_raised_once(tracker, frames):
    def raise_error(_):
        raise OSError("The map's disk was removed.")

    with delay_search(tracker, raise_error):
        update_live(tracker, frames[:1], is_frame_waiting=True)
    with pytest.raises(OSError, match="disk"):
        update_live(tracker, frames[1:2], is_frame_waiting=False)
    assert update_live(tracker, frames[2:3], is_frame_waiting=False)[0].kind == "fix"
