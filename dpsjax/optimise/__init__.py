"""Maximises any criterion, tests for convergence, and gives errors and warnings."""
