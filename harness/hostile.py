"""Data at its ceilings and queries that try to be late on it, with the CPU time that they take and that was allowed."""

import json
import resource
from dataclasses import dataclass, field
from functools import cache
from time import process_time

import numpy as np
import pyarrow as pa

from pinqpy import Database, col, when
from pinqpy.api.codec import Codec, RequestCodec
from pinqpy.curator.local import LocalCurator
from pinqpy.io.dataset import Ceilings
from pinqpy.learn import DecisionTree
from pinqpy.plan.declaration import Declaration
from pinqpy.privacy.ledger import Ledger
from pinqpy.publish import release_histogram, synthesize
from pinqpy.server.messages import Request
from pinqpy.server.operations import Operations
from pinqpy.server.schedule import SPARE_MEMORY, Schedule
from pinqpy.server.work import Model
from pinqpy.server.workers import Setup, _Memory

CELL_BYTES, PERSON_ROWS = 200, 100


def worst_rows(rows, seed=0):
    """Distinct keys, one crowded key, values that crowd at every scale, and people as large as they may be."""
    random = np.random.default_rng(seed)
    return pa.table({
        "u": random.integers(2**62, size=rows),
        "w": random.integers(5_000, size=rows),
        "skew": np.where(random.random(rows) < 0.9, 7, random.integers(2**40, size=rows)),
        "f": random.random(rows) * 100,
        "crowded": 50 + 2.0 ** -random.integers(50, size=rows) * random.random(rows),
        "huge": random.random(rows) * 1e300,
        "label": random.random(rows) < 0.5,
        "giant": random.permutation(rows) // PERSON_ROWS,
        "name": pa.array(random.integers(2**62, size=rows)).cast(pa.string()),
    })  # fmt: skip


def long_rows(rows, seed=0):
    letters = np.random.default_rng(seed).choice(np.frombuffer(b"ab", np.uint8), (rows, CELL_BYTES))
    items = np.arange(rows * CELL_BYTES // 4)
    return pa.table({
        "ab": pa.array(letters.view(f"S{CELL_BYTES}").ravel()).cast(pa.string()),
        "aa": [str(row).rjust(CELL_BYTES, "a") for row in range(rows)],
        "items": pa.ListArray.from_arrays(np.arange(rows + 1) * (CELL_BYTES // 4), items),
    })  # fmt: skip


_ARROW_FACTORS = 11400714785074694791, 14029467366897019727
"""Arrow hashes a word by multiplying it and reversing the bytes. Its tables have no salt."""


def crowded_integers(count):
    """Their hashes in Arrow are consecutive, and fill one run of slots. A search for the last walks along it."""
    hashes = np.append(np.arange(64, count + 63), [64 + 2**20]).astype(np.uint64)
    return (hashes.byteswap() * np.uint64(pow(_ARROW_FACTORS[0], -1, 2**64))).view(np.int64).tolist()


@cache
def colliding_texts(count):
    """Of 16 bytes, all with one hash in Arrow: the hashes of their halves cancel."""
    first = np.random.default_rng(0).integers(1, 128, (400 * count, 8), np.uint8)
    ratio = np.uint64(_ARROW_FACTORS[1] * pow(_ARROW_FACTORS[0], -1, 2**64) % 2**64)
    texts = np.hstack([first, (first.view(np.uint64) * ratio).view(np.uint8)])
    return [bytes(text).decode() for text in texts[((texts > 0) & (texts < 128)).all(axis=1)][:count]]


@dataclass(frozen=True)
class Metered(LocalCurator):
    plans_again = False
    tables_at_most: dict = field(default_factory=dict)
    allowed: list = field(default_factory=list)

    def prepare(self, query, ask, text=None):
        ready = super().prepare(query, ask, text)
        model = Model(self.tables_at_most, lambda plan: self._settle(plan)[0], self.catalog.repeats)
        self.allowed.append(model.query(query, ready))
        return ready

    def work(self, sql, **options):
        """What the model allows, with no row read."""
        self._run("explain", sql, options)
        return self.allowed[-1]

    def measure(self, query):
        """Seconds of CPU time, and the work that was allowed. A query is SQL, or a function of the database."""
        start = process_time()
        query(Database._of(self)) if callable(query) else self._run("sql", query, {})
        return process_time() - start, self.allowed[-1]

    def fits(self, query, base):
        """Whether it runs under a reader's limit, at `base` bytes above what the model asks for. Linux alone tells."""
        room = base + int(SPARE_MEMORY * self.measure(query)[1].bytes)
        limits, pool = resource.getrlimit(resource.RLIMIT_DATA), pa.default_memory_pool()
        pa.set_memory_pool(pa.system_memory_pool())
        resource.setrlimit(resource.RLIMIT_DATA, (_Memory._used() + room, limits[1]))
        try:
            self.measure(query)
        except MemoryError:
            return False
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, limits)
            pa.set_memory_pool(pool)
        return True

    def _run(self, operation, sql, options):
        request = Request(operation, json.dumps({"sql": sql, "epsilon": 1, **options}).encode())
        return Operations(self, RequestCodec(self.tables()), Codec()).run(request)


def under(curator, ceilings):
    """With its tables as a server has them."""
    tables = Setup.of(curator, ceilings, Schedule()).tables
    return Metered(curator.ledger, curator.catalog, terms=curator.terms, tables_at_most=tables)


def metered(rows, present=1.0):
    """Tables `t` of rows, `solo` of people with a row each, `giants`, `texts` and public `p`.

    They have the share `present` of the rows that their ceilings allow.
    """
    curator, ceilings = Database(epsilon=1e4, delta=1e-3)._curator, {}

    def add(name, data, most, **declared):
        """On a ledger of its own, since one budget has one kind of unit."""
        curator.catalog.add_private(name, data, Declaration(**declared), Ledger(curator.ledger.total))
        ceilings[name] = most

    known = {"bounds": {"f": (0, 100), "crowded": (0, 100)}, "keys": {"w": range(5_000)}}
    data, texts = worst_rows(rows)[: int(rows * present)], long_rows(rows // 200)[: int(rows // 200 * present)]
    add("t", data, Ceilings(rows, cell_bytes=19), rows_per_unit=1, **known)
    add("solo", data, Ceilings(rows, 1, cell_bytes=19), unit="u", **known)
    add("giants", data, Ceilings(rows, PERSON_ROWS, cell_bytes=19), unit="giant", **known)
    add("texts", texts, Ceilings(rows // 200, cell_bytes=CELL_BYTES), rows_per_unit=1)
    curator.add_public("p", {"k": [7] * 20 + list(range(8, 1_000)), "v": range(1_012)})
    return under(curator, ceilings)


LONG_CELL = 30_000


def long_celled(kind, rows):
    """A table `t` whose cells of `s` are all long and distinct, and public `p`, with 20 matches for each row."""
    texts, items = pa.array([str(row).rjust(LONG_CELL - 4, "a") for row in range(rows)]), LONG_CELL // 4
    cells = {
        "text": texts,
        "lists of text": pa.ListArray.from_arrays(np.arange(rows + 1), texts),
        "lists of numbers": pa.ListArray.from_arrays(np.arange(rows + 1) * items, np.arange(rows * items)),
    }
    data = {"u": np.arange(rows) // 10, "z": np.zeros(rows, np.int64), "s": cells[kind]}
    database = Database(epsilon=1e4, delta=1e-3)
    database.add_private("t", pa.table(data | {"few": [[*range(20)]] * rows}), unit="u")
    database.add_public("p", {"k": [0] * 20, "v": range(20)})
    ceilings = Ceilings(rows, 10, cell_bytes=LONG_CELL, columns={"few": Ceilings(cell_bytes=80)})
    return under(database._curator, {"t": ceilings})


def _count(rest):
    return f"SELECT COUNT(*) FROM {rest}"


def _missing_from(keys, ask):
    """Every row looks for the last of `keys(count)` among the others."""

    def query(db):
        *listed, last = keys(4_000)
        rows = db["t"].select(k=when(col("f") < 200).then(last).otherwise(listed[0]))
        return ask(rows, listed).noisy_count(epsilon=1)

    return query


_BY = "w, label", "w, CASE WHEN label THEN name ELSE 'a' END = 'a'", "label, CASE WHEN f < 50 THEN 'a' ELSE 'b' END"
QUERIES = {
    "fan-out": [
        _count("t JOIN p ON skew = k WHERE f * v > 3"),
        _count("solo LEFT JOIN p ON skew = k AND f < v"),
        _count("texts, p WHERE length(ab || v) > 3"),
        lambda db: db["texts"].select_many("items", max_rows=50).noisy_count_distinct("items", epsilon=1),
    ],
    "long text": [
        _count("texts WHERE contains(repeat(aa, 20), 'aaaaaaaaaaab')"),
        _count("texts WHERE strpos(repeat(aa, 20), repeat('a', 150) || 'b') > 0"),
        _count("texts WHERE list_contains(split(replace(aa, 'a', 'a,'), ','), 'b')"),
        _count("t WHERE TRY_CAST(name AS TIMESTAMP) IS NULL AND CAST(f AS TEXT) > name"),
    ],
    "regular expressions": [
        _count("texts WHERE regexp_matches(ab, 'a[ab]{60}c')"),
        _count("texts WHERE ab LIKE '%a____________________c%'"),
        _count("texts WHERE regexp_replace(aa, 'a.*c|a', 'x', 'g') = ''"),
        _count("texts WHERE regexp_extract(ab, '(a|b)*c') = 'a'"),
    ],
    "slow arithmetic": [
        _count(f"t WHERE COALESCE({', '.join(f'u * {i}' for i in range(50, 80))}) > 0"),
        _count("t WHERE huge % 3e-300 > sin(huge)"),
        _count("t WHERE f > 3 AND w < 50"),
    ],
    "skewed and distinct keys": [
        "SELECT u, COUNT(*) FROM t GROUP BY 1",
        "SELECT name, skew, COUNT(*) FROM t GROUP BY 1, 2",
        "SELECT name, COUNT(*) FROM solo GROUP BY 1",
        "SELECT name, u, COUNT(*) FROM t GROUP BY CUBE (1, 2)",
        "SELECT COUNT(DISTINCT name) FROM t",
        "SELECT w, COUNT(DISTINCT name) FROM giants GROUP BY 1",
        _count("(SELECT name, skew, SUM(f) AS s, MEDIAN(f) AS m FROM t GROUP BY 1, 2) WHERE s > m"),
        _count("(SELECT name FROM t EXCEPT SELECT reverse(name) FROM t)"),
        _count("(SELECT f FROM t ORDER BY skew, name LIMIT 1000000)"),
    ],
    "colliding keys": [
        _missing_from(crowded_integers, lambda rows, keys: rows.where(col("k").is_in(keys))),
        _missing_from(colliding_texts, lambda rows, keys: rows.where(col("k").is_in(keys))),
        _missing_from(colliding_texts, lambda rows, keys: rows.group_by("k", keys=keys)),
    ],
    "giant people": [
        _count("giants a JOIN giants b USING (giant) WHERE a.f < b.f"),
        _count("giants a WHERE EXISTS (SELECT 1 FROM giants b WHERE a.giant = b.giant AND a.f > b.f + 100)"),
        "SELECT AVG(n) FROM (SELECT u, COUNT(*) AS n FROM solo GROUP BY 1)",
        _count("solo a JOIN solo b USING (u) WHERE a.name < b.name"),
        "SELECT AVG(n) FROM (SELECT giant, COUNT(*) AS n FROM giants GROUP BY 1)",
        _count("(SELECT LAG(name) OVER (PARTITION BY giant ORDER BY name) AS s FROM giants) WHERE s > '5'"),
        _count("(SELECT MAX(u) OVER (PARTITION BY giant ORDER BY f RANGE 9 PRECEDING) AS m FROM giants) WHERE m > 5"),
        lambda db: db["giants"].limit_rows(50).noisy_sum("f", epsilon=1),
    ],
    "many rounds": [
        "SELECT w, AVG(f), SUM(u) FROM t GROUP BY 1",
        "SELECT w, VAR_SAMP(u) FROM solo GROUP BY 1",
        "SELECT w, SUM(f), COUNT(*) FROM giants GROUP BY 1",
        "SELECT COUNT(*), SUM(f) FROM solo",
        lambda db: db.batch(
            {str(i): f"SELECT {by}, COUNT(*) FROM t GROUP BY ALL" for i, by in enumerate(_BY)}, epsilon=1
        ),
        f"SELECT {', '.join(f'SUM(u + {i})' for i in range(40))} FROM t",
        f"SELECT {', '.join(f'VAR_SAMP(length(ab) + {i})' for i in range(20))} FROM texts",
        lambda db: db.sql("SELECT name, COUNT(*) FROM solo GROUP BY 1", epsilon=1e-9),
        "SELECT MEDIAN(crowded) FROM t",
        "SELECT label, QUANTILE_CONT(crowded, 0.1), MEDIAN(u) FROM solo GROUP BY 1",
        "SELECT w, MEDIAN(crowded) FROM t GROUP BY 1",
        lambda db: db["t"].noisy_select(range(30), lambda cut: col("f") > cut, epsilon=1),
        lambda db: DecisionTree(epsilon=1, max_depth=8).fit(db["t"], "label", ["f", "crowded"]),
        lambda db: DecisionTree(epsilon=1, max_depth=12, criterion="entropy").fit(db["solo"], "label", ["f"]),
        lambda db: DecisionTree(0.01, max_depth=6, criterion="entropy", splitter="counts").fit(
            db["solo"], "label", ["w"]
        ),
    ],
    "synthetic tables": [
        lambda db: synthesize(db["t"], ["u", "w", "skew", "crowded", "name"], epsilon=50),
        lambda db: synthesize(db["giants"], {"f": range(101), "crowded": None, "w": range(0, 5_001, 100)}, epsilon=50),
    ],
    "large answers": [
        "SELECT w, label, COUNT(*), AVG(f), STDDEV(f), SUM(f) / COUNT(*) FROM t GROUP BY 1, 2",
        lambda db: release_histogram(db["t"], bins={"w": range(5_001), "f": range(101)}, method="tree", epsilon=1),
        lambda db: release_histogram(db["t"], bins={"u": range(0, 2**62, 2**20)}, method="partition", epsilon=100),
        lambda db: release_histogram(db["t"], bins={"u": range(0, 2**62, 2**20)}, method="sample", epsilon=1),
    ],
}


REPEATING = [
    _count("t JOIN p ON z = k WHERE length(s) > v"),
    _count("t LEFT JOIN p ON z = k AND length(s) > v"),
    lambda db: db["t"].select_many("few", max_rows=20).where("length(s) > few").noisy_count(epsilon=1),
]
_LONG_TEXT = [
    *REPEATING,
    _count("t a JOIN t b USING (u) WHERE a.s < b.s"),
    _count("t a JOIN t b USING (u, s)"),
    _count("(SELECT DISTINCT u, s FROM t) WHERE s > 'a'"),
    _count("(SELECT u, s FROM t INTERSECT SELECT u, s FROM t WHERE z = 0)"),
    _count("(SELECT MAX(s) OVER (PARTITION BY u ORDER BY s) AS m FROM t) WHERE m > 'a'"),
    "SELECT COUNT(DISTINCT s) FROM t",
    "SELECT s, v, COUNT(*) FROM t JOIN p ON z = k GROUP BY 1, 2",
    lambda db: db.batch({by: f"SELECT s, {by} > 0, COUNT(*) FROM t GROUP BY ALL" for by in "zu"}, epsilon=50),
    lambda db: synthesize(db["t"].join(db["p"], on={"z": "k"}), ["s", "v"], epsilon=50),
]
LONG_CELLS = {"text": _LONG_TEXT, "lists of text": REPEATING, "lists of numbers": REPEATING}
"""By the kind of cells in `long_celled`. Memory is what these are after."""


def generated(seed):
    """A query whose steps each multiply rows or text, drawn at random."""
    pick = np.random.default_rng(seed).choice
    text = ["repeat(s, 3)", "s || s", "upper(s)", "replace(s, 'a', 'aa')", "reverse(s)", "lpad(s, 300, 'a')",
            "regexp_replace(s, 'b+', 'a')", "regexp_extract(s, 'a[ab]{9}')", "split_part(s, 'bbb', 2)"]  # fmt: skip
    steps = [
        "SELECT {text} AS s, n FROM ({rows})",
        "SELECT s, n + v AS n FROM ({rows}) JOIN p ON n * 0 + 7 = k",
        "SELECT s, n FROM ({rows}) WHERE NOT contains({text}, 'aaaaaaac')",
        "SELECT DISTINCT {text} AS s, n FROM ({rows})",
        "SELECT MAX({text}) AS s, n FROM ({rows}) GROUP BY n",
        "SELECT s, n FROM ({rows}) UNION ALL SELECT aa, 1 FROM texts",
    ]
    rows = f"SELECT {pick(['ab', 'aa'])} AS s, strpos(ab, 'aaaaaa') AS n FROM texts"
    for step in pick(steps, 3, replace=False):
        rows = step.format(rows=rows, text=pick(text))
    return _count(f"({rows}) WHERE {pick(text)} LIKE '{pick(['%aab%', '%a_b_c', 'b%'])}'")
