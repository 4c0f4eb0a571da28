"""Numbers and tables as text and HTML. Users' text stays text in both."""

from collections.abc import Sequence
from html import escape
from math import floor, isfinite, log10

from pinqpy.spelling import legible
from pinqpy.waiting import printable

Cells = Sequence[Sequence[str]]


def plain(value: object) -> str:
    """`value` on one line, with each character that a terminal would act on spelt out."""
    return "null" if value is None else printable(str(value)).replace("\n", r"\n")


def a_person_is(privacy_unit: str) -> list[str]:
    """A line of text, or none for a database with no private table."""
    return [f"A person is {plain(privacy_unit)}."] if privacy_unit else []


def rounded(value: float, margin: float) -> str:
    """`value` to the second digit of `margin`."""
    if isinstance(value, int):
        return f"{value:,}"
    if not (isfinite(value) and isfinite(margin) and margin > 0):
        return f"{value:,.12g}"
    places = 1 - floor(log10(margin))
    if not -12 < places < 12:
        return f"{value:.{min(max(floor(log10(abs(value) or margin)) + places, 1), 15)}e}"
    return f"{value:z,.{max(places, 0)}f}"


def with_margin(value: float, low: float, high: float) -> str:
    """As "14,241 ± 30", or as "37.0 [36.0, 41.0]" when the interval is lopsided."""
    if value != value:
        return "null"
    below, above = value - low, high - value
    margin = max(below, above)
    if min(below, above) >= 0.8 * margin and isfinite(margin):
        return f"{rounded(value, margin)} ± {rounded(margin, margin)}"
    scale = min((side for side in (below, above) if side > 0), default=margin)
    return f"{rounded(value, scale)} [{rounded(low, scale)}, {rounded(high, scale)}]"


def text_table(header: Sequence[str], rows: Cells, right: Sequence[bool]) -> str:
    from rich.cells import cell_len

    def padded(cell: str, width: int, flush: bool) -> str:
        gap = " " * (width - cell_len(cell))
        return gap + cell if flush else cell + gap

    header, *rows = ([legible(cell) for cell in line] for line in (header, *rows))  # before they are measured
    widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
    lines = ("  ".join(map(padded, line, widths, right)) for line in (header, ["─" * width for width in widths], *rows))
    return "\n".join(line.rstrip() for line in lines)


def html_table(header: Sequence[str], rows: Cells, right: Sequence[bool], notes: Sequence[str] = ()) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        sides = ("right" if flush else "left" for flush in right)
        inner = (f'<{tag} style="text-align:{side}">{escape(c)}</{tag}>' for c, side in zip(cells, sides, strict=True))
        return f"<tr>{''.join(inner)}</tr>"

    body = "".join(line("td", row) for row in rows)
    table = f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"
    return table + "".join(f'<div style="opacity:.7;font-size:.85em">{escape(note)}</div>' for note in notes)
