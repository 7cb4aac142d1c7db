"""The augmentations of `augmentation.py` as batched tensor operations, with independent parameters for each image.

Images are (B, 3, S, S) float32 RGB in 0..1. Randomness comes from torch's default generator. No function synchronizes
with the host or copies from it, so all can be captured in a CUDA graph.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_JPEG_BLOCK_SIZE = 8


def sample_uniform(like: Tensor, low: float = 0, high: float = 1, channels: int = 1) -> Tensor:
    """Return (B, channels, 1, 1) values in `low`..`high`, with the batch size and device of `like`."""
    return torch.empty(len(like), channels, 1, 1, device=like.device).uniform_(low, high)


def sample_normal(like: Tensor, std: float = 1, channels: int = 1) -> Tensor:
    return torch.empty(len(like), channels, 1, 1, device=like.device).normal_(0, std)


def sample_bernoulli(like: Tensor, probability: float | Tensor) -> Tensor:
    return (sample_uniform(like) < probability).float()


def make_pixel_grid(size: int, device: torch.device) -> Tensor:
    """Return (1, 2, size, size): the (x, y) offset of each pixel center from the image center."""
    offsets = torch.arange(size, device=device) + (0.5 - size / 2)
    return torch.stack(torch.meshgrid(offsets, offsets, indexing="xy"))[None]


def rotate_points(points: Tensor, angle: Tensor) -> Tensor:
    """Rotate `points` (B or 1, 2, H, W) by `angle` (B, 1, 1, 1), from the x axis toward the y axis."""
    (x, y), cos, sin = points.split(1, 1), angle.cos(), angle.sin()
    return torch.cat([cos * x - sin * y, sin * x + cos * y], 1)


def resample_image(image: Tensor, points: Tensor, padding_mode: str = "reflection") -> Tensor:
    """Sample `image` bilinearly at `points` (B, 2, H, W), in pixels from its center."""
    grid = points.permute(0, 2, 3, 1) * (2 / image.shape[-1])
    return F.grid_sample(image, grid, padding_mode=padding_mode, align_corners=False)


def sample_smooth_noise(like: Tensor, cell_count: int | Tensor, max_cell_count: int = 0, channels: int = 1) -> Tensor:
    """Return bicubic noise of about unit variance. A tensor `cell_count` (B, 1, 1, 1) needs `max_cell_count`."""
    size = like.shape[-1]
    knot_count = (cell_count if isinstance(cell_count, int) else max_cell_count) + 4
    positions = (torch.arange(size, device=like.device)[:, None] + 0.5) / size * cell_count + 1.5
    distance = (positions - torch.arange(knot_count, device=like.device)).abs().clamp(max=2)
    inner, outer = (1.25 * distance - 2.25) * distance**2 + 1, -0.75 * (distance - 1) * (distance - 2) ** 2
    basis = torch.where(distance < 1, inner, outer)
    return basis @ torch.randn(len(like), channels, knot_count, knot_count, device=like.device) @ basis.mT


def blur_image(image: Tensor, sigma: float | Tensor) -> Tensor:
    """Apply a Gaussian blur. `sigma` is a number or (B, 1, 1, 1); 0.01 leaves the image unchanged."""
    indices = torch.arange(image.shape[-1], device=image.device)
    kernel = (-0.5 * ((indices - indices[:, None]) / sigma).square()).clamp(min=-50).softmax(-1)
    return kernel @ image @ kernel.mT


def _apply_ramp(x: Tensor) -> Tensor:
    return (x + 0.5).clamp_(0, 1)


def _compute_color_features(image: Tensor, sigma: float | Tensor) -> Tensor:
    """Return zero-mean local color, with chroma weighted three times as much as luminance."""
    blurred = blur_image(image, sigma)
    features = 3 * blurred - 2 * blurred.mean(1, keepdim=True)
    return features - features.mean((2, 3), keepdim=True)


def sample_material_mask(image: Tensor, sigma: Tensor, threshold: Tensor) -> Tensor:
    """Return a soft mask of surfaces of similar color. `threshold` is in standard deviations."""
    response = (_compute_color_features(image, sigma) * sample_normal(image, channels=3)).sum(1, keepdim=True)
    return _apply_ramp((response / (response.std((2, 3), keepdim=True) + 1e-4) - threshold) * 4)


def sample_rectangles(points: Tensor, table: Tensor, cell_size: Tensor, density: Tensor) -> tuple[Tensor, Tensor]:
    """Rasterize at most one axis-aligned rectangle per grid cell at `points` (B, 2, H, W).

    `table` (B, 5 + A, G, G) holds uniform random numbers for a periodic grid. Returns the antialiased mask and the A
    remaining attributes of each pixel's cell. `density` is the probability that a cell has a rectangle.
    """
    grid_size = table.shape[-1]
    cell = (points / cell_size).floor()
    column, row = cell.long().remainder(grid_size).unbind(1)
    index = (row * grid_size + column).flatten(1)[:, None].expand(-1, table.shape[1], -1)
    values = table.flatten(2).gather(2, index).unflatten(2, points.shape[2:])
    extent = 0.35 + 0.6 * values[:, :2]
    center = (cell + extent / 2 + values[:, 2:4] * (1 - extent)) * cell_size
    margin = (extent * cell_size / 2 - (points - center).abs()).amin(1, keepdim=True)
    return _apply_ramp(margin) * (values[:, 4:5] < density), values[:, 5:]


def simulate_construction(image: Tensor, donor: Tensor, enabled: Tensor) -> Tensor:
    """Paste rectangles and blobs of `donor` into the images where `enabled` is 1, to simulate construction."""
    size = image.shape[-1]
    points = rotate_points(make_pixel_grid(size, image.device), sample_uniform(image, 0, math.pi))
    table = torch.rand(len(image), 5, 32, 32, device=image.device)
    mask, _ = sample_rectangles(points, table, sample_uniform(image, 9, 32), sample_uniform(image, 0, 0.6))
    blobs = _apply_ramp((sample_smooth_noise(image, size // 20) - sample_uniform(image, 0.4, 1.3)) * 5)
    mask = torch.maximum(mask, blobs * sample_bernoulli(image, 0.6))
    offset = (image.mean((2, 3), keepdim=True) - donor.mean((2, 3), keepdim=True)) * sample_uniform(image, 0.4, 1)
    return image.lerp(donor + offset, mask * enabled)


def _simulate_tall_objects(image: Tensor, probability: float, max_parallax: float) -> Tensor:
    """Raise one material, which then casts a shadow and is displaced by up to `max_parallax` pixels."""
    size, enabled = image.shape[-1], sample_bernoulli(image, probability)
    grid = make_pixel_grid(size, image.device)
    raised = sample_material_mask(image, sample_uniform(image, 1, 2), sample_uniform(image, 0, 1.1)) * enabled
    offset = sample_normal(image, 3, channels=2)
    shadow = torch.maximum(resample_image(raised, grid - offset), resample_image(raised, grid - offset / 2))
    image = image * (1 - shadow * (1 - raised) * (sample_uniform(image, 0.25, 0.75) * sample_bernoulli(image, 0.7)))
    parallax = (grid / size - sample_uniform(image, -0.5, 0.5, 2)) * sample_uniform(image, 0, max_parallax)
    displaced = resample_image(torch.cat([image, raised], 1), grid - parallax)
    return image.lerp(displaced[:, :3], torch.maximum(displaced[:, 3:], raised))


def _simulate_land_cover(image: Tensor, probability: Tensor) -> Tensor:
    """Replace the texture of one material by snow, water or crops."""
    size = image.shape[-1]
    color = sample_uniform(image, 0.15, 0.6) + sample_normal(image, 0.05, channels=3)
    color = color.lerp(sample_uniform(image, 0.75, 1), sample_bernoulli(image, 0.4))
    texture = sample_smooth_noise(image, size / sample_uniform(image, 2, 5), size // 2) * sample_uniform(image, 0, 0.07)
    phase = (make_pixel_grid(size, image.device) * sample_uniform(image, -1.2, 1.2, 2)).sum(1, keepdim=True)
    texture = texture + phase.sin() * (sample_uniform(image, 0, 0.07) * sample_bernoulli(image, 0.4))
    mask = sample_material_mask(image, sample_uniform(image, 1, 2.5), sample_uniform(image, 0, 1.1))
    return image.lerp(color + texture, mask * (sample_uniform(image, 0.5, 1) * sample_bernoulli(image, probability)))


def _recolor_materials(image: Tensor, severity: Tensor) -> Tensor:
    """With probability 0.45, add a random smooth function of the local color in a random region."""
    count, device = len(image), image.device
    phases = torch.baddbmm(
        torch.rand(count, 8, 1, device=device) * math.tau,
        torch.randn(count, 8, 3, device=device) * 2.5,
        _compute_color_features(image, 1.1).flatten(2),
    )
    mixing = torch.randn(count, 3, 8, device=device) * 0.15 + torch.randn(count, 1, 8, device=device) * 0.3
    gain = 1.6 * severity * image[..., ::4, ::4].std((1, 2, 3), keepdim=True) * sample_bernoulli(image, 0.45)
    region = _apply_ramp(sample_smooth_noise(image, sample_uniform(image, 2, 8), 8) * 2) * gain
    return image.addcmul((mixing @ phases.sin_()).view(image.shape), region)


def _simulate_lighting(image: Tensor, severity: Tensor) -> Tensor:
    gain = (sample_smooth_noise(image, 4) * (0.15 * severity) + sample_normal(image, 0.2)).exp()
    cloud_opacity = sample_uniform(image, 0.2, 0.6) * sample_bernoulli(image, 0.15)
    gain = gain * (1 - cloud_opacity * _apply_ramp(sample_smooth_noise(image, 5) * 2 - 1))
    color_cast = torch.randn(len(image), 3, 3, device=image.device) * (0.12 * severity[:, 0])
    image = image + (color_cast @ (image - image.mean((2, 3), keepdim=True)).flatten(2)).view(image.shape)
    saturation = sample_uniform(image, 0.4, 1.6) * sample_bernoulli(image, 0.92)
    image = image.mean(1, keepdim=True).lerp(image, saturation) * gain
    image = image.clamp_(1e-3, 1).pow(sample_normal(image, 0.3).exp())
    haze = _apply_ramp(sample_smooth_noise(image, 3) / 4) * sample_uniform(image, 0, 0.7) * sample_bernoulli(image, 0.2)
    return image.lerp(torch.full_like(severity, 0.8), haze)


def _add_jpeg_artifacts(image: Tensor, quality: Tensor) -> Tensor:
    """Quantize 8x8 DCT blocks with a linear approximation of the JPEG tables. `quality` is in 1..99."""
    indices = torch.arange(image.shape[-1], device=image.device)
    block, frequency = indices // _JPEG_BLOCK_SIZE, indices % _JPEG_BLOCK_SIZE
    basis = (math.pi / _JPEG_BLOCK_SIZE * frequency[:, None] * (frequency + 0.5)).cos() * (block[:, None] == block)
    basis = F.normalize(basis, dim=1)
    scale = torch.where(quality < 50, 50 / quality, 2 - quality / 50) / 255
    step = (10 + 7 * (frequency[:, None] + frequency)) * scale
    luma = image.mean(1, keepdim=True)
    coefficients = basis @ torch.cat([luma, image - luma], 1) @ basis.T
    step = torch.cat([step, (1.5 * step).expand(-1, 3, -1, -1)], 1)
    decoded = basis.T @ ((coefficients / step).round_() * step) @ basis
    return decoded[:, :1] + decoded[:, 1:]


def _simulate_sensor(image: Tensor, blur_sigma: Tensor) -> Tensor:
    image = blur_image(image, blur_sigma.clamp(min=0.01))
    sharpening = sample_uniform(image, 0, 1.2) * sample_bernoulli(image, 0.5)
    image = image.lerp(blur_image(image, sample_uniform(image, 0.7, 2)), -sharpening)
    noise_std = sample_uniform(image, 0, 0.17).square() * sample_bernoulli(image, 0.4)
    image = image.addcmul(torch.randn_like(image[:, :1]), noise_std).clamp_(0, 1)
    # Select at random. Selecting by batch index correlates a view with its window, and the network learns that.
    compressed = _add_jpeg_artifacts(image, sample_uniform(image, 30, 90)).clamp_(0, 1)
    return image.lerp(compressed, sample_bernoulli(image, 0.25))


def _change_appearance(image: Tensor, severity: Tensor, blur_sigma: Tensor) -> Tensor:
    image = _simulate_land_cover(image, 0.3 * severity)
    image = _recolor_materials(_recolor_materials(image, severity), severity)
    return _simulate_sensor(_simulate_lighting(image, severity), blur_sigma)


def augment_queries(image: Tensor, severity: Tensor) -> Tensor:
    """Apply the batched form of `augmentation.augment_query`. `severity` is (B, 1, 1, 1)."""
    blur_sigma = sample_uniform(image, 0.4, 1.3) * sample_bernoulli(image, 0.2)
    return _change_appearance(_simulate_tall_objects(image, 0.5, 12), severity, blur_sigma)


def augment_references(image: Tensor, severity: Tensor) -> Tensor:
    """Apply the batched form of `augmentation.augment_reference`. `severity` is (B, 1, 1, 1)."""
    blur_sigma = 0.4 * (sample_uniform(image) * math.log(6)).exp() * sample_bernoulli(image, 0.5)
    return _change_appearance(_simulate_tall_objects(image, 0.2, 3), severity, blur_sigma)
