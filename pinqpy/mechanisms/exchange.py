"""Pays in (ε, δ) for many mechanisms that then compose in ρ."""

from fractions import Fraction

from pinqpy.privacy import door
from pinqpy.privacy.conversion import rho_for
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.totals import Access, BoundedTable


def in_rho(table: BoundedTable, cost: Cost, kept: Fraction) -> tuple[Access, Cost]:
    """Access with a purse of its own, and what is in it: a ρ, and the part `kept` of δ, for partition selection.

    Whatever that purse pays for loses at most (ρ, kept) in all, and so (ε, δ), by `conversion` with the rest of δ.
    """
    bought = Cost(delta=kept, rho=rho_for(cost.epsilon, cost.delta - kept))
    return door.exchange(table, cost, bought), bought
