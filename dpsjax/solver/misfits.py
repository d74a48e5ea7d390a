"""Observations that a model cannot have produced, whatever its parameters."""

import numpy as np
import pandas as pd

from dpsjax.layout.sample import ABSENT
from dpsjax.solver.likelihood import Likelihood
from evaluation import columns
from evaluation.errors import InputError


def refuse_misfits(likelihood: Likelihood, frame: pd.DataFrame, moves: str) -> None:
    model, sample = likelihood.model, likelihood.sample
    rows = sample.step_of_row, sample.history_of_row
    if moves not in ("check", "score", "ignore"):
        raise InputError(f'moves is "check", "score" or "ignore", not {moves!r}.')
    if moves == "score" and (sample.follows is None or not sample.follows.any()):
        raise InputError(
            f"No person has rows in consecutive values of '{model.period}', so there is no move "
            "to score. Name the column of each `person`."
        )
    if moves != "ignore":
        columns.refuse_rows(
            frame,
            ~likelihood.graph.allows(sample)[rows],
            "The model has no move that leads to the person's next state from the choice made",
            'Correct the data or `moves`, or pass moves="ignore" if states are noisy.',
        )
    outputs = likelihood.primitives.outcomes.outputs
    shown = outputs.unflatten(range(outputs.num_leaves))
    for name, by_choice, values in zip(
        model.outcomes, shown, () if sample.outcomes is None else sample.outcomes, strict=True
    ):
        columns.refuse_rows(
            frame,
            (~np.isnan(values) & ~np.isin(sample.choice, sum(by_choice, ())))[rows],
            f"The outcome '{name}' is seen under a choice that gives it no distribution",
            "Blank it there, or declare one.",
        )


def skipped_periods(likelihood: Likelihood) -> list[str]:
    """With types, a state after a gap hints at the unseen choices, and so at the type."""
    sample = likelihood.sample
    if likelihood.model.types.count == 1 or likelihood.model.stationary or sample.follows is None:
        return []
    skips = (~sample.follows[:-1] & (sample.choice[1:] != ABSENT)).any(axis=0)
    count = skips[sample.history_of_person].sum()
    text = (
        f"{count:,} people skip periods. Their states after a gap are taken as given, though the "
        "unseen choices that led there say something of their type."
    )
    return [text] * bool(count)
