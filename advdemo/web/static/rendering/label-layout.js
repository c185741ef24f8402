// Positions text labels on an image. Rectangles are [left, top, right, bottom].

const intersects = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];

/**
 * Returns a rectangle of `size` near `anchor`, in `bounds` and clear of `occupiedRects`, or null.
 * `align` is the anchor's position as fractions of `size`. Tries up to `maxRowCount` rows downward.
 */
export function findLabelRect(
  { anchor, align, size: [width, height], maxRowCount },
  bounds,
  occupiedRects,
) {
  const left = Math.max(bounds[0], Math.min(anchor[0] - align[0] * width, bounds[2] - width));
  const preferredTop = Math.max(bounds[1], anchor[1] - align[1] * height);
  for (let row = 0; row < maxRowCount; row++) {
    const top = Math.min(preferredTop + row * height, bounds[3] - height);
    const rect = [left, top, left + width, top + height];
    if (!occupiedRects.some((occupied) => intersects(occupied, rect))) return rect;
  }
  return null;
}
