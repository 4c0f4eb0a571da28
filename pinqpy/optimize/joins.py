"""The order of inner joins, and the number of matches that a join with a public table pays for."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache

from pinqpy.errors import QueryError
from pinqpy.expressions.tree import Call, Column, Expr, columns_of, conjuncts
from pinqpy.plan import tables as t
from pinqpy.plan.values import has_parameter
from pinqpy.privacy.stability import stabilities

Repeats = Callable[[t.Plan, tuple[Expr, ...]], int]
"""The most rows of a public table that share one value, not null, of some keys."""

Pairs = list[tuple[Expr, Expr]]


class Joins:
    def __init__(self, repeats: Repeats) -> None:
        self._repeats, self._is_unique = repeats, cache(self._find_unique)

    def counted(self, join: t.Join) -> t.Join:
        """With `matches`, where its stability depends on them."""
        matches = None
        if join.kind is t.Kind.ROWS and join.left.kind is t.Kind.PUBLIC:
            matches = max(self._repeats(join.left, join.left_keys), 1)
        elif join.kind is t.Kind.ROWS and join.right.kind is t.Kind.PUBLIC and join.how in ("inner", "left"):
            matches = max(self._repeats(join.right, join.right_keys), 1)
        return join if matches == join.matches else replace(join, matches=matches)

    def may_truncate(self, join: t.Join) -> bool:
        """Whether a person's rows could pass MAX_MATCHES on both sides. Then a filter gives other rows if it moves."""
        sides = (join.left, join.left_keys), (join.right, join.right_keys)
        return join.pairs_people and not any(self._is_unique(*side) for side in sides)

    def inner(self, left: t.Plan, right: t.Plan, pairs: Pairs) -> t.Plan:
        """Joins `right` to a part of `left` first, where that avoids a cross product or drops rows sooner."""
        plain = self._plain(left, right, pairs)
        if pairs and isinstance(left, t.Join) and left.how == "inner" and not self.may_truncate(left):
            if has_parameter(plain):  # a join of its stand-in with another public table would have too few matches
                return plain
            with suppress(QueryError):  # two private tables can be joined only where their matches are bounded
                other = self._reordered(left, right, pairs)
                if other and self._is_as_good(other, plain):
                    return other
        return plain

    def _reordered(self, left: t.Join, right: t.Plan, pairs: Pairs) -> t.Plan | None:
        first, second, between = left.left, left.right, pairs_of(left)
        on_first, on_second = ([pair for pair in pairs if reads(pair[0], side.schema.names)] for side in left.inputs)
        if not between and len(on_first) + len(on_second) == len(pairs):
            if not on_first:
                first, second, on_first, on_second = second, first, on_second, on_first
            return self.inner(self.inner(first, right, on_first), second, [(theirs, own) for own, theirs in on_second])
        if _is_filtered(right):
            # Two selective joins with one table keep their order, unless the later one is between public tables,
            # or it alone names values.
            narrowed = first.kind is t.Kind.PUBLIC and _is_filtered(first)
            if on_second == pairs and (not narrowed or second.kind is right.kind is t.Kind.PUBLIC):
                return self.inner(first, self.inner(second, right, pairs), between)
            sooner = not _is_filtered(second) or (_is_pinned(right) and not _is_pinned(second))
            if on_first == pairs and (sooner or first.kind is right.kind is t.Kind.PUBLIC):
                return self._plain(self.inner(first, right, pairs), second, between)
        return None

    def _is_as_good(self, other: t.Plan, plain: t.Plan) -> bool:
        before = stabilities(plain)
        new = (step for step in t.walk(other) if step not in before and isinstance(step, t.Join))
        return not any(map(self.may_truncate, new)) and stabilities(other)[other] <= before[plain]

    def _plain(self, left: t.Plan, right: t.Plan, pairs: Pairs) -> t.Join:
        pairs = list(dict.fromkeys(pairs))
        return self.counted(t.Join(left, right, tuple(key for key, _ in pairs), tuple(key for _, key in pairs)))

    def _find_unique(self, plan: t.Plan, keys: tuple[Expr, ...]) -> bool:
        """Whether the plan shows that no two rows of a person share `keys`."""
        if plan.kind is t.Kind.PUBLIC:
            return bool(keys) and not has_parameter(plan) and self._repeats(plan, keys) <= 1
        names = {key.name for key in keys if isinstance(key, Column)}
        while plan.row_wise and not isinstance(plan, t.Explode):
            if isinstance(plan, t.Project):
                names = {value.name for name, value in plan.outputs if name in names and isinstance(value, Column)}
            plan = plan.inputs[0]

        def is_unique_in(side: t.Plan) -> bool:
            return self._is_unique(side, tuple(map(Column, sorted(names.intersection(side.schema.names)))))

        match plan:
            case t.Scan():
                return not names.isdisjoint(plan.unique)
            case t.Group():
                return names.issuperset(plan.keys)
            case t.Join(left, right, left_keys, right_keys, how):
                if is_unique_in(left) and (how in ("semi", "anti") or self._is_unique(right, right_keys)):
                    return True
                return how == "inner" and is_unique_in(right) and self._is_unique(left, left_keys)
        return False


def pairs_of(join: t.Join) -> Pairs:
    return list(zip(join.left_keys, join.right_keys, strict=True))


def reads(value: Expr, names: Collection[str]) -> bool:
    """Whether it reads some of the named columns, and no others."""
    return bool(used := columns_of(value)) and used.issubset(names)


def _is_filtered(plan: t.Plan) -> bool:
    return any(isinstance(step, t.Filter) for step in t.walk(plan))


def _is_pinned(plan: t.Plan) -> bool:
    """Whether a filter in it names the values that pass, which as a rule keeps fewer rows than a range does."""
    tests = (test for step in t.walk(plan) if isinstance(step, t.Filter) for test in conjuncts(step.condition))
    return any(isinstance(test, Call) and test.function in ("eq", "in") for test in tests)
