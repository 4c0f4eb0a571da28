"""Dates to and from text, by a constant format. Arrow's own kernels depend on the locale, and take 30 February."""

import re
from collections.abc import Callable, Collection

import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.errors import QueryError
from pinqpy.expressions.functions.table import FUNCTIONS, Function, Term, resolves, suits
from pinqpy.expressions.functions.text import literally
from pinqpy.expressions.types import matching
from pinqpy.expressions.types.arrays import only
from pinqpy.expressions.types.casts import convert
from pinqpy.expressions.types.kinds import DATE, STRING, TIMESTAMP

_LONGEST = 100
_DIGITS = {
    **{"%Y": ("year", 4), "%m": ("month", 2), "%d": ("day", 2), "%H": ("hour", 2), "%M": ("minute", 2)},
    **{"%S": ("second", 2), "%y": ("year", 2), "%j": ("doy", 3), "%w": ("dow", 1), "%u": ("isodow", 1)},
    **{"%G": ("isoyear", 4), "%V": ("week", 2)},
}
_WORDS = {"%A": ("dayname", 9), "%a": ("dayname", 3), "%B": ("monthname", 9), "%b": ("monthname", 3)}
_READ = {"%Y": "1900", "%m": "1", "%d": "1", "%H": "0", "%M": "0", "%S": "0"}
"""The codes that strptime reads, and what stands for one that its format lacks."""


def _pieces(format: Term, known: Collection[str]) -> list[str]:
    """Its codes, and the text between them."""
    text = format.setting(STRING, "The format of a date")
    pieces: list[str] = re.findall("%.?|[^%]+", text)
    if not 0 < len(text) <= _LONGEST or any(piece[0] == "%" and piece not in known for piece in pieces):
        raise QueryError(f"Write the format {text!r} with {' '.join(known)} alone, in 1 to {_LONGEST} characters.")
    return pieces


def _writer(code: str) -> Callable[[pa.Array], pa.Array]:
    name, width = (_DIGITS | _WORDS)[code]
    [(_, resolver)] = FUNCTIONS[name]
    part = resolver(Term(TIMESTAMP))

    def write(times: pa.Array) -> pa.Array:
        text = part(convert(times, part.params[0])).cast(STRING)  # type: ignore[union-attr, misc, operator]
        if code in _WORDS:
            return pc.utf8_slice_codeunits(text, 0, width)
        return pc.utf8_slice_codeunits(pc.ascii_lpad(text, width, "0"), -width)

    return write


@resolves("strftime", 2)
def _strftime(first: Term, second: Term) -> Function | None:
    """Either can be the format."""
    value, format = (second, first) if first.is_text and not second.is_text else (first, second)
    if not suits(value, TIMESTAMP):
        return None
    pieces = _pieces(format, _DIGITS | _WORDS)
    writers = {piece: _writer(piece) for piece in pieces if piece[0] == "%"}

    def kernel(times: pa.Array) -> pa.Array:
        coded = matching.encoded(times)  # a slice has few distinct days
        texts = (writers[p](coded.dictionary) if p in writers else pa.repeat(p, len(coded.dictionary)) for p in pieces)
        return pc.binary_join_element_wise(*texts, "").take(coded.indices)

    type = TIMESTAMP if writers.keys() & {"%H", "%M", "%S"} else DATE
    return Function([type, None] if value is first else [None, type], STRING, kernel)


@resolves("strptime try_strptime", 2)
def _strptime(text: Term, format: Term) -> Function | None:
    """The fields are put in ISO order, and then cast."""
    pieces = _pieces(format, _READ)
    codes = [piece for piece in pieces if piece in _READ]
    if len(set(codes)) < len(codes):
        raise QueryError(f"The format {format.value!r} has a code twice. Write each once.")
    fields = (r"(\d{4})" if p == "%Y" else r"(\d\d?)" if p in _READ else literally(p) for p in pieces)
    pattern = rf"\A\s*{''.join(fields)}\s*\z"
    iso = "{}-{}-{} {}:{}:{}".format(*(f"\\{codes.index(c) + 1}" if c in codes else _READ[c] for c in _READ))

    def kernel(texts: pa.Array) -> pa.Array:
        matching = only(pc.match_substring_regex(texts, pattern), texts)
        return convert(pc.replace_substring_regex(matching, pattern, iso), TIMESTAMP)

    return Function([STRING, None], TIMESTAMP, kernel, nulls="partial") if suits(text, STRING) else None
