"""Finds two texts that are one value, as 7 and 7.0 are. As units they would be two people, each with a whole bound.

It sees only the texts that the tables ended up with, so it holds for every source, and between sources. Texts that
may as well be two names stay two: 1.1 and 1.10, 7 and 007, the hex ids 10e4 and 100000, Ann and ann.
"""

import json
from collections.abc import Callable, Collection
from functools import partial
from itertools import permutations, product
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pinqpy.expressions.types import FLOAT, STRING, canonical
from pinqpy.expressions.types.arrays import decoded, text_bytes, truth
from pinqpy.expressions.types.hashing import Hashes, hash_rows

Survey = Callable[[Callable[[pa.Array], Any]], list[Any]]
"""Gives what a function finds in each slice of some text."""
Reading = Callable[[pa.Array], tuple[pa.Array, pa.Array]]
"""Gives the value of each text, and whether it is an unusual spelling. Usual spellings that differ are never twins."""

NO_BREAK = "[\u00a0\u2007\u202f]"
"""Spaces that come with text copied from a web page, and look like any other."""
_JSON = r'[\[{]("([^"\\]|\\.)*"|[\[\]{}:,\s]|-?\d[\d.eE+-]*|true|false|null)*'
_UUID = r"[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}"
_FLOAT = r"-?(\d{16,}\.0|\d(\.\d*)?[eE]\+\d+|\d\.\d+[eE]\d+|[1-9]e[1-9]\d+)"
"""How programs print a large float. Other texts with an e are left alone, since hex ids have them."""
_FRACTION = r"-?\d+\.\d*|-?\d(\.\d*)?[eE]-\d+"


def twins(survey: Survey, printed: Collection[pa.DataType] = ()) -> tuple[str, str] | None:
    """Two spellings of one value. If some texts were `printed` from numbers of these types, 1.5 and 1.50 are too."""
    readings: list[Reading] = [_as_text, partial(_as_float, FLOAT, f"{_FLOAT}|{_FRACTION}" if printed else _FLOAT)]
    if {pa.float16(), pa.float32()} & {*printed}:  # 123456792 is printed as 123456790
        readings.append(partial(_as_float, pa.float32(), rf"{_FLOAT}|{_FRACTION}|-?[1-9]\d{{7,}}"))
    for reading in readings:
        # Most ids have no unusual spelling. Then this is the only pass, and nothing is gathered.
        look = partial(_suspects, reading, not printed)
        suspects = np.sort(np.concatenate([np.zeros(0, np.uint64), *survey(look)]))
        if len(suspects):
            found = pa.concat_tables(survey(partial(_among, suspects, reading)))
            if pair := _two_of_one_value(found):
                return pair
    return None


def garbled(survey: Survey, encodings: Collection[str]) -> tuple[str, str] | None:
    """Two texts that are the same bytes, in two of these `encodings`. Then one of them was likely stated wrongly."""
    if len(encodings) < 2:
        return None
    texts = pa.chunked_array(survey(_encodings_differ_on), STRING).unique()
    values = _as_text(texts)[0]  # a reader may have tidied what it garbled, as the no-break space that à becomes
    apart = [normalize("NFD", text) for text in texts.to_pylist()]  # and composed accents that the bytes had apart
    for (written, read), forms in product(permutations(sorted(encodings), 2), (texts.to_pylist(), apart)):
        others = _as_text(pa.array([_recoded(text, written, read) for text in forms], STRING))[0]
        places = pc.index_in(pc.if_else(pc.equal(others, values), None, others), values)
        if (first := pc.index(places.is_valid(), True).as_py()) >= 0:
            return texts[first].as_py(), texts[places[first].as_py()].as_py()
    return None


def _encodings_differ_on(text: pa.Array) -> pa.Array:
    """All but ASCII, in which Japanese encodings give two bytes other meanings."""
    return (text := _plain(text)).filter(pc.match_substring_regex(text, r"[~\\]|[^\x00-\x7f]")).unique().cast(STRING)


def _recoded(text: str, written: str, read: str) -> str:
    try:
        return text.encode(written).decode(read).encode().decode()  # Arrow takes no lone surrogate
    except UnicodeError:
        return text


def _suspects(reading: Reading, skims: bool, text: pa.Array) -> Hashes:
    text = _plain(text)
    values, is_unusual = reading(text.filter(_may_be_unusual(text)) if skims else text)
    return _hashes(values.filter(is_unusual))


def _may_be_unusual(text: pa.Array) -> pa.Array:
    """Only for speed: bytes show at a glance what no reading would change."""
    ends, data = text_bytes(text)
    padded, starts, lengths = np.append(data, np.uint8(0)), ends[:-1] - ends[0], np.diff(ends)
    first, last = padded.take(starts), padded.take(starts + lengths - 1)
    has_marks = (data == ord(".")).any() or (data == ord("+")).any()
    is_number = (first >= ord("-")) & (first <= ord("9")) & (has_marks | (lengths <= len("-1e308")))
    is_number &= ~truth(pc.ascii_is_decimal(text))
    is_odd = is_number | (first <= ord(" ")) | (last <= ord(" ")) | (first == ord("[")) | (first == ord("{"))
    if (is_uuid := lengths == 36).any() and ((data >= ord("A")) & (data <= ord("F"))).any():
        is_odd |= is_uuid
    is_odd |= data.min(initial=255) <= ord("\r")
    return pc.or_(pa.array(is_odd), pc.invert(pc.string_is_ascii(text)))


def _among(suspects: Hashes, reading: Reading, text: pa.Array) -> pa.Table:
    values, _ = reading(text := _plain(text).unique())
    hashes = _hashes(values)
    is_suspect = suspects.take(suspects.searchsorted(hashes), mode="clip") == hashes
    return pa.table({"value": values, "text": text.cast(pa.large_string())}).filter(is_suspect).drop_null()


def _two_of_one_value(found: pa.Table) -> tuple[str, str] | None:
    ends = found.group_by("value").aggregate([("text", "min"), ("text", "max")])
    pairs = ends.filter(pc.not_equal(ends["text_min"], ends["text_max"])).sort_by("text_min")
    return (pairs["text_min"][0].as_py(), pairs["text_max"][0].as_py()) if len(pairs) else None


def _as_text(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Trimmed, with whole numbers as digits, and with spaces, line breaks, accents, JSON and UUIDs in one form.

    This must cover all that any reader tidies in a cell, since another table may hold that cell untidied. So
    those steps come first: after them a cell is the same text whether or not it was tidied, and stays so in the rest.
    """
    values = _unicode(text)
    values = _changed(values, pc.match_substring_regex(values, r"[\r\n]"), _lines)
    values = _changed(values, _matches(values, _JSON), _jsons)
    values = _changed(values, _matches(values, r"-?\d+\.0+|-0"), _digits)
    values = _changed(values, _matches(values, _UUID), pc.ascii_lower)
    return values, pc.not_equal(values, text)


def _as_float(kind: pa.DataType, unusual: str, text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """A large float stands for every whole number that rounds to it, so it is compared with the others as a float."""
    text = _trimmed(text)
    is_unusual = _matches(text, unusual)
    is_number = pc.or_(is_unusual, _matches(text, r"-?(0|[1-9]\d*)(\.0+)?"))
    values = canonical(pc.if_else(is_number, text, None).cast(kind).cast(FLOAT))
    is_finite = pc.is_finite(values).fill_null(False)
    return pc.if_else(is_finite, values, None), pc.and_(is_unusual, is_finite)


def _lines(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, r"[\r\n][\r\n \t]*", "\n")


def _trimmed(text: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(pc.replace_substring(text, "\ufeff", ""))  # a file's first cell loses this mark


def _unicode(text: pa.Array) -> pa.Array:
    def in_one_form(own: pa.Array) -> pa.Array:
        return pc.utf8_normalize(pc.replace_substring_regex(own, NO_BREAK, " "), "NFD")  # equal if they are in NFC

    return _changed(text := _trimmed(text), pc.invert(pc.string_is_ascii(text)), in_one_form)


def _digits(text: pa.Array) -> pa.Array:
    whole = pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
    return pc.if_else(pc.is_in(whole, pa.array(["-", "-0"])), "0", whole)


def _jsons(text: pa.Array) -> pa.Array:
    return _unicode(pa.array(map(_json, text.to_pylist()), STRING))  # an escape may have hidden an accent


def _json(text: str) -> str:
    try:
        return _WRITER.encode(_READER.decode(text)).encode(errors="backslashreplace").decode()
    except (ValueError, RecursionError):
        return text


_READER = json.JSONDecoder(parse_float=lambda text: int(own) if (own := float(text)).is_integer() else own)
_WRITER = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":"))


def _changed(text: pa.Array, mask: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    return pc.replace_with_mask(text, mask, change(text.filter(mask))) if mask.true_count else text


def _matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, f"^({pattern})$")


def _plain(text: pa.Array) -> pa.Array:
    return decoded(text.unique() if isinstance(text, pa.DictionaryArray) else text).drop_null()


def _hashes(values: pa.Array) -> Hashes:
    return hash_rows([values], len(values), 1)
