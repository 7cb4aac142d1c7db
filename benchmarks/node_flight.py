"""Replay a flight directory through the localizer node, and compare its positions with those of `cmin track`.

    python benchmarks/node_flight.py FLIGHT --map MAP

Both start from --start, or else from the first ground truth. The exit code is 1 if they disagree.
"""

import subprocess
import sys
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from trials import run_script

from cmin_ros.cli.console import create_progress_bar
from cmin_ros.errors import BadFrame
from cmin_ros.flights.folder import Flight
from cmin_ros.flights.trajectory import TrajectoryRow, read_trajectory
from cmin_ros.geometry.local import compute_offset_m
from cmin_ros.tools.ros.isolated_graph import IsolatedRosGraph
from cmin_ros.tools.ros.lockstep_client import FrameResult, LockstepClient


def track_offline(flight: Path, map_path: Path, start: str, output_path: Path) -> list[TrajectoryRow]:
    command = [
        sys.executable,
        "-m",
        "cmin_ros.cli.main",
        "track",
        flight,
        "--no-relocalize",
    ]  # no relocalizer node runs
    subprocess.run([*command, "--map", map_path, f"--start={start}", "--out", output_path], check=True)
    return read_trajectory(output_path)


def track_with_node(graph: IsolatedRosGraph, flight: Flight, map_path: Path, start: str) -> dict[int, FrameResult]:
    """Return the node's result by frame index. Unreadable frames are omitted."""
    client, results = LockstepClient(graph), {}
    has_heading = flight.shots[0].load().has_heading
    client.start_nodes({"map": str(map_path), "start": start, "inputs.has_heading": has_heading}, "localizer")
    with create_progress_bar() as progress_bar:
        for index, record in enumerate(progress_bar.track(flight.shots, description="Replaying")):
            try:
                results[index] = client.send_frame(record.load())
            except BadFrame as error:
                typer.echo(error, err=True)
    return results


def main(
    flight: Path,
    map_path: Annotated[Path, typer.Option("--map")],
    start: Annotated[str | None, typer.Option(help="LAT,LON")] = None,
) -> None:
    recording = Flight(flight)
    start = start or ",".join(map(str, recording.shots[0].truth or ()))
    with IsolatedRosGraph() as graph:
        rows = track_offline(flight, map_path, start, graph.directory / "track.csv")
        results = track_with_node(graph, recording, map_path, start)
    distances_m, mahalanobis_distances, mismatch_count = [], [], 0
    for index, result in results.items():
        row = rows[index]
        if result.lat_lon and row.state != "none":
            offset_m = compute_offset_m(row.lat, row.lon, *result.lat_lon)
            distances_m.append(np.linalg.norm(offset_m))
            mahalanobis_distances.append(np.sqrt(offset_m @ np.linalg.solve(row.covariance, offset_m)))
        else:
            mismatch_count += bool(result.lat_lon) != (row.state != "none")
    median_ms, p99_ms = np.percentile([result.latency_ms for result in results.values()], [50, 99])
    max_mahalanobis = max(mahalanobis_distances, default=0)
    typer.echo(f"{len(results)} frames: {len(distances_m)} with a position in both runs, {mismatch_count} in only one")
    typer.echo(f"Maximum difference: {max(distances_m, default=0):.3f} m, {max_mahalanobis:.3f} sigma")
    typer.echo(f"Node, image published to fix received: median {median_ms:.0f} ms, p99 {p99_ms:.0f} ms")
    typer.echo(f"Offline, decoded frame to estimate: median {np.median([row.ms or 0 for row in rows]):.0f} ms")
    raise typer.Exit(int(mismatch_count > 0 or max_mahalanobis > 1))


if __name__ == "__main__":
    run_script(main)
