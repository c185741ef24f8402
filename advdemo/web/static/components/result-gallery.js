// The list of the session's results: a click restores one, and two checkboxes compare two.

import { drawAnnotations } from "../rendering/annotations.js";
import { createOverlayImage, toCanvas } from "../rendering/pixels.js";
import { restoreResult, setResultCompared } from "../store/result-actions.js";
import { watchJob } from "../store/run-actions.js";
import { createElement, getElement } from "../utils/dom.js";

const THUMBNAIL_WIDTH = 96;
const THUMBNAIL_HEIGHT = 72;
const THUMBNAIL_OPACITY = 0.8;

const cardByResult = new WeakMap();

function createThumbnail({ sample, frames }) {
  const frame = frames.at(-1);
  const image = createOverlayImage(
    sample,
    frame.image,
    frame,
    THUMBNAIL_OPACITY,
    frame.remainingMask,
  );
  const canvas = createElement("canvas", { width: THUMBNAIL_WIDTH, height: THUMBNAIL_HEIGHT });
  const { width, height } = sample;
  const scale = Math.max(canvas.width / width, canvas.height / height);
  const left = (canvas.width - scale * width) / 2;
  const top = (canvas.height - scale * height) / 2;
  const context = canvas.getContext("2d");
  context.drawImage(toCanvas(image), left, top, scale * width, scale * height);
  const canvasSize = { canvasWidth: canvas.width, canvasHeight: canvas.height };
  drawAnnotations(context, frame.annotations, { scale, left, top, width, height, ...canvasSize });
  return canvas;
}

function createCard(result) {
  const title = createElement("b");
  const summary = createElement("span", {}, `${result.summary}, ${result.norm}`);
  const description = createElement("span", { className: "description" }, title, summary);
  const button = createElement("button", { type: "button" }, createThumbnail(result), description);
  button.onclick = () => restoreResult(result);
  const checkbox = createElement("input", { type: "checkbox" });
  checkbox.ariaLabel = `Compare result ${result.number}`;
  checkbox.onchange = () => setResultCompared(result, checkbox.checked);
  const element = createElement("li", {}, button, createElement("label", {}, checkbox, "compare"));
  return { element, title, checkbox, button };
}

export function renderGallery(state) {
  const { results, result: displayedResult, job } = state;
  const elements = results.toReversed().map((result) => {
    if (!cardByResult.has(result)) cardByResult.set(result, createCard(result));
    const { element, title, checkbox, button } = cardByResult.get(result);
    title.textContent = `${result.number} · ${result.title}`;
    checkbox.checked = state.comparedResults.includes(result);
    checkbox.parentNode.hidden = results.length < 2;
    button.ariaCurrent = String(result === displayedResult);
    button.title = result.title;
    button.disabled = Boolean(state.loadingText);
    return element;
  });
  const list = getElement("gallery");
  const isUnchanged =
    elements.length === list.children.length &&
    elements.every((element, i) => element === list.children[i]);
  // Reinserting the same elements would drop the keyboard focus.
  if (!isUnchanged) list.replaceChildren(...elements);
  getElement("earlier").hidden = results.every((result) => result === displayedResult);
  getElement("watch").hidden = !job || state.isWatchingJob || Boolean(job.isStopping);
  getElement("watch").onclick = watchJob;
}
