"""Patch embeddings for retrieval: low-frequency DCT coefficients of descriptors, whitened so rare patterns dominate."""

from dataclasses import dataclass

import faiss
import numpy as np
import torch
import torch.nn.functional as F
from scipy.fft import dct

# These are part of the index format.
PATCH_SIDE_CELLS, PATCH_STRIDE_CELLS = 16, 4  # the map has a patch of 128 px every 32 px
DCT_COEFFICIENT_COUNT = 6  # along each axis
PCA_DIMENSION = 14  # for each DCT coefficient; these axes hold nearly all of its variance
_DCT_BASIS = torch.from_numpy(
    dct(np.eye(PATCH_SIDE_CELLS, dtype=np.float32), norm="ortho", axis=0)[:DCT_COEFFICIENT_COUNT]
)


def _compute_patch_dct(cells: torch.Tensor, mean: torch.Tensor, stride: int) -> torch.Tensor:
    """Transform cells (n, channels, h, w) to (n, rows, columns, coefficients, channels). No-data counts as `mean`."""
    cells = cells - mean[:, None, None] * cells.norm(dim=1, keepdim=True)
    row_transform = cells.unfold(3, PATCH_SIDE_CELLS, stride) @ _DCT_BASIS.T
    return (row_transform.unfold(2, PATCH_SIDE_CELLS, stride) @ _DCT_BASIS.T).flatten(-2).permute(0, 2, 3, 4, 1)


@dataclass(frozen=True)
class PatchEmbedding:
    mean: torch.Tensor  # (channels,)
    whitening: torch.Tensor  # (DCT_COEFFICIENT_COUNT², channels, PCA_DIMENSION)

    @classmethod
    def from_sample(cls, cells: torch.Tensor) -> "PatchEmbedding":
        """Fit the mean and the PCA whitening to a sample of the map's cells, (n, channels, h, w)."""
        mean = cells.sum((0, 2, 3)) / cells.norm(dim=1).sum()
        coefficients = _compute_patch_dct(cells, mean, PATCH_STRIDE_CELLS).flatten(0, 2).transpose(0, 1)
        variances, axes = torch.linalg.eigh(coefficients.mT @ coefficients / coefficients.shape[1])
        return cls(mean, (axes / (variances + 0.2 * variances.mean()).sqrt()[:, None])[..., -PCA_DIMENSION:])

    def __call__(self, cells: torch.Tensor, stride: int) -> np.ndarray:
        """Return unit vectors (n, rows, columns, dimension) for the patches of `cells`, `stride` cells apart."""
        whitened = torch.einsum("nijwc,wcd->nijwd", _compute_patch_dct(cells, self.mean, stride), self.whitening)
        return F.normalize(whitened.flatten(-2), dim=-1).numpy()

    def create_store(self) -> faiss.Index:
        """Return an empty FAISS index of two bits per dimension, trained on noise, which whitened vectors resemble."""
        dimension = self.whitening.shape[0] * self.whitening.shape[2]
        store = faiss.IndexPQFastScan(dimension, dimension // 2, 4, faiss.METRIC_INNER_PRODUCT)
        store.train(
            np.random.default_rng(0).standard_normal((1024, dimension), np.float32) / np.float32(dimension**0.5)
        )
        return store
