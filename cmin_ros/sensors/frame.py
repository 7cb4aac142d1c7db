"""The input of the tracker."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from cmin_ros.geometry.camera import Camera


@dataclass(frozen=True)
class VelocityInput:
    """The horizontal velocity from a source other than the camera, such as VIO.

    Attributes:
        velocity: (2,) east and north, in m/s.
        covariance: (2, 2) covariance of `velocity`. Zero if the source gives none.
        shares_heading_error: True if it was measured in body axes and rotated with the attitude input.
    """

    velocity: np.ndarray
    covariance: np.ndarray
    shares_heading_error: bool = False


@dataclass(frozen=True)
class Frame:
    """One camera image, with the sensor values at its exposure.

    Attributes:
        time_s: Exposure time, from any origin.
        image: uint8 array, (height, width, 3) RGB or (height, width) grayscale.
        camera: Intrinsics. `image` may be a scaled copy of the image that they describe.
        attitude: Rotation from the optical frame to east-north-up. None means a nadir view with an unknown heading.
        height_m: Height above the ground, or above the reference that `terrain.height_above` names. None if unknown.
        has_heading: If false, only the tilt of `attitude` is used, and its yaw is ignored.
        has_tilt: False if the pitch or roll of `attitude` is assumed and not measured.
        motion: The velocity input, if one is connected.
    """

    time_s: float
    image: np.ndarray
    camera: Camera
    attitude: Rotation | None = None
    height_m: float | None = None
    has_heading: bool = True
    has_tilt: bool = True
    motion: VelocityInput | None = None
