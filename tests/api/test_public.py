"""Data is public only where its owner says so."""

import pyarrow as pa
import pytest

from pinqpy import DataError, PrivateTable, QueryError, public
from pinqpy.validity import ReusableHoldout

DATA = {"k": [1, 2, 2]}
USES = {
    **{name: getattr(PrivateTable, name) for name in ("join", "concat", "union", "intersect", "except_")},
    "holdout": lambda table, data: ReusableHoldout(table, data, epsilon=1),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_bare_frame_is_refused_and_a_public_one_is_taken(use):
    table = PrivateTable(DATA, epsilon=1)
    for bare in DATA, pa.table(DATA), "names.csv":
        with pytest.raises(QueryError, match=r"pass pinqpy\.public\(data\)"):
            use(table, bare)
    assert list(table._curator.tables()) == ["t"] and table.budget.history() == []
    use(table, public(DATA))


def test_a_release_is_public_already(noise_off):
    table = PrivateTable(DATA, epsilon=2, keys={"k": [1, 2]})
    counts = table.group_by("k").noisy_count(epsilon=1)
    assert table.join(counts, "k").where("count > 1").noisy_count(epsilon=1) == 2


def test_keys_may_be_called_public(noise_off):
    groups = PrivateTable(DATA, epsilon=1).group_by("k", keys=public(pa.table({"k": [2]})))
    assert pa.table(groups.noisy_count(epsilon=1)).to_pylist() == [{"k": 2, "count": 2}]


def test_a_private_table_cannot_be_called_public():
    with pytest.raises(DataError, match="cannot be read"):
        public(PrivateTable(DATA, epsilon=1))
