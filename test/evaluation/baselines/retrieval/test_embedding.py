"""Loading of the retrieval baseline's backbones."""

import sys

import pytest

from cmin_ros.errors import InputError
from cmin_ros.evaluation.baselines.retrieval.embedding import Backbone
from cmin_ros.model.checkpoint import PRETRAINED_WEIGHTS_PATH


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        pytest.param("vgg", "densenet121, resnet50", id="unknown name"),
        pytest.param(str(PRETRAINED_WEIGHTS_PATH), "not a baseline", id="other file format"),
        pytest.param("resnet50", "timm", id="timm missing"),
    ],
)
def test_backbone_rejects_unavailable_source(monkeypatch, source, expected_message):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match=expected_message):
        Backbone.from_source(source)
