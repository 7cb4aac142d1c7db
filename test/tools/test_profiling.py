"""The suites of `cmin bench` that need no optional package."""

import json

import pytest
import torch

from cmin_ros.tools.profiling.network import time_network
from helpers.cli import invoke_cmin


@pytest.fixture(scope="module")
def results(flight, landscape):
    output = invoke_cmin("bench", flight.path, "--map", landscape.map, "--suite=stages", "--suite=peers", "--json")
    return json.loads(output)


def test_bench_describes_cpu(results):
    assert results["cpu"]


def test_bench_stage_latencies_sum_to_total(results):
    *stage_latencies_ms, total_ms = (row["mean ms"] for row in results["stages"].values())
    assert sum(stage_latencies_ms) == pytest.approx(total_ms, rel=0.2)


@pytest.mark.parametrize("matcher_name", ["cmin", "sift"])
def test_bench_matchers_find_all_frames(results, matcher_name):
    assert results["peers"][matcher_name]["found"] == 6


def test_bench_simulates_flight_by_default(landscape):
    assert "frame to fix" in invoke_cmin("bench", "--map", landscape.map, "--frames=2")


def test_time_network_reports_speed_relative_to_paper():
    rows = time_network(torch.device("cpu"), "cmin-nano", min_duration_s=0)
    assert len(rows) == 5
    assert [row["times the paper's speed"] for label, row in rows.items() if "paper's way" in label] == [1, 1]
