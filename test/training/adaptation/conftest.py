"""Fixtures of the adaptation tests."""

import pytest

from cmin_ros.simulation.landscape import write_landscape


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return write_landscape(tmp_path_factory.mktemp("site"), 800, 550)
