"""Migration of checkpoints of versions 1 to 4.

data/ holds the metadata of a released file of each version. The names of the network's tensors never changed.
"""

import json
from pathlib import Path

import pytest
import torch

from cmin_ros.matching.verification.confidence_model import ConfidenceModel
from cmin_ros.matching.verification.features import Stage
from cmin_ros.model.checkpoint import PRETRAINED_WEIGHTS_PATH, read_checkpoint, read_tensors, write_tensors
from cmin_ros.model.presets import PRESETS, PRETRAINED_PRESET
from cmin_ros.training.config import TrainConfig

OLD_VERSIONS = 1, 2, 3, 4
OLD_COARSE_NAMES = (
    *("mean_similarity", "inlier_ratio", "log_likelihood", "overlap", "log_token_count", "peak_to_sidelobe"),
    *("peak_to_max_sidelobe", "margin", "peak_z_score", "log_search_size", "log_view_extent", "bias"),
)
CLASSIFIER_TENSOR_NAMES = {
    2: "judge.first.filter.weight",
    3: "judge.close.decide.0.weight",
    4: "classifier.fine.head.0.weight",
}


def read_old_metadata(version):
    return json.loads((Path(__file__).with_name("data") / f"checkpoint_v{version}_metadata.json").read_text())


def read_migrated_checkpoint(directory, version, **modified_metadata):
    """Write a checkpoint in the format of `version`, and read it back."""
    tensors, _ = read_tensors(PRETRAINED_WEIGHTS_PATH)
    if version in CLASSIFIER_TENSOR_NAMES:
        tensors[CLASSIFIER_TENSOR_NAMES[version]] = torch.ones(1)
    metadata = read_old_metadata(version) | {key: json.dumps(value) for key, value in modified_metadata.items()}
    write_tensors(directory / "old.safetensors", tensors, metadata)
    return read_checkpoint(directory / "old.safetensors")


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    return {version: read_migrated_checkpoint(tmp_path_factory.mktemp("old"), version) for version in OLD_VERSIONS}


@pytest.mark.parametrize("version", OLD_VERSIONS)
def test_migration_keeps_network_and_drops_classifier(checkpoints, encoder, version):
    assert read_old_metadata(version)["format_version"] == str(version)
    assert checkpoints[version].fingerprint == encoder.fingerprint
    encoding = "radial" if version == 4 else "offset"
    expected_config = PRESETS[PRETRAINED_PRESET].model_copy(update={"position_encoding": encoding})
    assert checkpoints[version].build_network().config == expected_config
    assert checkpoints[version].has_heatmap


@pytest.mark.parametrize("version", OLD_VERSIONS)
def test_migration_keeps_exactly_the_coarse_stage(checkpoints, version):
    """Old files list the coefficients in the order of the features."""
    old_calibration = json.loads(read_old_metadata(version)["calibration"])
    old_values = [value for key, value in old_calibration.items() if key.startswith(("first.", "coarse."))]
    del old_values[3]  # peak_distinctness
    expected = {f"coarse.{name}": value for name, value in zip(OLD_COARSE_NAMES, old_values, strict=True)}
    assert checkpoints[version].calibration == expected
    assert ConfidenceModel(checkpoints[version].calibration).last_stage is Stage.COARSE


def test_migration_warns_of_the_dropped_stages(tmp_path, caplog):
    read_migrated_checkpoint(tmp_path, 4)
    assert "cmin calibrate" in caplog.text


def test_migration_keeps_empty_calibration_empty(tmp_path):
    assert read_migrated_checkpoint(tmp_path, 3, calibration={}).calibration == {}


def test_migration_renames_position_encoding(tmp_path):
    config = json.loads(read_old_metadata(3)["config"]) | {"place": "nearness"}
    assert read_migrated_checkpoint(tmp_path, 3, config=config).config.position_encoding == "radial"


@pytest.mark.parametrize("version", [1, 2, 3])
def test_migration_updates_provenance_recursively(checkpoints, version):
    provenance = checkpoints[version].provenance
    assert TrainConfig.model_validate(provenance["config"]).optimizer.learning_rate == 0.0008
    assert TrainConfig.model_validate(provenance["started_from"]["config"]).init == "pretrained"
    assert provenance["validation"]["top1_accuracy"] == 0.8698


def test_migration_renames_optional_training_keys(tmp_path):
    provenance = {"config": {"place": "nearness", "only": ["naip/*"], "generated": 0.5}, "scenes": {"only": 1}}
    assert read_migrated_checkpoint(tmp_path, 3, provenance=provenance).provenance == {
        "config": {"position_encoding": "radial", "train_patterns": ["naip/*"], "synthetic_fraction": 0.5},
        "scenes": {"only": 1},
    }


def test_migrated_checkpoint_round_trips_as_version_5(checkpoints, tmp_path):
    path, expected = tmp_path / "new.safetensors", checkpoints[3]
    expected.write_file(path)
    actual = read_checkpoint(path)
    assert read_tensors(path)[1]["format_version"] == "5"
    assert actual.fingerprint == expected.fingerprint
    assert actual.config == expected.config
    assert actual.provenance == expected.provenance
    assert actual.calibration == expected.calibration
