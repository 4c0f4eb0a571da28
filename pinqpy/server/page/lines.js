// A line for each series, in the band of its intervals.
import { html, svg } from "./dom.js";
import { isNumber } from "./format.js";
import { ends, scale } from "./scale.js";

const MAX_DOTS = 400;

export function lines(series) {
  const points = series.flat();
  const across = scale(points.map(({ x }) => x));
  const up = scale(points.flatMap(({ value, low, high }) => [value, low, high]));
  const y = (number) => 100 - up.at(number);
  const path = (corners) => `M${corners.map(([x, height]) => `${across.at(x)} ${y(height)}`).join("L")}`;

  const curve = (run) => {
    const [lows, highs] = [0, 1].map((side) => run.map((point) => [point.x, ends(point)[side]]));
    return svg("g", { class: run[0].colour },
      svg("path", { class: "band", d: `${path([...lows, ...highs.reverse()])}Z` }),
      svg("path", { class: "line", d: path(run.map(({ x, value }) => [x, value])) }));
  };
  const dot = ({ x, value, colour, title }) =>
    svg("circle", { class: colour, cx: `${across.at(x)}%`, cy: `${y(value)}%`, r: 2 }, svg("title", {}, title()));
  const level = (tick) => [
    svg("line", { class: "grid", x1: 0, x2: "100%", y1: `${y(tick)}%`, y2: `${y(tick)}%` }),
    svg("text", { x: -6, y: `${y(tick)}%`, dy: 4, "text-anchor": "end" }, up.name(tick)),
  ];
  const mark = ([x, name, anchor]) => svg("text", { x: `${across.at(x)}%`, y: "100%", dy: 18, "text-anchor": anchor }, name);
  const runs = series.flatMap(unbroken);
  return html("div", { class: "lines" }, svg("svg", { role: "img", "aria-label": "A line chart of the table" },
    up.ticks.map(level),
    marks(points, across).map(mark),
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, runs.map(curve)),
    runs.filter((run) => points.length <= MAX_DOTS || run.length === 1).flat().map(dot)));
}

// A missing answer leaves a gap.
function unbroken(points) {
  const runs = [[]];
  for (const point of points) Number.isFinite(point.value) ? runs.at(-1).push(point) : runs.push([]);
  return runs.filter((run) => run.length);
}

// Round numbers, or else a few of the dates themselves.
function marks(points, across) {
  if (isNumber(points[0].keys[0])) return across.ticks.map((tick) => [tick, `${Number(tick.toPrecision(12))}`, "middle"]);
  const sorted = points.toSorted((a, b) => a.x - b.x);
  const daily = points.every(({ keys }) => !/T(?!00:00:00)/.test(keys[0]));
  const middle = sorted.find(({ x }) => across.at(x) >= 45);
  const name = ({ keys }) => keys[0].slice(0, daily ? 10 : 16).replace("T", " ");
  const chosen = [[sorted[0], "start"], [sorted.at(-1), "end"], ...(daily && across.at(middle.x) < 60 ? [[middle, "middle"]] : [])];
  return chosen.map(([point, anchor]) => [point.x, name(point), anchor]);
}
