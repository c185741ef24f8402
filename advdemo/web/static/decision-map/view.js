// The Map tab: the decision regions around the image, and the image at the selected point.

import { FrameView } from "../patches/frame-view.js";
import { createPerturbationImage, createRgbImage, toCanvas } from "../rendering/pixels.js";
import { state, updateState } from "../store/state.js";
import { formatAxisValue } from "../utils/chart-scales.js";
import { createElement, getElement, setText, toCssColour } from "../utils/dom.js";
import { formatNumber } from "../utils/format.js";
import { clamp } from "../utils/math.js";
import { memoizeLast } from "../utils/memoize.js";
import { DecisionMapController } from "./controller.js";

const NO_RESULT_HINT =
  "Run an attack first. This then maps what the model says around the photo, " +
  "along the attack and along a random change of the same size.";
const DIRECTION_BY_KEY = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, 1],
  ArrowDown: [0, -1],
};
const X_TICKS = [-1, 0, 1];

const controllerByResult = new WeakMap();
let activeController = null;
let imageView;
let perturbationView;

const isControllerVisible = (controller) => controller === activeController && !document.hidden;

/** Returns the distance from the map's centre to its edge, half a cell beyond the last point. */
const computeHalfWidth = ({ radius, pointsPerUnit }) => radius + 0.5 / pointsPerUnit;

/** Converts map coordinates to [left, top] percentages. */
const toPercentages = (map, [x, y]) =>
  [x, -y].map((value) => 50 + (50 * value) / computeHalfWidth(map));

function positionMarker(id, map, point) {
  const [left, top] = toPercentages(map, point);
  Object.assign(getElement(id).style, { left: `${left}%`, top: `${top}%` });
}

function createLegendItem(name, className, colour = [0, 0, 0]) {
  const icon = createElement("span", { className });
  icon.style.setProperty("--colour", toCssColour(colour));
  return createElement("li", {}, icon, name);
}

const renderRegions = memoizeLast((map) => {
  const { width, height, radius, pointsPerUnit, path, budget } = map;
  const canvas = Object.assign(getElement("map-regions"), { width, height });
  canvas.getContext("2d").putImageData(createRgbImage(map, map.pixels), 0, 0);
  const budgetPoints = budget.points.map((point) => toPercentages(map, point));
  for (const polygon of getElement("map-box").children) {
    polygon.setAttribute("points", budgetPoints.join(" "));
  }
  const pathPoints = path.points.map((point) => toPercentages(map, point));
  const [polyline, ...markerPaths] = getElement("map-path").children;
  polyline.setAttribute("points", pathPoints.join(" "));
  for (const markerPath of markerPaths) {
    markerPath.setAttribute("d", pathPoints.map((point) => `M${point}h0`).join(""));
  }
  positionMarker("map-original", map, [0, 0]);
  positionMarker("map-attacked", map, [1, 0]);
  const tickLabels = X_TICKS.map((x) => {
    const label = createElement("span", {}, formatAxisValue(x));
    label.style.left = `${toPercentages(map, [x, 0])[0]}%`;
    return label;
  });
  getElement("map-ticks").replaceChildren(...tickLabels);
  Object.assign(getElement("map-fade"), { min: -radius, max: radius, step: 1 / pointsPerUnit });
  setText("map-along", map.axes[0]);
  setText("map-across", map.axes[1]);
  setText("map-finding", `${map.summary} ${map.warning}`);
  const legendItems = map.legend.map(([name, colour]) => createLegendItem(name, "swatch", colour));
  if (budget.name) legendItems.push(createLegendItem(budget.name, "diamond"));
  getElement("map-key").replaceChildren(...legendItems, createLegendItem(path.name, "steps"));
});

const formatTerm = (value) => `${value < 0 ? "−" : "+"} ${Number(Math.abs(value).toFixed(2))}`;

function describePoint([x, y]) {
  const text = `x ${formatTerm(x)} δ`;
  return y === 0 ? text : `${text} ${formatTerm(y)} random`;
}

const getPerturbationCanvas = memoizeLast(({ sample, amplification }, frame) =>
  toCanvas(createPerturbationImage(sample, frame.image, amplification)),
);

function renderSelectedPoint({ frame, result }) {
  setText("map-outcome", frame?.outcome ?? "");
  const title = frame ? describePoint(frame.point) : "";
  imageView.render(title, result.sample, frame, frame?.image, state.overlayOpacity);
  perturbationView.element.hidden = !frame;
  if (!frame) return;
  const perturbationTitle = `±${frame.linf}, amplified`;
  perturbationView.title.textContent = perturbationTitle;
  perturbationView.canvas.ariaLabel = `Its change: ${perturbationTitle}`;
  perturbationView.drawImage(result.sample, getPerturbationCanvas(result, frame));
}

function getHint() {
  if (activeController) return activeController.errorMessage ?? "Measuring…";
  return state.job ? "The map follows the attack." : NO_RESULT_HINT;
}

function renderActiveMap() {
  const { map, errorMessage, selectedPoint, isFrameCurrent } = activeController ?? {};
  setText("map-hint", getHint());
  getElement("map-hint").hidden = Boolean(map);
  getElement("map-parts").hidden = !map;
  getElement("map-again").hidden = !errorMessage;
  if (!map) return;
  renderRegions(map);
  renderSelectedPoint(activeController);
  positionMarker("map-cursor", map, selectedPoint);
  getElement("map-fade").value = selectedPoint[0];
  getElement("map-square").ariaBusy = String(!map.isFinished);
  getElement("map-point").ariaBusy = String(!isFrameCurrent);
  const progress = `${formatNumber(map.pointCount)} images measured${map.isFinished ? "." : "; refining…"}`;
  setText(
    "map-status",
    errorMessage ?? `Point at the map, or slide to fade δ in and out. ${progress}`,
  );
  activeController.resumeFetching();
}

/** Selects the grid point that is nearest to `point`. */
function selectPoint(point) {
  if (!activeController?.map) return;
  const { radius, pointsPerUnit } = activeController.map;
  activeController.selectedPoint = point.map((value) =>
    clamp(Math.round(value * pointsPerUnit) / pointsPerUnit, -radius, radius),
  );
  renderActiveMap();
}

function handlePointer({ clientX, clientY }) {
  const { left, top, width } = getElement("map-square").getBoundingClientRect();
  const toCoordinate = (offset) =>
    computeHalfWidth(activeController.map) * ((2 * offset) / width - 1);
  selectPoint([toCoordinate(clientX - left), -toCoordinate(clientY - top)]);
}

function handleKey(event) {
  const direction = DIRECTION_BY_KEY[event.key];
  if (!direction && event.key !== "Home") return;
  event.preventDefault();
  const { map, selectedPoint } = activeController;
  const step = (event.shiftKey ? 8 : 2) / map.pointsPerUnit;
  selectPoint(
    direction ? selectedPoint.map((value, axis) => value + step * direction[axis]) : [0, 0],
  );
}

export function renderDecisionMap({ tab, result, isComparing }) {
  getElement("tab-map").ariaPressed = String(tab === "map");
  const isActive = tab === "map" && result?.id && !isComparing;
  if (isActive && !controllerByResult.has(result)) {
    controllerByResult.set(
      result,
      new DecisionMapController(result, isControllerVisible, renderActiveMap),
    );
  }
  activeController = isActive ? controllerByResult.get(result) : null;
  activeController?.resumeFetching();
  renderActiveMap();
}

export function initDecisionMap() {
  imageView = new FrameView("map-image", renderActiveMap);
  perturbationView = new FrameView("map-change", renderActiveMap);
  getElement("map-point").append(imageView.element, perturbationView.element);
  getElement("tab-map").onclick = () =>
    updateState({ tab: "map", frameIndex: null, comparedResults: [] });
  Object.assign(getElement("map-square"), {
    onpointerdown: handlePointer,
    onpointermove: handlePointer,
    onkeydown: handleKey,
  });
  getElement("map-fade").oninput = ({ target }) => selectPoint([target.valueAsNumber, 0]);
  getElement("map-again").onclick = () => {
    activeController.errorMessage = null;
    renderDecisionMap(state);
  };
  document.addEventListener("visibilitychange", () => activeController?.resumeFetching());
}
