"""What a tree learns, and how it predicts."""

import pickle
from dataclasses import replace
from datetime import date, datetime, time, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from examples import tree as census
from pinqpy import DataError, PrivateTable, QueryError, col
from pinqpy.expressions.tree import Column
from pinqpy.learn import DecisionTree
from pinqpy.learn.features import features_of
from pinqpy.learn.job import SPLITTERS
from pinqpy.mechanisms.trees.criteria import CRITERIA
from pinqpy.mechanisms.trees.features import Feature, LeafCells
from pinqpy.plan.totals import Groups, Tally, WeightedCount

KEYS = {"city": ["Ely", "Rye"], "y": ["a", "b", "c"]}


def mixed(size=600):
    """Its class follows from x and the city. Both have nulls, and values beyond what is declared."""
    random = np.random.default_rng(0)
    x = random.choice([-9, 0, 0.1, 0.2, 0.3, 0.6, 1, np.inf, np.nan], size)
    city = random.choice(["Ely", "Rye", "Hull", None], size)
    y = np.where(city == "Rye", "c", np.where(x >= 0.3, "b", "a"))
    return pa.table({"x": x, "city": city, "n": pa.array(random.integers(0, 9, size), mask=x == 1), "y": y})


def private(data, **options):
    return PrivateTable(data, epsilon=10**9, bounds={"x": (0, 1), "n": (0, 9)}, keys=KEYS, **options)


pytestmark = pytest.mark.filterwarnings("ignore:t.city has values outside")


@pytest.fixture
def fitted(noise_off):
    return DecisionTree(10**6, max_depth=3).fit(private(mixed()), "y")


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("splitter", SPLITTERS)
def test_each_method_finds_a_simple_rule(criterion, splitter, seeded):
    tree = DecisionTree(1000, criterion=criterion, splitter=splitter, max_depth=2).fit(private(mixed()), "y")
    assert tree.score(mixed()) == 1


def test_the_text_shows_the_rule(fitted):
    assert str(fitted).splitlines() == [
        "city = 'Rye'?",
        "|- yes: -> c (100% of 150)",
        "`- no: x < 0.21 or null?",
        "   |- yes: -> a (100% of 245)",
        "   `- no: -> b (100% of 205)",
    ]
    assert fitted.to_text(max_depth=1).endswith("splits further)")


def test_the_text_and_its_notes_need_only_ascii(seeded):
    text = str(DecisionTree(100).fit(private(mixed()), "y"))
    assert text.isascii() and "yes" in text and "Chose max_depth" in text


def test_the_chart_shows_the_rule_and_keeps_text_as_text(noise_off):
    table = PrivateTable({"k": ["$^$", "\x1b"], "y": [True, False]}, epsilon=10**6, keys={"k": ["$^$", "\x1b"]})
    chart = DecisionTree(10**6, max_depth=1).fit(table, "y").plot()
    assert {r"k = '\$^\$'?", "True\n100% of 1"} < {text.get_text() for text in chart.axes[0].texts}
    assert chart._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize("rows", [7, 1000])
def test_predicting_sends_rows_where_the_fit_counted_them(rows, seeded, monkeypatch):
    """The splits are all but random, and only the counts are exact."""
    monkeypatch.setattr("pinqpy.privacy.noise.Noise.add_to", lambda noise, totals: totals)
    monkeypatch.setattr("pinqpy.engine.slices.SLICE_ROWS", rows)
    data = mixed(200)
    table, kept = private(data).where(col("y") != "c"), data.filter(np.array(data["y"]) != "c")
    for _ in range(4):
        model = DecisionTree(1e-6, max_depth=5).fit(table, "y")._model
        counts = np.zeros((32, 3))
        np.add.at(counts, (model.leaves(kept) - 31, (np.array(kept["y"]) == "b") * 1), 1)
        assert (model.counts == counts).all()


def test_rows_that_were_kept_give_the_totals_of_a_fresh_pass():
    table = private(mixed())
    features, groups = features_of(table.schema, "y", None, 10), Groups((Column("y"),), (pa.array(KEYS["y"]),))
    with table._curator.catalog.engine.execution() as execution:
        for splits, leaves in ([3], [2]), ([3, 21, 12], [6, 3]), ([22], [1, 2]):
            level = LeafCells(features, pa.array(splits), pa.array(leaves), 1)
            [kept] = execution.totals(Tally(table._plan, groups, (level,)))
            fresh, _ = execution.totals(Tally(table._plan, groups, (level, WeightedCount(None, 1))))
            assert kept.any() and (kept == fresh).all()


@given(
    cuts=st.lists(st.floats(allow_nan=False), unique=True).map(sorted)
    | st.lists(st.integers(-(2**63) + 1, 2**63 - 2), unique=True, min_size=1).map(sorted)
    | st.builds(lambda a, b, n: [(a + i) * b / 10 for i in range(n)], *[st.integers(1, 99)] * 3)
)
def test_a_value_is_in_the_cell_after_the_cuts_that_it_reaches(cuts):
    cuts = np.array(cuts)
    with np.errstate(all="ignore"):
        near = (
            [cuts - 1, cuts + 1] if cuts.dtype.kind == "i" else [np.nextafter(cuts, end) for end in (-np.inf, np.inf)]
        )
    values = np.concatenate([cuts, *near])
    cells = Feature(Column("x"), pa.array(cuts), True).cells(pa.array(values))
    assert (cells == (values[:, None] >= cuts).sum(axis=1)).all()


@pytest.mark.parametrize("cuts", [[3], [-50, 1, 2, 3, 9, 10**6], [0.5, 0.6, 0.61, 7.0], [-np.inf, 4.0]])
@pytest.mark.parametrize("scale", [1, 0.01])
def test_a_long_slice_has_the_same_cells(cuts, scale):
    values, nulls = np.arange(40_000) % 999 * scale - 5, np.arange(40_000) % 7 == 0
    cells = Feature(Column("x"), pa.array(cuts), True).cells(pa.array(values, mask=nulls))
    assert (cells == np.where(nulls, len(cuts) + 1, (values[:, None] >= cuts).sum(axis=1))).all()


def test_every_form_of_data_gets_the_same_predictions(fitted, tmp_path):
    import polars

    data = mixed()
    pq.write_table(data, tmp_path / "rows.parquet")
    frame = data.to_pandas()  # whose integers become floats
    frame.replace(np.inf, 99).to_csv(tmp_path / "rows.csv", index=False)
    forms = [frame, frame.astype({"city": "category"}), polars.from_arrow(data), data.to_pydict(), data.drop("y")]
    for form in [*forms, tmp_path / "rows.parquet", str(tmp_path / "rows.csv")]:
        assert fitted.predict(form).tolist() == data["y"].to_pylist()
    assert fitted.predict({"x": [None, 1], "city": [None, None], "n": [1.5, None]}).tolist() == ["a", "b"]
    assert fitted.predict_proba(data[:0]).shape == (0, 3) and not len(fitted.predict(data[:0]))


@pytest.mark.parametrize(
    "values, ordered",
    [
        ([date(2020, 1, 1), date(2024, 1, 1)], True),
        ([datetime(2020, 1, 1), datetime(2020, 1, 2, 12)], True),
        ([time(1), time(23)], True),
        ([timedelta(0), timedelta(microseconds=5)], True),
        ([-(2**63), 2**63 - 1], True),
        ([-1e308, 1e308], True),
        ([0.0, 1e-320], True),
        ([b"\xff", b""], False),
        ([-0.0, np.inf], False),
        (["é", "1"], False),
        ([True, False], False),
        ([date(2020, 1, 1), date(2024, 1, 1)], False),
    ],
    ids=str,
)
def test_each_type_can_be_a_feature_and_a_target_and_be_saved(values, ordered, noise_off, tmp_path):
    data = {"x": values, "y": values}
    known = {"bounds": {"x": values}, "keys": {"y": values}} if ordered else {"keys": data}
    tree = DecisionTree(10**6, max_depth=1).fit(PrivateTable(data, epsilon=10**6, **known), "y")
    tree.save(tmp_path / "tree.json")
    loaded = DecisionTree.load(tmp_path / "tree.json")
    assert loaded.predict(data).tolist() == values and str(loaded) == str(tree) and loaded.score(data) == 1


def test_bins_are_cuts_that_hold_for_the_raw_values(noise_off):
    data = {"age": [5, 17, 18, 64, 65, 99], "y": [False, False, True, True, False, False]}
    table = PrivateTable(data, epsilon=10**6).with_columns(age=col("age").bin([0, 18, 65, 120]))
    assert DecisionTree(10**6, max_depth=2).fit(table, "y").score(data) == 1


def test_default_features_are_those_with_bounds_or_keys_that_name_nobody(noise_off):
    data = {"u": [1], "x": [1], "one": [1], "free": [1], "flag": [True], "list": [[1]], "none": [None], "y": [True]}
    known = {"bounds": {"u": (0, 9), "x": (0, 9), "one": (1, 1), "list": (0, 9)}, "keys": {"none": [None]}}
    tree = DecisionTree(99).fit(PrivateTable(data, epsilon=99, unit="u", **known), "y")
    assert tree.feature_names_in_ == ["x", "one", "flag", "none"] and tree.predict(data).tolist() == [True]


@pytest.mark.parametrize("epsilon", [1e-25, 1, 1e6])
@pytest.mark.parametrize("options", [{"criterion": "entropy", "splitter": "counts"}, {}], ids=str)
def test_no_rows_and_any_cost_still_give_a_tree(epsilon, options, seeded):
    tree = DecisionTree(epsilon, **options).fit(private(mixed()).where(col("n") * col("n") == 2), "y")
    shares = tree.predict_proba(mixed())
    assert (shares >= 0).all() and shares.sum(axis=1) == pytest.approx(1)


def test_too_few_rows_are_noted(noise_off):
    few, enough = (str(DecisionTree(epsilon).fit(private(mixed()), "y")) for epsilon in (0.01, 1))
    assert "Too few rows" in few and "Too few rows" not in enough and "noisy count of 600 rows" in enough


def test_counts_that_are_mere_noise_change_no_prediction(fitted):
    counts = np.zeros((8, 3))
    counts[0], counts[7] = (500, 0, 0), (-5, 25, 0)
    for noise, predicted in (10, 0), (1, 1):
        assert replace(fitted._model, counts=counts, noise=noise).shares[-1].argmax() == predicted


def test_a_leaf_without_rows_follows_its_parent(noise_off):
    table = PrivateTable({"x": [0] * 99, "y": [True] * 99}, epsilon=1, bounds={"x": (0, 9)})
    assert DecisionTree(1, max_depth=3).fit(table, "y").predict({"x": [*range(10), None]}).all()


@pytest.mark.parametrize("epsilon, least", [(0.1, 0.82), (1, 0.835)])
def test_accuracy_on_adult(epsilon, least, adult, seeded):
    keys = {name: sorted(adult[name].drop_null().unique().to_pylist()) for name in [*census.CATEGORIES, "income"]}
    people = PrivateTable(adult, epsilon=20, bounds=census.BOUNDS, keys=keys)
    test = pq.read_table(census.DATA / "adult-test.parquet")
    assert np.mean([DecisionTree(epsilon).fit(people, "income").score(test) for _ in range(20)]) >= least


def test_the_example_draws_its_chart(tmp_path, capsys, seeded):
    census.main(tmp_path / "chart.png", fits=1)
    assert "Accuracy at epsilon = 1: 8" in capsys.readouterr().out and (tmp_path / "chart.png").stat().st_size > 10_000


def test_the_habits_of_scikit_learn(fitted):
    twin = DecisionTree(**fitted.get_params()).set_params(criterion="max")
    assert repr(twin) == str(twin) == "DecisionTree(epsilon=1000000, max_depth=3, criterion='max')"
    assert not hasattr(twin, "classes_") and fitted.classes_.tolist() == ["a", "b", "c"] and fitted.get_depth() == 3
    rows = {"x": [0, 0, 0, 0], "city": ["Rye"] * 4, "n": [0] * 4}
    assert pickle.loads(pickle.dumps(fitted)).score(rows, ["c", "a", "unseen", None]) == 1 / 3
    with pytest.raises(QueryError, match="not fitted"):
        twin.predict(rows)
    with pytest.raises(QueryError, match="Did you mean 'max_depth'"):
        twin.set_params(depth=2)


@pytest.mark.parametrize(
    "params, arguments, message",
    [
        ({"epsilon": None}, ["y"], "how much privacy"),
        ({"criterion": "ginni"}, ["y"], "Did you mean 'gini'"),
        ({"splitter": None}, ["y"], "no splitter"),
        ({"max_depth": 0}, ["y"], "max_depth must be"),
        ({"max_rows": 2}, ["y"], "with a unit"),
        ({}, ["x"], "needs public classes"),
        ({}, ["cty"], "Did you mean 'city'"),
        ({}, [["a", "b"]], "a column's name"),
        ({}, ["y", ["x", "y"]], "cannot be a feature"),
        ({}, ["y", "free"], "'free' needs single values"),
        ({}, ["y", [col("x")]], "list of column names"),
        ({}, ["y", []], "number of features"),
    ],
)
def test_a_bad_fit_is_refused_and_costs_nothing(params, arguments, message):
    table = private(mixed().append_column("free", mixed()["n"]))
    with pytest.raises(QueryError, match=message):
        DecisionTree(**{"epsilon": 1, **params}).fit(table, *arguments)
    assert not table.budget.spent.epsilon


def test_other_columns_do_not_matter(fitted):
    rows = mixed().to_pandas().assign(note=["x", 2] * 300)
    assert fitted.score(rows) == fitted.score(mixed())


def test_a_path_can_start_at_home(fitted, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    fitted.save("~/tree.json")
    assert str(DecisionTree.load("~/tree.json")) == str(DecisionTree.load(tmp_path / "tree.json")) == str(fitted)


def test_labels_in_a_data_frame_are_refused(fitted):
    with pytest.raises(DataError, match="not a DataFrame"):
        fitted.score(mixed(), mixed().to_pandas()[["y"]])


def test_bad_rows_are_named(fitted):
    rows = {"x": [0], "city": ["Rye"], "n": [0]}
    for data, y, message in [
        ({"x": [0], "City": ["Rye"], "n": [0]}, ["a"], "Did you mean 'City'"),
        (rows | {"x": ["low"]}, ["a"], "'low' is not a double"),
        (rows, ["a", "b"], "one label for each"),
        (rows, ["A"], "No row has"),
        (private(mixed()), None, "cannot be read"),
    ]:
        with pytest.raises(DataError, match=message):
            fitted.score(data, y)


def test_a_fit_behind_a_server_is_the_same(fitted, serve):
    remote = serve(private(mixed())._curator).connect()["t"]
    assert str(DecisionTree(**fitted.get_params()).fit(remote, "y")) == str(fitted)
    assert remote.budget.spent.epsilon == fitted.epsilon


@pytest.mark.parametrize("known", [{"keys": {"x": [0.6, 0.7]}}, {"bounds": {"x": (0, 10)}}], ids=str)
@pytest.mark.parametrize("width", [np.float32, np.float64])
def test_floats_of_either_width_go_the_same_way(known, width, noise_off, tmp_path):
    values, keys = [0.6, 0.7], {"y": [0.6, 0.7]} | known.get("keys", {})
    table = PrivateTable(dict.fromkeys("xy", width(values)), epsilon=10**6, **known | {"keys": keys})
    DecisionTree(10**6, max_depth=1).fit(table, "y").save(tmp_path / "tree.json")
    tree = DecisionTree.load(tmp_path / "tree.json")
    assert "keys" in known or str(tree).startswith("x < 0.7")
    assert [tree.score(dict.fromkeys("xy", other(values))) for other in (np.float32, np.float64)] == [1, 1]
