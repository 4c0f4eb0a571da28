// The analyst's queries, newest first. Opening one is free.
import { showAnswer } from "./answer.js";
import { $, button, html, show } from "./dom.js";
import { amount, cell, count } from "./format.js";
import { ask } from "./server.js";

let opened = 0;

function summary(past) {
  if (!past.rows) return "no answer";
  return past.length === 1 && past.columns.length === 1 ? cell(past, 0, past.columns[0]) : count(past.length, "row");
}

function entry(past) {
  const problem = html("p", { class: "error", role: "alert" });
  const open = async () => {
    opened = past.number;
    try {
      const whole = await ask(`history/${past.number}`);
      if (opened !== past.number) return;
      showAnswer(whole);
      problem.remove();
      $("answer").focus({ preventScroll: true });
      $("answer").scrollIntoView();
    } catch (failure) {
      item.append(show(problem, failure.message));
    }
  };
  const time = new Date(past.time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const item = html("li", {},
    html("small", {}, `${past.number}`),
    button(html("code", {}, past.query), open, "link"),
    html("span", { class: "outcome" }, past.reason && html("span", { class: "badge warned" }, "warning"), summary(past)),
    html("small", { class: "facts" }, `${amount(past.cost)} · ${time}`));
  return item;
}

// The latest queries, or those before a number, and a way to the rest.
async function page(before) {
  const entries = await ask(`history?rows=1${before ? `&before=${before}` : ""}`);
  const earlier = (entries[0]?.number ?? 1) - 1;
  const more = button(`Show earlier queries (${earlier.toLocaleString("en-US")} more)`, async () => {
    const rest = await page(earlier + 1).catch(({ message }) => void show(more, `${message} Try again.`));
    if (!rest || !more.isConnected) return;
    more.replaceWith(rest);
    rest.querySelector("button").focus();
  });
  if (!entries.length) return html("p", { class: "quiet" }, "You have asked nothing yet. Each answer is kept here, and is free to open again.");
  return html("div", {}, html("ol", {}, entries.reverse().map(entry)), earlier > 0 && more);
}

export async function showHistory() {
  show($("history"), await page().catch(({ message }) => html("p", { class: "error" }, message)));
}
