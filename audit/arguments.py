"""Puts an odd value in the place of an argument, and asks of no rows, of one person's, and of several people's.

    python -m audit.arguments [--cases N] [--first N] [--seed S]

A call may be refused before the charge. Otherwise it must be answered, whichever rows pass the filter before it.
"""

from atexit import register
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from fractions import Fraction
from functools import cache
from math import inf, nan
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from traceback import format_exc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from audit.search import search
from pinqpy import PrivateTable, agg, col, expr, lit, public, window
from pinqpy.api.expr import _call
from pinqpy.errors import QueryError
from pinqpy.expressions.functions import FUNCTIONS
from pinqpy.learn import DecisionTree
from pinqpy.publish import even, release_histogram, synthesize
from pinqpy.validity import ReusableHoldout, population_average


class Text(str):
    pass


class Float(float):
    pass


NUMBERS = [kind(2) for kind in (np.int8, np.uint8, np.int64, np.uint64, np.float16, np.float32, np.longdouble)]
NUMBERS += [np.int8(-128), np.int8(127), np.uint8(255), np.int64(2**63 - 1), np.uint64(2**64 - 1), np.float16(6e4)]
NUMBERS += [np.float32(0.1), np.float32(3e38), np.float64(0.5), np.timedelta64(2, "ns"), np.array(2), pa.scalar(2)]
NUMBERS += [True, False, np.True_, IntEnum("Count", {"two": 2}).two, Float(2), Decimal(2), Decimal("0.5")]
NUMBERS += [Decimal("1e400"), Decimal("NaN"), Fraction(2), Fraction(1, 3), Fraction(1, 10**400), 2j, None, pd.NA]
NUMBERS += [0, -0.0, 1, -1, 2, 2.0, 0.5, 10**9, 2**31, 2**40, -(2**40), 2**53 + 1, 2**62, 2**63 - 1, -(2**63), 2**63]
NUMBERS += [10**30, 10**400, 5e-324, 1e-300, 1e-20, 1e20, 1e100, -1e100, 1.7e308, -1.7e308, nan, inf, -inf]
TEXTS = ["", "a", "2", "\0", "é", "%", "\\", "(", "a*", r"\b", r"\1", "%Y", "g", "month", "a" * 4096, "2024-01-01"]
TEXTS += [np.str_("i"), Text("i"), Enum("Name", {"i": "i"}, type=str).i, b"", b"\xff", np.bytes_(b"a")]
TIMES = [date.min, date.max, datetime.min, datetime.max, time.max, timedelta(0), timedelta(-1), timedelta(3_000_000)]
TIMES += [pd.Timestamp(1), pd.Timedelta(1), pd.NaT, np.datetime64("2024"), np.datetime64("NaT", "D")]
TIMES += [pa.MonthDayNano([1, -40, 1]), pa.MonthDayNano([-14_000, 0, 0])]
ODD = [*NUMBERS, *TEXTS, *TIMES, (), [2], (None,), [1, 2.5], range(0), np.array([1, 2], np.uint64)]
ODD += [expr("string_split('a,b', ',')")]

COLUMNS = {
    "i": [1, None, 2, 2, None, 2**63 - 1, -(2**63), 0],
    "f": [0.5, None, 2.0, 2.0, nan, inf, -1.7e308, -0.0],
    "h": pa.array([0.1, None, 2, 2, nan, inf, -3e38, 0], pa.float32()),
    "b": [True, None, False, False, None, True, True, False],
    "s": ["a", None, "é a", "é a", None, "2", "a" * 5000, ""],
    "y": [b"a", None, b"\xff", b"\xff", None, b"2", b"\0", b""],
    "d": [date(2024, 1, 1), None, *[date(2024, 2, 29)] * 2, None, date.max, date.min, date(1970, 1, 1)],
    "ts": [datetime(2024, 1, 1), None, *[datetime(2024, 2, 29, 3)] * 2, None, datetime.max, datetime.min, None],
    "tm": [time(1), None, time(2), time(2), None, time.max, time.min, None],
    "du": [timedelta(1), None, timedelta(2), timedelta(2), None, timedelta(10**6), timedelta(-(10**6)), timedelta(0)],
    "l": [[1], None, [2, 2], [2, 2], [], [None], [1, 2, 3], []],
    "n": pa.nulls(8, pa.int64()),
}
PEOPLE = [1, 2, 3, 3, 3, 4, 4, 4]
FILTERS = [col("who") == 0, col("who") == 1, col("who") == 2, col("who") >= 3]
"""No row; one; one of nulls; and ties, nulls and extremes."""
PAY = {"epsilon": 200}
"""Enough for searches to find the bounds and keys of so few people."""
NEAR = {name: values[0] for name, values in COLUMNS.items()} | {"h": 0.5, "n": 1}
BY_B = "SELECT b, COUNT(*), SUM({c}) FROM t GROUP BY b"


def used(table, name="v"):
    """A query that needs the column, so that no step is optimised away."""
    return table.where(col(name).is_null()).noisy_count(**PAY, **({"max_rows": 2} if "unit" in repr(table) else {}))


def rows(table):
    return table.limit_rows(3) if "unit" in repr(table) else table


def by_person(table):
    return table.group_by("u")


def sql(text):
    return lambda t, c, v: t.sql(text.format(c=c), {"v": v}, **PAY)


def over(call):
    return sql(f"SELECT COUNT(v) FROM (SELECT {call} AS v FROM t)")


def pairs(c, v):
    return {"high": (NEAR.get(c, 0), v), "low": (v, NEAR.get(c, 0)), "both": (v, v), "open": (None, v)}


CALLS = {
    "take": lambda t, c, v: used(rows(t).take(v, c), c),
    "skip": lambda t, c, v: used(rows(t).skip(v, c), c),
    "descending": lambda t, c, v: used(rows(t).take(1, c, v), c),
    "order": lambda t, c, v: used(rows(t).take(1, [lit(v), c]), c),
    "limit_rows": lambda t, c, v: used(t.limit_rows(v), c),
    "select_many": lambda t, c, v: used(t.select_many("l", max_rows=v), "l"),
    "name": lambda t, c, v: used(t.select({v: c}).distinct(), v),
    "column": lambda t, c, v: used(t.group_by("u", col(v)).aggregate(v=agg.max(col(v)))),
    "constant": lambda t, c, v: used(t.select("u", c, v=lit(v)).distinct()),
    "late constant": lambda t, c, v: used(t.distinct().select("u", v=lit(v)).distinct()),
    "concat": lambda t, c, v: used(t.select("u", v=c).union(t.select("u", v=lit(v)))),
    "except": lambda t, c, v: used(t.select("u", v=c).except_(t.select("u", v=lit(v)))),
    "is_in": lambda t, c, v: used(t.where(col(c).is_in([v])), c),
    "bin": lambda t, c, v: t.group_by(col(c).bin([NEAR[c], v])).noisy_count(**PAY),
    "keys": lambda t, c, v: t.group_by(c, keys=[v]).noisy_count(**PAY),
    "key list": lambda t, c, v: t.group_by(c, keys=v).noisy_count(**PAY),
    "whole groups": lambda t, c, v: t.group_by(c, "who", keys=[(v, 1)]).noisy_count(**PAY),
    "constant key": lambda t, c, v: t.group_by(c, k=lit(v)).noisy_keys(**PAY, delta=1e-30),
    "partition": lambda t, c, v: used(*t.partition(c, [v]).values(), c),
    "max_parts": lambda t, c, v: used(t.partition(c, [NEAR[c], None], v)[None], c),
    "max_matches": lambda t, c, v: used(rows(t).join(rows(t), c, max_matches=v), "i_right"),
    "how": lambda t, c, v: used(t.join(t, "u", v), c),
    "join key": lambda t, c, v: used(t.join(t, ["u", (c, lit(v))], "left"), "i_right"),
    "public rows": lambda t, c, v: used(t.join(public({c: [v, v], "v": [v, None]}), c, "left")),
    "allocate": lambda t, c, v: used(t.allocate(epsilon=v), c),
    "lag": lambda t, c, v: used(by_person(t).window(order_by=c, v=window.lag(c, v))),
    "lead": lambda t, c, v: used(by_person(t).window(order_by=c, v=window.lead(lit(v)))),
    "window key": lambda t, c, v: used(t.group_by("u", k=lit(v)).window(order_by=lit(v), v=agg.max(c))),
    "frame end": lambda t, c, v: used(by_person(t).window(order_by=c, rows=(0, v), v=agg.max(c))),
    "frame start": lambda t, c, v: used(by_person(t).window(order_by=c, rows=(v, 0), v=agg.average(c))),
    "exact fraction": lambda t, c, v: used(by_person(t).aggregate(v=agg.quantile(c, v))),
    "fraction": lambda t, c, v: t.noisy_quantiles(c, [v], **PAY),
    "epsilon": lambda t, c, v: t.noisy_average(c, epsilon=v),
    "median's epsilon": lambda t, c, v: t.noisy_median(c, epsilon=v),
    "delta": lambda t, c, v: t.group_by(c).noisy_keys(**PAY, delta=v),
    "within": lambda t, c, v: t.noisy_sum(c, (0, 1), within=v),
    "max_rows": lambda t, c, v: t.noisy_aggregate(a=agg.variance(c), m=agg.median(c), max_rows=v, **PAY),
    "keys' max_rows": lambda t, c, v: t.group_by(c).noisy_count_distinct("i", max_rows=v, **PAY, delta=1e-30),
    "max_total": lambda t, c, v: t.noisy_sum(c, max_total=v, **PAY),
    "top": lambda t, c, v: t.group_by(c, keys=[NEAR[c], None]).noisy_top(v, **PAY),
    "score": lambda t, c, v: t.noisy_select([v, 1], lambda own: col(c) * own, **PAY),
    "threshold": lambda t, c, v: t.noisy_above_threshold([c], col, v, (0, 1), **PAY),
    "bins": lambda t, c, v: release_histogram(t, {"binned": v}, **PAY),  # each filter narrows the bounds of `who`
    "edges": lambda t, c, v: release_histogram(t, {c: [NEAR[c], v]}, **PAY),
    "bin keys": lambda t, c, v: release_histogram(t, {c: {v}}, method="filter", **PAY),
    "even": lambda t, c, v: release_histogram(t, {c: even(NEAR[c], v, 4)}, method="partition", **PAY),
    "even count": lambda t, c, v: release_histogram(t, {c: even(0, 4, v)}, method="filter", **PAY),
    "range": lambda t, c, v: release_histogram(t, {c: range(0, v)}, method="partition", **PAY),
    "histogram's max_rows": lambda t, c, v: release_histogram(t, {c: range(4)}, max_rows=v, **PAY),
    "synthetic edges": lambda t, c, v: synthesize(t, {c: [NEAR[c], v], "b": None}, **PAY),
    "max_depth": lambda t, c, v: DecisionTree(max_depth=v, **PAY).fit(t, "b", ["who"]),
    "tree's max_rows": lambda t, c, v: DecisionTree(max_rows=v, **PAY).fit(t, "b", ["who"]),
    "cuts": lambda t, c, v: DecisionTree(**PAY).fit(t.select("b", v=col(c).clip(NEAR[c], v)), "b"),
    "overfits": lambda t, c, v: ReusableHoldout(t, public({"b": [True]}), overfits=v, **PAY).averages(["b"]),
    "nearness": lambda t, c, v: ReusableHoldout(t, public({"b": [True]}), threshold=v, **PAY).averages(["b"]),
    "weights": lambda t, c, v: t.batch({"a": BY_B.format(c=c), "b": "SELECT COUNT(*) FROM t"}, weights={"a": v}, **PAY),
    "batch's max_rows": lambda t, c, v: t.batch({"a": BY_B.format(c=c)}, max_rows=v, whole=True, **PAY),
    "batch's max_total": lambda t, c, v: t.batch({"a": BY_B.format(c=c)}, max_total=v, **PAY),
    "ntile": over("ntile($v) OVER (PARTITION BY u ORDER BY {c})"),
    "nth_value": over("nth_value({c}, $v IGNORE NULLS) OVER (PARTITION BY u ORDER BY {c})"),
    "lag's distance": over("lag({c}, $v) OVER (PARTITION BY u ORDER BY {c})"),
    "lag's default": over("lag({c}, 1, $v) OVER (PARTITION BY u ORDER BY {c})"),
    **{
        unit: over(f"min({{c}}) OVER (PARTITION BY u ORDER BY {{c}} {unit} BETWEEN $v PRECEDING AND $v FOLLOWING)")
        for unit in ("ROWS", "GROUPS", "RANGE")
    },
    "LIMIT": sql("SELECT COUNT({c}) FROM (FROM limit_rows(t, 2) ORDER BY {c} LIMIT $v OFFSET $v)"),
    "subquery": sql("SELECT COUNT(*) FROM t WHERE {c} < (SELECT max(o.{c}) FROM t o WHERE o.u = t.u AND o.{c} > $v)"),
    "noisy subquery": sql("SELECT COUNT(*) FROM t WHERE {c} * $v < (SELECT AVG({c} * $v) FROM t)"),
    "ROLLUP": sql("SELECT {c} > $v AS k, b, COUNT(*), SUM(i * $v) FROM t GROUP BY ROLLUP (k, b)"),
}


def of_value(make):
    """An aggregate, exact in four ways and noisy in two."""
    return {
        "exact": lambda t, c, v: used(by_person(t).aggregate(v=make(c, v))),
        "exact, then noisy": lambda t, c, v: by_person(t).aggregate(v=make(c, v)).noisy_average("v", **PAY),
        "window": lambda t, c, v: used(by_person(t).window(v=make(c, v))),
        "running": lambda t, c, v: used(by_person(t).window(order_by=c, v=make(c, v))),
        "noisy": lambda t, c, v: t.noisy_aggregate(v=make(c, v), **PAY),
        "in groups": lambda t, c, v: t.group_by("b").noisy_aggregate(v=make(c, v), **PAY),
    }


for function in agg.sum, agg.average, agg.variance, agg.median:
    for end in pairs("i", 0):
        for how, call in of_value(lambda c, v, f=function, end=end: f(c, pairs(c, v)[end])).items():
            CALLS[f"{function.__name__}'s bounds, {end}, {how}"] = call
for function in agg.sum, agg.stddev, agg.median, agg.count_distinct, agg.max, lambda value: agg.corr(value, "f"):
    for how, call in of_value(lambda c, v, f=function: f(col(c).fill_null(v))).items():
        CALLS[f"{function.__name__} of a constant, {how}"] = call
for end in pairs("i", 0):
    CALLS |= {
        f"select, {end}": lambda t, c, v, end=end: t.noisy_select([c, "f"], col, pairs(c, v)[end], **PAY),
        f"above, {end}": lambda t, c, v, end=end: t.noisy_above_threshold([c], col, 1, pairs(c, v)[end], **PAY),
        f"population, {end}": lambda t, c, v, end=end: population_average(t, c, bounds=pairs(c, v)[end], **PAY),
        f"SQL, {end}": lambda t, c, v, end=end: t.sql(
            f"SELECT SUM({c} + 1) FROM t", bounds={c: pairs(c, v)[end]}, **PAY
        ),
    }


@cache
def opened(unit, form, filtered):
    """Tables with one schema. How each is stored, and which paths it takes, depend on its rows."""
    data = pa.table({"u": PEOPLE, "who": PEOPLE, "binned": PEOPLE, **COLUMNS})
    small = data.take([0, 2] * 1500).set_column(0, "u", [np.arange(3000) // 3 + 5])  # fits in narrow types

    def table(rows):
        if form == "parquet":
            pq.write_table(rows, rows := Path(_folder().name, token_hex(8) + ".parquet"), row_group_size=2000)
        return PrivateTable(rows, epsilon=1e12, delta=0.5, unit=unit, bounds={"who": (0, 4), "binned": (0, 4)})

    if filtered:
        return list(map(table(data).where, FILTERS))
    return list(map(table, (data[:0], data[:1], small, pa.concat_tables([small, data]))))


@cache
def _folder():
    register((folder := TemporaryDirectory()).cleanup)
    return folder


def outcomes(tables, call):
    """For each table, None or the error. No outcomes if all refuse the call before the charge, in the same words."""
    found, charged = [], False
    for table in tables:
        table = table.allocate(epsilon=1e4, delta=1e-3)
        try:
            call(table)
            found.append(None)
        except Exception as error:
            is_noisy = isinstance(error, QueryError) and str(error).startswith("Too few people")  # a paid-for answer
            found.append(None if is_noisy else (repr(error)[:100], format_exc(-4)))
        charged |= bool(table.budget.spent.epsilon)
    return found if charged or len({own and own[0] for own in found}) > 1 else []


def function_call(random):
    """A function on arguments of types that it takes, if some are soon found."""
    name, table = random.choice(list(FUNCTIONS)), opened(None, "memory", True)[0]
    for _ in range(200):
        count = random.choice(random.choice(FUNCTIONS[name])[0][:3])
        args = [random.choice(random.choice([NUMBERS, TEXTS, TIMES, ODD])) for _ in range(count)]
        for place in random.sample(range(count), min(count, random.choice([1, 1, 2]))):
            args[place] = col(random.choice(list(COLUMNS)))
        try:
            table.select(v=_call(name, *args))
            break
        except Exception:
            continue
    use = random.choice([used, lambda t: t.noisy_average("v", **PAY), lambda t: used(t.distinct("u", "v"))])
    return name, args, lambda t: use(t.with_columns(v=_call(name, *args)))


def case(_, random, tally):
    unit, form = random.choice(["u", "u", None]), random.choice(["memory", "memory", "parquet"])
    if random.random() < 0.1:
        name, args, call = function_call(random)
    else:
        name, column = random.choice(list(CALLS)), random.choice([*"ifif", *COLUMNS])
        args = column, random.choice(NUMBERS if column in "ifh" and random.random() < 0.8 else ODD)
        call = lambda t: CALLS[name](t, *args)  # noqa: E731
    found = outcomes(opened(unit, form, random.random() < 0.5), call)
    tally.update({"pairs": max(len(found) - 1, 0), "calls that were charged" if found else "calls refused": 1})
    if errors := [own for own in found if own]:
        kind = "an error that depends on the rows" if len(errors) < len(found) else "an error after the charge"
        yield (
            f"{kind}: {errors[0][0][:60]}",
            f"{name} {args!r:.200} {unit} {form} {[bool(e) for e in found]}\n{errors[0][1]}",
        )


if __name__ == "__main__":
    search(case, 20_000, __doc__)
