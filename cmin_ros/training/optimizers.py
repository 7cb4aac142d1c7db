"""The optimizers and the learning-rate schedule."""

import math
from collections import defaultdict
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cmin_ros.model.devices import supports_bfloat16
from cmin_ros.training.config import OptimizerConfig


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of `matrices` (count, rows, columns) near 1, with five Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    x = x.to(torch.bfloat16 if supports_bfloat16(x.device) else torch.float32).contiguous()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """Orthogonalized Nesterov momentum.

    `torch.optim.Muon` does not support convolutions, and uses bfloat16 even on hardware where that is slow.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights_by_shape = defaultdict(list)
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                weights_by_shape[weight.shape].append(weight)
            for weights in weights_by_shape.values():
                self._update_weights(weights, group)

    def _update_weights(self, weights: list[Any], group: dict[str, Any]) -> None:
        """Update `weights`, which have one shape, as a batch with the hyperparameters of `group`."""
        momenta = [self.state[weight]["momentum"] for weight in weights]
        gradients = [weight.grad for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
        nesterov = torch.stack(gradients).lerp_(torch.stack(momenta), group["momentum"])
        update = orthogonalize_matrices(nesterov.flatten(2))
        scale = 0.2 * math.sqrt(max(update.shape[1:]))  # matches the RMS of AdamW, so that both use one learning rate
        delta = torch.stack(weights).mul_(group["weight_decay"]).add_(update.reshape(nesterov.shape), alpha=scale)
        torch._foreach_sub_(weights, delta.mul_(group["lr"]).unbind())


def make_optimizers(network: nn.Module, config: OptimizerConfig) -> list[torch.optim.Optimizer]:
    """Return AdamW alone, or Muon for the large matrices and AdamW for the rest. Only those matrices decay."""
    weights = dict(network.named_parameters())
    matrices = [
        weights.pop(name)
        for name, weight in network.named_parameters()
        if name.endswith(".weight") and weight.ndim > 1 and min(weight.shape[:2]) >= 32
    ]
    others = list(weights.values())
    make_adamw = partial(torch.optim.AdamW, lr=config.learning_rate, fused=True, capturable=matrices[0].is_cuda)
    if config.name == "adamw":
        groups = [{"params": matrices, "weight_decay": config.weight_decay}, {"params": others, "weight_decay": 0}]
        return [make_adamw(groups)]
    return [
        Muon(matrices, {"lr": config.learning_rate, "weight_decay": config.weight_decay, "momentum": 0.95}),
        make_adamw(others, betas=(0.9, 0.98), weight_decay=0),
    ]


def compute_learning_rate(config: OptimizerConfig, step: int, progress: float) -> float:
    """Return the learning rate after warm-up by `step` and decay by `progress` (0 to 1)."""
    decay_progress = min(max(progress - config.decay_start_fraction, 0) / (1 - config.decay_start_fraction), 1)
    factor = 1 - decay_progress if config.schedule == "linear" else (1 + math.cos(math.pi * decay_progress)) / 2
    return config.learning_rate * min((step + 1) / (config.warmup_steps + 1), factor)
