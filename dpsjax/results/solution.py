"""A model at given parameters, and all that it says of people."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from dpsjax.model.declaration import Model, ModelFunction
from dpsjax.model.frozen import frozen
from dpsjax.results.counterfactual import Counterfactual, counterfactual
from dpsjax.results.data import Columns, Data
from dpsjax.results.expectation import Expectation
from dpsjax.results.prediction import CrossSectionPrediction, Prediction
from dpsjax.results.specification import Specification, specification_of
from dpsjax.solver.occupancy import Occupancy
from dpsjax.solver.options import Options, mixed, options_of
from dpsjax.solver.simulation import draw_paths
from dpsjax.solver.solver import Solver
from dpsjax.solver.transitions import refuse_bad_transitions
from dpsjax.solver.unsolved import refuse_unsolved
from evaluation import columns
from evaluation.errors import InputError, suggestion

MOST_LISTED = 5_000_000  # states, where no rows are given

Tables = Mapping[str, Any] | None


def solve(
    model: Model | Specification,
    params: Mapping[str, float],
    frame: pd.DataFrame | None = None,
    *,
    person: str | None = None,
    weights: str | None = None,
    choice: str = "choice",
) -> "Solution":
    """The model at these values of all its parameters. It needs no data.

    A `frame` gives the rows that methods use by default, and those for any first stage. `person`,
    `weights` and any `choice` that was made name columns, there and in later rows.
    """
    specification = specification_of(model).for_parameters(params.keys())
    named = Columns(choice, person, weights=weights)
    if frame is None:
        declared, data = frozen(specification.without_data().for_parameters(params)), None
    else:
        for name in filter(None, (person, weights)):
            columns.column(frame, name)
        specification, frame, declared = specification.declared_on(frame, named.row_weights(frame))
        data = Data(declared, frame, named)
    values = dict(zip(declared.parameter_names, map(float, declared.in_order(params)), strict=True))
    _refuse_outside_bounds(declared, values)
    declared.refuse_broken(values)
    return Solution(declared, values, specification, named, data)


def simulate(
    model: Model | Specification,
    params: Mapping[str, float],
    frame: pd.DataFrame,
    *,
    seed: int = 0,
    periods: int | None = 1,
    choice: str = "choice",
    tables: Tables = None,
) -> pd.DataFrame:
    """Give each row's person a type, and follow them for `periods` (None: to the horizon).

    The result has a row for each person and period, under the person's index label. Its `choice`
    column holds positions in the model's choices, and `simulated_type` counts from 1.
    """
    solution = solve(model, params, frame)
    return solution.simulate(seed=seed, periods=periods, choice=choice, tables=tables)


@dataclass(frozen=True, repr=False, eq=False)
class Solution:
    """From `dpsjax.solve`, or `fit.solution`. It solves the states that the rows asked for reach.

    Each method takes a `frame` of states and covariates. Without one it uses the rows given to
    `solve` or the estimation sample, or else every state of a model that has no covariates.
    `tables` replace some of the model's.
    """

    model: Model
    params: dict[str, float]
    specification: Specification
    columns: Columns
    data: Data | None

    def values(
        self, frame: pd.DataFrame | None = None, *, type: int | None = None, tables: Tables = None
    ) -> pd.DataFrame:
        """Each row's `value`, before the shocks are seen, and each choice's without its own shock.

        Shocks have a mean of zero. Types and hidden states are averaged by what the person's
        earlier rows say of them; or give one `type`, from 1.
        """
        if "value" in self.model.choices:
            raise InputError("A choice is named 'value', as the first column here is. Rename it.")
        data, found = self._options(frame, type, tables)
        both = np.concatenate([found.expected_maximum[:, None], found.values], axis=1)
        by_row = mixed(data.beliefs, data.beliefs.at(self.theta, type), both)
        return pd.DataFrame(by_row, data.frame.index, ["value", *self.model.choices])

    def predict(
        self, frame: pd.DataFrame | None = None, *, type: int | None = None, tables: Tables = None
    ) -> pd.DataFrame:
        """Each choice's probability in each row, given the person's earlier rows and any `type`."""
        data, found = self._options(frame, type, tables)
        by_row = mixed(data.beliefs, data.beliefs.at(self.theta, type), found.probabilities)
        return pd.DataFrame(by_row, data.frame.index, list(self.model.choices))

    def prediction(
        self, choice: str, frame: pd.DataFrame | None = None, *, tables: Tables = None
    ) -> Prediction:
        """One choice's probability, with its gradients."""
        choices = list(self.model.choices)
        if choice not in choices:
            raise InputError(f"The model has no choice '{choice}'. {suggestion(choice, choices)}")
        data = self.laid_out(frame)
        kind = CrossSectionPrediction if data.cross_section else Prediction
        return kind(self._under(data.rows, tables), data.beliefs, choices.index(choice), self.theta)

    def type_probabilities(self, frame: pd.DataFrame | None = None) -> pd.DataFrame:
        """For each row, the chance of each type given all of that person's rows."""
        data, types = (
            self.laid_out(frame),
            pd.RangeIndex(1, self.model.types.count + 1, name="type"),
        )
        return pd.DataFrame(data.in_hindsight().of_types(self.theta), data.frame.index, types)

    def state_probabilities(
        self, name: str, frame: pd.DataFrame | None = None, *, smoothed: bool = True
    ) -> pd.DataFrame:
        """For each row, the chance of each value of a hidden or missing state.

        They are given all of the person's rows; or unless `smoothed`, only the earlier ones.
        """
        if name not in (states := self.model.states):
            raise InputError(f"The model has no state '{name}'. {suggestion(name, states)}")
        data, grid = self.laid_out(frame), pd.Index(states[name], name=name)
        beliefs = data.in_hindsight(apart=True) if smoothed else data.beliefs
        chances = beliefs.smoothed(self.theta) if smoothed else beliefs.at(self.theta).sum(axis=1)
        by_value = np.zeros((len(chances), len(grid)))
        by_value[np.arange(len(chances)), grid.get_indexer(pd.Index(beliefs.states[name]))] = (
            chances
        )
        return pd.DataFrame(beliefs.by_row(by_value), data.frame.index, grid)

    def simulate(
        self,
        frame: pd.DataFrame | None = None,
        *,
        seed: int = 0,
        periods: int | None = 1,
        choice: str | None = None,
        tables: Tables = None,
    ) -> pd.DataFrame:
        """As `dpsjax.simulate`, from each person's first row."""
        model, data = self.model, self.laid_out(frame).first_rows()
        if periods is not None and periods < 1:
            raise InputError("Simulate at least one period.")
        if model.stationary and periods is None:
            raise InputError("The model has no horizon, so say how many periods to simulate.")
        solver, length = self._under(data.rows, tables), periods or len(model.grids[model.period])
        paths = draw_paths(solver, data.beliefs, self.theta, length, seed)
        people = data.filled.drop(columns=list(model.hidden), errors="ignore")
        names = (f"simulated_{x}" if x in model.hidden else x for x in model.variables)
        drawn = dict(zip(names, paths.values, strict=True))
        drawn |= dict(zip(model.outcomes, paths.outcomes, strict=True))
        if model.stationary:
            first = people[model.period].to_numpy()[paths.person] if model.period in people else 0
            drawn[model.period] = first + np.arange(len(paths.person)) % (periods or 1)
        drawn |= {choice or self.columns.choice: paths.choice, "simulated_type": paths.type + 1}
        return people.iloc[paths.person].assign(**drawn)

    def distribution(
        self,
        frame: pd.DataFrame | None = None,
        *,
        periods: int | None = None,
        tables: Tables = None,
    ) -> pd.DataFrame:
        """The exact `share` of all the people in each period, state and choice.

        They start from their first rows. The choice is "final" for the states in which they end.
        With no horizon, give `periods`.
        """
        data = self.laid_out(frame).first_rows()
        solver = self._under(data.rows, tables)
        occupancy = Occupancy(solver, data.masses(solver, data.beliefs.at(self.theta)), periods)
        masses = occupancy.at(self.theta)[:-1]
        _refuse_unless_finite(masses, solver, self.theta)
        return occupancy.named_cells().assign(share=masses)[masses > 0].reset_index(drop=True)

    def counterfactual(self, frame: pd.DataFrame | None = None, **changes: Any) -> Counterfactual:
        """As a fit's `counterfactual`, with no errors."""
        return counterfactual(self.laid_out(frame), self.params, None, **changes)

    def expectation(
        self,
        reward: ModelFunction,
        frame: pd.DataFrame | None = None,
        *,
        terminal: ModelFunction | None = None,
        tables: Tables = None,
    ) -> Expectation:
        """The mean over rows of a reward's expected sum from there on, as people choose.

        `reward` and `terminal` are written as a model's `utility` and `terminal` are. `tables` are
        further ones for them to read.
        """
        data = self.laid_out(frame)
        if data.cross_section:  # the types' shares then follow the parameters
            weights = data.rows.sample.per_history(self.columns.row_weights(data.frame))
        else:
            weights = data.masses(data.rows, data.beliefs.at(self.theta))
        return Expectation(data.rows, self.params, weights, reward, terminal, tables or {})

    @property
    def theta(self) -> np.ndarray:
        return np.array(list(self.params.values()))

    def on(self, frame: pd.DataFrame | None) -> "Solution":
        """The same with other default rows, which it then lays out only once."""
        return replace(self, data=self.laid_out(frame))

    def rows(self, frame: pd.DataFrame | None = None) -> pd.DataFrame:
        """The rows, with any columns that a first stage adds."""
        return self.laid_out(frame).frame.copy(deep=False)

    def laid_out(self, frame: pd.DataFrame | None) -> Data:
        if frame is None and self.data:
            return self.data
        frame = self.specification.with_columns(self._every_state() if frame is None else frame)
        frame = frame.copy()
        return self.data.of_others(frame) if self.data else Data(self.model, frame, self.columns)

    def __repr__(self) -> str:
        values = ", ".join(f"{name} = {value:.4g}" for name, value in self.params.items())
        return f"A model of {len(self.model.choices)} choices, solved at {values}."

    def _under(self, solver: Solver, tables: Tables) -> Solver:
        solver = solver.with_tables(tables or {})
        refuse_bad_transitions(solver, self.theta, tables)
        return solver

    def _options(
        self, frame: pd.DataFrame | None, type: int | None, tables: Tables
    ) -> tuple[Data, Options]:
        count, data = self.model.types.count, self.laid_out(frame)
        if type not in (None, *range(1, count + 1)):
            raise InputError(f"The model's types are 1 to {count}, not {type}.")
        found = options_of(solver := self._under(data.rows, tables), self.theta)
        _refuse_unless_finite(found.probabilities, solver, self.theta)
        return data, found

    def _every_state(self) -> pd.DataFrame:
        model = self.model
        if needed := sorted({*model.covariates, *model.types.shares} - {*model.variables}):
            raise InputError(f"The model reads {', '.join(needed)}, so pass the rows as `frame`.")
        if math.prod(map(len, model.grids.values())) > MOST_LISTED:
            raise InputError("The model has too many states to list. Pass some as `frame`.")
        index = pd.MultiIndex.from_product(list(model.grids.values()), names=model.variables)
        frame = index.to_frame()
        return frame if index.nlevels > 1 else frame.set_axis(index.get_level_values(0))


def _refuse_outside_bounds(model: Model, params: Mapping[str, float]) -> None:
    """Other bounds only guide the search, but these two keep the model solvable."""
    for name, value in params.items():
        if not math.isfinite(value):
            raise InputError(f"The value of '{name}' is {value}.")
    for given in (x for x in (model.discount, model.shock_scale) if isinstance(x, str)):
        for name in model.labels(given):
            value = params[name]
            sound = value > 0
            if given == model.discount:
                sound = 0 <= value < 1 or (value == 1 and not model.stationary)
            if not sound:
                raise InputError(
                    f"The value {value:g} of '{name}' leaves the model with no solution."
                )


def _refuse_unless_finite(numbers: Any, solver: Solver, theta: np.ndarray) -> None:
    if not np.isfinite(numbers).all():
        refuse_unsolved(solver, theta)
        raise InputError(
            "The model has no finite solution at these parameters. Check that every utility is a "
            "number, and that every state keeps a choice."
        )
