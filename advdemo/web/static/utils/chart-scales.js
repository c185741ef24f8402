// Tick positions, ranges and number formats for chart axes.

/** Returns at most `maxCount` evenly spaced, round integers from 0 to at most `end`. */
export function computeTicks(end, maxCount = 5) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(1, end / maxCount)));
  const candidates = [1, 2, 5, 10, 20].map((multiple) => multiple * magnitude);
  const step = candidates.find((candidate) => end / candidate < maxCount);
  return Array.from({ length: Math.floor(end / step) + 1 }, (_, i) => i * step);
}

/** Formats a number with at most three significant digits, for an axis label. */
export function formatAxisValue(value) {
  const magnitude = Math.abs(value);
  const isExponential = magnitude > 0 && (magnitude < 0.001 || magnitude >= 1e5);
  const rounded = Number(value.toPrecision(magnitude < 0.01 ? 2 : 3));
  return (isExponential ? value.toExponential(0) : String(rounded)).replaceAll("-", "−");
}

/** Returns [min, max] of the non-null values, or null if there are fewer than two. */
export function computeRange(values) {
  const numbers = values.filter((value) => value !== null);
  return numbers.length < 2 ? null : [Math.min(...numbers), Math.max(...numbers)];
}
