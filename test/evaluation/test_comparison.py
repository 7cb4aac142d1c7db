"""Pairing of trajectory rows with recorded frames."""

import pytest

from cmin_ros.errors import InputError
from helpers.evaluation import run_report


def test_pair_records_allows_omitted_frames(trajectory_path, flight):
    header, *rows = trajectory_path.read_text().splitlines()
    trajectory_path.write_text(f"{header}\n{rows[4]}")
    assert run_report(trajectory_path, flight.path)["max_error_m"] == pytest.approx(8, abs=1e-3)


def test_pair_records_rejects_unknown_timestamp(trajectory_path, flight):
    header, *rows = trajectory_path.read_text().splitlines()
    trajectory_path.write_text(f"{header}\n{rows[4].replace(',4.0,', ',4.5,')}")
    with pytest.raises(InputError, match="no frame at"):
        run_report(trajectory_path, flight.path)
