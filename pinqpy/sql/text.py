"""From text to a sqlglot tree, and from a refusal back to its place in the text."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from sqlglot import Dialect, Dialects, Token, TokenType, exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ParseError, SqlglotError

from pinqpy.errors import QueryError, did_you_mean
from pinqpy.plan.tables import MIXES_PEOPLE

MAX_LENGTH = 1_000_000
"""Characters in a query."""
MAX_BRACKETS = 32
"""Brackets and CASEs inside one another. sqlglot takes about 24 of Python's 1,000 frames for each."""
CLAUSES = (
    *("with_", "distinct", "expressions", "from_", "joins", "where", "group", "having"),
    *("windows", "qualify", "order", "limit", "offset"),
)
NO_CONDITION = "A join has no columns to match. Add ON or USING, or write CROSS JOIN."

_OPENING = {TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE, TokenType.CASE}
_CLOSING = {TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE, TokenType.END}
_SETS = {"ROLLUP": exp.Rollup, "CUBE": exp.Cube, "GROUPING_SETS": exp.GroupingSets}
"""By the type of their token. They are parsed as calls, since sqlglot's own rules take no comparison as a key."""
_SLIPS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
"""What sqlglot raises by accident, on some odd input."""
_PLAIN_ESCAPE = re.compile(r"\\[\\'\"nt]")
_TOO_DEEP = "This SQL nests too deeply. Name some of its parts in a WITH clause."

_LIMIT_ROWS = "Write FROM limit_rows(table, k): it keeps k rows of each person and lets people mix."
_AGGREGATES = "The aggregates are COUNT, count_if, SUM, AVG, variance, stddev, median, quantile_cont and corr."
_NO_CLOCK = "An answer may not depend on the clock or on chance. Write the value, or pass it as a parameter."
_NO_FILES = "A query reads only the tables that were opened. Add the data as a table of the database."
_REMEDIES = {
    ("unpivot",): "Write a SELECT for each column, and combine them with UNION ALL.",
    ("sample", "tablesample"): "Sampling would only add error. Leave it out.",
    ("random", "rand", "uuid", "gen_random_uuid", "now", "today", "currentdate", "currenttimestamp"): _NO_CLOCK,
    ("read_csv", "read_csv_auto", "read_parquet", "read_json", "read_text", "read_blob"): _NO_FILES,
    ("glob",): "Use LIKE or regexp_matches.",
    ("bracket",): "Use substring or split_part.",
    ("tuple",): "Rows of values go in = and IN alone. To count distinct ones, count the rows of a SELECT DISTINCT.",
    ("bitwiseand", "bitwiseor"): "Join conditions with AND and OR.",
    ("age",): "Use date_sub('year', born, day) for whole years.",
    ("printf", "format"): "Use round and ||, or format the answer.",
    ("recursive", "lateral", "unnest"): "Write it as joins, or use select_many from Python.",
    ("quantile", "quantile_disc", "percentiledisc", "percentile_disc"): "Use quantile_cont.",
    ("db", "catalog"): "The only schema is main. Name a table by itself, and a column as table.column.",
    ("first", "last", "argmin", "argmax", "list", "array_agg", "groupconcat", "mode"): _AGGREGATES,
    ("product",): _AGGREGATES,
    ("covar", "cov"): "Use covar_samp for a sample, or covar_pop for a population.",
    ("var", "varp"): "Use var_samp for a sample, or var_pop for a population.",
    ("std", "stdev", "stdevp", "sd"): "Use stddev_samp for a sample, or stddev_pop for a population.",
    ("prewhere",): "Write it as WHERE.",
    ("any", "all"): "Use IN, NOT IN or EXISTS.",
}

# sqlglot logs about what it cannot read. We refuse those things, which says it better.
_reading = ContextVar("reading", default=False)
logging.getLogger("sqlglot").addFilter(lambda _: not _reading.get())


class Refusal(QueryError):
    """An error that knows its node. `parsed` turns that into a place."""

    def __init__(self, node: exp.Expr, message: str) -> None:
        super().__init__(message)
        self.node = node


@contextmanager
def at(node: exp.Expr) -> Iterator[None]:
    """Blame `node` for the errors that have no place yet."""
    try:
        yield
    except Refusal:
        raise
    except QueryError as error:
        raise Refusal(node, str(error)) from None


def remedy(name: str) -> str | None:
    return next((advice for names, advice in _REMEDIES.items() if name.lower() in names), None)


def unsupported(node: exp.Expr, name: str | None = None) -> Refusal:
    name = name or (node.name if isinstance(node, exp.Anonymous) else type(node).__name__)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).rstrip("_").upper()
    return Refusal(node, f"{words} is not supported here. {remedy(name) or 'Write the query without it.'}")


def only(node: exp.Expr, *understood: str) -> None:
    """Refuse a node that says more than its reader understands, so that nothing is ignored."""
    for name, value in node.args.items():
        if value and name not in understood:
            part = value[0] if isinstance(value, list) else value
            raise unsupported(part if isinstance(part, exp.Expr) else node, name)


def in_main(node: exp.Expr) -> tuple[str, ...]:
    """For `only`: a table or a column may name the one schema that there is."""
    return ("db",) if node.text("db").lower() == "main" else ()


def bare(node: exp.Expr) -> exp.Expr:
    while isinstance(node, exp.Paren):
        node = node.this
    return node


def operands(node: exp.Expr, operator: type[exp.Connector]) -> Iterator[exp.Expr]:
    """The terms of a chain of ANDs or ORs, which can be too long for recursion."""
    pending = [node]
    while pending:
        if isinstance(term := bare(pending.pop()), operator):
            pending += [term.expression, term.this]
        else:
            yield term


@contextmanager
def parsed(text: str, dialect: str = "duckdb", prefix: str = "") -> Iterator[exp.Expr]:
    """The tree of `prefix + text`. Errors raised while it is in use come out with their line and column."""
    if not isinstance(text, str):
        raise QueryError(f"SQL must be a string, not {type(text).__name__}.")
    if len(text) > MAX_LENGTH:
        raise QueryError(f"A query has at most {MAX_LENGTH:,} characters. Put long lists in a public table.")
    source = _dialect(dialect)
    text, reading = text.removeprefix("\ufeff"), _reading.set(True)
    try:
        tree = _parse(text, source, prefix)
        with at(tree):
            yield tree
    except Refusal as refusal:
        message = str(refusal).replace(MIXES_PEOPLE, _LIMIT_ROWS)
        raise QueryError(f"{message}\n{_place(text, _start(refusal.node))}") from None
    except RecursionError:
        raise QueryError(_TOO_DEEP) from None
    finally:
        _reading.reset(reading)


@cache
def _dialect(name: str) -> Dialect:
    known = [dialect.value for dialect in Dialects if dialect.value]
    if name not in known:
        raise QueryError(f"There is no SQL dialect {name!r}. {did_you_mean(name, known)}")
    return Dialect.get_or_raise(name)


def _parse(text: str, dialect: Dialect, prefix: str) -> exp.Expr:
    """Calls keep their names and the order of their arguments."""
    try:
        tokens = _tokens(text, dialect, prefix)
        # The cap on nodes stops the parser where its backtracking would take exponential time.
        tree = dialect.parser(max_nodes=10_000 + 20 * len(tokens)).parse(tokens, text)[0]
    except ParseError as error:
        detail = error.errors[0] if error.errors else {}
        cause = str(detail.get("description", error))
        if cause.startswith("Maximum"):
            raise QueryError(_TOO_DEEP) from None
        line, column = detail.get("line"), detail.get("col")
        start = next((token.start for token in tokens if (token.line, token.col) == (line, column)), 0)
        cause = "Something is missing" if "<" in cause else cause
        raise QueryError(f"This is not valid SQL. {cause}.\n{_place(text, start)}") from None
    except SqlglotError:
        raise QueryError("This is not valid SQL. Look for a quote or a comment that is never closed.") from None
    except _SLIPS:
        raise QueryError("This is not valid SQL. Check the arguments of its functions.") from None
    if tree is None:
        raise QueryError("This SQL is empty. Write a query, such as SELECT COUNT(*) FROM t.")
    for call in reversed([node for node in tree.find_all(exp.Anonymous) if node.this in _SETS]):
        call.replace(_SETS[call.this](expressions=call.expressions))
    commas_are_crossed = dialect.parser_class.JOINS_HAVE_EQUAL_PRECEDENCE
    if not commas_are_crossed and any(token.token_type is TokenType.JOIN for token in tokens):
        crossed = [join for join in tree.find_all(exp.Join) if join.kind == "CROSS"]
        if len(crossed) > sum(token.token_type is TokenType.CROSS for token in tokens):  # sqlglot has supplied one
            raise Refusal(crossed[-1], NO_CONDITION)
    return tree


def _tokens(text: str, dialect: Dialect, prefix: str) -> list[Token]:
    found = dialect.tokenize(prefix + text)
    while found and found[-1].token_type is TokenType.SEMICOLON:
        found.pop()
    tokens: list[Token] = []
    depth = marks = 0
    for token in found:
        kind, token.start, token.end = token.token_type, max(token.start - len(prefix), 0), token.end - len(prefix)
        depth += (kind in _OPENING) - (kind in _CLOSING)
        if depth > MAX_BRACKETS:
            limit = f"Brackets and CASEs nest at most {MAX_BRACKETS} deep. Name some parts in a WITH clause."
            raise QueryError(f"{limit}\n{_place(text, token.start)}")
        if kind is TokenType.SEMICOLON:
            raise QueryError(f"Send one statement at a time, each with its own cost.\n{_place(text, token.start)}")
        escapes = kind is TokenType.STRING and "\\" in dialect.tokenizer_class.STRING_ESCAPES
        if escapes and "\\" in _PLAIN_ESCAPE.sub("", text[token.start : token.end + 1]):
            raise QueryError(f"Dialects differ on this escape. Double the backslash.\n{_place(text, token.start)}")
        # sqlglot takes orders from comments, so the only one it sees is ours.
        token.comments = [exp.SQLGLOT_ANONYMOUS] if kind is TokenType.R_PAREN else []
        place = token.line, token.col, token.start, token.end
        if kind is TokenType.L_BRACKET and tokens and tokens[-1].token_type is TokenType.IN:
            tokens.append(Token(TokenType.ARRAY, "ARRAY", *place))  # or the tree would be that of IN (…)
        if kind is TokenType.L_PAREN and tokens and tokens[-1].token_type.name in _SETS:
            tokens[-1].token_type, tokens[-1].text = TokenType.VAR, tokens[-1].token_type.name
        if kind is TokenType.PLACEHOLDER:
            # A tree forgets the order of the text, so each ? gets its number now.
            marks += 1
            sign = (TokenType.PARAMETER, "$") if type(dialect) is DuckDB else (TokenType.COLON, ":")
            tokens += [Token(*sign, *place), Token(TokenType.VAR, str(marks), *place)]
        else:
            tokens.append(token)
    return tokens


def _start(node: exp.Expr | None) -> int:
    """Only names and values know their place: take the first within `node`, or else within what holds it."""
    while node is not None:
        if starts := [part.meta["start"] for part in node.walk() if "start" in part.meta]:
            return int(min(starts))
        node = node.parent
    return 0


def _place(text: str, start: int) -> str:
    line, column = text.count("\n", 0, start) + 1, start - text.rfind("\n", 0, start)
    before = text[start - min(column - 1, 40) : start]
    snippet = "".join(char if char.isprintable() else " " for char in before + text[start : start + 60].split("\n")[0])
    return f"At line {line}, column {column}:\n  {snippet}\n  {' ' * len(before)}^"
