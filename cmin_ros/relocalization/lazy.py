"""A relocalizer that opens its index, and imports FAISS, only at its first search."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from cmin_ros.errors import InputError
from cmin_ros.sensors.frame import Frame
from cmin_ros.tracking.estimate import PoseEstimate

if TYPE_CHECKING:
    from cmin_ros.relocalization.relocalizer import RelocalizationResult, Relocalizer

_log = logging.getLogger(__name__)


class LazyRelocalizer:
    """Call `create_relocalizer` at the first `update`. If it raises InputError, warn once and never find a position."""

    def __init__(self, create_relocalizer: Callable[[], "Relocalizer"]) -> None:
        self._create_relocalizer: Callable[[], Relocalizer] | None = create_relocalizer
        self._relocalizer: Relocalizer | None = None
        self.reset(None, 0.0)

    def reset(self, last_pose: PoseEstimate | None, time_s: float) -> None:
        """See `Relocalizer.reset`."""
        self._last_pose, self._last_time_s = last_pose, time_s
        if self._relocalizer:
            self._relocalizer.reset(last_pose, time_s)

    def update(self, frame: Frame) -> "RelocalizationResult | None":
        """See `Relocalizer.update`. Return None if there is no relocalizer."""
        if create_relocalizer := self._create_relocalizer:
            self._create_relocalizer = None
            try:
                self._relocalizer = create_relocalizer()
            except InputError as error:
                _log.warning("Tracking continues without relocalization. %s", error)
            self.reset(self._last_pose, self._last_time_s)
        return self._relocalizer.update(frame) if self._relocalizer else None
