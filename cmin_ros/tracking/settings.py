"""The tracker's settings. ROS parameters, config/cmin.yaml and the parameter reference are generated from them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from cmin_ros.common.files import expand_user_path
from cmin_ros.common.settings import SettingsModel
from cmin_ros.geometry.local import parse_lat_lon
from cmin_ros.geometry.position import EastNorth, LatLon
from cmin_ros.model.download import find_dino_weights

if TYPE_CHECKING:
    from cmin_ros.model.encoder import Encoder


def _parse_optional_lat_lon(value: Any) -> LatLon | None:
    return None if value is None or value == "" else parse_lat_lon(value)


OptionalLatLon = Annotated[LatLon | None, BeforeValidator(_parse_optional_lat_lon)]


class ModelSettings(SettingsModel):
    weights: str = Field("", description="A CMIN checkpoint (.safetensors). Empty: the bundled weights.")
    head: Literal["descriptors", "heatmap"] = Field(
        "descriptors", description="The source of positions. heatmap: the paper's LCAM, neck and head, which is slower."
    )
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="auto selects CUDA if it is available.")
    witness: str = Field(
        "", description="DINOv2-small's file or directory. Empty: the copy from cmin models --download. none: disabled."
    )

    def load_encoder(self) -> "Encoder":
        from cmin_ros.model.encoder import Encoder  # torch takes seconds to import

        return Encoder(self.weights, self.device)


class ErrorSettings(SettingsModel):
    """Prior knowledge of the errors of the inputs. An error of unknown sign is a standard deviation."""

    map_m: float = Field(
        3.0,
        ge=0,
        le=100,
        description="Sigma of the map's offset per axis, m. The default suits a basemap; 1 suits an orthophoto.",
    )
    map_east_m: float = Field(
        0.0, ge=-100, le=100, description="Known offset: map position minus true position, east, m."
    )
    map_north_m: float = Field(0.0, ge=-100, le=100, description="The same, north, m. cmin doctor measures both.")
    tilt_deg: float = Field(1.0, ge=0, le=15, description="Sigma of the varying error of pitch and roll, degrees.")
    tilt_bias_deg: float = Field(
        3.0, ge=0, le=30, description="Initial sigma of their bias, including the mount's, degrees."
    )
    compass_deg: float = Field(8.0, gt=0, le=180, description="Initial sigma of the compass bias, degrees.")
    height_share: float = Field(0.1, gt=0, le=1, description="Initial sigma of the height input, as a fraction of it.")

    @property
    def map_offset(self) -> EastNorth:
        return EastNorth(self.map_east_m, self.map_north_m)


class TrackingSettings(SettingsModel):
    start_sigma_m: float = Field(30.0, gt=0, le=1000, description="Sigma of an initial position that has none, m.")
    max_speed_mps: float = Field(
        25.0,
        gt=0,
        le=150,
        description="Typical top ground speed, m/s. It sizes the first searches, and is not a limit.",
    )
    max_coast_sigma_m: float = Field(
        15.0,
        gt=0,
        le=200,
        description="Coasting ends above this published sigma, m. It scales with footprints over 150 m.",
    )
    max_dead_reckoning_sigma_m: float = Field(
        60.0,
        gt=0,
        le=1000,
        description="A coast on the velocity input may grow to this sigma instead, m, unless the map contradicts it.",
    )
    max_coast_s: float = Field(120.0, ge=0, le=3600, description="Coasting ends this long after the last fix, s.")
    map_interval_s: float = Field(
        0.18,
        ge=0,
        le=1,
        description="Frames this soon after a map match use only optical flow, s. 0 matches every frame with the map.",
    )
    max_search_height_m: float = Field(
        2000.0, ge=50, le=6000, description="Without a height input, search from 25 m up to this, m."
    )


class TerrainSettings(SettingsModel):
    dem: str = Field("", description="A raster of ground elevations (GeoTIFF or VRT). Empty: flat ground.")
    height_above: Literal["ground", "takeoff", "sea"] = Field(
        "ground", description="The reference level of the height input. sea requires terrain.dem."
    )
    takeoff: OptionalLatLon = Field(None, description="LAT,LON of the take-off. Empty: the start of the first track.")


class Settings(SettingsModel):
    model: ModelSettings = ModelSettings()
    errors: ErrorSettings = ErrorSettings()
    tracking: TrackingSettings = TrackingSettings()
    terrain: TerrainSettings = TerrainSettings()

    @property
    def files(self) -> list[Path]:
        """The input files that these settings name. No output may overwrite them."""
        names = self.model.weights, find_dino_weights(self.model.witness), self.terrain.dem
        return [expand_user_path(name) for name in names if name]
