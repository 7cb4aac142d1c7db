"""Injectable faults of the scene, the flight and the sensors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from cmin_ros.geometry.attitude import NADIR_ATTITUDE, get_heading, replace_heading, rotate_about_vertical
from cmin_ros.sensors.frame import Frame
from cmin_ros.simulation.occlusion import draw_landing_gear, render_cloud_layer
from cmin_ros.simulation.route import DronePose


@dataclass(frozen=True)
class FaultConfig:
    """The magnitudes of the faults. All values are chosen."""

    steep_bank_deg: float = 70.0
    landed_height_m: float = 0.3
    compass_error_deg: float = 30.0
    tilt_step_deg: float = 4.0
    unreported_pitch_deg: float = 20.0  # of the camera, in addition to its mount angle
    max_rise_fraction: float = 0.55  # of the height above take-off
    max_ground_gradient: float = 1.0
    fade_in_fraction: float = 1 / 3  # of the range of frames
    image_noise_sigma: float = 3.0  # gray levels


FAULT_CONFIG = FaultConfig()


@dataclass(frozen=True)
class FaultProgress:
    """The position of one frame within the range of its fault."""

    index: int
    frame_count: int
    frame_distance_m: float  # flown between two frames at cruise speed

    @property
    def intensity(self) -> float:
        """Rises to 1 mid-range, and falls again."""
        return math.sin(math.pi * (self.index + 1) / (self.frame_count + 1))

    @property
    def opacity(self) -> float:
        """Rises to 1 early in the range, and stays there."""
        return min((self.index + 1) / (FAULT_CONFIG.fade_in_fraction * self.frame_count), 1)


@dataclass(frozen=True)
class FaultContext:
    """The simulator's state that a fault may use to modify a frame."""

    progress: FaultProgress
    pose: DronePose  # from which the image was rendered
    first_pose: DronePose  # of the range
    first_frame: Frame  # of the range, unmodified
    rng: Generator
    seed: int  # of the flight


@dataclass(frozen=True)
class Fault:
    """A modification of a simulated flight over a range of frames.

    Attributes:
        modify_frame: Returns the reported frame.
        modify_pose: Returns the true pose, which the sensors measure.
        modify_view: Returns the pose from which the image is rendered. The sensors do not measure this change.
        pauses_route: If true, the drone brakes before the range, hovers, and accelerates along the route after it.
    """

    modify_frame: Callable[[Frame, FaultContext], Frame] = lambda frame, _: frame
    modify_pose: Callable[[DronePose, FaultProgress], DronePose] = lambda pose, _: pose
    modify_view: Callable[[DronePose, FaultProgress], DronePose] = lambda pose, _: pose
    pauses_route: bool = False


def _sample_noise(rng: Generator, image: np.ndarray, cell_count: int, sigma: float) -> np.ndarray:
    """Return gray noise with the shape of `image`, interpolated from `cell_count` samples per axis."""
    noise = cv2.resize(sigma * rng.standard_normal((cell_count, cell_count), np.float32), image.shape[1::-1])
    return cv2.merge([noise] * 3)


def _replace_image(frame: Frame, image: np.ndarray) -> Frame:
    return replace(frame, image=image.clip(0, 255).astype(np.uint8))


def _make_image_fault(transform: Callable[[np.ndarray, Generator], np.ndarray]) -> Fault:
    return Fault(lambda frame, context: _replace_image(frame, transform(frame.image, context.rng)))


def _add_image_noise(frame: Frame, image: np.ndarray, rng: Generator) -> Frame:
    """Return `frame` with `image`, to which new white noise is added."""
    return _replace_image(frame, image + FAULT_CONFIG.image_noise_sigma * rng.standard_normal(image.shape, np.float32))


def _render_water(image: np.ndarray, rng: Generator) -> np.ndarray:
    return cv2.add(_sample_noise(rng, image, 90, 11) + _sample_noise(rng, image, 6, 6), (40, 70, 85))


def _add_clouds(image: np.ndarray, rng: Generator) -> np.ndarray:
    opacity = np.clip(_sample_noise(rng, image, 4, 1) + _sample_noise(rng, image, 16, 0.3) + 1, 0, 1)
    return image + opacity * (220 + _sample_noise(rng, image, 12, 10) - image)


def _freeze_stream(frame: Frame, context: FaultContext) -> Frame:
    """Repeat the first image, with new noise and the current time as an overlay."""
    image = context.first_frame.image.copy()
    cv2.putText(image, f"{frame.time_s:07.1f}", (5, 15), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (255, 255, 255))
    return _add_image_noise(frame, image, context.rng)


def _add_landing_gear_in_fog(frame: Frame, context: FaultContext) -> Frame:
    fog = frame.image + context.progress.opacity * (np.float32(190) - frame.image)
    return _add_image_noise(frame, draw_landing_gear(fog), context.rng)


def _add_cloud_layer(frame: Frame, context: FaultContext) -> Frame:
    cloud = render_cloud_layer(frame.camera, context.pose, context.first_pose, context.seed)
    return _add_image_noise(frame, frame.image + context.progress.opacity * (cloud - frame.image), context.rng)


def _add_compass_error(frame: Frame, _: FaultContext) -> Frame:
    angle, motion = math.radians(FAULT_CONFIG.compass_error_deg), frame.motion
    if motion and motion.shares_heading_error:
        motion = replace(motion, velocity=Rotation.from_euler("z", angle).as_matrix()[:2, :2] @ motion.velocity)
    attitude = None if frame.attitude is None else rotate_about_vertical(frame.attitude, angle)
    return replace(frame, attitude=attitude, motion=motion)


def _add_tilt_step(frame: Frame, _: FaultContext) -> Frame:
    pitch_error = Rotation.from_euler("x", FAULT_CONFIG.tilt_step_deg, degrees=True)
    return replace(frame, attitude=None if frame.attitude is None else frame.attitude * pitch_error)


def _remove_tilt(frame: Frame, _: FaultContext) -> Frame:
    attitude = None if frame.attitude is None else replace_heading(NADIR_ATTITUDE, get_heading(frame.attitude))
    return replace(frame, attitude=attitude, has_tilt=False)


def _make_height_fault(factor: float) -> Fault:
    return Fault(lambda frame, _: replace(frame, height_m=frame.height_m and frame.height_m * factor))


def _apply_bank(pose: DronePose, progress: FaultProgress) -> DronePose:
    roll = Rotation.from_euler("x", FAULT_CONFIG.steep_bank_deg * progress.intensity, degrees=True)
    return replace(pose, body_attitude=pose.body_attitude * roll)


def _apply_landing(pose: DronePose, progress: FaultProgress) -> DronePose:
    return replace(pose, height_m=max(pose.height_m * (1 - 1.05 * progress.intensity), FAULT_CONFIG.landed_height_m))


def _rotate_mount(pose: DronePose, _: FaultProgress) -> DronePose:
    return replace(pose, body_attitude=pose.body_attitude * Rotation.from_euler("z", math.pi))


def _pitch_mount(pose: DronePose, _: FaultProgress) -> DronePose:
    return replace(pose, mount_angle_deg=pose.mount_angle_deg + FAULT_CONFIG.unreported_pitch_deg)


def _raise_ground(pose: DronePose, progress: FaultProgress) -> DronePose:
    """Reduce the height above the ground as if crossing a ridge, whose base is as wide as the range is long."""
    max_rise_m = FAULT_CONFIG.max_ground_gradient * (progress.frame_count + 1) * progress.frame_distance_m / math.pi
    rise_m = progress.intensity * min(FAULT_CONFIG.max_rise_fraction * pose.height_m, max_rise_m)
    return replace(pose, height_m=pose.height_m - rise_m)


FAULTS: dict[str, Fault] = {
    "water": _make_image_fault(_render_water),
    "cloud": _make_image_fault(_add_clouds),
    "fog": _make_image_fault(lambda image, rng: np.float32(0.08) * image + 185 + _sample_noise(rng, image, 200, 2.5)),
    "night": _make_image_fault(lambda image, rng: np.float32(0.02) * image + 6 + _sample_noise(rng, image, 300, 5)),
    "glare": _make_image_fault(lambda image, rng: image + np.clip(_sample_noise(rng, image, 3, 300) + 150, 0, 300)),
    "blur": _make_image_fault(lambda image, _: cv2.blur(image, (image.shape[1] // 10, 3))),
    "covered lens": _make_image_fault(lambda image, _: 0 * image),
    "frozen camera": Fault(lambda frame, context: replace(frame, image=context.first_frame.image)),
    "wrong map": _make_image_fault(lambda image, _: cv2.flip(image, 1)),
    "hover": Fault(pauses_route=True),
    "landing and take-off": Fault(modify_pose=_apply_landing, pauses_route=True),
    "steep bank": Fault(modify_pose=_apply_bank),
    "compass 30° off": Fault(_add_compass_error),
    "height 30 % high": _make_height_fault(1.3),
    "height 30 % low": _make_height_fault(0.7),
    "no attitude": Fault(lambda frame, _: replace(frame, attitude=None, motion=None)),
    "no height": Fault(lambda frame, _: replace(frame, height_m=None)),
    "half the resolution": _make_image_fault(lambda image, _: cv2.resize(image, None, fx=0.5, fy=0.5)),
    "another shape": _make_image_fault(lambda image, _: image[len(image) // 8 : -len(image) // 8]),
    "repeated stamps": Fault(lambda frame, context: replace(frame, time_s=context.first_frame.time_s)),
    "late stamps": Fault(lambda frame, _: replace(frame, time_s=frame.time_s + 0.3)),
    "stamps that run backwards": Fault(
        lambda frame, context: replace(frame, time_s=2 * context.first_frame.time_s - frame.time_s)
    ),
    "frozen stream with noise": Fault(_freeze_stream),
    "landing gear in fog": Fault(_add_landing_gear_in_fog),
    "cloud layer": Fault(_add_cloud_layer),
    "mount rotated by 180°": Fault(modify_view=_rotate_mount),
    "no pitch or roll": Fault(_remove_tilt, modify_view=_pitch_mount),
    "rising ground": Fault(modify_view=_raise_ground),
    "tilt bias step": Fault(_add_tilt_step),
}
