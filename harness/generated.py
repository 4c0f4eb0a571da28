"""Hypothesis strategies for hostile tables, plans and queries. Every table keeps the columns u, k, s, x and n."""

import math
import os
import warnings
from datetime import date, timedelta
from unittest import mock

import pyarrow as pa
from hypothesis import strategies as st

from pinqpy import Database, Periods, Via, agg, col, expr, when, window
from pinqpy.errors import DataWarning, QueryError
from pinqpy.publish import synthesize
from pinqpy.strategy.bounding import NO_MAX_ROWS

EXAMPLES = int(os.environ.get("PINQPY_EXAMPLES", "250"))

INT = pa.int64()
SCHEMA = pa.schema({"u": INT, "k": INT, "s": pa.string(), "x": pa.float64(), "n": INT, "items": pa.list_(INT)})
COLUMNS = ("u", "k", "s", "x", "n")
FLOATS = [None, math.nan, math.inf, -math.inf, 0.0, -0.0, 0.1, 1.0, 7.5, 10.0, -3.0, -10.0, 1e308, 5e-324]
INTS = [None, 0, 1, 2, 5, -5, 9, 2**62, 2**63 - 1, -(2**63)]

row = st.fixed_dictionaries({
    "u": st.integers(0, 4),
    "k": st.sampled_from([0, 0, 1, 2, None]),
    "s": st.sampled_from(["a", "a", "b", "", None]),
    "x": st.sampled_from(FLOATS),
    "n": st.sampled_from(INTS),
    "items": st.none() | st.lists(st.sampled_from([0, 1, 2, None]), max_size=4),
})  # fmt: skip
rows = st.lists(row, min_size=1, max_size=12)

BUDGETS = {
    "epsilon": ({"epsilon": 1e9}, "epsilon"),
    "delta": ({"epsilon": 1e9, "delta": 0.5}, "epsilon"),
    "rho": ({"rho": 1e9, "delta": 0.5}, "rho"),
    "epsilon on rho": ({"rho": 1e9, "delta": 0.5}, "epsilon"),
}


def spelt(*templates, **parts):
    """One of `templates`, with a draw from the strategy of that name in each {place}."""

    def filled(template):
        used = {name: part for name, part in parts.items() if f"{{{name}}}" in template}
        return st.fixed_dictionaries(used).map(lambda drawn: template.format(**drawn))

    return st.one_of(*map(filled, templates))


def open_database(records, budget, people, wrap=lambda table: table, rows_per_unit=1, ids=range(5), early=0):
    """Tables t and other. With `people`, u is the unit, and other's rows belong to t's people through a third table.

    A record's u is a position among `ids`. A fourth table enrols the first `early` of those before the rest.
    With None, t is opened first, so that its own rows decide how people are coded.
    """
    table, ids = pa.Table.from_pylist(records, SCHEMA), pa.array(ids)
    table = table.set_column(0, "u", ids.take(table["u"]))
    with mock.patch("secrets.randbits", return_value=7):  # a cut's salt is drawn once, whatever the data
        database = Database(**budget)
    other = table.filter(table["x"].is_valid())
    if people:
        if early:
            database.add_private("early", {"id": ids[:early]}, unit="id")
        tables = [("persons", {"id": ids}, "id"), ("t", wrap(table), "u")]
        for name, rows, unit in tables[::-1] if early is None else tables:
            database.add_private(name, rows, unit=unit)
        database.add_private("other", wrap(other), unit=Via("u", "persons", "id"))
    else:
        database.add_private("t", wrap(table), rows_per_unit=rows_per_unit)
        database.add_private("other", wrap(other), rows_per_unit=rows_per_unit)
    database.add_public("labels", {"k": [0, 0, 1, None, 5], "w": [1.0, 2.0, 3.0, 4.0, 5.0]})
    return database


WEEKS = Periods("week", since="2024-01-01")
DAYS = [None, *(WEEKS.start(0) + timedelta(days) for days in (-1, 0, 6, 7, 14, 20, 21, 27, 28))]
"""The first four weeks have begun, so the last of these is in no period, like the first two."""

dated_rows = st.lists(
    st.builds(lambda one, day: one | {"day": day}, row, st.sampled_from(DAYS)), min_size=1, max_size=12
)
times = spelt(
    "day >= {d}", "day < {d}", "day = {d}", "day BETWEEN {d} AND DATE '2024-01-20'", "day = {d} OR k = 0",
    "week(day) IN (1, 3)", "NOT (day + 7 > {d})", "true", d=st.sampled_from([f"DATE '{day}'" for day in DAYS[2:]]),
)  # fmt: skip


def open_dated(records, budget, people):
    """As `open_database`, with a budget for each week. t has the time column day, and other has none."""
    table = pa.Table.from_pylist(records, SCHEMA.append(pa.field("day", pa.date32())))
    with (
        mock.patch("secrets.randbits", return_value=7),
        mock.patch.object(Periods, "today", lambda _: date(2024, 1, 25)),
    ):
        database = Database(**budget, periods=WEEKS)
    person = {"unit": "u"} if people else {"rows_per_unit": 1}
    if people:
        database.add_private("persons", {"id": range(5)}, unit="id")
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # of rows with no day
        database.add_private("t", table, time="day", **person)
    database.add_private("other", table.filter(table["x"].is_valid()), **person)
    database.add_public("labels", {"k": [0, 0, 1, None, 5], "w": [1.0, 2.0, 3.0, 4.0, 5.0]})
    return database


def periods_of(records):
    """Those of `open_dated` that these rows are in, by first day. None is that of other."""
    days = (row["day"] for row in records if row["day"] in DAYS[2:-1])
    return {day - timedelta(day.weekday()) for day in days} | {None for row in records if row["x"] is not None}


def neighbours(records, people):
    """`records` without each of its people in turn."""
    if people:
        return [[row for row in records if row["u"] != u] for u in sorted({row["u"] for row in records})]
    return [records[:i] + records[i + 1 :] for i in range(min(len(records), 5))]


def _regroup(table, keys):
    named = {"u": agg.min("u"), "k": agg.count(), "s": agg.max("s"), "x": agg.sum("x"), "n": agg.count_distinct("n")}
    return table.group_by(*keys).aggregate({name: named[name] for name in named if name not in keys}).select(*COLUMNS)


def _join(table, other, on, how, caps):
    joined = table.join(other, on=on, how=how, max_matches=caps)
    return (joined if how in ("semi", "anti") else joined.with_columns(x="x_right")).select(*COLUMNS)


def _public_join(table, labels, how, flipped):
    joined = labels.join(table, on="k", how=how) if flipped else table.join(labels, on="k", how=how)
    return (joined.with_columns(x=col("x") + col("w")) if "w" in joined.schema else joined).select(*COLUMNS)


conditions = st.sampled_from([
    col("x") > 0, col("k") == 0, col("s").is_null(), ~(col("n") < 2), 1 / (col("n") - 1) > 0, col("n") * col("n") >= 0,
    col("s").cast(int).is_null() & (col("k") != 1),
])  # fmt: skip
values = st.sampled_from([
    col("x"), col("n"), col("x").fill_null(math.inf), col("n") + col("k"), col("x") / col("k"), col("k") > 0,
    when(col("s") == "a").then(col("x")), col("x").clip(0, 5),
])  # fmt: skip
window_calls = st.fixed_dictionaries({
    "k2": st.sampled_from([window.row_number(), window.dense_rank(), agg.count("x")]),
    "x2": st.sampled_from([agg.sum("x"), agg.average("n"), agg.max("x"), window.lag("x"), window.last("x")]),
    "n2": st.sampled_from([agg.sum("n"), window.lead("n", 2)]),
    "s2": st.sampled_from([agg.min("s"), window.first("s")]),
})  # fmt: skip


@st.composite
def plans(draw, people, depth=3, dated=False):
    """A function from a database to a table: of people if `people`, else of rows, though perhaps cut from people.

    For `open_dated`, each use of a table has a filter on its days, and n is the day of the month, for later filters.
    """
    if not depth or draw(st.integers(0, 5)) == 0:
        name, cap = draw(st.sampled_from(["t", "other"])), draw(st.integers(1, 3))
        explode, time = draw(st.booleans()), dated and draw(times)

        def source(db):
            table = db[name].select_many("items", max_rows=cap).with_columns(k="items") if explode else db[name]
            table = (table.where(time).with_columns(n=expr("day(day)")) if time else table).select(*COLUMNS)
            return table.limit_rows(cap) if "persons" in db and not people else table

        return source
    left, count = draw(plans(people, depth - 1, dated)), draw(st.integers(1, 3))
    kinds = ["where", "compute", "distinct", "group", "part", "allocate", "public", "join", "set"]
    match draw(st.sampled_from([*kinds, "window"] if people else [*kinds, "take", "skip"])):
        case "where":
            condition = draw(conditions | st.sampled_from(["n < 8", "n > 14", "n = 21"]) if dated else conditions)
            return lambda db: left(db).where(condition)
        case "compute":
            value = draw(values)
            return lambda db: left(db).with_columns(x=value.cast(float))
        case "distinct":
            return lambda db: left(db).with_columns(n=col("n") % 2).distinct()
        case "group":
            keys = draw(st.sampled_from([["u"], ["u", "k"]] if people else [["k"], ["s", "x"], []]))
            return lambda db: _regroup(left(db), keys)
        case "window":
            keys, order = draw(st.sampled_from([["u"], ["u", "k"]])), draw(st.sampled_from([[], "x", ["s", "n"]]))
            options = {"order_by": order, "rows": draw(st.sampled_from([None, (-1, 1), (None, -1)]))}
            calls = draw(window_calls)
            moved = {name.removesuffix("2"): name for name in calls}
            return lambda db: left(db).group_by(*keys).window(**options, **calls).with_columns(**moved).select(*COLUMNS)
        case "part":
            most, key = draw(st.sampled_from([None, 1, 2])) if people else None, draw(st.sampled_from([0, 1, None]))
            return lambda db: left(db).partition("k", keys=[0, 1, None], max_parts=most)[key]
        case "allocate":
            return lambda db: left(db).allocate(epsilon=1e4, delta=db.budget.total.delta)
        case "take" | "skip" as cut:
            order, down = draw(st.sampled_from(["x", "k", ["s", "n"]])), draw(st.booleans())
            return lambda db: getattr(left(db), cut)(count, order_by=order, descending=down)
        case "public":
            how = draw(st.sampled_from(["inner", "left", "semi", "anti"] + ["right", "full"] * (not people)))
            flipped = how == "inner" and draw(st.booleans())
            return lambda db: _public_join(left(db), db["labels"], how, flipped)
        case "join":
            right, how = draw(plans(people, depth - 1, dated)), draw(st.sampled_from(["inner", "left", "semi", "anti"]))
            on, caps = ("u", None) if people else (draw(st.sampled_from(["k", "s"])), (count, draw(st.integers(1, 2))))
            return lambda db: _join(left(db), right(db), on, how, caps)
        case _:
            right, name = (
                draw(plans(people, depth - 1, dated)),
                draw(st.sampled_from(["concat", "union", "intersect", "except_"])),
            )
            return lambda db: getattr(left(db), name)(right(db))


bounds = st.sampled_from([(0, 10), (-10, 10), (-10, -1), (1, 2), (-5, 9), (0.5, 7.5), (3, 3), (0, 2**62), None])
aggregations = st.one_of(
    st.just(agg.count()),
    st.builds(agg.count, values),
    st.builds(agg.count_distinct, st.sampled_from(["u", "x", "s"])),
    *(st.builds(function, values, bounds) for function in (agg.sum, agg.average, agg.variance, agg.median)),
    *(st.builds(function, values, values) for function in (agg.corr, agg.slope)),
    st.builds(agg.quantile, st.just("x"), st.sampled_from([0.0, 0.1, 0.75]), st.just((-10, 10))),
)


@st.composite
def questions(draw, people, budget):
    """A function from a table to a noisy answer."""
    total, currency = BUDGETS[budget]
    options = {currency: draw(st.sampled_from([0.3, 1, 500]))}
    if people:
        options["max_rows"] = draw(st.sampled_from([None, 1, 2, 5]))
    kinds = ["whole", "public keys", "select", "bounds", "top", "synthesis"]
    kind = draw(st.sampled_from(kinds + ["unknown keys"] * 2 * ("delta" in total)))
    if kind == "synthesis":
        choices = {"k": [{0, 1, None}, None], "x": [[0, 1, 10], None], "n": [None], "s": [["a", ""], None]}
        if "delta" not in total:
            choices["s"].pop()
        names = draw(st.lists(st.sampled_from(list(choices)), min_size=1, max_size=3, unique=True))
        bins, marginals = (
            {name: draw(st.sampled_from(choices[name])) for name in names},
            [names[:2]] * draw(st.booleans()),
        )
        options |= {"delta": 0.01} if "delta" in total else {}
        return lambda table: _Synthesized(synthesize(table, bins, marginals=marginals, **options))
    if kind == "select":
        scores, limits = draw(st.lists(values, min_size=2, max_size=3)), draw(bounds) or (0, 1)
        return lambda table: _Chosen(
            table, or_reason(lambda: table.noisy_select(range(len(scores)), scores.__getitem__, limits, **options))
        )
    if kind == "bounds":
        value = draw(values)
        return lambda table: table.noisy_bounds(value, **options)
    if kind == "top":
        return lambda table: table.group_by("k", keys=[0, 1, 2]).noisy_top(2, **options)
    named = {f"a{i}": one for i, one in enumerate(draw(st.lists(aggregations, min_size=1, max_size=3)))}
    if draw(st.integers(0, 5)) == 0:
        summed = agg.sum(draw(values), draw(bounds))
        named = {"all": summed, "some": summed.where(draw(conditions))}
    if people and any(one.function == "sum" for one in named.values()):
        options["max_total"] = draw(st.sampled_from([None, None, 0.5, 12]))
    if kind == "whole":
        return lambda table: table.noisy_aggregate(named, **options)
    if kind == "public keys":
        return lambda table: table.group_by("k", "s", keys={"k": [0, 1, None], "s": ["a", None]}).noisy_aggregate(
            named, **options
        )
    by, alone = draw(st.sampled_from([["k"], ["x"], ["s", "n"]])), draw(st.booleans())
    alone = alone and not options.get("max_total")
    return lambda table: table.group_by(*by).noisy_aggregate({} if alone else named, delta=0.01, **options)


def or_reason(choose):
    """A choice, or the reason for none if its search for max_rows failed."""
    try:
        return choose()
    except QueryError as error:
        if str(error) != NO_MAX_ROWS:
            raise
        return NO_MAX_ROWS


class _Synthesized:
    """A model, shown by its notes and by rows from it."""

    def __init__(self, model):
        self.shown, self.cost = (repr(model.quality()), model.sample(20, seed=0).to_pydict()), model.cost

    def __repr__(self):
        return repr(self.shown)


class _Chosen:
    """A selected candidate, with the cost that other answers carry themselves."""

    def __init__(self, table, candidate):
        self.candidate, self.cost = candidate, table.budget.history()[-1].cost

    def __repr__(self):
        return repr(self.candidate)
