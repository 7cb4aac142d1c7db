"""The positions, headings and heights over which an image is searched."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cmin_ros.common.parallel import map_concurrently
from cmin_ros.geometry.attitude import replace_heading, rotate_about_vertical
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.position import CameraPose, EastNorth
from cmin_ros.geometry.rectify import Footprint
from cmin_ros.matching.coarse_search import COARSE_SEARCH, sample_interval, sample_rotation_scales
from cmin_ros.matching.map_features import VIEW_CANVAS_PX
from cmin_ros.matching.query_view import QueryView
from cmin_ros.model.encoder import Encoder

# Limits of the descriptors and of the calibration. All are chosen; changing one requires a new calibration.
DESCRIPTOR_POSE_TOLERANCE = 0.3  # radians, and log height; a larger error requires rectifying and encoding again
MIN_RADIUS_FOOTPRINTS = 0.5  # however small the prior's sigma is, since a match is scored against its competitors
CANDIDATE_RADIUS_FOOTPRINTS = 0.7  # of the search that verifies one candidate of a wide search
MAX_CALIBRATED_RADIUS_FOOTPRINTS = 1.1


@dataclass(frozen=True)
class SearchRegion:
    """The set of camera poses to search. Ranges and radii are half-widths."""

    local_frame: LocalFrame
    center: EastNorth  # expected point under the camera
    footprint: Footprint  # with the expected attitude
    height_m: float
    heading_range: float  # radians
    log_height_range: float
    radius_m: float = 0.0
    radius_limits_footprints: tuple[float, float] = (MAX_CALIBRATED_RADIUS_FOOTPRINTS, MAX_CALIBRATED_RADIUS_FOOTPRINTS)

    def compute_radius_m(self, height_m: float) -> float:
        """Return `radius_m`, clamped to `radius_limits_footprints` for a camera at `height_m`."""
        minimum, maximum = self.radius_limits_footprints
        footprint_size_m = self.footprint.size * height_m
        return min(max(self.radius_m, minimum * footprint_size_m), maximum * footprint_size_m)

    @property
    def is_wide(self) -> bool:
        """Whether the region exceeds one calibrated window, or the headings and heights that one view covers."""
        max_radius_m = MAX_CALIBRATED_RADIUS_FOOTPRINTS * self.footprint.size * self.height_m * 1.001
        pose_range = max(self.heading_range, self.log_height_range)
        return self.compute_radius_m(self.height_m) > max_radius_m or pose_range > DESCRIPTOR_POSE_TOLERANCE

    def narrow_to_pose(self, pose: CameraPose, local_frame: LocalFrame | None = None) -> "SearchRegion":
        """Return the small region that verifies one candidate pose, which is in `local_frame` if that is given."""
        return SearchRegion(
            local_frame or self.local_frame,
            pose.position,
            Footprint(self.footprint.image, replace_heading(self.footprint.attitude, pose.heading)),
            pose.height_m,
            heading_range=COARSE_SEARCH.rotation_scale_step,
            log_height_range=COARSE_SEARCH.rotation_scale_step,
            radius_limits_footprints=(CANDIDATE_RADIUS_FOOTPRINTS, CANDIDATE_RADIUS_FOOTPRINTS),
        )


class ViewSpec(NamedTuple):
    """The arguments of `QueryView.from_footprint`."""

    footprint: Footprint
    height_m: float
    resolution_m: float
    side_px: int = VIEW_CANVAS_PX

    @property
    def encoding_key(self) -> tuple[Footprint, float, int]:
        """Equal for the views that have the same pixels."""
        return self.footprint, round(math.log(self.resolution_m / self.height_m), 6), self.side_px


class PoseGrid:
    """The headings and heights at which an image must be rectified to cover a wide search.

    Attributes:
        poses: A footprint and a height in meters for each grid point.
        rotation_scales: The factors that cover the space between grid points.
    """

    def __init__(self, encoder: Encoder, search: SearchRegion, log_height_step: float) -> None:
        self._encoder = encoder
        self._views: dict[tuple[Footprint, float, int], QueryView] = {}
        angles = sample_interval(search.heading_range, 2 * DESCRIPTOR_POSE_TOLERANCE)
        step_count = math.ceil(max(search.log_height_range - DESCRIPTOR_POSE_TOLERANCE, 0) / log_height_step)
        heights_m = search.height_m * np.exp(log_height_step * np.arange(-step_count, step_count + 1))
        image, attitude = search.footprint.image, search.footprint.attitude
        footprints = [Footprint(image, rotate_about_vertical(attitude, angle)) for angle in angles]
        self.poses = [(footprint, float(height_m)) for footprint in footprints for height_m in heights_m]
        self.rotation_scales = sample_rotation_scales(
            search.heading_range / len(angles), log_height_step / 2 if step_count else search.log_height_range
        )

    def encode_views(self, specs: Sequence[ViewSpec]) -> list[QueryView]:
        """Return a view for each of `specs`. Those with equal `resolution_m / height_m` share one encoding."""
        missing = {spec.encoding_key: spec for spec in specs if spec.encoding_key not in self._views}
        encoded = map_concurrently(lambda spec: QueryView.from_footprint(self._encoder, *spec), list(missing.values()))
        self._views.update(zip(missing, encoded, strict=True))
        return [_rescale_view(self._views[spec.encoding_key], spec) for spec in specs]


def _rescale_view(view: QueryView, spec: ViewSpec) -> QueryView:
    center = view.ortho_image.center * spec.height_m / view.height_m
    ortho_image = replace(view.ortho_image, resolution_m=spec.resolution_m, center=center)
    return replace(view, height_m=spec.height_m, ortho_image=ortho_image)


def count_calibrated_windows(area_m2: float, footprint_size_m: float) -> float:
    """Return an area of the map in units of the search window that the confidence model is calibrated for."""
    return area_m2 / ((2 * MAX_CALIBRATED_RADIUS_FOOTPRINTS + 1) * footprint_size_m) ** 2
