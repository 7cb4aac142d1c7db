"""Load tests of the ROS nodes: throughput, CPU time, latency in an outage, and resource usage over a long flight."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import Any

import numpy as np
from rich.progress import Progress

from cmin_ros.geometry.local import compute_offset_m
from cmin_ros.geometry.position import LatLon
from cmin_ros.sensors.frame import Frame
from cmin_ros.tools.profiling import ResultTable
from cmin_ros.tools.profiling.live_camera import (
    CAMERA_RATE_HZ,
    StreamLog,
    make_camera_messages,
    serialize_frames,
    stream_frames,
)
from cmin_ros.tools.profiling.tracking import summarize_latencies
from cmin_ros.tools.ros.isolated_graph import IsolatedRosGraph
from cmin_ros.tools.ros.lockstep_client import LockstepClient

# Frame indices of the outage suite. The tracker needs the frames before it to test the velocity input.
OUTAGE_FRAMES = range(4 * CAMERA_RATE_HZ, 14 * CAMERA_RATE_HZ)
OUTAGE_FLIGHT_FRAME_COUNT = 34 * CAMERA_RATE_HZ

_IMAGE_SIZES = {"720p": (1280, 720), "1080p": (1920, 1080), "4K": (3840, 2160)}
_LIVE_PARAMETERS = {"inputs.max_wait_s": 0.2, "relocalizer_nice": 10}  # the defaults, which lockstep overrides
_MAX_BUFFER_BYTES = 1 << 30  # of serialized raw frames
_BLACKOUT_PERIOD_FRAMES, _BLACKOUT_FRAMES = 300, 10


def measure_throughput(frames: Sequence[Frame], parameters: Mapping[str, Any], progress_bar: Progress) -> ResultTable:
    """Publish `frames` at `CAMERA_RATE_HZ`, in each size and encoding. The publisher shares the CPU with the node."""
    cases = list(product(_IMAGE_SIZES, ("raw", "JPEG")))
    return {
        f"{size_name} {encoding}": _measure_stream(frames, _IMAGE_SIZES[size_name], encoding == "JPEG", parameters)
        for size_name, encoding in progress_bar.track(cases, description="Streaming")
    }


def _measure_stream(
    frames: Sequence[Frame], size: tuple[int, int], is_compressed: bool, parameters: Mapping[str, Any]
) -> dict[str, float]:
    buffered_count = len(frames) if is_compressed else _MAX_BUFFER_BYTES // (3 * size[0] * size[1])
    serialized = serialize_frames(make_camera_messages(frame, size, is_compressed) for frame in frames[:buffered_count])
    with IsolatedRosGraph() as graph:
        (client := LockstepClient(graph)).start_nodes({**parameters, **_LIVE_PARAMETERS}, "localizer")
        client.send_messages(make_camera_messages(frames[0], size, is_compressed))
        log = stream_frames(graph, client, serialized, range(1, len(frames)))
    duration_s = np.ptp(list(log.publish_times_s.values())) + 1 / CAMERA_RATE_HZ
    return {
        "frames a second": len(log.publish_times_s) / duration_s,
        "fixes a second": len(log.position_indices) / duration_s,
        **summarize_latencies([log.compute_latency_ms(index) for index in log.position_indices] or [np.nan]),
    }


def measure_cpu_time(flight: Sequence[tuple[Frame, LatLon]], parameters: Mapping[str, Any]) -> ResultTable:
    """Send every frame in lockstep as 720p JPEG, with and without optical flow between the map matches."""
    rows = {}
    for name, overrides in {"every frame matched": {"tracking.map_interval_s": 0.0}, "as configured": {}}.items():
        with IsolatedRosGraph() as graph:
            (client := LockstepClient(graph)).start_nodes({**parameters, **overrides}, "localizer")
            messages = (make_camera_messages(frame, _IMAGE_SIZES["720p"], is_compressed=True) for frame, _ in flight)
            results = [client.send_messages(next(messages))]
            start_s = client.nodes["localizer"].get_cpu_time_s()
            results += map(client.send_messages, messages)
            cpu_time_s = client.nodes["localizer"].get_cpu_time_s() - start_s
        offsets_m = [
            compute_offset_m(*truth, *result.lat_lon)
            for result, (_, truth) in zip(results, flight, strict=True)
            if result.lat_lon
        ]
        rows[name] = {
            "CPU ms a frame": 1e3 * cpu_time_s / (len(flight) - 1),
            "fixes": float(sum(result.is_map_fix for result in results)),
            "RMS error cm": 100 * float(np.sqrt(np.square(offsets_m).sum() / max(len(offsets_m), 1))),
        }
    return rows


def measure_outage(frames: Sequence[Frame], parameters: Mapping[str, Any]) -> ResultTable:
    """Stream `frames`, which do not match the map during `OUTAGE_FRAMES`, with and without their velocity input."""
    return {
        "coasting": _measure_outage_case(frames, parameters),
        "lost": _measure_outage_case([replace(frame, motion=None) for frame in frames], parameters),
    }


def _measure_outage_case(frames: Sequence[Frame], parameters: Mapping[str, Any]) -> dict[str, float]:
    """The frames before the outage are sent in lockstep at 5 Hz, to time frames that are matched with the map."""
    messages = [make_camera_messages(frame, frame.image.shape[1::-1], is_compressed=True) for frame in frames]
    with IsolatedRosGraph() as graph:
        (client := LockstepClient(graph)).start_nodes({**parameters, **_LIVE_PARAMETERS}, "localizer", "relocalizer")
        tracked = list(map(client.send_messages, messages[: OUTAGE_FRAMES.start : CAMERA_RATE_HZ // 5]))
        log = stream_frames(
            graph, client, serialize_frames(messages), range(OUTAGE_FRAMES.start, len(frames)), _find_recovery
        )
    recovery_index = _find_recovery(log) or len(frames)
    times_s = [time_s for index, time_s in log.result_times_s.items() if index <= recovery_index]
    intervals_ms = 1e3 * np.diff([log.publish_times_s[OUTAGE_FRAMES.start], *times_s])
    return {
        "tracked ms": float(np.median([result.latency_ms for result in tracked])),
        "estimates": float(len(times_s)),
        "with a position": float(sum(index <= recovery_index for index in log.position_indices)),
        "p99 interval ms": float(np.percentile(intervals_ms, 99)),
        "max interval ms": float(intervals_ms.max()),
        "recovery s": log.result_times_s.get(recovery_index, np.inf) - log.publish_times_s[OUTAGE_FRAMES.stop],
    }


def _find_recovery(log: StreamLog) -> int | None:
    """Return the index of the first frame with a fix after the outage."""
    indices = (index for index, state in log.states.items() if state == "tracking" and index >= OUTAGE_FRAMES.stop)
    return min(indices, default=None)


def measure_endurance(frames: Iterable[Frame], frame_count: int, parameters: Mapping[str, Any]) -> ResultTable:
    """Run both nodes in lockstep, with periodic black frames. Return one row for each sixth of the flight."""
    rows, remaining = {}, enumerate(frames)
    with IsolatedRosGraph() as graph:
        (client := LockstepClient(graph)).start_nodes(parameters, "localizer", "relocalizer")
        for _ in range(6):
            results = []
            for index, frame in islice(remaining, frame_count // 6):
                is_visible = index % _BLACKOUT_PERIOD_FRAMES < _BLACKOUT_PERIOD_FRAMES - _BLACKOUT_FRAMES
                results.append(client.send_frame(replace(frame, image=frame.image * is_visible)))
            rows[f"to minute {frame.time_s / 60:.0f}"] = {
                "fixes": float(sum(result.is_map_fix for result in results)),
                "median ms": float(np.median([result.latency_ms for result in results])),
            } | {
                f"{name} {resource}": float(usage)
                for name, process in client.nodes.items()
                for resource, usage in process.get_resource_usage().items()
            }
    return rows
