"""What a model says people would do, with standard errors if it was estimated."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dpsjax.layout.sample import read_states
from dpsjax.model.declaration import Model, ModelFunction
from dpsjax.model.frozen import frozen
from dpsjax.model.primitives import of_the_start
from dpsjax.optimise.inference import Uncertainty
from dpsjax.results.data import Data
from dpsjax.runtime.threads import parallel_map
from dpsjax.solver.occupancy import FINAL, Occupancy
from dpsjax.solver.solver import Solver
from dpsjax.solver.transitions import refuse_bad_transitions
from dpsjax.solver.unsolved import refuse_unsolved
from evaluation.errors import InputError, suggestion

Changes = Mapping[str, float | Callable[[dict[str, float]], float]]


@dataclass(frozen=True, repr=False)
class Counterfactual:
    """Each table has a `value` and its `std_error`. Subtract two for their difference."""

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

    def __sub__(self, other: "Counterfactual") -> "Counterfactual":
        if (
            self.uncertainty
            and other.uncertainty
            and not _same(self.uncertainty, other.uncertainty)
        ):
            raise InputError(
                "These counterfactuals are of different fits, whose errors may or may not be "
                "related. For the difference alone, pass std_errors=False. If the fits are of "
                "independent samples, its error is the root of the sum of their squared errors."
            )
        parts = {
            name: part.sub(other.parts[name], fill_value=0) for name, part in self.parts.items()
        }
        return Counterfactual(parts, self.uncertainty if other.uncertainty else None)

    def __repr__(self) -> str:
        return "\n\n".join(repr(self._table(x)) for x in ("totals", "final_means", "welfare"))

    def _table(self, name: str) -> pd.DataFrame:
        part = self.parts[name]
        errors = self.uncertainty.std_errors(part.to_numpy()[:, 1:]) if self.uncertainty else np.nan
        return pd.DataFrame({"value": part[0], "std_error": errors})


def _same(one: Uncertainty, other: Uncertainty) -> bool:
    """A file keeps every digit, so a fit that was saved and loaded is still the same."""
    return np.array_equal(one.covariance, other.covariance) and np.array_equal(one.flat, other.flat)


def counterfactual(
    data: Data,
    estimates: dict[str, float],
    uncertainty: Uncertainty | None,
    /,
    *,
    params: Changes | None = None,
    covariates: Mapping[str, Any] | None = None,
    tables: Mapping[str, Any] | None = None,
    utility: ModelFunction | None = None,
    moves: ModelFunction | None = None,
    periods: int | None = None,
    from_period: int | None = None,
    std_errors: bool = True,
) -> Counterfactual:
    """What people's rows say of their types and hidden states is read by the unchanged model."""
    model, data = data.model, data.first_rows(from_period)
    model = frozen(replace(model, utility=utility or model.utility, moves=moves or model.moves))
    changeable = [*model.covariates, *model.states]
    for name in set(covariates or ()) - set(changeable):
        raise InputError(
            f"The model has no covariate or state '{name}'. {suggestion(name, changeable)}"
        )
    solver = Solver(model, read_states(model, data.entries(covariates or {})))
    solver = solver.with_tables(tables or {})
    theta, directions = _changed(model, estimates, params or {})
    of_shares = np.isin(model.parameter_names, of_the_start(data.model))
    past = np.where(of_shares, theta, list(estimates.values()))  # other shares are other people
    beliefs = data.beliefs.at(past)
    occupancy = Occupancy(solver, data.masses(solver, beliefs), periods)
    model.refuse_broken(dict(zip(model.parameter_names, theta, strict=True)))
    refuse_bad_transitions(solver, theta, tables)
    masses = occupancy.at(theta)
    if not np.isfinite(masses).all():
        refuse_unsolved(solver, theta)
        raise InputError(
            "The changed model has no finite solution. Does every state keep a choice?"
        )
    summaries = _summaries(model, occupancy, masses[:-1])
    matrix = sparse.vstack([rows for _, rows in summaries.values()], format="csr")
    uncertainty = uncertainty if std_errors else None
    uncertain: Any = np.zeros(len(theta))
    if uncertainty:
        uncertain = np.vstack([uncertainty.covariance, uncertainty.flat]).any(axis=0)
    slopes = occupancy.slopes(theta, directions * uncertain[:, None], matrix.dot)

    def through_beliefs(direction: np.ndarray) -> np.ndarray:
        if not (direction if data.beliefs.filter else direction[of_shares]).any():
            return np.zeros(len(slopes))
        changes = data.masses(solver, data.beliefs.slopes(past, direction, beliefs))
        return matrix @ occupancy.of_others(theta, changes)

    of_past = np.where(of_shares, directions, np.eye(len(theta))) * uncertain[:, None]
    slopes += np.column_stack(parallel_map(through_beliefs, list(of_past)))
    ends = np.cumsum([len(index) for index, _ in summaries.values()])
    blocks = np.split(np.column_stack([matrix @ masses, slopes]), ends[:-1])
    parts = {
        x: pd.DataFrame(block, summaries[x][0]) for x, block in zip(summaries, blocks, strict=True)
    }
    return Counterfactual(parts, uncertainty)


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
