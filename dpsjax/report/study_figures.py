"""The figures of a study."""

import textwrap

import numpy as np
import pandas as pd

from dpsjax.report.figures import BLUE, ORANGE, Picture, new_axes, picture, plain
from evaluation.tree import Node, Tree, question_of

LONGEST_NAME, INCHES_A_LETTER = 28, 0.085


def _margin(names: list[str]) -> float:
    return 0.25 + INCHES_A_LETTER * max(map(len, names))


def welfare(ranking: pd.DataFrame, level: float, simulated: bool) -> Picture:
    names = [plain(name, LONGEST_NAME) for name in ranking["rule"]]
    height, at = 1.4 + 0.3 * len(names), np.arange(len(names))
    label = "Welfare for each person, beyond treating nobody"
    axes = new_axes(label, "", height=height, left=_margin(names))
    axes.axvline(0, color="lightgrey", zorder=0)
    kept, affordable = ranking["may_be_best"].to_numpy(), ranking["affordable"].to_numpy()
    for rows, colour, label in (
        (kept, BLUE, "may be the best"),
        (affordable & ~kept, "grey", "worse than the best"),
        (~affordable, "lightgrey", "over budget"),
    ):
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


def by_cost(welfare: pd.DataFrame, simulated: bool) -> Picture:
    """`welfare` has a row for each rule, and a column for each multiple of the cost."""
    axes = new_axes("Times the cost", "Welfare beyond treating nobody", left=0.85, right=1.7)
    axes.axvline(1, color="lightgrey")
    lines = axes.plot(welfare.T)
    for line in lines[10:]:  # the colours repeat
        line.set_linestyle("--")
    names = [plain(name, 20) for name in welfare.index]
    axes.legend(
        lines, names, frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1)
    )
    return picture("welfare_by_cost", "Each rule's welfare as the cost varies.", axes, simulated)


def tree(name: str, stem: str, rule: Tree, simulated: bool) -> Picture:
    axes = new_axes("", "", height=2.8, left=0.2)
    axes.set(xlim=(-1, 1), ylim=(-2.1, 0.2))
    axes.set_axis_off()

    def draw(node: Node, x: float, depth: int) -> None:
        if isinstance(node, bool):
            text, colour = ("Treat", "#bfe0f5") if node else ("Do not treat", "#eeeeee")
        else:
            # Never shortened: the picture is the rule.
            lines = textwrap.wrap(question_of(node), 36, break_on_hyphens=False)
            text, colour = "\n".join(map(plain, lines)), "white"
            for answer, side in ("yes", -1), ("no", 1):
                below = x + side / 2 ** (depth + 1)
                axes.plot([x, below], [-depth, -depth - 1], color="grey", lw=1)
                axes.text(
                    (x + below) / 2,
                    -depth - 0.5,
                    answer,
                    ha="center",
                    va="center",
                    backgroundcolor="white",
                )
                draw(node[answer], below, depth + 1)
        box = {"boxstyle": "round,pad=0.4", "facecolor": colour, "edgecolor": "grey"}
        axes.text(x, -depth, text, ha="center", va="center", bbox=box, fontsize="small")

    draw(rule.root, 0, 0)
    return picture(f"{stem}_diagram", f"{name}. A missing answer counts as no.", axes, simulated)
