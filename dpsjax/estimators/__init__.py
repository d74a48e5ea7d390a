"""Maximum likelihood, choice probabilities and minimum distance."""
