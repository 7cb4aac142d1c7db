"""Gazebo worlds and `cmin sim`. Only the tests marked needs_gazebo run Gazebo."""

import json
import os
import signal
import subprocess
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image

from cmin_ros.errors import InputError
from cmin_ros.geometry.local import LocalFrame, compute_offset_m
from cmin_ros.pipeline.settings import NodeSettings
from cmin_ros.simulation.camera import SimulatedCamera
from cmin_ros.simulation.flight import DEFAULT_CAMERA
from cmin_ros.simulation.gazebo.simulator import find_gazebo_prefix, run_gazebo
from cmin_ros.simulation.route import generate_route
from cmin_ros.tools.gazebo_export import export_world
from helpers.cli import CMIN_COMMAND, TIMEOUT_S, run_cmin_process, wait_until

CONFIG_DIRECTORY = Path(__file__).parents[2] / "config"


def get_gazebo_skip_reason():
    try:
        find_gazebo_prefix()
    except InputError as error:
        return str(error)
    return ""


needs_gazebo = pytest.mark.skipif(bool(get_gazebo_skip_reason()), reason=get_gazebo_skip_reason())
needs_ros = pytest.mark.skipif(not find_spec("rclpy"), reason="ROS 2 is not installed")


@pytest.fixture(scope="module")
def world_directory(landscape, tmp_path_factory):
    path = tmp_path_factory.mktemp("worlds") / "a <b> & ç"
    result = run_cmin_process("sim", "--map", landscape.map, "--ground", landscape.ground, "--world", path)
    assert result.returncode == 0, result.stderr
    return path


@pytest.fixture(scope="module")
def sdf(world_directory):
    return ElementTree.parse(world_directory / "world.sdf")


@pytest.fixture(scope="module")
def world_origin(sdf):
    return [float(sdf.findtext(f".//{name}_deg")) for name in ("latitude", "longitude")]


def list_gazebo_commands(directory):
    """Return the command lines that refer to a temporary world inside `directory`."""
    output = subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, text=True, check=True).stdout
    return [line for line in output.splitlines() if f"{directory}/tmp/cmin-gazebo" in line]


def test_world_textures_are_georeferenced_scene_imagery(world_directory, sdf, world_origin, ground):
    covered_m2 = 0
    for visual in sdf.iterfind(".//link[@name='ground']/visual"):
        east, north = map(float, visual.findtext("pose").split()[:2])
        side_m = float(visual.findtext(".//size").split()[0])
        texture = np.asarray(Image.open(world_directory / visual.findtext(".//albedo_map")))
        resolution_m = side_m / len(texture)
        expected, valid = ground.read(
            LocalFrame(*world_origin), east - side_m / 2, north + side_m / 2, resolution_m, *texture.shape[:2]
        )
        assert np.array_equal(texture[valid], expected[valid])
        covered_m2 += valid.sum() * resolution_m**2
    assert covered_m2 == pytest.approx(600**2, rel=0.01)


def test_world_parameters_contain_map_and_origin(world_directory, world_origin, landscape):
    parameters = yaml.safe_load((world_directory / "params.yaml").read_bytes())["/**"]["ros__parameters"]
    settings = NodeSettings.model_validate(parameters)
    assert settings.map == [str(landscape.map)]
    assert list(settings.output.origin) == world_origin


def test_bridge_config_lists_every_world_topic(sdf):
    world_topics = {f"/{element.text}" for element in sdf.iter() if element.tag.endswith("topic")}
    bridge_config = yaml.safe_load((CONFIG_DIRECTORY / "gz_bridge.yaml").read_text())
    assert {entry["topic_name"] for entry in bridge_config} == world_topics | {"/clock"}


@pytest.mark.parametrize("output_name", [".", "notes.txt"])
def test_export_world_does_not_overwrite_existing_files(tmp_path, landscape, ground, output_name):
    (tmp_path / "notes.txt").write_text("original")
    with pytest.raises(InputError, match="not an empty directory"):
        export_world(tmp_path / output_name, ground, list(generate_route(ground, 2)), landscape.map, copy_map=False)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    assert (tmp_path / "notes.txt").read_text() == "original"


def test_export_world_leaves_no_output_after_failure(tmp_path, ground):
    poses = list(generate_route(ground, 2))
    with pytest.raises(InputError, match="No such file"):
        export_world(tmp_path / "world", ground, poses, tmp_path / "missing.tif", copy_map=True)
    assert not list(tmp_path.iterdir())


@needs_ros
@pytest.mark.parametrize(
    ("arguments", "expected_text"), [([], "make gazebo"), (["--ground", "a.tif", "--world", "w"], "needs --map")]
)
def test_sim_reports_invalid_input_in_one_line(working_directory, monkeypatch, arguments, expected_text):
    monkeypatch.setenv("CMIN_GAZEBO", str(working_directory))
    result = run_cmin_process("sim", *arguments)
    assert result.returncode == 2
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1
    assert expected_text in result.stderr


@needs_gazebo
@pytest.mark.parametrize("mount_angle_deg", [0, 20])
def test_gazebo_view_matches_the_simulated_camera(ground, mount_angle_deg):
    poses = list(generate_route(ground, 5, rate_hz=0.1, mount_angle_deg=mount_angle_deg))
    simulated_camera = SimulatedCamera(ground, DEFAULT_CAMERA)
    with run_gazebo(ground, poses, 0.5) as render_view:
        for pose in poses:
            image, camera, reported_pose = render_view(pose)
            expected = simulated_camera.render_image(pose.lat, pose.lon, pose.height_m, pose.camera_attitude)
            assert np.hypot(*cv2.phaseCorrelate(image.mean(axis=2), expected.mean(axis=2))[0]) < 0.5
            assert np.corrcoef(image.ravel(), expected.ravel())[0, 1] > 0.95
            assert camera.matrix == pytest.approx(DEFAULT_CAMERA.matrix, abs=0.51)
            assert np.linalg.norm(compute_offset_m(pose.lat, pose.lon, reported_pose.lat, reported_pose.lon)) < 0.05
            assert reported_pose.height_m == pytest.approx(pose.height_m)
            assert (reported_pose.body_attitude * pose.body_attitude.inv()).magnitude() < 1e-6


@needs_gazebo
@needs_ros
def test_sim_gives_fixes_and_recovers_from_teleport(working_directory, landscape):
    result = run_cmin_process("sim", "--map", landscape.map, "--frames", "40", "--json")
    assert result.returncode == 0, result.stderr
    metrics = json.loads(result.stdout)
    assert metrics["fix_share"] >= 0.95
    assert metrics["median_error_m"] <= 2
    assert metrics["jump_m"] > 200
    assert metrics["recovery_frames"] <= 10
    assert (working_directory / "cmin_sim.png").is_file()
    wait_until(lambda: not list_gazebo_commands(working_directory))


@needs_gazebo
@needs_ros
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_sim_leaves_no_gazebo_process(working_directory, landscape, signal_number):
    def is_server_running():
        return any("gz sim" in command for command in list_gazebo_commands(working_directory))

    command = [*CMIN_COMMAND, "sim", "--map", landscape.map]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process:
        try:
            wait_until(lambda: is_server_running() or process.poll() is not None)
            os.killpg(process.pid, signal_number)
            assert b"Traceback" not in process.communicate(timeout=TIMEOUT_S)[1]
        finally:
            process.kill()
    assert process.returncode in (130, -signal_number)
    wait_until(lambda: not list_gazebo_commands(working_directory))
    assert not (working_directory / "cmin_sim.png").exists()


def test_export_world_applies_the_mount_angle_to_camera_and_parameters(tmp_path, landscape, ground):
    export_world(tmp_path, ground, list(generate_route(ground, 2, mount_angle_deg=30)), landscape.map, copy_map=False)
    assert '<pose degrees="true">0 0 0 0 60 0</pose>' in (tmp_path / "world.sdf").read_text()
    parameters = yaml.safe_load((tmp_path / "params.yaml").read_bytes())["/**"]["ros__parameters"]
    assert NodeSettings.model_validate(parameters).camera.mount_deg == (0, -60, 0)
