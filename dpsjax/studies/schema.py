"""The keys of a study file."""

from typing import Any

from pydantic import Field

from dpsjax.estimation.settings import EstimationSettings
from dpsjax.settings import Settings


class DataSettings(Settings):
    path: str
    where: str | None = None
    rename: dict[str, str] = {}
    derive: dict[str, str] = {}
    simulated: bool = False


class ColumnSettings(Settings):
    outcome: str
    id: str | None = None
    treatment: str | None = None
    cluster: str | None = None
    weights: str | None = None
    frequency: str | None = None


class FitFile(Settings):
    seed: int = Field(0, ge=0)
    data: DataSettings | None = None
    columns: ColumnSettings
    schooling: dict[str, Any]  # checked by SchoolingModel, once any table of pass rates is read
    estimation: EstimationSettings = EstimationSettings()
