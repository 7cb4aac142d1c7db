"""Local frames, checked against geodesics."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmin_ros.geometry.local import LocalFrame, compute_offset_m, parse_lat_lon
from cmin_ros.geometry.position import EastNorth


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.floats(-84, 84), st.floats(-180, 180), st.floats(-5e3, 5e3), st.floats(-5e3, 5e3))
def test_local_frame_matches_geodesic_and_round_trips(lat, lon, east, north):
    local_frame = LocalFrame(lat, lon)
    position = local_frame.to_lat_lon(EastNorth(east, north))
    assert compute_offset_m(lat, lon, position.lat, position.lon) == pytest.approx([east, north], abs=0.01)
    assert local_frame.to_meters(*position) == pytest.approx([east, north], abs=1e-4)
    assert local_frame.to_east_north(position).to_array() == pytest.approx([east, north], abs=1e-4)


@pytest.mark.parametrize("text", ["47", "47,8,9", "north,east", "91,0", "0,181", "nan,0"])
def test_parse_lat_lon_rejects_invalid_text(text):
    with pytest.raises(ValueError, match="should be"):
        parse_lat_lon(text)
