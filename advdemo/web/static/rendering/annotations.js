// Draws boxes and class labels over an image, in screen coordinates so that they stay sharp.

import { toCssColour } from "../utils/dom.js";
import { clamp } from "../utils/math.js";
import { findLabelRect } from "./label-layout.js";

/** The image diagonal in CSS pixels below which the labels of plain regions are omitted. */
const MIN_DIAGONAL_FOR_ALL_LABELS = 210;
const MIN_DIAGONAL_FOR_ANY_LABEL = 0.65 * MIN_DIAGONAL_FOR_ALL_LABELS;

function drawBox(context, { colour, style }, [left, top, right, bottom], baseLineWidth) {
  const rect = [left, top, right - left, bottom - top];
  context.fillStyle = `rgb(${colour.join(" ")} / 20%)`;
  if (style === "strong") context.fillRect(...rect);
  const lineWidth = style === "strong" ? 2 * baseLineWidth : baseLineWidth;
  context.setLineDash(style === "gone" ? [4 * baseLineWidth, 4 * baseLineWidth] : []);
  Object.assign(context, { strokeStyle: "rgb(0 0 0 / 60%)", lineWidth: lineWidth + 2 });
  context.strokeRect(...rect);
  Object.assign(context, { strokeStyle: toCssColour(colour), lineWidth });
  context.strokeRect(...rect);
  context.setLineDash([]);
}

function drawLabel(context, annotation, [left, top, right, bottom]) {
  const { text, colour, textColour, style, corners } = annotation;
  Object.assign(context, {
    fillStyle: toCssColour(colour),
    strokeStyle: toCssColour(textColour),
    lineWidth: 1,
  });
  context.beginPath();
  context.roundRect(left, top, right - left, bottom - top, 3);
  context.fill();
  if (style !== "plain" && !corners) context.stroke();
  context.fillStyle = toCssColour(textColour);
  context.fillText(text, (left + right) / 2, (top + bottom) / 2 + 0.5);
}

/** Returns the accessible name of a canvas: `texts`, then the labels of its annotations. */
export function describeCanvas(texts, annotations = []) {
  return [...texts, ...annotations.map(({ text }) => text)].filter(Boolean).join(". ");
}

/**
 * Draws the server's annotations, of which earlier ones take priority. `layout` puts an image of
 * `width` × `height` at `left`, `top` and `scale` on a canvas of `canvasWidth` × `canvasHeight`.
 */
export function drawAnnotations(context, annotations, layout) {
  const { scale, left, top, width, height, canvasWidth, canvasHeight } = layout;
  const toScreen = (coordinates) =>
    coordinates.map((value, i) => (i % 2 ? top : left) + scale * value);
  const [right, bottom] = toScreen([width, height]);
  const diagonal = Math.hypot(
    Math.min(right - left, canvasWidth),
    Math.min(bottom - top, canvasHeight),
  );
  const bounds = [
    Math.max(0, left),
    Math.max(0, top),
    Math.min(canvasWidth, right),
    Math.min(canvasHeight, bottom),
  ];
  const baseFontSize = clamp(diagonal / 42, 10, 26);
  const lineWidth = Math.max(1.2, baseFontSize / 7);
  for (const annotation of annotations.toReversed()) {
    if (annotation.corners) drawBox(context, annotation, toScreen(annotation.corners), lineWidth);
  }
  Object.assign(context, { textAlign: "center", textBaseline: "middle" });
  const occupiedRects = [];
  for (const annotation of annotations) {
    const { text, corners, align } = annotation;
    const anchor = toScreen(annotation.position);
    const isPlain = annotation.style === "plain";
    const isRegionLabel = isPlain && !corners;
    const [x0, y0, x1, y1] = corners ? toScreen(corners) : [...anchor, ...anchor];
    const isVisible = x0 <= canvasWidth && x1 >= 0 && y0 <= canvasHeight && y1 >= -baseFontSize;
    const minDiagonal = isRegionLabel ? MIN_DIAGONAL_FOR_ALL_LABELS : MIN_DIAGONAL_FOR_ANY_LABEL;
    if (!text || !isVisible || diagonal < minDiagonal) continue;
    const fontSize = isPlain ? baseFontSize : 1.3 * baseFontSize;
    context.font = `${isPlain ? 500 : 700} ${fontSize}px system-ui, sans-serif`;
    const size = [context.measureText(text).width + 0.6 * fontSize, 1.35 * fontSize];
    const label = { anchor, align, size, maxRowCount: isRegionLabel ? 1 : 3 };
    const rect = findLabelRect(label, bounds, occupiedRects);
    if (!rect) continue;
    occupiedRects.push(rect);
    drawLabel(context, annotation, rect);
  }
}
