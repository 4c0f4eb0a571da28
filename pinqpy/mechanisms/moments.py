"""Count, sum, average and variance of a column for the price of one count.

With a row at t in [0, 1], its mass W is shared out between cells as the terms of ((1 − t) + t)**degree. The engine's
clamps keep each share at or above zero, and they add up to W. So all cells together move by no more than a count does,
and each gets the whole cost. Every answer is then a linear function of the cells, or a ratio of two.
"""

import numpy as np

from pinqpy.privacy.integers import Ints, add, multiply


def cells(sums: list[Ints], everyone: Ints | None = None) -> Ints:
    """The cells, from the sums of W, W·t and W·t² up to some degree, and one more for the rest of `everyone`'s mass."""
    match sums:
        case [mass, first, second]:
            shares = [add(add(mass, -first), add(second, -first)), multiply(add(first, -second), 2), second]
        case [mass, first]:
            shares = [add(mass, -first), first]
        case _:
            shares = list(sums)  # a count, or a sum whose terms are at most W in size
    if everyone is not None:
        shares.append(add(everyone, -sums[0]))
    return np.stack(shares)
