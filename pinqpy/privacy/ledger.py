"""The rules of composition. The budget is a tree, whose nodes are caps and the parts of partitions.

Sequential composition: charges to a node add, even if each cost is chosen after seeing earlier answers (`cost.py`).
Parallel composition: a person who is in at most m parts changes only the answers on those parts. So a partition costs
the sum of its m largest spendings, and for m = 1 their maximum (McSherry 2009).

With periods, the root and each cap that is by period keep these rules for each period apart (`accounts.py`). Such a
node's spending is that of its fullest period, and its `Timeline` says how far behind each other one is. So a charge
that names no periods, whenever it is made, counts against them all.

The loss (ε or ρ, whichever the budget is in) and δ are two dimensions, each counted by itself.
"""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, replace
from fractions import Fraction
from hashlib import blake2b
from typing import Any, NamedTuple

from pinqpy.errors import BudgetExceeded, DataError, QueryError
from pinqpy.plan.text import spent_periods
from pinqpy.privacy.conversion import pure_epsilon
from pinqpy.privacy.cost import SMALLEST, ZERO, Cost, show
from pinqpy.storage.files import File
from pinqpy.storage.ledger import ROOT, Also, Entry, LedgerStore, Node
from pinqpy.storage.timeline import Timeline

# The tree counts in steps of 1 / GRID, so its numbers never grow. Any float that `Cost.of` accepts lies on the grid,
# and so does its ε²/2. Of other fractions, a charge is rounded up and a limit down.
GRID = 10**100
BILLION = 10**9
DIMENSIONS = (0, 1)
RAISED = "The curator raised the total"
EACH = " It pays for each of {:,} periods, and a cap that is not by period must hold them all."


@dataclass(frozen=True)
class Cap:
    """A limit on all that is spent at or below it. Its name identifies it: a new limit keeps the old spending."""

    name: str
    limit: Cost
    by_period: bool = False
    """Whether the limit is for each period, and not for all together. Only a holder's own cap can be."""


@dataclass(frozen=True)
class Part:
    """One part of a partition, in which a person can be in `overlap` parts (in all, if that is None)."""

    partition: str
    index: int
    overlap: int | None = 1
    opening: str = ""
    """Parts are disjoint only within one opening of the data."""


Path = tuple[Cap | Part, ...]


@dataclass(frozen=True)
class Account:
    """A charge goes to `path` and up from there. It also counts in full against each of `caps`, and stops there."""

    path: Path = ()
    caps: tuple[Path, ...] = ()
    periods: frozenset[int] | None = None
    """Those that pay. None is every period, or a budget that has none."""

    @property
    def is_plain(self) -> bool:
        """Whether it is one cap, right below the total."""
        return not self.caps and [type(step) for step in self.path] == [Cap]


@dataclass(frozen=True)
class Charge:
    id: int
    granted: Cost  # what to calibrate the noise to, in the currency that was asked
    cost: Cost  # what was paid, in the ledger's currency


class _Payer(NamedTuple):
    """A node that a charge reaches. Whatever of the charge exceeds `slack` is added to it, or to some periods."""

    node: Node
    slack: tuple[int, ...]
    limit: Cost | None
    timeline: Timeline | None = None
    behind: tuple[int, ...] = (0, 0)
    """How much less the fullest of those periods has spent than the node."""

    def spent(self, dimension: int) -> int:
        return self.node.spent[dimension] - self.behind[dimension]

    def each(self, dimension: int, count: int) -> list[int]:
        """What each of those periods has spent."""
        if not self.timeline:
            return [self.node.spent[dimension]] * count
        everywhere = self.node.spent[dimension] - self.timeline.peak(dimension)
        return [everywhere + spent for spent in self.timeline.each(dimension)]


class Ledger:
    """A new budget in memory, or the one in the file at `path`, whose total must be `total` if that is given."""

    def __init__(self, total: Cost | None, path: File | None = None) -> None:
        self.store = LedgerStore(path, (total.epsilon, total.delta, total.rho) if total and path is None else None)
        self.total = Cost(*self.store.transact(self.store.read_total))
        if total not in (None, self.total):
            raise DataError(
                f"The {self.store} keeps a budget of {self.total}, not {total}. Opening cannot change a budget: give "
                "the total that it has, or none. To raise it on purpose, call pinqpy.raise_total."
            )

    @staticmethod
    def create(total: Cost, path: File) -> None:
        if not (store := LedgerStore(path, (total.epsilon, total.delta, total.rho))).created:
            raise DataError(f"The {store} exists. Create a ledger once, and from then on open it with ledger=.")

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.store.path:
            raise self.store.unshareable("pickled or copied")
        return Ledger, (None, self.store.path)

    def raise_total(self, total: Cost, reason: str) -> int:
        """From then on the guarantee is that of the new total. Returns its number in the history."""

        def work() -> int:
            old = Cost(*self.store.read_total())
            if total == old or total.epsilon < old.epsilon or total.delta < old.delta or total.rho < old.rho:
                raise QueryError(f"The total is {old}, and {total} does not raise it. Give more, in the same currency.")
            self.store.set_total((total.epsilon, total.delta, total.rho))
            text = f"{RAISED} from {old} to {total}{reason and ': '}{reason}"
            return self.store.add_charge("", text, (ZERO, ZERO), [ROOT])

        return self.store.transact(work, write=True)

    def price(self, asked: Cost) -> Cost:
        """`asked` in the ledger's currency."""
        if asked.rho and not self.total.rho:
            raise QueryError("This budget is in ε and cannot pay in ρ. Ask with epsilon=, or open the data with rho=.")
        if asked.delta and not self.total.delta:
            self.store.transact(self._reread_total)
        if asked.delta and not self.total.delta:
            raise QueryError("This budget has no δ to spend. Leave delta= out, or open the data with delta=1e-6.")
        if asked.epsilon and self.total.rho:
            # ε-DP implies ε²/2-zCDP, and (ε, δ)-DP its δ-approximate form (Bun and Steinke 2016).
            return Cost(delta=asked.delta, rho=asked.epsilon**2 / 2)
        return asked

    def charge(self, account: Account, asked: Cost, query: str, holder: str = "", also: Also = None) -> Charge:
        """Take `asked` from `account`, durably, or raise BudgetExceeded and take nothing."""
        return self.charge_each([(account, False)], asked, query, holder, also)[0]

    def charge_each(
        self, accounts: Sequence[tuple[Account, bool]], asked: Cost, query: str, holder: str = "", also: Also = None
    ) -> list[Charge]:
        """Charges in a row, all or none, with one entry in the history. Each account says whether it is *repeated*.

        A repeated charge is for a copy of what another has paid for. It grants nothing, so the total loses nothing. It
        counts against the holder's cap, and is refused just as any other is, so that it tells nothing of that other.
        It writes the same rows too, with nothing added to the total's: a slot starts after it, so its time shows.
        One that would grant a trace less than `asked` is not repeated: the copy would show the scale of the whole cost.
        """
        if any(account.periods == frozenset() for account, _ in accounts):
            raise QueryError(
                "This query's filter on time leaves no period to read. Periods run from their first day to the day on "
                "which the data was opened. Nothing was charged."
            )
        if any(repeated and not account.is_plain for account, repeated in accounts):
            # A part would give its siblings slack that the total never paid for.
            raise PermissionError("Only a charge to a holder's own cap can be repeated.")
        price = self.price(asked)
        wanted = [-(-amount.numerator * GRID // amount.denominator) for amount in self._amounts(price)]

        def afford(account: Account, otherwise: str = "") -> tuple[list[_Payer], list[int]]:
            payers, taken = self._payers(account), []
            for dimension, (room, limit) in enumerate(self._room(payers)):
                # Taking exactly what remains forgives a float's rounding either way, and leaves no dust.
                taken.append(room if abs(wanted[dimension] - room) * BILLION <= room else wanted[dimension])
                if taken[dimension] > room:
                    advice = self._advice(account, payers, wanted) or otherwise
                    raise self._refusal(asked, self._remaining(payers), limit, dimension, advice)
            return payers, taken

        def take(account: Account, repeated: bool, reached: dict[bytes, None]) -> tuple[Cost, Cost]:
            payers, taken = afford(account, EACH.format(len(accounts)) * (len(accounts) > 1))
            cost = self._cost(*taken)
            granted = asked if taken == wanted else _granted(asked, cost)
            repeated = repeated and granted == asked
            for node, slack, _, timeline, behind in payers:
                reached[node.key] = None
                due = [max(taken[d] - slack[d], 0) for d in DIMENSIONS]
                added = [0, 0] if repeated and node.key == ROOT else due
                if timeline and any(due):
                    timeline.add(added)
                spent = tuple(node.spent[d] + max(added[d] - behind[d], 0) for d in DIMENSIONS)
                if spent != node.spent or node.key == ROOT:
                    self.store.save(Node(node.key, node.family, spent))
            return Cost() if repeated else granted, cost

        def work() -> list[Charge]:
            reached: dict[bytes, None] = {}
            if together := _together([account for account, _ in accounts]):
                afford(together)  # so that a refusal names every period that is short, and not just the first
            paid = [take(account, repeated, reached) for account, repeated in accounts]
            number = self.store.add_charge(holder, query, self._amounts(paid[0][1]), reached)
            if also:
                also(self.store.db)
            return [Charge(number, granted, cost) for granted, cost in paid]

        return self.store.transact(work, write=True)

    def record(self, charge_id: int, answer: bytes, also: Also = None) -> tuple[str, ...]:
        """Never fails. Returns a note for the answer if it could not be kept."""
        return self.store.record(charge_id, answer, also)

    def history(self, holder: str | None = "", under: Path = ()) -> list[Entry[Cost]]:
        """The charges of `holder` (None: of everybody) made at or below `under` or counted against it, oldest first."""
        return self.store.history(holder, _keys(under)[-1], self._in_currency)

    def remaining(self, account: Account) -> Cost:
        """The most that one more charge to `account` can take, in each dimension."""
        return self._remaining(self.store.transact(lambda: self._payers(account)))

    def spent(self, account: Account) -> Cost:
        """What counts against `limit(account)` so far: in the fullest of its periods, if that limit is by period."""
        path = self._innermost_cap(account)[0]
        key, cap = _keys(path)[-1], path[-1] if path else None
        payer = self.store.transact(lambda: self._payer(key, cap, (0, 0), account.periods))
        return self._cost(*map(payer.spent, DIMENSIONS))

    def limit(self, account: Account) -> Cost:
        """The limit of the account's innermost cap, or else the total."""
        self.store.transact(self._reread_total)
        return self._innermost_cap(account)[1]

    def is_by_period(self, account: Account) -> bool:
        """Whether each period, if there are any, has the whole of `limit(account)`."""
        return all(isinstance(cap, Cap) and cap.by_period for cap in self._innermost_cap(account)[0][-1:])

    def by_period(self, account: Account) -> list[tuple[Cost, Cost]]:
        """What `spent` and `remaining` would give for each of the account's periods by itself, in order."""
        key, count = _keys(self._innermost_cap(account)[0])[-1], len(account.periods or ())

        def work() -> list[list[int]]:
            payers = self._payers(account)
            own = next(payer for payer in payers if payer.node.key == key)
            return [own.each(d, count) for d in DIMENSIONS] + [self._rooms(payers, d, count) for d in DIMENSIONS]

        amounts = zip(*self.store.transact(work), strict=True)
        return [(self._cost(loss, delta), self._usable(rooms)) for loss, delta, *rooms in amounts]

    def _reread_total(self) -> None:
        """Another process may have raised it."""
        if self.store.path:
            self.total = Cost(*self.store.read_total())

    def _innermost_cap(self, account: Account) -> tuple[Path, Cost]:
        caps = [
            (path, depth, step.limit)
            for path in (account.path, *account.caps)
            for depth, step in enumerate(path, 1)
            if isinstance(step, Cap)
        ]
        path, depth, limit = min(caps, key=lambda cap: (-cap[1], self._amounts(cap[2])), default=((), 0, self.total))
        return path[:depth], limit

    def _payers(self, account: Account) -> list[_Payer]:
        """The nodes from the account up to the root, then its other caps.

        Let t be the m-th largest spending in a partition. A part that has spent s < t can spend t − s before it changes
        the sum of the m largest, and from then on adds to that sum in full. Such slacks add up on the way to the root.
        """
        self._reread_total()
        payers: dict[bytes, _Payer] = {}
        slack: tuple[int, ...] = (0, 0)
        keys = _keys(account.path)
        for step, parent, key in reversed(list(zip(account.path, keys, keys[1:], strict=False))):
            if isinstance(step, Cap) or step.overlap is None:  # all that it spends adds to the node above
                payers[key] = self._payer(key, step, slack, account.periods)
                continue
            family = _key(parent, step.opening + step.partition, step.overlap)
            payers[key] = _Payer(node := self.store.node(key, family), slack, None)
            mth = [self.store.ranked(family, step.overlap, d) for d in DIMENSIONS]
            slack = tuple(slack[d] + max(mth[d] - node.spent[d], 0) for d in DIMENSIONS)
        payers[ROOT] = self._payer(ROOT, None, slack, account.periods)
        for path in account.caps:
            if not isinstance(cap := path[-1], Cap):
                raise ValueError("each of an account's caps is a path that ends in a Cap")
            key = _keys(path)[-1]
            payers.setdefault(key, _Payer(self.store.node(key), (0, 0), cap.limit))
        return list(payers.values())

    def _payer(self, key: bytes, step: Cap | Part | None, slack: tuple[int, ...], periods: Set[int] | None) -> _Payer:
        """`step` is None for the root."""
        cap = step or Cap("", self.total, by_period=True)
        payer = _Payer(self.store.node(key), slack, cap.limit if isinstance(cap, Cap) else None)
        if periods is None or not (isinstance(cap, Cap) and cap.by_period):
            return payer
        timeline = Timeline(self.store, key, periods)
        return payer._replace(
            timeline=timeline, behind=tuple(timeline.peak(d) - timeline.fullest(d) for d in DIMENSIONS)
        )

    def _room(self, payers: list[_Payer]) -> list[tuple[int, Fraction]]:
        """In each dimension, the largest charge that breaks no limit, and the limit that it meets."""
        limited = [(payer, self._amounts(payer.limit)) for payer in payers if payer.limit is not None]
        return [
            min((max(_steps(limit[d]) - payer.spent(d), 0) + payer.slack[d], limit[d]) for payer, limit in limited)
            for d in DIMENSIONS
        ]

    def _remaining(self, payers: list[_Payer]) -> Cost:
        return self._usable(room for room, _ in self._room(payers))

    def _usable(self, rooms: Iterable[int]) -> Cost:
        """Less than anyone can ask for is nothing."""
        return self._cost(*(room if room >= _steps(SMALLEST) else 0 for room in rooms))

    def _rooms(self, payers: list[_Payer], dimension: int, count: int) -> list[int]:
        """Like `_room`, for each period. It is only ever shown."""
        limits = ((payer, _steps(self._amounts(payer.limit)[dimension])) for payer in payers if payer.limit)
        rooms = ([max(most - s, 0) + own.slack[dimension] for s in own.each(dimension, count)] for own, most in limits)
        return list(map(min, zip(*rooms, strict=True)))

    def _advice(self, account: Account, payers: list[_Payer], wanted: list[int]) -> str:
        """Nothing where a cap on all periods together is in the way."""
        periods, lasting = sorted(account.periods or ()), [own for own in payers if own.limit and not own.timeline]
        if not periods or (lasting and not _fits(wanted, (room for room, _ in self._room(lasting)))):
            return ""
        rooms = zip(*(self._rooms(payers, d, len(periods)) for d in DIMENSIONS), strict=True)
        fits = {period: _fits(wanted, room) for period, room in zip(periods, rooms, strict=True)}
        return " " + spent_periods(self.store.read_units(), fits, any(isinstance(s, Part) for s in account.path))

    def _refusal(self, asked: Cost, remaining: Cost, limit: Fraction, dimension: int, advice: str) -> BudgetExceeded:
        price = self.price(asked)
        request = f"δ = {show(asked.delta)}" if dimension else str(replace(price, delta=ZERO))
        if price != asked and not dimension:
            request = f"ε = {show(asked.epsilon)}, which costs {request}"
        left = f"{show(self._amounts(remaining)[dimension])} of {show(limit)}"
        message = f"this query asks for {request}, and {left} remains. Nothing was charged.{advice}"
        return BudgetExceeded(message, asked, remaining)

    def _amounts(self, cost: Cost) -> tuple[Fraction, Fraction]:
        return cost.rho if self.total.rho else cost.epsilon, cost.delta

    def _in_currency(self, loss: Fraction, delta: Fraction) -> Cost:
        return Cost(ZERO, delta, loss) if self.total.rho else Cost(loss, delta)

    def _cost(self, loss: int, delta: int) -> Cost:
        return self._in_currency(Fraction(loss, GRID), Fraction(delta, GRID) if delta else ZERO)


def _together(accounts: list[Account]) -> Account | None:
    """One account for several that differ only in their periods."""
    if len(accounts) < 2 or len({(own.path, own.caps) for own in accounts}) > 1 or not all(a.periods for a in accounts):
        return None
    return replace(accounts[0], periods=frozenset(period for own in accounts for period in own.periods or ()))


def _fits(wanted: Iterable[int], rooms: Iterable[int]) -> bool:
    return all((amount - room) * BILLION <= room for amount, room in zip(wanted, rooms, strict=True))


def _granted(asked: Cost, paid: Cost) -> Cost:
    """The most of `asked` that `paid` pays for."""
    return Cost(min(asked.epsilon, pure_epsilon(paid)), min(asked.delta, paid.delta), min(asked.rho, paid.rho))


def _steps(limit: Fraction) -> int:
    return limit.numerator * GRID // limit.denominator


def _keys(path: Path) -> list[bytes]:
    """The key of the root and of each node on `path`.

    That of a cap names only the caps above it. A partition's key changes with each opening, which would refill it.
    Should two parts share a cap's node, they still share no part below it: a partition is named by its whole input.
    """
    keys, lasting = [ROOT], ROOT
    for step in path:
        if isinstance(step, Cap):
            keys.append(lasting := _key(lasting, step.name))
        else:
            keys.append(_key(keys[-1], step.opening + step.partition, step.overlap, step.index))
    return keys


def _key(parent: bytes, *names: object) -> bytes:
    return blake2b(ascii([parent, *map(str, names)]).encode(), digest_size=16).digest()
