"""Inference by fitting again: the bootstrap, Monte Carlo, profiles, and the number of types."""
