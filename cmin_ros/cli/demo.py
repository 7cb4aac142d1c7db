"""`cmin demo`, and the options that it has in common with `cmin sim`."""

from pathlib import Path
from typing import Annotated

import typer

MapPath = Annotated[Path | None, typer.Option("--map", help="The map to fly over. Default: a synthetic landscape.")]
PlotPath = Annotated[Path, typer.Option("--out", help="Output path of the plot.")]
FrameCount = Annotated[int, typer.Option("--frames", min=10, max=10_000, help="Number of frames, at 2 Hz.")]
Height = Annotated[float, typer.Option("--height", min=25, max=5000, help="Height above the ground, in meters.")]
MountAngle = Annotated[
    float, typer.Option("--mount-angle", min=0, max=45, help="Camera angle from nadir toward the nose, in degrees.")
]
FixedWing = Annotated[bool, typer.Option("--fixed-wing", help="Fly at a constant speed, with banked turns.")]
Speed = Annotated[
    float | None, typer.Option("--speed", min=1, max=60, help="Speed in m/s. Default: 12, or 25 with --fixed-wing.")
]
Seed = Annotated[int, typer.Option(min=0, help="Random seed of the landscape, the route and the sensor errors.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only the metrics, as JSON.")]


def run_demo(
    map_path: MapPath = None,
    plot_path: PlotPath = Path("cmin_demo.png"),
    frame_count: FrameCount = 120,
    height_m: Height = 100.0,
    mount_angle_deg: MountAngle = 0.0,
    fixed_wing: FixedWing = False,
    speed_mps: Speed = None,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Fly a simulated camera through the real nodes, with a blackout, a position jump and relocalization."""
    from cmin_ros.cli.console import create_progress_bar
    from cmin_ros.tools.demo.runner import DemoRunner
    from cmin_ros.tools.demo.scenario import Vehicle

    vehicle = Vehicle(height_m, speed_mps, mount_angle_deg, fixed_wing)
    with create_progress_bar() as progress:
        summary = DemoRunner(map_path, plot_path, frame_count, vehicle, seed, as_json, progress).run_builtin_camera()
    typer.echo(summary)
