"""The initialization policy."""

from cmin_ros.pipeline.initialization import CONFIG, InitializationPolicy
from cmin_ros.sensors.gnss import InitialPosition


def make_gnss_position(lat, sigma_m=3.0):
    return InitialPosition(lat, 8.0, sigma_m, time_s=7.0, altitude_m=550.0)


def pop_positions(policy, height_m=None):
    return [policy.pop_initial_position(lambda time_s: height_m) for _ in range(20)]


def test_accurate_gnss_provides_initial_position_and_ground_altitude():
    policy = InitializationPolicy(gnss_max_sigma_m=50)
    policy.add_gnss_position(make_gnss_position(47.0), now_s=8.0)
    policy.add_gnss_position(make_gnss_position(47.2, sigma_m=500), now_s=8.0)
    position = policy.pop_initial_position(lambda time_s: 100.0)
    assert position == make_gnss_position(47.0, CONFIG.min_gnss_sigma_m)
    assert policy.ground_altitude_m == 450


def test_gnss_is_ignored_once_tracking_has_begun():
    policy = InitializationPolicy(gnss_max_sigma_m=50)
    policy.add_gnss_position(make_gnss_position(47.0), now_s=8.0)
    policy.pop_initial_position(lambda time_s: 100.0)
    policy.has_tracked = True
    policy.add_gnss_position(make_gnss_position(47.3), now_s=9.0)
    assert pop_positions(policy, height_m=20.0) == [None] * 20
    assert policy.ground_altitude_m == 450


def test_explicit_position_has_priority_over_gnss():
    policy = InitializationPolicy(gnss_max_sigma_m=50)
    policy.set_initial_position(explicit_position := InitialPosition(46, 8), "parameter")
    policy.add_gnss_position(make_gnss_position(47.0), now_s=8.0)
    assert pop_positions(policy) == [explicit_position] + [None] * 19
