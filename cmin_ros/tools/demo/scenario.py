"""The kidnapped-robot scenario: cruise, a position jump that no sensor reports, and cruise again."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from cmin_ros.errors import InputError
from cmin_ros.geometry.camera import Camera
from cmin_ros.geometry.local import LocalFrame, compute_offset_m
from cmin_ros.geometry.position import LatLon
from cmin_ros.maps.imagery import Imagery
from cmin_ros.sensors.frame import Frame
from cmin_ros.simulation.appearance import Appearance
from cmin_ros.simulation.camera import SimulatedCamera
from cmin_ros.simulation.fixed_wing import FIXED_WING, compute_turn_radius_m
from cmin_ros.simulation.flight import DEFAULT_CAMERA
from cmin_ros.simulation.route import (
    DEFAULT_HALF_FOV_DEG,
    DronePose,
    check_route_options,
    compute_view_radius_m,
    generate_route,
)
from cmin_ros.simulation.sensors import SensorNoise, SimulatedSensors

Phase = Literal["before", "blackout", "after"]

RATE_HZ = 2.0
BLACKOUT_FRAME_COUNT = 6
# Typical of an autopilot. Tilt limits the accuracy: each degree of error moves a fix by 1.7 m at a height of 100 m.
SENSOR_NOISE = SensorNoise(tilt_deg=0.5)
_TARGET_JUMP_M = 400.0  # the jump is shorter if the map is too small
_JUMP_CANDIDATE_COUNT = 400  # extra route poses, from which the end of the jump is selected
_MULTIROTOR_SPEED_MPS, _FIXED_WING_SPEED_MPS = 12.0, 25.0
_MIN_LANDSCAPE_SIDE_M = 900.0
_MAX_VIEW_RADIUS_HEIGHTS = 2.0  # of the ground to generate; it keeps the area within the relocalizer index's limit
_MAX_UNSCALED_HEIGHT_M = 300.0  # for a higher flight, the landscape is enlarged in proportion


@dataclass(frozen=True)
class Vehicle:
    """How the drone flies, and where its camera points. The arguments are those of `generate_route`."""

    height_m: float = 100.0
    requested_speed_mps: float | None = None  # None selects a typical speed
    mount_angle_deg: float = 0.0
    fixed_wing: bool = False

    def __post_init__(self) -> None:
        check_route_options(self.height_m, self.speed_mps, self.mount_angle_deg, self.fixed_wing)

    @property
    def speed_mps(self) -> float:
        default_mps = _FIXED_WING_SPEED_MPS if self.fixed_wing else _MULTIROTOR_SPEED_MPS
        return default_mps if self.requested_speed_mps is None else self.requested_speed_mps

    @property
    def landscape_scale(self) -> float:
        return max(self.height_m / _MAX_UNSCALED_HEIGHT_M, 1)

    @property
    def landscape_side_m(self) -> float:
        """The side of a landscape that contains the turns and the footprint."""
        radius_m = compute_view_radius_m(self.height_m, DEFAULT_HALF_FOV_DEG, self.mount_angle_deg, self.fixed_wing)
        radius_m = min(radius_m, _MAX_VIEW_RADIUS_HEIGHTS * self.height_m)
        if self.fixed_wing:
            radius_m += FIXED_WING.area_radius_turns * compute_turn_radius_m(self.speed_mps)
        return max(_MIN_LANDSCAPE_SIDE_M * self.landscape_scale, 2 * radius_m)


@dataclass(frozen=True)
class SimulatedFrame:
    phase: Phase
    frame: Frame
    truth: LatLon


class Scenario:
    """The poses of a flight over `scene_imagery`, with a jump halfway.

    Args:
        scene_imagery: What the camera sees.
        frame_count: Number of frames with a usable image, half before and half after the jump.
        vehicle: The height, speed and type of the drone, and its camera's mount angle.
        seed: Selects the route and the sensor errors.
        blackout_count: Number of additional black frames immediately before the jump.
        required_coverage: A second map that must also cover the route.

    Raises:
        InputError: The imagery is too small for the height, or for the turns of a fixed wing.
    """

    def __init__(
        self,
        scene_imagery: Imagery,
        frame_count: int,
        vehicle: Vehicle,
        seed: int,
        blackout_count: int = 0,
        required_coverage: Imagery | None = None,
    ) -> None:
        for imagery in filter(None, (scene_imagery, required_coverage)):
            _check_map_size(imagery, vehicle.height_m)
        pose_count = frame_count + blackout_count + _JUMP_CANDIDATE_COUNT
        route = list(
            generate_route(
                scene_imagery,
                pose_count,
                vehicle.height_m,
                vehicle.speed_mps,
                RATE_HZ,
                seed,
                required_coverage=required_coverage,
                mount_angle_deg=vehicle.mount_angle_deg,
                fixed_wing=vehicle.fixed_wing,
            )
        )
        blackout_index = frame_count // 2
        jump_index = blackout_index + blackout_count
        distances_m = [_compute_distance_m(route[jump_index - 1], pose) for pose in route[jump_index:]]
        skipped_count = int(np.argmax(np.minimum(distances_m[:_JUMP_CANDIDATE_COUNT], _TARGET_JUMP_M)))
        poses_by_phase: dict[Phase, list[DronePose]] = {
            "before": route[:blackout_index],
            "blackout": route[blackout_index:jump_index],
            "after": route[jump_index + skipped_count :][: frame_count - blackout_index],
        }
        poses = [pose for phase_poses in poses_by_phase.values() for pose in phase_poses]
        # The jump takes no time, so no motion model can predict it.
        self.poses = [replace(pose, time_s=index / RATE_HZ) for index, pose in enumerate(poses)]
        self.start = LatLon(route[0].lat, route[0].lon)
        self.jump_m = distances_m[skipped_count]
        self.flown_m = sum(_compute_distance_m(*pair) for pair in pairwise(poses)) - self.jump_m
        self._phases = [phase for phase, phase_poses in poses_by_phase.items() for _ in phase_poses]
        self._seed = seed

    def generate_frames(
        self, render_view: Callable[[DronePose], tuple[np.ndarray, Camera, DronePose]]
    ) -> Iterator[SimulatedFrame]:
        """Yield a frame for each pose, with `SENSOR_NOISE` in its attitude and height.

        `render_view` maps a planned pose to the image, its intrinsics and the pose that the simulator reached.
        """
        sensors = SimulatedSensors(SENSOR_NOISE, self._seed)
        for phase, planned_pose in zip(self._phases, self.poses, strict=True):
            image, camera, pose = render_view(planned_pose)
            frame = Frame(pose.time_s, image * np.uint8(phase != "blackout"), camera, *sensors.measure_pose(pose))
            yield SimulatedFrame(phase, frame, LatLon(pose.lat, pose.lon))


class BlackoutScenario(Scenario):
    """The scenario of `cmin demo`: it has a blackout, and iterating renders its frames with the built-in camera."""

    def __init__(
        self, scene_imagery: Imagery, frame_count: int, vehicle: Vehicle, seed: int, changed_fraction: float
    ) -> None:
        super().__init__(scene_imagery, frame_count, vehicle, seed, BLACKOUT_FRAME_COUNT)
        self._camera = SimulatedCamera(scene_imagery, DEFAULT_CAMERA, Appearance(seed, changed_fraction))

    def __iter__(self) -> Iterator[SimulatedFrame]:
        render_image = self._camera.render_image
        return self.generate_frames(
            lambda pose: (render_image(pose.lat, pose.lon, pose.height_m, pose.camera_attitude), DEFAULT_CAMERA, pose)
        )


def _check_map_size(imagery: Imagery, height_m: float) -> None:
    """Raise InputError if the map is narrower than the footprint of a nadir view from `height_m`."""
    outline = LocalFrame(*imagery.parts[0].centre).to_meters(*np.vstack([part.outline for part in imagery.parts]).T)
    side_m, footprint_side_m = np.ptp(outline, axis=0).min(), height_m * DEFAULT_CAMERA.height / DEFAULT_CAMERA.fy
    if side_m < footprint_side_m:
        raise InputError(
            f"--height is {height_m:g} m, from which the camera sees {footprint_side_m:.0f} m, but the map "
            f"{imagery.paths[0]} is {side_m:.0f} m wide. Reduce --height, or use a larger map."
        )


def _compute_distance_m(first: DronePose, second: DronePose) -> float:
    return float(np.linalg.norm(compute_offset_m(first.lat, first.lon, second.lat, second.lon)))
