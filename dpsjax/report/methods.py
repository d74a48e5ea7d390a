"""What each kind of method shows of its own workings."""

from typing import Any

import pandas as pd

from dpsjax.report.figures import Picture
from dpsjax.report.groups import with_index
from dpsjax.report.tables import Table
from evaluation import Method


def workings(
    name: str, stem: str, method: Method, rows: pd.DataFrame, simulated: bool
) -> list[Table | Picture]:
    # By name, since importing a kind that the study does not use would cost seconds.
    shown = {"StratumEffects": _strata, "SchoolingEffects": _schooling}.get(type(method).__name__)
    return shown(name, stem, method, rows, simulated) if shown else []


def _strata(name: str, stem: str, method: Any, *_: Any) -> list[Table | Picture]:
    table = method.table
    net = table.assign(treated_less_cost=table["treated"] - table["cost"], treat=table["gain"] >= 0)
    bounds = "The bounds are on the shares whose outcome treatment raises and lowers."
    return [
        Table(
            f"{stem}_cells",
            f"{name}: outcomes in the reference",
            with_index(table.drop(columns=["cost", "gain"])),
            bounds * ("helped_at_most" in table),
            folded=True,
        ),
        Table(
            f"{stem}_cells_net",
            f"{name}: outcomes in the reference, less the cost",
            with_index(net[["treated_less_cost", "untreated", "gain", "treat"]]),
            folded=True,
        ),
    ]


def _schooling(name: str, stem: str, method: Any, *_: Any) -> list[Table | Picture]:
    fit = method.fitted
    note = " ".join([*fit.headlines(), *fit.warnings])
    title = f"{name}: estimates on the visible controls"
    return [Table(f"{stem}_estimates", title, fit.table().reset_index(), note, folded=True)]
