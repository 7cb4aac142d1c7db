"""Images and heatmaps of a trajectory's worst frames. A trajectory stores no heatmaps, so they are recomputed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import cv2
import numpy as np

from cmin_ros.errors import BadFrame
from cmin_ros.evaluation.comparison import TrajectoryComparison, pair_records
from cmin_ros.evaluation.replay import RecordedFrame
from cmin_ros.geometry.position import LatLon

if TYPE_CHECKING:  # imports torch, which a report without heatmaps does not need
    from cmin_ros.tracking.single_frame import SingleFrameLocalizer

_MAX_IMAGE_SIDE_PX = 640


@dataclass(frozen=True)
class FailureCase:
    row_index: int  # in the trajectory
    image: np.ndarray | None = None
    heatmap: np.ndarray | None = None
    note: str = ""


def collect_failure_cases(
    comparison: TrajectoryComparison,
    row_indices: list[int],
    records: Iterable[RecordedFrame],
    localizer: "SingleFrameLocalizer | None",
) -> Iterator[FailureCase]:
    """Yield a case for each of `row_indices`, in trajectory order. Without `localizer`, cases have no heatmap."""
    for index, record in enumerate(islice(pair_records(comparison.rows, records), max(row_indices, default=-1) + 1)):
        if index in row_indices:
            yield _create_failure_case(comparison, index, record, localizer)


def _create_failure_case(
    comparison: TrajectoryComparison, index: int, record: RecordedFrame, localizer: "SingleFrameLocalizer | None"
) -> FailureCase:
    image = None
    try:
        frame = record.load()
        scale = min(1, _MAX_IMAGE_SIDE_PX / max(frame.image.shape))
        image = cv2.resize(frame.image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        past_positions = comparison.lat_lons[: index + 1][comparison.states[: index + 1] != "none"]
        prior = record.truth or (LatLon(*past_positions[-1]) if len(past_positions) else None)
        if localizer is None or prior is None:
            return FailureCase(index, image)
        estimate = localizer.locate(frame, prior)
    except BadFrame as error:
        return FailureCase(index, image, note=str(error))
    if estimate.heatmap is None:
        return FailureCase(index, image, note=estimate.reason)
    prior_name = "the ground truth" if record.truth else "the last position"
    note = f"Single-frame match around {prior_name}: confidence {estimate.confidence:.2f}."
    return FailureCase(index, image, estimate.heatmap.render_image(), note)
