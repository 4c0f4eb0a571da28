"""Runs in a peer's interpreter: python -m benchmarks.accuracy.peers PEER JOB ...

Each peer is a class with a method for each task that it can do when one person is added or removed.
"""

import os
import sys
import tempfile
import warnings
from math import exp, sqrt
from pathlib import Path
from statistics import NormalDist

import numpy as np

from benchmarks.accuracy.job import Job
from pinqpy.cached import cached_property


class OpenDP:
    def __init__(self):
        import opendp.prelude as dp
        import polars as pl

        dp.enable_features("contrib")
        self.dp, self.pl = dp, pl

    def _query(self, job, rows):
        dp, pl, frame, person = self.dp, self.pl, self.pl.DataFrame(rows), 1
        if job.limits:  # cut here, since its own truncate_num_groups fails when asked for a random sample
            groups, each = job.limits
            place = pl.struct("u", "k").hash().rank("dense").over("u")
            frame = frame.filter(place <= groups, pl.int_range(pl.len()).over("u", "k") < each)
            person = [
                dp.polars.Bound(per_group=groups * each),
                dp.polars.Bound(by=["k"], per_group=each, num_groups=groups),
            ]
        context = dp.Context.compositor(
            data=frame.lazy(),
            privacy_unit=dp.unit_of(contributions=person),
            privacy_loss=dp.loss_of(**{name: float(amount) for name, amount in job.cost.items()}),
            split_evenly_over=1,
            # Its allowance for float rounding grows with the square of a group's length.
            margins=[dp.polars.Margin(max_length=10**7), dp.polars.Margin(by=["k"], max_length=2000)],
        )
        return context.query().group_by("k")

    def _listed(self, job, rows, *aggregates):
        keys = self.pl.LazyFrame({"k": np.arange(job.trials * job.groups)})
        answer = self._query(job, rows).agg(*aggregates).with_keys(keys).release().collect()
        return job.by_trial(*(column.to_numpy() for column in answer))

    def count(self, job):
        return self._listed(job, job.copies(), self.dp.len(signed=True))

    people = count

    def _sum(self, low, high):
        return self.pl.col.x.fill_nan(0.0).fill_null(0.0).dp.sum((float(low), float(high)))

    def sum(self, job):
        rows = job.copies()
        return self._listed(job, rows | {"x": rows["x"].astype(float)}, self._sum(*job.bounds))

    def average(self, job):
        """Centred by hand, which is more accurate than its own mean."""
        rows, middle, radius = job.copies(), np.mean(job.bounds), np.ptp(job.bounds) / 2
        centred = rows | {"x": rows["x"] - middle}
        total, count = self._listed(job, centred, self._sum(-radius, radius), self.dp.len()).T
        return (middle + total / count).clip(*job.bounds)[:, None]

    def _calibrated(self, make, cost):
        """The measurement `make(measure, scale)` with the least noise at this cost."""
        dp, [(name, amount)] = self.dp, cost.items()
        measure = dp.zero_concentrated_divergence() if name == "rho" else dp.max_divergence()
        return dp.binary_search_chain(lambda scale: make(measure, scale), 1, float(amount), T=float)

    def quantiles(self, job):
        dp, (low, high) = self.dp, job.bounds
        space = dp.vector_domain(dp.atom_domain(T=float, nan=False)), dp.symmetric_distance()
        whole = job.rows["x"].dtype.kind == "i" and high - low < 1000
        candidates = np.linspace(low, high, high - low + 1 if whole else 1001).tolist()
        values, columns = job.rows["x"].astype(float), []
        for q in job.answers:
            draw = self._calibrated(
                lambda measure, scale, q=q: dp.m.make_private_quantile(*space, measure, candidates, q, scale),
                job.share(len(job.answers)),
            )
            columns.append([draw(values) for _ in range(job.trials)])
        return np.transpose(columns)

    def select(self, job):
        dp, counts = self.dp, np.bincount(job.rows["k"]).tolist()
        space = dp.vector_domain(dp.atom_domain(T=int)), dp.linf_distance(T=int, monotonic=True)
        draw = self._calibrated(lambda measure, scale: dp.m.make_noisy_max(*space, measure, scale), job.cost)
        return np.array([[draw(counts)] for _ in range(job.trials)])

    def top(self, job):
        """Sorted noisy counts. Its own top k divides the cost by k, since it lets a person be in every group."""
        dp, counts = self.dp, np.tile(np.bincount(job.rows["k"]), job.trials)
        metric = dp.l2_distance if "rho" in job.cost else dp.l1_distance
        space = dp.vector_domain(dp.atom_domain(T=int)), metric(T=int)
        draw = self._calibrated(lambda measure, scale: dp.m.make_noise(*space, measure, scale), job.cost)
        noisy = np.reshape(draw(counts.tolist()), (job.trials, -1))
        return np.argsort(-noisy, kind="stable")[:, : job.answers[0]]

    def keys(self, job):
        return job.shown(self._query(job, job.copies()).agg(self.dp.len()).release().collect()["k"].to_numpy())


class Tumult:
    @cached_property
    def ta(self):
        from tmlt import analytics

        return analytics

    @cached_property
    def _spark(self):
        from pyspark.sql import SparkSession

        os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
        options = {
            "driver.bindAddress": "127.0.0.1",
            "driver.host": "127.0.0.1",
            "driver.memory": "3g",
            "ui.enabled": "false",
            "ui.showConsoleProgress": "false",
            "sql.execution.arrow.pyspark.enabled": "true",
            "sql.shuffle.partitions": "2",
            "sql.warehouse.dir": tempfile.mkdtemp(),
        }
        builder = SparkSession.builder.master("local[2]")
        spark = builder.config(map={f"spark.{name}": value for name, value in options.items()}).getOrCreate()
        spark.sparkContext.setLogLevel("OFF")
        return spark

    def _budget(self, cost):
        if "rho" in cost:
            return self.ta.RhoZCDPBudget(**cost)
        return self.ta.ApproxDPBudget(**cost) if "delta" in cost else self.ta.PureDPBudget(**cost)

    def _open(self, job):
        import pandas as pd

        ta, frame = self.ta, self._spark.createDataFrame(pd.DataFrame(job.copies()))
        person = ta.AddRowsWithID("u") if job.limits else ta.AddOneRow()
        session, query = ta.Session.from_dataframe(self._budget(job.cost), "t", frame, person), ta.QueryBuilder("t")
        if len(job.limits) == 1:
            query = query.enforce(ta.MaxRowsPerID(*job.limits))
        elif job.limits:
            query = query.enforce(ta.MaxGroupsPerID("k", job.limits[0]))
            query = query.enforce(ta.MaxRowsPerGroupPerID("k", job.limits[1]))
        return session, query

    def moments(self, job):
        (session, query), columns = self._open(job), []
        groups = query.groupby(self.ta.KeySet.from_dataframe(self._spark.range(job.trials * job.groups).toDF("k")))
        for name in job.answers:
            asked = groups.count() if name == "count" else getattr(groups, name)("x", *job.bounds)
            answer = session.evaluate(asked, self._budget(job.share(len(job.answers)))).toPandas()
            columns.append(job.by_trial(*answer.to_numpy().T))
        return np.hstack(columns)

    count = sum = average = people = moments

    def quantiles(self, job):
        """The measurement that Spark applies to each group, called by itself."""
        import pandas as pd
        import sympy
        from tmlt.core.domains.numpy_domains import NumpyFloatDomain
        from tmlt.core.domains.pandas_domains import PandasSeriesDomain
        from tmlt.core.measurements.pandas_measurements.series import NoisyQuantile
        from tmlt.core.measures import PureDP, RhoZCDP

        [(name, amount)] = job.share(len(job.answers)).items()
        amount, values = sympy.Rational(amount), pd.Series(job.rows["x"], dtype=float)
        measure, epsilon = (RhoZCDP(), sympy.sqrt(8 * amount)) if name == "rho" else (PureDP(), amount)
        domain = PandasSeriesDomain(NumpyFloatDomain())
        draws = [NoisyQuantile(domain, measure, q, *job.bounds, epsilon) for q in job.answers]
        return np.array([[draw(values) for draw in draws] for _ in range(job.trials)])

    def keys(self, job):
        session, query = self._open(job)
        return job.shown(session.evaluate(query.get_groups(["k"]), self._budget(job.cost)).toPandas()["k"])


class SmartNoise:
    def _ask(self, job, select, censor=False):
        import pandas as pd
        import snsql

        rows = pd.DataFrame(job.copies())
        table = {"row_privacy": not job.limits, "max_ids": int(np.prod(job.limits)), "censor_dims": censor}
        table |= {"clamp_counts": False, "u": {"type": "int", "private_id": bool(job.limits)}, "k": {"type": "int"}}
        if job.bounds:
            table["x"] = {"type": "float", "lower": job.bounds[0], "upper": job.bounds[1]}
        text = f"SELECT k, {select} FROM s.t GROUP BY k"

        def reader(rows, epsilon):
            privacy = snsql.Privacy(epsilon=epsilon, delta=job.cost.get("delta", 0))
            return snsql.from_df(rows, privacy=privacy, metadata={"c": {"s": {"t": table}}})

        # Its ε is for each noisy total.
        totals = sum(map(bool, reader(rows[:1], 1.0)._get_mechanism_costs(text)))
        return (
            np.array(reader(rows, job.cost["epsilon"] / totals).execute(text)[1:], float)
            .reshape(-1, 2 + select.count(","))
            .T
        )

    def moments(self, job):
        count = "COUNT(x)" if len(job.answers) > 1 else "COUNT(*)"
        names = {"count": count, "sum": "SUM(x)", "average": "AVG(x)", "variance": "VAR(x)"}
        return job.by_trial(*self._ask(job, ", ".join(names[name] for name in job.answers)))

    count = sum = average = people = moments

    def keys(self, job):
        return job.shown(self._ask(job, "COUNT(DISTINCT u)" if job.limits else "COUNT(*)", censor=True)[0])


class PipelineDP:
    def __init__(self):
        import pipeline_dp

        self.pdp = pipeline_dp

    def _run(self, job, ask, ways=1):
        pdp, rows = self.pdp, job.copies()
        epsilon, delta = job.cost.get("epsilon"), job.cost.get("delta", 0)
        if "rho" in job.cost:
            # It takes no ρ, so it gets the (ε, δ) at which each of its totals has the Gaussian noise of ρ / ways.
            mu, cdf = sqrt(2 * job.cost["rho"] / ways), NormalDist().cdf
            epsilon, delta = ways * 3 * mu, ways * (cdf(mu / 2 - 3) - exp(3 * mu) * cdf(-mu / 2 - 3))
        accountant = pdp.NaiveBudgetAccountant(epsilon, delta)
        extractors = pdp.DataExtractors(
            privacy_id_extractor=(lambda row: row[0]) if job.limits or job.task == "keys" else None,
            partition_extractor=lambda row: row[1],
            value_extractor=lambda row: row[2],
        )
        records = list(zip(*(rows.get(name, rows["k"]).tolist() for name in "ukx"), strict=True))
        answers = ask(pdp.DPEngine(accountant, pdp.LocalBackend()), records, extractors)
        accountant.compute_budgets()
        return list(answers)

    def _aggregate(self, job, metrics, ways):
        pdp, limits = self.pdp, job.limits or (1, 1)
        names = ["max_partitions_contributed", "max_contributions_per_partition"]
        parameters = pdp.AggregateParams(
            metrics,
            pdp.NoiseKind.GAUSSIAN if "rho" in job.cost else pdp.NoiseKind.LAPLACE,
            contribution_bounds_already_enforced=not job.limits,
            **dict(zip(names if len(limits) == 2 else ["max_contributions"], limits, strict=True)),
            **dict(zip(["min_value", "max_value"], job.bounds, strict=False)),
        )
        keys = range(job.trials * job.groups)
        answers = self._run(job, lambda engine, rows, get: engine.aggregate(rows, parameters, get, keys), ways)
        return zip(*answers, strict=True)

    def moments(self, job):
        names = [name.replace("average", "mean") for name in job.answers]
        metrics = [getattr(self.pdp.Metrics, name.upper()) for name in names]
        keys, answers = self._aggregate(job, metrics, 3 if "variance" in names else 2 if "mean" in names else 1)
        return job.by_trial(keys, *([getattr(answer, name) for answer in answers] for name in names))

    count = sum = average = people = moments

    def quantiles(self, job):
        keys, answers = self._aggregate(job, [self.pdp.Metrics.PERCENTILE(100 * q) for q in job.answers], 1)
        return job.by_trial(keys, *np.transpose(answers))

    def keys(self, job):
        most, strategies = (job.limits or (1,))[0], self.pdp.PartitionSelectionStrategy
        strategy = strategies.WEIGHTED_GAUSSIAN_THRESHOLDING if most > 4 else strategies.TRUNCATED_GEOMETRIC
        parameters = self.pdp.SelectPartitionsParams(most, partition_selection_strategy=strategy)
        return job.shown(self._run(job, lambda engine, rows, get: engine.select_partitions(rows, parameters, get)))


class Diffprivlib:
    """Its mean and variance take the number of rows as public, so they are left out."""

    def __init__(self):
        from diffprivlib import BudgetAccountant, mechanisms, tools

        self.mechanisms, self.tools, self._accountant = mechanisms, tools, BudgetAccountant

    def _repeat(self, job, tool, *arguments, **options):
        draws = [tool(*arguments, **job.cost, **options, accountant=self._accountant()) for _ in range(job.trials)]
        return np.reshape(draws, (job.trials, -1))

    def count(self, job):
        size = job.trials * job.groups
        counts, _ = self.tools.histogram(job.copies()["k"], bins=size, range=(0, size), **job.cost)
        return counts.reshape(job.trials, -1)

    def sum(self, job):
        """Its noise is for the width of the bounds, which covers an added row only if they hold 0."""
        return self._repeat(job, self.tools.sum, job.rows["x"], bounds=(min(job.bounds[0], 0), job.bounds[1]))

    def quantiles(self, job):
        return self._repeat(job, self.tools.quantile, job.rows["x"].astype(float), job.answers, bounds=job.bounds)

    def select(self, job):
        counts = np.bincount(job.rows["k"]).tolist()
        mechanism = self.mechanisms.PermuteAndFlip(**job.cost, sensitivity=1, utility=counts, monotonic=True)
        return np.array([[mechanism.randomise()] for _ in range(job.trials)])


PEERS = {"opendp": OpenDP, "tmlt": Tumult, "snsql": SmartNoise, "pipelinedp": PipelineDP, "diffprivlib": Diffprivlib}


def answers_file(job_file: Path, peer: str) -> Path:
    return job_file.with_suffix(f".{peer}.npy")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    peer = PEERS[sys.argv[1]]()
    for file in map(Path, sys.argv[2:]):
        job = Job.load(file)
        np.save(answers_file(file, sys.argv[1]), getattr(peer, job.task)(job))
