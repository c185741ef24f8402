// The shared legend, and the readout of the pixel under the pointer.

import { findBoxAt } from "../utils/brush-strokes.js";
import { createElement, getElement, toCssColour } from "../utils/dom.js";

const PROBE_HINT = "Point at a pixel to read it. Scroll or pinch to zoom, drag to pan.";

export function createLegendEntry([name, colour, texture]) {
  const swatch = createElement("span", { className: `swatch ${texture}` });
  swatch.style.setProperty("--colour", toCssColour(colour));
  return createElement("li", {}, swatch, name);
}

export function renderLegend(panelModels) {
  const outlineEntries = panelModels
    .filter(({ erasedClass, data }) => erasedClass && data.sample.labels)
    .map(({ erasedClass, data }) => [
      `${erasedClass} to erase`,
      data.sample.style.highlight,
      "ring",
    ]);
  // The After panel's entries come first, since its Damage mode has no labels on the image.
  const panelEntries = panelModels.toReversed().flatMap(({ legend = [] }) => legend);
  const uniqueEntries = new Map(
    [...outlineEntries, ...panelEntries].map((entry) => [String(entry), entry]),
  );
  getElement("legend").replaceChildren(...[...uniqueEntries.values()].map(createLegendEntry));
}

function describePredictionAt({ labels, confidence, boxes, caption }, { classes, width }, [x, y]) {
  const index = y * width + x;
  if (labels) return `${classes[labels[index]]} ${confidence[index]}%`;
  return boxes ? (findBoxAt(boxes, [x, y])?.caption ?? "nothing") : caption;
}

const formatSigned = (value) => (value > 0 ? `+${value}` : String(value));

/** Returns the readout's text for `point`, by label. */
function readPixel({ sample, result, frame }, point) {
  const [x, y] = point;
  const offset = 3 * (y * sample.width + x);
  const cleanRgb = [...sample.original.subarray(offset, offset + 3)];
  // A result's Before panel draws a different set of boxes from the sample's.
  const cleanPrediction = result && sample.boxes ? result.goal.before : sample;
  const before = describePredictionAt(cleanPrediction, sample, point);
  if (!frame) return { pixel: `${x}, ${y}`, RGB: cleanRgb.join(" "), seen: before };
  const attackedRgb = [...frame.image.subarray(offset, offset + 3)];
  const after = describePredictionAt(frame, sample, point);
  return {
    pixel: `${x}, ${y}`,
    RGB: `${cleanRgb.join(" ")} → ${attackedRgb.join(" ")}`,
    δ: attackedRgb.map((value, channel) => formatSigned(value - cleanRgb[channel])).join(" "),
    seen: `${before} → ${frame.estimated ? "≈ " : ""}${after}`,
  };
}

export function renderProbe({ probe }) {
  const data = probe?.panel.model?.data;
  if (!data) {
    getElement("probe").replaceChildren(PROBE_HINT);
    return;
  }
  const spans = Object.entries(readPixel(data, probe.point)).map(([label, text]) =>
    createElement("span", {}, `${label} `, createElement("b", {}, text), " "),
  );
  getElement("probe").replaceChildren(...spans);
}
