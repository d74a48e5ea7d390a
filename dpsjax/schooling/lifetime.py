"""What a schedule buys and costs over the children's remaining years, with exact derivatives."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Float

from dpsjax.schooling.fit import SchoolingFit

# For the mean child: years enrolled, grades at the end, and discounted spending.
ENROLMENT, GRADES, COST = EVERY_TOTAL = range(3)
TOTALS = {"enrolment": ENROLMENT, "grades": GRADES, "cost": COST}

Params = Mapping[str, float]


class Lifetime:
    """Every child is entitled to the schedule from now on.

    Which total is wanted is a table, so that the three share one compiled kernel, and a small one.
    """

    def __init__(self, fit: SchoolingFit, frame: pd.DataFrame | None) -> None:
        c, self._discount = fit.schooling.settings, fit.schooling.settings.discount

        def reward(s: Any, p: Any) -> dict[str, Any]:
            for_girl, for_boy = s.tables["grant"][:, s[c.age] - c.first_age, s[c.grade]]
            which, grant = s.tables["total"], jnp.where(s[c.male], for_boy, for_girl)
            return {"work": 0.0, "school": (which == ENROLMENT) + (which == COST) * grant}

        def at_the_end(s: Any, p: Any) -> Any:
            return (s.tables["total"] == GRADES) * s[c.grade]

        solution = fit.solution_for(fit.untreated_if_unsaid(frame))
        self._expected = solution.expectation(reward, terminal=at_the_end, tables={"total": 0})

    def total(self, which: int, params: Params, grant: np.ndarray) -> tuple[float, np.ndarray]:
        """With its derivative by the grant: [male, age, grades completed]."""
        return self._expected.by_table("grant", params, *self._given(which, grant))

    def totals(self, params: Params, grant: np.ndarray) -> np.ndarray:
        return np.array([self.total(which, params, grant)[0] for which in EVERY_TOTAL])

    def slopes(self, params: Params, grant: np.ndarray) -> Float[np.ndarray, "total parameter"]:
        given = (self._given(which, grant) for which in EVERY_TOTAL)
        return np.array([self._expected.by_parameter(params, *each)[1] for each in given])

    def _given(self, which: int, grant: np.ndarray) -> tuple[dict[str, Any], float]:
        tables = {"grant": grant, "entitled": np.ones(2), "total": which}
        return tables, self._discount if which == COST else 1
