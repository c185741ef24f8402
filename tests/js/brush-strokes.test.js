import assert from "node:assert/strict";
import { test } from "node:test";

import { appendStrokePoint, scaleRegion } from "../../advdemo/web/static/utils/brush-strokes.js";

const region = { size: [480, 360], at: [400, 100], brush: [[20, 240, 180, 10, 180, 200, 100]] };

test("scaleRegion rescales the point and the strokes", () => {
  const expected = { size: [240, 180], at: [200, 50], brush: [[10, 120, 90, 5, 90, 100, 50]] };
  assert.deepEqual(scaleRegion(region, { width: 240, height: 180 }), expected);
});

test("scaleRegion splits a stroke that leaves the crop", () => {
  const { brush } = scaleRegion(region, { width: 360, height: 360 });
  assert.deepEqual(brush, [
    [20, 180, 180],
    [20, 140, 100],
  ]);
});

test("appendStrokePoint continues a full stroke in a new one with no gap", () => {
  let brush = [];
  for (let x = 0; x < 1500; x++) brush = appendStrokePoint(brush, [x, 0], 2, false);
  assert.deepEqual(
    brush.map((stroke) => (stroke.length - 1) / 2),
    [1000, 501],
  );
  assert.deepEqual(brush[1].slice(0, 3), [2, 999, 0]);
  assert.equal(appendStrokePoint(brush, [1499, 0], 2, false), brush);
});
