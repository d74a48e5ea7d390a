"""The people of one place, with the role of each column."""

import copy
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from evaluation import columns, labels
from evaluation.errors import InputError, shortlist
from evaluation.roster import EARNERS, Roster

ARMS = {True: "treated", False: "control"}
MOST_PEOPLE = 20_000_000
AFFECTED = "may be affected by the treatment"


class Roles(NamedTuple):
    outcome: str | None
    treatment: str | None
    id: str | None
    cluster: str | None
    strata: tuple[str, ...]
    weights: str | None
    propensity: str | float | None
    after_treatment: dict[str, str]  # each with the reason to withhold it


def as_names(given: str | Iterable[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(() if given is None else given)


class Context:
    """A place that need not have had an experiment: without `treatment`, nobody is treated.

    The keywords name columns; `propensity` may also be a number. Without `id`, the index stands in.
    `frequency` counts identical people.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        *,
        outcome: str | None = None,
        treatment: str | None = None,
        id: str | None = None,
        cluster: str | None = None,
        strata: str | Sequence[str] | None = None,
        weights: str | None = None,
        frequency: str | None = None,
        propensity: str | float | None = None,
        after_treatment: str | Iterable[str] = (),
        roster: Roster | None = None,
    ) -> None:
        if frame.empty:
            raise InputError("The table has no rows.")
        if id:
            columns.refuse_repeated_ids(frame, id)
        if frequency:
            frame = _repeated(frame, frequency, id)
        self.frame = frame = roster.joined(frame, id) if roster else frame.copy()
        strata, after = as_names(strata), dict.fromkeys(as_names(after_treatment), AFFECTED)
        after |= after_treatment if isinstance(after_treatment, dict) else {}
        after |= {EARNERS: "holds earnings"} if EARNERS in frame else {}
        self.roles = Roles(outcome, treatment, id, cluster, strata, weights, propensity, after)
        for name in after:
            columns.column(frame, name)
        unknown = np.full(len(frame), np.nan)
        self.outcome = columns.numbers_with_gaps(frame, outcome) if outcome else unknown
        self.treated = _arms(frame, treatment) if treatment else np.zeros(len(frame), dtype=bool)
        self.weight = columns.weights(frame, weights)
        self.unit = columns.group_codes(frame, cluster) if cluster else np.arange(len(frame))
        self.stratum = columns.cell_codes(frame, strata)

    @functools.cached_property
    def id_keys(self) -> np.ndarray:
        if self.roles.id:
            return labels.keys(self.frame[self.roles.id])
        index = self.frame.index
        return labels.keys(index if index.is_unique else pd.RangeIndex(len(index)))

    @functools.cached_property
    def unit_keys(self) -> np.ndarray:
        return labels.keys(self.frame[self.roles.cluster]) if self.roles.cluster else self.id_keys

    @property
    def withheld(self) -> dict[str, str]:
        """The columns that no rule may use, each with the reason."""
        roles = {self.roles.outcome: "is the outcome", self.roles.treatment: "is the treatment"}
        return self.roles.after_treatment | {name: reason for name, reason in roles.items() if name}

    def refuse_withheld(self, names: Iterable[str], user: str) -> None:
        for name in set(names) & self.withheld.keys():
            raise InputError(
                f"{user} uses '{name}', which {self.withheld[name]}. "
                "Use only what was known before treatment."
            )

    def covariates(self) -> pd.DataFrame:
        """A copy of the rows as a rule may see them."""
        return self.frame.drop(columns=list(self.withheld)).copy()


class Experiment(Context):
    """A randomised trial. By default the propensity is the share treated in the row's stratum."""

    def __init__(
        self,
        frame: pd.DataFrame,
        *,
        outcome: str,
        treatment: str,
        id: str | None = None,
        cluster: str | None = None,
        strata: str | Sequence[str] | None = None,
        weights: str | None = None,
        frequency: str | None = None,
        propensity: str | float | None = None,
        after_treatment: str | Iterable[str] = (),
        roster: Roster | None = None,
    ) -> None:
        super().__init__(
            frame,
            outcome=outcome,
            treatment=treatment,
            id=id,
            cluster=cluster,
            strata=strata,
            weights=weights,
            frequency=frequency,
            propensity=propensity,
            after_treatment=after_treatment,
            roster=roster,
        )
        self.chance = np.ones(len(self.frame))  # that no method saw the row; 0 where one did
        for arm, name in ARMS.items():
            if not (self.treated == arm).any():
                raise InputError(
                    f"The {name} arm is empty: '{treatment}' is {int(not arm)} in every row, "
                    "and an experiment needs two values."
                )
        self.propensity = self._known_propensity()
        if self.propensity is None:
            self._refuse_one_armed_strata()

    def with_chance(self, chance: np.ndarray) -> Self:
        changed = copy.copy(self)
        changed.chance = chance
        return changed

    def where(self, kept: np.ndarray) -> Self:
        """Some of the rows, and nothing of the others."""
        part = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray | pd.DataFrame):
                setattr(part, name, value[kept])
        return part

    def arm_weights(self, wanted: np.ndarray) -> np.ndarray:
        """Weights under which the wanted rows of each arm stand for everyone; 0 for the rest.

        Without a known propensity, a stratum that is left with one arm gets no weight.
        """
        used = wanted & (self.chance > 0) & (self.weight > 0)
        copies = used / np.where(used, self.chance, 1)
        propensity = self._share_treated(copies) if self.propensity is None else self.propensity
        used &= (propensity > 0) & (propensity < 1)
        of_arm = np.where(self.treated, propensity, 1 - propensity)
        weights = np.divide(self.weight * copies, of_arm, out=np.zeros(len(used)), where=used)
        for arm, name in ARMS.items():
            if not (wanted & (copies > 0))[self.treated == arm].any():
                raise InputError(
                    f"The {name} arm is empty, once rows are left out that have no outcome, have "
                    "no weight, or were seen by a method."
                )
        if not used.any():
            raise InputError("No stratum has outcomes in both arms.")
        return weights

    def _share_treated(self, copies: np.ndarray) -> np.ndarray:
        return columns.cell_means(self.stratum, self.treated, copies)[self.stratum]

    def _known_propensity(self) -> np.ndarray | None:
        given = self.roles.propensity
        if given is None:
            return None
        remedy = "Give the chance of being treated, strictly between 0 and 1."
        if not isinstance(given, str):
            if not 0 < given < 1:
                raise InputError(f"The propensity {given} is outside (0, 1). {remedy}")
            return np.full(len(self.frame), float(given))
        values = columns.numbers(self.frame, given)
        fault = f"The propensity '{given}' is outside (0, 1)"
        columns.refuse_rows(self.frame, (values <= 0) | (values >= 1), fault, remedy)
        return values

    def _refuse_one_armed_strata(self) -> None:
        one_armed = self._share_treated(np.ones(len(self.frame))) % 1 == 0
        if one_armed.any():
            strata = self.frame.loc[one_armed, list(self.roles.strata)].drop_duplicates()
            names = shortlist("/".join(map(str, row)) for row in strata.itertuples(index=False))
            raise InputError(
                f"The propensity is outside (0, 1) in strata of '{'/'.join(self.roles.strata)}' "
                f"that hold only one arm: {names}. Merge them with others, or leave them out."
            )


def _repeated(frame: pd.DataFrame, frequency: str, id: str | None) -> pd.DataFrame:
    """A row for each person, so that every design's errors hold as they are."""
    counts = columns.weights(frame, frequency)
    fault = f"The frequency '{frequency}' is no whole number"
    columns.refuse_rows(frame, counts % 1 > 0, fault, "Give sampling weights as `weights`.")
    if id or counts.sum() > MOST_PEOPLE:
        raise InputError(
            f"Rows with frequencies have no ids, and count at most {MOST_PEOPLE:,} people."
        )
    return frame.iloc[np.repeat(np.arange(len(frame)), counts.astype(int))]


def _arms(frame: pd.DataFrame, name: str) -> np.ndarray:
    values = columns.complete(frame, name).unique()
    if len(values) > 2:
        raise InputError(
            f"The treatment '{name}' has {len(values):,} values ({shortlist(values)}), and needs "
            "two: 0 and 1. Keep two arms, or derive a 0/1 column."
        )
    return columns.binary(frame, name) == 1
