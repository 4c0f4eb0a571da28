"""Runs generated plans on long texts and lists with Arrow's room scaled down, and measures every array that is made.

    python -m audit.offsets [--cases N] [--first N] [--seed S]

An array of 2 GiB fails a query, and one person's rows can decide that. Here 128 KiB stand for 2 GiB. No function of
the engine or Arrow may return or hold a larger array with 32-bit offsets, and the limits must not change the rows.
Where pyspark is installed, some cases run the Spark engine's stages in this process, from the opening on.
"""

import traceback
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from audit import thresholds
from audit.search import search
from harness.offsets import LIMITS, ROOM, measured
from harness.rows import rows_of
from harness.spark import without_cluster
from pinqpy import Database, Via, agg, expr, window

PLANS = 10
"""In a case."""
LONG = ["ɐ" * 9_000, "b," * 14_000, "c" * 31_000]
"""Together they fit in a dictionary, and any two in a value."""
TEXTS = {
    "plain": lambda text: text,
    "large": lambda text: text.cast(pa.large_string()),
    "views": lambda text: text.cast(pa.string_view()),
    "dictionary": lambda text: text.dictionary_encode(),
    "runs": pc.run_end_encode,
}
VALUES = [
    "s", "upper(s)", "coalesce(s, z)", "greatest(s, z)", "split_part(s, ',', 1)",
    "upper(CASE WHEN k = 0 THEN s WHEN k = 1 THEN z ELSE repeat('ɐ', 2048) END)",
]  # fmt: skip
COLUMNS = "u", "k", "x", "s", "z", "l"
LIST = expr("string_split(left(s, 3), ',')")


def rows(random, long):
    """A crowd, and one person whose rows have the `long` texts."""

    def some(count, people, texts):
        repeated, distinct = random.choice(texts), random.random() < 0.5
        text = (lambda: repeated) if random.random() < 0.5 else (lambda: random.choice(texts))
        return [
            {
                "u": random.choice(people), "k": random.randrange(3), "x": row if distinct else random.randrange(3),
                "s": text(), "z": random.choice(texts), "l": [text() for _ in range(random.randrange(3))],
            }
            for row in range(count)
        ]  # fmt: skip

    short = ["a", "b", "", *[None] * random.randrange(2)]
    crowd, own = some(random.choice([2, 12]), range(5), short), some(random.choice([1, 7, 14]), [9], long + short[:1])
    return random.choice([crowd + own, own + crowd, random.sample(crowd + own, len(crowd + own))])


def stored(records, random, in_file):
    """With each column in a layout of its own, in chunks that fit."""
    kinds = [name for name in TEXTS if not in_file or name != "runs"]
    layouts = {name: TEXTS[random.choice(kinds)] for name in "szl"}
    lists = random.choice([pa.ListArray, pa.LargeListArray, pa.ListViewArray])

    def column(name, values):
        if name not in layouts:
            return pa.array(values, pa.int64())
        if name != "l":
            return layouts[name](pa.array(values, pa.string()))
        ends = np.cumsum([0, *map(len, values)])
        items = layouts[name](pa.array([item for value in values for item in value], pa.string()))
        return lists.from_arrays(*([ends[:-1], np.diff(ends)] if lists is pa.ListViewArray else [ends]), items)

    parts = [records[start : start + 2] for start in range(0, len(records), 2)]
    columns = {name: [column(name, [row[name] for row in part]) for part in parts] for name in COLUMNS}
    return pa.table({name: pa.chunked_array(chunks) for name, chunks in columns.items()})


def plan(random, database, people, depth):
    """A table with COLUMNS, and how it was made."""
    if not depth:
        return database["t"], "t"
    (table, text), choice = plan(random, database, people, depth - 1), random.choice
    unit, key, value = ["u"] * people, choice(["s", "k", "x"]), choice(VALUES)
    how, count, order = choice(["inner", "left"]), choice([1, 3, 50]), choice(["s", "x", ["k", "s"]])
    caps, far = {} if people else {"max_matches": (4, 4)}, choice(["s", "z", "l"])
    calls = {"a": window.lag("s"), "b": choice([agg.max("z"), window.first("z")])}
    each = {name: choice([agg.min, agg.max])(name) for name in COLUMNS if name not in (*unit, key, "l")}
    steps = {
        "compute": lambda: table.with_columns(s=expr(value)),
        "split": lambda: table.with_columns(l=expr("string_split(s, ',')")),
        "where": lambda: table.where("k > 0 OR length(s) > 9"),
        "explode": lambda: table.with_columns(z="l").select_many("z", max_rows=3),
        "distinct": table.distinct,
        "few distinct": lambda: table.select("u", "x", "s").distinct().with_columns(k="x", z="s", l=LIST),
        "group": lambda: table.group_by(*unit, key).aggregate(each).with_columns(l=LIST),
        "concat": lambda: table.concat(table).concat(database["t"]),
        "intersect": lambda: table.intersect(database["t"]),
        "join": lambda: table.join(database["t"], on=[*unit, "k"], how=how, **caps).with_columns({far: f"{far}_right"}),
        "join on text": lambda: table.join(database["t"], on=[*unit, "s"], how=choice(["semi", "left"]), **caps),
        "public": lambda: table.join(database["p"], on="k", how=how).with_columns(z="w"),
    }
    if people:
        steps["window"] = lambda: table.group_by("u").window(order_by=order, **calls).with_columns(s="a", z="b")
        steps["part"] = lambda: table.partition("s", keys=["a", "b"], max_parts=1)["a"]
    else:
        steps["take"] = lambda: choice([table.take, table.skip])(count, order_by=order)
    name = choice(list(steps))
    return steps[name]().select(*COLUMNS), f"{name}({text}; {key}, {value}, {how}, {count}, {order}, {far})"


def on_spark(random, tally):
    """Every total must also be that of the local engine. People have long names, to which a Via leads."""
    people, every = random.random() < 0.7, thresholds.find()
    limits = LIMITS | {"PIECE_BYTES": ROOM // random.choice([16, 128]), "ROW_BYTES": ROOM // 64}
    limits |= random.choice([{}, {"ROOM": ROOM // 8}])
    # Short rows come many to a slice, and each gets a copy of its person's name.
    data = stored(rows(random, random.sample(LONG, random.choice([0, 1, 3]))), random, False)
    names = {"u": [*range(5), 9], "name": [*"abcde", random.choice(["f", *LONG])]}
    database, details = Database(epsilon=1e6, delta=0.01), f"with {limits}, of\n{data.schema}"
    database.add_public("p", {"k": [0, 0, 1], "w": [LONG[0], "a", LONG[2]]})

    def opening():
        with without_cluster(database, 2, random.choice([1, 2])):
            if people:
                database.add_private("names", pa.table(names), unit="name")
            database.add_private("t", data, **({"unit": Via("u", "names", "u")} if people else {"rows_per_unit": 1}))

    def query():
        table, text = plan(random, database, people, random.choice([0, 1, 1, 2, 2, 3]))
        by, cut = random.choice([["s"], ["s", "x"], ["s", "z"], ["k"]]), people and random.random() < 0.3
        asked.append(f"{text}, cut: {cut}, by {by}")
        options = {"max_rows": 2} if people and not cut else {}
        (table.limit_rows(3) if cut else table).group_by(*by).noisy_count(epsilon=1e-3, delta=1e-12, **options)

    asked = ["the opening"]
    with thresholds.set_to([(one, limits[one.name]) for one in every if one.name in limits]):
        for step in opening, *[query] * PLANS:
            tally.update(["pairs", "pairs on Spark"])
            try:
                with measured() as stacks:
                    step()
            except Exception as error:
                yield f"Spark fails with {type(error).__name__}", f"{asked[-1]}, {details}\n{traceback.format_exc()}"
                return
            if stacks:
                where = " > ".join(stacks[0][-3:])
                yield f"an array is too large in {where}", f"{asked[-1]}, {details}\n{' > '.join(stacks[0])}"


def case(number, random, tally):
    if number % 4 == 1 and find_spec("pyspark"):
        yield from on_spark(random, tally)
        return
    people, in_file, every = random.random() < 0.6, random.random() < 0.3, thresholds.find("spark")
    limits = LIMITS | {name: 4 for name in ("LARGE", "BACKLOG", "_SMALL") if random.random() < 0.4}
    limits |= random.choice([{}, {"TAG_BITS": 1}, {"SLICE_BYTES": ROOM}])
    data = stored(rows(random, random.sample(LONG, random.choice([1, 3]))), random, in_file)

    def scaled():
        return thresholds.set_to([(one, limits[one.name]) for one in every if one.name in limits])

    def opened():
        with mock.patch("secrets.randbits", return_value=7):  # a cut's salt is drawn once, whatever the data
            database = Database(epsilon=1e6, delta=0.01)
        database.add_private("t", path if in_file else data, **({"unit": "u"} if people else {"rows_per_unit": 1}))
        database.add_public("p", {"k": [0, 0, 1], "w": [LONG[0], "a", LONG[2]]})
        return database

    with ExitStack() as stack:
        path = Path(stack.enter_context(TemporaryDirectory()), "t.parquet")
        if in_file:
            pq.write_table(data, path, row_group_size=2)
        with scaled():
            small = opened()
        usual = opened()
        for _ in range(PLANS):
            depth, state = random.choice([0, 1, 1, 2, 2, 3]), random.getstate()
            twin, text = plan(random, usual, people, depth)
            random.setstate(state)
            table, _ = plan(random, small, people, depth)
            by, options = random.choice([["s"], ["s", "x"], ["s", "z"], ["k"]]), {"max_rows": 2} if people else {}
            cut = people and random.random() < 0.3
            table, twin = (one.limit_rows(3) if cut else one for one in (table, twin))
            details = f"{text}, cut: {cut}, by {by}, with {limits}, in a file: {in_file}, of\n{data.schema}"
            tally["pairs"] += 1
            try:
                with scaled(), measured() as stacks:
                    table.group_by(*by).noisy_count(epsilon=1e-3, delta=1e-12, **({} if cut else options))
                    found = rows_of(table)
            except Exception as error:
                yield f"a query fails with {type(error).__name__}", f"{details}\n{traceback.format_exc()}"
                continue
            if stacks:
                yield f"an array is too large in {' > '.join(stacks[0][-3:])}", f"{details}\n{' > '.join(stacks[0])}"
            if found != rows_of(twin):
                yield "the limits change the rows", details


if __name__ == "__main__":
    search(case, 40, __doc__)
