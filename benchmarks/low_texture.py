"""Single-frame success rate in areas that `cmin maps check` labels as low-texture, and in those it labels as good.

python benchmarks/low_texture.py MAP.tif OTHER_ACQUISITION.tif
"""

import math
from contextlib import closing
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from markdown_tables import format_table
from trials import FOOTPRINT_SIZE_M, perturb_sensor_values, run_script, sample_nadir_views

from cmin_ros.evaluation.localization_metrics import MIN_FOUND_RADIUS_M
from cmin_ros.geometry.local import LocalFrame, compute_offset_m
from cmin_ros.geometry.position import EastNorth
from cmin_ros.maps.imagery import Imagery
from cmin_ros.maps.preparation.coverage import MIN_TEXTURE, measure_texture, read_view
from cmin_ros.model.encoder import Encoder
from cmin_ros.tracking.settings import Settings
from cmin_ros.tracking.single_frame import SingleFrameLocalizer


def main(
    map_path: Path,
    scene_path: Path,
    max_count: Annotated[int, typer.Option("--each", help="Maximum number of frames to match per label.")] = 25,
    sample_count: Annotated[int, typer.Option("--draws", help="Number of random positions to sample.")] = 300,
) -> None:
    rng = np.random.default_rng(0)
    outcomes_by_label: dict[str, list[bool]] = {"low-texture": [], "good": []}
    with (
        Imagery(map_path) as map_imagery,
        Imagery(scene_path) as scene_imagery,
        closing(SingleFrameLocalizer(map_imagery, Encoder(), Settings())) as localizer,
    ):
        for frame, truth in sample_nadir_views(scene_imagery, map_imagery, sample_count, rng):
            texture = measure_texture(read_view(map_imagery, *truth, FOOTPRINT_SIZE_M))
            outcomes = outcomes_by_label["low-texture" if texture < MIN_TEXTURE else "good"]
            if len(outcomes) < max_count:
                offset = EastNorth(*rng.uniform(-FOOTPRINT_SIZE_M / 2, FOOTPRINT_SIZE_M / 2, 2))
                prior = LocalFrame(*truth).to_lat_lon(offset)
                pose = localizer.locate(perturb_sensor_values(frame, rng), prior).position
                error_m = math.hypot(*compute_offset_m(*truth, pose.lat, pose.lon)) if pose else math.inf
                outcomes.append(error_m <= MIN_FOUND_RADIUS_M)
    rows = ({"Label": label, "Frames": len(found), "Found": sum(found)} for label, found in outcomes_by_label.items())
    typer.echo(format_table(rows))


if __name__ == "__main__":
    run_script(main)
