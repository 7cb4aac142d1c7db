"""Diagnostic status and throttling."""

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from cmin_ros.nodes.status import OK, WARN, Status, Throttle


def test_model_without_warnings_only_adds_value():
    status = Status(OK, "Tracking.").with_model_status("nano runs on cpu", [])
    assert status == Status(OK, "Tracking.", {"model": "nano runs on cpu"})


def test_model_warning_raises_level_and_extends_message():
    status = Status(OK, "Tracking.").with_model_status("nano runs on cpu", ["out of memory"])
    assert status.level == WARN
    assert status.message == "Tracking. The model nano runs on cpu."


def test_throttle_is_due_within_period_only_if_key_changes():
    throttle = Throttle(3600.0)
    assert throttle.is_due("first")
    assert not throttle.is_due("first")
    assert throttle.is_due("second")
