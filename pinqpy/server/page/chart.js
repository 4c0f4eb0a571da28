// Which chart suits an answer: a line over an ordered key, or else bars. A second key with few values makes series.
import { bars } from "./bars.js";
import { html } from "./dom.js";
import { cell, isNumber, label, text } from "./format.js";
import { lines } from "./lines.js";

const MAX_SERIES = 8;
const MIN_POINTS = 5;
const DATE = /^\d{4}-\d\d(-\d\d(T[\d:.]+(Z|[-+][\d:]+)?)?)?$/;

const identity = (value) => `${typeof value} ${text(value)}`;

function groups(items, keyOf) {
  const found = new Map();
  for (const item of items) {
    const key = identity(keyOf(item));
    if (!found.has(key)) found.set(key, []);
    found.get(key).push(item);
  }
  return [...found.values()];
}

// Where a key lies on an axis, or NaN. A time with no zone is read as UTC, so that no change of clocks folds it.
function position(key) {
  if (isNumber(key)) return Number(key);
  return typeof key === "string" && DATE.test(key) ? Date.parse(/T[\d:.]+$/.test(key) ? `${key}Z` : key) : NaN;
}

// A ranking, which has its keys in no order, is better seen as bars.
function isOrdered(rows, axis, series) {
  const known = rows.filter((row) => row[axis] !== null);
  const inOrder = (line) => [1, -1].some((sign) => line.every((row, i) => !i || sign * (position(row[axis]) - position(line[i - 1][axis])) > 0));
  return (
    known.every((row) => Number.isFinite(position(row[axis]))) &&
    groups(known, (row) => row[axis]).length >= MIN_POINTS &&
    groups(known, (row) => series && row[series]).every(inOrder)
  );
}

function arrange(rows, keys) {
  const size = (name) => groups(rows, (row) => row[name]).length;
  const few = keys.length === 2 ? keys.filter((name) => size(name) <= Math.min(MAX_SERIES, rows.length - 1)).sort((a, b) => size(a) - size(b)) : [];
  const choices = [...few, null].map((series) => ({ series, axes: keys.filter((name) => name !== series) }));
  const line = choices.find(({ series, axes }) => axes.length === 1 && isOrdered(rows, axes[0], series));
  return { ...(line ?? choices[0]), ordered: Boolean(line) };
}

// One chart for each noisy column. A line has every row, and bars have those that the table shows.
export function charts(answer, shown) {
  const { columns, rows, intervals } = answer;
  const keys = columns.filter((name) => !Object.hasOwn(intervals, name));
  if (!keys.length || keys.length === columns.length || rows.length < 2) return null;
  const { series, axes, ordered } = arrange(rows, keys);
  const kinds = series ? groups(rows, (row) => row[series]).map(([row]) => row[series]) : [];
  const colours = new Map(kinds.map((kind, i) => [identity(kind), i]));
  const legend = () => kinds.map((kind, i) => html("span", { class: `key series-${i}` }, label(kind)));

  const chart = (name) => {
    const points = (ordered ? rows : rows.slice(0, shown)).map((row, i) => {
      const [value, low, high] = [row[name], ...intervals[name][i]].map((number) => Number(number ?? NaN));
      const title = () => `${keys.map((key) => text(row[key])).join(", ")}: ${cell(answer, i, name)}`;
      const colour = `series-${series ? colours.get(identity(row[series])) : 0}`;
      return { keys: axes.map((axis) => row[axis]), x: position(row[axes[0]]), value, low, high, title, colour };
    });
    const placed = points.filter(({ x }) => Number.isFinite(x));
    return html("figure", {},
      html("figcaption", {}, html("span", {}, html("b", {}, name), ` by ${axes.join(", ")}`), legend()),
      ordered ? lines(groups(placed, ({ colour }) => colour)) : bars(groups(points, (point) => point.keys.map(identity))),
      ordered && placed.length < points.length && html("small", {}, `Where ${axes[0]} is null, see the table.`));
  };
  return html("div", { class: "charts" }, columns.filter((name) => !keys.includes(name)).map(chart));
}
