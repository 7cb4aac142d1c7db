"""Progress bars and log messages. They go to stderr, so that stdout contains only results."""

import logging

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)


def create_progress_bar() -> Progress:
    """Return a transient progress display, which is disabled if stderr is not a terminal."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


class ConsoleLogHandler(logging.Handler):
    """Print log records above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        console.print(("Warning: " if record.levelno >= logging.WARNING else "") + self.format(record))
