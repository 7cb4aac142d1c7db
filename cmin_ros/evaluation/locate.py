"""Independent localization of recorded frames: the implementation of `cmin locate`."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from cmin_ros.common.files import check_output_is_not_input
from cmin_ros.errors import BadFrame, InputError
from cmin_ros.evaluation.replay import Estimator
from cmin_ros.flights.record import FrameRecord
from cmin_ros.geometry.position import LatLon
from cmin_ros.maps.imagery import Imagery
from cmin_ros.sensors.frame import Frame
from cmin_ros.tracking.estimate import Estimate
from cmin_ros.tracking.settings import Settings


@contextmanager
def open_single_frame_estimator(
    records: Sequence[FrameRecord],
    default_prior: LatLon | None,
    map_paths: Sequence[Path],
    settings: Settings,
    output_path: Path | None,
    input_files: Sequence[Path],
) -> Iterator[Estimator]:
    """Yield an estimator that localizes each record around its own prior, or else around `default_prior`.

    Raises:
        InputError: No record has a prior on the map, or `output_path` is one of the inputs.
    """
    if not (priors := [prior for record in records if (prior := record.prior or default_prior)]):
        raise InputError("There is no prior. Set --prior=LAT,LON, or prior_lat and prior_lon in frames.csv.")
    with Imagery(map_paths) as imagery:
        if not any(imagery.covers(*prior) for prior in priors):
            raise InputError(
                f"The prior {priors[0].lat:.6f}, {priors[0].lon:.6f} (latitude, longitude) is off the map."
            )
        if output_path:
            check_output_is_not_input(output_path, [*input_files, *imagery.files, *settings.files])

        from cmin_ros.tracking.single_frame import SingleFrameLocalizer  # torch is slow to import: validate first

        with closing(SingleFrameLocalizer(imagery, settings.model.load_encoder(), settings)) as localizer:

            def locate_frame(record: FrameRecord, frame: Frame) -> Estimate:
                if (prior := record.prior or default_prior) is None:
                    raise BadFrame("The frame has no prior. Set --prior, or its prior_lat and prior_lon.")
                return localizer.locate(frame, prior)

            yield locate_frame
