// Builds the titles of results in the gallery.

import { formatCount } from "./format.js";

function describeBrush(strokes) {
  const [, x, y] = strokes[0];
  return `${formatCount(strokes.length, "stroke")} from ${x},${y}`;
}

/** Each function maps a result to an attribute: the `key` that is compared, and its `text`. */
const ATTRIBUTE_GETTERS = [
  ({ source }) => ({ key: source.example ?? source.image, text: source.title }),
  ({ options, sample }) => ({ key: options.size, text: `${sample.width}×${sample.height}` }),
  ({ source, sample }) => (sample.groundTruth ? { key: source.labels, text: "with labels" } : {}),
  ({ options: { at } }) => (at ? { key: at, text: `the one at ${at}` } : {}),
  ({ options: { brush } }) => (brush ? { key: brush, text: describeBrush(brush) } : {}),
  ({ options: { label } }) => (label ? { key: label, text: `really ${label}` } : {}),
];

/** Returns the attributes of `result` that vary among `results`, followed by its description. */
export function buildResultTitle(result, results) {
  const varyingGetters = ATTRIBUTE_GETTERS.filter((getAttribute) => {
    const keys = results.map((other) => JSON.stringify(getAttribute(other).key ?? null));
    return new Set(keys).size > 1;
  });
  const texts = varyingGetters.map((getAttribute) => getAttribute(result).text);
  return [...texts, result.description].filter(Boolean).join(", ");
}
