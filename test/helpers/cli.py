"""Running the `cmin` command, in this process or in a subprocess."""

import subprocess
import sys
import time

from typer.testing import CliRunner

from cmin_ros.cli.main import app

CMIN_COMMAND = [sys.executable, "-m", "cmin_ros.cli.main"]
TIMEOUT_S = 900


def invoke_cmin(*arguments):
    """Run `cmin` in this process and return its stdout. An InputError propagates instead of becoming an exit code."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_cmin_process(*arguments):
    return subprocess.run([*CMIN_COMMAND, *arguments], capture_output=True, text=True, timeout=TIMEOUT_S)


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT_S
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.05)
