"""How many rows each person has, and so the weight of each row."""

from functools import cache, partial

import numpy as np

from pinqpy.engine.buffers import Codes

_COMMON = 2**14


class Sizes:
    """People in classes by their number of rows. A class takes a byte or two, so millions of them stay in the cache."""

    def __init__(self, counts: Codes) -> None:
        """Takes over `counts`, which has each person's number of rows."""
        most = int(counts.max(initial=0))
        self._sizes = np.arange(min(most, _COMMON) + 1)
        if most > _COMMON:  # each of these few people gets a class of their own
            outliers = (counts > _COMMON).nonzero()[0]
            self._sizes = np.append(self._sizes, counts[outliers])
            counts[outliers] = _COMMON + 1 + np.arange(len(outliers))
        self.classes = counts.astype(np.min_scalar_type(len(self._sizes)))

    def weights(self, steps: int, max_rows: int) -> Codes:
        """For each class, with n rows a person: `steps` if n ≤ max_rows, and else ⌊steps · max_rows / n⌋."""
        sizes = np.maximum(self._sizes, max_rows)
        # With steps = q·n + r that is q·max_rows + ⌊r·max_rows / n⌋. The first product is at most steps. The second
        # fits unless a person has billions of rows, and then a smaller r only makes them lighter.
        quotients, rests = np.divmod(steps, sizes)
        weights: Codes = quotients * max_rows + np.minimum(rests, (2**63 - 1) // max_rows) * max_rows // sizes
        return weights

    def people_above(self, limits: tuple[int, ...]) -> Codes:
        people = np.zeros(len(self._sizes), np.int64)
        np.add.at(people, self.classes, 1)
        return np.array([people[self._sizes > limit].sum() for limit in limits], np.int64)


class Weights:
    """A row's weight is `by_class(steps)[classes[person]]`."""

    def __init__(self, sizes: Sizes, max_rows: int) -> None:
        self.classes = sizes.classes
        self.by_class = cache(partial(sizes.weights, max_rows=max_rows))
