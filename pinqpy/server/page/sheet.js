// An answer for a spreadsheet: each noisy column is followed by NAME_low and NAME_high, and text stays text.
import { html } from "./dom.js";
import { isNumber, text } from "./format.js";

// The start of a cell that a spreadsheet would run. An apostrophe marks it as text, as on the command line.
const FORMULA = /^(\s*[-=+@＝＋－＠]|[\t\r\n])/;

const inert = (words) => words.replace(FORMULA, "'$1");
const quoted = (words) => `"${words.replaceAll('"', '""')}"`;

function sheet({ columns, rows, intervals }, separator, write) {
  const field = (value) => (value === null ? "" : isNumber(value) ? String(value) : write(inert(text(value))));
  const noisy = (name) => Object.hasOwn(intervals, name);
  const header = columns.flatMap((name) => (noisy(name) ? [name, `${name}_low`, `${name}_high`] : [name]));
  const lines = rows.map((row, i) => columns.flatMap((name) => [row[name], ...(noisy(name) ? intervals[name][i] : [])]));
  return [header, ...lines].map((line) => `${line.map(field).join(separator)}\r\n`).join("");
}

export async function copy(answer) {
  // Not every spreadsheet heeds quotes in pasted text, and a tab or a line break would then start a cell with a formula.
  const write = (words) => (words.startsWith('"') ? quoted(words) : words).replace(/[\t\r\n]/g, " ");
  await navigator.clipboard.writeText(sheet(answer, "\t", write));
}

export function download(answer, name) {
  const file = new Blob(["\ufeff", sheet(answer, ",", quoted)], { type: "text/csv" }); // the mark makes Excel read UTF-8
  const href = URL.createObjectURL(file);
  html("a", { href, download: `${name.toLowerCase().replace(" ", "-")}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
