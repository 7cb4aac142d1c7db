"""Fixtures of the flight directory tests."""

import numpy as np
import pytest
from PIL import Image

from cmin_ros.flights.folder import Flight


@pytest.fixture
def pixels():
    return np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)


@pytest.fixture
def open_flight(tmp_path, pixels):
    """A function that writes frames.csv, and optionally camera.yaml, beside the image a.png, and opens the flight."""
    Image.fromarray(pixels).save(tmp_path / "a.png")

    def write_and_open(table, calibration=None):
        (tmp_path / "frames.csv").write_bytes(table if isinstance(table, bytes) else table.encode())
        if calibration:
            (tmp_path / "camera.yaml").write_text(calibration)
        return Flight(tmp_path)

    return write_and_open
