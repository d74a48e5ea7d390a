"""Figures 1 to 3 of the paper: where children stand, where a grant moves them, and the fit."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from dpsjax.report.figures import Picture, new_axes, picture

BINS, TRIMMED = 36, 0.005


def figures(
    name: str, stem: str, method: Any, rows: pd.DataFrame, simulated: bool
) -> Iterator[Picture]:
    offer, income, sex = method.seen.columns[:3]
    before, after = (each.dropna() for each in method.before_and_after(rows))
    both = pd.concat([before, after])
    edges = [
        np.histogram_bin_edges(both[x].quantile([TRIMMED, 1 - TRIMMED]), BINS)
        for x in (income, offer)
    ]

    def drawn(key: str, title: str, values: np.ndarray, label: str, colours: str) -> Picture:
        axes = new_axes("Other income", "Wage offer", left=0.8, right=1.0)
        mesh = axes.pcolormesh(*edges, values.T, cmap=colours, rasterized=True)
        axes.axhline(method.seen[offer].min(), color="grey", ls="--", lw=1)
        axes.set_ylim(edges[1][0], edges[1][-1])
        axes.figure.colorbar(mesh, cax=axes.inset_axes((1.02, 0, 0.03, 1)), label=label)
        return picture(f"{stem}_{key}", f"{name}: {title}", axes, simulated)

    line = "Below the dashed line, no visible control has so low an offer."
    for key, points, title in (
        ("offers", before, "the target's children, by wage offer and other income."),
        ("offers_with_grant", after, f"the same once the grant has moved them. {line}"),
    ):
        counts = np.histogram2d(points[income], points[offer], edges)[0]
        yield drawn(key, title, np.ma.masked_equal(counts, 0), "Children", "Blues")

    middles = np.meshgrid(*((each[1:] + each[:-1]) / 2 for each in edges), indexing="ij")
    typical = method.seen.apply(lambda x: x.median() if x.dtype.kind == "f" else x.mode().iloc[0])
    grid = pd.DataFrame({**typical, income: middles[0].ravel(), offer: middles[1].ravel()})
    shares = method.seen[sex].value_counts(normalize=True)
    fitted = sum(
        share * method.kernel.predict(grid.assign(**{sex: x})) for x, share in shares.items()
    )
    title = "the outcome without a grant, as fitted on the visible controls and averaged over sex."
    yield drawn("regression", title, np.reshape(fitted, (BINS, BINS)), "Fitted outcome", "viridis")
