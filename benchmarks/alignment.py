"""Accuracy of the mount rotation, camera delay and map offset that `cmin doctor` estimates, on simulated bags.

python benchmarks/alignment.py MAP [--flights 3] [--seconds 300]
"""

import math
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer
from markdown_tables import format_table
from scipy.spatial.transform import Rotation
from trials import run_script

from cmin_ros.flights.bags.storage import Bag
from cmin_ros.geometry.attitude import DEFAULT_MOUNT, make_mount_attitude
from cmin_ros.geometry.position import EastNorth
from cmin_ros.maps.imagery import Imagery
from cmin_ros.pipeline.settings import NodeSettings
from cmin_ros.simulation.sensors import SensorNoise
from cmin_ros.tools.doctor.runner import CheckRunner
from cmin_ros.tools.simulated_bag import CalibrationErrors, write_simulated_bag


def main(
    map_path: Path,
    flight_count: Annotated[int, typer.Option("--flights", min=1)] = 3,
    duration_s: Annotated[int, typer.Option("--seconds", min=30)] = 300,
    tilt_deg: Annotated[float, typer.Option(min=0, help="Tilt error. Half of it is time-correlated.")] = 0.5,
) -> None:
    """Inject a mount rotation of 3° about a random axis, a camera delay of 150 ms, and a map offset of 5 m."""
    rows = []
    for seed in range(flight_count):
        rng = np.random.default_rng(seed)
        rotation = Rotation.from_rotvec(Rotation.random(random_state=rng).apply([3, 0, 0]), degrees=True)
        errors = CalibrationErrors(rotation, 0.15, EastNorth(5 * np.exp(1j * rng.uniform(0, math.tau))))
        with TemporaryDirectory() as directory, closing(CheckRunner(NodeSettings(map=str(map_path)))) as runner:
            bag_path = Path(directory) / "bag"
            with Imagery(map_path) as imagery:
                write_simulated_bag(bag_path, imagery, duration_s, errors, SensorNoise(tilt_deg), seed)
            with Bag(bag_path) as bag:
                findings = [*runner.check_setup(), *runner.check_bag(bag, {}, iter)]
        estimated, row = runner.estimated_parameters, {"Seed": seed}
        rows.append(row)
        typer.echo("\n".join(finding.message for finding in findings[-3:]))
        if "camera.mount_deg" in estimated:
            mount = make_mount_attitude(*estimated["camera.mount_deg"])
            residual_deg = ((DEFAULT_MOUNT * rotation).inv() * mount).as_rotvec(degrees=True)
            total_deg, residual_tilt_deg = np.linalg.norm(residual_deg), np.hypot(*residual_deg[:2])
            row |= {"Mount residual": f"{total_deg:.2f}°", "Its tilt": f"{residual_tilt_deg:.2f}°"}
        if "inputs.camera_delay_s" in estimated:
            row["Delay residual, ms"] = 1e3 * abs(estimated["inputs.camera_delay_s"] - errors.delay_s)
        if "errors.map_east_m" in estimated:
            map_offset = EastNorth(estimated["errors.map_east_m"], estimated["errors.map_north_m"])
            row["Map offset residual, m"] = abs(map_offset - errors.map_offset)
    typer.echo("\n" + format_table(rows))


if __name__ == "__main__":
    run_script(main)
