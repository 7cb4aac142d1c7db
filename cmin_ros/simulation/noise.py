"""Seeded noise functions whose values depend only on the sampled position or time."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

_TABLE_SIDE_PX = 512
_BLOB_SIZE_PX = 4  # approximate correlation length of the table


class SmoothNoise:
    """A sum of random plane waves within an octave of `wavelength`, with mean 0 and standard deviation 1."""

    def __init__(self, rng: np.random.Generator, wavelength: float, dimensions: int = 2, wave_count: int = 8) -> None:
        directions = rng.normal(size=(dimensions, wave_count))
        wavelengths = wavelength * 2 ** rng.uniform(-1, 1, wave_count)
        self._wave_vectors = 2 * np.pi * directions / np.linalg.norm(directions, axis=0) / wavelengths
        self._phases = rng.uniform(0, 2 * np.pi, wave_count)

    def __call__(self, points: ArrayLike) -> np.ndarray:
        """Evaluate the noise at `points` of shape (..., dimensions), and return shape (...)."""
        waves = np.sin(np.asarray(points) @ self._wave_vectors + self._phases)
        return waves.sum(axis=-1) * np.sqrt(2 / len(self._phases))


class NoiseTexture:
    """Multi-scale 2D noise with a standard deviation of about 1.

    Each scale samples one periodic table at its own rotation, so that the sum does not repeat.
    """

    def __init__(self, rng: np.random.Generator, *scales_px: float) -> None:
        white_noise = np.tile(rng.standard_normal((_TABLE_SIDE_PX, _TABLE_SIDE_PX), np.float32), (2, 2))
        middle = slice(_TABLE_SIDE_PX // 2, 3 * _TABLE_SIDE_PX // 2)  # of a blurred 2x2 tiling, so it is periodic
        table = cv2.GaussianBlur(white_noise, (0, 0), _BLOB_SIZE_PX / 3)[middle, middle]
        self._table = table / np.float32(table.std() * np.sqrt(len(scales_px)))
        self._transforms = [
            cv2.getRotationMatrix2D(
                rng.uniform(0, _TABLE_SIDE_PX, 2).tolist(), rng.uniform(0, 360), _BLOB_SIZE_PX / scale
            )
            for scale in scales_px
        ]

    def __call__(self, left: int, top: int, width: int, height: int) -> np.ndarray:
        """Return the (height, width) float32 noise of a pixel window."""
        noise = np.zeros((height, width), np.float32)
        corners = np.array([[x, y, 1] for y in (top, top + height) for x in (left, left + width)])
        for transform in self._transforms:
            table_corners = corners @ transform.T
            low = np.floor(table_corners.min(axis=0)).astype(int)
            high = np.ceil(table_corners.max(axis=0)).astype(int) + 2
            rows = self._table.take(range(low[1], high[1]), axis=0, mode="wrap")
            crop = rows.take(range(low[0], high[0]), axis=1, mode="wrap")
            to_crop = np.column_stack([transform[:, :2], table_corners[0] - low])
            noise += cv2.warpAffine(crop, to_crop, (width, height), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        return noise
