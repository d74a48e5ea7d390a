"""What each kind of method shows of its own workings."""

from typing import Any

import pandas as pd

from dpsjax.report.figures import Picture
from dpsjax.report.groups import with_index
from dpsjax.report.semiparametric_figures import figures
from dpsjax.report.tables import Table
from dpsjax.report.wages import wage_equation
from evaluation import Method


def workings(
    name: str, stem: str, method: Method, rows: pd.DataFrame, simulated: bool
) -> list[Table | Picture]:
    # By name, since importing a kind that the study does not use would cost seconds.
    kinds = {
        "AveragedMethods": _average,
        "StratumEffects": _strata,
        "ForestEffects": _forest,
        "SchoolingEffects": _schooling,
        "SemiparametricEffects": _semiparametric,
    }
    shown = kinds.get(type(method).__name__)
    return shown(name, stem, method, rows, simulated) if shown else []


def _average(name: str, stem: str, method: Any, *_: Any) -> list[Table | Picture]:
    table = method.weights.rename_axis("method").reset_index(name="weight")
    note = "Learned in the references alone, with each of their contexts in turn as the target."
    return [Table(f"{stem}_weights", f"{name}: the methods' weights", table, note)]


def _strata(name: str, stem: str, method: Any, *_: Any) -> list[Table | Picture]:
    table = method.public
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


def _forest(name: str, stem: str, method: Any, *_: Any) -> list[Table | Picture]:
    table = method.importances.sort_values(list(method.fits), ascending=False).reset_index()
    note = (
        "Each variable's share of the splits in the trees' first four levels, with weights of one "
        "over the depth squared. A column is a forest; net is that of the outcome less its cost."
    )
    return [Table(f"{stem}_importance", f"{name}: variable importance", table, note, folded=True)]


def _schooling(name: str, stem: str, method: Any, *_: Any) -> list[Table | Picture]:
    fit = method.fitted
    note = " ".join([*fit.headlines(), *fit.warnings])
    title = f"{name}: estimates on the visible controls"
    estimates = Table(f"{stem}_estimates", title, fit.table().reset_index(), note, folded=True)
    return [estimates, *wage_equation(fit.schooling.settings, f"{name}: ", f"{stem}_")]


def _semiparametric(
    name: str, stem: str, method: Any, rows: pd.DataFrame, simulated: bool
) -> list[Table | Picture]:
    widths = pd.DataFrame(
        {"regressor": method.seen.columns, "bandwidth": method.kernel.bandwidths_}
    )
    note = (
        f"Chosen by cross-validation on {len(method.seen):,} visible controls. The grant moves "
        f"{method.outside(rows).mean():.1%} of the target's children outside their data. Offers "
        "rise with age, so the method may read a grant as making a child younger, and overstate it."
    )
    return [
        Table(f"{stem}_bandwidths", f"{name}: bandwidths", widths, note),
        *figures(name, stem, method, rows, simulated),
        *wage_equation(method.settings, f"{name}: ", f"{stem}_"),
    ]
