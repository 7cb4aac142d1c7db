"""Fixtures of the bag tests."""

import numpy as np
import pytest

from cmin_ros.flights.folder import Flight, write_flight
from cmin_ros.geometry.attitude import make_gimbal_attitude
from cmin_ros.geometry.camera import Camera
from cmin_ros.geometry.position import LatLon
from cmin_ros.sensors.frame import Frame
from helpers.bags import make_flight_events


@pytest.fixture(scope="session")
def noise_flight(tmp_path_factory):
    """Eight incompressible frames of 230 kB, at 1 Hz."""
    images = np.random.default_rng(0).integers(0, 255, (8, 240, 320, 3), np.uint8)
    camera = Camera.from_focal_length(320, 240, 250)
    frames = [
        (Frame(1.0 + i, image, camera, make_gimbal_attitude(10 * i, -80, 0), 100.0 + i), LatLon(47, 8 + i))
        for i, image in enumerate(images)
    ]
    return Flight(write_flight(tmp_path_factory.mktemp("noise"), frames, ".bmp"))


@pytest.fixture
def events(noise_flight):
    """The five messages of each frame of `noise_flight`."""
    return make_flight_events(noise_flight)
