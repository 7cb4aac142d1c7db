"""Block-wise rendering of a landscape layout as an aerial image of one acquisition."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import cv2
import numpy as np

from cmin_ros.simulation.landscape.layout import Box, LandscapeLayout, Parcel, Polyline
from cmin_ros.simulation.noise import NoiseTexture, SmoothNoise

Color = tuple[int, int, int]
Shape = TypeVar("Shape", Parcel, Polyline, Box)

_LAND_COLORS: dict[str, list[Color]] = {
    "crop": [
        (84, 108, 66), (70, 96, 62), (104, 122, 74), (124, 132, 84), (164, 152, 112),
        (178, 164, 130), (138, 118, 96), (116, 100, 86), (150, 134, 110),
    ],
    "grass": [(96, 116, 72), (108, 122, 80), (88, 108, 70), (124, 128, 88)],
    "wood": [(56, 68, 48), (68, 74, 54)],
    "garden": [(94, 112, 72), (106, 118, 80), (84, 102, 68), (122, 124, 90), (132, 126, 102)],
    "paving": [(158, 155, 148), (134, 133, 131), (174, 166, 150), (114, 114, 116)],
}  # fmt: skip
_ROOF_COLORS: list[Color] = [
    (160, 104, 84), (140, 92, 78), (176, 126, 100), (104, 104, 108), (82, 84, 90), (132, 130, 128),
    (122, 108, 98), (178, 178, 176), (214, 213, 208), (152, 150, 146), (102, 122, 142),
]  # fmt: skip
_CAR_COLORS: list[Color] = [(228, 228, 228), (180, 182, 186), (44, 46, 52), (150, 50, 46), (56, 76, 122)]
_SOIL_COLOR = np.array([146, 132, 104], np.float32)
_SHADOW_GAIN = (0.42, 0.47, 0.56)  # of red, green and blue, under diffuse skylight only
_MARGIN_PX = 8  # rendered around a block, so that blurring leaves no seam
_MAX_OVERHANG_M = 25.0  # maximum extent of a shadow or road verge beyond its object
_CROWN_VARIANT_COUNT = 12


@dataclass(frozen=True)
class _Season:
    shadow: tuple[float, float]  # offset right and down, per meter of height
    foliage: Color
    water: Color
    dryness: float
    gain: tuple[float, float, float]
    haze: float


_SEASONS = (
    _Season((-0.38, -0.5), (60, 84, 52), (62, 84, 84), 0.0, (0.93, 0.95, 0.93), 12),
    _Season((0.62, -0.42), (76, 88, 50), (92, 96, 80), 0.2, (1.1, 1.06, 0.98), -4),
)


class _SpatialIndex(Generic[Shape]):
    """Shapes indexed by their bounding boxes."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        self._shapes: Sequence[Shape] = shapes
        self._bounds = np.array([[shape.points.min(0), shape.points.max(0)] for shape in shapes]).reshape(-1, 2, 2)

    def find_intersecting(self, low: np.ndarray, high: np.ndarray) -> list[Shape]:
        intersects = ((self._bounds[:, 0] < high) & (self._bounds[:, 1] > low)).all(axis=1)
        return [self._shapes[index] for index in np.flatnonzero(intersects).tolist()]


class _Canvas:
    """A block of pixels, with drawing operations in the layout's coordinates."""

    def __init__(self, left: int, top: int, width: int, height: int, resolution_m: float) -> None:
        self.window, self.resolution_m, self.corner = (left, top, width, height), resolution_m, np.array([left, top])
        self.rgb: np.ndarray = np.full((height, width, 3), _LAND_COLORS["grass"][0], np.uint8)
        self.shadow = np.zeros((height, width), np.uint8)

    def to_fixed_point(self, points: np.ndarray) -> np.ndarray:
        """Convert meters to OpenCV's fixed-point pixel coordinates, with four fractional bits."""
        return (np.round(points * (16 / self.resolution_m)) - 16 * self.corner).astype(np.int32)

    def fill_polygon(self, image: np.ndarray, points: np.ndarray, color: np.ndarray | Sequence[float]) -> None:
        cv2.fillConvexPoly(image, self.to_fixed_point(points), list(map(float, color)), cv2.LINE_AA, 4)

    def draw_polyline(self, points: np.ndarray, width_m: float, color: np.ndarray | Sequence[float]) -> None:
        thickness = max(1, round(width_m / self.resolution_m))
        cv2.polylines(
            self.rgb, [self.to_fixed_point(points)], False, list(map(float, color)), thickness, cv2.LINE_AA, 4
        )

    def clip_rectangle(
        self, x: int, y: int, width: int, height: int
    ) -> tuple[tuple[slice, slice], tuple[slice, slice]]:
        """Intersect a pixel rectangle with the canvas, and return slices of the canvas and of the rectangle."""
        left, top = max(x, 0), max(y, 0)
        right, bottom = max(left, min(x + width, self.window[2])), max(top, min(y + height, self.window[3]))
        return np.s_[top:bottom, left:right], np.s_[top - y : bottom - y, left - x : right - x]


class LandscapeRenderer:
    """Render acquisition 0 or 1. They differ in sun angle, color, crops, cars, and some buildings and trees."""

    def __init__(self, layout: LandscapeLayout, seed: int, acquisition_index: int, resolution_m: float) -> None:
        self._seed, self._acquisition_index, self._resolution_m = seed, acquisition_index, resolution_m
        self._season = _SEASONS[acquisition_index]
        self._parcels = _SpatialIndex(layout.parcels)
        self._roads, self._rivers = _SpatialIndex(layout.roads), _SpatialIndex(layout.rivers)
        self._boxes = _SpatialIndex([box for box in layout.boxes if box.is_present[acquisition_index]])
        static_rng, seasonal_rng = np.random.default_rng([seed, 1]), np.random.default_rng([seed, 2, acquisition_index])
        self._soil_texture = NoiseTexture(static_rng, 45 / resolution_m, 14 / resolution_m, 4.5 / resolution_m)
        self._growth_texture = NoiseTexture(seasonal_rng, 22 / resolution_m, 2 / resolution_m)
        self._grain_texture = NoiseTexture(seasonal_rng, 0.8 / resolution_m)
        self._crown_cache: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}

        count = len(layout.trees)
        is_removed = (seasonal_rng.random(count) < 0.05) | (SmoothNoise(seasonal_rng, 130)(layout.trees[:, :2]) > 1.9)
        tints = static_rng.normal(1, 0.13, (count, 1)) + static_rng.normal(0, 0.06, (count, 1)) * (1.6, 0.5, 0)
        colors = self._season.foliage * (tints + seasonal_rng.normal(0, 0.05, (count, 1)) * (1.6, 0.7, 0))
        variants = static_rng.integers(_CROWN_VARIANT_COUNT, size=count)
        self._trees = np.column_stack([layout.trees, variants, colors])[~is_removed]  # x, y, radius, variant, RGB

    def render_block(self, left: int, top: int, width: int, height: int) -> np.ndarray:
        """Return the (height, width, 3) uint8 RGB image of a pixel window."""
        canvas = _Canvas(
            left - _MARGIN_PX, top - _MARGIN_PX, width + 2 * _MARGIN_PX, height + 2 * _MARGIN_PX, self._resolution_m
        )
        low = canvas.corner * self._resolution_m - _MAX_OVERHANG_M
        high = (canvas.corner + canvas.window[2:]) * self._resolution_m + _MAX_OVERHANG_M
        soil, growth = self._soil_texture(*canvas.window), self._growth_texture(*canvas.window)
        for parcel in self._parcels.find_intersecting(low, high):
            self._draw_parcel(canvas, parcel, soil, growth)
        for river in self._rivers.find_intersecting(low, high):
            for width_m, color in (
                (river.width + 9, (78, 94, 62)),  # vegetation
                (river.width + 2, (126, 120, 98)),  # bank
                (river.width, np.multiply(self._season.water, 1.12).tolist()),  # shallow water
                (river.width * 0.7, self._season.water),
            ):
                canvas.draw_polyline(river.points, width_m, color)
        self._draw_roads(canvas, self._roads.find_intersecting(low, high))

        boxes = self._boxes.find_intersecting(low, high)
        trees = self._trees[((self._trees[:, :2] > low) & (self._trees[:, :2] < high)).all(axis=1)]
        self._draw_shadows(canvas, boxes, trees)
        for box in boxes:
            self._draw_box(canvas, box)
        for tree in trees:
            brightness, alpha, canvas_slices = self._project_crown(canvas, tree, 0)
            background = canvas.rgb[canvas_slices]
            background[:] = (
                background + (np.minimum(brightness * tree[4:].astype(np.float32), 255) - background) * alpha
            )

        grain = 1 + 0.045 * self._grain_texture(*canvas.window) + 0.02 * growth
        rgb = cv2.GaussianBlur(cv2.multiply(canvas.rgb, cv2.merge([grain] * 3), dtype=cv2.CV_8U), (3, 3), 0.55)
        rgb = cv2.transform(rgb, np.column_stack([np.diag(self._season.gain), [self._season.haze] * 3]))
        return rgb[_MARGIN_PX:-_MARGIN_PX, _MARGIN_PX:-_MARGIN_PX]

    def _draw_parcel(self, canvas: _Canvas, parcel: Parcel, soil: np.ndarray, growth: np.ndarray) -> None:
        outline = canvas.to_fixed_point(parcel.points)
        corner = outline.min(axis=0) // 16 - 1
        width, height = outline.max(axis=0) // 16 + 3 - corner
        canvas_slices, local_slices = canvas.clip_rectangle(corner[0], corner[1], width, height)
        if not canvas.shadow[canvas_slices].size:
            return
        is_crop = parcel.land_use == "crop"
        rng = np.random.default_rng([parcel.seed, self._acquisition_index if is_crop else 0])
        palette = _LAND_COLORS[parcel.land_use]
        color = np.array(palette[rng.integers(len(palette))], np.float32) * np.float32(rng.normal(1, 0.05))
        soil_fraction = (
            soil[canvas_slices] * rng.uniform(0.06, 0.2)
            + growth[canvas_slices] * rng.uniform(0.04, 0.13)
            + self._season.dryness
        )
        brightness = 1 + soil[canvas_slices] * rng.uniform(0.01, 0.04)
        if is_crop or parcel.land_use == "grass":
            y, x = (np.arange(part.start, part.stop, dtype=np.float32) * self._resolution_m for part in local_slices)
            cross_row_m = x * float(-parcel.direction[1]) + y[:, None] * float(parcel.direction[0])
            brightness += self._render_crop_rows(rng, cross_row_m, 1.0 if is_crop else 0.35)
        patch = cv2.merge(
            [
                (channel + soil_fraction * (soil_channel - channel)) * brightness
                for channel, soil_channel in zip(color, _SOIL_COLOR, strict=True)
            ]
        )
        mask = np.zeros((height, width), np.uint8)
        cv2.fillPoly(mask, [outline - 16 * corner], [255], cv2.LINE_8, 4)
        cv2.copyTo(cv2.convertScaleAbs(patch), mask[local_slices], canvas.rgb[canvas_slices])
        if is_crop:
            canvas.draw_polyline(np.vstack([parcel.points, parcel.points[:1]]), rng.uniform(0.6, 2), (104, 112, 78))

    @staticmethod
    def _render_crop_rows(rng: np.random.Generator, cross_row_m: np.ndarray, amplitude: float) -> np.ndarray:
        """Return the brightness offset of crop rows, machine passes and wheel tracks at each cross-row distance."""
        offsets_m = np.arange(-400, 400, 0.2)
        profile = rng.uniform(0, 0.05) * np.sin(2 * np.pi * offsets_m / rng.uniform(1.5, 3.5))
        profile += rng.uniform(0.01, 0.035) * np.interp(
            offsets_m, offsets_m[::12], rng.normal(size=len(offsets_m[::12]))
        )
        profile += rng.normal(0, 0.07) * (np.abs(np.abs(offsets_m % rng.uniform(12, 24) - 2) - 0.9) < 0.35)
        return (amplitude * profile).astype(np.float32).take(((cross_row_m + 400) * 5).astype(np.intp), mode="wrap")

    def _draw_roads(self, canvas: _Canvas, roads: list[Polyline]) -> None:
        for road in roads:
            canvas.draw_polyline(road.points, road.width + 2, (138, 136, 112))
        for road in sorted(roads, key=lambda road: road.width):
            tone = np.random.default_rng(road.seed).uniform(0.85, 1.2)
            color = (168, 156, 134) if road.width < 4.2 else (134, 134, 134)
            canvas.draw_polyline(road.points, road.width, np.multiply(color, tone))
            for start, end in zip(road.points[::2], road.points[1::2], strict=False) if road.width > 6 else []:
                canvas.draw_polyline(np.array([start, (start + end) / 2]), 0.2, (188, 188, 184))

    def _draw_shadows(self, canvas: _Canvas, boxes: list[Box], trees: np.ndarray) -> None:
        for box in boxes:
            swept_points = np.vstack([box.points, box.points + np.multiply(self._season.shadow, box.height)])
            canvas.fill_polygon(
                canvas.shadow, cv2.convexHull(swept_points.astype(np.float32)).reshape(-1, 2).astype(float), [255]
            )
        for tree in trees:
            for height in (0.7 * tree[2], 1.6 * tree[2]):
                _, alpha, canvas_slices = self._project_crown(canvas, tree, height)
                np.maximum(
                    canvas.shadow[canvas_slices],
                    (alpha[..., 0] * 240).astype(np.uint8),
                    out=canvas.shadow[canvas_slices],
                )
        shade = cv2.GaussianBlur(canvas.shadow, (3, 3), 0.7)
        shadow_gain = cv2.merge([cv2.convertScaleAbs(shade, alpha=gain - 1, beta=255) for gain in _SHADOW_GAIN])
        canvas.rgb = cv2.multiply(canvas.rgb, shadow_gain, scale=1 / 255)

    def _draw_box(self, canvas: _Canvas, box: Box) -> None:
        rng = np.random.default_rng(box.seed)
        palette = _CAR_COLORS if box.kind == "car" else _ROOF_COLORS
        color = np.multiply(palette[rng.integers(len(palette))], rng.normal(1, 0.06))
        a, b, c, d = box.points
        center = (a + c) / 2
        canvas.fill_polygon(canvas.rgb, box.points, color * (1 if box.kind == "car" else 0.85))
        if box.kind in ("flat", "car"):
            canvas.fill_polygon(
                canvas.rgb, center + (box.points - center) * (0.3 if box.kind == "car" else 0.85), color
            )
        else:
            inset = (b - a) * (0.45 * np.linalg.norm(d - a) / np.linalg.norm(b - a) if box.kind == "hip" else 0)
            start, end = (a + d) / 2 + inset, (b + c) / 2 - inset
            faces = [[d, a, start], [b, c, end]] if box.kind == "hip" else []
            for face in [*faces, [a, b, end, start], [c, d, start, end]]:
                outward = (face[0] + face[1]) / 2 - center
                away_from_sun = outward @ self._season.shadow / np.linalg.norm(outward)
                canvas.fill_polygon(canvas.rgb, np.array(face), color * (1 - 0.33 * away_from_sun))
        for _ in range(0 if box.kind == "car" else rng.integers(4)):  # chimneys, vents and skylights
            fixture_center = a + (b - a) * rng.uniform(0.15, 0.85) + (d - a) * rng.uniform(0.2, 0.8)
            canvas.fill_polygon(
                canvas.rgb, fixture_center + (box.points - center) * 0.07, color * rng.choice([0.55, 1.3])
            )

    def _project_crown(
        self, canvas: _Canvas, tree: np.ndarray, height: float
    ) -> tuple[np.ndarray, np.ndarray, tuple[slice, slice]]:
        """Return a crown's brightness, opacity and canvas slices, displaced like a shadow cast from `height` meters."""
        key = (max(2, round(1.25 * tree[2] / self._resolution_m)), int(tree[3]))
        if key not in self._crown_cache:
            self._crown_cache[key] = self._make_crown(*key)
        brightness, alpha = self._crown_cache[key]
        right, down = self._season.shadow
        x = round((tree[0] + right * height) / self._resolution_m) - key[0] - canvas.window[0]
        y = round((tree[1] + down * height) / self._resolution_m) - key[0] - canvas.window[1]
        canvas_slices, local_slices = canvas.clip_rectangle(x, y, len(brightness), len(brightness))
        return brightness[local_slices], alpha[local_slices], canvas_slices

    def _make_crown(self, half_size_px: int, variant: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the brightness and opacity of a tree crown, modeled as a sunlit union of spheres."""
        rng = np.random.default_rng([self._seed, 3, half_size_px, variant])
        y, x = np.mgrid[-half_size_px : half_size_px + 1, -half_size_px : half_size_px + 1] / half_size_px
        count = 6 + half_size_px
        distance, angle = 0.62 * np.sqrt(rng.random((count, 1, 1))), rng.uniform(0, 2 * np.pi, (count, 1, 1))
        radius = rng.uniform(0.24, 0.4, (count, 1, 1))
        squared_height = radius**2 - (x - distance * np.cos(angle)) ** 2 - (y - distance * np.sin(angle)) ** 2
        surface = np.where(squared_height > 0, np.sqrt(squared_height.clip(0)) + 0.62 - distance, 0).max(axis=0)
        down, right = np.gradient(surface * half_size_px)
        shading = np.tanh(0.8 * (right * self._season.shadow[0] + down * self._season.shadow[1]))
        brightness = (0.72 + 0.5 * surface + 0.36 * shading + rng.normal(0, 0.08, surface.shape)).clip(0.25)
        alpha = cv2.GaussianBlur((surface > 0).astype(np.float32), (3, 3), 0.5).clip(0, 1)
        return brightness.astype(np.float32)[..., None], alpha[..., None]
