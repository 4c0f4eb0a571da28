"""Synthetic tables. All of it works on noisy marginals, so none of it is trusted."""
