"""Camera attitude. Frames follow REP 103: world east-north-up, body forward-left-up, optical right-down-forward."""

import math
import warnings

from scipy.spatial.transform import Rotation

_OPTICAL_TO_BODY = Rotation.from_matrix([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
_FACING_NORTH = Rotation.from_euler("z", 90, degrees=True)  # body to world, level and with the nose to the north


def _make_rotation(yaw_deg: float, pitch_deg: float, roll_deg: float) -> Rotation:
    """Convert aviation angles (yaw right, then nose up, then right side down) to forward-left-up axes."""
    return Rotation.from_euler("ZYX", [-yaw_deg, -pitch_deg, roll_deg], degrees=True)


def make_mount_attitude(yaw_deg: float, pitch_deg: float, roll_deg: float) -> Rotation:
    """Return the optical-to-body rotation of a camera mount.

    With all angles 0 the camera points along the nose. With pitch -90 it points down, with the image top to the nose.
    """
    return _make_rotation(yaw_deg, pitch_deg, roll_deg) * _OPTICAL_TO_BODY


def get_mount_angles(mount: Rotation) -> tuple[float, float, float]:
    """Return yaw, pitch and roll in degrees: the inverse of `make_mount_attitude`. At pitch -90 the roll is 0."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Gimbal lock")
        yaw, pitch, roll = map(float, (mount * _OPTICAL_TO_BODY.inv()).as_euler("ZYX", degrees=True))
    return -yaw, -pitch, roll


def make_body_attitude(yaw_deg: float, pitch_deg: float, roll_deg: float) -> Rotation:
    """Return the body-to-world rotation of an airframe. `yaw_deg` is clockwise from north."""
    return _FACING_NORTH * _make_rotation(yaw_deg, pitch_deg, roll_deg)


def make_gimbal_attitude(yaw_deg: float, pitch_deg: float, roll_deg: float) -> Rotation:
    """Return the optical-to-world rotation for the angles that a gimbal reports.

    With pitch -90 the camera points down, and the bearing of the image top is `yaw_deg + roll_deg`.
    """
    return _FACING_NORTH * make_mount_attitude(yaw_deg, pitch_deg, roll_deg)


def get_gimbal_angles(attitude: Rotation) -> tuple[float, float, float]:
    """Return yaw, pitch and roll in degrees: the inverse of `make_gimbal_attitude`."""
    return get_mount_angles(_FACING_NORTH.inv() * attitude)


def rotate_about_vertical(attitude: Rotation, angle: float) -> Rotation:
    """Rotate `attitude` about the world's vertical axis by `angle` radians, counterclockwise as seen from above."""
    return Rotation.from_quat([0, 0, math.sin(angle / 2), math.cos(angle / 2)]) * attitude


def get_heading(attitude: Rotation) -> float:
    """Return the angle from east to the image's x axis, in radians counterclockwise. A north-up image has heading 0."""
    x_axis = attitude.as_matrix()[:, 0]
    return math.atan2(x_axis[1], x_axis[0])


def replace_heading(attitude: Rotation, heading: float) -> Rotation:
    """Return the attitude with the tilt of `attitude` and the given `heading` in radians."""
    return rotate_about_vertical(attitude, heading - get_heading(attitude))


def wrap_angle(angle: float) -> float:
    """Wrap `angle` to [-π, π]."""
    return math.remainder(angle, math.tau)


NADIR_ATTITUDE = make_gimbal_attitude(0, -90, 0)  # pointing down, with the image top to the north
DEFAULT_MOUNT = make_mount_attitude(0, -90, 0)  # pointing down, with the image top to the nose
