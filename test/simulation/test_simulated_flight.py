"""Simulated sensors, and whole simulated flights."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from cmin_ros.geometry.attitude import make_body_attitude
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.simulation.camera import SimulatedCamera
from cmin_ros.simulation.flight import simulate
from cmin_ros.simulation.occlusion import CLOUD_DISTANCE_FRACTION, render_cloud_layer
from cmin_ros.simulation.route import DronePose
from cmin_ros.simulation.sensors import EXACT, SimulatedSensors, SimulatedVio
from helpers.gray_maps import SMALL_CAMERA


def test_sensor_errors_match_the_noise_model():
    sensors, attitude_errors, height_ratios = SimulatedSensors(seed=2), [], []
    for time_s in range(1500):
        pose = DronePose(time_s, 47, 8, 100, make_body_attitude(30, 0, 0))
        attitude, height_m = sensors.measure_pose(pose)
        attitude_errors.append((attitude * pose.camera_attitude.inv()).as_rotvec(degrees=True))
        height_ratios.append(height_m / 100)
    errors_deg = np.array(attitude_errors)
    assert errors_deg.std(axis=0) == pytest.approx([1, 1, 1], abs=0.12)
    assert -errors_deg[:, 2].mean() == pytest.approx(sensors.compass_bias_deg, abs=0.1)
    assert 0.35 < np.corrcoef(errors_deg[1:, 0], errors_deg[:-1, 0])[0, 1] < 0.65
    assert 3.75 <= abs(sensors.compass_bias_deg) <= 6.25
    assert 0.03 <= abs(np.mean(height_ratios) - 1) <= 0.051
    assert np.std(height_ratios) == pytest.approx(0.01, rel=0.15)


@pytest.mark.parametrize("yaw_deg", [0, 110])
def test_tilt_bias_is_fixed_to_the_airframe(yaw_deg):
    def measure_error(attitude):
        pose = DronePose(0, 47, 8, 100, attitude)
        measured_attitude, _ = SimulatedSensors(replace(EXACT, tilt_bias_deg=3)).measure_pose(pose)
        return (pose.camera_attitude.inv() * measured_attitude).as_rotvec(degrees=True)

    error_deg = measure_error(make_body_attitude(yaw_deg, 10, -5))
    assert error_deg == pytest.approx(measure_error(make_body_attitude(40, 0, 0)), abs=1e-9)
    assert np.linalg.norm(error_deg[:2]) == pytest.approx(3)


def test_vio_drifts_by_the_given_fraction():
    pose = DronePose(0, 47, 8, 100, make_body_attitude(30, 0, 0), velocity=10j)
    errors_mps = [
        SimulatedVio(0.02, EXACT, seed).measure_velocity(pose, pose.camera_attitude).velocity - (0, 10)
        for seed in range(300)
    ]
    assert np.linalg.norm(errors_mps) / 300**0.5 == pytest.approx(0.2, rel=0.1)


def test_cloud_layer_moves_with_the_parallax_of_its_distance():
    first = DronePose(0, 47, 8, 100, make_body_attitude(0, 0, 0))
    lat, lon = LocalFrame(47, 8).to_degrees([3, 6])
    images = [render_cloud_layer(SMALL_CAMERA, pose, first, 0) for pose in (first, replace(first, lat=lat, lon=lon))]
    shift_px, _ = cv2.phaseCorrelate(*(image.mean(axis=2) for image in images))
    assert shift_px == pytest.approx(np.array([-3, 6]) * SMALL_CAMERA.fx / (100 * CLOUD_DISTANCE_FRACTION), abs=0.5)


def simulate_altered(ground):
    return list(simulate(ground, 3, camera=SMALL_CAMERA, seed=5, changed_share=0.05))


def test_simulate_stamps_frames_at_the_frame_rate(ground):
    assert [frame.time_s for frame, _ in simulate_altered(ground)] == [0, 0.2, 0.4]


def test_simulate_is_deterministic_for_a_seed(ground):
    for (first, _), (second, _) in zip(simulate_altered(ground), simulate_altered(ground), strict=True):
        assert np.array_equal(first.image, second.image)
        assert first.height_m == second.height_m


def test_simulate_without_noise_renders_the_reported_pose(ground):
    altered_frame, altered_truth = simulate_altered(ground)[0]
    frame, truth = next(simulate(ground, camera=SMALL_CAMERA, seed=5, noise=EXACT, altered=False))
    assert truth == altered_truth
    assert np.abs(frame.image.astype(int) - altered_frame.image).mean() > 3
    expected = SimulatedCamera(ground, SMALL_CAMERA).render_image(*truth, frame.height_m, frame.attitude)
    assert np.abs(frame.image.astype(int) - expected).max() <= 1
