"""What pinqpy reads from each kind of stored file, as plain data. It runs on the version that wrote them, too."""

import json
from fractions import Fraction
from unittest import mock

import pyarrow as pa

from pinqpy import Database
from pinqpy.curator.opening import OpenCatalog
from pinqpy.learn import DecisionTree
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.ledger import Account, Cap, Ledger, Part
from pinqpy.publish import Histogram
from pinqpy.stream import (
    PanPrivateCount,
    PanPrivateDensity,
    PanPrivateDistinct,
    RunningCount,
    RunningHistogram,
    RunningSum,
)

EXACT = 1e9
"""An ε at which the noise is lost in rounding."""

LEDGERS = {
    "epsilon": {"epsilon": 10, "delta": 1e-5},
    "rho": {"rho": 10},
    "zcdp": {"epsilon": 8, "delta": 1e-6, "zcdp": True},
    "rows": {"epsilon": 10},
    "large-delta": {"epsilon": 10, "delta": 0.5},
}
SERVED = ("epsilon", "rho")
"""The ledgers that have tokens, replies, caps and parts."""
REQUEST = b'{"sql": "SELECT COUNT(*) AS n FROM orders", "epsilon": 0.25, "max_rows": 2}'

DATASETS = {
    "drafted-csv": ["SELECT COUNT(*) AS n FROM visits WHERE day >= DATE '2024-01-15' AND paid"],
    "drafted-european": ["SELECT COUNT(*) AS n FROM european WHERE amount > 1002.5 AND city = 'Köln'"],
    "drafted-json": ["SELECT COUNT(*) AS n FROM events WHERE score > 1.5"],
    "drafted-parquet": ["SELECT COUNT(*) AS n FROM people WHERE age > 40"],
    "shop": [
        "SELECT country, COUNT(*) AS n FROM orders GROUP BY 1 ORDER BY 1",
        "SELECT SUM(price) AS total FROM lines",
        "SELECT COUNT(*) AS n FROM orders JOIN countries USING (country) WHERE name = 'Namibia'",
    ],
    "few-settings": ["SELECT COUNT(*) AS n FROM european WHERE amount > 1002.5", "SELECT COUNT(*) AS n FROM visits"],
    "all-settings": ["SELECT COUNT(column2) AS n FROM report WHERE column3 < DATE '2024-02-10'"],
}

RUNNING = {
    "count-epsilon": (RunningCount, {"steps": 40, "epsilon": 1}, None, 500),
    "count-rho": (RunningCount, {"steps": 40, "rho": 0.5, "rows_per_unit": 2}, None, 500),
    "count-unit": (RunningCount, {"steps": 40, "epsilon": 1e6, "unit": "who", "max_rows": 6}, None, ["ann", "bob"]),
    "sum-epsilon": (RunningSum, {"bounds": (-5, 10), "steps": 40, "epsilon": 1}, None, [7.5] * 100),
    "sum-paid": (
        RunningSum,
        {"column": "x", "bounds": (0, 10), "steps": 40, "rho": 0.5, "unit": "who", "max_rows": 8},
        "rho",
        {"who": list(range(200)), "x": [7.5] * 200},
    ),
    "histogram-rho": (RunningHistogram, {"keys": [1, 2, 3], "steps": 40, "rho": 0.5}, None, {1: 500, 3: 90}),
    "histogram-paid": (
        RunningHistogram,
        {"column": "page", "keys": ["home", "cart"], "steps": 40, "epsilon": 1, "rows_per_unit": 2},
        "epsilon",
        {"home": 500, "cart": 90},
    ),
}
"""The class, its options, the ledger that paid, and the batch of each step."""

PAN_PRIVATE = {"pan-count": PanPrivateCount, "pan-density": PanPrivateDensity, "pan-distinct": PanPrivateDistinct}


def plain(value):
    """As JSON holds it, with floats cut to the digits that every platform agrees on."""
    text = json.dumps(value, default=lambda other: other.to_pylist() if hasattr(other, "to_pylist") else str(other))
    return json.loads(text, parse_float=lambda digits: float(f"{float(digits):.9g}"))


def amounts(cost):
    return [cost.epsilon, cost.delta, cost.rho]


def with_interval(answer):
    return answer.intervals() if hasattr(answer, "intervals") else [float(answer), *map(float, answer.interval())]


def database(folder, name):
    return Database(**LEDGERS[name], ledger=folder / f"{name}.ledger")


def accounts(name):
    """Nodes with fixed names, since those that `partition` and `allocate` make end with their opening."""
    cap = Cap("study", Cost(rho=Fraction(1)) if name == "rho" else Cost(Fraction(1)))
    parts = [(cap, Part("sex", index)) for index in range(3)] + [(Part("town", index, 2),) for index in range(3)]
    return [Account(path) for path in [(cap,), *parts, (Part("year", 0, None),)]]


def low_level(folder, name):
    return Ledger(Cost.of(**LEDGERS[name]), folder / f"{name}.ledger")


def ledger(folder, name):
    budget = database(folder, name).budget
    found = {
        "balance": [amounts(budget.total), amounts(budget.spent), amounts(budget.remaining)],
        "history": [[r.time.isoformat(), r.analyst, r.query, amounts(r.cost), r.table] for r in budget.history()],
    }
    if name in SERVED:
        found["nodes"] = [amounts(low_level(folder, name).remaining(account)) for account in accounts(name)]
    return plain(found)


def dataset(folder, name):
    with mock.patch.object(OpenCatalog, "_open", autospec=True, side_effect=OpenCatalog._open) as opening:
        opened = Database.open(folder / f"{name}.toml")
    rows = dict(call.args[1:3] for call in opening.call_args_list)
    found = {
        "spent": amounts(opened.budget.spent),
        "columns": {t: [[f.name, f.type, f.bounds, f.keys] for f in opened[t].schema] for t in opened},
        "rows": {t: read if isinstance(read, pa.Table) else read.to_table() for t, read in rows.items()},
    }
    options = {"max_rows": 4} if name in ("shop", "drafted-csv") else {}
    answers = [opened.sql(query, epsilon=EXACT, **options) for query in DATASETS[name]]
    found["answers"] = [[[round(v) if isinstance(v, float) else v for v in r.values()] for r in a] for a in answers]
    return plain(found)


def histogram(folder, name):
    loaded = Histogram.load(folder / f"{name}.histogram")
    found = {"method": loaded.method, "shape": loaded.shape, "cost": amounts(loaded.cost), "max_rows": loaded.max_rows}
    found |= {"cells": loaded.to_arrow(), "count": with_interval(loaded.count())}
    if "age" in loaded.shape:
        found |= {"young": with_interval(loaded.count(age=(20, 33))), "median": float(loaded.quantile("age", 0.5))}
    return plain(found)


def tree(folder, name):
    loaded = DecisionTree.load(folder / f"{name}.tree.json")
    rows = folder / "people.parquet"
    found = {"params": loaded.get_params(), "classes": loaded.classes_.tolist(), "depth": loaded.get_depth()}
    found |= {"features": list(loaded.feature_names_in_), "shares": loaded.predict_proba(rows)[:20].tolist()}
    return plain(found | {"score": loaded.score(rows)})


def resumed(folder, name):
    kind, options, payer, _ = RUNNING[name]
    return kind(**options, budget=payer and database(folder, payer), state=folder / f"{name}.stream")


def running(folder, name):
    stream = resumed(folder, name)
    totals = [with_interval(stream.total(at=step)) for step in range(1, stream.taken + 1)]
    return plain({"cost": amounts(stream.cost), "totals": totals, "window": with_interval(stream.window(2))})
