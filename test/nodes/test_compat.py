"""The rclpy internals that nodes/compat.py depends on. A failure here means that rclpy has changed."""

import pytest

pytest.importorskip("rclpy", reason="ROS 2 is not installed")

from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rclpy.lifecycle import LifecycleNode

from cmin_ros.nodes.compat import get_parameter_overrides, reject_invalid_transitions
from cmin_ros.tools.ros.isolated_graph import IsolatedRosGraph


@pytest.fixture
def node():
    with IsolatedRosGraph() as graph:
        arguments = ["--ros-args", "-p", "group.undeclared:=3"]
        node = LifecycleNode("compat", context=graph.node.context, namespace=graph.namespace, cli_args=arguments)
        yield node
        node.destroy_node()


def request_transition(node, transition_id):
    service = next(service for service in node.services if service.srv_type is ChangeState)
    return service.callback(ChangeState.Request(transition=Transition(id=transition_id)), ChangeState.Response())


def test_parameter_overrides_include_undeclared_names(node):
    assert get_parameter_overrides(node) == {"group.undeclared": 3}


def test_rclpy_raises_on_invalid_transition(node):
    """If this fails, `reject_invalid_transitions` may no longer be needed."""
    with pytest.raises(RuntimeError):
        request_transition(node, Transition.TRANSITION_ACTIVATE)


def test_reject_invalid_transitions_accepts_only_valid_transition(node):
    reject_invalid_transitions(node)
    assert not request_transition(node, Transition.TRANSITION_ACTIVATE).success
    assert request_transition(node, Transition.TRANSITION_CONFIGURE).success
