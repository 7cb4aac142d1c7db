"""ROS parameters, and the files that are generated from them."""

import array
import math
import runpy
from pathlib import Path

import pytest

from cmin_ros.errors import InputError
from cmin_ros.pipeline.parameters import get_ros_default, iterate_parameters, parse_parameters, read_parameter_file
from cmin_ros.pipeline.settings import NodeSettings

ROOT = Path(__file__).parents[2]
GENERATOR = runpy.run_path(str(ROOT / "scripts" / "generate_parameter_reference.py"))


@pytest.mark.parametrize("target", GENERATOR["TARGETS"], ids=lambda target: target.config_path.name)
def test_generated_files_are_up_to_date(target):
    assert target.config_path.read_text(encoding="utf-8") == GENERATOR["render_config"](target), "run `make reference`"
    assert target.manual_path.read_text(encoding="utf-8") == GENERATOR["render_manual"](target), "run `make reference`"


def test_ros_defaults_parse_to_default_settings():
    settings = parse_parameters({name: get_ros_default(field) for name, field in iterate_parameters()})
    assert settings.model_dump_json() == NodeSettings().model_dump_json()


def test_bundled_parameter_file_parses_to_default_settings():
    settings = parse_parameters(read_parameter_file(ROOT / "config" / "cmin.yaml"))
    assert settings.model_dump_json() == NodeSettings().model_dump_json()


def test_every_parameter_has_description():
    assert [name for name, field in iterate_parameters() if not field.description] == []


def test_read_parameter_file_merges_repeated_group(tmp_path):
    blocks = [f"/**:\n  ros__parameters:\n    errors:\n      {name}: 4.5\n" for name in ("map_m", "tilt_deg")]
    (tmp_path / "cmin.yaml").write_text("".join(blocks))
    assert read_parameter_file(tmp_path / "cmin.yaml") == {"errors.map_m": 4.5, "errors.tilt_deg": 4.5}


def test_parse_parameters_converts_common_notations():
    settings = parse_parameters(
        {"map": "a.tif", "start": "-29.39, -51.95", "errors.map_m": 2, "camera.mount_deg": [0, -80, 0]}
    )
    assert settings.map == ["a.tif"]
    assert settings.start == (-29.39, -51.95)
    assert settings.errors.map_m == 2.0
    assert settings.camera.mount_deg == (0, -80, 0)
    assert math.isnan(settings.output.ground_altitude_m)


def test_parse_parameters_accepts_arrays():
    assert parse_parameters({"start": array.array("d", [1, 2])}).start == (1, 2)
    assert parse_parameters({"map": ["a.tif", "b"]}).map == ["a.tif", "b"]


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"start": "north"}, "start is 'north', but it should be LAT,LON"),
        ({"start": 12.5}, "LAT,LON"),
        ({"start": "120,30"}, "latitude"),
        ({"start": "nan,nan"}, "latitude"),
        ({"errors.map_m": -1}, "errors.map_m is -1"),
        ({"camera.mount": "loose"}, "camera.mount is 'loose'"),
        ({"camera.mount_deg": [0, 1]}, "camera.mount_deg"),
        ({"output.ground_altitude_m": math.inf}, "ground_altitude_m"),
        ({"tracking.max_sped_mps": 3}, "tracking.max_sped_mps is not a known name"),
        ({"map": "a.tif", "map.path": "b"}, "map.path is not a known name"),
    ],
)
def test_parse_parameters_reports_invalid_value_in_one_line(values, expected_message):
    with pytest.raises(InputError, match=expected_message) as error:
        parse_parameters(values)
    assert "\n" not in str(error.value)
