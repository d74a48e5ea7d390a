"""Solved and estimated models, and what follows from them."""
