"""`cmin track`: relocalization with a given or a cached index, and the summary."""

import math
from dataclasses import replace

import numpy as np
import pytest

from cmin_ros.errors import InputError
from cmin_ros.flights.folder import write_flight
from cmin_ros.flights.trajectory import read_trajectory
from cmin_ros.geometry.attitude import rotate_about_vertical
from cmin_ros.relocalization import build
from helpers.cli import invoke_cmin


@pytest.fixture
def run_track(flight, landscape, working_directory):
    """A function that tracks `flight`, with `transform` applied to each frame, and returns the states and stdout."""

    def track_flight(*options, transform=lambda index, frame: frame):
        frames = [(transform(index, record.load()), record.truth) for index, record in enumerate(flight.shots)]
        flight_path = write_flight(working_directory / "flight", frames)
        output = invoke_cmin("track", flight_path, "--map", landscape.map, *options, "--out", "track.csv")
        return [row.state for row in read_trajectory("track.csv")], output

    return track_flight


@pytest.fixture
def start_option(flight):
    return "--start={},{}".format(*flight.shots[0].truth)


def blank_first_frames(index, frame):
    return replace(frame, image=np.zeros_like(frame.image)) if index < 3 else frame


def test_track_with_index_and_no_start_gives_fixes_from_second_frame(run_track, index_path):
    states, _ = run_track("--index", index_path)
    assert states == ["none"] + ["fix"] * 5


def test_track_without_start_builds_cached_index(run_track, working_directory):
    states, _ = run_track()
    assert states == ["none"] + ["fix"] * 5
    assert len(list(working_directory.glob("cache/cmin_ros/*.index"))) == 1


def test_track_builds_no_index_while_tracking(run_track, start_option, working_directory):
    run_track(start_option)
    assert not (working_directory / "cache" / "cmin_ros").exists()


def test_track_with_no_relocalize_builds_no_index_and_counts_failures(run_track, start_option, working_directory):
    _, output = run_track(start_option, "--no-relocalize", transform=blank_first_frames)
    assert not (working_directory / "cache" / "cmin_ros").exists()
    assert "3 x blank_image" in output


@pytest.mark.parametrize("cause", ["Cannot write", "an index holds at most"])
def test_track_warns_once_and_continues_if_index_build_fails(
    run_track, start_option, working_directory, monkeypatch, caplog, cause
):
    if cause == "Cannot write":
        (working_directory / "cache").write_text("a file")
    else:
        monkeypatch.setattr(build, "INDEX_BUILD", replace(build.INDEX_BUILD, max_area_km2=0))
    states, _ = run_track(start_option, transform=blank_first_frames)
    assert states[-1] == "fix"
    assert caplog.text.count("without relocalization") == 1
    assert cause in caplog.text


def test_track_without_start_fails_if_index_build_fails(run_track, working_directory):
    (working_directory / "cache").write_text("a file")
    with pytest.raises(InputError, match="Cannot write"):
        run_track()


def test_track_warns_of_rotated_mount(run_track, start_option, caplog):
    run_track(
        start_option,
        "--no-relocalize",
        transform=lambda _, frame: replace(frame, attitude=rotate_about_vertical(frame.attitude, math.pi)),
    )
    assert "mounted rotated by 180 deg" in caplog.text
