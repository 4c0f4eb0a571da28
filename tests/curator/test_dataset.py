import tomllib
from datetime import date

import pytest

from pinqpy import Database, DataError, Via, col, create_ledger
from pinqpy.io.dataset import Budget, load
from pinqpy.io.draft import draft

SHOP = """
version = 1
ledger = "shop.ledger"

[budget]
epsilon = 4
delta = 1e-6

[tables.lines]
file = "data/lines.csv"
unit = { column = "sale", table = "sales", target = "id" }
missing_unit = "drop"
columns.price = { type = "float", bounds = [0, 100] }

[tables.sales]
file = "data/sales.csv"
unit = "customer"
date_formats = ["%d/%m/%Y"]

[tables.sales.columns]
day = { type = "date", bounds = [2024-01-01, 2024-12-31] }
country = { type = "text", keys = ["DE", "NA"], null_key = true }

[tables.countries]
file = "data/countries.jsonl"
public = true
"""


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/sales.csv").write_text("id,customer,day,country\n1,7,01/02/2024,NA\n2,7,02/02/2024,\n3,8,,DE\n")
    (tmp_path / "data/lines.csv").write_text("sale,price\n1,5\n1,500\n3,1\n9,1\n")
    (tmp_path / "data/countries.jsonl").write_text('{"code": "DE"}\n')
    (tmp_path / "shop.toml").write_text(SHOP)
    return tmp_path / "shop.toml"


def test_a_dataset_file_is_read_without_its_data(tmp_path):
    (tmp_path / "shop.toml").write_text("\ufeff" + SHOP.replace("\n", "\r\n"), encoding="utf-8")
    dataset = load(tmp_path / "shop.toml")
    assert (dataset.budget, dataset.ledger) == (Budget(4, 1e-6), tmp_path / "shop.ledger")
    tables = {table.name: table for table in dataset.tables}
    assert list(tables).index("sales") < list(tables).index("lines")
    assert (tables["lines"].unit, tables["lines"].source.path) == (
        Via("sale", "sales", "id"),
        tmp_path / "data/lines.csv",
    )
    assert tables["sales"].keys == {"country": ["DE", "NA", None]}
    assert tables["sales"].bounds == {"day": (date(2024, 1, 1), date(2024, 12, 31))}
    assert [name for name in tables if tables[name].public] == ["countries"]


def test_a_database_opens_as_its_file_says(shop, noise_off):
    create_ledger(shop.with_suffix(".ledger"), epsilon=4, delta=1e-6)
    database = Database.open(shop)
    assert database["lines"].noisy_sum("price", max_rows=5, epsilon=1) == pytest.approx(106)
    february = database["sales"].where(col("day") >= date(2024, 2, 1))
    counts = february.group_by("country").noisy_count(max_rows=5, epsilon=1).to_arrow().to_pydict()
    assert dict(zip(*counts.values(), strict=True)) == {"DE": 0, "NA": 1, None: 1}
    assert Database.open(shop).budget.remaining.epsilon == 2


def test_a_missing_ledger_is_no_new_budget(shop):
    with pytest.raises(DataError, match=r"shop\.ledger is missing"):
        Database.open(shop)
    assert not shop.with_suffix(".ledger").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("epsilon", "epsilom", "Did you mean 'epsilon'"),
        ('unit = "customer"', 'units = "customer"', "Did you mean 'unit'"),
        ("bounds = [0", "bound = [0", "column 'price'.*Did you mean 'bounds'"),
        ("target", "traget", "Did you mean 'target'"),
        ("[tables.countries]", "[table.countries]", "Did you mean 'tables'"),
        ("delta = 1e-6", 'unit = "customer"', r"setting of \[tables.NAME\]"),
        ('"float"', '"flaot"', "Did you mean 'float'"),
        ('table = "sales"', 'table = "sale"', "Did you mean 'sales'"),
        ('table = "sales"', 'table = "lines"', "circle"),
        ("public = true", 'public = "false"', "must be true or false"),
        ("public = true", 'public = true\nunit = "code"', "is public"),
        ("epsilon = 4", "epsilon = true", "must be a number"),
        ("epsilon = 4", "epsilon = inf", "finite"),
        ("epsilon = 4", "epsilon = 4\nrho = 1", "not both"),
        ("version = 1", "version = 3\nnew = 1", "version is 3"),
        ("version = 1", "", "needs the setting 'version'"),
        ('ledger = "shop.ledger"', "", "needs the setting 'ledger'"),
        ('keys = ["DE", "NA"], ', "", "no keys"),
        ('"drop"', '"ignore"', "missing_unit"),
        ('["%d/%m/%Y"]', "[1]", "list of texts"),
        ('date_formats = ["%d/%m/%Y"]', 'encoding = "klingon"', "encoding"),
        ('{ type = "float", bounds = [0, 100] }', '"float"', "must be a table"),
        ('"customer"', "“customer”", "line 17"),
        ("epsilon = 4", "epsilon = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_an_error_that_names_it(shop, old, new, message):
    shop.write_text(SHOP.replace(old, new), encoding="utf-8")
    with pytest.raises(DataError, match=f"shop.toml.*{message}"):
        load(shop)


def test_names_stay_text_in_a_draft():
    names = ['a" = 1\n[budget]', "a.b", "\\u0041", "\x1b[2J\x7f\t", "{name}", "größe 😀", "# c"]
    settings = {"version": 1, "ledger": "a'b", "budget": {"epsilon": 1e-7}, "tables": {"t.1": {"file": 'C:\\"x'}}}
    text = draft(
        settings,
        dict.fromkeys(
            settings["tables"], ([*names, "list"], {"columns": {name: {"type": "integer"} for name in names}})
        ),
        {},
    )
    assert text.replace("\n", "").isprintable()
    drafted = tomllib.loads(text)
    assert drafted["tables"]["t.1"].pop("columns") == {name: {"type": "integer"} for name in names} | {"list": {}}
    assert drafted == settings | {"reuse": True, "data_version": "1"}
