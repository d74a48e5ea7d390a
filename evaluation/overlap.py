"""Finds out whether two tables hold the same people's outcomes.

Ids do not tell, since two places may both number their people from 1. Nor do equal rows, which
chance makes often where columns have few values. So equal rows are counted against what chance
would give. People who are shared always agree in their outcome too, whereas two places that only
have the same design do not.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import pdtrc

from evaluation import labels, value_labels
from evaluation.context import Context, as_names
from evaluation.errors import InputError

SELDOM, UNLIKELY, DEVIATIONS = 0.01, 1e-6, 5
MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that the order of the columns' hashes matters
NEIGHBOURS = (1, 2, 3, 4)  # rows this far apart stand for two people who have no tie


def refuse_shared_rows(references: Iterable[Context], target: Context) -> None:
    for reference in references:
        if reference is target or reference.frame.equals(target.frame):
            raise InputError(
                "The target is also a reference, so the methods would see its outcomes."
            )
        if count := shared_rows(reference, target):
            raise InputError(
                f"The reference overlaps the target in about {count:,} rows, so the methods would "
                "see the outcomes that judge them. Keep each person in only one of the two."
            )


def shared_rows(first: Context, second: Context) -> int:
    """An estimate of their number, or 0 if chance can explain the rows that are equal."""
    tables = first, second
    known = [np.flatnonzero(~np.isnan(each.outcome)) for each in tables]
    if min(map(len, known)) < 2:
        return 0
    outcomes = [_hashed(_unscaled(x.outcome[at])) for x, at in zip(tables, known, strict=True)]
    if not (equal := _pairs(*outcomes)):
        return 0
    coincidence, repeats = (equal + 1) / (len(known[0]) * len(known[1]) + 1), _excess(*outcomes)
    keys, others, design = _common_columns(first, second)
    places = _same_ids(*(x[at] for x, at in zip(keys, known, strict=True)))
    # Columns join in stages, since some may have been renumbered or recoded in one of the tables.
    before = [_hashed(x.arm[at]) for x, at in zip(tables, known, strict=True)]
    for names in [], *filter(None, [others, design]):
        for name in names:
            column = _column(first.frame[name], second.frame[name])
            before = [x * MIXER + y[at] for x, y, at in zip(before, column, known, strict=True)]
        after = [x * MIXER + y for x, y in zip(before, outcomes, strict=True)]
        by_content = _by_content(before, after, coincidence, repeats)
        count = max(_by_id(before, after, places, bool(names)), by_content)
        if coincidence**count < (SELDOM if names else UNLIKELY):
            return round(count)
    return 0


def _common_columns(*tables: Context) -> tuple[list[np.ndarray], list[str], list[str]]:
    """Each table's ids; the covariates that both have; and the columns that give their design."""
    first, second = tables
    common = first.frame.columns.intersection(second.frame.columns)
    names = [name for name in common if name not in first.withheld | second.withheld]
    ids, keys = [x for each in tables for x in as_names(each.roles.id)], [x.id_keys for x in tables]
    if len(ids) < 2 and (found := [x for x in names if all(_is_id(y.frame[x]) for y in tables)]):
        ids, keys = [*ids, found[0]], [labels.keys(each.frame[found[0]]) for each in tables]
    roles = [each.roles for each in tables]
    design = {name for x in roles for name in (x.cluster, x.weights, *x.strata)}
    names = [name for name in names if name not in ids]
    return keys, [x for x in names if x not in design], [x for x in names if x in design]


def _by_id(
    before: list[np.ndarray], after: list[np.ndarray], places: list[np.ndarray], in_part: bool
) -> float:
    """Rows of one id are compared, and each row with its neighbours to see what chance does.

    With `in_part`, some common ids may be those of different people.
    """

    def agree_and_differ(apart: int) -> tuple[int, int]:
        left, right = places[0], np.roll(places[1], apart)
        alike, agree = (int(np.sum(x[0][left] == x[1][right])) for x in (before, after))
        return agree, alike - agree

    agree, differ = agree_and_differ(0)
    expected, ordinary = np.max([agree_and_differ(x) for x in NEIGHBOURS], axis=0)
    if not agree or pdtrc(agree - 1, expected + 0.1) > UNLIKELY:
        return 0
    if not differ:
        return agree
    return agree - expected if in_part and differ <= ordinary + 4 * ordinary**0.5 else 0


def _by_content(
    before: list[np.ndarray],
    after: list[np.ndarray],
    coincidence: float,
    repeats: tuple[float, float],
) -> float:
    """Between independent tables, rows are equal no more often than they are within them.

    `repeats` is the `_excess` of the outcomes alone.
    """
    fewer = min(map(len, after))
    same_rows = _hashed(after[0]).sum() == _hashed(after[1]).sum()  # in any order
    if same_rows and len(pd.unique(after[0])) > 8:
        return fewer
    agree, error = _excess(*after)
    if agree <= DEVIATIONS * error + 2:
        return 0
    if repeats[0] - agree > 3 * repeats[1] + agree / 10:
        return 0  # outcomes that recur on other rows, as ranks do
    alike, its_error = _excess(*before)
    beyond_any_design = agree > 10 * coincidence * fewer
    all_agree = alike - agree <= min(3 * its_error, (1 - coincidence) * alike / 2)
    return agree if beyond_any_design or all_agree else 0


def _excess(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The equal pairs between two samples beyond those of one distribution, and its error."""
    sizes = len(first), len(second)
    rate = np.mean([(_pairs(x, x) - len(x)) / (len(x) * (len(x) - 1)) for x in (first, second)])
    excess = _pairs(first, second) - rate * sizes[0] * sizes[1]
    return float(excess), float(np.sqrt(rate / 2) * sum(sizes))


def _pairs(first: np.ndarray, second: np.ndarray) -> float:
    code, values = pd.factorize(np.concatenate([first, second]))
    left, right = (np.bincount(x, minlength=len(values)) for x in np.split(code, [len(first)]))
    return float(left @ right)


def _unscaled(outcomes: np.ndarray) -> np.ndarray:
    """An outcome of two values becomes 0 and 1, however it was coded."""
    high = outcomes == outcomes.max()
    return (high if (high | (outcomes == outcomes.min())).all() else outcomes) + 0.0


def _is_id(values: pd.Series) -> bool:
    return values.dtype.kind != "f" and values[:1000].is_unique and values.is_unique


def _same_ids(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """Where each id that both have stands in the first, and in the second."""
    unique = np.flatnonzero(~pd.Index(second).duplicated())
    found = pd.Index(second[unique]).get_indexer(pd.Index(first))
    return [np.flatnonzero(found >= 0), unique[found[found >= 0]]]


def _column(*both: pd.Series) -> list[np.ndarray]:
    """Hashed so that equal values match, whatever their types in the two tables."""
    labelled = [value_labels.are_categories(each) for each in both]
    numeric = all(map(pd.api.types.is_numeric_dtype, both))
    if all(labelled) or (any(labelled) and not numeric):
        return [_hashed(value_labels.words(each)) for each in both]
    if numeric:
        return [_hashed(each.to_numpy(float, na_value=np.nan) + 0.0) for each in both]
    return [_hashed(labels.keys(each)) for each in both]


def _hashed(values: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(values)
