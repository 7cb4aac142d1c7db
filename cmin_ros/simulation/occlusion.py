"""Objects between the camera and the ground: a cloud layer, and the landing gear."""

from functools import lru_cache

import cv2
import numpy as np

from cmin_ros.geometry.camera import Camera
from cmin_ros.geometry.local import compute_offset_m
from cmin_ros.simulation.camera import compute_pixel_rays
from cmin_ros.simulation.route import DronePose

CLOUD_DISTANCE_FRACTION = 0.6  # of the height at which the camera first sees the layer

_CLOUD_SIDE_PX = 2048  # of the periodic texture
_CLOUD_PIXELS_PER_HEIGHT = 600
# The end points of each strut, and its width, as fractions of the image size.
_STRUTS = np.array([[0, 0.12, 0.23, 0.42], [1, 0.12, 0.77, 0.42], [0.19, 0.25, 0.09, 1], [0.81, 0.25, 0.91, 1]])
_STRUT_WIDTH_FRACTION = 0.035


@lru_cache(maxsize=1)
def _make_cloud_texture(seed: int) -> np.ndarray:
    """Return a periodic grayscale image of sunlit cloud tops, with a power-law spectrum."""
    shape, rng = (_CLOUD_SIDE_PX, _CLOUD_SIDE_PX), np.random.default_rng([seed, 11])
    frequencies = np.hypot(np.fft.fftfreq(_CLOUD_SIDE_PX)[:, None], np.fft.rfftfreq(_CLOUD_SIDE_PX))
    amplitudes = np.hypot(frequencies, 1 / 400) ** -1.6 * np.exp(-((8 * frequencies) ** 2))
    thickness = np.fft.irfft2(np.fft.rfft2(rng.standard_normal(shape)) * amplitudes, shape).astype(np.float32)
    thickness = (thickness - thickness.mean()) / thickness.std()
    return 205 + 45 * np.tanh(2.5 * thickness) + 96 * (thickness - np.roll(thickness, 1, axis=0))


def render_cloud_layer(camera: Camera, pose: DronePose, first_pose: DronePose, seed: int) -> np.ndarray:
    """Return the (height, width, 3) float32 view from `pose` of a stationary, level cloud layer below `first_pose`."""
    distance_m = pose.height_m - (1 - CLOUD_DISTANCE_FRACTION) * first_pose.height_m
    east_m, north_m = compute_offset_m(first_pose.lat, first_pose.lon, pose.lat, pose.lon)
    to_layer = np.array([[distance_m, 0, -east_m], [0, distance_m, -north_m], [0, 0, -1]])
    points_m = cv2.perspectiveTransform(compute_pixel_rays(camera), to_layer @ pose.camera_attitude.as_matrix())
    x, y = cv2.split(points_m * np.float32(_CLOUD_PIXELS_PER_HEIGHT / first_pose.height_m) % _CLOUD_SIDE_PX)
    return cv2.merge([cv2.remap(_make_cloud_texture(seed), x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)] * 3)


def draw_landing_gear(image: np.ndarray) -> np.ndarray:
    """Return a copy of `image` with four dark struts, which are fixed to the camera."""
    (height, width), image = image.shape[:2], image.copy()
    struts_px = (_STRUTS.reshape(-1, 2, 2) * (width, height)).astype(np.int32)
    return cv2.polylines(image, list(struts_px), False, (25, 25, 25), round(_STRUT_WIDTH_FRACTION * width))
