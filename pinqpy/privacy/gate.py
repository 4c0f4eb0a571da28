"""The one way to private rows, in three steps: prepare, charge, execute.

The argument for any query:

1. `prepare` works out, for the very plans that will run, how far one person can move them (`stability`) and which
   node of the ledger pays (`accounts`).
2. `charge` commits the cost (`ledger`), before a row is read, and gives a `Purse` that holds no more than that.
3. `execute` gives access to bounded tables. Their exact totals are opaque, and carry their sensitivity (`totals`).
4. A mechanism opens them through the `door`, pays from the purse, and adds noise of the matching scale (`noise`).
5. The losses of a query's mechanisms add up to at most the charge, and the charges to at most the budget (`cost`).

Whoever calls these steps may choose any plans, bounds and shares. A bad choice gives a poor answer or a refusal.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from pinqpy.errors import QueryError
from pinqpy.plan.tables import Kind, Part, Plan, walk
from pinqpy.privacy.accounts import account_of, covers
from pinqpy.privacy.catalog import Catalog
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.ledger import Account, Ledger, Path
from pinqpy.privacy.purse import Purse
from pinqpy.privacy.stability import stabilities
from pinqpy.privacy.totals import Access
from pinqpy.storage.ledger import Also


@dataclass(frozen=True)
class Prepared:
    """What follows from some plans, without a look at any private row."""

    stability: Mapping[Plan, int]
    account: Account


@dataclass(frozen=True)
class Gate:
    """For one holder of a budget, whose charges all go to `root` or below it."""

    catalog: Catalog
    root: Path = ()

    def prepare(self, plans: Iterable[Plan]) -> Prepared:
        """Refuses a plan that misstates a table, or has a step with no stability rule."""
        plans = list(plans)
        self.catalog.verify(plans)
        stability = {plan: stabilities(plan)[plan] for plan in plans}
        return Prepared(stability, account_of(plans, self.root, self.catalog.opening))

    def prepare_stream(self, payer: Plan | None) -> Prepared:
        """For events that are in no table. They count against the caps of `payer`."""
        if payer is None:
            return self.prepare([])
        if payer.kind is Kind.PUBLIC:
            raise QueryError("A public table has no budget. Pay with a private table, or with its database.")
        # Parallel composition needs disjoint rows, and one person's events can be in every stream.
        if any(isinstance(step, Part) for step in walk(payer)):
            raise QueryError(
                "A part of a partition cannot pay for a stream, whose events are not rows of that part. "
                "Pay with the table that was partitioned, or use one RunningHistogram for all the keys."
            )
        # The events are in no period, so every period pays, those to come too.
        return replace(prepared := self.prepare([payer]), account=replace(prepared.account, periods=None))

    @contextmanager
    def execute(self, prepared: Prepared, purse: Purse | None = None) -> Iterator[Access]:
        """With no purse, only public tables and mechanisms that were paid for earlier can give anything."""
        purse = purse or Purse(prepared.account, Cost())
        if purse.account != prepared.account:
            raise PermissionError("This charge is for another query.")

        def stability(plan: Plan) -> int:
            if plan in prepared.stability:
                return prepared.stability[plan]
            # A plan that was made along the way, from noisy answers, is analysed as any other. Its cost is covered if
            # the ledger would have charged the same account had the query named it at the start. The other plans are
            # not analysed again: a server's slot allows for no work like the square of their number.
            own = self.prepare([plan])
            if plan.kind is not Kind.PUBLIC and not covers(purse.account, own.account):
                raise PermissionError("This table was not paid for.")
            return own.stability[plan]

        with self.catalog.engine.execution() as execution, np.errstate(all="ignore"):  # a warning would tell of a row
            yield Access(execution, purse, stability)


def charge(
    ledger: Ledger,
    accounts: Sequence[tuple[Account, bool]],
    asked: Cost,
    text: str,
    holder: str = "",
    also: Also = None,
) -> list[Purse]:
    """Take `asked` from the account of each prepared query, durably, or raise BudgetExceeded and take nothing.

    The purse of an account that is marked as repeated is empty.
    """
    paid = zip(accounts, ledger.charge_each(accounts, asked, text, holder, also), strict=True)
    return [Purse(account, own.granted, own.id, own.cost) for (account, _), own in paid]
