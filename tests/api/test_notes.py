"""An answer says what its intervals leave out."""

from datetime import date, timedelta

import numpy as np
import pytest

from pinqpy import Database, PrivateTable

pytestmark = pytest.mark.usefixtures("seeded")


def test_bounds_that_drop_rows_say_so():
    data = {"u": [1, 1, 2], "year": [1997, 1998, 1997]}
    people = PrivateTable(data, epsilon=9, unit="u", keys={"year": [1997, 1998], "u": [1, 2]})
    assert people.limit_rows(2).noisy_count(epsilon=1).notes[0].startswith("limit_rows keeps 2 rows of each person")
    part = people.partition("year", max_parts=1)[1997]
    assert "max_parts keeps each person in 1 part, and drops" in repr(part.noisy_count(epsilon=1, max_rows=1))
    assert not people.partition("u")[1].noisy_count(epsilon=1, max_rows=1).notes  # a person is in one part anyway
    assert not people.partition("year")[1997].noisy_count(epsilon=1, max_rows=1).notes

    rows = Database(epsilon=9)
    for name in "a", "b":
        rows.add_private(name, {"k": [1, 1]})
    answer = rows.sql("SELECT COUNT(*) FROM a JOIN b USING (k)", epsilon=1, max_matches=3)
    assert [note.partition(":")[0] for note in answer.notes] == [
        "max_matches keeps 3 rows of each key, and drops the others"
    ]


@pytest.mark.parametrize("person", [{"rows_per_unit": 1}, {"unit": "u"}], ids=["rows", "people"])
@pytest.mark.parametrize("common, told", [(0.6, "about 60%"), (0.9, "about 90%"), (1, "nearly all")])
def test_selected_keys_say_what_they_cover_and_how_to_get_the_rest(person, common, told):
    rows = np.arange(40_000)
    days = [date(2000, 1, 1) + timedelta(int(n)) for n in np.where(rows < common * 40_000, rows % 3, rows)]
    table = PrivateTable({"u": rows // 2, "day": days}, epsilon=9, delta=1e-5, **person)
    answer = table.group_by("day").noisy_count(epsilon=4)
    [note] = [note for note in answer.notes if note.startswith("Selected keys")]
    assert told in note and "range of dates" in note
    assert (answer.reason == note) == (common < 0.8)
    ranged = table.where("day BETWEEN DATE '2000-01-01' AND DATE '2000-01-09'").group_by("day").noisy_count(epsilon=4)
    assert len(ranged) == 9


def test_an_empty_answer_says_why():
    answer = PrivateTable({"x": ["a", "b"]}, epsilon=1, delta=1e-6).group_by("x").noisy_count(epsilon=1)
    assert not len(answer) and answer.reason.startswith("No key is common enough")
