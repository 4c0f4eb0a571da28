"""The page, in headless Chromium. The tests share a browser and a server, and each has an analyst of its own."""

import csv
import re
import shutil
from datetime import date, timedelta
from itertools import count
from threading import Event

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.noiseless import switch_noise_off
from pinqpy import Database, Periods
from pinqpy.curator.protocol import RequestedBudget
from pinqpy.privacy.cost import Cost
from pinqpy.privacy.ledger import Account
from pinqpy.server import messages
from tests.served import Server

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MARKUP = '<img src=x onerror="document.title=1">'
TEXTS = [MARKUP, "=1+1", " @a", "-2+3", 'a,"b"\t=c', "Zürich"]
LONG = [f"A label that differs from the next only at its end, {i}" for i in range(3)]
COUNT = "SELECT COUNT(*) AS n FROM people"
PHONE = {"width": 360, "height": 640}

pytestmark = [pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH"), pytest.mark.xdist_group("page")]
_names = count()


@pytest.fixture(scope="module")
def server(host):
    database, rows = Database(epsilon=1000, delta=1e-3), range(1480)
    keys = {"age": range(17, 91), "sex": ["F", "M"], "<b>": TEXTS, "job": LONG, "zip": range(600)}
    keys["day"] = [date(2024, 1, 1) + timedelta(days) for days in range(50)]
    people = {name: [values[i % len(values)] for i in rows] for name, values in keys.items()} | {"pay": list(rows)}
    database.add_private("people", people, rows_per_unit=1, keys=keys, bounds={"age": (17, 90)})
    database.add_public("regions", {"zip": [1, 2], "region": ["north", "south"]})
    with pytest.MonkeyPatch.context() as patch:
        switch_noise_off(patch)
        patch.setattr(messages, "CHECK_SECONDS", 120)  # for a crowded machine
        server = Server(host, database._curator)  # whose workers keep the patches
    with server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        chromium = playwright.chromium.launch(executable_path=CHROMIUM)
        yield chromium.new_context(permissions=["clipboard-read", "clipboard-write"])


class Analyst:
    """With a tab of their own."""

    def __init__(self, page, server):
        self.page, self.server, self.name = page, server, f"analyst {next(_names)}"
        self.token = self.new_token()
        self.http = server.client(self.token)

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def new_token(self):
        return self.server.token(self.name, **({} if self.server.service.tokens.total.rho else {"epsilon": 4}))

    def sign_in(self, token=None):
        self["#token"].fill(token or self.token)
        self["#token"].press("Enter")

    def write(self, sql, epsilon=0.1):
        self["#sql"].fill(sql)
        self["#amount"].fill(str(epsilon))

    def run(self, sql, epsilon=0.1):
        self.write(sql, epsilon)
        self["#run"].click()
        expect(self["#answer progress"]).to_have_count(0)

    def charges(self):
        return [past["cost"]["epsilon"] for past in self.http.get("history").json()]

    def button(self, name):
        return self.page.get_by_role("button", name=name)


@pytest.fixture
def visitor(browser, server):
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
    page.goto(server.url)
    yield (analyst := Analyst(page, server))
    page.close()
    server.service.tokens.revoke(analyst.name)
    assert not faults


@pytest.fixture
def ann(visitor):
    visitor.sign_in()
    expect(visitor["#history"]).to_contain_text("nothing yet")
    return visitor


def test_a_first_visit_has_a_query_ready_and_keeps_the_focus(ann):
    expect(ann["#sql"]).to_be_focused()
    expect(ann["#schema summary"]).to_have_text(["peopleprivate", "regionspublic"])
    expect(ann["#person"]).to_have_text("A person is one row.")
    expect(ann["#preview"]).to_contain_text("n ± 15")
    ann["#help summary"].click()
    expect(ann["#help"]).to_contain_text(re.compile("epsilon.*delta", re.DOTALL))
    ann["#run"].press("Enter")
    expect(ann["#remaining"]).to_contain_text("ε = 3.8 left of 4")
    expect(ann["#run"]).to_be_focused()


def test_users_text_stays_text_on_the_page_and_in_a_spreadsheet(ann):
    ann.run('SELECT "<b>", COUNT(*) - 300 AS "=n" FROM people GROUP BY 1 -- <img src=y>')
    expect(ann["#history li"]).to_contain_text("<img src=y>")
    for part in "#schema", "#answer table", "#answer figure":
        expect(ann[part]).to_contain_text(MARKUP)
    assert ann["img"].count() == 0
    with ann.page.expect_download() as download:
        ann.button("Download CSV").click()
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    assert header == ["<b>", "'=n", "'=n_low", "'=n_high"]
    assert {row[0] for row in rows} == {MARKUP, "'=1+1", "' @a", "'-2+3", 'a,"b"\t=c', "Zürich"}
    assert [MARKUP, -53, -83, -23] in rows
    ann.button("Copy").click()
    expect(ann.button("Copied")).to_be_visible()
    copied = ann.page.evaluate("navigator.clipboard.readText()").splitlines()
    assert {"'=1+1\t-53\t-83\t-23", 'a,"b" =c\t-54\t-84\t-24'} < set(copied) and len(copied) == 7


def test_an_answer_returns_from_the_history_as_it_was_first_shown(ann):
    ann.run("SELECT sex, AVG(pay) AS pay FROM people GROUP BY 1", 1)
    shown = ann["#answer .results, #answer .notes"]
    first = [part.inner_html() for part in shown.all()]
    assert len(first) == 2 and "±" in first[0] and "<svg" in first[0]
    ann.run(COUNT, 0.5)
    ann.button("AVG(pay)").click()
    expect(ann["#answer h2"]).to_have_text("Answer 1")
    assert [part.inner_html() for part in shown.all()] == first
    expect(ann["#answer .heading"]).to_contain_text("cost ε = 1")
    expect(ann["#sql"]).to_have_value(COUNT)


def test_nothing_is_cut_unsaid_from_an_answer_or_the_history(ann):
    ann.run("SELECT zip, COUNT(*) AS n FROM people GROUP BY 1")
    for _ in range(messages.HISTORY_SHOWN):
        ann.http.post("sql", json={"sql": COUNT, "epsilon": 0.001}).raise_for_status()
    ann.page.reload()
    ann.button("Show earlier queries (1 more)").click()
    ann.button("SELECT zip").click()
    expect(ann["#answer h2"]).to_have_text("Answer 1")
    expect(ann["#answer"]).to_contain_text("The first 500 rows of 600")
    ann.button("Show more").click()
    expect(ann["#answer tbody tr"]).to_have_count(600)


def test_a_second_click_or_a_held_key_pays_nothing(ann):
    ann.run(COUNT)
    ann["#run"].click()
    for _ in range(4):
        expect(ann["#run"]).to_have_text("Show answer")
        ann["#amount"].focus()
        ann.page.keyboard.down("Enter")
    expect(ann["#answer dd"]).to_have_text("1,480 ± 30")
    assert ann.charges() == [0.1]
    ann.button("pay again").click()
    ann.run(COUNT)
    assert ann.charges() == [0.1, 0.1]


def test_a_reload_during_a_query_keeps_the_answer_the_draft_and_the_cost(ann, monkeypatch):
    handle, begun, go = ann.server.service.handle, Event(), Event()

    def slow(name, token, request, key):
        if request.operation == "sql":
            begun.set()
        return go.wait(60) and handle(name, token, request, key)

    monkeypatch.setattr(ann.server.service, "handle", slow)
    monkeypatch.setattr(messages, "WAIT_SECONDS", 0.2)
    ann.write(COUNT, 0.02)
    ann["#run"].click()
    assert begun.wait(30)
    ann["#sql"].fill("SELECT my next")
    ann.page.reload()
    expect(ann["#answer h2"]).to_have_text("Running…")
    go.set()
    expect(ann["#answer dd"]).to_have_text("1,480 ± 150")
    expect(ann["#sql"]).to_have_value("SELECT my next")
    expect(ann["#amount"]).to_have_value("0.02")
    assert ann.charges() == [0.02]


def test_a_reply_that_a_proxy_loses_is_fetched_again(ann):
    def lose(route):
        route.fetch()
        route.fulfill(status=504, body="<html>Gateway Time-out</html>")

    ann.page.route("**/sql", lose, times=2)
    ann.run(COUNT)
    expect(ann["#answer dd"]).to_have_text("1,480 ± 30")
    assert ann.charges() == [0.1]


def test_a_failed_request_is_explained_and_keeps_the_query(ann):
    ann.page.route("**/sql", lambda route: route.fulfill(status=500, body="<html>oops</html>"), times=1)
    ann.run(COUNT)
    expect(ann["#answer"]).to_contain_text(re.compile("Something between you and the server.*charged only once"))
    ann.page.route("**/sql", lambda route: route.abort())
    ann.page.evaluate("() => { const later = setTimeout; window.setTimeout = (action) => later(action) }")
    ann["#run"].click()
    expect(ann["#answer"]).to_contain_text("cannot be reached")
    ann.page.unroute("**/sql")
    ann["#run"].click()
    expect(ann["#answer dd"]).to_have_text("1,480 ± 30")


def test_the_card_names_its_query_and_a_refusal_outlasts_the_preview(ann):
    ann.run(COUNT)
    expect(ann["#preview"]).to_contain_text("You have paid")
    expect(ann["#other"]).to_be_hidden()
    ann.write(other := f"{COUNT} WHERE age > 30", 9)
    expect(ann["#answer pre"]).to_have_text(COUNT)
    expect(ann["#other"]).to_be_visible()
    ann["#run"].click()
    expect(ann["#preview"]).to_contain_text("more than remains")
    expect(ann["#answer .error"]).to_contain_text("Nothing was charged")
    expect(ann["#answer pre"]).to_have_text(other)
    assert ann["#answer dd"].count() == 0


def test_a_query_that_did_not_finish_replaces_the_answer_before_it(ann):
    account = Account(ann.server.service.tokens.find(ann.token).root)
    ann.server.service.ledger.charge(account, Cost(1), "SELECT slow", ann.name)
    ann.run(COUNT)
    ann.button("SELECT slow").click()
    expect(ann["#answer"]).to_contain_text("did not finish")
    assert ann["#answer dd"].count() == 0


def test_what_remains_is_rounded_down_and_can_be_spent(ann):
    ann.run(COUNT, 3.33334)
    expect(ann["#remaining"]).to_contain_text("ε = 0.6666 left")
    ann["#amount"].fill("1")
    ann.button("Spend the remaining 0.6666").click()
    ann["#run"].click()
    expect(ann["#remaining"]).to_contain_text("ε = 6e-5 left")


def test_ordered_keys_make_lines_two_keys_make_series_and_labels_are_whole(ann):
    ann.run("SELECT age, COUNT(*) AS n FROM people GROUP BY 1")
    assert [ann[f"#answer {part}"].count() for part in (".band", "circle", ".bar")] == [1, 74, 0]
    ann.run("SELECT sex, day, COUNT(*) AS n FROM people GROUP BY 1, 2")
    expect(ann["#answer .key"]).to_have_text(["F", "M"])
    expect(ann["#answer .lines"]).to_contain_text("2024-02-19")
    assert ann["#answer .band"].count() == 2
    ann.run("SELECT job, sex, COUNT(*) AS n FROM people GROUP BY 1, 2")
    expect(ann["#answer .label"]).to_have_text(LONG)
    assert ann["#answer .series-1 .interval"].count() == 3
    ann.run("SELECT age, COUNT(*) AS n FROM people GROUP BY 1 ORDER BY age % 2, age")
    assert ann["#answer .bar"].count() == 74


def test_bounds_limits_and_parameters_reach_the_server_and_outlast_a_reload(ann):
    ann.write("SELECT SUM(pay) AS pay FROM people WHERE sex = $sex AND zip >= $zip AND job <> '$not'", 1)
    expect(ann["#preview"]).to_contain_text("Complete $sex")
    for name, value in {"$sex": "F", "$zip": "0"}.items():
        ann.page.get_by_label(name).fill(value)
    ann["#settings summary"].click()
    ann["#bounds"].click()
    for field, value in zip(ann[".range input"].all(), ["pay", "0", "1"], strict=True):
        field.fill(value)
    ann["#max_matches"].fill("2")
    ann.page.reload()
    expect(ann["#stated"]).to_have_text("bounds, max_matches")
    ann["#preview .error button"].click()
    expect(ann["#max_matches"]).to_be_focused()
    ann["#max_matches"].fill("")
    ann["#run"].click()
    expect(ann["#answer dd"]).to_contain_text("739")
    expect(ann["#answer pre"]).to_contain_text("with pay from 0 to 1, $sex = F, $zip = 0")


def test_a_warning_stands_out_and_its_remedy_leads_to_the_field(ann):
    reason = "There are too few rows. Give bounds=, or spend more."

    def warn(route):
        route.fulfill(json=route.fetch().json() | {"reason": reason, "notes": ["Chosen.", reason]})

    ann.page.route("**/sql", warn)
    ann.run(COUNT)
    expect(ann["#answer .warning"]).to_have_text(reason.replace("=", ""))
    expect(ann["#answer .notes"]).to_have_text("Chosen.")
    ann["#answer .warning button"].click()
    expect(ann["#bounds"]).to_be_focused()


def test_a_budget_in_rho_with_a_unit_pays_for_a_margin(browser, serve):
    database = Database(rho=1)
    database.add_private("orders", {"customer": [1, 1, 2]}, unit="customer")
    server = serve(database._curator)
    with browser.new_page() as page:
        page.goto(server.url)
        (ann := Analyst(page, server)).sign_in()
        expect(ann["#person"]).to_contain_text("all rows with one value of 'customer'")
        ann["#settings summary"].click()
        ann["#max_rows"].fill("2")
        page.reload()
        expect(ann["#preview"]).to_contain_text("Would cost ρ = 0.05")
        ann["#spend"].select_option("within")
        expect(ann["#amount"]).to_be_empty()
        ann.run("SELECT COUNT(*) FROM orders", 20)
        expect(ann["#answer dd"]).to_contain_text("± 20")


def test_a_budget_with_periods_shows_each_and_the_guarantee(browser, serve, monkeypatch):
    monkeypatch.setattr(Periods, "today", lambda _: date(2024, 2, 9))
    database = Database(epsilon=4, periods=Periods("month", "2024-01-01"))
    database.add_private("orders", {"day": [date(2024, 1, 5)]}, time="day")
    server = serve(database._curator)
    with browser.new_page() as page:
        page.goto(server.url)
        (ann := Analyst(page, server)).sign_in(server.service.tokens.add("ann", RequestedBudget(2), by_period=True))
        ann.run("SELECT COUNT(*) FROM orders WHERE month(day) = 1", 2)
        ann["#periods summary"].click()
        expect(ann["#by-period td"]).to_have_text(["2024-02-01", "0", "2", "2024-01-01", "2", "0"])
        expect(ann["#promise"]).to_contain_text("A person with rows in k months loses at most k times that")
        expect(ann["#remaining"]).to_have_text("ε = 2 left of 2, for the period from 2024-02-01")
        ann.write("SELECT COUNT(*) FROM orders")
        expect(ann["#preview"]).to_contain_text("A period that this query reads is spent")


def test_the_preview_tells_when_the_answer_would_come(ann):
    ann.page.route("**/explain", lambda route: route.fulfill(json=route.fetch().json() | {"seconds": 2.5}))
    ann.write(COUNT)
    expect(ann["#preview"]).to_contain_text("Would cost ε = 0.1, and take 2.5 s.")
    ann.page.unroute_all(behavior="wait")


def test_an_empty_answer_says_why(ann):
    ann.run("SELECT pay, COUNT(*) AS n FROM people WHERE age < 0 GROUP BY 1")
    expect(ann["#answer"]).to_contain_text("has no rows")


def test_tokens_that_are_wrong_or_revoked_and_curly_quotes_are_explained(visitor):
    for typed, words in ("wrong", "wrong or revoked"), ("pinq_a’b", "only plain letters"):
        visitor.sign_in(typed)
        expect(visitor["#denied"]).to_contain_text(words)
    visitor.sign_in(f"“{visitor.token}”")
    expect(visitor["#desk"]).to_be_visible()
    visitor.write(sql := f"{COUNT} WHERE sex = ‘F’")
    expect(visitor["#preview"]).to_contain_text("curly quotes")
    visitor.server.service.tokens.revoke(visitor.name)
    visitor["#sql"].press("Control+Enter")
    expect(visitor["#denied"]).to_contain_text("Your query is kept")
    visitor.sign_in(visitor.new_token())
    expect(visitor["#sql"]).to_be_focused()
    expect(visitor["#sql"]).to_have_value(sql)


def test_a_history_that_cannot_be_read_leaves_the_rest_working(ann):
    detail = {"error": "TooLarge", "detail": "The curator can read it with pinqpy history."}
    ann.page.route(re.compile(r"/history"), lambda route: route.fulfill(status=413, json=detail))
    ann.run(COUNT)
    expect(ann["#history"]).to_contain_text("pinqpy history")
    expect(ann["#answer dd"]).to_be_visible()


def test_on_a_phone_all_fits_is_legible_and_comes_into_view(ann):
    ann.page.set_viewport_size(PHONE)
    for key in "job", "age":
        ann.run(f"SELECT {key}, COUNT(*) AS n FROM people WHERE age > 0 AND zip >= 0 GROUP BY 1")
        assert ann["#answer svg text"].first.bounding_box()["height"] >= 12
        assert ann.page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    expect(ann["#history li"]).to_have_count(2)
    assert ann["#history code"].first.evaluate("code => code.scrollHeight <= code.clientHeight")
    ann.button("SELECT job").click()
    expect(ann["#answer h2"]).to_have_text("Answer 1")
    expect(ann["#answer h2"]).to_be_in_viewport()
    expect(ann["#answer"]).to_be_focused()


def test_the_api_reference_has_an_example_that_runs_and_no_backticks(visitor):
    visitor.page.goto(visitor.server.url + "docs")
    expect(visitor["#reference"]).to_contain_text("POST /sql → SqlAnswer")
    assert "`" not in visitor["#reference"].inner_text()
    url, body = re.fullmatch(r"curl (\S+) .*'(.*)'", visitor["pre"].first.inner_text(), re.DOTALL).groups()
    assert visitor.http.post(url, content=body).json()["rows"] == [{"n": 1480}]


def test_max_total_gives_a_sum_its_margin_in_the_preview(browser, serve):
    database = Database(epsilon=10)
    database.add_private("orders", {"customer": [1, 1, 2], "price": [1.0, 2.0, 3.0]}, unit="customer")
    server = serve(database._curator)
    with browser.new_page() as page:
        page.goto(server.url)
        (ann := Analyst(page, server)).sign_in()
        ann["#settings summary"].click()
        ann["#max_total"].fill("10")
        ann.write("SELECT SUM(price) FROM orders")
        expect(ann["#preview"]).to_contain_text("± 300")
