"""The kinds of method that a study file can name."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

import dpsjax
import reduced_form
from dpsjax.settings import Names, Settings, plain_errors
from dpsjax.studies.study import Study
from evaluation import AveragedMethods, InputError, Method, Rule
from evaluation.errors import suggestion


class Kind(Settings):
    """Methods are reached through their packages, which import JAX and the rest on first use."""

    uses_target: ClassVar[bool] = False
    kind: str
    budget: NonNegativeFloat | None = None
    tree: Names = ()

    @abstractmethod
    def build(self, study: Study, searching: Mapping[str, Any]) -> Method | Rule:
        """`searching` has the `checkpoint`, `progress` and `scheduler` of any long fit."""


class Strata(Kind):
    by: Names

    def build(self, study: Study, searching: Mapping[str, Any]) -> Method:
        return reduced_form.StratumEffects(self.by)


class Expert(Kind):
    treat: str | None = None
    path: str | None = None

    @model_validator(mode="after")
    def _one_form(self) -> "Expert":
        if (self.treat is None) == (self.path is None):
            raise InputError("give either `treat`, an expression, or `path`, a file of picks")
        return self

    def build(self, study: Study, searching: Mapping[str, Any]) -> Rule:
        if self.path is None:
            return Rule.where(str(self.treat))
        picks = study.table(self.path, [study.id, "id"])
        with study.naming(self.path):
            if study.numbered and study.id not in picks:
                raise InputError("Picks are matched by id. Name that column, with columns.id.")
            named = picks if study.id in picks else picks.rename(columns={"id": study.id})
            return Rule.picks(named, study.id)


class Regressor(Kind):
    regressor: str
    covariates: Names
    options: dict[str, Any] = {}

    def build(self, study: Study, searching: Mapping[str, Any]) -> Method:
        from reduced_form.recipes import named_estimator

        regressor = named_estimator(self.regressor, self.options)
        return reduced_form.RegressorEffects(regressor, self.covariates)


class Forest(Kind):
    covariates: Names
    split: Literal["arms", "effect"] = "arms"
    trees: int = Field(default=2000, gt=0, le=100_000)
    min_node_size: PositiveInt = 2

    def build(self, study: Study, searching: Mapping[str, Any]) -> Method:
        sizes = {"n_estimators": self.trees, "min_node_size": self.min_node_size}
        return reduced_form.ForestEffects(self.covariates, self.split, **sizes)


class Sps(Kind):
    uses_target: ClassVar[bool] = True
    offer: str | None = None
    other_income: str | None = None
    grant: str | NonNegativeFloat | None = None
    regressors: Names = ()
    degree: Literal[0, 1] = 0

    def build(self, study: Study, searching: Mapping[str, Any]) -> Method:
        schooling = study.without_roster(study.schooling_of(study.file.target))
        return dpsjax.SemiparametricEffects(
            schooling, **self.model_dump(exclude=set(Kind.model_fields))
        )


class Dps(Kind):
    uses_target: ClassVar[bool] = True
    grant_ratio: float | None = None
    borrow: Names = ()

    def build(self, study: Study, searching: Mapping[str, Any]) -> Method:
        contexts = [study.file.target, *(study.reference_settings if self.borrow else ())]
        target, *references = (study.schooling_model(study.schooling_of(x)) for x in contexts)
        return dpsjax.SchoolingEffects(
            target,
            grant_ratio=self.grant_ratio,
            borrow=self.borrow,
            reference_models=references,
            **study.file.estimation.model_dump(exclude_unset=True),
            **searching,
        )


class Average(Kind):
    of: Names
    select: bool = False

    def build(self, study: Study, searching: Mapping[str, Any]) -> Method:
        members: dict[str, Any] = {}
        for name in self.of:
            if name not in study.file.methods or isinstance(
                kind := read_kind(study, name), Average
            ):
                raise InputError(f"`of` names '{name}', which is no other method of the file.")
            members[name] = kind.build(study, searching)
        contexts = (each.context for each in study.reference_settings if each.context)
        return AveragedMethods(members, context=next(contexts, None), select=self.select)


KINDS: dict[str, type[Kind]] = {
    "average": Average,
    "dps": Dps,
    "expert": Expert,
    "forest": Forest,
    "regressor": Regressor,
    "sps": Sps,
    "strata": Strata,
}


def read_kind(study: Study, name: str) -> Kind:
    given = study.file.methods[name]
    kind = str(given.get("kind", ""))
    if kind not in KINDS:
        fault = f"there is no kind '{kind}'" if kind else "this key is needed"
        raise InputError(f"{study.path}, methods.{name}.kind: {fault}. {suggestion(kind, KINDS)}")
    with plain_errors(str(study.path), "methods", name):
        return KINDS[kind](**given)
