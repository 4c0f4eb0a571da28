"""Quantiles, by the exponential mechanism on ranks. `splitting` has the proof, and `rejection` the sampler."""
