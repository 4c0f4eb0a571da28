"""Random plans whose rows hang on how a value is rounded, folded or typed. Each is Python text, to print and to run.

Every value carries the numbers that it is likely to take, so that a comparison can be made just at one of them.
"""

import math
import operator
from decimal import Decimal
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pinqpy import agg, expr

SCHEMA = pa.schema({"u": pa.int64(), "k": pa.int64(), "x": pa.float64(), "f": pa.float32()})
KEYS = [0, 1, 2]
EXTREME = 10**6
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
DISGUISES = [
    "coalesce({column} + NULL, {constant})",
    "coalesce({constant}, {column})",
    "CASE WHEN 1 = 0 THEN {column} ELSE {constant} END",
    "CASE WHEN {column} IS NULL THEN {constant} ELSE {constant} END",
    "greatest({column} * NULL, {constant})",
]
"""Constants that name a column. A binder may see through one, where an optimiser does not."""


class Value(NamedTuple):
    text: str
    likely: list
    constant: bool = False


class Table(NamedTuple):
    text: str
    columns: list
    """Values, of which the first is the key k."""


def run(text, database):
    return eval(text, {"db": database, "agg": agg, "expr": expr})


def decimals(random):
    """Short ones, which floats of either width hold only nearly."""
    return [Decimal(random.randint(-20, 99)) / random.choice([10, 100]) for _ in range(3)]


def rows(random, numbers, people, keys=KEYS):
    def cell():
        return None if random.random() < 0.1 else float(random.choice(numbers))

    return [{"u": u, "k": random.choice(keys), "x": cell(), "f": cell()} for u in people]


def _rounds(operation, a, b):
    """Whether floats and decimals disagree."""
    return float(operation(a, b)) != operation(float(a), float(b))


class Plans:
    """Over a private table t and a public one p. Each instance favours some choices, so that rare ones meet."""

    def __init__(self, random, numbers, has_unit):
        self.random, self.numbers, self.has_unit = random, numbers, has_unit
        self.names, self.weights = (f"c{number}" for number in count()), {}

    def pick(self, **usual):
        for name in sorted(usual.keys() - self.weights.keys()):
            self.weights[name] = self.random.choice([0.05, 0.3, 1, 3])
        return self.random.choices(list(usual), [weight * self.weights[name] for name, weight in usual.items()])[0]

    def column(self, columns):
        """Most often the newest."""
        return self.random.choice([columns[-1], self.random.choice(columns)])

    def literal(self):
        number = self.random.choice(self.numbers) if self.pick(decimal=3, whole=1) == "decimal" else self.whole()
        return Value(f"({number})", [number], True)

    def whole(self):
        return Decimal(self.random.randint(-1, 3))

    def disguised(self, columns):
        plain, form = self.literal(), self.random.choice(DISGUISES)
        return plain._replace(text=form.format(column=self.random.choice(columns).text, constant=plain.text))

    def edge(self, value):
        """A likely number of `value`: exact, as a 32-bit float, or one float away."""
        number = self.random.choice(value.likely)
        near = {
            "exact": float(number),
            "single": float(np.float32(number)),
            "next": math.nextafter(number, self.random.choice([-math.inf, math.inf])),
        }
        return Value(f"({near[self.pick(exact=6, single=1, next=1)]!r})", [number], True)

    def value(self, columns, depth, constant):
        """If `constant`, it is the same in every row, though it may be made of columns."""
        fitting = [one for one in columns if one.constant or not constant]
        kind = self.pick(leaf=1, arithmetic=5, case=1, clip=1, function=1) if depth > 0 else "leaf"
        if kind == "leaf":
            if fitting and self.random.random() < 0.9:
                return self.column(fitting)
            return self.disguised(columns) if self.pick(disguised=1, plain=1) == "disguised" else self.literal()
        a = self.value(columns, depth - 1, constant)
        b = self.literal() if self.pick(literal=3, nested=1) == "literal" else self.value(columns, depth - 1, constant)
        if kind == "arithmetic":
            signs = self.random.sample(list(ARITHMETIC), 3)
            sign = max(signs, key=lambda sign: _rounds(ARITHMETIC[sign], a.likely[0], b.likely[0]))
            text, likely = f"({a.text} {sign} {b.text})", [ARITHMETIC[sign](p, q) for p in a.likely for q in b.likely]
            return Value(text, likely, a.constant and b.constant)
        if kind == "case":
            text = f"CASE WHEN {self.test(columns, depth - 1, constant)} THEN {a.text} ELSE {b.text} END"
            return Value(text, a.likely + b.likely, constant)
        if kind == "clip":  # ends in the wrong order are an error once both are known as constants
            low, high = self.random.sample([self.value(columns, 0, True), self.literal()], 2)
            return Value(f"clip({a.text}, {low.text}, {high.text})", a.likely + low.likely + high.likely, a.constant)
        form = self.random.choice(["least({}, {})", "greatest({}, {})", "coalesce({}, {})", "nullif({}, {})"])
        return Value(form.format(a.text, b.text), a.likely + b.likely, a.constant and b.constant)

    def test(self, columns, depth, constant=False):
        kind = self.pick(at_edge=4, switched=3, logic=1, member=1) if depth > 0 and not constant else "at_edge"
        if kind == "logic":
            form = self.random.choice(["({} AND {})", "({} OR {})", "({} AND NOT {})"])
            return form.format(self.test(columns, depth - 1), self.test(columns, depth - 1))
        sign = self.random.choice(["=", "<>", "<", "<=", ">", ">="])
        if kind == "switched":  # the limit is itself worked out from constants
            column = self.random.choice(columns[:3])  # of the table's own
            limits = self.random.sample([self.edge(column).text, EXTREME // 2, -EXTREME // 2], 2)
            return "{} {} CASE WHEN {} THEN {} ELSE {} END".format(
                column.text, sign, self.test(columns, 1, True), *limits
            )
        constant |= columns[-1].constant and self.pick(of_constants=1, of_rows=1) == "of_constants"
        value = self.value(columns, min(depth, 1), constant)
        if kind == "member":
            return f"{value.text} IN ({self.edge(value).text}, {self.edge(value).text})"
        return f"{value.text} {sign} {self.edge(value).text}"

    def plan(self):
        """One in four is a bare join, in which nothing but the public side decides how many rows a person adds."""
        if self.random.random() < 1 / 4:
            table = self.joined(self.table("t", 0), "t")
        else:
            table = self.table("t", self.random.randint(1, 3))
        return self.trapped(table) if ".join(" in table.text and self.random.random() < 0.6 else table.text

    def table(self, name, steps):
        columns = [Value("k", list(map(Decimal, KEYS))), Value("x", self.numbers), Value("f", self.numbers)]
        table = Table(f"db[{name!r}].select('k', 'x', 'f')", columns)
        for _ in range(steps):
            kind = self.pick(filtered=3, computed=3, stacked=2, joined=3 * (name == "t"), reshaped=1)
            table = getattr(self, kind)(table, name)
        return table

    def filtered(self, table, _):
        test = self.test(table.columns, self.random.choice([0, 0, 1, 2] if not table.columns[-1].constant else [1, 2]))
        return table._replace(text=f"{table.text}.where({test!r})")

    def trapped(self, table):
        """With a filter that keeps every row, and is an error once a rewrite puts a constant in a column's place."""
        columns = {next(self.names): form.format(column="k", constant=0) for form in DISGUISES}
        named = ", ".join(f"{name}=expr({text!r})" for name, text in columns.items())
        traps = " AND ".join(f"clip(k, 1, {name}) IS NOT NULL" for name in columns)
        return f"{table.text}.with_columns({named}).where({traps!r})"

    def computed(self, table, source):
        match self.pick(hidden=3, shown=1, varying=1):
            case "hidden":
                value = self.disguised(table.columns)
            case kind:
                value = self.value(table.columns, 1, kind == "shown")
        name = next(self.names)
        text = f"{table.text}.with_columns({name}=expr({value.text!r}))"
        table = Table(text, [*table.columns, value._replace(text=name)])
        return self.filtered(table, source) if self.random.random() < 0.7 else table

    def stacked(self, table, source):
        """On itself with its columns exchanged, so that one column has values of two widths or types."""
        key, *others = (one.text for one in table.columns)
        swapped = ", ".join(f"{a}={b!r}" for a, b in zip(others, [others[1], others[0], *others[2:]], strict=True))
        how = self.pick(concat=6, union=1, intersect=1, except_=1)
        table = table._replace(text=f"{table.text}.{how}({table.text}.select({key!r}, {swapped}))")
        return self.filtered(table, source) if self.random.random() < 0.8 else table

    def joined(self, table, _):
        name = "p" if self.pick(public=5, private=1) == "public" else "t"
        other = self.table(name, self.random.randint(1, 2) if name == "p" else 0)
        names = {next(self.names): one for one in other.columns[1:]}
        renamed = ", ".join(f"{new}={one.text!r}" for new, one in names.items())
        how = self.pick(inner=4, left=2, semi=1, anti=1)
        caps = ", max_matches=2" * (name == "t" and not self.has_unit)
        text = f"{table.text}.join({other.text}.select('k', {renamed}), on='k', how={how!r}{caps})"
        gained = [one._replace(text=new) for new, one in names.items() if how in ("inner", "left")]
        return Table(text, table.columns + gained)

    def reshaped(self, table, source):
        names = ", ".join(repr(one.text) for one in table.columns)
        steps = [".distinct()", f".group_by({names}).aggregate({next(self.names)}=agg.count()).select({names})"]
        if source == "t":
            steps.append(f".partition('k', keys={KEYS})[{self.random.choice(KEYS)}]")
        if source == "p" or not self.has_unit:
            steps.append(f".take(9, order_by={self.column(table.columns).text!r})")
        return table._replace(text=table.text + self.random.choice(steps))
