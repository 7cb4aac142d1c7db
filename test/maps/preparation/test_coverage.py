"""`cmin maps check`: metrics and plot of missing and low-texture areas."""

import json

import cv2
import numpy as np
import pytest

from cmin_ros.errors import InputError
from cmin_ros.maps.imagery import MapWindow
from cmin_ros.maps.preparation.coverage import MIN_TEXTURE, measure_texture
from helpers.cli import invoke_cmin
from helpers.mission_plans import CENTER_OPTION, LAND, make_plan_item, to_coordinate, write_plan
from helpers.synthetic_maps import write_raster


def make_random_blocks(height, width):
    values = np.random.default_rng(0).integers(40, 220, (height // 8, width // 8))
    return np.kron(values, np.ones((8, 8))).astype(np.uint8)


def measure_gray_texture(gray, valid=True):
    valid = np.broadcast_to(valid, gray.shape).copy()
    return measure_texture(MapWindow(np.dstack([gray * valid] * 3), valid))


def run_check(*options):
    return json.loads(invoke_cmin("maps", "check", "--json", *options))


@pytest.fixture
def shore_map(tmp_path):
    """1200 x 400 m of texture, with uniform water from 200 m east of the center."""
    pixels = make_random_blocks(400, 1200)
    pixels[:, 800:] = 60
    return write_raster(tmp_path / "shore.tif", pixels)


def test_texture_is_zero_for_water_and_crop_rows():
    assert measure_gray_texture(np.full((128, 128), 200, np.uint8)) == pytest.approx(0, abs=0.01)
    assert measure_gray_texture(np.tile(make_random_blocks(8, 128)[:1], (128, 1))) == pytest.approx(0, abs=0.01)


def test_texture_ignores_nodata_borders():
    assert measure_gray_texture(np.full((128, 128), 200, np.uint8), make_random_blocks(128, 128) > 60) < 0.1


def test_texture_exceeds_threshold_for_random_blocks():
    assert measure_gray_texture(make_random_blocks(128, 128)) > 2 * MIN_TEXTURE


def test_check_measures_whole_map(shore_map):
    metrics = run_check("--map", shore_map, "--view", 60)
    assert metrics["good_km2"] == pytest.approx(0.32, abs=0.04)
    assert metrics["weak_km2"] == pytest.approx(0.16, abs=0.04)
    assert metrics["no_map_km2"] == pytest.approx(0, abs=0.04)


def test_check_measures_box(shore_map):
    box = "{},{},{},{}".format(*to_coordinate(-1000, -100), *to_coordinate(-200, 100))
    metrics = run_check("--map", shore_map, "--view", 60, "--box", box)
    assert metrics["good_km2"] == pytest.approx(0.08, abs=0.015)
    assert metrics["weak_km2"] == pytest.approx(0, abs=0.015)
    assert metrics["no_map_km2"] == pytest.approx(0.08, abs=0.015)


def test_check_measures_and_plots_route(shore_map, tmp_path):
    plan_path = write_plan(tmp_path / "a.plan", [make_plan_item(LAND, to_coordinate(900, 0))], home=(-500, 0))
    plot_path = tmp_path / "a.png"

    metrics = run_check("--map", shore_map, "--plan", plan_path, "--margin", 60, "--view", 60, "--out", plot_path)

    assert metrics["route_good_m"] == pytest.approx(700, abs=50)
    assert metrics["route_weak_m"] == pytest.approx(400, abs=50)
    assert metrics["route_no_map_m"] == pytest.approx(300, abs=50)
    assert metrics["longest_gap_m"] == pytest.approx(700, abs=50)
    blue, _, red = np.moveaxis(cv2.imread(str(plot_path)).astype(int), 2, 0)
    overlay_x_fractions = np.nonzero((red - blue > 40)[50:])[1] / red.shape[1]  # below the legend
    assert 0.45 < overlay_x_fractions.min() < 0.6
    assert overlay_x_fractions.max() > 0.9


def test_check_finds_no_gap_in_packed_area(shore_map, pack_path):
    area_options = ["--around", CENTER_OPTION, "--margin", 130]
    invoke_cmin("maps", "pack", "--map", shore_map, *area_options, "--out", pack_path)
    assert run_check("--map", pack_path, *area_options)["no_map_km2"] == 0
    assert "km² good" in invoke_cmin("maps", "check", "--map", pack_path)


@pytest.mark.parametrize(("box", "expected_message"), [("1,2,3", "four"), ("3,2,1,4", "order"), ("1,4,3,2", "order")])
def test_check_rejects_invalid_box(shore_map, box, expected_message):
    with pytest.raises(InputError, match=expected_message):
        run_check("--map", shore_map, "--box", box)


def test_check_does_not_overwrite_map(shore_map):
    with pytest.raises(InputError, match="one of the inputs"):
        run_check("--map", shore_map, "--out", shore_map)
