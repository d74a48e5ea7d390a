"""All that a method may learn from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from evaluation import columns, missing_codes, value_labels
from evaluation.context import Context, Experiment
from evaluation.cost import Cost
from evaluation.errors import InputError
from evaluation.value_labels import Codebook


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
        codebook = Codebook.of(*rows)
        joined = pd.concat([codebook.recoded(each, names) for each in rows])
        joined.attrs = {}  # each reference's own doubts were raised above
        return Pooled(value_labels.with_labels(joined, codebook), *map(np.concatenate, arrays))

    def in_one_coding(self, needed: Sequence[str], by_target: bool) -> tuple["Evidence", Codebook]:
        """With labelled covariates coded alike: as in the target, or else the first reference."""
        own = [self.controls] if self.controls and by_target else []
        codebook = Codebook.of(*(x.covariates() for x in (*own, *self.references)))
        if not codebook:
            return self, codebook
        references = [each.recoded(codebook, needed) for each in self.references]
        controls = self.controls and self.controls.recoded(codebook, needed if by_target else ())
        return replace(self, references=references, controls=controls), codebook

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
        for name in names:
            if not value_labels.are_categories(columns.column(rows, name)):
                missing_codes.refuse(rows[name])
        rows = rows[list(dict.fromkeys(names))]
    except InputError as error:
        raise InputError(f"In the reference: {error}") from None
    unit = prefix + " " + experiment.unit_keys[used]
    return Pooled(rows, outcome, net_outcome, treated, weight / weight.mean(), unit)
