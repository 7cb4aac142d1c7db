"""The output of the tracker."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from cmin_ros.geometry.local import compute_major_axis_sigma
from cmin_ros.geometry.position import LatLon
from cmin_ros.matching.heatmap import Heatmap

TrackingState = Literal["searching", "tracking", "coasting", "lost"]


class FailureReason(Enum):
    """Why a frame gave no fix. The values are messages for the user; test the member, not its text."""

    BLANK_IMAGE = "The image is blank: the lens is covered, the scene is dark, or the ground is hidden."
    FROZEN_IMAGE = "The image is static although the vehicle moves: the camera is frozen, or sees only the airframe."
    NO_INITIAL_POSITION = "There is no start position yet."
    NO_MAP_DATA = "The map has no data in the search region."
    MIRRORED = "The image matches the map better when flipped: the camera or the map may be mirrored."
    LOW_CONFIDENCE = "No map position matches the image with enough confidence."
    SEARCH_IN_PROGRESS = "A slow map search is still running."
    ODOMETRY_CONFLICT = "The map match and visual odometry disagree on the position."


class IntegrityAlert(Enum):
    """A residual test that failed. It widens the covariance or withholds the position."""

    ATTITUDE_MISMATCH = "The image's rotation disagrees with the attitude input."
    MOTION_DISCONTINUITY = "The image's motion disagrees with the vehicle's recent motion."
    VELOCITY_MISMATCH = "The velocity input disagrees with the image, and is not used."
    MAP_CONTRADICTION = "The map has data here, but has not matched since the last fix."
    COAST_SIGMA_LIMIT = "The position sigma exceeds tracking.max_coast_sigma_m, or max_dead_reckoning_sigma_m."
    COAST_TIME_LIMIT = "The last fix is older than tracking.max_coast_s."


@dataclass(frozen=True)
class PoseEstimate:
    """The position of the point under the camera, with the camera's attitude, height and velocity."""

    lat: float
    lon: float
    covariance: np.ndarray  # (2, 2) east and north, m², including the map's georeferencing error
    attitude: Rotation  # optical frame to east-north-up, corrected for the estimated compass and tilt errors
    heading_sigma: float  # radians
    height_m: float  # above the ground, measured from the scale of the match
    height_sigma_m: float
    velocity: np.ndarray | None = None  # (2,) east and north, m/s; None for a single frame
    velocity_covariance: np.ndarray | None = None
    terrain_offset_m: float = 0.0  # ground elevation above the height input's reference level; NaN if unknown

    @property
    def lat_lon(self) -> LatLon:
        return LatLon(self.lat, self.lon)


@dataclass(frozen=True)
class Estimate:
    """The result for one frame. It has a position if and only if the state is tracking or coasting."""

    state: TrackingState
    position: PoseEstimate | None = None
    reason: str = ""  # the message of `failure`, followed by its probable cause if one is known
    confidence: float = 0.0  # probability that the best match is correct, from its frame alone
    heatmap: Heatmap | None = None  # None if the frame was not matched with the map
    stage_ms: dict[str, float] = field(default_factory=dict)
    failure: FailureReason | None = None
    # The value of each failed test: a normalized innovation squared for the first three, then meters, meters, seconds.
    alerts: dict[IntegrityAlert, float] = field(default_factory=dict)

    @property
    def kind(self) -> Literal["fix", "coast", "none"]:
        """The value that a trajectory file records for this state."""
        return "none" if self.position is None else "fix" if self.state == "tracking" else "coast"

    def __str__(self) -> str:
        if self.position is None:
            return f"No fix. {self.reason}"
        sigma_m = compute_major_axis_sigma(self.position.covariance)
        return f"{self.kind} {self.position.lat:.7f},{self.position.lon:.7f} ± {sigma_m:.1f} m"
