"""A private ROS graph on loopback. Its nodes are child processes that never outlive it."""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus

from cmin_ros.common.process import make_parent_death_hook
from cmin_ros.common.restart_store import DIRECTORY_VARIABLE
from cmin_ros.errors import InputError
from cmin_ros.pipeline.parameters import write_parameter_file
from cmin_ros.tools.ros.context import open_node
from cmin_ros.tools.ros.dds_profile import PROFILE_VARIABLES, write_image_profile

DEFAULT_TIMEOUT_S = 300.0

_T = TypeVar("_T")
_DOMAIN_IDS = range(30, 101)  # excludes the low IDs that robots use, and those that map to ephemeral ports
_STOP_TIMEOUT_S = 15.0


class NodeError(RuntimeError):
    """A node process exited unexpectedly, or a wait timed out."""


class NodeProcess:
    """The process of one node. `status` is its latest diagnostic status."""

    entry_command: tuple[str, ...] = (sys.executable, "-m", "cmin_ros.nodes.main")

    def __init__(self, name: str, ros_arguments: list[str], log_path: Path) -> None:
        self.name = name
        self.status = DiagnosticStatus()
        self.is_stopped = False
        self._log_path = log_path
        with log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [*self.entry_command, name, "--ros-args", *ros_arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # so that Ctrl-C reaches only the parent
                preexec_fn=make_parent_death_hook(),
            )

    @property
    def diagnostic_values(self) -> dict[str, str]:
        return {pair.key: pair.value for pair in self.status.values}

    def get_resource_usage(self) -> dict[str, float]:
        """Return the resident memory and the numbers of threads and open files. Linux only."""
        proc_directory = Path("/proc", str(self.process.pid))
        status = dict(line.split(":", 1) for line in (proc_directory / "status").read_text().splitlines())
        return {
            "MB": int(status["VmRSS"].split()[0]) * 1.024e-3,
            "threads": int(status["Threads"]),
            "files": len(list((proc_directory / "fd").iterdir())),
        }

    def get_cpu_time_s(self) -> float:
        """Return the user and system time of all threads. Linux only."""
        fields = Path("/proc", str(self.process.pid), "stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def read_log(self) -> str:
        return self._log_path.read_text(errors="replace")

    def stop(self, signal_number: int = signal.SIGTERM) -> int:
        """Send `signal_number`, kill the process if it does not exit in time, and return its exit code."""
        self.is_stopped = True
        try:
            self.process.send_signal(signal_number)
            self.process.wait(_STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            pass
        finally:  # also after a second Ctrl-C
            self.process.kill()
        return self.process.wait()


class IsolatedRosGraph:
    """A context manager. `node` is this process's node in the graph; its callbacks run only inside `wait_until`."""

    def __enter__(self) -> "IsolatedRosGraph":
        with ExitStack() as stack:
            self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cmin-")))
            stack.enter_context(patch.dict(os.environ))  # restores the environment on exit
            _isolate_environment(self.directory)
            # The namespace separates two graphs that draw the same domain ID.
            self.namespace = f"/cmin_{os.urandom(4).hex()}"
            self.node, self._executor = stack.enter_context(open_node("isolated_graph", self.namespace))
            self.node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 50)
            self._children: list[NodeProcess] = []
            self._service_clients: dict[str, Any] = {}
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children:  # signal all before waiting for any
            child.process.terminate()
        self._stack.close()

    def spawn_node(self, name: str, parameters: Mapping[str, Any], *remap_rules: str) -> NodeProcess:
        """Start the node `name` of `cmin_ros.nodes.main`, such as "localizer" or "relocalizer"."""
        parameter_path = self.directory / f"{name}-{len(self._children)}.yaml"
        write_parameter_file(parameter_path, parameters)
        ros_arguments = ["--params-file", str(parameter_path)]
        for rule in (f"__ns:={self.namespace}", *remap_rules):
            ros_arguments += ["-r", rule]
        child = NodeProcess(name, ros_arguments, parameter_path.with_suffix(".log"))
        self._stack.callback(child.stop)
        self._children.append(child)
        return child

    def wait_until(
        self, predicate: Callable[[], _T | None], description: str, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> _T:
        """Spin the executor until `predicate` returns a truthy value, and return that value.

        Raises:
            NodeError: A node process exited, or `timeout_s` elapsed.
        """
        deadline = time.monotonic() + timeout_s
        while not (result := predicate()):
            running = [child for child in self._children if not child.is_stopped]
            if exited := next((child for child in running if child.process.poll() is not None), None):
                raise NodeError(f"The {exited.name} exited with code {exited.process.returncode}:\n{exited.read_log()}")
            if time.monotonic() > deadline:
                logs = "".join(
                    f"\n{child.name} status: {child.status.message}\n{child.read_log()}" for child in running
                )
                raise NodeError(f"Timed out after {timeout_s:.0f} s waiting for {description}.{logs}")
            self._executor.spin_once(timeout_sec=0.05)
        return result

    def call_service(self, service_type: Any, name: str, **request_fields: Any) -> Any:
        """Call the service `name`, and return its response."""
        if name not in self._service_clients:
            self._service_clients[name] = self.node.create_client(service_type, name)
        self.wait_until(self._service_clients[name].service_is_ready, name)
        future = self._service_clients[name].call_async(service_type.Request(**request_fields))
        self.wait_until(future.done, f"the response of {name}")
        return future.result()

    def wait_until_active(self, child: NodeProcess) -> None:
        """Wait for a node with `autostart` to activate. Raise InputError with its status if it fails to configure."""
        self.wait_until(
            lambda: (
                child.diagnostic_values.get("lifecycle") == "active" or child.status.level == DiagnosticStatus.ERROR
            ),
            f"the {child.name} to start",
        )
        if child.diagnostic_values.get("lifecycle") != "active":
            raise InputError(child.status.message)

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        for status in message.status:
            for child in self._children:
                if status.name == f"{self.namespace}/cmin_{child.name}" and not child.is_stopped:
                    child.status = status


def _isolate_environment(directory: Path) -> None:
    """Set environment variables so that this process and its children discover each other, and no other node."""
    for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "CYCLONEDDS_URI", *PROFILE_VARIABLES):
        os.environ.pop(name, None)
    unused_ids = [domain_id for domain_id in map(str, _DOMAIN_IDS) if domain_id != os.environ.get("ROS_DOMAIN_ID")]
    os.environ.update(
        ROS_DOMAIN_ID=random.SystemRandom().choice(unused_ids),
        ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST",
        ROS_LOG_DIR=str(directory),
        **write_image_profile(directory),
    )
    os.environ[DIRECTORY_VARIABLE] = str(directory)
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
