"""The correlation scores of a match, and their visualization."""

from dataclasses import dataclass

import cv2
import numpy as np

_MAX_IMAGE_SIDE_PX = 768


@dataclass(frozen=True)
class Heatmap:
    """The score for each position of the view's center in a north-up map window. Pixels are x + 1j * y."""

    window: np.ndarray  # (h, w, 3) RGB
    scores: np.ndarray  # mean cosine similarity, on a coarser grid whose first sample is at the top left corner
    peak_px: complex  # the view's center, according to the best match
    camera_px: complex  # the point under the camera, according to the best match

    def render_image(self) -> np.ndarray:
        """Return the window in RGB with the scores overlaid, a circle at the peak and a cross under the camera."""
        scale = min(1, _MAX_IMAGE_SIDE_PX / max(self.window.shape))
        image = cv2.resize(self.window, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        rows, columns = image.shape[:2]
        cell_px = columns / self.scores.shape[1]
        intensity = np.exp(10 * (self.scores - max(float(self.scores.max()), 0.3)))
        intensity = cv2.warpAffine(intensity, np.array([[cell_px, 0, -0.5], [0, cell_px, -0.5]]), (columns, rows))
        overlay = cv2.applyColorMap((intensity * 255).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
        opacity = np.sqrt(intensity) * 0.7 + 0.25
        image = cv2.blendLinear(np.ascontiguousarray(overlay), image, opacity, 1 - opacity)
        peak, camera = ((round(px.real * scale), round(px.imag * scale)) for px in (self.peak_px, self.camera_px))
        cv2.circle(image, peak, 14, (255, 255, 255), 1, cv2.LINE_AA)
        cv2.drawMarker(image, camera, (0, 255, 255), cv2.MARKER_CROSS, 9, 1)
        return image
