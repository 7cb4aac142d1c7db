"""Input validation of `cmin report`."""

import pytest

from cmin_ros.errors import InputError
from helpers.cli import invoke_cmin


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--min fixes=1", "not one of"),
        ("--min fix_share=95", "fraction from 0 to 1"),
        ("--max outages=nan", "non-negative number"),
        ("--tum {trajectory}", "one of the inputs"),
        ("{flight} --geojson {flight}/frames.csv", "one of the inputs"),
        ("--tum {output}", "same file"),
        ("--tum-truth {output}.txt", "needs a recording with ground truth"),
        ("--tum {flight}", "is a directory"),
    ],
)
def test_report_writes_nothing_on_invalid_input(trajectory_path, flight, tmp_path, options, expected_message):
    output_path = tmp_path / "report.html"
    arguments = options.format(trajectory=trajectory_path, flight=flight.path, output=output_path).split()
    with pytest.raises(InputError, match=expected_message):
        invoke_cmin("report", trajectory_path, "--out", output_path, *arguments)
    assert list(tmp_path.iterdir()) == [trajectory_path]
