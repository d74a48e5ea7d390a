"""Linear regressions that shrink or select their columns."""
