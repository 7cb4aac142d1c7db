"""A camera that publishes frames at a fixed rate, whether or not the nodes keep up, and records their results."""

import struct
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
from rclpy.serialization import serialize_message
from sensor_msgs.msg import CompressedImage, NavSatFix, NavSatStatus
from std_msgs.msg import String

from cmin_ros.nodes import relocalization_protocol as protocol
from cmin_ros.nodes.messages import to_stamp
from cmin_ros.sensors.conversions import stamp_to_seconds
from cmin_ros.sensors.frame import Frame
from cmin_ros.tools.ros.isolated_graph import IsolatedRosGraph
from cmin_ros.tools.ros.lockstep_client import EPOCH_S, LockstepClient, make_sensor_messages

CAMERA_RATE_HZ = 30

_IMAGE_TOPIC = "camera/image_raw"

SerializedFrame = dict[str, bytearray]  # by topic


@dataclass
class StreamLog:
    """Times are `time.monotonic()`, by frame index. A frame that the localizer skipped has no result."""

    publish_times_s: dict[int, float] = field(default_factory=dict)
    result_times_s: dict[int, float] = field(default_factory=dict)
    position_indices: set[int] = field(default_factory=set)  # of the results with a position
    states: dict[int, str] = field(default_factory=dict)  # the tracking state after each result

    def compute_latency_ms(self, index: int) -> float:
        return 1e3 * (self.result_times_s[index] - self.publish_times_s[index])


def make_camera_messages(frame: Frame, size: tuple[int, int], is_compressed: bool) -> dict[str, Any]:
    """Return the messages of `frame` by topic, with its image resized to `size`, a width and a height."""
    image = cv2.resize(frame.image, size)
    messages = make_sensor_messages(replace(frame, image=image, camera=frame.camera.scale_to_size(*size)))
    if is_compressed:
        data = cv2.imencode(".jpg", image[..., ::-1])[1].tobytes()
        messages[_IMAGE_TOPIC] = CompressedImage(header=messages[_IMAGE_TOPIC].header, format="jpeg", data=data)
    return messages


def serialize_frames(frames: Iterable[dict[str, Any]]) -> list[SerializedFrame]:
    return [{topic: bytearray(serialize_message(message)) for topic, message in frame.items()} for frame in frames]


def stream_frames(
    graph: IsolatedRosGraph,
    client: LockstepClient,
    frames: list[SerializedFrame],
    indices: range,
    is_finished: Callable[[StreamLog], object] = lambda log: False,
) -> StreamLog:
    """Publish the frames of `indices` at `CAMERA_RATE_HZ`. `client` must have sent a frame with the same topics.

    If `frames` is too short, it is played forward and backward. The stream ends early once `is_finished` is true.
    """
    log, remaining_indices = StreamLog(), iter(indices)

    def get_index(time_s: float) -> int:
        return round((time_s - EPOCH_S) * CAMERA_RATE_HZ)

    def on_fix(fix: NavSatFix) -> None:
        log.result_times_s[index := get_index(stamp_to_seconds(fix.header.stamp))] = time.monotonic()
        if fix.status.status == NavSatStatus.STATUS_FIX:
            log.position_indices.add(index)

    def on_request(message: String) -> None:
        if (request := protocol.RelocalizationRequest.from_message(message)) and request.time_s:
            log.states[get_index(request.time_s)] = request.state

    def publish_next_frame() -> None:
        if is_finished(log) or (index := next(remaining_indices, None)) is None:
            return
        stamp, last_index = to_stamp(EPOCH_S + index / CAMERA_RATE_HZ), len(frames) - 1
        log.publish_times_s[index] = time.monotonic()
        for topic, data in frames[last_index - abs(index % (2 * last_index) - last_index)].items():
            struct.pack_into("<iI", data, 4, stamp.sec, stamp.nanosec)  # the stamp follows the 4-byte CDR header
            client.publishers[topic].publish(bytes(data))

    graph.node.create_subscription(NavSatFix, "cmin/fix", on_fix, 10)
    graph.node.create_subscription(String, protocol.REQUEST_TOPIC, on_request, 10)
    graph.node.create_timer(1 / CAMERA_RATE_HZ, publish_next_frame)
    graph.wait_until(lambda: indices[-1] in log.publish_times_s or is_finished(log), "the last frame", 600)
    graph.wait_until(lambda: time.monotonic() > max(log.publish_times_s.values()) + 0.5, "the last fix")
    return log
