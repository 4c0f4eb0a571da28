// The form: the query, what to spend on it, its parameters, bounds and limits. All of it survives a reload.
import { $, button, html, say, show } from "./dom.js";
import { load, save } from "./saved.js";

const LIMITS = [...document.querySelectorAll(".limit")];
const FIELDS = [$("sql"), $("spend"), $("amount"), ...LIMITS];
const QUOTED_OR_PARAMETER = /'[^']*'|"[^"]*"|--.*|\/\*[^]*?\*\/|(?<!\w)\$(\w+)|(\?)/g;
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?$/i;

const values = new Map(load("values")); // of parameters, also those that the query has lost for now
const ranges = () => [...$("ranges").children].map((row) => [...row.querySelectorAll("input")].map((input) => input.value));
const changed = () => $("query").dispatchEvent(new Event("input"));

function parameters() {
  let position = 0;
  const names = [...$("sql").value.matchAll(QUOTED_OR_PARAMETER)].map(([, name, mark]) => (mark ? `${++position}` : name));
  return [...new Set(names.filter(Boolean).map((name) => name.toLowerCase()))];
}

function constant(typed) {
  if (NUMBER.test(typed)) return JSON.rawJSON?.(typed) ?? Number(typed);
  return /^(true|false|null)$/i.test(typed) ? JSON.parse(typed.toLowerCase()) : typed.replace(/^'(.*)'$/, "$1");
}

// The body of the request that the form states.
export function request() {
  const body = { sql: $("sql").value.trim(), [$("spend").value]: Number($("amount").value) };
  for (const { id, value } of LIMITS) if (value) body[id] = Number(value);
  const bounds = ranges().filter(([name]) => name.trim()).map(([name, ...ends]) => [name.trim(), ends.map(Number)]);
  const params = parameters().map((name) => [name, constant((values.get(name) ?? "").trim())]);
  if (bounds.length) body.bounds = Object.fromEntries(bounds);
  if (params.length) body.params = Object.fromEntries(params);
  return JSON.stringify(body);
}

// What the form still lacks, if anything.
export function lacking() {
  const field = $("query").querySelector(":invalid");
  if (!field) return null;
  if (field === $("sql")) return "Write a query to see its cost and margins.";
  return field === $("amount") ? "Enter an amount above 0." : `Complete ${field.ariaLabel ?? field.id} to see the margins.`;
}

export function setCurrency(total) {
  const [name, symbol] = total.rho ? ["rho", "ρ"] : ["epsilon", "ε"];
  Object.assign($("currency"), { value: name, textContent: `Spend ${symbol}` });
  $("delta").parentElement.hidden = !total.delta;
}

export function setSpending(number) {
  $("currency").selected = true;
  $("amount").value = number;
  changed();
}

export function setQuery(sql) {
  $("sql").value = sql;
  $("sql").focus();
  changed();
}

export function insert(word) {
  $("sql").setRangeText(word, $("sql").selectionStart, $("sql").selectionEnd, "end");
  $("sql").focus();
  changed();
}

// A message in which each remedy, such as `max_rows=`, leads to its field.
export function withRemedies(message) {
  return message.split(/\b(max_(?:rows|total|matches)\b|(?:bounds|delta)(?==(?:[,.;\s]|$)))=?/).map((part, i) => {
    const open = () => {
      $("settings").open = true;
      $(part).focus();
    };
    return i % 2 ? button(part, open, "link") : part;
  });
}

function addRange([name, low, high] = ["", "", ""]) {
  const end = (value, which) =>
    html("input", { type: "number", step: "any", value, placeholder: which, "aria-label": `the ${which} bound` });
  const remove = () => {
    row.remove();
    $("bounds").focus();
    changed();
  };
  const row = html("div", { class: "range" },
    html("input", { value: name, list: "columns", placeholder: "column", "aria-label": "the bounded column", autocapitalize: "off" }),
    end(low, "low"), end(high, "high"),
    html("button", { type: "button", "aria-label": "Remove these bounds", onclick: remove }, "×"));
  $("ranges").append(row);
  return row;
}

function showParameters() {
  const names = parameters();
  $("params").hidden = !names.length;
  if ($("values").dataset.names === names.join()) return;
  $("values").dataset.names = names.join();
  show($("values"), names.map((name) => {
    const oninput = ({ target }) => values.set(name, target.value);
    const input = html("input", { value: values.get(name) ?? "", required: "", "aria-label": `$${name}`, oninput });
    return html("label", {}, html("code", {}, `$${name} = `), input);
  }));
}

function update() {
  showParameters();
  for (const row of $("ranges").children) {
    const inputs = [...row.querySelectorAll("input")];
    for (const input of inputs) input.required = inputs.some(({ value }) => value);
  }
  const stated = [...(ranges().some(([name]) => name) ? ["bounds"] : []), ...LIMITS.filter(({ value }) => value).map(({ id }) => id)];
  say($("stated"), stated.join(", "));
}

$("query").addEventListener("input", () => {
  update();
  save("fields", FIELDS.map(({ value }) => value));
  save("ranges", ranges());
  save("values", [...values]);
});
$("query").addEventListener("invalid", ({ target }) => ($("settings").open ||= $("settings").contains(target)), true);
$("bounds").onclick = () => addRange().firstChild.focus();
// A margin of 50 must not turn into an ε of 50.
$("spend").oninput = () => ($("amount").value = "");
$("sql").onkeydown = (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  $("query").requestSubmit();
};

if (load("total")) setCurrency(load("total"));
load("fields")?.forEach((value, i) => (FIELDS[i].value = value));
load("ranges")?.forEach((range) => addRange(range));
update();
