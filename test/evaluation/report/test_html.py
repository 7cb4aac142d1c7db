"""The HTML report."""

import json
import re
import shutil
import subprocess

import pytest

from helpers.cli import invoke_cmin


@pytest.fixture
def report_path(trajectory_path, flight, landscape, tmp_path):
    path = tmp_path / "report.html"
    invoke_cmin("report", trajectory_path, flight.path, "--map", landscape.map, "--worst=2", "--out", path)
    return path


def test_report_renders_without_positions_or_recording(tmp_path):
    (trajectory_path := tmp_path / "track.csv").write_text("file,time_s,state\na,0,none\n")
    invoke_cmin("report", trajectory_path, "--out", tmp_path / "report.html")
    assert "There is no ground truth" in (tmp_path / "report.html").read_text()


def test_report_is_self_contained_and_escapes_text(report_path):
    html = report_path.read_text()
    assert set(re.findall(r'(?:src|href)="(.{11})', html)) == {"data:image/"}
    assert html.count('alt="Match heatmap"') == 2
    assert "<script" not in html
    assert "&lt;script&gt;" in html
    assert html.index("Fix: error 60.0 m, ellipse radius 4.9 m.") < html.index("No position.")


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_report_renders_in_chromium_without_overflow(report_path, tmp_path):
    (probe_path := tmp_path / "probe.html").write_text(
        """<iframe src="report.html" width="400" onload="const page = this.contentDocument, root = page.documentElement;
        document.title = JSON.stringify({decodedImages: [...page.images].filter(image => image.naturalWidth).length,
            scripts: page.scripts.length, overflows: root.scrollWidth > root.clientWidth})"></iframe>"""
    )
    options = ["--headless", "--no-sandbox", "--allow-file-access-from-files", "--disable-background-networking"]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    process = subprocess.run(
        ["chromium", *options, probe_path.as_uri()], capture_output=True, text=True, timeout=300, check=True
    )
    page_state = json.loads(re.search("<title>(.*)</title>", process.stdout)[1])
    assert page_state["decodedImages"] == 8
    assert page_state["scripts"] == 0
    assert not page_state["overflows"]
