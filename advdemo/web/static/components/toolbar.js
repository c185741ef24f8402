// The pointer tools, and the amplification, opacity and zoom controls.

import { undoRegionEdit, updateGoal } from "../store/option-actions.js";
import { DEFAULT_VIEWPORT, state, updateState } from "../store/state.js";
import { EMPTY_REGION } from "../utils/brush-strokes.js";
import { getElement, setText } from "../utils/dom.js";
import { clampViewport } from "./gestures.js";

const REQUIRED_OPTION_BY_TOOL = { class: "erase", object: "at" };

export function renderToolbar(state) {
  const { sample, tool, amplification } = state;
  for (const input of getElement("tool").elements) {
    input.checked = input.value === tool;
    const requiredOption = REQUIRED_OPTION_BY_TOOL[input.value];
    input.parentNode.hidden = Boolean(requiredOption) && !sample?.options.includes(requiredOption);
  }
  getElement("brush-size-label").hidden = tool !== "brush";
  getElement("brush-size").value = state.brushRadius;
  const isRegionEmpty = !state.selectedPoint && !state.scaledRegion.brush.length;
  getElement("undo").hidden = isRegionEmpty;
  getElement("clear-marks").hidden = isRegionEmpty;
  getElement("opacity-label").hidden = !sample?.labels;
  getElement("opacity").value = 100 * state.overlayOpacity;
  getElement("amplify").value = amplification;
  setText("amplify-value", `×${amplification}`);
}

export function renderZoom({ viewport }) {
  const text = `×${Number(viewport.zoom.toFixed(1))}`;
  setText("zoom-reset", text);
  getElement("zoom-reset").ariaLabel = `Reset zoom from ${text}`;
}

function multiplyZoom(factor) {
  updateState({
    viewport: clampViewport({ ...state.viewport, zoom: factor * state.viewport.zoom }),
  });
}

export function initToolbar() {
  getElement("zoom-in").onclick = () => multiplyZoom(2);
  getElement("zoom-out").onclick = () => multiplyZoom(0.5);
  getElement("zoom-reset").onclick = () => updateState({ viewport: DEFAULT_VIEWPORT });
  getElement("tool").onchange = ({ target }) => updateState({ tool: target.value });
  getElement("brush-size").oninput = ({ target }) =>
    updateState({ brushRadius: target.valueAsNumber });
  getElement("undo").onclick = undoRegionEdit;
  getElement("clear-marks").onclick = () => updateGoal(EMPTY_REGION);
  getElement("opacity").oninput = ({ target }) =>
    updateState({ overlayOpacity: target.value / 100 });
  getElement("amplify").oninput = ({ target }) => {
    const panelModes = { ...state.panelModes, perturbation: "amplified" };
    updateState({ amplification: target.valueAsNumber, panelModes });
  };
}
