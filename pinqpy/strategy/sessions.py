"""Mechanisms that outlive the query that paid for them. They exist in this process's memory alone."""

from abc import ABC, abstractmethod
from secrets import token_hex
from typing import Any

from pinqpy.errors import QueryError
from pinqpy.estimate.answers import Answer
from pinqpy.plan.queries import Scores
from pinqpy.plan.tables import Plan
from pinqpy.privacy.totals import Access


class Session(ABC):
    @property
    @abstractmethod
    def sources(self) -> tuple[Plan, ...]:
        """The tables that were paid for. A session reads no others."""

    @abstractmethod
    def advance(self, access: Access, scores: Scores) -> Answer:
        """However often this is called, and from however many threads, the loss stays within the one charge."""


class Sessions:
    def __init__(self) -> None:
        self._kept: dict[tuple[str, str], Session] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Sessions, ()  # a copy of a database has paid for none

    def keep(self, holder: str, session: Session) -> str:
        name = token_hex(16)
        self._kept[holder, name] = session
        return name

    def held_by(self, holder: str) -> dict[str, Session]:
        return {name: session for (owner, name), session in self._kept.items() if owner == holder}

    def find(self, holder: str, name: str) -> Session:
        if (holder, name) not in self._kept:
            raise QueryError("This holdout is not open here: it lasts as long as its database is open. Open another.")
        return self._kept[holder, name]
