// Implements "Delete my photos": clears every tab of this browser, IndexedDB and the server.

import { abortSession, callApi } from "../api/client.js";
import { sleep } from "../api/retry.js";
import { revokeDownloadUrls } from "../utils/dom.js";
import { clearMemoizedValues } from "../utils/memoize.js";
import { openLink } from "./image-actions.js";
import {
  addPendingDeletion,
  deleteAllStoredEntries,
  findNewerBrowserId,
  getBrowserId,
  isBrowserIdShared,
  listPendingDeletions,
  removePendingDeletion,
  replaceSession,
  rotateBrowserId,
} from "./persistence.js";
import { createSessionState, updateState } from "./state.js";

const RETRY_DELAY_MILLISECONDS = 5000;
const REQUEST_TIMEOUT_SECONDS = 15;

// A message on this channel also evicts the app's pages from the back/forward cache.
const channel = new BroadcastChannel(`advdemo ${location.pathname}`);
let clearViews = () => {};

/** Asks the server to delete the files of each pending browser ID, until it confirms them all. */
async function sendPendingDeletions() {
  while (listPendingDeletions().length) {
    const [browserId] = listPendingDeletions();
    updateState({ isDeletionPending: true });
    try {
      const headers = { "X-Client-Id": browserId };
      await callApi("client", {
        method: "DELETE",
        headers,
        timeoutSeconds: REQUEST_TIMEOUT_SECONDS,
        signal: null,
      });
      removePendingDeletion(browserId);
    } catch {
      await sleep(RETRY_DELAY_MILLISECONDS);
    }
  }
  updateState({ isDeletionPending: false });
}

/** Drops all of this tab's images synchronously, and continues under `newBrowserId`. */
function clearTab(newBrowserId) {
  abortSession();
  // Every tab repeats the request, since its own upload may have arrived after the first one.
  addPendingDeletion(getBrowserId());
  replaceSession(newBrowserId);
  revokeDownloadUrls();
  clearMemoizedValues();
  updateState({ ...createSessionState(), tab: "attack" });
  clearViews();
}

function describeDeletion(isDatabaseCleared) {
  if (!isDatabaseCleared) {
    return (
      "Deleted on the server, but this browser still holds a copy; " +
      "clear this site's data in its settings."
    );
  }
  if (!isBrowserIdShared()) {
    return (
      "This tab's photos and results are deleted, here and on the server. " +
      "This browser blocks storage, so those of other tabs are left."
    );
  }
  return "Your photos and results are deleted, here and on the server.";
}

async function finishDeletion(databaseCleared) {
  const [isDatabaseCleared] = await Promise.all([
    databaseCleared,
    sendPendingDeletions(),
    openLink(""),
  ]);
  updateState({ notice: describeDeletion(isDatabaseCleared) });
}

export function deleteAllPhotos() {
  const newBrowserId = rotateBrowserId();
  channel.postMessage(newBrowserId);
  clearTab(newBrowserId);
  return finishDeletion(deleteAllStoredEntries());
}

function applyDeletionFromOtherTab(newBrowserId) {
  if (!newBrowserId || newBrowserId === getBrowserId()) return;
  clearTab(newBrowserId);
  finishDeletion(true);
}

/**
 * Listens for deletions in other tabs, and retries those that an earlier page left pending.
 * `onClear` must remove all image data from the DOM synchronously.
 */
export function initDeletion(onClear) {
  clearViews = onClear;
  channel.onmessage = ({ data }) => applyDeletionFromOtherTab(data);
  addEventListener("pageshow", () => applyDeletionFromOtherTab(findNewerBrowserId()));
  sendPendingDeletions();
}
