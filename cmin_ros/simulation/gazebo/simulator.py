"""A headless Gazebo on loopback that renders on request, so that its frames do not depend on the machine's speed."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from cmin_ros.common.files import expand_user_path
from cmin_ros.errors import InputError
from cmin_ros.geometry.camera import Camera
from cmin_ros.maps.imagery import Imagery
from cmin_ros.simulation.gazebo.world import WORLD_FILENAME, write_world
from cmin_ros.simulation.route import DronePose


def find_gazebo_prefix() -> Path:
    """Return the conda environment that contains Gazebo and its Python bindings, or raise InputError."""
    prefix = expand_user_path(os.environ.get("CMIN_GAZEBO") or Path(sys.prefix, "gazebo")).absolute()
    if not all((prefix / "bin" / program).is_file() for program in ("gz", "python")):
        raise InputError(f"Gazebo is not installed in {prefix}: run `make gazebo`, or set CMIN_GAZEBO to its prefix.")
    return prefix


@contextmanager
def run_gazebo(
    scene_imagery: Imagery, poses: Sequence[DronePose], frame_period_s: float
) -> Iterator[Callable[[DronePose], tuple[np.ndarray, Camera, DronePose]]]:
    """Run a Gazebo world of `scene_imagery` around `poses`, for the duration of the `with` block.

    Yields:
        A function that moves the drone to a pose and steps the world once. It returns the image, the intrinsics and
        the pose that Gazebo's sensors report, and raises InputError if Gazebo has exited.
    """
    prefix = find_gazebo_prefix()
    with tempfile.TemporaryDirectory(prefix="cmin-gazebo-") as directory, Path(directory, "log").open("wb") as log:
        world_frame = write_world(Path(directory), scene_imagery, poses, frame_period_s)
        script_path = Path(__file__).with_name("relay.py")
        relay = subprocess.Popen(
            [prefix / "bin/python", "-I", script_path, Path(directory, WORLD_FILENAME), str(frame_period_s)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=_make_environment(prefix),
            start_new_session=True,  # Ctrl-C then skips the relay, and one signal ends both it and its server
        )

        def render_view(pose: DronePose) -> tuple[np.ndarray, Camera, DronePose]:
            assert relay.stdin and relay.stdout
            position = [*world_frame.to_meters(pose.lat, pose.lon).tolist(), float(pose.height_m)]
            try:
                os.write(relay.stdin.fileno(), pickle.dumps((position, pose.body_attitude.as_quat().tolist())))
                pixels, intrinsics, (lat, lon, height_m), quaternion = pickle.load(relay.stdout)
            except (BrokenPipeError, EOFError, pickle.UnpicklingError):
                log_tail = Path(log.name).read_text(errors="replace")[-2000:].strip()
                raise InputError(f"Gazebo exited unexpectedly. The end of its log:\n{log_tail}") from None
            camera = Camera.from_ros(*intrinsics)
            image = np.frombuffer(pixels, np.uint8).reshape(camera.height, camera.width, 3)
            attitude = Rotation.from_quat(quaternion)
            return image, camera, replace(pose, lat=lat, lon=lon, height_m=height_m, body_attitude=attitude)

        with relay:
            try:
                yield render_view
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(relay.pid, signal.SIGKILL)


def _make_environment(prefix: Path) -> dict[str, str]:
    """Return an environment with `prefix` activated, a private partition, and no ROS or other Gazebo libraries."""
    excluded_prefixes = ("GZ_", "LD_LIBRARY_PATH", "PYTHON", "DISPLAY")
    return {name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)} | {
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        "OGRE2_RESOURCE_PATH": str(prefix / "lib/OGRE-Next"),
        "GZ_IP": "127.0.0.1",
        "GZ_PARTITION": f"cmin_{os.urandom(4).hex()}",
    }
