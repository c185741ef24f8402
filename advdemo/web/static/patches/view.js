// Renders the Stickers tab: its controls, its verdict, and the before and after frames.

import { describeRetention, renderSourceSelects } from "../components/image-input.js";
import { state } from "../store/state.js";
import { createElement, getElement, setText } from "../utils/dom.js";
import { memoizeLast } from "../utils/memoize.js";
import { FrameView } from "./frame-view.js";
import {
  cameraVideo,
  getPatchSelection,
  liveState,
  setLiveStateListener,
  syncPredictionLoop,
  updateLiveState,
} from "./prediction-loop.js";
import { TransformHandle } from "./transform-handle.js";

export const READING_IMAGE_TEXT = "Reading the photo…";
const TEXTS_BY_MODE = {
  sticker: {
    titles: ["Without the sticker", "With the sticker"],
    describeMode: ({ target }) =>
      `This one sticker was learned on other photos, to make the model see a ${target}. ` +
      "Drag it; pull its dot, or use two fingers, to resize and turn it.",
  },
  noise: {
    titles: ["Without the noise", "With the noise"],
    describeMode: ({ erase, epsilon }) =>
      `This one pattern was learned on CamVid's views from a car, to hide every ${erase}. ` +
      `It changes no colour by more than ${epsilon} of 255, and mostly fails on other scenes.`,
  },
  clip: {
    titles: ["Without the noise", "With the same noise on every frame"],
    describeMode: () =>
      "This clip is not CamVid, so it has noise of its own, learned on its first part. " +
      "You see the rest, which that noise has never met.",
  },
  camera: {
    titles: ["Your camera", "What the model sees"],
    describeMode: () =>
      "Hold the sticker up to the camera, printed or on another screen. " +
      "Frames go to the server, which keeps none.",
  },
};

let isRenderScheduled = false;
const beforeView = new FrameView("sticker-before", scheduleRender);
const afterView = new FrameView("sticker-after", scheduleRender);
const patchPreview = createElement("img", { alt: "", draggable: false });
const handle = new TransformHandle(
  "sticker",
  (placement) => updateLiveState({ placement, errorMessage: null }),
  patchPreview,
);

const renderConfig = memoizeLast(({ sticker, clip }, config) => {
  patchPreview.src = `data:image/png;base64,${sticker.png}`;
  getElement("sticker-large").src = patchPreview.src;
  const [min, max] = sticker.centimetres;
  Object.assign(getElement("sticker-centimetres"), { min, max });
  getElement("sticker-position").max = clip.frameCount - 1;
  renderSourceSelects(getElement("sticker-example"), getElement("sticker-model"), config);
  setText("sticker-privacy", describeRetention(config));
});

function getPlayButtonText(mode, isPlaying) {
  if (mode === "camera") return isPlaying ? "Stop the camera" : "Start the camera";
  return isPlaying ? "Pause" : "Play";
}

// These two are memoized because DOM writes on every frame would slow a drag with layout work.
const renderSelection = memoizeLast((mode, model, example, isPlaying, hasOverlay, hasFrame) => {
  getElement("stickers").dataset.mode = mode;
  for (const input of getElement("sticker-modes").elements) input.checked = input.value === mode;
  for (const element of getElement("stickers").querySelectorAll("[data-for]")) {
    element.hidden = !element.dataset.for.includes(mode);
  }
  setText("sticker-about", TEXTS_BY_MODE[mode].describeMode(liveState.config[mode]));
  getElement("sticker-example").value = example ?? "";
  getElement("sticker-model").value = model;
  setText("sticker-play", getPlayButtonText(mode, isPlaying));
  getElement("sticker-overlay").hidden = !hasOverlay;
  for (const id of ["sticker-download", "sticker-size", "sticker-turn"])
    getElement(id).disabled = !hasFrame;
  cameraVideo.hidden = mode !== "camera" || !isPlaying;
});

const renderSliders = memoizeLast(({ width, height }, diameter, degrees) => {
  const areaText = `${Math.round((100 * Math.PI * (diameter / 2) ** 2) / (width * height))}%`;
  Object.assign(getElement("sticker-size"), {
    max: Math.min(width, height),
    value: diameter,
    ariaValueText: areaText,
  });
  getElement("sticker-turn").value = degrees;
  setText("sticker-size-value", areaText);
  setText("sticker-turn-value", `${degrees}°`);
});

function renderControls({ mode, model, source }) {
  const { config, sample, placement, isPlaying, frame } = liveState;
  renderConfig(config, state.config);
  renderSelection(
    mode,
    model,
    source.example,
    isPlaying,
    Boolean(frame?.after.labels),
    Boolean(frame),
  );
  if (mode === "clip") getElement("sticker-position").value = liveState.clipFrameIndex;
  if (mode === "sticker" && sample) renderSliders(sample, placement[2], placement[3]);
}

function getStatus(mode, isFrameStale) {
  const { errorMessage, frame, isPlaying } = liveState;
  if (errorMessage) return { kind: "error", text: errorMessage };
  if (state.loadingText === READING_IMAGE_TEXT)
    return { kind: "loading", text: READING_IMAGE_TEXT };
  if (state.isOffline && (isFrameStale || isPlaying)) {
    return { kind: "loading", text: "Waiting for the connection…" };
  }
  if (frame) return { kind: frame.state ?? "done", text: frame.verdict };
  if (mode === "camera" && !isPlaying) {
    return { kind: "ready", text: "Start the camera to see what the AI sees." };
  }
  return { kind: "loading", text: "Loading…" };
}

function renderStatus({ mode, model }, isFrameStale) {
  const { kind, text } = getStatus(mode, isFrameStale);
  const verdict = getElement("sticker-verdict");
  verdict.ariaBusy = String(isFrameStale);
  // A screen reader cannot announce every frame.
  verdict.ariaLive = liveState.isPlaying ? "off" : "polite";
  verdict.dataset.state = kind;
  setText("sticker-verdict", text);
  getElement("sticker-dismiss").hidden = !liveState.errorMessage;
  const remarks = [];
  const trainingModel = liveState.config[mode].model;
  if (model !== trainingModel) {
    const noun = mode === "noise" ? "noise" : "sticker";
    const { title } = state.config.models[trainingModel];
    remarks.push(`The ${noun} was learned for ${title}, not this model.`);
  }
  if (liveState.frame?.note) remarks.push(liveState.frame.note);
  setText("sticker-remarks", remarks.join(" "));
}

function renderTab() {
  isRenderScheduled = false;
  if (state.tab !== "patches") return;
  if (!liveState.config) {
    setText("sticker-verdict", liveState.errorMessage ?? "Loading…");
    return;
  }
  const selection = getPatchSelection();
  const { frame, placement, overlayOpacity } = liveState;
  const sample = frame?.sample ?? liveState.sample;
  const hasPatch = selection.mode === "sticker" && Boolean(liveState.sample);
  const isFrameStale = hasPatch && frame?.key !== String(placement);
  if (sample)
    getElement("stickers").style.setProperty("--frame-aspect", sample.width / sample.height);
  renderControls(selection);
  renderStatus(selection, isFrameStale);
  const [beforeTitle, afterTitle] = TEXTS_BY_MODE[selection.mode].titles;
  beforeView.render(beforeTitle, sample, frame?.before, frame?.before?.image, overlayOpacity);
  // Until the frame for this placement arrives, the ring previews the patch over the clean image.
  const afterPixels = isFrameStale ? frame?.before.image : frame?.after.image;
  afterView.render(afterTitle, sample, frame?.after, afterPixels, overlayOpacity);
  patchPreview.hidden = !isFrameStale;
  if (hasPatch) handle.render(placement, afterView.computeLayout(sample));
  else handle.render(null);
}

function scheduleRender() {
  if (!isRenderScheduled) requestAnimationFrame(renderTab);
  isRenderScheduled = true;
}

export function renderPatchView({ tab }) {
  getElement("tab-stickers").ariaPressed = String(tab === "patches");
  syncPredictionLoop();
  scheduleRender();
}

export function initPatchView() {
  setLiveStateListener(scheduleRender);
  beforeView.body.append(cameraVideo);
  afterView.body.append(handle.element);
  // A click moves the patch, for users who cannot drag.
  afterView.canvas.onclick = (event) => {
    if (!handle.element.hidden) handle.moveToPointer(event);
  };
  getElement("sticker-screens").append(beforeView.element, afterView.element);
}
