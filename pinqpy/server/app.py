"""The routes, and what /openapi.json says of them."""

import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response, Security
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from pinqpy.api.codec import METHODS
from pinqpy.curator.protocol import Balance, Forecast, PeriodBalance
from pinqpy.errors import DataError
from pinqpy.server import messages as m
from pinqpy.server.admission import Admission
from pinqpy.server.service import Service

Endpoint = Callable[[Request], Awaitable[Response]]

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
PAGE = files("pinqpy.server") / "page"
MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
STATUSES = {
    202: "There is no reply yet. Only for a request with `Prefer: respond-async`.",
    400: "The request breaks a rule. Nothing was charged.",
    401: "The token is missing, wrong or revoked.",
    402: "The budget cannot pay. Nothing was charged.",
    403: "The server has stopped reading rows, until its curator acts. Nothing was charged.",
    404: "There is no such route, or no query with that number.",
    408: "The body stalled. Nothing was charged.",
    409: "The idempotency key belongs to another request.",
    413: "The request or its answer is too large.",
    422: "The query was charged, and did not finish.",
    429: "Too many requests at once. Nothing was charged.",
}
KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A request that is sent again with the same key gets the stored reply, and is charged once.",
    "schema": {"type": "string", "minLength": 1, "maxLength": m.MAX_KEY},
}
PREFER = {
    "name": "Prefer",
    "in": "header",
    "description": f"With a key, `respond-async` gets status 202 if there is no reply within {m.WAIT_SECONDS:g} s, or "
    "within `wait=N` if that is less. Send the same request again until it has one.",
    "schema": {"type": "string"},
}


def create_app(service: Service) -> FastAPI:
    admission, bearer = Admission(service), Security(HTTPBearer(auto_error=False))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await admission.close()

    app = FastAPI(
        title="pinqpy",
        version=version("pinqpy"),
        description="Differentially private answers to SQL. Each request needs `Authorization: Bearer TOKEN`.",
        docs_url=None,  # FastAPI's own pages of docs load their scripts from a CDN
        redoc_url=None,
        lifespan=lifespan,
    )
    problems: dict[int | str, Any] = {code: {"model": m.Problem, "description": why} for code, why in STATUSES.items()}
    sql = {"requestBody": {"required": True, "content": {m.JSON: {"schema": m.SqlRequest.model_json_schema()}}}}

    def route(verb: str, name: str, model: Any, summary: str, extra: dict[str, Any] | None = None) -> None:
        app.add_api_route(
            f"/{name}",
            _endpoint(admission, name),
            methods=[verb],
            operation_id=re.sub(r"\W+", "_", name).strip("_"),
            summary=summary,
            response_model=model,
            responses=problems | ({200: {"content": {m.ARROW: {}}}} if name == "sql" else {}),
            dependencies=[bearer],
            openapi_extra=extra,
        )

    paid = sql | {"parameters": [KEY, PREFER]}
    route("POST", "sql", m.SqlAnswer, "Answer a query with noise, and charge the budget", paid)
    route("POST", "explain", Forecast, "Show a query's cost, mechanisms and margins, for free", sql)
    route("GET", "schema", list[m.Table], "The tables, and what is public about their columns")
    route("GET", "budget", Balance, "Your cap, what you have spent, and what you can still spend")
    route("GET", "periods", list[PeriodBalance], "The same for each period, if the budget has periods")
    latest = f"Your latest {m.HISTORY_SHOWN} queries, oldest first, each with the start of its answer"
    route("GET", "history", list[m.Past], latest, _parameters(m.HistoryPage, "query"))
    route("GET", "history/{number}", m.Past, "One query with its whole answer", _parameters(m.HistoryEntry, "path"))
    for method in METHODS:
        app.router.add_route(f"/gate/{method}", _endpoint(admission, f"gate/{method}"), ["POST"])
    for file in PAGE.iterdir():
        if media_type := MEDIA_TYPES.get(file.name.rpartition(".")[2]):
            path = file.name.removesuffix("index.html").removesuffix(".html")
            app.router.add_route(f"/{path}", _page(file.name, media_type), ["GET"])
    app.add_exception_handler(HTTPException, _no_route)
    return app


def _parameters(model: type[BaseModel], place: str) -> dict[str, Any]:
    fields = model.model_json_schema()["properties"].items()
    common = {"in": place, "required": place == "path"}
    return {"parameters": [common | {"name": k, "description": v["description"], "schema": v} for k, v in fields]}


def _endpoint(admission: Admission, operation: str) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        try:
            return _response(await admission.answer(operation, request))
        except m.Refused as refusal:
            return _response(refusal.reply)
        except ClientDisconnect:
            return Response(status_code=400)
        except (DataError, OSError) as error:  # of the ledger or the machine: this process reads no row
            logging.getLogger("pinqpy.server").error("%s", error)
            detail = "The server cannot use its ledger or start a worker. Tell the curator, whose log has the cause."
            return _response(m.Refused(503, "Unavailable", detail).reply)

    return endpoint


def _response(reply: m.Reply, headers: Any = None) -> Response:
    advice = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(reply.status, {})
    advice |= {"Pinq-Note": reply.note} if reply.note else {}
    return Response(reply.body, reply.status, HEADERS | advice | dict(headers or {}), reply.media_type)


def _page(name: str, media_type: str) -> Endpoint:
    """The same bytes on every server, so they need no token."""

    async def endpoint(_: Request) -> Response:
        return _response(m.Reply((PAGE / name).read_bytes(), media_type))

    return endpoint


async def _no_route(_: Request, error: Any) -> Response:
    problem = m.Problem("NoSuchRoute", f"{error.detail}. /docs lists what this server answers.")
    return _response(m.Reply.of(error.status_code, problem), error.headers)
