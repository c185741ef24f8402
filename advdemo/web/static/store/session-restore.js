// Saves the session, and restores it after a reload or a navigation.

import { awaitInSession, callApi } from "../api/client.js";
import { decodeSample } from "../api/decode.js";
import { openLink } from "./image-actions.js";
import { getDefaultSettings } from "./options.js";
import {
  deleteEntriesExcept,
  getEntry,
  isSessionStale,
  loadSession,
  saveSession,
} from "./persistence.js";
import { createResult, setResults, showResult } from "./result-actions.js";
import { trackJob } from "./run-actions.js";
import { computeExpiry } from "./session-expiry.js";
import { createSessionState, state, subscribeToState, updateState } from "./state.js";

/** State keys whose values are saved as JSON. */
const SERIALIZED_KEYS = [
  "source",
  "settings",
  "region",
  "userSetOptions",
  "linkQuery",
  "pendingLink",
  "resultCount",
  "isWatchingJob",
  "tab",
  "isPresenting",
  "isLessonsOpen",
  "lessonIndex",
  "tool",
  "brushRadius",
  "panelModes",
  "overlayOpacity",
  "patchSelection",
];
/** State keys whose changes trigger a save. */
const WATCHED_KEYS = [...SERIALIZED_KEYS, "sample", "result", "results", "job", "loadingText"];

/** Returns the state as JSON data, in which samples and results are references to entries. */
function createSnapshot() {
  const { sample, result, results, job } = state;
  return {
    values: Object.fromEntries(SERIALIZED_KEYS.map((key) => [key, state[key]])),
    sampleId: sample?.id,
    displayedNumber: result?.number,
    results: results.map(({ number, id, source, sample, pngByteCount }) => ({
      number,
      id,
      source,
      sampleId: sample.id,
      pngByteCount,
    })),
    job: job && { ...job, sample: { id: job.sample.id }, preview: null },
  };
}

function listReferencedEntries() {
  const owners = [state, state.job, ...state.results].filter((owner) => owner?.sample);
  return [
    ...owners.map(({ sample }) => `sample ${sample.id}`),
    ...owners.flatMap(({ source }) => [`upload ${source.image}`, `upload ${source.labels}`]),
    `upload ${state.patchSelection.source?.image}`,
    ...state.results.flatMap(({ number }) => [`result ${number}`, `backup ${number}`]),
  ];
}

function startAutosave() {
  // `pageswap` precedes every navigation of a top-level document, but not the closing of its tab.
  const canDetectClosing = "onpageswap" in window && window.top === window;
  let isNavigating = false;
  const saveSnapshot = ({ isOpen = true, isTabClosed = false } = {}) => {
    const expiresAt = computeExpiry(Date.now(), state.config.keepHours, isTabClosed);
    saveSession(createSnapshot(), expiresAt, isOpen);
  };
  subscribeToState((changedKeys) => {
    if (!changedKeys.some((key) => WATCHED_KEYS.includes(key))) return;
    saveSnapshot();
    if (!state.loadingText && !state.job) deleteEntriesExcept(listReferencedEntries());
  });
  addEventListener("pageswap", () => (isNavigating = true));
  addEventListener("pagehide", ({ persisted }) => {
    const isTabClosed = canDetectClosing && !isNavigating && !persisted;
    if (!isSessionStale()) saveSnapshot({ isOpen: false, isTabClosed });
  });
  addEventListener("pageshow", ({ persisted }) => {
    isNavigating = false;
    if (!persisted) return;
    if (isSessionStale()) location.reload();
    else saveSnapshot();
  });
}

async function loadStoredSample(sampleId) {
  const message = getEntry(`sample ${sampleId}`);
  return message ? awaitInSession(decodeSample(message)) : null;
}

/** Restores the state from a snapshot, and skips whatever the browser has evicted from storage. */
async function restoreSnapshot({ values, sampleId, displayedNumber, results: savedResults, job }) {
  const { models, methods } = state.config;
  const areSettingsValid = models[values.settings.model] && methods[values.settings.method];
  const results = [];
  for (const { sampleId: resultSampleId, ...fields } of savedResults) {
    const message = getEntry(`result ${fields.number}`);
    const resultSample = await loadStoredSample(resultSampleId);
    if (message && resultSample) results.push(await createResult(message, resultSample, fields));
  }
  const sample = areSettingsValid ? await loadStoredSample(sampleId) : null;
  const jobSample = job && (await loadStoredSample(job.sample.id));
  const settings = areSettingsValid ? { ...state.settings, ...values.settings } : state.settings;
  updateState({ ...values, settings, sample });
  setResults(results);
  const displayedResult = results.find(({ number }) => number === displayedNumber);
  if (displayedResult) showResult(displayedResult);
  if (jobSample) trackJob({ ...job, sample: jobSample });
}

/** Fetches the server's config, restores this tab's session, and opens the URL's query if new. */
export async function startSession() {
  const [config, snapshot] = await Promise.all([callApi("config"), loadSession()]);
  updateState({ config, settings: getDefaultSettings(config) });
  // A snapshot from another version of the page may be unreadable.
  if (snapshot) await restoreSnapshot(snapshot).catch(() => updateState(createSessionState()));
  startAutosave();
  const isNavigation = performance.getEntriesByType("navigation")[0]?.type === "navigate";
  const isNewLink = location.search && (location.search !== state.linkQuery || isNavigation);
  if (isNewLink && snapshot) updateState({ tab: "attack" });
  if (!state.sample || isNewLink) await openLink(location.search);
  updateState({ linkQuery: location.search, loadingText: null });
}
