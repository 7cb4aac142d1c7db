"""Seeded multirotor and fixed-wing routes that stay over the valid area of a map."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline, PchipInterpolator, PPoly
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from cmin_ros.errors import InputError
from cmin_ros.geometry.attitude import make_body_attitude, make_mount_attitude
from cmin_ros.maps.imagery import Imagery
from cmin_ros.simulation.fixed_wing import FIXED_WING, GRAVITY_MPS2, compute_turn_radius_m, sample_fixed_wing_path
from cmin_ros.simulation.flight_area import FlightArea, to_unit_vector
from cmin_ros.simulation.noise import SmoothNoise

DEFAULT_HALF_FOV_DEG = 40.0  # to the image corner
MAX_MOUNT_ANGLE_DEG = 45.0


@dataclass(frozen=True)
class RouteConfig:
    """Parameters of route generation. All are chosen, and a change alters every seeded flight."""

    max_tilt_deg: float = 12.0  # on each axis
    sample_period_s: float = 0.25  # between the knots of the path
    turn_sigma_s: float = 3.0  # of the Gaussian that smooths corners
    leg_duration_s: tuple[float, float] = (8.0, 25.0)  # minimum and maximum
    max_braking_mps2: float = 2.5  # before a hover, and the acceleration after it
    height_sigma_fraction: float = 0.015  # of the slow variation of the height
    max_height_sigma_m: float = 15.0  # limits the climb rate of high flights


ROUTE_CONFIG = RouteConfig()


@dataclass(frozen=True)
class DronePose:
    """The true pose of the drone at one time."""

    time_s: float
    lat: float
    lon: float
    height_m: float  # above the ground
    body_attitude: Rotation  # forward-left-up to east-north-up
    velocity: complex = 0j  # east + 1j * north, in m/s
    mount_angle_deg: float = 0.0  # of the optical axis, from the airframe's down axis toward its nose

    @property
    def mount_deg(self) -> tuple[float, float, float]:
        """The mount's yaw, pitch and roll, as the setting camera.mount_deg takes them."""
        return 0.0, self.mount_angle_deg - 90.0, 0.0

    @property
    def camera_attitude(self) -> Rotation:
        """Rotation from the optical frame to east-north-up."""
        return self.body_attitude * make_mount_attitude(*self.mount_deg)


def _sample_legs(
    area: FlightArea, rng: np.random.Generator, speed_mps: float, sample_count: int, period_s: float
) -> np.ndarray:
    """Return (sample_count, 3) rows of east, north and bearing along straight legs, sampled every `period_s`."""
    point, bearing = area.sample_start(rng), rng.uniform(0, 2 * np.pi)
    rows: list[np.ndarray] = []
    while len(rows) < sample_count:
        duration_s, turn_angles = rng.uniform(*ROUTE_CONFIG.leg_duration_s), rng.uniform(-np.pi, np.pi, 24)
        lengths_m = area.cast_rays(point, bearing + turn_angles, duration_s * speed_mps)
        best = np.argmax(lengths_m / (1 + (np.abs(turn_angles) - 1) ** 2))  # prefers long legs and turns of 1 rad
        bearing += turn_angles[best]
        count = max(1, round(lengths_m[best] / (speed_mps * period_s) if speed_mps else duration_s / period_s))
        leg = point + np.linspace(0, lengths_m[best], count + 1)[1:, None] * to_unit_vector(bearing)
        rows.extend(np.column_stack([leg, np.full(count, bearing)]))
        point = leg[-1]
    return np.array(rows[:sample_count])


def _make_route_clock(hover_intervals_s: Sequence[tuple[float, float]], speed_mps: float, duration_s: float) -> PPoly:
    """Return the time along the path as a function of the flight time. It is constant within each hover interval."""
    if not (hover_intervals_s and speed_mps):
        return PPoly([[1.0], [0.0]], [0.0, 1.0])
    braking_s = math.pi / 2 * speed_mps / ROUTE_CONFIG.max_braking_mps2  # of a raised-cosine speed profile
    times_s = np.arange(0, duration_s + 1, ROUTE_CONFIG.sample_period_s / 5)
    phases = [np.maximum(start_s - times_s, times_s - end_s) / braking_s for start_s, end_s in hover_intervals_s]
    speed_fractions = np.prod(np.sin(np.pi / 2 * np.clip(phases, 0, 1)) ** 2, axis=0)
    return PchipInterpolator(times_s, speed_fractions).antiderivative()


def compute_view_radius_m(height_m: float, half_fov_deg: float, mount_angle_deg: float, fixed_wing: bool) -> float:
    """Return the horizontal distance to the far edge of the footprint at maximum tilt, up to 75° off nadir."""
    max_tilt_deg = FIXED_WING.max_bank_deg if fixed_wing else ROUTE_CONFIG.max_tilt_deg
    return height_m * math.tan(math.radians(min(half_fov_deg + max_tilt_deg + mount_angle_deg, 75)))


def check_route_options(height_m: float, speed_mps: float, mount_angle_deg: float, fixed_wing: bool) -> None:
    """Raise InputError if an argument is out of range."""
    _check_positive("height_m", height_m)
    _check_positive("speed_mps", speed_mps, allows_zero=True)
    if not 0 <= mount_angle_deg <= MAX_MOUNT_ANGLE_DEG:
        raise InputError(f"mount_angle_deg is {mount_angle_deg:g}; it must be 0 to {MAX_MOUNT_ANGLE_DEG:g}.")
    minimum_mps, maximum_mps = FIXED_WING.speed_range_mps
    if fixed_wing and not minimum_mps <= speed_mps <= maximum_mps:
        raise InputError(f"speed_mps is {speed_mps:g}; it must be {minimum_mps:g} to {maximum_mps:g} for a fixed wing.")


def _check_positive(name: str, value: float, allows_zero: bool = False) -> None:
    if not (0 < value < math.inf or (allows_zero and value == 0)):
        raise InputError(f"{name} is {value:g}; it must be finite and {'at least' if allows_zero else 'above'} 0.")


def generate_route(
    imagery: Imagery,
    pose_count: int,
    height_m: float = 100.0,
    speed_mps: float = 12.0,
    rate_hz: float = 5.0,
    seed: int = 0,
    half_fov_deg: float = DEFAULT_HALF_FOV_DEG,
    required_coverage: Imagery | None = None,
    *,
    mount_angle_deg: float = 0.0,
    fixed_wing: bool = False,
    hover_ranges: Sequence[range] = (),
) -> Iterator[DronePose]:
    """Return `pose_count` poses of a multirotor that slows and banks in turns, or of a fixed wing.

    The path depends on neither `pose_count` nor `rate_hz`. If the map is large enough, a cone of `half_fov_deg` around
    the optical axis stays on pixels that are valid in `imagery` and, if it is given, in `required_coverage`.
    A multirotor is at rest for the pose indices in `hover_ranges`. It brakes before each and accelerates after it.

    Raises:
        InputError: An argument is out of range, or the valid area is empty or too small for a fixed wing's turns.
    """
    check_route_options(height_m, speed_mps, mount_angle_deg, fixed_wing)
    _check_positive("rate_hz", rate_hz)
    _check_positive("The frame count", pose_count, allows_zero=True)
    _check_positive("seed", seed, allows_zero=True)
    if fixed_wing and hover_ranges:
        raise InputError(f"A fixed wing cannot hover, but a fault requires that for the frames in {hover_ranges[0]}.")
    rng, config = np.random.default_rng([seed, 6]), ROUTE_CONFIG
    disturbances = [SmoothNoise(rng, period_s, 1) for period_s in (7, 7, 15, 40)]  # pitch, roll, yaw, height
    view_radius_m = compute_view_radius_m(height_m, half_fov_deg, mount_angle_deg, fixed_wing)
    padding_s = 5 * config.turn_sigma_s  # at both ends, so that smoothing has no boundary effect
    sample_count = math.ceil((pose_count / rate_hz + 2 * padding_s) / config.sample_period_s)
    if fixed_wing:
        min_radius_m = FIXED_WING.area_radius_turns * compute_turn_radius_m(speed_mps)
        axis_offset_m = compute_view_radius_m(height_m, 0, 0, fixed_wing)  # of a nadir camera's image center in a turn
        area = FlightArea(imagery, view_radius_m, required_coverage, min_radius_m, axis_offset_m)
        knots = sample_fixed_wing_path(area, rng, speed_mps, sample_count, config.sample_period_s)
    else:
        area = FlightArea(imagery, view_radius_m + 0.4 * config.turn_sigma_s * speed_mps, required_coverage)
        legs = _sample_legs(area, rng, speed_mps, sample_count, config.sample_period_s)
        knots = gaussian_filter1d(legs, config.turn_sigma_s / config.sample_period_s, axis=0, mode="nearest")
    path = CubicSpline(np.arange(sample_count) * config.sample_period_s - padding_s, knots)
    hover_intervals_s = [(indices[0] / rate_hz, indices[-1] / rate_hz) for indices in hover_ranges if indices]
    clock = _make_route_clock(hover_intervals_s, speed_mps, pose_count / rate_hz)
    height_sigma_fraction = min(config.height_sigma_fraction, config.max_height_sigma_m / height_m)

    def compute_pose(time_s: float) -> DronePose:
        path_time_s, clock_rate, clock_acceleration = (float(clock(time_s, order)) for order in range(3))
        (east, north, bearing), tangent = path(path_time_s), path(path_time_s, 1)
        pitch, roll, yaw, climb = (float(disturbance([time_s])) for disturbance in disturbances)
        velocity = tangent[:2] * clock_rate
        if fixed_wing:
            tilt = np.array([pitch, roll + math.degrees(math.atan(speed_mps * tangent[2] / GRAVITY_MPS2))])
        else:
            acceleration = path(path_time_s, 2)[:2] * clock_rate**2 + tangent[:2] * clock_acceleration
            thrust = (acceleration + 0.05 * velocity) / GRAVITY_MPS2  # the second term is drag
            forward, right = np.degrees(to_unit_vector(bearing + np.array([0, np.pi / 2])) @ thrust)
            tilt = config.max_tilt_deg * np.tanh(
                np.array([1.5 * pitch - forward, 1.5 * roll + right]) / config.max_tilt_deg
            )
        lat, lon = map(float, area.local_frame.to_degrees([east, north]))
        attitude = make_body_attitude(math.degrees(bearing) + 2 * yaw, *tilt)
        true_height_m = height_m * (1 + height_sigma_fraction * climb)
        return DronePose(time_s, lat, lon, true_height_m, attitude, complex(*velocity), mount_angle_deg)

    return (compute_pose(index / rate_hz) for index in range(pose_count))
