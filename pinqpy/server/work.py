"""The most time and memory that a query can take, from its optimised plans and public ceilings. It sees no private row.

Every table is taken to be at its ceilings, every filter to pass every row, and every key to have the most matches that
the plan allows. Times are nanoseconds of one core, from the worst data found for each kind of work: cells at their
longest, keys all distinct, patterns that defeat RE2's cache. `python -m benchmarks.server` holds them to such data.

A step or a query with no rule here is refused. A function with no rate gets a high one.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from math import inf, log, prod, sqrt
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pinqpy.curator.curator import PreparedQuery
from pinqpy.errors import QueryError
from pinqpy.estimate.linear import MAX_ENTRIES
from pinqpy.expressions.bind import bind
from pinqpy.expressions.functions.table import Term
from pinqpy.expressions.pieces import WORKING_BYTES
from pinqpy.expressions.schema import UNIT, Schema
from pinqpy.expressions.tree import Column, Expr, columns_of, post_order
from pinqpy.expressions.types import BOOL, FLOAT, arrays
from pinqpy.expressions.types.kinds import MAX_TEXT
from pinqpy.learn.job import DEEPEST, FitTree
from pinqpy.plan import queries as q
from pinqpy.plan import tables as t
from pinqpy.plan.aggregates import SPREADS, Agg
from pinqpy.plan.limits import MAX_GROUPS, MAX_MATCHES
from pinqpy.plan.report import Report
from pinqpy.plan.values import Values, has_parameter
from pinqpy.plan.windows import Window
from pinqpy.privacy.cost import Cost
from pinqpy.publish.job import SAMPLED, PublishHistogram
from pinqpy.publish.layouts import pick_method
from pinqpy.server.ceilings import Size, TableSize, has_length
from pinqpy.strategy.bounding import Bounding
from pinqpy.strategy.jobs import Context
from pinqpy.validity.job import OpenHoldout

_RATES = {
    (2, 1): "eq ne lt le gt ge and or not is_null add subtract multiply negate abs",
    (12, 1): "divide int_divide modulo mod floor_divide floor_modulo sqrt degrees radians isinf isfinite isnan sign "
    "floor ceil ceiling trunc case coalesce ifnull least greatest nullif clip is_distinct_from hour minute second "
    "millisecond microsecond epoch dayofweek dow weekday isodow length len char_length character_length strlen "
    "octet_length starts_with prefix ends_with suffix array_length list_length",
    (25, 2): "in exp ln log2 log10 asin acos atan tanh round lower lcase upper ucase substring substr left right lpad "
    "rpad repeat concat concat_strict concat_ws",
    (60, 5): "power pow log sin cos tan atan2 bin century decade year isoyear quarter month week weekofyear day "
    "dayofmonth dayofyear doy date_part datepart extract date_trunc datetrunc date_diff datediff to_timestamp epoch_ms "
    "make_date last_day dayname monthname reverse trim ltrim rtrim",
    (60, 25): "contains like like_escape ilike ilike_escape strpos instr position replace string_split str_split split "
    "string_to_array split_part list_contains array_contains list_has regexp_matches regexp_full_match",
    (170, 15): "cast try_cast date_sub datesub to_microseconds to_milliseconds to_seconds to_minutes to_hours to_days "
    "to_weeks",
    (350, 30): "strftime strptime try_strptime regexp_extract regexp_replace",
}
RATES = {name: rate for rate, names in _RATES.items() for name in names.split()}
"""By function, the time for a row and for a byte that it reads or makes."""
UNKNOWN_RATE = 5_000, 500
_REMAINDERS = ("modulo", "mod", "floor_divide", "floor_modulo")
_GROWING = ("repeat", "replace", "regexp_replace", "lpad", "rpad", "strftime", "concat_ws")
_SEARCHING = ("strpos", "instr", "position", "replace", "split", "str_split", "string_split", "string_to_array",
              "split_part", "strftime", "strptime", "try_strptime")  # fmt: skip

CALL = 100_000
"""Python's own time around one kernel, step or measure, for one slice."""
SLICE_ROWS = 2**16
HELD_ROWS = 2**26
"""The most totals of people that the engine works out in one pass, and keeps for later rounds."""
ANSWER_CELL = 1_200
"""To draw a number's noise, work out its interval, and write it for the reply and for the history."""


@dataclass(frozen=True)
class Work:
    nanoseconds: float = 0
    scratch: float = 0
    """Bytes that are given back before the next piece of work."""
    held: float = 0
    """Bytes that may stay until the query ends."""

    def __add__(self, other: "Work") -> "Work":
        return Work(self.nanoseconds + other.nanoseconds, max(self.scratch, other.scratch), self.held + other.held)

    def __mul__(self, times: float) -> "Work":
        """Done again, it uses the same memory."""
        return replace(self, nanoseconds=self.nanoseconds * times)

    @property
    def bytes(self) -> float:
        return self.scratch + self.held

    def kept(self) -> "Work":
        return Work(self.nanoseconds, held=self.bytes)


@dataclass(frozen=True)
class Shape:
    """Ceilings on the rows of a step, and on the work of making them."""

    schema: Schema
    rows: float
    columns: Mapping[str, Size]
    """Those that later steps read."""
    repeats: Mapping[frozenset[Expr], float] = field(default_factory=dict)
    """The most rows that agree on some values. In a table of people, that is among one person's rows."""
    once: Work = Work()
    each: Work = Work()
    """For every pass over the rows."""

    def matches(self, keys: Iterable[Expr]) -> float:
        shared = set(keys)
        return min([self.rows, *(rows for values, rows in self.repeats.items() if values <= shared)])

    def evaluate(self, values: Iterable[Expr]) -> tuple[Work, list[Size]]:
        results = [_evaluate(value, self) for value in values]
        sizes, rows = [size for _, size in results], min(self.rows, 4 * SLICE_ROWS)
        at_once = Work(0, sum(16 * rows + size.within(rows).total for size in sizes))  # for one slice
        return sum((work for work, _ in results), at_once), sizes

    def copying(self, sizes: Iterable[Size], per_cell: float) -> Work:
        """Moving these columns' cells, a slice at a time."""
        sizes = list(sizes)
        cells, text = self.rows * len(sizes), sum(size.total for size in sizes)
        return Work(
            per_cell * cells + min(per_cell, 16) * text / 12 + _calls(self.rows) * (1 + len(sizes) / 4),
            min(text, 2**29),
        )

    def holding(self, sizes: Iterable[Size], per_cell: float = 10) -> Work:
        """Keeping all of these columns in memory, with room to rearrange them."""
        sizes = list(sizes)
        memory = sum(8 * self.rows + size.total for size in sizes)
        return Work(self.copying(sizes, per_cell).nanoseconds, memory, memory)

    def sorting(self, keys: list[Size]) -> Work:
        text = sum(key.total for key in keys)
        return Work(
            self.rows * sum(600 if key.longest else 100 for key in keys) + 4 * text,
            40 * self.rows * len(keys) + 3 * text,
        )

    def hashing(self, keys: list[Size], distinct: float = inf) -> Work:
        """Finding each row's key in a hash table, which is slow once it outgrows the processor's caches."""
        distinct = min(distinct, _combinations(keys), self.rows)
        probe = 3 if distinct <= 2**12 else 12 if distinct <= 2**17 else 70
        time = sum(self.rows * probe * (4 if key.longest else 1) + key.total / 2 for key in keys)
        memory = 64 * distinct + sum(8 * self.rows + 2 * key.within(distinct).total for key in keys)
        return Work(time + _calls(self.rows) * len(keys), memory)


def _calls(rows: float, rows_each: float = SLICE_ROWS) -> float:
    return CALL * (1 + rows / rows_each)


def _combinations(keys: Iterable[Size]) -> float:
    return prod(float(max(key.values, 1)) for key in keys)


# Expressions


def _evaluate(value: Expr, shape: Shape) -> tuple[Work, Size]:
    if isinstance(value, Column) and value.name in shape.columns:
        return Work(), shape.columns[value.name]
    rows, steps, time, text = shape.rows, bind(value, shape.schema).steps, 0.0, 0.0
    sizes: dict[Term, Size] = {}
    # Many long values at once make the slices short.
    varying = sum(has_length(term.type) for term in steps if term.function)
    calls = _calls(rows, min(SLICE_ROWS, WORKING_BYTES / (4 * MAX_TEXT * varying + 8 * len(steps))))
    for term in steps:
        if term.is_column:
            sizes[term] = shape.columns[term.name]
        elif term.is_constant:
            length = _length(term.value) if has_length(term.type) else 0
            sizes[term] = Size(length, length * rows, 1)
        else:
            args = [sizes[arg] for arg in term.args]
            made = sizes[term] = _result(term, args, rows)
            per_row, per_byte, per_call = _rates(term, args)
            read = sum(size.total for size in args)
            time += per_row * rows * max(len(args) - 1, 1) + per_byte * read + 2 * made.total
            time += calls * (1 + per_call + len(args) / 8)
            text += made.total + (16 * read if per_byte > 5 else 0)  # a search may keep a position for each byte
    return Work(time, min(text, 3 * WORKING_BYTES)), sizes[steps[-1]]


def _length(constant: object) -> float:
    """Of text, its bytes. A number among a function's settings can be a length too."""
    if isinstance(constant, tuple | list):
        return sum(4 + (_length(item) if isinstance(item, str | bytes) else 4) for item in constant)
    if isinstance(constant, int):
        return min(abs(constant), MAX_TEXT)
    return len(constant.encode() if isinstance(constant, str) else constant) if isinstance(constant, str | bytes) else 0


def _result(term: Term, args: list[Size], rows: float) -> Size:
    values = min(3 if term.type == BOOL else inf, _combinations(args) + 1, rows)
    if not has_length(term.type):
        return Size(values=values)
    longest, total = sum(arg.longest for arg in args), sum(arg.total for arg in args)
    cap = 1.5 * max(MAX_TEXT, *(arg.longest for arg in args))  # see functions/text.py
    spare, factor = 0 if all(has_length(arg.type) for arg in term.args) else 32, 1.0
    if pa.types.is_list(term.type):
        spare, factor, cap = 4, 8, 8 * cap
    elif term.name in _GROWING:
        spare, factor = 4 * len(args) + spare, 1.5 * (1 + sum(map(_length, term.settings)))
    elif term.name in ("lower", "lcase", "upper", "ucase"):
        factor = 1.5
    elif term.name not in RATES:
        spare = int(cap)
    return Size(min((longest + spare) * factor, cap), (total + spare * rows) * factor, values).within(rows)


def _rates(term: Term, args: list[Size]) -> tuple[float, float, float]:
    """The time for a row and for a byte, and the number of CALLs that it takes to set the kernel up."""
    name, (per_row, per_byte) = term.name, RATES.get(term.name, UNKNOWN_RATE)
    texts = [setting for setting in term.settings if isinstance(setting, str)]
    reads_text = any(has_length(arg.type) for arg in term.args)
    if name in _REMAINDERS and term.type == FLOAT:
        return 6_500, 0, 0  # a step for each power of two between the two numbers
    if name in ("cast", "try_cast") and not reads_text and not has_length(term.type):
        return 8, 0, 0
    if name in ("add", "subtract") and pa.types.is_temporal(term.type):
        return 150, 0, 0  # months
    if "like" in name and re.fullmatch(r"%[^%_]*|[^%_]*%", texts[0]):
        return 40, 2, 0  # a test of one end
    if "regexp" in name or "like" in name:
        pattern, *options = texts
        # RE2 takes a few steps a byte while the states of its automaton fit in its cache, and then one for each state
        # of the pattern. Counted repeats multiply those, and RE2 refuses a product of over 1,000.
        counts = prod(float(count[-4:]) + 1 for count in re.findall(r"([0-9]+),?\}", pattern))
        states = len(pattern.encode()) * min(counts, 1_000)
        is_simple = states <= 10 or ("like" in name and "_" not in pattern and pattern.count("%") <= 2)
        slow = 0 if is_simple and name not in ("regexp_extract", "regexp_replace") else 25 * states
        if name == "regexp_replace":  # three runs, in which each match may first scan to the end of the text
            scans = 1 + args[0].longest / 2 if "g" in "".join(options[1:]) else 1
            slow = 3 * (slow + 100 + scans * (3 if is_simple else slow))
        return per_row, per_byte + slow, states * (0.2 + 20 * len(re.findall(r"\\[pP]", pattern)) / len(pattern or "."))
    setup = sum(map(_length, term.settings)) / 200
    if name in _SEARCHING:
        length = sum(map(_length, texts))
        return per_row + 30 * length * name.endswith("time"), per_byte + length / 2, setup
    return per_row + 10 * (reads_text or has_length(term.type)), per_byte, setup


# Steps


@dataclass(frozen=True)
class Model:
    tables: Mapping[str, TableSize]
    settle: Callable[[t.Plan], t.Plan]
    repeats: Callable[[t.Plan, tuple[Expr, ...]], int]
    """The most rows of a public table that share a key."""
    _sources: set[t.Plan] = field(default_factory=set)
    _parameters: dict[t.Plan, Shape] = field(default_factory=dict)

    def shape(self, plan: t.Plan, values: Iterable[Expr], given: Mapping[t.Plan, Shape] | None = None) -> Shape:
        """Of a plan from which `values` are read. The steps in `given` are not looked into."""
        known = given or {}
        steps = post_order(plan, lambda step: () if step in known else step.inputs)
        wanted: dict[t.Plan, set[str]] = {step: set() for step in steps} | {plan: _columns(values)}
        for step in reversed(steps):
            for source in () if step in known else step.inputs:
                wanted[source] |= {name for name in _reads(step, wanted[step]) if name in source.schema}
        shapes = dict(known)
        for step in steps:
            if step not in known:
                shapes[step] = self._step(step, wanted[step], [shapes[source] for source in step.inputs], bool(known))
        return shapes[plan]

    def _step(self, step: t.Plan, wanted: Set[str], inputs: list[Shape], on_answers: bool) -> Shape:
        if type(step) not in _STEPS:
            raise _no_rule(step)
        if isinstance(step, t.Scan):
            return self._scan(step, wanted)
        if isinstance(step, Values):
            return self._parameters.get(step) or _listed(step)
        if isinstance(step, t.Join):
            return self._join(step, wanted, inputs[0], inputs[1], on_answers)
        source = replace(inputs[0], schema=step.schema)
        match step:
            case t.Filter() | t.Partition(max_parts=None) | t.Part() | t.Allocation():
                tests = _tests(step)
                work, sizes = inputs[0].evaluate(tests)
                if not isinstance(step, t.Filter):
                    keys = step.keys if isinstance(step, t.Partition) else getattr(step.inputs[0], "keys", ())
                    work += source.hashing(sizes, len(keys)) + Work(300 * len(keys), 64 * len(keys))
                return replace(source, each=source.each + work + source.copying(source.columns.values(), 0.5))
            case t.Project():
                outputs = {name: step.value(name) for name in wanted}
                work, sizes = inputs[0].evaluate(outputs.values())
                made = [size for size, value in zip(sizes, outputs.values(), strict=True) if type(value) is not Column]
                names: dict[Expr, Expr] = {value: Column(name) for name, value in outputs.items()}
                kept = {frozenset(map(names.__getitem__, v)): n for v, n in source.repeats.items() if v <= names.keys()}
                each = source.each + work + source.copying(made, 0.5)
                return Shape(step.schema, source.rows, dict(zip(outputs, sizes, strict=True)), kept, source.once, each)
            case t.Explode():
                lists = source.columns[step.column]
                items = min(step.max_rows, lists.longest / 4)
                rows = min(source.rows * items, lists.total / 4)
                columns = {name: size.within(rows, items) for name, size in source.columns.items()}
                longest = lists.longest * has_length(step.schema[step.column].type)
                columns[step.column] = Size(longest, lists.total).within(rows)
                repeats = {v: n * items for v, n in source.repeats.items() if step.column not in _columns(v)}
                made_rows = replace(source, rows=rows, columns=columns, repeats=repeats)
                return replace(made_rows, each=source.each + made_rows.copying([*columns.values(), Size()], 8))
            case t.Concat():
                return _stacked(step, inputs, wanted)
        return _blocking(step, _stacked(step, inputs, inputs[0].columns.keys()) if inputs[1:] else inputs[0])

    def _scan(self, scan: t.Scan, wanted: Set[str]) -> Shape:
        table, is_people = self.tables[scan.name], scan.kind is t.Kind.PEOPLE
        repeats = {_key(scan, [Column(name)]): 1.0 for name in scan.unique}
        if is_people:
            repeats.setdefault(frozenset(), table.person_rows)
        shape = Shape(scan.schema, table.rows, {name: table.columns[name] for name in wanted}, repeats)
        reading = shape.copying([*shape.columns.values(), *[Size()] * is_people], 10 if table.in_files else 1)
        people = self._people * is_people
        return replace(shape, once=Work(10 * people, 32 * people), each=reading)

    def _join(self, join: t.Join, wanted: Set[str], left: Shape, right: Shape, on_answers: bool) -> Shape:
        same_person = join.left.kind is join.right.kind is t.Kind.PEOPLE
        has_pairs = join.how in ("inner", "left") or join.condition is not None

        def matches(plan: t.Plan, shape: Shape, keys: tuple[Expr, ...]) -> float:
            """The most rows of this side that one row of the other can match."""
            if plan.kind is t.Kind.PUBLIC and has_parameter(plan):  # a report checks that these pair no row twice
                return 1 if join.how in ("inner", "left") else shape.matches(keys)
            if has_pairs and plan.kind is t.Kind.PUBLIC and not (on_answers and self._holds_answers(plan)):
                return self.repeats(self.settle(plan) if on_answers else plan, keys)
            return shape.rows if plan.kind is t.Kind.PEOPLE and not same_person else shape.matches(keys)

        of_left, of_right = matches(join.left, left, join.left_keys), matches(join.right, right, join.right_keys)
        pairs = min(left.rows * of_right, right.rows * of_left) if has_pairs else 0
        if join.pairs_people:
            pairs = min(pairs, MAX_MATCHES * (left.rows + right.rows))
        if join.how == "left":
            of_right = max(of_right, 1)
            pairs = min(pairs + left.rows, left.rows * of_right)
        sides = (left, join.left_keys, of_right, join.left), (right, join.right_keys, of_left, join.right)
        columns = {name: s.within(pairs, n) for side, _, n, _ in sides for name, s in side.columns.items()}
        passed = {*wanted, *_columns([] if join.condition is None else [join.condition])}
        columns = {name: size for name, size in columns.items() if name in passed}
        paired = Shape(Schema(join.left.schema.fields + join.right.schema.fields), pairs, columns)
        once, each = (
            Work(),
            paired.copying([*columns.values(), Size()], 10 if min(left.rows, right.rows) > 2**17 else 2),
        )
        each += paired.evaluate([] if join.condition is None else [join.condition])[0]
        # The engine may hold either side, unless the plan says which. It may read both to choose, and to cut.
        for side, keys, _, plan in sides:
            work, sizes = side.evaluate(keys)
            sizes += [Size()] * same_person
            each += side.each + work + side.hashing(sizes, right.rows if right.rows <= 2**12 else inf) * 0.5
            once += side.once
            if join.matches is None or plan.kind is t.Kind.PUBLIC:
                once += side.each + work + side.hashing(sizes).kept() + side.holding(side.columns.values())
        if join.how in ("semi", "anti"):
            return replace(left, once=once + Work(each.nanoseconds), each=each)
        repeats = {
            values: rows * copies
            for side, _, copies, plan in sides[: 1 if join.how == "left" else 2]
            for values, rows in side.repeats.items()
            if plan.kind is t.Kind.PEOPLE or join.kind is not t.Kind.PEOPLE
        }
        return Shape(join.schema, pairs, columns, repeats, once + Work(each.nanoseconds * (join.how == "left")), each)

    @property
    def _people(self) -> int:
        """All tables share one list of them."""
        return sum(table.rows for table in self.tables.values() if table.person_rows)

    def _holds_answers(self, plan: t.Plan) -> bool:
        return any(isinstance(step, t.Scan) and step.name not in self.tables for step in t.walk(plan))

    # Queries

    def query(self, query: q.Query, ready: PreparedQuery) -> Work:
        """The plans that its job derives, for distinct counts, are cut a few times."""
        work = self._query(query, ready)
        for plan in set(ready.prepared.stability) - self._sources:
            if plan.kind is not t.Kind.PUBLIC:
                own, cuts = self._whole(plan), 3 * (plan.kind is t.Kind.PEOPLE)
                cutting = own.hashing([*own.columns.values(), Size()]) + own.holding(own.columns.values(), 40)
                work += own.once + (own.each + Work(30 * own.rows)) * (1 + cuts) + (cutting * cuts if cuts else Work())
        return work

    def scores(self, source: t.Plan, scores: Iterable[Expr]) -> Work:
        """A sum of each score, with a search for max_rows."""
        scores = list(scores)
        shape, people = self.shape(source, scores), source.kind is t.Kind.PEOPLE
        summing = Work(len(scores) * (shape.rows * (12 + 8 * people) + 6 * _calls(shape.rows)))
        return shape.once + shape.each * (1 + people) + shape.evaluate(scores)[0] + summing + _weighing(source, shape)

    def _source(self, query: q.TableQuery) -> t.Plan:
        """The plan that its job reads."""
        source = Bounding.of(
            query.source,
            query.max_rows,
            Context(lambda plan: (self.settle(plan), 1), str, lambda same: same, lambda _: 0),
        ).source
        self._sources.add(source)
        return source

    def _whole(self, plan: t.Plan) -> Shape:
        return self.shape(plan, map(Column, plan.schema.names))

    def _query(self, query: q.Query, ready: PreparedQuery) -> Work:
        match query:
            case q.Aggregate():
                return self._aggregate(query, ready)[0]
            case q.Top():
                return self._query(query.aggregate, ready)
            case Report():
                return self._report(query, ready)
            case q.Select():
                return self.scores(self._source(query), query.scores)
            case q.AboveThreshold():
                return self.scores(self._source(query), query.scores.values)
            case q.FindBounds():
                return self.scores(self._source(query), [query.value]) * 2
            case OpenHoldout():
                return self.scores(self._source(query), ())
            case FitTree():
                depth = query.depth or min(max(DEEPEST, len(query.classes).bit_length()), query.deepest)
                columns = [query.target, *(feature.column for feature in query.features)]
                shape = self.shape(source := self._source(query), columns)
                sizes = shape.evaluate(columns)[1]
                cells = 2**depth * len(query.classes) * sum(feature.width for feature in query.features)
                level = shape.each + shape.copying([Size()] * len(columns), 6) + Work(20 * shape.rows)
                coding = sum((shape.hashing([size]) for size in sizes), shape.holding(sizes, 30))
                return (
                    shape.once
                    + coding
                    + level * (depth + 2)
                    + _weighing(source, shape)
                    + Work((500 + _draw(query, ready)) * cells, 64 * cells)
                )
            case PublishHistogram():
                method = pick_method(query.axes) if query.method == "auto" else query.method
                columns = [Column(axis.name) for axis in query.axes]
                shape = self.shape(source := self._source(query), columns)
                sizes, bins = shape.evaluate(columns)[1], prod(map(len, query.axes))
                binning = sum((shape.hashing([size]) for size in sizes), shape.copying(sizes, 60))
                if method in ("flat", "tree"):
                    cells, time = bins * (2 ** len(columns) if method == "tree" else 1), 200
                else:  # every cell that occurs is kept, sorted and given noise
                    spurious = query.spurious or (SAMPLED if method == "sample" else 1)
                    cells = min(bins, shape.rows + 2 * spurious)
                    time = 600 + 150 * bins.bit_length() * (method == "partition")
                noise = Work((time + _draw(query, ready)) * cells + 30 * shape.rows, 120 * cells)
                return shape.once + (shape.each + binning) * 2 + _weighing(source, shape) + noise
        raise _no_rule(query)

    def _aggregate(self, query: q.Aggregate, ready: PreparedQuery) -> tuple[Work, Shape]:
        """And the shape of its answer."""
        query = ready.listed.get(query, query)
        source, aggs = self._source(query), list(dict.fromkeys(agg for _, agg in query.aggregates))
        by, people = [key.value for key in query.keys], source.kind is t.Kind.PEOPLE
        shape = self.shape(source, [*by, *(agg.value for agg in aggs if agg.value is not None)])
        (keying, keys), draw = shape.evaluate(by), _draw(query, ready)
        listed = [own for key in query.keys if (own := query.schema[key.name].keys) is not None]
        work = shape.once + shape.hashing([key for key in keys if key.longest]).kept()  # text gets a dictionary
        if len(listed) < len(by):
            candidates = min(shape.rows, _combinations(keys))
            least = _least_selected(ready.asked)
            groups = min(candidates, 100 + shape.rows / least, MAX_GROUPS)
            counting = (
                shape.each
                + keying
                + shape.hashing(keys)
                + Work(draw * candidates, 150 * candidates * (draw > 500), 32 * candidates)
            )
            work += (counting + shape.hashing([*keys, Size()]) + shape.holding(keys, 100)) * 2 if people else counting
            keys = [key.within(groups, min(1, 1 / least + 100 / max(shape.rows, 1))) for key in keys]
        else:
            groups = prod(map(len, listed)) if query.crossed else len(listed[0])
            longest = [int(arrays.sizes(own).max(initial=0)) for own in listed]
            keys = [Size(most, most * groups) for most in longest]
        grouping = shape.each + keying + shape.hashing([Size()] * len(by), groups) + Work(CALL * 10)
        own_totals = min(shape.rows, self._people * groups) * people
        if people:
            work += grouping + _weighing(source, shape) + shape.hashing([Size()] * bool(by), own_totals)
        one_pass = Work()
        work += shape.evaluate(agg.value for agg in aggs if agg.value is not None)[0]
        for agg in aggs:
            passes, per_row, per_group, searches = _rounds(agg, query, people, groups)
            each = per_row * shape.rows + 2 * _calls(shape.rows) + searches * CALL * (25 + len(aggs) / 4)
            sorted_values = 40 * shape.rows * (agg.function == "quantile")
            work += Work(passes * each + (per_group + 3 * draw) * groups, sorted_values, 200 * groups + 24 * own_totals)
            if searches and people:  # later rounds read each person's totals, if those fit
                passes = 1 if shape.rows <= HELD_ROWS else passes * int(shape.rows / HELD_ROWS + 1)
            if passes == 1:  # such aggregates have their pass together
                one_pass = grouping
            else:
                work += (grouping + shape.evaluate([] if agg.value is None else [agg.value])[0]) * passes
        work += one_pass
        text, cells = sum(key.total for key in keys), groups * len(query.schema)
        work += _written(cells, text)
        sizes = dict(zip(query.schema.names, [*keys, *[Size()] * len(query.aggregates)], strict=True))
        unique = {frozenset[Expr](Column(key.name) for key in query.keys): 1.0}
        return work, Shape(query.schema, groups, sizes, unique)

    def _report(self, report: Report, ready: PreparedQuery) -> Work:
        work, given = Work(), {}
        for plan in report.public:
            shape = self._whole(self.settle(plan))
            work += shape.once + shape.each + shape.holding(shape.columns.values())
            given[plan] = replace(shape, once=Work(), each=Work())
        for step in report.noisy:  # a parameter comes before the aggregates that read it
            if step in report.answers:
                own, shape = self._aggregate(report.asked[report.answers[step]], ready)
                work, given[step] = work + own, replace(shape, schema=step.schema)
            if stand_in := report.parameters.get(step):
                shape = self.shape(step, map(Column, step.schema.names), given)
                work += (shape.once + shape.each) * 6 + Work(CALL * 200)
                self._parameters[stand_in] = replace(shape, once=Work(), each=shape.copying(shape.columns.values(), 1))
        # A number that is worked out from noisy ones has a weight for each measured cell that it depends on.
        rows = sum(given[scan].rows for scan in report.answers)
        work += Work(20 * CALL + 1_000 * rows + 300 * min(rows**2, MAX_ENTRIES)) * sum(map(_formulas, report.noisy))
        rest = self.shape(report.plan, map(Column, report.plan.schema.names), given)
        # Arithmetic on answers is done on their intervals too, and rows that a join multiplies are written out.
        written = max(rest.rows * len(rest.schema) - sum(own.rows * len(own.schema) for own in given.values()), 0)
        text = sum(size.total for size in rest.columns.values())
        return work + (rest.once + rest.each) * 6 + _written(written, text)


_STEPS = {t.Scan, t.Filter, t.Project, t.Explode, t.Partition, t.Part, t.Allocation, t.Concat, t.Join, t.Distinct,
          t.Group, t.Take, t.Skip, t.Truncation, t.Intersect, t.Except, Window, Values}  # fmt: skip


def _formulas(step: t.Plan) -> int:
    if isinstance(step, t.Project):
        return sum(not isinstance(value, Column) for _, value in step.listed)
    return 3 * len(step.calls) if isinstance(step, Window) else len(getattr(step, "aggregates", ()))


def _no_rule(node: object) -> QueryError:
    return QueryError(f"The server cannot bound the running time of {type(node).__name__}, so it does not answer that.")


def _columns(values: Iterable[Expr]) -> set[str]:
    return {name for value in values for name in columns_of(value)}


def _tests(step: t.Plan) -> list[Expr]:
    """What a step works out for each row of its input."""
    match step:
        case t.Filter():
            return [step.condition]
        case t.Partition(key=key) | t.Part(source=t.Partition(key=key)):
            return [key]
        case t.Limit():
            return [*step.per, *(order.value for order in step.order_by)]
        case Window():
            reads = (value for _, call in step.calls for value in call.reads)
            return [*step.per, *(order.value for order in step.order_by), *reads]
        case t.Group():
            return [*map(Column, step.keys), *(agg.value for _, agg in step.aggregates if agg.value is not None)]
        case t.Join():
            return [*step.left_keys, *step.right_keys, *([] if step.condition is None else [step.condition])]
    return []


def _reads(step: t.Plan, wanted: Set[str]) -> Set[str]:
    """The columns of its inputs that a step reads. One that chooses among rows compares or hashes all of them."""
    if isinstance(step, t.Project):
        return _columns(map(step.value, wanted))
    if isinstance(step, t.Group):
        return _columns(_tests(step))
    if step.row_wise or isinstance(step, t.Concat | t.Join):
        cut = step.right.schema.names if isinstance(step, t.Join) and step.pairs_people else []
        return {*wanted, *_columns(_tests(step)), *cut, *([step.column] if isinstance(step, t.Explode) else [])}
    return set(step.inputs[0].schema.names)


def _key(plan: t.Plan, values: Iterable[Expr]) -> frozenset[Expr]:
    """Without the unit, on which a person's rows all agree."""
    schema, people = plan.schema, plan.kind is t.Kind.PEOPLE
    units = {Column(own.name) for own in schema if people and own.origin == UNIT and own.identifies}
    return frozenset(values) - units


def _listed(step: Values) -> Shape:
    lengths = {name: arrays.sizes(own) if has_length(own.type) else np.zeros(1) for name, own in step.columns}
    sizes = {name: Size(int(own.max(initial=0)), int(own.sum())) for name, own in lengths.items()}
    shape = Shape(step.schema, len(step.columns[0][1]), sizes)
    return replace(shape, each=shape.copying(sizes.values(), 1))


def _stacked(step: t.Plan, inputs: list[Shape], wanted: Set[str]) -> Shape:
    def size(name: str) -> Size:
        sizes = [shape.columns[name] for shape in inputs]
        return Size(max(s.longest for s in sizes), sum(s.total for s in sizes), sum(s.values for s in sizes))

    rows, repeats = sum(shape.rows for shape in inputs), {frozenset[Expr](): sum(s.matches(()) for s in inputs)}
    once, each = sum((s.once for s in inputs), Work()), sum((s.each for s in inputs), Work())
    return Shape(step.schema, rows, {name: size(name) for name in wanted}, repeats, once, each)


def _blocking(step: t.Plan, source: Shape) -> Shape:
    """A step that holds all of its input, and may read it twice. Later passes read its result."""
    rows, columns, repeats = source.rows, dict(source.columns), dict(source.repeats)
    work, tests = source.evaluate(_tests(step))
    person, whole = [Size()] * (step.inputs[0].kind is t.Kind.PEOPLE), list(columns.values())
    once = source.once + (source.each + work) * 2 + source.holding([*whole, *person])
    if isinstance(step, t.Group):
        keys, results = tests[: len(step.keys)], iter(tests[len(step.keys) :])
        columns = dict(zip(step.keys, keys, strict=True))
        for name, agg in step.aggregates:
            value = Size() if agg.value is None else next(results)
            columns[name] = replace(value, values=inf) if agg.function in ("min", "max") else Size()
            sorts = agg.function in ("quantile", "count_distinct") or (value.longest and agg.function != "count")
            once += source.holding([value], 60) + (source.sorting([value, Size()]) if sorts else Work())
        once += source.hashing([*keys, *person])
        rows, repeats = min(max(rows, 1), _combinations([*keys, *person])), {_key(step, map(Column, step.keys)): 1.0}
    elif isinstance(step, t.Distinct | t.SetOperation):
        once += source.hashing([*whole, *person]) * (1 + isinstance(step, t.SetOperation))
        rows = min(rows, _combinations([*whole, *person]))
        repeats[_key(step, map(Column, step.schema.names))] = 1.0
    elif isinstance(step, Window):
        once += source.hashing([*tests[: len(step.per)], *person]) + source.sorting([*tests, Size()])
        once += source.copying(whole, 15)
        longest = max((size.longest for size in tests), default=0)
        for name, _ in step.calls:  # one row's text can be the result of all
            columns[name] = Size(longest, longest * rows) if has_length(step.schema[name].type) else Size()
            once += source.holding([columns[name]], 400)
    else:  # a cut sorts each key's rows, and breaks ties by a hash of all their cells
        once += source.hashing([*tests, *person])
        if not (isinstance(step, t.Truncation) and source.matches(()) <= step.count):
            once += source.sorting([*tests, Size()]) + source.copying(whole, 15)
        if isinstance(step, t.Take):
            repeats[_key(step, step.per)] = min(float(step.count), source.matches(step.per))
            rows = min(rows, max(step.count, 1) * _combinations([*tests[: len(step.per)], *person]))
        elif isinstance(step, t.Truncation):
            repeats = {}
    result = Shape(step.schema, rows, {name: size.within(rows) for name, size in columns.items()}, repeats, once)
    return replace(result, each=result.copying(result.columns.values(), 3))


def _written(cells: float, text: float) -> Work:
    return Work(ANSWER_CELL * cells + 10 * text, 400 * cells + 8 * text)


def _weighing(source: t.Plan, shape: Shape) -> Work:
    """Counting each person's rows, and finding a bound on them."""
    return Work(20 * shape.rows + 100 * CALL) if source.kind is t.Kind.PEOPLE else Work()


def _draw(query: q.TableQuery, ready: PreparedQuery) -> float:
    """Of one noisy number. Noise that is wide enough is drawn with Python's integers."""
    epsilon = float(ready.asked.epsilon) or sqrt(ready.asked.rho)
    return 100 if epsilon > 1e-4 * max(ready.prepared.stability.values()) * (query.max_rows or 1) else 1_300


def _least_selected(cost: Cost) -> float:
    """Half of the lowest threshold that this cost can give partition selection. A smaller group seldom passes it."""
    surprise = -log(float(cost.delta or 1))
    return max(1.0, (sqrt(surprise / float(cost.rho)) if cost.rho else surprise / float(cost.epsilon)) / 2)


class _Rounds(NamedTuple):
    passes: int
    per_row: float
    """In each pass."""
    per_group: float
    searches: bool = False
    """Whether it looks for the scale of people's totals."""


def _rounds(agg: Agg, query: q.Aggregate, people: bool, groups: float) -> _Rounds:
    if agg.function == "quantile":  # it zooms in on where the values crowd, for a batch of groups at a time
        passes = 4 if groups == 1 else 9 if groups <= 256 else 24 if groups <= 4096 else 56
        return _Rounds(passes, 10 + 10 * people, 30_000 + 30 * CALL / max(groups, 1))
    counts, spread = agg.function.startswith("count"), agg.function in SPREADS
    ends = agg.bounds or (agg.value is not None and bind(agg.value, query.source.schema).field.bounds) or (None, None)
    bounded = counts or all(end is not None and abs(end) < 1e99 for end in ends)
    if bounded and not (people and query.max_rows is None) and not query.max_total:
        return _Rounds(1, (1 if agg.value is None else 10 if spread else 5) + 8 * people + 4 * (groups > 2**12), 0)
    # Each total takes a search for its scale, with a retry if there are groups. Each average also needs a centre.
    total = 3 if groups > 1 else 1
    averages = 0 if counts or agg.function == "sum" else 2 if spread else 1
    passes = (total if people or not averages else 1) + averages * (1 + total)
    return _Rounds(passes, 20, 300 * passes, searches=True)
