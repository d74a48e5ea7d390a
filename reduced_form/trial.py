"""An experiment's table, read for a regression: its outcome, arms and candidate controls."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from evaluation import InputError, columns, labels, value_labels
from evaluation.context import as_names
from evaluation.errors import shortlist, suggestion
from reduced_form.regression import FEW_CLUSTERS, Errors, Rows

MOST_ARMS = 12  # a treatment with more values, or with fractions, is a dose


class Trial:
    """Names in `controls` and `always` may be patterns such as "b_*". Rows with no outcome go."""

    def __init__(
        self,
        frame: pd.DataFrame,
        *,
        outcome: str,
        treatment: str | Sequence[str] = (),
        controls: str | Sequence[str] = (),
        always: str | Sequence[str] = (),
        baseline: str | Sequence[str] = (),
        strata: str | Sequence[str] = (),
        cluster: str | None = None,
        weights: str | None = None,
        control_arm: Any = None,
        dose: bool = False,
        errors: Errors | None = None,
        after_treatment: str | Sequence[str] = (),
    ) -> None:
        treatments, strata = as_names(treatment), as_names(strata)
        withheld = {outcome, *treatments, *as_names(after_treatment)}
        skipped = {*withheld, *strata, cluster, weights}
        self.baseline, self.always, self.controls = (
            _matching(frame, as_names(given), withheld, skipped)
            for given in (baseline, always, controls)
        )
        known = ~np.isnan(columns.numbers_with_gaps(frame, outcome))
        used = known & (columns.weights(frame, weights) > 0)
        if not used.any():
            raise InputError(f"No row has an outcome in '{outcome}'.")
        self.frame, self.missing = frame[used], int(np.sum(~known))
        self.outcome = columns.numbers(self.frame, outcome)
        self.arms = pd.DataFrame(index=self.frame.index)
        for name in treatments:
            self.arms = self.arms.assign(**_arms(self.frame, name, control_arm, dose))
        self.missing_by_arm = {
            name: {
                key: int(n)
                for key, n in pd.Series(labels.keys(frame[name][~known])).value_counts().items()
            }
            for name in treatments
        }

        codes = columns.group_codes(self.frame, cluster) if cluster else None
        self.clusters = None if codes is None else int(codes.max()) + 1
        allowed = ("cr2", "cr1") if self.clusters else ("hc1",)
        if errors not in (None, *allowed):
            without = "With" if cluster else "Without"
            raise InputError(f"{without} clusters, errors is {' or '.join(allowed)}, not {errors}.")
        default: Any = allowed[0] if (self.clusters or 0) < FEW_CLUSTERS else "cr1"
        stratum = columns.cell_codes(self.frame, strata)
        self.rows = Rows(columns.weights(self.frame, weights), stratum, codes, errors or default)

    @property
    def warnings(self) -> list[str]:
        counts = (
            f"{count:,} with {name} = {key or 'missing'}"
            for name, by_arm in self.missing_by_arm.items()
            for key, count in sorted(by_arm.items())
        )
        text = f"{self.missing:,} rows have no outcome and are left out: {shortlist(counts)}."
        return [text] * bool(self.missing)


def _matching(
    frame: pd.DataFrame, patterns: Iterable[str], withheld: set[str], skipped: set[str | None]
) -> list[str]:
    found = []
    for pattern in patterns:
        if pattern in withheld:
            raise InputError(
                f"'{pattern}' cannot be a control: it is the outcome, or follows the treatment."
            )
        names = [str(name) for name in frame.columns if name not in skipped]
        matches = (
            [pattern]
            if pattern in frame
            else [x for x in names if fnmatchcase(labels.folded(x), labels.folded(pattern))]
        )
        if not matches:
            raise InputError(f"No column matches '{pattern}'. {suggestion(pattern, frame.columns)}")
        found += matches
    return list(dict.fromkeys(found))


def _arms(frame: pd.DataFrame, name: str, control_arm: Any, dose: bool) -> dict[str, np.ndarray]:
    """A 0/1 column or a dose stands as it is. Otherwise each arm but the control gets one."""
    given = columns.complete(frame, name)
    keys = labels.keys(given)
    values = labels.keys(given.drop_duplicates().sort_values()).tolist()
    if len(values) < 2:
        raise InputError(f"The treatment '{name}' is {values[0]} in every row with an outcome.")
    if control_arm is None:
        numeric = pd.api.types.is_numeric_dtype(given)
        graded = numeric and (len(values) > MOST_ARMS or (columns.numbers(frame, name) % 1).any())
        if dose or graded or values == ["0", "1"]:
            return {name: columns.numbers(frame, name)}
        control_arm = 0 if numeric else None
    control = labels.keys(pd.Series([control_arm]))[0]
    if control and control not in values:
        control = labels.keys(pd.Series([value_labels.code_of(frame, name, control)]))[0]
    if control not in values:
        raise InputError(
            f"Say which value of '{name}' is the control arm ({shortlist(values, MOST_ARMS)}), "
            "with control_arm. If its numbers are amounts of treatment, set dose."
        )
    return {f"{name}={value}": (keys == value) * 1.0 for value in values if value != control}
