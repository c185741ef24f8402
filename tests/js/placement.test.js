import assert from "node:assert/strict";
import { test } from "node:test";

import {
  applyPinch,
  applyResizeDrag,
  clampPlacement,
  parsePlacement,
  scalePlacement,
} from "../../advdemo/web/static/patches/placement.js";

const IMAGE_SIZE = { width: 200, height: 100 };

test("clampPlacement rounds, limits to the image and wraps the angle", () => {
  assert.deepEqual(clampPlacement([-5, 140, 500, 190], IMAGE_SIZE), [0, 100, 100, -170]);
  assert.deepEqual(clampPlacement([10.4, 10.6, 1], IMAGE_SIZE), [10, 11, 8, 0]);
});

test("applyPinch with a single pointer only translates", () => {
  const [from, to] = [0, 7].map((x) => Array.from({ length: 2 }, () => [x, 2 * x]));
  assert.deepEqual(applyPinch([50, 50, 20, 30], from, to), [57, 64, 20, 30]);
});

test("applyResizeDrag scales and rotates about the centre", () => {
  assert.deepEqual(applyResizeDrag([50, 50, 20, 0], [60, 50], [50, 70]), [50, 50, 40, 90]);
});

test("scalePlacement preserves the area fraction", () => {
  assert.deepEqual(
    scalePlacement([50, 50, 20, 5], IMAGE_SIZE, { width: 400, height: 800 }),
    [100, 400, 80, 5],
  );
});

test("parsePlacement returns null for incomplete input", () => {
  assert.deepEqual(parsePlacement("1, 2, 30"), [1, 2, 30]);
  for (const rawValue of [null, "", "1,2", "1,2,x"]) assert.equal(parsePlacement(rawValue), null);
});
