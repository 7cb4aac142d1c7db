"""Parameter and FLOP counts of a network configuration."""

import torch

from cmin_ros.model.network import CMIN
from cmin_ros.model.presets import ModelConfig

# Millions of parameters and GFLOPs, as the paper gives them.
PAPER_SIZES = {"cmin-t": (34.8, 20.9), "cmin-s": (50.2, 34.5), "cmin-b": (88.5, 57.8)}


def count_parameters(config: ModelConfig) -> int:
    with torch.device("meta"):
        return sum(weight.numel() for weight in CMIN(config).parameters())


@torch.no_grad()
def count_gflops(config: ModelConfig) -> float:
    """Count billions of multiply-adds for the paper's heatmap of a 128 px view on a 384 px window.

    Matrix products and dense convolutions are counted. The scan and the depthwise convolution before it are not.
    """
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    network = CMIN(config).eval().requires_grad_(False)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network.compute_heatmap(
            *(network.extract_tokens(torch.rand(1, 3, n, n), torch.ones(1, 1, n, n)) for n in (128, 384))
        )
    return counter.get_total_flops() / 2e9
