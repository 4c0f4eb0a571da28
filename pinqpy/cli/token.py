"""`pinqpy token`. It reads and writes the ledger, and never the data."""

from pathlib import Path
from typing import Annotated, cast

import pyarrow as pa

from pinqpy.api.extension import curator_of
from pinqpy.cli.options import DatasetFile, Format, Output
from pinqpy.cli.output import print_arrow
from pinqpy.cli.parsing import Argument, Option
from pinqpy.cli.terminal import open_ledger, say
from pinqpy.curator.local import LocalCurator
from pinqpy.curator.protocol import RequestedBudget
from pinqpy.errors import QueryError
from pinqpy.server.tokens import Tokens

Name = Annotated[str, Argument(metavar="NAME", help="The analyst's name.")]


def add(
    dataset: DatasetFile,
    name: Name,
    epsilon: Annotated[float | None, Option("--epsilon", "-e", help="The most that they may spend.")] = None,
    delta: Annotated[float | None, Option(help="By default, the same share of the budget's delta.")] = None,
    rho: Annotated[float | None, Option(help="The most that they may spend of a zCDP budget.")] = None,
    by_period: Annotated[bool, Option("--by-period", help="They may spend so much in each period.")] = False,
) -> None:
    """Print a new token, once. Only its hash is kept."""
    tokens = _tokens(dataset)
    if by_period and not open_ledger(dataset).budget.periods:
        raise QueryError("--by-period needs a budget with periods. Add periods= to it, or leave the option out.")
    print(tokens.add(name, RequestedBudget(epsilon, delta, rho), by_period))
    open_caps = [float(a.cap.loss - tokens.spent(a).loss) for a in tokens.all() if not a.revoked]
    if sum(max(cap, 0) for cap in open_caps) > (left := tokens.remaining()).loss * (1 + 1e-9):
        say(f"warning: the caps add up to more than the {left} that remains. Who spends first leaves others less.")


def list_(dataset: DatasetFile, format: Output = Format.TABLE) -> None:
    """List the analysts, with their caps and their spending. For a cap by period, it is that of the fullest."""
    analysts = (tokens := _tokens(dataset)).all()
    currency = "rho" if tokens.total.rho else "epsilon"
    columns = {
        "name": [analyst.name for analyst in analysts],
        "token": ["revoked" if analyst.revoked else "active" for analyst in analysts],
        currency: [float(analyst.cap.loss) for analyst in analysts],
        **({"delta": [float(analyst.cap.delta) for analyst in analysts]} if tokens.total.delta else {}),
        **({"by_period": [a.by_period for a in analysts]} if any(a.by_period for a in analysts) else {}),
        "spent": [float(tokens.spent(analyst).loss) for analyst in analysts],
        "remaining": [float(tokens.remaining(analyst).loss) for analyst in analysts],
    }
    print_arrow(pa.table(columns), format)


def revoke(dataset: DatasetFile, name: Name) -> None:
    """End a token at once, also on a running server. What it spent stays spent."""
    _tokens(dataset).revoke(name)
    say(f"Revoked the token of {name}.")


def _tokens(dataset: Path) -> Tokens:
    return Tokens(cast(LocalCurator, curator_of(open_ledger(dataset))).ledger)
