"""Compares a dialect with the real system, and records that system's values for tests/sql/test_dialects.py.

    python -m audit.dialects spark
    python -m audit.dialects postgres postgresql://localhost/scratch    # it makes only temporary objects

Every line of `pinqpy.sql.meanings` is tried on columns and constants, and then on random results of other lines.
"""

import json
import logging
import os
import random
import re
import sys
import time
from datetime import datetime, timedelta
from itertools import product

from harness.dialects import RECORDS, TABLE, agree, database, of_rows, ours, plain
from pinqpy import QueryError
from pinqpy.sql.dialects import rules

NESTED = 600
SAMPLES = {
    "int": ["i", "j"],
    "float": ["x", "y"],
    "number": ["i", "x", "y"],
    "bool": ["b"],
    "text": ["s", "z"],
    "date": ["d"],
    "timestamp": ["m"],
    "moment": ["d", "m"],
    "duration": ["INTERVAL '36' HOUR"],
    "interval": ["INTERVAL '1' MONTH", "INTERVAL '36' HOUR", "INTERVAL '-2' DAY"],
    "days": ["INTERVAL '1' YEAR", "INTERVAL '3' DAY"],
    "any": ["i", "y"],
    "whole": ["j", "floor(x)"],
    "constant": ["2", "0", "-1"],
    "positive": ["1", "3"],
    "negative": ["-1", "-4"],
    "word": ["'b'", "'ab'", "','", "'2024-02-29'"],
    "pattern": ["'a.b'", "'b$'", "'^[a-c]+$|^1'", r"'\d{2}'", "'(?:a|É)[^b]?'", r"'1\.'"],
}
WRITTEN = r"""
s LIKE 'a\_%' ; s LIKE '%\%%' ; s NOT LIKE '%\\%' ; s LIKE z ; s ILIKE 'éA%' ; s LIKE '%!_%' ESCAPE '!'
s LIKE 'a_b_' ; i IS NOT NULL ; b IS NOT TRUE ; NOT b IS NULL ; i IS DISTINCT FROM j ; i IS NOT DISTINCT FROM j
i <=> j ; i NOT IN (7, NULL) ; i BETWEEN j AND 7 ; i = ANY(ARRAY[7, NULL]) ; CASE i WHEN 7 THEN x ELSE j END
if(b, i, j) ; s < z ; d > '2021-01-31' ; d < m ; -2 ^ 2 ; 2 ^ 3 ^ 2 ; -i % 3 ; i / 2 * 2 ; 7 / 2.0 ; s || z = 'abcb'
s || i + 1 ; s !~ 'b' ; s NOT RLIKE 'b' ; i + j DIV 2 ; extract(year FROM d) / 10
CAST(extract(year FROM d) AS INT) / 10 ; floor(i) / 2 ; sign(i) / 2 ; div(i, 2) / 2 ; round(i, 0) / 2
extract(epoch FROM m - CAST(d AS TIMESTAMP)) ; extract(dow FROM m) ; d + INTERVAL '1 year 2 months'
d + INTERVAL '2 weeks' ; CAST(x AS NUMERIC(8)) ; CAST(round(CAST(x AS NUMERIC), 0) AS INT) ; TRY_CAST(s AS INT)
trim(LEADING FROM s) ; NULL + i ; 'a\nb' = s
"""
QUERIES = """
SELECT id FROM p ORDER BY i LIMIT 2
SELECT id FROM p ORDER BY i DESC LIMIT 2
SELECT id FROM p ORDER BY i DESC NULLS LAST LIMIT 2 OFFSET 1
SELECT DISTINCT ON (b) b, id FROM p ORDER BY b, x DESC, id
SELECT b, COUNT(*) AS n, COUNT(DISTINCT j) AS k, SUM(DISTINCT j) AS s, MIN(d) AS lo, MAX(x) AS hi FROM p GROUP BY b
SELECT AVG(i) AS a, variance(x) AS v, stddev(x) AS s, var_pop(x) AS vp, stddev_pop(i) AS sp, COUNT(i) / 2 AS h FROM p
SELECT SUM(CAST(x AS NUMERIC)) FILTER (WHERE x BETWEEN 0 AND 1) AS s, bool_and(b) AS a, bool_or(b) AS o FROM p
SELECT corr(x, y) AS r, covar_pop(x, i) AS p, covar_samp(x, i) AS s, regr_slope(x, y) AS b, regr_r2(x, y) AS q FROM p
SELECT regr_intercept(x, y) AS a, regr_count(x, i) AS n, regr_avgx(x, i) AS x, regr_sxy(x, y) AS s FROM p
SELECT percentile_cont(0.3) WITHIN GROUP (ORDER BY x DESC) AS q FROM p
SELECT percentile(x, 0.3) AS q, median(i) AS m, mean(j) AS a, count_if(b) AS n, SUM(i) / COUNT(*) AS r FROM p
SELECT id, rank() OVER (ORDER BY j) AS r, SUM(i) OVER (ORDER BY j DESC) AS s, lag(id) OVER (ORDER BY x) AS l FROM p
SELECT id FROM p WHERE i NOT IN (SELECT j FROM p WHERE j IS NOT NULL) UNION SELECT j FROM p EXCEPT SELECT 5 FROM p
""".strip().splitlines()


def spelt(dialect, name, args):
    if name.startswith("cast_"):
        type = {"double": "DOUBLE PRECISION", "text": "TEXT", "bigint": "INT"} if dialect == "postgres" else {}
        type = type.get(name[5:], name[5:].upper().replace("TEXT", "STRING" if dialect == "spark" else "TEXT"))
        cast = "TRY_CAST" if dialect == "spark" else "CAST"  # which is ANSI mode's, with null for its errors
        return f"{cast}({args[0]} AS {type}{f'(12, {args[1]})' if args[1:] else ''})"
    if name == "extract":
        return f"extract({args[0][1:-1]} FROM {args[1]})"
    if name == "make_date":  # years before 1 are null here
        return f"make_date(abs({args[0]}) % 900 + 1600, {args[1]}, {args[2]})"
    if name == "position":
        return f"position({args[1]} IN {args[0]})"
    if name == "trim" and args[1:]:
        return f"trim(BOTH {args[1]} FROM {args[0]})"
    if not name.isidentifier() or (dialect, name) == ("spark", "div"):
        return f"({args[0]} {'RLIKE' if (dialect, name) == ('spark', '~') else name.removesuffix('sum')} {args[1]})"
    return f"{name}({', '.join(args)})"


def expressions(dialect, kind_of):
    """Plain ones, and nested ones with their arguments. `kind_of` gives the type of one that both sides take."""

    def samples(kind, known):
        return known.get(kind) or [part if part == "0" else f"'{part}'" for part in kind[1:-1].split("|")]

    def escaped(text):
        return text.replace("\\", "\\\\") if dialect == "spark" else text

    lines = [(name, r.kinds + r.kinds[-1:] * r.repeats) for name, own in rules(dialect).items() for r in own]
    plain_ones, inner = [], {}
    for name, kinds in lines:
        own = [escaped(spelt(dialect, name, args)) for args in product(*(samples(kind, SAMPLES) for kind in kinds))]
        if not (valid := [text for text in own if kind_of(text)]):
            print("Never valid:", name, kinds)
        plain_ones += valid
    for text in plain_ones:
        inner.setdefault(kind_of(text), []).append(text)
    known = SAMPLES | {kind: inner[kind] for kind in ("int", "float", "text", "date", "timestamp")}
    known |= {"number": inner["int"] + inner["float"], "moment": inner["date"] + inner["timestamp"]}
    known["pattern"], chance = [*map(escaped, SAMPLES["pattern"])], random.Random(0)
    nested = {}
    for name, kinds in chance.choices(lines, k=NESTED):
        args = [chance.choice(samples(kind, known)) for kind in kinds]
        if kind_of(text := spelt(dialect, name, args)):
            nested[text] = args
    written = [escaped(text.strip()) for text in re.split("[;\n]", WRITTEN.strip())]
    return [*dict.fromkeys([*plain_ones, *filter(kind_of, written)])], nested


class Postgres:
    def __init__(self, address):
        import psycopg

        self.error, self.run = psycopg.Error, psycopg.connect(address, autocommit=True).execute
        self.run("SET TIME ZONE 'UTC'")
        types = ["int", "int", "int", "float8", "float8", "text", "text", "bool", "date", "timestamp"]
        self.run(f"CREATE TEMP TABLE p ({', '.join(map(' '.join, zip(TABLE.column_names, types, strict=True)))})")
        for row in TABLE.to_pylist():
            self.run(f"INSERT INTO p VALUES ({', '.join(['%s'] * len(row))})", [*row.values()])

    def accepts(self, query):
        return self._try(f"SELECT * FROM ({query}) q WHERE false") is not None

    def rows(self, query):
        return self._try(query)

    def columns(self, texts):
        found = ([self._try(f"{of_rows([text])} WHERE id = {id}") for id in range(len(TABLE))] for text in texts)
        return [[{} if rows is None else rows[0][1] for rows in column] for column in found]

    def _try(self, query):
        try:
            rows = self.run(query).fetchall()
        except self.error:
            return None
        if any(isinstance(cell, timedelta) and abs(cell.days) > 3e6 for row in rows for cell in row):
            return None  # as for a date past the year 9999, which Python cannot hold
        return plain([cell.replace(tzinfo=None) if isinstance(cell, datetime) else cell for cell in r] for r in rows)


class Spark:
    def __init__(self):
        from pyspark.sql import SparkSession

        os.environ["TZ"] = "UTC"  # in which pyspark shows timestamps
        time.tzset()
        # Without ANSI mode, a row that would raise an error gives null, as it does here.
        settings = {"session.timeZone": "UTC", "ansi.enabled": False, "codegen.wholeStage": False}
        settings = {f"spark.sql.{name}": value for name, value in (settings | {"shuffle.partitions": 1}).items()}
        settings |= {"spark.ui.enabled": False, "spark.driver.host": "127.0.0.1"}
        self.spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
        self.spark.sparkContext.setLogLevel("OFF")
        logging.disable()  # of each query that it refuses
        self.spark.createDataFrame(TABLE).createTempView("p")

    def accepts(self, query):
        from pyspark.errors import PySparkException

        try:
            return self.spark.sql(query) is not None
        except PySparkException:
            return False

    def rows(self, query):
        frame, in_range = self.spark.sql(query), "if(year({0}) BETWEEN 1 AND 9999, {0}, NULL)"  # as here, and in Python
        columns = [in_range.format(name) if type in ("date", "timestamp") else name for name, type in frame.dtypes]
        return plain(frame.selectExpr(*columns).collect())

    def columns(self, texts):
        batches = (self.rows(of_rows(texts[start : start + 100])) for start in range(0, len(texts), 100))
        return [[*column] for rows in batches for column in [*zip(*rows, strict=True)][1:]]


def main(dialect, *address):
    theirs, db, found = {"postgres": Postgres, "spark": Spark}[dialect](*address), database(), {}

    def mine(query):
        if query not in found:
            try:
                found[query] = ours(db, dialect, query) if theirs.accepts(query) else None
            except QueryError:
                found[query] = None
        return found[query]

    def kind_of(text):
        if not (rows := mine(of_rows([text]))):
            return None
        value = next((value for _, value in rows if value not in (None, {})), False)
        moment = isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d( .*)?", value)
        if moment and not re.match("to_char|date_format|.*(TEXT|STRING|2024-)", text):
            return "timestamp" if moment[1] else "date"
        return type(value).__name__.replace("str", "text")

    kept, nested = expressions(dialect, kind_of)
    values = dict(zip([*kept, *nested], theirs.columns([*kept, *nested]), strict=True))
    for text, args in nested.items():
        for inner in filter(None, map(values.get, args)):
            values[text] = [{} if part == {} else value for part, value in zip(inner, values[text], strict=True)]
    compared = [(text, [value for _, value in mine(of_rows([text]))], column) for text, column in values.items()]
    queries = {query: theirs.rows(query) for query in QUERIES if mine(query)}
    compared += [(query, mine(query), rows) for query, rows in queries.items()]
    differing = [case for case in compared if not agree(*case[1:])]
    for text, own, real in differing:
        print(text, *(f"\n    {a!r}, not {b!r}" for a, b in zip(own, real, strict=False) if not agree(a, b)))
    print(f"{len(differing)} of {len(values):,} expressions and {len(queries)} queries differ.")
    lines = [*([text, values[text]] for text in kept), *queries.items()]
    RECORDS.mkdir(exist_ok=True)
    (RECORDS / f"{dialect}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines), "utf-8")
    return bool(differing)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
