"""Output of training metrics to the log, to a JSON Lines file, and to TensorBoard if that extra is installed."""

import json
import logging
from importlib.util import find_spec
from pathlib import Path

_log = logging.getLogger(__name__)

METRICS_FILENAME = "metrics.jsonl"


class MetricsLogger:
    def __init__(self, run_directory: Path, start_step: int) -> None:
        self._path = run_directory / METRICS_FILENAME
        self._tensorboard = None
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self._tensorboard = SummaryWriter(str(run_directory), purge_step=start_step + 1 if start_step else None)

    def log_metrics(self, split: str, step: int, metrics: dict[str, float]) -> None:
        """Record `metrics` for `split`, which is "training" or "validation"."""
        _log.info("%s %d: %s", split, step, ", ".join(f"{name} {value:.4g}" for name, value in metrics.items()))
        with self._path.open("a") as file:
            file.write(json.dumps({"kind": split, "step": step} | metrics) + "\n")
        if self._tensorboard:
            for name, value in metrics.items():
                self._tensorboard.add_scalar(f"{split}/{name}", value, step)
            self._tensorboard.flush()

    def close(self) -> None:
        if self._tensorboard:
            self._tensorboard.close()
