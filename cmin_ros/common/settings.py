"""The base class of all settings."""

from pydantic import BaseModel, ConfigDict


class SettingsModel(BaseModel):
    """An immutable pydantic model that rejects unknown fields, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
