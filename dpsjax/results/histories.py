"""Finds the past of the people in some rows, in the panel that a model was estimated on."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dpsjax.model.declaration import Model
from evaluation import columns


def within_histories(
    model: Model, panel: pd.DataFrame, frame: pd.DataFrame, person: str | None, choice: str
) -> tuple[pd.DataFrame, np.ndarray] | None:
    """The panel, with any of the rows that carry it on; and the rows' positions in that.

    None if no history matters, or if these seem to be other people under the same ids.
    """
    keys, seen = [person, model.period], [x for x in model.states if x not in model.hidden]
    if not person or frame.empty or not all(x in panel and x in frame for x in (*keys, *seen)):
        return None
    if not model.mixture and columns.known(frame, seen).all():
        return None
    index, asked = (pd.MultiIndex.from_frame(x[keys]) for x in (panel, frame))
    if not index.is_unique:
        return None
    found = index.get_indexer(asked)
    old, new = found >= 0, frame[found < 0]
    # Ids and states may agree by chance, so the choices or the covariates must agree too.
    chosen = choice in frame and frame[choice][old].notna().any()
    witnesses = [choice] if chosen and new.empty else [choice, *model.covariates]
    names = [*seen, *witnesses, *model.types.shares, *model.outcomes]
    if not _agree(panel.iloc[found[old]], frame[old], names):
        return None
    if new.empty:
        return panel, found
    constant = [x for x in model.covariates if x in panel]
    people = panel.groupby(person, observed=True).agg(
        dict.fromkeys(constant, "first") | {model.period: "max"}
    )
    at = people.index.get_indexer(pd.Index(new[person]))
    before, after = people.iloc[at[at >= 0]], new[at >= 0]
    last, then = (columns.numbers(x, model.period) for x in (before, after))
    if not (old.any() or len(after)) or (then <= last).any() or not _agree(before, after, constant):
        return None
    found[~old] = len(panel) + np.arange(len(new))
    return pd.concat([panel, new]), found


def _agree(known: pd.DataFrame, given: pd.DataFrame, names: Sequence[str]) -> bool:
    """In those of the columns and cells that are given."""
    for name in (x for x in names if x in given and x in known):
        both = pd.concat([known[name], given[name]], ignore_index=True)
        old, new = np.split(pd.factorize(both)[0], 2)
        if ((old != new) & (new >= 0)).any():
            return False
    return True
