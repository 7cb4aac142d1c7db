"""The relocalizer node, which searches the whole map while the localizer has no position, and is otherwise idle."""

import logging
import os
import threading
import time
from collections import deque
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, suppress

from sensor_msgs.msg import Image
from std_msgs.msg import Header, String

from cmin_ros.common.files import expand_user_path
from cmin_ros.nodes import relocalization_protocol as protocol
from cmin_ros.nodes.camera_node import CameraNode
from cmin_ros.nodes.frame_source import FrameSource, StampedFrame
from cmin_ros.nodes.messages import make_image_message
from cmin_ros.nodes.status import ERROR, OK, WARN, Status, log_failure
from cmin_ros.pipeline.stamped_pose import StampedPose
from cmin_ros.relocalization.build import load_index
from cmin_ros.relocalization.index import OutdatedIndexError, open_index
from cmin_ros.relocalization.relocalizer import Relocalizer
from cmin_ros.sensors.conversions import stamp_to_seconds

REQUEST_TIMEOUT_S = 10.0  # without a request for this long, the localizer is considered absent
MIN_RETRY_DELAY_S, MAX_RETRY_DELAY_S = 2.0, 300.0  # backoff after a failed index build, such as on a full disk

_log = logging.getLogger(__package__)


class RelocalizerNode(CameraNode):
    """The search runs on the frame source's thread, in `_on_frame`. A missing index is built on another thread."""

    node_name = "cmin_relocalizer"

    def load_resources(self, stack: ExitStack) -> None:
        # Only threads created later inherit the priority. The middleware's keep theirs, so no publisher is delayed.
        with suppress(PermissionError):  # only root may decrease the nice value
            os.setpriority(os.PRIO_PROCESS, 0, self.settings.relocalizer_nice)
        super().load_resources(stack)
        self._relocalizer: Relocalizer | None = None
        stack.callback(self.release_attributes, "_relocalizer")
        stack.callback(lambda: self._relocalizer.close() if self._relocalizer else None)
        self._index_path = expand_user_path(self.settings.index) if self.settings.index else None
        if self._index_path:
            with suppress(OutdatedIndexError):  # `_build_index` rebuilds it
                index = open_index(self._index_path, self.imagery, self.encoder)
                self._relocalizer = Relocalizer(index, self.encoder, self.settings)
        self._response_publisher = self.add_publisher(stack, String, protocol.RESPONSE_TOPIC)
        self._candidates_publisher = self.add_publisher(stack, Image, "cmin/candidates", depth=1)

    def start_processing(self, stack: ExitStack) -> None:
        self._request, self._request_monotonic_s = protocol.RelocalizationRequest(search=False), -REQUEST_TIMEOUT_S
        self._pending_resets: deque[protocol.RelocalizationRequest] = deque(maxlen=1)
        self._is_searching, self._hypothesis_count, self._reason = False, 0, ""
        self._built_percent, self._build_error = 0, ""
        if self._relocalizer is None:
            stop_event = threading.Event()
            thread = threading.Thread(target=self._build_index, args=[stop_event], name="index", daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(stop_event.set)
        self._frame_source = stack.enter_context(closing(FrameSource(self, self._on_frame, self._on_rejected_frame)))
        self.add_subscription(stack, String, protocol.REQUEST_TOPIC, self._on_request, depth=1)

    def on_timer(self) -> None:
        """Subscribe to the sensors only while a search is requested."""
        should_search = self._request.search and self._has_recent_request() and self._relocalizer is not None
        if should_search and not self._is_searching:
            self._pending_resets.append(self._request)
            self._reason = ""
        was_searching, self._is_searching = self._is_searching, should_search
        if should_search:
            self._frame_source.update_subscriptions()
        elif was_searching:
            self._frame_source.close_subscriptions()

    def get_status(self) -> Status:
        return self._get_search_status().with_model_status(self.encoder.description, self.encoder.warnings)

    def _get_search_status(self) -> Status:
        if self._relocalizer is None:
            level = ERROR if self._build_error else WARN
            return Status(level, self._build_error or "Building the index.", {"built_percent": self._built_percent})
        values = self._frame_source.get_diagnostic_values() | {"seeds": self._hypothesis_count, "reason": self._reason}
        if not self._has_recent_request():
            topic = self.resolve_topic_name(protocol.REQUEST_TOPIC)
            return Status(WARN, f"Waiting for the localizer on {topic}.", values)
        if not self._is_searching:
            return Status(OK, "Idle.", values)
        if self._frame_source.error_message:
            return Status(ERROR, self._frame_source.error_message, values)
        return Status(WARN, "Searching." if self._reason else self._frame_source.describe_missing_images(), values)

    def _has_recent_request(self) -> bool:
        return time.monotonic() - self._request_monotonic_s < REQUEST_TIMEOUT_S

    def _on_request(self, message: String) -> None:
        if request := protocol.RelocalizationRequest.from_message(message):
            previous, self._request, self._request_monotonic_s = self._request, request, time.monotonic()
            # The last pose changes during a search if the localizer tracked between two requests, or restarted.
            if self._is_searching and request.search and request.last != previous.last:
                self._pending_resets.append(request)
            if request.search != previous.search:
                self.on_timer()

    def _build_index(self, stop_event: threading.Event) -> None:
        def report_progress(done_count: int, total_count: int) -> None:
            if stop_event.is_set():
                raise CancelledError
            self._built_percent, self._build_error = 100 * done_count // max(total_count, 1), ""

        retry_delay_s = MIN_RETRY_DELAY_S
        while self._relocalizer is None and not stop_event.is_set():
            try:
                index = load_index(self._index_path, self.imagery, self.encoder, report_progress)
                self._relocalizer = Relocalizer(index, self.encoder, self.settings)
                _log.info("The index is ready.")
            except CancelledError:
                _log.info("Stopped building the index. The next activation resumes the build.")
            except Exception as error:  # uncaught, it would appear in neither the log nor the diagnostics
                self._build_error = log_failure(error, "Cannot build the index")
                stop_event.wait(retry_delay_s)
                retry_delay_s = min(2 * retry_delay_s, MAX_RETRY_DELAY_S)

    def _on_frame(self, stamped_frame: StampedFrame) -> None:
        if not self._is_searching or self._relocalizer is None:
            return
        time_s = stamped_frame.frame.time_s
        if self._pending_resets:
            last = self._pending_resets.pop().last
            self._relocalizer.reset(last.to_pose_estimate() if last else None, last.time_s if last else time_s)
        result = self._relocalizer.update(stamped_frame.frame)
        pose = StampedPose.from_pose_estimate(result.position, time_s) if result.position else None
        response = protocol.RelocalizationResponse(time_s=stamp_to_seconds(stamped_frame.header.stamp), found=pose)
        self._response_publisher.publish(response.to_message())
        self._hypothesis_count += pose is not None
        self._reason = result.reason or "found"
        if self._candidates_publisher.get_subscription_count():
            self._candidates_publisher.publish(make_image_message(stamped_frame.header, result.draw_candidates()))

    def _on_rejected_frame(self, header: Header) -> None:
        response = protocol.RelocalizationResponse(time_s=stamp_to_seconds(header.stamp), is_rejected=True)
        self._response_publisher.publish(response.to_message())
