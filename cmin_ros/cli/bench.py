"""`cmin bench`."""

import json
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from cmin_ros.cli.console import create_progress_bar
from cmin_ros.cli.options import SettingOverrides, parse_lat_lon_option, parse_settings
from cmin_ros.errors import InputError
from cmin_ros.nodes import require_ros


class Suite(str, Enum):
    STAGES = "stages"
    BASELINES = "peers"
    COMMANDS = "commands"
    NODE = "node"
    CPU_TIME = "cpu-time"
    OUTAGE = "outage"
    ENDURANCE = "endurance"
    NETWORK = "network"
    KERNELS = "kernels"
    ALL = "all"


def run_benchmarks(
    flight: Annotated[Path | None, typer.Argument(help="A flight directory. Default: a simulated flight.")] = None,
    map_paths: Annotated[list[Path] | None, typer.Option("--map", help="Default: a generated landscape.")] = None,
    suites: Annotated[list[Suite] | None, typer.Option("--suite", help="May be repeated. Default: stages.")] = None,
    start: Annotated[str | None, typer.Option(metavar="LAT,LON", help="The flight's initial position.")] = None,
    frames: Annotated[int, typer.Option(min=2, max=2000, help="Maximum number of frames to time.")] = 300,
    minutes: Annotated[int, typer.Option(min=1, max=600, help="Flight duration of the endurance suite.")] = 60,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object.")] = False,
    overrides: SettingOverrides = None,
) -> None:
    """Time the tracker's stages, baseline matchers, the nodes, whole commands, the network or its GPU kernels."""
    selected = Suite if Suite.ALL in (suites or ()) else suites or [Suite.STAGES]
    suite_names = [suite.value for suite in selected if suite is not Suite.ALL]
    if flight and not map_paths:
        raise InputError(f"The flight {flight} needs a map. Set --map.")
    if {"node", "cpu-time", "outage", "endurance"} & set(suite_names):
        require_ros()

    from cmin_ros.tools.profiling.suites import ProfilingOptions, run_suites

    options = ProfilingOptions(
        settings=parse_settings(overrides),
        setting_overrides=overrides or [],
        map_paths=map_paths,
        flight_path=flight,
        start=parse_lat_lon_option("--start", start) if start else None,
        frame_count=frames,
        endurance_minutes=minutes,
    )
    with create_progress_bar() as progress_bar:
        environment, results = run_suites(suite_names, options, progress_bar)
    if as_json:
        typer.echo(json.dumps(environment | results, indent=2))
        return
    typer.echo(f"CPU: {environment['cpu']}\n{environment['model']}")
    for suite_name, rows in results.items():
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        table = Table(f"\n{suite_name}", *columns, box=None)
        for label, row in rows.items():
            table.add_row(label, *(f"{round(row[column], 1):g}" if column in row else "" for column in columns))
        Console().print(table)
