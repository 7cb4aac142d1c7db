"""Conversion of a map to a Gazebo world: world.sdf and its ground textures."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import Template

import numpy as np
from PIL import Image

from cmin_ros.geometry.local import LocalFrame
from cmin_ros.maps.imagery import Imagery
from cmin_ros.simulation.camera import OFF_MAP_COLOR
from cmin_ros.simulation.flight import DEFAULT_CAMERA
from cmin_ros.simulation.route import DEFAULT_HALF_FOV_DEG, DronePose, compute_view_radius_m

WORLD_FILENAME = "world.sdf"

_TILES_PER_SIDE, _TILE_SIDE_PX = 8, 1024  # limits the textures to 360 MB, for a map of any size
_MIN_FAR_CLIP_M = 10_000
_ORBIT_RADIUS_M, _ORBIT_SPEED_MPS = 80.0, 8.0
_VISUAL_TEMPLATE = """
        <visual name="{name}">
          <pose>{east} {north} 0 0 0 0</pose>
          <geometry><plane><normal>0 0 1</normal><size>{side} {side}</size></plane></geometry>
          <material>
            <diffuse>1 1 1 1</diffuse>
            <pbr><metal>
              <albedo_map>{name}.png</albedo_map><metalness>0</metalness><roughness>1</roughness>
            </metal></pbr>
          </material>
        </visual>"""


def write_world(
    output_directory: Path, scene_imagery: Imagery, poses: Sequence[DronePose], frame_period_s: float | None = None
) -> LocalFrame:
    """Write a world that covers `poses` into `output_directory`, and return the local frame of its x and y axes.

    Without `frame_period_s`, the drone orbits the first pose in real time. With it, the drone moves only when its pose
    is set, and each simulation step is one frame.
    """
    world_frame, height_m = LocalFrame(poses[0].lat, poses[0].lon), poses[0].height_m
    mount_angle_deg = poses[0].mount_angle_deg
    points = world_frame.to_meters([pose.lat for pose in poses], [pose.lon for pose in poses])
    view_radius_m = max(2 * height_m, compute_view_radius_m(height_m, DEFAULT_HALF_FOV_DEG, mount_angle_deg, False))
    # Use the finest resolution that both map and camera resolve, unless the visible area then exceeds the textures.
    span_m = float(np.ptp(points, axis=0).max()) + 2 * view_radius_m
    resolution_m = max(
        scene_imagery.resolution_m, height_m / DEFAULT_CAMERA.fx, span_m / (_TILES_PER_SIDE * _TILE_SIDE_PX)
    )
    center = (points.min(axis=0) + points.max(axis=0)) / 2
    speed_mps = 0 if frame_period_s else _ORBIT_SPEED_MPS
    sdf = Template(Path(__file__).with_name(WORLD_FILENAME).read_text(encoding="utf-8")).substitute(
        step_s=frame_period_s or 0.01,
        real_time_factor=frame_period_s / 0.02 if frame_period_s else 1,  # a frame's step takes 20 ms of real time
        camera_hz=1 / frame_period_s if frame_period_s else 5,
        speed_mps=speed_mps,
        yaw_rate=speed_mps / _ORBIT_RADIUS_M,
        position=f"0 {-_ORBIT_RADIUS_M} {height_m:.1f}",
        lat=world_frame.lat,
        lon=world_frame.lon,
        tiles="".join(_write_textures(output_directory, scene_imagery, world_frame, center, resolution_m)),
        camera_pitch_deg=f"{90 - mount_angle_deg:g}",
        far_clip_m=round(max(_MIN_FAR_CLIP_M, 4 * view_radius_m)),
        width=DEFAULT_CAMERA.width,
        height=DEFAULT_CAMERA.height,
        field_of_view=2 * math.atan(DEFAULT_CAMERA.width / 2 / DEFAULT_CAMERA.fx),
    )
    (output_directory / WORLD_FILENAME).write_text(sdf, encoding="utf-8")
    return world_frame


def _write_textures(
    output_directory: Path, imagery: Imagery, world_frame: LocalFrame, center: np.ndarray, resolution_m: float
) -> Iterator[str]:
    """Write each texture tile that has valid pixels, and yield its SDF <visual> element."""
    side_m = _TILE_SIDE_PX * resolution_m
    for row, column in itertools.product(range(_TILES_PER_SIDE), repeat=2):
        east, north = center + side_m * (np.array([column, row]) + 0.5 - _TILES_PER_SIDE / 2)
        rgb, valid = imagery.read(
            world_frame, east - side_m / 2, north + side_m / 2, resolution_m, _TILE_SIDE_PX, _TILE_SIDE_PX
        )
        if valid.any():
            rgb[~valid] = OFF_MAP_COLOR
            name = f"ground_{row}_{column}"
            Image.fromarray(rgb).save(output_directory / f"{name}.png", compress_level=1)
            yield _VISUAL_TEMPLATE.format(name=name, east=east, north=north, side=side_m)
