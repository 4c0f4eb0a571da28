"""The one place where exact values become random ones.

Every function that does so is marked `randomised`. It is given the exact values and the parameters of its law, and no
sensitivity. So the replay, which stands in for `run`, can work out what each call loses between two neighbours.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Law = TypeVar("Law", bound=Callable[..., Any])


def randomised(law: Law) -> Law:
    return cast(Law, wraps(law)(lambda *arguments: run(law, *arguments)))


def run(law: Callable[..., Any], *arguments: Any) -> Any:
    return law(*arguments)
