// One image panel: a title, a canvas or placeholder text, and optional bars, caption and legend.

import { describeCanvas, drawAnnotations } from "../rendering/annotations.js";
import { findChangedPixels, resetCanvas, toCanvas } from "../rendering/pixels.js";
import { state, updateState } from "../store/state.js";
import { createElement, getElement, setSelectOptions, toCssColour } from "../utils/dom.js";
import { memoizeLast } from "../utils/memoize.js";
import { createLegendEntry } from "./legend-and-probe.js";

/** More rings than this in the viewport would cover the pixels that they mark. */
const MAX_VISIBLE_RING_COUNT = { perturbation: 150, adversarial: 3000 };
const KEYBOARD_HELP = "Arrows pan, plus and minus zoom, 0 resets, Enter picks or paints.";

const renderImageSpec = (createImage, ...args) => toCanvas(createImage(...args));

export function createProbabilityBar([className, probability, text]) {
  const fill = createElement("span", { className: "fill" });
  fill.style.width = `${100 * probability}%`;
  const label = createElement("span", { className: "name" }, className);
  return createElement("li", {}, label, createElement("b", {}, text), fill);
}

function drawStroke(context, [radius, ...coordinates]) {
  context.lineWidth = 2 * radius + 1;
  context.beginPath();
  // The 0.01 offset gives a single-point stroke a length, so that it is drawn.
  context.moveTo(coordinates[0] + 0.5, coordinates[1] + 0.49);
  for (let i = 0; i < coordinates.length; i += 2) {
    context.lineTo(coordinates[i] + 0.5, coordinates[i + 1] + 0.5);
  }
  context.stroke();
}

/** Returns a canvas that dims everything outside the brush strokes. */
function createBrushMask({ width, height }, strokes) {
  const canvas = new OffscreenCanvas(width, height);
  const context = canvas.getContext("2d");
  context.fillStyle = "rgb(0 0 0 / 55%)";
  context.fillRect(0, 0, width, height);
  Object.assign(context, { lineCap: "round", lineJoin: "round", strokeStyle: "#000" });
  context.globalCompositeOperation = "destination-out";
  for (const stroke of strokes) drawStroke(context, stroke);
  return canvas;
}

function drawLayer(context, source, { left, top, width, height, scale }) {
  context.drawImage(source, left, top, width * scale, height * scale);
}

/** Returns the canvas position of the centre of an image pixel. */
const toCanvasPosition = ([x, y], { left, top, scale }) => [
  left + (x + 0.5) * scale,
  top + (y + 0.5) * scale,
];

/** Draws `source` left of the wipe position, and the dividing line. */
function drawWipe(context, source, layout) {
  const dividerX = state.wipePosition * layout.canvasWidth;
  context.save();
  context.beginPath();
  context.rect(0, 0, dividerX, layout.canvasHeight);
  context.clip();
  drawLayer(context, source, layout);
  context.restore();
  context.fillStyle = "#fff";
  context.fillRect(dividerX - 1, 0, 2, layout.canvasHeight);
}

function drawProbeCursor(context, point, layout) {
  const [x, y] = toCanvasPosition(point, layout);
  function drawSquare(colour, padding) {
    const halfSize = layout.scale / 2 + padding;
    Object.assign(context, { strokeStyle: colour, lineWidth: 1 });
    context.strokeRect(x - halfSize, y - halfSize, 2 * halfSize, 2 * halfSize);
  }
  drawSquare("#000", 4);
  drawSquare("#fff", 3);
}

/** Passes the longest caption's length to the CSS, which sizes all large captions to fit it. */
export function setCaptionLength(panelModels) {
  const maxLength = Math.max(1, ...panelModels.map(({ caption }) => caption?.length ?? 0));
  getElement("panels").style.setProperty("--caption-length", maxLength);
}

export class Panel {
  /** The view model from `buildPanelModels`; undefined while the panel is hidden. */
  model;
  #getImage = memoizeLast(renderImageSpec);
  #getWipeImage = memoizeLast(renderImageSpec);
  #getChangedPixels = memoizeLast(findChangedPixels);
  #getBrushMask = memoizeLast(createBrushMask);
  #drawIfChanged = memoizeLast(() => this.#draw());

  constructor() {
    this.title = createElement("span", { className: "title" });
    this.modeSelect = createElement("select");
    this.modeSelect.onchange = () =>
      updateState({
        panelModes: { ...state.panelModes, [this.model.name]: this.modeSelect.value },
      });
    this.modeMenu = createElement("span", { className: "menu" }, "View", this.modeSelect);
    this.enlargeButton = createElement("button", { type: "button", className: "enlarge" });
    this.enlargeButton.onclick = () =>
      updateState({ enlargedPanel: state.enlargedPanel === this ? null : this });
    this.canvas = createElement("canvas", { tabIndex: 0, role: "application" });
    this.placeholder = createElement("div", { className: "placeholder" });
    this.badge = createElement("span", { className: "badge" });
    this.wipeSlider = createElement("input", {
      type: "range",
      className: "wipe",
      max: 1,
      step: 0.01,
    });
    this.wipeSlider.ariaLabel = "Wipe between the original and the attacked photo";
    this.wipeSlider.oninput = () => updateState({ wipePosition: this.wipeSlider.valueAsNumber });
    this.body = createElement("div", { className: "body" });
    this.body.append(this.canvas, this.placeholder, this.badge, this.wipeSlider);
    this.bars = createElement("ol", { className: "bars" });
    this.caption = createElement("p", { className: "caption" });
    this.legend = createElement("ul", { className: "legend" });
    const header = createElement("figcaption", {}, this.title, this.modeMenu, this.enlargeButton);
    const content = createElement("div", { className: "panel-content" }, this.body, this.bars);
    this.element = createElement("figure", { hidden: true });
    this.element.append(header, content, this.caption, this.legend);
    new ResizeObserver(() => this.#draw()).observe(this.body);
  }

  /** Displays `model`, or hides the panel if it is undefined. */
  render(model) {
    this.model = model;
    this.element.hidden = !model;
    this.element.dataset.panel = model?.name ?? "";
    this.bars.replaceChildren(...(model?.bars ?? []).map(createProbabilityBar));
    this.caption.textContent = model?.caption ?? "";
    this.legend.replaceChildren(...(model?.legend ?? []).map(createLegendEntry));
    if (!model) return;
    this.#renderHeader();
    this.canvas.hidden = !model.imageSpec;
    const description = describeCanvas([model.title, model.caption], model.annotations);
    this.canvas.ariaLabel = `${description}. ${KEYBOARD_HELP}`;
    this.placeholder.hidden = Boolean(model.imageSpec);
    this.placeholder.textContent = model.placeholder ?? "";
    this.badge.textContent = model.wipeImageSpec ? "original | attacked" : (model.badge ?? "");
    this.wipeSlider.hidden = !model.wipeImageSpec;
    this.wipeSlider.value = state.wipePosition;
    this.redraw();
  }

  #renderHeader() {
    const { name, title, modes = {} } = this.model;
    const [, prefix, suffix] = title.match(/^([^:]*)(.*)$/s);
    this.title.replaceChildren(
      prefix,
      createElement("span", { className: "title-suffix" }, suffix),
    );
    const isEnlarged = state.enlargedPanel === this;
    this.element.classList.toggle("enlarged", isEnlarged);
    const buttonLabel = isEnlarged ? "Back to all panels" : `Enlarge: ${title}`;
    Object.assign(this.enlargeButton, { ariaLabel: buttonLabel, title: buttonLabel });
    setSelectOptions(this.modeSelect, Object.entries(modes));
    const mode = state.panelModes[name] in modes ? state.panelModes[name] : Object.keys(modes)[0];
    Object.assign(this.modeSelect, { value: mode, ariaLabel: `View of: ${title}` });
    this.modeMenu.hidden = !mode;
    this.element.dataset.view = mode ?? "";
  }

  /** Draws the canvas if any of its inputs has changed. */
  redraw() {
    const { imageSpec, wipeImageSpec, annotations, strokes, sparseImage } = this.model ?? {};
    const { wipePosition, viewport, probe, tool } = state;
    const imageInputs = [imageSpec, wipeImageSpec].flat();
    this.#drawIfChanged(
      ...imageInputs,
      annotations,
      strokes,
      sparseImage,
      wipePosition,
      viewport,
      probe,
      tool,
    );
  }

  /** Returns the image's position and scale on the canvas, in CSS pixels. */
  computeLayout(viewport = state.viewport) {
    const { width, height } = this.model.data.sample;
    const { clientWidth: canvasWidth, clientHeight: canvasHeight } = this.body;
    const scale = viewport.zoom * Math.min(canvasWidth / width, canvasHeight / height);
    const left = canvasWidth / 2 - viewport.x * width * scale;
    const top = canvasHeight / 2 - viewport.y * height * scale;
    return { scale, left, top, width, height, canvasWidth, canvasHeight };
  }

  #draw() {
    const { model, canvas } = this;
    if (!model?.imageSpec || !this.body.clientWidth) return;
    const { sample } = model.data;
    const layout = this.computeLayout();
    // Unless there is something to drag, a touch on the canvas scrolls the page.
    canvas.style.touchAction = state.viewport.zoom > 1 || state.tool === "brush" ? "none" : "pan-y";
    const context = resetCanvas(canvas, layout);
    // Smoothing would average a downscaled perturbation to grey.
    context.imageSmoothingEnabled =
      layout.scale * window.devicePixelRatio < 2 && model.name !== "perturbation";
    drawLayer(context, this.#getImage(...model.imageSpec), layout);
    if (model.strokes?.length)
      drawLayer(context, this.#getBrushMask(sample, model.strokes), layout);
    drawAnnotations(context, model.annotations ?? [], layout);
    if (model.wipeImageSpec) drawWipe(context, this.#getWipeImage(...model.wipeImageSpec), layout);
    if (model.sparseImage) this.#drawChangedPixels(context, layout);
    if (state.probe?.sample === sample) drawProbeCursor(context, state.probe.point, layout);
  }

  /** Marks the pixels that a sparse attack changed. */
  #drawChangedPixels(context, layout) {
    const { name, data, imageSpec, sparseImage } = this.model;
    const points = this.#getChangedPixels(data.sample, sparseImage);
    // Downscaling drops pixels, so each changed one is drawn again as a 2×2 square.
    if (layout.scale < 2 && name === "perturbation") {
      const image = this.#getImage(...imageSpec);
      for (const point of points) {
        const [x, y] = toCanvasPosition(point, layout).map(Math.round);
        context.drawImage(image, ...point, 1, 1, x - 1, y - 1, 2, 2);
      }
    }
    if (points.length > MAX_VISIBLE_RING_COUNT[name] * state.viewport.zoom ** 2) return;
    Object.assign(context, { strokeStyle: toCssColour(data.sample.style.highlight), lineWidth: 1 });
    for (const point of points) {
      context.beginPath();
      context.arc(...toCanvasPosition(point, layout), 3 + layout.scale, 0, 2 * Math.PI);
      context.stroke();
    }
  }
}
