"""The rows of an experiment that a regression uses, weighted to give the average effect."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import pandas as pd

from evaluation import Context, InputError
from reduced_form.fixed_effects import lies_within

Errors = Literal["hc1", "hc2", "cr1", "cr2"]
Weighting = Literal["people", "precision"]


class Sample:
    """`terms` has a column for each arm or dose. Codes count from 0 among the rows that are `used`.

    Fixed effects alone would count each stratum by the precision of its own estimate. With
    `weighting="people"` every stratum is given the same shares of the arms, so it counts by size.
    """

    def __init__(
        self,
        context: Context,
        wanted: np.ndarray,
        errors: Errors | None = None,
        weighting: Weighting = "people",
    ) -> None:
        clustered = bool(context.roles.cluster)
        allowed: tuple[Errors, ...] = ("cr2", "cr1") if clustered else ("hc2", "hc1")
        if errors not in (None, *allowed):
            without = "With" if clustered else "Without"
            raise InputError(f"{without} clusters, errors is {' or '.join(allowed)}, not {errors}.")
        if weighting not in ("people", "precision"):
            raise InputError(f"weighting is people or precision, not {weighting}.")
        self.context, self.errors, self.weighting = context, errors or allowed[0], weighting
        used = wanted & (context.people > 0)
        by_chance = context.by_chance is not None
        self._drawn_freely = by_chance and not context.has_every_arm(context.people)[used].all()
        if by_chance and not self._drawn_freely:  # no fixed effect would silence its other arm
            used &= context.has_every_arm(used * 1.0)
        self.used = used
        if not used.any():
            raise InputError(f"No row has an outcome in '{context.roles.outcome}'.")
        self.names, self.arm = context.arm_names, context.arm[used]
        self.stratum, self.unit = (
            pd.factorize(codes[used], sort=True)[0] for codes in (context.stratum, context.unit)
        )
        self.clusters = int(self.unit.max()) + 1 if clustered else None
        if context.amounts is None:
            self.terms = (self.arm[:, None] == np.arange(1, len(self.names) + 1)) * 1.0
        else:
            self.terms = context.amounts[used]

        self.weight, self._present = self._weights(None)
        if by_chance:  # without their fixed effects, strata made of whole units are the units
            if lies_within(self.unit, self.stratum).all():
                self.unit = self.stratum
            self.stratum = np.zeros_like(self.stratum)

    def where(self, kept: np.ndarray) -> "Sample":
        wanted = self.used.copy()
        wanted[wanted] = kept
        return Sample(self.context, wanted, self.errors, self.weighting)

    def comparable(self, at: int) -> np.ndarray:
        """The rows whose stratum holds both the control arm and that of `names[at]`."""
        if self.context.amounts is not None:
            return np.ones(len(self.arm), dtype=bool)
        return self._present[:, 0] & self._present[:, at + 1]

    def comparisons(self) -> Iterator[tuple[list[int], np.ndarray, np.ndarray]]:
        """The terms that one regression estimates, the rows that speak of them, and its weights."""
        if (amounts := self.context.amounts) is not None:
            for at, term in enumerate(amounts.T):  # each factor's rate varies in its own way
                weight = self.weight if self.is_dose(at) else self._weights(term.astype(int))[0]
                yield [at], self.comparable(at), weight
            return
        groups: dict[bytes, list[int]] = {}
        for at in range(len(self.names)):
            groups.setdefault(self.comparable(at).tobytes(), []).append(at)
        for arms in groups.values():
            yield arms, self.comparable(arms[0]), self.weight

    def is_dose(self, at: int) -> bool:
        amounts = self.context.amounts
        return amounts is not None and not np.isin(amounts[:, at], (0, 1)).all()

    def refuse_lone_units(self) -> None:
        """One unit's noise cannot be told from the treatment's effect."""
        noun = "cluster" if self.clusters else "row"
        if self.clusters and self.clusters < 3:
            raise InputError(f"Clustered errors need at least 3 clusters, not {self.clusters}.")
        for at, (name, term) in enumerate(zip(self.names, self.terms.T, strict=True)):
            rows = self.comparable(at)
            others = self.arm == 0 if self.context.amounts is None else term == 0
            if not (np.ptp(term) and (others.any() or self.is_dose(at))):
                raise InputError(
                    f"An arm is empty: among the rows with an outcome, '{name}' is not seen beside "
                    "the control arm."
                )
            if not rows.any():
                raise InputError(
                    f"The treatment does not vary apart from the strata: none holds both '{name}' "
                    "and the control arm. Several columns of strata are crossed into cells. If "
                    "whole groups were treated, they are the clusters."
                )
            if self.is_dose(at):
                continue
            for side, members in (f"'{name}'", term != 0), ("The control arm", others):
                if np.ptp(self.unit[rows & members]) == 0:
                    raise InputError(
                        f"{side} has only one {noun} to be compared, and a standard error needs "
                        f"at least two: that {noun}'s own noise cannot be told from the effect."
                    )

    def _weights(self, factor: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """For the arms or a 0/1 `factor`; also, by row and arm, whether its stratum has that."""
        context, used = self.context, self.used
        arm = (context.arm if factor is None else factor)[used]
        weight = context.people * used * context.inverse_propensity()
        balanced, present = context.balanced(weight, factor)
        if context.by_chance is not None:
            balanced, present = weight if self._drawn_freely else balanced, np.ones_like(present)
        weight, present = context.people[used], present[context.stratum[used]]
        mixed = present.sum(axis=1) > 1
        has_arms = context.amounts is None or factor is not None
        if self.weighting == "people" and has_arms and mixed.any():
            # Strata with one arm keep their weight: in a panel they give the waves' effects.
            shares = np.bincount(arm, weight * mixed) / weight[mixed].sum()
            weight = np.where(mixed, balanced[used] * shares[arm], weight)
        return weight / weight.mean(), present
