"""Paths of a fixed wing: constant speed, and coordinated turns with a limited bank angle and roll rate."""

import math
from dataclasses import dataclass

import numpy as np

from cmin_ros.errors import InputError
from cmin_ros.simulation.flight_area import FlightArea, to_unit_vector

GRAVITY_MPS2 = 9.81


@dataclass(frozen=True)
class FixedWingConfig:
    """All values are chosen, and a change alters every seeded fixed-wing flight."""

    speed_range_mps: tuple[float, float] = (10.0, 60.0)
    max_bank_deg: float = 30.0
    roll_rate_dps: float = 20.0
    maneuver_duration_s: tuple[float, float] = (3.0, 12.0)  # minimum and maximum, at one commanded bank angle
    candidate_count: int = 12  # random maneuvers that are tested before the aircraft loiters instead
    area_radius_turns: float = 1.6  # preferred radius of the flight area, in minimum turn radii


FIXED_WING = FixedWingConfig()


def compute_turn_radius_m(speed_mps: float) -> float:
    """Return the radius of a coordinated turn at the maximum bank angle."""
    return speed_mps**2 / (GRAVITY_MPS2 * math.tan(math.radians(FIXED_WING.max_bank_deg)))


def sample_fixed_wing_path(
    area: FlightArea, rng: np.random.Generator, speed_mps: float, sample_count: int, period_s: float
) -> np.ndarray:
    """Return (sample_count, 3) rows of east, north and bearing, sampled every `period_s`.

    A maneuver is accepted only if a loiter circle that follows it is inside `area`, so the path never leaves it.

    Raises:
        InputError: `area` does not contain one loiter circle.
    """
    max_bank, radius_m = math.radians(FIXED_WING.max_bank_deg), compute_turn_radius_m(speed_mps)
    loiter_s = math.tau * radius_m / speed_mps + 2 * FIXED_WING.max_bank_deg / FIXED_WING.roll_rate_dps

    def integrate_maneuver(state: np.ndarray, commanded_bank: float, duration_s: float) -> np.ndarray:
        """Return the states that follow `state`, as rows of east, north, bearing and bank."""
        max_roll = math.radians(FIXED_WING.roll_rate_dps) * np.arange(period_s, duration_s + period_s, period_s)
        banks = state[3] + np.clip(commanded_bank - state[3], -max_roll, max_roll)
        turn_angles = GRAVITY_MPS2 * np.tan(banks) / speed_mps * period_s
        bearings = state[2] + np.cumsum(turn_angles)
        points = state[:2] + np.cumsum(speed_mps * period_s * to_unit_vector(bearings - turn_angles / 2), axis=0)
        return np.column_stack([points, bearings, banks])

    def is_inside(states: np.ndarray) -> bool:
        return bool(area.contains_points(states[:, :2]).all())

    bearing, loiter_bank = rng.uniform(0, math.tau), max_bank
    rows = [np.array([*area.center - radius_m * to_unit_vector(bearing + math.pi / 2), bearing, loiter_bank])]
    if not is_inside(integrate_maneuver(rows[0], loiter_bank, loiter_s)):
        raise InputError(
            f"The map is too small for a fixed wing at {speed_mps:g} m/s, whose turns are {2 * radius_m:.0f} m wide. "
            "Reduce the speed, or use a larger map."
        )
    while len(rows) < sample_count:
        for _ in range(FIXED_WING.candidate_count):
            commanded_bank = max_bank * int(rng.choice([-1, 0, 0, 1]))
            states = integrate_maneuver(rows[-1], commanded_bank, rng.uniform(*FIXED_WING.maneuver_duration_s))
            banks = [
                bank for bank in (max_bank, -max_bank) if is_inside(integrate_maneuver(states[-1], bank, loiter_s))
            ]
            if banks and is_inside(states):
                loiter_bank = banks[0]
                break
        else:
            states = integrate_maneuver(rows[-1], loiter_bank, FIXED_WING.maneuver_duration_s[0])
        rows.extend(states)
    return np.array(rows[:sample_count])[:, :3]
