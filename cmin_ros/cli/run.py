"""The loop shared by `cmin track`, `cmin locate` and `cmin relocalize`."""

import logging
from collections import Counter
from collections.abc import Iterable
from operator import length_hint
from pathlib import Path

import numpy as np
import typer
from rich.progress import Progress

from cmin_ros.cli.console import create_progress_bar
from cmin_ros.errors import InputError
from cmin_ros.evaluation.fault_summary import FaultSummary
from cmin_ros.evaluation.localization_metrics import LocalizationMetrics
from cmin_ros.evaluation.replay import Estimator, RecordedFrame, compute_footprint_size_m, replay_frames
from cmin_ros.flights.trajectory import write_trajectory
from cmin_ros.tracking.settings import ErrorSettings

_log = logging.getLogger(__name__)


def run_estimator(
    records: Iterable[RecordedFrame],
    estimator: Estimator,
    output_path: Path,
    errors: ErrorSettings,
    record_count: int = 0,
    progress_bar: Progress | None = None,
) -> None:
    """Run `estimator` on each record, write the trajectory to `output_path`, and print a summary.

    `errors` sets the limits of the sensor warnings. `record_count` sizes the progress bar if `records` has no length.
    `progress_bar` is stopped before the summary is printed.
    """
    kind_counts: Counter[str] = Counter()
    metrics, faults, latencies_ms = LocalizationMetrics(), FaultSummary(errors), []
    with write_trajectory(output_path) as trajectory, progress_bar or create_progress_bar() as progress:
        for result in progress.track(
            replay_frames(records, estimator), length_hint(records, record_count), description="Matching"
        ):
            record, estimate = result.record, result.estimate
            trajectory.write_estimate(record.file, record.time_s, estimate, result.latency_ms)
            kind_counts[estimate.kind] += 1
            faults.add_estimate(estimate, result.frame)
            latencies_ms.append(result.latency_ms)
            if record.truth:
                metrics.add_estimate(estimate, record.truth, compute_footprint_size_m(result.frame))
        if not latencies_ms:
            raise InputError("No image of the recording can be read.")
    summary = ", ".join(f"{kind_counts[kind]} {kind}" for kind in ("fix", "coast", "none"))
    typer.echo(f"Wrote {output_path}: {summary}; median {np.median(latencies_ms):.0f} ms per frame.")
    for line in faults.format_counts():
        typer.echo(f"  {line}")
    if metrics.errors_m:
        typer.echo(f"Against the recording's ground truth, taken as exact: {metrics}.")
    for warning in faults.format_warnings():
        _log.warning("%s", warning)
