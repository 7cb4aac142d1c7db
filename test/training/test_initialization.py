"""The initial weights of a run."""

import pytest

from cmin_ros.errors import InputError
from cmin_ros.training.initialization import InitialWeights
from helpers.training_data import make_short_config


def test_initial_weights_must_match_preset():
    with pytest.raises(InputError, match="trains cmin-t, but the weights are cmin-nano"):
        InitialWeights().build_network(make_short_config(preset="cmin-t"))


def test_random_initialization_logs_warning(caplog):
    InitialWeights().build_network(make_short_config(init="random", block="resnet"))
    assert "cmin-nano-resnet starts from random weights" in caplog.text
