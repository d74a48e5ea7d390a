"""The figures of a schooling fit. Matplotlib's global state is never touched."""

import io
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

COLOURS = {"boys": "#0072b2", "girls": "#d55e00"}  # told apart by the colour-blind too


@dataclass(frozen=True)
class Picture:
    name: str  # of its files
    title: str
    png: bytes
    pdf: bytes


def _axes(x_label: str, y_label: str) -> Axes:
    # Fixed margins, since a layout engine doubles the time to draw.
    axes = Figure(figsize=(6.4, 3.8)).add_axes((0.11, 0.13, 0.86, 0.79))
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _picture(name: str, title: str, axes: Axes, simulated: bool) -> Picture:
    figure = axes.get_figure(root=True)
    assert figure is not None
    if simulated:
        axes.set_title("Simulated data", loc="right", fontsize="small", color="grey")
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=150)
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(name, title, png.getvalue(), pdf.getvalue())


def enrolment(table: pd.DataFrame, by: str, label: str, simulated: bool) -> Picture:
    axes = _axes(label, "Share enrolled")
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
    return _picture(f"fit_by_{by}", title, axes, simulated)


def effect_distribution(effects: np.ndarray, weights: np.ndarray, simulated: bool) -> Picture:
    axes = _axes("Predicted effect of the grant on enrolment", "Share of children at or below")
    shares = np.linspace(0, 1, 501)
    axes.plot(np.quantile(effects, shares, weights=weights, method="inverted_cdf"), shares, "k")
    axes.axvline(float(np.average(effects, weights=weights)), color="grey", ls="--", label="mean")
    axes.legend(frameon=False, loc="lower right")
    return _picture(
        "effects", "The distribution of predicted effects across children.", axes, simulated
    )
