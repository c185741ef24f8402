import assert from "node:assert/strict";
import { test } from "node:test";

import { findLabelRect } from "../../advdemo/web/static/rendering/label-layout.js";
import { findClassAt } from "../../advdemo/web/static/utils/brush-strokes.js";
import {
  computeRange,
  computeTicks,
  formatAxisValue,
} from "../../advdemo/web/static/utils/chart-scales.js";
import { computeClassMask, forEachOutlinePixel } from "../../advdemo/web/static/utils/masks.js";
import { describeBaselineMismatch } from "../../advdemo/web/static/utils/result-comparison.js";

test("computeTicks returns a few round values from 0 to at most the end", () => {
  assert.deepEqual(computeTicks(1), [0, 1]);
  assert.deepEqual(computeTicks(12), [0, 5, 10]);
  assert.deepEqual(computeTicks(5000, 3), [0, 2000, 4000]);
  for (let end = 1; end <= 20_000; end++) {
    for (const maxCount of [3, 5]) {
      const ticks = computeTicks(end, maxCount);
      assert.ok(ticks.length >= 2 && ticks.length <= maxCount && ticks.at(-1) <= end, `${end}`);
    }
  }
});

test("computeRange skips nulls, and formatAxisValue keeps three digits", () => {
  assert.deepEqual(computeRange([null, 3, -1, null]), [-1, 3]);
  assert.equal(computeRange([null, 3]), null);
  assert.deepEqual([-0.012345, 0.00812, 4.77e-6, 0].map(formatAxisValue), [
    "−0.0123",
    "0.0081",
    "5e−6",
    "0",
  ]);
});

const sample = { width: 4, height: 3, labels: Uint8Array.of(1, 0, 0, 1, 0, 1, 0, 1, 0, 0, 0, 0) };

test("computeClassMask is 8-connected and does not wrap at the edge", () => {
  assert.deepEqual([...computeClassMask(sample, 1, [0, 0])], [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0]);
  assert.deepEqual(computeClassMask(sample, 1, null), sample.labels);
});

test("forEachOutlinePixel visits pixels outside the mask and inside the image", () => {
  const outline = new Uint8Array(12);
  forEachOutlinePixel(
    computeClassMask(sample, 1, [3, 0]),
    sample,
    1,
    (x, y) => (outline[4 * y + x] = 1),
  );
  assert.deepEqual([...outline], [0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 1]);
});

test("findClassAt picks the smallest box that contains the pixel centre", () => {
  const boxes = [
    { name: "person", corners: [0, 0, 50, 50] },
    { name: "tie", corners: [10.4, 10, 20.2, 20] },
  ];
  const picked = [10, 19, 20, 50].map((x) => findClassAt({ boxes }, [x, 15]));
  assert.deepEqual(picked, ["tie", "tie", "person", undefined]);
});

test("findClassAt picks a faint box wherever there is no confident one", () => {
  const boxes = [
    { name: "faint", corners: [40, 0, 70, 20], isFaint: true },
    { name: "confident", corners: [0, 0, 50, 50], isFaint: false },
  ];
  const picked = [45, 60].map((x) => findClassAt({ boxes }, [x, 10]));
  assert.deepEqual(picked, ["confident", "faint"]);
});

test("findLabelRect stays in bounds, and moves down or returns null on overlap", () => {
  const [label, bounds] = [{ anchor: [95, 0], align: [0, 1], size: [30, 10] }, [0, 0, 100, 100]];
  const first = findLabelRect({ ...label, maxRowCount: 1 }, bounds, []);
  assert.deepEqual(first, [70, 0, 100, 10]);
  assert.deepEqual(findLabelRect({ ...label, maxRowCount: 2 }, bounds, [first]), [70, 10, 100, 20]);
  assert.equal(findLabelRect({ ...label, maxRowCount: 1 }, bounds, [first]), null);
});

test("describeBaselineMismatch warns only for two models with different amounts of one class", () => {
  const createResult = (number, model, amount, erasedClassName = "Car") => ({
    number,
    sample: { model },
    goal: { amount, before: { erasedClassName } },
  });
  const first = createResult(1, "plain", 0.1);
  assert.match(
    describeBaselineMismatch([first, createResult(2, "robust", 0.25)]),
    /Model 2 saw 2.5 times as much Car/,
  );
  for (const other of [
    createResult(2, "robust", 0.105),
    createResult(2, "plain", 0.3),
    createResult(2, "b", 0.3, "Sky"),
  ]) {
    assert.equal(describeBaselineMismatch([first, other]), "");
  }
});
