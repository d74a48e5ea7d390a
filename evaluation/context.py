"""The people of one place, with the role of each column."""

import copy
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from evaluation import columns, labels, missing_codes, value_labels
from evaluation.arms import read_arms
from evaluation.errors import InputError, shortlist
from evaluation.roster import EARNERS, Roster

ARMS = {True: "treated", False: "control"}
MOST_PEOPLE = 20_000_000
AFFECTED = "may be affected by the treatment"


class Roles(NamedTuple):
    outcome: str | None
    treatment: str | Sequence[str] | None
    control_arm: Any
    dose: bool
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
    `frequency` counts identical people. `treatment` is a 0/1 column, several of them, a column of
    arms whose control is `control_arm`, or a `dose`. `arm` has each row's code, 0 for a control.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        *,
        outcome: str | None = None,
        treatment: str | Sequence[str] | None = None,
        control_arm: Any = None,
        dose: bool = False,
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
        if missing_codes.KEY not in frame.attrs and frame.columns.is_unique:  # not from a file
            frame = missing_codes.marked(frame, frame.columns)
        if frequency:
            frame = _repeated(frame, frequency, id)
        self.frame = frame = roster.coded_as(frame).joined(frame, id) if roster else frame.copy()
        strata, after = as_names(strata), dict.fromkeys(as_names(after_treatment), AFFECTED)
        after |= after_treatment if isinstance(after_treatment, dict) else {}
        after |= {EARNERS: "holds earnings"} if EARNERS in frame else {}
        self.roles = Roles(
            outcome, treatment, control_arm, dose, id, cluster, strata, weights, propensity, after
        )
        for name in after:
            columns.column(frame, name)
        unknown = np.full(len(frame), np.nan)
        self.weight = columns.weights(frame, weights)
        self.outcome = outcomes(frame, outcome, self.weight) if outcome else unknown
        arms = read_arms(frame, as_names(treatment), control_arm, dose)
        self.arm, self.arm_names, self.control_name, self.amounts = arms
        self.unit = columns.group_codes(frame, cluster) if cluster else np.arange(len(frame))
        self.stratum = columns.cell_codes(frame, strata)
        self.chance = np.ones(len(frame))  # that no method saw the row; 0 where one did
        self.propensity = self._known_propensity()
        self.by_chance: np.ndarray | None = None  # see `unequal_units`

    @property
    def treated(self) -> np.ndarray:
        return self.arm > 0

    @property
    def people(self) -> np.ndarray:
        """How many each row stands for, once those whom a method saw are left out."""
        return self.weight / np.where(self.chance > 0, self.chance, np.inf)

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
        return (
            self.roles.after_treatment
            | dict.fromkeys(as_names(self.roles.outcome), "is the outcome")
            | dict.fromkeys(as_names(self.roles.treatment), "is the treatment")
        )

    def refuse_withheld(self, names: Iterable[str], user: str) -> None:
        for name in set(names) & self.withheld.keys():
            raise InputError(
                f"{user} uses '{name}', which {self.withheld[name]}. "
                "Use only what was known before treatment."
            )

    def covariates(self) -> pd.DataFrame:
        """A copy of the rows as a rule may see them."""
        return self.frame.drop(columns=list(self.withheld)).copy()

    def labelled_by(self, codebook: value_labels.Codebook) -> Self:
        """With another table's labels for the covariates that have the same codes and none."""
        changed = copy.copy(self)
        changed.frame = codebook.lent_to(self.frame)
        return changed

    def recoded(self, codebook: value_labels.Codebook, needed: Sequence[str]) -> Self:
        """With its covariates in another table's codes."""
        covariates = {x: y for x, y in codebook.items() if x not in self.withheld}
        changed = copy.copy(self)
        changed.frame = value_labels.Codebook(covariates).recoded(self.frame, needed)
        return changed

    def refuse_unless_two_arms(self) -> None:
        """Rules and their contrasts need one treatment, which a person gets or does not."""
        if self.amounts is not None or len(self.arm_names) > 1:
            names = list(as_names(self.roles.treatment))
            values = _combinations(self.frame[names])
            raise InputError(
                f"The treatment '{_joined(names)}' has {len(values):,} values "
                f"({shortlist(values)}), and needs two. Keep two arms, or derive a 0/1 column."
            )

    def balanced(
        self, weight: np.ndarray, arm: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`weight` rescaled so that each arm of a stratum stands for all of the stratum's people.

        Also, by stratum and arm, whether any row has weight. `arm` replaces the rows' own. Under
        `by_chance`, an arm of a stratum stands only for itself.
        """
        arm = self.arm if arm is None else arm
        shape = self.stratum.max() + 1, arm.max() + 1
        cell = self.stratum * shape[1] + arm
        totals = np.bincount(cell, weight, shape[0] * shape[1])
        everyone = np.bincount(self.stratum, self.people)[self.stratum]
        if self.by_chance is not None:
            everyone = np.bincount(cell, self.people * self.by_chance)[cell]
        scaled = weight * everyone / np.where(totals > 0, totals, 1)[cell]
        return scaled, totals.reshape(shape) > 0

    def has_every_arm(self, weight: np.ndarray) -> np.ndarray:
        """For each row, whether every arm of its stratum has some weight."""
        totals = (
            np.bincount(self.stratum, weight * (self.arm == x)) for x in range(self.arm.max() + 1)
        )
        return np.logical_and.reduce([each > 0 for each in totals])[self.stratum]

    def inverse_propensity(self) -> np.ndarray | float:
        """Of each row's own arm. It is 1 where none is known, and `balanced` does the rest."""
        if self.by_chance is not None:
            return self.by_chance
        if self.propensity is None:
            return 1.0
        if self.amounts is not None or len(self.arm_names) > 1:
            raise InputError(
                "A propensity is the chance of one treatment against none. With several arms or a "
                "dose, leave it out, and name the strata in which the chances differ."
            )
        return 1 / np.where(self.treated, self.propensity, 1 - self.propensity)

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


class Experiment(Context):
    """A randomised trial. By default the propensity is the share treated in the row's stratum."""

    def __init__(
        self,
        frame: pd.DataFrame,
        *,
        outcome: str,
        treatment: str | Sequence[str],
        control_arm: Any = None,
        dose: bool = False,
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
            control_arm=control_arm,
            dose=dose,
            id=id,
            cluster=cluster,
            strata=strata,
            weights=weights,
            frequency=frequency,
            propensity=propensity,
            after_treatment=after_treatment,
            roster=roster,
        )
        if not as_names(treatment):
            raise InputError("Name the treatment's column.")
        for name in as_names(treatment):
            if self.frame[name].nunique() < 2:
                raise InputError(
                    f"The {ARMS[not self.treated.all()]} arm is empty: '{name}' is "
                    f"{value_labels.words(self.frame[name])[0]} in every row, and an experiment "
                    "needs two values."
                )
        # Noted now, since a part of the rows may rightly lose an arm of some stratum.
        self._one_armed = ~self.has_every_arm(np.ones(len(self.frame)))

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

    def refuse_unless_two_arms(self) -> None:
        super().refuse_unless_two_arms()
        if self.propensity is None and self._one_armed.any():
            strata = self.frame.loc[self._one_armed, list(self.roles.strata)]
            raise InputError(
                f"The propensity is outside (0, 1) in strata of '{_joined(self.roles.strata)}' "
                f"that hold only one arm: {shortlist(_combinations(strata))}. "
                "Merge them with others, or leave them out."
            )

    def arm_weights(self, stands_for: np.ndarray, kept: np.ndarray | float = 1) -> np.ndarray:
        """Weights under which each of two arms stands for everyone.

        `stands_for` is 0 for a row to leave out, and otherwise 1 or its inverse chance of having an
        outcome. A stratum that is left with one arm gets no weight, and the others stand for it by
        their chance of being `kept`.
        """
        self.refuse_unless_two_arms()
        weight = self.people * stands_for * self.inverse_propensity()
        for arm, name in ARMS.items():
            if not weight[self.treated == arm].any():
                raise InputError(
                    f"The {name} arm is empty, once rows are left out that have no outcome, have "
                    "no weight, or were seen by a method."
                )
        if self.propensity is not None and not self.has_every_arm(self.people)[weight > 0].all():
            return weight  # people were drawn one by one, so strata need not hold both arms
        balanced, matched = self.balanced(weight)[0], self.has_every_arm(weight)
        if not matched.any():
            raise InputError("No stratum has outcomes in both arms.")
        return balanced * matched / kept


def outcomes(frame: pd.DataFrame, name: str, weights: np.ndarray) -> np.ndarray:
    """Surveys often code a success as 1 and a failure as 2, which would turn every effect round."""
    missing_codes.refuse(columns.column(frame, name)[weights > 0])
    values = columns.numbers_with_gaps(missing_codes.with_doubts(frame, {name: None}), name)
    answers = value_labels.answers(frame[name])
    if answers is not None:
        return answers
    known = value_labels.of(frame[name])
    codes = labels.keys(pd.Series(np.unique(values[~np.isnan(values)]))) if known else ()
    if (
        known
        and known.categorical
        and not known.bare
        and len(codes) == 2
        and {*codes} != {"0", "1"}
    ):
        low, high = (known.words[code] for code in codes)
        raise InputError(
            f"The outcome '{name}' codes '{high}' above '{low}', and nothing says which is the "
            f"success. If it is '{high}', list the column under `numbers`. Otherwise derive the "
            f"outcome, as \"{name} == '{low}'\"."
        )
    return values


def _combinations(frame: pd.DataFrame) -> list[str]:
    words = (value_labels.words(values) for _, values in frame.drop_duplicates().items())
    return [_joined(each) for each in zip(*words, strict=True)]


def _joined(parts: Iterable[object]) -> str:
    return "/".join(map(str, parts))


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
