"""Conversion of velocity messages to the east-north velocity input of a frame."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from cmin_ros.sensors.frame import VelocityInput

VELOCITY_TYPES = (
    "nav_msgs/msg/Odometry",
    "geometry_msgs/msg/TwistWithCovarianceStamped",
    "geometry_msgs/msg/TwistStamped",
)
WORLD_FRAME_IDS = ("map", "odom", "world", "enu")


@dataclass(frozen=True)
class VelocitySample:
    """The linear velocity of one message, in east-north-up or in the body's forward-left-up axes."""

    velocity: np.ndarray  # (3,) m/s
    covariance: np.ndarray  # (3, 3); zero if the message gives none
    is_in_body_axes: bool

    def to_velocity_input(self, body_attitude: Rotation | None) -> VelocityInput | None:
        """Project onto east and north. Return None for body axes if `body_attitude`, body to world, is None."""
        rotation = body_attitude if self.is_in_body_axes else Rotation.identity()
        if rotation is None:
            return None
        projection = rotation.as_matrix()[:2]
        covariance = projection @ self.covariance @ projection.T
        return VelocityInput(projection @ self.velocity, covariance, self.is_in_body_axes)


def extract_velocity(message: Any, frame_setting: str) -> VelocitySample | None:
    """Return the velocity in a message of one of `VELOCITY_TYPES`, or None if it is invalid.

    Args:
        message: The message. An Odometry's twist is in its child frame, and any other in its header's frame.
        frame_setting: The value of `inputs.velocity_frame`.
    """
    frame_id = getattr(message, "child_frame_id", message.header.frame_id)
    is_world_frame = frame_id.rpartition("/")[2] in WORLD_FRAME_IDS
    is_in_body_axes = not is_world_frame if frame_setting == "auto" else frame_setting == "body"
    linear = getattr(message.twist, "twist", message.twist).linear
    velocity = np.array([linear.x, linear.y, linear.z if is_in_body_axes else 0.0])
    covariance = np.reshape(getattr(message.twist, "covariance", np.zeros(36)), (6, 6))[:3, :3].copy()
    if not is_in_body_axes:  # the vertical component is unused, and may be marked as unknown
        covariance[2], covariance[:, 2] = 0, 0
    if not np.isfinite(velocity).all() or np.isinf(covariance).any():
        return None
    covariance = (covariance + covariance.T) / 2
    # Publishers mark an unknown covariance with NaN or with -1.
    if np.isnan(covariance).any() or np.linalg.eigvalsh(covariance)[0] < -1e-6 * np.trace(covariance):
        covariance = np.zeros((3, 3))
    return VelocitySample(velocity, covariance, is_in_body_axes)


def interpolate_velocities(start: VelocitySample, end: VelocitySample, fraction: float) -> VelocitySample:
    """Interpolate linearly, or return `end` if the two samples have different axes."""
    if start.is_in_body_axes != end.is_in_body_axes:
        return end
    return replace(
        start,
        velocity=start.velocity + fraction * (end.velocity - start.velocity),
        covariance=start.covariance + fraction * (end.covariance - start.covariance),
    )
