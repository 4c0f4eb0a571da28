"""`pinqpy serve`, and the commands that act on a running server."""

import os
import socket
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, cast

import pyarrow as pa

from pinqpy import Database
from pinqpy.api.extension import curator_of
from pinqpy.api.remote import is_loopback
from pinqpy.cli.options import DatasetFile, Format, Output
from pinqpy.cli.output import print_arrow
from pinqpy.cli.parsing import BadParameter, Option
from pinqpy.cli.terminal import open_database, open_ledger, say
from pinqpy.curator.local import LocalCurator
from pinqpy.errors import DataError, ServerError
from pinqpy.io.dataset import Ceilings, load
from pinqpy.server.overruns import Overruns
from pinqpy.server.reopening import Reopenings, State
from pinqpy.waiting import elapsed

LIMIT = "A query whose reply would take longer is refused for free."
PACE = "Multiplies the time of every reply. By default, it is measured at the start."
EXAMPLE = "ceilings = { rows = 100_000, cell_bytes = 64 }"
READERS = "Queries that read rows at once. Each keeps one core busy."
PATIENCE = 10.0
"""Seconds for a server to notice a request for a new opening, and then between its signs of life."""


def serve(
    dataset: DatasetFile,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8731,
    host: Annotated[str, Option(help="Any but loopback needs TLS, or --behind-proxy.")] = "127.0.0.1",
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="The certificate chain, as PEM.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="Its key, if that is in a file of its own.")] = None,
    behind_proxy: Annotated[bool, Option("--behind-proxy", help="A proxy in front provides TLS.")] = False,
    time_limit: Annotated[str, Option("--time-limit", "--schedule", metavar="SECONDS", help=LIMIT)] = "64",
    pace: Annotated[float | None, Option(help=PACE)] = None,
    readers: Annotated[int, Option(min=1, help=READERS)] = 1,
) -> None:
    """Answer analysts over HTTP, without showing them the data. Each needs a token: see `pinqpy token`."""
    if not (is_loopback(host) or tls_cert or behind_proxy):
        raise ServerError(
            f"On {host!r}, tokens and answers would cross the network in the clear. "
            "Give --tls-cert and --tls-key, or --behind-proxy if a proxy provides TLS."
        )
    if tls_key and not tls_cert:
        raise BadParameter("A key needs its certificate: give --tls-cert too.", param_hint="--tls-key")
    try:
        limit = max(map(float, time_limit.split(",")))  # --schedule took a list, whose last time was the limit
    except ValueError:
        raise BadParameter("Give a number of seconds, such as 120.", param_hint="--time-limit") from None
    if not hasattr(os, "fork"):
        raise ServerError("The server needs a system that can fork. On Windows, run it in WSL.")
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise ServerError("The server needs FastAPI and uvicorn. Install pinqpy with its `server` extra.")
    import uvicorn

    from pinqpy.server.app import create_app
    from pinqpy.server.ceilings import ROWS
    from pinqpy.server.connections import configure
    from pinqpy.server.schedule import Schedule, measure_pace
    from pinqpy.server.service import Service
    from pinqpy.server.workers import Setup

    schedule = Schedule(limit, measure_pace() if pace is None else pace, readers)
    tables = load(dataset).tables
    ledger = _curator(open_ledger(dataset)).ledger

    def open_data() -> Setup:
        curator = _curator(open_database(dataset))
        if curator.ledger.store.path != ledger.store.path:
            raise DataError(f"{dataset} now names another ledger. Stop the server, and start it again.")
        return Setup.of(curator, _ceilings(dataset), schedule)

    with closing(Service(ledger, schedule, open_data)) as service:
        config = configure(create_app(service), log_level="warning", ssl_certfile=tls_cert, ssl_keyfile=tls_key)
        try:
            config.load()
        except OSError as error:
            raise ServerError(
                f"Cannot use the certificate {tls_cert} and its key: {error}. Both must be PEM."
            ) from None
        with listen(host, port) as listener:
            if all(analyst.revoked for analyst in service.tokens.all()):
                say(f"Nobody has a token yet. Make one with: pinqpy token add {dataset} NAME --epsilon 1")
            address = f"[{host}]" if ":" in host else host
            say(f"Serving {dataset} at http{'s' * bool(tls_cert)}://{address}:{listener.getsockname()[1]}")
            if unstated := [table.name for table in tables if not (table.public or table.ceilings.rows)]:
                say(f"Replies are timed for {ROWS:,} rows in {', '.join(unstated)}, so many are slow or refused.")
                say(f"State round limits under [tables.{unstated[0]}], such as: {EXAMPLE}")
            if service.overruns.stop_reading():
                say(f"No rows are read, because of overruns. See: pinqpy overruns {dataset}")
            uvicorn.Server(config).run([listener])


def reopen(dataset: DatasetFile) -> None:
    """Have a running server open the data anew, with its new files. Until it has, it answers from the old ones."""
    from pinqpy.server.ceilings import table_sizes

    # Opened here first, so that complaints about the data come to whoever asked, and through no file.
    curator = _curator(open_database(dataset))
    table_sizes(curator.catalog, _ceilings(dataset))
    requests = Reopenings(curator.ledger)
    del curator  # the server needs the memory
    with elapsed("Waiting for the server"):
        state = requests.wait(requests.ask(), PATIENCE)
    if state is State.ASKED:
        raise ServerError(f"No server has taken this up. If none is running, start one with: pinqpy serve {dataset}")
    if state is State.OPENING:
        raise ServerError(
            f"The server went silent while it opened the data. If it has stopped, start it with: pinqpy serve {dataset}"
        )
    if state is State.FAILED:
        raise ServerError("The server could not open the data, and keeps its old opening. Its log says why.")
    say(f"The server now answers from a new opening of {dataset}.")


def overruns(
    dataset: DatasetFile,
    clear: Annotated[bool, Option("--clear", help="Let the server read rows again, also one that is running.")] = False,
    format: Output = Format.TABLE,
) -> None:
    """List the served queries that did not finish in their time. After three, the server reads no rows."""
    counted = Overruns(_curator(open_ledger(dataset)).ledger)
    if clear:
        counted.clear()
    times, analysts, seconds, cleared = ([row[place] for row in counted.all()] for place in range(4))
    columns = {"time": times, "analyst": analysts, "seconds": seconds, "cleared": list(map(bool, cleared))}
    print_arrow(pa.table(columns), format)
    if counted.stop_reading():
        say("The server reads no rows. Each overrun may have told of a person. If the machine was too busy, serve with")
        say(f"a higher --pace. Then allow three more with: pinqpy overruns {dataset} --clear")


def _curator(database: Database) -> LocalCurator:
    return cast(LocalCurator, curator_of(database))


def _ceilings(dataset: Path) -> dict[str, Ceilings]:
    return {table.name: table.ceilings for table in load(dataset).tables}


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ServerError(f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a reply's body waits 40 ms behind its header
    return listener
