"""The result of `cmin eval`, as a table, JSON and plots."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from rich.table import Table

from cmin_ros.common.files import write_file_atomically

OUTPUT_FILE_NAMES = "report.json", "plots.png"


@dataclass(frozen=True)
class EvaluationResult:
    metrics: dict[str, float]  # fractions are in percent
    rows: list[dict[str, Any]]  # one for each sample, or for each key image
    skipped_count: int
    metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def summary(self) -> dict[str, Any]:
        return {**self.metadata, "scored": len(self.rows), "skipped": self.skipped_count, "figures": self.metrics}

    def format_table(self) -> Table:
        table = Table("Metric", "Value", box=None)
        table.add_row("scored", str(len(self.rows)))
        table.add_row("skipped", str(self.skipped_count))
        for name, value in self.metrics.items():
            table.add_row(name, f"{value:.6f}" if name.endswith("deg") else f"{value:.2f}")
        return table

    def write_files(self, output_directory: Path) -> None:
        with (
            write_file_atomically(output_directory / OUTPUT_FILE_NAMES[0]) as json_path,
            write_file_atomically(output_directory / OUTPUT_FILE_NAMES[1]) as plot_path,
        ):
            json_path.write_text(json.dumps(self.summary | {"samples": self.rows}, indent=1, allow_nan=False) + "\n")
            self._write_plots(plot_path)

    def _write_plots(self, path: Path) -> None:
        from matplotlib.figure import Figure

        figure = Figure((10, 4), layout="constrained")
        accuracy_axes, histogram_axes = figure.add_subplot(121), figure.add_subplot(122)
        errors_m = np.array([row.get("error_m", np.inf) for row in self.rows])
        thresholds_m = np.geomspace(0.5, 1000, 200)
        accuracy_axes.semilogx(thresholds_m, 100 * (errors_m < thresholds_m[:, None]).mean(axis=1))
        accuracy_axes.set(xlabel="K, m", ylabel="Errors under K, %", ylim=(0, 101))
        accuracy_axes.grid(which="both", alpha=0.3)
        if "RDS" in self.metrics:
            histogram_axes.hist([row["rds"] for row in self.rows], bins=20, range=(0, 100))
            histogram_axes.set(xlabel="RDS", ylabel="Samples")
        else:
            histogram_axes.hist(
                [100 * row["patches_right"] / row["patches"] for row in self.rows], bins=20, range=(0, 100)
            )
            histogram_axes.set(xlabel="R@1-Q, %", ylabel="Key images")
        figure.savefig(path, dpi=110)
