"""Pair generation on the training device. It follows `pairs.draw_pairs` with `crop="rectified"`, and adds buildings."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cmin_ros.model.presets import STRIDE
from cmin_ros.training.config import BatchShape
from cmin_ros.training.data.buildings import add_buildings
from cmin_ros.training.data.loader import BatchSpec
from cmin_ros.training.data.tensor_augmentation import (
    augment_queries,
    augment_references,
    make_pixel_grid,
    rotate_points,
    sample_bernoulli,
    sample_smooth_noise,
    sample_uniform,
    simulate_construction,
)
from cmin_ros.training.pairs import PAIR_SAMPLING, Pairs
from cmin_ros.training.scenes import SceneDataset


class SceneAtlas:
    """All pyramid levels and acquisitions of all scenes in one device buffer, at 4 bytes per pixel."""

    def __init__(self, scenes: SceneDataset, device: torch.device) -> None:
        self._level_count = len(scenes.scenes[0].pyramid)
        pixel_count = sum(image.size // 3 for scene in scenes.scenes for level in scene.pyramid for image in level)
        pixels = torch.zeros(pixel_count, 4, dtype=torch.uint8, device=device)
        layout, offset = [], 0
        for scene in scenes.scenes:
            for level in scene.pyramid:
                layout.append((offset, level[0].shape[1], level[0].shape[0]))
                source = torch.from_numpy(np.stack(level)).view(-1, 3)
                pixels[offset : offset + len(source), :3] = source.to(device)
                offset += len(source)
        self._pixels, self._layout = pixels.view(torch.int32)[:, 0], torch.tensor(layout, device=device)
        self._cumulative_weights = torch.tensor(scenes.cumulative_weights, device=device).float()
        self.sizes = self._layout[:: self._level_count, 1:, None, None].float()
        self.acquisition_counts = torch.tensor(
            [scene.acquisition_count for scene in scenes.scenes], device=device
        ).view(-1, 1, 1, 1)

    def sample_indices(self, count: int) -> Tensor:
        """Draw `count` scene indices in proportion to the scenes' weights."""
        return torch.searchsorted(self._cumulative_weights, torch.rand(count, device=self._pixels.device))

    def sample_pixels(self, indices: Tensor, acquisition_indices: Tensor, points: Tensor, zoom: Tensor) -> Tensor:
        """Apply `Scene.sample_pixels` to `points` (B, 2, H, W). `acquisition_indices` and `zoom` are (B, 1, 1, 1)."""
        level = (zoom.log2() + 0.45).clamp(0, self._level_count - 1).floor()
        layout = self._layout[indices * self._level_count + level.long().flatten()][..., None, None]
        size, width = layout[:, 1:], layout[:, 1:2]
        start = layout[:, :1] + acquisition_indices * width * layout[:, 2:]
        reflected = size - ((points / level.exp2()).remainder(2 * size) - size).abs()
        position = (reflected - 0.5).clamp(min=0).minimum(size - 1)
        corner = position.floor().minimum(size - 2)
        (weight_x, weight_y), (column, row) = (position - corner).split(1, 1), corner.long().split(1, 1)
        top_left = start + row * width + column

        def gather_pixels(index: Tensor) -> Tensor:
            channels = self._pixels[index].view(-1).view(torch.uint8).view(len(index), *index.shape[2:], 4)
            return channels.permute(0, 3, 1, 2)[:, :3].to(torch.float32, memory_format=torch.contiguous_format)

        top, bottom = (gather_pixels(i).lerp_(gather_pixels(i + 1), weight_x) for i in (top_left, top_left + width))
        return top.lerp_(bottom, weight_y).mul_(1 / 255)


class TensorPairGenerator:
    """Generate every pair anew from `scenes`. On CUDA, each batch shape is replayed as a CUDA graph."""

    def __init__(self, scenes: SceneDataset, device: torch.device, building_fraction: float = 0) -> None:
        self._atlas, self._device, self._building_fraction = SceneAtlas(scenes, device), device, building_fraction
        self._graphs: dict[BatchShape, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}

    def iterate_batches(self, specs: Iterable[BatchSpec]) -> Iterator[list[Tensor]]:
        """Yield to_packed pairs that depend only on the shape and seed. This reseeds torch's default generator."""
        for shape, seed in specs:
            if self._device.type == "cuda" and shape not in self._graphs:
                self._graphs[shape] = self._capture_graph(shape)
            torch.manual_seed(np.random.default_rng((*seed, 1)).integers(2**63))
            if shape in self._graphs:
                graph, outputs = self._graphs[shape]
                graph.replay()
                yield [tensor.clone() for tensor in outputs]
            else:
                yield self.generate_pairs(shape).to_packed()

    def _capture_graph(self, shape: BatchShape) -> tuple[torch.cuda.CUDAGraph, list[Tensor]]:
        self.generate_pairs(shape)  # creates the cuBLAS handle, which is not allowed during capture
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            return graph, self.generate_pairs(shape).to_packed()

    def generate_pairs(self, shape: BatchShape) -> Pairs:
        atlas = self._atlas
        view_grid, window_grid = (make_pixel_grid(size, self._device) for size in (shape.view, shape.window))
        indices = _repeat_twice(atlas.sample_indices(shape.batch // 2))
        scene_size, acquisition_count = atlas.sizes[indices], atlas.acquisition_counts[indices]
        zoom, x_axis, y_axis = _sample_scene_transform(scene_size[::2], shape.view)

        def transform_to_scene(points: Tensor) -> Tensor:
            return x_axis * points[:, :1] + y_axis * points[:, 1:]

        center_range = (shape.window - 0.55 * shape.view) / 2
        center = sample_uniform(zoom, -center_range, center_range, 2)
        angle, log_scale = (sample_uniform(zoom, -1, 1, 2) * sample_uniform(zoom, 0, 0.25, 2)).split(1, 1)
        scale = log_scale.exp()
        tilt = 1 + (view_grid * sample_uniform(zoom, -4e-4, 4e-4, 2)).sum(1, keepdim=True)
        view_points = rotate_points(view_grid / tilt, angle) * scale + center
        view_points += sample_smooth_noise(view_points, shape.view // 18, channels=2) * sample_uniform(zoom, 0, 0.8)

        margin = (scene_size / 2 - 0.45 * shape.view * zoom * scale).clamp(min=0)
        origin = scene_size / 2 + sample_uniform(zoom, -1, 1, 2) * margin - transform_to_scene(center)
        window_acquisition = (sample_uniform(zoom) * acquisition_count).long() % acquisition_count
        view_acquisition = (
            window_acquisition + 1 + (sample_uniform(zoom) * (acquisition_count - 1)).long()
        ) % acquisition_count
        window = atlas.sample_pixels(indices, window_acquisition, transform_to_scene(window_grid) + origin, zoom)
        view = atlas.sample_pixels(indices, view_acquisition, transform_to_scene(view_points) + origin, zoom * scale)

        is_single_acquisition = (acquisition_count == 1).float()
        is_changed, is_view_changed = (
            sample_bernoulli(zoom, 0.3 + 0.3 * is_single_acquisition),
            sample_bernoulli(zoom, 0.6),
        )
        view = simulate_construction(view, self._sample_donors(view_grid, shape.batch), is_changed * is_view_changed)
        window = simulate_construction(
            window, self._sample_donors(window_grid, shape.batch), is_changed * (1 - is_view_changed)
        )
        if count := 2 * round(self._building_fraction * shape.batch / 2):
            view[:count], window[:count] = add_buildings(view[:count], window[:count], view_points[:count])
        return Pairs(
            view=augment_queries(view, sample_uniform(zoom, 0, 0.7) + 0.6 * is_single_acquisition),
            view_mask=_sample_footprint_mask(view_grid, zoom),
            window=augment_references(window, sample_uniform(zoom, 0, 0.4) + 0.5 * is_single_acquisition),
            window_mask=_sample_coverage_mask(window_grid, center, shape.view),
            center=center.flatten(1),
            angle=angle.flatten(),
            scale=scale.flatten(),
            token_positions=F.avg_pool2d(view_points, STRIDE).permute(0, 2, 3, 1).contiguous(),
            center_range=torch.full_like(scale.flatten(), center_range),
        )

    def _sample_donors(self, grid: Tensor, count: int) -> Tensor:
        indices = self._atlas.sample_indices(count)
        origin = sample_uniform(indices, channels=2) * self._atlas.sizes[indices]
        points = rotate_points(grid, sample_uniform(indices, 0, math.tau)) + origin
        zoom = torch.ones_like(origin[:, :1])
        return self._atlas.sample_pixels(indices, torch.zeros_like(zoom, dtype=torch.long), points, zoom)


def _repeat_twice(tensor: Tensor) -> Tensor:
    return torch.stack([tensor, tensor], 1).flatten(0, 1)


def _sample_scene_transform(scene_size: Tensor, view_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the zoom and the window's x and y axes in scene pixels, for each scene and then for its mirror image."""
    max_zoom = (scene_size.amin(1, keepdim=True) / (1.15 * view_size)).clamp(1, PAIR_SAMPLING.max_zoom)
    zoom = PAIR_SAMPLING.min_zoom * (max_zoom / PAIR_SAMPLING.min_zoom) ** sample_uniform(scene_size)
    log_stretch = sample_uniform(zoom, -PAIR_SAMPLING.max_log_stretch, PAIR_SAMPLING.max_log_stretch)
    axes = rotate_points(torch.eye(2, device=zoom.device)[None, :, None], sample_uniform(zoom, 0, math.tau))
    axes = rotate_points(axes * torch.cat([log_stretch, -log_stretch], 1).exp(), sample_uniform(zoom, 0, math.tau))
    # The mirror axis is a diagonal of the scene, as in `pairs.draw_pairs`.
    mirrored_axes = axes.flip(1) * (2 * sample_bernoulli(zoom, 0.5) - 1)
    zoom = _repeat_twice(zoom)
    x_axis, y_axis = (torch.stack([axes, mirrored_axes], 1).flatten(0, 1) * zoom).split(1, 3)
    return zoom, x_axis, y_axis


def _sample_footprint_mask(grid: Tensor, like: Tensor) -> Tensor:
    """Return the mask of a randomly rotated frame with an aspect ratio of 4:3 to 16:9."""
    aspect_root = sample_uniform(like, 4 / 3, 16 / 9).sqrt()
    half_size = grid.shape[-1] * sample_uniform(like, 0.4, 0.75) * torch.cat([aspect_root, 1 / aspect_root], 1)
    return (rotate_points(grid, sample_uniform(like, 0, math.pi)).abs() < half_size).all(1, keepdim=True).float()


def _sample_coverage_mask(grid: Tensor, center: Tensor, view_size: int) -> Tensor:
    """Return the mask of map data. One window in ten ends at a straight edge beyond the view's `center`."""
    angle = sample_uniform(center, 0, math.tau)
    edge = torch.maximum(
        sample_uniform(center, 0.2, 0.5) * grid.shape[-1], rotate_points(center, angle)[:, :1] + 0.2 * view_size
    )
    return ((rotate_points(grid, angle)[:, :1] < edge) | (sample_uniform(center) >= 0.1)).float()
