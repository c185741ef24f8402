// Actions that change the settings and the region.

import { appendStrokePoint, findClassAt } from "../utils/brush-strokes.js";
import { applyMethod, dropBlackBoxTarget, getDefaultSettings, isSameValue } from "./options.js";
import { state, updateState } from "./state.js";

/** Stores `changes`, and clears `stop_at`, which applies only to the settings that it came with. */
function commitSettings(changes, userSetOptions) {
  const settings = { ...state.settings, ...changes, stop_at: null };
  updateState({ settings, userSetOptions: [...new Set(userSetOptions)], error: null });
}

export function setOptions(changes) {
  commitSettings(changes, [...state.userSetOptions, ...Object.keys(changes)]);
}

function commitMethod(changes, userSetOptions) {
  const { config, settings, sample } = state;
  const newSettings = { ...applyMethod(config, settings, changes.method), ...changes };
  commitSettings(dropBlackBoxTarget(config, newSettings, sample, userSetOptions), userSetOptions);
}

/** Switches the method. After a search for the smallest ε, a default ε becomes its result. */
export function setMethod(method) {
  const { config, settings, result, userSetOptions } = state;
  const changes = { method };
  const isSearchResult = result?.sweep && result.options.method === settings.method;
  const defaultEpsilon = getDefaultSettings(config, settings.method).epsilon;
  if (isSearchResult && isSameValue(settings.epsilon, defaultEpsilon)) {
    changes.epsilon = result.sweep.x[result.sweep.resultIndex];
  }
  commitMethod(changes, [...userSetOptions, "method"]);
}

/** Applies a preset's options to this image only: the next gets its recommended ones. */
export function applyPreset(options) {
  const userSetOptions = state.userSetOptions.filter((name) => !(name in options));
  commitMethod(options, userSetOptions);
}

/** Changes the region and the options, and hides a finished result, which no longer matches. */
export function updateGoal(regionChanges, optionChanges = {}) {
  setOptions(optionChanges);
  updateState({
    region: { ...state.scaledRegion, ...regionChanges },
    result: state.result?.id ? null : state.result,
    frameIndex: null,
    comparedResults: [],
  });
}

export function setErasedClass(erase) {
  const into = state.settings.into === erase ? null : state.settings.into;
  updateGoal({ at: null }, { erase, into });
}

/** Selects the object or the class at `point`, depending on the active tool. */
export function pickAtPoint(point) {
  const erase = findClassAt(state.sample, point);
  if (!erase) return;
  if (state.tool === "object") updateGoal({ at: point }, { erase });
  else if (erase !== state.erasedClass || state.selectedPoint) setErasedClass(erase);
}

export function paintAtPoint(point, isNewStroke) {
  const oldStrokes = state.scaledRegion.brush;
  const newStrokes = appendStrokePoint(oldStrokes, point, state.brushRadius, isNewStroke);
  if (newStrokes !== oldStrokes) updateGoal({ brush: newStrokes });
}

/** Removes the last brush stroke, or else the selected point. */
export function undoRegionEdit() {
  const { brush } = state.scaledRegion;
  updateGoal(brush.length ? { brush: brush.slice(0, -1) } : { at: null });
}
