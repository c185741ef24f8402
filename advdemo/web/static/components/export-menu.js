// The download buttons, and the command, Python code and link that reproduce a result.

import { fetchResultResource } from "../store/result-actions.js";
import { showError, state, updateState } from "../store/state.js";
import { downloadBlob, getElement, setText } from "../utils/dom.js";

const getDownloadButtons = () => document.querySelectorAll("#app [data-download]");

export function renderExportMenu({ result, isComparing }) {
  const isEnabled = Boolean(result?.id) && !isComparing;
  for (const button of [...getDownloadButtons(), getElement("share-button")])
    button.disabled = !isEnabled;
  const {
    command = "",
    python = "",
    query = "",
    missingInputs = [],
  } = isEnabled ? result.share : {};
  getElement("share-command").value = command;
  getElement("share-python").value = python;
  getElement("share-link").value = `${location.origin}${location.pathname}?${query}`;
  const linkLabel = missingInputs.length
    ? `Link to these settings (it leaves out your ${missingInputs.join(" and ")})`
    : "Link to this example and these settings";
  setText("share-link-label", linkLabel);
}

async function downloadResultFile(button) {
  const filename = button.dataset.download;
  // The file contains the final frame, so the panels must display that one.
  updateState({ frameIndex: null, error: null });
  button.ariaBusy = "true";
  try {
    const { result } = state;
    const blob = new Blob([await fetchResultResource(result, `files/${filename}`)]);
    if (filename === "adversarial.png") result.pngByteCount = blob.size;
    downloadBlob(blob, filename);
  } catch (error) {
    getElement("share").close();
    showError(error);
  }
  button.ariaBusy = "false";
}

export function initExportMenu() {
  for (const button of getDownloadButtons()) button.onclick = () => downloadResultFile(button);
  for (const textarea of getElement("share").querySelectorAll("textarea")) {
    textarea.onfocus = () => textarea.select();
  }
}
