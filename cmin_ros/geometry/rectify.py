"""Undistortion and orthorectification of camera images."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from cmin_ros.errors import BadFrame
from cmin_ros.geometry.camera import Camera
from cmin_ros.geometry.elevation import ElevationPatch
from cmin_ros.geometry.position import EastNorth


@dataclass(frozen=True)
class RectificationConfig:
    """Limits of undistortion and rectification."""

    # Pixels; derived: the size of the finest query view. An image is halved while sqrt(area) stays at least this.
    min_image_size_px: int = 360
    # Radians; chosen. Beyond it, terrain occludes and displaces too much of the ground.
    max_off_nadir: float = math.radians(62)
    max_off_axis: float = math.radians(60)  # radians; chosen. A wider lens is cropped to this when undistorted.
    min_ground_fraction: float = 0.2  # of the image area; chosen
    min_terrain_depth: float = 0.1  # camera heights below the camera; chosen. Higher terrain is clipped.


CONFIG = RectificationConfig()


@dataclass(frozen=True)
class UndistortedImage:
    """A camera image without lens distortion, downsampled to the resolution that matching needs."""

    rgb: np.ndarray  # (h, w, 3) uint8
    valid: np.ndarray  # (h, w) uint8: 255 inside the original image, otherwise 0
    camera: Camera  # pinhole intrinsics of `rgb`
    elevation_patch: ElevationPatch | None = None  # None for flat ground

    @classmethod
    def from_image(cls, image: np.ndarray, camera: Camera) -> "UndistortedImage":
        """Downsample and undistort an (h, w, 3) RGB or (h, w) grayscale uint8 image.

        Raises:
            BadFrame: `image` has another type or shape, or its aspect ratio differs from that of `camera`.
        """
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,)) or min(image.shape[:2]) < 32:
            raise BadFrame(f"The image is {image.dtype} {image.shape}, not 8-bit RGB or gray of 32 px a side or more.")
        height, width = image.shape[:2]
        if abs(math.log(width / height * camera.height / camera.width)) > 0.02:
            raise BadFrame(f"The image is {width}x{height}, but the calibration is for {camera.width}x{camera.height}.")
        while math.sqrt(image.shape[0] * image.shape[1]) >= 2 * CONFIG.min_image_size_px:
            image = _halve_image(image)
        if image.ndim == 2:
            image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
        pinhole, remap_tables, valid = _build_undistortion(camera.scale_to_size(image.shape[1], image.shape[0]))
        if remap_tables is not None:
            image = cv2.remap(image, *remap_tables, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return cls(image, valid, pinhole)

    @cached_property
    def half_resolution(self) -> "UndistortedImage":
        """The next level of the image pyramid."""
        rgb = _halve_image(self.rgb)
        camera = self.camera.scale_to_size(rgb.shape[1], rgb.shape[0])
        return UndistortedImage(rgb, _halve_image(self.valid), camera, self.elevation_patch)

    @property
    def contrast(self) -> float:
        """The largest standard deviation of a color channel, in gray levels."""
        return float(cv2.meanStdDev(self.half_resolution.rgb)[1].max())


def _halve_image(image: np.ndarray) -> np.ndarray:
    """Downsample by 2. Bilinear interpolation then equals a 2x2 mean, and is OpenCV's fastest method."""
    return cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)


@lru_cache(maxsize=4)
def _build_undistortion(camera: Camera) -> tuple[Camera, tuple[np.ndarray, np.ndarray] | None, np.ndarray]:
    """Return the equivalent pinhole camera, the `cv2.remap` tables (None without distortion) and the validity mask."""
    size = camera.width, camera.height
    full_mask = np.full(size[::-1], 255, np.uint8)
    if not camera.distortion:
        return camera, None, full_mask
    tan_half_fov = np.abs(camera.unproject_pixels(np.array([[0, camera.cy], [camera.cx, 0]]))).diagonal()
    focal_px = max(np.divide(size, 2) / np.minimum(tan_half_fov, math.tan(CONFIG.max_off_axis)))
    pinhole = Camera.from_focal_length(*size, float(focal_px))
    build_tables = cv2.fisheye.initUndistortRectifyMap if camera.model == "equidistant" else cv2.initUndistortRectifyMap
    x, y = build_tables(camera.matrix, np.array(camera.distortion), np.eye(3), pinhole.matrix, size, cv2.CV_32FC1)
    return pinhole, (x, y), cv2.remap(full_mask, x, y, cv2.INTER_NEAREST)


@dataclass(frozen=True)
class OrthoImage:
    """A square, north-up projection of a camera image onto the ground."""

    rgb: np.ndarray  # (n, n, 3) uint8
    valid: np.ndarray  # (n, n) bool
    resolution_m: float  # meters per pixel
    center: EastNorth  # relative to the nadir point


class Footprint:
    """The ground area that an image shows. Lengths are in camera heights, east and north of the nadir point.

    Attributes:
        outline: (n, 2) vertices of a convex polygon.
        center: (2,) centroid of the polygon.
        size: Square root of the polygon's area.
    """

    def __init__(self, image: UndistortedImage, attitude: Rotation) -> None:
        """Intersect the field of view with the ground plane. `attitude` is the optical-to-world rotation.

        Raises:
            BadFrame: Too little of the image shows ground within `CONFIG.max_off_nadir` of the nadir.
        """
        self.image, self.attitude = image, attitude
        camera = image.camera
        optical_to_world = attitude.as_matrix()
        self._ground_to_rays = optical_to_world.T @ np.diag([1.0, 1.0, -1.0])
        corners = np.array([[0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]]) * (camera.width, camera.height, 1)
        corner_rays = (corners - (0.5, 0.5, 0)) @ np.linalg.inv(camera.matrix).T @ optical_to_world.T
        self.outline = outline = _compute_outline(corner_rays)
        pixels = np.column_stack([outline, np.ones(len(outline))]) @ (camera.matrix @ self._ground_to_rays).T
        if len(outline) < 3 or (
            _compute_area_and_centroid(pixels[:, :2] / pixels[:, 2:])[0] < CONFIG.min_ground_fraction * image.valid.size
        ):
            tilt_deg = math.degrees(math.acos(np.clip(-optical_to_world[2, 2], -1, 1)))
            raise BadFrame(f"The camera points {tilt_deg:.0f}° away from straight down, and sees too little ground.")
        area, self.center = _compute_area_and_centroid(outline)
        self.size = math.sqrt(area)

    def mirror_east_west(self) -> "Footprint":
        """Return the footprint of the horizontally flipped image, on flat ground with east and west exchanged."""
        reflection = np.diag([-1.0, 1.0, 1.0])
        camera = replace(self.image.camera, cx=self.image.camera.width - 1 - self.image.camera.cx)
        flipped_image = UndistortedImage(cv2.flip(self.image.rgb, 1), cv2.flip(self.image.valid, 1), camera)
        return Footprint(flipped_image, Rotation.from_matrix(reflection @ self.attitude.as_matrix() @ reflection))

    def rectify_image(self, height_m: float, resolution_m: float, side_px: int) -> OrthoImage:
        """Project the image onto the ground, in a north-up square centered on the footprint's centroid.

        Args:
            height_m: Camera height above the ground at the nadir point.
            resolution_m: Meters per output pixel.
            side_px: Width and height of the output.
        """
        pixel_size, image = resolution_m / height_m, self.image  # fx * pixel_size is the downsampling factor
        while image.camera.fx * pixel_size > 2.8 and min(image.valid.shape) >= 8:
            image = image.half_resolution
        left, top = self.center + np.array([-1, 1]) * pixel_size * side_px / 2

        def warp_to_ground(source: np.ndarray, supersampling: int, flags: int, border_mode: int) -> np.ndarray:
            step = pixel_size / supersampling
            output_to_ground = np.array([[step, 0, left + step / 2], [0, -step, top - step / 2], [0, 0, 1]])
            size = side_px * supersampling, side_px * supersampling
            ground_to_pixels = image.camera.matrix @ self._ground_to_rays
            if image.elevation_patch is None:
                homography = ground_to_pixels @ output_to_ground
                return cv2.warpPerspective(
                    source, homography, size, flags=flags | cv2.WARP_INVERSE_MAP, borderMode=border_mode
                )
            output_pixels = np.dstack(np.meshgrid(*[np.arange(size[0], dtype=np.float32)] * 2))
            points = cv2.transform(output_pixels, output_to_ground[:2])
            depth = np.maximum(
                1 - image.elevation_patch.sample_heights(*cv2.split(points * height_m)) / height_m,
                CONFIG.min_terrain_depth,
            )
            x, y = cv2.split(cv2.perspectiveTransform(points / depth[..., None], ground_to_pixels))
            return cv2.remap(source, x, y, flags, borderMode=border_mode)

        supersampling = 2 if image.camera.fx * pixel_size > 1.3 else 1  # against aliasing
        rgb = warp_to_ground(image.rgb, supersampling, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)
        rgb = cv2.resize(rgb, (side_px, side_px), interpolation=cv2.INTER_AREA)
        vertices = (self.outline - (left, top)) * (1, -1) / pixel_size - 0.5
        mask = np.zeros((side_px, side_px), np.uint8)
        cv2.fillConvexPoly(mask, np.round(vertices * 16).astype(np.int32), 255, shift=4)
        mask &= warp_to_ground(image.valid, 1, cv2.INTER_NEAREST, cv2.BORDER_CONSTANT)
        return OrthoImage(rgb, mask == 255, resolution_m, EastNorth(*self.center) * height_m)


def _compute_outline(corner_rays: np.ndarray) -> np.ndarray:
    """Return the ground polygon between the (4, 3) world-frame corner rays, clipped to `CONFIG.max_off_nadir`."""
    max_radius = math.tan(CONFIG.max_off_nadir)
    if (np.hypot(corner_rays[:, 0], corner_rays[:, 1]) < -max_radius * corner_rays[:, 2]).all():
        return corner_rays[:, :2] / -corner_rays[:, 2:]
    angles = np.linspace(0, 2 * math.pi, 32, endpoint=False)
    outline = max_radius * np.column_stack([np.cos(angles), np.sin(angles)])
    for plane_normal in np.cross(corner_rays, np.roll(corner_rays, -1, axis=0)):
        outline = _clip_polygon(outline, outline @ plane_normal[:2] - plane_normal[2])
    return outline


def _clip_polygon(polygon: np.ndarray, signed_distances: np.ndarray) -> np.ndarray:
    """Clip a convex (n, 2) polygon to the half-plane where its vertices' (n,) `signed_distances` are positive."""
    next_vertices, next_distances = np.roll(polygon, -1, axis=0), np.roll(signed_distances, -1)
    is_crossing = (signed_distances > 0) != (next_distances > 0)
    fractions = np.divide(
        signed_distances, signed_distances - next_distances, out=np.zeros_like(signed_distances), where=is_crossing
    )
    points = np.stack([polygon, polygon + fractions[:, None] * (next_vertices - polygon)], axis=1)
    return points[np.column_stack([signed_distances > 0, is_crossing])]


def _compute_area_and_centroid(polygon: np.ndarray) -> tuple[float, np.ndarray]:
    moments = cv2.moments(polygon.astype(np.float32))
    return moments["m00"], np.array([moments["m10"], moments["m01"]]) / max(moments["m00"], 1e-12)
