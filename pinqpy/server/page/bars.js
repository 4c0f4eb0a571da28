// Bars from zero, each with its interval. The labels are HTML, so that they wrap and are never cut.
import { html, svg } from "./dom.js";
import { label } from "./format.js";
import { ends, scale } from "./scale.js";

const [BAR, GAP] = [16, 4];

// `groups` has, for each label, a point of each series.
export function bars(groups) {
  const axis = scale([0, ...groups.flat().flatMap(({ value, low, high }) => [value, low, high])]);
  const x = (number) => `${axis.at(number)}%`;

  const bar = (point, i) => {
    if (!Number.isFinite(point.value)) return null;
    const [y, [low, high]] = [GAP + BAR * (i + 0.5), ends(point).map(x)];
    const width = `${Math.abs(axis.at(point.value) - axis.at(0))}%`;
    return svg("g", { class: point.colour },
      svg("title", {}, point.title()),
      svg("rect", { class: "bar", x: x(Math.min(point.value, 0)), y: y - BAR / 2 + 1, width, height: BAR - 2, rx: 2 }),
      svg("g", { class: "interval" },
        svg("line", { x1: low, x2: high, y1: y, y2: y }),
        [low, high].map((end) => svg("line", { x1: end, x2: end, y1: y - 4, y2: y + 4 }))));
  };
  const grid = () => axis.ticks.map((tick) => svg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: 0, y2: "100%" }));
  const row = (points) => [
    html("span", { class: "label" }, points[0].keys.map((key, i) => [i > 0 && " · ", label(key)])),
    svg("svg", { height: 2 * GAP + BAR * points.length, "aria-hidden": true }, grid(), points.map(bar)),
  ];
  const ticks = axis.ticks.map((tick) => svg("text", { x: x(tick), y: 14, "text-anchor": "middle" }, axis.name(tick)));
  return html("div", { class: "bars scroll" }, groups.map(row), svg("svg", { class: "ticks", height: 20 }, ticks));
}
