"""All that a method may learn from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from evaluation import columns
from evaluation.context import Context, Experiment
from evaluation.cost import Cost
from evaluation.errors import InputError


class Pooled(NamedTuple):
    """The reference rows that have an outcome."""

    rows: pd.DataFrame
    outcome: np.ndarray
    net_outcome: np.ndarray  # less the cost, for the treated
    treated: np.ndarray
    weight: np.ndarray  # under which each arm stands for its whole experiment; mean 1
    unit: np.ndarray  # keys of the clusters, or of the people where there are none


@dataclass(frozen=True)
class Evidence:
    """`controls` are the target's visible untreated people, and None if there are none."""

    references: Sequence[Experiment] = ()
    controls: Context | None = None
    seed: int = 0
    origins: Sequence[int] | None = None  # if some references are left out, the others' positions

    def pooled(self, names: Sequence[str], cost: Cost) -> Pooled:
        if not self.references:
            raise InputError("This method learns from a reference experiment, and there is none.")
        parts = [_pooled(each, str(n), names, cost) for n, each in enumerate(self.references)]
        rows, *arrays = zip(*parts, strict=True)
        return Pooled(pd.concat(rows), *map(np.concatenate, arrays))

    def visible(self) -> Context:
        if self.controls is None:
            raise InputError(
                "This method learns from untreated outcomes in the target, and none is visible. "
                "The target needs an outcome, and a holdout below 1."
            )
        return self.controls


def _pooled(experiment: Experiment, prefix: str, names: Sequence[str], cost: Cost) -> Pooled:
    experiment.refuse_withheld([*names, *cost.columns], "The method or its cost")
    weight = experiment.arm_weights(~np.isnan(experiment.outcome))
    used = np.flatnonzero(weight)
    used = used[np.argsort(experiment.id_keys[used], kind="stable")]  # whatever the file's order
    rows, treated = experiment.covariates().iloc[used], experiment.treated[used]
    outcome, weight = experiment.outcome[used], weight[used]
    try:
        net_outcome = cost.net(rows, outcome, treated)
        rows = pd.DataFrame({name: columns.column(rows, name) for name in names}, rows.index)
    except InputError as error:
        raise InputError(f"In the reference: {error}") from None
    unit = prefix + " " + experiment.unit_keys[used]
    return Pooled(rows, outcome, net_outcome, treated, weight / weight.mean(), unit)
