"""The dynamic schooling model as a method of a study."""

from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple, Self, cast

import numpy as np
import pandas as pd

from dpsjax import Fit, Problem
from dpsjax.schooling.fit import SchoolingFit
from dpsjax.schooling.model import SchoolingModel
from evaluation import Caution, Context, Cost, Evidence, InputError, Method, columns
from evaluation.errors import suggestion
from evaluation.method import outcomes_table

BORROWABLE = ("wage", "grant_ratio")
TREATED = "in the treated arm"


class _Sample(NamedTuple):
    fit: SchoolingFit
    mean_offer: float
    left_out: int


class SchoolingEffects(Method):
    """Fitted on the target's visible controls, among whom `grant_ratio` is not identified.

    It is fixed, or it and `wage` are borrowed from fits of `reference_models` to the references,
    `wage` per unit of the mean offer. Further keywords are those of `Problem.fit`.
    """

    def __init__(
        self,
        model: SchoolingModel,
        *,
        grant_ratio: float | None = None,
        borrow: Sequence[str] = (),
        reference_models: Sequence[SchoolingModel] | None = None,
        **estimation: Any,
    ) -> None:
        for name in set(borrow) - set(BORROWABLE):
            raise InputError(f"'{name}' cannot be borrowed. {suggestion(name, BORROWABLE)}")
        if grant_ratio is not None and "grant_ratio" in borrow:
            raise InputError("Give grant_ratio a value or borrow it, not both.")
        self.model, self.reference_models = _with_treatment(model, None), reference_models
        self.grant_ratio, self.borrow, self.estimation = grant_ratio, tuple(borrow), estimation
        self.columns = _needed(self.model)

    def fit(self, evidence: Evidence, cost: Cost) -> Self:
        controls, self.cost = evidence.visible(), cost
        self.notes: list[Caution] = []
        model = self.model.with_wage_equation(controls.frame)
        fixed = {} if self.grant_ratio is None else {"grant_ratio": self.grant_ratio}
        if self.borrow:
            fixed |= self._borrowed(evidence, _mean_offer(model, controls))
        sample = self._estimated(model, controls, evidence.seed, fixed)
        self.fitted = fit = sample.fit
        ratio = fit.params["grant_ratio"]
        if "grant_ratio" not in self.borrow:
            self._note(
                f"Nobody it learns from gets a grant, so grant_ratio is fixed at {ratio:g}. That "
                "is the assumed weight of money from a grant, beside money from work."
            )
        if "wage" not in self.borrow:
            self._require_positive(fit, "wage", "the visible controls")
        self._note_doubts(sample, "the visible controls")
        return self

    def predict(self, rows: pd.DataFrame) -> pd.DataFrame:
        known = columns.known(rows, self.columns)
        found = np.full((len(rows), 2), np.nan)
        if known.any():
            effects = self.fitted.effects(rows.loc[known, list(self.columns)], std_errors=False)
            found[known] = effects[["without_grant", "with_grant"]]
        untreated, treated = found.T
        return outcomes_table(rows, treated, untreated, self.cost, binary=True)

    def without_cost(self) -> Self:
        blind = copy(self)
        blind.cost = Cost()
        return blind

    def cautions(self, rows: pd.DataFrame) -> list[Caution]:
        return list(self.notes)

    def state(self) -> dict[str, Any]:
        fit = self.fitted.state()
        return {"fit": fit, "cost": self.cost.state(), "cautions": self.notes}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        fit = cast(SchoolingFit, Fit.from_state(state["fit"]))
        method = cls(cast(SchoolingModel, fit.specification))
        method.fitted, method.cost = fit, Cost.from_state(state["cost"])
        method.notes = [Caution(*each) for each in state["cautions"]]
        return method

    def _borrowed(self, evidence: Evidence, mean_offer: float) -> dict[str, float]:
        """Several references are averaged in proportion to their numbers of children."""
        if not evidence.references:
            raise InputError("Borrowing needs a reference experiment, and there is none.")
        values, sizes = [], []
        origins = evidence.origins or range(len(evidence.references))
        for origin, reference in zip(origins, evidence.references, strict=True):
            model = self.reference_models[origin] if self.reference_models else self.model
            reference = copy(reference)  # the model reads the arm as 0 or 1
            reference.frame = reference.frame.assign(**{TREATED: reference.treated * 1})
            model = _with_treatment(model, TREATED)
            model = model.with_wage_equation(reference.frame)
            sample = self._estimated(model, reference, evidence.seed, {})
            params = sample.fit.params
            in_target = params["wage"] * sample.mean_offer / mean_offer
            values.append({"wage": in_target, "grant_ratio": params["grant_ratio"]})
            sizes.append(sample.fit.estimate.people)
            for name in self.borrow:
                self._require_positive(sample.fit, name, "the reference")
            self._note_doubts(sample, "the reference")
        found = {x: float(np.average([v[x] for v in values], weights=sizes)) for x in self.borrow}
        listed = " and ".join(f"{name} = {value:.3g}" for name, value in found.items())
        self._note(f"It takes {listed} from the reference, and assumes that they carry over.")
        return found

    def _estimated(
        self, model: SchoolingModel, context: Context, seed: int, fixed: dict[str, float]
    ) -> _Sample:
        roles, used = context.roles, _usable(model, context)
        frame = context.frame[used]
        problem = Problem(
            model,
            frame,
            choice=str(roles.outcome),
            cluster=roles.cluster,
            weights=roles.weights,
            fixed={**self.estimation.get("fixed", {}), **fixed},
        )
        others = {key: value for key, value in self.estimation.items() if key != "fixed"}
        # A rule needs errors only to see whether money matters at all, whatever its scale.
        fit = cast(
            SchoolingFit, problem.fit(**{"seed": seed, "first_stage_errors": False, **others})
        )
        return _Sample(fit, _mean_offer(model, context), int(np.sum(~used)))

    def _require_positive(self, fit: SchoolingFit, name: str, where: str) -> None:
        given = fit.flags.get(name) == "fixed" and fit.params[name] > 0
        if not (given or fit.clearly_positive(name)):
            error = fit.std_errors[name]
            precision = f"standard error {error:.2g}" if error else "no standard error"
            self._note(
                f"Its effects rest on the parameter {name}, which is not clearly positive in "
                f"{where} ({fit.params[name]:.2g}, {precision}).",
                unsupported=True,
            )

    def _note_doubts(self, sample: _Sample, where: str) -> None:
        if not sample.fit.converged:
            self._note(f"The fit to {where} did not converge.", unsupported=True)
        if sample.left_out:
            self._note(f"The fit to {where} leaves out {sample.left_out:,} rows with gaps.")

    def _note(self, text: str, unsupported: bool = False) -> None:
        self.notes.append(Caution(text, unsupported))


def _with_treatment(model: SchoolingModel, treatment: str | None) -> SchoolingModel:
    return SchoolingModel(**dict(model.settings) | {"treatment": treatment})


def _needed(model: SchoolingModel) -> list[str]:
    c = model.settings
    others = [name for name in model.covariates if name != c.wage.log_level]
    return list(dict.fromkeys([c.age, c.grade, *others, *c.wage.columns, *(c.type_shares or ())]))


def _usable(model: SchoolingModel, context: Context) -> np.ndarray:
    used = columns.known(context.frame, _needed(model)) & ~np.isnan(context.outcome)
    if not used.any():
        raise InputError(f"Every row has a gap in one of {', '.join(_needed(model))}.")
    return used


def _mean_offer(model: SchoolingModel, context: Context) -> float:
    used = _usable(model, context)
    offers = model.settings.offers(context.frame[used])
    return float(np.average(offers, weights=context.weight[used]))
