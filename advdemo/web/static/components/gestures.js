// Mouse, touch and keyboard input on a panel. All panels share one viewport.

import { paintAtPoint, pickAtPoint, undoRegionEdit } from "../store/option-actions.js";
import { DEFAULT_VIEWPORT, state, updateState } from "../store/state.js";
import { clamp, computeDistance, computeMidpoint } from "../utils/math.js";

const MAX_ZOOM = 64;
const MAX_CLICK_DISTANCE_PIXELS = 4;
const KEY_STEP_PIXELS = 12;
const DIRECTION_BY_KEY = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};
/** The panels that display the clean image, on which the region is edited. */
const EDITABLE_PANELS = ["original", "before"];

/** Limits the zoom, and the centre so that the image never leaves the panel. */
export function clampViewport(viewport) {
  const zoom = clamp(viewport.zoom, 1, MAX_ZOOM);
  const margin = 0.5 / zoom;
  return {
    zoom,
    x: clamp(viewport.x, margin, 1 - margin),
    y: clamp(viewport.y, margin, 1 - margin),
  };
}

const getEventPosition = (event) => [event.offsetX, event.offsetY];
const canPaint = (panel) => EDITABLE_PANELS.includes(panel.model.name) && state.tool === "brush";
const canPick = (panel) =>
  EDITABLE_PANELS.includes(panel.model.name) && ["class", "object"].includes(state.tool);

/** Converts a position on the canvas to an image pixel, or to null outside the image. */
function toImagePoint(panel, position) {
  const { scale, left, top, width, height } = panel.computeLayout();
  const x = Math.floor((position[0] - left) / scale);
  const y = Math.floor((position[1] - top) / scale);
  return x >= 0 && y >= 0 && x < width && y < height ? [x, y] : null;
}

/** Multiplies the zoom by `zoomFactor`, and moves the content at canvas position `from` to `to`. */
function panAndZoom(panel, from, to, zoomFactor) {
  const oldLayout = panel.computeLayout();
  const { zoom } = clampViewport({ ...state.viewport, zoom: state.viewport.zoom * zoomFactor });
  const { scale, width, height, canvasWidth, canvasHeight } = panel.computeLayout({
    ...state.viewport,
    zoom,
  });
  const x = (from[0] - oldLayout.left) / oldLayout.scale + (canvasWidth / 2 - to[0]) / scale;
  const y = (from[1] - oldLayout.top) / oldLayout.scale + (canvasHeight / 2 - to[1]) / scale;
  updateState({ viewport: clampViewport({ zoom, x: x / width, y: y / height }) });
}

function setProbe(panel, point) {
  updateState({ probe: point && { panel, sample: panel.model.data.sample, point } });
}

function handleKey(panel, event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const { scale, left, top, width, height, canvasWidth, canvasHeight } = panel.computeLayout();
  const { key } = event;
  const centre = [canvasWidth / 2, canvasHeight / 2];
  let point = state.probe?.point ?? toImagePoint(panel, centre);
  if (key in DIRECTION_BY_KEY) {
    const step = event.shiftKey ? 1 : Math.ceil(KEY_STEP_PIXELS / scale);
    point = [width, height].map((length, axis) =>
      clamp(point[axis] + step * DIRECTION_BY_KEY[key][axis], 0, length - 1),
    );
    const x = (point[0] + 0.5) / width;
    const y = (point[1] + 0.5) / height;
    updateState({ viewport: clampViewport({ ...state.viewport, x, y }) });
  } else if (["+", "=", "-"].includes(key)) {
    const position = [left + (point[0] + 0.5) * scale, top + (point[1] + 0.5) * scale];
    panAndZoom(panel, position, centre, key === "-" ? 0.5 : 2);
  } else if (key === "0") updateState({ viewport: DEFAULT_VIEWPORT });
  else if (key === "Enter" && canPaint(panel)) paintAtPoint(point, true);
  else if (key === "Enter" && canPick(panel)) pickAtPoint(point);
  else return;
  event.preventDefault();
  setProbe(panel, point);
}

export function attachGestures(panel) {
  const { canvas } = panel;
  const positionByPointer = new Map();
  let dragDistance = 0;
  let isMultiTouch = false;
  let isBrushOnImage = false;
  /** The number of strokes that the current drag has added. */
  let strokeCount = 0;

  function moveBrush(point) {
    if (point) paintAtPoint(point, !isBrushOnImage);
    if (point && !isBrushOnImage) strokeCount++;
    isBrushOnImage = Boolean(point);
  }

  function dragPointer(pointerId, to) {
    const from = positionByPointer.get(pointerId);
    positionByPointer.set(pointerId, to);
    dragDistance += computeDistance(from, to);
    const other = [...positionByPointer].find(([id]) => id !== pointerId)?.[1];
    if (other) {
      const zoomFactor = (computeDistance(to, other) || 1) / (computeDistance(from, other) || 1);
      panAndZoom(panel, computeMidpoint(from, other), computeMidpoint(to, other), zoomFactor);
    } else if (!canPaint(panel)) panAndZoom(panel, from, to, 1);
    else if (!isMultiTouch) moveBrush(toImagePoint(panel, to));
  }

  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    canvas.setPointerCapture(event.pointerId);
    positionByPointer.set(event.pointerId, getEventPosition(event));
    isMultiTouch = positionByPointer.size > 1;
    const point = toImagePoint(panel, getEventPosition(event));
    setProbe(panel, point);
    // A second pointer means that the first one started a pinch, not a stroke.
    if (isMultiTouch) {
      for (let i = 0; i < strokeCount; i++) undoRegionEdit();
    }
    dragDistance = 0;
    strokeCount = 0;
    isBrushOnImage = false;
    if (canPaint(panel) && !isMultiTouch) moveBrush(point);
  };
  canvas.onpointermove = (event) => {
    const position = getEventPosition(event);
    if (positionByPointer.has(event.pointerId)) dragPointer(event.pointerId, position);
    setProbe(panel, toImagePoint(panel, position));
  };
  canvas.onpointerup = (event) => {
    const point = toImagePoint(panel, getEventPosition(event));
    const isClick =
      positionByPointer.has(event.pointerId) &&
      !isMultiTouch &&
      dragDistance < MAX_CLICK_DISTANCE_PIXELS;
    if (isClick && point && canPick(panel)) pickAtPoint(point);
    positionByPointer.delete(event.pointerId);
  };
  canvas.onpointercancel = (event) => positionByPointer.delete(event.pointerId);
  canvas.onpointerleave = (event) => {
    if (event.pointerType === "mouse") setProbe(panel, null);
  };
  canvas.onwheel = (event) => {
    event.preventDefault();
    const position = getEventPosition(event);
    panAndZoom(panel, position, position, 2 ** clamp(-event.deltaY / 200, -1, 1));
    setProbe(panel, toImagePoint(panel, position));
  };
  canvas.onkeydown = (event) => handleKey(panel, event);
}
