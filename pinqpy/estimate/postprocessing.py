"""The rest of a report's plan, after the noise. It sees only answers and public tables."""

from collections.abc import Callable, Mapping, Sequence, Set
from math import prod

import numpy as np
import pyarrow as pa

from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Columns, Estimate, Exact
from pinqpy.estimate.derived import as_numbers
from pinqpy.estimate.matrices import Rows
from pinqpy.estimate.sheets import Sheet, run_on, stack
from pinqpy.estimate.windows import grouped, windowed
from pinqpy.expressions.tree import Column, Expr, columns_in, post_order
from pinqpy.expressions.types import matching
from pinqpy.expressions.types.arrays import decoded, numbers, truth, where_valid
from pinqpy.plan import tables as t
from pinqpy.plan.aggregates import COUNTS, Agg
from pinqpy.plan.build import spare_name
from pinqpy.plan.limits import MAX_GROUPS
from pinqpy.plan.queries import Aggregate, check_cells
from pinqpy.plan.report import Report
from pinqpy.plan.windows import Framed, Window

_PAIRING = ("inner", "left")


_NO_INTERVALS = "Counts and ranks of groups follow their noisy values, and have no intervals."
_SHOWN_ONLY = "Totals of groups leave out the keys that are missing."


class Postprocessing:
    def __init__(self, report: Report, listed: Mapping[Aggregate, Aggregate], count: Callable[[t.Plan], int]) -> None:
        """`listed` has each aggregate with its public keys, and `count` gives the rows of a public plan."""
        self._report = report
        self.keeps_margins = all(_keeps_margins(step, noisy) for step, noisy in report.noisy.items())
        self._partial = _of_selected_keys(report, listed)
        _check_cross_joins(report, listed)
        for plan in report.singles:
            if (rows := count(plan)) > 1:
                raise QueryError(
                    f"A subquery used as a value needs one row, and has {rows:,}. Aggregate it, as with AVG."
                )
        for plan in () if report.aggregates else report.public:
            if (rows := count(plan)) > MAX_GROUPS:
                raise QueryError(f"This query has {rows:,} rows, and the limit is {MAX_GROUPS:,}. Add a LIMIT.")
            check_cells(rows * len(report.plan.schema))

    def measure(
        self, release: Callable[[Aggregate, Mapping[t.Plan, Sheet]], Columns], read: Callable[[t.Plan], pa.Table]
    ) -> None:
        """Release each aggregate, given the tables that are known so far. `read` gives the rows of a public plan.

        Only the steps that lead to a parameter are run, and only for their values. Their work is then that of a
        plan on plain tables, which a server can price. That of following errors has no such bound.
        """
        report = self._report
        needed = {step for plan in report.parameters for step in t.walk(plan)}
        tables = {plan: Sheet.of(plan.schema, read(plan)) for plan in report.public if plan in needed}
        for step in report.noisy:
            if aggregate := report.answers.get(step):
                columns = release(aggregate, tables).items()
                plain = {name: Exact(own.values) if isinstance(own, Estimate) else own for name, own in columns}
                tables[step] = Sheet(step.schema, plain)
            elif step in needed:
                tables[step] = Sheet(step.schema, _apply(step, [tables[plan] for plan in step.inputs], False))

    def run(
        self, released: Callable[[Aggregate], Columns], read: Callable[[t.Plan], pa.Table]
    ) -> tuple[Columns, list[str]]:
        """The answer, and notes on it."""
        tables, notes = {plan: Sheet.of(plan.schema, read(plan)) for plan in self._report.public}, []
        for step, noisy in self._report.noisy.items():
            if aggregate := self._report.answers.get(step):
                tables[step] = Sheet(step.schema, released(aggregate), noisy)
                continue
            inputs = [tables[plan] for plan in step.inputs]
            swayed = any(table.reads_noise(_compared(step)) for table in inputs)
            chosen = swayed or any(table.chosen for table in inputs)
            tables[step] = Sheet(step.schema, _apply(step, inputs, swayed), noisy, chosen)
            for name, agg in _aggregates(step):
                notes += [_NO_INTERVALS] * (agg.function in COUNTS and (chosen or name in noisy))
                notes += [_SHOWN_ONLY] * (agg.function == "sum" and step.inputs[0] in self._partial)
        return tables[self._report.plan].columns, notes


def _aggregates(step: t.Plan) -> Sequence[tuple[str, Agg]]:
    if isinstance(step, Window):
        return [(name, call.agg) for name, call in step.calls if isinstance(call, Framed)]
    return step.aggregates if isinstance(step, t.Group) else ()


def _of_selected_keys(report: Report, listed: Mapping[Aggregate, Aggregate]) -> set[t.Plan]:
    """The steps that lack the groups whose keys were too rare to be selected.

    Counting, averaging or joining those would take the large groups for all. That is refused, unless the query
    itself chose among them by their answers, or shows them too.
    """
    partial, misleading = set[t.Plan](), set[t.Plan]()
    for step in report.noisy:
        if step in report.answers:
            if not listed[report.answers[step]].has_public_keys:
                partial.add(step)
        elif not partial.isdisjoint(step.inputs):
            partial.add(step)
    shown = set(post_order(report.plan, lambda step: () if _needs_every_group(step) else step.inputs))
    for step in filter(partial.__contains__, report.noisy):
        read = columns_in(_compared(step))
        chooses = any(not read.isdisjoint(report.noisy.get(source, ())) for source in step.inputs)
        if step not in shown if step in report.answers else misleading.intersection(step.inputs) and not chooses:
            misleading.add(step)
            if _needs_every_group(step) or step in report.parameters:
                raise QueryError(
                    "This needs all the groups of a subquery over many people, and their keys are not public, so only "
                    "large ones would count. Declare the keys. Or keep the groups exact: with a unit, write FROM "
                    "limit_rows(table, k), and for a join without one give max_matches=k."
                )
    return partial


def _needs_every_group(step: t.Plan) -> bool:
    return isinstance(step, t.Group) and any(agg.function not in ("sum", "max") for _, agg in step.aggregates)


def _compared(step: t.Plan) -> list[Expr]:
    """The values by which a step chooses its rows."""
    match step:
        case t.Filter():
            return [step.condition]
        case t.Limit() if step.count or isinstance(step, t.Take):
            return [*step.per, *(order.value for order in step.order_by)]
        case t.Join():
            return [*step.left_keys, *step.right_keys, *filter(None, [step.condition])]
        case t.SetOperation():
            return list(map(Column, step.schema.names))
    return []


def _apply(step: t.Plan, inputs: list[Sheet], swayed: bool) -> Columns:
    table, whole_rows = inputs[0], map(Column, step.schema.names)
    match step:
        case t.Project():
            return {name: table.column(value) for name, value in step.outputs}
        case t.Concat():
            return _stacked(inputs).columns
        case t.Group():
            return grouped(step, table)
        case Window():
            return windowed(step, table)
        case t.Join():
            return _join(step, table, inputs[1], swayed or any(side.chosen for side in inputs))
        case t.Filter():
            rows = np.flatnonzero(truth(table.values(step.condition).cast(pa.bool_())))
        case t.Limit():
            rows = table.order(step.order_by)
            rows = rows[(_repeats(table.codes(step.per)[rows]) < step.count) == isinstance(step, t.Take)]
        case t.SetOperation():
            left, right = np.split(_stacked(inputs).codes(whole_rows), [len(table)])
            rows = np.flatnonzero((_repeats(left) == 0) & (np.isin(left, right) == isinstance(step, t.Intersect)))
            swayed |= inputs[1].chosen
        case _:
            rows = np.flatnonzero(_repeats(table.codes(whole_rows)) == 0)
    return table.take(rows, swayed).columns


def _stacked(parts: list[Sheet]) -> Sheet:
    schema = parts[0].schema
    return Sheet(schema, {name: stack([part.columns[name] for part in parts]) for name in schema.names})


def _repeats(codes: Rows) -> Rows:
    """How often each code came before."""
    order, counts = codes.argsort(kind="stable"), np.empty_like(codes)
    counts[order] = np.arange(len(codes)) - codes[order].searchsorted(codes[order])
    return counts


def _keeps_margins(step: t.Plan, noisy: Set[str]) -> bool:
    if isinstance(step, t.Project):
        return all(isinstance(value, Column) for name, value in step.outputs if name in noisy)
    return isinstance(step, t.Scan | t.Concat) or (isinstance(step, t.Skip) and not step.count)


def _join(step: t.Join, left: Sheet, right: Sheet, chosen: bool) -> Columns:
    """The engine pairs the rows' numbers, so that the estimates can follow."""
    if len(left) * len(right) > MAX_GROUPS and (step.how in _PAIRING or step.condition):
        _check_pairs(_count_pairs(step, left, right))
    read = columns_in(_compared(step))
    numbers = [spare_name(name, read) for name in ("left", "right")]
    tables = [
        pa.table(side.arrays(read.intersection(side.schema.names)) | {name: np.arange(len(side))})
        for name, side in zip(numbers, (left, right), strict=True)
    ]
    pairs = run_on(tables, lambda *scans: step.over(scans), numbers)
    pairs = pairs.sort_by([(name, "ascending") for name in pairs.column_names])
    return {
        name: column
        for side, rows in zip((left, right), pairs.columns, strict=False)
        for name, column in side.take(as_numbers(rows.fill_null(-1).combine_chunks()), chosen).columns.items()
    }


def _check_cross_joins(report: Report, with_keys: Mapping[Aggregate, Aggregate]) -> None:
    """Refuse those whose public keys already show that they are too large."""
    rows: dict[t.Plan, int] = {}
    for step in report.noisy:
        sizes = [rows.get(source, 1) for source in step.inputs]
        if step in report.answers:
            aggregate = with_keys[report.answers[step]]
            listed = [len(keys) for keys in aggregate.key_lists if keys is not None]
            rows[step] = prod(listed if aggregate.crossed else listed[:1]) if aggregate.has_public_keys else 1
        elif isinstance(step, t.Project | t.Concat | Window):
            rows[step] = sum(sizes)
        elif isinstance(step, t.Join) and step.how in _PAIRING and not step.left_keys:
            rows[step] = prod(sizes)
            _check_pairs(rows[step])


def _count_pairs(join: t.Join, left: Sheet, right: Sheet) -> int:
    """How many pairs of rows have equal keys."""
    if not join.left_keys:
        return len(left) * len(right)
    codes, known = np.zeros(len(left) + len(right), np.int64), np.ones(len(left) + len(right), np.bool_)
    for ours, theirs in zip(join.left_keys, join.right_keys, strict=True):
        own = matching.encoded(pa.concat_arrays([decoded(left.values(ours)), decoded(right.values(theirs))])).indices
        known = where_valid(known, own)
        codes = np.unique(codes * len(codes) + numbers(own.fill_null(0)), return_inverse=True)[1]
    a, b = (np.bincount(side, minlength=len(codes) + 1)[1:] for side in np.split((codes + 1) * known, [len(left)]))
    return int(a @ b)


def _check_pairs(pairs: int) -> None:
    if pairs > MAX_GROUPS:
        raise QueryError(f"This join pairs {pairs:,} rows of answers, and the limit is {MAX_GROUPS:,}. Use more keys.")
