"""The rotations of a bag's tf tree."""

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from cmin_ros.sensors.conversions import normalize_quaternion, stamp_to_seconds
from cmin_ros.sensors.time_series import TimeSeriesBuffer, interpolate_quaternions


class TransformBuffer:
    """A `TransformSource` that needs no ROS. A dynamic transform is valid within `max_age_s` of its stamp."""

    def __init__(self, max_age_s: float) -> None:
        self._max_age_s = max_age_s
        self._parent_ids: dict[str, str] = {}
        # Child-to-parent rotations by child frame ID: a quaternion if static, and a buffer of them if dynamic.
        self._rotations: dict[str, np.ndarray | TimeSeriesBuffer] = {}

    def add_message(self, message: Any, is_static: bool) -> None:
        """Add the transforms of a TFMessage."""
        for transform in message.transforms:
            child_id = transform.child_frame_id.lstrip("/")
            if (quaternion := normalize_quaternion(transform.transform.rotation)) is None:
                continue
            self._parent_ids[child_id] = transform.header.frame_id.lstrip("/")
            if is_static:
                self._rotations[child_id] = quaternion
                continue
            if not isinstance(buffer := self._rotations.get(child_id), TimeSeriesBuffer):
                buffer = self._rotations[child_id] = TimeSeriesBuffer(self._max_age_s, interpolate_quaternions)
            buffer.add_sample(stamp_to_seconds(transform.header.stamp), quaternion)

    def are_connected(self, body_frame_id: str, optical_frame_id: str) -> bool:
        return self._get_path_to_root(body_frame_id)[-1] == self._get_path_to_root(optical_frame_id)[-1]

    def is_late(self, body_frame_id: str, optical_frame_id: str, time_s: float) -> bool:
        """Return whether a dynamic transform between the two frames has no sample at or after `time_s`."""
        branches = self._get_branches(body_frame_id, optical_frame_id)
        edges = [self._rotations[frame_id] for branch in branches for frame_id in branch]
        return any(isinstance(edge, TimeSeriesBuffer) and edge.latest_time_s < time_s for edge in edges)

    def lookup_rotation(self, body_frame_id: str, optical_frame_id: str, time_s: float) -> Rotation | None:
        """Return the optical-to-body rotation at `time_s`, or None if a transform between them is stale."""
        to_ancestor = []
        for branch in self._get_branches(body_frame_id, optical_frame_id):
            rotation = Rotation.identity()
            for edge in map(self._rotations.__getitem__, branch):
                if (quaternion := edge.get_value_at(time_s) if isinstance(edge, TimeSeriesBuffer) else edge) is None:
                    return None
                rotation = Rotation.from_quat(quaternion) * rotation
            to_ancestor.append(rotation)
        return to_ancestor[0].inv() * to_ancestor[1]

    def _get_path_to_root(self, frame_id: str) -> list[str]:
        path = [frame_id.lstrip("/")]
        while (parent_id := self._parent_ids.get(path[-1])) is not None and parent_id not in path:
            path.append(parent_id)
        return path

    def _get_branches(self, body_frame_id: str, optical_frame_id: str) -> tuple[list[str], list[str]]:
        """Return the path from each frame up to, but excluding, their common ancestor. Both are empty without one."""
        if not self.are_connected(body_frame_id, optical_frame_id):
            return [], []
        body_path, optical_path = self._get_path_to_root(body_frame_id), self._get_path_to_root(optical_frame_id)
        return (
            [frame_id for frame_id in body_path if frame_id not in optical_path],
            [frame_id for frame_id in optical_path if frame_id not in body_path],
        )
