// The tables, and what is public about their columns. A click on a name puts it into the query.
import { $, button, html, show } from "./dom.js";
import { insert } from "./editor.js";
import { text } from "./format.js";

const MAX_KEYS = 100; // that the server lists
const PROTECTS = { public: "public", rows: "private", people: "private, by person" };
const RESERVED = /^(all|and|as|by|case|check|default|desc|end|from|group|in|is|limit|not|null|on|or|order|select|table|to|user|when|where)$/;

const quoted = (name) => (/^[a-z_][a-z\d_]*$/.test(name) && !RESERVED.test(name) ? name : `"${name.replaceAll('"', '""')}"`);
const nameOf = (name) => button(name, () => insert(quoted(name)), "link name");

function column({ name, type, bounds, keys }) {
  const listed = keys && keys.map(text).join(", ") + (keys.length === MAX_KEYS ? ` (the first ${MAX_KEYS})` : "");
  const known = bounds ? bounds.map((end) => end ?? "…").join(" to ") : listed;
  return html("li", {}, nameOf(name), html("small", {}, type), known && html("small", { class: "known", tabindex: -1 }, known));
}

export function showSchema(tables) {
  const section = ({ name, protects, columns }, i) =>
    html("details", i === 0 || tables.length <= 3 ? { open: "" } : {},
      html("summary", {}, html("b", {}, name), html("span", { class: `badge ${protects}` }, PROTECTS[protects])),
      html("ul", {}, columns.map(column)));
  show($("schema"), tables.map(section));
  const numeric = tables.flatMap(({ columns }) => columns).filter(({ type }) => /int|double|float/.test(type));
  show($("columns"), [...new Set(numeric.map(({ name }) => name))].map((name) => html("option", { value: name })));
}

export function firstQuery(tables) {
  const table = tables.find(({ protects }) => protects !== "public");
  if (!table) return "";
  const key = table.columns.find(({ keys }) => keys?.length > 1 && keys.length < MAX_KEYS);
  const from = `COUNT(*) AS n\nFROM ${quoted(table.name)}`;
  return key ? `SELECT ${quoted(key.name)}, ${from}\nGROUP BY 1` : `SELECT ${from}`;
}
