"""Rendering of the report as one HTML file, with no scripts and no external resources."""

from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from cmin_ros import __version__
from cmin_ros.evaluation.comparison import TrajectoryComparison
from cmin_ros.evaluation.report import plots
from cmin_ros.evaluation.report.failure_cases import FailureCase
from cmin_ros.evaluation.trajectory_metrics import Threshold, TrajectoryMetrics, format_metric
from cmin_ros.maps.imagery import Imagery


def render_report(
    title: str,
    comparison: TrajectoryComparison,
    metrics: TrajectoryMetrics,
    thresholds: Sequence[Threshold],
    imagery: Imagery | None,
    failure_cases: Sequence[FailureCase],
) -> str:
    """Render templates/report.html. `failure_cases` are numbered in the given order."""
    environment = Environment(
        loader=PackageLoader("cmin_ros.evaluation.report"), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["data_url"] = _encode_data_url
    return environment.get_template("report.html").render(
        title=title,
        version=__version__,
        comparison=comparison,
        metrics=metrics,
        formatted_metrics={name: format_metric(name, value) for name, value in metrics.items()},
        thresholds=thresholds,
        failure_cases=failure_cases,
        trajectory_plot=plots.plot_trajectory(comparison, imagery, [case.row_index for case in failure_cases]),
        error_plot=plots.plot_errors(comparison),
        accuracy_plot=plots.plot_accuracy(comparison) if comparison.has_truth.any() else None,
        latency_plot=plots.plot_latency(comparison),
    )


def _encode_data_url(image: Figure | np.ndarray, image_format: str) -> str:
    buffer = BytesIO()
    if isinstance(image, Figure):
        image.savefig(buffer, format=image_format, dpi=160)
    else:
        Image.fromarray(image).save(buffer, image_format, quality=85)
    return f"data:image/{image_format};base64,{b64encode(buffer.getvalue()).decode()}"
