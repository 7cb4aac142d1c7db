"""Augmentation with tall buildings: roof parallax, façades, occlusion and shadows, by ray marching a height map.

Tensors follow the conventions of `tensor_augmentation.py`. Height maps are (B, 1, S, S) in 0..1, where 1 is the tallest
possible building. Ground pixels do not move, so the labels of a pair stay valid.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from cmin_ros.training.data.tensor_augmentation import (
    make_pixel_grid,
    resample_image,
    rotate_points,
    sample_bernoulli,
    sample_material_mask,
    sample_normal,
    sample_rectangles,
    sample_uniform,
)


@dataclass(frozen=True)
class BuildingConfig:
    view_step_count: int = 20  # samples per ray in a view; chosen
    window_step_count: int = 6  # samples per ray in a window, which has less parallax; chosen
    shadow_step_count: int = 6  # samples per ray toward the sun; chosen
    max_height_ratio: float = 0.4  # building height / camera height; chosen


BUILDINGS = BuildingConfig()


def march_rays(heights: Tensor, parallax: Tensor, step_count: int) -> Tensor:
    """Return the height at which each pixel's ray first hits `heights`, or 0 where it reaches the ground.

    At height h, the ray of pixel p is above `p - h * parallax`. `parallax` is (B, 2, S, S) or (B, 2, 1, 1), in pixels.
    """
    size = heights.shape[-1]
    levels = ((torch.arange(step_count, device=heights.device) + 1) / step_count)[:, None, None]
    points = make_pixel_grid(size, heights.device)[:, :, None] - levels * parallax[:, :, None]
    surface = resample_image(heights, points.flatten(2, 3)).unflatten(2, (step_count, size))
    return (surface.minimum(levels) * (surface > levels - 1 / step_count)).amax(2)


def render_buildings(image: Tensor, heights: Tensor, parallax: Tensor, step_count: int) -> tuple[Tensor, Tensor]:
    """Extrude the orthophoto `image` by `heights`. Returns the rendered image and its façade mask."""
    grid = make_pixel_grid(image.shape[-1], image.device)
    shadow_offset = sample_normal(image, 7, channels=2)
    shadow = ((march_rays(heights, shadow_offset, BUILDINGS.shadow_step_count) - heights) * 8 - 0.5).clamp(0, 1)
    image = image * (1 - shadow * sample_uniform(image, 0.3, 0.75) * sample_bernoulli(image, 0.75))

    hit_height = march_rays(heights, parallax, step_count)
    hit_points = grid - hit_height * parallax
    surface = resample_image(torch.cat([image, heights], 1), hit_points)
    # A hit is on a façade if the height map is higher one pixel further along the ray.
    direction = parallax / parallax.norm(dim=1, keepdim=True).clamp(min=1e-3)
    roof_height = torch.maximum(surface[:, 3:], resample_image(heights, hit_points + direction))
    facade_mask = ((roof_height - hit_height) * parallax.norm(dim=1, keepdim=True) - 0.3).clamp(0, 1)

    slope = torch.cat(torch.gradient(heights, dim=(3, 2)), 1)
    normal = resample_image(slope, hit_points)
    normal = normal / normal.norm(dim=1, keepdim=True).clamp(min=1e-3)
    sun = shadow_offset / shadow_offset.norm(dim=1, keepdim=True).clamp(min=1e-3)
    shading = 0.8 + 0.25 * (normal * sun).sum(1, keepdim=True)
    floors = (hit_height * sample_uniform(image, 15, 45)).sin()
    columns = (hit_points * sample_normal(image, 1.2, channels=2)).sum(1, keepdim=True).sin()
    openings = (2 * floors).clamp(0, 1) * (2 * columns + sample_uniform(image, 0, 2)).clamp(0, 1)
    color = (sample_uniform(image, 0.35, 0.95) + sample_normal(image, 0.04, channels=3)).lerp(
        surface[:, :3], sample_uniform(image, 0, 0.5)
    )
    facade = color * shading * (1 - openings * sample_uniform(image, 0.2, 0.8))
    return surface[:, :3].lerp(facade, facade_mask), facade_mask


def add_buildings(view: Tensor, window: Tensor, view_points: Tensor) -> tuple[Tensor, Tensor]:
    """Add buildings to pairs. `view_points` (B, 2, v, v) are the view's pixels in window coordinates.

    Half of the pairs get the same cuboids in both images. In the others, one material of the view is extruded, so that
    façades follow real roofs and trees. The view has a low perspective camera, and the window a parallel projection.
    """
    has_cuboids, angle = sample_bernoulli(view, 0.5), sample_uniform(view, 0, math.pi)
    table = torch.rand(len(view), 10, 16, 16, device=view.device)
    cell_size, density = sample_uniform(view, 18, 56), sample_uniform(view, 0.15, 0.8) * has_cuboids
    roof_opacity = sample_uniform(view, 0, 0.9)

    def draw_cuboids(image: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        mask, attributes = sample_rectangles(rotate_points(points, angle), table, cell_size, density)
        roof_color = 0.15 + 0.65 * attributes[:, 1:2] + 0.12 * attributes[:, 2:]
        return image.lerp(roof_color, mask * roof_opacity), mask * (0.3 + 0.7 * attributes[:, :1])

    material_mask = sample_material_mask(view, sample_uniform(view, 2, 3.5), sample_uniform(view, 0.5, 1.3))
    view, view_heights = draw_cuboids(view, view_points)
    window, window_heights = draw_cuboids(window, make_pixel_grid(window.shape[-1], view.device))
    view_heights = view_heights + 0.7 * material_mask * (1 - has_cuboids)

    size = view.shape[-1]
    nadir = sample_normal(view, 0.3 * size, channels=2)
    parallax = (make_pixel_grid(size, view.device) - nadir) * sample_uniform(view, 0.08, BUILDINGS.max_height_ratio)
    return (
        render_buildings(view, view_heights, parallax, BUILDINGS.view_step_count)[0],
        render_buildings(window, window_heights, sample_normal(view, 2.5, channels=2), BUILDINGS.window_step_count)[0],
    )
