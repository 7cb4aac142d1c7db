"""Rate limit, retries and API keys of `cmin maps pack`."""

import numpy as np
import pytest

from cmin_ros.errors import InputError
from helpers.fake_tile_server import render_xyz_tile
from helpers.synthetic_maps import assert_pack_complete


def test_client_limits_request_rate(server, download_pack):
    download_pack("/{z}/{x}/{y}", "--rate", 5)
    assert np.ptp(server.request_times_s) > (len(server.request_times_s) - 2) / 5


def test_client_retries_transient_failures_and_honors_retry_after(server, download_pack, pack_path):
    failures = [(429, {"Retry-After": "1"}), (503, {"Retry-After": "soon"}), (200, {"Content-Length": 99})]
    server.get_response = lambda path: failures.pop(0) if failures else render_xyz_tile(path)
    download_pack()
    assert_pack_complete(pack_path)
    assert len(set(server.request_paths[:4])) == 1
    assert server.request_times_s[1] - server.request_times_s[0] >= 1


def test_client_rejects_key_placeholder_without_environment_variable(download_pack, monkeypatch):
    monkeypatch.delenv("CMIN_TILE_KEY", raising=False)
    with pytest.raises(InputError, match="CMIN_TILE_KEY is not set"):
        download_pack("/{z}/{x}/{y}?key={key}")


def test_client_substitutes_quoted_key_from_environment(server, download_pack, monkeypatch):
    monkeypatch.setenv("CMIN_TILE_KEY", "a&b")
    download_pack("/{z}/{x}/{y}?key={key}")
    assert {path.partition("?")[2] for path in server.request_paths} == {"key=a%26b"}
