"""Observations that a model cannot have produced, whatever its parameters."""

import numpy as np
import pandas as pd

from dpsjax.layout.sample import UNSEEN
from dpsjax.layout.steps import LEFT_OUT
from dpsjax.solver.likelihood import Likelihood
from dpsjax.solver.solver import choices_showing
from evaluation import columns


def refuse_misfits(likelihood: Likelihood, frame: pd.DataFrame) -> None:
    model, sample, trellis = likelihood.model, likelihood.sample, likelihood.trellis

    def refuse(wrong: np.ndarray, fault: str, remedy: str) -> None:
        by_row = wrong[sample.step_of_row, sample.history_of_row] & (sample.step_of_row != LEFT_OUT)
        columns.refuse_rows(frame, by_row, fault, remedy)

    remedy = 'Correct the data or `moves`, or pass moves="ignore" if states are noisy.'
    if not model.hidden:
        fault = "The model has no move that leads to the person's next state from the choice made"
        refuse(~likelihood.graph.allows(sample), fault, remedy)
    if trellis:
        earlier = "earlier rows" if model.initial is None else "`initial` state and earlier rows"
        fault = f"No choices and moves of the model lead from the person's {earlier} to the state"
        refuse(trellis.stranded, fault, remedy)
    seen = () if sample.outcomes is None else sample.outcomes
    showing = choices_showing(likelihood.primitives)
    for name, choices, values in zip(model.outcomes, showing, seen, strict=True):
        refuse(
            ~np.isnan(values) & ~np.isin(sample.choice, [*choices, UNSEEN]),
            f"The outcome '{name}' is seen under a choice that gives it no distribution",
            "Blank it there, or declare one.",
        )
