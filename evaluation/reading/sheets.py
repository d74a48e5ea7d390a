"""Reads a workbook, and chooses among the tables of a file that holds several."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from evaluation.errors import InputError, shortlist, suggestion
from evaluation.labels import folded
from evaluation.reading import layout
from evaluation.reading.options import Reading

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_sheet(path: Path, how: Reading) -> pd.DataFrame:
    sheets = pd.read_excel(
        path,
        None,
        header=None,
        dtype=object,
        keep_default_na=False,
        na_values=[""],
        engine="calamine",
    )
    if how.sheet is not None:
        sheets = {how.sheet: sheets[chosen(dict.fromkeys(sheets, ()), how)]}
    starts, faults = {}, []
    for name, cells in sheets.items():
        try:
            top = cells[: layout.TOP_ROWS + (how.header_row or 0)].to_numpy().tolist()
            starts[name] = layout.header_row(top, how)
        except InputError as fault:
            faults.append(fault)
    if not starts:
        raise faults[0]
    name = chosen({x: map(str, sheets[x].iloc[at]) for x, at in starts.items()}, how)
    sheets[name].index += 1
    return layout.table_under(sheets[name], starts[name], how)


def chosen(headers: Mapping[str, Iterable[str]], how: Reading, kind: str = "sheet") -> str:
    """The table that is named, or the only one that has most of the wanted columns."""
    if how.sheet is not None:
        if how.sheet not in headers:
            raise InputError(f"It has no {kind} '{how.sheet}'. {suggestion(how.sheet, headers)}")
        return how.sheet
    wanted = set(map(folded, [*how.names, *how.ids]))
    matches = {name: len(wanted & set(map(folded, each))) for name, each in headers.items()}
    rivals = [name for name, count in matches.items() if 2 * count >= max(matches.values())]
    if len(rivals) > 1:
        listed = shortlist(rivals, 30)
        raise InputError(f"Several {kind}s hold tables ({listed}). Name one, with `sheet`.")
    if len(headers) > 1:
        how.notes.append(f"Of its {len(headers)} {kind}s, only '{rivals[0]}' is read.")
    return rivals[0]
