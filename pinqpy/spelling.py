"""Text for an output that lacks our symbols, such as a file or a pipe on Windows. A paid answer must still print."""

import codecs
import sys

SPELT = "pinqpy.spelt"
"""The name of an error handler for codecs. It spells our symbols in ASCII, and escapes other letters."""

_WORDS = {"ε": "epsilon", "δ": "delta", "ρ": "rho", "√": "sqrt "}
_SPELLINGS = str.maketrans(_WORDS | {"±": "+/-", "─": "-", "…": "...", "×": "x", "≤": "<=", "→": "->"})


def _spell(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    spelt = error.object[error.start : error.end].translate(_SPELLINGS)
    return spelt.encode("ascii", "backslashreplace").decode(), error.end


codecs.register_error(SPELT, _spell)


def legible(text: str) -> str:
    """`text` in letters that `print` can write."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, SPELT).decode(encoding)
