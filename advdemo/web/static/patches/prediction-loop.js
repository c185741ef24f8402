// Keeps the Stickers tab's prediction current. One request is in flight at a time, for the newest
// input. The modes are "sticker", "noise", "clip" and "camera".

import { callApi } from "../api/client.js";
import { sleep, UserError } from "../api/retry.js";
import { state, updateState } from "../store/state.js";
import { createElement } from "../utils/dom.js";
import {
  fetchCameraFrame,
  fetchClipFrame,
  fetchImageFrame,
  fetchLiveSample,
  openCameraStream,
} from "./frame-sources.js";
import { createDefaultPlacement, scalePlacement } from "./placement.js";

const DEFAULT_EXAMPLE_BY_MODE = { sticker: "cat", noise: "camvid" };
/** The noise mode's source if its default example cannot be downloaded. */
const FALLBACK_NOISE_SOURCE = { example: "street" };
/** Limits the frame rate, since a camera would otherwise saturate an idle server. */
const MIN_FRAME_INTERVAL_MILLISECONDS = 50;
const DROPPED_RETRY_DELAY_MILLISECONDS = 100;

export const cameraVideo = createElement("video", { muted: true, playsInline: true });

/** The tab's transient state. The user's persistent choices are in `state.patchSelection`. */
export const liveState = {
  /** The server's description of the bundled patch, noise and clip. */
  config: null,
  sample: null,
  placement: null,
  /** The latest response, with the `key` of the input that it belongs to. */
  frame: null,
  errorMessage: null,
  /** Whether the clip or the camera is running. */
  isPlaying: false,
  clipFrameIndex: 0,
  overlayOpacity: 0.6,
};

/** Returns a loop's state: `key` identifies its selection, and `wake` ends its idle wait. */
const createLoop = (key, mode) => ({
  key,
  mode,
  controller: new AbortController(),
  wake: () => {},
});

let activeLoop = createLoop(null);
let changeListener = null;
let isConfigRequested = false;
/** The size of the image that `liveState.placement` refers to. */
let placementImageSize = null;
let playbackStartTime = 0;

export function setLiveStateListener(listener) {
  changeListener = listener;
}

export function updateLiveState(changes) {
  Object.assign(liveState, changes);
  activeLoop.wake();
  changeListener();
}

/** Returns the selected {mode, model, source}, with the mode's defaults filled in. */
export function getPatchSelection() {
  const { mode = "sticker", source, modelByMode } = state.patchSelection;
  const isModelAvailable = Object.hasOwn(state.config.models, modelByMode?.[mode]);
  const model = isModelAvailable ? modelByMode[mode] : liveState.config?.[mode].model;
  return { mode, model, source: source ?? { example: DEFAULT_EXAMPLE_BY_MODE[mode] } };
}

export function updatePatchSelection(changes) {
  updateState({ patchSelection: { ...state.patchSelection, ...changes } });
}

/** Displays an error in this tab. Ignores an AbortError, and logs anything but a UserError. */
export function showLiveError(error) {
  if (error.name === "AbortError") return;
  const isExpected = error instanceof UserError;
  if (!isExpected) reportError(error);
  updateLiveState({ errorMessage: isExpected ? error.message : "That failed; try again." });
}

/** Returns the JSON body that requests the selected image with the patch or the noise applied. */
export function buildImageRequest() {
  const { mode, model, source } = getPatchSelection();
  return { mode, model, source, placement: mode === "sticker" ? liveState.placement : null };
}

const stopStream = (stream) => stream?.getTracks().forEach((track) => track.stop());

export function stopLivePlayback() {
  stopStream(cameraVideo.srcObject);
  cameraVideo.srcObject = null;
  const frame = getPatchSelection().mode === "camera" ? null : liveState.frame;
  updateLiveState({ isPlaying: false, frame });
}

export async function startLivePlayback() {
  if (getPatchSelection().mode === "camera") {
    const stream = await openCameraStream();
    // The mode may have changed during the permission prompt, or it may have been opened twice.
    if (activeLoop.mode !== "camera" || cameraVideo.srcObject) {
      stopStream(stream);
      return;
    }
    cameraVideo.srcObject = stream;
    // With the `autoplay` attribute, a browser would pause the video while it is not visible.
    cameraVideo.play().catch(showLiveError);
    stream.getVideoTracks()[0].onended = () => {
      stopLivePlayback();
      showLiveError(new UserError("The camera has stopped; start it again."));
    };
  }
  const elapsedMilliseconds = (1000 * liveState.clipFrameIndex) / liveState.config.clip.frameRate;
  playbackStartTime = performance.now() - elapsedMilliseconds;
  updateLiveState({ isPlaying: true, errorMessage: null });
}

/** Loads the selected image and, in the sticker mode, places the patch on it. */
async function loadSample(signal) {
  const { mode, source, model } = getPatchSelection();
  const sample = await fetchLiveSample(source, model, signal);
  signal.throwIfAborted();
  let { placement } = liveState;
  if (mode === "sticker") {
    placement = placementImageSize
      ? scalePlacement(placement, placementImageSize, sample)
      : createDefaultPlacement(liveState.config.sticker.area, sample);
    placementImageSize = { width: sample.width, height: sample.height };
  }
  updateLiveState({ sample, placement });
}

// A frame source has `getFrameKey`, which identifies the frame that is due, and `fetchFrame`.
const IMAGE_SOURCE = {
  getFrameKey: () => String(buildImageRequest().placement),
  fetchFrame: (_key, signal) => fetchImageFrame(buildImageRequest(), liveState.sample, signal),
};
const CLIP_SOURCE = {
  getFrameKey() {
    if (!liveState.isPlaying) return liveState.clipFrameIndex;
    const { frameRate, frameCount } = liveState.config.clip;
    return Math.floor(((performance.now() - playbackStartTime) * frameRate) / 1000) % frameCount;
  },
  fetchFrame: fetchClipFrame,
};
const CAMERA_SOURCE = {
  getFrameKey: () => (liveState.isPlaying ? performance.now() : undefined),
  fetchFrame: (_key, signal) =>
    fetchCameraFrame(cameraVideo, liveState.config.maxSide, getPatchSelection().model, signal),
};
const SOURCE_BY_MODE = {
  sticker: IMAGE_SOURCE,
  noise: IMAGE_SOURCE,
  clip: CLIP_SOURCE,
  camera: CAMERA_SOURCE,
};

async function fetchNextFrame(frameSource, signal) {
  const key = frameSource.getFrameKey();
  if (key === liveState.frame?.key || document.hidden) return;
  const frame = await frameSource.fetchFrame(key, signal);
  signal.throwIfAborted();
  if (!frame) return sleep(DROPPED_RETRY_DELAY_MILLISECONDS);
  const { isPlaying } = liveState;
  if (frameSource === CAMERA_SOURCE && !isPlaying) return;
  const clipFrameIndex = frameSource === CLIP_SOURCE && isPlaying ? key : liveState.clipFrameIndex;
  updateLiveState({ frame: { ...frame, key }, clipFrameIndex });
}

async function runLoop(loop) {
  const { signal } = loop.controller;
  const frameSource = SOURCE_BY_MODE[loop.mode];
  while (!signal.aborted) {
    const minInterval = sleep(MIN_FRAME_INTERVAL_MILLISECONDS);
    try {
      if (frameSource === IMAGE_SOURCE && !liveState.sample) await loadSample(signal);
      await fetchNextFrame(frameSource, signal);
    } catch (error) {
      if (signal.aborted) return;
      if (loop.mode === "noise" && !state.patchSelection.source && !liveState.sample) {
        updatePatchSelection({ source: FALLBACK_NOISE_SOURCE });
        return;
      }
      stopLivePlayback();
      showLiveError(error);
    }
    const isCurrent = !liveState.isPlaying && frameSource.getFrameKey() === liveState.frame?.key;
    if (liveState.errorMessage || isCurrent) await new Promise((resolve) => (loop.wake = resolve));
    else await minInterval;
  }
}

function fetchLiveConfigOnce() {
  if (isConfigRequested) return;
  isConfigRequested = true;
  callApi("live", { signal: null }).then((config) => {
    liveState.config = config;
    syncPredictionLoop();
  }, showLiveError);
}

/** Starts, restarts or stops the loop to match the active tab and the selection. */
export function syncPredictionLoop() {
  const isOpen = state.tab === "patches" && Boolean(state.config);
  if (isOpen && !liveState.config) {
    fetchLiveConfigOnce();
    return;
  }
  const selection = isOpen ? getPatchSelection() : null;
  const key = selection && JSON.stringify(selection);
  if (key === activeLoop.key) return;
  activeLoop.controller.abort();
  activeLoop.wake();
  if (selection?.mode !== activeLoop.mode && liveState.isPlaying) stopLivePlayback();
  activeLoop = createLoop(key, selection?.mode);
  updateLiveState({ sample: null, frame: null, errorMessage: null });
  if (isOpen) runLoop(activeLoop);
}
