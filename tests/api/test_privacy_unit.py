from html import escape

import pytest

from pinqpy import Database, PrivateTable, Via, agg


@pytest.mark.parametrize(
    ("declared", "person"),
    [({}, "one row"), ({"rows_per_unit": 3}, "up to 3 rows"), ({"unit": "<b>"}, "all rows with one value of '<b>'")],
)
def test_budget_and_explain_say_what_a_person_is(declared, person):
    table = PrivateTable({"<b>": [1, 2], "x": [3, 4]}, epsilon=1, **declared).select("x")
    assert table.budget.privacy_unit == person
    for shown in table.budget, table.explain(n=agg.count(), epsilon=1):
        assert f"A person is {person}." in repr(shown)
        assert escape(f"A person is {person}.") in shown._repr_html_()


def test_a_person_is_described_in_each_private_table():
    shop = Database(epsilon=1)
    assert "person" not in repr(shop.budget)
    shop.add_private("orders", {"customer": [1], "id": [2]}, unit="customer")
    shop.add_private("lines", {"order": [2]}, unit=Via("order", "orders", "id"))
    shop.add_public("products", {"id": [1]})
    person = "all rows with one value of 'customer' in orders; the rows that refer to theirs in lines"
    assert shop.budget.privacy_unit == person
