"""The filter's measurement models: map matches, visual odometry and the velocity input.

A similarity fit gives an apparent pose. It differs from the true one through the tilt error that was left in the
rectification, and through the terrain's slope.
"""

import cmath
import math
from dataclasses import dataclass

import numpy as np

from cmin_ros.geometry.attitude import wrap_angle
from cmin_ros.geometry.position import CameraPose
from cmin_ros.matching.candidate import Candidate, compose_poses, compute_lever_arm_jacobian
from cmin_ros.matching.perspective import compute_distortion_jacobian, fit_distortion
from cmin_ros.matching.query_view import QueryView
from cmin_ros.sensors.frame import VelocityInput
from cmin_ros.tracking.kalman_filter import (
    COMPASS_BIAS,
    KEYFRAME,
    MAP_DISTORTION,
    ODOMETRY_DISTORTION,
    STATE_IDENTITY,
    STATE_SIZE,
    TERRAIN_SLOPE,
    VELOCITY,
    VELOCITY_INPUT_ERROR,
    VIEW,
    Measurement,
    PoseKalmanFilter,
)
from cmin_ros.tracking.motion_model import to_real_matrix


@dataclass(frozen=True)
class MeasurementConfig:
    # Observed scatter of a distortion over the sigma of its fit. On the map it is 2 on simulated flat ground, and 2.8
    # to 4.3 on the real flights, where buildings and trees add to it.
    map_distortion_sigma_ratio: float = 4.0
    odometry_distortion_sigma_ratio: float = 2.0  # measured on simulated flights
    distortion_nonlinearity: float = 0.4  # sigma per unit of expected distortion; the fit is 25 to 50 % short at 15°
    flow_nonlinearity: float = 0.1  # the same for odometry, per unit of measured distortion; chosen
    odometry_covariance_scale: float = 0.1  # relative to a map match, whose images differ in date; chosen
    parallax_fraction: float = 0.02  # sigma per unit of displacement: roofs move faster than the ground; chosen
    # The mean slope of a footprint falls with its size. The exponent is 1 - H, for a Hurst exponent of 0.7.
    slope_reference_height_m: float = 130.0  # chosen: the terrain slope's prior applies up to this height
    slope_exponent: float = 0.3
    min_velocity_sigma_mps: float = 0.1  # chosen
    velocity_correlation_s: float = 1.0  # chosen: faster samples of the velocity input are not independent


MEASUREMENT = MeasurementConfig()


@dataclass(frozen=True)
class _ViewModel:
    """The apparent pose and the distortion that the filter predicts for a view, with their Jacobians."""

    pose: CameraPose
    pose_jacobian: np.ndarray  # (4, STATE_SIZE)
    distortion: np.ndarray  # (2,) in the local frame
    distortion_jacobian: np.ndarray  # (2, STATE_SIZE)


def make_map_measurement(kalman_filter: PoseKalmanFilter, candidate: Candidate, applied_tilt: complex) -> Measurement:
    """Return the pose measurement of a map match, whose view was rectified with the correction `applied_tilt`."""
    model = _model_candidate(kalman_filter, candidate, applied_tilt)
    return Measurement(_subtract_poses(candidate.map_pose, model.pose), model.pose_jacobian, candidate.covariance)


def make_map_distortion_measurement(
    kalman_filter: PoseKalmanFilter, candidate: Candidate, applied_tilt: complex, independence: float
) -> Measurement:
    """Return the distortion measurement of a map match. `independence`, in 0..1, is how new its ground is.

    Facades and an imperfect lens model enlarge the fit's residuals, and also bias it in a direction that turns with the
    camera. That part does not average out, so it is a state, which scales with the sigma of the fit.
    """
    model = _model_candidate(kalman_filter, candidate, applied_tilt)
    distortion, covariance = _rotate_fit(fit_distortion(candidate), candidate.heading - candidate.view.heading)
    jacobian = model.distortion_jacobian.copy()
    jacobian[:, MAP_DISTORTION] = to_real_matrix(cmath.rect(math.sqrt(np.trace(covariance) / 2), candidate.heading))
    systematic = jacobian[:, MAP_DISTORTION] @ kalman_filter.state[MAP_DISTORTION]
    covariance *= MEASUREMENT.map_distortion_sigma_ratio**2
    variance = np.trace(model.distortion_jacobian @ kalman_filter.covariance @ model.distortion_jacobian.T) / 2
    covariance += MEASUREMENT.distortion_nonlinearity**2 * (model.distortion @ model.distortion + variance) * np.eye(2)
    return Measurement(distortion - model.distortion - systematic, jacobian, covariance / independence)


def make_odometry_measurements(
    kalman_filter: PoseKalmanFilter,
    relative: Candidate,
    distortion_fit: tuple[np.ndarray, np.ndarray],
    applied_tilt: complex,
    keyframe: QueryView,
    keyframe_tilt: complex,
) -> tuple[Measurement, Measurement]:
    """Return the pose and distortion measurements of a result of `refine_by_optical_flow` on the keyframe."""
    heading, weight = kalman_filter.view_pose.heading, relative.alignment.fit_weights
    rays = relative.view.rays
    view = _model_view(kalman_filter, VIEW, relative.view, rays, weight, heading, applied_tilt)
    keyframe_rays = (
        complex(relative.position) + relative.correction * relative.view.height_m * rays
    ) / keyframe.height_m
    keyframe_heading = kalman_filter.state[KEYFRAME.start + 2]
    reference = _model_view(kalman_filter, KEYFRAME, keyframe, keyframe_rays, weight, keyframe_heading, keyframe_tilt)

    distance_m = abs(relative.position)
    distance_footprints = distance_m / relative.view.footprint_size_m
    parallax = MEASUREMENT.parallax_fraction * np.array(
        [distance_m, distance_m, distance_footprints, distance_footprints]
    )
    pose = compose_poses(reference.pose, relative.pose, keyframe.heading, keyframe.height_m)
    # Linearize at the predicted displacement: the measured one contains the noise, which would bias the scale.
    lever_arm_jacobian = compute_lever_arm_jacobian(view.pose.position - reference.pose.position)
    pose_measurement = Measurement(
        _subtract_poses(pose, view.pose),
        view.pose_jacobian - lever_arm_jacobian @ reference.pose_jacobian,
        MEASUREMENT.odometry_covariance_scale * relative.covariance + np.diag(parallax**2),
    )
    distortion, covariance = _rotate_fit(distortion_fit, heading - relative.view.heading)
    covariance *= MEASUREMENT.odometry_distortion_sigma_ratio**2
    covariance += MEASUREMENT.flow_nonlinearity**2 * (distortion @ distortion) * np.eye(2)
    jacobian = view.distortion_jacobian - reference.distortion_jacobian
    jacobian[:, ODOMETRY_DISTORTION] = to_real_matrix(
        (pose.position - reference.pose.position) / relative.view.footprint_size_m
    )
    systematic = jacobian[:, ODOMETRY_DISTORTION] @ kalman_filter.state[ODOMETRY_DISTORTION]
    innovation = distortion - (view.distortion - reference.distortion + systematic)
    return pose_measurement, Measurement(innovation, jacobian, covariance + np.diag(parallax[2:] ** 2))


def make_velocity_measurement(kalman_filter: PoseKalmanFilter, motion: VelocityInput, is_fused: bool) -> Measurement:
    """Return the measurement that the velocity input, corrected for its scale and rotation, equals the velocity."""
    rotation = cmath.rect(1, kalman_filter.state[COMPASS_BIAS] * motion.shares_heading_error)
    rotated = complex(*motion.velocity) * rotation
    corrected = rotated * (1 + complex(*kalman_filter.state[VELOCITY_INPUT_ERROR]))
    jacobian = np.zeros((2, STATE_SIZE))
    jacobian[:, VELOCITY], jacobian[:, VELOCITY_INPUT_ERROR] = np.eye(2), -to_real_matrix(rotated)
    jacobian[:, COMPASS_BIAS] = np.array([corrected.imag, -corrected.real]) * motion.shares_heading_error
    covariance = to_real_matrix(rotation) @ motion.covariance @ to_real_matrix(rotation).T
    covariance += MEASUREMENT.min_velocity_sigma_mps**2 * np.eye(2)
    if is_fused:
        covariance *= max(MEASUREMENT.velocity_correlation_s / max(kalman_filter.time_step_s, 0.01), 1)
    return Measurement(np.array([corrected.real, corrected.imag]) - kalman_filter.state[VELOCITY], jacobian, covariance)


def _model_candidate(kalman_filter: PoseKalmanFilter, candidate: Candidate, applied_tilt: complex) -> _ViewModel:
    rays, weight = candidate.view.rays, candidate.alignment.fit_weights
    return _model_view(kalman_filter, VIEW, candidate.view, rays, weight, candidate.heading, applied_tilt)


def _model_view(
    kalman_filter: PoseKalmanFilter,
    states: slice,
    view: QueryView,
    rays: np.ndarray,
    weight: np.ndarray,
    heading: float,
    applied_tilt: complex,
) -> _ViewModel:
    """Predict the measurements for the view at `states`, given its weighted `rays` and approximate true `heading`."""
    values, selection = kalman_filter.state[states], STATE_IDENTITY[states]
    to_local_frame, height_m = to_real_matrix(cmath.rect(1, heading)), math.exp(values[3])
    tilt = to_local_frame @ (values[4:] - (applied_tilt.real, applied_tilt.imag))
    tilt_jacobian = to_local_frame @ selection[4:]
    slope_scale = min(MEASUREMENT.slope_reference_height_m / view.height_m, 1) ** MEASUREMENT.slope_exponent
    distortion, distortion_jacobian = tilt + slope_scale * kalman_filter.state[TERRAIN_SLOPE], tilt_jacobian.copy()
    distortion_jacobian[:, TERRAIN_SLOPE] = slope_scale * np.eye(2)
    per_distortion = compute_distortion_jacobian(rays * cmath.rect(1, heading - view.heading), weight)
    per_distortion[:2] *= height_m
    per_tilt, right = height_m * np.eye(4, 2), view.footprint.attitude.as_matrix()[:, 0]
    per_tilt[2] = to_local_frame[:, 1] * right[2] / math.hypot(*right[:2])  # in a bank, tilt changes the heading
    pose = CameraPose(*values[:4] + per_tilt @ tilt + per_distortion @ distortion)
    pose_jacobian = selection[:4] + per_tilt @ tilt_jacobian + per_distortion @ distortion_jacobian
    return _ViewModel(pose, pose_jacobian, distortion, distortion_jacobian)


def _rotate_fit(fit: tuple[np.ndarray, np.ndarray], angle: float) -> tuple[np.ndarray, np.ndarray]:
    """Rotate a vector and its covariance."""
    rotation = to_real_matrix(cmath.rect(1, angle))
    return rotation @ fit[0], rotation @ fit[1] @ rotation.T


def _subtract_poses(measured: CameraPose, predicted: CameraPose) -> np.ndarray:
    difference = np.subtract(measured, predicted)
    difference[2] = wrap_angle(difference[2])
    return difference
