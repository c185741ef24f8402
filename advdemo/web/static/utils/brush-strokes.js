// A region is the user's input on the image: {size, at, brush}. `at` is the clicked [x, y], each
// stroke of `brush` is [radius, x, y, x, y, ...], and both refer to an image of `size`.

import { computeDistance } from "./math.js";

export const EMPTY_REGION = { size: null, at: null, brush: [] };
const MAX_STROKE_POINT_COUNT = 1000;

/** Rescales a region to another image size. A different aspect ratio means a centre crop. */
export function scaleRegion({ size, at, brush }, { width, height }) {
  const newSize = [width, height];
  if (!size || String(size) === String(newSize)) return { size: newSize, at, brush };
  const scale = Math.min(...newSize) / Math.min(...size);
  const scalePoint = (point) =>
    point.map((value, axis) =>
      Math.floor((value + 0.5 - size[axis] / 2) * scale + newSize[axis] / 2),
    );
  const isInside = (point) => point.every((value, axis) => value >= 0 && value < newSize[axis]);
  const strokes = brush.flatMap(([radius, ...coordinates]) => {
    const segments = [[]];
    for (let i = 0; i < coordinates.length; i += 2) {
      const point = scalePoint(coordinates.slice(i, i + 2));
      if (isInside(point)) segments.at(-1).push(...point);
      else segments.push([]);
    }
    const newRadius = Math.max(1, Math.round(radius * scale));
    return segments.filter((segment) => segment.length).map((segment) => [newRadius, ...segment]);
  });
  const newAt = at && isInside(scalePoint(at)) ? scalePoint(at) : null;
  return { size: newSize, at: newAt, brush: strokes };
}

/** Returns `strokes` extended by `point`, or the same array if it is too close to the last one. */
export function appendStrokePoint(strokes, point, radius, isNewStroke) {
  const lastStroke = strokes.at(-1);
  if (isNewStroke || !lastStroke) return [...strokes, [radius, ...point]];
  const lastPoint = lastStroke.slice(-2);
  if (computeDistance(point, lastPoint) <= radius / 3) return strokes;
  const isFull = lastStroke.length > 2 * MAX_STROKE_POINT_COUNT;
  if (isFull) return [...strokes, [radius, ...lastPoint, ...point]];
  return strokes.with(-1, [...lastStroke, ...point]);
}

/** Returns the box at `point`, as the server picks it: confident before faint, then smallest. */
export function findBoxAt(boxes, point) {
  const [x, y] = point.map((value) => value + 0.5);
  const computeArea = ({ corners: [left, top, right, bottom] }) => (right - left) * (bottom - top);
  const containsPoint = ({ corners: [left, top, right, bottom] }) =>
    left <= x && x <= right && top <= y && y <= bottom;
  const compareBoxes = (a, b) => a.isFaint - b.isFaint || computeArea(a) - computeArea(b);
  return boxes.filter(containsPoint).sort(compareBoxes)[0];
}

/** Returns the name of the class that is predicted at a pixel, or undefined outside all boxes. */
export function findClassAt({ labels, boxes = [], classes, width }, [x, y]) {
  return labels ? classes[labels[y * width + x]] : findBoxAt(boxes, [x, y])?.name;
}
