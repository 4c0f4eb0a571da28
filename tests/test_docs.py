"""Every code block of the manual runs, and so does every example."""

import os
import re
import runpy
import tomllib
from importlib.util import find_spec
from unittest.mock import patch

import duckdb
import pytest

from pinqpy import Database
from tests.pages import ROOT, Reader, terminal_environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    return terminal_environment(tmp_path_factory.mktemp("terminal"))


@pytest.fixture
def reader(tmp_path, monkeypatch, environment):
    """In a folder that looks like the project's root, so that what a page writes lands outside it."""
    for name in "examples", "Makefile", "pyproject.toml":
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    with patch.dict(os.environ), Reader(environment) as reader:
        yield reader


@every_page
def test_a_pages_code_runs(page, reader):
    reader.read(page.read_text("utf-8"))


@pytest.mark.parametrize(
    "page, complaint",
    [
        ("```\ntrue\n```", "no kind"),
        ("```sql\nSELECT 1\n```", "no kind"),
        ("Indented:\n\n    true", "no kind"),
        ("- In a list:\n  ```sh\n  false\n  true\n  ```", "false"),
        ("```sh\nmake nothing\n```", "make nothing"),
        ("```text\n3\n```", "block before it"),
        ("```python\nprint('1 ± 2; cost 0.1')\n```\n```text\n3 ± 4; cost 0.2\n```", "The output is"),
        ("```console\n$ echo 1\n2\n```", "The output is"),
        ("```pycon\n>>> 1\n2\n```", "Expected"),
        ("```toml\n# a.toml\nversoin = 1\n```", "version"),
    ],
    ids=ascii,
)
def test_a_wrong_block_fails(reader, page, complaint):
    with pytest.raises(Exception, match=complaint):
        reader.read(page)


@every_page
def test_the_commands_in_a_pages_prose_exist(page):
    text, project = page.read_text("utf-8"), tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    for module in re.findall(r"python -m (\w+(?:\.[a-z_]+)*)", text):
        assert find_spec(module), module
    for target in re.findall(r"`make (\w+)`", text):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
    for extras in re.findall(r'"(?:\.|pinqpy)\[([\w,]+)\]"', text):
        assert set(extras.split(",")) <= project["optional-dependencies"].keys()


@every_page
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], anchor


def run_example(name, capsys):
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def test_the_demo_ends_with_a_refusal(capsys):
    *answers, last = run_example("census.py", capsys).splitlines()
    assert "± 30 (95%)" in answers[0] and "remaining ε = 0.3" in answers[-2] and last.startswith("Refused")


def test_the_flights_example_finds_most_destinations(capsys, seeded):
    counted, alone = re.search(
        r"That is (\d+) with a count; as keys alone: (\d+)", run_example("flights.py", capsys)
    ).groups()
    assert int(counted) >= 55 and int(alone) >= 70


def test_the_intervals_of_the_purchases_example_hold_duckdbs_answers(seeded):
    example = runpy.run_path(str(ROOT / "examples/purchases.py"))
    purchases, shop, held = example["purchases"](), Database(epsilon=5, delta=1e-5), []
    shop.add_private("purchases", purchases, unit="customer")
    oracle = duckdb.connect().register("purchases", purchases)
    for query in example["QUERIES"].values():
        exact, found = oracle.sql(query).df(), shop.sql(query, epsilon=1).intervals().to_pandas()
        assert len(found) == len(exact)
        for name in (name for name in exact if f"{name}_low" in found):
            within = exact[name].between(found[f"{name}_low"], found[f"{name}_high"])
            held += within[exact[name].notna()].tolist()
    assert len(held) > 100 and sum(held) >= 0.93 * len(held)


def test_the_tutorials_pictures_are_drawn(tmp_path, seeded):
    runpy.run_path(str(ROOT / "examples/tutorial.py"))["main"](tmp_path)
    shown = re.findall(r"images/(.*?\.png)", (ROOT / "docs/tutorial.md").read_text("utf-8"))
    assert sorted(shown) == sorted(path.name for path in tmp_path.iterdir())
