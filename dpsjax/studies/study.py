"""A study file's target, references and cost."""

import functools
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dpsjax.studies.reading import Reader, words_in
from dpsjax.studies.row_numbers import ROW
from dpsjax.studies.schema import ContextSettings, StudyColumns, StudyFile
from evaluation import (
    Context,
    Cost,
    Experiment,
    Expression,
    InputError,
    columns,
    labels,
    value_labels,
)
from evaluation.context import AFFECTED, as_names


class Study(Reader[StudyFile]):
    """Each table is read when it is first needed."""

    def __init__(self, path: Path, seed: int | None = None) -> None:
        super().__init__(path, StudyFile)
        self.seed = self.file.seed if seed is None else seed
        self.cost = self.file.cost.cost() if self.file.cost else Cost()
        self.simulated = any(each.simulated for each in (self.file.target, *self.file.reference))
        self.named = self.columns_of(self.file.target)
        self.numbered = not self.named.id
        self.id: str = self.named.id or ROW
        self.named = self.named.model_copy(update={"id": self.id})
        if self.numbered:
            self.notes.append(
                f"The study names no `id`, so the target's people are numbered from 1, in '{ROW}'. "
                "Keep the file's rows in their order, or add a column of ids."
            )

    def columns_of(self, context: ContextSettings) -> StudyColumns:
        common, own = self.file.columns, context.columns
        after = {"after_treatment": (*common.after_treatment, *own.after_treatment)}
        named = common.model_copy(update=own.model_dump(exclude_unset=True) | after)
        # Siblings share their earners and their luck, so they are never parted.
        return named.model_copy(update={"cluster": named.cluster or named.household})

    def schooling_of(self, context: ContextSettings) -> dict[str, Any]:
        """A context's own keys replace the common ones; only `wage` is merged key by key."""
        merged = self.file.schooling | context.schooling
        wages = [each.get("wage") for each in (self.file.schooling, context.schooling)]
        if isinstance(wages[0], dict) and isinstance(wages[1], dict) and not _other_form(*wages):
            merged["wage"] = wages[0] | wages[1]
        return merged

    @functools.cached_property
    def target_rows(self) -> pd.DataFrame:
        named, numbered = self.named, ROW if self.numbered else None
        ids = [self.id, named.cluster, named.household]
        return self.data(self.file.target, ids, _groups(self.file.target, named), numbered)

    def target(self) -> Context:
        """For the methods. It need not have had an experiment, nor have an outcome yet."""
        frame, named = self.target_rows, self.named
        if _anyone_treated(frame, named):
            return self._context(Context, frame, self.file.target, named, optional=())
        # Columns that come with an experiment may be absent or blank, and all stay withheld.
        filled = frame.columns[frame.notna().any()]
        after = named.treatment, named.outcome, *named.after_treatment
        before = {
            "treatment": None,
            "outcome": named.outcome if named.outcome in filled else None,
            "strata": tuple(name for name in named.strata if name in filled),
            "after_treatment": tuple(filter(None, after)),
        }
        named = named.model_copy(update=before)
        return self._context(Context, frame, self.file.target, named, named.after_treatment)

    def experiment(self, withheld: Collection[str] | None = None) -> Experiment:
        """The target's. `withheld` are the columns that were kept from frozen rules."""
        after = (*self.named.after_treatment, *(withheld or ()))
        named = self.named.model_copy(update={"after_treatment": after})
        return self._context(Experiment, self.target_rows, self.file.target, named, withheld or ())

    @property
    def reference_settings(self) -> list[ContextSettings]:
        return self.file.reference

    def references(self) -> list[Experiment]:
        return [self._reference(each) for each in self.file.reference]

    def truth(self) -> pd.DataFrame | None:
        """Each target row's expected outcome, `untreated` and `treated`, in a simulation."""
        name = self.file.target.truth
        if name is None:
            return None
        table = self.table(name, [self.id])
        with self.naming(name):
            columns.refuse_repeated_ids(table, self.id)
            known = {arm: columns.numbers(table, arm) for arm in ("untreated", "treated")}
            rows = labels.keys(self.target_rows[self.id])
            found = pd.DataFrame(known, labels.keys(table[self.id])).reindex(rows)
            lacking = found["treated"].isna().to_numpy()
            columns.refuse_rows(self.target_rows, lacking, "It lacks the target's ids", "Add them.")
        return found

    def _reference(self, settings: ContextSettings) -> Experiment:
        named = self.columns_of(settings)
        frame = self.data(
            settings, [named.id, named.cluster, named.household], _groups(settings, named)
        )
        target = self.file.target
        if self.locate(settings.path).read_bytes() == self.locate(target.path).read_bytes():
            with self.naming(settings.path):
                shared = np.asarray(frame.index.isin(self.target_rows.index))
                remedy = (
                    "Methods would see the outcomes that judge them: part the two with `where`."
                )
                columns.refuse_rows(frame, shared, "The reference overlaps the target", remedy)
        return self.reference_from(frame, settings)

    def reference_from(self, frame: pd.DataFrame, settings: ContextSettings) -> Experiment:
        named = self.columns_of(settings)
        if settings.context:  # each was randomised on its own
            named = named.model_copy(update={"strata": (settings.context, *named.strata)})
        if named.id not in frame and not settings.columns.id:
            named = named.model_copy(update={"id": None})
        return self._context(Experiment, frame, settings, named, named.after_treatment)

    def _context(
        self,
        kind: Any,
        frame: pd.DataFrame,
        settings: ContextSettings,
        named: StudyColumns,
        optional: Collection[str],
    ) -> Any:
        if kind is Experiment and not (named.outcome and named.treatment):
            raise InputError(
                f"{self.path}, columns: an experiment needs `outcome` and `treatment`."
            )
        withheld, schooling = _withheld(named, settings.derive), self.schooling_of(settings)
        roster = None
        if settings is self.file.target or any(x.get("borrow") for x in self.file.methods.values()):
            roster = self.roster(schooling, named.household, named.id, withheld)
        if roster:  # its own columns may be listed in after_treatment
            optional = [*optional, *words_in(schooling["wage"])]
        with self.naming(settings.path):
            if settings.where and settings is self.file.target:
                _refuse_selection_on_outcomes(settings.where, named, settings.derive)
            frame = _with_context_means(frame, settings, withheld)
            after = {x: why for x, why in withheld.items() if x in frame or x not in optional}
            roles = named.model_dump(exclude={"household"}) | {"after_treatment": after}
            context = kind(frame, **roles, roster=roster)
            context.refuse_unless_two_arms()
            return context


def _anyone_treated(frame: pd.DataFrame, named: StudyColumns) -> bool:
    if named.treatment not in frame or not (known := frame[named.treatment].notna()).any():
        return False
    arms, control = frame[named.treatment][known], str(named.control_arm or 0)
    as_control = {value_labels.folded(control), *(["no"] if control == "0" else [])}
    words = map(value_labels.folded, set(value_labels.words(arms)))
    return set(labels.keys(arms)) != {control} and not as_control.issuperset(words)


def _groups(settings: ContextSettings, named: StudyColumns) -> tuple[str, ...]:
    return (*named.strata, *as_names(settings.context))


def _with_context_means(
    frame: pd.DataFrame, settings: ContextSettings, withheld: Mapping[str, str]
) -> pd.DataFrame:
    context = columns.cell_codes(frame, as_names(settings.context))
    for name in settings.context_means:
        if name in withheld:
            raise InputError(f"context_means uses '{name}', which {withheld[name]}.")
        values = pd.Series(columns.numbers_with_gaps(frame, name))
        frame = frame.assign(
            **{f"mean_{name}": values.groupby(context).transform("mean").to_numpy()}
        )
    return frame


def _other_form(common: Any, own: Any) -> bool:
    """One table of wages is about a roster, and the other about a column."""
    return "log_level" in own if "log_level" not in common else "roster" in own


def _withheld(named: StudyColumns, derive: Mapping[str, str]) -> dict[str, str]:
    """What is withheld cannot be reached by way of a derived column, in either direction."""
    found = {x: AFFECTED for x in (named.outcome, named.treatment, *named.after_treatment) if x}
    inputs = {name: set(Expression(text).names) - {name} for name, text in derive.items()}
    for name in reversed(inputs):
        if name in found and not inputs[name] & found.keys():
            reason = f"goes into '{name}' (say which of its inputs belong in after_treatment)"
            found |= dict.fromkeys(sorted(inputs[name]), reason)
    for name, sources in inputs.items():
        for source in sorted(sources & found.keys()):
            found.setdefault(name, f"is derived from '{source}'")
    return found


def _refuse_selection_on_outcomes(
    where: str, named: StudyColumns, derive: Mapping[str, str]
) -> None:
    """Selecting arms is sound, as when two of three are kept."""
    outcomes = _withheld(named.model_copy(update={"treatment": None}), derive)
    for name in set(Expression(where).names) & outcomes.keys():
        raise InputError(
            f"The target's `where` uses '{name}', which {outcomes[name]}. Selecting on it would "
            "bias every contrast. Rows with no outcome are left out and counted without it."
        )
