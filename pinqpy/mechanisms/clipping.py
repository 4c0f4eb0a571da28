"""People's totals by group, clipped, and a ladder of what was clipped, for the price of one count.

A person has one whole weight to spend. They spend it on their groups, in proportion to their totals there, and what
they have to spare on the ladder. The engine holds the norm of all that they add to that weight, on the integers, and
what they add depends on their own rows alone. So the sensitivity is one weight whatever the values, the bound and the
number of rows, and this is the Laplace or the Gaussian mechanism. In a table of rows each row has such a weight, so a
change of j rows moves the array by at most j of them.
"""

from pinqpy.plan.totals import Contribution
from pinqpy.privacy import door
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.measurement import Measurement
from pinqpy.privacy.totals import BoundedTable


def noisy_clipped(
    table: BoundedTable, contribution: Contribution, cost: Cost, bound: float = 0.0, keep: float = 0.0
) -> Measurement:
    """The array that `plan.totals.Clipping` describes."""
    asked = f"{contribution}, clipped at {bound:g} with {keep:g} kept" if bound else f"people by their {contribution}"
    return door.add_noise(table.clipped(contribution, bound, keep), cost, asked)
