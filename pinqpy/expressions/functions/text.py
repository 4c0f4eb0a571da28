"""Text. Patterns and positions are constants, so that they can be checked before any row is read.

No function makes a value longer than MAX_TEXT bytes: the result is null instead, and is never built. A change of case
is the exception, as it turns some characters of two bytes into three. Whatever a replacement puts in counts as already
changed, so the growth cannot compound, and a value never passes 1.5 times MAX_TEXT or its row's longest input.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pinqpy.errors import QueryError
from pinqpy.expressions.functions import spans
from pinqpy.expressions.functions.table import VALUES, Function, Term, constant_term, define, resolves, suits
from pinqpy.expressions.tree import MAX_SIZE
from pinqpy.expressions.types import conform
from pinqpy.expressions.types.arrays import Value, numbers, only, sizes, text_bytes, truth, values_at, where_valid, wrap
from pinqpy.expressions.types.kinds import BINARY, BOOL, INT, MAX_TEXT, NULL, STRING

Kernel = Callable[[pa.Array], pa.Array]

_SPACES = " \xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000"
_COUNT = spans.fixed(0, inf)


def _with_settings(
    names: str, result: pa.DataType, *settings: pa.DataType, optional: int = 0, **options: Any
) -> Callable[[Callable[..., Kernel]], Callable[..., Kernel]]:
    """Adds a function of text and constants. What it decorates makes a kernel from the constants."""

    def add(make: Callable[..., Kernel]) -> Callable[..., Kernel]:
        def resolver(text: Term, *terms: Term) -> Function | Term | None:
            if not suits(text, STRING):
                return None
            if any(term.is_constant and term.value is None for term in terms):
                return constant_term(None, result)
            name = names.split()[0]
            values = [term.setting(settings[i], f"Argument {i + 2} of {name}") for i, term in enumerate(terms)]
            try:
                # No text is this long, and Arrow takes no more.
                kernel = make(*(max(-(2**30), min(v, 2**30)) if isinstance(v, int) else v for v in values))
                kernel(pa.array(["a"]))
            except pa.ArrowInvalid as error:
                raise QueryError(f"{name} cannot use {', '.join(map(repr, values))}. {error}") from None
            return Function([STRING], result, kernel, **options)

        resolves(names, 1 + len(settings) - optional, 1 + len(settings))(resolver)
        return make

    return add


def _size(text: Value) -> Value:
    return pc.binary_length(text).cast(INT)


def _widest(text: str) -> int:
    """The most bytes that changes of case can give `text`."""
    characters = pa.array(list(text), STRING)
    cases = characters, pc.utf8_upper(characters), pc.utf8_lower(characters)
    return int(np.max([sizes(case) for case in cases], axis=0).sum())


def _if_it_fits(text: pa.Array, growth: Value) -> pa.Array:
    """Null where adding `growth` bytes would pass the cap."""
    return only(pc.or_(pc.less_equal(growth, 0), pc.less_equal(pc.add(_size(text), growth), MAX_TEXT)), text)


define("length len char_length character_length", [STRING], INT, lambda text: pc.utf8_length(text).cast(INT), _COUNT)
define("strlen", [STRING], INT, _size, _COUNT)
define("octet_length", [BINARY], INT, _size, _COUNT)
define("lower lcase", [STRING], STRING, pc.utf8_lower)
define("upper ucase", [STRING], STRING, pc.utf8_upper)
define("reverse", [STRING], STRING, pc.utf8_reverse)


def _trim(kernel: Any, characters: str = _SPACES) -> Kernel:
    return partial(kernel, characters=characters)


for _name in "trim", "ltrim", "rtrim":
    _with_settings(_name, STRING, STRING, optional=1)(partial(_trim, getattr(pc, f"utf8_{_name}")))


_BLOCK = 2**19
"""Bytes that are searched at once, in the cache."""


def _among_rows_with(word: str, test: Kernel) -> Kernel:
    """`test`, which only rows that contain `word` can pass. numpy finds those rows far sooner than Arrow."""
    needle = word.encode()[:12]

    def search(data: NDArray[np.uint8]) -> NDArray[np.intp]:
        room = max(len(data) - len(needle) + 1, 0)
        places = np.flatnonzero((data[:room] == needle[0]) & (data[len(needle) - 1 :] == needle[-1]))
        for offset in range(2, len(needle) - 1, 4):  # a few bytes rule out nearly all
            places = places.compress(data[offset:].take(places) == needle[offset])
        return places

    def kernel(text: pa.Array) -> pa.Array:
        ends, data = text_bytes(text)
        starts = range(0, len(data) + 1, _BLOCK)
        places = np.concatenate([start + search(data[start : start + _BLOCK + len(needle) - 1]) for start in starts])
        found = np.zeros(len(text), bool)
        found[np.searchsorted(ends, (places + ends[0]).astype(ends.dtype), side="right") - 1] = True
        rows = np.flatnonzero(found)
        found[rows] = truth(test(text.take(rows)))
        return wrap(found, BOOL, where_valid(None, text))

    return kernel if len(needle) > 1 else test


@_with_settings("contains", BOOL, STRING)
def _contains(word: str) -> Kernel:
    return _among_rows_with(word, partial(pc.match_substring, pattern=word))


_with_settings("starts_with prefix", BOOL, STRING)(lambda word: partial(pc.starts_with, pattern=word))
_with_settings("ends_with suffix", BOOL, STRING)(lambda word: partial(pc.ends_with, pattern=word))


def literally(word: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in word)


@_with_settings("like like_escape", BOOL, STRING, STRING, optional=1)
def _like(pattern: str, escape: str = "") -> Kernel:
    tokens = re.findall(f"{re.escape(escape)}.|." if escape else ".", pattern, re.DOTALL)
    if len(escape) > 1 or escape in tokens:
        raise QueryError(f"The escape of LIKE {pattern!r} must be one character, and cannot end the pattern.")
    words, regex = [""], ""
    for token in tokens:
        if token in ("%", "_"):
            words.append("")
        else:
            words[-1] += token[-1]
        regex += {"%": ".*", "_": "."}.get(token) or literally(token[-1])
    if "_" not in tokens:
        match words:
            case [word, ""]:
                return partial(pc.starts_with, pattern=word)
            case ["", word]:
                return partial(pc.ends_with, pattern=word)
            case ["", word, ""]:
                return _among_rows_with(word, partial(pc.match_substring, pattern=word))
    *_, second, longest = "", *sorted(words, key=len)
    return _among_rows_with(longest, _among_rows_with(second, _checked_regex(rf"(?s)\A{regex}\z")))


@_with_settings("ilike ilike_escape", BOOL, STRING, STRING, optional=1)
def _ilike(*settings: str) -> Kernel:
    like = _like(*(pc.utf8_lower(setting).as_py() for setting in settings))
    return lambda text: like(pc.utf8_lower(text))


def _checked_regex(pattern: str) -> Kernel:
    """RE2 takes time in proportion to the text, whatever the pattern."""
    kernel = partial(pc.match_substring_regex, pattern=pattern)
    kernel(pa.array(["a"]))
    if "\\C" in pattern.replace("\\\\", ""):
        raise QueryError(r"A regular expression cannot use \C, which would split a character. Use . for it.")
    return kernel


def _flagged(pattern: str, flags: str) -> str:
    if set(flags) - set("cis"):
        raise QueryError(f"The options of a regular expression can be c, i and s, not {flags!r}.")
    _checked_regex(pattern)  # by itself, so that it cannot close the bracket
    return f"(?{flags.replace('c', '')}:{pattern})"


@_with_settings("regexp_matches", BOOL, STRING, STRING, optional=1)
def _regexp_matches(pattern: str, flags: str = "") -> Kernel:
    return _checked_regex(_flagged(pattern, flags))


@_with_settings("regexp_full_match", BOOL, STRING, STRING, optional=1)
def _regexp_full_match(pattern: str, flags: str = "") -> Kernel:
    return _checked_regex(rf"\A{_flagged(pattern, flags)}\z")


@_with_settings("regexp_extract", STRING, STRING, INT, optional=1)
def _regexp_extract(pattern: str, group: int = 0) -> Kernel:
    """The group in the first match, or empty text."""
    if not 0 <= group <= 8:
        raise QueryError(f"regexp_extract can give a group from 0 to 8, not {group}.")
    whole = rf"\A(?s:.*?)({_flagged(pattern, '')})(?s:.*)|\A(?s:.*)"
    return partial(pc.replace_substring_regex, pattern=whole, replacement=f"\\{group + 1}")


@_with_settings("regexp_replace", STRING, STRING, STRING, STRING, optional=1, nulls="partial")
def _regexp_replace(pattern: str, new: str, flags: str = "") -> Kernel:
    """The first match, or with the option g each of them."""
    regex = _flagged(pattern, flags.replace("g", ""))
    # Arrow's own limit of one match loses sight of anchors, so the pattern holds the text before that match.
    regex, before, shift = (regex, "", 0) if "g" in flags else (rf"\A((?s:.*?))({regex})", r"\1", 2)
    groups = [int(digit) for digit in re.findall(r"\\(.)", new) if digit in "0123456789"]
    if max(groups, default=0) > 7:
        raise QueryError(f"regexp_replace can use a group from 0 to 7, not {max(groups)}.")
    fixed = _widest(re.sub(r"\\(.)", lambda escape: "\\" * (escape[1] == "\\"), new))
    new = re.sub(r"\\\\|\\([0-9])", lambda escape: f"\\{int(escape[1]) + shift}" if escape[1] else escape[0], new)

    def replaced(text: pa.Array, by: str) -> pa.Array:
        return pc.replace_substring_regex(text, regex, before + by)

    def kernel(text: pa.Array) -> pa.Array:
        if new:  # a group is at most as long as its match
            wide, size = text.cast(pa.large_string()), _size(text)
            matches = pc.subtract(_size(replaced(wide, f"\\{shift}x")), size)
            matched = pc.subtract(size, _size(replaced(wide, "")))
            text = _if_it_fits(text, pc.add(pc.multiply(matches, fixed), pc.multiply(matched, len(groups) - 1)))
        return conform(replaced(text, new), STRING)  # \B can match inside a character

    return kernel


@_with_settings("strpos instr position", INT, STRING, span=_COUNT)
def _strpos(word: str) -> Kernel:
    def kernel(text: pa.Array) -> pa.Array:
        before = pc.utf8_length(pc.list_element(pc.split_pattern(text, word, max_splits=1), 0)).cast(INT)
        return pc.if_else(pc.match_substring(text, word), pc.add(before, 1), 0)

    return kernel if word else lambda text: only(text.is_valid(), pa.scalar(1))


def _slice(start: int, stop: int = 2**30) -> Kernel:
    """As in Python."""
    return partial(pc.utf8_slice_codeunits, start=start, stop=stop)


@_with_settings("substring substr", STRING, INT, INT, optional=1)
def _substring(start: int, length: int = 2**30) -> Kernel:
    """From 1, or from the end if negative. A negative length takes what comes before."""
    first, last = sorted((start - (start >= 0), start - (start >= 0) + length))
    if start >= 0:
        return _slice(max(first, 0), max(last, 0))
    return _slice(first) if last >= 0 else _slice(first, last)


_with_settings("left", STRING, INT)(lambda count: _slice(0, count))
_with_settings("right", STRING, INT)(lambda count: _slice(-count) if count else _slice(0, 0))


@_with_settings("replace", STRING, STRING, STRING, nulls="partial")
def _replace(old: str, new: str) -> Kernel:
    growth = _widest(new) - len(old.encode())

    def kernel(text: pa.Array) -> pa.Array:
        if growth > 0:
            text = _if_it_fits(text, pc.multiply(pc.count_substring(text, old).cast(INT), growth))
        return pc.replace_substring(text, old, new)

    return kernel if old else lambda text: text


@_with_settings("repeat", STRING, INT, nulls="partial")
def _repeat(count: int) -> Kernel:
    def kernel(text: pa.Array) -> pa.Array:
        fitting = _if_it_fits(text, pc.multiply(_size(text), count - 1))
        return only(fitting.is_valid(), pc.binary_repeat(fitting.fill_null(""), max(0, min(count, MAX_TEXT))))

    return kernel


def _pad(kernel: Any, width: int, padding: str) -> Kernel:
    if len(padding) != 1 or width > MAX_TEXT // 4:
        raise QueryError(f"lpad and rpad pad with one character, to at most {MAX_TEXT // 4:,} characters.")
    return lambda text: kernel(_slice(0, max(width, 0))(text), max(width, 0), padding)


_with_settings("lpad", STRING, INT, STRING)(partial(_pad, pc.utf8_lpad))
_with_settings("rpad", STRING, INT, STRING)(partial(_pad, pc.utf8_rpad))


@_with_settings("string_split str_split split string_to_array", pa.list_(STRING), STRING)
def _split(separator: str) -> Kernel:
    return partial(pc.split_pattern, pattern=separator)


@_with_settings("split_part", STRING, STRING, INT)
def _split_part(separator: str, number: int) -> Kernel:
    """From 1, or from the end if negative. Empty text if there is no such part."""

    def kernel(text: pa.Array) -> pa.Array:
        parts = _split(separator)(text)
        ends = numbers(parts.offsets).astype(np.int64)
        index = ends[:-1] + number - 1 if number >= 0 else ends[1:] + number
        found = values_at(parts.values, wrap(index, INT, (index >= ends[:-1]) & (index < ends[1:])))
        return only(text.is_valid(), found.fill_null(""))

    return kernel


def _join(*parts: Value, between: str = "", nulls: str = "emit_null") -> Value:
    """No part is copied unless its row fits: there can be thousands, all of one long column."""
    size, gap = np.int64(0), len(between.encode())
    for lengths in map(pc.binary_length, parts):
        size = size + numbers(pc.fill_null(pc.add(lengths, gap) if gap else lengths, 0)).astype(np.int64)
    fits, separator = np.asarray(size <= MAX_TEXT), pa.scalar(between)
    if not fits.all():  # a null separator makes the row null
        separator = only(wrap(fits, BOOL), separator)
    return pc.binary_join_element_wise(*parts, separator, null_handling=nulls)


@resolves("concat_strict", 1, MAX_SIZE)
def _concat_strict(*terms: Term) -> Function | None:
    """SQL's ||, which is null if a part is."""
    if any(term.type == VALUES for term in terms):
        return None
    return Function([STRING] * len(terms), STRING, _join, nulls="partial")


@resolves("concat", 1, MAX_SIZE)
def _concat(*terms: Term) -> Function | None:
    """Nulls are skipped."""
    strict = _concat_strict(*terms)
    return strict and replace(strict, kernel=partial(_join, nulls="replace"), nulls="maybe")


@resolves("concat_ws", 2, MAX_SIZE)
def _concat_ws(separator: Term, *terms: Term) -> Function | None:
    """Nulls are skipped, with their separators."""
    between, strict = separator.setting(STRING, "The separator of concat_ws"), _concat_strict(*terms)

    def kernel(*parts: Value) -> Value:
        # Arrow loses a row whose parts are all skipped, so there is an empty one in front.
        return _slice(len(between))(_join(pa.scalar(""), *parts, between=between, nulls="skip"))

    return strict and replace(strict, params=[None, *strict.params], kernel=kernel, nulls="maybe")


@resolves("add", 2)
def _plus(a: Term, b: Term) -> Function | None:
    return _concat_strict(a, b) if {a.type, b.type} <= {STRING, NULL} else None
