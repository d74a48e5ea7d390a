"""How the arms differ in their controls."""

import contextlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from evaluation import InputError, columns
from evaluation.encoding import Encoding
from evaluation.estimates import Estimate, Linear
from reduced_form.regression import Regression
from reduced_form.sample import Sample

HEADER = ["control", "arm", "rows", "control_mean", "difference", "std_error", "p_value"]
LOPSIDED = 1.2  # the pooled error over the robust one, from which the robust is not believed
CONFOUNDS = 0.001  # the chance of losing any rows of a randomised experiment to `confounders`


def balance_of(sample: Sample, whole: Regression, names: Sequence[str]) -> pd.DataFrame:
    """Each term's difference between an arm and the control arm, on the rows that have it.

    `whole` is the sample's regression with no controls.
    """
    frame, found = sample.context.frame.loc[sample.used, list(names)], []
    encoding = Encoding.of(frame, names)
    for name, values in zip(encoding.names, encoding(frame).T, strict=True):
        known = np.ones(len(values), dtype=bool)
        if name in encoding.fills:
            known = ~np.isnan(columns.numbers_with_gaps(frame, name))
        # It may be known in only one arm, which its `missing` row shows.
        with contextlib.suppress(InputError):
            rows, values = (sample if known.all() else sample.where(known)), values[known]
            differences = _differences(whole if known.all() else Regression(rows), values)
            untreated = rows.weight * ~rows.terms.any(axis=1)
            mean = np.average(values, weights=untreated) if untreated.any() else np.nan
            deviation = np.sqrt(np.cov(values, aweights=rows.weight, bias=True)) or np.inf
            for arm, each in zip(sample.names, differences, strict=True):
                difference = each.estimate, each.std_error, each.p_value, each.estimate / deviation
                found.append((name, arm, int(known.sum()), mean, *difference))
    return pd.DataFrame(found, columns=[*HEADER, "standardised_difference"])


def confounders(sample: Sample, names: Sequence[str]) -> list[str]:
    """The columns with missing values in which, where they are known, the arms clearly differ."""
    frame, lowest, tests = sample.context.frame, {}, 0
    for name in names:
        known = frame[name].notna().to_numpy()[sample.used]
        if not known.all():
            with contextlib.suppress(InputError):
                rows = sample.where(known)
                p_values = balance_of(rows, Regression(rows), [name])["p_value"]
                lowest[name], tests = p_values.min(), tests + len(p_values)
    return [name for name, p_value in lowest.items() if p_value * tests < CONFOUNDS]


def _differences(regression: Regression, values: np.ndarray) -> list[Estimate]:
    """A small arm may by chance hold no case of a rare trait, and then seems to have no noise."""
    return [
        Estimate.of(Linear(each.estimate, np.array([pooled])), each.degrees_of_freedom)
        if pooled > LOPSIDED * each.std_error
        else each
        for each, pooled in zip(
            regression.effects(values), regression.pooled_errors(values), strict=True
        )
    ]
