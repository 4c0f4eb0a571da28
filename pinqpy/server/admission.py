"""Lets a request in, and keeps it going if its connection ends. Only the token and the size are checked here.

Nothing here tells of a private row. A reply is handed over when the service releases it, to everybody who waits for
it, and "not yet" leaves at a time that the request itself fixes.
"""

import asyncio
import json
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from fastapi import Request

from pinqpy.server import messages as m
from pinqpy.server.service import Service

NOT_YET = m.Reply.of(
    202, m.Problem("NotYet", "There is no reply yet. Send the same request again, with the same Idempotency-Key.")
)


@dataclass
class _Job:
    request: m.Request
    reply: asyncio.Future[m.Reply]
    waiting: int = 0


class Admission:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._uploads: defaultdict[str, list[asyncio.Timeout]] = defaultdict(list)
        """By analyst, the bodies that are still arriving, oldest first."""
        self._jobs: defaultdict[str, dict[object, _Job]] = defaultdict(dict)
        """By analyst and key."""
        self._threads = ThreadPoolExecutor(m.MAX_REQUESTS)  # so that a request never waits for another analyst's

    async def answer(self, operation: str, request: Request) -> m.Reply:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        name = (await asyncio.to_thread(self._service.analyst, token)).name
        key = request.headers.get("idempotency-key")
        if key is not None and not 0 < len(key) <= m.MAX_KEY:
            raise m.Refused(400, "QueryError", f"An Idempotency-Key has 1 to {m.MAX_KEY} characters. Use a new UUID.")
        accepts = m.ARROW if m.ARROW in request.headers.get("accept", "") else m.JSON
        slot = key or object()
        job = self._job(name, token, m.Request(operation, await self._body(name, request), accepts), slot)
        job.waiting += 1
        try:
            await asyncio.wait([job.reply], timeout=_patience(request) if key else None)
        finally:
            job.waiting -= 1
        if not job.reply.done():
            return NOT_YET
        self._forget(name, slot, job)
        return job.reply.result()

    async def close(self) -> None:
        """Wait until what was paid for is in the ledger, even if its analyst is no longer connected."""
        replies = (job.reply for jobs in self._jobs.values() for job in jobs.values())
        await asyncio.gather(*replies, return_exceptions=True)

    def _job(self, name: str, token: str, request: m.Request, slot: object) -> _Job:
        """The one that is under way with this key, or else a new one."""
        jobs, loop = self._jobs[name], asyncio.get_running_loop()
        if job := jobs.get(slot):
            if job.request != request:
                raise m.Refused(409, "KeyReused", "This Idempotency-Key belongs to another request. Use a new one.")
            return job
        if len(jobs) >= m.MAX_OWN_REQUESTS or sum(map(len, self._jobs.values())) >= m.MAX_REQUESTS:
            limits = f"{m.MAX_OWN_REQUESTS} requests at once from an analyst, and {m.MAX_REQUESTS} in all"
            raise m.Refused(429, "TooMany", f"The server takes {limits}. Nothing was charged. Try again shortly.")
        handle = partial(self._service.handle, name, token, request, slot if isinstance(slot, str) else None)
        job = jobs[slot] = _Job(request, loop.run_in_executor(self._threads, handle))

        def keep(_: object) -> None:
            """The ledger has replies that were charged, but not a holdout's steps, which must not be taken twice."""
            if not job.waiting:
                loop.call_later(m.WAIT_SECONDS, self._forget, name, slot, job)

        job.reply.add_done_callback(keep)
        return job

    def _forget(self, name: str, slot: object, job: _Job) -> None:
        if self._jobs[name].get(slot) is job:
            del self._jobs[name][slot]

    async def _body(self, name: str, request: Request) -> bytes:
        """That of a GET is its parameters. Stalled bodies make room for new ones, and so lock nobody out."""
        if request.method == "GET":
            return json.dumps({**request.query_params, **request.path_params}).encode()
        own = self._uploads[name]
        if len(own) >= m.MAX_OWN_REQUESTS or sum(map(len, self._uploads.values())) >= m.MAX_REQUESTS:
            crowded = own if len(own) >= m.MAX_OWN_REQUESTS else max(self._uploads.values(), key=len)
            if crowded:
                crowded.pop(0).reschedule(0)
        try:
            async with asyncio.timeout(None) as upload:
                own.append(upload)
                return await _read(request)
        except TimeoutError:
            detail = "The request's body stalled, and made room for a newer one. Nothing was charged. Send it again."
            raise m.Refused(408, "Stalled", detail) from None
        finally:
            if upload in own:
                own.remove(upload)


async def _read(request: Request) -> bytes:
    body, stated = bytearray(), int(request.headers.get("content-length", 0))
    if stated <= m.MAX_BODY:
        async for chunk in request.stream():
            body += chunk
            if len(body) > m.MAX_BODY:
                break
    if max(stated, len(body)) > m.MAX_BODY:
        raise m.Refused(413, "TooLarge", f"A request has at most {m.MAX_BODY:,} bytes. List fewer keys or values.")
    return bytes(body)


def _patience(request: Request) -> float | None:
    """Seconds before "not yet", for a client that asks for it with `Prefer: respond-async` and perhaps `wait=N`."""
    preferences = ",".join(request.headers.getlist("prefer")).lower()
    if "respond-async" not in preferences:
        return None
    wait = re.search(r"\bwait *= *([0-9]+)", preferences)
    return min(float(wait[1]), m.WAIT_SECONDS) if wait else m.WAIT_SECONDS
