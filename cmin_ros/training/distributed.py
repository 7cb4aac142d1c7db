"""Data-parallel training under torchrun. Without torchrun the world size is 1."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, distributed


class DistributedContext(NamedTuple):
    device: torch.device
    rank: int = 0
    world_size: int = 1

    def average_tensors(self, tensors: list[Tensor]) -> None:
        """Replace each tensor in place by its mean over all processes, with a single all-reduce."""
        if self.world_size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors]).to(self.device)
            distributed.all_reduce(flat)
            for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(total.view(tensor.shape) / self.world_size)

    def wait_for_all_ranks(self) -> None:
        if self.world_size > 1:
            distributed.barrier()


@contextmanager
def init_distributed(device: torch.device) -> Iterator[DistributedContext]:
    """Join torchrun's process group, if there is one, for the duration of the `with` block."""
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield DistributedContext(device)
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
        distributed.barrier()  # a process aborts if it exits before its last collective has been cleaned up
    finally:
        distributed.destroy_process_group()
