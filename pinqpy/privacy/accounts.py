"""Where in the ledger's tree a query is charged. It follows from the plan alone, so no caller can name a node."""

from collections.abc import Iterable
from itertools import takewhile

from pinqpy.plan import tables as t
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
                cap = Cap(step.digest.hex(), Cost(step.epsilon, step.delta, step.rho))
                return Account((*above.path, cap), above.caps)
            case t.Part(source=partition):
                # Parts share a node only if their partitions are the same plan on the same data, so they are disjoint.
                # Of c changed rows, the j in a part lose j/c of that part's cost: in all, no more than the largest.
                # A whole person is in up to max_parts parts, or else in all.
                overlap = partition.max_parts if step.kind is t.Kind.PEOPLE else 1
                part = Part(partition.digest.hex(), step.index, overlap, snapshot)
                return Account((*above.path, part), above.caps)
        return above

    return _meet([t.fold(plan, visit) for plan in plans], root)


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
