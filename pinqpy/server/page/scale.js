// An axis, in percent of its length. So a chart takes any width, and its text keeps its size.

const MAX_TICKS = 5;

export function scale(numbers) {
  const finite = numbers.filter(Number.isFinite);
  const low = finite.reduce((a, b) => Math.min(a, b), finite[0] ?? 0);
  const high = finite.reduce((a, b) => Math.max(a, b), low);
  const span = high - low || 1;
  const decade = 10 ** Math.floor(Math.log10(span / MAX_TICKS));
  const step = [1, 2, 5, 10].map((factor) => factor * decade).find((size) => span / size <= MAX_TICKS) ?? span;
  const first = Math.ceil(low / step);
  const ticks = Array.from({ length: MAX_TICKS + 1 }, (_, i) => (first + i) * step).filter((tick) => tick <= high);
  const format = { maximumSignificantDigits: 12, notation: step >= 1e4 ? "compact" : "standard" };
  return {
    ticks,
    name: (tick) => tick.toLocaleString("en-US", format),
    at: (number) => Math.min(Math.max(((number - low) / span) * 100, 0), 100), // what is not finite runs to the edge
  };
}

// An end that is not known is as far as can be.
export const ends = ({ low, high }) => [Number.isNaN(low) ? -Infinity : low, Number.isNaN(high) ? Infinity : high];
