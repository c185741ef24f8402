// Builds SVG line charts and their legends. Estimated points are drawn hollow.

import { computeRange, computeTicks, formatAxisValue } from "../utils/chart-scales.js";
import { createElement } from "../utils/dom.js";
import { formatNumber } from "../utils/format.js";

const DASH_PATTERNS = ["none", "6 3", "10 3 2 3", "2 3"];
const MAX_TICK_COUNT = 4;

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Creates a line. `seriesId` is a metric's index or "loss", and selects its colour and dashes. */
function createPolyline(seriesId, points) {
  return createSvgElement("polyline", {
    points,
    class: `series-${seriesId}`,
    "stroke-dasharray": DASH_PATTERNS[seriesId] ?? "none",
  });
}

/** Creates markers as zero-length lines, since circles would stretch with the chart. */
function createMarkers(seriesId, points, { isHollow }) {
  const d = points.map((point) => `M${point}h0`).join("");
  const markers = [createSvgElement("path", { d, class: `dot series-${seriesId}` })];
  if (isHollow) markers.push(createSvgElement("path", { d, class: "dot hollow" }));
  return markers;
}

function createTickLabel(axis, percent, text) {
  const label = createElement("span", { className: `tick ${axis}` }, text);
  label.style[axis === "x" ? "left" : "top"] = `${percent}%`;
  return label;
}

/** Returns a plot's elements. `series` are [seriesId, values]; `yTicks` are [value, text]. */
function createPlot(chart, cursorIndex, series, yTicks, description) {
  const xMax = chart.xMax || chart.x.at(-1) || 1;
  const [yMin] = yTicks[0];
  const [yMax] = yTicks.at(-1);
  const scaleX = (x) => (100 * x) / xMax;
  const scaleY = (y) => (yMax === yMin ? 50 : (100 * (yMax - y)) / (yMax - yMin));
  const shapes = series.flatMap(([seriesId, values]) => {
    const indices = [...values.keys()].filter((i) => values[i] !== null);
    const formatPoint = (i) => `${scaleX(chart.x[i])},${scaleY(values[i])}`;
    const estimatedPoints = indices.filter((i) => chart.estimated[i]).map(formatPoint);
    const exactPoints = indices.filter((i) => !chart.estimated[i]).map(formatPoint);
    return [
      createPolyline(seriesId, indices.map(formatPoint).join(" ")),
      ...createMarkers(seriesId, estimatedPoints, { isHollow: true }),
      ...createMarkers(seriesId, exactPoints, { isHollow: false }),
    ];
  });
  const cursorX = scaleX(chart.x[cursorIndex]);
  const cursor = createSvgElement("line", { x1: cursorX, x2: cursorX, y2: 100 });
  const attributes = {
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `${description} at each ${chart.axis}`,
  };
  return [
    createSvgElement("svg", attributes, cursor, ...shapes),
    ...yTicks.map(([y, text]) => createTickLabel("y", scaleY(y), text)),
    ...computeTicks(xMax, MAX_TICK_COUNT).map((x) =>
      createTickLabel("x", scaleX(x), formatNumber(x)),
    ),
    createElement("span", { className: "axis" }, chart.axis),
  ];
}

export function createMetricChart(chart, cursorIndex) {
  const yTicks = [0, chart.yMax / 2, chart.yMax].map((fraction) => [
    fraction,
    `${100 * fraction}%`,
  ]);
  const series = chart.series.map(({ values }, seriesId) => [seriesId, values]);
  const description = chart.series.map(({ name }) => name).join(", ");
  return createPlot(chart, cursorIndex, series, yTicks, description);
}

const computeLossRange = (chart) => computeRange(chart.loss ?? []);

export function createLossChart(chart, cursorIndex) {
  const range = computeLossRange(chart);
  if (!range) return [];
  const yTicks = range.map((value) => [value, formatAxisValue(value)]);
  return createPlot(chart, cursorIndex, [["loss", chart.loss]], yTicks, "Loss");
}

function createLegendItem(name, valueText, shapes) {
  const icon = createSvgElement("svg", {}, ...shapes);
  const label = createElement("span", { className: "name" }, name);
  return createElement("li", { title: name }, icon, label, " ", createElement("b", {}, valueText));
}

const createSeriesItem = (name, valueText, seriesId) =>
  createLegendItem(name, valueText, [createPolyline(seriesId, "0,5 16,5")]);

/** Returns the legend items of both charts. The lower legend also explains hollow markers. */
export function createChartLegends(chart, cursorIndex) {
  const prefix = chart.estimated[cursorIndex] ? "≈" : "";
  const metricItems = chart.series.map(({ name, percentages }, seriesId) =>
    createSeriesItem(name, prefix + percentages[cursorIndex], seriesId),
  );
  if (chart.note) metricItems.push(createElement("li", {}, chart.note));
  const lossItems = [];
  if (computeLossRange(chart)) {
    const loss = chart.loss[cursorIndex];
    lossItems.push(createSeriesItem("loss", loss === null ? "" : formatAxisValue(loss), "loss"));
  }
  if (chart.estimated.includes(true)) {
    const lowerItems = lossItems.length ? lossItems : metricItems;
    const markers = createMarkers("loss", ["8,5"], { isHollow: true });
    lowerItems.push(createLegendItem("estimate", "", markers));
  }
  return { metricItems, lossItems };
}
