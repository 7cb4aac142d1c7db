"""Selection of a bag topic for each input."""

import pytest

from cmin_ros.errors import InputError
from cmin_ros.flights.bags.storage import Bag
from cmin_ros.flights.bags.topic_selection import select_topics
from cmin_ros.flights.bags.write import make_message
from helpers.bags import write_test_bag
from helpers.cli import invoke_cmin


@pytest.fixture
def two_camera_bag(events, tmp_path):
    first_frame = {topic: message for _, topic, message in events[:5]}
    messages = {
        **dict.fromkeys(("down/image", "front/image", "cmin/heatmap"), first_frame["camera/image_raw"]),
        **dict.fromkeys(("down/camera_info", "front/camera_info"), first_frame["camera/camera_info"]),
        **dict.fromkeys(("cmin/fix", "truth/fix", "gps"), first_frame["truth/fix"]),
        "ahrs": first_frame["imu/data"],
        "lidar": first_frame["height"],
        "compass": make_message("std_msgs/Float64", 3.0),
    }
    with Bag(write_test_bag(tmp_path / "bag", [(1, *item) for item in messages.items()])) as bag:
        yield bag


def test_select_topics_rejects_ambiguous_input(two_camera_bag):
    with pytest.raises(InputError, match=r"--image, so name one: /down/image, /front/image\.$"):
        select_topics(two_camera_bag, {})


def test_select_topics_finds_other_inputs_by_type(two_camera_bag):
    assert select_topics(two_camera_bag, {"image": "down/image"}) == {
        "image": "/down/image",
        "camera_info": "/down/camera_info",
        "imu": "/ahrs",
        "height": "/lidar",
        "truth": "/truth/fix",
        "gnss": "/gps",
    }


def test_select_topics_omits_disabled_input(two_camera_bag):
    assert "height" not in select_topics(two_camera_bag, {"image": "/front/image", "height": "none"})


def test_select_topics_rejects_override_of_wrong_type(two_camera_bag):
    with pytest.raises(InputError, match=r"--imu is /gps, .* /ahrs"):
        select_topics(two_camera_bag, {"image": "down/image", "imu": "gps"})


def test_bag_info_reports_ambiguous_input(two_camera_bag):
    assert "name one" in invoke_cmin("bag", "info", two_camera_bag.path.parent)
