"""Contrastive losses: a view must match its true position in its window, and nothing in a negative window."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cmin_ros.model.correlation import correlate, spectrum
from cmin_ros.model.network import CMIN, StageTokens, compute_token_mask
from cmin_ros.model.presets import STRIDE
from cmin_ros.training.config import LossWeights
from cmin_ros.training.losses.heatmap import mask_center
from cmin_ros.training.pairs import Pairs, get_device_grid


@dataclass(frozen=True)
class ContrastiveLossConfig:
    token_count: int = 192  # view tokens per pair in the token loss; chosen
    pose_noise: float = 0.025  # radians and log scale: the residual of a search over a few hypotheses; chosen
    window_count: int = 4  # per view: its own window, the mirrored one, and two of another scene; chosen
    max_peak_error: float = 2.0  # tokens, for a peak to count as correct; chosen
    heatmap_weight: float = 0.3  # in the fused logits; below 1 as it is largely redundant with the correlation; chosen


CONTRASTIVE_LOSS = ContrastiveLossConfig()


def compute_contrastive_terms(
    network: CMIN, view: StageTokens, window: StageTokens, pairs: Pairs, weights: LossWeights
) -> dict[str, Tensor]:
    """Return the losses under their `LossWeights` names, and per-pair metrics.

    `top1_accuracy` and the peak logits describe the fused logits, or the one head that is trained.
    """
    target = _PositionTarget.from_pairs(pairs)
    terms, logits = (
        _compute_descriptor_terms(network, view, window, pairs, target) if weights.trains_descriptors else ({}, None)
    )
    if weights.heatmap_contrastive:
        heatmap = _compute_heatmap_logits(network, view, window)
        terms |= {"heatmap_contrastive": target.compute_loss(heatmap), "heatmap_accuracy": target.is_correct(heatmap)}
        if weights.consistency:
            masked_heatmap = _compute_heatmap_logits(
                network, network.extract_tokens(pairs.view, mask_center(pairs.view_mask)), window
            )
            terms["consistency"] = F.mse_loss(heatmap.sigmoid(), masked_heatmap.sigmoid())
        if logits is None:
            logits = heatmap
        else:
            terms["correlation_accuracy"] = target.is_correct(logits)
            logits = logits + CONTRASTIVE_LOSS.heatmap_weight * heatmap
            terms["fused"] = target.compute_loss(logits)
    assert logits is not None
    peaks = logits.detach().amax(-1)
    return terms | {
        "top1_accuracy": target.is_correct(logits),
        "positive_peak_logit": peaks[:, 0],
        "negative_peak_logit": peaks[:, 1],
    }


def compute_token_loss(view: Tensor, window: Tensor, pairs: Pairs, dtype: torch.dtype) -> Tensor:
    """Return the InfoNCE loss of sampled view tokens over the tokens of their window and of the mirrored one.

    `view` and `window` are descriptors (B, C, h, w). The similarity matrix is computed in `dtype`.
    """
    positions = pairs.token_positions / (pairs.window.shape[-1] / 2)  # in -1..1
    mask = compute_token_mask(pairs.view_mask) * (
        F.grid_sample(pairs.window_mask, positions, align_corners=False) > 0.99
    )
    mask = mask.flatten(1) * (positions.abs() < 0.97).all(-1).flatten(1)
    indices = (mask + torch.rand_like(mask)).topk(min(CONTRASTIVE_LOSS.token_count, mask.shape[1])).indices
    mask = mask.gather(1, indices)
    queries = view.flatten(2).mT.take_along_dim(indices[..., None], 1)
    positions = positions.flatten(1, 2).take_along_dim(indices[..., None], 1)
    prior_centers = positions * pairs.window.shape[-1] / 2 - pairs.center[:, None]
    log_prior = _compute_log_prior(prior_centers, pairs.center_range, window.shape[-1])
    true_logits = (F.grid_sample(window, positions[:, None], align_corners=False)[:, :, 0].mT * queries).sum(-1)
    scene_count = len(view) // 2
    keys = window.permute(0, 2, 3, 1).reshape(scene_count, -1, window.shape[1])
    logits = queries.reshape(scene_count, -1, queries.shape[-1]).to(dtype) @ keys.to(dtype).mT
    log_partition = (logits.view(*true_logits.shape, 2, -1) + log_prior).logsumexp((2, 3))
    return ((log_partition - true_logits) * mask).sum() / mask.sum().clamp(min=1)


def _compute_log_prior(centers: Tensor, center_range: Tensor, size: int) -> Tensor:
    """Return 0 within `center_range` (B,) of `centers` (B, n, 2) and a penalty elsewhere, as (B, n, 1, size * size).

    In a small window, a token's position in the view predicts its position in the window. Without this prior in the
    logits, the descriptors learn to encode their distance from the border, which is useless on a map.
    """
    axis = get_device_grid(size, centers.device)[0, :, 0]
    excess = (axis - centers[..., None] / STRIDE).abs() - center_range[:, None, None, None] / STRIDE
    x, y = (-8 * (excess - 0.5).clamp(0, 4)).unbind(2)
    return (y[..., None] + x[..., None, :]).flatten(2)[:, :, None]


class _PositionTarget(NamedTuple):
    """The target for logits (B, windows, H * W) at the tokens' top left corners. Window 0 is the true one."""

    distance: Tensor  # (B, H * W), tokens from the true position
    log_prior: Tensor  # (B, 1, H * W)

    @classmethod
    def from_pairs(cls, pairs: Pairs) -> "_PositionTarget":
        size = pairs.window.shape[-1] // STRIDE
        offsets = get_device_grid(size, pairs.center.device).flatten(0, 1) - (pairs.center / STRIDE + 0.5)[:, None]
        prior_center = torch.full_like(pairs.center[:, None], STRIDE / 2)
        return cls(offsets.norm(dim=-1), _compute_log_prior(prior_center, pairs.center_range, size)[:, 0])

    def interpolate_true_logit(self, logits: Tensor) -> Tensor:
        return ((-self.distance.square() / 0.7).softmax(1) * logits[:, 0]).sum(1)

    def compute_loss(self, logits: Tensor) -> Tensor:
        return ((logits + self.log_prior).logsumexp((1, 2)) - self.interpolate_true_logit(logits)).mean()

    def is_correct(self, logits: Tensor) -> Tensor:
        return self.distance.gather(1, logits[:, 0].argmax(1, keepdim=True))[:, 0] < CONTRASTIVE_LOSS.max_peak_error


def _build_templates(view: Tensor, weight: Tensor, pairs: Pairs) -> Tensor:
    """Warp the weighted descriptors onto the window's grid, with pose noise, and normalize the weights to sum to 1."""
    angle = torch.randn_like(pairs.angle) * CONTRASTIVE_LOSS.pose_noise - pairs.angle
    scale = (torch.randn_like(pairs.scale) * CONTRASTIVE_LOSS.pose_noise).exp() / pairs.scale
    cos, sin, zero = angle.cos() * scale, angle.sin() * scale, torch.zeros_like(angle)
    window_to_view = torch.stack([cos, -sin, zero, sin, cos, zero], -1).view(-1, 2, 3)
    grid = F.affine_grid(window_to_view, list(view.shape), align_corners=False)
    warped = F.grid_sample(torch.cat([view * weight, weight], 1), grid, align_corners=False)
    return warped[:, :-1] / (warped[:, -1:].sum((2, 3), keepdim=True) + 1e-3)


def _correlate_with_windows(templates: Tensor, window: Tensor) -> Tensor:
    """Return scores (B, windows, H * W) of each template on its own window, the mirrored one, and then others."""
    batch_size = len(window)
    own = torch.arange(batch_size, device=window.device)
    others = (
        (own // 2 * 2 + offset) % batch_size for offset in range(2, min(CONTRASTIVE_LOSS.window_count, batch_size))
    )
    indices = torch.stack([own, own ^ 1, *others], 1)
    spectra = spectrum(window, (templates.shape[2], templates.shape[3]))
    spectra = replace(spectra, values=spectra.values.index_select(0, indices.flatten()).unflatten(0, indices.shape))
    return correlate(templates[:, None], spectra).flatten(2)


def _compute_descriptor_terms(
    network: CMIN, view_tokens: StageTokens, window_tokens: StageTokens, pairs: Pairs, target: _PositionTarget
) -> tuple[dict[str, Tensor], Tensor]:
    """Return the descriptor losses, and correlation logits (B, 2, H * W) on the true and the mirrored window."""
    view, weight_logits = network.compute_descriptors(view_tokens)
    window = network.compute_descriptors(window_tokens)[0] * compute_token_mask(pairs.window_mask)
    device_type = view.device.type
    matmul_dtype = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else torch.float32
    with torch.autocast(device_type, enabled=False):
        token_gain, view_gain = network.log_gain.exp()
        mask = compute_token_mask(pairs.view_mask)
        logits = (
            _correlate_with_windows(_build_templates(view, weight_logits.sigmoid() * mask, pairs), window) * view_gain
        )
        negative_logit = (logits + target.log_prior)[:, 1:].logsumexp((1, 2)).logsumexp(0) - math.log(len(view))
        weight_penalty = F.huber_loss(weight_logits, torch.zeros_like(weight_logits), reduction="none", delta=2.0)
        terms = {
            "token_contrastive": compute_token_loss(view * token_gain, window, pairs, matmul_dtype),
            "view_contrastive": target.compute_loss(logits),
            "score_ranking": F.softplus(negative_logit - target.interpolate_true_logit(logits)).mean(),
            "weight_regularization": (weight_penalty * mask).sum() / mask.sum(),
            "saturated": ((weight_logits.abs() > math.log(49)) * mask).sum() / mask.sum(),  # outside 0.02..0.98
        }
    return terms, logits[:, :2]


def _compute_heatmap_logits(network: CMIN, view: StageTokens, window: StageTokens) -> Tensor:
    """Return heatmap logits (B, 2, H * W) on each view's true window and on the mirrored one."""
    mirrored_indices = torch.arange(len(view[0][0]), device=view[0][0].device) ^ 1
    # Permuting the views and then the logits copies less than permuting the windows.
    swapped_view = [[tokens.index_select(0, mirrored_indices) for tokens in stage] for stage in view]
    true_logits, swapped_logits = (network.compute_heatmap(query, window) for query in (view, swapped_view))
    logits = torch.stack([true_logits, swapped_logits.index_select(0, mirrored_indices)], 1)
    return F.avg_pool2d(F.pad(logits, (1, 0, 1, 0), "replicate"), 2, 1).flatten(2)  # from token centers to corners
