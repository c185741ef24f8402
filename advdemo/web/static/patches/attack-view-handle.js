// The handle in the Attack tab that displays and sets the `place` option of a patch attack.

import { callApiWithUploads } from "../api/client.js";
import { setOptions } from "../store/option-actions.js";
import { state } from "../store/state.js";
import { memoizeLast } from "../utils/memoize.js";
import { parsePlacement } from "./placement.js";
import { TransformHandle } from "./transform-handle.js";

const handle = new TransformHandle("place-ring", (place) => setOptions({ place }));
let lastPanels = [];
new ResizeObserver(() => renderPlacementHandle(lastPanels)).observe(handle.element);

/** Requests the default placement, and returns an object whose `placement` is set on arrival. */
const requestDefaultPlacement = memoizeLast((_sample, method, erase, at, confine, brush) => {
  const { model, size } = state.settings;
  const json = {
    source: state.source,
    options: { model, size, method, erase, at, confine, brush },
  };
  const request = { placement: null };
  callApiWithUploads("live/placement", { json }).then(
    ({ placement }) => {
      request.placement = placement;
      renderPlacementHandle(lastPanels);
    },
    // Run reports the same error.
    () => {},
  );
  return request;
});

function getPlacement({ settings, sample, erasedClass, selectedPoint, scaledRegion }) {
  const confine = Boolean(erasedClass && settings.confine);
  return (
    parsePlacement(settings.place) ??
    requestDefaultPlacement(
      sample,
      settings.method,
      erasedClass,
      selectedPoint,
      confine,
      scaledRegion.brush,
    ).placement
  );
}

export function renderPlacementHandle(panels) {
  lastPanels = panels;
  const { config, settings, isComparing, isPresenting, tool } = state;
  // Beside a result, the Original panel is too small to drag on.
  const panelName = state.result || state.isWatchingJob ? "before" : "original";
  const panel = panels.find(({ model }) => model?.name === panelName && model.imageSpec);
  const isSuppressed = isComparing || isPresenting || tool === "brush";
  if (!panel || isSuppressed || !config.methods[settings.method].options.includes("place")) {
    handle.render(null);
    return;
  }
  if (handle.element.parentNode !== panel.body) panel.body.append(handle.element);
  handle.render(getPlacement(state), panel.computeLayout());
}
