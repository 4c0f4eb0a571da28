"""sqlglot reads more than DuckDB's SQL. Whatever it puts in a tree must be used or refused."""

from contextlib import suppress

import pytest
from sqlglot import exp

from pinqpy import QueryError
from pinqpy.sql import compile_sql, text
from tests.sql.test_meaning import ORDERED, QUERIES

# These change no answer: hints, spellings, the precision of a DECIMAL, and asking for null where we give it anyway.
IDLE = {
    *("CTE.materialized", "Cast.safe", "Div.safe", "Mod.safe", "DataType.nested", "DataTypeParam.expression"),
    *("Identifier.global_", "Identifier.quoted", "Identifier.temporary", "Literal.is_string"),
}


def test_no_argument_of_an_accepted_node_is_ignored(db, monkeypatch):
    """Each kind of node, in each kind of place, gets each argument that it lacks. The plan must not stay the same."""
    tables = {name: db[name]._plan for name in ("t", "u", "cities", "zones")}
    tried, ignored, parse = set(), set(), text._parse

    def plan(tree):
        monkeypatch.setattr(text, "_parse", lambda *_, **__: tree)
        with suppress(QueryError, AttributeError, TypeError):  # the last two for an argument of the wrong kind
            return compile_sql("", tables)

    for query in QUERIES + ORDERED:
        tree = parse(query, text._dialect("duckdb"), "")
        expected = plan(tree.copy())
        assert expected is not None
        for position, node in enumerate(tree.walk()):
            for name in node.arg_types:
                case = type(node), name, type(node.parent), node.arg_key
                if not node.args.get(name) and case not in tried:
                    tried.add(case)
                    changed = tree.copy()
                    list(changed.walk())[position].set(name, exp.var("odd"))
                    if plan(changed) == expected:
                        ignored.add(f"{type(node).__name__}.{name}")
    assert len(tried) > 500
    assert ignored <= IDLE, " ".join(sorted(ignored - IDLE))


@pytest.mark.parametrize(
    ("dialect", "rest", "words"),
    [
        ("duckdb", "t JOIN cities", "Add ON"),
        ("duckdb", "t CROSS JOIN zones JOIN cities USING ()", "Add ON"),
        ("duckdb", "(SELECT DISTINCT ON () a FROM t)", "needs keys"),
        ("duckdb", "t WHERE CAST(city AS VARCHAR COLLATE NOCASE) = 'oslo'", "COLLATE"),
        ("clickhouse", "t PREWHERE a > 1", "as WHERE.\nAt line 1, column 33:"),
        ("clickhouse", "t SETTINGS join_use_nulls = 1", "SETTINGS"),
        ("clickhouse", "t ANY JOIN cities USING (city)", "ANY JOIN"),
        ("mysql", "t PARTITION (p)", "PARTITION"),
    ],
)
def test_what_sqlglot_would_drop_or_supply_is_refused(db, dialect, rest, words):
    with pytest.raises(QueryError, match=words):
        db.explain_sql(f"SELECT COUNT(*) FROM {rest}", dialect=dialect, epsilon=1)
