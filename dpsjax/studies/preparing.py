"""Applies a study file's keys to a table: how to read it, `rename`, `derive` and `where`."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from dpsjax.studies.schema import DataSettings
from evaluation import Expression, InputError, columns, missing_codes, value_labels
from evaluation.context import as_names
from evaluation.reading.meanings import with_meanings
from evaluation.reading.options import Reading
from evaluation.reading.tables import read

FIXED_NAMES = ("age", "grade", "male", "pass_rate", "id", "treat", "treated", "untreated")
OF_THE_FILE = {"sheet", "decimal", "encoding", "header_row", "first_row", "last_row"}
OF_COLUMNS = {"missing", "dates", "labels", "categories", "numbers"}


def read_file(
    path: Path,
    settings: DataSettings,
    names: Collection[str],
    ids: Collection[str],
    strata: Collection[str],
    notes: list[str],
) -> pd.DataFrame:
    """Before `prepared`. Columns may be named as in the file, or as they will be renamed."""
    old = {new: name for name, new in settings.rename.items()}
    how = Reading(
        names=names,
        ids=[old.get(name, name) for name in ids],
        groups=[old.get(name, name) for name in strata],
        notes=notes,
        **settings.model_dump(include=OF_THE_FILE),
        **_of_columns(settings, derived=False),
    )
    return read(path, how, set(FIXED_NAMES) - {name.casefold() for name in names})


def declared(frame: pd.DataFrame, settings: DataSettings) -> pd.DataFrame:
    """In place of `read_file`, for a table that is already in memory."""
    return with_meanings(frame, Reading(**_of_columns(settings, derived=False)))


def prepared(frame: pd.DataFrame, settings: DataSettings, notes: list[str]) -> pd.DataFrame:
    frame = _renamed(frame, settings.rename)
    how = _of_columns(settings, derived=True)
    for name, text in settings.derive.items():
        expression = Expression(text)
        values = expression.on_table(frame)
        if undefined := (values.isna() & columns.known(frame, expression.names)).sum():
            notes.append(f"'{name}' is a gap in {undefined:,} rows where {text} has no value.")
        copied = text.strip() in frame and value_labels.answers(frame[text.strip()]) is None
        known = value_labels.of(frame[text.strip()]) if copied else None
        frame = value_labels.with_labels(frame.assign(**{name: values}), {name: known})
        own = {key: _part(given, {name: name}) for key, given in how.items()}
        frame = with_meanings(frame, Reading(**own), only=[name])
        frame = missing_codes.with_doubts(frame, {name: None})  # its inputs were checked
    return filtered(frame, as_names(settings.where or None), notes)


def filtered(frame: pd.DataFrame, conditions: Iterable[str], notes: list[str]) -> pd.DataFrame:
    """The rows that meet all of them."""
    for where in conditions:
        answer = Expression(where).on_table(frame)
        kept, gaps = answer.fillna(0) != 0, answer.isna().sum()
        if not kept.any():
            raise InputError(f'No row meets where = "{where}".')
        if not kept.all():
            unknown = f", {gaps:,} of them because of a gap in it" if gaps else ""
            count = f"{(~kept).sum():,} of {len(frame):,}"
            notes.append(f'where = "{where}" leaves out {count} rows{unknown}.')
        frame = frame[kept]
    return frame


def _of_columns(settings: DataSettings, derived: bool) -> dict[str, Any]:
    """The keys that describe the derived columns, or else those in the file, by its names."""
    given = settings.model_dump(include=OF_COLUMNS)
    everywhere = {} if isinstance(given["missing"], dict) else {"missing": given.pop("missing")}
    old = {new: name for name, new in settings.rename.items()}
    # A column that is derived from itself is first read, and its keys speak of the file.
    new = {x for x, text in settings.derive.items() if x not in Expression(text).names}
    names = {x for each in given.values() for x in each if (x in new) == derived}
    spelled = {name: name if derived else old.get(name, name) for name in names}
    return {key: _part(each, spelled) for key, each in given.items()} | (
        {} if derived else everywhere
    )


def _part(given: Any, spelled: dict[str, str]) -> Any:
    if isinstance(given, dict):
        return {spelled[name]: each for name, each in given.items() if name in spelled}
    return [spelled[name] for name in given if name in spelled]


def _renamed(frame: pd.DataFrame, names: dict[str, str]) -> pd.DataFrame:
    """Labels and doubts go with their columns."""
    for name in names:
        columns.column(frame, name)
    frame = frame.rename(columns=names)
    for key in frame.attrs.keys() & {value_labels.KEY, missing_codes.KEY}:
        stored = frame.attrs[key]
        frame.attrs[key] = type(stored)({names.get(x, x): each for x, each in stored.items()})
    return frame
