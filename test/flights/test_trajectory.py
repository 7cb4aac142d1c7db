"""Writing and reading trajectory files."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from cmin_ros.errors import InputError
from cmin_ros.flights.trajectory import read_trajectory, write_trajectory
from cmin_ros.geometry.attitude import NADIR_ATTITUDE
from cmin_ros.tracking.estimate import Estimate, FailureReason, IntegrityAlert, PoseEstimate

POSE = PoseEstimate(47.12345678, -8.5, np.array([[4.0, -1], [-1, 9]]), NADIR_ATTITUDE, 0.01, 100, 1)


@pytest.fixture
def trajectory_path(tmp_path):
    """A trajectory with a fix, a coast and a frame without a position."""
    with write_trajectory(path := tmp_path / "track.csv") as writer:
        writer.write_estimate("a, b.jpg", np.float64(1730000000.125), Estimate("tracking", POSE, confidence=0.9), 41.26)
        writer.write_estimate("b.jpg", 2, Estimate("coasting", POSE, reason="too\nblurred"), 3)
        writer.write_estimate("", 3, Estimate("lost"), 0)
    return path


def test_write_trajectory_formats_header_and_row(trajectory_path):
    header, first_row = trajectory_path.read_text().splitlines()[:2]
    assert header == "file,time_s,state,lat,lon,cov_ee,cov_en,cov_nn,ms,tracker_state,confidence,reason," + (
        "failure,alerts,velocity_east_mps,velocity_north_mps,velocity_sigma_mps"
    )
    assert first_row == '"a, b.jpg",1730000000.125,fix,47.12345678,-8.50000000,4,-1,9,41.3,tracking,0.9000,,,,,,'


def test_read_trajectory_returns_written_values(trajectory_path):
    fix, coast, no_position = read_trajectory(trajectory_path)
    assert fix.file == "a, b.jpg"
    assert fix.state == "fix"
    assert fix.lat == POSE.lat
    assert np.array_equal(fix.covariance, POSE.covariance)
    assert coast.state == "coast"
    assert coast.tracker_state == "coasting"
    assert coast.reason == "too blurred"
    assert no_position.state == "none"
    assert no_position.lat is None
    assert no_position.covariance is None


def test_write_trajectory_escapes_spreadsheet_formulas(tmp_path):
    formula_names, plain_names = ["=1+1.jpg", "-1.jpg", "@a.jpg", "'=a.jpg"], ["'a.jpg", "001.jpg", "é-1.jpg", "#1.jpg"]
    with write_trajectory(path := tmp_path / "track.csv") as writer:
        for name in formula_names + plain_names:
            writer.write_estimate(name, -1, Estimate("lost"), 0)
    cells = [row["file"] for row in csv.DictReader(path.read_text("utf-8").splitlines())]
    assert cells == [f"'{name}" for name in formula_names] + plain_names
    assert [row.file for row in read_trajectory(path)] == formula_names + plain_names


def test_write_trajectory_keeps_existing_file_when_interrupted(tmp_path):
    (tmp_path / "track.csv").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), write_trajectory(tmp_path / "track.csv") as writer:
        writer.write_estimate("a.jpg", 0, Estimate("lost"), 0)
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("file,time_s,lat,lon\na.png,0.5,47.25,-8.5", "column state is missing"),
        ("file,time_s,state\na,1,fix", "line 2: a fix needs lat"),
    ],
)
def test_read_trajectory_rejects_invalid_table(tmp_path, text, expected_error):
    (tmp_path / "track.csv").write_text(text)
    with pytest.raises(InputError, match=expected_error):
        read_trajectory(tmp_path / "track.csv")


def test_trajectory_records_reason_codes_and_velocity(tmp_path):
    pose = replace(POSE, velocity=np.array([3.0, -4.0]), velocity_covariance=np.diag([0.04, 0.25]))
    alerts = {IntegrityAlert.VELOCITY_MISMATCH: 23.5, IntegrityAlert.MAP_CONTRADICTION: 41.26}
    with write_trajectory(path := tmp_path / "track.csv") as writer:
        writer.write_estimate("", 0, Estimate("coasting", pose, failure=FailureReason.BLANK_IMAGE, alerts=alerts), 0)
    (row,) = read_trajectory(path)
    assert row.failure == "blank_image"
    assert row.alerts == "velocity_mismatch=23.5 map_contradiction=41.3"
    assert row.alert_codes == ["velocity_mismatch", "map_contradiction"]
    assert row.velocity_east_mps == 3
    assert row.velocity_north_mps == -4
    assert row.velocity_sigma_mps == 0.5


def test_read_trajectory_accepts_file_without_reason_codes(tmp_path):
    (path := tmp_path / "track.csv").write_text(
        "file,time_s,state,lat,lon,cov_ee,cov_en,cov_nn,ms,tracker_state,confidence,reason\n"
        "a.jpg,1,fix,47,8,4,-1,9,41.3,tracking,0.9000,\n"
    )
    assert read_trajectory(path)[0].alert_codes == []
