"""The trajectory file: a CSV table with one estimate for each frame."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TextIO

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from cmin_ros.common.files import write_file_atomically
from cmin_ros.flights.table import read_table
from cmin_ros.geometry.local import compute_major_axis_sigma
from cmin_ros.tracking.estimate import Estimate

# A spreadsheet evaluates a cell with this prefix as a formula, unless it is escaped with an apostrophe.
_FORMULA_PREFIX = re.compile(r"'*[=+\-@\t\r]")


class TrajectoryRow(BaseModel):
    """One row of a trajectory file. The fields are its columns, in order."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    file: str = ""
    time_s: float
    state: Literal["fix", "coast", "none"]
    lat: float | None = Field(None, ge=-90, le=90)
    lon: float | None = Field(None, ge=-180, le=180)
    cov_ee: float | None = None
    cov_en: float | None = None
    cov_nn: float | None = None
    ms: float | None = None
    tracker_state: str = ""
    confidence: float | None = None
    reason: str = ""
    failure: str = ""
    alerts: str = ""  # CODE=VALUE entries, separated by spaces
    velocity_east_mps: float | None = None
    velocity_north_mps: float | None = None
    velocity_sigma_mps: float | None = None

    @field_validator("file", "reason")
    @classmethod
    def _unescape_formula(cls, text: str) -> str:
        return text.removeprefix("'") if _FORMULA_PREFIX.match(text) else text

    @model_validator(mode="after")
    def _check_position(self) -> "TrajectoryRow":
        if self.state != "none" and (self.lat is None or self.lon is None):
            raise ValueError(f"a {self.state} needs lat and lon")
        return self

    @property
    def alert_codes(self) -> list[str]:
        return [entry.partition("=")[0] for entry in self.alerts.split()]

    @property
    def covariance(self) -> np.ndarray | None:
        """The (2, 2) east-north covariance in m², or None if a term is missing."""
        terms = (self.cov_ee, self.cov_en, self.cov_en, self.cov_nn)
        return None if None in terms else np.array(terms, float).reshape(2, 2)


class TrajectoryWriter:
    """Append rows to an open trajectory file. Create it with `write_trajectory`."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._writer = csv.writer(file, lineterminator="\n")
        self._writer.writerow(TrajectoryRow.model_fields)

    def write_estimate(self, file: str, time_s: float, estimate: Estimate, latency_ms: float) -> None:
        """Write one row. `latency_ms` is the time from the decoded frame to `estimate`."""
        position_cells = [""] * 5
        if position := estimate.position:
            (ee, en), (_, nn) = position.covariance
            position_cells = [f"{position.lat:.8f}", f"{position.lon:.8f}", f"{ee:.6g}", f"{en:.6g}", f"{nn:.6g}"]
        velocity_cells = [""] * 3
        if position and position.velocity is not None and position.velocity_covariance is not None:
            velocity_sigma = compute_major_axis_sigma(position.velocity_covariance)
            velocity_cells = [f"{value:.3f}" for value in (*position.velocity, velocity_sigma)]
        time_cell = np.format_float_positional(time_s, trim="-")
        status_cells = [
            estimate.state,
            f"{estimate.confidence:.4f}",
            _escape_formula(" ".join(estimate.reason.split())),
            estimate.failure.name.lower() if estimate.failure else "",
            " ".join(f"{alert.name.lower()}={value:.1f}" for alert, value in estimate.alerts.items()),
            *velocity_cells,
        ]
        self._writer.writerow(
            [_escape_formula(file), time_cell, estimate.kind, *position_cells, f"{latency_ms:.1f}", *status_cells]
        )
        self._file.flush()  # to detect a full disk now, not at the end of the flight


def _escape_formula(text: str) -> str:
    return f"'{text}" if _FORMULA_PREFIX.match(text) else text


@contextmanager
def write_trajectory(path: str | Path) -> Iterator[TrajectoryWriter]:
    """Yield a writer whose output atomically replaces `path` if the `with` block succeeds."""
    with (
        write_file_atomically(Path(path)) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        yield TrajectoryWriter(file)


def read_trajectory(path: str | Path) -> list[TrajectoryRow]:
    return read_table(Path(path), TrajectoryRow).rows
