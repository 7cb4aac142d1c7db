"""Synchronization of each image with the attitude, the height and the velocity at its exposure time."""

import math
import threading
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

from scipy.spatial.transform import Rotation

from cmin_ros.errors import InputError
from cmin_ros.geometry.camera import Camera
from cmin_ros.sensors import conversions
from cmin_ros.sensors.frame import Frame, VelocityInput
from cmin_ros.sensors.image_messages import ImageConverter, decode_image_message
from cmin_ros.sensors.settings import InputSettings
from cmin_ros.sensors.time_series import TimeSeriesBuffer, interpolate_linear, interpolate_quaternions
from cmin_ros.sensors.velocity import extract_velocity, interpolate_velocities


@dataclass(frozen=True)
class SynchronizerConfig:
    # An image does not wait for the next sample of an input if the latest is at most this much older than the exposure.
    attitude_tolerance_s: float = 0.01  # chosen
    height_tolerance_s: float = 0.2  # chosen
    velocity_tolerance_s: float = 0.1  # chosen
    max_clock_offset_s: float = 30.0  # chosen; an image stamp further from its arrival time is on another clock


_CONFIG = SynchronizerConfig()


@dataclass(frozen=True)
class SynchronizedSample:
    """An undecoded image message, with the other sensors' values at its exposure time."""

    image: Any
    time_s: float  # of the exposure
    arrival_monotonic_s: float  # time.monotonic() when the image arrived
    camera: Camera | None
    body_attitude: Rotation | None  # from the attitude sensor's frame to east-north-up
    body_frame_id: str
    height_m: float | None
    has_heading: bool
    has_tilt: bool  # of the camera
    motion: VelocityInput | None

    def to_frame(self, camera: Camera, attitude: Rotation | None, convert: ImageConverter | None = None) -> Frame:
        """Decode the image. Raise BadFrame if that fails."""
        image = decode_image_message(self.image, convert)
        has_tilt = self.has_tilt and attitude is not None
        return Frame(self.time_s, image, camera, attitude, self.height_m, self.has_heading, has_tilt, self.motion)


class SensorSynchronizer:
    """Pair the newest image with interpolated attitude, height and velocity.

    One thread calls the `add_*` methods, which do not block, and another calls `wait_for_sample`. Every `now_s` is
    the arrival time of a message on the node's clock. `mount_mode` is the value of `camera.mount`.
    """

    def __init__(self, settings: InputSettings, camera: Camera | None, mount_mode: str = "auto") -> None:
        self.camera = camera
        self.camera_error = ""  # why the latest CameraInfo is invalid
        self.counts: Counter[str] = Counter(received=0, skipped=0)  # of images
        self.body_frame_id = conversions.BODY_FRAME_ID
        self._settings, self._mount_mode = settings, mount_mode
        self._camera_info: Any = None
        self._is_rectified = False
        self._buffers = {
            "attitude": TimeSeriesBuffer(settings.attitude_max_age_s, interpolate_quaternions),
            "height": TimeSeriesBuffer(settings.height_max_age_s, interpolate_linear),
            "velocity": TimeSeriesBuffer(settings.velocity_max_age_s, interpolate_velocities),
        }
        self._has_heading, self._has_tilt = settings.has_heading, settings.has_tilt
        self._unstamped_inputs: set[str] = set()
        self._timed_out_inputs: set[str] = set()  # no image waits for one of these until its next message
        self._pending_image: tuple[Any, float, float] | None = None  # message, now_s, time.monotonic()
        self._is_closed = False
        self._condition = threading.Condition()

    def add_image(self, message: Any, now_s: float) -> None:
        """Replace the pending image, if any, with `message`."""
        with self._condition:
            self.counts["received"] += 1
            self.counts["skipped"] += self._pending_image is not None
            self._pending_image = message, now_s, time.monotonic()
            self._condition.notify()

    def set_intrinsics(self, camera: Camera | None, is_rectified: bool) -> None:
        """Apply the result of `CameraMount.select_intrinsics`. Without a `camera`, the CameraInfo is used."""
        with self._condition:
            self.camera, self._is_rectified = camera, is_rectified
            if camera is None and self._camera_info is not None:
                self.add_camera_info(self._camera_info)

    def add_camera_info(self, message: Any) -> None:
        with self._condition:
            self._camera_info = message
            try:
                self.camera, self.camera_error = conversions.camera_from_info(message, self._is_rectified), ""
            except InputError as error:
                self.camera, self.camera_error = None, str(error)
            self._condition.notify()

    def add_attitude(self, message_type: str, message: Any, now_s: float) -> None:
        self.body_frame_id = conversions.get_body_frame_id(message_type, message)
        self._has_heading = self._settings.has_heading and conversions.has_valid_heading(message_type, message)
        self._has_tilt = self._settings.has_tilt and conversions.has_valid_tilt(message_type, message)
        self._add_value("attitude", message, now_s, conversions.extract_attitude(message_type, message))

    def add_height(self, message_type: str, message: Any, now_s: float) -> None:
        height_m = conversions.HEIGHT_EXTRACTORS[message_type](message) + self._settings.height_offset_m
        self._add_value("height", message, now_s, height_m if math.isfinite(height_m) else None)

    def add_velocity(self, message: Any, now_s: float) -> None:
        self._add_value("velocity", message, now_s, extract_velocity(message, self._settings.velocity_frame))

    @property
    def is_velocity_connected(self) -> bool:
        """Whether the optional velocity input has delivered a message. No image waits for it before that."""
        return math.isfinite(self._buffers["velocity"].latest_time_s)

    def _add_value(self, input_name: str, message: Any, now_s: float, value: Any) -> None:
        stamp_s = conversions.get_stamp_s(message)
        with self._condition:
            (self._unstamped_inputs.add if stamp_s is None else self._unstamped_inputs.discard)(input_name)
            self._buffers[input_name].add_sample(stamp_s or now_s, value)
            self._timed_out_inputs.discard(input_name)
            self._condition.notify()

    def get_height_at(self, time_s: float) -> float | None:
        with self._condition:
            return self._buffers["height"].get_value_at(time_s)

    def has_pending_image(self) -> bool:
        return self._pending_image is not None

    def wait_for_sample(self) -> SynchronizedSample | None:
        """Block until an image arrives, and then up to `max_wait_s` for late inputs. Return None after `close`."""
        with self._condition:
            self._condition.wait_for(lambda: self._pending_image or self._is_closed)
            if self._pending_image is None or self._is_closed:
                return None
            (image, now_s, arrival_monotonic_s), self._pending_image = self._pending_image, None
            timeout_s = arrival_monotonic_s + self._settings.max_wait_s - time.monotonic()
            self._condition.wait_for(lambda: self._is_closed or not self.find_late_inputs(image, now_s), timeout_s)
            return None if self._is_closed else self.build_sample(image, now_s, arrival_monotonic_s)

    def describe_missing_input(self, input_name: str, time_s: float) -> str:
        """Return why the input "attitude", "height" or "velocity", which has a publisher, has no value at `time_s`."""
        if input_name == "velocity" and self._buffers["velocity"].get_value_at(time_s) is not None:
            return "it is in body axes, and the body's heading is unknown"
        if abs(self._buffers[input_name].latest_time_s - time_s) < getattr(self._settings, f"{input_name}_max_age_s"):
            return "its values are NaN, zero or out of range"
        return "it has stopped, or its stamps are not on the camera's clock"

    def find_late_inputs(self, image: Any, now_s: float) -> set[str]:
        """Return the names of the inputs for which `image` should still wait."""
        times_s = self.compute_exposure_times(image, now_s)
        late_inputs = {
            name
            for name, buffer in self._buffers.items()
            if buffer.latest_time_s < times_s[name] - getattr(_CONFIG, f"{name}_tolerance_s")
            and (name != "velocity" or self.is_velocity_connected)
        }
        return (late_inputs if self.camera or self.camera_error else late_inputs | {"camera"}) - self._timed_out_inputs

    def build_sample(self, image: Any, now_s: float, arrival_monotonic_s: float = 0.0) -> SynchronizedSample:
        """Synchronize `image` with the buffered values, and mark the late inputs as timed out.

        The bag reader calls this directly, because it has one thread and skips no image.
        """
        self._timed_out_inputs |= self.find_late_inputs(image, now_s)
        times_s = self.compute_exposure_times(image, now_s)
        quaternion, height_m, velocity = (
            self._buffers[name].get_value_at(times_s[name]) for name in ("attitude", "height", "velocity")
        )
        attitude = None if quaternion is None else Rotation.from_quat(quaternion)
        if height_m is not None and attitude is not None and self._settings.height_is_slant:
            height_m *= float(attitude.apply([0, 0, 1])[2])
        can_rotate_body_velocity = self._has_heading and self._mount_mode != "gimbal"
        return SynchronizedSample(
            image,
            times_s["image"],
            arrival_monotonic_s,
            self.camera,
            attitude,
            self.body_frame_id,
            height_m,
            self._has_heading,
            has_tilt=self._has_tilt or self._mount_mode == "stabilized",  # that gimbal measures its own tilt
            motion=velocity and velocity.to_velocity_input(attitude if can_rotate_body_velocity else None),
        )

    def compute_exposure_times(self, image: Any, now_s: float) -> dict[str, float]:
        """Return the exposure time of `image` on the clock of each input, by input name."""
        stamp_s, delay_s = conversions.get_stamp_s(image) or now_s, self._settings.camera_delay_s
        timed_by_arrival = self._unstamped_inputs if abs(stamp_s - now_s) > _CONFIG.max_clock_offset_s else set()
        return {name: (now_s if name in timed_by_arrival else stamp_s) - delay_s for name in ("image", *self._buffers)}

    def reset_input_timeouts(self) -> None:
        """Make the next image wait for every input again, as is needed after resubscribing."""
        with self._condition:
            self._timed_out_inputs.clear()

    def close(self) -> None:
        """Unblock `wait_for_sample`."""
        with self._condition:
            self._is_closed = True
            self._condition.notify()
