// The page draws what Python draws: tests/visualization/test_rendering_fixtures.py has the same cases.

import { findLabelRect } from "../../advdemo/web/static/rendering/label-layout.js";
import {
  createChangeMapImage,
  createOverlayImage,
} from "../../advdemo/web/static/rendering/pixels.js";
import { computeClassMask } from "../../advdemo/web/static/utils/masks.js";

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { readFileSync } from "node:fs";
import { test } from "node:test";

const FIXTURES = JSON.parse(readFileSync(new URL("../support/rendering.json", import.meta.url)));
const SURVIVED = 2;

// Node has no canvas.
globalThis.ImageData = function (width, height) {
  return { width, height, data: new Uint8ClampedArray(4 * width * height) };
};

const parseDigits = (rows) => Uint8Array.from(rows.join(""), Number);
const parseHexPixels = (rows) =>
  Uint8Array.from(Buffer.from(rows.join("").replaceAll(" ", ""), "hex"));
const dropAlpha = ({ data }) => Uint8Array.from(data.filter((_, index) => index % 4 !== 3));
const getSize = (rows) => ({ width: rows[0].length, height: rows.length });

for (const { name, labels, label, at, expected } of FIXTURES.components) {
  test(`computeClassMask: ${name}`, () => {
    const sample = { ...getSize(labels), labels: parseDigits(labels) };
    assert.deepEqual(computeClassMask(sample, label, at), parseDigits(expected));
  });
}

for (const { name, size, occupied, expected, at, align, extent, lines } of FIXTURES.labels) {
  test(`findLabelRect: ${name}`, () => {
    const label = { anchor: at, align, size: extent, maxRowCount: lines };
    assert.deepEqual(findLabelRect(label, [0, 0, ...size], occupied), expected);
  });
}

test("overlay and change map pixels match the fixture", () => {
  const sample = { ...FIXTURES.sample, ...getSize(FIXTURES.sample.labels) };
  const image = parseHexPixels(sample.image);
  const prediction = {
    image,
    labels: parseDigits(sample.labels),
    changeMap: parseDigits(sample.changeMap),
  };
  const outlineMask = prediction.changeMap.map((changeType) => changeType === SURVIVED);
  const overlay = createOverlayImage(sample, image, prediction, sample.opacity, outlineMask);
  assert.deepEqual(dropAlpha(overlay), parseHexPixels(FIXTURES.overlay));
  assert.deepEqual(
    dropAlpha(createChangeMapImage(sample, prediction)),
    parseHexPixels(FIXTURES.changeMap),
  );
});
