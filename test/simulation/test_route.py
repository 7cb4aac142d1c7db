"""Route generation."""

import math

import numpy as np
import pytest

from cmin_ros.errors import InputError
from cmin_ros.geometry.position import EastNorth
from cmin_ros.maps.imagery import Imagery
from cmin_ros.simulation.landscape import write_landscape
from cmin_ros.simulation.route import ROUTE_CONFIG, generate_route
from helpers.gray_maps import LOCAL_FRAME, SMALL_CAMERA, create_gray_map


@pytest.fixture(scope="module", params=range(3))
def route(request, tmp_path_factory):
    """The poses and (east, north) positions of a route over an L-shaped map, whose center has no data."""
    pixels = np.full((300, 300), 120)
    pixels[:190, 110:] = 0
    with create_gray_map(tmp_path_factory.mktemp("route") / "map.tif", pixels, 4) as imagery:
        poses = list(generate_route(imagery, 400, height_m=80, speed_mps=12, rate_hz=1, seed=request.param))
    return poses, LOCAL_FRAME.to_meters(*np.array([(pose.lat, pose.lon) for pose in poses]).T)


def generate_lat_lons(imagery, pose_count, **options):
    return np.array([(pose.lat, pose.lon) for pose in generate_route(imagery, pose_count, **options)])


def test_route_keeps_the_footprint_on_valid_imagery(route):
    corner_rays = SMALL_CAMERA.unproject_pixels([[0, 0], [159, 0], [0, 119], [159, 119]])
    for pose, position in zip(*route, strict=True):
        rays = pose.camera_attitude.apply(corner_rays)
        east, north = (position - rays[:, :2] / rays[:, 2:] * pose.height_m).T
        assert (np.maximum(abs(east), abs(north)) < 600).all()
        assert ((east < -160) | (north < -160)).all()


def test_route_is_feasible_for_a_multirotor(route):
    poses, positions = route
    velocities = np.diff(positions, axis=0)
    speeds = np.linalg.norm(velocities, axis=1)
    assert np.median(speeds) > 10
    assert speeds.max() < 13
    assert np.linalg.norm(np.diff(velocities, axis=0), axis=1).max() < 3.5
    assert np.ptp(np.unwrap(np.arctan2(*velocities.T))) > 2
    tilts_deg = np.degrees([math.acos(pose.body_attitude.apply([0, 0, 1])[2]) for pose in poses])
    assert 6 < tilts_deg.max() < ROUTE_CONFIG.max_tilt_deg * 2**0.5
    forward_axes = np.array([pose.body_attitude.apply([1, 0, 0])[:2] for pose in poses[:-1]])
    assert np.median((forward_axes * velocities).sum(axis=1) / speeds) > 0.95


def test_route_is_independent_of_rate_and_length(imagery):
    expected = generate_lat_lons(imagery, 10, rate_hz=1)
    assert np.allclose(generate_lat_lons(imagery, 100, rate_hz=5)[:50:5], expected, rtol=0, atol=1e-8)


def test_route_depends_on_seed(imagery):
    assert np.abs(generate_lat_lons(imagery, 10) - generate_lat_lons(imagery, 10, seed=1)).max() > 1e-5


def test_route_hovers_at_zero_speed(imagery):
    assert np.ptp(generate_lat_lons(imagery, 10, speed_mps=0), axis=0).max() < 1e-9


def test_route_stays_over_a_map_smaller_than_the_footprint(imagery):
    assert all(imagery.covers(*lat_lon) for lat_lon in generate_lat_lons(imagery, 50, height_m=2000, rate_hz=0.5))


def test_route_stays_within_required_coverage(tmp_path, ground):
    center = LOCAL_FRAME.to_lat_lon(EastNorth(250, 0))
    with Imagery(write_landscape(tmp_path, 400, center=center).map) as coverage:
        lat_lons = generate_lat_lons(ground, 200, height_m=40, rate_hz=1, required_coverage=coverage)
        assert all(coverage.covers(*lat_lon) for lat_lon in lat_lons)
        assert all(ground.covers(*lat_lon) for lat_lon in lat_lons)


def test_generate_route_rejects_disjoint_required_coverage(tmp_path, ground):
    distant_map = write_landscape(tmp_path, 100, center=(10, 10)).map
    with Imagery(distant_map) as coverage, pytest.raises(InputError, match="no valid area that overlaps"):
        generate_route(ground, 2, required_coverage=coverage)


@pytest.mark.parametrize(("name", "value"), [("height_m", 0), ("rate_hz", math.nan), ("speed_mps", -1), ("seed", -1)])
def test_generate_route_rejects_out_of_range_argument(imagery, name, value):
    with pytest.raises(InputError, match=f"{name} is {value}; it must be"):
        generate_route(imagery, 5, **{name: value})


def test_generate_route_rejects_map_without_valid_pixels(tmp_path):
    with (
        create_gray_map(tmp_path / "map.tif", np.zeros((64, 64)), 1) as imagery,
        pytest.raises(InputError, match="no valid area"),
    ):
        generate_route(imagery, 5)


def get_positions(poses):
    return LOCAL_FRAME.to_meters(*np.array([(pose.lat, pose.lon) for pose in poses]).T)


def test_route_brakes_before_a_hover_and_accelerates_after_it(imagery):
    poses = list(generate_route(imagery, 120, hover_ranges=[range(50, 60)]))
    velocities = np.gradient(get_positions(poses), 0.2, axis=0)
    speeds = np.linalg.norm(velocities, axis=1)
    assert speeds[51:59].max() < 1e-3
    assert min(speeds[:50].max(), speeds[60:].max()) > 8
    assert np.linalg.norm(np.diff(velocities, axis=0), axis=1).max() / 0.2 < 3.5
    assert np.allclose(velocities[1:-1] @ [1, 1j], [pose.velocity for pose in poses[1:-1]], atol=0.05)


@pytest.mark.parametrize("speed_mps", [20, 60])
def test_fixed_wing_route_has_constant_speed_and_coordinated_turns(tmp_path, speed_mps):
    with create_gray_map(tmp_path / "map.tif", np.full((300, 300), 120), 10) as imagery:
        poses = list(generate_route(imagery, 600, speed_mps=speed_mps, rate_hz=2, fixed_wing=True))
    positions = get_positions(poses)
    assert np.abs(positions).max() < 1400
    assert np.linalg.norm(np.diff(positions, axis=0), axis=1) * 2 == pytest.approx(speed_mps, rel=0.01)
    accelerations = np.diff(positions, 2, axis=0) * 4
    up_axes = np.array([pose.body_attitude.apply([0, 0, 1]) for pose in poses[1:-1]])
    assert np.median(np.linalg.norm(accelerations - 9.81 * up_axes[:, :2] / up_axes[:, 2:], axis=1)) < 0.5
    banks_deg = np.degrees(np.arccos(up_axes[:, 2]))
    assert 28 < banks_deg.max() < 35
    assert banks_deg.min() < 3


def test_mount_angle_turns_the_optical_axis_toward_the_nose(imagery):
    pose = next(generate_route(imagery, 1, mount_angle_deg=30))
    optical_axis = (pose.body_attitude.inv() * pose.camera_attitude).apply([0, 0, 1])
    assert optical_axis == pytest.approx([0.5, 0, -(0.75**0.5)])


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"mount_angle_deg": 46}, "mount_angle_deg is 46"),
        ({"fixed_wing": True, "speed_mps": 61}, "speed_mps is 61"),
        ({"fixed_wing": True, "speed_mps": 60}, "too small for a fixed wing"),
        ({"fixed_wing": True, "hover_ranges": [range(2)]}, "cannot hover"),
    ],
)
def test_generate_route_rejects_infeasible_vehicle(imagery, options, expected_text):
    with pytest.raises(InputError, match=expected_text):
        generate_route(imagery, 5, **options)
