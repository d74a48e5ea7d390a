"""Values, choice probabilities, the likelihood and the distribution of states."""
