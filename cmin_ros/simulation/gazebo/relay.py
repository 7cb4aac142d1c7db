"""Step a Gazebo world on request: read a pickled pose from stdin, and write that step's sensor data to stdout.

This script runs under Gazebo's own Python, which has the gz bindings, so it must not import cmin_ros.
"""

import multiprocessing
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from multiprocessing.pool import Pool
from typing import Any

from gz.msgs11.boolean_pb2 import Boolean
from gz.msgs11.camera_info_pb2 import CameraInfo
from gz.msgs11.image_pb2 import Image
from gz.msgs11.imu_pb2 import IMU
from gz.msgs11.navsat_pb2 import NavSat
from gz.msgs11.odometry_pb2 import Odometry
from gz.msgs11.pose_pb2 import Pose
from gz.msgs11.world_control_pb2 import WorldControl
from gz.transport14 import Node

_TOPIC_TYPES = {
    "/camera/image_raw": Image,
    "/camera/camera_info": CameraInfo,
    "/imu/data": IMU,
    "/truth/odometry": Odometry,
    "/truth/fix": NavSat,
}
TIMEOUT_S = 300

_get_node = cache(Node)


def _send_request(service: str, request: Any, timeout_s: int) -> bool:
    """Call a world service, and return whether it reported success."""
    succeeded, response = _get_node().request(
        f"/world/cmin/{service}", request, type(request), Boolean, timeout_s * 1000
    )
    return succeeded and response.data


class Relay:
    """A client that steps the server and collects its sensor messages.

    Service calls run in `request_pool`, a separate process. A call holds the GIL, so in this process a subscription
    callback would block the transport thread that has to deliver the response.
    """

    def __init__(self, server: subprocess.Popen, request_pool: Pool, step_s: float) -> None:
        self._server, self._request_pool, self._step_s, self._step_count = server, request_pool, step_s, 0
        self._latest_messages: dict[str, Any] = {}
        for topic, message_type in _TOPIC_TYPES.items():
            _get_node().subscribe(message_type, topic, partial(self._latest_messages.__setitem__, topic))
        # The first request or its response may be lost while the sockets connect, so it must be idempotent.
        self._wait_until(lambda: request_pool.apply(_send_request, ("control", WorldControl(pause=True), 2)))
        # The renderer starts in the background, and a sensor publishes only after it discovers its subscriber.
        self._wait_until(lambda: len(self._latest_messages) == len(_TOPIC_TYPES), on_poll=self._step_and_sleep)

    def read_sensors(self, position: list[float], quaternion: list[float]) -> tuple[Any, ...]:
        """Set the drone's pose and step once.

        Returns:
            The RGB bytes, the arguments of `Camera.from_ros`, (lat, lon, height_m), and the xyzw attitude quaternion.
        """
        pose = Pose(
            name="drone",
            position=dict(zip("xyz", position, strict=True)),
            orientation=dict(zip("xyzw", quaternion, strict=True)),
        )
        self._call_service("set_pose", pose)
        self._step_world()
        self._wait_until(lambda: all(map(self._is_current, self._latest_messages.values())))
        image, info, imu, odometry, fix = (self._latest_messages[topic] for topic in _TOPIC_TYPES)
        return (
            image.data,
            (info.width, info.height, list(info.intrinsics.k), list(info.distortion.k), "plumb_bob"),
            (fix.latitude_deg, fix.longitude_deg, odometry.pose.position.z),
            [getattr(imu.orientation, axis) for axis in "xyzw"],
        )

    def _is_current(self, message: Any) -> bool:
        return round((message.header.stamp.sec + message.header.stamp.nsec * 1e-9) / self._step_s) == self._step_count

    def _step_world(self) -> None:
        self._call_service("control", WorldControl(pause=True, multi_step=1))
        self._step_count += 1

    def _step_and_sleep(self) -> None:
        self._step_world()
        time.sleep(1)  # a busy server queues steps, and would render each one

    def _call_service(self, service: str, request: Any) -> None:
        result = self._request_pool.apply_async(_send_request, (service, request, TIMEOUT_S))
        self._wait_until(result.ready)
        if not result.get():
            sys.exit(f"The Gazebo service {service} failed or timed out.")

    def _wait_until(self, predicate: Callable[[], bool], on_poll: Callable[[], None] = lambda: None) -> None:
        deadline = time.monotonic() + TIMEOUT_S
        while not predicate():
            if self._server.poll() is not None:
                sys.exit(f"The Gazebo server exited with code {self._server.returncode}.")
            if time.monotonic() > deadline:
                sys.exit(f"Timed out after {TIMEOUT_S} s waiting for the Gazebo server.")
            on_poll()
            time.sleep(0.01)


def main(world_path: str, step_s: str) -> None:
    server = subprocess.Popen(["gz", "sim", "-s", "--headless-rendering", world_path], stdout=sys.stderr)
    try:
        with multiprocessing.get_context("fork").Pool(1) as request_pool:
            relay = Relay(server, request_pool, float(step_s))
            while True:  # ends with an exception when the parent's pipes close, even if the parent was killed
                pickle.dump(relay.read_sensors(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
                sys.stdout.buffer.flush()
    finally:
        server.kill()


if __name__ == "__main__":
    main(*sys.argv[1:])
