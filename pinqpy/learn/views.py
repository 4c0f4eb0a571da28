"""A tree as people read it: only the tests that can change a prediction."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pinqpy.api.display import plain
from pinqpy.expressions.tree import Literal
from pinqpy.learn.model import Model
from pinqpy.plan.limits import whole


@dataclass(frozen=True)
class Branch:
    prediction: int
    name: str
    """Of the class that it predicts."""
    share: float
    rows: float
    """Zero if they do not stand out from the noise."""
    test: str | None = None
    """None if the whole branch predicts one class."""
    children: tuple["Branch", ...] = ()
    """For the rows that pass the test, then for the others. There are none below the depth that is shown."""

    @property
    def verdict(self) -> str:
        size = f"{self.share:.0%} of {self.rows:,.0f}" if self.rows > 0 else "too few rows to tell"
        return f"{size}, splits further" if self.test else size


def outline(model: Model, max_depth: int | None) -> Branch:
    predictions, rows = model.shares.argmax(axis=1), np.vstack(model.levels).sum(axis=1) * model.evident
    names = [plain(name) for name in model.target.values.to_pylist()]

    def branch(node: int, depth: int) -> Branch:
        best, test, children = int(predictions[node]), None, []
        if node < len(model.splits):
            yes, no = (branch(2 * node + side, depth - 1) for side in (1, 2))
            if yes.test or no.test or yes.prediction != no.prediction:
                test, children = _test(model, model.splits[node]), [yes, no] if depth > 0 else []
            else:
                best = yes.prediction
        return Branch(best, names[best], model.shares[node, best], max(rows[node], 0), test, tuple(children))

    return branch(0, len(model.levels) if max_depth is None else whole(max_depth, "max_depth"))


def _test(model: Model, split: int) -> str:
    candidates = model.candidates
    feature, stop = model.features[candidates.feature[split]], candidates.stop[split]
    if not stop:
        return plain(f"{feature.column} is null")
    value = Literal(feature.values[stop - 1].as_py())
    return plain(
        f"{feature.column} {'<' if feature.ordered else '='} {value}{' or null' * int(candidates.nulls[split])}"
    )


def text(model: Model, max_depth: int | None) -> str:
    def lines(branch: Branch, lead: str, indent: str) -> Iterator[str]:
        yield lead + (f"{branch.test}?" if branch.children else f"-> {branch.name} ({branch.verdict})")
        for child, fork, rail in zip(branch.children, ("|- yes: ", "`- no: "), ("|  ", "   "), strict=False):
            yield from lines(child, indent + fork, indent + rail)

    return "\n".join([*lines(outline(model, max_depth), "", ""), *map(plain, model.notes)])
