// Signing in and out, the budget, and the wires between the page's parts.
import { $, button, say, show, table } from "./dom.js";
import { setCurrency, setQuery, setSpending } from "./editor.js";
import { roundDown, short } from "./format.js";
import { showHistory } from "./history.js";
import { resume, run, update } from "./run.js";
import { forgetAll, load, save } from "./saved.js";
import { firstQuery, showSchema } from "./schema.js";
import { ask, DENIED } from "./server.js";

const FIRST_SHARE = 1 / 20; // of the budget, for the first query

function showDesk(signedIn) {
  $("entrance").hidden = signedIn;
  $("desk").hidden = $("budget").hidden = $("leave").hidden = !signedIn;
  $(signedIn ? "sql" : "token").focus();
}

async function showBudget() {
  const { total, privacy_unit: unit, periods: promise, ...whole } = await ask("budget");
  const periods = promise ? (await ask("periods")).reverse() : [];
  const { remaining, period: latest } = periods[0] ?? whole;
  const [currency, symbol] = total.rho ? ["rho", "ρ"] : ["epsilon", "ε"];
  const left = (name, sign) => `${sign} = ${short(roundDown(remaining[name]))} left of ${short(total[name])}`;
  save("total", total);
  setCurrency(total);
  say($("remaining"), left(currency, symbol), total.delta > 0 && `; ${left("delta", "δ")}`, latest && `, for the period from ${latest}`);
  $("meter").value = remaining[currency] / total[currency];
  say($("person"), unit && `A person is ${unit}.`);
  $("periods").hidden = !promise;
  show($("promise"), promise);
  const currencies = [[currency, symbol], ...(total.delta > 0 ? [["delta", "δ"]] : [])];
  const amounts = (row) => currencies.flatMap(([name]) => [short(row.spent[name]), short(roundDown(row.remaining[name]))]);
  const header = ["From", ...currencies.flatMap(([, sign]) => [`${sign} spent`, `${sign} left`])];
  show($("by-period"), table(header, periods.map((row) => [row.period ?? "No time column", ...amounts(row)]), (i) => i > 0));
  return Math.min(Number((total[currency] * FIRST_SHARE).toPrecision(2)), roundDown(remaining[currency]));
}

async function showDataset() {
  const [tables, first] = await Promise.all([ask("schema"), showBudget()]);
  showSchema(tables);
  if (load("fields")) return;
  setSpending(first);
  setQuery(firstQuery(tables));
}

// If this fails the analyst goes on working, with a way to try again.
async function refresh(part) {
  try {
    await Promise.all([part(), showHistory()]);
    say($("trouble"));
  } catch ({ message }) {
    say($("trouble"), `The budget shown may be out of date. ${message} `, button("Try again", () => refresh(showDataset), "link"));
  }
}

async function signIn() {
  const token = $("token").value.replace(/^[\s"'‘’“”`]+|[\s"'‘’“”`]+$/g, ""); // as pasted from a message
  if (!/^[!-~]+$/.test(token)) return say($("denied"), "A token has only plain letters, digits, - and _. Copy it again, with nothing around it.");
  save("token", token);
  resume(false);
  try {
    await showDataset();
  } catch ({ message }) {
    save("token", null);
    return say($("denied"), message);
  }
  $("token").value = "";
  say($("denied"));
  say($("trouble"));
  showDesk(true);
  update();
  showHistory();
}

const submit = (action) => (event) => {
  event.preventDefault();
  action();
};
$("entrance").onsubmit = submit(signIn);
$("query").onsubmit = submit(run);
$("query").addEventListener("input", update);
$("leave").onclick = () => {
  forgetAll();
  location.reload();
};
addEventListener("ran", () => load("token") && refresh(showBudget));
addEventListener("denied", () => {
  save("token", null);
  say($("denied"), DENIED, $("sql").value && " Your query is kept.");
  showDesk(false);
});

$("tables").open = matchMedia("(min-width: 801px)").matches;
showDesk(Boolean(load("token")));
if (load("token")) {
  resume(true); // at once, since other requests wait behind a query that is running
  refresh(showDataset);
}
