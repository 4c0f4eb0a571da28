"""Where in the ledger's tree a query is charged. It follows from the plan alone, so no caller can name a node.

With periods, the ledger keeps its rules for each period, over the queries that pay for it (block composition: Lécuyer
and others 2019). Neighbours still differ by a whole person. Let K be the periods in which that person has rows, on
either neighbour. `_periods` shows that a query which pays for none of K reads the same rows on both, and so loses
nothing. Give each other query to the first period of K that it pays for. All queries that share a partition's node have
its input's periods, so they go to the same one. What a period is given loses no more than that period has spent, and
losses add (`cost.py`). So a person in k periods loses at most what those have spent, which is at most k budgets.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

from pinqpy.plan import tables as t
from pinqpy.plan.periods import TIMELESS
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.ledger import Account, Cap, Part, Path


def account_of(plans: Iterable[t.Plan], root: Path, snapshot: str) -> Account:
    """The account of a query that reads `plans`, for the holder of `root`, on the data opened as `snapshot`."""

    def visit(step: t.Plan, inputs: list[Account | None]) -> Account | None:
        if step.kind is t.Kind.PUBLIC:
            return None
        above = _meet(inputs, root)
        match step:
            case t.Allocation():
                cap = Cap(step.nonce, Cost(step.epsilon, step.delta, step.rho))
                return Account((*above.path, cap), above.caps)
            case t.Part(source=partition):
                # Parts share a node only if their partitions are the same plan on the same data, so they are disjoint.
                # Of c changed rows, the j in a part lose j/c of that part's cost: in all, no more than the largest.
                # A whole person is in up to max_parts parts, or else in all.
                overlap = partition.max_parts if step.kind is t.Kind.PEOPLE else 1
                part = Part(partition.digest.hex(), step.index, overlap, snapshot)
                return Account((*above.path, part), above.caps)
        return above

    plans = [plan for plan in plans if plan.kind is not t.Kind.PUBLIC]
    account = _meet([t.fold(plan, visit) for plan in plans], root)
    return replace(account, periods=_union([t.fold(plan, _periods) for plan in plans]) if plans else None)


def covers(paid: Account, other: Account) -> bool:
    """Whether a query that paid `paid` would pay the same if it also read a private plan whose account is `other`."""
    return replace(_meet([paid, other], ()), periods=_union([paid.periods, other.periods])) == paid


def _periods(step: t.Plan, inputs: list[frozenset[int] | None]) -> frozenset[int] | None:
    """Periods such that a person with no row in any of them leaves the rows of `step` as they are. None is all.

    In a table of people, such a person has no rows at all: every step makes a person's rows from rows of theirs.
    """
    if step.kind is t.Kind.PUBLIC:
        return frozenset()
    match step:
        case t.Scan():
            return frozenset([TIMELESS]) if step.periods and not step.time else None
        case t.During():
            return step.numbers  # the engine drops every other row before any step sees it
        case t.Join(left, right, how="inner" | "semi") if left.kind is right.kind is t.Kind.PEOPLE:
            # Only rows of one person pair up. So whoever has none on one side has none here, whatever is on the other.
            if (both := _union(inputs)) and any(TIMELESS not in (side or ()) for side in inputs):
                return both - {TIMELESS}
    return _union(inputs)


def _union(periods: list[frozenset[int] | None]) -> frozenset[int] | None:
    known = [own for own in periods if own is not None]
    if len(known) < len(periods):
        return None
    return known[0] if len(known) == 1 else frozenset[int]().union(*known)


def _meet(accounts: list[Account | None], root: Path) -> Account:
    """The lowest common ancestor, with the caps that lie between it and any of `accounts`."""
    private = [account for account in accounts if account is not None]
    if len(private) < 2:
        return private[0] if private else Account(root)
    levels = zip(*(account.path for account in private), strict=False)
    common = tuple(level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels))
    caps = [cap for account in private for cap in account.caps]
    for path in (account.path for account in private):
        caps += [path[: depth + 1] for depth in range(len(common), len(path)) if isinstance(path[depth], Cap)]
    return Account(common, tuple(dict.fromkeys(caps)))
