"""A debug image of the relocalizer's candidates."""

import cv2
import numpy as np

from cmin_ros.matching.match import Match

_PANEL_SIDE_PX, _MAX_MATCH_COUNT = 256, 3


def draw_candidates(image: np.ndarray, matches: list[Match]) -> np.ndarray:
    """Return a row of RGB panels: `image`, then the heatmaps of the first `matches` with coordinates and log-odds."""
    panels = np.zeros((_MAX_MATCH_COUNT + 1, _PANEL_SIDE_PX, _PANEL_SIDE_PX, 3), np.uint8)
    scale = _PANEL_SIDE_PX / max(image.shape)
    thumbnail = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    panels[0, : thumbnail.shape[0], : thumbnail.shape[1]] = np.atleast_3d(thumbnail)
    for panel, match in zip(panels[1:], matches, strict=False):
        panel[:] = cv2.resize(match.heatmap.render_image(), panel.shape[:2], interpolation=cv2.INTER_AREA)
        lat, lon = match.search.local_frame.to_lat_lon(match.candidate.position)
        for line, text in enumerate((f"{lat:.5f}, {lon:.5f}", f"log-odds {match.log_odds:.1f}"), 1):
            cv2.putText(panel, text, (6, 18 * line), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255), 1, cv2.LINE_AA)
    return np.concatenate(panels, axis=1)
