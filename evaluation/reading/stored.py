"""Reads the formats that store types: Stata, SPSS, SAS and Parquet."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from evaluation.reading.options import Reading, refuse_large
from evaluation.reading.text import decoded
from evaluation.value_labels import KEY

DAY = 86_400

# By program: when its time begins, and the seconds in a unit of each display format.
CLOCKS: dict[str, tuple[str, dict[str, float]]] = {
    "dta": ("1960-01-01", {r"%-?t?d": DAY, r"%-?t[cC]": 0.001}),
    "sav": ("1582-10-14", {r"[AEJS]?DATE|YMDHMS|MOYR|QYR|WKYR": 1}),
    "sas": (
        "1960-01-01",
        {
            r"DATETIME|DATEAMPM|MDYAMPM|NLDATM|DT[A-Z]|[BE]8601D[TNZX]|IS8601D[TNZ]": 1,
            r"DATE|DDMMYY|MMDDYY|YYMM|MMYY|MONYY|YYQ|WEEKDAT|WORDDAT|NLDATE|([BE]|IS)8601DA": DAY,
        },
    ),
}


@dataclass
class Stored:
    """`clocks` give, for each column of dates that is still numbers, its zero and its seconds."""

    frame: pd.DataFrame
    labels: dict[str, Mapping[Any, str]] = field(default_factory=dict)
    clocks: dict[str, tuple[str, float]] = field(default_factory=dict)


def read_stata(path: Path, how: Reading) -> Stored:
    # One file may mix encodings. Latin-1 hands over each text's bytes, to be decoded on its own.
    def text(value: Any) -> Any:
        if how.encoding or not isinstance(value, str) or value.isascii():
            return value
        return decoded(value.encode("latin-1")).unicode_markup

    found = _statistical("dta", "dta", path, how.encoding or "latin1")
    frame = found.frame
    for name, values in frame.items():
        if values.dtype == "str" and not values.str.isascii().all():
            frame[name] = values.map({each: text(each) for each in values.unique()})
    return Stored(
        frame.rename(columns=text),
        {text(x): {k: text(v) for k, v in each.items()} for x, each in found.labels.items()},
        {text(name): clock for name, clock in found.clocks.items()},
    )


def _statistical(reader: str, program: str, path: Path, encoding: str | None) -> Stored:
    """Codes stay codes, and every kind of missing value is a gap."""
    import pyreadstat

    read = getattr(pyreadstat, f"read_{reader}")
    about = read(str(path), metadataonly=True, encoding=encoding)[1]
    refuse_large(about.number_rows or 0, about.number_columns)
    frame, about = read(str(path), encoding=encoding, disable_datetime_conversion=True)
    found, (zero, units) = Stored(frame), CLOCKS[program]
    for name, kind in about.readstat_variable_types.items():
        if kind != "string":
            frame[name] = pd.to_numeric(frame[name]).astype("f4" if kind == "float" else "f8")
            if kind.startswith("int") and not frame[name].hasnans:
                frame[name] = frame[name].astype("int64")
            display = about.original_variable_types.get(name) or ""
            for form in [x for x in units if re.match(x, display)][:1]:
                found.clocks[name] = zero, units[form]
        words = about.variable_value_labels.get(name, {})
        found.labels[name] = {
            x: y for x, y in words.items() if isinstance(x, str) == (kind == "string")
        }
    return found


def read_parquet(path: Path, how: Reading) -> Stored:
    if path.is_file():
        about = pyarrow.parquet.read_metadata(path)
        refuse_large(about.num_rows, about.num_columns)
    table = pyarrow.parquet.read_table(path)
    frame = table.to_pandas(types_mapper=_with_every_digit)
    frame = frame.reset_index(drop=not any(frame.index.names))
    for at, (name, values) in enumerate(frame.items()):
        if values.dtype == object and str(name) in table.column_names:
            frame.isetitem(at, _of_objects(values, table.schema.field(str(name)).type).array)
    # The labels of a table that was read here, and then saved by pandas.
    stored = json.loads((table.schema.metadata or {}).get(b"PANDAS_ATTRS", "{}")).get(KEY, {})
    frame.attrs = {}
    return Stored(frame, {name: words for name, (words, _) in stored.items()})


def _with_every_digit(kind: Any) -> Any:
    if pa.types.is_boolean(kind):
        return pd.BooleanDtype()
    if pa.types.is_integer(kind):
        return pd.UInt64Dtype() if pa.types.is_unsigned_integer(kind) else pd.Int64Dtype()
    return None


def _of_objects(values: pd.Series, kind: Any) -> pd.Series:
    if pa.types.is_date(kind):
        return pd.to_datetime(values)
    if pa.types.is_decimal(kind) and kind.scale > 0:
        return values.astype(float)
    if pa.types.is_decimal(kind) and np.abs(values.astype(float)).max() < 2**63:
        return pd.Series([None if x is None else int(x) for x in values], dtype="Int64")
    return values.map(str, na_action="ignore").astype("str")  # lists, times and the like


def _reader(reader: str, program: str) -> Callable[[Path, Reading], Stored]:
    return lambda path, how: _statistical(reader, program, path, how.encoding)


READERS: dict[str, Callable[[Path, Reading], Stored]] = {
    ".dta": read_stata,
    ".sav": _reader("sav", "sav"),
    ".zsav": _reader("sav", "sav"),
    ".sas7bdat": _reader("sas7bdat", "sas"),
    ".xpt": _reader("xport", "sas"),
    ".parquet": read_parquet,
    ".pq": read_parquet,
}
