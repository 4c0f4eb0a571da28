"""uvicorn, with limits on how long it waits for a client. By itself it waits for ever, also when told to stop."""

from asyncio import TimerHandle
from typing import Any

import h11
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from pinqpy.server import messages

KEEP_ALIVE = 75
"""Seconds. Longer than clients keep an idle connection, or a request could meet one that is just being closed."""
LAST_SECONDS = 5.0
"""For a client to take its reply from a server that is stopping."""


def configure(app: Any, **options: Any) -> uvicorn.Config:
    return uvicorn.Config(app, http=_Connection, timeout_keep_alive=KEEP_ALIVE, server_header=False, **options)


class _Connection(H11Protocol):
    _drop: TimerHandle | None = None
    _stopping = False

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._watch()

    def handle_events(self) -> None:
        super().handle_events()
        self._watch()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._watch()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._watch()

    def shutdown(self) -> None:
        self._stopping = True
        if self._unsent():
            return self.transport.abort()
        super().shutdown()
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._drop:
            self._drop.cancel()

    def _unsent(self) -> bool:
        """Whether the client owes us its first request, or the rest of one."""
        state = self.conn.their_state
        return state is h11.SEND_BODY or (state is h11.IDLE and (not self.cycle or bool(self.conn.trailing_data[0])))

    def _watch(self) -> None:
        """The clock runs while we wait for the client. More bytes do not set it back, or one a minute would do."""
        unread = self._stopping and (not self.cycle or self.cycle.response_complete or self.flow.write_paused)
        if unread or self._unsent():
            seconds = LAST_SECONDS if unread else messages.SEND_SECONDS
            self._drop = self._drop or self.loop.call_later(seconds, self.transport.abort)
        elif self._drop:
            self._drop.cancel()
            self._drop = None
