"""A bootstrap draw's own errors. They cost more than the draw, so they wait until they are read."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from dpsjax.estimators.sampling_error import Units
from dpsjax.estimators.two_step import at_estimate, likelihood_gradient, with_first_stage
from dpsjax.layout.people import People
from dpsjax.optimise.inference import Errors, infer
from dpsjax.resampling.refitting import Refit
from dpsjax.results.first_stage import first_stage_in
from dpsjax.results.fit import Fit
from dpsjax.results.quantities import with_quantity_errors
from dpsjax.results.specification import Declared


def with_own_errors(fit: Fit, refit: Refit, everyone: People) -> Fit:
    """`fit` is the refit's, with its quantities."""
    inferred = functools.cache(lambda: _inferred(fit, refit, everyone))
    complete = functools.cache(lambda: with_quantity_errors(inferred()))
    later: dict[str, Any] = {
        "uncertainty": _Later(lambda: inferred().estimate.uncertainty),
        "flags": _Later(lambda: inferred().flags),
        "quantity_errors": _Later(lambda: complete().estimate.quantity_errors),
    }
    return replace(fit, estimate=replace(fit.estimate, **later))


@dataclass(frozen=True, kw_only=True)
class _Drawn(People):
    """A cluster that was drawn twice is two clusters."""

    times: np.ndarray  # [person]

    @property
    def clusters(self) -> int | None:
        if self.cluster is None:
            return None
        counted = self.weights > 0
        first = np.unique(self.cluster[counted], return_index=True)[1]
        return max(round(self.times[counted][first].sum()), 2)

    def score_variance(self, scores: np.ndarray) -> np.ndarray:
        sums = Units.of(self, self.times).sums(np.nan_to_num(scores))
        return sums.T @ sums


def _inferred(fit: Fit, refit: Refit, everyone: People) -> Fit:
    copies, objective = refit.copies, refit.objective
    sampling = everyone.sampling / np.average(everyone.sampling, weights=copies)
    times = copies / np.where(everyone.copies > 0, everyone.copies, 1)
    people = _Drawn(refit.likelihood.sample, sampling, copies, everyone.cluster, times=times)
    at, kind = at_estimate(objective, fit.estimate), cast(Errors, fit.estimate.errors)
    uncertainty, flags = infer(objective, at, people, kind)
    found = replace(fit.estimate, uncertainty=uncertainty, flags=flags)
    if first_stage_in(fit.estimate.uncertainty):
        declared = Declared(fit.specification, fit.rows(), fit.model)
        gradient = likelihood_gradient(declared, fit.columns, people.weights, None)
        found = with_first_stage(found, declared, objective, Units.of(people, times), gradient)
    return replace(fit, estimate=found)


class _Later(Mapping):
    """Stands for an object or a dictionary that is not yet made."""

    def __init__(self, made: Callable[[], Any]) -> None:
        self._made = made

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._made(), name)

    def __deepcopy__(self, _: Any) -> Any:
        return self._made()

    def __bool__(self) -> bool:
        return bool(self._made())

    def __getitem__(self, key: str) -> Any:
        return self._made()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._made())

    def __len__(self) -> int:
        return len(self._made())

    def __ror__(self, other: dict) -> dict:
        return other | self._made()
