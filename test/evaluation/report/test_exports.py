"""GeoJSON and TUM exports."""

import json

import numpy as np
import pytest

from helpers.cli import invoke_cmin

EAST_ERRORS_M = [1, 4, 8, 60]  # of the rows of `trajectory_path` that have a position


def test_geojson_contains_lines_and_points(trajectory_path, flight, tmp_path):
    invoke_cmin("report", trajectory_path, flight.path, "--geojson", path := tmp_path / "track.geojson")
    trajectory, truth, *points = json.loads(path.read_text())["features"]
    assert [len(line) for line in trajectory["geometry"]["coordinates"]] == [2, 2]
    assert truth["geometry"]["coordinates"] == [[[record.truth.lon, record.truth.lat] for record in flight.shots]]
    assert [point["properties"]["error_m"] for point in points] == pytest.approx(EAST_ERRORS_M, abs=1e-3)


def test_tum_files_differ_by_position_errors(trajectory_path, flight, tmp_path):
    estimate_path, truth_path = tmp_path / "track.tum", tmp_path / "truth.tum"
    invoke_cmin("report", trajectory_path, flight.path, "--tum", estimate_path, "--tum-truth", truth_path)
    differences = np.loadtxt(estimate_path) - np.loadtxt(truth_path)[[0, 1, 4, 5]]
    np.testing.assert_allclose(differences, np.outer(EAST_ERRORS_M, np.eye(8)[1]), atol=0.01)
