"""Training scenes cropped from an operator's own maps and flights. The east of each site is held out."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from cmin_ros.errors import BadFrame, InputError
from cmin_ros.flights.record import FrameRecord
from cmin_ros.geometry.local import LocalFrame
from cmin_ros.maps.imagery import Imagery
from cmin_ros.matching.map_features import TILE_SIDE_TOKENS
from cmin_ros.matching.match import Match
from cmin_ros.matching.search_region import MIN_RADIUS_FOOTPRINTS
from cmin_ros.model.encoder import Encoder
from cmin_ros.model.presets import STRIDE
from cmin_ros.relocalization.shards import ShardSpec, plan_shards
from cmin_ros.tracking.settings import Settings
from cmin_ros.tracking.single_frame import SingleFrameLocalizer

_log = logging.getLogger(__name__)

HELD_OUT_PATTERN = "held_out/*"
_SIDE_PX = TILE_SIDE_TOKENS * STRIDE


@dataclass(frozen=True)
class AdaptationConfig:
    min_tile_count: int = 16  # chosen
    max_tile_count: int = 1200  # per site; a larger site is subsampled; chosen
    max_frame_count: int = 400  # chosen
    held_out_fraction: float = 0.25  # chosen
    max_gnss_error_m: float = 15.0  # between a frame's match and its GNSS position; chosen
    frame_fraction: float = 0.5  # of the training pairs, since frames show the real differences from the map; chosen
    learning_rate_factor: float = 0.25  # relative to the learning rate of the original training; chosen
    max_learning_rate: float = 2e-4  # chosen
    original_weight: float = 0.5  # of the original checkpoint, in its average with the fine-tuned one; chosen
    tail_quantile: float = 0.99  # of the false matches' log-odds, which adaptation must not raise; chosen


ADAPTATION = AdaptationConfig()


@dataclass(frozen=True)
class _SceneCrop:
    """Co-registered images of one square, and its bounds in meters in the site's local frame."""

    images: list[np.ndarray]
    site: LocalFrame
    west: float
    east: float
    north: float

    def overlaps_with(self, other: "_SceneCrop") -> bool:
        distance_m = max(abs(self.west - other.west), abs(self.north - other.north))
        return self.site == other.site and distance_m < 0.99 * (self.east - self.west)


def write_site_scenes(
    root: Path, imagery: Imagery, records: Iterable[FrameRecord], encoder: Encoder, settings: Settings
) -> None:
    """Write the scene directories `training` and `held_out` under `root`, in the format of `cmin train`."""
    tiles = list(_crop_map_tiles(imagery))
    if len(tiles) < ADAPTATION.min_tile_count:
        raise InputError(
            f"The maps are too small for adaptation: they fill {len(tiles)} tiles of {_SIDE_PX} px, "
            f"and the minimum is {ADAPTATION.min_tile_count}."
        )
    split_eastings = {
        site: np.quantile(
            [tile.west for tile in tiles if tile.site == site], 1 - ADAPTATION.held_out_fraction, method="lower"
        )
        for site in {tile.site for tile in tiles}
    }
    frames = list(_crop_frames(imagery, records, encoder, settings, list(split_eastings)))
    manifests: dict[str, list[dict[str, object]]] = {"training": [], "held_out": []}
    for prefix, crops, weight in (
        ("map", tiles, 1 - ADAPTATION.frame_fraction),
        ("frame", frames, ADAPTATION.frame_fraction),
    ):
        for split, index, crop in _split_crops(crops, split_eastings):
            (root / split).mkdir(exist_ok=True)
            filenames = [f"{prefix}_{index}_{acquisition}.png" for acquisition in range(len(crop.images))]
            for filename, image in zip(filenames, crop.images, strict=True):
                cv2.imwrite(str(root / split / filename), image[..., ::-1])
            manifests[split].append({"files": filenames, "weight": weight / len(crops)})
    if not manifests["training"]:
        raise InputError("The maps are too narrow from west to east to hold out a part. Add a wider --map.")
    for split, manifest in manifests.items():
        (root / split / "scenes.json").write_text(json.dumps(manifest))
    _log.info(
        "Cropped %d map tiles, %d of them with several acquisitions, and %d frames.",
        *(len(tiles), sum(len(tile.images) > 1 for tile in tiles), len(frames)),
    )


def _split_crops(
    crops: list[_SceneCrop], split_eastings: dict[LocalFrame, float]
) -> Iterator[tuple[str, int, _SceneCrop]]:
    """Yield each crop with its split and its index. Crops that straddle their site's split easting are dropped."""
    held_out: list[_SceneCrop] = []
    for index, crop in enumerate(crops):
        if crop.east <= split_eastings[crop.site]:
            yield "training", index, crop
        # Calibration tiles the held-out crops into a mosaic, in which a duplicated area has no unique match.
        elif crop.west >= split_eastings[crop.site] and not any(map(crop.overlaps_with, held_out)):
            held_out.append(crop)
            yield "held_out", index, crop


def _crop_map_tiles(imagery: Imagery) -> Iterator[_SceneCrop]:
    """Yield the fully covered tiles of each site, at the finest pyramid level with the most acquisitions."""
    shards_by_site: dict[LocalFrame, dict[int, list[ShardSpec]]] = defaultdict(lambda: defaultdict(list))
    for shard in plan_shards(imagery.parts):
        shards_by_site[shard.local_frame][shard.level].append(shard)
    for site, shards_by_level in shards_by_site.items():
        shards = shards_by_level[min(shards_by_level, key=lambda level: (-len(shards_by_level[level]), level))]
        tile_indices, resolution_m = (
            sorted({index for shard in shards for index in shard.tiles}),
            shards[0].resolution_m,
        )
        with ExitStack() as stack:
            mosaics = [stack.enter_context(imagery.open_subset(shard.parts)) for shard in shards]
            for row, column in tile_indices[:: math.ceil(len(tile_indices) / ADAPTATION.max_tile_count)]:
                west, north = column * _SIDE_PX * resolution_m, -row * _SIDE_PX * resolution_m
                windows = (mosaic.read(site, west, north, resolution_m, _SIDE_PX, _SIDE_PX) for mosaic in mosaics)
                if images := [window.rgb for window in windows if window.valid.all()]:
                    yield _SceneCrop(images, site, west, west + _SIDE_PX * resolution_m, north)


def _crop_frames(
    imagery: Imagery, records: Iterable[FrameRecord], encoder: Encoder, settings: Settings, sites: list[LocalFrame]
) -> Iterator[_SceneCrop]:
    """Yield frames with the map under them. GNSS is too coarse to align a frame, so it only verifies the match."""
    narrow_search = partial(replace, radius_limits_footprints=(MIN_RADIUS_FOOTPRINTS, MIN_RADIUS_FOOTPRINTS))
    with closing(SingleFrameLocalizer(imagery, encoder, settings, verify=False)) as localizer:
        for record in records:
            if record.truth is None or not imagery.covers(*record.truth):
                continue
            site, position = min(
                ((site, site.to_east_north(record.truth)) for site in sites), key=lambda item: abs(item[1])
            )
            try:
                match = localizer.match_frame(record.load(), record.truth, narrow_search, site).match
            except BadFrame as error:
                _log.warning("Skipped %s. %s", record.file, error)
                continue
            if (
                match
                and abs(match.candidate.position - position - settings.errors.map_offset) <= ADAPTATION.max_gnss_error_m
            ):
                yield from _crop_match(imagery, match)


def _crop_match(imagery: Imagery, match: Match) -> Iterator[_SceneCrop]:
    """Yield the central square of the matched frame and of the map, unless either has invalid pixels there."""
    candidate, site = match.candidate, match.search.local_frame
    resolution_m = candidate.view.footprint_size_m / (1.5 * _SIDE_PX)  # a 16:9 frame then contains the square
    view = match.search.narrow_to_pose(candidate.pose).footprint.rectify_image(
        candidate.height_m, resolution_m, 2 * _SIDE_PX
    )
    center = candidate.position + view.center
    window = imagery.read_square(site, center, 2 * _SIDE_PX * resolution_m, 2 * _SIDE_PX)
    # Rotate from north-up to the frame's axes, and crop the center.
    matrix = cv2.getRotationMatrix2D((_SIDE_PX - 0.5, _SIDE_PX - 0.5), -math.degrees(candidate.heading), 1)
    valid, *images = (
        cv2.warpAffine(image, matrix - [0, 0, _SIDE_PX / 2], (_SIDE_PX, _SIDE_PX))
        for image in ((view.valid & window.valid).astype(np.uint8), view.rgb, window.rgb)
    )
    if valid.all():
        radius_m = _SIDE_PX * resolution_m / 2**0.5
        yield _SceneCrop(images, site, center.east - radius_m, center.east + radius_m, center.north + radius_m)
