"""pinqpy's answers to a job, through its public API."""

from dataclasses import replace

import numpy as np

from benchmarks.accuracy.job import Job
from pinqpy import PrivateTable, agg, col


def open_table(rows: dict[str, np.ndarray], cost: dict[str, float], people: bool) -> PrivateTable:
    currency = "rho" if "rho" in cost else "epsilon"
    return PrivateTable(rows, **{currency: 10**6}, delta=0.01, unit="u" if people else None)


def aggregates(job: Job) -> dict[str, object]:
    if job.task == "quantiles":
        return {str(q): agg.quantile("x", q, job.bounds) for q in job.answers}
    return {
        name: agg.count() if name == "count" else getattr(agg, name)("x", job.bounds or None) for name in job.answers
    }


def answer(job: Job) -> np.ndarray:
    if "x" in job.rows:  # quick, so with more trials than the peers get
        job = replace(job, trials=min(10 * job.trials, 2 * 10**6 // len(job.rows["x"])))
        groups = open_table(job.copies(), job.cost, False).group_by("k", keys=range(job.trials))
        return job.by_trial(*groups.noisy_aggregate(aggregates(job), **job.cost).to_arrow().columns)
    table = open_table(job.rows, job.cost, "u" in job.rows)
    listed, unlisted = table.group_by("k", keys=range(job.groups)), table.group_by("k")
    limit = {"max_rows": job.limits[0]} if job.limits else {}

    def keys() -> np.ndarray:
        release = unlisted.noisy_count(**job.cost) if job.answers else unlisted.noisy_keys(**job.cost)
        return np.isin(np.arange(job.groups), release["k"])

    trial, times = {
        "select": (lambda: [table.noisy_select(range(job.groups), lambda k: col("k") == k, **job.cost)], 4000),
        "top": (lambda: listed.noisy_top(*job.answers, **job.cost)["k"], job.trials),
        "keys": (keys, 300),
        "people": (lambda: listed.noisy_count(**job.cost, **limit)["count"], 20 * job.trials),
    }[job.task]
    return np.array([np.asarray(trial()) for _ in range(times)])
