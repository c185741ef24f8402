// Actions that load an image, a model, a link or a saved result. A failure changes no state.

import {
  awaitInSession,
  callApi,
  callApiWithUploads,
  getSessionSignal,
  uploadBytes,
} from "../api/client.js";
import { decodeSample } from "../api/decode.js";
import { UserError } from "../api/retry.js";
import { EMPTY_REGION, findClassAt, scaleRegion } from "../utils/brush-strokes.js";
import {
  adaptGoal,
  applyRecommendedOptions,
  buildRunOptions,
  mergeLinkOptions,
} from "./options.js";
import { putEntry } from "./persistence.js";
import {
  addResult,
  buildSampleChanges,
  buildSettingsChanges,
  fetchResultResource,
  restoreResult,
  showResult,
} from "./result-actions.js";
import { startRun, stopRun } from "./run-actions.js";
import { showError, state, updateState } from "./state.js";

const LOADING_MODEL_TEXT = "Loading the model…";
/** A shared link always has `method`, and is untargeted if it has none of the others. */
const LINK_GOAL_OPTIONS = ["method", "erase", "target", "at", "brush"];

const latestTaskIdByKind = new Map();
let queueTail = Promise.resolve();
let pendingTaskCount = 0;

/**
 * Queues `runTask`, so that each task starts from the state that the previous one left. A task that
 * has not started is skipped once another of the same `kind` is queued.
 */
export function enqueueLoad(kind, loadingText, runTask) {
  const signal = getSessionSignal();
  const taskId = Symbol(kind);
  latestTaskIdByKind.set(kind, taskId);
  pendingTaskCount++;
  updateState({ loadingText, error: null });
  queueTail = queueTail
    .then(async () => {
      if (latestTaskIdByKind.get(kind) === taskId && !signal.aborted) await runTask();
    })
    .catch(showError)
    .finally(() => {
      pendingTaskCount--;
      if (pendingTaskCount === 0) updateState({ loadingText: null });
    });
  return queueTail;
}

async function decodeAndStoreSample(message) {
  const sample = await awaitInSession(decodeSample(message));
  putEntry(`sample ${sample.id}`, message);
  return sample;
}

/** Returns the sample, and every option's value as the server normalized it. */
async function fetchSample(source, options) {
  const { sample, settings } = await callApiWithUploads("samples", { json: { source, options } });
  return { sample: await decodeAndStoreSample(sample), settings };
}

/** Returns the recommended {model, reason}, or {model, warning} if `model` is given. */
const fetchModelAdvice = (source, model) =>
  callApiWithUploads("recommendation", { json: { source, options: { model } } });

function showSample(sample, source, stateChanges) {
  stopRun();
  const defaultTool = sample.options.includes("erase") ? "class" : "look";
  updateState({
    ...buildSampleChanges(sample, source),
    tool: state.tool === "brush" ? "brush" : defaultTool,
    notice: null,
    pendingLink: null,
    ...stateChanges,
  });
}

/** Loads `source`, and replaces the settings and the region with `options`. */
async function loadWithOptions(source, options, userSetOptions) {
  const { sample, settings } = await fetchSample(source, options);
  const changes = buildSettingsChanges(settings, sample);
  if (settings.erase) {
    Object.assign(changes.settings, adaptGoal(sample, settings, { keepErasedClass: true }));
  }
  const title = state.config.examples[source.example];
  showSample(sample, { title, ...source }, { ...changes, userSetOptions });
}

/** Loads a link's options on `source`, and retains the link while it has `missingInputs`. */
async function loadLinkOptions(source, { options, missingInputs }, userSetOptions) {
  // The point and the brush strokes are coordinates in the missing image.
  const omitted = missingInputs.includes("photo") ? { at: undefined, brush: undefined } : {};
  await loadWithOptions(source, { ...options, ...omitted }, userSetOptions);
  if (!missingInputs.length) return;
  const inputs = missingInputs.join(" and ");
  updateState({
    pendingLink: { options, missingInputs, initialSettings: state.settings },
    notice: `This link lacks the ${inputs} that it was made with; add them for the same result.`,
  });
}

/**
 * Returns true if the pending link lacks `input` and specifies a goal. A hand-written link such as
 * ?model=detr does not, so an upload gets its recommended goal.
 */
function isLinkAwaiting(input) {
  const { pendingLink } = state;
  if (!pendingLink?.missingInputs.includes(input)) return false;
  return LINK_GOAL_OPTIONS.some((name) => name in pendingLink.options);
}

/** Applies the pending link to `source`, which supplies `input` ("photo" or "labels"). */
function completeLink(source, input) {
  const { pendingLink, settings, userSetOptions } = state;
  const options = mergeLinkOptions(pendingLink, settings);
  const missingInputs = pendingLink.missingInputs.filter((name) => name !== input);
  return loadLinkOptions(source, { options, missingInputs }, userSetOptions);
}

/** Reloads the current image with another model, size or label image, and keeps the region. */
async function reloadSample(source, { model, size }, { useRecommendedOptions = false } = {}) {
  const { sample, settings: normalized } = await fetchSample(source, { model, size });
  const { config, region, userSetOptions } = state;
  let settings = {
    ...state.settings,
    ...adaptGoal(sample, state.settings, { keepErasedClass: true }),
    model: normalized.model,
    size: normalized.size,
    stop_at: null,
  };
  if (sample.width !== state.sample.width || sample.height !== state.sample.height) {
    settings.place = null;
  }
  if (useRecommendedOptions) {
    settings = applyRecommendedOptions(config, settings, sample, userSetOptions);
  }
  const { at } = scaleRegion(region, sample);
  const isObjectLost = at && settings.erase && findClassAt(sample, at) !== settings.erase;
  showSample(sample, source, {
    settings,
    region: isObjectLost ? { ...region, at: null } : region,
    notice: isObjectLost
      ? "The object that you picked is not seen there now; pick it again."
      : null,
  });
}

/** Returns the model advice and the size for an upload of `byteCount` bytes. */
async function selectModelForUpload(source, byteCount) {
  // A downloaded adversarial image is valid only for the model and size of its result.
  const result = state.results.findLast(({ pngByteCount }) => pngByteCount === byteCount);
  if (result) {
    const reason = `This is the PNG of result ${result.number}, so the same model reads it.`;
    return { advice: { model: result.sample.model, reason }, size: result.options.size };
  }
  const { userSetOptions, settings } = state;
  const model = userSetOptions.includes("model") ? settings.model : undefined;
  const size = userSetOptions.includes("size") ? settings.size : null;
  return { advice: await fetchModelAdvice(source, model), size };
}

async function loadUpload(source, byteCount) {
  const { advice, size } = await selectModelForUpload(source, byteCount);
  const { sample, settings: normalized } = await fetchSample(source, { model: advice.model, size });
  const baseSettings = {
    ...state.settings,
    ...adaptGoal(sample, state.settings, { keepErasedClass: false }),
    model: normalized.model,
    size: normalized.size,
    label: null,
    stop_at: null,
    place: null,
  };
  const settings = applyRecommendedOptions(
    state.config,
    baseSettings,
    sample,
    state.userSetOptions,
  );
  showSample(sample, { ...source, advice }, { settings, region: EMPTY_REGION });
}

/** Uploads a File within the size limit of its `kind` ("image" or "result"), and returns its ID. */
export async function uploadFile(file, kind = "image") {
  const maxMegabytes = state.config.maxMegabytes[kind];
  if (file.size > maxMegabytes * 2 ** 20) {
    throw new UserError(`“${file.name}” is larger than ${maxMegabytes} MB; save a smaller copy.`);
  }
  const readPromise = file.arrayBuffer().catch(() => {
    throw new UserError(`“${file.name}” cannot be read; choose a file.`);
  });
  return uploadBytes(await awaitInSession(readPromise));
}

export function openImageFile(file) {
  if (/\.zip$/i.test(file.name)) return openResultFile(file);
  return enqueueLoad("image", "Reading the photo…", async () => {
    const source = { image: await uploadFile(file), title: file.name };
    if (!isLinkAwaiting("photo")) return loadUpload(source, file.size);
    try {
      await completeLink(source, "photo");
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      await loadUpload(source, file.size);
      updateState({ notice: `The link does not fit this photo. ${error.message}` });
    }
  });
}

/** Sets the ground-truth label image, or removes it if `file` is null. */
export function setLabelFile(file) {
  return enqueueLoad("labels", "Reading the labels…", async () => {
    const labels = file && (await uploadFile(file));
    const source = { ...state.source, labels };
    if (labels && isLinkAwaiting("labels")) await completeLink(source, "labels");
    else await reloadSample(source, state.settings);
  });
}

/** Returns true if the sample has a result and `model` is comparable with its model. */
function isModelComparison(model) {
  const { results, sample, config } = state;
  const isComparable = config.models[model].transferModels.some(([name]) => name === sample.model);
  return isComparable && results.some((result) => result.sample.id === sample.id);
}

/** Switches to `requestedModel`, or to the recommended model if it is undefined. */
export function setModel(requestedModel) {
  return enqueueLoad("model", LOADING_MODEL_TEXT, async () => {
    const { source, settings } = state;
    const advice = await fetchModelAdvice(source, requestedModel);
    const { model } = advice;
    const useRecommendedOptions = !isModelComparison(model);
    await reloadSample(
      { ...source, advice },
      { model, size: settings.size },
      { useRecommendedOptions },
    );
    const userSetOptions = state.userSetOptions.filter((name) => name !== "model");
    if (requestedModel) userSetOptions.push("model");
    updateState({ userSetOptions });
  });
}

export function setImageSize(size) {
  return enqueueLoad("size", "Resizing…", async () => {
    await reloadSample(state.source, { model: state.settings.model, size });
    updateState({ userSetOptions: [...new Set([...state.userSetOptions, "size"])] });
  });
}

async function loadQuery(query) {
  const { source, userSetOptions, ...link } = await callApi("link", { json: { query } });
  await loadLinkOptions(source, link, userSetOptions);
}

export function openExample(example) {
  const query = String(new URLSearchParams({ example }));
  return enqueueLoad("image", LOADING_MODEL_TEXT, () => loadQuery(query));
}

/** Opens a link's query. If it is invalid and no image is loaded, opens the default example. */
export function openLink(query) {
  return enqueueLoad("image", LOADING_MODEL_TEXT, async () => {
    try {
      await loadQuery(query);
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      if (!state.sample) await loadQuery("");
      throw new UserError(`The link could not be opened. ${error.message}`);
    }
  });
}

export function openResultFile(file) {
  return enqueueLoad("image", "Scoring the saved result…", async () => {
    const upload = await uploadFile(file, "result");
    const response = await callApiWithUploads("results", { json: { upload } });
    const sample = await decodeAndStoreSample(response.sample);
    const uploadResultFile = async (filename) =>
      uploadBytes(await fetchResultResource(response.result, `files/${filename}`));
    const [image, labels] = await Promise.all([
      uploadResultFile("original.png"),
      sample.groundTruth && uploadResultFile("labels.png"),
    ]);
    const result = await addResult(response.result, sample, { image, labels, title: file.name });
    stopRun();
    restoreResult(result);
  });
}

/** Scores an externally attacked image against the current sample and goal, with no budget. */
export function scoreExternalImage(file) {
  return enqueueLoad("score", "Judging the image…", async () => {
    const { config, settings, sample, source, selectedPoint } = state;
    if (!sample) throw new UserError("Open the original photo first.");
    const { model, size, erase, into, target, label, against } = buildRunOptions(
      config,
      settings,
      sample,
    );
    const options = { model, size, erase, into, target, label, against, at: selectedPoint };
    const json = { source, options, upload: await uploadFile(file) };
    showResult(await addResult(await callApiWithUploads("scores", { json }), sample, source));
  });
}

/** Loads `options` on the source that `getSource` resolves with, and starts a run. */
export function loadAndRun(getSource, options, defence) {
  return enqueueLoad("image", "Loading the experiment…", async () => {
    await loadWithOptions(await getSource(), options, []);
    await stopRun();
    startRun(defence);
  });
}
