from datetime import date, datetime, time, timedelta
from itertools import combinations
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from benchmarks import synthetic_scores as benchmark
from pinqpy import DataError, PrivateTable, QueryError, col
from pinqpy.cli.main import run
from pinqpy.publish import Synthesizer, release_histogram, synthesize
from pinqpy.publish.synthesis.network import Inference, Structure
from pinqpy.waiting import Ticker

pytestmark = pytest.mark.usefixtures("seeded")


def share(mask):
    return pc.mean(pc.fill_null(mask, False).cast("int8")).as_py()


@pytest.fixture(scope="module")
def mixed():
    random, size = np.random.default_rng(0), 8_000
    rich = random.random(size) < 0.3
    return pa.table({
        "rich": rich,
        "town": pa.array(np.where(rich, "Hill", random.choice(["Dale", "Port"], size)), mask=random.random(size) < 0.2),
        "gain": np.where(rich, random.uniform(1_000, 9_000, size), 0.0),
        "year": random.integers(1990, 2020, size),
        "day": pa.array(np.datetime64("2024-01-01") + (random.integers(0, 90, size) + 200 * rich).astype("m8[D]")),
    })  # fmt: skip


def test_inference_gives_the_marginals_of_the_joint_law_and_rows_follow_it():
    random, sizes, subsets = np.random.default_rng(0), (2, 3, 4, 2, 3), [(0, 1), (1, 2), (2, 3), (0, 3), (1,), (4,)]
    potentials = {subset: random.normal(size=[sizes[i] for i in subset]) for subset in subsets}
    joint = np.einsum(*(part for own in subsets for part in (np.exp(potentials[own]), own)), range(5))
    joint /= joint.sum()
    network, marginals = Inference(Structure.of(sizes, subsets), subsets).run(potentials)
    for subset in subsets:
        assert marginals[subset] == pytest.approx(np.einsum(joint, range(5), subset))
    drawn = np.bincount(np.ravel_multi_index(network.draw(20_000, random), sizes), minlength=joint.size)
    assert np.abs(drawn - 20_000 * joint.ravel()).max() < 12  # independent rows would stray by 50


@pytest.mark.parametrize("sizes", [(10,) * 30, (40,) * 6, (2,) * 70], ids=len)
def test_drawing_invents_no_relation_between_independent_columns(sizes):
    subsets, size = [(column,) for column in range(len(sizes))], sizes[0]
    network, _ = Inference(Structure.of(sizes, []), subsets).run({own: np.zeros(size) for own in subsets})
    expected = 20_000 / size**2
    for first, second in combinations(network.draw(20_000, np.random.default_rng(0)), 2):
        counts = np.bincount(first * size + second, minlength=size**2)
        assert ((counts - expected) ** 2 / expected).sum() < size**2 + 10 * size  # as independent rows would


@pytest.mark.parametrize("spending", [{"rho": 0.2}, {"epsilon": 3, "delta": 1e-6}, {"epsilon": 10**6}])
def test_a_table_with_nothing_declared_comes_back_in_its_own_types_and_shape(mixed, spending):
    table = PrivateTable(mixed, **{"delta": 1e-6} | spending)
    model = synthesize(table, **spending)
    rows = model.sample(seed=1)
    assert rows.schema == mixed.schema and abs(len(rows) - len(mixed)) < 100 and model.reason is None
    assert [name for name in model.columns if rows[name].null_count] == ["town"]
    assert share(rows["town"].is_null()) == pytest.approx(0.2, abs=0.02)
    assert share(pc.equal(rows["gain"], 0)) == pytest.approx(0.7, abs=0.02)
    assert pc.mean(rows["gain"]).as_py() == pytest.approx(1_500, rel=0.1)
    assert share(pc.is_in(rows["year"], pa.array(range(1990, 2020)))) > 0.97
    assert share(pc.equal(rows["rich"], pc.greater(rows["gain"], 0))) > 0.95
    assert share(pc.equal(rows["rich"], pc.greater(rows["day"], date(2024, 6, 1)))) > 0.95
    assert rows == model.sample(seed=1) != model.sample() and model.sample(0).schema == mixed.schema


def test_a_pure_epsilon_serves_where_keys_are_public_and_is_refused_for_free_where_not(mixed):
    table = PrivateTable(mixed, epsilon=3)
    with pytest.raises(QueryError, match="no public keys for 'town'"):
        synthesize(table, epsilon=3)
    model = synthesize(table, {"rich": None, "town": ["Hill", "Dale"]}, epsilon=3)
    assert "'town' has a value that is not among its keys" in model.quality().warning
    assert share(pc.equal(model.sample()["town"], "Hill")) == pytest.approx(0.24, abs=0.02)


@pytest.mark.parametrize(
    "values, bounds",
    [
        ([datetime(2024, 5, 1) + timedelta(minutes=i) for i in range(999)], None),
        ([time(9, i) for i in range(60)], None),
        ([timedelta(seconds=i) for i in range(60)], None),
        (pa.array([0.1, 0.5, 0.5, 0.7], pa.float32()), (0.1, 0.7)),
        ([-3.5, -3.25, None], (-9, 0)),
        ([7], (7, 7)),
        ([-(2**63), 2**63 - 1], None),
        ([b"a", b"b"], None),
    ],
)
def test_each_type_keeps_its_range(values, bounds):
    column = pa.array(values).take(np.arange(4_000) % len(values))
    table = PrivateTable({"x": column}, rho=1, delta=1e-6, bounds={"x": bounds} if bounds else {})
    made = synthesize(table, rho=1).sample()["x"]
    assert made.type == column.type and made.null_count == pytest.approx(column.null_count, rel=0.05)
    real, made = column.drop_null().sort().to_pylist(), made.drop_null().sort().to_pylist()
    if isinstance(real[0], int) and real[0] < 0:
        assert made[len(made) // 4] < -(10**18) and made[-len(made) // 4] > 10**18
    else:
        assert real[0] <= made[len(made) // 4] <= real[len(real) // 2] <= made[-len(made) // 4]
        assert made[len(made) // 4] <= real[-1]


def test_whole_floats_and_midnights_stay_so_and_others_do_not():
    steps = np.arange(4_000) % 400
    days = (np.datetime64("2024-01-01") + steps.astype("m8[D]")).astype("M8[us]")
    later = days + (steps * 999).astype("m8[us]")
    data = {"count": steps - 9.0, "gain": np.where(steps < 40, steps / 7, 0), "day": days, "at": later}
    rows = synthesize(PrivateTable(data, rho=1), rho=1).sample(seed=0).to_pydict()
    assert len(set(rows["count"])) > 350 and all(count.is_integer() for count in rows["count"])
    assert len(set(rows["day"])) > 350 and {day.time() for day in rows["day"]} == {time(0)}
    assert len(set(rows["gain"])) > 40 and len({at.time() for at in rows["at"]}) > 999


def test_the_census_keeps_its_marginals_and_the_bounds_hold(adult):
    binned = benchmark.adult()
    model = synthesize(PrivateTable(adult, rho=0.015), binned.edges | binned.keys, rho=0.015)
    real, made = map(binned.codes, (adult, model.sample(seed=0)))
    assert benchmark.error(real, made, 3) < 0.13 and model.quality().warning is None
    for single in model.quality().to_arrow().to_pylist()[: len(real)]:
        at = [model.columns.index(*single["columns"])]
        assert benchmark.error(real[at], made[at], 1) / 2 < single["bound"] < 0.1


def test_named_marginals_are_measured_and_impossible_rows_never_drawn(mixed):
    impossible = [{"rich": False, "gain": (1, None)}, {"town": ["Dale", None], "year": (None, 2003)}, {"year": 2010}]
    table = PrivateTable(mixed, rho=1, keys={"town": ["Hill", "Dale", "Port"]}, bounds={"year": (1900, 2100)})
    model = synthesize(table, marginals=[["day", "year"]], impossible=impossible, rho=0.02)
    assert ["year", "day"] in model.quality().to_arrow()["columns"].to_pylist()
    for row in (rows := model.sample(5_000).to_pylist()):
        assert (row["rich"] or row["gain"] < 1) and row["year"] != 2010
        assert row["town"] not in ("Dale", None) or row["year"] >= 2003
    assert any(row["town"] == "Port" and row["year"] < 2003 for row in rows)


def test_combinations_that_only_the_rows_show_to_be_wrong_come_with_a_warning(mixed):
    table = PrivateTable(mixed, rho=1, delta=1e-6)
    assert "no row that can occur" in synthesize(table, "year", impossible=[{"year": (0, 10**4)}], rho=0.1).reason
    misspelt = synthesize(table, ["town", "rich"], impossible=[{"town": "Dael", "rich": True}], rho=0.1)
    assert "'Dael', which is no key of 'town'" in misspelt.quality().warning and "Dale" in misspelt.reason
    assert synthesize(table, ["town", "rich"], impossible=[{"town": "Dale", "rich": True}], rho=0.1).reason is None


@pytest.mark.parametrize("spending", [{"rho": 0.02}, {"epsilon": 2}])
def test_codes_and_prices_stay_exact_with_nothing_declared(spending):
    random, size = np.random.default_rng(0), 30_000
    columns = {
        "zip": random.choice([2139, 10001, 10003, 60601, 94105], size),
        "product": random.choice([40_170_725, 40_170_731, 87_654_321], size),
        "price": random.choice([0.99, 4.99, 129.5], size),
        "rate": random.choice(np.float32([0.07, 0.19]), size),
    }
    model = synthesize(PrivateTable(columns, **spending), **spending)
    rows = model.sample(seed=0)
    assert all(set(rows[name].to_numpy()) == set(own) for name, own in columns.items())
    assert "5 of 'zip', 3 of 'product'" in repr(model)


def test_a_popular_value_stays_exact_among_others_that_keep_their_decimals():
    random = np.random.default_rng(0)
    paid = np.where(random.random(30_000) < 0.1, 19.99, random.lognormal(3, 1, 30_000).round(2))
    made = synthesize(PrivateTable({"paid": paid}, rho=0.001), rho=0.001).sample(seed=0)["paid"].to_numpy()
    assert (made == 19.99).mean() == pytest.approx(0.1, abs=0.01)
    assert (made == made.round(2)).all() and len(set(made)) > 5_000


def test_values_in_a_narrow_range_far_from_zero_stay_in_it():
    random, size = np.random.default_rng(0), 30_000
    columns = {
        "at": (1_700_000_000 + random.integers(3_600, size=size)).astype("M8[s]"),
        "day": 20_240_000 + 100 * random.integers(1, 13, size) + random.integers(1, 29, size),
    }
    rows = synthesize(PrivateTable(columns, rho=0.002), rho=0.002).sample(seed=0)
    for name, real in columns.items():
        made = rows[name].to_numpy()
        assert np.mean((real.min() <= made) & (made <= real.max())) > 0.9


def test_the_first_and_last_dates_stay_exact():
    days = [date.min, date(2020, 1, 1), date.max]
    model = synthesize(PrivateTable({"until": days * 2_000}, rho=1), rho=1)
    assert set(model.sample(seed=0)["until"].to_pylist()) == set(days)


def test_a_thin_tail_that_holds_half_of_the_mean_is_kept(adult):
    """At the cost that a column gets when the whole census has ε = 1."""
    table = PrivateTable(adult.select(["capital_gain"]), rho=1)
    gains = [synthesize(table, rho=0.0009).sample(seed=0)["capital_gain"].to_numpy() for _ in range(40)]
    assert sum(own.max() > 50_000 for own in gains) >= 33 and min(own.min() for own in gains) == 0
    assert np.median([own.mean() for own in gains]) == pytest.approx(1_078, rel=0.1)


def test_rows_come_back_in_the_widths_units_and_zones_of_the_source(tmp_path):
    steps = np.arange(4_000)
    moments = pa.array(1_711_800_000 + 60 * steps, pa.timestamp("s"))  # across a change of the clocks
    data = pa.table({
        "byte": steps.astype(np.uint8), "small": (steps % 3 * 127 - 127).astype(np.int8),
        "wide": steps.astype(np.uint32), "local": moments.cast(pa.timestamp("ns", "Europe/Paris")), "second": moments,
        "clock": pa.array(steps.astype(np.int32), pa.time32("s")), "wait": pa.array(steps, pa.duration("ms")),
    })  # fmt: skip
    table = PrivateTable(data, rho=9)
    synthesize(table.where("byte >= 0"), rho=1).save(tmp_path / "model")
    rows = Synthesizer.load(tmp_path / "model").sample(seed=0)
    assert rows.schema == data.schema and pc.max(rows["byte"]).as_py() == 255
    assert abs(pc.mean(rows["local"].cast("int64")).as_py() / 1e9 - 1_711_920_000) < 1_800
    assert synthesize(table, {"byte": [0, 200, 999]}, rho=1).sample()["byte"].type == pa.uint8()
    assert pc.max(synthesize(table.select(byte=col("byte") + col("wide")), rho=1).sample()["byte"]).as_py() > 4_000


def test_a_long_fit_shows_how_far_it_has_come(mixed, monkeypatch):
    shown = []
    monkeypatch.setattr("pinqpy.waiting._is_watched", lambda _: True)
    monkeypatch.setattr(Ticker, "step", property(lambda _: "", lambda _, new: shown.append(new)), raising=False)
    synthesize(PrivateTable(mixed, rho=1), ["rich", "year"], rho=1)
    assert shown[-3:] == ["each column's bins", "marginal 1 of 1", "the last fit"]


def test_a_target_gets_more_of_the_marginals():
    random = np.random.default_rng(0)
    hidden = random.random(5_000) < 0.5
    table = PrivateTable({name: hidden ^ (random.random(5_000) < 0.2) for name in "abcdefgh"}, rho=1)
    measured = synthesize(table, target="h", rho=0.01).quality().to_arrow()["columns"].to_pylist()
    assert sum("h" in columns and len(columns) > 1 for columns in measured) >= 6


def test_a_person_counts_for_max_rows_at_most_and_is_not_drawn():
    data = {"u": [0] * 5_000 + [*range(1, 1_001)] * 2, "x": [True] * 5_000 + [False] * 2_000, "y": [True] * 7_000}
    table = PrivateTable(data, rho=2, unit="u")
    for model in synthesize(table, rho=1, max_rows=2), synthesize(table, rho=1):
        assert model.columns == ["x", "y"] and "Rows stand for rows" in repr(model) and "interval" not in repr(model)
        assert abs(model.rows - 2_000) < 100 and share(model.sample()["x"]) < 0.02


@pytest.mark.parametrize("cost", [{"epsilon": 1}, {"rho": 0.02}])
def test_the_number_of_rows_makes_up_for_a_max_rows_that_was_found(cost):
    who = np.repeat(np.arange(4_000), np.random.default_rng(0).geometric(0.2, 4_000))
    table = PrivateTable({"u": who, **dict.fromkeys("abcdef", who % 2 == 0)}, **cost, unit="u")
    model = synthesize(table, **cost)
    assert np.minimum(np.bincount(who), model.max_rows).sum() < 0.9 * len(who)
    assert model.rows == pytest.approx(len(who), rel=0.09) and len(model.sample()) == model.rows
    assert f"Chose max_rows = {model.max_rows}, which took about" in repr(model)


@pytest.mark.parametrize("size", [0, 30])
def test_too_few_rows_come_with_a_warning(mixed, size):
    model = synthesize(PrivateTable(mixed[:size], epsilon=1, delta=1e-6), epsilon=0.1)
    assert "too few rows" in model.quality().warning and "No value of 'town'" in repr(model)
    assert model.sample(10).schema == mixed.schema


@pytest.mark.parametrize(
    "options, message",
    [
        ({"bins": ["yaer"]}, "year"),
        ({"bins": []}, "number of columns"),
        ({"bins": 3}, "list of columns"),
        ({"bins": {"year": range(10**6)}}, "number of bins"),
        ({"marginals": ["year", "day"]}, "list of lists"),
        ({"marginals": list(combinations(["rich", "town", "gain", "year", "day"], 2))}, "may need a model"),
        ({"target": "ritch"}, "rich"),
        ({"impossible": {"rich": True}}, "list of dicts"),
        ({"impossible": [{"year": (5, 3)}]}, "must rise"),
        ({"impossible": [{"year": range(5, 3)}]}, "must rise"),
        ({"bins": {"town": ["Dale", "Hill"]}, "impossible": [{"town": "Dael"}]}, "no key of 'town'.*Dale"),
        ({"impossible": [{"rich": [True, False]}]}, "no row that can occur"),
        ({"impossible": [{"rich": True}, {"rich": False, "year": (None, 5)}, {"year": (5, None)}]}, "no row that"),
        ({"impossible": [{"year": list(range(5_000))}]}, "number of values of 'year'"),
        ({"max_rows": 2}, "with a unit"),
    ],
)
def test_a_bad_request_costs_nothing(mixed, options, message):
    table = PrivateTable(mixed, rho=1, delta=1e-6)
    with pytest.raises(QueryError, match=message):
        synthesize(table, rho=1, **options)
    assert not table.budget.history()


def test_a_saved_model_gives_the_same_rows_and_a_damaged_one_is_refused(mixed, tmp_path):
    model = synthesize(PrivateTable(mixed, rho=1, delta=1e-6), rho=0.01)
    model.save(path := tmp_path / "model")
    loaded = Synthesizer.load(path)
    assert loaded.sample(seed=3) == model.sample(seed=3) and repr(loaded.quality()) == repr(model.quality())
    with pytest.raises(DataError, match="exists"):
        model.save(path)
    changes = [(b'"version": 1', b'"version": 2', "Upgrade"), (b'"ordered": true', b'"ordered": false', "damaged")]
    for old, new, message in changes:
        with ZipFile(path) as whole, ZipFile(tmp_path / message, "w") as changed:
            for name in whole.namelist():
                changed.writestr(name, whole.read(name).replace(old, new))
        with pytest.raises(DataError, match=message):
            Synthesizer.load(tmp_path / message)


def test_names_stay_text_in_the_page_and_the_chart():
    name = "<script>$\\x$"
    quality = synthesize(PrivateTable({name: [True] * 5, "b": [False] * 5}, epsilon=1), epsilon=1).quality()
    assert "<script" not in quality.to_html() and "&lt;script&gt;" in quality.to_html()
    assert quality.plot()._repr_png_().startswith(b"\x89PNG")


def test_one_command_writes_rows_a_model_and_a_page(mixed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pq.write_table(mixed, "people.parquet")
    assert run(["init", "people.parquet", "--epsilon", "4", "--delta", "1e-6"]) == 0
    command = ["synthesize", "people.toml", "-e", "2", "-o", "rows.parquet", "--impossible", "rich=true,year=..2000"]
    assert run([*command, "--marginal", "town,year", "--rows", "500"]) == 0
    rows = pq.read_table("rows.parquet")
    assert len(rows) == 500 and rows.schema == mixed.schema == Synthesizer.load("rows.synthesizer").sample(1).schema
    assert pc.min(rows.filter(rows["rich"])["year"]).as_py() == 2000
    assert "town × year" in (tmp_path / "rows.html").read_text("utf-8")
    assert run(command) == 1 and "exists" in capsys.readouterr().err


@pytest.mark.parametrize("method", ["auto", "partition", "filter", "sample"])
def test_a_histogram_of_many_columns_refuses_to_give_rows(adult, method):
    bins = dict(list(benchmark.adult().keys.items())[:6]) | {"age": range(17, 93, 3)}
    with pytest.raises(QueryError, match="synthesize"):
        release_histogram(PrivateTable(adult, epsilon=1), bins, method=method, epsilon=1).synthetic()


@pytest.mark.parametrize(
    ("bins", "message"),
    [({"x": [0, 1e-200]}, "all one value"), ({"x": [4e38, 5e38]}, "wider"), ({"n": [True]}, "type")],
)
def test_bins_that_a_column_cannot_hold_are_refused_at_no_cost(bins, message):
    table = PrivateTable(pa.table({"x": pa.array([0], pa.float32()), "n": pa.nulls(1)}), epsilon=1)
    with pytest.raises(QueryError, match=message):
        synthesize(table, bins, epsilon=1)
    assert not table.budget.history()
