"""Peak-to-sidelobe ratios of the whitened correlation of two aligned feature maps.

Low spatial frequencies match by chance: any road aligns with some other road. Whitening suppresses them, and the
correlation at zero shift is then compared with that at every other shift.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import fft


@dataclass(frozen=True)
class WhiteningConfig:
    high_pass_tokens: int = 15  # chosen: side of the local mean that is subtracted
    peak_radius_tokens: int = 3  # chosen: smaller shifts are not sidelobes
    power_floor: float = 0.02  # fraction of the mean power; chosen


WHITENING = WhiteningConfig()


def compute_high_pass_correlation(query: np.ndarray, weight: np.ndarray, reference: np.ndarray) -> tuple[float, float]:
    """Return `compute_sidelobe_ratios` of two (h, w, channels) descriptor maps, after subtracting their local means."""
    overlap = ((weight > 0) & (reference[..., 0] != 0)).astype(np.float32)
    kernel_size = (WHITENING.high_pass_tokens,) * 2
    normalization = 1 / (cv2.blur(overlap, kernel_size) + np.float32(1e-3))

    def apply_high_pass(descriptors: np.ndarray) -> np.ndarray:
        local_mean = cv2.blur(descriptors * overlap[..., None], kernel_size) * normalization[..., None]
        return (descriptors - local_mean) * (overlap * np.sqrt(weight))[..., None]

    return compute_sidelobe_ratios(apply_high_pass(query), apply_high_pass(reference))


def compute_sidelobe_ratios(query: np.ndarray, reference: np.ndarray) -> tuple[float, float]:
    """Return the whitened correlation at zero shift over the sidelobes' standard deviation, and over their maximum."""
    spectra, power, shape = [], np.ones(1, np.float32), query.shape[:2]
    for features in (query, reference):
        spectra.append(fft.rfft2(features, axes=(0, 1)))
        components = spectra[-1].view(np.float32)
        power = power * np.sqrt(np.einsum("ijc,ijc->ij", components, components))
    cross_spectrum = np.einsum("ijc,ijc->ij", spectra[0], spectra[1].conj())
    smoothed_power = cv2.blur(power, (3, 3)) + WHITENING.power_floor * power.mean() + 1e-9
    scores = fft.irfft2(cross_spectrum / np.sqrt(smoothed_power), shape)
    rows, columns = (np.abs(fft.fftfreq(side, 1 / side)) > WHITENING.peak_radius_tokens for side in shape)
    sidelobes = scores[rows[:, None] | columns]
    return float(scores[0, 0] / (sidelobes.std() + 1e-6)), float(scores[0, 0] / (sidelobes.max() + 1e-6))
