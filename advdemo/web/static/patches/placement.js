// Geometry of a patch placement: [x, y, diameter, degrees clockwise], in the sample's pixels.

import { clamp, computeDistance, computeMidpoint } from "../utils/math.js";

const MIN_DIAMETER = 8;
/** The default centre as a fraction of each side; off-centre, so that the subject stays visible. */
const DEFAULT_CENTRE_FRACTION = 0.72;

const roundAndClamp = (value, min, max) => Math.round(clamp(value, min, max));

/** Rounds an angle and wraps it to [-180, 180), but keeps 180, which the slider can select. */
function wrapDegrees(degrees) {
  if (degrees === 180) return degrees;
  return ((((Math.round(degrees) + 180) % 360) + 360) % 360) - 180;
}

/** Rounds a placement, and limits its centre and diameter to the image. */
export function clampPlacement([x, y, diameter, degrees = 0], { width, height }) {
  const maxDiameter = Math.max(MIN_DIAMETER, Math.min(width, height));
  return [
    roundAndClamp(x, 0, width),
    roundAndClamp(y, 0, height),
    roundAndClamp(diameter, MIN_DIAMETER, maxDiameter),
    wrapDegrees(degrees),
  ];
}

export function createDefaultPlacement(areaFraction, { width, height }) {
  const diameter = 2 * Math.sqrt((areaFraction * width * height) / Math.PI);
  const centre = [DEFAULT_CENTRE_FRACTION * width, DEFAULT_CENTRE_FRACTION * height];
  return clampPlacement([...centre, diameter], { width, height });
}

/** Maps a placement to another image size, and preserves its relative position and area. */
export function scalePlacement([x, y, diameter, degrees], oldSize, newSize) {
  const scaleX = newSize.width / oldSize.width;
  const scaleY = newSize.height / oldSize.height;
  const newDiameter = diameter * Math.sqrt(scaleX * scaleY);
  return clampPlacement([x * scaleX, y * scaleY, newDiameter, degrees], newSize);
}

const computeDegrees = (a, b) => (Math.atan2(b[1] - a[1], b[0] - a[0]) * 180) / Math.PI;

/** Translates, scales and rotates a placement as the segment between two pointers changed. */
export function applyPinch([x, y, diameter, degrees], startPoints, endPoints) {
  const startCentre = computeMidpoint(...startPoints);
  const endCentre = computeMidpoint(...endPoints);
  const scale = (computeDistance(...endPoints) || 1) / (computeDistance(...startPoints) || 1);
  return [
    x + endCentre[0] - startCentre[0],
    y + endCentre[1] - startCentre[1],
    diameter * scale,
    degrees + computeDegrees(...endPoints) - computeDegrees(...startPoints),
  ];
}

/** Scales and rotates a placement about its centre as one pointer moved. */
export function applyResizeDrag(placement, startPoint, endPoint) {
  const pairWithMirror = (point) => [
    point.map((value, axis) => 2 * placement[axis] - value),
    point,
  ];
  return applyPinch(placement, pairWithMirror(startPoint), pairWithMirror(endPoint));
}

/** Parses an array or a comma-separated string of three or four numbers, or returns null. */
export function parsePlacement(rawValue) {
  const numbers = String(rawValue ?? "")
    .split(",")
    .map(Number);
  return [3, 4].includes(numbers.length) && numbers.every(Number.isFinite) ? numbers : null;
}
