// Numbers and keys as the analyst reads them.
import { html } from "./dom.js";

const DIGITS = 4;

export const isNumber = (value) => typeof value === "number" || typeof value === "bigint";
export const count = (number, noun) => `${number.toLocaleString("en-US")} ${noun}${number === 1 ? "" : "s"}`;
export const text = (value) => (Array.isArray(value) ? `[${value.map(text).join(", ")}]` : String(value));

// A missing key and an empty one must not look like a word, or like each other.
export const label = (value) =>
  value === null || value === "" ? html("i", {}, value === null ? "null" : "empty") : html("bdi", {}, text(value));

export function short(value) {
  const number = Number(value);
  if (number && Math.abs(number) < 1e-4) return Number(number.toPrecision(DIGITS)).toExponential();
  return number.toLocaleString("en-US", { maximumSignificantDigits: DIGITS });
}

// What remains is shown so, or spending it would be refused.
export function roundDown(number) {
  const nearest = Number(number.toPrecision(DIGITS));
  const step = 10 ** (Math.floor(Math.log10(number)) + 1 - DIGITS);
  return nearest > number ? Number((nearest - step).toPrecision(DIGITS)) : nearest;
}

export function amount({ epsilon, delta, rho }) {
  const loss = rho ? `ρ = ${short(rho)}` : `ε = ${short(epsilon)}`;
  return delta ? `${loss}, δ = ${short(delta)}` : loss;
}

// As "14,241 ± 30", or as "37.0 [36.0, 41.0]" when the interval is lopsided. Python shows the same.
export function withMargin(noisy, interval) {
  if (noisy === null) return "null";
  const [value, low, high] = [noisy, ...interval].map((number) => Number(number ?? NaN));
  const sides = [value - low, high - value];
  const margin = Math.max(...sides);
  const even = Number.isFinite(margin) && Math.min(...sides) >= 0.8 * margin;
  const scale = even ? margin : Math.min(...sides.filter((side) => side > 0));
  const whole = [value, low, high].filter(Number.isFinite).every(Number.isInteger);
  const places = whole ? 0 : Math.min(Math.max(1 - Math.floor(Math.log10(scale)), 0), 20);
  const digits = scale > 0 && scale < Infinity ? { minimumFractionDigits: places, maximumFractionDigits: places } : { maximumSignificantDigits: 12 };
  const rounded = (number) => (Number.isNaN(number) ? "?" : number.toLocaleString("en-US", { ...digits, signDisplay: "negative" }));
  return even ? `${rounded(value)} ± ${rounded(margin)}` : `${rounded(value)} [${rounded(low)}, ${rounded(high)}]`;
}

export const cell = ({ rows, intervals }, i, name) =>
  Object.hasOwn(intervals, name) ? withMargin(rows[i][name], intervals[name][i]) : label(rows[i][name]);
