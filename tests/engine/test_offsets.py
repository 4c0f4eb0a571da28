"""No slice holds more text than Arrow's offsets can count. The limit is lowered here, from 1 GiB."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from pinqpy import DataError, PrivateTable
from pinqpy.engine import codebook, offsets
from pinqpy.engine.dictionaries import variety
from pinqpy.engine.operators.ranks import ordinals
from pinqpy.engine.operators.store import contiguous
from pinqpy.engine.people import People
from pinqpy.engine.streamed.parquet import RowGroups
from pinqpy.expressions.tree import Call, Column
from pinqpy.expressions.types import conform, sources
from pinqpy.expressions.types.arrays import decoded
from pinqpy.expressions.types.kinds import MAX_TEXT
from pinqpy.plan.tables import Concat, Explode, Project, Take
from tests.engine.opened import opened, tiny_slices
from tests.engine.operators.harness import call

LIMIT, LONG = 20_000, "x" * 5000
TEXT = pa.array([LONG] * 9 + ["a", None] * 2000)


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr(offsets, "MAX_BYTES", LIMIT)


def slices_of(catalog, plan):
    with catalog.execution() as execution:
        parts = [decoded(rows.columns["s"]) for task in execution.stream(plan, ["s"]) for rows in task()]
    assert max(pc.sum(pc.binary_length(part), min_count=0).as_py() for part in parts) <= LIMIT
    return parts


@pytest.mark.parametrize(
    "stored",
    [TEXT, TEXT.cast("large_string"), TEXT.cast("string_view"), TEXT.dictionary_encode(), pc.run_end_encode(TEXT)],
)
def test_only_the_slices_with_long_values_are_short(stored):
    parts = slices_of(*opened({"s": stored}))
    assert pa.concat_arrays(parts) == TEXT
    assert len(parts) < 20


def test_columns_that_fit_alone_but_not_together():
    names = "abc"
    catalog, scan = opened({name: [LONG if row % 3 == i else None for row in range(9)] for i, name in enumerate(names)})
    mixed = Project(scan, (("s", Call("coalesce", tuple(map(Column, names)))),))
    assert sum(map(len, slices_of(catalog, mixed))) == 9


@pytest.mark.parametrize("source", ["memory", "parquet", "filtered dataset", "operator", "items"])
def test_a_long_value_leaves_room_for_the_text_that_is_made_for_the_other_rows(tmp_path, monkeypatch, source):
    monkeypatch.setattr(offsets, "MAX_BYTES", most := 2 * 4 * MAX_TEXT)  # as for the usual number of rows
    texts = ["ɐ" * 16_000, *[""] * (7 if source == "operator" else 63)]  # in upper case, half as long again
    data = pa.table({"s": [texts]} if source == "items" else {"s": texts, "x": range(len(texts))})
    pq.write_table(data, path := tmp_path / "t.parquet")
    data = {"parquet": path, "filtered dataset": ds.dataset(path).filter(ds.scalar(True))}.get(source, data)
    made = call("upper", call("case", call("eq", Column("s"), ""), "ɐ" * (MAX_TEXT // 2), Column("s")))
    with tiny_slices(4):
        catalog, scan = opened(data)
        plan = Explode(scan, "s", 64) if source == "items" else Take(scan, 8) if source == "operator" else scan
        with catalog.execution() as execution:
            stream = execution.stream(Project(plan, (("s", made),)), ["s"])
            sizes = [pc.binary_length(rows.columns["s"]).to_pylist() for task in stream for rows in task()]
    assert sum(map(len, sizes)) == len(texts)
    assert max(map(sum, sizes)) < 2 * most


@pytest.mark.parametrize("in_list", [False, True])
def test_a_union_of_a_table_with_itself_has_a_long_value_many_times(monkeypatch, in_list):
    monkeypatch.setattr("pinqpy.engine.sources.variety", lambda *_: 2**20)  # so that the text gets no dictionary
    catalog, scan = opened({"s": [[LONG[:3000]] if in_list else LONG[:3000]]})
    with catalog.execution() as execution:
        stream = execution.stream(Take(Concat((scan,) * 9), 9), ["s"])
        parts = [rows.columns["s"] for task in stream for rows in task()]
    assert sum(map(len, parts)) == 9
    assert max(part.nbytes for part in parts) <= LIMIT


@pytest.mark.parametrize("items", [pa.array(["", LONG])[1:], pa.nulls(len(LONG))])
def test_lists_are_measured_by_their_own_items_even_if_those_are_a_slice_or_have_no_bytes(monkeypatch, items):
    monkeypatch.setattr("pinqpy.engine.operators.store.MAX_BYTES", LIMIT)
    column = pa.chunked_array([pa.ListArray.from_arrays([0, len(items)], items)] * 9)
    assert max(length for _, length in offsets.fitting([(0, 9)], [column])) * len(LONG) <= LIMIT
    assert pa.types.is_large_list(contiguous(column).type)


def test_chunks_that_are_the_same_memory_are_not_joined_past_the_limit():
    catalog, _ = opened({"s": pa.chunked_array([pa.array([LONG[:3000]])] * 9)})
    assert max(chunk.nbytes for chunk in catalog.sources["t"].table["s"].chunks) <= LIMIT


def test_views_of_one_value_inside_an_extension_are_measured():
    views = pa.array([LONG[:3000]], pa.string_view())
    views = pa.Array.from_buffers(
        views.type, 9, [None, pa.py_buffer(views.buffers()[1][:16].to_pybytes() * 9), *views.buffers()[2:]]
    )
    stored = pa.ExtensionArray.from_storage(pa.json_(views.type), views)
    assert sum(map(len, slices_of(*opened({"s": stored})))) == 9


def test_a_dictionary_of_views_as_polars_has_them():
    stored = pa.DictionaryArray.from_arrays([1] * 9, pa.array(["a", LONG], pa.string_view()))
    assert sum(map(len, slices_of(*opened({"s": stored})))) == 9


def test_a_long_value_that_parquet_stores_once(tmp_path):
    pq.write_table(pa.table({"s": TEXT}), tmp_path / "t.parquet")
    assert pa.concat_arrays(slices_of(*opened(tmp_path / "t.parquet"))) == TEXT


def test_a_long_value_that_select_many_repeats():
    catalog, scan = opened({"s": [LONG], "items": [list(range(50))]})
    assert sum(map(len, slices_of(catalog, Explode(scan, "items", 50)))) == 50


def test_one_value_that_fits_in_no_slice_is_refused_at_opening():
    with pytest.raises(DataError, match="'s' has a value of over"):
        PrivateTable({"s": ["a", "x" * (LIMIT + 1)]}, epsilon=1)


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize("unit", [None, "s"])
def test_text_that_the_engine_encodes_is_never_decoded_at_length(tmp_path, monkeypatch, noise_off, unit, in_file):
    def checked(array, *arguments, **options):
        result = take(array, *arguments, **options)
        assert result.type != pa.string() or (pc.sum(pc.binary_length(result)).as_py() or 0) <= LIMIT
        return result

    data, take = pa.table({"s": TEXT.fill_null("b"), "x": range(len(TEXT))}), pc.take
    pq.write_table(data, tmp_path / "t.parquet", use_dictionary=False)
    table = PrivateTable(tmp_path if in_file else data, epsilon=9, unit=unit)
    monkeypatch.setattr(pc, "take", checked)
    text, cost = table.select("s"), {"epsilon": 1} | ({"max_rows": 9999} if unit else {})
    assert text.intersect(text).noisy_count(**cost) == 3
    assert table.distinct().where("length(s) + x >= 5000").noisy_count(**cost) == 9
    assert (table.limit_rows(2) if unit else table.take(6, "x")).noisy_count(epsilon=1) == 6


def test_long_units_are_numbered_a_short_slice_at_a_time(monkeypatch):
    def checked(people, units):
        assert (pc.sum(pc.binary_length(units)).as_py() or 0) <= LIMIT
        return admit(people, units)

    admit = People.admit
    monkeypatch.setattr(People, "admit", checked)
    assert opened({"s": TEXT.cast("large_string")}, "s", drop_missing=True)[0].people.count == 2


@pytest.mark.parametrize("kind", [pa.list_(pa.string()), pa.large_list(pa.large_string())])
def test_a_list_of_texts_is_as_long_as_its_bytes_or_items_and_not_their_product(kind):
    lists = pa.array([["x" * 900], None, [""] * 80 + ["x" * 300, None, "y"], [], [""] * 100, None], kind)
    assert [offsets.longest(lists[start:]) for start in range(7)] == [900, 301, 301, 100, 100, 1, 1]


@pytest.mark.parametrize(
    "stored",
    [
        lambda items: items.cast(pa.string_view()),
        lambda items: items.dictionary_encode(),
        lambda items: pa.DictionaryArray.from_arrays(np.arange(len(items)), pa.concat_arrays([items, items])),
        pc.run_end_encode,
        lambda items: pa.ListArray.from_arrays(np.arange(len(items) + 1), items.dictionary_encode()),
    ],
    ids=["views", "dictionary", "unused entries", "runs", "lists"],
)
def test_a_list_is_as_long_as_its_own_items_however_they_are_stored(stored):
    items = pa.array(["x" * 900, *["ab"] * 80, "x" * 300, "y", *["z"] * 100])
    lists = pa.ListArray.from_arrays([0, 1, 83, 83, 183], stored(items))
    assert [offsets.longest(lists[start:]) for start in range(5)] == [900, 461, 100, 100, 1]


@pytest.fixture
def little_room(monkeypatch):
    """Arrow's kernels fail on text that is twice the limit, as they do at 2 GiB."""

    def checked(kernel):
        def run(*arguments, **options):
            result = kernel(*arguments, **options)
            if isinstance(result, pa.StringArray) and result.nbytes > 2 * LIMIT:
                raise MemoryError("an array is too large.")
            return result

        return run

    monkeypatch.setattr("pinqpy.engine.operators.store.MAX_BYTES", LIMIT)
    for name in "take", "run_end_decode", "list_flatten":
        monkeypatch.setattr(pc, name, checked(getattr(pc, name)))


def test_one_person_has_many_keys_that_share_a_long_text(little_room, noise_off):
    texts = pa.array(["a"] * 200 + [LONG] * 30).dictionary_encode()
    data = pa.table({"u": [*range(200), *[200] * 30], "s": texts, "x": range(230)})
    table = PrivateTable(data, epsilon=1, delta=1e-6, unit="u")
    assert len(table.group_by("s", "x").noisy_count(epsilon=1, max_rows=2)) == 202


def test_a_second_reading_samples_no_more_text_than_fits(little_room):
    table = opened({"s": pc.run_end_encode(TEXT)})
    assert [pa.concat_arrays(slices_of(*table)) for _ in range(2)] == [TEXT] * 2


def test_a_sample_of_long_texts_is_only_as_many_as_fit():
    texts = pa.chunked_array([[f"{number}{LONG}"] for number in range(30)], pa.large_string())
    assert 0 < variety(texts, pa.string()) <= LIMIT // len(LONG)


def test_views_of_lists_that_share_a_long_item(little_room):
    lists = pa.array([["a"], [LONG], None], pa.list_view(pa.string())).take([0, 2, *[1] * 30])
    assert offsets.longest(lists) == len(LONG)
    catalog, scan = opened({"s": lists})
    assert pa.concat_arrays(slices_of(catalog, Explode(scan, "s", 1))).to_pylist() == ["a", *[LONG] * 30]


def test_lists_of_one_size_are_measured_by_their_own_items():
    lists = pa.array([["x" * 900, "y"], None, ["ab", "c"]], pa.list_(pa.string(), 2))
    assert [offsets.longest(lists[start:]) for start in range(4)] == [901, 3, 3, 1]


def test_nulls_take_room_in_a_list_of_lists():
    lists = pa.ListArray.from_arrays([0, 1], pa.ListArray.from_arrays([0, 5000], pa.nulls(5000)))
    assert offsets.joined_bytes(pa.chunked_array([lists] * 9)) >= 9 * 5000


@pytest.mark.parametrize("in_file", [False, True])
def test_a_list_that_repeats_an_item_past_the_limit_is_refused_at_opening(tmp_path, monkeypatch, in_file):
    monkeypatch.setattr("pinqpy.engine.streamed.source.SMALL_BYTES", 0)
    data = pa.table({"s": pa.ListArray.from_arrays([0, 5], pa.array([LONG] * 5).dictionary_encode())})
    pq.write_table(data, tmp_path / "t.parquet", store_schema=False)
    with pytest.raises(DataError, match="'s' has a value of over"):
        PrivateTable(tmp_path if in_file else data, epsilon=1)


def test_a_dictionary_that_fits_in_no_array_is_refused_at_opening():
    texts = pa.array([f"{number}{LONG}" for number in range(9)], pa.large_string()).dictionary_encode()
    with pytest.raises(DataError, match="'s' has a dictionary of over"):
        PrivateTable(pa.table({"s": texts}), epsilon=1)


def test_a_slice_of_two_chunks_does_not_join_their_large_dictionaries(monkeypatch):
    monkeypatch.setattr(sources, "MAX_BYTES", LIMIT)
    chunks = [pa.array([name, name * LIMIT]).dictionary_encode()[:1] for name in "ab"]
    assert conform(pa.chunked_array(chunks), pa.string()) == pa.array(["a", "b"])


def test_lists_that_overflow_a_batch_of_parquet_are_read_once_in_shorter_ones(tmp_path, monkeypatch):
    def failing(*arguments):
        for batch in read(*arguments):
            if (batch["s"].flatten().nbytes) > LIMIT:
                raise pa.ArrowNotImplementedError("Nested data conversions not implemented for chunked array outputs")
            yield batch

    texts, read = [*map(str, range(45)), *[LONG] * 9, "z"], RowGroups._read
    pq.write_table(pa.table({"s": [[text] for text in texts]}), tmp_path / "t.parquet")
    monkeypatch.setattr(RowGroups, "_read", failing)
    with tiny_slices(35):
        catalog, scan = opened(tmp_path / "t.parquet")
        assert pa.concat_arrays(slices_of(catalog, Explode(scan, "s", 1))).to_pylist() == texts


@pytest.mark.parametrize("in_list", [False, True])
def test_a_row_group_has_more_values_than_its_indices_can_number(tmp_path, monkeypatch, in_list):
    monkeypatch.setattr("pinqpy.engine.streamed.source.SMALL_BYTES", 0)
    texts, kind = list(map(str, range(129))), pa.dictionary(pa.int8(), pa.string())
    chunks = [pa.array(part, kind) for part in (texts[:127], texts[127:])]
    chunks = [pa.ListArray.from_arrays([0, len(chunk)], chunk) if in_list else chunk for chunk in chunks]
    pq.write_table(pa.table({"s": pa.chunked_array(chunks)}), tmp_path / "t.parquet")
    catalog, scan = opened(tmp_path / "t.parquet")
    assert pa.concat_arrays(slices_of(catalog, Explode(scan, "s", 127) if in_list else scan)).to_pylist() == texts


def test_short_values_that_share_their_tag_with_a_long_one(little_room, monkeypatch):
    monkeypatch.setattr(codebook, "hash_rows", lambda _, length, salt: np.zeros(length, np.uint64))
    book = codebook.Codebook(pa.string())
    book.add(pa.array([LONG]))
    assert book.add(pa.array(["a"] * 30 + [LONG, None])).tolist() == [1] * 30 + [0, -1]


@pytest.mark.parametrize("wrap", [lambda text: [text], lambda text: [[text]]], ids=["lists", "lists of lists"])
def test_lists_keep_their_order_when_together_they_fit_in_no_array(little_room, wrap):
    lists = pa.chunked_array([[wrap(LONG + end)] for end in "dbcaeb"])
    assert ordinals(pa.table({"s": lists})).tolist() == [4, 2, 3, 1, 5, 2]


class Category(pa.ExtensionType):
    def __init__(self):
        super().__init__(pa.dictionary(pa.int8(), pa.string()), "tests.category")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage, serialized):
        return cls()


@pytest.mark.parametrize("in_file", [False, True])
def test_so_has_one_of_an_extension_type(tmp_path, monkeypatch, request, in_file):
    monkeypatch.setattr("pinqpy.engine.streamed.source.SMALL_BYTES", 0)
    pa.register_extension_type(kind := Category())
    request.addfinalizer(lambda: pa.unregister_extension_type(kind.extension_name))
    texts = list(map(str, range(129)))
    chunks = [kind.wrap_array(pa.array(part, kind.storage_type)) for part in (texts[:127], texts[127:])]
    pq.write_table(data := pa.table({"s": pa.chunked_array(chunks)}), tmp_path / "t.parquet")
    assert pa.concat_arrays(slices_of(*opened(tmp_path / "t.parquet" if in_file else data))).to_pylist() == texts


def test_categories_that_arrow_cannot_decode_are_refused_at_opening(tmp_path, monkeypatch):
    monkeypatch.setattr("pinqpy.engine.streamed.source.SMALL_BYTES", 0)
    data = pa.table({"s": pa.array(["a"]).dictionary_encode()})
    pq.write_table(data, tmp_path / "t.parquet", use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
    with pytest.raises(DataError, match="cannot be read"):
        PrivateTable(tmp_path, epsilon=1)


def test_a_text_past_the_limit_is_refused_in_a_large_file_as_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("pinqpy.engine.streamed.source.SMALL_BYTES", 0)
    pq.write_table(pa.table({"s": ["a" * (offsets.MAX_BYTES + 1)]}), tmp_path / "t.parquet")
    with pytest.raises(DataError, match="'s' has a value of over"):
        PrivateTable(tmp_path, epsilon=1)
