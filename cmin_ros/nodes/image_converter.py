"""The nodes' image converter: cv_bridge if it works, otherwise rosbags-image."""

import logging
from functools import cache
from types import SimpleNamespace

from rosbags.image.image import image_to_cvimage

from cmin_ros.sensors.image_messages import ImageConverter

_log = logging.getLogger(__name__)


@cache
def get_image_converter() -> ImageConverter:
    """Return cv_bridge's converter if it converts a test image. A build for another NumPy fails only when called."""
    test_image = SimpleNamespace(height=1, width=1, step=3, encoding="bgr8", is_bigendian=0, data=bytes(3))
    try:
        from cv_bridge import CvBridge

        converter = CvBridge().imgmsg_to_cv2
        converter(test_image, "rgb8")
    except Exception as error:
        _log.debug("Converting images with rosbags-image, because cv_bridge failed: %s", error)
        return image_to_cvimage
    return converter
