// Actions that submit an attack job, poll it, and stop it.

import {
  awaitInSession,
  callApi,
  callApiWithUploads,
  fetchZeroGpuHeaders,
  getSessionSignal,
} from "../api/client.js";
import { decodeResult } from "../api/decode.js";
import { buildRunOptions } from "./options.js";
import { addResult, buildSampleChanges, showResult } from "./result-actions.js";
import { showError, state, updateState } from "./state.js";

const POLL_WAIT_SECONDS = { first: 0.1, running: 0.4, queued: 1 };
const POLL_TIMEOUT_SECONDS = 15;
const MAX_RESTART_COUNT = 2;

let jobController = null;
let jobPromise = null;

const updateJob = (changes) => updateState({ job: { ...state.job, ...changes } });

async function showPreview(message) {
  const preview = await awaitInSession(decodeResult(message, state.job.sample));
  const amplification = state.job.preview ? state.amplification : preview.amplification;
  updateJob({ preview });
  if (state.isWatchingJob) updateState({ result: preview, amplification });
}

/** Submits the job unless it has an ID, polls it until it ends, and returns the result message. */
async function pollJob(signal) {
  const { source, options } = state.job;
  if (!state.job.id) {
    const headers = await fetchZeroGpuHeaders();
    const { id } = await callApiWithUploads("jobs", { json: { source, options }, headers, signal });
    updateJob({ id });
  }
  const path = `jobs/${state.job.id}`;
  const requestOptions = { timeoutSeconds: POLL_TIMEOUT_SECONDS, signal };
  let waitSeconds = POLL_WAIT_SECONDS.first;
  while (true) {
    if (state.job.isStopping) await callApi(`${path}/stop`, { method: "POST", ...requestOptions });
    const status = await callApi(path, {
      json: { source, timeoutSeconds: waitSeconds },
      ...requestOptions,
    });
    if (status.isFinished) return status.result;
    updateJob({ queuePosition: status.queuePosition, secondsLeft: status.secondsLeft });
    if (status.preview) await showPreview(status.preview);
    waitSeconds = status.queuePosition ? POLL_WAIT_SECONDS.queued : POLL_WAIT_SECONDS.running;
  }
}

/** Polls the job, and resubmits it if the server loses it, since runs are deterministic. */
async function pollJobWithRestarts(signal) {
  for (let restartCount = 0; ; restartCount++) {
    try {
      return await pollJob(signal);
    } catch (error) {
      if (error.missing !== "run") throw error;
      if (state.job.isStopping || restartCount === MAX_RESTART_COUNT) {
        updateState({ notice: "The run ended with no result, as the server lost it." });
        return null;
      }
      updateJob({ id: null, preview: null });
      updateState({ notice: "The server lost the run, so it was started again." });
    }
  }
}

async function finishJob(message) {
  const { sample, source, defence } = state.job;
  const result = await addResult(message, sample, source);
  result.defence = defence;
  if (!state.isWatchingJob) {
    updateState({ notice: `The run is now result ${result.number}.` });
    return;
  }
  showResult(result);
  if (defence) updateState({ tab: "defences" });
}

/** Makes `job` the current job, and polls it until it ends or the session is aborted. */
export function trackJob(job) {
  const controller = new AbortController();
  getSessionSignal().addEventListener("abort", () => controller.abort(), {
    signal: controller.signal,
  });
  updateState({ job });
  jobController = controller;
  jobPromise = pollJobWithRestarts(controller.signal)
    .then((message) => message && finishJob(message))
    .finally(() => {
      controller.abort();
      updateState({
        job: null,
        isWatchingJob: false,
        result: state.result?.id ? state.result : null,
      });
    })
    .catch(showError);
}

/** Runs an attack with the current settings. With a `defence`, the result opens in that row. */
export function startRun(defence) {
  const { config, settings, sample, source, region, job } = state;
  if (job || !sample) return;
  try {
    const options = {
      ...buildRunOptions(config, settings, sample),
      at: state.selectedPoint,
      brush: state.scaledRegion.brush,
    };
    updateState({
      ...buildSampleChanges(sample, source),
      isWatchingJob: true,
      error: null,
      notice: null,
      tab: "attack",
    });
    trackJob({ sample, source, settings, region, options, defence });
  } catch (error) {
    showError(error);
  }
}

/** Stops the job, which keeps its best step, and resolves when it has ended. */
export async function stopRun() {
  if (!state.job) return;
  updateJob({ isStopping: true });
  if (state.isOffline && !state.job.id) jobController.abort();
  await jobPromise;
}

/** Displays the running job again, after an earlier result was displayed. */
export function watchJob() {
  const { sample, source, settings, region, preview = null } = state.job;
  updateState({
    ...buildSampleChanges(sample, source),
    settings,
    region,
    result: preview,
    isWatchingJob: true,
  });
}
