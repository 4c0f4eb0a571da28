"""SQL text. Its first line is a comment whose words choose the tables and the options."""

import re
from functools import lru_cache

import sqlglot
from sqlglot import exp

import pinqpy.sql  # noqa: F401 (now, while imports are instrumented)
from audit.targets.common import NUMBERS, ROWS, SEEDS, opened, paying, splice
from pinqpy import Database
from pinqpy.expressions.functions import FUNCTIONS

WORDS = (
    *FUNCTIONS, *map(str, NUMBERS), *ROWS.column_names, "NULL", "TRUE", "*", "''", "'%'", "'('", "'9999-12-31'",
    "[]", "[1, NULL]", "()", "(1, 2)", "?", "$v", "COUNT(*)", "SUM(x)", "(SELECT 1)", "(SELECT w FROM labels)",
    "INTERVAL 1 MONTH", "'inf'::DOUBLE", "DISTINCT", "ALL", "NOT", "t.*", "x::TEXT", "d::TIMESTAMP", "TIME '01:02'",
)  # fmt: skip
OPTIONS = {
    "max_rows": {"max_rows": 2},
    "bounds": {"bounds": {"t.n": (-5, 9)}},
    "within": {"within": 5, "rho": None},
    **{name: {"dialect": name} for name in ("postgres", "mysql", "bigquery", "tsql", "spark")},
}
PARAMETERS = {r"\$v\b": {"v": 2}, r"\$list\b": {"list": [0, 1, None]}, r"\?|\$1": ["a"]}
ROLES = (
    exp.Query, exp.Table, exp.Join, exp.AggFunc, exp.Predicate | exp.Connector | exp.Not, exp.Ordered, exp.DataType,
    exp.Condition | exp.Interval,
)  # fmt: skip
"""A node can stand in for another whose first role here is the same."""
CLAUSES = ("where", "group", "having", "order", "limit", "offset", "distinct", "joins")


def queries():
    return (SEEDS / "queries.sql").read_text().split(";\n")[:-1]


def options_for(text, people):
    """Those that the text needs."""
    joins = not people and re.search(r"\b(other|p)\b", text)
    params = next((values for pattern, values in PARAMETERS.items() if re.search(pattern, text)), None)
    return {"rho": 100, "params": params, "max_matches": 2 if joins else None}


class Sql:
    def __init__(self, folder):
        self._databases = opened(False), opened(True)

    def seeds(self):
        return [f"-- {words}\n{text}".encode() for text in queries() for words in ("", "unit")]

    def mutate(self, data, other, random):
        (head, _, text), choice = data.partition(b"\n"), random.random()
        if choice < 0.05:
            return f"-- {random.choice(['', 'unit'])} {random.choice(['explain', *OPTIONS])}\n".encode() + text
        if choice < 0.75 and (tree := _parse(text)) and (donor := _parse(other)):
            try:
                grafted = _graft(tree.copy(), donor, random).sql("duckdb", unsupported_level=sqlglot.ErrorLevel.IGNORE)
                return head + b"\n" + grafted.encode()
            except Exception:  # sqlglot cannot write every tree, and it is not what is tested
                pass
        return head + b"\n" + splice(text, other, random, WORDS)

    def run(self, data):
        text = data.decode(errors="surrogateescape")
        words = text.partition("\n")[0].split()
        options = options_for(text, people := "unit" in words)
        for word in words:
            options |= OPTIONS.get(word, {})
        with paying(self._databases[people]) as curator:
            if "explain" in words:
                return repr(Database._of(curator).explain_sql(text, **options))
            release = Database._of(curator).sql(text, **options)
            return repr(release), release.intervals()


@lru_cache(maxsize=1000)
def _parse(text):
    try:
        return sqlglot.parse_one(text.decode(), dialect="duckdb")
    except Exception:
        return None


def _role(node):
    return next((role for role in ROLES if isinstance(node, role)), None)


def _graft(tree, donor, random):
    """Give a SELECT one of the donor's clauses, put a value in a function, or swap a node for one of its kind."""
    choice, node = random.random(), random.choice([node for node in tree.walk() if _role(node)])
    if choice < 0.25:
        own, theirs = (random.choice(list(one.find_all(exp.Select))) for one in (tree, donor.copy()))
        clause = random.choice([name for name in CLAUSES if theirs.args.get(name) or own.args.get(name)])
        own.set(clause, theirs.args.get(clause))
        return tree
    if choice < 0.4 and _role(node) is ROLES[-1]:
        more = [_parse(random.choice(WORDS).encode()).copy() for _ in range(random.choice([0, 0, 1, 1, 2]))]
        new = exp.Anonymous(this=random.choice(list(FUNCTIONS)), expressions=[node.copy(), *more])
    else:
        new = random.choice([one for one in (*donor.walk(), *tree.walk()) if _role(one) is _role(node)]).copy()
    node.replace(new)
    return new if node is tree else tree
