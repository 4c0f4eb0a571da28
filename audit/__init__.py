"""Checks of the guarantee that take longer than the tests may. Run them from the project's root."""

from pinqpy.curator import pricing

pricing.MAX_DELTA = 1  # to see events of probability δ, the audit needs budgets with a δ that users are refused
