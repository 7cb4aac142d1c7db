"""A node's diagnostic status, and helpers for reporting it."""

import logging
import time
from dataclasses import dataclass, field, replace

from diagnostic_msgs.msg import DiagnosticStatus

from cmin_ros.errors import InputError

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Status:
    """A change of `level` or `message` is published at once, so put values that change every frame in `values`."""

    level: bytes
    message: str
    values: dict[str, object] = field(default_factory=dict)
    log_message: str = ""  # logged as a warning when it changes, and then once a minute

    def with_warnings(self, *warnings: str) -> "Status":
        """Return a copy with the non-empty `warnings` appended and, if there are any, a level of at least WARN."""
        level = max(self.level, WARN) if any(warnings) else self.level
        return replace(self, level=level, message=" ".join([self.message, *filter(None, warnings)]))

    def with_model_status(self, description: str, model_warnings: list[str]) -> "Status":
        """Return a copy with the encoder's `description` as a value, and as a warning if there are `model_warnings`."""
        status = replace(self, values=self.values | {"model": description})
        return status.with_warnings(f"The model {description}." if model_warnings else "")


class Throttle:
    """Limit an action to once per period, except when its key changes."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._previous: tuple[float, object] | None = None  # monotonic time and key

    def is_due(self, key: object = None) -> bool:
        """Return whether the period has elapsed or `key` has changed, and if so restart the period."""
        now_s = time.monotonic()
        if self._previous and now_s - self._previous[0] < self._period_s and key == self._previous[1]:
            return False
        self._previous = now_s, key
        return True


def log_failure(error: Exception, context: str, level: int = logging.ERROR) -> str:
    """Log `error` and return the message. Any error but an InputError gets `context` and a traceback."""
    is_input_error = isinstance(error, InputError)
    message = str(error) if is_input_error else f"{context}: {error!r}."
    _log.log(level, message, exc_info=None if is_input_error else error)
    return message
