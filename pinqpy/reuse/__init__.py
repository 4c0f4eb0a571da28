"""Answers from earlier answers. It sees only plans and noisy numbers, so a mistake gives a stale or poor answer."""
