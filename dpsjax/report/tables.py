"""A table as CSV, as LaTeX, and as cells for a page. A user's text stays text in each."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dpsjax.files import spreadsheet_csv

LATEX = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, these would be read as arguments of the last row's \\.
        "[": "{[}",
        "*": "{*}",
        "\n": " ",
        "\r": " ",
    }
)


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    frame: pd.DataFrame
    note: str = ""
    folded: bool = False  # on the page, until it is clicked

    @property
    def header(self) -> list[str]:
        """Plain words are tidied. Anything else is a user's, and is shown as it is."""
        names = map(str, self.frame.columns)
        return [
            x.replace("_", " ").capitalize() if re.fullmatch("[a-z_]+", x) else x for x in names
        ]

    @property
    def numeric(self) -> list[bool]:
        return [dtype.kind in "iuf" for dtype in self.frame.dtypes]

    @property
    def cells(self) -> list[list[str]]:
        names = [str(name) for name in self.frame.columns]
        return [list(map(_shown, names, row)) for row in self.frame.itertuples(index=False)]

    def csv(self) -> str:
        return spreadsheet_csv(self.frame)

    def latex(self) -> str:
        def cell(text: str, numeric: bool) -> str:
            return f"${text.replace(',', '{,}')}$" if numeric and text else text.translate(LATEX)

        header = " & ".join(name.translate(LATEX) for name in self.header)
        rows = [" & ".join(map(cell, row, self.numeric)) + r" \\" for row in self.cells]
        alignment = "".join("r" if numeric else "l" for numeric in self.numeric)
        title = " ".join(self.title.split())  # a line break would end the comment
        top = [f"% {title}", rf"\begin{{tabular}}{{{alignment}}}", r"\hline", header + r" \\"]
        return "\n".join([*top, r"\hline", *rows, r"\hline", r"\end{tabular}", ""])


def _shown(column: str, value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.2f}" if column.startswith("log_") else number(value)


def number(value: float) -> str:
    if not np.isfinite(value):
        return ""
    if abs(value) >= 1000:
        return f"{value:,.2f}"
    if value == 0 or abs(value) >= 0.001:
        return f"{value:.4f}"
    return np.format_float_positional(value, precision=2, fractional=False, unique=False)
