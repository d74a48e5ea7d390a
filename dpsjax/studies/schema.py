"""The keys of a study file."""

from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from dpsjax.optimise.settings import EstimationSettings
from dpsjax.schooling.grants import DesignSettings
from dpsjax.settings import Names, Settings
from evaluation import Cost, InputError

Codes = list[int | float | str]


class FileSettings(Settings):
    """How to read a table."""

    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    header_row: int | None = Field(default=None, gt=0)
    first_row: int | None = Field(default=None, gt=0)
    last_row: int | None = Field(default=None, gt=0)
    missing: Codes | dict[str, Codes] = []
    dates: dict[str, str] = {}
    labels: dict[str, dict[str, str]] = {}
    categories: Names = ()
    numbers: Names = ()
    rename: dict[str, str] = {}

    @field_validator("missing", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {name: cls._one_or_several(each) for name, each in given.items()}
        return given if isinstance(given, list) else [given]


class DataSettings(FileSettings):
    path: str
    where: str | None = None
    derive: dict[str, str] = {}
    simulated: bool = False


class ColumnSettings(Settings):
    outcome: str
    id: str | None = None
    treatment: str | None = None
    cluster: str | None = None
    weights: str | None = None
    frequency: str | None = None
    household: str | None = None


class RosterSettings(FileSettings):
    """The keys of `[schooling.wage]` where it has a roster."""

    roster: str
    earnings: str = "earnings"
    industry: str | None = None
    province: str | None = None
    locality: str | None = None
    earners_from_age: float = Field(default=8, ge=0)


class FitFile(Settings):
    seed: int = Field(0, ge=0)
    data: DataSettings | None = None
    columns: ColumnSettings
    schooling: dict[str, Any]  # checked by SchoolingModel, once any table of pass rates is read
    estimation: EstimationSettings = EstimationSettings()
    design: DesignSettings = DesignSettings()


class EffectColumns(Settings):
    outcome: str | None = None
    treatment: Names = ()
    id: str | None = None
    cluster: str | None = None
    strata: Names = ()
    weights: str | None = None
    propensity: str | float | None = None
    after_treatment: Names = ()


class EffectSettings(Settings):
    controls: Names = ()
    always: Names = ()
    baseline: Names = ()
    penalty: Literal["plugin", "cv", "bic"] = "plugin"
    control_arm: str | int | None = None
    dose: bool = False
    errors: Literal["hc1", "hc2", "cr1", "cr2"] | None = None
    weighting: Literal["people", "precision"] = "people"


class EffectFile(Settings):
    seed: int = Field(0, ge=0)
    data: DataSettings
    columns: EffectColumns = EffectColumns()
    effect: EffectSettings = EffectSettings()


class StudyColumns(Settings):
    outcome: str | None = None
    treatment: str | None = None
    control_arm: str | int | None = None
    id: str | None = None
    cluster: str | None = None
    strata: Names = ()
    weights: str | None = None
    propensity: str | float | None = None
    after_treatment: Names = ()
    household: str | None = None


class ContextSettings(DataSettings):
    columns: StudyColumns = StudyColumns()
    schooling: dict[str, Any] = {}
    context: str | None = None
    context_means: Names = ()


class TargetSettings(ContextSettings):
    holdout: float | None = Field(None, ge=0, le=1)
    truth: str | None = None


class CostSettings(Settings):
    by: str | None = None
    per_outcome: Any = 0
    per_person: Any = 0
    formula: str | None = None

    @model_validator(mode="after")
    def _readable(self) -> "CostSettings":
        self.cost()
        return self

    def cost(self) -> Cost:
        cost = Cost.formula(self.formula) if self.formula else Cost()
        kinds = (Cost.per_outcome, self.per_outcome), (Cost.per_person, self.per_person)
        for kind, given in kinds:
            if isinstance(given, dict) and not self.by:
                raise InputError("amounts by value need `by`, the column that holds the values")
            if given:
                cost += kind(str(self.by), given) if isinstance(given, dict) else kind(given)
        return cost


class EvaluationSettings(Settings):
    estimator: Literal["default", "paper"] = "default"
    adjust: Names = ()
    level: float = Field(default=0.95, gt=0, lt=1)
    statistic: Literal["range", "max"] = "range"
    draws: int = Field(default=100_000, gt=0, le=10_000_000)


class ReportSettings(Settings):
    by: Names | None = None


class StudyFile(Settings):
    seed: int = Field(0, ge=0)
    benchmark: str | None = None
    cost_blind: bool = False
    columns: StudyColumns = StudyColumns()
    reference: list[ContextSettings] = []
    target: TargetSettings
    cost: CostSettings | None = None
    methods: dict[str, dict[str, Any]] = {}  # each is checked by the settings of its kind
    schooling: dict[str, Any] = {}
    estimation: EstimationSettings = EstimationSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    report: ReportSettings = ReportSettings()

    @field_validator("reference", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return [given] if isinstance(given, dict) else given
