"""Lowers the engine's thresholds, so that a few rows take the paths of millions.

A threshold is any integer constant that a module of the engine assigns at its top level, so one that is new, renamed or
moved is found. None may change a total. A constant that is no threshold belongs in `OWN_VALUES` or `LASTING`.
"""

import ast
import pkgutil
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import pytest

from pinqpy import engine
from pinqpy.engine.totals import kernel
from pinqpy.expressions.types.arrays import taken

OWN_VALUES = {
    "THREADS": [1, 3],
    "DENSE": [1, 64],
    "_REPEATS": [1, 2],
    "_LONG": [],
    "_COPIES": [],
    "_LIMB": [],
    "_BITS": [],
}
"""For the constants that cannot take just any power of two. With no values, one stays as it is."""
LASTING = {"TAG_BITS"}
"""The same for all neighbours: an opened table keeps hashes of this width."""
GATE = "SLICE_ROWS"
"""Most paths of large tables lie behind it, so it is lowered more often than the others."""


class Threshold(NamedTuple):
    name: str
    value: int
    modules: list
    """Its own, and those that import it by name."""

    def lowered(self, rows, random):
        """To a power of two at which a table of so many rows has a few slices, blocks or shares."""
        if self.name in OWN_VALUES:
            return random.choice(OWN_VALUES[self.name] or [self.value])
        if self.value > 2**40:  # the room in an integer, which must still hold a few terms
            return 2**40
        size = 2 ** (max(rows.bit_length() - 4, 1) + random.choice([0, 0, 1, 2, 3, 4]))
        if self.name.endswith("BITS"):
            return random.randint(1, 2)
        return min(size * (64 if self.name.endswith("BYTES") else 1), self.value)


def find(*left_out):
    """In the mechanisms' kernels, the views of arrays, and all of the engine but its subpackages `left_out`."""
    names = [module.name for module in pkgutil.walk_packages(engine.__path__, f"{engine.__name__}.")]
    modules = [import_module(name) for name in names if name.split(".")[2] not in left_out]
    import_module("pinqpy.api.exports")  # a mechanism registers its kernels as it is imported
    homes = {function.__module__ for function in (*kernel.registry.values(), taken)}
    modules += [import_module(name) for name in sorted(homes) if not name.startswith(engine.__name__)]
    trees = {module: ast.parse(Path(module.__file__).read_bytes()) for module in modules}
    found = [
        Threshold(name, value, [home, *(user for user, tree in trees.items() if _imports(tree, home, name))])
        for home in modules
        for name in _assigned(trees[home])
        if type(value := getattr(home, name)) is int and value > 0
    ]
    if gone := (OWN_VALUES.keys() | LASTING | {GATE}) - {one.name for one in found}:
        raise LookupError(f"The engine has no constant {min(gone)}. Update audit/thresholds.py.")
    return found


def _assigned(tree):
    statements = (one for one in tree.body if isinstance(one, ast.Assign | ast.AnnAssign))
    names = (node for one in statements for node in ast.walk(one) if isinstance(node, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store) and name.id.isupper()]


def _imports(tree, home, name):
    statements = (one for one in tree.body if isinstance(one, ast.ImportFrom) and one.module == home.__name__)
    return any(alias.name == name for one in statements for alias in one.names)


def varied(thresholds, rows, random):
    """Lowers none, some or most of `thresholds`. Yields their names and values."""
    share = random.choice([0, 0, 0.3, 0.7])
    picked = (one for one in thresholds if random.random() < (0.6 if one.name == GATE else share))
    return set_to([(one, one.lowered(rows, random)) for one in picked])


@contextmanager
def set_to(chosen):
    """Pairs of a threshold and its value."""
    with pytest.MonkeyPatch.context() as patch:
        for one, value in chosen:
            for module in one.modules:
                patch.setattr(module, one.name, value)
        yield {f"{one.modules[0].__name__}.{one.name}": value for one, value in chosen}
