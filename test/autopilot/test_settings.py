"""Validation of the MAVLink node's parameters."""

import pytest

from cmin_ros.autopilot.settings import MavlinkSettings
from cmin_ros.errors import InputError
from cmin_ros.pipeline.parameters import get_ros_default, iterate_parameters, parse_parameters


@pytest.mark.parametrize("address", ["14550", "udp:localhost", "tcp:localhost:70000", "sitl.elf", "/dev/../bin/x,9600"])
def test_settings_reject_invalid_address(address):
    with pytest.raises(InputError, match="should be udpin"):
        parse_parameters({"address": address}, MavlinkSettings)


def test_settings_defaults_round_trip_through_ros_values():
    ros_defaults = {name: get_ros_default(field) for name, field in iterate_parameters(MavlinkSettings)}
    assert parse_parameters(ros_defaults, MavlinkSettings) == MavlinkSettings()


def test_settings_have_no_default_address():
    assert not MavlinkSettings().address
