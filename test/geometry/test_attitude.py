"""Attitude conventions."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmin_ros.geometry.attitude import (
    get_heading,
    make_body_attitude,
    make_gimbal_attitude,
    make_mount_attitude,
    replace_heading,
    wrap_angle,
)


@pytest.mark.parametrize(
    ("yaw_deg", "roll_deg", "expected_top"), [(0, 0, (0, 1, 0)), (90, 0, (1, 0, 0)), (60, 120, (0, -1, 0))]
)
def test_nadir_gimbal_points_image_top_along_yaw_plus_roll(yaw_deg, roll_deg, expected_top):
    attitude = make_gimbal_attitude(yaw_deg, -90, roll_deg)
    assert attitude.apply([0, 0, 1]) == pytest.approx([0, 0, -1], abs=1e-9)
    assert attitude.apply([0, -1, 0]) == pytest.approx(expected_top, abs=1e-9)


def test_fixed_mount_points_left_in_right_bank():
    east, north, _ = (make_body_attitude(0, 0, 30) * make_mount_attitude(0, -90, 0)).apply([0, 0, 1])
    assert east == pytest.approx(-0.5, abs=1e-9)
    assert north == pytest.approx(0, abs=1e-9)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.floats(0, 360), st.floats(-90, -40), st.floats(-30, 30), st.floats(-3, 3))
def test_replace_heading_preserves_tilt(yaw_deg, pitch_deg, roll_deg, heading):
    original = make_gimbal_attitude(yaw_deg, pitch_deg, roll_deg)
    rotated = replace_heading(original, heading)
    assert wrap_angle(get_heading(rotated) - heading) == pytest.approx(0, abs=1e-9)
    assert rotated.inv().apply([0, 0, 1]) == pytest.approx(original.inv().apply([0, 0, 1]), abs=1e-9)
