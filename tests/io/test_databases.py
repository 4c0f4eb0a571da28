"""SQLite and DuckDB files, other ADBC connections, and the spool."""

import pickle
import sqlite3
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, nullcontext
from datetime import date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from adbc_driver_duckdb import dbapi
from adbc_driver_sqlite import dbapi as sqlite_dbapi

from pinqpy import Database, PrivateTable, Via, create_ledger
from pinqpy.api.extension import curator_of
from pinqpy.engine.streamed import spool
from pinqpy.errors import DataError, QueryError
from pinqpy.io.databases.connection import Connection
from tests.io.opened import command, rows

SHOP = """
    CREATE TABLE products (id int PRIMARY KEY, price double);
    CREATE TABLE "Our Customers" (id int PRIMARY KEY, name text);
    CREATE TABLE orders (id int PRIMARY KEY, customer int REFERENCES "Our Customers",
        product int REFERENCES products (id));
    CREATE TABLE gifts (id int PRIMARY KEY, giver int REFERENCES "Our Customers", taker int REFERENCES "Our Customers");
    CREATE TABLE cards (gift int REFERENCES gifts);
    CREATE TABLE staff (name text);
    CREATE VIEW everyone AS SELECT * FROM "Our Customers";
    INSERT INTO products VALUES (1, 2.5);
    INSERT INTO "Our Customers" VALUES (1, 'Zelda'), (2, 'Link');
    INSERT INTO orders VALUES (1, 1, 1), (2, 1, 1), (3, 2, 1);
"""


def write(file, script):
    if file.suffix == ".duckdb":
        duckdb.connect(file).execute(script).close()
    else:
        with closing(sqlite3.connect(file, timeout=0)) as db:
            db.executescript(script)
    return file


@pytest.fixture(params=["sqlite", "duckdb"])
def file(request, tmp_path):
    return tmp_path / f"my #1 shop%20?.{request.param}"


@pytest.fixture
def column(tmp_path, monkeypatch):
    """Reads cells from a SQLite column of some declared type, two to a batch."""
    monkeypatch.setattr("pinqpy.io.databases.sqlite.BATCH_ROWS", 2)

    def read(declared, *cells, type=None, **settings):
        values = ", ".join(f"({cell})" for cell in cells)
        script = f"DROP TABLE IF EXISTS t; CREATE TABLE t (x {declared}); INSERT INTO t VALUES {values}"
        columns = {"x": {"type": type}} if type else {}
        return [row["x"] for row in rows(write(tmp_path / "t.db", script), table="t", columns=columns, **settings)]

    return read


def test_init_drafts_what_leads_to_one_person_and_makes_nothing_public_unasked(file, noise_off):
    before, output = write(file, SHOP).read_bytes(), file.with_name("shop.toml")
    options = ["--unit", "Our Customers", "--public", "products", "--set", "columns.customer.bounds=[1, 9]"]
    command("init", file, "--epsilon", "4", "--output", output, *options)
    text = output.read_text()
    tables = tomllib.loads(text)["tables"]
    assert {name: table.get("unit", table.get("public")) for name, table in tables.items()} == {
        "our_customers": "id",
        "orders": {"column": "customer", "table": "our_customers", "target": "id"},
        "products": True,
    }
    assert tables["orders"]["columns"]["customer"] == {"type": "integer", "bounds": [1, 9]}
    assert "'giver' and 'taker' each lead" in text and "through 'gifts'" in text and "# [tables.staff]" in text
    assert "Zelda" not in text
    shop = Database.open(output)
    assert file.read_bytes() == before
    write(file, "DELETE FROM orders")  # the file is free again, and the opened rows stand still
    total = shop.sql("SELECT SUM(price) AS total FROM orders JOIN products ON product = products.id", epsilon=1)
    assert total.to_arrow().to_pylist() == [{"total": 7.5}]


def test_names_stay_names_and_an_empty_table_has_its_types(file):
    write(file, """CREATE TABLE "a"";b'?" ("c "" ?" double, d date, e text)""")
    table = PrivateTable(file, table="a\";b'?", epsilon=1)
    assert [(field.name, field.type) for field in table.schema] == [
        ('c " ?', pa.float64()),
        ("d", pa.date32()),
        ("e", pa.string()),
    ]
    with pytest.raises(DataError, match="has no table"):
        PrivateTable(file, table="(SELECT 1)", epsilon=1)


def test_spellings_that_the_database_takes_for_one_person_are_refused(file):
    write(file, "CREATE TABLE t (email text COLLATE NOCASE); INSERT INTO t VALUES ('a@x'), ('A@x')")
    with pytest.raises(DataError, match="2 spellings"):
        PrivateTable(file, table="t", unit="email", epsilon=1)


@pytest.mark.parametrize("order", ["ab", "ba"])
@pytest.mark.parametrize("collation", ["COLLATE NOCASE", ""])
def test_two_tables_may_not_spell_one_person_in_two_ways(file, order, collation):
    script = f"""CREATE TABLE a (u text COLLATE NOCASE); CREATE TABLE b (u text {collation}); CREATE TABLE c (u uuid);
        CREATE TABLE d AS SELECT * FROM a; INSERT INTO a VALUES ('Ann'), ('Bo'); INSERT INTO b VALUES ('ann');
        INSERT INTO c VALUES ('{"0" * 32}'); INSERT INTO d VALUES ('Bo'), ('Cy')"""
    write(file, script)
    database = Database(epsilon=1)
    for name in (order[0], "c", "d"):
        database.add_private(name, file, table=name, unit="u")
    with pytest.raises(DataError, match="spell in two ways"):
        database.add_private(order[1], file, table=order[1], unit="u")


@pytest.mark.parametrize("kind", ["double", "decimal(18, 2)"])
def test_a_units_numbers_are_one_text_or_are_refused(file, kind, noise_off):
    script = f"CREATE TABLE a (u text); CREATE TABLE b (u bigint); CREATE TABLE c (u {kind})"
    write(file, script + "".join(f"; INSERT INTO {name} VALUES (15551234567)" for name in "abc"))
    database, text = Database(epsilon=9), {"columns": {"u": {"type": "text"}}}

    def add(name):
        return database.add_private(name, file, table=name, unit="u", read=text)

    rows = add("a").concat(add("b"))
    if file.suffix == ".duckdb":
        with pytest.raises(DataError, match="one person could"):
            add("c")
    else:
        rows = rows.concat(add("c"))
    assert rows.noisy_count(epsilon=9, max_rows=1) == 1


def test_spellings_are_checked_in_a_structs_field(tmp_path):
    people = "CREATE TABLE t (email text COLLATE NOCASE); INSERT INTO t VALUES ('a@x'), ('A@x')"
    file = write(tmp_path / "t.duckdb", f"{people}; CREATE VIEW v AS SELECT {{'of': {{'email': email}}}} AS v FROM t")
    with pytest.raises(DataError, match="2 spellings"):
        PrivateTable(file, table="v", unit="v.of.email", epsilon=1)


def test_spellings_are_checked_through_any_adbc_connection():
    with dbapi.connect() as connection, connection.cursor() as cursor:
        cursor.execute("CREATE TABLE t (email text COLLATE NOCASE); INSERT INTO t VALUES ('a@x'), ('b@x'), ('b@x')")
        PrivateTable(connection, table="t", unit="email", epsilon=1)
        cursor.execute("INSERT INTO t VALUES ('A@x')")
        with pytest.raises(DataError, match="3 spellings of what the database takes for 2 people"):
            PrivateTable(connection, table="t", unit="email", epsilon=1)


def test_duckdbs_enums_are_ordered_in_structs_and_through_adbc(tmp_path):
    script = "CREATE TABLE t AS SELECT 'low'::ENUM ('low', 'high') AS e, {'e': e} AS s"
    with dbapi.connect() as connection, connection.cursor() as cursor:
        cursor.execute(script)
        for source in (connection, write(tmp_path / "t.duckdb", script)):
            assert [field.ranked for field in PrivateTable(source, table="t", epsilon=1).schema] == [True, True]


def test_duckdbs_infinite_nanoseconds_are_null(tmp_path):
    script = "CREATE TABLE t (x TIMESTAMP_NS); INSERT INTO t VALUES ('infinity'), ('-infinity'), ('2024-01-01')"
    found = rows(write(tmp_path / "t.duckdb", script), table="t")
    assert [row["x"] for row in found] == [None, None, datetime(2024, 1, 1)]


def test_duckdbs_infinite_nanoseconds_are_null_in_structs_and_lists_too(tmp_path):
    script = """CREATE TABLE t AS SELECT {'a b': x, 'n': 5::BIGNUM, 'in': {'l': [x]}} AS s, [[x], NULL] AS item,
        array_value(x) AS a FROM (SELECT unnest(['infinity', '-infinity', '2024-01-01'])::TIMESTAMP_NS AS x)"""
    times = [None, None, datetime(2024, 1, 1)]
    wanted = [{"s.a b": x, "s.n": "5", "s.in.l": [x], "item": [[x], None], "a": [x]} for x in times]
    assert rows(write(tmp_path / "t.duckdb", script), table="t") == wanted


def test_a_file_that_is_cut_short_is_an_error(file):
    numbers = "WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 300)"
    write(file, f"CREATE TABLE t AS {numbers} SELECT a.n * b.n * 7919 AS x FROM r a, r b")
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(DataError, match="Cannot read 't' in"):
        rows(file, table="t")


def test_what_is_no_database_or_lacks_its_library_is_named(tmp_path, monkeypatch):
    (tmp_path / "x.db").write_text("a,b\n1,2\n")
    with pytest.raises(DataError, match="neither a SQLite nor a DuckDB"):
        rows(tmp_path / "x.db", table="t")
    monkeypatch.setitem(sys.modules, "adbc_driver_sqlite.dbapi", None)
    with pytest.raises(DataError, match=r"pip install 'pinqpy\[sqlite\]'"):
        rows(write(tmp_path / "y.db", SHOP), table="orders")


def test_sqlite_tables_of_an_opening_share_a_snapshot(tmp_path, noise_off):
    file = write(tmp_path / "shop.db", f"PRAGMA journal_mode = WAL; {SHOP}")
    shop = Database(epsilon=1)
    shop.add_private("customers", file, table="Our Customers", unit="id")
    script = """INSERT INTO "Our Customers" VALUES (3, 'Ganon'); INSERT INTO orders VALUES (4, 3, 1)"""
    code = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])"
    subprocess.run([sys.executable, "-S", "-c", code, file, script], check=True)
    assert (
        shop.add_private("orders", file, table="orders", unit=Via("customer", "customers", "id")).noisy_count(epsilon=1)
        == 3
    )


def test_sqlite_cells_take_their_columns_declared_type(column):
    assert column("integer", "NULL", "NULL", "''", 2**62 + 1) == [None, None, None, 2**62 + 1]
    assert column("decimal(8, 2)", 1, 2, 3, 0.1 + 0.2) == [1.0, 2.0, 3.0, 0.1 + 0.2]
    assert column("varchar(5)", 1, "'007'", "''") == ["1", "007", ""]
    assert column("boolean", 1, 0, "'true'", "'f'") == [True, False, True, False]
    assert column("blob", "NULL", "x'00ff'") == [None, b"\0\xff"]
    assert column("date", "NULL", "'2024-02-29'", "'2024-03-01 00:00:00'") == [
        None,
        date(2024, 2, 29),
        date(2024, 3, 1),
    ]
    times = ["'2024-01-01 10:00:00.5'", "'2024-01-01T12:00:00+02:00'", "'2024-01-01 10:00'", "'2024-01-01T10:00:00Z'"]
    assert column("datetime", *times) == [datetime(2024, 1, 1, 10, 0, 0, 500_000), *[datetime(2024, 1, 1, 10)] * 3]


def test_sqlite_cells_take_a_stated_type(column):
    assert column("text", "'12'", "''", type="integer") == [12, None]
    assert column("text", "'01/02/2024'", type="date", date_formats=["%d/%m/%Y"]) == [date(2024, 2, 1)]
    assert column("real", 2.0, 3.0, type="integer") == [2, 3]
    assert column("int", 1, "'it''s'", nulls=["it's"]) == [1, None]
    assert column("int", 1, "'x'", type="text") == ["1", "x"]
    assert column("datetime", 1700000000, type="integer") == [1700000000]


@pytest.mark.parametrize("before", [0, 5])
@pytest.mark.parametrize(
    ("declared", "usual", "stray"),
    [("int", 1, "2.5"), ("int", 1, "'x'"), ("real", 1.5, "'3,5'"), ("date", "'2024-01-02'", "'13/01/2024'")],
)
def test_a_stray_sqlite_cell_is_an_error_and_changes_no_other(column, declared, usual, stray, before):
    with pytest.raises(DataError, match=f"column 'x' has {stray}"):
        column(declared, *[usual] * before, stray, usual)


def test_a_sqlite_column_with_no_type_is_judged_once(tmp_path):
    file = write(tmp_path / "t.db", "CREATE TABLE t (x); INSERT INTO t VALUES (1), (2)")
    command("init", file, "--epsilon", "1")
    assert Database.open(tmp_path / "t.toml")["t"].schema["x"].type == pa.int64()
    write(file, "INSERT INTO t VALUES ('three')")
    with pytest.raises(DataError, match="'three'"):
        Database.open(tmp_path / "t.toml")


def test_duckdb_types_keep_their_meaning(tmp_path):
    cells = "1.25 AS a, 'x'::ENUM ('x') AS b, '2024-01-01 02:00+02'::TIMESTAMPTZ AS c, [1] AS d"
    file = write(tmp_path / "sales.duckdb", f"CREATE SCHEMA sales; CREATE TABLE sales.sales.t AS SELECT {cells}")
    assert rows(file, table="sales.t") == [{"a": 1.25, "b": "x", "c": datetime(2024, 1, 1), "d": [1]}]


def test_nulls_are_missing_among_numbers_and_text(file):
    write(file, "CREATE TABLE t (n int, x double, s text); INSERT INTO t VALUES (-99, -99, 'NA'), (99, 0.5, 'x')")
    assert rows(file, table="t", nulls=("-99", "NA")) == [dict.fromkeys("nxs"), {"n": 99, "x": 0.5, "s": "x"}]


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ({"table": None}, "pass table='t'"),
        ({"read": {"public_codebook": True}}, "Leave out public_codebook"),
        ({"read": {"columns": []}}, "one or more columns"),
        ({"read": {"columns": [["x"]]}}, "one or more columns"),
        ({"read": {"columns": ["x.y"]}}, "no column 'x.y'"),
        ({"read": {"columns": {"x": {"bounds": [0, 1]}}}}, "argument of its own: bounds="),
    ],
)
def test_a_wrong_argument_gets_its_remedy(file, arguments, remedy):
    with pytest.raises(DataError, match=remedy):
        PrivateTable(write(file, "CREATE TABLE t (x int)"), epsilon=1, **{"table": "t"} | arguments)


def test_another_librarys_address_or_connection_gets_its_remedy():
    for use in (lambda: rows("sqlite:///t.db", table="t"), lambda: command("init", "sqlite:///t.db", "-e", "1")):
        with pytest.raises(DataError, match="plain path"):
            use()
    with closing(sqlite3.connect(":memory:")) as connection, pytest.raises(DataError, match="its file or an ADBC"):
        rows(connection, table="t")


def test_any_adbc_connection_is_read():
    with dbapi.connect() as connection, connection.cursor() as cursor:
        cursor.execute('CREATE TABLE "a""b" AS SELECT 1 AS x, 2 AS y')
        assert rows(connection, table='a"b', columns=["y"]) == [{"y": 2}]


def test_a_large_table_goes_to_a_file_and_gives_the_same_answers(tmp_path, monkeypatch, noise_off):
    cells = "range % 50 AS person, ['a', 'b'][range % 2 + 1] AS key, range::DECIMAL(9, 2) AS x, 'x'::ENUM ('x') AS e"
    file = write(tmp_path / "t.duckdb", f"CREATE TABLE t AS SELECT {cells} FROM range(10000)")
    monkeypatch.setattr("pinqpy.io.databases.duck.BATCH_ROWS", 2048)
    monkeypatch.setattr(spool, "GROUP_BYTES", 1)
    create_ledger(ledger := tmp_path / "t.ledger", epsilon=9)
    for limit, is_held in [(spool.MEMORY_BYTES, True), (100_000, False)]:
        monkeypatch.setattr(spool, "MEMORY_BYTES", limit)
        table = PrivateTable(file, table="t", unit="person", keys={"key": ["a", "b"]}, ledger=ledger)
        engine = curator_of(table).catalog.engine
        assert hasattr(engine.sources["t"], "table") == is_held
        with pytest.raises(QueryError, match="ordered categories"):
            table.where("e > 'a'")
        for own in (table, pickle.loads(pickle.dumps(table))):
            sums = own.sql("SELECT key, SUM(x) AS x FROM t WHERE e = 'x' GROUP BY key ORDER BY key", epsilon=1)
            assert sums.to_arrow()["x"].to_pylist() == pytest.approx([24_995_000, 25_000_000])


def test_a_spool_holds_no_more_than_its_limit(monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 2**20)
    monkeypatch.setattr(spool, "GROUP_BYTES", 2**18)
    start, held = pa.total_allocated_bytes(), []

    def parts():
        for number in range(100):
            held.append(pa.total_allocated_bytes() - start)
            yield pa.table({"x": pa.repeat(number, 2**14)})

    assert spool.Spool.of(pa.schema({"x": pa.int64()}), parts()).rows.count_rows() == 100 * 2**14
    assert max(held) < 2**22 < 100 * 2**17


def test_numbers_that_sqlite_takes_for_one_person_have_one_spelling(column):
    assert column("", "2", "2.0", "'2.0'", "'x'", "2.5") == ["2", "2", "2.0", "x", "2.5"]
    assert column("BLOB", "2", "2.0", "x'00'", "2.5") == [b"2", b"2", b"\0", b"2.5"]


def test_a_name_that_can_mean_two_tables_is_refused(tmp_path):
    file = write(tmp_path / "t.duckdb", 'CREATE SCHEMA s; CREATE TABLE s.t (x int); CREATE TABLE "s.t" (x int)')
    with pytest.raises(DataError, match="can mean"):
        rows(file, table="s.t")


@pytest.mark.parametrize("kind", [pa.timestamp("s"), pa.timestamp("s", "Europe/Paris"), pa.time32("s"), pa.date64()])
def test_a_spools_types_do_not_show_how_many_rows_it_has(kind, monkeypatch):
    part = pa.table({"x": pa.array([0, None], kind)})
    held = spool.Spool.of(part.schema, [part, part[:0]])
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    assert spool.Spool.of(part.schema, [part, part[:0]]).to_table() == held.to_table()


@pytest.mark.parametrize("values", [pa.array([3], pa.int16()), pa.array([3], pa.timestamp("s", "Europe/Paris"))])
def test_a_spools_dictionaries_do_not_show_how_many_rows_it_has(values, monkeypatch):
    part = pa.table({"x": pa.DictionaryArray.from_arrays([0, None], values)})
    held = spool.Spool.of(part.schema, [part])
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    assert spool.Spool.of(part.schema, [part]).to_table() == held.to_table()


@pytest.mark.parametrize(
    ("name", "script"),
    [
        (
            "t.duckdb",
            "CREATE MACRO loose(x) AS (x::text) COLLATE NOCASE; CREATE TABLE a (id text);"
            "INSERT INTO a VALUES ('a'), ('A'); CREATE VIEW t AS SELECT loose(id) AS id FROM a",
        ),
        ("t.sqlite", "CREATE TABLE t (id int COLLATE NOCASE); INSERT INTO t VALUES ('a'), ('A')"),
        ("t.duckdb", "CREATE TABLE t (id interval); INSERT INTO t VALUES ('1 month'), ('30 days')"),
    ],
)
def test_a_units_spellings_are_counted_whatever_the_catalog_says(tmp_path, name, script):
    text = {"columns": {"id": {"type": "text"}}}
    with pytest.raises(DataError, match="2 spellings of what the database takes for 1 "):
        PrivateTable(write(tmp_path / name, script), table="t", unit="id", read=text, epsilon=1)


def test_spellings_are_counted_through_a_driver_that_is_not_known(monkeypatch):
    with dbapi.connect() as connection, connection.cursor() as cursor:
        monkeypatch.setattr(connection, "adbc_get_info", dict)
        cursor.execute("CREATE TABLE t (a text COLLATE NOCASE, b double, c blob); INSERT INTO t VALUES ('a', 0, 'a')")
        for unit in "abc":
            PrivateTable(connection, table="t", unit=unit, epsilon=1)
        cursor.execute("INSERT INTO t VALUES ('A', '-0.0', 'b')")
        PrivateTable(connection, table="t", unit="b", epsilon=1)
        with pytest.raises(DataError, match="2 spellings"):
            PrivateTable(connection, table="t", unit="a", epsilon=1)


@pytest.mark.parametrize("held", [0, 2**20])
@pytest.mark.parametrize("kind", ["double", "float"])
@pytest.mark.parametrize("read", ["float", "integer"])
def test_duckdbs_two_zeros_are_one_person(tmp_path, kind, read, held, monkeypatch, noise_off):
    monkeypatch.setattr(spool, "MEMORY_BYTES", held)
    file = write(tmp_path / "t.duckdb", f"CREATE TABLE t (id {kind}); INSERT INTO t VALUES ('0'), ('1'), ('-0.0')")
    table = PrivateTable(file, table="t", unit="id", read={"columns": {"id": {"type": read}}}, epsilon=1)
    assert table.noisy_count(epsilon=1, max_rows=1) == 2


@pytest.mark.parametrize("kind", ["int", "numeric", "blob", "date"])
def test_sqlites_tables_are_compared_whatever_type_they_declare(tmp_path, kind):
    script = f"CREATE TABLE a (id {kind} COLLATE NOCASE PRIMARY KEY); CREATE TABLE b (id {kind} REFERENCES a);"
    file = write(tmp_path / "t.sqlite", f"{script} INSERT INTO a VALUES ('x'); INSERT INTO b VALUES ('X')")
    database, text = Database(epsilon=1), {"columns": {"id": {"type": "text"}}}
    database.add_private("a", file, table="a", unit="id", read=text)
    with pytest.raises(DataError, match="spell in two ways"):
        database.add_private("b", file, table="b", unit="id", read=text)


def test_sqlites_spellings_are_counted_through_a_connection_that_is_passed(tmp_path):
    script = "CREATE TABLE t (id text COLLATE RTRIM); INSERT INTO t VALUES ('a'), ('a '), (NULL)"
    with sqlite_dbapi.connect(write(tmp_path / "t.db", script).as_uri()) as connection, connection.cursor() as cursor:
        cursor.execute("CREATE TEMP TABLE t (other int)")
        with pytest.raises(DataError, match="2 spellings"):
            PrivateTable(connection, table="t", unit="id", epsilon=1)


@pytest.mark.parametrize("kind", ["HUGEINT", "DECIMAL(38, 0)"])
def test_a_whole_number_beyond_64_bits_is_an_error_unless_it_gets_another_type(tmp_path, kind):
    script = f"CREATE TABLE t AS SELECT {2**100}::{kind} AS n, [n] AS many, {2**63 - 1}::{kind} AS fits"
    file = write(tmp_path / "t.duckdb", script)
    for name in ("n", "many"):
        with pytest.raises(DataError, match=f"'{name}' has a whole number beyond 64"):
            rows(file, table="t", columns=[name])
    assert rows(file, table="t", columns=["fits"]) == [{"fits": 2**63 - 1}]
    for type, value in {"text": str(2**100), "float": 2.0**100}.items():
        view = write(tmp_path / f"{type}.duckdb", f"CREATE TABLE t AS SELECT {2**100}::{kind} AS n")
        assert rows(view, table="t", columns={"n": {"type": type}}) == [{"n": value}]


def test_a_connection_that_gives_duckdbs_inner_bytes_is_refused():
    with dbapi.connect() as connection, connection.cursor() as cursor:
        cursor.execute("CREATE TABLE t AS SELECT 5::HUGEINT AS n; SET arrow_lossless_conversion = true")
        with pytest.raises(DataError, match="arrow_lossless_conversion = false"):
            rows(connection, table="t")
        cursor.execute("SET arrow_lossless_conversion = false")
        assert rows(connection, table="t") == [{"n": 5}]


def test_duckdbs_types_that_arrow_would_change_are_text(tmp_path):
    script = f"""CREATE TABLE t AS SELECT '{2**128 - 1}'::UHUGEINT AS u, '10:00:00+01'::TIMETZ AS z, 5::BIGNUM AS n,
        '101'::BIT AS b, {{'UHUGEINT': [u], 'a BIT)': 'BIT)'::ENUM ('BIT)')}} AS s, 'infinity'::TIMESTAMP_NS AS i"""
    most = str(2**128 - 1)
    wanted = {"u": most, "z": "10:00:00+01", "n": "5", "b": "101", "s.UHUGEINT": [most], "s.a BIT)": "BIT)", "i": None}
    with dbapi.connect() as connection, connection.cursor() as cursor:
        cursor.execute(script)
        for source in (connection, write(tmp_path / "t.duckdb", script)):
            assert rows(source, table="t") == [wanted]


@pytest.mark.parametrize(
    ("column", "values"),
    [
        (pc.run_end_encode(pa.array([3, 3, None], pa.int16())), [3, 3, None]),
        (pc.run_end_encode(pa.array(["a", None])), ["a", None]),
        (pa.array([Decimal(1200)], pa.decimal128(5, -2)), [1200.0]),
        (pa.array([Decimal("0.35")], pa.decimal64(5, 2)), [0.35]),
        (pa.DictionaryArray.from_arrays([0, 1], ["a", None], ordered=True), ["a", None]),
        (pa.DictionaryArray.from_arrays([0, None], pa.array(["a"], pa.string_view())), ["a", None]),
        (pa.DictionaryArray.from_arrays([0, None], pa.array([b"a"], pa.binary_view())), [b"a", None]),
        (pa.array([[2**63 - 1, 0]], pa.list_(pa.timestamp("s"))), [[None, datetime(1970, 1, 1)]]),
        (pa.array([[1], None], pa.list_view(pa.int8())), [[1], None]),
        (pa.array([[1], None], pa.list_(pa.int8(), 1)), [[1], None]),
        (pa.array([["a"]], pa.list_(pa.dictionary(pa.int8(), pa.string()))), [["a"]]),
        (pa.array([b"x" * 16], pa.uuid()), [b"x" * 16]),
        *((pa.array([None], kind), [None]) for kind in (*spool.KEPT, pa.null(), pa.float16(), pa.duration("us"))),
    ],
    ids=lambda own: str(getattr(own, "type", "")),
)
def test_a_rare_type_is_the_same_in_memory_and_in_a_file(column, values, monkeypatch):
    part = pa.table({"x": column})
    held = spool.Spool.of(part.schema, [part]).to_table()
    monkeypatch.setattr(spool, "MEMORY_BYTES", -1)
    spilt = spool.Spool.of(part.schema, [part]).to_table()
    assert spilt.schema == held.schema
    assert spilt["x"].to_pylist() == held["x"].to_pylist() == values


def test_a_dataset_file_of_version_1_gives_no_leave_to_convert_a_databases_unit(tmp_path):
    write(tmp_path / "t.duckdb", "CREATE TABLE t (id decimal(9, 2))")  # 7.00, where another table has 7
    create_ledger(tmp_path / "t.ledger", epsilon=1)
    table = '[tables.t]\nfile = "t.duckdb"\ntable = "t"\nunit = "id"\ncolumns.id.type = "text"'
    (file := tmp_path / "t.toml").write_text(f'version = 1\nledger = "t.ledger"\nbudget = {{ epsilon = 1 }}\n{table}')
    with pytest.raises(DataError, match="one person could be"):
        Database.open(file)


@pytest.mark.parametrize(("other", "is_refused"), [("bob", False), ("ann", False), ("ANN", True), ("ánn", True)])
def test_units_of_two_collations_are_compared_by_each(tmp_path, other, is_refused):
    script = "CREATE TABLE a (id text COLLATE NOCASE); CREATE TABLE b (id text COLLATE NOACCENT);"
    file = write(tmp_path / "t.duckdb", f"{script} INSERT INTO a VALUES ('ann'); INSERT INTO b VALUES ('{other}')")
    database = Database(epsilon=1)
    database.add_private("a", file, table="a", unit="id")
    with pytest.raises(DataError, match="spell in two ways") if is_refused else nullcontext():
        assert database.add_private("b", file, table="b", unit="id").schema.names == database["a"].schema.names


@pytest.mark.parametrize("name", ["t.duckdb", "t.sqlite"])
def test_a_key_is_compared_with_its_target_and_not_with_other_units(tmp_path, name, noise_off):
    script = """CREATE TABLE orders (who text COLLATE NOCASE, id text); INSERT INTO orders VALUES ('a1', 'A1');
        CREATE TABLE lines (id text); INSERT INTO lines VALUES ('A1')"""
    file, database = write(tmp_path / name, script), Database(epsilon=1)
    database.add_private("orders", file, table="orders", unit="who")
    lines = database.add_private("lines", file, table="lines", unit=Via("id", "orders", "id"))
    database.add_private("again", file, table="orders", unit="who")
    with pytest.raises(DataError, match="spell in two ways"):
        database.add_private("lost", file, table="lines", unit=Via("id", "orders", "who"), missing_unit="drop")
    assert lines.noisy_count(epsilon=1, max_rows=1) == 1


@pytest.mark.parametrize("order", ["ab", "ba"])
@pytest.mark.parametrize(("text", "kind"), [("007", "text"), ("+7", "text"), ("7", "text"), ("007", "integer")])
def test_a_text_that_the_database_takes_for_a_number_is_that_person(file, order, text, kind, noise_off):
    script = "CREATE TABLE a (id bigint); CREATE TABLE b (id text); INSERT INTO a VALUES (7);"
    write(file, f"{script} INSERT INTO b VALUES ('{text}'); CREATE VIEW same AS SELECT * FROM a JOIN b USING (id)")
    assert len(rows(file, table="same")) == 1
    database, read = Database(epsilon=1), {"columns": {"id": {"type": kind}}}
    with pytest.raises(DataError, match="spell in two ways") if kind == "text" and text != "7" else nullcontext():
        a, b = (database.add_private(name, file, table=name, unit="id", read=read) for name in order)
        assert a.concat(b).noisy_count(epsilon=1, max_rows=1) == 1


def test_tables_are_compared_whichever_connection_each_comes_through(file):
    script = "CREATE TABLE a (id text COLLATE NOCASE); CREATE TABLE b (id text);"
    write(file, f"{script} INSERT INTO a VALUES ('Ann'); INSERT INTO b VALUES ('ann')")
    database, connect = Database(epsilon=1), dbapi.connect if file.suffix == ".duckdb" else sqlite_dbapi.connect
    with connect(str(file)) as connection:
        database.add_private("a", connection, table="a", unit="id")
    with connect(str(file)) as connection, pytest.raises(DataError, match="spell in two ways"):
        database.add_private("b", connection, table="b", unit="id")
    with pytest.raises(DataError, match="spell in two ways"):
        database.add_private("b", file, table="b", unit="id")


@pytest.mark.parametrize(("declared", "kind"), [("real", "integer"), ("real", "text"), ("", "integer"), ("", "text")])
def test_a_unit_that_sqlite_holds_as_a_rounded_float_is_refused(tmp_path, declared, kind, noise_off):
    def people(unit):
        script = f"CREATE TABLE t (id {declared}); INSERT INTO t VALUES ({unit}), ({unit}.0)"
        file, read = write(tmp_path / f"{unit}.db", script), {"columns": {"id": {"type": kind}}}
        return PrivateTable(file, table="t", unit="id", read=read, epsilon=1).noisy_count(epsilon=1, max_rows=1)

    assert people(2**53 - 1) == 1
    with pytest.raises(DataError, match="rounded numbers"):
        people(2**53 + 1)


@pytest.mark.parametrize("kind", ["UHUGEINT", "BIGNUM"])
def test_duckdbs_wide_numbers_are_compared_with_text_too(tmp_path, kind):
    file = write(tmp_path / "t.duckdb", f"CREATE TABLE a AS SELECT 7::{kind} id; CREATE TABLE b AS SELECT '007' id")
    database = Database(epsilon=1)
    database.add_private("a", file, table="a", unit="id")
    with pytest.raises(DataError, match="spell in two ways"):
        database.add_private("b", file, table="b", unit="id")


def test_a_query_does_not_close_the_connection_that_another_thread_reads_a_table_from(file, monkeypatch):
    database, read, queries = Database(epsilon=1e9), Connection.read, []
    first = database.add_private("first", {"id": [1]}, unit="id")

    def read_beside_a_query(connection, options):
        queries.append(thread.submit(first.noisy_count, epsilon=1e6, max_rows=1))
        wait(queries, timeout=0.5)
        return read(connection, options)

    monkeypatch.setattr(Connection, "read", read_beside_a_query)
    with ThreadPoolExecutor(1) as thread:
        orders = database.add_private("orders", write(file, SHOP), read={"table": "orders"}, unit="customer")
    assert (queries[0].result(), orders.noisy_count(epsilon=1e6, max_rows=2)) == (1, 3)
