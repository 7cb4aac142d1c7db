"""Appearance changes between a simulated camera image and the map that it is rendered from."""

from itertools import product

import cv2
import numpy as np

from cmin_ros.simulation.noise import SmoothNoise

_CELL_SIDE_M = 50.0  # each grid cell contains at most one changed patch
_MEAN_PATCH_SIDE_M = 20
_PATCH_COLORS = np.array([(150, 132, 104), (92, 116, 68), (176, 164, 128), (128, 128, 128), (204, 202, 196)])
_ILLUMINATION_GRID_SIZE = 12  # samples per axis, interpolated over the window


class Appearance:
    """Seeded changes of illumination, color, sharpness and noise.

    Args:
        seed: Random seed.
        changed_fraction: Fraction of the ground area whose content is replaced. It saturates at about 0.16.
    """

    def __init__(self, seed: int, changed_fraction: float = 0.0) -> None:
        self._seed = seed
        self._rng = rng = np.random.default_rng([seed, 4])
        self._patch_probability = changed_fraction * _CELL_SIDE_M**2 / _MEAN_PATCH_SIDE_M**2
        self._cloud_shadows = SmoothNoise(rng, 260)
        saturation = rng.uniform(0.75, 1.2)
        self._color_matrix = (saturation * np.eye(3) + (1 - saturation) / 3) * rng.uniform(0.92, 1.08, (3, 1))
        tone_curve = np.linspace(0, 1, 256) ** rng.uniform(0.8, 1.2) * rng.uniform(215, 255) + rng.uniform(0, 18)
        self._tone_curve = tone_curve.clip(0, 255).round().astype(np.uint8)
        self._blur_sigma_px = rng.uniform(0.5, 0.9)
        self._noise_sigma = rng.uniform(2, 4)
        self._noise = np.zeros((0, 0, 3), np.int8)

    def apply_scene_changes(self, rgb: np.ndarray, west: float, north: float, resolution_m: float) -> np.ndarray:
        """Apply the changes that are fixed to the ground, and so are identical in every frame.

        `rgb` is a north-up window with its top left corner at (`west`, `north`) meters. It is modified in place.
        """
        height, width = rgb.shape[:2]
        corner, size_m = np.array([west, north]), np.array([width, -height]) * resolution_m
        if self._patch_probability and resolution_m < _CELL_SIDE_M / 10:
            corner_cells = np.floor([corner / _CELL_SIDE_M, (corner + size_m) / _CELL_SIDE_M]).astype(int)
            (left, top), (right, bottom) = corner_cells
            for cell_x, cell_y in product(range(left, right + 1), range(bottom, top + 1)):
                self._draw_patch(rgb, cell_x, cell_y, corner, resolution_m)
        fractions = (np.arange(_ILLUMINATION_GRID_SIZE) + 0.5) / _ILLUMINATION_GRID_SIZE
        illumination = 1 + 0.09 * self._cloud_shadows(corner + np.stack(np.meshgrid(fractions, fractions), -1) * size_m)
        gain = cv2.resize(cv2.merge([np.round(128 * illumination).astype(np.uint8)] * 3), (width, height))
        return cv2.multiply(rgb, gain, scale=1 / 128)

    def _draw_patch(self, rgb: np.ndarray, cell_x: int, cell_y: int, corner: np.ndarray, resolution_m: float) -> None:
        """Draw the cell's changed patch, if it has one: a rectangle with a shadow, like a new yard or roof."""
        rng = np.random.default_rng([self._seed, 5, cell_x % (1 << 32), cell_y % (1 << 32)])
        if rng.random() >= self._patch_probability:
            return
        center = (np.array([cell_x, cell_y]) + rng.uniform(0.42, 0.58, 2)) * _CELL_SIDE_M
        outline = center + cv2.boxPoints(((0, 0), rng.uniform(13, 27, 2).tolist(), rng.uniform(0, 180)))
        color = rng.choice(_PATCH_COLORS) * rng.uniform(0.8, 1.15)
        for points, brightness in ((outline + rng.uniform(-1.5, 1.5, 2), 0.35), (outline, 1.0)):
            pixels = np.round(((points - corner) / (resolution_m, -resolution_m) - 0.5) * 16).astype(np.int32)
            cv2.fillConvexPoly(rgb, pixels, (color * brightness).tolist(), cv2.LINE_AA, 4)

    def apply_camera_effects(self, rgb: np.ndarray) -> np.ndarray:
        """Apply color response, lens blur and sensor noise. Each call draws a new exposure and noise offset."""
        height, width = rgb.shape[:2]
        if self._noise.shape[:2] != (height + 64, width + 64):
            self._noise = self._rng.normal(0, self._noise_sigma, (height + 64, width + 64, 3)).round().astype(np.int8)
        rgb = cv2.LUT(cv2.transform(rgb, self._color_matrix * self._rng.normal(1, 0.015)), self._tone_curve)
        top, left = self._rng.integers(64, size=2)
        noise = self._noise[top : top + height, left : left + width]
        return cv2.add(cv2.GaussianBlur(rgb, (5, 5), self._blur_sigma_px), noise, dtype=cv2.CV_8U)
