"""What a fitted model says people would do, with standard errors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from dpsjax.engine.likelihood import Likelihood
from dpsjax.engine.model import Model, ModelFunction
from dpsjax.engine.occupancy import FINAL, Occupancy
from dpsjax.engine.sample import read_sample
from dpsjax.estimation.inference import Uncertainty
from evaluation.errors import InputError, suggestion

if TYPE_CHECKING:
    from dpsjax.fit import Fit

Changes = Mapping[str, float | Callable[[dict[str, float]], float]]


@dataclass(frozen=True, repr=False)
class Outlook:
    """Each table has a `value` and its `std_error`. Subtract outlooks for their difference."""

    parts: dict[str, pd.DataFrame]  # each quantity's value, and then its gradient
    uncertainty: Uncertainty | None

    @property
    def choices(self) -> pd.DataFrame:
        """Each choice's share, among those who have entered by each period."""
        return self._table("choices")

    @property
    def states(self) -> pd.DataFrame:
        """Each state's mean in each period."""
        return self._table("states")

    @property
    def final_states(self) -> pd.DataFrame:
        """The share who end with each value of each state."""
        return self._table("final_states")

    @property
    def final_means(self) -> pd.DataFrame:
        return self._table("final_means")

    @property
    def totals(self) -> pd.DataFrame:
        """The periods that the mean person spends in each choice."""
        return self._table("totals")

    @property
    def welfare(self) -> pd.Series:
        """The mean person's expected discounted utility, with shocks of mean zero."""
        return self._table("welfare").iloc[0]

    def __sub__(self, other: "Outlook") -> "Outlook":
        parts = {
            name: part.sub(other.parts[name], fill_value=0) for name, part in self.parts.items()
        }
        return Outlook(parts, self.uncertainty if other.uncertainty else None)

    def __repr__(self) -> str:
        return "\n\n".join(repr(self._table(x)) for x in ("totals", "final_means", "welfare"))

    def _table(self, name: str) -> pd.DataFrame:
        part = self.parts[name]
        errors = self.uncertainty.std_errors(part.to_numpy()[:, 1:]) if self.uncertainty else np.nan
        return pd.DataFrame({"value": part[0], "std_error": errors})


def outlook(
    fit: "Fit",
    people: pd.DataFrame,
    *,
    params: Changes | None = None,
    covariates: Mapping[str, Any] | None = None,
    tables: Mapping[str, Any] | None = None,
    utility: ModelFunction | None = None,
    moves: ModelFunction | None = None,
    periods: int | None = None,
    std_errors: bool = True,
) -> Outlook:
    """`people` has a row for each. Their types keep the shares that the unchanged rows give."""
    model = replace(fit.model, utility=utility or fit.model.utility, moves=moves or fit.model.moves)
    changeable = [*model.covariates, *model.states]
    for name in set(covariates or ()) - set(changeable):
        raise InputError(
            f"The model has no covariate or state '{name}'. {suggestion(name, changeable)}"
        )
    sample = read_sample(model, people.assign(**covariates or {}), None, None, types_from=people)
    likelihood = Likelihood(model, sample).with_tables(tables or {})
    occupancy = Occupancy(likelihood, sample.per_history(fit.row_weights(people)), periods)
    theta, directions = _changed(model, fit.params, params or {})
    masses = occupancy.at(theta)
    if not np.isfinite(masses).all():
        raise InputError(
            "The changed model has no finite solution. Does every state keep a choice?"
        )
    summaries = _summaries(model, occupancy, masses[:-1])
    matrix = sparse.vstack([rows for _, rows in summaries.values()], format="csr")
    known = np.array([fit.flags.get(name) in ("fixed", "on a bound") for name in fit.params])
    slopes = occupancy.slopes(theta, directions * (~known * std_errors)[:, None], matrix.dot)
    ends = np.cumsum([len(index) for index, _ in summaries.values()])
    blocks = np.split(np.column_stack([matrix @ masses, slopes]), ends[:-1])
    parts = {
        x: pd.DataFrame(block, summaries[x][0]) for x, block in zip(summaries, blocks, strict=True)
    }
    return Outlook(parts, fit.estimate.uncertainty if std_errors else None)


def _changed(
    model: Model, params: dict[str, float], changes: Changes
) -> tuple[np.ndarray, np.ndarray]:
    """The new parameters, and how they move with each old one."""

    def changed(old: dict[str, float]) -> np.ndarray:
        new = {name: x(old) if callable(x) else x for name, x in changes.items()}
        return np.array(model.in_order(old | new), dtype=float)

    def slope(name: str) -> np.ndarray:
        low, high = (params[name] + sign * 1e-6 * (abs(params[name]) or 1) for sign in (-1, 1))
        return (changed(params | {name: high}) - changed(params | {name: low})) / (high - low)

    return changed(params), np.array([slope(name) for name in params])


def _summaries(
    model: Model, occupancy: Occupancy, mass: np.ndarray
) -> dict[str, tuple[pd.Index, Any]]:
    """Each table's index, and the matrix that gives it from the masses and the welfare."""
    cells, choosing = occupancy.cells, occupancy.choice != FINAL
    period, states = cells[model.period], list(model.states)
    # How many people have entered by a period does not depend on the parameters.
    present = pd.Series(mass).groupby(period).transform("sum")
    of_period = 1 / present.where(present > 0)
    choice = pd.Categorical.from_codes(occupancy.choice, pd.Index(model.choices))

    def summed(where: np.ndarray, *terms: tuple[dict[str, Any], Any]) -> tuple[pd.Index, Any]:
        long = [pd.DataFrame(keys | {"_amount": x}, cells.index)[where] for keys, x in terms]
        if not long:
            return pd.Index([]), sparse.csr_array((0, len(cells) + 1))
        table = pd.concat(long).dropna()
        groups = table.groupby(list(terms[0][0]), observed=True)
        entries = table["_amount"].to_numpy(float), (groups.ngroup(), table.index)
        return groups.size().index, sparse.csr_array(entries, (groups.ngroups, len(cells) + 1))

    by_period = {model.period: period}
    return {
        "choices": summed(choosing, (by_period | {"choice": choice}, of_period)),
        "states": summed(
            choosing, *((by_period | {"state": x}, cells[x] * of_period) for x in states)
        ),
        "final_states": summed(
            ~choosing, *(({"state": x, "level": cells[x]}, 1.0) for x in states)
        ),
        "final_means": summed(~choosing, *(({"state": x}, cells[x]) for x in states)),
        "totals": summed(choosing, ({"choice": choice}, 1.0)),
        "welfare": (pd.Index(["welfare"]), sparse.eye_array(1, len(cells) + 1, k=len(cells))),
    }
