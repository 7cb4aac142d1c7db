"""`cmin track`, `cmin locate` and `cmin relocalize` on a flight directory, and the error handling of `cmin`."""

import csv
import shutil
import sys

import numpy as np
import pytest

from cmin_ros.errors import InputError
from cmin_ros.flights.trajectory import read_trajectory
from cmin_ros.geometry.local import compute_offset_m, parse_lat_lon
from helpers.cli import invoke_cmin, run_cmin_process


@pytest.fixture
def start(flight):
    return "{},{}".format(*flight.shots[0].truth)


def compute_fix_errors_m(trajectory_path, flight):
    pairs = zip(read_trajectory(trajectory_path), flight.shots, strict=True)
    return [np.hypot(*compute_offset_m(*record.truth, row.lat, row.lon)) for row, record in pairs if row.state == "fix"]


def test_track_skips_bad_image_and_ignores_ground_truth(flight, landscape, start, tmp_path):
    flight_copy = shutil.copytree(flight.path, tmp_path / "flight")
    (flight_copy / flight.shots[2].file).write_bytes(b"not an image")
    invoke_cmin("track", flight_copy, "--map", landscape.map, f"--start={start}", "--out", tmp_path / "with.csv")
    with (flight_copy / "frames.csv").open() as file:
        rows_without_truth = [row[:2] + row[4:] for row in csv.reader(file)]
    (flight_copy / "frames.csv").write_text("\n".join(map(",".join, rows_without_truth)))
    invoke_cmin("track", flight_copy, "--map", landscape.map, f"--start={start}", "--out", tmp_path / "without.csv")

    with_truth, without_truth = (
        [(row.state, row.lat, row.lon) for row in read_trajectory(tmp_path / name)]
        for name in ("with.csv", "without.csv")
    )
    assert with_truth == without_truth
    assert [state for state, *_ in with_truth] == ["fix", "fix", "none", "fix", "fix", "fix"]
    assert max(compute_fix_errors_m(tmp_path / "with.csv", flight)) < 10
    assert (tmp_path / "with.csv").read_text().startswith("file,time_s,state,lat,lon,cov_ee,cov_en,cov_nn,ms")


@pytest.mark.parametrize("command", ["locate", "relocalize", "track"])
def test_command_writes_trajectory_from_prior_or_index(command, flight, landscape, index_path, start, tmp_path):
    options = ["--map", landscape.map] if command != "relocalize" else []
    options += [f"--prior={start}"] if command == "locate" else ["--index", index_path]
    assert "fix" in invoke_cmin(command, flight.path, *options, "--out", tmp_path / "track.csv")
    errors_m = compute_fix_errors_m(tmp_path / "track.csv", flight)
    assert len(errors_m) >= 5
    assert max(errors_m) < 10


def test_locate_accepts_single_image(flight, landscape, start):
    record = flight.shots[1]
    columns = record.row.model_dump(include={"agl_m", "yaw_deg", "pitch_deg", "roll_deg", "fx_px"})
    options = [f"--{name.replace('_', '-')}={value}" for name, value in columns.items()]
    output = invoke_cmin("locate", record.path, "--map", landscape.map, f"--prior={start}", *options)
    state, lat_lon, *_ = output.split()
    assert state == "fix"
    assert np.hypot(*compute_offset_m(*record.truth, *parse_lat_lon(lat_lon))) < 10


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ("--map nowhere.tif --start=47,8", "is missing"),
        ("--map {image} --start=47,8", "not georeferenced"),
        ("--map {map} --start=8,47", "off the map"),
        ("--map {map} --start=47", "LAT,LON"),
        ("--map {map} --no-relocalize", "no start"),
        ("--map {map} --index {image} --no-relocalize", "omit one"),
        ("--map {map} --start=47,8 --set errors.map_m=-1", r"errors\.map_m"),
        ("--map {map} --start=47,8 --set errors.map=1", r"not a known name \(did you mean errors\.map_m\?"),
        ("--map {map} --start=47,8 --out {map}", "one of the inputs"),
        ("--map {map} --start=47,8 --out {image}", "one of the inputs"),
        ("--map {map} --index {image}", "not an index"),
    ],
)
def test_track_rejects_invalid_input_and_keeps_existing_output(flight, landscape, tmp_path, options, expected_error):
    (output_path := tmp_path / "track.csv").write_text("earlier")
    arguments = [argument.format(map=landscape.map, image=flight.shots[0].path) for argument in options.split()]
    with pytest.raises(InputError, match=expected_error):
        invoke_cmin("track", flight.path, "--out", output_path, *arguments)
    assert output_path.read_text() == "earlier"


def test_main_prints_input_error_as_one_line_with_exit_code_2(flight):
    result = run_cmin_process("track", flight.path, "--map", "[b]x.tif", "--out", "t.csv")
    assert result.returncode == 2
    assert result.stdout == ""
    assert result.stderr == "Error: The map [b]x.tif is missing: there is no such file or directory.\n"


@pytest.mark.parametrize("command_line", ["demo", "doctor --live=1", "bag play BAG", "bench --suite=node"])
def test_ros_command_reports_missing_rclpy(monkeypatch, command_line):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    with pytest.raises(InputError, match="needs ROS 2"):
        invoke_cmin(*command_line.split())
