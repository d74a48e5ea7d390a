"""Declares, solves and scores dynamic discrete choice models. It knows nothing of schooling."""
