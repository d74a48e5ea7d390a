"""Missing outcomes: how many each arm loses, and how far they could move a contrast."""

from collections.abc import Callable

import numpy as np

from evaluation.context import ARMS, Experiment
from evaluation.cost import Cost
from evaluation.design import Design
from evaluation.estimates import Estimate
from evaluation.estimators import Estimator

SUSPECT = 0.05


class Attrition:
    """`whole` builds the estimator as it would be if nobody's outcome were missing."""

    def __init__(
        self, experiment: Experiment, cost: Cost, used: Design, whole: Callable[[], Estimator]
    ) -> None:
        judging, lost = experiment.people > 0, np.isnan(experiment.outcome)
        self.missing = {
            name: int(np.sum(judging & lost & (experiment.treated == arm)))
            for arm, name in ARMS.items()
        }
        self.unmatched = int(np.sum(judging & ~lost) - used.observed.sum())
        self.test: Estimate | None = None  # of the treated arm's share missing less the controls'
        if not any(self.missing.values()):
            return
        self._reweighted = not used.observed.all()
        estimator = whole()
        self._design = design = estimator.design
        freedom = design.degrees_of_freedom(np.ones(len(design.weight)))
        self.test = Estimate.of(design.difference(lost[design.rows]), freedom)
        seen = experiment.outcome[used.rows][used.observed]
        rows, outcome = experiment.covariates()[design.rows], experiment.outcome[design.rows]
        low, high = (
            cost.net(rows, np.nan_to_num(outcome, nan=end), design.treated)
            for end in (seen.min(), seen.max())
        )
        self._middle = estimator.gain((low + high) / 2)
        self._reach = np.abs(design.weight * estimator.reweighting * (high - low) / 2)

    def bounds(self, differences: np.ndarray) -> tuple[float, float] | None:
        """Each missing outcome is put at whichever end of the observed range hurts, or helps."""
        if self.test is None:
            return None
        differences = differences[self._design.rows]
        middle, reach = self._middle(differences).estimate, self._reach @ np.abs(differences)
        return float(middle - reach), float(middle + reach)

    def warnings(self) -> list[str]:
        found = []
        if self.test:
            remedy = (
                "The others are weighted to stand for them, within each arm, given the strata, the "
                "rules' decisions and any `adjust` columns."
                if self._reweighted
                else "They are left out."
            )
            shares = f"({self.test.estimate:+.3f}, p = {self.test.p_value:.3f})"
            verdict = (
                f"The arms lose different shares {shares}, so read the worst-case bounds."
                if self.test.p_value < SUSPECT
                else f"The arms lose similar shares {shares}, but may lose different people; the "
                "worst-case bounds allow for that."
            )
            found.append(
                f"The outcome is missing for {self.missing['treated']:,} treated and "
                f"{self.missing['control']:,} control rows. {remedy} {verdict}"
            )
        if self.unmatched:
            found.append(
                f"{self.unmatched:,} rows are left out because their stratum has outcomes in only "
                "one arm."
            )
        return found
