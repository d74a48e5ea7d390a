"""Estimators that need no model of behaviour. It never imports JAX."""

from reduced_form.cells import CellEffect, cell_effect, cell_means_loglik

__all__ = ["CellEffect", "cell_effect", "cell_means_loglik"]
