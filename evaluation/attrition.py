"""Missing outcomes: how many each arm loses, and how far they could move a contrast."""

import numpy as np

from evaluation.context import ARMS, Experiment
from evaluation.cost import Cost
from evaluation.design import Design
from evaluation.estimates import Estimate

SUSPECT = 0.05


class Attrition:
    def __init__(self, experiment: Experiment, cost: Cost, observed: Design) -> None:
        judging = (experiment.chance > 0) & (experiment.weight > 0)
        gap = np.isnan(experiment.outcome)
        self.missing = {
            name: int(np.sum(judging & gap & (experiment.treated == arm)))
            for arm, name in ARMS.items()
        }
        self.unmatched = int(np.sum(judging & ~gap & ~observed.used))
        self.test: Estimate | None = None  # of the treated arm's share missing less the controls'
        if not any(self.missing.values()):
            return
        self._design = design = Design(experiment, judging)
        freedom = design.degrees_of_freedom(np.ones(len(design.weight)))
        self.test = Estimate.of(design.difference(gap[design.used]), freedom)
        seen = experiment.outcome[observed.used]
        rows, outcome = experiment.covariates()[design.used], experiment.outcome[design.used]
        filled = (np.nan_to_num(outcome, nan=x) for x in (seen.min(), seen.max()))
        self._extremes = np.array([cost.net(rows, each, design.treated) for each in filled])

    def bounds(self, differences: np.ndarray) -> tuple[float, float] | None:
        """Each missing outcome is put at whichever end of the observed range hurts, or helps."""
        if self.test is None:
            return None
        design = self._design
        parts = design.sign * design.weight * differences[design.used] * self._extremes
        return float(parts.min(axis=0).sum()), float(parts.max(axis=0).sum())

    def warnings(self) -> list[str]:
        found = []
        if self.test:
            verdict = (
                "The arms lose different shares, so read the worst-case bounds"
                if self.test.p_value < SUSPECT
                else "The arms' shares differ by no more than chance"
            )
            found.append(
                f"The outcome is missing for {self.missing['treated']:,} treated and "
                f"{self.missing['control']:,} control rows, which are left out. {verdict} "
                f"({self.test.estimate:+.3f}, p = {self.test.p_value:.3f})."
            )
        if self.unmatched:
            found.append(
                f"{self.unmatched:,} rows are left out because their stratum has outcomes in only "
                "one arm."
            )
        return found
