"""Calls a function with the words of a command line. Each parameter is `Annotated` as an `Option` or an `Argument`."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Iterator, Mapping
from enum import StrEnum
from functools import partial
from inspect import Parameter, signature
from types import UnionType
from typing import Any, get_args, get_origin

from pinqpy.errors import did_you_mean
from pinqpy.waiting import printable


class BadParameter(Exception):
    """Wrong arguments, which only the command could notice."""

    def __init__(self, message: str, param_hint: str = "") -> None:
        super().__init__(f"argument {param_hint}: {message}" if param_hint else message)


class Option:
    """By default it is named after its parameter. A `bool` is a flag, and a `list` can be repeated."""

    def __init__(
        self, *names: str, help: str, metavar: str | None = None, min: int | None = None, max: int | None = None
    ) -> None:
        self.names, self.help, self.metavar, self.min, self.max = names, help, metavar, min, max

    def read(self, kind: type, text: str) -> Any:
        if issubclass(kind, StrEnum) and (text := text.lower()) not in list(kind):
            raise ArgumentTypeError(f"There is no {text!r}. {did_you_mean(text, map(str, kind))}")
        try:
            value = kind(text)
        except ValueError:
            raise ArgumentTypeError(f"{text!r} is not a {'whole ' * (kind is int)}number.") from None
        if self.min is not None and value < self.min:
            raise ArgumentTypeError(f"It must be at least {self.min:,}.")
        if self.max is not None and value > self.max:
            raise ArgumentTypeError(f"It must be at most {self.max:,}.")
        return value


class Argument(Option):
    """It has no name, and is known by its place."""


def call(command: Callable[..., None], name: str, words: list[str]) -> None:
    """Wrong arguments end with status 2."""
    parameters = signature(command).parameters.values()
    parser = ArgumentParser(name, description=command.__doc__, allow_abbrev=False)
    added = [_add(parser, parameter) for parameter in parameters]
    places = (_PLACES[own.nargs].format(own.metavar) for own in added if not own.option_strings)
    parser.usage = " ".join(["%(prog)s [OPTIONS]", *places])
    options = {flag: own.nargs != 0 for own in added for flag in own.option_strings} | {"--help": False, "-h": False}
    try:
        command(**vars(parser.parse_args(list(_unmistakable(words, options)))))
    except BadParameter as mistake:
        parser.error(printable(str(mistake)))


_PLACES = {None: "{}", "?": "[{}]", "+": "{}...", "*": "[{}]..."}


def _add(parser: ArgumentParser, parameter: Parameter) -> Any:
    kind, option = get_args(parameter.annotation)
    kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
    repeats, required = get_origin(kind) is list, parameter.default is Parameter.empty
    settings = {"help": option.help.replace("%", "%%"), "default": None if required else parameter.default}
    if kind is bool:
        return parser.add_argument(*option.names, dest=parameter.name, action="store_true", **settings)
    kind = get_args(kind)[0] if repeats else kind
    if settings["default"]:
        settings["help"] += " By default, %(default)s."
    shown = "|".join(kind) if issubclass(kind, StrEnum) else parameter.name.upper()
    settings |= {"type": partial(option.read, kind), "metavar": option.metavar or shown}
    if isinstance(option, Argument):
        count = ("+" if required else "*") if repeats else None if required else "?"
        return parser.add_argument(parameter.name, nargs=count, **settings)
    names, action = option.names or [f"--{parameter.name.replace('_', '-')}"], "append" if repeats else "store"
    return parser.add_argument(*names, dest=parameter.name, action=action, required=required, **settings)


def _unmistakable(words: list[str], takes_value: Mapping[str, bool]) -> Iterator[str]:
    """Options with their values attached, and then the rest. argparse would take -1e-6 or -x > 0 for an option."""
    rest, others = iter(words), list[str]()
    for word in rest:
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        if word == "--":
            others += rest
        elif not word.startswith("-") or word == "-" or len(name.split(None, 1)[0]) < len(name):  # as SQL's comments
            others.append(word)
        elif name not in takes_value:
            raise BadParameter(f"There is no option {name}. {did_you_mean(name, takes_value)}")
        elif (whole := f"{word}={next(rest, '--')}" if takes_value.get(word) else word) == f"{name}=--":
            raise BadParameter(f"{name} needs a value.")
        else:
            yield whole
    yield from ["--", *others] if others else []
