"""Reads a table from a file of any format."""

import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from evaluation import labels, missing_codes, value_labels
from evaluation.context import as_names
from evaluation.errors import InputError
from evaluation.reading import layout
from evaluation.reading.delimited import read_delimited
from evaluation.reading.meanings import with_meanings, without
from evaluation.reading.options import Missing, Reading, ReadingWarning, refuse_large
from evaluation.reading.r_files import R_FILES, read_r
from evaluation.reading.sheets import WORKBOOKS, read_sheet
from evaluation.reading.stored import READERS, Stored
from evaluation.reading.totals import subtotals, summed_rows
from evaluation.reading.values import converted, narrowed

LONGEST_TIME = 9e12  # seconds that a count of microseconds can hold


def read_table(
    path: str | Path,
    *,
    names: Collection[str] = (),
    ids: Collection[str] = (),
    sheet: str | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    header_row: int | None = None,
    first_row: int | None = None,
    last_row: int | None = None,
    missing: Missing = (),
    dates: Mapping[str, str] | None = None,
    labels: Mapping[str, Mapping[Any, str]] | None = None,
    categories: Collection[str] = (),
    numbers: Collection[str] = (),
) -> pd.DataFrame:
    """Read CSV or TSV (also compressed), Stata, SPSS, SAS, R, Excel or Parquet, by its extension.

    `names` are the columns that you will use. A header that differs from one of them only in case
    or spacing takes that name, and no other column can get the file refused. Columns in `ids` are
    kept as written. The other keywords are the keys of a study file's `[data]`; see also `declare`.

    Rows are labelled as the file's own program numbers them. A `ReadingWarning` counts any that are
    left out, such as a total.
    """
    how = Reading(
        *(
            as_names(names),
            as_names(ids),
            (),
            sheet,
            decimal,
            encoding,
            header_row,
            first_row,
            last_row,
        ),
        *(missing, dates or {}, labels or {}, as_names(categories), as_names(numbers)),
    )
    frame = read(Path(path), how)
    for name in frame.attrs[missing_codes.KEY]:
        if name not in how.ids and not value_labels.are_categories(frame[name]):
            if name in how.names:
                missing_codes.refuse(frame[name])
            if not how.names:
                how.notes.append(str(missing_codes.reason(frame[name])))
    for note in how.notes:
        warnings.warn(f"{Path(path).name}: {note}", ReadingWarning, stacklevel=2)
    return frame


def read(path: Path, how: Reading, hints: Collection[str] = ()) -> pd.DataFrame:
    """What the user must be told is added to `how.notes`. `hints` are only further spellings."""
    suffix, wanted = path.suffix.lower(), [*how.names, *how.ids, *how.described, *hints]
    try:
        if suffix in READERS or suffix in R_FILES:
            stored = READERS.get(suffix, read_r)(path, how)
            frame, found = _of_stored(stored, _names(stored.frame.columns, wanted, how), how)
        else:
            workbook = suffix in WORKBOOKS
            cells, mark = (read_sheet(path, how), "") if workbook else read_delimited(path, how)
            cells.columns = pd.Index(_names(cells.columns, wanted, how))
            frame, found = _of_cells(cells, mark, how), {}
        return with_meanings(frame, how, found)
    except ImportError:
        raise
    except Exception as error:  # each format's library has errors of its own
        cause = str(getattr(error, "strerror", None) or error).strip().rstrip(".")
        if isinstance(error, MemoryError):
            cause = "It does not fit in memory. Keep fewer columns or rows"
        elif isinstance(error, UnicodeError) or "character set" in cause or "encoding (" in cause:
            cause = 'Its text is in another encoding. Give that, such as encoding = "cp1251"'
        raise InputError(
            f"Cannot read {path}: {cause}{'' if cause[-1:] == '?' else '.'}"
        ) from error


def _of_cells(cells: pd.DataFrame, mark: str, how: Reading) -> pd.DataFrame:
    frame = converted(cells, how, mark)
    for summing in subtotals, summed_rows:
        if how.last_row is None and len(totals := summing(frame)):
            how.left_out(totals, "a total or an average")
            frame = converted(cells := cells.drop(totals), how, mark)
    for name, values in frame.items():
        if values.dtype == "str" and how.uses(str(name)) and (count := (values == "NA").sum()):
            how.notes.append(
                f"Column '{name}' holds NA in {count:,} rows, which is read as a word like its "
                'others. If it is a gap, give missing = ["NA"].'
            )
    return layout.without_blank_rows(frame, how)


def _of_stored(stored: Stored, names: list[str], how: Reading) -> tuple[pd.DataFrame, Any]:
    refuse_large(*stored.frame.shape)
    for key in (x for x in ("header_row", "first_row", "last_row") if getattr(how, x) is not None):
        raise InputError(f"`{key}` is for text files and workbooks. Select rows with `where`.")
    columns, found = {}, {}
    for name, (own, values) in zip(names, stored.frame.items(), strict=True):
        found[name] = stored.labels.get(str(own), {})
        if own in stored.clocks and name not in how.numbers:
            zero, unit = stored.clocks[str(own)]
            seconds = without(values, how.missing_in(name), found.pop(name)).astype(float) * unit
            micro = (seconds.clip(-LONGEST_TIME, LONGEST_TIME) * 1e6).round().to_numpy()
            values = pd.Series(np.datetime64(zero, "us") + micro.astype("m8[us]"))
        elif name in how.dates and values.dtype.kind in "iuf":  # such as 20011231
            values = pd.Series(labels.keys(values), dtype="str")
        columns[name] = _widened(values, name in how.ids).array
    frame = pd.DataFrame(columns, pd.RangeIndex(1, len(stored.frame) + 1), copy=False)
    # Text that has labels is codes, whatever it looks like.
    as_codes = replace(how, ids=[*how.ids, *(name for name, words in found.items() if words)])
    return layout.without_blank_rows(converted(frame, as_codes, None), how), found


def _widened(values: pd.Series, is_id: bool) -> pd.Series:
    """Plain 64-bit columns. What single precision stored for 0.1 becomes 0.1 again."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        levels = pd.Series(labels.keys(values.cat.categories), dtype="str")
        answers = levels.str.casefold().isin(value_labels.YES_OR_NO).all()
        if not answers and (values.dtype.ordered or levels.map(labels.is_number).all()):
            return values
        return values.astype("str")
    if values.dtype.kind == "f":
        numbers = values.to_numpy(float, na_value=np.nan)
        if str(values.dtype).lower() != "float64":
            codes, distinct = pd.factorize(numbers.astype(np.float32), use_na_sentinel=False)
            with np.errstate(invalid="ignore"):
                fractions = numbers % 1 > 0
            numbers = np.where(fractions, distinct.astype(str).astype(float)[codes], numbers)
        values = pd.Series(numbers)
    return narrowed(values, is_id)


def _names(found: Iterable[Any], wanted: Collection[str], how: Reading) -> list[str]:
    """A wanted name replaces a header, if no other header or wanted name folds alike."""
    names = pd.Series(list(map(layout.as_text, found)), dtype=object)
    repeated = names.duplicated(keep=False)
    for name in filter(how.uses, names[repeated]):
        raise InputError(f"It has two columns named '{name}'.")
    for at in np.flatnonzero(repeated).tolist():
        names.iloc[at] += f" (column {at + 1})"
    unique = (
        x.set_axis(x.map(labels.folded))[lambda y: ~y.index.duplicated(keep=False)]
        for x in (names, pd.Series(sorted(set(wanted)), dtype=object))
    )
    spelling = dict(pd.concat(unique, axis=1, join="inner").to_numpy())
    return [spelling.get(name, name) for name in names]
