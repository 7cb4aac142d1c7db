"""Export of a Gazebo world and the nodes' parameters, as the directory that gazebo.launch.py runs."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from cmin_ros.common.files import write_directory_atomically
from cmin_ros.maps.imagery import Imagery
from cmin_ros.pipeline.parameters import write_parameter_file
from cmin_ros.simulation.gazebo.world import write_world
from cmin_ros.simulation.route import DronePose


def export_world(
    output_directory: Path, scene_imagery: Imagery, poses: Sequence[DronePose], map_path: Path, copy_map: bool
) -> None:
    """Write a world that covers `poses`, and params.yaml, atomically into a new or empty `output_directory`.

    Pass `copy_map` if `map_path` is a temporary file.
    """
    with write_directory_atomically(
        output_directory, lambda existing: not any(existing.iterdir()), "an empty directory"
    ) as temporary_directory:
        temporary_directory.mkdir()
        world_frame = write_world(temporary_directory, scene_imagery, poses)
        if copy_map:
            shutil.copy(map_path, temporary_directory)
        parameters = {
            "map": str(output_directory.resolve() / map_path.name if copy_map else map_path),
            "camera": {"mount_deg": list(poses[0].mount_deg)},
            # With this origin, cmin/odometry is in world coordinates.
            "output": {"origin": f"{world_frame.lat},{world_frame.lon}", "ground_altitude_m": 0.0},
        }
        write_parameter_file(temporary_directory / "params.yaml", parameters)
