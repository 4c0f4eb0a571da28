"""Switches the noise off, from outside. The product has no such switch."""

from dataclasses import replace

import numpy as np

from pinqpy.mechanisms.quantiles.rejection import choose


def switch_noise_off(monkeypatch):
    def best(penalties, denominator):
        return np.argmin(penalties, axis=-1)

    def keep_all(threshold, counted):
        return np.arange(len(counted.totals)), counted.totals

    monkeypatch.setattr("pinqpy.privacy.noise.Noise.add_to", lambda noise, totals: totals)
    monkeypatch.setattr("pinqpy.privacy.noise.Noise.cutoff", lambda noise, probability: 1)
    monkeypatch.setattr("pinqpy.mechanisms.selection.permute_and_flip", best)
    monkeypatch.setattr("pinqpy.mechanisms.selection.exponential", best)
    monkeypatch.setattr(
        "pinqpy.mechanisms.quantiles.rejection.choose", lambda choices: choose(replace(choices, tick=1))
    )
    monkeypatch.setattr(
        "pinqpy.mechanisms.histograms.sparse_cells._successes", lambda chance, size: np.zeros(0, np.int64)
    )
    monkeypatch.setattr("pinqpy.mechanisms.partition_selection.KeyThreshold.apply", keep_all)
    monkeypatch.setattr("pinqpy.mechanisms.bounding.choose_max_rows", lambda *_: 2**20)
    monkeypatch.setattr("pinqpy.estimate.estimates._LEGIBLE", 0)
    monkeypatch.setattr("pinqpy.estimate.unbounded._legible", lambda count: np.maximum(count.values, 1e-9))
    monkeypatch.setattr("pinqpy.estimate.ladders._std", lambda noise: 1)
