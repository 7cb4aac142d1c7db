"""The scan with mamba-ssm's CUDA kernel, which takes the orders as groups of channels."""

from mamba_ssm.ops.selective_scan_interface import selective_scan_fn
from torch import Tensor

from cmin_ros.model.scan.reference import gather_by_order, project_deltas


def run_scan(
    x: Tensor,
    delta_low_rank: Tensor,
    bc_projections: Tensor,
    weight: Tensor,
    bias: Tensor,
    a_diagonal: Tensor,
    orders: Tensor,
) -> Tensor:
    values = x.float()[:, orders.T].flatten(2).mT  # (B, K * E, L)
    deltas = gather_by_order(project_deltas(delta_low_rank, weight, bias), orders).flatten(2).mT
    b_projection, c_projection = gather_by_order(bc_projections.float(), orders).permute(
        3, 0, 2, 4, 1
    )  # each (B, K, N, L)
    arguments = values, deltas, a_diagonal.float().flatten(0, 1), b_projection, c_projection
    y = selective_scan_fn(*(tensor.contiguous() for tensor in arguments), delta_softplus=True)
    return gather_by_order(y.mT.unflatten(2, (len(orders), -1)), orders.argsort()).sum(2)
