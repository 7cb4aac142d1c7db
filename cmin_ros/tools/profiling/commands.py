"""Wall time of whole `cmin` commands, each in its own process."""

import os
import subprocess
import sys
import time
from pathlib import Path

from rich.progress import Progress

from cmin_ros.errors import InputError
from cmin_ros.flights.folder import Flight, write_flight
from cmin_ros.geometry.position import LatLon
from cmin_ros.tools.profiling import ResultTable


def time_commands(
    flight: Flight,
    map_paths: list[str],
    start: LatLon,
    setting_overrides: list[str],
    work_directory: Path,
    progress_bar: Progress,
) -> ResultTable:
    """Time each command. "ms a frame" excludes startup, which is measured by tracking the first frame alone."""
    first_frame = write_flight(work_directory / "first_frame", [(flight.shots[0].load(), start)])
    trajectory, bag, index = (work_directory / name for name in ("track.csv", "bag", "index"))
    set_options = [f"--set={override}" for override in setting_overrides]
    common_options = [f"--map={path}" for path in map_paths] + set_options
    track_options = [*common_options, f"--start={start.lat},{start.lon}", "--no-relocalize", f"--out={trajectory}"]
    arguments: dict[str, list[object]] = {
        "--help": ["--help"],
        "first fix, first run": ["track", first_frame, *track_options],
        "first fix": ["track", first_frame, *track_options],
        "bag from-flight": ["bag", "from-flight", flight.path, f"--out={bag}"],
        "track, bag": ["track", bag, *track_options],
        "track, directory": ["track", flight.path, *track_options],
        "report": ["report", trajectory, flight.path, *common_options, f"--out={work_directory / 'report.html'}"],
        "index build": ["index", "build", *common_options, f"--out={index}"],
        "relocalize, one frame": ["relocalize", first_frame, f"--index={index}", *set_options, f"--out={trajectory}"],
    }
    environment, rows = os.environ | {"NUMBA_CACHE_DIR": str(work_directory / "kernels")}, {}
    for name in progress_bar.track(list(arguments), description="Running commands"):
        command, start_s = [sys.executable, "-m", "cmin_ros.cli.main", *map(str, arguments[name])], time.perf_counter()
        process = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
        if process.returncode:
            raise InputError(f"`cmin {name}` failed: {process.stderr.strip().rpartition(os.linesep)[2]}")
        rows[name] = {"s": time.perf_counter() - start_s}
    for name in ("track, bag", "track, directory"):
        rows[name]["ms a frame"] = 1e3 * (rows[name]["s"] - rows["first fix"]["s"]) / max(len(flight.shots) - 1, 1)
    return rows
