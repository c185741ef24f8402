import assert from "node:assert/strict";
import { test } from "node:test";

import { buildResultTitle } from "../../advdemo/web/static/utils/result-titles.js";

const createResult = (options = {}, sample = {}, source = {}) => ({
  description: "BIM",
  options,
  sample: { width: 480, height: 360, ...sample },
  source: { image: "a", title: "dog.jpg", ...source },
});
const buildTitles = (...results) => results.map((result) => buildResultTitle(result, results));

test("buildResultTitle gives only the settings if nothing else varies", () => {
  assert.deepEqual(buildTitles(createResult(), createResult()), ["BIM", "BIM"]);
});

test("buildResultTitle names a differing image, size, label file or region", () => {
  for (const [other, expected] of [
    [createResult({}, {}, { image: "b", title: "cat.jpg" }), "cat.jpg"],
    [createResult({ size: 240 }, { width: 240, height: 180 }), "240×180"],
    [createResult({}, { groundTruth: [] }, { labels: "c" }), "with labels"],
    [createResult({ at: [3, 4] }), "the one at 3,4"],
    [createResult({ brush: [[9, 5, 6]] }), "1 stroke from 5,6"],
  ]) {
    const [first, second] = buildTitles(createResult(), other);
    assert.equal(second, `${expected}, BIM`);
    assert.notEqual(first, second);
  }
});
