"""A simulated flight: the route, the camera, the sensors and injected faults combined."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from cmin_ros.geometry.camera import Camera
from cmin_ros.geometry.position import LatLon
from cmin_ros.maps.imagery import Imagery
from cmin_ros.maps.terrain import Terrain
from cmin_ros.sensors.frame import Frame
from cmin_ros.simulation.appearance import Appearance
from cmin_ros.simulation.camera import SimulatedCamera
from cmin_ros.simulation.faults import Fault, FaultContext, FaultProgress
from cmin_ros.simulation.route import generate_route
from cmin_ros.simulation.sensors import NOISY, SensorNoise, SimulatedSensors, SimulatedVio

DEFAULT_CAMERA = Camera.from_focal_length(640, 480, 500.0)


def simulate(
    imagery: Imagery,
    frame_count: int = 100,
    *,
    height_m: float = 100.0,
    speed_mps: float = 12.0,
    rate_hz: float = 5.0,
    noise: SensorNoise = NOISY,
    seed: int = 0,
    camera: Camera = DEFAULT_CAMERA,
    altered: bool = True,
    changed_share: float = 0.0,
    terrain: Terrain | None = None,
    faults: Mapping[range, Fault] | None = None,
    mount_angle_deg: float = 0.0,
    fixed_wing: bool = False,
    vio_drift_fraction: float | None = None,
) -> Iterator[tuple[Frame, LatLon]]:
    """Yield the frames of a flight over `imagery`, each with the true position of the camera.

    Args:
        imagery: The scene that the camera sees.
        frame_count: Number of frames.
        height_m: Nominal height above the ground.
        speed_mps: Cruise speed.
        rate_hz: Frame rate.
        noise: Errors of the reported attitude, height and velocity.
        seed: Selects the route, the appearance and the sensor errors.
        camera: Intrinsics and distortion.
        altered: If true, change illumination, color, blur and image noise.
        changed_share: If `altered`, the fraction of the ground area whose content is replaced.
        terrain: If given, the drone follows the terrain and reports its height above sea level.
        faults: Faults by range of frame indices. The ranges must not overlap.
        mount_angle_deg: Angle of the optical axis from the airframe's down axis toward its nose, 0 to 45.
        fixed_wing: If true, fly at a constant `speed_mps` of 10 to 60, with coordinated turns.
        vio_drift_fraction: If given, frames have a velocity input that drifts by this fraction of the distance.
    """
    corner_pixels = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * (camera.width - 1, camera.height - 1)
    half_fov_deg = math.degrees(math.atan(np.linalg.norm(camera.unproject_pixels(corner_pixels)[:, :2], axis=1).max()))
    faults = faults or {}
    route = generate_route(
        imagery,
        frame_count,
        height_m,
        speed_mps,
        rate_hz,
        seed,
        half_fov_deg,
        mount_angle_deg=mount_angle_deg,
        fixed_wing=fixed_wing,
        hover_ranges=[fault_range for fault_range, fault in faults.items() if fault.pauses_route],
    )
    simulated_camera = SimulatedCamera(imagery, camera, Appearance(seed, changed_share) if altered else None)
    sensors, fault_rng = SimulatedSensors(noise, seed), np.random.default_rng([seed, 8])
    vio = None if vio_drift_fraction is None else SimulatedVio(vio_drift_fraction, noise, seed)
    for index, route_pose in enumerate(route):
        active_faults = ((fault_range, fault) for fault_range, fault in faults.items() if index in fault_range)
        fault_range, fault = next(active_faults, (range(index, index + 1), Fault()))
        progress = FaultProgress(fault_range.index(index), len(fault_range), speed_mps / rate_hz)
        pose = fault.modify_pose(route_pose, progress)
        view = fault.modify_view(pose, progress)

        elevation_m, elevation_patch = (terrain and terrain.read_elevation(pose.lat, pose.lon)) or (0.0, None)
        image = simulated_camera.render_image(view.lat, view.lon, view.height_m, view.camera_attitude, elevation_patch)
        attitude, measured_height_m = sensors.measure_pose(pose)
        motion = vio.measure_velocity(pose, attitude) if vio else None
        frame = Frame(pose.time_s, image, camera, attitude, elevation_m + measured_height_m, motion=motion)
        if index == fault_range.start:
            first_view, first_frame = view, frame
        context = FaultContext(progress, view, first_view, first_frame, fault_rng, seed)
        yield fault.modify_frame(frame, context), LatLon(pose.lat, pose.lon)
