"""`cmin demo`, run as a subprocess, and its metrics."""

import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cmin_ros.errors import InputError
from cmin_ros.geometry.position import LatLon
from cmin_ros.relocalization.build import INDEX_BUILD
from cmin_ros.tools.demo.metrics import DemoMetrics, FrameOutcome
from cmin_ros.tools.demo.scenario import Scenario, Vehicle
from helpers.cli import CMIN_COMMAND, TIMEOUT_S, run_cmin_process, wait_until

pytest.importorskip("rclpy", reason="ROS 2 is not installed")


def find_node_processes(directory):
    """Return the /proc entries of the processes whose parameter file is inside `directory`."""

    def read_command_line(process):
        try:
            return (process / "cmdline").read_bytes()
        except OSError:
            return b""

    processes = Path("/proc").glob("[0-9]*")
    return [process for process in processes if bytes(directory / "tmp") in read_command_line(process)]


def test_demo_gives_fixes_recovers_and_saves_a_plot(working_directory):
    result = run_cmin_process("demo", "--json", "--frames", "60")
    assert result.returncode == 0, result.stderr
    metrics = json.loads(result.stdout)
    assert metrics["fix_share"] >= 0.95
    assert metrics["median_error_m"] <= 2
    assert metrics["max_error_m"] < 20
    assert metrics["recovery_frames"] <= 5
    assert np.asarray(Image.open(working_directory / "cmin_demo.png")).std() > 30
    assert not find_node_processes(working_directory)
    assert not list((working_directory / "tmp").glob("cmin-*"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_demo_leaves_no_node_or_plot(working_directory, landscape, signal_number):
    command = [*CMIN_COMMAND, "demo", "--map", landscape.map]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process:
        try:
            wait_until(lambda: len(find_node_processes(working_directory)) == 2 or process.poll() is not None)
            os.killpg(process.pid, signal_number)  # a terminal signals the whole process group
            assert b"Traceback" not in process.communicate(timeout=TIMEOUT_S)[1]
        finally:
            process.kill()
    assert process.returncode in (130, -signal_number)
    wait_until(lambda: not find_node_processes(working_directory))
    assert not (working_directory / "cmin_demo.png").exists()


@pytest.mark.parametrize(
    ("arguments", "expected_text"), [(["--map", "none.tif"], "missing"), (["--out", "a.tif"], ".png")]
)
def test_demo_reports_invalid_input_in_one_line(working_directory, arguments, expected_text):
    result = run_cmin_process("demo", *arguments, "--json")
    assert result.returncode == 2
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1
    assert expected_text in result.stderr


def test_scenario_rejects_a_map_that_is_narrower_than_the_footprint(imagery):
    with pytest.raises(InputError, match="Reduce --height"):
        Scenario(imagery, 10, Vehicle(height_m=5000), seed=0)


def test_scenario_flies_the_requested_vehicle(imagery):
    pose = Scenario(imagery, 10, Vehicle(60, mount_angle_deg=20, fixed_wing=True), seed=0).poses[0]
    assert abs(pose.velocity) == pytest.approx(25, rel=0.01)
    assert pose.height_m == pytest.approx(60, rel=0.05)
    assert pose.mount_deg == (0, -70, 0)


def test_largest_landscape_fits_an_index():
    side_km = Vehicle(5000, 60, mount_angle_deg=45, fixed_wing=True).landscape_side_m / 1000
    assert side_km**2 < INDEX_BUILD.max_area_km2


def make_outcomes(phase, *errors_m):
    """Return one outcome for each error. None is a frame without a fix."""
    lat_lons = [None if error_m is None else LatLon(error_m / 110_574, 0.0) for error_m in errors_m]
    return [FrameOutcome(phase, 0, LatLon(0, 0), lat_lon, 3, lat_lon is not None, 50) for lat_lon in lat_lons]


def compute_metrics(*errors_after_jump_m):
    before_jump = make_outcomes("before", 1, 1, None, 2) + make_outcomes("blackout", None, None)
    return DemoMetrics.from_outcomes(before_jump + make_outcomes("after", *errors_after_jump_m))


def test_metrics_exclude_the_blackout_and_a_short_recovery():
    assert compute_metrics(None, None, 3) == DemoMetrics(0.8, 1.5, 3, 2, 50)


def test_metrics_include_the_excess_of_a_long_recovery():
    assert compute_metrics(*[None] * 15, 3).fix_share == 0.4


def test_metrics_include_every_frame_after_the_jump_without_recovery():
    assert compute_metrics(None, None) == DemoMetrics(0.5, 1, 2, None, 50)
