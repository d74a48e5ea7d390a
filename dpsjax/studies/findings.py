"""What a study found for one target."""

from dataclasses import dataclass, field

import pandas as pd

from evaluation import Comparison, Context, InputError, Recommendation
from evaluation.budget import NO_COST, NOBODY
from evaluation.recommendation import Failures


@dataclass(frozen=True, repr=False)
class Findings:
    target: Context
    recommendation: Recommendation  # with each rule's advice for the target's rows
    sha256: str
    simulated: bool
    failures: Failures
    notes: list[str] = field(default_factory=list)
    comparison: Comparison | None = None
    benchmark: str = NOBODY
    true_welfare: pd.Series | None = None

    @property
    def warnings(self) -> list[str]:
        found = [
            f"The method '{x}' failed, and is left out: {why}"
            for x, why in reasons(self.failures).items()
        ]
        advice = self.recommendation.advice
        for name, each in advice.items():
            with_cost = advice.get(name.removesuffix(NO_COST), each)  # it may have failed
            said = [] if with_cost is each else with_cost.cautions
            found += [caution.about(name) for caution in each.cautions if caution not in said]
        return found + self.notes + (self.comparison.warnings if self.comparison else [])


def reasons(failures: Failures) -> dict[str, str]:
    return {
        x: str(error) if isinstance(error, InputError) else repr(error)
        for x, error in failures.items()
    }
