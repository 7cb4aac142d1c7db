"""`cmin sim`."""

from pathlib import Path
from typing import Annotated

import typer

from cmin_ros.cli.demo import AsJson, FixedWing, FrameCount, Height, MapPath, MountAngle, PlotPath, Seed, Speed


def run_simulation(
    map_path: MapPath = None,
    scene_path: Annotated[
        Path | None, typer.Option("--ground", help="Imagery of another date, to texture the ground with.")
    ] = None,
    world_directory: Annotated[
        Path | None, typer.Option("--world", help="Instead of flying, write this directory for gazebo.launch.py.")
    ] = None,
    plot_path: PlotPath = Path("cmin_sim.png"),
    frame_count: FrameCount = 400,
    height_m: Height = 100.0,
    mount_angle_deg: MountAngle = 0.0,
    fixed_wing: FixedWing = False,
    speed_mps: Speed = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Generate a Gazebo world from a map, and fly it through the real nodes, with a teleport halfway."""
    from cmin_ros.cli.console import create_progress_bar
    from cmin_ros.tools.demo.runner import DemoRunner
    from cmin_ros.tools.demo.scenario import Vehicle

    vehicle = Vehicle(height_m, speed_mps, mount_angle_deg, fixed_wing)
    with create_progress_bar() as progress:
        runner = DemoRunner(map_path, plot_path, frame_count, vehicle, seed, as_json, progress)
        summary = runner.run_gazebo_camera(scene_path, world_directory)
    typer.echo(summary)
