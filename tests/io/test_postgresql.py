import os
import pickle
import tomllib
import traceback
import uuid
from datetime import date, datetime, time
from pathlib import Path
from unittest import mock

import pytest
from adbc_driver_postgresql import dbapi

from harness import postgresql
from pinqpy import Database, PrivateTable, Via
from pinqpy.errors import DataError, DataWarning, QueryError
from pinqpy.io.dataset import source_of
from tests.io.opened import command, rows

pytestmark = pytest.mark.xdist_group("postgresql")

SHOP = """
    CREATE TABLE customers (id int PRIMARY KEY, name text);
    CREATE TABLE orders (id bigint PRIMARY KEY, customer int REFERENCES customers, country text);
    CREATE TABLE lines (order_id bigint REFERENCES orders, price numeric(8, 2));
    INSERT INTO customers SELECT n, 'Zelda' FROM generate_series(1, 10) n;
    INSERT INTO orders SELECT n, n % 10 + 1, 'Ruritania' FROM generate_series(1, 20) n;
    INSERT INTO lines SELECT n % 20 + 1, 2.5 FROM generate_series(1, 60) n;
"""
JOIN = "SELECT SUM(price) AS total FROM orders JOIN lines ON orders.id = order_id"


@pytest.fixture(scope="module")
def socket():
    if not postgresql.programs() and not os.environ.get("PINQPY_REQUIRE_POSTGRESQL"):
        pytest.skip("PostgreSQL is not installed")
    with postgresql.server() as folder:
        yield folder


@pytest.fixture
def url(socket):
    return f"postgresql://postgres@/postgres?host={socket}"


@pytest.fixture
def run(url):
    """Runs SQL in a connection of its own, on an empty database."""
    with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.executescript("SET lock_timeout = '5s'; DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        cursor.executescript("GRANT USAGE ON SCHEMA public TO public")
        yield (
            lambda script: cursor.execute(script).fetchall() if script[:6] == "SELECT" else cursor.executescript(script)
        )


@pytest.fixture
def reader(run, url, monkeypatch):
    """The address for a role that has a password, and no rights yet."""
    name = f"reader_{uuid.uuid4().hex}"
    run(f"CREATE ROLE {name} LOGIN PASSWORD 'hunter2'")
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    return url.replace("//postgres@", f"//{name}@")


def has_others(run, count):
    """Whether so many other transactions are open. The server ends one a moment after its connection is closed."""
    query = "SELECT count(*) - 1 FROM pg_stat_activity WHERE xact_start IS NOT NULL AND backend_type = 'client backend'"
    return any(run(query) == [(count,)] or not run("SELECT 1 FROM pg_sleep(0.1)") for _ in range(100))


def test_init_follows_foreign_keys_and_a_join_is_answered(run, reader, tmp_path, monkeypatch, noise_off):
    run(f"{SHOP} GRANT SELECT ON ALL TABLES IN SCHEMA public TO public")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DataError, match=r"--unit TABLE.*orders, customers"):
        command("init", reader, "--epsilon", "4")
    command("init", reader, "--epsilon", "4", "--unit", "customers")
    tables = tomllib.loads(Path("postgres.toml").read_text())["tables"]
    assert {name: table["unit"] for name, table in tables.items()} == {
        "customers": "id",
        "orders": {"column": "customer", "table": "customers", "target": "id"},
        "lines": {"column": "order_id", "table": "orders", "target": "id"},
    }
    shop = Database.open("postgres.toml")
    assert has_others(run, 0)
    assert shop.sql(JOIN, epsilon=1).to_arrow().to_pylist() == [{"total": 150}]
    for secret in (b"hunter2", b"Zelda", b"Ruritania"):
        assert not any(secret in file.read_bytes() for file in tmp_path.iterdir())
        assert secret not in repr(shop).encode()
    assert b"hunter2" not in pickle.dumps(shop)


def test_types_keep_their_meaning(run, url):
    cells = {
        "12.34::numeric(6, 2)": 12.34,
        "9007199254740993::numeric(20)": 9007199254740993,
        "'NaN'::numeric(5)": None,
        "0.0004::numeric": 0.0004,
        "1.25::money": 1.25,
        "7.5::price": 7.5,
        "'2024-01-01 00:30+02'::timestamptz": datetime(2023, 12, 31, 22, 30),
        "'2024-01-01 00:30'::timestamp": datetime(2024, 1, 1, 0, 30),
        "'infinity'::timestamp": None,
        "'-infinity'::date": None,
        "'2024-02-29'::date": date(2024, 2, 29),
        "'12:30'::time": time(12, 30),
        f"'{uuid.UUID(int=1)}'::uuid": str(uuid.UUID(int=1)),
        "'sad'::mood": "sad",
        "ARRAY['sad'::mood]": ["sad"],
        "ARRAY[1.5::price]": [1.5],
        """'{"a": 1}'::jsonb""": '{"a": 1}',
        "'DE'::char(5)": "DE",
        "'Zoë'::varchar(9)": "Zoë",
        "'10.0.0.0/8'::cidr": "10.0.0.0/8",
        "true": True,
    }
    run("CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN price AS numeric(6, 2)")
    run(f"CREATE TABLE t AS SELECT {', '.join(f'{cell} AS c{n}' for n, cell in enumerate(cells))}")
    [row] = rows(f"{url}&options=-c%20TimeZone%3DAsia/Tokyo", table="t")
    assert [(value, type(value)) for value in row.values()] == [(value, type(value)) for value in cells.values()]


def test_an_enum_is_never_compared_as_text(run, url, noise_off):
    run("CREATE TYPE level AS ENUM ('low', 'high'); CREATE TABLE t (x level); INSERT INTO t VALUES ('high'), (NULL)")
    table = PrivateTable(url, table="t", epsilon=1, read={"columns": {"x": {"type": "text"}}})
    assert table.where("x = 'high'").noisy_count(epsilon=1) == 1
    with pytest.raises(QueryError, match="ordered categories"):
        table.where("x > 'low'")


def test_a_stated_type_rounds_nothing(run, url):
    run("CREATE TABLE t (id numeric); INSERT INTO t VALUES (9007199254740993.0)")
    assert rows(url, table="t", columns={"id": {"type": "text"}}) == [{"id": "9007199254740993"}]
    assert rows(url, table="t", columns={"id": {"type": "integer"}}) == [{"id": 9007199254740993}]
    run("UPDATE t SET id = 1.5")
    with pytest.raises(DataError, match=r"'id'.*1\.5"):
        rows(url, table="t", columns={"id": {"type": "integer"}})


def test_names_stay_names(run, url):
    name = 't"; DROP TABLE kept; --'
    run("""CREATE TABLE kept AS SELECT 1 AS x; CREATE TABLE "t""; DROP TABLE kept; --" AS SELECT 2 AS "a "" $1 %s" """)
    run('CREATE SCHEMA "My sales"; CREATE VIEW "My sales"."a.b" AS SELECT x FROM kept')
    assert rows(url, table=name) == [{'a " $1 %s': 2}]
    assert rows(url, table="My sales.a.b") == rows(url, table="public.kept") == [{"x": 1}]
    for text in ("kept; DROP TABLE kept", "(SELECT 1) AS q", "Kept"):
        with pytest.raises(DataError, match="has no table"):
            rows(url, table=text)
    with pytest.raises(DataError, match=r"'kept'.*pass table="):
        rows(url)


def test_only_declared_columns_are_fetched(run, url):
    run("CREATE TABLE t AS SELECT 0 AS x; CREATE VIEW v AS SELECT x, 1 / x AS fails FROM t")
    assert rows(url, table="v", columns=["x"]) == [{"x": 0}]
    with pytest.raises(DataError, match="division by zero"):
        rows(url, table="v")


def test_nothing_can_be_written(run, url):
    run("CREATE SEQUENCE s; CREATE VIEW v AS SELECT nextval('s') AS x")
    with pytest.raises(DataError, match="read-only transaction"):
        rows(url, table="v")


def test_a_role_gets_the_columns_and_rows_that_it_may_see(run, reader):
    run("CREATE TABLE t AS SELECT n AS x, 'secret' AS y FROM generate_series(1, 3) n; GRANT SELECT (x) ON t TO public")
    assert rows(reader, table="t") == [{"x": 1}, {"x": 2}, {"x": 3}]
    run("ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (x = 2)")
    with pytest.warns(DataWarning, match="row-level security"):
        assert rows(reader, table="t") == [{"x": 2}]


def test_the_tables_of_an_opening_share_a_snapshot_that_ends_with_the_first_query(run, url, noise_off):
    run(SHOP)
    shop = Database(epsilon=10)
    shop.add_private("orders", url, table="orders", unit="customer")
    run("INSERT INTO orders VALUES (21, 1); INSERT INTO lines VALUES (21, 100); ALTER TABLE orders ADD note text")
    shop.add_private("lines", url, table="lines", unit=Via("order_id", "orders", "id"))
    assert has_others(run, 1)
    assert shop.sql(JOIN, epsilon=1).to_arrow().to_pylist() == [{"total": 150}]
    PrivateTable(url, table="customers", epsilon=1)
    assert has_others(run, 0)


def test_a_query_in_a_forked_child_leaves_its_parents_snapshot_alone(run, url, noise_off):
    run(SHOP)
    shop = Database(epsilon=10)
    orders = shop.add_private("orders", url, table="orders", unit="customer")
    run("INSERT INTO lines VALUES (1, 100)")
    with mock.patch("pinqpy.io.databases.opening.os", wraps=os) as child:
        child.getpid.return_value = os.getpid() + 1
        orders.noisy_count(epsilon=1)
    shop.add_private("lines", url, table="lines", unit=Via("order_id", "orders", "id"))
    assert shop.sql(JOIN, epsilon=1).to_arrow().to_pylist() == [{"total": 150}]


@pytest.mark.parametrize(
    "change",
    ["TRUNCATE lines; INSERT INTO lines VALUES (1, 1)", "ALTER TABLE lines ALTER price TYPE float8"],
)
def test_a_table_that_is_rewritten_meanwhile_is_not_taken_for_empty(run, url, change):
    run(SHOP)
    shop = Database(epsilon=10)
    shop.add_private("orders", url, table="orders", unit="customer")
    run(change)
    with pytest.raises(DataError, match="lines was truncated"):
        shop.add_private("lines", url, table="lines", unit=Via("order_id", "orders", "id"))


def test_a_connection_that_drops_is_an_error_and_no_shorter_table(run, url):
    ending = "CASE WHEN n = 9000 THEN pg_terminate_backend(pg_backend_pid()) END"
    run(f"CREATE VIEW v AS SELECT repeat('x', 2000) AS wide, {ending} AS ends FROM generate_series(1, 20000) n")
    run("CREATE TABLE t AS SELECT 1 AS x")
    shop = Database(epsilon=1)
    with pytest.raises(DataError, match=r"Cannot read 'v' in .*connection"):
        shop.add_private("v", url, table="v", rows_per_unit=1)
    shop.add_private("t", url, table="t")
    assert list(shop) == ["t"]
    shop.sql("SELECT COUNT(*) FROM t", epsilon=1)


def test_spellings_that_the_database_takes_for_one_person_are_refused(run, url):
    run("CREATE EXTENSION citext; CREATE TABLE t (email citext); INSERT INTO t VALUES ('a@x'), ('b@x')")
    PrivateTable(url, table="t", unit="email", epsilon=1)
    run("INSERT INTO t VALUES ('A@x')")
    with pytest.raises(DataError, match="3 spellings of what the database takes for 2 people"):
        PrivateTable(url, table="t", unit="email", epsilon=1)


@pytest.mark.parametrize(
    ("kind", "one", "other"), [("jsonb", "1", "1.0"), ("interval", "1 day", "24 hours"), ("pair", "(1,2)", "(1.0,2)")]
)
def test_a_unit_of_a_type_with_several_spellings_is_refused(run, url, kind, one, other):
    run(f"CREATE TYPE pair AS (a numeric, b int); CREATE TABLE a (id {kind}); CREATE TABLE b (id {kind})")
    run(f"INSERT INTO a VALUES ('{one}'); INSERT INTO b VALUES ('{other}')")  # each has one spelling by itself
    for table in "ab":
        with pytest.raises(DataError, match="could have several spellings"):
            PrivateTable(url, table=table, unit="id", epsilon=1)


def test_a_partitioned_table_is_drafted_once(run, url, tmp_path):
    run(
        "CREATE TABLE t (x int) PARTITION BY LIST (x); CREATE TABLE t1 PARTITION OF t DEFAULT; INSERT INTO t VALUES (1)"
    )
    command("init", url, "--epsilon", "1", "--output", str(tmp_path / "t.toml"))
    assert list(Database.open(tmp_path / "t.toml")) == ["t"]


def test_a_connection_of_the_curators_is_left_as_it_was(run, url):
    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute("CREATE TEMPORARY TABLE t AS SELECT 1.5 AS x")
        assert rows(connection, table="t") == [{"x": 1.5}]
        assert cursor.execute("SELECT count(*) FROM t").fetchall() == [(1,)]


def test_a_wrong_password_is_not_shown(run, reader, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "hunter3")
    with pytest.raises(DataError, match=r"password authentication failed.*PGPASSWORD") as caught:
        rows(reader, table="t")
    assert "hunter3" not in str(caught.value)


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:hunter2@/shop?host={}",
        "postgresql://me:hunter2/#?%zz@/shop?host={}",
        " 'postgresql://me:hunter2@/shop?host={}'",
        "postgresql+psycopg://me:hunter2@/shop?host={}",
        "postgresql:///shop?host={}&pass%77ord=hunter2",
        "postgresql:///shop?host={}&sslpassword=hunter2",
        "host={} password = hunter2",
    ],
)
def test_an_address_with_a_password_is_refused_and_not_repeated(address, tmp_path):
    address, file = address.format(tmp_path), tmp_path / "shop.toml"
    file.write_text(f'version = 2\nledger = "l"\nbudget.epsilon = 1\ntables.t.url = "{address}"')
    for use in (
        lambda: source_of(address, None),
        lambda: PrivateTable(Path(address), table="t", epsilon=1),
        lambda: Database.open(address),
        lambda: Database.open(file),
        lambda: command("init", address, "--epsilon", "1"),
    ):
        with pytest.raises(DataError, match="PGPASSWORD") as caught:
            use()
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("kind", ["citext", "text COLLATE loose", "char(5) COLLATE loose"])
def test_two_tables_may_not_spell_one_person_in_two_ways(run, url, kind):
    run("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    run(f"CREATE EXTENSION citext; CREATE TABLE a (id {kind}); CREATE TABLE b (LIKE a); CREATE TABLE c (id varchar)")
    run("INSERT INTO a VALUES ('a@x'); INSERT INTO b VALUES ('A@x'); INSERT INTO c VALUES ('c@x')")
    database = Database(epsilon=1)
    for name in "ac":
        database.add_private(name, url, table=name, unit="id")
    with pytest.raises(DataError, match="spell in two ways"):
        database.add_private("b", url, table="b", unit="id")


@pytest.mark.parametrize("kind", ["text COLLATE loose", "char(5) COLLATE loose", "address"])
def test_a_unit_with_a_nondeterministic_collation_is_checked(run, url, kind):
    run("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    run(f"CREATE DOMAIN address AS varchar COLLATE loose; CREATE TABLE t (id {kind}); CREATE VIEW v AS TABLE t")
    run("INSERT INTO t VALUES ('a@x'), ('A@x')")
    for table in "tv":
        with pytest.raises(DataError, match="2 spellings"):
            PrivateTable(url, table=table, unit="id", epsilon=1)


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_padding_does_not_split_a_person_between_char_and_varchar(run, url, order, noise_off):
    def people():
        database = Database(epsilon=1)
        one, other = (database.add_private(name, url, table=name, unit="id") for name in order)
        return one.concat(other).noisy_count(epsilon=1, max_rows=1)

    run("CREATE TABLE a (id char(5) PRIMARY KEY); CREATE TABLE b (id varchar REFERENCES a)")
    run("INSERT INTO a VALUES ('x'), ('y'); INSERT INTO b VALUES ('x')")
    assert people() == 2
    run("INSERT INTO b VALUES ('y    ')")
    with pytest.raises(DataError, match="spell in two ways"):
        people()


@pytest.mark.parametrize("order", ["ab", "ba"])
@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("citext", "citext"),
        ("citext", "text"),
        ("text COLLATE loose", 'text COLLATE "C"'),
        ("char(5) COLLATE loose", 'varchar COLLATE "POSIX"'),
    ],
)
def test_two_tables_are_compared_by_the_equality_of_each_whatever_the_search_path(run, url, one, other, order):
    def opened():
        database = Database(epsilon=1)
        for name in order:
            database.add_private(name, f"{url}&options=-c%20search_path%3D", table=f"public.{name}", unit="id")
        return sorted(database)

    run("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    run(f"CREATE EXTENSION citext; CREATE TABLE a (id {one}); CREATE TABLE b (id {other})")
    run("INSERT INTO a VALUES ('ann'), ('bo'); INSERT INTO b VALUES ('ann')")
    assert opened() == ["a", "b"]
    run("INSERT INTO b VALUES ('Bo')")
    with pytest.raises(DataError, match="spell in two ways"):
        opened()


@pytest.mark.parametrize("kinds", [("citext", "text"), ("text", "text COLLATE loose")])
def test_units_that_fold_are_refused_through_roles_that_cannot_compare_them(run, url, reader, kinds):
    run("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    run("CREATE EXTENSION citext; CREATE TABLE a (id {}); CREATE TABLE b (id {})".format(*kinds))
    run("CREATE TABLE c (id text); CREATE TABLE d (id char(5)); GRANT SELECT ON b, d TO public")
    run("INSERT INTO a VALUES ('Ann'); INSERT INTO b VALUES ('ann')")
    folding, plain = Database(epsilon=1), Database(epsilon=1)
    folding.add_private("a", url, table="a", unit="id")
    with pytest.raises(DataError, match="two connections"):
        folding.add_private("b", reader, table="b", unit="id")
    plain.add_private("c", url, table="c", unit="id")
    plain.add_private("d", reader, table="d", unit="id")
    assert list(plain) == ["c", "d"]
    for database in (folding, plain):
        database.sql(f"SELECT COUNT(*) FROM {next(iter(database))}", epsilon=1, max_rows=1)  # ends its transactions


def test_a_numeric_with_a_fraction_is_no_unit_and_no_integer(run, url):
    run("CREATE TABLE t AS SELECT 1.10 AS id, 1.234 AS x, 7.00 AS whole")
    PrivateTable(url, table="t", unit="whole", read={"columns": {"whole": {"type": "text"}}}, epsilon=1)
    with pytest.raises(DataError, match="unit 'id' has a number with a fraction"):
        PrivateTable(url, table="t", unit="id", read={"columns": {"id": {"type": "text"}}}, epsilon=1)
    with pytest.raises(DataError, match="not all integers"):
        rows(url, table="t", decimal=",", columns={"x": {"type": "integer"}})


def test_no_connections_encoding_respells_a_person(run, url):
    run("CREATE TABLE t AS SELECT 'JosÃ©'::text AS id")
    with dbapi.connect(f"{url}&client_encoding=LATIN1") as connection, pytest.raises(DataError, match="is LATIN1"):
        rows(connection, table="t")
    with dbapi.connect(f"{url}&client_encoding=UTF8") as connection:
        assert rows(connection, table="t") == rows(f"{url}&client_encoding=LATIN1", table="t") == [{"id": "JosÃ©"}]


def test_an_address_is_read_as_it_is_exported(run, url):
    run("CREATE TABLE t AS SELECT '10.0.0.1'::inet AS id, '{::1,10.0.0.0/8,NULL}'::inet[] AS seen")
    assert rows(url, table="t") == [{"id": "10.0.0.1", "seen": ["::1", "10.0.0.0/8", None]}]


def test_an_address_is_compared_with_other_units_as_it_is_read(run, url):
    run("CREATE TABLE a AS SELECT '10.0.0.1'::inet AS id; CREATE TABLE b AS SELECT '10.0.0.1'::text AS id")
    run("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    run("INSERT INTO a VALUES ('abcd::1'); CREATE TABLE c AS SELECT 'ABCD::1'::text COLLATE loose AS id")
    database = Database(epsilon=1)
    database.add_private("a", url, table="a", unit="id")
    database.add_private("b", url, table="b", unit="id")
    with pytest.raises(DataError, match="spell in two ways"):
        database.add_private("c", url, table="c", unit="id")


def test_money_leads_to_nobody_since_each_session_has_its_own_scale(run, url):
    run("CREATE TABLE t AS SELECT 1 AS id, 7::money AS code, 7.0 AS key")
    database = Database(epsilon=1)
    with pytest.raises(DataError, match="is money"):
        database.add_private("a", url, table="t", unit="code")
    database.add_private("a", url, table="t", unit="id")
    with pytest.raises(DataError, match="is money"):
        database.add_private("b", url, table="t", unit=Via("key", "a", "code"))
    database.sql("SELECT COUNT(*) FROM a", epsilon=1, max_rows=1)  # ends its transaction
