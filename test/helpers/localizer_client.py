"""A client for a localizer process on real rclpy. The tests of one module use one process, and each reconfigures it."""

import math

import numpy as np
import pytest
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from sensor_msgs.msg import NavSatFix, NavSatStatus
from std_msgs.msg import Header

from cmin_ros.geometry.local import compute_offset_m
from cmin_ros.nodes.messages import to_stamp
from cmin_ros.pipeline.parameters import get_ros_default, iterate_parameters
from cmin_ros.simulation.flight import simulate
from cmin_ros.tools.ros.isolated_graph import IsolatedRosGraph
from cmin_ros.tools.ros.lockstep_client import EPOCH_S, LOCKSTEP_PARAMETERS, LockstepClient

IMAGE_TOPIC, CAMERA_INFO_TOPIC, IMU_TOPIC = "camera/image_raw", "camera/camera_info", "imu/data"
MAX_ERROR_M = 10
STATUS_TIMEOUT_S = 60


class LocalizerClient:
    """Control a localizer through its services, and observe it through its diagnostics."""

    def __init__(self, graph, map_path):
        self.graph = graph
        self.process = graph.spawn_node("localizer", {})
        self._default_parameters = {
            **{name: get_ros_default(field) for name, field in iterate_parameters()},
            **LOCKSTEP_PARAMETERS,
            "map": str(map_path),
            "use_sim_time": False,
        }

    def change_state(self, label="", transition_id=0):
        transition = Transition(label=label, id=transition_id)
        return self.graph.call_service(ChangeState, "cmin_localizer/change_state", transition=transition).success

    def get_state(self):
        return self.graph.call_service(GetState, "cmin_localizer/get_state").current_state.label

    def configure_node(self, parameters):
        """Set `parameters`, reset all others to their defaults, and return whether configure succeeds."""
        for result in set_localizer_parameters(self.graph, self._default_parameters | parameters):
            assert result.successful, result.reason
        return self.change_state("configure")

    def activate_node(self, parameters):
        """Configure and activate the node, and return a client that sends it frames."""
        assert self.configure_node(parameters), self.process.read_log()
        assert self.change_state("activate")
        return LockstepClient(self.graph)

    def wait_for_status_message(self, text):
        self.graph.wait_until(lambda: text in self.process.status.message, f"status {text!r}", STATUS_TIMEOUT_S)

    def wait_for_diagnostic_value(self, key, expected):
        self.graph.wait_until(
            lambda: self.process.diagnostic_values.get(key) == str(expected), f"{key} = {expected}", STATUS_TIMEOUT_S
        )

    def collect_messages(self, message_type, topic):
        """Return a list to which the messages on `topic` are appended."""
        messages = []
        self.graph.node.create_subscription(message_type, topic, messages.append, 100)
        return messages

    def connect_publisher(self, message_type, topic, qos=10):
        """Return a new publisher, once it has a subscriber."""
        publisher = self.graph.node.create_publisher(message_type, topic, qos)
        self.graph.wait_until(publisher.get_subscription_count, f"a subscriber to {topic}")
        return publisher


@pytest.fixture(scope="module")
def module_localizer(landscape):
    with IsolatedRosGraph() as graph:
        yield LocalizerClient(graph, landscape.map)


@pytest.fixture
def localizer(module_localizer):
    """The module's localizer, unconfigured."""
    node = module_localizer.graph.node
    existing_entities = {*node.publishers, *node.subscriptions}
    yield module_localizer
    module_localizer.change_state("deactivate")
    module_localizer.change_state("cleanup")
    for publisher in set(node.publishers) - existing_entities:
        node.destroy_publisher(publisher)
    for subscription in set(node.subscriptions) - existing_entities:
        node.destroy_subscription(subscription)
    module_localizer.wait_for_diagnostic_value("lifecycle", "unconfigured")
    assert "Traceback" not in module_localizer.process.read_log()


@pytest.fixture(scope="module")
def flight(imagery):
    """Frames and true positions, rendered from the map itself, since these tests are not about matching accuracy."""
    return list(simulate(imagery, 10, rate_hz=2))


@pytest.fixture
def start_parameters(flight):
    return {"start": list(flight[0][1])}


def set_localizer_parameters(graph, values):
    """Return one SetParametersResult for each of `values`."""
    parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
    return graph.call_service(SetParameters, "cmin_localizer/set_parameters", parameters=parameters).results


def compute_error_m(result, truth):
    """Return the distance of a FrameResult from `truth`, or infinity if it has no position."""
    return np.linalg.norm(compute_offset_m(*truth, *result.lat_lon)) if result.lat_lon else math.inf


def make_gnss_fix(lat_lon, time_s=0.0):
    header, status = Header(stamp=to_stamp(EPOCH_S + time_s)), NavSatStatus(status=NavSatStatus.STATUS_FIX)
    return NavSatFix(header=header, status=status, latitude=lat_lon[0], longitude=lat_lon[1], altitude=550.0)
