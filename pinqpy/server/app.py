"""The routes. This process checks the token and the size of a request, and leaves its body to a worker."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response, Security
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from pinqpy.api.codec import METHODS
from pinqpy.curator.gate import Balance, Forecast
from pinqpy.errors import DataError
from pinqpy.server import messages as m
from pinqpy.server.service import Service

Endpoint = Callable[[Request], Awaitable[Response]]

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
PAGES = {
    "/": ("index.html", "text/html"),
    "/docs": ("docs.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in ("page", "chart", "dom", "docs")},
}
REFUSALS = {
    400: "The request breaks a rule. Nothing was charged.",
    401: "The token is missing, wrong or revoked.",
    402: "The budget cannot pay. Nothing was charged.",
    403: "The token is suspended.",
    409: "The idempotency key belongs to another request.",
    413: "The request or its answer is too large.",
    422: "The query was charged, and did not finish.",
    429: "Too many requests at once. Nothing was charged.",
}
MAX_KEY = 200
KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A request that is sent again with the same key gets the stored reply, and is charged once.",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY},
}


def create_app(service: Service) -> FastAPI:
    about = "Differentially private answers to SQL. Each request needs `Authorization: Bearer TOKEN`."
    # FastAPI's own pages of docs load their scripts from a CDN.
    app = FastAPI(title="pinqpy", version=version("pinqpy"), description=about, docs_url=None, redoc_url=None)
    door, bearer = _Door(service), Security(HTTPBearer(auto_error=False))
    refusals: dict[int | str, Any] = {code: {"model": m.Problem, "description": why} for code, why in REFUSALS.items()}
    sql = {"requestBody": {"required": True, "content": {m.JSON: {"schema": m.SqlRequest.model_json_schema()}}}}

    def route(verb: str, name: str, model: Any, summary: str, extra: dict[str, Any] | None = None) -> None:
        app.add_api_route(
            f"/{name}",
            door.to(name),
            methods=[verb],
            operation_id=name,
            summary=summary,
            response_model=model,
            responses=refusals | ({200: {"content": {m.ARROW: {}}}} if name == "sql" else {}),
            dependencies=[bearer],
            openapi_extra=extra,
        )

    route("POST", "sql", m.SqlAnswer, "Answer a query with noise, and charge the budget", sql | {"parameters": [KEY]})
    route("POST", "explain", Forecast, "Show a query's cost, mechanisms and margins, for free", sql)
    route("GET", "schema", list[m.Table], "The tables, and what is public about their columns")
    route("GET", "budget", Balance, "Your cap, what you have spent, and what you can still spend")
    route("GET", "history", list[m.Past], "Your latest queries, oldest first")
    for method in METHODS:
        app.router.add_route(f"/gate/{method}", door.to(f"gate/{method}"), ["POST"])
    for path, (name, media_type) in PAGES.items():
        app.router.add_route(path, _page(name, media_type), ["GET"])
    app.add_exception_handler(HTTPException, _no_route)
    return app


class _Door:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._inside: Counter[str] = Counter()
        self._threads = ThreadPoolExecutor(m.MAX_REQUESTS)  # so that a request never waits for another analyst's

    def to(self, operation: str) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            try:
                return _response(await self._admit(operation, request))
            except m.Refused as refusal:
                return _response(refusal.reply)
            except ClientDisconnect:
                return Response(status_code=400)
            except (DataError, OSError) as error:  # of the ledger or the machine: this process reads no row
                logging.getLogger("pinqpy.server").error("%s", error)
                detail = (
                    "The server cannot use its ledger or start a worker. Tell the curator, whose log has the cause."
                )
                return _response(m.Refused(503, "Unavailable", detail).reply)

        return endpoint

    async def _admit(self, operation: str, request: Request) -> m.Reply:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        name = (await asyncio.to_thread(self._service.analyst, token)).name
        if self._inside[name] >= m.MAX_OWN_REQUESTS or self._inside.total() >= m.MAX_REQUESTS:
            limits = f"{m.MAX_OWN_REQUESTS} requests at once from an analyst, and {m.MAX_REQUESTS} in all"
            raise m.Refused(429, "TooMany", f"The server takes {limits}. Nothing was charged. Try again shortly.")
        key = request.headers.get("idempotency-key")
        if key is not None and not 0 < len(key) <= MAX_KEY:
            raise m.Refused(400, "QueryError", f"An Idempotency-Key has 1 to {MAX_KEY} characters. Use a new UUID.")
        self._inside[name] += 1
        try:
            accepts = m.ARROW if m.ARROW in request.headers.get("accept", "") else m.JSON
            asked = m.Request(operation, await _body(request), accepts)
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._threads, self._service.handle, name, token, asked, key)
        finally:
            self._inside[name] -= 1


async def _body(request: Request) -> bytes:
    body, stated = bytearray(), int(request.headers.get("content-length", 0))
    if stated <= m.MAX_BODY:
        async for chunk in request.stream():
            body += chunk
            if len(body) > m.MAX_BODY:
                break
    if max(stated, len(body)) > m.MAX_BODY:
        raise m.Refused(413, "TooLarge", f"A request has at most {m.MAX_BODY:,} bytes. List fewer keys or values.")
    return bytes(body)


def _response(reply: m.Reply, headers: Any = None) -> Response:
    advice = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(reply.status, {})
    advice |= {"Pinq-Note": reply.note} if reply.note else {}
    return Response(reply.body, reply.status, HEADERS | advice | dict(headers or {}), reply.media_type)


def _page(name: str, media_type: str) -> Endpoint:
    """The same bytes on every server, so they need no token."""

    async def endpoint(_: Request) -> Response:
        return _response(m.Reply((files("pinqpy.server") / "page" / name).read_bytes(), media_type))

    return endpoint


async def _no_route(_: Request, error: Any) -> Response:
    problem = m.Problem("NoSuchRoute", f"{error.detail}. /docs lists what this server answers.")
    return _response(m.Reply.of(error.status_code, problem), error.headers)
