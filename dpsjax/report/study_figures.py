"""The figures of a study."""

import numpy as np
import pandas as pd

from dpsjax.report.figures import BLUE, ORANGE, Picture, new_axes, picture, plain

LONGEST_NAME, INCHES_A_LETTER = 28, 0.085


def _margin(names: list[str]) -> float:
    return 0.25 + INCHES_A_LETTER * max(map(len, names))


def welfare(ranking: pd.DataFrame, level: float, simulated: bool) -> Picture:
    names = [plain(name, LONGEST_NAME) for name in ranking["rule"]]
    height, at = 1.4 + 0.3 * len(names), np.arange(len(names))
    label = "Welfare for each person, beyond treating nobody"
    axes = new_axes(label, "", height=height, left=_margin(names))
    axes.axvline(0, color="lightgrey", zorder=0)
    for kept, colour, label in (
        (True, BLUE, "may be the best"),
        (False, "grey", "worse than the best"),
    ):
        rows = (ranking["may_be_best"] == kept).to_numpy()
        if rows.any():
            axes.hlines(at[rows], ranking["lower"][rows], ranking["upper"][rows], colour)
            axes.plot(ranking["welfare"][rows], at[rows], "o", color=colour, label=label)
    if "true_welfare" in ranking:
        axes.plot(ranking["true_welfare"], at, "x", color=ORANGE, label="truth")
    axes.set_yticks(at, names)
    axes.set_ylim(len(names) - 0.5, -1.7)
    axes.legend(frameon=False, loc="upper left", ncols=3, fontsize="small", borderaxespad=0)
    title = (
        f"Each rule's welfare with its {100 * level:g}% interval. Rules that treat the same people "
        "share their noise, so two can differ clearly although their intervals overlap."
    )
    return picture("welfare", title, axes, simulated)


def treatment_rates(rates: pd.DataFrame, by: str, simulated: bool) -> Picture:
    """`rates` has a column for each rule, and an index of (group, value of `by`)."""
    names = [plain(name, LONGEST_NAME) for name in rates.columns]
    axes = new_axes(by, "", height=1.3 + 0.3 * len(names), left=_margin(names))
    axes.pcolormesh(rates.T, cmap="Blues", vmin=-0.08, vmax=1.1, edgecolors="white", lw=0.5)
    groups, values = (rates.index.get_level_values(level) for level in (0, 1))
    for start in np.flatnonzero(~groups.duplicated()).tolist():
        axes.text(start + 0.2, -0.2, plain(groups[start], LONGEST_NAME), fontsize="small")
        axes.axvline(start, color="white", lw=5)
    shown = np.arange(0, len(rates), -(-len(rates) // 24))
    axes.set_xticks(
        shown + 0.5, [plain(values[at], 6) for at in shown.tolist()], fontsize="x-small"
    )
    axes.set_yticks(np.arange(len(names)) + 0.5, names)
    axes.set_ylim(len(names), -0.9)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    title = "The share that each rule treats, from nobody (palest) to everyone (darkest)."
    return picture("treatment_rates", title, axes, simulated)
