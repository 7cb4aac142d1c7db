"""The localizer node, which passes camera frames to a `LocalizationSession` and publishes its estimates."""

import logging
import threading
import time
from contextlib import ExitStack, closing

from sensor_msgs.msg import NavSatFix
from std_msgs.msg import Header, String
from std_srvs.srv import Trigger

from cmin_ros.errors import InputError
from cmin_ros.geometry.local import compute_major_axis_sigma
from cmin_ros.nodes import relocalization_protocol as protocol
from cmin_ros.nodes.adaptive_subscription import AdaptiveSubscription
from cmin_ros.nodes.camera_node import CameraNode
from cmin_ros.nodes.frame_source import FrameSource, StampedFrame
from cmin_ros.nodes.publishers import EstimatePublisher
from cmin_ros.nodes.status import ERROR, OK, WARN, Status, Throttle
from cmin_ros.pipeline.flight_state import FlightState, FlightStateKeeper, make_state_identity
from cmin_ros.pipeline.session import LocalizationSession
from cmin_ros.pipeline.settings import NodeSettings
from cmin_ros.sensors.conversions import FIX_TYPES, stamp_to_seconds
from cmin_ros.sensors.gnss import InitialPosition
from cmin_ros.sensors.topics import INPUT_TOPICS
from cmin_ros.tracking.diagnostics import SensorInconsistency, find_sensor_inconsistencies
from cmin_ros.tracking.estimate import Estimate, TrackingState

_log = logging.getLogger(__package__)
_GNSS_WARNING = "GNSS disagrees with the map: it may be spoofed, or the map may be misregistered."
_DISCOVERY_DELAY_S = 3.0


class LocalizerNode(CameraNode):
    """The executor's callbacks only queue inputs. Frames are processed on the frame source's thread, in `_on_frame`."""

    node_name = "cmin_localizer"

    def load_resources(self, stack: ExitStack) -> None:
        super().load_resources(stack)
        stack.callback(self.release_attributes, "_session", "_flight_state")
        self._session = stack.enter_context(closing(LocalizationSession(self.imagery, self.encoder, self.settings)))
        self._session.tracker.warm_up()
        store = self.open_restart_store(FlightState, make_state_identity(self.settings))
        self._flight_state = FlightStateKeeper(self._session, self.imagery, self.settings, store)
        self._estimate_publisher = EstimatePublisher(self, stack)
        self._request_publisher = self.add_publisher(stack, String, protocol.REQUEST_TOPIC)
        self._gnss_status_publisher = self.add_publisher(stack, String, "cmin/gnss_status", depth=1)

    def start_processing(self, stack: ExitStack) -> None:
        self._activation_monotonic_s = time.monotonic()
        self._request_lock = threading.Lock()
        self._request_throttle, self._no_fix_throttle = Throttle(1.0), Throttle(1.0)
        self._result_time_s = self.get_time_s()  # when the latest frame finished
        self._frame_time_s: float | None = None  # its stamp
        self._hypothesis_time_s: float | None = None
        self._frame_count, self._is_frame_rejected = 0, False
        self._inconsistencies: list[SensorInconsistency] = []
        stack.callback(self._request_publisher.publish, protocol.RelocalizationRequest(search=False).to_message())
        self.add_subscription(stack, String, protocol.RESPONSE_TOPIC, self._on_response, depth=10)
        stack.callback(self.destroy_service, self.create_service(Trigger, "cmin/start_from_gnss", self._on_trigger))
        self._start_subscription = stack.enter_context(
            closing(AdaptiveSubscription(self, "cmin/start", FIX_TYPES, self._on_start))
        )
        self._start_subscription.subscribe_eagerly()
        self._gnss_subscription = stack.enter_context(
            closing(AdaptiveSubscription(self, *INPUT_TOPICS["gnss"], self._on_gnss))
        )
        on_odometry = self._estimate_publisher.transforms.add_odometry
        self._frame_source = stack.enter_context(
            closing(FrameSource(self, self._on_frame, self._on_rejected_frame, on_odometry))
        )

    def on_parameter_change(self, name: str, settings: NodeSettings) -> None:
        if name == "start" and settings.start:
            self._session.set_initial_position(InitialPosition(*settings.start), "parameter")
        else:
            super().on_parameter_change(name, settings)

    def on_timer(self) -> None:
        self._start_subscription.poll_publishers()
        self._gnss_subscription.poll_publishers()
        self._frame_source.update_subscriptions()
        self._session.has_relocalizer = self.count_publishers(self.resolve_topic_name(protocol.RESPONSE_TOPIC)) > 0
        self._publish_request()
        if self._has_timed_out() and self._no_fix_throttle.is_due():
            self._estimate_publisher.publish_no_fix(Header(stamp=self.get_clock().now().to_msg()))

    def get_status(self) -> Status:
        estimate, frame_source = self._session.latest_estimate, self._frame_source
        values = {
            **frame_source.get_diagnostic_values(),
            **self._estimate_publisher.get_diagnostic_values(),
            "state": self._get_tracking_state(),
            "start": self._session.initialization.source or "none",
            "resumed": str(self._flight_state.is_resumed).lower(),
            "gnss": self._session.gnss_monitor.status,
            "gnss_distance_m": round(self._session.gnss_monitor.distance_m, 1),
        }
        if not self.get_time_s():
            status = self._make_waiting_status(WARN, "Waiting for /clock, because use_sim_time is set.", values)
        elif self._has_timed_out() or self._frame_time_s is None:
            level = WARN if self._frame_time_s is None else ERROR
            status = self._make_waiting_status(level, frame_source.describe_missing_images(), values)
        elif frame_source.error_message or estimate is None:
            status = Status(ERROR, frame_source.error_message, values)
        else:
            status = self._get_estimate_status(estimate, values)
        return status.with_model_status(self.encoder.description, self.encoder.warnings)

    def _get_estimate_status(self, estimate: Estimate, values: dict[str, object]) -> Status:
        residuals = {entry.key: round(entry.residual, 1) for entry in self._inconsistencies}
        values = values | {"confidence": round(estimate.confidence, 3), "reason": estimate.reason, **residuals}
        alert_values = {alert.name.lower(): round(float(value), 1) for alert, value in estimate.alerts.items()}
        values["failure"] = estimate.failure.name.lower() if estimate.failure else "none"
        values["alerts"] = " ".join(alert_values) or "none"
        values |= {f"alert_{code}": value for code, value in alert_values.items()}
        gnss_warning = _GNSS_WARNING if self._session.gnss_monitor.status == "disagrees" else ""
        if estimate.position is not None:
            values["sigma_m"] = round(compute_major_axis_sigma(estimate.position.covariance), 2)
        if self._session.initialization.source or self._session.initialization.has_tracked:
            level = {"fix": OK, "coast": WARN, "none": ERROR}[estimate.kind]
            status = Status(level, _describe_estimate(estimate), values, log_message=gnss_warning)
        else:
            sources = f"the relocalizer, {self._gnss_subscription.topic} or the start parameter"
            status = self._make_waiting_status(ERROR, f"Waiting for an initial position from {sources}.", values)
        return status.with_warnings(
            self._frame_source.describe_missing_inputs(),
            *(entry.message for entry in self._inconsistencies),
            *(alert.value for alert in estimate.alerts),
            gnss_warning,
        )

    def _make_waiting_status(self, level: bytes, message: str, values: dict[str, object]) -> Status:
        """Return the status for a missing input, which is also logged once the publishers had time to be discovered."""
        is_discovery_done = time.monotonic() > self._activation_monotonic_s + _DISCOVERY_DELAY_S
        return Status(level, message, values, log_message=message if is_discovery_done else "")

    def _on_frame(self, stamped_frame: StampedFrame) -> None:
        frame, previous_estimate = stamped_frame.frame, self._session.latest_estimate
        is_replay, synchronizer = self.get_parameter("use_sim_time").value, self._frame_source.synchronizer
        self._flight_state.prepare_frame(frame, is_replay)
        try:
            estimate = self._session.process_frame(
                frame, is_replay, synchronizer.get_height_at, synchronizer.has_pending_image
            )
        finally:  # a frame on the ground is rejected, and still shows that the flight has ended
            self._flight_state.record_frame(frame)
        pose = estimate.position
        if previous_estimate is None or (pose is None) != (previous_estimate.position is None):
            _log.info(_describe_estimate(estimate))
        if self._flight_state.origin:
            self._estimate_publisher.set_origin(self._flight_state.origin)
        self._inconsistencies = find_sensor_inconsistencies(frame, pose, self.settings.errors) if pose else []
        self._record_result(stamped_frame.header, is_rejected=False)
        self._gnss_status_publisher.publish(String(data=self._session.gnss_monitor.status))
        self._estimate_publisher.publish_estimate(
            stamped_frame, estimate, self._session.latest_vertical, self._session.initialization.ground_altitude_m
        )

    def _on_rejected_frame(self, header: Header) -> None:
        self._record_result(header, is_rejected=True)
        self._estimate_publisher.publish_no_fix(header)

    def _record_result(self, header: Header, is_rejected: bool) -> None:
        self._result_time_s, self._frame_time_s = self.get_time_s(), stamp_to_seconds(header.stamp)
        self._frame_count, self._is_frame_rejected = self._frame_count + 1, is_rejected
        self._publish_request()

    def _get_tracking_state(self) -> TrackingState:
        state = estimate.state if (estimate := self._session.latest_estimate) else "searching"
        return "lost" if state != "searching" and (self._is_frame_rejected or self._has_timed_out()) else state

    def _has_timed_out(self) -> bool:
        return abs(self.get_time_s() - self._result_time_s) > self.settings.inputs.frame_timeout_s

    def _publish_request(self) -> None:
        """Publish the relocalization request after each frame, on each change, and at least every second."""
        with self._request_lock:
            search = self._session.needs_relocalization
            if self._request_throttle.is_due((search, self._frame_count, self._hypothesis_time_s)):
                request = protocol.RelocalizationRequest(
                    search=search,
                    state=self._get_tracking_state(),
                    time_s=self._frame_time_s,
                    last=self._flight_state.last_pose,
                    hypothesis_time_s=self._hypothesis_time_s,
                )
                self._request_publisher.publish(request.to_message())

    def _on_response(self, message: String) -> None:
        if (response := protocol.RelocalizationResponse.from_message(message)) is None or response.is_rejected:
            return
        pose = response.found.to_pose_estimate() if response.found else None
        self._session.add_relocalization_result(pose, response.time_s)
        if response.found:
            self._hypothesis_time_s = response.found.time_s
            self._publish_request()

    def _on_gnss(self, type_name: str, fix: NavSatFix) -> None:
        self._session.add_gnss_fix(fix, self.get_time_s())

    def _on_start(self, type_name: str, fix: NavSatFix) -> None:
        try:
            if (position := InitialPosition.from_nav_sat_fix(fix)) is None:
                raise InputError(
                    f"The message on {self._start_subscription.topic} has no valid position: "
                    f"status {fix.status.status}, latitude {fix.latitude}, longitude {fix.longitude}."
                )
            self._session.set_initial_position(position, "topic")
        except InputError as error:
            _log.error(error)

    def _on_trigger(self, request: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        if position := self._session.initialization.latest_gnss:
            self._session.set_initial_position(position, "service")
            return Trigger.Response(success=True, message=f"Starting from {position.lat:.6f},{position.lon:.6f}.")
        return Trigger.Response(
            success=False, message=f"No valid fix on the map has been received on {self._gnss_subscription.topic}."
        )


def _describe_estimate(estimate: Estimate) -> str:
    return f"{estimate.state.capitalize()}. {estimate.reason}".rstrip()
