"""The work of a query: its passes over the rows, its noise and its answer."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import log, prod, sqrt
from typing import Any, NamedTuple, cast

from pinqpy.curator.local import PreparedQuery
from pinqpy.estimate.answers import Answer
from pinqpy.estimate.linear import MAX_ENTRIES
from pinqpy.estimate.rounding import FITS
from pinqpy.expressions.bind import bind
from pinqpy.expressions.tree import Call, Column, Expr
from pinqpy.expressions.types import arrays
from pinqpy.expressions.types.matching import FEW, are_long
from pinqpy.learn.job import DEEPEST, FitTree
from pinqpy.mechanisms.histograms.axes import Categories
from pinqpy.plan import queries as q
from pinqpy.plan import tables as t
from pinqpy.plan.aggregates import SPREADS, Agg
from pinqpy.plan.batch import Batch
from pinqpy.plan.limits import MAX_GROUPS
from pinqpy.plan.report import Report
from pinqpy.plan.values import Values
from pinqpy.plan.windows import Window
from pinqpy.privacy.cost import Cost
from pinqpy.publish.job import DENSE, SAMPLED, SPARSE, PublishHistogram
from pinqpy.publish.layouts import pick_method
from pinqpy.publish.synthesis.job import SynthesisJob
from pinqpy.publish.synthesis.query import Synthesize
from pinqpy.reuse.questions import Question
from pinqpy.server.ceilings import Size, has_length
from pinqpy.server.work.lengths import excess_of
from pinqpy.server.work.shapes import Shape
from pinqpy.server.work.steps import StepModel, no_rule
from pinqpy.server.work.synthesis import synthesis
from pinqpy.server.work.units import CALL, Work, combinations
from pinqpy.strategy.batch import BatchJob
from pinqpy.strategy.blocks import COUNT
from pinqpy.strategy.bounding import Bounding
from pinqpy.strategy.division import Division
from pinqpy.strategy.jobs import Context
from pinqpy.strategy.report import ReportJob
from pinqpy.validity.job import OpenHoldout

HELD_ROWS = 2**26
"""The most totals of people that the engine works out in one pass, and keeps for later rounds."""
NODE = 4 * CALL
"""To score the splits of a tree's node and choose one, however few they are."""
ANSWER_CELL = 1_200
"""To draw a number's noise, work out its interval, and write it for the reply and for the history."""
SHORT_NAME = 32
"""The bytes of its column's name that are part of that."""


@dataclass(frozen=True)
class Model(StepModel):
    _sources: set[t.Plan] = field(default_factory=set)
    _earlier: Size = field(default_factory=lambda: Size(values=0))
    """All the keys that come from the analyst's earlier answers. The cost of this query does not bound them."""
    _exact_shares: bool = True
    """In a trend, a part gets more than its share in the periods for which other parts are kept."""

    def query(self, query: q.Query, ready: PreparedQuery) -> Work:
        return replace(self, _excess=excess_of([query, *ready.prepared.stability]))._job(query, ready)

    def check(self, source: t.Plan, scores: q.Scores) -> Work:
        """A holdout's step, on one of its tables."""
        return replace(self, _excess=excess_of([source, scores])).scores(source, scores.values)

    def _job(self, query: q.Query, ready: PreparedQuery) -> Work:
        """The plans that its job derives, for distinct counts, are cut a few times."""
        if reuse := ready.reuse:
            # It is the same whether or not a colleague has asked. A smaller cost can take longer to draw noise for.
            less = replace(ready, reuse=None, asked=min(ready.asked, reuse.due, key=lambda cost: cost.rho))
            shares = {question: share for order in reuse.orders for question, share in order.shares(reuse.due)}
            exact = all(share.loss <= question.due.loss for question, share in shares.items())
            model = replace(self, _earlier=_keys_of(reuse.selected), _exact_shares=exact)
            whole = model._job(query, replace(less, asked=ready.asked if ready.job.needs_delta else less.asked))
            return sum((self._question(own, shares[own], less) for own in reuse.rewritten), whole)
        work = self._query(query, ready)
        for plan in set(ready.prepared.stability) - self._sources:
            if plan.kind is not t.Kind.PUBLIC:
                own, cuts = self._whole(plan), 3 * (plan.kind is t.Kind.PEOPLE)
                cutting = own.hashing([*own.columns.values(), Size()]) + own.holding(own.columns.values(), 40)
                cutting += own.hashing_lists()
                work += own.once + (own.each + Work(30 * own.rows)) * (1 + cuts) + (cutting * cuts if cuts else Work())
        return work

    def _question(self, question: Question, share: Cost, ready: PreparedQuery) -> Work:
        stability = dict.fromkeys(question.plans, max(ready.prepared.stability.values()))
        asked = share if question.job.needs_delta else ready.asked
        return self._job(
            question.query, replace(ready, prepared=replace(ready.prepared, stability=stability), asked=asked)
        )

    def scores(self, source: t.Plan, scores: Iterable[Expr]) -> Work:
        """A sum of each score, with a search for max_rows."""
        scores = list(scores)
        shape, people = self.shape(source, scores), source.kind is t.Kind.PEOPLE
        summing = Work(len(scores) * (shape.rows * (12 + 8 * people) + 6 * shape.call))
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
                work, answer = self._aggregate(query, ready)
                return work + _written(answer)
            case q.Top():
                return self._query(query.aggregate, ready)
            case Report():
                job = cast(ReportJob, ready.job)
                work = self._report(query, ready, job.selections(ready.asked) if self._exact_shares else {})
                return work + self._division(job.division, True, ready, job.division.shares(ready.asked))
            case Batch():
                return self._batch(query, ready)
            case q.Select():
                return self.scores(self._source(query), query.scores)
            case q.AboveThreshold():
                return self.scores(self._source(query), query.scores.values)
            case q.FindBounds():
                return self.scores(self._source(query), [query.value]) * 2
            case OpenHoldout():
                return self.scores(self._source(query), ())
            case FitTree():
                return self._tree(query, ready)
            case PublishHistogram():
                return self._histogram(query, ready)
            case Synthesize():
                shape = self.shape(source := self._source(query), map(Column, query.names))
                pace = cast(SynthesisJob, ready.job).most_rounds(ready.asked, shape.rows)
                draw = _draw(query, ready, 20 * len(query.columns) + 2 * len(query.marginals))
                people = source.kind is t.Kind.PEOPLE
                search = (shape.each + _weighing(source, shape)) * 2 * (people and not query.max_rows)
                labels = self._excess.of_labels(pace.rounds + len(query.marginals))
                return synthesis(query, shape, pace, draw, people) + _weighing(source, shape) + search + labels
        raise no_rule(query)

    def _tree(self, query: FitTree, ready: PreparedQuery) -> Work:
        depth = query.depth or min(max(DEEPEST, len(query.classes).bit_length()), query.deepest)
        columns = [query.target, *(feature.column for feature in query.features)]
        shape = self.shape(source := self._source(query), columns)
        sizes = shape.evaluate(columns)[1]
        cells = 2**depth * len(query.classes) * sum(feature.width for feature in query.features)
        level = shape.each + shape.copying([Size()] * len(columns), 6) + Work(20 * shape.rows)
        coding = sum((shape.hashing([size]) for size in sizes), shape.holding(sizes, 30))
        draw = _draw(query, ready)
        # Noisy counts are scored with Python's integers if their noise is wide, or if they are in fractions of a row.
        wide = query.splitter == "counts" and (draw > 500 or source.kind is t.Kind.PEOPLE)
        splitting = Work((500 + draw + 2_500 * wide) * cells + NODE * 2**depth, (64 + 200 * wide) * cells)
        return shape.once + coding + level * (depth + 2) + _weighing(source, shape) + splitting

    def _histogram(self, query: PublishHistogram, ready: PreparedQuery) -> Work:
        method = pick_method(query.axes) if query.method == "auto" else query.method
        columns = [Column(axis.name) for axis in query.axes]
        shape = self.shape(source := self._source(query), columns)
        sizes, bins = shape.evaluate(columns)[1], prod(map(len, query.axes))
        binning = sum((shape.hashing([size]) for size in sizes), shape.copying(sizes, 60))
        if method in DENSE:
            work = Work(200 + _draw(query, ready), 120)
            cells: float = bins * (2 ** len(columns) if method == "tree" else 1)
        elif method in SPARSE:  # every cell that occurs is kept, sorted and given noise
            work = Work(600 + _draw(query, ready), 120)
            cells = min(bins, shape.rows + 2 * (query.spurious or (SAMPLED if method == "sample" else 1)))
        else:  # those cells also go down the tree, and each box has two ends on each axis
            cells = min(bins, shape.rows * _boxes(ready.asked, bins) + 2)
            descent = 150 * bins.bit_length() * min(shape.rows / cells, 1)
            work = Work(600 + _draw(query, ready) + descent + 150 * len(columns), 120 + 48 * len(columns))
        keys = sum(len(axis) for axis in query.axes if isinstance(axis, Categories))
        noise = Work(work.nanoseconds * cells + 30 * shape.rows + 300 * keys, work.scratch * cells, 150 * keys)
        searches = source.kind is t.Kind.PEOPLE and not query.max_rows
        search = (shape.each + binning + _weighing(source, shape)) * 2 * searches
        return shape.once + (shape.each + binning) * 2 + _weighing(source, shape) + search + noise

    def _aggregate(self, query: q.Aggregate, ready: PreparedQuery) -> tuple[Work, Shape]:
        """But for writing its answer, of which it gives the shape."""
        query = ready.listed.get(query, query)
        source, aggs = self._source(query), list(dict.fromkeys(agg for _, agg in query.aggregates))
        by, people = [key.value for key in query.keys], source.kind is t.Kind.PEOPLE
        shape = self.shape(source, [*by, *(value for agg in aggs for value in agg.reads)])
        (keying, keys), draw = shape.evaluate(by), _draw(query, ready)
        listed = [own for own in query.key_lists if own is not None]
        work, sought = shape.once, keys
        if len(listed) < len(by):
            candidates = min(shape.rows, combinations(keys))
            least = _least_selected(ready.asked)
            by_chance = 100 + 2 * float(ready.asked.delta) * shape.rows  # of the groups below the threshold
            groups = min(candidates, by_chance + shape.rows / least, MAX_GROUPS)
            counting = (
                shape.each
                + keying
                + shape.hashing(keys)
                + Work(draw * candidates, 300 * candidates * (draw > 500), 32 * candidates)
            )
            if people:
                work += (counting + shape.hashing([*keys, Size()]) + shape.holding(keys, 100)) * 2
            else:  # a second pass counts all rows, for the keys' coverage
                work += counting + shape.each
                aggs = [] if aggs == [COUNT] else aggs  # the search has those counts
            keys = [key.within(groups, min(1, 1 / least + by_chance / max(shape.rows, 1))) for key in keys]
            old = self._earlier
            groups += old.values
            keys = [Size(max(key.longest, old.longest), key.total + old.total, key.values + old.values) for key in keys]
        else:
            groups = prod(map(len, listed)) if query.crossed else len(listed[0])
            longest = [int(arrays.sizes(own).max(initial=0)) for own in listed]
            keys = [Size(most, most * groups) for most in longest]
            if not aggs:  # the keys that occur are found by counting, with a weight of 1 for each person
                aggs, query = [COUNT], replace(query, max_rows=query.max_rows or (1 if people else None))
            if groups <= FEW and not any(map(are_long, listed)):  # Arrow alone then hashes the text, and quickly
                sought = [replace(key, total=key.total / 4) for key in sought]
        grouping = shape.each + keying + shape.hashing(sought, groups) + Work(CALL * 10)
        # For each slice, text takes more kernels to find, and listed combinations a search for each further key.
        lookups = sum(bool(key.longest) for key in sought) + len(by[1:]) * (len(listed) < len(by) or not query.crossed)
        grouping += Work(2 * lookups * shape.call)
        own_totals = min(shape.rows, self._people * groups) * people
        if people:
            work += grouping + _weighing(source, shape) + shape.hashing([Size()] * bool(by), own_totals)
        # Adding up people a slice at a time can fail at the last slice. It then takes a pass, or two for one group.
        by_person = 2 if by and len(listed) == len(by) and groups > 1 else 3
        together: dict[bool, list[Agg]] = defaultdict(list)  # those that share passes, by whether they search
        for agg in aggs:
            passes, per_row, per_group, searches = _rounds(agg, query, people, groups)
            each = per_row * shape.rows + 2 * shape.call + searches * CALL * (25 + len(aggs) / 4)
            sorted_values = 40 * shape.rows * (agg.function == "quantile")
            work += Work(passes * each + (per_group + 3 * draw) * groups, sorted_values, 200 * groups + 24 * own_totals)
            if searches and people and shape.rows > HELD_ROWS:  # each round reads all values, for a range at a time
                reads = shape.evaluate(value for own in aggs for value in own.reads)[0]
                work += (grouping + reads) * (passes * by_person * int(shape.rows / HELD_ROWS + 1))
            elif searches and people and len(agg.reads) > 1:  # four sets of totals, of eight values in all
                work += (grouping + shape.evaluate(agg.reads)[0] * 2) * (4 * by_person) + Work(held=128 * own_totals)
            elif people if searches else passes == 1:  # later rounds read each person's totals
                together[searches].append(agg)
            else:  # two values are worked out once more, to find the rows that have both
                work += (grouping + shape.evaluate(agg.reads)[0] * max(len(agg.reads), 1)) * passes
        for searches, own in together.items():
            reads = shape.evaluate(value for agg in own for value in agg.reads)[0]
            work += (grouping + reads) * (by_person if searches else 1)
        sizes = dict(zip(query.schema.names, [*keys, *[Size()] * len(query.aggregates)], strict=True))
        return work, Shape(query.schema, groups, sizes)

    def _copies(self, query: q.Aggregate) -> dict[frozenset[Expr], float]:
        """The most rows of an answer that agree on all its keys. A client's list of keys may repeat some."""
        listed = [(key.name, key.listed) for key in query.keys if key.listed is not None]
        tables = [Values((own,)) for own in listed] if query.crossed else [Values(tuple(listed))]
        most = prod(max(self.repeats(own, tuple(map(Column, own.schema.names))), 1) for own in tables)
        return {frozenset(Column(key.name) for key in query.keys): most}

    def _batch(self, batch: Batch, ready: PreparedQuery) -> Work:
        job = cast(BatchJob, ready.job)
        if job.searches:  # it would divide its cost anew in the slot
            raise no_rule(batch)
        work = sum((self._report(report, ready, {}) for report in job.reports), Work())
        return work + self._division(job.division, batch.whole, ready, {})

    def _division(self, division: Division, whole: bool, ready: PreparedQuery, shares: Mapping[Any, Cost]) -> Work:
        """The less a part has of the cost, the fewer keys it can select. One that is not in `shares` may have all."""
        work = self._excess.of_labels(len(division.parts))
        for query in division.jobs:
            asked = ready.asked if query.has_public_keys else shares.get(query, ready.asked)
            work += self._aggregate(query, replace(ready, asked=asked))[0]
        for cube in division.cubes:
            passes, cells = cube.passes(ready.asked)
            work = sum((self._aggregate(query, ready)[0] for query in passes), work)
            work += _fit(cells, cube.residuals, whole)
        return work

    def _report(self, report: Report, ready: PreparedQuery, shares: Mapping[q.Aggregate, Cost]) -> Work:
        """All but its measurements. Price those afterwards: only then are the shapes of its parameters known."""
        work, given = Work(), {}
        for plan in report.public:
            shape = self._whole(self.settle(plan))
            work += shape.once + shape.each + shape.holding(shape.columns.values())
            given[plan] = replace(shape, once=Work(), each=Work())
        for step in report.noisy:  # a parameter comes before the aggregates that read it
            if step in report.answers:
                own = replace(ready, asked=shares.get(report.answers[step], ready.asked))
                shape = self._aggregate(report.asked[report.answers[step]], own)[1]
                given[step] = replace(shape, schema=step.schema, repeats=self._copies(report.answers[step]))
                work += _written(given[step])
            if stand_in := report.parameters.get(step):
                shape = self.shape(step, map(Column, step.schema.names), given, parameter=True)
                work += (shape.once + shape.each) * 6 + Work(CALL * 200)
                self._parameters[stand_in] = replace(shape, once=Work(), each=shape.copying(shape.columns.values(), 1))
        # The rest is the checker's work, after the slot. Its price refuses for free what could not be finished.
        # A number that is worked out from noisy ones has a weight for each measured cell that it depends on.
        rows = sum(given[scan].rows for scan in report.answers)
        work += Work(20 * CALL + 1_000 * rows + 300 * min(rows**2, MAX_ENTRIES)) * sum(map(_formulas, report.noisy))
        rest = self.shape(report.plan, map(Column, report.plan.schema.names), given)
        # Arithmetic on answers is done on their intervals too, and rows that a join multiplies are written out.
        whole, counted = _written(rest), sum((_written(given[scan]) for scan in report.answers), Work())
        more = replace(whole, nanoseconds=max(whole.nanoseconds - counted.nanoseconds, 0))
        return work + (rest.once + rest.each) * 6 + more


def _keys_of(answers: Sequence[Answer]) -> Size:
    tables = [answer.to_arrow() for answer in answers]
    cells = [arrays.sizes(own.combine_chunks()) for table in tables for own in table.columns if has_length(own.type)]
    longest = max((int(own.max(initial=0)) for own in cells), default=0)
    return Size(longest, sum(int(own.sum()) for own in cells), sum(map(len, tables)))


def _fit(cells: float, residuals: int, whole: bool) -> Work:
    """Of marginal tables with so many cells in all: their noise, least squares, and any rounding."""
    return Work((200 * cells + CALL * residuals) * (4 + FITS * whole), 100 * cells)


def _formulas(step: t.Plan) -> int:
    if isinstance(step, t.Project):
        return sum(isinstance(value, Call) for _, value in step.listed)
    return 3 * len(step.calls) if isinstance(step, Window) else len(getattr(step, "aggregates", ()))


def _written(answer: Shape) -> Work:
    cells, text = answer.rows * len(answer.schema), sum(size.total for size in answer.columns.values())
    # Each row of a reply in JSON repeats the names of the columns.
    text += answer.rows * sum(max(len(json.dumps(name)) - SHORT_NAME, 0) for name in answer.schema.names)
    return Work(CALL * len(answer.schema) + ANSWER_CELL * cells + 10 * text, 400 * cells + 8 * text)


def _weighing(source: t.Plan, shape: Shape) -> Work:
    """Counting each person's rows, and finding a bound on them."""
    return Work(20 * shape.rows + 100 * CALL) if source.kind is t.Kind.PEOPLE else Work()


def _draw(query: q.TableQuery, ready: PreparedQuery, shares: int = 1) -> float:
    """Of one noisy number. Noise that is wide enough is drawn with Python's integers."""
    epsilon = float(ready.asked.epsilon / shares) or sqrt(ready.asked.rho / shares)
    return 100 if epsilon > 1e-4 * max(ready.prepared.stability.values()) * (query.max_rows or 1) else 1_300


def _boxes(cost: Cost, bins: int) -> float:
    """Of a partition, for each row.

    A box at depth d is split if it has d times the bias, which is at least 6.4/ε rows. So a row has a share in at most
    ε/6.4 splits, and in one at each depth. Each split makes three more boxes, and noise about doubles that.
    """
    return min(max(float(cost.epsilon) or sqrt(2 * cost.rho), 1), 3 * bins.bit_length())


def _least_selected(cost: Cost) -> float:
    """About the lowest threshold that this cost can give partition selection.

    A group's chance to pass, over its rows, is greatest at one row or above the threshold. So beyond those that pass
    by chance, fewer than one group is expected for this many rows.
    """
    surprise = -log(float(cost.delta or 1))
    return max(1.0, sqrt(surprise / float(cost.rho)) if cost.rho else surprise / float(cost.epsilon))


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
    if len(agg.reads) > 1:  # a count, two origins, and five averages of longer expressions
        passes = 8 + 6 * (3 if groups > 1 else 1)
        return _Rounds(passes, 120, 300 * passes, searches=True)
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
