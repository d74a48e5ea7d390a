"""How far a first stage may be off, in the form that the errors of any later result need.

Its sampling error is a sum of independent directions, each with a variance of one. A variant is the
first stage moved a short step along one of them, so a result's slope there is a plain difference.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from dpsjax.model.declaration import Model
from dpsjax.optimise.inference import Uncertainty
from dpsjax.results.data import Data
from dpsjax.results.relayout import Relayout
from dpsjax.results.solution import Solution
from dpsjax.results.specification import Declared, Specification
from evaluation.errors import InputError


class Variant(NamedTuple):
    specification: Specification
    model: Model


@dataclass(frozen=True, eq=False)
class FirstStage:
    variants: list[Variant] | None  # None where a saved fit could not keep them
    step: float  # in standard errors
    columns: list[str]  # those that it changes
    in_functions: bool  # whether it changes numbers that are written into the model's functions

    def solutions(self, solution: Solution) -> Iterator[Solution]:
        """Under each variant, with the same parameters and default rows."""
        if self.variants is None:
            raise InputError(
                "These errors depend on a first stage that this saved fit lacks. Give the "
                "specification a `state` and `from_state`, and load the fit with its class; or "
                "pass std_errors=False."
            )
        data = solution.laid_out(None)
        relayout = (
            _relayout(solution, data) if data.cross_section and not self.in_functions else None
        )
        for specification, model in self.variants:
            moved = data.under(model, specification.with_columns if self.columns else lambda x: x)
            if relayout:
                solver = relayout(Declared(specification, moved.frame, model), True)
                moved = replace(moved, estimated_on=solver)
            yield replace(solution, model=model, specification=specification, data=moved)


def _relayout(solution: Solution, data: Data) -> Relayout:
    declared = Declared(solution.specification, data.frame, solution.model)
    return Relayout(
        declared, lambda model, rows: Data(model, rows, data.columns).rows, ready=data.rows
    )


@dataclass(frozen=True, kw_only=True)
class TwoStepUncertainty(Uncertainty):
    """Its `covariance` allows for the first stage."""

    first_stage: FirstStage
    with_first_stage: Float[np.ndarray, "parameter direction"]  # their covariance


def first_stage_in(uncertainty: Uncertainty) -> FirstStage | None:
    return getattr(uncertainty, "first_stage", None)


def of_parameters(uncertainty: Uncertainty) -> Uncertainty:
    return Uncertainty(uncertainty.covariance, uncertainty.flat)


def joint(uncertainty: Uncertainty) -> Uncertainty:
    """Of the parameters, and then of any first stage's directions."""
    cross = getattr(uncertainty, "with_first_stage", np.zeros((len(uncertainty.covariance), 0)))
    count = cross.shape[1]
    covariance = np.block([[uncertainty.covariance, cross], [cross.T, np.eye(count)]])
    return Uncertainty(covariance, np.pad(uncertainty.flat, ((0, 0), (0, count))))
