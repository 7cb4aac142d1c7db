"""The vehicle's horizontal motion: a Singer model whose acceleration turns with the heading.

It therefore anticipates a steady turn. Position, velocity and acceleration are complex, east + 1j * north.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import expm


@dataclass(frozen=True)
class MotionConfig:
    acceleration_sigma: float = 1.0  # m/s² per axis in smooth flight; chosen. The filter scales it up for maneuvers.
    acceleration_time_constant_s: float = 8.0  # chosen
    velocity_time_constant_s: float = 50.0  # chosen: bounds the distance that is extrapolated over a long gap


MOTION = MotionConfig()


def discretize_motion(time_step_s: float, heading_change: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the (6, 6) transition and process noise of position, velocity and acceleration, by Van Loan's method."""
    doubling_count = max(math.frexp(time_step_s / MOTION.acceleration_time_constant_s)[1], 0)  # avoids an overflow
    dynamics = time_step_s * np.diag([1 + 0j, 1], 1)
    dynamics[1, 1] = -time_step_s / MOTION.velocity_time_constant_s
    dynamics[2, 2] = -time_step_s / MOTION.acceleration_time_constant_s + 1j * heading_change
    generator = np.zeros((6, 6), complex)
    generator[:3, :3], generator[3:, 3:] = -dynamics, dynamics.conj().T
    generator[2, 5] = 2 * MOTION.acceleration_sigma**2 * time_step_s / MOTION.acceleration_time_constant_s
    exponential = expm(generator / 2**doubling_count)
    transition = exponential[3:, 3:].conj().T
    noise = transition @ exponential[:3, 3:]
    for _ in range(doubling_count):
        transition, noise = transition @ transition, transition @ noise @ transition.conj().T + noise
    return to_real_matrix(transition), to_real_matrix(noise)


def to_real_matrix(factors: np.ndarray | complex) -> np.ndarray:
    """Return the real matrix that acts on interleaved east and north components as `factors` acts on complex ones."""
    factors = np.atleast_2d(factors)
    matrix = np.empty((2 * len(factors),) * 2)
    matrix[::2, ::2] = matrix[1::2, 1::2] = factors.real
    matrix[1::2, ::2], matrix[::2, 1::2] = factors.imag, -factors.imag
    return matrix
