// Event handlers of the Stickers tab, and its links, such as #stickers/noise?example=cat&model=vit.

import { awaitInSession, callApi, callApiWithUploads } from "../api/client.js";
import { enqueueLoad, uploadFile } from "../store/image-actions.js";
import { deleteAllPhotos } from "../store/session-deletion.js";
import { state, updateState } from "../store/state.js";
import { downloadBlob, getElement, onFileSelected } from "../utils/dom.js";
import { fetchLiveSample } from "./frame-sources.js";
import { clampPlacement } from "./placement.js";
import {
  buildImageRequest,
  getPatchSelection,
  liveState,
  showLiveError,
  startLivePlayback,
  stopLivePlayback,
  updateLiveState,
  updatePatchSelection,
} from "./prediction-loop.js";
import { initPatchView, READING_IMAGE_TEXT } from "./view.js";

const LINK_PATTERN = /^#stickers(?:\/(noise|clip|camera))?(?:\?(.*))?$/;
const DIAMETER_INDEX = 2;
const DEGREES_INDEX = 3;

/** Opens the tab, and selects the Attack tab's upload if it has not been imported before. */
function openPatchTab() {
  const uploadId = state.source?.image;
  if (uploadId && uploadId !== state.patchSelection.importedUploadId) {
    updatePatchSelection({ source: { image: uploadId }, importedUploadId: uploadId });
  }
  updateState({ tab: "patches", isLessonsOpen: false, isPresenting: false });
}

function selectModel(mode, model) {
  updatePatchSelection({ modelByMode: { ...state.patchSelection.modelByMode, [mode]: model } });
}

/** Applies the URL fragment if it is a link to this tab. */
export function openPatchLink() {
  const match = location.hash.match(LINK_PATTERN);
  if (!match || !state.config) return;
  const [, mode = "sticker", query] = match;
  // Without the fragment, the same link works again, and a reload keeps later choices.
  history.replaceState(history.state, "", location.pathname + location.search);
  const { example, model } = Object.fromEntries(new URLSearchParams(query));
  openPatchTab();
  const source = Object.hasOwn(state.config.examples, example) ? { example } : null;
  updatePatchSelection({ mode, source });
  selectModel(mode, model);
}

/** Uploads an image and selects it. An invalid file leaves the selection unchanged. */
function openFile(file) {
  const { mode, model } = getPatchSelection();
  async function loadFile() {
    const source = { image: await uploadFile(file) };
    await awaitInSession(fetchLiveSample(source, model));
    updatePatchSelection({ mode: mode === "noise" ? mode : "sticker", source });
  }
  updateLiveState({ errorMessage: null });
  enqueueLoad("patch-image", READING_IMAGE_TEXT, () => loadFile().catch(showLiveError));
}

/** Handles a paste or a drop in the capture phase, before the Attack tab's listener. */
function openTransferredFile(event, { files }) {
  if (state.tab !== "patches" || !liveState.config || !files.length) return;
  event.preventDefault();
  event.stopPropagation();
  openFile(files[0]);
}

async function downloadResponse(button, filename, responsePromise) {
  button.ariaBusy = "true";
  updateLiveState({ errorMessage: null });
  await responsePromise.then((bytes) => downloadBlob(new Blob([bytes]), filename), showLiveError);
  button.ariaBusy = "false";
}

function downloadImage({ target }) {
  const responsePromise = callApiWithUploads("live/image.png", { json: buildImageRequest() });
  downloadResponse(target, `with-${getPatchSelection().mode}.png`, responsePromise);
}

function downloadPdf(event) {
  event.preventDefault();
  const centimetres = getElement("sticker-centimetres").valueAsNumber;
  const responsePromise = callApi(`live/patch.pdf?centimetres=${centimetres}`);
  downloadResponse(getElement("sticker-pdf"), `sticker-${centimetres}cm.pdf`, responsePromise);
}

function setPlacementValue(index, value) {
  const placement = clampPlacement(liveState.placement.with(index, value), liveState.sample);
  updateLiveState({ placement, errorMessage: null });
}

function togglePlayback() {
  if (liveState.isPlaying) stopLivePlayback();
  else startLivePlayback().catch(showLiveError);
}

export function initPatchControls() {
  initPatchView();
  getElement("tab-stickers").onclick = openPatchTab;
  getElement("tab-lessons").addEventListener("click", () => {
    if (state.tab === "patches") updateState({ tab: "attack" });
  });
  addEventListener("hashchange", openPatchLink);
  document.addEventListener("paste", (event) => openTransferredFile(event, event.clipboardData), {
    capture: true,
  });
  document.addEventListener("drop", (event) => openTransferredFile(event, event.dataTransfer), {
    capture: true,
  });
  document.addEventListener("visibilitychange", () => {
    if (liveState.isPlaying) stopLivePlayback();
  });
  onFileSelected(getElement("sticker-file"), openFile);
  getElement("sticker-delete").onclick = deleteAllPhotos;
  getElement("sticker-modes").onchange = ({ target }) => {
    // An upload is kept; an example is replaced by the new mode's default.
    const { source } = state.patchSelection;
    updatePatchSelection({ mode: target.value, source: source?.image ? source : null });
  };
  getElement("sticker-example").onchange = ({ target }) =>
    updatePatchSelection({ source: { example: target.value } });
  getElement("sticker-model").onchange = ({ target }) =>
    selectModel(getPatchSelection().mode, target.value);
  getElement("sticker-size").oninput = ({ target }) =>
    setPlacementValue(DIAMETER_INDEX, target.valueAsNumber);
  getElement("sticker-turn").oninput = ({ target }) =>
    setPlacementValue(DEGREES_INDEX, target.valueAsNumber);
  getElement("sticker-opacity").oninput = ({ target }) =>
    updateLiveState({ overlayOpacity: target.value / 100 });
  getElement("sticker-play").onclick = togglePlayback;
  getElement("sticker-position").oninput = ({ target }) =>
    updateLiveState({ clipFrameIndex: target.valueAsNumber, isPlaying: false, errorMessage: null });
  getElement("sticker-download").onclick = downloadImage;
  getElement("sticker-dismiss").onclick = () => updateLiveState({ errorMessage: null });
  getElement("sticker-print").onsubmit = downloadPdf;
}
