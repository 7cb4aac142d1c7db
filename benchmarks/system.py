"""Process-level stress tests that are too slow for the test suite. The exit code is 1 if one fails.

    python benchmarks/system.py [--cycles 200] [--interrupts 10]

On a generated landscape, both nodes repeat their whole lifecycle, each is killed in flight, and nodes and commands
receive SIGINT after seeded delays.
"""

import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import typer
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from trials import run_script

from cmin_ros.flights.folder import write_flight
from cmin_ros.geometry.local import compute_offset_m
from cmin_ros.geometry.position import LatLon
from cmin_ros.maps.imagery import Imagery
from cmin_ros.model.encoder import Encoder
from cmin_ros.relocalization.build import build_index
from cmin_ros.sensors.frame import Frame
from cmin_ros.simulation.flight import simulate
from cmin_ros.simulation.landscape import write_landscape
from cmin_ros.tools.ros.isolated_graph import IsolatedRosGraph
from cmin_ros.tools.ros.lockstep_client import LockstepClient

SimulatedFlight = list[tuple[Frame, LatLon]]
CheckResults = Iterator[tuple[bool, str]]  # whether each check passed, and its description

_NODE_NAMES = "localizer", "relocalizer"
_MAX_RESOURCE_GROWTH = {"MB": 30, "threads": 1, "files": 1}  # from the first tenth of the cycles to the last
_INTERPRETER_STARTUP_S = 0.1  # an earlier SIGINT arrives before any of our code runs


def check_first_fix(client: LockstepClient, flight: SimulatedFlight, time_offset_s: float) -> bool:
    """Send frames until there is a position, and return whether it is within 15 m of the ground truth."""
    for frame, truth in flight:
        if position := client.send_frame(replace(frame, time_s=frame.time_s + time_offset_s)).lat_lon:
            return bool(np.hypot(*compute_offset_m(*truth, *position)) < 15)
    return False


def check_lifecycle_and_restart(parameters: dict[str, Any], flight: SimulatedFlight, cycle_count: int) -> CheckResults:
    with IsolatedRosGraph() as graph:
        (client := LockstepClient(graph)).start_nodes(parameters, *_NODE_NAMES)
        usage_history: dict[str, list[dict[str, float]]] = {name: [] for name in _NODE_NAMES}
        has_passed = True
        for cycle in range(1, cycle_count + 1):
            for name in _NODE_NAMES:
                for label in ("deactivate", "cleanup", "configure", "activate"):
                    service, transition = f"cmin_{name}/change_state", Transition(label=label)
                    has_passed &= graph.call_service(ChangeState, service, transition=transition).success
            if cycle % (cycle_count // 10) == 0:
                has_passed &= check_first_fix(client, flight, 100 * cycle)
                for name in _NODE_NAMES:
                    usage_history[name].append(client.nodes[name].get_resource_usage())
        yield has_passed, f"{cycle_count} lifecycle cycles of both nodes, with a fix from no prior after each tenth"
        for name, usages in usage_history.items():
            for resource, max_growth in _MAX_RESOURCE_GROWTH.items():
                amounts = [round(usage[resource]) for usage in usages]
                yield amounts[-1] - amounts[0] <= max_growth, f"The {name}'s {resource}: {amounts}"
        for index, name in enumerate(reversed(_NODE_NAMES), cycle_count + 1):
            client.nodes[name].stop(signal.SIGKILL)
            client.start_nodes(parameters, name)
            yield check_first_fix(client, flight, 100 * index), f"A fix after the {name} is killed and restarted"


def check_node_interrupts(parameters: dict[str, Any], delay_fractions: np.ndarray) -> CheckResults:
    """Interrupt each node at `delay_fractions` of 1.2 times its startup time."""
    for name in _NODE_NAMES:
        with IsolatedRosGraph() as graph:
            start_s = time.monotonic()
            graph.wait_until_active(process := graph.spawn_node(name, parameters | {"autostart": True}))
            startup_s = time.monotonic() - start_s
            process.stop()
            for delay_s in _INTERPRETER_STARTUP_S + 1.2 * startup_s * delay_fractions:
                process = graph.spawn_node(name, parameters | {"autostart": True})
                time.sleep(delay_s)
                exit_code, log = process.stop(signal.SIGINT), process.read_log()
                is_clean = exit_code in (0, -signal.SIGINT) and "Traceback" not in log
                description = f"SIGINT to the {name} at {delay_s:.1f} s: exit code {exit_code}"
                yield is_clean, description if is_clean else f"{description}\n{log}"


def check_command_interrupts(arguments: list[Any], output_path: Path, delay_fractions: np.ndarray) -> CheckResults:
    """Check that the output is complete or absent, and that no temporary file remains.

    An interrupted index build keeps its work directory, so that it can resume.
    """
    command = [sys.executable, "-m", "cmin_ros.cli.main", *map(str, arguments), "--out", str(output_path)]
    start_s = time.monotonic()
    subprocess.run(command, capture_output=True, check=True)
    duration_s, expected_size = time.monotonic() - start_s, output_path.stat().st_size
    for delay_s in _INTERPRETER_STARTUP_S + duration_s * delay_fractions:
        output_path.unlink(missing_ok=True)
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            time.sleep(delay_s)
            had_finished = process.poll() is not None or output_path.exists()
            process.send_signal(signal.SIGINT)
            log, exit_code = process.communicate()[0], process.returncode
        is_clean = (
            (exit_code in (130, -signal.SIGINT) or had_finished)
            and (not output_path.exists() or abs(output_path.stat().st_size / expected_size - 1) < 0.05)
            and "Traceback" not in log
            and not any(output_path.parent.rglob("*.partial*"))
        )
        description = f"SIGINT to cmin {arguments[0]} at {delay_s:.1f} s: exit code {exit_code}"
        yield is_clean, description if is_clean else f"{description}\n{log}"


def run_checks(directory: Path, cycle_count: int, interrupt_count: int) -> CheckResults:
    map_path, index_path = write_landscape(directory, 400).map, directory / "index"
    with Imagery(map_path) as imagery:
        build_index(imagery, Encoder(), index_path)
        flight = list(simulate(imagery, 30, rate_hz=2))
    parameters = {"map": str(map_path), "index": str(index_path)}
    if cycle_count:
        yield from check_lifecycle_and_restart(parameters, flight, max(cycle_count, 10))
    if interrupt_count:
        fractions = (np.arange(interrupt_count) + np.random.default_rng(0).random(interrupt_count)) / interrupt_count
        yield from check_node_interrupts(parameters, fractions)
        arguments = ["track", write_flight(directory / "flight", flight), "--map", map_path, "--index", index_path]
        yield from check_command_interrupts(arguments, directory / "track.csv", fractions)
        yield from check_command_interrupts(["index", "build", "--map", map_path], directory / "built", fractions)


def main(
    cycles: Annotated[int, typer.Option(min=0, help="Number of lifecycle cycles.")] = 200,
    interrupts: Annotated[int, typer.Option(min=0, help="Number of interrupts for each program.")] = 10,
) -> None:
    # A shell's background job ignores SIGINT, and its child processes would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    has_failed = False
    with TemporaryDirectory() as directory:
        for has_passed, description in run_checks(Path(directory), cycles, interrupts):
            typer.echo(f"{'ok  ' if has_passed else 'FAIL'} {description}")
            has_failed |= not has_passed
    raise typer.Exit(int(has_failed))


if __name__ == "__main__":
    run_script(main)
