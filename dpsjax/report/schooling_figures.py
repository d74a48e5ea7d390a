"""The figures of a schooling fit."""

import numpy as np
import pandas as pd

from dpsjax.report.figures import BLUE, ORANGE, MaxNLocator, Picture, new_axes, picture

COLOURS = {"boys": BLUE, "girls": ORANGE}


def enrolment(table: pd.DataFrame, by: str, label: str, simulated: bool) -> Picture:
    axes = new_axes(label, "Share enrolled")
    for sex, rows in table.groupby("sex"):
        colour, sizes = COLOURS[str(sex)], 8 + 110 * rows["children"] / table["children"].max()
        axes.scatter(
            rows[by],
            rows["observed"],
            sizes,
            colour,
            alpha=0.5,
            linewidths=0,
            label=f"{sex}, observed",
        )
        axes.plot(rows[by], rows["predicted"], color=colour, label=f"{sex}, model")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False, loc="lower left")
    title = f"Enrolment by {label.lower()}. A point's area grows with its number of children."
    return picture(f"fit_by_{by}", title, axes, simulated)


def effect_distribution(effects: np.ndarray, weights: np.ndarray, simulated: bool) -> Picture:
    axes = new_axes("Predicted effect of the grant on enrolment", "Share of children at or below")
    shares = np.linspace(0, 1, 501)
    axes.plot(np.quantile(effects, shares, weights=weights, method="inverted_cdf"), shares, "k")
    axes.axvline(float(np.average(effects, weights=weights)), color="grey", ls="--", label="mean")
    axes.legend(frameon=False, loc="lower right")
    return picture(
        "effects", "The distribution of predicted effects across children.", axes, simulated
    )
