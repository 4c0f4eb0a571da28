"""Histograms. `release` has the three kinds, and what they share of a proof."""
