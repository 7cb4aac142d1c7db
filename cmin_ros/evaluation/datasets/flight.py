"""A flight directory as an evaluation dataset."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from cmin_ros.errors import BadFrame, InputError
from cmin_ros.evaluation.datasets.samples import LocalizationTask, Sample, perturb_lat_lon
from cmin_ros.evaluation.replay import compute_footprint_size_m
from cmin_ros.flights.folder import Flight
from cmin_ros.flights.record import FrameRecord
from cmin_ros.geometry.position import LatLon
from cmin_ros.maps.imagery import Imagery
from cmin_ros.sensors.frame import Frame
from cmin_ros.tracking.preprocessing import FramePreprocessor
from cmin_ros.tracking.settings import TerrainSettings

DEFAULT_WINDOW_M = 500.0  # for frames with no height
WINDOW_SIDE_FOOTPRINTS = 3


def make_flight_task(
    frame: Frame, imagery: Imagery, truth: LatLon, seed: tuple[int, ...], window_m: float = DEFAULT_WINDOW_M
) -> LocalizationTask:
    """Return a task whose window center is up to a third of the window's side from `truth` on each axis.

    The side is three footprint sizes, or `window_m` if the frame has no height.
    """
    side_m = WINDOW_SIDE_FOOTPRINTS * compute_footprint_size_m(frame) or window_m
    prior = perturb_lat_lon(truth, side_m / WINDOW_SIDE_FOOTPRINTS, seed)
    return LocalizationTask(frame, imagery, prior, (side_m, side_m))


def read_flight(
    flight: Flight, imagery: Imagery, terrain: TerrainSettings, window_m: float = DEFAULT_WINDOW_M, seed: int = 0
) -> list[Sample]:
    """Return one sample for each frame. A frame's own prior, if it has one, is its window's center."""
    if not any(record.truth for record in flight.shots):
        raise InputError(f"The flight {flight.path} cannot be scored: expected the columns lat and lon in frames.csv.")
    preprocessor = FramePreprocessor(terrain)

    @contextmanager
    def open_sample(index: int, record: FrameRecord) -> Iterator[tuple[LocalizationTask, LatLon]]:
        if record.truth is None or not imagery.covers(*record.truth):
            raise BadFrame("The frame's lat and lon are missing, or outside the map.")
        frame = record.load()
        height_m = frame.height_m
        if terrain.height_above != "ground":  # the window's size depends on the height above the ground
            height_m = preprocessor.preprocess_frame(frame, record.truth).sensors.height_m
        task = make_flight_task(replace(frame, height_m=height_m), imagery, record.truth, (seed, index), window_m)
        yield replace(task, frame=frame, prior=record.prior or task.prior), record.truth

    return [Sample(record.file, partial(open_sample, index, record)) for index, record in enumerate(flight.shots)]
