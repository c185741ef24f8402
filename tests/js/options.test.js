import assert from "node:assert/strict";
import { test } from "node:test";

import {
  adaptGoal,
  applyMethod,
  applyRecommendedOptions,
  buildRunOptions,
  getDefaultSettings,
  mergeLinkOptions,
} from "../../advdemo/web/static/store/options.js";

const createNumberOption = (name, value, range, overrides) => {
  const fractionHint = "0.03 on a scale of 0–1 is 8 here";
  return {
    name,
    title: name,
    fractionHint,
    kind: "number",
    scope: "method",
    default: value,
    range,
    ...overrides,
  };
};
const config = {
  options: [
    { name: "method", default: "bim" },
    ...["erase", "into", "target"].map((name) => ({ name, scope: "sample", default: null })),
    { name: "against", default: null },
    createNumberOption("epsilon", 5, [0, 255], { isInteger: true }),
    createNumberOption("alpha", 1, [0.01, 255]),
    createNumberOption("iterations", 10, [1, 2000], { isInteger: true }),
    createNumberOption("seed", 0, [0, 99], { isInteger: true }),
    createNumberOption("stop_at", null, [0, 99], { scope: null }),
  ],
  methods: {
    blackbox: { options: [] },
    bim: { usesGradients: true, options: ["epsilon", "alpha", "iterations"] },
    search: { options: ["epsilon", "iterations"], defaults: { epsilon: 32, iterations: 30 } },
  },
  defences: { jpeg: {}, noise: { isRandom: true } },
};
const sample = {
  options: ["erase", "into"],
  classNames: ["Car", "Road", "Sky"],
  classSummaries: [["Road"], ["Car"]],
  methods: ["bim", "search", "blackbox"],
  recommendedOptions: { model: "m", erase: "Car", target: "toaster", method: "search", epsilon: 8 },
};
const buildOptions = (changes) =>
  buildRunOptions(config, { ...getDefaultSettings(config), ...changes }, sample);

test("buildRunOptions parses valid values unchanged", () => {
  const expected = { method: "bim", epsilon: 200, alpha: 0.3, iterations: 10, stop_at: 0 };
  assert.deepEqual(buildOptions({ epsilon: "200", alpha: "0.3", stop_at: 0 }), expected);
});

test("buildRunOptions rejects an invalid value and states the range", () => {
  for (const [option, rawValue, message] of [
    ["epsilon", "300", "epsilon must be a whole number from 0 to 255, not 300."],
    ["epsilon", "-3", "epsilon must be a whole number from 0 to 255, not -3."],
    ["epsilon", "", "epsilon must be a whole number from 0 to 255; type one."],
    ["epsilon", "0.03", /0.03 on a scale of 0–1 is 8 here/],
    ["alpha", "0.004", /a number from 0.01 to 255, not 0.004/],
    ["iterations", "0", /from 1 to 2,000, not 0/],
  ]) {
    assert.throws(() => buildOptions({ [option]: rawValue }), { message, option });
  }
});

test("buildRunOptions neither validates nor returns inapplicable options", () => {
  const options = buildOptions({
    method: "search",
    alpha: "",
    target: "cat",
    into: "Sky",
    against: "jpeg:5",
  });
  assert.deepEqual(Object.keys(options), ["method", "against", "epsilon", "iterations"]);
  assert.equal(buildOptions({ against: "noise:5" }).seed, 0);
  assert.equal(buildOptions({ erase: "Car", into: "Sky" }).into, "Sky");
});

test("applyMethod replaces defaults and keeps typed values", () => {
  const search = applyMethod(config, { ...getDefaultSettings(config), iterations: "7" }, "search");
  assert.deepEqual([search.epsilon, search.iterations], [32, "7"]);
  assert.equal(applyMethod(config, search, "bim").epsilon, 5);
});

test("applyMethod never lowers the iteration count", () => {
  const search = applyMethod(config, getDefaultSettings(config), "search");
  assert.equal(applyMethod(config, search, "bim").iterations, 30);
});

test("mergeLinkOptions keeps the link's options unless the user changed them", () => {
  const options = { erase: "Car", epsilon: "9", stop_at: "3" };
  const initialSettings = { erase: "Road", epsilon: 9, stop_at: 3 };
  assert.deepEqual(mergeLinkOptions({ options, initialSettings }, initialSettings), options);
  const edited = { ...initialSettings, epsilon: "4", stop_at: null };
  const expected = { erase: "Car", epsilon: "4", stop_at: undefined };
  assert.deepEqual(mergeLinkOptions({ options, initialSettings }, edited), expected);
});

test("adaptGoal keeps a predicted class only if keepErasedClass is set", () => {
  assert.equal(adaptGoal(sample, { erase: "Road" }, { keepErasedClass: true }).erase, "Road");
  assert.equal(adaptGoal(sample, { erase: "Sky" }, { keepErasedClass: true }).erase, "Car");
  const goal = adaptGoal(
    sample,
    { erase: "Road", into: "Car", target: "toaster" },
    { keepErasedClass: false },
  );
  assert.deepEqual(goal, { erase: "Car", into: null, target: null, label: null });
});

test("applyRecommendedOptions changes only options that the user did not set", () => {
  const getRecommendedValues = (changes) => {
    const settings = { ...getDefaultSettings(config), ...changes };
    const { method, epsilon, iterations, target } = applyRecommendedOptions(
      config,
      settings,
      sample,
      Object.keys(changes),
    );
    return [method, epsilon, iterations, target];
  };
  assert.deepEqual(getRecommendedValues({}), ["search", 8, 30, "toaster"]);
  assert.deepEqual(getRecommendedValues({ epsilon: "2", target: "cat" }), [
    "search",
    "2",
    30,
    "cat",
  ]);
  assert.deepEqual(getRecommendedValues({ method: "bim" }), ["bim", 5, 10, "toaster"]);
  assert.deepEqual(getRecommendedValues({ method: "blackbox" }), ["blackbox", 5, 10, null]);
});
