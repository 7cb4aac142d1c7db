"""The localization pipeline that the localizer node, `cmin track` and the benchmarks all run."""

import math
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cmin_ros.errors import InputError
from cmin_ros.maps.imagery import Imagery
from cmin_ros.model.encoder import Encoder
from cmin_ros.pipeline.gnss_monitor import GnssConsistencyMonitor
from cmin_ros.pipeline.initialization import InitializationPolicy, InitialPositionSource
from cmin_ros.pipeline.settings import NodeSettings
from cmin_ros.sensors.frame import Frame
from cmin_ros.sensors.gnss import STATUS_FIX, InitialPosition
from cmin_ros.tracking.estimate import Estimate, FailureReason, PoseEstimate
from cmin_ros.tracking.tracker import Tracker
from cmin_ros.tracking.vertical_filter import VerticalEstimate, VerticalFilter

if TYPE_CHECKING:  # the localizer node does not load FAISS
    from cmin_ros.relocalization.lazy import LazyRelocalizer
    from cmin_ros.relocalization.relocalizer import Relocalizer

_RELOCALIZER_TIMEOUT_S = 10.0  # chosen: a relocalizer that is further behind the frames is considered absent


class LocalizationSession:
    """Run initialization, the tracker, the vertical filter, and the hand-over to and from the relocalizer.

    The relocalizer receives a frame only if `needs_relocalization` was true before that frame, and its result applies
    only to later frames. Pass `relocalizer` to run it in this thread. For a relocalizer in another process, forward
    `needs_relocalization` to it and pass its results to `add_relocalization_result`. The timing is the same either way.

    Call `process_frame` from one thread. Another thread may call the `set_*` and `add_*` methods meanwhile.

    Attributes:
        has_relocalizer: Set it while one exists in another process. The tracker then relies on it from the first frame
            of a loss, and for as long as it answers.

    Raises:
        InputError: `settings.start` is off the map.
    """

    def __init__(
        self,
        imagery: Imagery,
        encoder: Encoder,
        settings: NodeSettings,
        relocalizer: "Relocalizer | LazyRelocalizer | None" = None,
    ) -> None:
        self._imagery, self._relocalizer = imagery, relocalizer
        self._hypotheses: deque[tuple[PoseEstimate, float]] = deque(maxlen=2)  # one may belong to the next frame
        self.has_relocalizer = relocalizer is not None
        self._frame_time_s, self._relocalized_time_s = 0.0, math.inf  # of the latest frame that each has processed
        self.initialization = InitializationPolicy(settings.inputs.gnss_max_sigma_m)
        self.gnss_monitor = GnssConsistencyMonitor()
        self.latest_estimate: Estimate | None = None
        self.latest_vertical: VerticalEstimate | None = None  # None if `latest_estimate` has no position
        self.vertical_filter = VerticalFilter(settings.terrain, settings.output.ground_slope_sigma)
        if settings.start:
            self.set_initial_position(InitialPosition(*settings.start), "parameter")
        if relocalizer:
            relocalizer.reset(None, 0.0)
        self.tracker = Tracker(imagery, encoder, settings)

    @property
    def needs_relocalization(self) -> bool:
        """True if the latest frame has no position or, before the first frame, if there is no initial position.

        A frozen image shows a past position, so it is not relocalized.
        """
        if (estimate := self.latest_estimate) is None:
            return not self.initialization.source
        return estimate.position is None and estimate.failure is not FailureReason.FROZEN_IMAGE

    def set_initial_position(self, position: InitialPosition, source: InitialPositionSource) -> None:
        """Restart tracking from `position` at the next frame. Raise InputError if it is off the map."""
        if not self._imagery.covers(position.lat, position.lon):
            center = "{:.4f},{:.4f}".format(*self._imagery.parts[0].centre)
            raise InputError(
                f"The initial position {position.lat:.6f},{position.lon:.6f} is off the map, "
                f"which is centered at {center}. The order is latitude, longitude."
            )
        self.initialization.set_initial_position(position, source)

    def add_gnss_fix(self, fix: Any, now_s: float) -> None:
        """Pass a NavSatFix that arrived at `now_s` to the initialization policy and the consistency monitor."""
        if fix.status.status >= STATUS_FIX and (position := InitialPosition.from_nav_sat_fix(fix)):
            self.gnss_monitor.add_gnss_position(position)
            if self._imagery.covers(position.lat, position.lon):
                self.initialization.add_gnss_position(position, now_s)

    def add_relocalization_result(self, pose: PoseEstimate | None, time_s: float) -> None:
        """Record the relocalizer's result for the frame at `time_s`. The tracker verifies a pose on a later frame."""
        self._relocalized_time_s = time_s
        if pose:
            self._hypotheses.append((pose, time_s))

    def process_frame(
        self,
        frame: Frame,
        is_replay: bool = False,
        get_height_at: Callable[[float], float | None] = lambda time_s: None,
        has_newer_frame: Callable[[], bool] | None = None,
    ) -> Estimate:
        """Return the estimate for `frame`.

        Args:
            frame: The next camera frame.
            is_replay: If true, a backward jump in time restarts initialization. Pass false for a robot's own clock.
            get_height_at: Returns the height input at a time, for deriving the ground altitude from GNSS.
            has_newer_frame: See `Tracker.update`.

        Raises:
            BadFrame: `frame` is unusable. The session remains valid for the next frame.
        """
        was_relocalizing = self.needs_relocalization
        if is_replay:
            self.initialization.handle_replay_rewind(frame.time_s)
        if start := self.initialization.pop_initial_position(get_height_at):
            self.tracker.start(start.lat, start.lon, start.sigma_m, start.time_s)
        self._apply_hypotheses(frame.time_s)

        self.tracker.is_relocalizer_searching = (
            abs(self._frame_time_s - self._relocalized_time_s) < _RELOCALIZER_TIMEOUT_S
        )
        estimate, self._frame_time_s = self.tracker.update(frame, has_newer_frame), frame.time_s
        self.initialization.has_tracked |= estimate.position is not None
        self.gnss_monitor.compare_position(frame.time_s, estimate.position)
        self.latest_vertical = None
        if estimate.position is not None:
            self.latest_vertical = self.vertical_filter.process_pose(frame.time_s, estimate.position, frame.height_m)
        self.latest_estimate = estimate

        if self.has_relocalizer and estimate.position:
            self._relocalized_time_s = frame.time_s
        if self._relocalizer and estimate.position:
            self._relocalizer.reset(estimate.position, frame.time_s)
        elif self._relocalizer and was_relocalizing and (result := self._relocalizer.update(frame)):
            self.add_relocalization_result(result.position, frame.time_s)
        return estimate

    def replay_frame(self, record: Any, frame: Frame) -> Estimate:
        """Process the `frame` of a recording's `record`, after the record's `gnss_fixes` if it comes from a bag."""
        for fix, arrival_time_s in getattr(record, "gnss_fixes", ()):
            self.add_gnss_fix(fix, arrival_time_s)
        return self.process_frame(frame, is_replay=True)

    def close(self) -> None:
        """Close the tracker. The caller owns the imagery and the relocalizer."""
        self.tracker.close()

    def _apply_hypotheses(self, frame_time_s: float) -> None:
        """Pass those of earlier frames to the tracker. A remote relocalizer may finish the current frame first."""
        for _ in range(len(self._hypotheses)):
            pose, time_s = self._hypotheses.popleft()
            if time_s < frame_time_s:
                self.tracker.set_pose_hypothesis(pose, time_s)
            else:
                self._hypotheses.append((pose, time_s))
