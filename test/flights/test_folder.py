"""Reading and writing flight directories."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from cmin_ros.errors import InputError
from cmin_ros.flights.folder import Flight, write_flight
from cmin_ros.geometry.attitude import NADIR_ATTITUDE
from cmin_ros.geometry.camera import Camera
from cmin_ros.geometry.position import LatLon
from cmin_ros.sensors.frame import Frame

TABLE = """\
file,time_s,lat,lon,agl_m,yaw_deg,fx_px
a.png,0.5,47.25,-8.5,82.8,269.7,740
a.png,1.5,47.26,-8.6,83.1,270.6,740
"""


def test_flight_converts_row_to_record(open_flight, tmp_path):
    record, _ = open_flight(TABLE).shots
    assert record.file == "a.png"
    assert record.path == tmp_path / "a.png"
    assert record.time_s == 0.5
    assert record.truth == LatLon(47.25, -8.5)
    assert record.prior is None


def test_flight_record_loads_frame(open_flight, pixels):
    frame = open_flight(TABLE).shots[1].load()
    assert frame.time_s == 1.5
    assert frame.height_m == 83.1
    assert frame.has_heading
    assert frame.camera == Camera.from_focal_length(64, 48, 740)
    assert np.array_equal(frame.image, pixels)


def test_flight_accepts_table_path(open_flight, tmp_path):
    expected = open_flight(TABLE).shots
    assert Flight(tmp_path / "frames.csv").shots == expected


def test_flight_lists_input_files(open_flight, tmp_path):
    assert {tmp_path / "frames.csv", tmp_path / "a.png"} <= set(open_flight(TABLE).files)


@pytest.mark.parametrize("expected_warning", ["no fx_px", "ignored: heading", "no time_s"])
def test_flight_warns_about_missing_and_unknown_columns(open_flight, caplog, expected_warning):
    open_flight("file,agl_m,heading\na.png,80,3\n")
    assert expected_warning in caplog.text


def test_flight_interpolates_and_extrapolates_missing_times(open_flight):
    table = "file,time_s\n" + "".join(f"a.png,{time_s}\n" for time_s in ("", 10, "", 14, ""))
    assert [record.time_s for record in open_flight(table).shots] == [8, 10, 12, 14, 16]


def test_flight_without_times_assumes_one_hertz(open_flight):
    assert [record.time_s for record in open_flight("file\na.png\na.png").shots] == [0, 1]


def test_flight_rejects_missing_directory(tmp_path):
    with pytest.raises(InputError, match="is missing"):
        Flight(tmp_path / "absent")


def test_flight_rejects_empty_directory(tmp_path):
    with pytest.raises(InputError, match=r"has no frames\.csv"):
        Flight(tmp_path)


def test_flight_accepts_windows_path_separators(open_flight, pixels):
    (record,) = open_flight("file\n.\\a.png").shots
    assert record.file == ".\\a.png"
    assert np.array_equal(record.load().image, pixels)


def test_write_flight_round_trips(tmp_path, pixels):
    camera, truth = Camera(64, 48, 50, 51, 30, 25, (-0.1, 0, 0, 0, 0)), LatLon(47.1, 8.2)
    attitudes = [NADIR_ATTITUDE, *Rotation.from_rotvec(np.random.default_rng(0).normal(size=(8, 3)))]
    frames = [Frame(0.1 * index, pixels, camera, attitude, 90.5) for index, attitude in enumerate(attitudes)]
    frames += [Frame(5, pixels, camera), Frame(6, pixels, camera, NADIR_ATTITUDE, has_heading=False)]
    records = Flight(write_flight(tmp_path / "new", [(frame, truth) for frame in frames], ".png")).shots
    for record, expected in zip(records, frames, strict=True):
        frame = record.load()
        assert record.truth == truth
        assert frame.time_s == expected.time_s
        assert frame.camera == camera
        assert frame.height_m == expected.height_m
        if expected.attitude is None:
            assert frame.attitude is None
            assert not frame.has_heading
        else:
            assert frame.attitude.approx_equal(expected.attitude, 1e-6)
            assert frame.has_heading == expected.has_heading
