// Derives each panel's view model from the state. `data` is {sample, result, frame}. An image spec
// is [createImage, ...args], so that a panel can skip an image whose arguments are unchanged.

import {
  createChangeMapImage,
  createOverlayImage,
  createPerturbationImage,
  createRgbImage,
} from "../rendering/pixels.js";
import { findBoxAt } from "../utils/brush-strokes.js";
import { memoizeLast } from "../utils/memoize.js";

const PENDING_TEXT = "…";
const PERTURBATION_MODES = {
  amplified: "Amplified",
  true: "True scale",
  sensitivity: "Sensitivity",
  "sensitivity-signed": "Signed sensitivity",
};
const SENSITIVITY_MODES = {
  sensitivity: { field: "sensitivity", badge: "brighter matters more" },
  "sensitivity-signed": { field: "signed", badge: "colours that help" },
};
const COMPARISON_PANELS = ["before", "after", "perturbation", "adversarial"];

/** Returns the model fields that display `prediction` over `pixels`. */
function buildOverlayModel(
  state,
  sample,
  pixels,
  prediction,
  outlineMask = prediction.remainingMask,
) {
  const { bars, annotations, caption, legend, erasedClassName } = prediction;
  const imageSpec = [
    createOverlayImage,
    sample,
    pixels,
    prediction,
    state.overlayOpacity,
    outlineMask,
  ];
  return { imageSpec, bars, annotations, caption, legend, erasedClass: erasedClassName };
}

function buildOriginalModel(state, { sample }) {
  const strokes = state.tool === "brush" ? state.displayedStrokes : null;
  return { imageSpec: [createRgbImage, sample, sample.original], strokes };
}

function buildPerturbationModel(state, { sample, result, frame }) {
  const modes = PERTURBATION_MODES;
  const mode = state.panelModes.perturbation;
  if (!frame) return { modes, placeholder: PENDING_TEXT };
  if (mode in SENSITIVITY_MODES) {
    const { field, badge } = SENSITIVITY_MODES[mode];
    if (!result[field])
      return { modes, placeholder: result.id ? PENDING_TEXT : "Ready when the attack ends" };
    return {
      modes,
      imageSpec: [createRgbImage, sample, result[field]],
      badge,
      title: "Sensitivity",
    };
  }
  const amplification = mode === "true" ? 1 : state.amplification;
  return {
    modes,
    imageSpec: [createPerturbationImage, sample, frame.image, amplification],
    badge: amplification > 1 ? `amplified ×${amplification}` : "true scale",
    sparseImage: result.isSparse ? frame.image : null,
  };
}

function buildAdversarialModel(state, { sample, result, frame }) {
  const modes = { plain: "Image", wipe: "Wipe" };
  if (result?.isSparse) modes.rings = "Rings";
  if (!frame) return { modes, placeholder: PENDING_TEXT };
  const mode = state.panelModes.adversarial;
  return {
    modes,
    imageSpec: [createRgbImage, sample, frame.image],
    wipeImageSpec: mode === "wipe" ? [createRgbImage, sample, sample.original] : null,
    sparseImage: result.isSparse && mode === "rings" ? frame.image : null,
  };
}

/** Returns the clean prediction with the selected class or box emphasized. */
const highlightSelection = memoizeLast((sample, className, point) => {
  const classBoxes = sample.boxes?.filter(({ name }) => name === className) ?? [];
  const selectedBox = point && findBoxAt(classBoxes, point);
  const isSelected = ({ name, corners }) =>
    name === className &&
    (!point || (selectedBox && String(corners) === String(selectedBox.corners)));
  const selected = sample.annotations
    .filter(isSelected)
    .map((annotation) => ({ ...annotation, style: "strong" }));
  const others = sample.annotations.filter((annotation) => !isSelected(annotation));
  return { ...sample, erasedClassName: className, annotations: [...selected, ...others] };
});

function buildBeforeModel(state, { sample, result }) {
  const target = result?.goal.target;
  const extraModes = {};
  if (target && !target.text) extraModes.target = "What the attack wants";
  if (sample.groundTruth) extraModes.truth = "True labels";
  const modes = Object.keys(extraModes).length ? { model: "Prediction", ...extraModes } : {};
  const mode = state.panelModes.before in extraModes ? state.panelModes.before : "model";
  const buildModel = (prediction, outlineMask) => ({
    ...buildOverlayModel(state, sample, sample.original, prediction, outlineMask),
    modes,
    strokes: state.isComparing ? null : state.displayedStrokes,
  });
  const { titles } = sample.style;
  if (mode === "target")
    return { ...buildModel(target), title: target.title, badge: "the goal, not a result" };
  if (mode === "truth") {
    const outlineMask = sample === state.sample ? state.groundTruthMask : null;
    return { ...buildModel(sample.groundTruth, outlineMask), title: titles.truth };
  }
  if (result) return buildModel(result.goal.before);
  const prediction = highlightSelection(sample, state.erasedClass, state.selectedPoint);
  return { ...buildModel(prediction, state.selectionMask), title: titles.seen };
}

function buildAfterModel(state, { sample, result, frame }) {
  if (!frame) return { placeholder: PENDING_TEXT };
  const model = buildOverlayModel(state, sample, frame.image, frame);
  if (result.options.against) model.badge = "without the defence";
  if (frame.estimated) Object.assign(model, { badge: "estimate", caption: `≈ ${frame.caption}` });
  if (!frame.changeLegend) return model;
  model.modes = { classes: "Classes", damage: "Damage" };
  if (state.panelModes.after !== "damage") return model;
  return {
    ...model,
    imageSpec: [createChangeMapImage, sample, frame],
    annotations: frame.changeAnnotations,
    title: sample.style.titles.damage,
    legend: frame.changeLegend,
    erasedClass: null,
  };
}

const MODEL_BUILDERS = {
  original: buildOriginalModel,
  perturbation: buildPerturbationModel,
  adversarial: buildAdversarialModel,
  before: buildBeforeModel,
  after: buildAfterModel,
};

function buildPanelModel(name, state, data) {
  const title = data.sample.style.titles[name] ?? "";
  return { name, title, ...MODEL_BUILDERS[name](state, data), data };
}

const prefixTitle = (prefix, model) => ({ ...model, title: `${prefix} · ${model.title}` });

function buildEquationModels(state, data) {
  const buildTerm = (name, symbol, caption) => ({
    ...prefixTitle(symbol, buildPanelModel(name, state, data)),
    caption,
  });
  return [
    buildTerm("original", "x", data.result?.goal.before.caption),
    buildTerm("perturbation", "δ", state.frameIndex === null ? data.result?.norm : ""),
    buildTerm("adversarial", "x′", buildAfterModel(state, data).caption),
  ];
}

/** Returns the view models of the visible panels, in DOM order. */
export function buildPanelModels(state) {
  if (state.isComparing) {
    return state.comparedResults.flatMap((result) => {
      const data = { sample: result.sample, result, frame: result.frames.at(-1) };
      return COMPARISON_PANELS.map((name) =>
        prefixTitle(result.number, buildPanelModel(name, state, data)),
      );
    });
  }
  const { sample, result, isWatchingJob } = state;
  if (!sample) return [];
  const data = { sample, result, frame: result?.frames[state.frameIndex] ?? result?.frames.at(-1) };
  if (state.isEquationLayout && (result || isWatchingJob)) return buildEquationModels(state, data);
  return Object.keys(MODEL_BUILDERS).map((name) => buildPanelModel(name, state, data));
}
