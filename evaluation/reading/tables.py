"""Reads a table from a file of any format."""

import functools
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from evaluation import value_labels
from evaluation.errors import InputError, suggestion
from evaluation.labels import folded
from evaluation.reading import layout
from evaluation.reading.delimited import read_delimited
from evaluation.reading.values import typed

MOST_ROWS, MOST_COLUMNS = 20_000_000, 50_000
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

Labels = dict[str, dict[float, str]]


def read_table(
    path: str | Path,
    *,
    names: Collection[str] = (),
    ids: Collection[str] = (),
    sheet: str | None = None,
    decimal: Literal[".", ","] | None = None,
) -> pd.DataFrame:
    """Read CSV or TSV (also compressed), Stata, SPSS, Excel or Parquet, by the file's extension.

    A header that differs from one of `names` only in case or spacing takes that name. Columns in
    `ids` keep every digit. Rows are labelled as the file's own program numbers them.
    """
    path, folded_ids = Path(path), set(map(folded, ids))
    if decimal not in (None, ".", ","):
        raise InputError(f"The decimal mark is a point or a comma, not '{decimal}'.")
    labels: Labels = {}
    likely, suffix, ordered = "", path.suffix.lower(), {}
    try:
        if suffix in WORKBOOKS:
            frame = _sheet(path, sheet, names)
        elif suffix in READERS:
            frame, labels = READERS[suffix](path)
            frame = frame.rename(columns=layout.as_text)
            ordered = {x: y for x, y in frame.dtypes.items() if getattr(y, "ordered", False)}
            frame = _widened(frame)
            frame.index = pd.RangeIndex(1, len(frame) + 1)
        else:
            frame, likely = read_delimited(path, lambda name: folded(name) in folded_ids)
        if frame.columns.has_duplicates:
            raise InputError(
                f"It has two columns named '{frame.columns[frame.columns.duplicated()][0]}'."
            )
        if len(frame) > MOST_ROWS or frame.shape[1] > MOST_COLUMNS:
            raise InputError(f"The limits are {MOST_ROWS:,} rows and {MOST_COLUMNS:,} columns.")
        frame = typed(frame, [x for x in frame.columns if folded(x) in folded_ids], decimal, likely)
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # each format's library has errors of its own
        cause = str(getattr(error, "strerror", None) or error).strip().rstrip(".")
        raise InputError(f"Cannot read {path}: {cause}{'.' * (not cause.endswith('?'))}") from None
    for name, dtype in ordered.items():  # words keep their order; numbers have their own
        if frame[name].dtype.kind == "O" and frame[name].dropna().isin(dtype.categories).all():
            frame[name] = frame[name].astype(dtype)
    frame = frame.dropna(how="all")
    if labels:
        codes = {
            name: {word: float(x) for x, word in each.items()} for name, each in labels.items()
        }
        frame.attrs[value_labels.KEY] = value_labels.ValueLabels(codes)
    return value_labels.renamed(frame, _spellings(frame.columns, [*names, *ids]))


def _spellings(found: Iterable[str], wanted: Collection[str]) -> dict[str, str]:
    """Only where one column and one wanted name fold alike."""
    columns, names = (pd.Series(sorted(set(each)), dtype=object) for each in (found, wanted))
    unique = (
        x.set_axis(x.map(folded))[lambda y: ~y.index.duplicated(keep=False)]
        for x in (columns, names)
    )
    return dict(pd.concat(unique, axis=1, join="inner").to_numpy())


def _sheet(path: Path, sheet: str | None, names: Collection[str]) -> pd.DataFrame:
    """Of several sheets, the one that has the most of the wanted columns."""
    sheets = pd.read_excel(
        path,
        None,
        header=None,
        dtype=object,
        keep_default_na=False,
        na_values=[""],
        engine="calamine",
    )
    if sheet is not None and sheet not in sheets:
        raise InputError(f"It has no sheet '{sheet}'. {suggestion(sheet, sheets)}")
    wanted, headers, faults = set(map(folded, names)), {}, []
    for name, cells in sheets.items():
        try:
            if sheet in (None, name):
                headers[name] = layout.header_row(cells[: layout.TOP_ROWS].to_numpy().tolist())
        except InputError as fault:
            faults.append(fault)
    if not headers:
        raise faults[0]
    matches = {
        name: len(wanted & {folded(str(cell)) for cell in sheets[name].iloc[at]})
        for name, at in headers.items()
    }
    best = [name for name, count in matches.items() if count == max(matches.values())]
    if len(best) > 1:
        raise InputError(f"Several sheets hold tables ({', '.join(best)}). Name one, with `sheet`.")
    cells, at = sheets[best[0]], headers[best[0]]
    cells.index += 1
    return layout.table_under(cells.iloc[at].tolist(), cells.iloc[at + 1 :])


def _labelled(reader: str, path: Path) -> tuple[pd.DataFrame, Labels]:
    """Codes stay codes, and every kind of missing value is a gap."""
    import pyreadstat

    frame, about = getattr(pyreadstat, reader)(str(path))
    labels = {
        name: {code: word for code, word in each.items() if not isinstance(code, str)}
        for name, each in about.variable_value_labels.items()
    }
    return frame, labels


def _parquet(path: Path) -> tuple[pd.DataFrame, Labels]:
    frame = pd.read_parquet(path)
    return frame.reset_index(drop=not any(frame.index.names)), {}


READERS: dict[str, Callable[[Path], tuple[pd.DataFrame, Labels]]] = {
    ".dta": functools.partial(_labelled, "read_dta"),
    ".sav": functools.partial(_labelled, "read_sav"),
    ".zsav": functools.partial(_labelled, "read_sav"),
    ".parquet": _parquet,
    ".pq": _parquet,
}


def _widened(frame: pd.DataFrame) -> pd.DataFrame:
    """Plain 64-bit columns. What single precision stored for 0.1 becomes 0.1 again."""

    def widened(values: pd.Series) -> pd.Series:
        if isinstance(values.dtype, pd.CategoricalDtype):
            return values.astype(object)
        if values.dtype.kind not in "biuf":
            return values
        if values.dtype.kind != "f" and not values.hasnans:
            return values.astype("int64")
        numbers = values.to_numpy(float, na_value=np.nan)
        with np.errstate(over="ignore"):
            single = numbers.astype(np.float32)
        if np.array_equal(single, numbers, equal_nan=True):
            codes, distinct = pd.factorize(single, use_na_sentinel=False)
            numbers = np.where(numbers % 1 > 0, distinct.astype(str).astype(float)[codes], numbers)
        return pd.Series(numbers, values.index)

    return pd.DataFrame({name: widened(values) for name, values in frame.items()})
