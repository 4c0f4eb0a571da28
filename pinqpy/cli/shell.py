"""`pinqpy shell`: many queries on data that is opened once."""

import re
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from pinqpy import Database
from pinqpy.cli import options as o
from pinqpy.cli.budget import print_budget, print_history
from pinqpy.cli.output import print_arrow
from pinqpy.cli.query import COSTS, answer
from pinqpy.cli.terminal import complain, open_database, say
from pinqpy.errors import PinqError, QueryError, did_you_mean
from pinqpy.expressions.types import type_name
from pinqpy.waiting import printable

SETTINGS = dict.fromkeys((*COSTS, "delta", "max_total"), float) | {"max_rows": int, "max_matches": int}
COMMANDS = [f".{name}" for name in (*SETTINGS, "dialect", "format", "tables", "budget", "history", "help", "quit")]
HELP = """\
SELECT ...;             answer a query, and charge the budget
EXPLAIN SELECT ...;     show its cost and margins, for free
.epsilon 0.1            what each query spends; or .rho, or .within for a margin
.delta, .max_rows, .max_total, .max_matches, .dialect
                        the other options of a query; with no value, back to the default
.format table|csv|json  how answers are printed
.tables                 the columns, with their types, bounds and keys
.budget                 what is spent and what remains
.history [NUMBER]       the queries so far, or one of their answers again
.quit                   or Ctrl-D"""
WORDS = """EXPLAIN SELECT DISTINCT FROM WHERE GROUP BY HAVING ORDER LIMIT JOIN LEFT USING WITH UNION CASE WHEN THEN ELSE
END AND NOT BETWEEN LIKE NULL FILTER DESC COUNT SUM AVG MEDIAN STDDEV VARIANCE"""
HABITS = {"quit": ".quit", "exit": ".quit", "\\q": ".quit", "help": ".help", "show tables": ".tables"}
HISTORY_FILE, HISTORY_LINES = "~/.pinqpy_history", 1000


def shell(dataset: o.DatasetFile, epsilon: o.Epsilon = None, rho: o.Rho = None) -> None:
    """Ask queries one after another, with history and completion. Piped queries stop at the first error."""
    session = Session(open_database(dataset), o.given(epsilon=epsilon, rho=rho))
    if not sys.stdin.isatty():
        for line in sys.stdin:
            if not session.feed(line.removeprefix("\ufeff")):
                return
        session.finish()
        return
    say(f"Tables: {', '.join(session.database.tables)}. End a query with ; and type .help for more.")
    with _line_editing(session):
        while True:
            try:
                if not session.feed(input(session.prompt()) + "\n"):
                    return
            except PinqError as error:
                complain(error)
            except KeyboardInterrupt:
                session.pending = ""
                print()
            except EOFError:
                print()
                return


class Session:
    def __init__(self, database: Database, request: dict[str, Any]) -> None:
        self.database, self.request = database, request
        self.format = o.Format.TABLE
        self.pending = ""
        """The lines of a query whose semicolon is still to come."""

    def prompt(self) -> str:
        """It says what a query will cost."""
        costs = "".join(f" {name}={self.request[name]:g}" for name in COSTS if name in self.request)
        return "...> ".rjust(len(f"pinqpy{costs}> ")) if self.pending else f"pinqpy{costs}> "

    def feed(self, line: str) -> bool:
        """Take a line, and say whether to go on."""
        if not self.pending:
            line = HABITS.get(line.strip().rstrip(";").lower(), line)
        if not self.pending and line.lstrip().startswith("."):
            return self._command(*line.strip().removesuffix(";").split())
        for piece in re.split("(?<=;)", line):
            self.pending += piece
            # SQLite knows a semicolon that ends a statement from one in a text or a comment.
            if piece.endswith(";") and sqlite3.complete_statement(self.pending.replace("\0", " ")):
                self.finish()
        if re.fullmatch(r"(\s|--[^\n]*+)*", self.pending):
            self.pending = ""
        return True

    def finish(self) -> None:
        sql, self.pending = self.pending.strip(), ""
        if not sql.rstrip(";"):
            return
        if not self.request.keys() & COSTS:
            raise QueryError("Say first what each query is to spend, as in: .epsilon 0.1")
        if explain := re.match(r"explain\b", sql, re.IGNORECASE):
            print(printable(str(self.database.explain_sql(sql[explain.end() :].lstrip(), **self.request))))
        else:
            answer(self.database, sql, self.request, self.format)

    def _command(self, command: str = ".", *values: str) -> bool:
        name = command[1:].lower().replace("-", "_")
        try:
            match name, values:
                case "quit" | "exit", ():
                    return False
                case "help", ():
                    print(HELP)
                case "tables", ():
                    self._print_tables()
                case "budget", ():
                    print_budget(self.database.budget, self.database.budget.privacy_unit, self.format)
                case "history", () | (_,):
                    print_history(self.database.budget, int(values[0]) if values else None, self.format)
                case "format", (value,):
                    self.format = o.Format(value.lower())
                case _, () | (_,) if name in (*SETTINGS, "dialect"):
                    setting = {name: SETTINGS.get(name, str)(values[0])} if values else {}
                    replaced = COSTS if name in COSTS else [name]
                    self.request = {key: old for key, old in self.request.items() if key not in replaced} | setting
                case _ if f".{name}" in COMMANDS:
                    raise ValueError
                case _:
                    raise QueryError(f"There is no command {command}. {did_you_mean(command, COMMANDS)}")
        except ValueError:
            raise QueryError(f"{command} cannot take {' '.join(values) or 'nothing'}. See .help.") from None
        return True

    def _print_tables(self) -> None:
        rows = [
            {
                "table": name,
                "column": column.name,
                "type": type_name(column.type),
                "bounds": "{} to {}".format(*column.bounds) if column.bounds else "",
                "keys": "" if column.keys is None else f"{len(column.keys):,}",
            }
            for name, table in self.database.tables.items()
            for column in table.schema
        ]
        print_arrow(pa.Table.from_pylist(rows), self.format)

    def completions(self, start: str) -> list[str]:
        """From what is public: commands, keywords, and the names of tables and columns."""
        tables = self.database.tables
        names = {*tables, *(column.name for table in tables.values() for column in table.schema)}
        owner, dot, start = start.rpartition(".")
        if dot and not owner:
            return [command for command in COMMANDS if command.startswith(dot + start)]
        words = names if dot else {*names, *(WORDS.lower() if start.islower() else WORDS).split()}
        found = sorted(word for word in words if word.lower().startswith(start.lower()) and word.isprintable())
        return [owner + dot + (word if word.isidentifier() else '"' + word.replace('"', '""') + '"') for word in found]


@contextmanager
def _line_editing(session: Session) -> Iterator[None]:
    try:
        import readline
    except ImportError:  # Windows, whose console edits lines itself
        yield
        return
    readline.set_completer(lambda start, index: [*session.completions(start), None][index])
    readline.set_completer_delims(" \t\n(),;=<>+*/")
    readline.parse_and_bind("bind ^I rl_complete" if "libedit" in (readline.__doc__ or "") else "tab: complete")
    readline.set_history_length(HISTORY_LINES)
    history = Path(HISTORY_FILE).expanduser()
    with suppress(OSError):
        readline.read_history_file(history)
    try:
        yield
    finally:
        with suppress(OSError):
            readline.write_history_file(history)
