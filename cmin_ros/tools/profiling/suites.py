"""Selection of profiling suites, and the map and flight that they share."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rich.progress import Progress

from cmin_ros.common.hardware import describe_hardware
from cmin_ros.errors import InputError
from cmin_ros.evaluation.replay import ReplayResult, replay_frames
from cmin_ros.flights.folder import Flight, write_flight
from cmin_ros.geometry.camera import Camera
from cmin_ros.geometry.position import LatLon
from cmin_ros.maps.imagery import Imagery
from cmin_ros.relocalization.build import build_index
from cmin_ros.sensors.frame import Frame
from cmin_ros.simulation.faults import FAULTS
from cmin_ros.simulation.flight import simulate
from cmin_ros.simulation.landscape import write_landscape
from cmin_ros.tools.profiling import ResultTable, commands, network, tracking
from cmin_ros.tracking.settings import Settings
from cmin_ros.tracking.tracker import Tracker

_CAMERA = Camera.from_focal_length(1280, 720, 900)


@dataclass(frozen=True)
class ProfilingOptions:
    settings: Settings
    setting_overrides: list[str]  # the `--set` arguments that gave `settings`, for subprocesses
    map_paths: list[Path] | None  # None: generate a landscape
    flight_path: Path | None  # None: simulate a flight
    start: LatLon | None
    frame_count: int
    endurance_minutes: int


def run_suites(
    names: Iterable[str], options: ProfilingOptions, progress_bar: Progress
) -> tuple[dict[str, str], dict[str, ResultTable]]:
    """Return descriptions of the CPU and the model, and the results of each named suite."""
    with ExitStack() as stack:
        runner = _SuiteRunner(options, stack, progress_bar)
        results = {name: runner.run_suite(name) for name in names}
    return {"cpu": describe_hardware(), "model": runner.encoder.description}, results


class _SuiteRunner:
    """Creates the map, the flight and the tracker's results on first use, and shares them between suites."""

    def __init__(self, options: ProfilingOptions, stack: ExitStack, progress_bar: Progress) -> None:
        self._options, self._progress_bar = options, progress_bar
        self._work_directory = Path(stack.enter_context(TemporaryDirectory()))
        self._stack = stack
        self.encoder = options.settings.model.load_encoder()

    def run_suite(self, name: str) -> ResultTable:
        return {
            "stages": lambda: tracking.summarize_stages(self._tracking_results),
            "peers": lambda: tracking.compare_matchers(self._tracking_results, self._imagery[0], self._progress_bar),
            "commands": self._time_commands,
            "node": self._measure_throughput,
            "cpu-time": self._measure_cpu_time,
            "outage": self._measure_outage,
            "endurance": self._measure_endurance,
            "network": lambda: network.time_network(self.encoder.device),
            "kernels": lambda: network.time_kernels(self.encoder.device),
        }[name]()

    def _time_commands(self) -> ResultTable:
        return commands.time_commands(
            self._flight,
            self._map_paths,
            self._start,
            self._options.setting_overrides,
            self._work_directory,
            self._progress_bar,
        )

    def _measure_throughput(self) -> ResultTable:
        from cmin_ros.tools.profiling.nodes import CAMERA_RATE_HZ, measure_throughput  # imports ROS

        flight, parameters = self._simulate_node_flight(
            self._options.frame_count, rate_hz=CAMERA_RATE_HZ, camera=_CAMERA
        )
        return measure_throughput([frame for frame, _ in flight], parameters, self._progress_bar)

    def _measure_cpu_time(self) -> ResultTable:
        from cmin_ros.tools.profiling.nodes import CAMERA_RATE_HZ, measure_cpu_time  # imports ROS

        flight, parameters = self._simulate_node_flight(
            self._options.frame_count, rate_hz=CAMERA_RATE_HZ, camera=_CAMERA
        )
        return measure_cpu_time(list(flight), parameters)

    def _measure_outage(self) -> ResultTable:
        from cmin_ros.tools.profiling import nodes  # imports ROS

        flight, parameters = self._simulate_node_flight(
            nodes.OUTAGE_FLIGHT_FRAME_COUNT,
            rate_hz=nodes.CAMERA_RATE_HZ,
            faults={nodes.OUTAGE_FRAMES: FAULTS["wrong map"]},
            vio_drift_fraction=0.02,
        )
        return nodes.measure_outage([frame for frame, _ in flight], parameters | {"index": self._index_path})

    def _measure_endurance(self) -> ResultTable:
        from cmin_ros.tools.profiling.nodes import measure_endurance  # imports ROS

        flight, parameters = self._simulate_node_flight(frame_count := 60 * self._options.endurance_minutes, rate_hz=1)
        return measure_endurance((frame for frame, _ in flight), frame_count, parameters | {"index": self._index_path})

    @cached_property
    def _index_path(self) -> str:
        build_index(self._imagery[0], self.encoder, path := self._work_directory / "nodes.index")
        return str(path)

    @cached_property
    def _imagery(self) -> list[Imagery]:
        """The map, and the scene imagery that a simulated camera sees."""
        map_paths = self._options.map_paths
        paths = (map_paths, map_paths) if map_paths else write_landscape(self._work_directory, 800)
        return [self._stack.enter_context(Imagery(path)) for path in paths]

    @property
    def _map_paths(self) -> list[str]:
        return [str(path) for path in self._imagery[0].paths]

    @cached_property
    def _flight(self) -> Flight:
        if self._options.flight_path:
            return Flight(self._options.flight_path)
        frames = self._simulate_flight(self._options.frame_count, camera=_CAMERA)
        return Flight(write_flight(self._work_directory / "flight", frames))

    @property
    def _start(self) -> LatLon:
        if (start := self._options.start or self._flight.shots[0].prior or self._flight.shots[0].truth) is None:
            raise InputError("The flight's first frame has no prior and no ground truth. Set --start=LAT,LON.")
        return start

    @cached_property
    def _tracking_results(self) -> list[ReplayResult]:
        """The tracker's result for each frame. Heatmaps are dropped to limit memory use."""
        records = self._flight.shots[: self._options.frame_count]
        with closing(Tracker(self._imagery[0], self.encoder, self._options.settings)) as tracker:
            tracker.start(*self._start)
            tracker.warm_up()
            results = self._progress_bar.track(
                replay_frames(records, lambda _, frame: tracker.update(frame)), len(records), description="Tracking"
            )
            return [replace(result, estimate=replace(result.estimate, heatmap=None)) for result in results]

    def _simulate_flight(self, frame_count: int, **simulation_options: Any) -> Iterable[tuple[Frame, LatLon]]:
        flight = simulate(self._imagery[1], frame_count, **simulation_options)
        return self._progress_bar.track(flight, frame_count, description="Simulating")

    def _simulate_node_flight(
        self, frame_count: int, **simulation_options: Any
    ) -> tuple[Iterator[tuple[Frame, LatLon]], dict[str, Any]]:
        """Return simulated frames with their true positions, and the node parameters for tracking them."""
        first = next(flight := iter(self._simulate_flight(frame_count, **simulation_options)))
        parameters = self._options.settings.model_dump(mode="json", exclude_defaults=True)
        return chain([first], flight), parameters | {"map": self._map_paths, "start": list(first[1])}
