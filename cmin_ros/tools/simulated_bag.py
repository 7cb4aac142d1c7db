"""A simulated flight recorded as a bag, with each sensor at its own rate and with known calibration errors."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from cmin_ros.flights.bags.write import make_fix_message, make_frame_messages, open_bag_writer
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.position import EastNorth
from cmin_ros.maps.imagery import Imagery
from cmin_ros.sensors.frame import Frame
from cmin_ros.sensors.topics import INPUT_TOPICS
from cmin_ros.simulation.appearance import Appearance
from cmin_ros.simulation.camera import SimulatedCamera
from cmin_ros.simulation.flight import DEFAULT_CAMERA
from cmin_ros.simulation.noise import SmoothNoise
from cmin_ros.simulation.route import generate_route
from cmin_ros.simulation.sensors import NOISY, SensorNoise, SimulatedSensors

_IMU_RATE_HZ, _GNSS_PERIOD_STEPS, _IMAGE_PERIOD_STEPS = 20, 4, 40
_GNSS_SIGMA_M, _GNSS_DRIFT_PERIOD_S = 1.0, 60.0  # of the time-correlated GNSS error
_EPOCH_S = 1000.0


@dataclass(frozen=True)
class CalibrationErrors:
    """The errors that `cmin doctor` should recover from the bag."""

    mount_rotation: Rotation = field(default_factory=Rotation.identity)  # of the optical frame, from the default mount
    delay_s: float = 0.0  # of the image stamps
    map_offset: complex = 0j  # map position minus GNSS position, as east + 1j * north in meters


def write_simulated_bag(
    path: Path,
    imagery: Imagery,
    duration_s: int,
    calibration_errors: CalibrationErrors,
    noise: SensorNoise = NOISY,
    seed: int = 0,
) -> None:
    """Write a bag with attitude and height at 20 Hz, GNSS at 5 Hz and images at 0.5 Hz."""
    camera, sensors = SimulatedCamera(imagery, DEFAULT_CAMERA, Appearance(seed, 0.1)), SimulatedSensors(noise, seed)
    rng = np.random.default_rng(seed)
    gnss_drifts = [SmoothNoise(rng, _GNSS_DRIFT_PERIOD_S, 1) for _ in range(2)]
    with open_bag_writer(path) as write_message:
        for step, pose in enumerate(
            generate_route(imagery, duration_s * _IMU_RATE_HZ, rate_hz=_IMU_RATE_HZ, seed=seed)
        ):
            time_ns = round((_EPOCH_S + pose.time_s) * 1e9)
            frame = Frame(pose.time_s, np.zeros((0, 0, 3), np.uint8), DEFAULT_CAMERA, *sensors.measure_pose(pose))
            messages = make_frame_messages(frame, time_ns)
            del messages["image"], messages["camera_info"]
            if step % _GNSS_PERIOD_STEPS == 0:
                gnss_error = EastNorth(*(float(drift([pose.time_s])) for drift in gnss_drifts)) * _GNSS_SIGMA_M
                lat_lon = LocalFrame(pose.lat, pose.lon).to_lat_lon(gnss_error - calibration_errors.map_offset)
                messages["gnss"] = make_fix_message(lat_lon, time_ns)
            if step % _IMAGE_PERIOD_STEPS == 0:
                attitude = pose.camera_attitude * calibration_errors.mount_rotation
                frame = Frame(0, camera.render_image(pose.lat, pose.lon, pose.height_m, attitude), DEFAULT_CAMERA)
                messages |= make_frame_messages(frame, time_ns + round(calibration_errors.delay_s * 1e9))
            for input_name, message in messages.items():
                write_message(INPUT_TOPICS[input_name][0], message, time_ns)
