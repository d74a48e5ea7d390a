"""An estimated model, and all that follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, softmax, stdtrit

from dpsjax.counterfactual import Outlook, outlook
from dpsjax.engine.likelihood import Likelihood
from dpsjax.engine.model import Model
from dpsjax.engine.sample import read_sample, rows_apart
from dpsjax.estimation.estimate import Estimate, Optimum
from dpsjax.estimation.inference import Flag
from dpsjax.estimation.people import read_people, row_weights
from dpsjax.files import write_whole
from dpsjax.prediction import Forecast, prior_shares, simulate
from evaluation.errors import InputError


class Columns(NamedTuple):
    choice: str
    person: str | None
    cluster: str | None
    weights: str | None
    frequency: str | None
    moves: str = "check"


class Data(NamedTuple):
    frame: pd.DataFrame
    likelihood: Likelihood


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """Methods that take a `frame` use the estimation sample without one; a saved fit holds none."""

    declared: Model | None
    columns: Columns
    estimate: Estimate
    data: Data | None

    @property
    def model(self) -> Model:
        if self.declared is None:
            raise InputError(
                "A file holds no code, so give the model: Fit.load(path, model=model)."
            )
        return self.declared

    @property
    def params(self) -> dict[str, float]:
        return dict(self.optima[0].params)

    @property
    def std_errors(self) -> dict[str, float | None]:
        """None for a parameter that is fixed, on a bound or unidentified, or if the fit failed."""
        errors = self.estimate.uncertainty.std_errors(np.eye(len(self.params)))
        flagged = () if self.optima[0].prior else self.flags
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

    def table(self) -> pd.DataFrame:
        table = pd.DataFrame({"estimate": self.params, "std_error": self.std_errors}, dtype=float)
        table["note"] = [self.flags.get(name, "") for name in table.index]
        return table.rename_axis("parameter")

    def summary(self, warnings: Sequence[str] | None = None) -> str:
        table = self.table().to_string(float_format="{:.4g}".format, na_rep="", index_names=False)
        cautions = [f"Warning: {warning}" for warning in warnings or self.warnings]
        return "\n".join([*self.headlines(), "", table, "", *cautions]).rstrip()

    def headlines(self) -> list[str]:
        starts = sum(each.starts for each in self.optima)
        prior = self.optima[0].prior
        clusters = f" in {self.estimate.clusters:,} clusters" if self.estimate.clusters else ""
        name = (
            "Log-likelihood" if self.estimate.estimator == "likelihood" else "Pseudo-log-likelihood"
        )
        return [
            f"Minimum distance {-2 * self.optima[0].objective:.3f}."
            if self.estimate.estimator == "minimum_distance"
            else f"{name} {self.loglik:.3f} on {self.estimate.people:,.0f} people{clusters}, "
            + (f"with a prior of scale {prior:g}." if prior else "with no prior."),
            f"{'Converged' if self.converged else 'NOT CONVERGED'}; {self.optima[0].starts} of "
            f"{starts} starts reached the best of {len(self.optima)} end points.",
        ]

    def __repr__(self) -> str:
        return self.summary()

    def predict(
        self,
        frame: pd.DataFrame | None = None,
        *,
        tables: Mapping[str, Any] | None = None,
        std_errors: bool = False,
    ) -> pd.DataFrame:
        """Each choice's probability in each row; on request also `CHOICE_std_error`."""
        frame, likelihood = self.rows(frame)
        likelihood, found = likelihood.with_tables(tables or {}), {}
        for code, choice in enumerate(self.model.choices):
            forecast = Forecast(likelihood.choosing(code))
            found[choice] = forecast.by_row(self.theta)
            if std_errors:
                gradients = forecast.gradients_by_row(self.theta)
                found[f"{choice}_std_error"] = self.estimate.uncertainty.std_errors(gradients)
        return pd.DataFrame(found, frame.index)

    def type_probabilities(self, frame: pd.DataFrame | None = None) -> pd.DataFrame:
        """For each row, the chance of each type given all of that person's choices."""
        if frame is None:
            frame, likelihood = self._sample
        else:
            frame = self._given(frame)
            sample = read_sample(self.model, frame, self.columns.choice, self._person(frame))
            likelihood = Likelihood(self.model, sample, self.columns.moves == "score")
        posterior = softmax(likelihood.log_joint(self.theta), axis=1)
        return pd.DataFrame(posterior[likelihood.sample.history_of_row], frame.index, self._types)

    def type_shares(self, frame: pd.DataFrame | None = None) -> pd.DataFrame:
        """Each type's share of the people, with its standard error."""
        frame = self._given(frame)
        sample = read_sample(self.model, frame, None, self._person(frame))
        weights = read_people(sample, frame, *self._weight_columns(frame), None).history_weights
        shares = prior_shares(self.model, sample, self.theta)
        weighted = shares * (weights / weights.sum())[:, None]
        others = np.eye(shares.shape[1])[None, :, 1:] - shares[:, None, 1:]
        slopes = np.einsum("hk,hkj,th->kjt", weighted, others, sample.share_terms)
        slopes = slopes.reshape(len(slopes), -1)
        gradients = np.pad(slopes, ((0, 0), (len(self.theta) - slopes.shape[1], 0)))
        errors = self.estimate.uncertainty.std_errors(gradients)
        return pd.DataFrame({"share": weighted.sum(axis=0), "std_error": errors}, self._types)

    def simulate(
        self,
        frame: pd.DataFrame | None = None,
        *,
        seed: int = 0,
        periods: int | None = 1,
        tables: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """As `dpsjax.simulate`, at the estimates, from each person's first row."""
        first, choice = self._first_rows(frame), self.columns.choice
        return simulate(
            self.model, self.params, first, seed=seed, periods=periods, choice=choice, tables=tables
        )

    def counterfactual(self, frame: pd.DataFrame | None = None, **changes: Any) -> Outlook:
        """What people would do from their first row on, exactly. With no changes, as they are.

        Change `params` (numbers, or functions of the estimates), `covariates`, `tables`, `utility`
        or `moves`. With no horizon, give `periods`. `std_errors=False` saves time.
        """
        return outlook(self, self._first_rows(frame), **changes)

    def save(self, path: str | Path) -> None:
        from dpsjax import storage  # it knows every kind of fit, so it imports this module

        write_whole(Path(path), storage.as_json(self))

    @staticmethod
    def load(path: str | Path, model: Model | None = None) -> "Fit":
        """A schooling fit opens whole. To predict from a model of your own, pass it again."""
        from dpsjax import storage

        return storage.load(Path(path), model)

    @property
    def theta(self) -> np.ndarray:
        return np.array(list(self.params.values()))

    def rows(self, frame: pd.DataFrame | None) -> Data:
        """The rows, each as a history of its own, under the type shares of its person."""
        if frame is None and self.columns.person is None:
            return self._sample
        frame = self._given(frame)
        sample = read_sample(self.model, frame, None, self._person(frame))
        return Data(frame, Likelihood(self.model, rows_apart(sample)))

    def row_weights(self, frame: pd.DataFrame) -> np.ndarray:
        return np.multiply(*row_weights(frame, *self._weight_columns(frame)))

    def _weight_columns(self, frame: pd.DataFrame) -> tuple[str | None, str | None]:
        """New rows may come without the weights that the estimation sample had."""
        weights, frequency = self.columns.weights, self.columns.frequency
        return (weights if weights in frame else None), (frequency if frequency in frame else None)

    def _first_rows(self, frame: pd.DataFrame | None) -> pd.DataFrame:
        frame = self._given(frame)
        person = self._person(frame)
        return (
            frame.iloc[read_sample(self.model, frame, None, person).first_row] if person else frame
        )

    def _given(self, frame: pd.DataFrame | None) -> pd.DataFrame:
        return self._sample.frame if frame is None else frame

    def _person(self, frame: pd.DataFrame) -> str | None:
        return self.columns.person if self.columns.person in frame else None

    @property
    def _sample(self) -> Data:
        if self.data is None:
            raise InputError("A saved fit holds no data, so pass the rows as `frame`.")
        return self.data

    @property
    def _types(self) -> pd.Index:
        return pd.RangeIndex(1, self.model.types.count + 1, name="type")
