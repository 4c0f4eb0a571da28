"""The shape of each step of a plan, from those of its inputs."""

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from math import inf

import numpy as np

from pinqpy.errors import QueryError
from pinqpy.expressions.schema import UNIT, Schema
from pinqpy.expressions.tree import Column, Expr, columns_in, post_order
from pinqpy.expressions.types import arrays
from pinqpy.plan import tables as t
from pinqpy.plan.limits import MAX_MATCHES
from pinqpy.plan.values import Values, has_parameter
from pinqpy.plan.windows import Window
from pinqpy.server.ceilings import Size, TableSize, has_length
from pinqpy.server.work.lengths import Excess
from pinqpy.server.work.shapes import Shape
from pinqpy.server.work.units import CALL, SLICE_BYTES, Work, combinations, short_slices

READING = 10
"""For a cell of a table's copy, which may have left the system's cache: twice this allows for a disk of 400 MB/s."""
_STEPS = {t.Scan, t.Filter, t.Project, t.Explode, t.Partition, t.Part, t.Allocation, t.Concat, t.Join, t.Distinct,
          t.Group, t.Take, t.Skip, t.Truncation, t.Intersect, t.Except, t.During, Window, Values}  # fmt: skip


@dataclass(frozen=True)
class StepModel:
    tables: Mapping[str, TableSize]
    settle: Callable[[t.Plan], t.Plan]
    repeats: Callable[[t.Plan, tuple[Expr, ...]], int]
    """The most rows of a public table that share a key."""
    _parameters: dict[t.Plan, Shape] = field(default_factory=dict)
    _excess: Excess = field(default_factory=Excess)
    """Of the whole request."""

    def shape(
        self, plan: t.Plan, values: Iterable[Expr], given: Mapping[t.Plan, Shape] | None = None, parameter: bool = False
    ) -> Shape:
        """Of a plan from which `values` are read. The steps in `given` are not looked into.

        A `parameter` is worked out from answers between two reads, and so within the slot.
        """
        known = given or {}
        steps = post_order(plan, lambda step: () if step in known else step.inputs)
        wanted: dict[t.Plan, set[str]] = {step: set() for step in steps} | {plan: set(columns_in(values))}
        if known:  # a step on answers works out all of its columns, read or not
            wanted = {step: set(step.schema.names) for step in steps}
        for step in reversed(steps):
            for source in () if step in known else step.inputs:
                wanted[source] |= {name for name in _reads(step, wanted[step]) if name in source.schema}
        shapes = dict(known)
        for step in steps:
            if step not in known:
                shape = self._step(step, wanted[step], [shapes[source] for source in step.inputs], bool(known))
                if parameter:
                    shape = replace(
                        shape, once=shape.once + _tabling(step, shape, map(shapes.__getitem__, step.inputs))
                    )
                # The engine sets up the row-wise steps above any other step anew, for each use and each pass.
                setting_up = Work() if step.row_wise else self._excess.of_pass(shape.call / CALL)
                shapes[step] = replace(shape, each=shape.each + shape.naming() + setting_up)
        return shapes[plan]

    def _step(self, step: t.Plan, wanted: Set[str], inputs: list[Shape], on_answers: bool) -> Shape:
        if type(step) not in _STEPS:
            raise no_rule(step)
        if isinstance(step, t.Scan):
            return self._scan(step, wanted)
        if isinstance(step, Values):
            return self._parameters.get(step) or _listed(step)
        if isinstance(step, t.Join):
            return self._join(step, wanted, inputs[0], inputs[1], on_answers)
        source = replace(inputs[0], schema=step.schema)
        match step:
            case t.Filter() | t.During() | t.Partition(max_parts=None) | t.Part() | t.Allocation():
                tests = _tests(step)
                work, sizes = inputs[0].evaluate(tests)
                if not isinstance(step, t.Filter | t.During):
                    keys = step.keys if isinstance(step, t.Partition) else getattr(step.inputs[0], "keys", ())
                    work += source.hashing(sizes, len(keys)) + Work(300 * len(keys), 64 * len(keys))
                return replace(source, each=source.each + work + source.copying(source.columns.values(), 0.5)).streamed(
                    []
                )
            case t.Project():
                outputs = {name: step.value(name) for name in wanted}
                work, sizes = inputs[0].evaluate(outputs.values())
                columns = dict(zip(outputs, sizes, strict=True))
                made = {name: columns[name] for name, value in outputs.items() if type(value) is not Column}
                names: dict[Expr, Expr] = {value: Column(name) for name, value in outputs.items()}
                kept = {frozenset(map(names.__getitem__, v)): n for v, n in source.repeats.items() if v <= names.keys()}
                each = source.each + work + source.copying(made.values(), 0.5)
                return replace(source, columns=columns, repeats=kept, each=each).streamed(made)
            case t.Explode():
                lists = source.columns[step.column]
                items = min(step.max_rows, lists.longest / 4)
                rows = min(source.rows * items, lists.total / 4)
                columns = {name: size.within(rows, items) for name, size in source.columns.items()}
                longest = lists.longest * has_length(step.schema[step.column].type)
                columns[step.column] = Size(longest, lists.total).within(rows)
                repeats = {v: n * items for v, n in source.repeats.items() if step.column not in columns_in(v)}
                extra_slices = source.extra_slices + short_slices(rows, columns.values())
                made_rows = replace(source, rows=rows, columns=columns, repeats=repeats, extra_slices=extra_slices)
                made_rows = made_rows.streamed(columns)
                each = source.each + made_rows.copying([*columns.values(), Size()], 8) + made_rows.repeating()
                return replace(made_rows, each=each)
            case t.Concat():
                return _stacked(step, inputs, wanted)
        return _blocking(step, _stacked(step, inputs, inputs[0].columns.keys()) if inputs[1:] else inputs[0])

    def _scan(self, scan: t.Scan, wanted: Set[str]) -> Shape:
        table, is_people = self.tables[scan.name], scan.kind is t.Kind.PEOPLE
        repeats = {_key(scan, [Column(name)]): 1.0 for name in scan.unique}
        if is_people:
            repeats.setdefault(frozenset(), table.person_rows)
        columns = {name: table.columns[name] for name in wanted}
        text = sum(size.total for size in table.columns.values())  # the long cells of any column can end a slice
        shape = Shape(scan.schema, table.rows, columns, repeats, extra_slices=1 + text / SLICE_BYTES)
        reading = shape.copying([*columns.values(), *[Size()] * is_people], READING)
        people = self._people * is_people
        return replace(shape, once=Work(10 * people, 32 * people), each=reading)

    def _join(self, join: t.Join, wanted: Set[str], left: Shape, right: Shape, on_answers: bool) -> Shape:
        same_person = join.left.kind is join.right.kind is t.Kind.PEOPLE
        has_pairs = join.how in ("inner", "left") or join.condition is not None

        def matches(plan: t.Plan, shape: Shape, keys: tuple[Expr, ...]) -> float:
            """The most rows of this side that one row of the other can match."""
            if plan.kind is t.Kind.PUBLIC and has_parameter(plan):  # its stand-in says nothing of its rows
                return join.matches or shape.matches(keys)  # the engine enforces the first
            if has_pairs and plan.kind is t.Kind.PUBLIC and not (on_answers and self._holds_answers(plan)):
                return self.repeats(self.settle(plan) if on_answers else plan, keys)
            return shape.rows if plan.kind is t.Kind.PEOPLE and not same_person else shape.matches(keys)

        of_left, of_right = matches(join.left, left, join.left_keys), matches(join.right, right, join.right_keys)
        pairs = min(left.rows * of_right, right.rows * of_left) if has_pairs else 0
        if join.pairs_people:
            pairs = min(pairs, MAX_MATCHES * (left.rows + right.rows))
        if join.how == "left":  # a row with no match gets nulls, which are one more value
            right = replace(right, columns={name: replace(s, values=s.values + 1) for name, s in right.columns.items()})
            of_right = max(of_right, 1)
            pairs = min(pairs + left.rows, left.rows * of_right)
        sides = (left, join.left_keys, of_right, join.left), (right, join.right_keys, of_left, join.right)
        columns = {name: s.within(pairs, n) for side, _, n, _ in sides for name, s in side.columns.items()}
        passed = {*wanted, *columns_in([] if join.condition is None else [join.condition])}
        columns = {name: size for name, size in columns.items() if name in passed}
        short = short_slices(pairs, [*left.columns.values(), *right.columns.values()])
        extra_slices = max(left.extra_slices, right.extra_slices) + short
        both = Schema(join.left.schema.fields + join.right.schema.fields)
        waiting = max(side.waiting_with(keys) for side, keys, _, _ in sides)  # only one side streams
        paired = Shape(both, pairs, columns, extra_slices=extra_slices, waiting=waiting).streamed(columns)
        once, each = (
            Work(),
            paired.copying([*columns.values(), Size()], 10 if min(left.rows, right.rows) > 2**17 else 2),
        )
        each += paired.repeating() * ((join.condition is not None) + (join.how in ("inner", "left")))  # test, pass on
        each += paired.evaluate([] if join.condition is None else [join.condition])[0]
        # The engine may hold either side, unless the plan says which. It may read both to choose, and to cut.
        indexes = if_held = 0.0
        for side, keys, others, plan in sides:
            work, sizes = side.evaluate(keys)
            sizes += [Size()] * same_person
            each += side.each + work + side.hashing(sizes, right.rows if right.rows <= 2**12 else inf) * 0.5
            once += side.once
            if join.matches is None or plan.kind is t.Kind.PUBLIC:
                index, holding = side.hashing(sizes).kept(), side.holding(side.columns.values())
                once += side.each + work + index + holding
                indexes, if_held = indexes + index.held, max(if_held, index.held + holding.held)
            if join.pairs_people and others > MAX_MATCHES:  # a pass looks for keys that are crowded on this side too
                once += side.each + work + side.hashing(sizes)
                if min(of_left, of_right) > MAX_MATCHES:  # they are cut, and the join starts again
                    once += side.each + work + side.holding(side.columns.values()) + side.sorting([Size()] * 2)
        # The held side stays twice: as it was gathered, and in one array to take rows from. The other needs no index.
        once += Work(held=max(if_held - indexes, 0))
        if join.how in ("semi", "anti"):
            return replace(left, once=once + Work(each.nanoseconds), each=each, waiting=paired.waiting)
        repeats = {
            values: rows * copies
            for side, _, copies, plan in sides[: 1 if join.how == "left" else 2]
            for values, rows in side.repeats.items()
            if plan.kind is t.Kind.PEOPLE or join.kind is not t.Kind.PEOPLE
        }
        once += Work(each.nanoseconds * (join.how == "left"))
        return Shape(join.schema, pairs, columns, repeats, once, each, extra_slices, paired.waiting)

    @property
    def _people(self) -> int:
        """All tables share one list of them."""
        return sum(table.rows for table in self.tables.values() if table.person_rows)

    def _holds_answers(self, plan: t.Plan) -> bool:
        return any(isinstance(step, t.Scan) and step.name not in self.tables for step in t.walk(plan))


def no_rule(node: object) -> QueryError:
    return QueryError(f"The server cannot bound the running time of {type(node).__name__}, so it does not answer that.")


def _tabling(step: t.Plan, result: Shape, inputs: Iterable[Shape]) -> Work:
    """A step on answers keeps all of its table, and finds equal rows by sorting. Its price is taken six times."""
    work = result.holding(result.columns.values(), 5)
    if step.row_wise or isinstance(step, t.Concat):
        return work
    sorting = sum((own.sorting(list(own.columns.values())) for own in inputs), result.sorting([Size()]))
    return work + sorting * 0.25


def _tests(step: t.Plan) -> list[Expr]:
    """What a step works out for each row of its input."""
    match step:
        case t.Filter() | t.During():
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
        return columns_in(map(step.value, wanted))
    if isinstance(step, t.Group):
        return columns_in(_tests(step))
    if step.row_wise or isinstance(step, t.Concat | t.Join):
        cut = step.right.schema.names if isinstance(step, t.Join) and step.pairs_people else []
        return {*wanted, *columns_in(_tests(step)), *cut, *([step.column] if isinstance(step, t.Explode) else [])}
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
    return Shape(
        step.schema,
        rows,
        {name: size(name) for name in wanted},
        repeats,
        once,
        each,
        sum(s.extra_slices for s in inputs),
        max(s.waiting for s in inputs),
    )


def _blocking(step: t.Plan, source: Shape) -> Shape:
    """A step that holds all of its input, and may read it twice. Later passes read its result."""
    rows, columns, repeats = source.rows, dict(source.columns), dict(source.repeats)
    work, tests = source.evaluate(_tests(step))
    person, whole = [Size()] * (step.inputs[0].kind is t.Kind.PEOPLE), list(columns.values())
    once = source.holding([*whole, *person])
    once += source.hashing_lists() * (1 + isinstance(step, t.SetOperation))
    if isinstance(step, t.Group):
        keys, results = tests[: len(step.keys)], iter(tests[len(step.keys) :])
        columns = dict(zip(step.keys, keys, strict=True))
        for name, agg in step.aggregates:
            value = Size() if agg.value is None else next(results)
            columns[name] = replace(value, values=inf) if agg.function in ("min", "max") else Size()
            sorts = agg.function in ("quantile", "count_distinct") or (value.longest and agg.function != "count")
            once += Work(held=8 * rows) + source.holding([value], 60)
            once += source.sorting([value, Size()]) if sorts else Work()
        once += source.hashing([*keys, *person])
        rows, repeats = min(max(rows, 1), combinations([*keys, *person])), {_key(step, map(Column, step.keys)): 1.0}
    elif isinstance(step, t.Distinct | t.SetOperation):
        once += source.hashing([*whole, *person]) * (1 + isinstance(step, t.SetOperation))
        once += Work(scratch=2 * source.holding([*whole, *person]).held)  # rows that are compared, and that are kept
        rows = min(rows, combinations([*whole, *person]))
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
            rows = min(rows, max(step.count, 1) * combinations([*tests[: len(step.per)], *person]))
        elif isinstance(step, t.Truncation):
            repeats = {}
    # Work on people a slice at a time starts again on all rows if a person is in two slices, even the last two.
    once = source.once + (source.each + work) * 2 + once * (1 + len(person))
    columns = {name: size.within(rows) for name, size in columns.items()}
    result = Shape(
        step.schema, rows, columns, repeats, once, extra_slices=source.extra_slices + short_slices(rows, whole)
    )
    return replace(result, each=result.copying(result.columns.values(), 3))
