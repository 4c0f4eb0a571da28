"""How far to trust a synthesizer: as a table, as text, as a chart and as a page."""

from html import escape
from typing import TYPE_CHECKING

import pyarrow as pa

from pinqpy.api.display import plain
from pinqpy.publish.synthesis.job import SynthesisAnswer
from pinqpy.spelling import legible

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEADINGS = "marginal", "cells", "noise", "gap", "bound"
_LEGEND = (
    "Each distance is the share of rows that would have to change cell. Noise is the expected distance from the noisy "
    "counts to the true ones, and gap is that from the model to the noisy counts. The model's distance to the true "
    "counts is seldom over the bound, and often far under it. Nothing is known of marginals that are not listed."
)
_STYLE = (
    "body{font:16px/1.5 system-ui,sans-serif;max-width:52em;margin:2em auto;padding:0 1em}"
    "table{border-collapse:collapse;width:100%}td,th{padding:.2em .6em;text-align:right;border-bottom:1px solid #ddd}"
    "td:first-child,th:first-child{text-align:left}.warning{border-left:4px solid #b42318;padding-left:1em}"
)


class Quality:
    def __init__(self, answer: SynthesisAnswer) -> None:
        self._answer = answer

    @property
    def warning(self) -> str | None:
        """Why these rows should not be published as they are, if so."""
        return self._answer.reason

    def to_arrow(self) -> pa.Table:
        """A row for each measured marginal: its columns, cells, noise, gap and bound."""
        return self._answer.to_arrow()

    def plot(self) -> "Figure":
        """It needs the `plot` extra."""
        from pinqpy.api.plots import INK, Chart, label

        rows = self.to_arrow().to_pylist()
        chart = Chart(8, 1.2 + 0.22 * len(rows))
        [axes], places = chart.panels(1), range(len(rows))
        axes.barh(places, [100 * row["bound"] for row in rows], color=INK, alpha=0.3, label="bound on the error")
        axes.barh(places, [100 * row["noise"] for row in rows], color=INK, label="noise")
        axes.set_yticks(places, [label(" × ".join(row["columns"])) for row in rows], fontsize="small")
        axes.set(xlabel="% of rows in another cell", ylim=(len(rows) - 0.5, -0.5))
        axes.legend()
        return chart

    def to_html(self) -> str:
        """A whole page, with no script and no link."""
        head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        title = "Quality of a synthetic table"
        return (
            f'<!doctype html>\n<html lang="en">{head}<title>{title}</title><style>{_STYLE}</style>\n'
            f"<h1>{title}</h1>\n{self._repr_html_()}</html>\n"
        )

    def _repr_html_(self) -> str:
        warning = f'<p class="warning"><b>Before you publish:</b> {escape(self.warning)}</p>\n' if self.warning else ""
        notes = "".join(f"<p>{escape(note)}</p>\n" for note in (self._headline(), *self._answer.notes, _LEGEND))
        lines = ["".join(f"<th>{heading}</th>" for heading in _HEADINGS) + "<th></th>"]
        for cells, bound in zip(self._lines(), self.to_arrow()["bound"].to_pylist(), strict=True):
            bar = f'<td><meter value="{bound:.3f}" low="0.1" high="0.25" optimum="0"></meter></td>'
            lines.append("".join(f"<td>{escape(cell)}</td>" for cell in cells) + bar)
        return f"{warning}{notes}<table>\n" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>\n"

    def __repr__(self) -> str:
        lines = [_HEADINGS, *((plain(name), *rest) for name, *rest in self._lines())]
        width = max(len(line[0]) for line in lines)
        table = [name.ljust(width) + "".join(cell.rjust(8) for cell in rest) for name, *rest in lines]
        notes = map(plain, filter(None, [self.warning, *self._answer.notes]))
        return legible("\n".join([self._headline(), *notes, *table]))

    def _headline(self) -> str:
        answer = self._answer
        return f"A model of {len(answer.binnings):,} columns and about {answer.rows:,} rows; cost {answer.cost}."

    def _lines(self) -> list[tuple[str, ...]]:
        return [
            (" × ".join(row["columns"]), f"{row['cells']:,}", *(f"{row[name]:.1%}" for name in _HEADINGS[2:]))
            for row in self.to_arrow().to_pylist()
        ]
