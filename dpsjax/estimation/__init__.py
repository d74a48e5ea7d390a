"""Finds a likelihood's maxima, and judges how far they can be trusted."""
