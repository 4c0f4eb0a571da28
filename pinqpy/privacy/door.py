"""Where exact totals are opened. Only `pinqpy.mechanisms` may import this module.

A mechanism pays before it draws, and lets nothing out but what its proof covers. In a table of rows with stability c,
a change of j rows must lose at most j/c of its cost: the ledger's rule of parallel composition rests on that.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction

from pinqpy.integers import Ints
from pinqpy.plan.tables import Plan
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.measurement import Measurement
from pinqpy.privacy.noise import calibrate
from pinqpy.privacy.purse import Purse
from pinqpy.privacy.totals import Access, BoundedTable, Exact, Totals


def pay(table: BoundedTable, cost: Cost) -> None:
    table.access._purse.take(cost)


def exchange(table: BoundedTable, paid: Cost, bought: Cost) -> Access:
    """Access whose purse holds `bought`. The caller proves that to lose all of that is to lose at most `paid`.

    A share of one currency is not the same share of another, so it is only for tables of stability 1.
    """
    access = table.access

    def stability(plan: Plan) -> int:
        if (found := access._stability(plan)) > 1:
            raise PermissionError("Only a table of stability 1 can pay in another currency.")
        return found

    if paid != access._purse.granted:  # so no other mechanism runs between those of the new purse
        raise PermissionError("Only a whole charge can be exchanged.")
    pay(table, paid)
    purse = Purse(access._purse.account, bought, measurements=access._purse.measurements)
    return replace(access, _purse=purse, _stability=stability)


def exact(totals: Totals[Exact]) -> Exact:
    """For a mechanism that needs the sum of a person's changes to be bounded, as all but Gaussian noise do."""
    if totals.table.euclidean:
        raise PermissionError("Only Gaussian noise hides totals whose sensitivity is Euclidean.")
    return totals._exact


def publish(table: BoundedTable, measurement: Measurement) -> Measurement:
    """Keep a result, to be stored with the charge."""
    table.access._purse.measurements.append(measurement)
    return measurement


def arranged(totals: Sequence[Totals[Ints]], arrange: Callable[..., Ints]) -> Totals[Ints]:
    """New cells, from totals of one table and scale. The caller proves that a row adds at most its weight to them."""
    first = totals[0]
    if any(other.table is not first.table or other.steps != first.steps for other in totals):
        raise PermissionError("These totals are of different tables or scales.")
    return replace(first, _exact=arrange(*(own._exact for own in totals)))


def add_noise(totals: Totals[Ints], cost: Cost, asked: str, copies: int = 1) -> Measurement:
    """The Laplace mechanism, or for a cost in ρ the Gaussian mechanism; `noise` says why they cost no more.

    Totals that are several arrays in one, each with the whole sensitivity, divide the cost among so many `copies`.
    """
    values = totals._exact if cost.rho else exact(totals)
    pay(totals.table, cost)
    noise = calibrate(cost * Fraction(1, copies) if copies > 1 else cost, totals.sensitivity)
    return publish(totals.table, Measurement(asked, cost, noise.add_to(values), noise, totals.steps))
