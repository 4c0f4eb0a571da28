"""Shows that something slow is running, and for how long. Never how many rows it has read, which is private."""

import logging
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from pinqpy.spelling import legible

PATIENCE = 0.5
"""Seconds before a wait is shown."""

_showing: list["Ticker"] = []


class Ticker(logging.Handler):
    """Shows the seconds that have passed, and the last step that was logged to it."""

    def __init__(self, label: str) -> None:
        super().__init__()
        self.label, self.step, self.done = label, "", threading.Event()

    def emit(self, record: logging.LogRecord) -> None:
        self.step = record.getMessage()

    def tick(self, screen: TextIO) -> None:
        start, wait, width = time.monotonic(), PATIENCE, 0
        while not self.done.wait(wait):
            line = legible(printable(f"{self.label} {time.monotonic() - start:.1f} s  {self.step}"))
            line = line[: shutil.get_terminal_size().columns - 1].ljust(width)  # a notebook cannot clear a line
            print("\r" + line, end="", file=screen, flush=True)
            wait, width = 0.1, len(line)
        if width:
            print("\r" + " " * width + "\r", end="", file=screen, flush=True)


@contextmanager
def elapsed(label: str) -> Iterator[Ticker]:
    """Count the seconds on a terminal or in a notebook: for the outermost wait, and not for a server's threads."""
    ticker = Ticker(label)
    if threading.current_thread() is not threading.main_thread() or _showing or not _is_watched(sys.stderr):
        yield ticker
        return
    thread = threading.Thread(target=ticker.tick, args=[sys.stderr], daemon=True)
    try:
        _showing.append(ticker)
        thread.start()
        yield ticker
    finally:
        ticker.done.set()
        _showing.clear()
        if thread.is_alive():
            thread.join()


def show_step(step: str) -> None:
    """Beside the seconds, if they are shown. It must follow from public or noisy numbers."""
    for ticker in _showing:
        ticker.step = step


def printable(text: str) -> str:
    """`text` with control codes spelt out, so that a terminal shows them and does not obey them."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)


def _is_watched(screen: TextIO | None) -> bool:
    if any(kind.__module__.startswith("ipykernel") for kind in type(screen).__mro__):
        return True
    try:
        return screen.isatty()  # type: ignore[union-attr]
    except (AttributeError, ValueError):  # there is none, or it is closed
        return False
