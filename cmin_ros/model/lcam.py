"""The paper's local cross-attention module (LCAM)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmin_ros.model.layers import HEAD_WIDTH
from cmin_ros.model.presets import PositionEncoding

_WINDOW_TOKENS = 8  # view tokens per side of an attention window; chosen, as the paper does not state it


def _count_windows(view_size: int, map_size: int) -> int:
    """Return the largest window count that divides both sizes and leaves `_WINDOW_TOKENS` view tokens in each."""
    return max(n for n in range(1, max(view_size // _WINDOW_TOKENS, 1) + 1) if view_size % n == map_size % n == 0)


def _encode_radial_position(offsets: Tensor) -> Tensor:
    """Return a Gaussian and a cone around the view's center.

    Plain offsets are ambiguous: uniform attention averages them to zero, which is also the offset of the center.
    """
    radius = offsets.norm(dim=-1)
    return torch.stack([8 * (-radius.square()).exp(), 2 - 1.3 * radius], -1)


class LCAM(nn.Module):
    """Each map token attends to the view's tokens in the window at the same relative position."""

    def __init__(self, width: int, inner_width: int, position_encoding: PositionEncoding) -> None:
        super().__init__()
        self.head_count = max(inner_width // HEAD_WIDTH, 1)
        inner_width = self.head_count * HEAD_WIDTH
        self.norm = nn.LayerNorm(width)
        self.q = nn.Linear(width, inner_width)
        self.kv = nn.Linear(width, 2 * inner_width)
        self.out = nn.Linear(inner_width, width)
        self.place = nn.Linear(2, inner_width)  # projects the position encoding; checkpoint fingerprints fix its name
        self.is_radial = position_encoding == "radial"
        if self.is_radial:  # with keys equal to queries, similar tokens attend to each other before training
            self.kv.weight.data[:inner_width] = nn.init.normal_(self.q.weight.data, std=1.3 / width**0.5)

    def forward(self, view: Tensor, reference: Tensor) -> Tensor:
        batch_size, rows, columns, _ = reference.shape
        window_rows, window_columns = _count_windows(view.shape[1], rows), _count_windows(view.shape[2], columns)
        ys, xs = ((torch.arange(n, device=view.device) + 0.5) / n * 4 - 2 for n in view.shape[1:3])
        keys, values = self.kv(self.norm(view)).chunk(2, -1)
        offsets = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)
        values = values + self.place(_encode_radial_position(offsets) if self.is_radial else offsets)

        def split_windows(x: Tensor) -> Tensor:
            x = x.reshape(
                batch_size,
                window_rows,
                x.shape[1] // window_rows,
                window_columns,
                x.shape[2] // window_columns,
                self.head_count,
                HEAD_WIDTH,
            )
            return x.permute(0, 1, 3, 5, 2, 4, 6).reshape(
                batch_size * window_rows * window_columns, self.head_count, -1, HEAD_WIDTH
            )

        y = F.scaled_dot_product_attention(
            split_windows(self.q(self.norm(reference))), split_windows(keys), split_windows(values)
        )
        y = y.reshape(
            batch_size,
            window_rows,
            window_columns,
            self.head_count,
            rows // window_rows,
            columns // window_columns,
            HEAD_WIDTH,
        )
        return self.out(y.permute(0, 1, 4, 2, 5, 3, 6).reshape(batch_size, rows, columns, -1))
