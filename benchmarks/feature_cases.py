"""What `benchmarks.features` asks: each feature in Python and in SQL."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from benchmarks.visits import SHOPS
from pinqpy import Database, PrivateTable, agg, col, window
from pinqpy.publish import release_histogram, synthesize

SPEND = {"epsilon": 1}
LINKS = 30
GROUPINGS = ["", "country", "stars", "country, stars", "year(day)", "stars, year(day)"]
TABLES = {
    f"table {number}": f"SELECT {keys}{', ' * bool(keys)}count(*) FROM visits {'GROUP BY ALL' * bool(keys)}"
    for number, keys in enumerate(GROUPINGS)
}


@dataclass(frozen=True)
class Feature:
    ask: Callable[[PrivateTable, Database], object]
    """Given the visits, and the database for its other tables."""
    sql: str
    unit: str | None = None
    others: tuple[str, ...] = ()
    has_sql: bool = True
    """Whether pinqpy takes `sql` too, or only DuckDB does."""
    alike: str = ""
    """For DuckDB under --alike: the same answer by way of a step that privacy forces on pinqpy, and `sql` is spared."""
    command: tuple[str, ...] = ()
    """The command and its arguments, if it is not `query`."""
    over_time: str = ""
    """ "periods" or "reuse", if the tables are opened with either."""


def in_sql(sql: str, **more: object) -> Feature:
    """One that Python asks in SQL too."""
    return Feature(lambda _, database: database.sql(sql, **SPEND), sql, **more)


def chain(visits: PrivateTable, _: Database) -> object:
    def link(table: PrivateTable, step: int) -> PrivateTable:
        return table.with_columns(x=col("x") * 0.99 + step).where(col("x") > step)

    return reduce(link, range(LINKS), visits.select(x=col("price"))).noisy_count(**SPEND)


def chain_sql() -> str:
    link = "t{1} AS (SELECT * FROM (SELECT x * 0.99 + {0} AS x FROM t{0}) WHERE x > {0})"
    links = ", ".join(link.format(step, step + 1) for step in range(LINKS))
    return f"WITH t0 AS (SELECT price AS x FROM visits), {links} SELECT count(*) FROM t{LINKS}"


def inner(function: str, aggregation: Callable[[str], agg.Aggregation]) -> Feature:
    def ask(visits: PrivateTable, _: Database) -> object:
        return visits.group_by("product").aggregate(x=aggregation("price")).where("x > 80").noisy_count(**SPEND)

    return Feature(ask, f"SELECT count(*) FROM (SELECT {function}(price) x FROM visits GROUP BY product) WHERE x > 80")


def take(order: str) -> Feature:
    return Feature(
        lambda t, _: t.take(1000, order_by=order, descending=True).noisy_sum("price", **SPEND),
        f"SELECT sum(price) FROM (SELECT * FROM visits ORDER BY {order} DESC LIMIT 1000)",
        alike=f"SELECT sum(price) FROM (SELECT * FROM visits ORDER BY {order} DESC, hash(visits) LIMIT 1000)",
    )


def by_person(unit: str) -> Feature:
    return Feature(
        lambda t, _: t.group_by("country").noisy_aggregate(n=agg.count(), total=agg.sum("price"), **SPEND),
        "SELECT country, count(*), sum(price) FROM visits GROUP BY 1",
        unit,
        alike="SELECT country, sum(n), sum(total) FROM "
        f"(SELECT {unit}, country, count(*) n, sum(price) total FROM visits GROUP BY 1, 2) GROUP BY 1",
    )


def gaps(visits: PrivateTable, _: Database) -> object:
    ordered = visits.group_by("customer").window(order_by="day", before=window.lag("day"))
    return ordered.with_columns(gap=col("day") - col("before")).noisy_average("gap", **SPEND)


def trend(over_time: str) -> Feature:
    year = "day >= DATE '2023-01-01' AND day < DATE '2024-01-01'"
    sql = f"SELECT date_trunc('month', day), count(*), sum(price) FROM visits WHERE {year} GROUP BY 1"
    return in_sql(sql, unit="customer", over_time=over_time)


def fond_and_lavish(visits: PrivateTable, _: Database) -> object:
    fond, lavish = (visits.where(test).select("product") for test in ("stars = 5", "price > 200"))
    return fond.intersect(lavish).noisy_count(**SPEND)


FEATURES = {
    "count": Feature(
        lambda t, _: t.where("stars >= 4 AND day >= DATE '2022-01-01'").noisy_count(**SPEND),
        "SELECT count(*) FROM visits WHERE stars >= 4 AND day >= DATE '2022-01-01'",
    ),
    "text_filter": Feature(
        lambda t, _: t.where("customer LIKE '%77%'").noisy_count(**SPEND),
        "SELECT count(*) FROM visits WHERE customer LIKE '%77%'",
    ),
    "average": Feature(
        lambda t, _: t.group_by("country").noisy_average("price", **SPEND),
        "SELECT country, avg(price) FROM visits GROUP BY 1",
    ),
    "variance": Feature(
        lambda t, _: t.group_by("country").noisy_variance("price", **SPEND),
        "SELECT country, var_samp(price) FROM visits GROUP BY 1",
    ),
    "found_bounds": Feature(
        lambda t, _: t.group_by("country").noisy_sum("shop", **SPEND),
        "SELECT country, sum(shop) FROM visits GROUP BY 1",
    ),
    "deciles": Feature(
        lambda t, _: t.noisy_quantiles("price", [n / 10 for n in range(1, 10)], **SPEND),
        f"SELECT {', '.join(f'quantile_cont(price, 0.{n})' for n in range(1, 10))} FROM visits",
    ),
    "many_groups": Feature(
        lambda t, db: t.join(db["products"], on="product").group_by("product").noisy_count(**SPEND),
        "SELECT p.product, count(*) FROM visits v JOIN products p ON v.product = p.product GROUP BY 1",
        others=("products",),
    ),
    "text_keys": Feature(
        lambda t, _: t.group_by("customer").noisy_count(**SPEND), "SELECT customer, count(*) FROM visits GROUP BY 1"
    ),
    "uuid_keys": Feature(
        lambda t, _: t.group_by("device").noisy_count(**SPEND), "SELECT device, count(*) FROM visits GROUP BY 1"
    ),
    "top": Feature(
        lambda t, _: t.group_by("product").noisy_top(10, **SPEND),
        "SELECT product, count(*) n FROM visits GROUP BY 1 ORDER BY n DESC LIMIT 10",
    ),
    "count_distinct": Feature(
        lambda t, _: t.group_by("country").noisy_count_distinct("product", **SPEND),
        "SELECT country, count(DISTINCT product) FROM visits GROUP BY 1",
    ),
    "distinct": Feature(
        lambda t, _: t.distinct("customer", "stars").noisy_count(**SPEND),
        "SELECT count(*) FROM (SELECT DISTINCT customer, stars FROM visits)",
    ),
    "intersect": Feature(
        fond_and_lavish,
        "SELECT count(*) FROM "
        "(SELECT product FROM visits WHERE stars = 5 INTERSECT SELECT product FROM visits WHERE price > 200)",
    ),
    "chain": Feature(chain, chain_sql()),
    "lists": Feature(
        lambda t, _: t.select_many("tags", max_rows=3).group_by("tags", keys=range(20)).noisy_count(**SPEND),
        "SELECT tag, count(*) FROM (SELECT unnest(tags) tag FROM visits) GROUP BY 1",
        has_sql=False,
    ),
    "parts": Feature(
        lambda t, _: [part.noisy_count(**SPEND) for part in t.partition("shop", keys=range(SHOPS)).values()],
        ";".join(f"SELECT count(*) FROM visits WHERE shop = {shop}" for shop in range(SHOPS)),
        has_sql=False,
    ),
    "inner_sum": inner("sum", agg.sum),
    "inner_variance": inner("var_samp", agg.variance),
    "inner_median": inner("median", agg.median),
    "take": take("price"),
    "take_tied": take("stars"),
    "public_join": Feature(
        lambda t, db: t.join(db["products"], on="product").group_by("kind").noisy_average("price", **SPEND),
        "SELECT kind, avg(price) FROM visits JOIN products USING (product) GROUP BY 1",
        others=("products",),
    ),
    "private_join": Feature(
        lambda t, db: t.join(db["customers"], on="customer").where("age > 60").noisy_sum("price", **SPEND),
        "SELECT sum(price) FROM visits JOIN customers USING (customer) WHERE age > 60",
        "customer",
        ("customers",),
    ),
    "text_unit": by_person("customer"),
    "uuid_unit": by_person("device"),
    "unit_keys": Feature(
        lambda t, _: t.group_by("shop").noisy_count(**SPEND),
        "SELECT shop, count(*) FROM visits GROUP BY 1",
        "customer",
        alike="SELECT shop, sum(n) FROM (SELECT customer, shop, count(*) n FROM visits GROUP BY 1, 2) GROUP BY 1",
    ),
    "people": Feature(
        lambda t, _: t.group_by("country").noisy_count_distinct("customer", **SPEND),
        "SELECT country, count(DISTINCT customer) FROM visits GROUP BY 1",
        "customer",
    ),
    "window": Feature(
        gaps,
        "SELECT avg(gap) FROM (SELECT day - lag(day) OVER (PARTITION BY customer ORDER BY day) AS gap FROM visits)",
        "customer",
    ),
    "own_subquery": in_sql(
        "SELECT count(*) FROM visits v WHERE price > (SELECT avg(price) FROM visits w WHERE w.customer = v.customer)",
        unit="customer",
    ),
    "noisy_subquery": in_sql("SELECT count(*) FROM visits WHERE price > (SELECT avg(price) FROM visits)"),
    "rollup": in_sql("SELECT country, stars, count(*), sum(price) FROM visits GROUP BY ROLLUP (country, stars)"),
    "shares": in_sql("SELECT country, sum(price) / sum(sum(price)) OVER () FROM visits GROUP BY 1"),
    "correlation": Feature(
        lambda t, _: t.noisy_aggregate(r=agg.corr("price", "stars"), **SPEND), "SELECT corr(price, stars) FROM visits"
    ),
    "batch": Feature(
        lambda _, database: database.batch(TABLES, **SPEND),
        f"SELECT count(*) FROM visits GROUP BY GROUPING SETS ({', '.join(f'({keys})' for keys in GROUPINGS)})",
        has_sql=False,
        command=("release", "tables.sql", "--output", "release"),
    ),
    "histogram": Feature(
        lambda t, _: release_histogram(t, {"price": range(501)}, **SPEND),
        "SELECT floor(price), count(*) FROM visits GROUP BY 1",
        "customer",
        has_sql=False,
        command=("histogram", "price=0..500/500", "--output", "price.histogram"),
    ),
    "synthesize": Feature(
        lambda t, _: synthesize(t, ["country", "price", "stars", "day"], **SPEND).sample(1000),
        "SELECT count(*) FROM visits GROUP BY GROUPING SETS ((country, stars), (stars, price // 10), (stars, day))",
        has_sql=False,
        command=("synthesize", "country", "price", "stars", "day", "--rows", "1000", "--output", "rows.parquet"),
    ),
    "trend": trend("periods"),
    "trend_again": trend("reuse"),
}
