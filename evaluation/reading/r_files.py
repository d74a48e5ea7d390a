"""Reads R's data frames."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evaluation.errors import InputError
from evaluation.reading.options import Reading
from evaluation.reading.sheets import chosen
from evaluation.reading.stored import DAY, Stored

R_FILES = (".rda", ".rdata", ".rds")
DAYS_IN = {"secs": 1 / DAY, "mins": 1 / 1440, "hours": 1 / 24, "days": 1, "weeks": 7}


class _Column(NamedTuple):
    values: Any
    labels: Mapping[Any, str] = {}
    seconds: float = 0  # in a unit, for dates


def read_r(path: Path, how: Reading) -> Stored:
    import rdata

    classes: Any = {**rdata.conversion.DEFAULT_CLASS_MAP, **CLASSES}
    with warnings.catch_warnings():  # of classes that it does not know, and reads as plain vectors
        warnings.simplefilter("ignore")
        found: Any = rdata.conversion.convert(
            rdata.parser.parse_file(path),
            constructor_dict=classes,
            default_encoding=how.encoding or "utf-8",
        )
    objects = found if isinstance(found, dict) else {path.stem: found}
    tables = {str(name): each for name, each in objects.items() if isinstance(each, Stored)}
    if not tables:
        raise InputError("It holds no data frame.")
    return tables[chosen({x: y.frame.columns for x, y in tables.items()}, how, "object")]


def _data_frame(columns: Mapping[str, Any], attributes: Mapping[str, Any]) -> Stored:
    given = {str(x): y if isinstance(y, _Column) else _Column(y) for x, y in columns.items()}
    frame = pd.DataFrame({name: _vector(each.values) for name, each in given.items()})
    names = np.asarray(attributes["row.names"])
    if names.dtype.kind == "U" and not np.char.isdigit(names).all():
        frame.insert(0, "row_names", names.tolist())
    return Stored(
        frame,
        {name: each.labels for name, each in given.items()},
        {name: ("1970-01-01", each.seconds) for name, each in given.items() if each.seconds},
    )


def _vector(values: Any) -> pd.Series:
    if isinstance(values, pd.Categorical | pd.Series):
        return pd.Series(values)
    if isinstance(values, Stored):
        values = values.frame.to_numpy()
    if isinstance(values, list | dict) or np.prod(np.shape(values)[1:]) > 1:  # of lists or rows
        return pd.Series([str(x) for x in getattr(values, "values", lambda: values)()], dtype="str")
    masked = np.ma.getmaskarray(values).ravel()
    column = pd.Series(np.asarray(values).ravel())
    nullable = {"i": "Int64", "b": "boolean", "O": "str"}.get(column.dtype.kind)
    return column.astype(nullable).mask(masked) if nullable else column  # type: ignore[call-overload]


def _labelled(values: Any, attributes: Mapping[str, Any]) -> _Column:
    """As haven keeps the columns of Stata and SPSS."""
    column, named = _vector(values), attributes.get("labels")
    gaps = column.isin(np.asarray(attributes.get("na_values", [])))
    if "na_range" in attributes:
        gaps |= column.between(*attributes["na_range"])
    if named is None or not hasattr(named, "coords"):
        return _Column(column.mask(gaps))
    pairs = zip(named.values.tolist(), named.coords[named.dims[0]].values.tolist(), strict=True)
    return _Column(column.mask(gaps), {code: word for code, word in pairs if pd.notna(code)})


def _long_integers(values: Any, _: Any) -> pd.Series:
    """bit64 keeps their bits in doubles, with the lowest number for a gap."""
    whole = np.asarray(values, dtype=np.float64).view(np.int64)
    return pd.Series(whole, dtype="Int64").mask(whole == np.iinfo(np.int64).min)


def _clock_time(values: Any, attributes: Mapping[str, Any]) -> Any:
    zone = str(np.ravel(attributes.get("tzone", [""]))[0]) or "UTC"
    stamps = pd.to_datetime(_vector(values), unit="s", utc=True, errors="coerce").dt.round("us")
    return stamps.dt.tz_convert(zone)


CLASSES = {
    "data.frame": _data_frame,
    "haven_labelled": _labelled,
    "integer64": _long_integers,
    "Date": lambda values, _: _Column(values, seconds=DAY),
    "POSIXct": _clock_time,
    "difftime": lambda values, about: _vector(values) * DAYS_IN[str(about["units"][0])],
}
