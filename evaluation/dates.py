"""Dates: from text that can be read only one way, and as days for arithmetic."""

import re

import numpy as np
import pandas as pd

from evaluation.errors import InputError

EPOCH, DAY = np.datetime64("1970-01-01"), np.timedelta64(1, "D")
EARLIEST, LATEST = -135_000, 190_000  # days: the years 1600 and 2490
FIRST_OLD_YEAR = 2040  # with two digits, 39 is 2039 and 40 is 1940
TIME = r"(?:,?[ T]\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?)?"
OFFSET = r"(:\d\d(?:\.\d+)?)(?:Z|[-+]\d\d:?\d\d)$"
ISO = rf"\d{{4}}[-/]\d{{1,2}}[-/]\d{{1,2}}{TIME}(?:Z|[-+]\d\d:?\d\d)?"
NAMED_MONTH = rf"\d{{1,2}}[- ]?[A-Za-z]{{3,9}}[- ]?\d{{4}}{TIME}"  # as Stata exports them
MONTH_FIRST = rf"[A-Za-z]{{3,9}} \d{{1,2}},? \d{{4}}{TIME}"
DAY_AND_MONTH = rf"\d{{1,2}}[-/.]\d{{1,2}}[-/.](?:\d\d){{1,2}}{TIME}"
ANY = re.compile(f"{ISO}|{NAMED_MONTH}|{MONTH_FIRST}|{DAY_AND_MONTH}")
REMEDY = 'Say how its dates are written, such as dates = {{ {name} = "%d/%m/%Y" }}.'


def are_dates(values: pd.Series) -> bool:
    """Also Python's own dates, which pandas keeps as objects."""
    if values.dtype == object:
        return pd.api.types.infer_dtype(values) in ("date", "datetime")
    return values.dtype.kind == "M"


def look_like_dates(text: pd.Series) -> bool:
    """`text` has no gaps."""
    first = len(text) and ANY.fullmatch(text.iloc[0])
    return bool(first and text.str.fullmatch(ANY.pattern).all())


def parsed(text: pd.Series, form: str | None = None) -> pd.Series | None:
    """None where day and month could be either way round, or the century is not given."""
    text = text.str.replace(OFFSET, r"\1", regex=True)  # the local clock gives the day
    if form:
        found = pd.to_datetime(text, format=form.removesuffix("%z"), errors="coerce", utc=True)
        for wrong in text[found.isna()][:1]:
            raise InputError(f"The date '{wrong}' is not written as {form}.")
        if "%y" in form:
            found = found.mask(found.dt.year >= FIRST_OLD_YEAR, found - pd.DateOffset(years=100))
        return found.dt.tz_localize(None)
    if not look_like_dates(text):
        return None
    forms = ["ISO8601"]
    if not text.str.fullmatch(ISO).all():
        text = text.str.replace(r"^(\d+)[-/. ]?([A-Za-z]+|\d+)[-/. ]?", r"\1/\2/", regex=True)
        text = text.str.replace(",", "")
        clocks = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
        starts = ("%d/%m/", "%m/%d/", "%d/%b/", "%d/%B/", "%b %d ", "%B %d ")
        forms = [f"{start}%Y{clock}" for start in starts for clock in clocks]
    readings: list[pd.Series] = []
    for each in forms:
        if pd.notna(pd.to_datetime(text.iloc[0], format=each, errors="coerce")):
            found = pd.to_datetime(text, format=each, errors="coerce", utc=True)
            if found.notna().all() and not any(map(found.equals, readings)):
                readings.append(found)
    return readings[0].dt.tz_localize(None) if len(readings) == 1 else None


def days(values: pd.Series) -> np.ndarray:
    """Since the start of 1970, by the local clock. A gap is NaN."""
    stamps = pd.to_datetime(values).dt.tz_localize(None)
    return (stamps.to_numpy() - EPOCH) / DAY


def written(day: float) -> str:
    return str(pd.Timestamp(round(day * 86_400), unit="s")).removesuffix(" 00:00:00")
