"""A database whose curator is a server."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from inspect import signature
from ipaddress import ip_address
from secrets import token_hex
from typing import Any, NoReturn, cast
from urllib.parse import urlsplit
from weakref import finalize

from pinqpy.api.codec import METHODS, Codec, RequestCodec
from pinqpy.api.database import Database
from pinqpy.curator.protocol import Curator
from pinqpy.errors import BudgetExceeded, PinqError, QueryError, ServerError
from pinqpy.estimate.answers import Amount, Guarantee
from pinqpy.plan.tables import Scan

PAUSES = (0.2, 1, 2)
"""Seconds before each new attempt at a request that got no word from the server."""
NO_WORD = (408, 502, 504)
"""The request or its reply was lost on the way."""

_REPLIES = Codec()


def connect(url: str, *, token: str) -> Database:
    """The database that `pinqpy serve` offers at `url`, with the budget of the analyst who was given `token`."""
    return Database._of(cast(Curator, RemoteCurator(url, token)))


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class RemoteCurator:
    """Has each method of `Curator`, and forwards it."""

    def __init__(self, url: str, token: str) -> None:
        try:
            import httpx
        except ImportError:
            raise ServerError("connect needs httpx. Install pinqpy with its `server` extra.") from None
        if not (isinstance(token, str) and (token := token.strip()).isascii() and token.isprintable() and token):
            raise ServerError("token= takes the text that `pinqpy token add` printed. Ask the data's curator for it.")
        secure = _is_secure(url)
        # Without TLS there is no certificate to verify, and no proxy may see the token.
        timeout, headers = 60, {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._http = httpx.Client(base_url=url, headers=headers, timeout=timeout, verify=secure, trust_env=secure)
        finalize(self, self._http.close)
        self._requests = RequestCodec({})
        self._tables: Mapping[str, Scan] = self._call("tables")
        self._requests = RequestCodec(self._tables)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method not in METHODS:
            raise AttributeError(method)
        return partial(self._call, method)

    def __reduce__(self) -> NoReturn:
        raise QueryError("A connection cannot be pickled or copied. Call connect again: the budget is the same.")

    def tables(self) -> Mapping[str, Scan]:
        return self._tables

    def guarantee(self, *args: Any) -> Guarantee:
        return Guarantee(*self._call("guarantee", *args))

    def add_public(self, *_: Any) -> NoReturn:
        raise QueryError(
            "A server takes no data from analysts. Ask its curator to add the table to the dataset file, "
            "or put a short list into the query with is_in, when or keys=."
        )

    add_private = add_public

    def _call(self, method: str, /, *args: Any, **named: Any) -> Any:
        _, *arguments = signature(getattr(Curator, method)).bind(self, *args, **named).arguments.items()
        response = self._post(method, self._requests.dumps(dict(arguments)))
        return _result(response) if response.is_success else _raise(response)

    def _post(self, method: str, body: bytes) -> Any:
        """Send it until it has a reply. With its key, it is run and charged once."""
        import httpx

        headers, failures = {"Idempotency-Key": token_hex(16), "Prefer": "respond-async"}, 0
        while True:
            try:
                response = self._http.post(f"gate/{method}", content=body, headers=headers)
            except httpx.TransportError as error:
                failure = str(error) or type(error).__name__
            else:
                if response.status_code == 202:
                    failures = 0
                    continue
                if response.status_code not in NO_WORD:
                    return response
                failure = f"status {response.status_code}, {response.reason_phrase}"
            if failures == len(PAUSES) or method == "resume":  # a session's step has no charge to hang a key on
                charged = " If the query got through, it is in budget.history()." * (method == "answer")
                raise ServerError(f"No reply from {self._http.base_url} ({failure}). Is the server running?{charged}")
            time.sleep(PAUSES[failures])
            failures += 1
            headers["Prefer"] = "respond-async, wait=1"  # in case something on the way ends quiet connections


def _is_secure(url: str) -> bool:
    try:
        address = urlsplit(str(url))
        valid = address.scheme in ("http", "https") and address.hostname and address.port != 0 and url.isprintable()
    except (ValueError, AttributeError):
        valid = False
    if not valid:
        raise ServerError(f"{url!r} is not a server's address. Write it like http://127.0.0.1:8731.")
    if address.scheme == "http" and not is_loopback(address.hostname or ""):
        raise ServerError(f"Anyone on the way to {url} could read the token. Use https://, or a tunnel to localhost.")
    return address.scheme == "https"


def _result(response: Any) -> Any:
    result, note = _REPLIES.loads(response.content), response.headers.get("Pinq-Note")
    return replace(result, notes=(*result.notes, note)) if note else result


def _raise(response: Any) -> NoReturn:
    """The error that the curator raised, as it would be in this process."""
    try:
        problem = response.json()
        name, message = problem["error"], problem["detail"]
    except (ValueError, LookupError, TypeError):
        remedy = "Check the address, and ask the curator about the limits of any proxy in front of the server."
        status = f"{response.status_code}, {response.reason_phrase}"
        raise ServerError(f"{response.url} gave status {status}, which is not pinqpy's reply. {remedy}") from None
    kinds: list[type[PinqError]] = [QueryError, BudgetExceeded, *BudgetExceeded.__subclasses__()]
    kind = next((kind for kind in kinds if kind.__name__ == name), ServerError)
    raise kind(message, *(Amount(**problem[part]) for part in ("asked", "remaining") if problem.get(part)))
