"""Export of a trajectory to GeoJSON and to the TUM format."""

import json
from typing import Any

import numpy as np

from cmin_ros.evaluation.comparison import TrajectoryComparison, find_true_runs


def format_geojson(comparison: TrajectoryComparison) -> str:
    """Return RFC 7946 GeoJSON with lines for the trajectory and the ground truth, and a point for each position."""
    features = []
    for name, lat_lons in (("track", comparison.lat_lons), ("truth", comparison.true_lat_lons)):
        lines = [
            line[:, ::-1].tolist()
            for start, stop in find_true_runs(np.isfinite(lat_lons[:, 0]))
            # Split at the antimeridian, or viewers draw the crossing segment around the globe.
            for line in np.split(lat_lons[start:stop], np.flatnonzero(abs(np.diff(lat_lons[start:stop, 1])) > 180) + 1)
            if len(line) > 1
        ]
        if lines:
            features.append(_make_feature("MultiLineString", lines, {"name": name}))
    for row, error_m in zip(comparison.rows, comparison.errors_m.tolist(), strict=True):
        if row.state != "none":
            properties = row.model_dump(exclude={"lat", "lon"}) | {"error_m": None if np.isnan(error_m) else error_m}
            features.append(_make_feature("Point", [row.lon, row.lat], properties))
    return json.dumps({"type": "FeatureCollection", "features": features}, allow_nan=False) + "\n"


def _make_feature(geometry_type: str, coordinates: list, properties: dict[str, Any]) -> dict[str, Any]:
    geometry = {"type": geometry_type, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def format_tum(comparison: TrajectoryComparison, lat_lons: np.ndarray) -> str:
    """Return the (n, 2) `lat_lons` of `comparison` in the TUM format, as meters east and north.

    A trajectory has no height and no attitude, so the height is 0 and the orientation is the identity.
    """
    origin = comparison.local_frame
    return f"# time east north up qx qy qz qw; origin {origin.lat:.8f},{origin.lon:.8f}\n" + "".join(
        f"{row.time_s:.6f} {east:.4f} {north:.4f} 0 0 0 0 1\n"
        for row, (east, north) in zip(comparison.rows, comparison.to_meters(lat_lons), strict=True)
        if np.isfinite(east)
    )
