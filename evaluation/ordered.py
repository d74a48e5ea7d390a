"""Ordered categories, as `pd.cut` makes them. Their order is kept as a list of labels."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from evaluation import labels

WHOLE_END = re.compile(r"(?<=\d)\.0(?=, |[\])]$)")


def is_ordered(values: pd.Series) -> bool:
    return isinstance(values.dtype, pd.CategoricalDtype) and bool(values.dtype.ordered)


def order_of(values: pd.Series) -> list[str] | None:
    """The labels from lowest to highest, with those that no row has.

    None if there is no order, or if the categories are ascending numbers and can serve as such.
    """
    if not is_ordered(values):
        return None
    levels = values.cat.categories
    if levels.dtype.kind in "biuf" and levels.is_monotonic_increasing:
        return None
    return [key for key in dict.fromkeys(_keys(levels)) if key]


def ranks(values: pd.Series, order: Sequence[str]) -> np.ndarray:
    """Each row's place in `order`, by its label alone. NaN for a gap or an unknown label."""
    found = pd.Index(list(order)).get_indexer(pd.Index(_keys(values)))
    return np.where(found < 0, np.nan, found)


def under_order(values: pd.Series, declared: pd.Series) -> pd.Categorical:
    """`values` with the categories of `declared`. A label that it lacks becomes a gap."""
    codes = {key: code for code, key in enumerate(_keys(declared.cat.categories))}
    found = pd.Series(_keys(values)).map(codes).fillna(-1).astype(int)
    return pd.Categorical.from_codes(found, declared.cat.categories, ordered=True)


def _keys(values: pd.Series | pd.Index) -> np.ndarray:
    """pandas writes the interval (0, 5] as (0.0, 5.0] once its column has a gap."""
    codes, keys = pd.factorize(labels.keys(values))
    short = [WHOLE_END.sub("", key) if key.startswith(("(", "[")) else key for key in keys]
    return np.array(short, dtype=object)[codes]
