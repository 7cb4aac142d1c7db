"""All uses of rclpy internals. test/nodes/test_compat.py fails when rclpy changes them."""

import logging
from typing import Any

from lifecycle_msgs.srv import ChangeState
from rclpy.lifecycle import LifecycleNode

_log = logging.getLogger(__name__)


def get_parameter_overrides(node: LifecycleNode) -> dict[str, Any]:
    """Return the values from the command line and parameter files by name, including undeclared names.

    The public `automatically_declare_parameters_from_overrides` would fix their types, and raises on an unset value.
    """
    return {name: parameter.value for name, parameter in node._parameter_overrides.items()}


def reject_invalid_transitions(node: LifecycleNode) -> None:
    """Make the change_state service report failure for an invalid transition. rclpy raises it out of the executor."""
    service = next(service for service in node.services if service.srv_type is ChangeState)
    original_callback = service.callback

    def change_state(request: ChangeState.Request, response: ChangeState.Response) -> ChangeState.Response:
        try:
            return original_callback(request, response)
        except RuntimeError:  # the base class of rclpy's private RCLError
            _log.warning("Rejected transition %d: it is invalid in the current lifecycle state.", request.transition.id)
            return ChangeState.Response(success=False)

    service.callback = change_state
