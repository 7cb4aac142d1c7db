"""Error models of a drone's attitude, height and velocity sensors."""

import cmath
import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from cmin_ros.errors import InputError
from cmin_ros.geometry.attitude import get_heading, rotate_about_vertical
from cmin_ros.sensors.frame import VelocityInput
from cmin_ros.simulation.noise import SmoothNoise
from cmin_ros.simulation.route import DronePose


@dataclass(frozen=True)
class SensorNoise:
    """Sensor errors. Noise values are standard deviations. A bias has a random sign and is within 25 % of its value."""

    tilt_deg: float = 1.0  # on each axis
    slow_tilt_fraction: float = 0.5  # of the tilt variance that is time-correlated, and so does not average out
    slow_tilt_period_s: float = 40.0
    compass_bias_deg: float = 5.0
    compass_deg: float = 1.0
    height_bias_fraction: float = 0.04
    height_noise_fraction: float = 0.01
    tilt_bias_deg: float = 0.0  # exact magnitude, about a random horizontal axis that is fixed to the airframe
    velocity_mps: float = 0.1  # white noise of the velocity input, on each axis
    velocity_drift_period_s: float = 60.0


NOISY = SensorNoise()
EXACT = SensorNoise(
    tilt_deg=0, compass_bias_deg=0, compass_deg=0, height_bias_fraction=0, height_noise_fraction=0, velocity_mps=0
)


class SimulatedSensors:
    """Attitude and height sensors whose biases are drawn once from `seed`."""

    def __init__(self, noise: SensorNoise = NOISY, seed: int = 0) -> None:
        self._noise = noise
        self._rng = rng = np.random.default_rng([seed, 7])
        compass_factor, height_factor = rng.choice([-1, 1], 2) * rng.uniform(0.75, 1.25, 2)
        self.compass_bias_deg = float(compass_factor * noise.compass_bias_deg)  # reported minus true bearing
        self.height_scale = float(1 + height_factor * noise.height_bias_fraction)  # reported over true height
        self._tilt_drifts = [SmoothNoise(rng, noise.slow_tilt_period_s, 1) for _ in range(2)]
        axis = cmath.rect(noise.tilt_bias_deg, np.random.default_rng([seed, 9]).uniform(0, math.tau))
        self._tilt_bias = Rotation.from_rotvec([axis.real, axis.imag, 0], degrees=True)

    def measure_pose(self, pose: DronePose) -> tuple[Rotation, float]:
        """Return the measured camera attitude (optical frame to east-north-up) and height in meters."""
        noise, white = self._noise, self._rng.normal(size=4)
        if noise.tilt_bias_deg:
            pose = replace(pose, body_attitude=pose.body_attitude * self._tilt_bias)
        slow = np.array([drift([pose.time_s]) for drift in self._tilt_drifts])
        unit_tilt = noise.slow_tilt_fraction**0.5 * slow + (1 - noise.slow_tilt_fraction) ** 0.5 * white[:2]
        attitude = pose.camera_attitude * Rotation.from_rotvec([*noise.tilt_deg * unit_tilt, 0], degrees=True)
        bearing_error = math.radians(self.compass_bias_deg + noise.compass_deg * white[2])
        height_m = pose.height_m * self.height_scale * (1 + noise.height_noise_fraction * white[3])
        return rotate_about_vertical(attitude, -bearing_error), float(height_m)


class SimulatedVio:
    """Visual-inertial odometry whose position error grows by `drift_fraction` of the distance flown, as an RMS value.

    The drift is an error of scale and direction. Half of its variance is constant, and half varies slowly. The
    reported covariance contains only the white noise.
    """

    def __init__(self, drift_fraction: float, noise: SensorNoise = NOISY, seed: int = 0) -> None:
        if not 0 <= drift_fraction < 1:
            raise InputError(f"vio_drift_fraction is {drift_fraction:g}; it must be at least 0 and below 1.")
        self._drift_fraction, self._sigma_mps = drift_fraction, noise.velocity_mps
        self._rng = rng = np.random.default_rng([seed, 10])
        self._constant_drift = cmath.rect(math.sqrt(0.5), rng.uniform(0, math.tau))
        self._slow_drifts = [SmoothNoise(rng, noise.velocity_drift_period_s, 1) for _ in range(2)]

    def measure_velocity(self, pose: DronePose, measured_attitude: Rotation) -> VelocityInput:
        """Return the velocity, measured in body axes and rotated to east and north with `measured_attitude`."""
        drift = self._constant_drift + complex(*(float(noise([pose.time_s])) for noise in self._slow_drifts)) / 2
        velocity = pose.velocity * (1 + self._drift_fraction * drift) + complex(
            *self._rng.normal(0, self._sigma_mps, 2)
        )
        velocity *= cmath.rect(1, get_heading(measured_attitude) - get_heading(pose.camera_attitude))
        covariance = self._sigma_mps**2 * np.eye(2)
        return VelocityInput(np.array([velocity.real, velocity.imag]), covariance, shares_heading_error=True)
