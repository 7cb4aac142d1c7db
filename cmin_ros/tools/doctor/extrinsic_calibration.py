"""Joint estimation of the camera mount, the camera delay and the map offset, from frames recorded with GNSS."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from cmin_ros.errors import BadFrame, InputError
from cmin_ros.geometry.attitude import get_heading, rotate_about_vertical, wrap_angle
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.position import EastNorth, LatLon
from cmin_ros.geometry.rectify import UndistortedImage
from cmin_ros.matching.search_region import MIN_RADIUS_FOOTPRINTS, SearchRegion
from cmin_ros.sensors.frame import Frame
from cmin_ros.tracking.single_frame import SingleFrameLocalizer

# Layout of the parameter vector: rotation vector of the optical frame (rad), delay (s), map offset east and north (m),
# and compass error (rad).
MOUNT, DELAY, OFFSET, COMPASS = slice(0, 3), 3, slice(4, 6), 6
CANDIDATE_DELAYS_S = np.linspace(-1, 1, 101)  # the sensors are sampled at these times before each image stamp


@dataclass(frozen=True)
class CalibrationConfig:
    """Parameters of the calibration. All are chosen."""

    min_frame_count: int = 20  # with an accepted match
    max_frame_count: int = 200
    max_frame_interval_s: float = 5.0  # so only the start of a long bag is used
    max_mount_motion: float = math.radians(0.1)  # rad, for the mount to count as rigid
    prior_sigmas: tuple[float, ...] = (*np.radians([10, 10, 10]), 1.0, 20, 20, math.radians(30))  # of the parameters
    attitude_smoothing_s: float = 0.1  # standard deviation of a Gaussian filter


CALIBRATION_CONFIG = CalibrationConfig()


@dataclass(frozen=True)
class CalibrationFrame:
    """A frame, with the sensor values at each of `CANDIDATE_DELAYS_S` before its stamp, or None in a gap."""

    frame: Frame
    attitudes: list[Rotation | None]  # of the camera, with the configured mount
    lat_lons: list[LatLon | None]

    @classmethod
    def from_frame(
        cls, frame: Frame, attitudes: list[Rotation | None], lat_lons: list[LatLon | None]
    ) -> "CalibrationFrame":
        """Undistort and downscale the image, because all frames are kept in memory."""
        image = UndistortedImage.from_image(frame.image, frame.camera)
        return cls(replace(frame, image=image.rgb.copy(), camera=image.camera), attitudes, lat_lons)


@dataclass(frozen=True)
class CalibrationResult:
    estimates: np.ndarray  # the parameter vector
    sigmas: np.ndarray  # its standard deviations
    scatter_m: float  # robust standard deviation of the position residuals, on the worse axis


@dataclass(frozen=True)
class _Observation:
    """An optical ray and its intersection with the ground, as measured by a map match."""

    ray: np.ndarray
    ground_point: EastNorth
    height_m: float
    heading: float
    quaternions: np.ndarray  # (101, 4) camera attitudes, at `CANDIDATE_DELAYS_S`
    gnss_positions: np.ndarray  # (101,) complex east + 1j * north, likewise


def calibrate_extrinsics(
    frames: list[CalibrationFrame],
    localizer: SingleFrameLocalizer,
    progress: Callable[..., Iterable[CalibrationFrame]],
) -> CalibrationResult:
    """Estimate the parameter vector from `frames`.

    A wrong mount distorts the rectified views, so all frames are matched again with the first estimate.

    Raises:
        InputError: Too few frames match the map.
    """
    local_frame = LocalFrame.from_rounded_origin(*next(filter(None, frames[0].lat_lons)))
    parameters = np.zeros(len(CALIBRATION_CONFIG.prior_sigmas))
    for _ in range(2):
        observations = [
            observation
            for frame in progress(frames)
            if (observation := _match_frame(frame, parameters, local_frame, localizer))
        ]
        if len(observations) < CALIBRATION_CONFIG.min_frame_count:
            raise InputError(
                f"Only {len(observations)} frames with continuous attitude and GNSS match the map; "
                f"the minimum is {CALIBRATION_CONFIG.min_frame_count}."
            )
        result = _fit_parameters(observations, parameters)
        parameters = result.estimates
    return result


def _match_frame(
    sample: CalibrationFrame,
    parameters: np.ndarray,
    local_frame: LocalFrame,
    localizer: SingleFrameLocalizer,
) -> _Observation | None:
    """Match a frame around the pose that `parameters` predict. Return None if the sensors have gaps or it fails."""
    valid_indices = np.flatnonzero([None not in pair for pair in zip(sample.attitudes, sample.lat_lons, strict=True)])
    if len(valid_indices) < 0.9 * len(CANDIDATE_DELAYS_S):
        return None
    # Fill each gap with its nearest valid sample.
    indices = valid_indices[np.abs(np.arange(len(CANDIDATE_DELAYS_S))[:, None] - valid_indices).argmin(axis=1)]
    quaternions = Rotation.concatenate([sample.attitudes[index] for index in indices]).as_quat()
    quaternions *= np.sign(quaternions @ quaternions[len(quaternions) // 2])[:, None]
    # Interpolated noise is lowest halfway between two samples, which would bias the delay without smoothing.
    sigma_samples = CALIBRATION_CONFIG.attitude_smoothing_s / (CANDIDATE_DELAYS_S[1] - CANDIDATE_DELAYS_S[0])
    quaternions = gaussian_filter1d(quaternions, sigma_samples, axis=0, mode="nearest")
    gnss_positions = local_frame.to_meters(*np.array([sample.lat_lons[index] for index in indices]).T) @ (1, 1j)
    attitude, position = _predict_camera_pose(quaternions, gnss_positions, parameters)

    def narrow_search(search: SearchRegion) -> SearchRegion:
        """Center the smallest window on `position`, which has the estimated map offset instead of the configured."""
        return replace(search, center=position, radius_limits_footprints=(MIN_RADIUS_FOOTPRINTS,) * 2)

    try:
        match = localizer.match_frame(
            replace(sample.frame, attitude=attitude),
            local_frame.to_lat_lon(position),
            narrow_search,
            local_frame,
        ).match
    except BadFrame:
        return None
    if match is None or not match.is_accepted:
        return None
    candidate, footprint = match.candidate, match.candidate.view.footprint
    ray = footprint.attitude.inv().apply([*footprint.center, -1])
    return _Observation(ray, candidate.center, candidate.height_m, candidate.heading, quaternions, gnss_positions)


def _predict_camera_pose(
    quaternions: np.ndarray, gnss_positions: np.ndarray, parameters: np.ndarray
) -> tuple[Rotation, EastNorth]:
    """Return the camera's attitude and its position on the map, given `parameters`."""
    reported = Rotation.from_quat([np.interp(parameters[DELAY], CANDIDATE_DELAYS_S, axis) for axis in quaternions.T])
    attitude = rotate_about_vertical(reported * Rotation.from_rotvec(parameters[MOUNT]), parameters[COMPASS])
    position = EastNorth(np.interp(parameters[DELAY], CANDIDATE_DELAYS_S, gnss_positions))
    return attitude, position + complex(*parameters[OFFSET])


def _compute_residuals(observations: list[_Observation], parameters: np.ndarray) -> np.ndarray:
    """Return (n, 3) residuals: east and north in meters, and heading in radians."""
    residuals = []
    for observation in observations:
        attitude, position = _predict_camera_pose(observation.quaternions, observation.gnss_positions, parameters)
        east, north, up = attitude.apply(observation.ray)
        error = observation.ground_point - position - complex(east, north) * observation.height_m / -up
        residuals.append((error.east, error.north, wrap_angle(observation.heading - get_heading(attitude))))
    return np.array(residuals)


def _fit_parameters(observations: list[_Observation], parameters: np.ndarray) -> CalibrationResult:
    """Fit by robust least squares, starting from `parameters`."""
    prior_sigmas = np.array(CALIBRATION_CONFIG.prior_sigmas)
    residual_sigmas = np.array([5.0, 5.0, math.radians(3)])
    for _ in range(2):
        fit_sigmas = residual_sigmas
        fit = least_squares(
            lambda x, sigmas=fit_sigmas: np.append(_compute_residuals(observations, x) / sigmas, x / prior_sigmas),
            parameters,
            x_scale=prior_sigmas,
            loss="soft_l1",
            f_scale=2,
        )
        parameters, residuals = fit.x, _compute_residuals(observations, fit.x)
        residual_sigmas = 1.48 * np.median(np.abs(residuals), axis=0) + (0.1, 0.1, 1e-3)  # from the MAD, with a floor
    # Tilt and GNSS errors are time-correlated, which reduces the effective number of frames.
    autocorrelation = np.clip((residuals[1:] * residuals[:-1]).sum(axis=0) / np.square(residuals).sum(axis=0), 0, 0.9)
    inflation = residual_sigmas / fit_sigmas * np.sqrt((1 + autocorrelation) / (1 - autocorrelation))
    jacobian = fit.jac / np.append(np.tile(inflation, len(observations)), np.ones(len(prior_sigmas)))[:, None]
    sigmas = np.sqrt(np.linalg.inv(jacobian.T @ jacobian).diagonal())
    return CalibrationResult(parameters, sigmas, float(residual_sigmas[:2].max()))
