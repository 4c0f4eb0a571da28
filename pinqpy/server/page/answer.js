// The card under the form. Whatever it shows, it names the query that it is about.
import { charts } from "./chart.js";
import { $, button, html, say, show, table } from "./dom.js";
import { request, setQuery, withRemedies } from "./editor.js";
import { amount, cell, count, isNumber, text } from "./format.js";
import { refusal } from "./preview.js";
import { copy, download } from "./sheet.js";

const ROWS_AT_ONCE = 500;
const EMPTY =
  "The answer has no rows. Either no group met the query's conditions, or each had too few people to be shown: " +
  "groups whose keys are not public are left out when they are small. Try wider groups, or spend more.";
let subject = null;

// `about` has the `body` of a request from this page, or else the `query` of an entry in the history.
function card(about, title, actions, ...content) {
  const { sql = about.query, ...options } = JSON.parse(about.body ?? "{}");
  subject = { body: about.body, sql };
  const settings = Object.entries(options).flatMap(([name, value]) => {
    if (name === "params") return Object.entries(value).map(([parameter, given]) => `$${parameter} = ${text(given)}`);
    if (name === "bounds") return Object.entries(value).map(([column, [low, high]]) => `${column} from ${low} to ${high}`);
    return ["epsilon", "rho", "delta"].includes(name) ? [] : `${name} = ${value}`;
  });
  say($("answer"),
    html("div", { class: "row heading" }, html("h2", {}, title), actions),
    html("pre", {}, sql, settings.length > 0 && html("small", {}, `\nwith ${settings.join(", ")}`)),
    html("p", { id: "other", class: "quiet" }, "The form above now holds a different request. ", button("Edit this query", () => setQuery(sql), "link")),
    content);
  markIfOther();
  $("status").textContent = title;
  const belowTheFold = $("answer").getBoundingClientRect().top > innerHeight * 0.7;
  if (belowTheFold && about.body === request()) $("answer").scrollIntoView({ block: "nearest" }); // unless they are typing on
}

export function markIfOther() {
  if (!subject) return;
  const sameText = subject.sql.trim() === $("sql").value.trim();
  const same = subject.body ? subject.body === request() : sameText;
  $("other").hidden = same;
  $("other").lastChild.hidden = sameText;
  $("answer").classList.toggle("other", !same);
}

export function showRunning(body) {
  const wait = "You can reload this page, or leave it: the answer will be in the history.";
  card({ body }, "Running…", [], html("progress", { "aria-label": "Running" }), html("p", { class: "quiet" }, wait));
}

export function showFailure(body, failure) {
  const unsure = !failure.status || failure.status >= 500;
  card({ body }, unsure ? "No reply" : "No answer", [],
    html("div", { role: "alert" }, refusal(failure)),
    unsure && html("p", {}, "Run it again to get its answer. It is charged only once."));
}

// A reply of /sql with the `body` that asked for it, or an entry of the history.
export function showAnswer(answer) {
  const { body, query, number, rows, cost, notes, reason } = answer;
  const name = number ? `Answer ${number}` : "Answer";
  const paid = html("small", {}, `cost ${amount(cost)}`);
  if (!rows) {
    card({ query }, `Query ${number}`, paid, html("p", { class: "warning" }, "This query was charged and did not finish, so it has no answer."));
  } else {
    const remarks = notes.filter((note) => note !== reason);
    card({ body, query }, name, [paid, rows.length > 0 && exports(answer, name)],
      reason && html("p", { class: "warning", role: "alert" }, withRemedies(reason)),
      rows.length ? results(answer) : html("p", { class: "warning" }, EMPTY),
      remarks.length > 0 && html("ul", { class: "notes" }, remarks.map((note) => html("li", {}, withRemedies(note)))));
  }
}

function exports(answer, name) {
  const copier = button("Copy", async () => {
    copier.textContent = await copy(answer).then(() => "Copied", () => "Copying is blocked: download instead");
  });
  return html("span", { class: "row actions" }, copier, button("Download CSV", () => download(answer, name)));
}

function results(answer) {
  const { columns, rows, intervals } = answer;
  const noisy = columns.filter((name) => Object.hasOwn(intervals, name));
  const flushRight = columns.map((name) => noisy.includes(name) || rows.every((row) => row[name] === null || isNumber(row[name])));
  const single = rows.length === 1 && noisy.length === columns.length;
  const node = html("div", {});
  const draw = (shown) => {
    const cells = rows.slice(0, shown).map((_, i) => columns.map((name) => cell(answer, i, name)));
    const more = () => {
      draw(shown * 2);
      $("answer").focus({ preventScroll: true });
    };
    const figure = (name, i) => html("div", {}, html("dt", {}, name), html("dd", {}, cells[0][i]));
    const grid = () => html("div", { class: "scroll", tabindex: 0 }, table(columns, cells, (i) => flushRight[i]));
    return show(node,
      single ? html("dl", { class: "figures" }, columns.map(figure)) : html("div", { class: "results" }, grid(), charts(answer, shown)),
      html("p", { class: "quiet" },
        rows.length > shown
          ? [`The first ${count(shown, "row")} of ${rows.length.toLocaleString("en-US")}; a copy or a download has all. `, button("Show more", more, "link"), " "]
          : !single && `${count(rows.length, "row")}. `,
        noisy.length ? "Margins are for 95% confidence." : "This answer has no margins."));
  };
  return draw(ROWS_AT_ONCE);
}
