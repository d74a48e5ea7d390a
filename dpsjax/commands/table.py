"""A table that is named on the command line, with options in place of a study file's keys."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from dpsjax.settings import plain_errors
from dpsjax.studies.preparing import read_file
from dpsjax.studies.schema import DataSettings
from evaluation import InputError
from evaluation.context import as_names
from evaluation.reading.options import EVERY_COLUMN


class Table:
    """`names` are the columns that the command may use."""

    def __init__(
        self,
        path: Path,
        options: Mapping[str, Any],
        names: Collection[str],
        roles: Mapping[str, Any],
    ) -> None:
        self.inputs, self.notes = [path], list[str]()
        settings = with_options(DataSettings(path=str(path)), options)
        ids, strata = as_names(roles.get("cluster")), as_names(roles.get("strata"))
        self.frame: pd.DataFrame = read_file(path, settings, names, ids, strata, self.notes)


def with_options(settings: DataSettings, options: Mapping[str, Any]) -> DataSettings:
    given = {key: value for key, value in options.items() if value not in (None, [])}
    if "missing" in given:
        given["missing"] = _missing(given["missing"])
    if "dates" in given:
        if not all("=" in each for each in given["dates"]):
            raise InputError("--dates takes a column and its form, as in born=%d/%m/%Y.")
        given["dates"] = dict(each.split("=", 1) for each in given["dates"])
    with plain_errors("The options"):
        return DataSettings(**settings.model_dump() | given)


def _missing(options: list[str]) -> dict[str, list[str]]:
    """Each is `-99,-98` for all columns, or `income=-99,-98` for one."""
    found: dict[str, list[str]] = {}
    for option in options:
        name, _, values = option.rpartition("=")
        codes = [code.strip() for code in values.split(",") if code.strip()]
        found.setdefault(name or EVERY_COLUMN, []).extend(codes)
    return found
