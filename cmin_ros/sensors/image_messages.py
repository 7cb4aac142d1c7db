"""Decoding of Image and CompressedImage messages."""

from collections.abc import Callable
from io import BytesIO
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
from PIL import Image
from rosbags.image import ImageError, image_to_cvimage

from cmin_ros.errors import BadFrame
from cmin_ros.sensors.image_files import MAX_DECODED_PIXELS, MIN_SHORT_SIDE_PX

ImageConverter = Callable[[Any, str], np.ndarray]  # (Image message, target encoding) to pixels, as in cv_bridge

# OpenCV's type names do not specify a channel order, so OpenCV's default order is assumed.
_GENERIC_ENCODINGS = {"8UC1": "mono8", "8UC3": "bgr8", "8UC4": "bgra8", "16UC1": "mono16", "16UC3": "bgr16"}
# Each release of cv_bridge supports a different subset of the YUV encodings, so OpenCV converts them directly.
_PLANAR_YUV_CODES = {"nv12": cv2.COLOR_YUV2RGB_NV12, "nv21": cv2.COLOR_YUV2RGB_NV21}
_PACKED_YUV_CODES = {
    **dict.fromkeys(("uyvy", "yuv422"), cv2.COLOR_YUV2RGB_UYVY),
    **dict.fromkeys(("yuyv", "yuv422_yuy2"), cv2.COLOR_YUV2RGB_YUY2),
}
_CHANNEL_COUNTS = {
    **dict.fromkeys(("mono", "bayer_rggb", "bayer_bggr", "bayer_gbrg", "bayer_grbg"), 1),
    **dict.fromkeys(("rgb", "bgr"), 3),
    **dict.fromkeys(("rgba", "bgra"), 4),
}
_PIXEL_LAYOUTS = {  # encoding to (bits per channel, channel count)
    **{f"{name}{bits}": (bits, count) for name, count in _CHANNEL_COUNTS.items() for bits in (8, 16)},
    **dict.fromkeys(_PLANAR_YUV_CODES, (8, 1)),
    **dict.fromkeys(_PACKED_YUV_CODES, (8, 2)),
}
_DOWNSCALE_FLAGS = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}
_SIZE_ERROR = f"The image exceeds the limit of {MAX_DECODED_PIXELS // 10**6} megapixels."
_DECODE_ERROR = "The compressed image (format {!r}) cannot be decoded: publish JPEG or PNG."


def decode_image_message(message: Any, convert: ImageConverter | None = None) -> np.ndarray:
    """Return uint8 pixels, (height, width, 3) RGB or (height, width) grayscale. A large JPEG is downscaled.

    Args:
        message: An Image or a CompressedImage.
        convert: Converter of raw images. The default is that of rosbags-image.

    Raises:
        BadFrame: The image is empty, malformed, too large or in an unsupported encoding.
    """
    data = np.frombuffer(message.data, np.uint8)
    if not data.size:
        raise BadFrame("The image is empty.")
    try:
        if hasattr(message, "format"):
            return _scale_to_uint8(_decode_compressed(data, message.format))
        return _scale_to_uint8(_decode_raw(data, message, convert or image_to_cvimage))
    except (ImageError, TypeError, cv2.error) as error:  # CvBridgeError is a TypeError
        raise BadFrame(f"The image cannot be converted: {str(error).strip().rstrip('.')}.") from error


def _decode_compressed(data: np.ndarray, image_format: str) -> np.ndarray:
    pixels = cv2.imdecode(data, _select_decode_flags(data, image_format) | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise BadFrame(_DECODE_ERROR.format(image_format))
    # compressed_image_transport records the channel order that it passed to the encoder: "rgb8; jpeg compressed bgr8".
    if pixels.ndim == 2 or "compressed rgb" in image_format:
        return pixels
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


def _select_decode_flags(data: np.ndarray, image_format: str) -> int:
    """Return `cv2.imdecode` flags from the file header. A large JPEG decodes much faster at a reduced scale."""
    try:
        header = Image.open(BytesIO(data.data))
    except Image.DecompressionBombError as error:
        raise BadFrame(_SIZE_ERROR) from error
    except (OSError, ValueError, SyntaxError) as error:
        raise BadFrame(_DECODE_ERROR.format(image_format)) from error
    if header.width * header.height > MAX_DECODED_PIXELS:
        raise BadFrame(_SIZE_ERROR)
    for factor, flags in _DOWNSCALE_FLAGS.items():
        if header.format == "JPEG" and all(
            side % factor == 0 and side >= factor * MIN_SHORT_SIDE_PX for side in header.size
        ):
            return flags
    return cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH


def _decode_raw(data: np.ndarray, message: Any, convert: ImageConverter) -> np.ndarray:
    encoding = _GENERIC_ENCODINGS.get(message.encoding, message.encoding)
    if encoding not in _PIXEL_LAYOUTS:
        raise BadFrame(f"The image encoding {encoding!r} is not supported: publish RGB, BGR, mono, Bayer or YUV.")
    if message.width * message.height > MAX_DECODED_PIXELS:
        raise BadFrame(_SIZE_ERROR)
    bit_depth, channel_count = _PIXEL_LAYOUTS[encoding]
    row_count = message.height * 3 // 2 if encoding in _PLANAR_YUV_CODES else message.height
    row_bytes = message.width * channel_count * bit_depth // 8
    step = message.step or row_bytes
    if not row_count or not 0 < row_bytes <= step or data.size < row_count * step:
        raise BadFrame(
            f"The image's {data.size} bytes and step of {message.step} do not fit "
            f"{message.width}x{message.height} {message.encoding}."
        )
    # Remove row padding and use little-endian order: one converter ignores padding, and the other mishandles some.
    rows = np.ascontiguousarray(data[: row_count * step].reshape(row_count, step)[:, :row_bytes])
    if encoding in _PLANAR_YUV_CODES:
        return cv2.cvtColor(rows, _PLANAR_YUV_CODES[encoding])
    if encoding in _PACKED_YUV_CODES:
        return cv2.cvtColor(rows.reshape(row_count, -1, 2), _PACKED_YUV_CODES[encoding])
    if bit_depth == 16 and message.is_bigendian:
        rows = rows.view(np.uint16).byteswap()
    unpadded = SimpleNamespace(
        height=row_count, width=message.width, step=row_bytes, encoding=encoding, is_bigendian=0, data=rows
    )
    return convert(unpadded, f"{'mono' if encoding.startswith('mono') else 'rgb'}{bit_depth}")


def _scale_to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Keep the 8 highest bits in use. Cameras store 10, 12 or 14 bits in a uint16."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype != np.uint16:
        raise BadFrame(f"The image's pixel type is {pixels.dtype}; expected uint8 or uint16.")
    bit_count = max(int(pixels.max()).bit_length(), 8)
    return (pixels >> (bit_count - 8)).astype(np.uint8)
