"""A simulated camera that renders perspective images of ground textured with a map."""

import math

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from cmin_ros.errors import InputError
from cmin_ros.geometry.camera import Camera
from cmin_ros.geometry.elevation import ElevationPatch
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.maps.imagery import Imagery
from cmin_ros.simulation.appearance import Appearance

SKY_COLOR = (196, 208, 222)
OFF_MAP_COLOR = (104, 112, 92)  # ground where the map has no data

_MIN_DEPRESSION_SINE = math.sin(math.radians(3))  # rays closer to the horizon are rendered as sky
_MAX_RESOLUTION_RATIO = 2.0  # a block is split while its ground sample distance varies by more than this factor
_MIN_BLOCK_SIDE_PX = 32


def compute_pixel_rays(camera: Camera) -> np.ndarray:
    """Return the (height, width, 2) float32 normalized image coordinates of every pixel."""
    pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), axis=-1)
    return camera.unproject_pixels(pixels)[:, :2].reshape(pixels.shape).astype(np.float32)


class SimulatedCamera:
    """Render views of `imagery` through `camera`. Without `appearance`, images have the map's exact colors."""

    def __init__(self, imagery: Imagery, camera: Camera, appearance: Appearance | None = None) -> None:
        self._imagery, self._appearance = imagery, appearance
        self._map_frame = LocalFrame(*imagery.parts[0].centre)
        self._rays = compute_pixel_rays(camera)
        self._pixel_steps = np.diag([1 / camera.fx, 1 / camera.fy])  # one pixel, in normalized image coordinates

    def render_image(
        self, lat: float, lon: float, height_m: float, attitude: Rotation, elevation_patch: ElevationPatch | None = None
    ) -> np.ndarray:
        """Return the (height, width, 3) uint8 RGB image of a camera `height_m` above the ground at (`lat`, `lon`).

        `attitude` rotates the optical frame to east-north-up. Without `elevation_patch`, the ground is flat.
        """
        if not (0 < height_m < math.inf and abs(lat) <= 90 and math.isfinite(lon)):
            raise InputError(
                f"Cannot render a view from {height_m:g} m above {lat:g}, {lon:g}: "
                "height_m must be positive, lat within ±90, and all three finite."
            )
        to_ground = np.diag([height_m, height_m, -1]) @ attitude.as_matrix()  # homography from rays to meters
        image = np.empty((*self._rays.shape[:2], 3), np.uint8)
        rays = self._rays if elevation_patch is None else _warp_rays(self._rays, to_ground, elevation_patch, height_m)
        self._render_block(image, rays, LocalFrame(lat, lon), to_ground)
        return self._appearance.apply_camera_effects(image) if self._appearance else image

    def _render_block(
        self, image: np.ndarray, rays: np.ndarray, local_frame: LocalFrame, to_ground: np.ndarray
    ) -> None:
        """Fill `image` in place, and split it recursively until one map resolution suits the whole block."""
        height, width = rays.shape[:2]
        is_min_size = max(height, width) <= _MIN_BLOCK_SIDE_PX
        samples = rays.reshape(-1, 2) if is_min_size else np.vstack([rays[0], rays[-1], rays[:, 0], rays[:, -1]])
        ray_lengths = np.sqrt(1 + (samples**2).sum(axis=1))
        is_ground = samples @ to_ground[2, :2] + to_ground[2, 2] > _MIN_DEPRESSION_SINE * ray_lengths
        if not is_ground.any():
            image[:] = SKY_COLOR
            return
        samples = samples[is_ground].astype(float)[None]
        points = cv2.perspectiveTransform(samples, to_ground)[0]
        steps_m = [cv2.perspectiveTransform(samples + step, to_ground)[0] - points for step in self._pixel_steps]
        gsd_m = np.linalg.norm(steps_m, axis=2).max(axis=0)  # ground sample distance, along the coarser axis
        if not is_min_size and (not is_ground.all() or gsd_m.max() > _MAX_RESOLUTION_RATIO * gsd_m.min()):
            axis = int(width > height)
            split_index = [image.shape[axis] // 2]
            for halves in zip(np.split(image, split_index, axis), np.split(rays, split_index, axis), strict=True):
                self._render_block(*halves, local_frame, to_ground)
            return

        # Reading the map at about the block's ground sample distance prevents aliasing.
        resolution_m = max(0.85 * float(gsd_m.max()), self._imagery.resolution_m / 2)
        west, north = points[:, 0].min() - 2 * resolution_m, points[:, 1].max() + 2 * resolution_m
        window_size_px = (np.ptp(points, axis=0) / resolution_m + 5).astype(int)
        texture, is_valid = self._imagery.read(local_frame, west, north, resolution_m, *window_size_px)
        texture[~is_valid] = OFF_MAP_COLOR
        if self._appearance:
            east_m, north_m = self._map_frame.to_meters(local_frame.lat, local_frame.lon)
            texture = self._appearance.apply_scene_changes(texture, west + east_m, north + north_m, resolution_m)
        to_texture = np.array(
            [
                [1 / resolution_m, 0, -west / resolution_m - 0.5],
                [0, -1 / resolution_m, north / resolution_m - 0.5],
                [0, 0, 1],
            ]
        )
        x, y = cv2.split(cv2.perspectiveTransform(rays, to_texture @ to_ground))
        image[:] = cv2.remap(texture, x, y, cv2.INTER_LINEAR)
        if not is_ground.all():
            image[~is_ground.reshape(height, width)] = SKY_COLOR


def _warp_rays(rays: np.ndarray, to_ground: np.ndarray, elevation_patch: ElevationPatch, height_m: float) -> np.ndarray:
    """Return the rays that intersect flat ground at the horizontal positions where `rays` intersect the terrain.

    This is a fixed-point iteration, so the slopes must be too shallow to occlude any ground.
    """
    flat_points = points = cv2.perspectiveTransform(rays, to_ground)
    for _ in range(8):
        points = flat_points * (1 - elevation_patch.sample_heights(*cv2.split(points)) / height_m)[..., None]
    return cv2.perspectiveTransform(points, np.linalg.inv(to_ground))
