"""Per-stage timing."""

from time import perf_counter


class StageTimer:
    """Accumulate wall-clock durations by stage name."""

    def __init__(self) -> None:
        self.durations_ms: dict[str, float] = {}
        self._stage_start_s = perf_counter()

    def record_stage(self, stage: str) -> None:
        """Add the time since the previous call, or since construction, to the duration of `stage`."""
        now_s = perf_counter()
        self.durations_ms[stage] = self.durations_ms.get(stage, 0.0) + (now_s - self._stage_start_s) * 1e3
        self._stage_start_s = now_s
