"""Decoding of image messages, with rosbags-image and, if it is installed, with cv_bridge."""

import array
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from rosbags.image import image_to_cvimage

from cmin_ros.errors import BadFrame
from cmin_ros.nodes.image_converter import get_image_converter
from cmin_ros.sensors.image_messages import decode_image_message

ROW_COUNT, COLUMN_COUNT = 32, 46
RED, GREEN = np.meshgrid(np.linspace(140, 230, COLUMN_COUNT), np.linspace(60, 120, ROW_COUNT))
RGB = np.dstack([RED, GREEN, np.full_like(RED, 30)]).astype("u1")
GRAY = RGB[..., 0].copy()


@pytest.fixture(params=["rosbags-image", "cv_bridge"])
def convert(request):
    if request.param == "rosbags-image":
        return image_to_cvimage
    if get_image_converter() is image_to_cvimage:
        pytest.skip("cv_bridge cannot be imported")
    return get_image_converter()


def make_image_message(pixels, encoding, padding=0, big_endian=False, height=ROW_COUNT):
    rows = np.ascontiguousarray(pixels.byteswap() if big_endian else pixels).reshape(len(pixels), -1).view("u1")
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=255)
    data = array.array("B", rows.tobytes())
    return SimpleNamespace(
        height=height, width=COLUMN_COUNT, step=rows.shape[1], encoding=encoding, is_bigendian=big_endian, data=data
    )


def make_bayer_mosaic(pattern):
    pixels = np.empty((ROW_COUNT, COLUMN_COUNT), "u1")
    for index, color in enumerate(pattern):
        row, column = divmod(index, 2)
        pixels[row::2, column::2] = RGB[row::2, column::2, "rgb".index(color)]
    return pixels


def convert_to_yuv422_planes():
    red, green, blue = np.moveaxis(RGB / 255, 2, 0)
    y = 16 + 65.481 * red + 128.553 * green + 24.966 * blue
    u = 128 - 37.797 * red - 74.203 * green + 112 * blue
    v = 128 + 112 * red - 93.786 * green - 18.214 * blue
    return (plane.round().astype("u1") for plane in (y, u[:, ::2], v[:, ::2]))


Y, U, V = convert_to_yuv422_planes()
UV, VU = (np.dstack(pair).reshape(ROW_COUNT, COLUMN_COUNT) for pair in ((U, V), (V, U)))
ENCODINGS = {
    "rgb8": RGB,
    "bgr8": RGB[..., ::-1],
    "8UC3": RGB[..., ::-1],
    "rgba8": np.dstack([RGB, GRAY]),
    "bgra8": np.dstack([RGB[..., ::-1], GRAY]),
    "rgb16": RGB.astype("u2") * 257,
    "bgr16": RGB[..., ::-1].astype("u2") * 257,
    "yuv422": np.dstack([UV, Y]),
    "uyvy": np.dstack([UV, Y]),
    "nv12": np.vstack([Y, UV[::2]]),
    "nv21": np.vstack([Y, VU[::2]]),
    "bayer_rggb16": make_bayer_mosaic("rggb").astype("u2") * 257,
    **{f"bayer_{pattern}8": make_bayer_mosaic(pattern) for pattern in ("rggb", "bggr", "gbrg", "grbg")},
    **{name: np.dstack([Y, UV]) for name in ("yuyv", "yuv422_yuy2")},
}


@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_decode_converts_color_encoding_to_rgb(convert, encoding, padding):
    pixels = decode_image_message(make_image_message(ENCODINGS[encoding], encoding, padding), convert)
    assert pixels.dtype == np.uint8
    np.testing.assert_allclose(pixels, RGB.astype(int), atol=4)


@pytest.mark.parametrize("big_endian", [False, True])
@pytest.mark.parametrize("bits", [10, 12, 16])
def test_decode_scales_mono16_by_bits_in_use(convert, bits, big_endian):
    mono16 = GRAY.astype("u2") << (bits - 8)
    np.testing.assert_array_equal(
        decode_image_message(make_image_message(mono16, "mono16", 2, big_endian), convert), GRAY
    )


def test_decode_keeps_mono8_as_grayscale(convert):
    np.testing.assert_array_equal(decode_image_message(make_image_message(GRAY, "mono8", 3), convert), GRAY)


@pytest.mark.parametrize(
    ("suffix", "image_format", "stored", "expected"),
    [
        (".jpg", "jpeg", RGB[..., ::-1], RGB),
        (".jpg", "rgb8; jpeg compressed bgr8", RGB[..., ::-1], RGB),
        (".png", "rgb8; png compressed rgb8", RGB, RGB),
        (".png", "png", GRAY, GRAY),
        (".png", "png", GRAY.astype("u2") * 16, GRAY),
    ],
)
def test_decode_reads_compressed_image(suffix, image_format, stored, expected):
    pixels = decode_image_message(SimpleNamespace(format=image_format, data=cv2.imencode(suffix, stored)[1].tobytes()))
    np.testing.assert_allclose(pixels, expected.astype(int), atol=6)


@pytest.mark.parametrize(
    ("message", "expected_error"),
    [
        (make_image_message(RGB, "rgb8", height=2 * ROW_COUNT), "do not fit"),
        (make_image_message(GRAY, "rgb8"), "do not fit"),
        (make_image_message(RGB, "rgb8", height=0), "do not fit"),
        (make_image_message(RGB, "h264"), "h264"),
        (make_image_message(GRAY.astype("f4"), "32FC1"), "32FC1"),
        (SimpleNamespace(format="jpeg", data=b"not an image"), "cannot be decoded"),
        (SimpleNamespace(format="jpeg", data=b""), "empty"),
    ],
)
def test_decode_rejects_invalid_image_with_cause(convert, message, expected_error):
    with pytest.raises(BadFrame, match=expected_error):
        decode_image_message(message, convert)
