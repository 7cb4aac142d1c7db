"""Constants of the datasets in test/evaluation/conftest.py, and `cmin eval` and `cmin report` with JSON output."""

import json

from cmin_ros.geometry.local import LocalFrame
from cmin_ros.geometry.position import EastNorth
from helpers.cli import invoke_cmin

LOCAL_FRAME = LocalFrame(47, 8)  # centered on the generated landscape
TRUE_POSITION = EastNorth(40, -70)
SCRIPT_TAG = "<script>document.title='x'</script>"  # in the trajectory's text columns, to test escaping


def run_eval(*arguments):
    return json.loads(invoke_cmin("eval", *arguments, "--json"))


def run_report(*arguments):
    return json.loads(invoke_cmin("report", *arguments, "--json"))
