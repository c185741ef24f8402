// Entry point: attaches the components' event handlers, and renders them when the state changes.

import { initAppShell, renderAppShell } from "./components/app-shell.js";
import { renderDefenceTable } from "./components/defence-table.js";
import { initExportMenu, renderExportMenu } from "./components/export-menu.js";
import { attachGestures } from "./components/gestures.js";
import { initGoalSelector, renderGoalSelector } from "./components/goal-selector.js";
import { initImageInput, renderImageInput } from "./components/image-input.js";
import { renderLegend, renderProbe } from "./components/legend-and-probe.js";
import { initLessons, renderLessons } from "./components/lessons.js";
import { renderOptionForm } from "./components/option-form.js";
import { buildPanelModels } from "./components/panel-model.js";
import { Panel, setCaptionLength } from "./components/panel.js";
import { renderGallery } from "./components/result-gallery.js";
import { initRunStatus, renderRunStatus } from "./components/run-status.js";
import { initTimeline, renderTimeline } from "./components/timeline.js";
import { initToolbar, renderToolbar, renderZoom } from "./components/toolbar.js";
import { initDecisionMap, renderDecisionMap } from "./decision-map/view.js";
import { renderPlacementHandle } from "./patches/attack-view-handle.js";
import { initPatchControls, openPatchLink } from "./patches/controls.js";
import { renderPatchView } from "./patches/view.js";
import { fetchResultDetails } from "./store/result-actions.js";
import { initDeletion } from "./store/session-deletion.js";
import { startSession } from "./store/session-restore.js";
import { showError, state, subscribeToState, updateState } from "./store/state.js";
import { getElement, setText } from "./utils/dom.js";

const PANEL_COUNT = 8;
const UNSUPPORTED_BROWSER_TEXT =
  "This browser is too old for this page. Update it (Safari needs version 16.5), or use another.";
/** State keys whose changes need only a redraw of the panels' canvases. */
const VIEWPORT_KEYS = ["viewport", "probe"];

const changedKeys = new Set();
const panels = Array.from({ length: PANEL_COUNT }, () => new Panel());

const isBrowserSupported = () =>
  "DecompressionStream" in window && "OffscreenCanvas" in window && CSS.supports("selector(&)");

function renderComponents() {
  const panelModels = buildPanelModels(state);
  panels.forEach((panel, index) => panel.render(panelModels[index]));
  setCaptionLength(panelModels);
  renderLegend(panelModels);
  renderImageInput(state);
  renderGoalSelector(state);
  renderOptionForm(state);
  renderToolbar(state);
  renderLessons(state);
  renderRunStatus(state);
  renderDefenceTable(state);
  renderDecisionMap(state);
  renderTimeline(state);
  renderGallery(state);
  renderExportMenu(state);
  // Deferred until this frame is painted.
  setTimeout(fetchResultDetails, 0, state);
}

function renderPage() {
  const isViewportChange = [...changedKeys].every((key) => VIEWPORT_KEYS.includes(key));
  changedKeys.clear();
  renderAppShell(state);
  if (!state.config) return;
  if (isViewportChange) panels.forEach((panel) => panel.redraw());
  else renderComponents();
  renderPlacementHandle(panels);
  renderPatchView(state);
  renderZoom(state);
  renderProbe(state);
}

/** Removes all image data from the DOM at once: a background tab gets no animation frames. */
function clearViews() {
  for (const canvas of getElement("app").querySelectorAll("canvas")) {
    Object.assign(canvas, { width: 0, height: 0, ariaLabel: null });
  }
  for (const dialog of getElement("app").querySelectorAll("dialog:not(#login)")) dialog.close();
  renderPage();
}

function startApp() {
  for (const panel of panels) {
    attachGestures(panel);
    getElement("course").before(panel.element);
  }
  subscribeToState((keys) => {
    if (!changedKeys.size) requestAnimationFrame(renderPage);
    for (const key of keys) changedKeys.add(key);
  });
  initAppShell();
  initImageInput();
  initGoalSelector();
  initToolbar();
  initLessons();
  initRunStatus();
  initExportMenu();
  initPatchControls();
  initDecisionMap();
  initTimeline();
  initDeletion(clearViews);
  updateState({ loadingText: "Loading…" });
  startSession().catch(showError).then(openPatchLink);
}

if (isBrowserSupported()) {
  startApp();
} else {
  getElement("verdict").dataset.state = "error";
  setText("verdict", UNSUPPORTED_BROWSER_TEXT);
}
