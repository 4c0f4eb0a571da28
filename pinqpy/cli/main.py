"""The commands, and how a run ends."""

import sys
from collections.abc import Callable
from importlib import import_module

from pinqpy.cli.parsing import call
from pinqpy.cli.terminal import complain, notes_of, say
from pinqpy.errors import PinqError, did_you_mean

COMMANDS = {
    "init": "init.init",
    "query": "query.query",
    "explain": "query.explain",
    "histogram": "histogram.histogram",
    "synthesize": "synthesize.synthesize",
    "release": "release.release",
    "budget": "budget.budget",
    "history": "budget.history",
    "report": "release.report",
    "raise-total": "budget.raise_total",
    "shell": "shell.shell",
    "serve": "serve.serve",
    "reopen": "serve.reopen",
    "overruns": "serve.overruns",
    "token add": "token.add",
    "token list": "token.list_",
    "token revoke": "token.revoke",
}
"""The module and the function of each. A run imports only its own."""
_ABOUT = """usage: pinqpy COMMAND [ARGUMENTS]...
       pinqpy COMMAND --help
       pinqpy --version

Differentially private answers to SQL. Start with: pinqpy init FILE --epsilon 4
"""


def named(arguments: list[str]) -> dict[str, Callable[..., None]]:
    """The command that `arguments` start with, or else those that they could lead to."""
    names = [name for name in COMMANDS if name.split() == arguments[: len(name.split())]]
    names = names or [name for name in COMMANDS if name.split()[:1] == arguments[:1]] or list(COMMANDS)
    places = {name: COMMANDS[name].split(".") for name in names}
    return {name: getattr(import_module(f"pinqpy.cli.{module}"), own) for name, (module, own) in places.items()}


def dispatch(arguments: list[str]) -> None:
    if arguments[:1] == ["--version"]:
        from importlib.metadata import version

        return print(f"pinqpy {version('pinqpy')}")
    if len(commands := named(arguments)) == 1:
        [(name, command)] = commands.items()
        return call(command, f"pinqpy {name}", arguments[len(name.split()) :])
    listing = [f"  {name:14}{str(own.__doc__).partition('. ')[0].rstrip('.')}." for name, own in commands.items()]
    words = arguments[: 1 if len(commands) == len(COMMANDS) else 2]
    if words[-1:] in (["--help"], ["-h"]):
        return print(_ABOUT, *listing, sep="\n")
    if words in ([], ["token"]):
        say("\n".join([_ABOUT, *listing]))
    else:
        say(f"error: There is no command {' '.join(words)!r}.", did_you_mean(" ".join(words), commands))
    sys.exit(2)


def run(arguments: list[str]) -> int:
    """Run a command, and return its exit status."""
    try:
        try:
            dispatch(arguments)
        finally:
            sys.stdout.flush()
    except SystemExit as end:
        return int(end.code or 0)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 1
    except (PinqError, OSError, MemoryError) as error:
        complain(error)
        return 1
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        say(
            f"error: {error!r}. This is a fault in pinqpy. Set PYTHONDEVMODE=1 to see where it arose.", *notes_of(error)
        )
        return 1
    return 0
