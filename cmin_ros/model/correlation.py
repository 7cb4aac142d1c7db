"""FFT cross-correlation of a view's descriptors with a map's, over all translations."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Spectrum:
    """The Fourier transform of a map's descriptors, reusable for any number of views."""

    values: Tensor  # (..., C, rows, columns // 2 + 1) for the transform's `size`
    size: tuple[int, int]
    map_shape: tuple[int, int]
    view_shape: tuple[int, int]  # the largest view that does not wrap around


def _find_fast_fft_length(min_length: int) -> int:
    """Return the smallest length of the form 2^k, 3 * 2^k, 5 * 2^k or 7 * 2^k that is at least `min_length`."""
    return min(odd << (-(-min_length // odd) - 1).bit_length() for odd in (1, 3, 5, 7))


def spectrum(reference: Tensor, view_shape: tuple[int, int]) -> Spectrum:
    """Transform map descriptors (..., C, H, W) for views of up to `view_shape` tokens. No-data tokens must be zero."""
    (rows, columns), (top, left) = reference.shape[-2:], (length // 2 for length in view_shape)
    size = _find_fast_fft_length(rows + top), _find_fast_fft_length(columns + left)
    return Spectrum(torch.fft.rfft2(F.pad(reference, (left, 0, top, 0)), size), size, (rows, columns), view_shape)


def correlate(view: Tensor, reference: Spectrum) -> Tensor:
    """Return the sum of view · map over the tokens of `view`, (..., C, h, w), as (..., H, W). Leading axes broadcast.

    Element (i, j) aligns view token (h // 2, w // 2) with map token (i, j). For even h and w, the view's center is then
    at the top left corner of that map token. The map is zero-padded.

    Raises:
        ValueError: `view` is larger than the spectrum's `view_shape`.
    """
    shape = view.shape[-2:]
    if any(size > limit for size, limit in zip(shape, reference.view_shape, strict=True)):
        raise ValueError(
            f"A view of {tuple(shape)} tokens does not fit a spectrum computed for view_shape={reference.view_shape}."
        )
    top, left = (limit // 2 - size // 2 for size, limit in zip(shape, reference.view_shape, strict=True))
    product = torch.linalg.vecdot(torch.fft.rfft2(view, reference.size), reference.values, dim=-3)
    rows, columns = reference.map_shape
    return torch.fft.irfft2(product, reference.size)[..., top : top + rows, left : left + columns]
