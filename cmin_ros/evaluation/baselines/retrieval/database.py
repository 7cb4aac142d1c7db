"""A database of map patches, searched by the cosine distance between embeddings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, product

import numpy as np

from cmin_ros.errors import InputError
from cmin_ros.evaluation.baselines.retrieval.config import CONFIG, PATCH_SIDE_PX
from cmin_ros.evaluation.baselines.retrieval.embedding import Embedder
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.position import EastNorth
from cmin_ros.maps.imagery import Imagery


@dataclass(frozen=True)
class MapPatch:
    """A north-up square of a map. Lengths are in meters, or in patch sides if the map has no scale."""

    map_name: str
    center: EastNorth
    side: float
    read_image: Callable[[], np.ndarray]


def embed_images(embedder: Embedder, images: Iterable[np.ndarray]) -> np.ndarray:
    """Return (n, d) L2-normalized embeddings. `images` is consumed one batch at a time."""
    remaining, batches = iter(images), []
    while batch := list(islice(remaining, CONFIG.batch_size)):
        batches.append(embedder(batch))
    if not batches:
        raise InputError("There are no patches to embed: the map is empty, or smaller than a patch.")
    embeddings = np.concatenate(batches)
    return embeddings / (np.linalg.norm(embeddings, axis=1, keepdims=True) + 1e-12)


@dataclass(frozen=True)
class PatchDatabase:
    patches: Sequence[MapPatch]
    embeddings: np.ndarray  # (n, d), L2-normalized

    @classmethod
    def from_patches(cls, patches: Sequence[MapPatch], embedder: Embedder) -> "PatchDatabase":
        return cls(patches, embed_images(embedder, (patch.read_image() for patch in patches)))

    def select_map(self, map_name: str) -> "PatchDatabase":
        indices = [index for index, patch in enumerate(self.patches) if patch.map_name == map_name]
        return PatchDatabase([self.patches[index] for index in indices], self.embeddings[indices])

    def find_nearest(self, embedding: np.ndarray, count: int = 1) -> list[tuple[MapPatch, float]]:
        """Return the `count` nearest patches and their cosine distances.

        A patch within half a side of a better one is suppressed.
        """
        distances = 1 - self.embeddings @ embedding
        nearest: list[tuple[MapPatch, float]] = []
        for index in np.argsort(distances, kind="stable"):
            patch = self.patches[index]
            if all(
                patch.map_name != other.map_name or abs(patch.center - other.center) > patch.side / 2
                for other, _ in nearest
            ):
                nearest.append((patch, float(distances[index])))
                if len(nearest) == count:
                    break
        return nearest


def extract_patches(
    map_name: str, imagery: Imagery, local_frame: LocalFrame, side_m: float, stride_m: float
) -> Iterator[MapPatch]:
    """Yield a grid of patches, omitting those with too few valid pixels. The paper's stride equals the side."""
    outline = local_frame.to_meters(*np.concatenate([part.outline for part in imagery.parts]).T)
    start, stop = outline.min(axis=0) + side_m / 2, outline.max(axis=0) - side_m / 2 + stride_m / 2

    def read_image(center: EastNorth) -> np.ndarray:
        return imagery.read_square(local_frame, center, side_m, PATCH_SIDE_PX).rgb

    for east, north in product(*map(np.arange, start, stop, (stride_m, stride_m))):
        center = EastNorth(east, north)
        if imagery.read_square(local_frame, center, side_m, 16).valid.mean() >= CONFIG.min_valid_fraction:
            yield MapPatch(map_name, center, side_m, partial(read_image, center))
