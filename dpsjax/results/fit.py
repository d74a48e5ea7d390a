"""An estimated model, and all that follows from it."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from dpsjax.files import strict_json, write_whole
from dpsjax.layout.people import read_people
from dpsjax.layout.sample import chosen_positions, read_sample, type_shares
from dpsjax.model.declaration import Model
from dpsjax.optimise.estimate import Estimate, Optimum
from dpsjax.optimise.inference import Flag
from dpsjax.results import storage
from dpsjax.results.counterfactual import Counterfactual, counterfactual
from dpsjax.results.data import Columns, Data
from dpsjax.results.first_stage import first_stage_in, joint, of_parameters
from dpsjax.results.intervals import covering_rivals
from dpsjax.results.solution import Solution
from dpsjax.results.specification import Specification
from dpsjax.solver.options import probability_slopes
from evaluation import columns
from evaluation.errors import InputError


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """An estimated model.

    Methods that take a `frame` use the estimation sample without one; a saved fit holds none.
    """

    specification: Specification
    declared: Model | None
    columns: Columns
    estimate: Estimate
    data: Data | None

    @staticmethod
    def of(parts: storage.Parts, data: Data | None = None) -> "Fit":
        return (parts[0].fit_class or Fit)(*parts, data)

    @property
    def model(self) -> Model:
        return self.declared or self.specification.without_data()

    @functools.cached_property
    def solution(self) -> Solution:
        """The model at the estimates."""
        return Solution(self.model, self.params, self.specification, self.columns, self.data)

    @property
    def quantities(self) -> pd.DataFrame:
        """The specification's own, each with its `estimate` and `std_error`.

        The 95% interval from `lower` to `upper` also covers close rival maxima and other priors.
        """
        found = {}
        for name, value in self.optima[0].quantities.items():
            error = self.estimate.quantity_errors.get(name)
            ends = self.interval(
                lambda x, name=name: x.optima[0].quantities.get(name, np.nan), error
            )
            found[name] = value, error, *(ends or (None, None))
        names = ["estimate", "std_error", "lower", "upper"]
        return pd.DataFrame(found.values(), list(found), names, dtype=float).rename_axis("quantity")

    @property
    def params(self) -> dict[str, float]:
        return dict(self.optima[0].params)

    @property
    def std_errors(self) -> dict[str, float | None]:
        """None for a parameter that is fixed, on a bound or unidentified, or if the fit failed."""
        errors = self.estimate.uncertainty.std_errors(np.eye(len(self.params)))
        flagged = {
            x for x, flag in self.flags.items() if flag == "fixed" or not self.optima[0].prior
        }
        return {
            name: float(error) if error > 0 and name not in flagged else None
            for name, error in zip(self.params, errors, strict=True)
        }

    @property
    def covariance(self) -> pd.DataFrame:
        known = np.array([np.nan if x is None else 1 for x in self.std_errors.values()])
        matrix = self.estimate.uncertainty.covariance * np.outer(known, known)
        return pd.DataFrame(matrix, list(self.params), list(self.params))

    @property
    def loglik(self) -> float:
        return self.optima[0].loglik

    @property
    def converged(self) -> bool:
        return self.optima[0].confirmed

    @property
    def optima(self) -> list[Optimum]:
        return self.estimate.optima

    @property
    def flags(self) -> dict[str, Flag]:
        return self.estimate.flags

    @property
    def warnings(self) -> list[str]:
        return self.estimate.warnings

    @property
    def critical_value(self) -> float:
        """For 95% intervals: Student's t where errors are clustered."""
        clusters = self.estimate.clusters if self.estimate.errors == "sandwich" else None
        return float(stdtrit(clusters - 1, 0.975) if clusters else ndtri(0.975))

    def at(self, optimum: Optimum) -> Self:
        """The fit that stands at another maximum. It is for values, and not for their errors."""
        uncertainty = of_parameters(self.estimate.uncertainty)
        return replace(
            self, estimate=replace(self.estimate, optima=[optimum], uncertainty=uncertainty)
        )

    def interval(
        self, measure: Callable[..., float], error: float | None
    ) -> tuple[float, float] | None:
        """The 95% interval of `measure(fit)`, which covers close rival maxima and other priors."""
        if error is None:
            return None
        margin = self.critical_value * error
        return covering_rivals(self.estimate, lambda x: measure(self.at(x)), margin)

    def std_errors_of(
        self,
        measure: Callable[[Self], Any],
        gradients: np.ndarray,
        frame: pd.DataFrame | None = None,
    ) -> np.ndarray:
        """Of the array `measure(fit)`, whose gradients by the parameters lie along a last axis.

        A first stage may also move it directly, so it is measured again on fits in which that
        differs a little. Their default rows are `frame`.
        """
        uncertainty = self.estimate.uncertainty
        if not (stage := first_stage_in(uncertainty)):
            return uncertainty.std_errors(gradients)
        base, *moved = (np.asarray(measure(each), float) for each in self._with_variants(frame))
        slopes = np.stack([(each - base) / stage.step for each in moved], axis=-1)
        return joint(uncertainty).std_errors(np.concatenate([gradients, slopes], axis=-1))

    def _with_variants(self, frame: pd.DataFrame | None) -> Iterator[Self]:
        """The fit on these rows, and then the same under each variant of its first stage."""
        stage, solution = first_stage_in(self.estimate.uncertainty), self.solution_for(frame)
        yield (here := replace(self.at(self.optima[0]), data=solution.data))
        for x in stage.solutions(solution) if stage else ():
            yield replace(here, specification=x.specification, declared=x.model, data=x.data)

    def table(self) -> pd.DataFrame:
        table = pd.DataFrame({"estimate": self.params, "std_error": self.std_errors}, dtype=float)
        table["note"] = [self.flags.get(name, "") for name in table.index]
        return table.rename_axis("parameter")

    def summary(self, warnings: Sequence[str] | None = None) -> str:
        table = self.table().to_string(float_format="{:.4g}".format, na_rep="", index_names=False)
        said = [f"Warning: {warning}" for warning in warnings or self.warnings]
        return "\n".join([*self.headlines(), "", table, "", *said]).rstrip()

    def headlines(self) -> list[str]:
        starts = sum(each.starts for each in self.optima)
        prior = self.optima[0].prior
        clusters = f" in {self.estimate.clusters:,} clusters" if self.estimate.clusters else ""
        name = (
            "Log-likelihood" if self.estimate.estimator == "likelihood" else "Pseudo-log-likelihood"
        )
        return [
            *(self._headline(name) for name in self.optima[0].quantities),
            f"Minimum distance {-2 * self.optima[0].objective:.3f}."
            if self.estimate.estimator == "minimum_distance"
            else f"{name} {self.loglik:.3f} on {self.estimate.people:,.0f} people{clusters}, "
            + (f"with a prior of scale {prior:g}." if prior else "with no prior."),
            f"{'Converged' if self.converged else 'NOT CONVERGED'}; {self.optima[0].starts} of "
            f"{starts} starts reached the best of {len(self.optima)} end points.",
        ]

    def _headline(self, quantity: str) -> str:
        value = self.optima[0].quantities[quantity]
        return f"{quantity} is {value:.4g} ({self._precision(quantity, '.4g')})."

    def _precision(self, quantity: str, form: str) -> str:
        _, error, lower, upper = self.quantities.T[quantity].tolist()
        if np.isnan(error):
            return "no standard error"
        return f"standard error {error:{form}}; 95% interval {lower:{form}} to {upper:{form}}"

    def __repr__(self) -> str:
        return self.summary()

    def predict(
        self,
        frame: pd.DataFrame | None = None,
        *,
        type: int | None = None,
        tables: Mapping[str, Any] | None = None,
        std_errors: bool = False,
    ) -> pd.DataFrame:
        """Each choice's probability in each row, given the person's earlier rows and any `type`.

        On request there is also a column `CHOICE_std_error` for each.
        """
        solution = self.solution_for(frame)
        found = solution.predict(type=type, tables=tables)
        if not std_errors:
            return found
        data = solution.laid_out(None)
        solver = data.rows.with_tables(tables or {})
        slopes = probability_slopes(solver, data.beliefs, self.theta, type)
        errors = self.std_errors_of(lambda x: x.predict(type=type, tables=tables), slopes, frame)
        both: dict[str, np.ndarray] = {}
        for choice, own in zip(self.model.choices, errors.T, strict=True):
            both |= {choice: found[choice].to_numpy(), f"{choice}_std_error": own}
        return pd.DataFrame(both, found.index)

    def type_probabilities(self, frame: pd.DataFrame | None = None) -> pd.DataFrame:
        """For each row, the chance of each type given all of that person's rows."""
        solution = self.solution_for(frame)
        if self.estimate.estimator != "minimum_distance":  # whose people have made no choices
            columns.column(solution.laid_out(None).history, self.columns.choice)
        return solution.type_probabilities()

    def state_probabilities(
        self, name: str, frame: pd.DataFrame | None = None, *, smoothed: bool = True
    ) -> pd.DataFrame:
        """For each row, the chance of each value of a hidden or missing state.

        They are given all of the person's rows; or unless `smoothed`, only the earlier ones.
        """
        return self.solution_for(frame).state_probabilities(name, smoothed=smoothed)

    def type_shares(self, frame: pd.DataFrame | None = None) -> pd.DataFrame:
        """Each type's share of the people, with its standard error."""
        shares, gradients = self._type_shares(frame)
        stage = first_stage_in(self.estimate.uncertainty)
        if stage and {*stage.columns} & self.model.share_columns:
            errors = self.std_errors_of(lambda x: x._type_shares(None)[0], gradients, frame)
        else:
            errors = self.estimate.uncertainty.std_errors(gradients)
        return pd.DataFrame({"share": shares, "std_error": errors}, self._types)

    def _type_shares(self, frame: pd.DataFrame | None) -> tuple[np.ndarray, np.ndarray]:
        """With their gradients."""
        frame = self.rows(frame)
        named = self.columns.present_in(frame)
        sample = read_sample(self.model, frame, None, named.person)
        weights = read_people(sample, frame, named.weights, named.frequency, None).history_weights
        shares = type_shares(self.model, sample, self.theta)
        weighted = shares * (weights / weights.sum())[:, None]
        others = np.eye(shares.shape[1])[None, :, 1:] - shares[:, None, 1:]
        slopes = np.einsum("hk,hkj,th->kjt", weighted, others, sample.share_terms)
        slopes = slopes.reshape(len(slopes), -1)
        gradients = np.pad(slopes, ((0, 0), (len(self.theta) - slopes.shape[1], 0)))
        return weighted.sum(axis=0), gradients

    def simulate(
        self,
        frame: pd.DataFrame | None = None,
        *,
        seed: int = 0,
        periods: int | None = 1,
        tables: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """As `dpsjax.simulate`, at the estimates, from each person's first row."""
        return self.solution_for(frame).simulate(seed=seed, periods=periods, tables=tables)

    def counterfactual(self, frame: pd.DataFrame | None = None, **changes: Any) -> Counterfactual:
        """What people would do from their first row on, exactly. With no changes, as they are.

        Change `params` (numbers, or functions of the estimates), `covariates`, `tables`, `utility`
        or `moves`. With no horizon, give `periods`. With `from_period`, earlier rows are only
        history. `std_errors=False` saves time.
        """
        found = self._counterfactual(frame, changes)
        if not (found.uncertainty and (stage := first_stage_in(found.uncertainty))):
            return found
        alone = changes | {"std_errors": False}
        base, *moved = (x._counterfactual(None, alone).parts for x in self._with_variants(frame))
        parts = {}
        for name, part in found.parts.items():
            slopes = [x[name][0].sub(base[name][0], fill_value=0) / stage.step for x in moved]
            block = np.column_stack([part, *(x.reindex(part.index) for x in slopes)])
            parts[name] = pd.DataFrame(block, part.index)
        return replace(found, parts=parts, uncertainty=joint(found.uncertainty))

    def _counterfactual(self, frame: pd.DataFrame | None, changes: Any) -> Counterfactual:
        data = self.solution_for(frame).laid_out(None)
        return counterfactual(data, self.params, self.estimate.uncertainty, **changes)

    def save(self, path: str | Path) -> None:
        write_whole(Path(path), strict_json(self.state()))

    @staticmethod
    def load(path: str | Path, model: Model | Specification | type | None = None) -> "Fit":
        """A fit of one of dpsjax's own models opens whole.

        To predict from a model of your own, pass it again, or its specification's class.
        """
        with storage.opened(Path(path)) as content:
            return Fit.from_state(content, model)

    def state(self) -> dict[str, Any]:
        """What `save` writes, as JSON values and arrays."""
        return storage.content_of((self.specification, self.declared, self.columns, self.estimate))

    @staticmethod
    def from_state(state: dict[str, Any], model: Any = None) -> "Fit":
        return Fit.of(storage.parts_of(state, model))

    @property
    def theta(self) -> np.ndarray:
        return np.array(list(self.params.values()))

    def rows(self, frame: pd.DataFrame | None = None) -> pd.DataFrame:
        """The rows, with any columns that a first stage adds."""
        return self.solution_for(frame).rows()

    def row_weights(self, frame: pd.DataFrame | None = None) -> np.ndarray:
        """Sampling weights times frequencies."""
        return self.columns.row_weights(self.rows() if frame is None else frame)

    def choices_made(self) -> np.ndarray:
        """In the estimation sample, as positions in the model's choices, or -2 where missing."""
        return chosen_positions(self.model, self.rows(), self.columns.choice, gaps=True)

    def solution_for(self, frame: pd.DataFrame | None) -> Solution:
        """The solution, with these as its default rows."""
        if frame is None and self.data is None:
            raise InputError("A saved fit holds no data, so pass the rows as `frame`.")
        return self.solution.on(frame)

    @property
    def _types(self) -> pd.Index:
        return pd.RangeIndex(1, self.model.types.count + 1, name="type")
