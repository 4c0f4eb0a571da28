"""`pinqpy serve`."""

import os
import socket
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, cast

from typer import BadParameter, Option

from pinqpy.api.extension import gate_of
from pinqpy.api.remote import is_loopback
from pinqpy.cli.options import DatasetFile
from pinqpy.cli.terminal import open_database, say
from pinqpy.curator.curator import Curator
from pinqpy.errors import ServerError
from pinqpy.server.schedule import Schedule

TIMES = "Seconds after its charge at which an answer may leave. A query is stopped at the last."


def serve(
    dataset: DatasetFile,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8731,
    host: Annotated[str, Option(help="Any but loopback needs TLS, or --behind-proxy.")] = "127.0.0.1",
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="The certificate chain, as PEM.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="Its key, if that is in a file of its own.")] = None,
    behind_proxy: Annotated[bool, Option("--behind-proxy", help="A proxy in front provides TLS.")] = False,
    schedule: Annotated[str, Option(metavar="TIMES", help=TIMES)] = ",".join(map(str, Schedule().times)),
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
        times = Schedule(tuple(map(float, schedule.split(","))))
    except ValueError:
        raise BadParameter("List seconds with commas between them, such as 0.5,2,8.", param_hint="--schedule") from None
    if not hasattr(os, "fork"):
        raise ServerError("The server needs a system that can fork. On Windows, run it in WSL.")
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise ServerError("The server needs FastAPI and uvicorn. Install pinqpy with its `server` extra.")
    import uvicorn

    from pinqpy.server.app import create_app
    from pinqpy.server.connections import configure
    from pinqpy.server.service import Service

    with closing(Service(cast(Curator, gate_of(open_database(dataset))), times)) as service:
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
            uvicorn.Server(config).run([listener])


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ServerError(f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a reply's body waits 40 ms behind its header
    return listener
