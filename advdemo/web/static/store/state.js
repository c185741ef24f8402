// The application state. Actions change it through `updateState`, and components render from it.

import { UserError } from "../api/retry.js";
import { EMPTY_REGION, scaleRegion } from "../utils/brush-strokes.js";
import { computeClassMask } from "../utils/masks.js";
import { memoizeLast } from "../utils/memoize.js";

/** The zoom factor, and the centre of the view as fractions of the image's width and height. */
export const DEFAULT_VIEWPORT = { zoom: 1, x: 0.5, y: 0.5 };

/** Returns the initial value of every key that "Delete my photos" resets. */
export const createSessionState = () => ({
  /** Identifies the image and its labels on the server: {example, image, labels, title, advice}. */
  source: null,
  /** The preprocessed image with the model's clean prediction. */
  sample: null,
  /** The clicked point and the brush strokes. */
  region: EMPTY_REGION,
  /** A link that awaits its uploads: {options, missingInputs, initialSettings}. */
  pendingLink: null,
  /** The running attack, whether or not it is displayed. */
  job: null,
  isWatchingJob: false,
  /** The displayed result, or the job's latest preview, which has no `id`. */
  result: null,
  results: [],
  resultCount: 0,
  comparedResults: [],
  /** The index of the displayed frame; null for the final one. */
  frameIndex: null,
  loadingText: null,
  /** The last failure: {message, option, isDuringJob}. */
  error: null,
  /** A message that is displayed until it is dismissed. */
  notice: null,
  viewport: DEFAULT_VIEWPORT,
  /** The pixel under the pointer: {panel, sample, point}. */
  probe: null,
  /** The Panel that fills the window, if any. */
  enlargedPanel: null,
  /** The choices in the Stickers tab: {mode, source, modelByMode, importedUploadId}. */
  patchSelection: {},
});

const getScaledRegion = memoizeLast((region, sample) =>
  sample ? scaleRegion(region, sample) : region,
);

const getSelectionMask = memoizeLast((sample, className, point) => {
  const classIndex = sample?.labels ? sample.classes.indexOf(className) : -1;
  return classIndex < 0 ? null : computeClassMask(sample, classIndex, point);
});

const getGroundTruthMask = memoizeLast((sample, className) => {
  const classIndex = sample?.classes.indexOf(className);
  return sample?.groundTruth?.labels.map((label) => label === classIndex);
});

export const state = {
  ...createSessionState(),
  /** The server's description of its options, methods, models and examples. */
  config: null,
  /** The unvalidated value of every option, as typed. */
  settings: {},
  /** The names of the options that the user or a link set. A new image may change the others. */
  userSetOptions: [],
  /** The URL query that was last opened. */
  linkQuery: null,
  isOffline: false,
  isLoginRequired: false,
  /** Whether the server has yet to confirm a deletion. */
  isDeletionPending: false,
  /** One of "attack", "map", "defences" and "patches". */
  tab: "attack",
  isPresenting: false,
  /** Whether a result is laid out as x + δ = x′. */
  isEquationLayout: false,
  lessons: null,
  isLessonsOpen: false,
  lessonIndex: 0,
  /** One of "look", "class", "object" and "brush". */
  tool: "class",
  brushRadius: 20,
  /** The selected entry of each panel's View menu, by panel name. */
  panelModes: {},
  amplification: 25,
  overlayOpacity: 0.8,
  wipePosition: 0.5,

  get isComparing() {
    return this.comparedResults.length === 2;
  },
  /** The region for the next run, in the sample's pixel coordinates. */
  get scaledRegion() {
    return getScaledRegion(this.region, this.sample);
  },
  get erasedClass() {
    return this.sample?.options.includes("erase") ? this.settings.erase : null;
  },
  get selectedPoint() {
    return this.erasedClass ? this.scaledRegion.at : null;
  },
  /** The displayed result's brush strokes, or else those for the next run. */
  get displayedStrokes() {
    const usesResultStrokes = this.result && (this.result.id || this.tool !== "brush");
    if (!usesResultStrokes) return this.scaledRegion.brush;
    return this.result.options.brush ?? EMPTY_REGION.brush;
  },
  get selectionMask() {
    return getSelectionMask(this.sample, this.erasedClass, this.selectedPoint);
  },
  get groundTruthMask() {
    return getGroundTruthMask(this.sample, this.result?.options.erase ?? this.erasedClass);
  },
};

const listeners = [];

/** Registers `listener`, which receives the changed keys after every update. */
export const subscribeToState = (listener) => listeners.push(listener);

export function updateState(changes) {
  Object.assign(state, changes);
  for (const listener of listeners) listener(Object.keys(changes));
}

/** Displays an action's error. Ignores an AbortError, and logs anything but a UserError. */
export function showError(error) {
  if (error.name === "AbortError") return;
  const isExpected = error instanceof UserError;
  if (!isExpected) reportError(error);
  const message = isExpected ? error.message : "That failed; reload and try again.";
  updateState({ error: { message, option: error.option, isDuringJob: Boolean(state.job) } });
}
