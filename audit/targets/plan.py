"""Requests as the server's worker gets them. The first line names the kind of person and the operation."""

import json
from contextlib import suppress
from inspect import signature

from audit.targets.common import NUMBERS, opened, paying
from audit.targets.sql import options_for, queries
from pinqpy import Database, PinqError, agg, col
from pinqpy.api.codec import METHODS, Codec, RequestCodec
from pinqpy.curator.local import LocalCurator
from pinqpy.curator.protocol import Curator
from pinqpy.learn import DecisionTree
from pinqpy.plan.queries import check_cells
from pinqpy.publish import release_histogram
from pinqpy.server.messages import ARROW, JSON, MAX_CELLS, Request
from pinqpy.server.operations import Operations
from pinqpy.validity import ReusableHoldout

OPERATIONS = ("sql", "explain", "schema", "budget", "history", *(f"gate/{method}" for method in METHODS))


class Plan:
    VALUES = (
        *NUMBERS, None, True, "", "x", "\0person", "\ud800", [], [[]], {"float": "nan"}, {"float": "inf"},
        {"fraction": [-1, 3]}, {"decimal": "NaN"}, {"date": "0001-01-01"}, {"bytes": "ff"}, {"interval": [1, 0, 0]},
        {"timedelta": 1}, {"array": [{"type": "integer"}, []]}, {"array": [{"type": "text"}, ["a", "a", None]]},
    )  # fmt: skip

    def __init__(self, folder):
        self._databases = opened(False), opened(True)
        self._codecs = [(RequestCodec(database._curator.tables()), Codec()) for database in self._databases]

    def seeds(self):
        found = []
        for people in False, True:
            use(Database._of(_Tap(self._databases[people]._curator, people, found)), people)
            found += [f"{people:d} {operation}\n{{}}".encode() for operation in ("schema", "budget", "history")]
            for text, operation in zip(queries()[:6], ["sql", "sql as Arrow", "explain"] * 2, strict=True):
                found.append(
                    f"{people:d} {operation}\n{json.dumps({'sql': text} | options_for(text, people))}".encode()
                )
        return list(dict.fromkeys(found))

    def mutate(self, data, other, random):
        (head, _, body), theirs = data.partition(b"\n"), json.loads(other.partition(b"\n")[2])
        try:
            own = json.loads(body)
        except (ValueError, RecursionError):
            return other
        if not (places := list(_places(own))):
            return other
        if random.random() < 0.5:
            try:
                return head + b"\n" + json.dumps(_graft(own, theirs, random)).encode()
            except (AttributeError, LookupError, TypeError, ValueError):  # one of them is no list of objects
                return other
        holder, key = random.choice(places)
        donors = [(name, source[name]) for source, name in (*places, *_places(theirs))]
        alike = [value for name, value in donors if name == key and type(value) is type(holder[key])]
        value = json.loads(json.dumps(random.choice(random.choice([alike, alike, self.VALUES]))))
        if isinstance(holder, list) and random.random() < 0.3:
            holder[key : key + 1] = random.choice([[], [holder[key], value]])
        else:
            holder[key] = value
        return head + b"\n" + json.dumps(own).encode()

    def run(self, data):
        head, _, body = data.partition(b"\n")
        people, (operation, _, arrow) = head[:1] == b"1", head[2:].decode("latin-1").partition(" ")
        request = Request(operation if operation in OPERATIONS else "gate/answer", body, ARROW if arrow else JSON)
        with paying(self._databases[people]) as curator:
            reply = Operations(_Limited(**vars(curator)), *self._codecs[people]).run(request)
            return self._codecs[people][1].loads(reply.body) if "/" in request.operation else reply


class _Limited(LocalCurator):
    """Refuses large answers, as a server does."""

    def prepare(self, *arguments):
        ready = super().prepare(*arguments)
        check_cells(ready.cells, MAX_CELLS)
        return ready


def _graft(own, theirs, random):
    """Put the other request's objects in front, and point a reference at an earlier object from the same module."""
    for holder, key in _references(own):
        holder[key] += len(theirs["objects"])
    objects = own["objects"] = theirs["objects"] + own["objects"]
    holder, key = random.choice(_references([objects[len(theirs["objects"]) :], own["value"]]))
    modules = [name.rpartition(".")[0] or "plan.tables" for name, _ in objects[: holder[key] + 1]]
    holder[key] = random.choice([place for place, module in enumerate(modules) if module == modules[-1]])
    return _pruned(own)


def _pruned(request):
    """Without the objects that nothing refers to."""
    objects, used = request["objects"], {holder[key] for holder, key in _references(request["value"])}
    for place in reversed(range(len(objects))):
        used.update(holder[key] for holder, key in _references(objects[place]) if place in used)
    request["objects"] = [objects[place] for place in sorted(used)]
    for holder, key in _references(request):
        holder[key] = sorted(used).index(holder[key])
    return request


def _references(value):
    return [(holder, key) for holder, key in _places(value) if key == "object"]


def _places(value):
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


class _Tap:
    """A curator that notes each call as `connect` would send it."""

    def __init__(self, curator, people, found):
        self._curator, self._people, self._found = curator, people, found

    def __getattr__(self, method):
        def call(*args):
            _, *arguments = signature(getattr(Curator, method)).bind(self, *args).arguments.items()
            body = RequestCodec(self._curator.tables()).dumps(dict(arguments))
            self._found.append(f"{self._people:d} gate/{method}\n".encode() + body)
            return getattr(self._curator, method)(*args)

        return call


def use(database, people):
    """Makes a request of every kind."""
    t, cost = database["t"], {"rho": 100}
    for text in queries():
        with suppress(PinqError):  # some are for the other kind of person
            database.sql(text, **options_for(text, people))
    part = t.select_many("items", max_rows=2).allocate(rho=1000).partition("k", max_parts=2 if people else None)[1]
    part.group_by("k").noisy_top(1, agg.average("x"), **cost)
    part.budget.history(), part.budget.guarantee(delta=0.9), part.budget.remaining, part.stability
    t.group_by("k", "s", keys=[(0, "a"), (None, "")]).explain(n=agg.sum("n"), q=agg.median("x"), **cost)
    t.group_by("k").noisy_quantiles("n", [0.1, 0.9], (0, 9), **cost)
    t.noisy_select([0, 1], lambda k: col("k") == k, **cost)
    t.noisy_above_threshold([0, 1], lambda k: col("k") == k, 2, **cost)
    t.noisy_bounds("x", **cost)
    t.noisy_count(within=3, max_rows=2 if people else None)
    DecisionTree(max_depth=2, **cost).fit(t, "b")
    ReusableHoldout(t.with_columns(w="x"), database["labels"], overfits=1000, **cost).average("w", (0, 5))
    for method in "tree", "filter", "sample", "partition":
        release_histogram(t, {"x": [0, 1, 5, 10], "n": range(8), "k": None}, method=method, **cost)
