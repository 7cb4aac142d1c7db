"""The cache of encoded map tiles."""

from contextlib import closing

import numpy as np

from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.position import EastNorth
from cmin_ros.maps.imagery import Imagery
from cmin_ros.matching.map_features import MapFeatureCache


def test_cache_reads_each_tile_once_and_evicts_old_tiles(imagery, encoder):
    reads = []

    class CountingImagery(Imagery):
        def read(self, *window):
            reads.append(window)
            return super().read(*window)

    local_frame, origin = LocalFrame(47, 8), EastNorth(0, 0)
    with CountingImagery(imagery.paths) as counting, closing(MapFeatureCache(counting, encoder)) as cache:
        cache.prefetch_patches(local_frame, [(0, origin)], 100)
        first, second = (cache.get_patch(local_frame, 0, origin, 100).descriptors for _ in range(2))
        assert len(reads) == 4
        assert np.array_equal(first, second)

        for step in range(1, 60):
            cache.get_patch(local_frame, 0, EastNorth(1024 * step, 0), 100)
        reads.clear()
        cache.get_patch(local_frame, 0, origin, 100)
        assert len(reads) == 4
