"""Each rule of stability is reached: some person changes exactly that many rows. So none can be lowered."""

import pytest

from harness.rows import rows_of
from pinqpy import Database, QueryError, agg, col, public
from pinqpy.expressions.tree import Column
from pinqpy.plan.tables import Filter, Join, Limit, Plan, Take
from pinqpy.privacy.stability import stabilities

LABELS = {"k": [0, 0, 0], "w": [1, 2, 3]}
CROWD = [(1, 0, 5), (2, 0, 6), (3, 0, 7)]


SHAPES = {
    "select_many": (lambda t: t.select_many("items", max_rows=3), 3),
    "distinct": (lambda t: t.distinct("x"), 1),
    "group": (lambda t: t.group_by("k").aggregate(n=agg.count()), 2),
    "take": (lambda t: t.take(2, order_by="x"), 2),
    "skip": (lambda t: t.skip(2, order_by="x"), 1),
    "concat": (lambda t: t.concat(t), 2),
    "except": (lambda t: t.select("x").except_(t.select(x=col("x") + 5).where(col("x") < 6)), 2),
    "public join": (lambda t: t.join(public(LABELS), on="k"), 3),
    "right join": (lambda t: t.where(col("u") == 0).join(public(LABELS), on="k", how="right"), 6),
}


def opened(rows, **options):
    columns = dict(zip("ukx", map(list, zip(*rows, strict=True)), strict=True))
    return Database(epsilon=1).add_private("t", columns | {"items": [[1, 2, 3, 4]] * len(rows)}, **options)


def change(shape, newcomer, **options):
    """The rows that the newcomer changes, and the stability."""
    before, after = (shape(opened(rows, **options)) for rows in (CROWD, CROWD + newcomer))
    ours, theirs = rows_of(before.select(*scalars(before))), rows_of(after.select(*scalars(after)))
    return (ours - theirs).total() + (theirs - ours).total(), after.stability


def scalars(table):
    return [field.name for field in table.schema if not field.type.num_fields]


@pytest.mark.parametrize("name", SHAPES)
def test_one_row_reaches_the_stability(name):
    shape, expected = SHAPES[name]
    assert change(shape, [(0, 0, 0)]) == (expected, expected)


def test_a_person_with_several_rows_reaches_the_stability():
    assert change(lambda t: t, [(0, 0, 0)] * 3, rows_per_unit=3) == (3, 3)
    assert change(lambda t: t.limit_rows(3), [(0, 0, 0)] * 5, unit="u") == (3, 3)


def test_both_sides_of_a_private_join_count():
    def joined(t):  # the newcomer changes the left row of one key, and the right row of another
        left = t.where(col("u") > 0).select(k=col("k") + 1, x="x").concat(t.select("k", "x"))
        right = t.where(col("u") > 0).select("k", "x").concat(t.select(k=col("k") + 1, x="x"))
        sides = (side.group_by("k").aggregate(n=agg.count()) for side in (left, right))
        return next(sides).join(next(sides), on="k")

    changed, stability = change(joined, [(0, 0, 0)])
    assert changed == 4 and stability == 8  # each concat counts two rows, of which the filter drops one


@pytest.mark.parametrize(
    "capped",
    [
        lambda t: t._then(Take(t._plan, 1, per=(Column("k"), Column("x")))),
        lambda t: t.group_by("k", "x").aggregate(n=agg.count()),
        lambda t: t.distinct("k", "x"),
    ],
    ids=["cut", "group", "distinct"],
)
def test_one_row_for_each_pair_of_keys_caps_no_join_on_one_of_them(capped):
    side = capped(opened(CROWD))
    assert side.join(side, on=["k", "x"]).stability
    with pytest.raises(QueryError, match="any number of rows"):
        side.join(side, on="k")


def test_a_join_that_does_not_state_its_matches_is_refused():
    database = Database(epsilon=1)
    sides = database.add_private("t", {"k": [0]})._plan, database.add_public("p", {"j": [0]})._plan
    with pytest.raises(QueryError, match="does not state its matches"):
        stabilities(Join(*sides, (), ()))


class Sample(Plan):
    source: Plan


class Neighbours(Filter):
    pass


@pytest.mark.parametrize("unit", [None, "u"])
@pytest.mark.parametrize(
    "step",
    [Sample, lambda plan: Neighbours(plan, (col("x") > 0).node), lambda plan: Limit(plan, 1)],
    ids=["new", "subclass", "abstract"],
)
def test_a_step_with_no_rule_is_refused_before_the_charge(step, unit):
    table = opened(CROWD, unit=unit).distinct("u", "x")
    with pytest.raises(QueryError, match="no stability rule"):
        stabilities(step(table._plan))
    with pytest.raises(QueryError, match="no stability rule"):
        table._then(step(table._plan)).where("x > 0").noisy_count(epsilon=1)
    assert not table.budget.spent.epsilon
