"""The paper's losses and metric for the heatmap. The paper takes its weighted balance loss from FPI."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cmin_ros.model.network import CMIN, StageTokens
from cmin_ros.training.pairs import Pairs, get_device_grid

# The published values, which define the loss and the metric.
_POSITIVE_SIZE = 31 / 384  # side of the positive square and of the Hann window, relative to the heatmap's
_NEGATIVE_WEIGHT = 130
_MASK_RADIUS = 0.2  # of Center Masking, relative to the view's side


def compute_weighted_balance_loss(logits: Tensor, center: Tensor) -> Tensor:
    """Return the class-balanced binary cross-entropy of `logits` (B, n, n), with each class averaged over the batch.

    `center` (B, 2) is the true position, in pixels from the heatmap's center.
    """
    offsets = get_device_grid(logits.shape[-1], logits.device) - center[:, None, None]
    is_positive = offsets.abs().amax(-1) <= _POSITIVE_SIZE * logits.shape[-1] / 2
    losses = F.binary_cross_entropy_with_logits(logits, is_positive.float(), reduction="none")
    positive_loss, negative_loss = ((losses * mask).sum() / mask.sum() for mask in (is_positive, ~is_positive))
    return (positive_loss + _NEGATIVE_WEIGHT * negative_loss) / (1 + _NEGATIVE_WEIGHT)


def mask_center(view_mask: Tensor) -> Tensor:
    """Clear the central disc of `view_mask` (B, 1, n, n). The network zeroes the pixels outside its mask."""
    size = view_mask.shape[-1]
    return view_mask * (get_device_grid(size, view_mask.device).norm(dim=-1) >= _MASK_RADIUS * size)


def compute_relative_distance_score(logits: Tensor, center: Tensor) -> Tensor:
    """Return the RDS (B,) in 0..1 of the heatmap's peak, after smoothing with a Hann window."""
    size = logits.shape[-1]
    hann = torch.hann_window((round(_POSITIVE_SIZE * size) | 1) + 2, periodic=False, device=logits.device)[1:-1]
    smoothed = logits.sigmoid()[:, None]
    for kernel in (hann.view(1, 1, -1, 1), hann.view(1, 1, 1, -1)):
        smoothed = F.conv2d(smoothed, kernel, padding="same")
    error = (get_device_grid(size, logits.device).flatten(0, 1)[smoothed.flatten(1).argmax(1)] - center) / size
    return (-10 * error.square().mean(1).sqrt()).exp()


def compute_heatmap_terms(
    network: CMIN, view: StageTokens, window: StageTokens, pairs: Pairs, use_center_masking: bool
) -> dict[str, Tensor]:
    """Return the losses under their `LossWeights` names, and the per-pair metric `rds`."""
    views = [view, network.extract_tokens(pairs.view, mask_center(pairs.view_mask))] if use_center_masking else [view]
    token_logits = torch.stack([network.compute_heatmap(tokens, window) for tokens in views], 1)
    with torch.autocast(token_logits.device.type, enabled=False):
        logits, *masked_logits = F.interpolate(token_logits, pairs.window.shape[-2:], mode="bilinear").unbind(1)
        losses = {"heatmap_bce": compute_weighted_balance_loss(logits, pairs.center)}
        if masked_logits:
            losses["consistency"] = F.mse_loss(logits.sigmoid(), masked_logits[0].sigmoid())
        return losses | {"rds": compute_relative_distance_score(logits.detach(), pairs.center)}
