"""The vector layout of a synthetic landscape: parcels, roads, rivers, buildings and trees.

Coordinates are meters right of and down from the top left corner. The order of the random draws defines the landscape
of each seed, which tests and training depend on.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import cv2
import numpy as np
from scipy.spatial import KDTree

from cmin_ros.simulation.noise import SmoothNoise

LandUse = Literal["crop", "grass", "wood", "garden", "paving"]

_MARGIN_M = 60.0  # by which the layout extends beyond the image
_RIVER_SPACING_M = 1600.0
_BOTH_ACQUISITIONS = (True, True)


@dataclass(frozen=True)
class Parcel:
    """A polygon with one land use."""

    points: np.ndarray
    land_use: LandUse
    direction: np.ndarray  # unit vector along its crop rows
    seed: int


@dataclass(frozen=True)
class Polyline:
    """The centerline of a road or a river."""

    points: np.ndarray
    width: float
    seed: int


@dataclass(frozen=True)
class Box:
    """A building wing or a car. Its long axis runs from its first corner to its second."""

    points: np.ndarray
    kind: Literal["gable", "hip", "flat", "car"]
    height: float
    seed: int  # equal for all wings of one building
    is_present: tuple[bool, bool]  # in each acquisition


def _make_rectangle(center: np.ndarray, direction: np.ndarray, length: float, width: float) -> np.ndarray:
    axes = np.array([direction * length, _get_normal(direction) * width]) / 2
    return center + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ axes


def _get_normal(direction: np.ndarray) -> np.ndarray:
    return np.array([-direction[1], direction[0]])


def _sample_segment(start: np.ndarray, end: np.ndarray, step: float) -> np.ndarray:
    return np.linspace(start, end, int(np.linalg.norm(end - start) / step) + 2)


def _list_edges(polygon: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    return list(pairwise([*polygon, polygon[0]]))


def _split_polygon(
    polygon: np.ndarray, point: np.ndarray, normal: np.ndarray
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Split a convex polygon by the line through `point`, and return both parts and the intersection points."""
    sides: tuple[list[np.ndarray], list[np.ndarray]] = ([], [])
    ends = []
    for start, end in _list_edges(polygon):
        start_distance, end_distance = (start - point) @ normal, (end - point) @ normal
        sides[int(start_distance > 0)].append(start)
        if (start_distance > 0) != (end_distance > 0):
            ends.append(start + (end - start) * start_distance / (start_distance - end_distance))
            for side in sides:
                side.append(ends[-1])
    return [np.array(side) for side in sides], ends


class LandscapeLayout:
    """A recursive subdivision of the area, by roads and then by hedges, distorted by a smooth displacement field."""

    def __init__(self, width_m: float, height_m: float, seed: int) -> None:
        self.parcels: list[Parcel] = []
        self.roads: list[Polyline] = []
        self.rivers: list[Polyline] = []
        self.boxes: list[Box] = []
        self._rng = rng = np.random.default_rng([seed, 0])
        self._warp_fields = (SmoothNoise(rng, 520), SmoothNoise(rng, 520))
        self._urban_density = SmoothNoise(rng, 750)
        self._tree_batches: list[np.ndarray] = []
        size = np.array([width_m, height_m])
        self._add_rivers(size)
        self._river_index = KDTree(np.vstack([river.points for river in self.rivers]))
        self._subdivide_polygon(_make_rectangle(size / 2, np.array([1.0, 0]), *(size + 2 * _MARGIN_M)), is_root=True)
        self.trees = self._remove_obstructed_trees()  # (n, 3): x, y, radius

    def _draw_seed(self) -> int:
        return int(self._rng.integers(1 << 62))

    def _warp_points(self, points: np.ndarray) -> np.ndarray:
        return points + 9 * np.stack([field(points) for field in self._warp_fields], axis=-1)

    def _add_rivers(self, size: np.ndarray) -> None:
        x = np.arange(-_MARGIN_M, size[0] + _MARGIN_M, 3.0)[:, None]
        count = max(1, round(size[1] / _RIVER_SPACING_M))
        for index in range(count):
            y = (index + self._rng.uniform(0.25, 0.75)) * size[1] / count + 65 * SmoothNoise(self._rng, 1100, 1)(x)
            points = self._warp_points(np.column_stack([x, y + 11 * SmoothNoise(self._rng, 230, 1)(x)]))
            self.rivers.append(Polyline(points, self._rng.uniform(11, 17), self._draw_seed()))
            bank_points = np.repeat(points, 2, axis=0) + self._rng.normal(0, 11, (2 * len(points), 2))
            self._add_trees(bank_points[SmoothNoise(self._rng, 120)(bank_points) > -0.5], 2, 5.5)

    def _subdivide_polygon(self, polygon: np.ndarray, is_root: bool = False) -> None:
        """Split `polygon` recursively until its parts are small enough to be blocks."""
        corners = cv2.boxPoints(cv2.minAreaRect(polygon.astype(np.float32))).astype(float)
        short_side, long_side = sorted(np.diff(corners[:3], axis=0), key=lambda side: side @ side)
        length, width = float(np.linalg.norm(long_side)), float(np.linalg.norm(short_side))
        direction, center = long_side / length, corners.mean(axis=0)
        is_urban = self._urban_density(center) + self._rng.normal(0, 0.25) > 0.15
        if length < (self._rng.uniform(90, 150) if is_urban else self._rng.uniform(75, 170)):
            (self._add_urban_block if is_urban and width > 30 else self._add_rural_block)(polygon, direction)
            return
        angle = self._rng.normal(0, 0.3 if length > 500 else 0.06)
        normal = direction * np.cos(angle) + _get_normal(direction) * np.sin(angle)
        if not is_urban and 70 < width < 130 and self._rng.random() < 0.35:
            normal, long_side = _get_normal(normal), short_side
        parts, ends = _split_polygon(polygon, polygon.mean(axis=0) + long_side * self._rng.uniform(-0.13, 0.13), normal)
        if len(ends) != 2:
            self._add_rural_block(polygon, direction)
            return
        if is_root or is_urban or length > 270:
            self._add_road(ends[0], ends[1], self._rng.uniform(6.5, 9) if length > 550 else self._rng.uniform(3.5, 6))
        elif self._rng.random() < 0.6:
            hedge = self._warp_points(_sample_segment(ends[0], ends[1], 2.2))
            hedge = hedge[SmoothNoise(self._rng, 70)(hedge) > -0.8]
            self._add_trees(hedge + self._rng.normal(0, 0.5, hedge.shape), 1.3, 2.4)
            self._add_trees(hedge[self._rng.random(len(hedge)) < 0.12], 2.5, 6)
        for part in parts:
            self._subdivide_polygon(part)

    def _add_road(self, start: np.ndarray, end: np.ndarray, width: float) -> None:
        points = self._warp_points(_sample_segment(start, end, 6))
        self.roads.append(Polyline(points, width, self._draw_seed()))
        is_tree_lined = SmoothNoise(self._rng, 160)(points) > 0.7
        for point, step, has_tree in zip(points, np.diff(points, axis=0), is_tree_lined, strict=False):
            direction = step / np.linalg.norm(step)
            side = _get_normal(direction) * self._rng.choice([-1, 1])
            if self._rng.random() < 0.07:
                self._add_car(point + side * width / 4, direction)
            if has_tree:
                self._add_trees(point[None] + side * (width / 2 + self._rng.uniform(2.5, 5)), 2, 5)

    def _add_parcel(self, polygon: np.ndarray, land_use: LandUse, direction: np.ndarray) -> None:
        outline = np.vstack([_sample_segment(start, end, 15)[:-1] for start, end in _list_edges(polygon)])
        self.parcels.append(Parcel(self._warp_points(outline), land_use, direction, self._draw_seed()))

    def _sample_points(self, polygon: np.ndarray, count_per_hectare: float) -> np.ndarray:
        low, high = polygon.min(axis=0), polygon.max(axis=0)
        points = self._rng.uniform(low, high, (self._rng.poisson(np.prod(high - low) * count_per_hectare / 1e4), 2))
        return self._warp_points(points[_compute_signed_distance(polygon, points) > 0])

    def _add_rural_block(self, polygon: np.ndarray, direction: np.ndarray) -> None:
        kind = self._rng.choice(["crop", "grass", "wood", "orchard"], p=[0.56, 0.25, 0.12, 0.07])
        self._add_parcel(polygon, "crop" if kind == "crop" else "wood" if kind == "wood" else "grass", direction)
        if kind == "wood":
            points = self._sample_points(polygon, 260)
            self._add_trees(points[SmoothNoise(self._rng, 70)(points) > -1.1], 2.2, 6)
        elif kind == "orchard":
            steps = np.stack(np.meshgrid(np.arange(-90, 90, 5.5), np.arange(-90, 90, 7.5)), axis=-1).reshape(-1, 2)
            points = polygon.mean(axis=0) + steps @ np.array([direction, _get_normal(direction)])
            self._add_trees(
                self._warp_points(
                    points[(_compute_signed_distance(polygon, points) > 4) & (self._rng.random(len(points)) < 0.88)]
                ),
                1.3,
                2.5,
            )
        else:
            self._add_trees(self._sample_points(polygon, 12 if kind == "grass" else 0.7), 1.3, 6)
            if self._rng.random() < 0.3:
                self._add_houses_along_edges(polygon, _list_edges(polygon)[:1], 0.6)

    def _add_urban_block(self, polygon: np.ndarray, direction: np.ndarray) -> None:
        is_industrial = self._rng.random() < 0.13
        self._add_parcel(polygon, "paving" if is_industrial else "garden", direction)
        self._add_trees(self._sample_points(polygon, 8 if is_industrial else self._rng.uniform(25, 85)), 1.2, 5.5)
        self._add_houses_along_edges(
            polygon, _list_edges(polygon), self._rng.uniform(0.65, 1), 2.1 if is_industrial else 1
        )

    def _add_houses_along_edges(
        self, polygon: np.ndarray, edges: list[tuple[np.ndarray, np.ndarray]], occupancy: float, scale: float = 1
    ) -> None:
        occupied_discs: list[tuple[np.ndarray, float]] = []
        for start, end in edges:
            frontage = float(np.linalg.norm(end - start))
            direction, distance = (end - start) / max(frontage, 1e-6), 0.0
            while (distance := distance + self._rng.uniform(13, 24) * scale) < frontage:
                length, width = self._rng.uniform(9, 17) * scale, self._rng.uniform(6.5, 10) * scale
                setback, radius = self._rng.uniform(7, 14) + width / 2, 0.55 * length
                center = start + direction * distance + _get_normal(direction) * setback
                overlaps = any(
                    np.linalg.norm(center - other_center) < radius + other_radius
                    for other_center, other_radius in occupied_discs
                )
                if (
                    overlaps
                    or self._rng.random() > occupancy
                    or _compute_signed_distance(polygon, center[None])[0] < radius + 3
                ):
                    continue
                if self._river_index.query(self._warp_points(center))[0] > radius + 14:
                    occupied_discs.append((center, radius))
                    self._add_house(center, direction, length, width, setback)

    def _add_house(
        self, center: np.ndarray, direction: np.ndarray, length: float, width: float, setback: float
    ) -> None:
        rng, inward, seed = self._rng, _get_normal(direction), self._draw_seed()
        lot = _make_rectangle(
            center + inward * 3, direction, length + rng.uniform(4, 10), 2 * setback + rng.uniform(-4, 4)
        )
        self._add_parcel(lot, "garden", direction)
        driveway = center + direction * rng.uniform(-0.6, 0.6) * length - inward * setback / 2
        self._add_parcel(_make_rectangle(driveway, direction, rng.uniform(3, 7), setback), "paving", direction)
        if rng.random() < 0.5:
            self._add_car(self._warp_points(driveway - inward), inward)
        is_present = _BOTH_ACQUISITIONS if rng.random() < 0.9 else self._draw_single_acquisition()
        kind: Literal["gable", "hip", "flat"] = "flat" if rng.random() < 0.13 else "hip" if seed % 2 else "gable"
        height, center = rng.uniform(3.5, 8), self._warp_points(center)
        if rng.random() < 0.6:
            wing = center + direction * rng.uniform(-0.3, 0.3) * length + inward * rng.choice([-0.4, 0.5]) * width
            outline = _make_rectangle(wing, inward, width * rng.uniform(0.9, 1.3), width * rng.uniform(0.55, 0.85))
            self.boxes.append(Box(outline, kind, 0.8 * height, seed, is_present))
        self.boxes.append(Box(_make_rectangle(center, direction, length, width), kind, height, seed, is_present))
        if rng.random() < 0.5:
            shed = center + inward * (width / 2 + rng.uniform(5, 10)) + direction * rng.uniform(-6, 6)
            outline = _make_rectangle(shed, direction, rng.uniform(4, 8), rng.uniform(3, 4.5))
            self.boxes.append(Box(outline, "gable", 2.5, self._draw_seed(), _BOTH_ACQUISITIONS))

    def _draw_single_acquisition(self) -> tuple[bool, bool]:
        return (True, False) if self._rng.random() < 0.5 else (False, True)

    def _add_car(self, center: np.ndarray, direction: np.ndarray) -> None:
        self.boxes.append(
            Box(
                _make_rectangle(center, direction, 4.3, 1.7),
                "car",
                1.2,
                self._draw_seed(),
                self._draw_single_acquisition(),
            )
        )

    def _add_trees(self, points: np.ndarray, min_radius: float, max_radius: float) -> None:
        radii = min_radius + (max_radius - min_radius) * self._rng.random(len(points)) ** 1.5
        self._tree_batches.append(np.column_stack([points, radii]))

    def _remove_obstructed_trees(self) -> np.ndarray:
        """Return the trees that intersect no road, river or building, in order of increasing radius."""
        trees = np.vstack(self._tree_batches)
        discs = [
            np.column_stack([polyline.points, np.full(len(polyline.points), polyline.width / 2 + 1.5)])
            for polyline in self.roads + self.rivers
        ]
        discs += [np.r_[box.points.mean(0), np.linalg.norm(box.points[0] - box.points[2]) / 2] for box in self.boxes]
        obstacles = np.vstack(discs)
        distances, nearest = KDTree(obstacles[:, :2]).query(trees[:, :2], k=3)
        trees = trees[(distances > obstacles[nearest, 2]).all(axis=1)]
        return trees[np.argsort(trees[:, 2], kind="stable")]


def _compute_signed_distance(polygon: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the distance of each point to the nearest edge line of a convex polygon, positive inside."""
    sides = np.roll(polygon, -1, axis=0) - polygon
    inward = sides[:, ::-1] * (-1, 1) / np.maximum(np.linalg.norm(sides, axis=1, keepdims=True), 1e-9)
    return (points @ inward.T - (polygon * inward).sum(axis=1)).min(axis=1)
