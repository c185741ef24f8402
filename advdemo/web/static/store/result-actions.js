// Actions that store, display and compare results, and fetch their details from the server.

import { awaitInSession, callApi, callApiWithUploads } from "../api/client.js";
import { decodeHistory, decodeResult, decodeSensitivity } from "../api/decode.js";
import { retryOnMissing, UserError } from "../api/retry.js";
import { buildResultTitle } from "../utils/result-titles.js";
import { getEntry, putEntry } from "./persistence.js";
import { DEFAULT_VIEWPORT, showError, state, updateState } from "./state.js";

const MAX_RESULT_COUNT = 6;
const RERUN_POLL_SECONDS = 2;

/** Repeats a result's run, and returns the new ID if it produces the same image. */
async function rerunResult({ source, options, number }) {
  const { id } = await callApiWithUploads("jobs", { json: { source, options } });
  let status;
  do {
    status = await callApi(`jobs/${id}`, { json: { source, timeoutSeconds: RERUN_POLL_SECONDS } });
  } while (!status.isFinished);
  const getPerturbation = (message) => message?.frames.at(-1).perturbation;
  if (getPerturbation(status.result) !== getPerturbation(getEntry(`result ${number}`))) {
    throw new UserError("The server no longer holds this result; press Run to make a new one.");
  }
  return status.result.id;
}

/** Recreates a result on the server from its backup, or else by a rerun. Returns the new ID. */
async function recreateResult(result) {
  const body = getEntry(`backup ${result.number}`);
  if (!body) return rerunResult(result);
  const { id } = await callApi("uploads", { body });
  const response = await callApi("results", { json: { upload: id } });
  return response.result.id;
}

/** Requests `results/<id>/<path>`, and first recreates the result if the server has lost it. */
export function fetchResultResource(result, path) {
  async function resendResult(missingId) {
    if (missingId !== result.id) return;
    result.recreatePromise ??= recreateResult(result).finally(
      () => (result.recreatePromise = null),
    );
    result.id = await result.recreatePromise;
    updateState({ results: state.results });
  }
  return retryOnMissing("result", resendResult, () => callApi(`results/${result.id}/${path}`));
}

/** Fetches a result's resource once. After a failure, `restoreResult` allows another attempt. */
async function fetchResourceOnce(result, path, onResponse) {
  if (result.requestedPaths.has(path)) return;
  result.requestedPaths.add(path);
  try {
    await onResponse(await fetchResultResource(result, path));
    updateState({ results: state.results });
  } catch (error) {
    result.failedPaths.push(path);
    if (path !== "backup") showError(error);
  }
}

/** Fetches every result's backup, and the history and sensitivity of the displayed results. */
export function fetchResultDetails({ result: displayed, results, comparedResults, panelModes }) {
  for (const result of results) {
    const entryName = `backup ${result.number}`;
    if (getEntry(entryName)) continue;
    fetchResourceOnce(result, "backup", (bytes) => putEntry(entryName, bytes));
  }
  if (displayed?.id) {
    fetchResourceOnce(displayed, "history", async (message) => {
      displayed.frames = await decodeHistory(message, displayed);
    });
  }
  if (!panelModes.perturbation?.startsWith("sensitivity")) return;
  for (const result of [displayed, ...comparedResults]) {
    if (!result?.id) continue;
    fetchResourceOnce(result, "sensitivity", async (message) => {
      Object.assign(result, await decodeSensitivity(message));
    });
  }
}

/** Decodes a finished result, and adds the client-side `fields`. */
export async function createResult(message, sample, fields) {
  const result = await awaitInSession(decodeResult(message, sample));
  return { ...result, requestedPaths: new Set(), failedPaths: [], ...fields };
}

export function setResults(results) {
  for (const result of results) result.title = buildResultTitle(result, results);
  const comparedResults = state.comparedResults.filter((result) => results.includes(result));
  updateState({ results, comparedResults });
}

export async function addResult(message, sample, source) {
  const result = await createResult(message, sample, { source });
  result.number = state.resultCount + 1;
  updateState({ resultCount: result.number });
  putEntry(`result ${result.number}`, message);
  setResults([...state.results, result].slice(-MAX_RESULT_COUNT));
  return result;
}

/** Returns the state changes that display `sample` with no result. */
export function buildSampleChanges(sample, source) {
  const changes = {
    sample,
    source,
    result: null,
    frameIndex: null,
    comparedResults: [],
    isWatchingJob: false,
  };
  if (sample.id === state.sample?.id) return changes;
  return { ...changes, viewport: DEFAULT_VIEWPORT, probe: null };
}

/** Returns the state changes that split a complete set of options into settings and a region. */
export function buildSettingsChanges({ at, brush, ...settings }, { width, height }) {
  return { settings, region: { size: [width, height], at, brush } };
}

export function showResult(result) {
  updateState({
    ...buildSampleChanges(result.sample, result.source),
    result,
    amplification: result.amplification,
    // With any other tool, a click on a pixel would hide the result.
    tool: "look",
  });
}

/** Displays an earlier result with its sample and settings. A running job continues. */
export function restoreResult(result) {
  for (const path of result.failedPaths) result.requestedPaths.delete(path);
  result.failedPaths = [];
  showResult(result);
  updateState({
    ...buildSettingsChanges(result.settings, result.sample),
    error: null,
    pendingLink: null,
  });
}

/** Adds a result to the comparison, which holds at most two, or removes it. */
export function setResultCompared(result, isCompared) {
  const others = state.comparedResults.filter((other) => other !== result);
  const comparedResults = isCompared ? [...others.slice(-1), result] : others;
  comparedResults.sort((a, b) => a.number - b.number);
  updateState({ comparedResults, probe: null, error: null });
}
