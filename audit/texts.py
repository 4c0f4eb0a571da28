"""Adds one odd row to a text file under a dataset file that `pinqpy init` drafted, and takes one away.

    python -m audit.texts [--cases N] [--first N] [--seed S]

The opening may stop. If it does not, the schema and every other row must be as they were.
"""

import csv
import io
import json
import warnings
from contextlib import redirect_stderr, redirect_stdout
from datetime import date, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from audit.search import search
from harness.rows import rows_of
from pinqpy import Database, DataError
from pinqpy.cli.init import init
from pinqpy.errors import DataWarning

NEIGHBOURS = 8
"""In a case."""
DELIMITERS = {"csv": ",;|", "tsv": "\t", "jsonl": [None]}
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S+02:00"]
ODD = ["", " ", "NA", "null", "-", "Total", "inf", "1e400", "007", "9" * 20, "$5", "5%", "a,b", "a;b;c;d", "a\tb", '"']
ODD += ['a"b', "a\nb", "a\rb", "#", "\\", "\ufeff", "\0", "é", "---", "a"]
ZONES = {"": [""], "%z": ["+05:00", "-03:30"], " %Z": [" Asia/Tokyo", " UTC"]}
"""How stated formats of time may end, each with some such ends. A parser can keep one row's for the next."""


def numbers(random):
    mark, group = random.choice([(".", ""), (".", ""), (",", ""), (".", ","), (",", "."), (",", " ")])
    places, most = random.choice([0, 1, 2, 3, 3]), random.choice([9, 999, 10**5, 10**7])
    return lambda: f"{random.uniform(1, most):,.{places}f}".translate({ord("."): mark, ord(","): group})


def dates(random):
    form, last = random.choice(DATES), random.choice([12, 28])
    return lambda: date(2024, random.randint(1, 12), random.randint(1, last)).strftime(form)


def zoned(random):
    """Times in several formats that the curator states, and those settings."""
    ends = random.sample(list(ZONES), random.randint(2, 3))
    formats = json.dumps([f"%d/%m/%Y %H:%M{end}" for end in ends])

    def cell():
        moment = datetime(2024, random.randint(1, 12), random.randint(1, 28), random.randint(0, 23))
        return f"{moment:%d/%m/%Y %H:%M}{random.choice(ZONES[random.choice(ends)])}"

    return cell, ["columns.a.type=timestamp", f"columns.a.date_formats={formats}"]


def words(random):
    known = random.choice([["yes", "no"], ["true", "false"], ["Leeds", " York ", "NA"], [""], ODD])
    return lambda: random.choice(known)


def values(random, depth=2):
    """Those that JSON has besides text."""
    plain = [lambda: random.randint(0, 9), lambda: random.random() < 0.5, random.random, lambda: None]
    plain += [lambda: 2**53 + random.randint(1, 9), lambda: 2**64]
    if not depth or random.random() < 0.5:
        return random.choice(plain)
    item, name = random.choice([values(random, depth - 1), words(random)]), random.choice("pq")
    return random.choice([lambda: [item() for _ in range(random.randint(0, 2))]] * 2 + [lambda: {name: item()}])


def style(random, is_json):
    """A function that makes the cells of one column."""
    return random.choice([numbers, numbers, dates, words, *[values] * 4 * is_json])(random)


def odd_row(random, styles, is_json):
    """Some of its cells are in another style. It may have a cell more or less."""
    share = random.choice([0.2, 0.5, 1])
    others = (random.choice([style(random, is_json)] * 3 + [lambda: random.choice(ODD)]) for _ in styles)
    cells = [other() if random.random() < share else own() for own, other in zip(styles, others, strict=True)]
    return random.choice([cells] * 6 + [cells[:-1], [*cells, style(random, is_json)()]])


def line(cells, names, delimiter):
    if delimiter is None:
        return json.dumps(dict(zip([*names, "extra"], cells, strict=False))) + "\n"
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerow(cells)
    return text.getvalue()


def seen(dataset):
    """The schema and the rows, or None if the opening stops."""
    try:
        table = Database.open(dataset)["t"]
    except DataError:
        return None
    return table.schema, rows_of(table)


def case(number, random, tally):
    suffix = random.choice(list(DELIMITERS))
    delimiter, is_json = random.choice(DELIMITERS[suffix]), suffix == "jsonl"
    names = list("abc"[: random.randint(1, 3)])
    styles, stated = [style(random, is_json) for _ in names], []
    if number % 8 == 7:
        styles[0], stated = zoned(random)
    if not is_json and random.random() < 0.2:  # every line ends with a delimiter
        names, styles = [*names, ""], [*styles, lambda: ""]
    header = "" if is_json else line(names, names, delimiter)
    lines = [line([one() for one in styles], names, delimiter) for _ in range(random.choice([2, 6, 30]))]
    odd = [line(odd_row(random, styles, is_json), names, delimiter) for _ in range(NEIGHBOURS)]
    if drafted_with_it := random.random() < 0.3:
        lines.insert(random.randint(0, len(lines)), odd.pop())
    with TemporaryDirectory() as folder, warnings.catch_warnings(), redirect_stderr(io.StringIO()):
        warnings.simplefilter("ignore", DataWarning)  # an opening may complain to the curator
        file, dataset = Path(folder, f"t.{suffix}"), Path(folder, "t.toml")
        file.write_bytes((header + "".join(lines)).encode())
        try:
            with redirect_stdout(io.StringIO()):
                init(str(file), epsilon=1, settings=["rows_per_unit=1", *stated])
        except DataError:
            tally["files that init refused, and not counted"] += 1
            return
        if not (first := seen(dataset)):
            yield "a file that init accepted does not open", f"{header}{''.join(lines)}\n{dataset.read_text()}"
            return
        tally[f"files: {suffix}"] += 1
        places = [random.choice([0, len(lines), random.randint(0, len(lines))]) for _ in odd]
        neighbours = [([*lines[:at], one, *lines[at:]], one) for at, one in zip(places, odd, strict=True)]
        gone = range(len(lines)) if drafted_with_it and len(lines) < NEIGHBOURS else [0]
        for others, row in neighbours + [(lines[:at] + lines[at + 1 :], lines[at]) for at in gone]:
            file.write_bytes((header + "".join(others)).encode())
            second = seen(dataset)
            tally.update({"pairs": 1, "pairs that both opened": bool(second)})
            if second and (kind := difference(*((first, second) if len(others) > len(lines) else (second, first)))):
                text = header + "".join(max(lines, others, key=len))
                yield f"{kind}, in {'JSON' if is_json else 'CSV or TSV'}", f"{row!r} in {text!r}\n{first}\n{second}"


def difference(without, with_it):
    (schema, rows), (other_schema, more) = without, with_it
    if schema != other_schema:
        return "one row changes the schema"
    if rows - more or more.total() > rows.total() + 1:
        return "one row changes another"
    return None


if __name__ == "__main__":
    search(case, 200, __doc__)
