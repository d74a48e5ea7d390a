"""Each context in turn as the target, with the others as its reference; and the pooled ranking."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dpsjax.studies.findings import Findings
from dpsjax.studies.schema import ContextSettings
from dpsjax.studies.study import Study
from evaluation import Experiment, InputError, Ranking, columns, value_labels


class LeftOut(Study):
    def __init__(self, whole: Study, name: str) -> None:
        vars(self).update(vars(whole))
        self._here = context_names(whole) == name
        self._all_rows, self.target_rows = whole.target_rows, whole.target_rows[self._here]

    @property
    def reference_settings(self) -> list[ContextSettings]:
        return [self.file.target, *self.file.reference]

    def references(self) -> list[Experiment]:
        others = self.reference_from(self._all_rows[~self._here], self.file.target)
        return [others, *(self._reference(each) for each in self.file.reference)]


def context_names(study: Study) -> np.ndarray:
    name = str(study.file.target.context)
    with study.naming(study.file.target.path):
        found = value_labels.words(columns.complete(study.target_rows, name))
        if len(set(found)) < 2:
            raise InputError(f"Column '{name}' has one context, so none can be left out.")
    return found


@dataclass(frozen=True, repr=False)
class PooledFindings:
    contexts: Mapping[str, Findings]
    failures: dict[str, Exception]  # of methods in contexts, and of whole contexts
    simulated: bool

    @functools.cached_property
    def comparison(self) -> Ranking:
        """Contexts count by their people. Only rules that ran in all of them take part."""
        found = self.contexts.values()
        sizes = [each.target.weight.sum() for each in found]
        return Ranking.pooled([each.comparison for each in found if each.comparison], sizes)

    @property
    def by_context(self) -> pd.DataFrame:
        found = {x: each.comparison.welfare for x, each in self.contexts.items() if each.comparison}
        table, budget = pd.DataFrame(found).T.rename_axis("context"), self.comparison.budget
        lotteries = budget.lotteries if budget else {}
        return table.fillna({lottery: table[name] for lottery, name in lotteries.items()})
