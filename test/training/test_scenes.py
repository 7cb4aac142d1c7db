"""Loading and splitting of training scenes."""

import cv2
import numpy as np
import pytest

from cmin_ros.errors import InputError
from cmin_ros.training.scenes import held_out_scenes, load_training_scenes
from helpers.training_data import HELD_OUT, write_scenes


def test_scenes_are_split_by_held_out_patterns(data_directory, training_scenes):
    assert [scene.name for scene in held_out_scenes(data_directory, HELD_OUT).scenes] == ["town/east_0_0.png"]
    assert [scene.name for scene in training_scenes.scenes] == ["town/west_0_0.png", "town/west_1_0.png"]


def test_train_patterns_select_among_remaining_scenes(data_directory):
    scenes = load_training_scenes(data_directory, HELD_OUT, train_patterns=["town/*_0_0.png"])
    assert [scene.name for scene in scenes.scenes] == ["town/west_0_0.png"]


@pytest.mark.parametrize("damage", ["garbage", "missing", "different size", "truncated"])
def test_damaged_scene_is_skipped_and_counted(tmp_path, caplog, damage):
    path = write_scenes(tmp_path) / "town" / "west_0_1.png"
    jpeg = cv2.imencode(".jpg", cv2.imread(str(path)))[1].tobytes()
    path.unlink()
    if damage == "garbage":
        path.write_text("not an image")
    if damage == "truncated":
        path.write_bytes(jpeg[: len(jpeg) // 2])
    if damage == "different size":
        cv2.imwrite(str(path), np.zeros((200, 200, 3), np.uint8))
    scenes = load_training_scenes(tmp_path, HELD_OUT)
    assert len(scenes) == 1
    assert scenes.skipped_count == 1
    assert "west_0_0.png" in caplog.text
    assert ("200x200" if damage == "different size" else path.name) in caplog.text


def test_missing_manifest_error_states_expected_layout(tmp_path):
    with pytest.raises(InputError, match=r"expected directories with a scenes\.json"):
        load_training_scenes(tmp_path, HELD_OUT)


def test_invalid_manifest_error_states_expected_format(tmp_path):
    (tmp_path / "scenes.json").write_text('[{"weight": 1}]')
    with pytest.raises(InputError, match=r"one image per date.*files is missing"):
        load_training_scenes(tmp_path, HELD_OUT)


def test_held_out_scenes_rejects_patterns_without_match(data_directory):
    with pytest.raises(InputError, match=r"matches the held_out patterns.*elsewhere"):
        held_out_scenes(data_directory, ["elsewhere/*"])
