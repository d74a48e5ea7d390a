"""The path and the cross-validation curve of a lasso, ridge or subset fit."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from evaluation import InputError

NAMED = 8


def plot_path(fit: Any, axes: Axes | None = None) -> Axes:
    """Each coefficient along the search. The first to enter are named."""
    axes = _prepared(fit, "path_", axes, "Coefficient")
    names = getattr(fit, "feature_names_in_", [f"x{at}" for at in range(fit.n_features_in_)])
    present = fit.path_ != 0
    entered = [
        at for at in np.argsort(present.argmax(axis=0), kind="stable") if present[:, at].any()
    ]
    axes.plot(fit.grid_, fit.path_[:, entered[NAMED:]], color="lightgrey", lw=0.7)
    lines = axes.plot(fit.grid_, fit.path_[:, entered[:NAMED]])
    legend = axes.legend(
        lines, [names[at] for at in entered[:NAMED]], frameon=False, fontsize="small"
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return axes


def plot_cross_validation(fit: Any, axes: Axes | None = None) -> Axes:
    """The held-out squared error, in a band of one standard error."""
    axes = _prepared(fit, "cv_error_", axes, "Cross-validated squared error")
    band = fit.cv_error_ - fit.cv_std_error_, fit.cv_error_ + fit.cv_std_error_
    axes.fill_between(fit.grid_, *band, alpha=0.2, linewidth=0)
    axes.plot(fit.grid_, fit.cv_error_)
    return axes


def _prepared(fit: Any, needed: str, axes: Axes | None, label: str) -> Axes:
    if not hasattr(fit, needed):
        raise InputError('This fit made no such search. Fit it with "cv".')
    axes = axes or Figure(layout="constrained").add_subplot()
    axes.set_ylabel(label)
    if hasattr(fit, "penalty_"):
        axes.set(xscale="log", xlabel="Penalty (dashed: the one chosen)")
        axes.invert_xaxis()
    else:
        axes.set_xlabel("Columns (dashed: the number chosen)")
    axes.axvline(getattr(fit, "penalty_", len(fit.selected_)), color="grey", ls="--")
    return axes
