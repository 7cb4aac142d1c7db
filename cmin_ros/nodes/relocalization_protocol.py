"""Messages between the localizer and the relocalizer: JSON in std_msgs/String, so no interface package is needed.

The protocol is stateless. The localizer repeats its request, so either node may restart.
"""

import logging
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from std_msgs.msg import String

from cmin_ros.errors import format_validation_error
from cmin_ros.pipeline.stamped_pose import StampedPose
from cmin_ros.tracking.estimate import TrackingState

REQUEST_TOPIC = "cmin/link/request"
RESPONSE_TOPIC = "cmin/link/answer"

_log = logging.getLogger(__name__)
_MessageT = TypeVar("_MessageT", bound="JsonMessage")


class JsonMessage(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    def to_message(self) -> String:
        return String(data=self.model_dump_json())

    @classmethod
    def from_message(cls: type[_MessageT], message: String) -> _MessageT | None:
        """Parse `message`, or log a warning and return None if it is invalid."""
        try:
            return cls.model_validate_json(message.data)
        except ValidationError as error:
            _log.warning("Ignored an invalid %s: %s.", cls.__name__, format_validation_error(error))
            return None


class RelocalizationRequest(JsonMessage):
    """Published by the localizer after each frame, and at least every second."""

    search: bool  # whether the relocalizer should run
    state: TrackingState = "searching"
    time_s: float | None = None  # of the localizer's latest frame
    last: StampedPose | None = None  # the last tracked pose
    hypothesis_time_s: float | None = None  # acknowledges the latest response that had a pose


class RelocalizationResponse(JsonMessage):
    """Published by the relocalizer for each frame that it processes."""

    time_s: float
    found: StampedPose | None = None
    is_rejected: bool = False  # the frame could not be searched
