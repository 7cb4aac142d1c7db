"""Scan orders: permutations of a grid's tokens, as indices into the row-major flattened grid."""

from functools import lru_cache

import torch
from torch import Tensor


def _make_window_order(rows: int, columns: int, height: int, width: int) -> Tensor:
    """Order the tokens by window, and row-major within each. Windows at the right and bottom may be partial."""
    window = torch.arange(rows)[:, None] // height * columns + torch.arange(columns) // width
    return window.flatten().argsort(stable=True)


@lru_cache(maxsize=64)
@torch.inference_mode(False)  # a later caller may save the result for a backward pass
def get_cross_scan_orders(rows: int, columns: int, device: torch.device) -> Tensor:
    """Return VMamba's four orders: row-major, column-major, and the reverse of each."""
    forward = torch.stack([_make_window_order(rows, columns, 1, columns), _make_window_order(rows, columns, rows, 1)])
    return torch.cat([forward, forward.flip(1)]).to(device)


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def get_local_scan_orders(rows: int, columns: int, device: torch.device) -> Tensor:
    """Return LocalVim's four orders: row-major, reversed column-major, 2x2 windows, and reversed 7x7 windows."""
    row_major, column_major, small, large = (
        _make_window_order(rows, columns, *size) for size in ((1, columns), (rows, 1), (2, 2), (7, 7))
    )
    return torch.stack([row_major, column_major.flip(0), small, large.flip(0)]).to(device)
