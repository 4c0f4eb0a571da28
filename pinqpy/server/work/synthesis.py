"""The work of a synthesizer. Noisy counts choose its bins and marginals, so each is taken at its limit."""

from math import comb, prod

from pinqpy.expressions.tree import Column
from pinqpy.publish.synthesis.query import MAX_BINS, Synthesize, Wanted
from pinqpy.publish.synthesis.rounds import CANDIDATE_CELLS, CANDIDATES, CELLS, DRAWN, WORK, Pace
from pinqpy.publish.synthesis.search import MOST_POPULAR, NARROWINGS, ZOOM_CELLS, ZOOMS
from pinqpy.server.ceilings import Size
from pinqpy.server.work.shapes import Shape
from pinqpy.server.work.units import CALL, Work

KEPT_ROWS = 2**24
"""The most that the engine keeps in their bins from one round to the next."""
_SEARCHES = {"range": 2 + NARROWINGS + ZOOMS, "edges": 1 + NARROWINGS + ZOOMS}
"""The counts of a column before its last."""


def synthesis(query: Synthesize, shape: Shape, pace: Pace, draw: float, people: bool) -> Work:
    """`draw` is the time of one noisy number."""
    evaluating, sizes = shape.evaluate(map(Column, query.names))
    columns, weighing = len(sizes), Work(20 * shape.rows * people)
    each = shape.each + evaluating + weighing
    work = shape.once + each * max(_SEARCHES.get(column.search, 0) for column in query.columns)
    work += each * (4 * people)  # to weigh people, and to start again if one is in two slices
    binning = Work(held=shape.rows * (2 * columns + 8 * people))
    for column, size in zip(query.columns, sizes, strict=True):
        own = _binning(column, size, shape)
        work += own * _SEARCHES.get(column.search, 0) + _search(column, size, shape, each, draw, people)
        binning += own
    # Rows are binned for the last counts and for the rounds, or for every count if they may be too many to keep.
    work += (each + binning) * (2 if shape.rows <= KEPT_ROWS else 2 + pace.rounds)
    counted = len(query.marginals) + columns + min(comb(columns, 2) + comb(columns, 3), CANDIDATES * pace.rounds)
    work += Work(counted * (shape.rows * (4 + 4 * people) + shape.call / 4))
    return work + _rounds(query, pace, min(max(shape.rows, DRAWN[0]), DRAWN[1]), draw)


def _binning(column: Wanted, size: Size, shape: Shape) -> Work:
    if column.cells.ordered:  # a binary search
        return Work(shape.rows * (70 if column.search or column.cells.width > 128 else 40) + shape.call)
    keys = MAX_BINS if column.search else column.cells.width
    return shape.hashing([size], keys) + Work(shape.call * keys / 2_000)


def _search(column: Wanted, size: Size, shape: Shape, each: Work, draw: float, people: bool) -> Work:
    """What a column takes alone: to find its keys, decimals or edges, and to merge its cells."""
    cells = column.cells.width + {"keys": MAX_BINS, "": 0}.get(column.search, 500 + 2 * MOST_POPULAR)
    work = Work(40 * CALL + (3_000 + draw) * cells, held=200 * cells)
    if column.search == "keys":
        keys = min(shape.rows, size.values)
        counting = each + shape.hashing([size]) + Work((draw + 100) * keys, 150 * keys)
        return work + (
            (counting + shape.hashing([size, Size()]) + shape.holding([size], 100)) * 2 + each if people else counting
        )
    if column.cells.may_be_rounded:
        work += each * (1 + people) + Work(120 * shape.rows + 20 * shape.call)
    return work + Work((1_500 + draw) * ZOOM_CELLS + 30 * CALL) * _SEARCHES.get(column.search, 0)


def _rounds(query: Synthesize, pace: Pace, drawn: float, draw: float) -> Work:
    """Choosing and fitting, which read no row."""
    columns, rounds, bins = len(query.columns), pace.rounds, sorted(query.most_bins)
    room = query.least_cells + CELLS * columns
    model, tables = min(room, columns * prod(bins)), 2 * columns + len(query.named) + rounds
    widest = min(pace.widest, prod(bins[-3:]), model)
    measured = sum(prod(query.most_bins[i] for i in subset) for subset in query.marginals) + rounds * widest + sum(bins)
    # A fit takes a step however large its model is, and more only as far as WORK allows.
    heaviest = tables * model + measured
    step = 2.5 * min(heaviest, WORK * room) + 8 * min(measured, WORK * room / 2) + 15_000 * tables
    fits = (rounds + 1) * (4 * heaviest + 300 * tables**2) + step * (
        rounds * (pace.steps_a_round + 1) + pace.last_steps
    )
    subsets = comb(columns, 2) + comb(columns, 3)
    candidates = min(subsets, CANDIDATES)
    cells = min(candidates * widest, CANDIDATE_CELLS) + sum(bins)
    listing = min(subsets, columns * (columns + 3 * tables)) * (2_000 + 150 * columns)
    choice = listing + (candidates + columns) * (CALL + 2 * drawn) + 20 * cells + columns * drawn * (30 + columns / 4)
    kept = 8 * min(subsets * widest, rounds * cells)
    return Work(
        fits + rounds * (choice + 30 * model) + (draw + 100) * measured, 40 * cells, kept + 100 * (model + measured)
    )
