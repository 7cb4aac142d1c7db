"""Simulated differences between a camera frame and a map: season, construction, parallax, lighting and sensor.

Images are square float32 RGB arrays in 0..1. The probabilities and ranges in this module are chosen, not fitted.
"""

import cv2
import numpy as np
from numpy.random import Generator


def augment_query(rng: Generator, image: np.ndarray, severity: float) -> np.ndarray:
    """Simulate a drone's frame: strong parallax and little blur. `severity` is about 0.3 (mild) to 1 (strong)."""
    if rng.random() < 0.5:
        image = _simulate_tall_objects(rng, image, rng.uniform(0, 12))
    blur_sigma = rng.uniform(0.4, 1.3) if rng.random() < 0.2 else 0
    return _simulate_sensor(rng, _simulate_lighting(rng, _simulate_season(rng, image, severity), severity), blur_sigma)


def augment_reference(rng: Generator, image: np.ndarray, severity: float) -> np.ndarray:
    """Simulate satellite imagery: weak parallax, and often less detail than the resolution allows."""
    if rng.random() < 0.2:
        image = _simulate_tall_objects(rng, image, rng.uniform(0, 3))
    blur_sigma = 0.4 * 6 ** rng.random() if rng.random() < 0.5 else 0
    return _simulate_sensor(rng, _simulate_lighting(rng, _simulate_season(rng, image, severity), severity), blur_sigma)


def simulate_construction(rng: Generator, image: np.ndarray, donor: np.ndarray) -> np.ndarray:
    """Replace rectangular parcels and irregular regions of `image` with color-matched pixels of `donor`."""
    size = len(image)
    mask = np.zeros((size, size), np.float32)
    angle_deg, parcel_size = rng.uniform(0, 90), rng.uniform(6, 22)
    for _ in range(rng.integers(0, 2 + int(0.3 * (size / parcel_size) ** 2))):
        parcel = (rng.uniform(0, size, 2).tolist(), (parcel_size * rng.uniform(0.5, 1.4, 2)).tolist(), angle_deg)
        cv2.fillConvexPoly(mask, cv2.boxPoints(parcel).astype(np.int32), (1.0,))
    if rng.random() < 0.6:
        mask = np.maximum(mask, _apply_ramp((generate_smooth_noise(rng, size // 20, size) - rng.uniform(0.4, 1.3)) * 5))
    color_offset = (np.array(cv2.mean(image)[:3]) - cv2.mean(donor)[:3]) * rng.uniform(0.4, 1)
    return _blend_images(
        image, cv2.transform(donor, np.column_stack([np.eye(3), color_offset])), _blur_image(mask, 0.6)
    )


def generate_smooth_noise(rng: Generator, cell_count: int, size: int, channel_count: int = 1) -> np.ndarray:
    """Return Gaussian noise of about unit variance on `cell_count` cells per side, upsampled to `size` pixels."""
    coarse = rng.standard_normal((cell_count, cell_count, channel_count), np.float32)
    return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)


def _simulate_season(rng: Generator, image: np.ndarray, severity: float) -> np.ndarray:
    if rng.random() < 0.3 * severity:
        image = _simulate_land_cover(rng, image)
    for _ in range(rng.binomial(2, 0.45)):
        image = _recolor_materials(rng, image, severity)
    return image


def _simulate_land_cover(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Simulate snow, flooding or regrowth: replace one material's texture with noise, and sometimes furrows."""
    size = len(image)
    color = np.full(3, rng.uniform(0.75, 1)) if rng.random() < 0.4 else rng.uniform(0.15, 0.6) + rng.normal(0, 0.05, 3)
    texture = generate_smooth_noise(rng, size // int(rng.integers(2, 6)), size) * rng.uniform(0, 0.07)
    if rng.random() < 0.4:
        phase_x, phase_y = np.outer(rng.uniform(-1.2, 1.2, 2), np.arange(size)).astype(np.float32)
        texture += np.sin(phase_x + phase_y[:, None]) * rng.uniform(0, 0.07)
    overlay = cv2.transform(texture, np.column_stack([np.ones(3), color]))
    return _blend_images(image, overlay, _sample_material_mask(rng, image, rng.uniform(1, 2.5)) * rng.uniform(0.5, 1))


def _recolor_materials(rng: Generator, image: np.ndarray, severity: float) -> np.ndarray:
    """Apply a random nonlinear color map in part of the image, as when crops ripen or roofs are painted."""
    phases = (rng.standard_normal((3, 8), np.float32) * 2.5).T @ _encode_materials(image, 1.1).reshape(-1, 3).T
    phases += rng.random((8, 1), np.float32) * 6.3
    mixing = rng.standard_normal((8, 3), np.float32) * 0.15 + rng.standard_normal((8, 1), np.float32) * 0.3
    region = _apply_ramp(generate_smooth_noise(rng, int(rng.integers(2, 9)), len(image)) * 2)
    amplitude = region * (1.6 * severity * float(image[::4, ::4].std()))
    return image + (np.sin(phases, phases).T @ mixing).reshape(image.shape) * _to_rgb(amplitude)


def _simulate_tall_objects(rng: Generator, image: np.ndarray, parallax_px: float) -> np.ndarray:
    """Give one material a shadow, and displace it away from the nadir by up to about `parallax_px`."""
    size = len(image)
    mask = _sample_material_mask(rng, image, rng.uniform(1, 2))
    if rng.random() < 0.7:
        x, y = rng.normal(0, 3, 2)
        shadow = np.maximum(_translate_image(mask, x, y), _translate_image(mask, x / 2, y / 2)) * (1 - mask)
        image = image * _to_rgb(1 - shadow * rng.uniform(0.25, 0.75))
    axis = np.arange(size, dtype=np.float32)
    xs, ys = np.meshgrid(*((axis - (axis / size - nadir) * parallax_px).astype(np.float32) for nadir in rng.random(2)))
    displaced_image, displaced_mask = (
        cv2.remap(source, xs, ys, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT) for source in (image, mask)
    )
    return _blend_images(image, displaced_image, np.maximum(displaced_mask, mask))


def _simulate_lighting(rng: Generator, image: np.ndarray, severity: float) -> np.ndarray:
    size = len(image)
    gain = np.exp(generate_smooth_noise(rng, 4, size) * (0.15 * severity) + rng.normal(0, 0.2))
    if rng.random() < 0.15:  # cloud shadow
        gain *= 1 - rng.uniform(0.2, 0.6) * _apply_ramp(generate_smooth_noise(rng, 5, size) * 2 - 1)
    saturation = 0 if rng.random() < 0.08 else rng.uniform(0.4, 1.6)
    color_cast = rng.normal(0, 0.12 * severity, (3, 3))
    matrix = np.column_stack([np.eye(3) + color_cast, -color_cast @ np.array(cv2.mean(image)[:3])])
    image = cv2.transform(image, (saturation * np.eye(3) + (1 - saturation) / 3) @ matrix) * _to_rgb(gain)
    image = cv2.pow(np.clip(image, 1e-3, 1), float(np.exp(rng.normal(0, 0.3))))
    if rng.random() < 0.2:  # haze
        image = _blend_images(
            image, np.full_like(image, 0.8), _apply_ramp(generate_smooth_noise(rng, 3, size) / 4) * rng.uniform(0, 0.7)
        )
    return image


def _simulate_sensor(rng: Generator, image: np.ndarray, blur_sigma: float) -> np.ndarray:
    """Apply blur, sharpening, noise, 8-bit quantization and JPEG compression."""
    if blur_sigma:
        image = _blur_image(image, blur_sigma)
    if rng.random() < 0.5:
        sharpening = rng.uniform(0, 1.2)
        image = cv2.addWeighted(image, 1 + sharpening, _blur_image(image, rng.uniform(0.7, 2)), -sharpening, 0)
    if rng.random() < 0.4:
        image = image + _to_rgb(rng.standard_normal(image.shape[:2], np.float32) * rng.uniform(0, 0.17) ** 2)
    pixels = cv2.convertScaleAbs(np.maximum(image, 0), alpha=255)
    if rng.random() < 0.25:
        _, jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(30, 90))])
        pixels = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))
    return pixels * np.float32(1 / 255)


def _encode_materials(image: np.ndarray, sigma: float) -> np.ndarray:
    """Return the mean-centered local color with amplified chroma, so that similar surfaces get similar values."""
    code = cv2.transform(_blur_image(image, sigma), 3 * np.eye(3) - 2 / 3)
    return cv2.transform(code, np.column_stack([np.eye(3), -np.array(cv2.mean(code)[:3])]))


def _sample_material_mask(rng: Generator, image: np.ndarray, sigma: float) -> np.ndarray:
    """Return a soft mask of surfaces with similar color. Its edges follow those of roofs, trees and fields."""
    projection = cv2.transform(_encode_materials(image, sigma), rng.normal(size=(1, 3)))
    return _apply_ramp((projection / (projection.std() + 1e-4) - rng.uniform(0, 1.1)) * 4)


def _apply_ramp(values: np.ndarray) -> np.ndarray:
    return np.clip(values + 0.5, 0, 1)


def _blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _to_rgb(gray: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB)


def _blend_images(background: np.ndarray, foreground: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    return cv2.blendLinear(background, foreground, 1 - alpha, alpha)


def _translate_image(gray: np.ndarray, x: float, y: float) -> np.ndarray:
    return cv2.warpAffine(gray, np.array([[1, 0, x], [0, 1, y]]), gray.shape[::-1], borderMode=cv2.BORDER_REFLECT)
