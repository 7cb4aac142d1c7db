"""The ROS 2 nodes, which translate between messages and the ROS-free pipeline."""

from importlib.util import find_spec

from cmin_ros.errors import InputError


def require_ros() -> None:
    """Raise InputError if rclpy is not installed."""
    if find_spec("rclpy") is None:
        raise InputError(
            "This needs ROS 2, which has wheels only for Python up to 3.14 on x86_64 Linux: source a ROS 2 install."
        )
