"""Quantiles, by private choices on ranks. `splitting` and `intervals` have the proofs, and `rejection` the sampler."""
