"""Kernel regression on mixed regressors."""
