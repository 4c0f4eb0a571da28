"""A saved tree is the same tree, and a damaged file is a clear error."""

import json
from fractions import Fraction

import numpy as np
import pytest

from harness.replay import replay
from pinqpy import DataError, PrivateTable
from pinqpy.learn import DecisionTree

ROWS = {"x": [0, 1, 2, 3] * 50, "k": ["a", "é"] * 100, "y": [False, False, True, True] * 50}


@pytest.fixture
def saved(tmp_path, seeded):
    table = PrivateTable(ROWS, epsilon=1, bounds={"x": (0, 3)}, keys={"k": ["a", "é"]})
    tree = DecisionTree(Fraction(1, 2), max_depth=np.int64(2)).fit(table, "y")
    tree.save(path := tmp_path / "tree.json")
    return tree, path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_loaded_tree_predicts_alike_however_an_editor_saved_it(saved, encoding):
    tree, path = saved
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2, ensure_ascii=False), encoding, newline="\r\n")
    loaded = DecisionTree.load(path)
    assert (loaded.predict_proba(ROWS) == tree.predict_proba(ROWS)).all() and loaded.get_params() == tree.get_params()


def test_with_the_same_noisy_values_other_rows_give_the_same_file(tmp_path, seeded):
    def file_of(table):
        (tmp_path / "tree.json").unlink(missing_ok=True)
        DecisionTree(1).fit(table, "y").save(tmp_path / "tree.json")
        return (tmp_path / "tree.json").read_text()

    tables = (PrivateTable(rows, epsilon=1, bounds={"x": (0, 3)}) for rows in (ROWS, {"x": [9], "y": [True]}))
    assert '"version": 1' in replay(file_of, *tables)[0]  # which compares the two


def parts(value):
    """Each container in `value`, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from parts(value[key])


def test_any_damage_gives_an_error_or_a_tree_that_works(saved):
    _, path = saved
    content, refused = json.loads(path.read_text()), 0
    for container, key in list(parts(content)):
        sound = container[key]
        for container[key] in None, -1, 10**400, float("nan"), "x", [], [[1]], {"a": 1}:
            path.write_text(json.dumps(content))
            try:
                tree = DecisionTree.load(path)
                assert np.isfinite(tree.predict_proba(ROWS)).all() and str(tree)
            except DataError:
                refused += 1
        container[key] = sound
    assert refused > 250


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda text: text[:-9], "is damaged"),
        (lambda text: "[" * 100_000, "is damaged"),
        (lambda text: "[]", "not a saved tree"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "has format version 2"),
        (lambda text: text.replace('"noise"', '"nose"'), "it lacks 'noise'"),
        (lambda text: text.replace('"splits": [', '"splits": [0, '), "number of splits"),
        (lambda text: text.replace("[1, 2, 3]", "[1, 3, 2]"), "rising order"),
    ],
)
def test_damage_is_named(saved, change, message):
    _, path = saved
    path.write_text(change(path.read_text()))
    with pytest.raises(DataError, match=message):
        DecisionTree.load(path)


def test_saving_replaces_nothing(saved):
    tree, path = saved
    path.write_text("paid for")
    with pytest.raises(DataError, match="exists"):
        tree.save(path)
    assert path.read_text() == "paid for"


def test_a_missing_folder_is_named(saved, tmp_path):
    for action in saved[0].save, DecisionTree.load:
        with pytest.raises(DataError, match="No such file"):
            action(tmp_path / "absent/tree.json")
