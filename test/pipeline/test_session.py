"""LocalizationSession: its inputs, and the timing of the hand-over to and from the relocalizer."""

import math
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from cmin_ros.errors import InputError
from cmin_ros.geometry.local import compute_offset_m
from cmin_ros.maps.terrain import Terrain
from cmin_ros.pipeline.session import LocalizationSession
from cmin_ros.pipeline.settings import NodeSettings
from cmin_ros.relocalization.index import open_index
from cmin_ros.relocalization.relocalizer import Relocalizer
from cmin_ros.sensors.gnss import InitialPosition
from cmin_ros.simulation.flight import simulate
from cmin_ros.simulation.landscape.dem import write_synthetic_dem
from cmin_ros.tracking.map_search import MapSearch


@pytest.fixture(scope="module")
def flight(ground):
    return list(simulate(ground, 40, rate_hz=1))


@pytest.fixture
def relocalizer(index_path, imagery, encoder):
    with closing(Relocalizer(open_index(index_path, imagery, encoder), encoder, NodeSettings())) as relocalizer:
        yield relocalizer


@pytest.fixture
def session(imagery, encoder):
    with closing(LocalizationSession(imagery, encoder, NodeSettings())) as session:
        yield session


def make_nav_sat_fix(lat, status=0):
    return SimpleNamespace(
        header=SimpleNamespace(stamp=SimpleNamespace(sec=7, nanosec=0)),
        status=SimpleNamespace(status=status),
        latitude=lat,
        longitude=8.0,
        altitude=550.0,
        position_covariance=[9.0, *[0.0] * 8],
    )


def test_session_recovers_from_no_start_and_from_kidnapping_on_later_frames(imagery, encoder, relocalizer, flight):
    """The relocalizer starts one frame after the track is lost, and its result applies one frame after that."""
    kidnapped = [(replace(frame, time_s=3 + index), truth) for index, (frame, truth) in enumerate(flight[30:37])]
    assert np.hypot(*compute_offset_m(*flight[2][1], *kidnapped[0][1])) > 150
    relocalizer_spy, fix_times_s = Mock(wraps=relocalizer), []
    with closing(LocalizationSession(imagery, encoder, NodeSettings(), relocalizer_spy)) as session:
        for frame, truth in flight[:3] + kidnapped:
            estimate = session.process_frame(frame)
            if pose := estimate.position:
                assert np.hypot(*compute_offset_m(*truth, pose.lat, pose.lon)) < 20
            if estimate.kind == "fix":
                fix_times_s.append(frame.time_s)
    assert [call.args[0].time_s for call in relocalizer_spy.update.call_args_list] == [0, 4]
    assert fix_times_s == [1, 2, 5, 6, 7, 8, 9]


def test_pose_hypothesis_is_not_applied_to_its_own_frame(session, relocalizer, flight):
    """A relocalizer in another process may finish a frame before the localizer starts it."""
    (first_frame, _), (second_frame, _) = flight[:2]
    session.add_relocalization_result(relocalizer.update(first_frame).position, first_frame.time_s)
    assert session.process_frame(first_frame).position is None
    assert session.needs_relocalization
    assert session.process_frame(second_frame).kind == "fix"
    assert not session.needs_relocalization


def test_pose_hypothesis_of_the_current_frame_does_not_replace_an_earlier_one(session, relocalizer, flight):
    for frame, _ in flight[:2]:
        session.add_relocalization_result(relocalizer.update(frame).position, frame.time_s)
    assert session.process_frame(flight[1][0]).kind == "fix"


@pytest.mark.parametrize("has_relocalizer", [False, True])
def test_long_loss_leaves_wide_searches_to_a_relocalizer_that_answers(session, flight, monkeypatch, has_relocalizer):
    radii_footprints = []

    def record_radius(search, _):
        region = search.region
        radii_footprints.append(region.compute_radius_m(region.height_m) / (region.footprint.size * region.height_m))

    monkeypatch.setattr(MapSearch, "find_match", record_radius)
    session.set_initial_position(InitialPosition(*flight[0][1], sigma_m=500), "parameter")
    for frame, _ in flight[::5]:
        session.process_frame(frame)
        if has_relocalizer:
            session.add_relocalization_result(None, frame.time_s)
    assert max(radii_footprints[:4]) == pytest.approx(4)
    assert max(radii_footprints[4:]) == pytest.approx(1.1 if has_relocalizer else 4)


def test_gnss_without_valid_fix_on_map_is_not_used_for_initialization(session):
    session.add_gnss_fix(make_nav_sat_fix(47.0), now_s=8.0)
    for fix in (make_nav_sat_fix(47.001, status=-1), make_nav_sat_fix(math.nan), make_nav_sat_fix(60.0)):
        session.add_gnss_fix(fix, now_s=8.0)
    assert session.initialization.latest_gnss.lat == 47
    assert session.initialization.latest_gnss.time_s == 7


def test_start_setting_off_map_is_rejected(imagery, encoder):
    with pytest.raises(InputError, match=r"8\.000000,47\.000000 is off the map"):
        LocalizationSession(imagery, encoder, NodeSettings(start=(8, 47)))


@pytest.mark.parametrize("is_above_ground", [False, True])
def test_altitude_over_hills_is_within_its_variance_under_default_settings(imagery, encoder, tmp_path, is_above_ground):
    terrain = Terrain(write_synthetic_dem(tmp_path / "hills.tif", imagery, 100, seed=1))
    flight = list(simulate(imagery, 16, rate_hz=1, terrain=terrain))  # heights are above the sea
    elevations_m = [terrain.read_elevation(*truth)[0] for _, truth in flight]
    assert np.ptp(elevations_m) > 15
    with closing(LocalizationSession(imagery, encoder, NodeSettings(start=flight[0][1]))) as session:
        for (frame, _), elevation_m in zip(flight, elevations_m, strict=True):
            altitude_m = frame.height_m - elevations_m[0]
            session.process_frame(
                replace(frame, height_m=frame.height_m - elevation_m if is_above_ground else altitude_m)
            )
            error_m = abs(session.latest_vertical.altitude_m - altitude_m)
            assert error_m < (3 * math.sqrt(session.latest_vertical.altitude_variance) if is_above_ground else 5)
