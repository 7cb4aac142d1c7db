"""The metrics and thresholds of `cmin report`."""

import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from cmin_ros.cli.main import app
from cmin_ros.evaluation.replay import compute_footprint_size_m
from cmin_ros.flights.folder import write_flight
from helpers.cli import invoke_cmin
from helpers.evaluation import run_report

EXPECTED_METRICS = {
    "frames": 6,
    "fix_share": 3 / 6,
    "position_share": 4 / 6,
    "median_error_m": 6,
    "max_error_m": 60,
    "ma_3": 1 / 6,
    "ma_5": 2 / 6,
    "ma_50": 3 / 6,
    "inside_95": 2 / 4,
    "confidently_wrong": 1,
    "misleading": 2,
    "misleading_fraction": 2 / 4,
    "found_fraction": 2 / 6,
    "outages": 1,
    "longest_outage_s": 2,
    "median_latency_ms": 35,
}


def test_report_computes_metrics_from_flight_directory(trajectory_path, flight):
    report = run_report(trajectory_path, flight.path)
    assert {name: report[name] for name in EXPECTED_METRICS} == pytest.approx(EXPECTED_METRICS, abs=1e-3)
    assert report["outage_list"] == [{"first": 2, "frames": 2, "start_s": 2, "duration_s": 2}]


def test_report_computes_metrics_from_bag(trajectory_path, flight, tmp_path):
    invoke_cmin("bag", "from-flight", flight.path, "--out", tmp_path / "bag")
    report = run_report(trajectory_path, tmp_path / "bag")
    assert {name: report[name] for name in EXPECTED_METRICS} == pytest.approx(EXPECTED_METRICS, abs=1e-3)


def test_report_adds_truth_sigma_to_ellipses(trajectory_path, flight):
    assert run_report(trajectory_path, flight.path, "--truth-sigma-m=3")["inside_95"] == 3 / 4


def test_report_scales_found_radius_with_footprint(trajectory_path, flight, tmp_path):
    frames = [(replace(record.load(), height_m=1500.0), record.truth) for record in flight.shots]
    report = run_report(trajectory_path, write_flight(tmp_path / "high", frames))
    assert report["found_radius_m"] == pytest.approx(compute_footprint_size_m(frames[0][0]) / 10, rel=0.1)
    assert report["found_fraction"] == 3 / 6


def test_report_lists_thresholds_in_json(trajectory_path):
    report = run_report(trajectory_path, "--min=frames=6")
    assert report["thresholds"] == [{"figure": "frames", "bound": "min", "limit": 6, "passed": True}]


@pytest.mark.parametrize(
    ("options", "expected_exit_code"),
    [
        ("{flight} --min fix_share=0.5 --max median_error_m=6.1", 0),
        ("{flight} --min fix_share=0.51 --max median_error_m=6.1", 1),
        ("{flight} --max confidently_wrong=0", 1),
        ("--max median_error_m=1000", 1),  # undefined without ground truth
    ],
)
def test_report_thresholds_set_exit_code(trajectory_path, flight, options, expected_exit_code):
    arguments = ["report", str(trajectory_path), "--json", *options.format(flight=flight.path).split()]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == expected_exit_code
    assert json.loads(result.stdout)["passed"] == (expected_exit_code == 0)
