"""`PrivateTable.join`: a key that has one name on both sides becomes one column, and other clashes get a suffix."""

from collections.abc import Mapping

from pinqpy.api.expr import Expression, to_expr
from pinqpy.errors import QueryError
from pinqpy.expressions.schema import Schema
from pinqpy.expressions.tree import Call, Column, Expr, conjuncts, substitute
from pinqpy.plan import build
from pinqpy.plan.limits import whole
from pinqpy.plan.tables import Plan


def join(left: Plan, right: Plan, on: object, how: str, max_matches: object) -> Plan:
    if not isinstance(how, str):
        raise QueryError(f"There is no {how!r} join. Use inner, left, right, full, semi or anti.")
    pairs = [(to_expr(a, left.schema), to_expr(b, right.schema)) for a, b in _pairs(on, left.schema, right.schema)]
    names: dict[str, str] = {}
    for name in right.schema.names:
        names[name] = name
        while names[name] in left.schema or (names[name] != name and names[name] in right.schema):
            names[name] += "_right"
    renames: dict[str, Expr] = {old: Column(new) for old, new in names.items()}
    renamed = build.select(right, [(new, Column(old)) for old, new in names.items()])
    on_renamed = [(a, substitute(b, renames)) for a, b in pairs]
    joined = build.join(left, renamed, on_renamed, how, max_matches=caps(max_matches))

    outputs = dict(build.columns(joined.schema.names))
    for name in {a.name for a, b in pairs if a == b and isinstance(a, Column) and names[a.name] in outputs}:
        ours, theirs = left.schema[name], right.schema[name]
        twin = outputs.pop(names[name])
        lends_keys = ours.keys is None and theirs.keys is not None and ours.type == theirs.type and not ours.identifies
        if how == "right" or (how == "inner" and lends_keys):
            outputs[name] = twin
        elif how == "full":
            outputs[name] = Call("coalesce", (outputs[name], twin))
    return build.select(joined, outputs.items())


def caps(max_matches: object) -> tuple[int, int] | None:
    """How many rows of a key the left table and the right one keep."""
    if max_matches is None:
        return None
    pair = tuple(max_matches) if isinstance(max_matches, tuple | list) else (max_matches, max_matches)
    if len(pair) != 2:
        raise QueryError("max_matches is one number, or a pair: the left table's and the right one's.")
    return whole(pair[0], "max_matches"), whole(pair[1], "max_matches")


def _pairs(on: object, left: Schema, right: Schema) -> list[tuple[object, object]]:
    """`on` is a dict from left to right, or names, pairs and equalities, one or a list. None: the shared names."""
    if on is None:
        on = [name for name in left.names if name in right]
    items = list(on.items() if isinstance(on, Mapping) else on if isinstance(on, list | tuple) else [on])
    if not items or any(isinstance(item, tuple | list) and len(item) != 2 for item in items):
        raise QueryError('Say what to join on: on="id", on=["a", "b"], or on={"left_name": "right_name"}.')
    return [pair for item in items for pair in _sides(item)]


def _sides(item: object) -> list[tuple[object, object]]:
    if isinstance(item, tuple | list):
        return [(item[0], item[1])]
    if not isinstance(item, Expression):
        return [(item, item)]
    pairs: list[tuple[object, object]] = []
    for term in conjuncts(item.node):
        if isinstance(term, Call) and term.function in ("ne", "lt", "le", "gt", "ge", "or", "not"):
            raise QueryError(f"A join is on equal keys, and {term} is another condition. Apply it with where.")
        a, b = term.args if isinstance(term, Call) and term.function == "eq" else (term, term)
        pairs.append((Expression(a), Expression(b)))
    return pairs
