"""Strategies for whole analyses: functions of a `harness.generated` database that ask it one or more queries."""

from collections.abc import Generator
from contextlib import suppress

from hypothesis import strategies as st

from audit.streams import streams
from harness import generated
from harness.generated import spelt
from pinqpy import BudgetExceeded, agg, col, lit, public, when
from pinqpy.learn import DecisionTree
from pinqpy.publish import release_histogram
from pinqpy.validity import ReusableHoldout

VALUE = st.sampled_from(["x", "n", "x / k", "n + k", "least(greatest(x, -2), 5)", "CASE WHEN s = 'a' THEN x END"])
TEST = st.sampled_from(["x > 0", "k = 0", "s IS NULL", "NOT n < 2", "1 / (n - 1) > 0", "k IN (0, 1)", "s LIKE 'a%'"])
KEY = st.sampled_from(["k", "s", "x", "n % 3"])
AGGREGATE = spelt(
    "COUNT(*)", "COUNT({v})", "COUNT(DISTINCT {v})", "COUNT(DISTINCT u)", "count_if({t})", "SUM({v})", "AVG({v})",
    "var_pop({v})", "stddev({v})", "stddev_pop({v})", "variance({v})", "median({v})", "quantile_cont({v}, 0.9)",
    "corr({v}, n)", "regr_slope(x, {v}) FILTER (WHERE {t})", "SUM({v}) FILTER (WHERE {t}) / SUM({v})",
    "COUNT(*) / (SELECT COUNT(*) FROM other)",
    v=VALUE, t=TEST,
)  # fmt: skip
TABLE = spelt(
    "t AS r",
    "(SELECT u, k, s, x, n FROM t {set} SELECT u, k, s, x, n FROM other WHERE {t}) AS r",
    "(SELECT DISTINCT u, k, s, x, n % 2 AS n FROM t) AS r",
    "(SELECT DISTINCT ON (u) u, k, s, x, n FROM t ORDER BY u, {v}) AS r",
    "(SELECT u, k, MAX(s) AS s, AVG(x) AS x, COUNT(*) AS n FROM t GROUP BY u, k HAVING {t}) AS r",
    "(SELECT u, MIN(k) AS k, any_value(s) AS s, stddev(x) AS x, SUM(k) AS n FROM t GROUP BY u) AS r",
    "(SELECT u, k, s, x, n FROM {rows} ORDER BY {v} DESC LIMIT 3 OFFSET 1) AS r",
    "(SELECT k, s, COUNT(DISTINCT u) AS u, median(x) AS x, COUNT(n) AS n FROM {rows} GROUP BY k, s) AS r",
    "{rows} AS r {how} JOIN labels USING (k)",
    "(SELECT a.u, a.k, a.s, b.x, b.n FROM t a {how} JOIN other b ON a.u = b.u AND a.n <= b.n) AS r",
    "(SELECT * FROM t a WHERE {no} EXISTS (SELECT 1 FROM other b WHERE a.u = b.u AND {t})) AS r",
    "(SELECT * FROM t WHERE u IN (SELECT u FROM other WHERE {t})) AS r",
    "(SELECT a.u, a.k, a.s, b.x, w AS n FROM t a, labels l, other b WHERE a.k = l.k AND a.u = b.u AND w < 3) AS r",
    "(SELECT a.u, a.k, a.s, b.x, b.n FROM other b JOIN t a ON a.u = b.u JOIN labels l ON b.k = l.k WHERE w > 1) AS r",
    "(SELECT a.u, a.k, a.s, b.x, b.n FROM t a JOIN labels l ON a.k = l.k JOIN other b ON a.u = b.u AND b.x > 0) AS r",
    "(SELECT u, a.k, s, x * l.w AS x, n FROM labels l CROSS JOIN labels m JOIN t a ON a.k = l.k AND n = m.k) AS r",
    set=st.sampled_from(["UNION", "UNION ALL", "INTERSECT", "EXCEPT"]), no=st.sampled_from(["", "NOT"]),
    how=st.sampled_from(["", "LEFT", "RIGHT", "FULL"]), rows=st.just("ROWS"), t=TEST, v=VALUE,
)  # fmt: skip
SQL = spelt(
    "SELECT {a} AS a, {b} AS b FROM {table}",
    "SELECT {a} AS a FROM {table} WHERE {t} UNION ALL SELECT {b} FROM t",
    "SELECT {t} AS key, {a} AS a FROM {table} GROUP BY 1 HAVING COUNT(*) > 0 ORDER BY a DESC LIMIT 2",
    "SELECT {key}, {a} AS a FROM {table} WHERE {t} GROUP BY 1",
    "SELECT DISTINCT {key} FROM {table}",
    "WITH g AS (SELECT {key}, COUNT(*) AS c FROM {table} GROUP BY 1) SELECT *, c / (SELECT SUM(c) FROM g) FROM g",
    a=AGGREGATE, b=AGGREGATE, table=TABLE, t=TEST, key=KEY,
)  # fmt: skip
REPORT = spelt(
    "SELECT (SELECT {a} FROM {table}) AS a, (SELECT {b} FROM other) AS b, (SELECT COUNT(*) FROM t WHERE {t}) AS c",
    "SELECT COUNT(*) - (SELECT COUNT(*) FROM other) AS a, SUM(least(greatest(x, 0), 1)) AS b FROM t",
    "SELECT * FROM (SELECT {a} AS a FROM {table}) AS p CROSS JOIN (SELECT {b} AS b FROM other) AS q",
    "SELECT {t} AS key, {a} AS a FROM t GROUP BY 1 HAVING COUNT(*) > (SELECT {b} FROM other) / 10",
    "SELECT * FROM (SELECT {key} AS key, {a} AS a FROM t GROUP BY 1) AS p "
    "{how} JOIN (SELECT {key} AS key, {b} AS b FROM other GROUP BY 1) AS q USING (key)",
    "SELECT {key} AS key, COUNT(*) AS a FROM t GROUP BY 1 UNION ALL SELECT {key}, COUNT(*) FROM other GROUP BY 1",
    "SELECT {t} AS key, {key}, {a} AS a FROM {table} GROUP BY {sets} (1, 2)",
    "SELECT {t} AS key, SUM({a}) OVER (ORDER BY key) AS a, rank() OVER (ORDER BY {b}) AS b FROM {table} GROUP BY 1",
    "SELECT {a} AS a FROM {table} WHERE n > (SELECT {b} FROM other)",
    "SELECT {a} AS a FROM {table} JOIN (SELECT {t} AS key, {b} AS b FROM other GROUP BY 1) ON key = (k = 0) AND x < b",
    "SELECT {t} AS key, {a} AS a FROM {table} JOIN (VALUES (0), (0), (1)) v(j) ON k = j GROUP BY 1",
    "SELECT SUM(c) AS a FROM (SELECT COUNT(*) AS c FROM {table} GROUP BY {key} UNION ALL SELECT SUM(n) FROM other)",
    "SELECT MAX(a) AS a FROM (SELECT {a} AS a FROM {table} GROUP BY {t})",
    "PIVOT (SELECT * FROM {table}) ON k IN (0, 1) USING {a} GROUP BY s",
    sets=st.sampled_from(["ROLLUP", "CUBE", "GROUPING SETS"]),
    a=AGGREGATE, b=AGGREGATE, table=TABLE, t=TEST, key=KEY, how=st.sampled_from(["", "LEFT", "FULL"]),
)  # fmt: skip
TRAINING = {"k": [0, 1, 2, None], "s": ["a", "a", "b", None], "x": [0.0, 1.0, 7.5, -3.0], "n": [0, 1, None, 5]}


@st.composite
def spending(draw, people, budget):
    cost = {generated.BUDGETS[budget][1]: draw(st.sampled_from([0.3, 1, 50]))}
    return cost | ({"max_rows": draw(st.sampled_from([None, 1, 2, 5]))} if people else {})


@st.composite
def sql(draw, texts, people, budget):
    text, options = draw(texts), draw(spending(people and draw(st.booleans()), budget))
    if "ROWS" in text:
        text = text.replace("ROWS", "limit_rows(t, 2)" if people else "t")
        options.pop("max_rows", None)
    if not people and any(words in text for words in ("other b", "u IN")):
        options["max_matches"] = draw(st.integers(1, 3))
    return lambda database: database.sql(text, **options)


PUBLISHED = spelt(
    "SELECT COUNT(*) AS a FROM t",
    "SELECT {key}, {a} AS a, {b} AS b FROM t GROUP BY 1",
    "SELECT {key}, {t} AS key, {a} AS a FROM t GROUP BY 1, 2",
    "SELECT {key}, {a} AS a FROM t WHERE {t} GROUP BY ROLLUP (1)",
    "SELECT {a} AS a, {c} AS c FROM other WHERE {t}",
    "SELECT {key}, SUM(x) AS a FROM t GROUP BY 1",
    "SELECT SUM(x) AS a, COUNT(*) AS b FROM t WHERE {t}",
    key=st.sampled_from(["k", "k // 2", "k > 1", "s", "x > 0", "CASE WHEN s = 'a' THEN 'a' ELSE 'b' END"]),
    t=TEST, c=AGGREGATE,
    **dict.fromkeys("ab", st.sampled_from(["COUNT(*)", "COUNT(x)", "SUM(least(greatest(x, -2), 5))", "AVG(n % 3)"])),
)  # fmt: skip


@st.composite
def batches(draw, people, budget):
    texts = {str(number): text for number, text in enumerate(draw(st.lists(PUBLISHED, min_size=2, max_size=5)))}
    options = draw(spending(people, budget)) | {"whole": draw(st.booleans())}

    def ask(database):
        yield repr([table.intervals().to_pylist() for table in database.batch(texts, **options).values()])

    return ask


@st.composite
def trees(draw, people, budget):
    options = draw(spending(people, budget)) | {"max_depth": draw(st.sampled_from([None, 1, 2, 3]))}
    options |= draw(st.sampled_from([{"splitter": "counts"}, *({"criterion": c} for c in ("gini", "entropy", "max"))]))
    columns = {"y": draw(generated.conditions), "a": col("n").clip(0, 5), "b": when(col("s") == "a").then("a")}
    return lambda table: DecisionTree(**options).fit(table.select(**columns), "y")


@st.composite
def histograms(draw, people, budget):
    method = draw(st.sampled_from(["auto", "flat", "tree", "filter", "sample", "partition"]))
    axes = {"x": [-10, -1, 0, 0.1, 7.5, 10], "n": range(-8, 120), "s": ["a", ""], "k": range(3)}
    bins = {name: axes[name] for name in draw(st.sampled_from(["x", "n", "xs", "snk"]))}
    options = draw(spending(people, budget))
    return lambda table: release_histogram(table, bins, method=method, **options)


@st.composite
def others(draw, people, budget):
    """What `generated.questions` leaves out."""
    value, bounds, options = draw(generated.values), draw(generated.bounds), draw(spending(people, budget))
    limit = {"max_rows": 2} if people else {}
    return draw(st.sampled_from([
        lambda table: table.noisy_quantiles(value, [0, 0.25, 0.5, 0.99], bounds, **options),
        lambda table: table.noisy_aggregate(n=agg.count(), spread=agg.stddev(value, bounds), **options),
        lambda table: table.group_by("k", keys=[0, 1, None]).noisy_keys(**options),
        lambda table: table.noisy_sum(value, (-3, 10), within=25, **limit),
    ]))  # fmt: skip


@st.composite
def parts(draw, people, budget):
    """A query on each part of a partition, and a second on one of them."""
    question = draw(generated.questions(people, budget))
    key, most = draw(st.sampled_from([col("k"), col("n") % 2])), draw(st.sampled_from([None, 1, 2])) if people else None

    def ask(table):
        split = table.partition(key, keys=[0, 1, None], max_parts=most)
        return [question(split[name]) for name in (0, 1, None, 0)]

    return ask


@st.composite
def capped(draw, people, budget):
    """More queries than a cap can pay for: on the capped table, its parts, a cap within it, and a mixture."""
    total, currency = generated.BUDGETS[budget]
    limit = {"max_rows": 1} if people else {}
    counts = st.just(lambda table: table.noisy_count(**{currency: 1}, **limit))
    asked = st.tuples(st.integers(0, 4), counts | generated.questions(people, budget))
    queries, cap = draw(st.lists(asked, min_size=3, max_size=5)), draw(st.sampled_from([1, 1.5, 2]))

    def ask(table):
        own = table.allocate(**{currency: cap}, delta=0.02 if "delta" in total else None)
        split = own.partition("k", keys=[0, 1])
        tables = own, split[0], split[1], own.allocate(**{currency: 9}), own.concat(table.where(col("k") == 7))
        for position, question in queries:
            try:
                question(tables[position])
            except BudgetExceeded as refusal:
                yield str(refusal)

    return ask


SCORE = st.builds(lambda value, factor: value.cast(float) * factor, generated.values, st.sampled_from([1, 100, -100]))
SCORES = st.lists(SCORE, min_size=1, max_size=5)
BOUNDS = st.sampled_from([(0, 1), (0, 10), (-10, 10), (-1, 1), (-10, -1), (0.5, 7.5), (3, 3), (0, 2**62)])


@st.composite
def first_above(draw, people, budget):
    scores, bounds, options = draw(SCORES), draw(BOUNDS), draw(spending(people, budget))
    bar = draw(st.sampled_from([-5, 0, 3, 30]))
    return lambda table: generated.or_reason(
        lambda: table.noisy_above_threshold(range(len(scores)), scores.__getitem__, bar, bounds, **options)
    )


@st.composite
def holdouts(draw, people, budget):
    """Each batch of scores but the first depends on the answers to the one before."""
    options = draw(spending(people, budget)) | {"overfits": draw(st.sampled_from([1, 1, 2, 4]))}
    options["threshold"] = draw(st.sampled_from([None, 0.001, 0.2]))
    batches = draw(st.lists(st.tuples(SCORES, BOUNDS), min_size=1, max_size=3))

    def ask(table):
        holdout, sign = ReusableHoldout(table, public(TRAINING), **options), 1
        yield repr(holdout)
        with suppress(BudgetExceeded):
            for scores, bounds in batches:
                averages = holdout.averages([score * sign for score in scores], bounds)
                sign = -1 if averages[0].overfit else 1
                yield repr([(float(one), one.overfit, one.interval()) for one in averages]), holdout.overfits_left

    return ask


@st.composite
def shortcuts(draw, people, has_unit):
    """Steps straight on a table, lists and all, which the engine has its own ways to run."""
    test, order, down = draw(generated.conditions), draw(st.sampled_from("xnk")), draw(st.booleans())
    inner = {"k": agg.sum(col("x") > 0), "s": agg.min("s"), "x": agg.average("n", (0, 5)), "n": agg.sum("n", (-3, 9))}
    steps = [
        lambda table: table.where(test),
        lambda table: table.where(test).select_many("items", max_rows=2).with_columns(k="items"),
        lambda table: table.with_columns(x=lit(0.5), n=col("n") % 2).distinct(),
        lambda table: table.group_by("u").aggregate(inner),
        *[lambda table: table.take(2, order_by=order, descending=down)] * (0 if people else 3),
    ]
    step = draw(st.sampled_from(steps))
    return lambda db: step(db["t"].limit_rows(2) if has_unit and not people else db["t"]).select(*generated.COLUMNS)


@st.composite
def public_joins(draw):
    """Of a table of rows, which pays for the matches that the optimiser counts."""
    source, how = draw(generated.plans(False, draw(st.integers(0, 1)))), draw(st.sampled_from(["inner", "left"]))
    return lambda db: source(db).join(db["labels"], on="k", how=how).select(*generated.COLUMNS)


FRONTS = {
    "Python": [generated.questions] * 8 + [others],
    "parts": [parts],
    "caps": [capped],
    "trees": [trees],
    "histograms": [histograms],
    "thresholds": [first_above],
    "holdouts": [holdouts],
}
WEIGHTS = {
    "Python": 24, "SQL": 7, "reports": 5, "parts": 2, "caps": 1, "trees": 3, "histograms": 5, "thresholds": 3,
    "holdouts": 3, "streams": 3, "joins": 1, "batches": 3,
}  # fmt: skip
"""How often each kind of analysis comes."""


@st.composite
def analyses(draw, front, unit):
    """A kind of budget, and a function of a database and its records. `unit` says what a person is.

    The function yields whatever it sees besides the curator's answers.
    """
    budget, has_unit = draw(st.sampled_from(list(generated.BUDGETS))), unit == "a column"
    if front == "streams":
        return budget, draw(streams(unit, budget))
    if front in ("SQL", "reports"):
        plan, question = (lambda database: database), draw(sql(SQL if front == "SQL" else REPORT, has_unit, budget))
    elif front == "batches":
        plan, question = (lambda database: database), draw(batches(has_unit, budget))
    elif front == "joins":
        plan, question = draw(public_joins()), draw(generated.questions(False, budget))
    else:
        people = has_unit and draw(st.sampled_from([True, True, False]))
        plans = generated.plans(people, draw(st.sampled_from([0, 1, 1, 2, 2, 3])))  # deep ones are often empty
        plans = shortcuts(people, has_unit) if draw(st.sampled_from([False] * 4 + [True])) else plans
        plan, question = (
            draw(plans),
            draw(draw(st.sampled_from(FRONTS[front]))(people, budget)),
        )

    def ask(database, records):
        if isinstance(seen := question(plan(database)), Generator):
            yield from seen

    return budget, ask
