"""Tells the curator, at opening, that the rows have changed under a version whose answers are kept.

It can stop an opening, and has no other effect: no checksum bears on whether an answer is reused.
"""

import os
from functools import partial

import numpy as np
import pyarrow as pa

from pinqpy.engine.contract import Engine
from pinqpy.errors import DataError, QueryError
from pinqpy.expressions.tree import Column
from pinqpy.expressions.types import DATE
from pinqpy.plan.tables import During, Kind, Plan, Scan
from pinqpy.plan.totals import Checksums, Groups, Tally, WeightedCount
from pinqpy.privacy.ledger import Ledger
from pinqpy.reuse.names import name_of
from pinqpy.reuse.terms import Terms
from pinqpy.storage import answers
from pinqpy.storage.answers import Entry


def name_by_content(engine: Engine, public: Scan) -> bytes:
    return name_of(public.schema, *_checksums(engine, public, Groups()).ravel().tolist())


def check_version(engine: Engine, ledger: Ledger, terms: Terms, scan: Scan, closed: int, files: list[str]) -> None:
    """`closed` counts the closed periods. If the table is streamed from `files`, it is read only when they change."""
    if (version := terms.data_version) is None:
        return
    if scan.time and terms.closed_after is None:
        raise QueryError(
            "With periods, data_version needs closed_after: the days after a period's end in which its rows may still "
            "change, such as closed_after=3. In a dataset file, it goes beside data_version."
        )
    if not ledger.store.path or (scan.time and not closed):
        return
    kept = ledger.store.with_tables(partial(answers.checksums, version, scan.name))
    revision = terms.revisions[scan.name] = kept.get("revision", 0)
    if any(ledger.store.with_tables(partial(answers.any_under, _mark(terms, scan.name, n))) for n in range(revision)):
        raise DataError(
            f"The rows of {scan.name!r} changed under data_version {version!r} while an earlier opening was still "
            "in use, and that has since kept answers about the old ones. State a new data_version."
        )
    stamps = ((file, (own := os.stat(file)).st_size, own.st_ctime_ns, own.st_mtime_ns) for file in files)
    stamp = name_of(closed, *((own.name, own.type) for own in scan.schema), *stamps).hex() if files else None
    if stamp and kept.get("files") == stamp:
        return
    rows: Plan = (table := Scan(scan.name, scan.schema, Kind.ROWS, periods=scan.periods, time=scan.time))
    groups, labels = Groups(), [""]
    if scan.periods and scan.time:
        starts = list(map(scan.periods.start, range(closed)))
        groups = Groups((scan.periods.key(scan.time),), (pa.array(starts, DATE),))
        rows, labels = During(table, ((0, closed),)), [f" in the closed period from {start}" for start in starts]
    # Columns may come and go. Each is compared by itself, and whole rows where the columns are the same.
    names = sorted(scan.schema.names)
    found = dict(zip([*map(repr, names), repr(names)], _checksums(engine, rows, groups).tolist(), strict=True))
    with engine.execution() as execution:  # a count of rows is kept too, and reads no column
        found["rows"] = execution.totals(Tally(rows, groups, (WeightedCount(None, 1),)))[0].ravel().tolist()
    before = kept.get("columns", {})
    pairs = (zip(labels, before[name], found[name], strict=False) for name in found if name in before)
    changed = [label for own in pairs for label, old, new in own if old != new]
    has_answers = ledger.store.with_tables(partial(answers.any_under, version))
    if changed and has_answers:
        late = ", so that every period pays again, or take the late changes out of the data" * bool(scan.time)
        raise DataError(
            f"The rows of {scan.name!r} have changed{min(changed)} since they were opened as data_version {version!r}, "
            f"and its kept answers are about the old ones. State a new data_version{late}."
        )
    if changed:
        terms.revisions[scan.name] += 1
    else:
        found = before | {name: own + before.get(name, [])[len(own) :] for name, own in found.items()}
    if kept != (now := {"files": stamp, "columns": found, "revision": terms.revisions[scan.name]}):
        ledger.store.with_tables(partial(answers.keep_checksums, version, scan.name, now), write=True)


def marks_of_opening(terms: Terms) -> list[Entry]:
    """To keep with any answer, so that a later opening can tell that it is about rows that have been replaced."""
    marks = (_mark(terms, table, revision) for table, revision in terms.revisions.copy().items())
    return [Entry(name_of(mark), None, mark, b"", common=True) for mark in marks]


def _mark(terms: Terms, table: str, revision: int) -> str:
    """No version has a tab in it."""
    return f"{terms.data_version}\t{table!r}\t{revision}"


def _checksums(engine: Engine, rows: Plan, groups: Groups) -> np.ndarray:
    measure = Checksums(tuple(map(Column, sorted(rows.schema.names))))
    with engine.execution() as execution:
        return execution.totals(Tally(rows, groups, (measure,)))[0].reshape(-1, len(groups))
