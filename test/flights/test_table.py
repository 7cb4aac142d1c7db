"""Parsing of CSV dialects and of invalid tables, through frames.csv."""

import pytest

from cmin_ros.errors import InputError
from cmin_ros.flights.table import MAX_ROW_COUNT

TABLE = """\
file,time_s,lat,lon,agl_m,yaw_deg,pitch_deg,roll_deg,fx_px
a.png,0.5,47.25,-8.5,82.8,269.7,-90,,740
a.png,1.5,47.26,-8.6,83.1,270.6,-81,2.5,740
"""
DIALECTS = {
    "windows": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "old mac": TABLE.replace("\n", "\r"),
    "tabs": TABLE.replace(",", "\t"),
    "decimal commas": "sep=;\n" + TABLE.replace(",", ";").replace(".", ",").replace("a,png", "a.png"),
    "quoted and padded": "\n".join(", ".join(f'"{cell}"' for cell in line.split(",")) for line in TABLE.split()),
    "title and blank rows": "Flight 3,,\n\n" + TABLE.replace("\n", "\n,,,\n") + "# landed\n",
    "typed header": TABLE.replace("file,time_s", "# File, Time S"),
    "concatenated files": TABLE.replace("740\n", "740\n" + TABLE.split()[0] + "\n", 1),
    "trailing commas": TABLE.replace("\n", ",,\n"),
    "typographic minus": TABLE.replace("-", "\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("table", DIALECTS.values(), ids=DIALECTS)
def test_read_table_accepts_dialect(open_flight, table):
    assert open_flight(table).shots == open_flight(TABLE).shots


@pytest.mark.parametrize(
    ("table", "expected_error"),
    [
        ("", "no header"),
        (TABLE.split()[0], "no frames"),
        (TABLE.replace("83.1", "83 m"), "line 3: agl_m is '83 m'"),
        (TABLE.replace("83.1", "inf"), "line 3: agl_m"),
        (TABLE.replace("83.1", "83,1"), "line 3: the row has 10 cells"),
        (TABLE[:-12], "line 3: the row has 7 cells"),
        (TABLE.replace("a.png,1.5", '"a.png,1.5'), "line 3"),
        (TABLE.replace("47.26", "147.26"), "line 3: lat"),
        (TABLE.replace("47.26", ""), "line 3: lat and lon"),
        (TABLE.replace("740", "0"), "line 2: fx_px"),
        (TABLE.replace("roll_deg", "yaw_deg"), "line 1: the column yaw_deg appears twice"),
        ('file,fx_px\na.png,"1,234"', "line 2: fx_px is '1,234', which is ambiguous"),
        ("file;agl_m;fx_px\na.png;82,8;1.234", "line 2: fx_px is '1.234', which is ambiguous"),
        (TABLE.encode("utf-16"), "UTF-8"),
        (TABLE.encode("utf-16-le"), "UTF-8"),
        (TABLE.replace("a.png,1.5", "é.png,1.5").encode("cp1252"), "line 3 is not UTF-8"),
        ("file\n" + "a\n" * (MAX_ROW_COUNT + 1), "limit of 500,000 rows"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_read_table_error_names_file_line_and_cause(open_flight, table, expected_error):
    with pytest.raises(InputError, match=expected_error) as error_info:
        open_flight(table)
    assert "frames.csv" in str(error_info.value)
