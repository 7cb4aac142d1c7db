"""`cmin bag from-flight`, and `cmin track` on bags."""

import numpy as np
import pytest

from cmin_ros.errors import InputError
from cmin_ros.flights.trajectory import read_trajectory
from cmin_ros.geometry.local import compute_offset_m
from helpers.bags import make_flight_events, read_bag_records, repeat_events, write_test_bag
from helpers.cli import invoke_cmin


def compute_distance_m(row, other_row):
    return np.hypot(*compute_offset_m(row.lat, row.lon, other_row.lat, other_row.lon))


def make_events_with_fix_topic(flight, namespace):
    """Return the events of `flight`, with the ground truth on `<namespace>/fix`."""
    events = make_flight_events(flight)
    return [(time_s, topic.replace("truth", namespace), message) for time_s, topic, message in events]


@pytest.mark.parametrize("options", [[], ["--storage=sqlite3", "--compressed"]])
def test_track_gives_same_trajectory_for_flight_and_its_bag(flight, landscape, tmp_path, options):
    bag_path, output_path = tmp_path / "bag", tmp_path / "track.csv"
    invoke_cmin("bag", "from-flight", flight.path, "--out", bag_path, *options)
    start = "--start={},{}".format(*flight.shots[0].truth)
    trajectories = []
    for path in (flight.path, bag_path):
        assert "6 found" in invoke_cmin("track", path, "--map", landscape.map, start, "--out", output_path)
        trajectories.append(read_trajectory(output_path))
    flight_rows, bag_rows = trajectories
    assert [row.time_s for row in bag_rows] == pytest.approx([row.time_s for row in flight_rows], abs=1e-6)
    assert max(map(compute_distance_m, flight_rows, bag_rows)) < 0.1

    for bag_file in bag_path.iterdir():
        with pytest.raises(InputError, match="one of the inputs"):
            invoke_cmin("track", bag_path, "--map", landscape.map, start, "--out", bag_file)
    with pytest.raises(InputError, match="no start"):  # the ground truth is never an initial position
        invoke_cmin("track", bag_path, "--map", landscape.map, "--no-relocalize", "--out", output_path)


def test_track_initializes_from_gnss_and_scores_with_withheld_gnss(flight, landscape, tmp_path):
    file = write_test_bag(tmp_path / "bag", make_events_with_fix_topic(flight, "gnss"))
    arguments = ["track", file, "--map", landscape.map, "--out", tmp_path / "track.csv"]
    assert " 3 frames: 3 positions (100.0% availability), 3 fixes, 3 found" in invoke_cmin(
        *arguments, "--withhold-gnss=2.5"
    )
    assert [len(record.gnss_fixes) for record in read_bag_records(file, withhold_gnss_s=2.5)] == [1, 1, 1, 0, 0, 0]
    with pytest.raises(InputError, match="no start"):
        invoke_cmin(*arguments, "--withhold-gnss=0", "--no-relocalize")


@pytest.mark.parametrize("source", ["start", "gnss"])
def test_track_repeats_trajectory_when_bag_loops(flight, landscape, tmp_path, source):
    file = write_test_bag(tmp_path / "bag", repeat_events(make_events_with_fix_topic(flight, source), 2))
    options = ["--start={},{}".format(*flight.shots[0].truth)] if source == "start" else []
    assert "12 found" in invoke_cmin("track", file, "--map", landscape.map, *options, "--out", tmp_path / "track.csv")
    rows = read_trajectory(tmp_path / "track.csv")
    assert max(map(compute_distance_m, rows[:6], rows[6:])) < 0.1
