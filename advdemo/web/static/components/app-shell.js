// The top bar, the layout attributes that the CSS reads, the dialogs and the offline banner.

import { logIn } from "../api/client.js";
import { state, updateState } from "../store/state.js";
import { getElement, setText } from "../utils/dom.js";

function renderJoinUrl({ url, svg }) {
  if (getElement("invitation-address").textContent === url) return;
  setText("invitation-address", url);
  getElement("invitation-code").src = `data:image/svg+xml,${encodeURIComponent(svg)}`;
}

function getStage({ isComparing, result, isWatchingJob, isEquationLayout }) {
  if (isComparing) return "compare";
  if (!result && !isWatchingJob) return "photo";
  return isEquationLayout ? "equation" : "result";
}

export function renderAppShell(state) {
  const { tab, isLessonsOpen, isPresenting, sample, config, isLoginRequired } = state;
  const app = getElement("app");
  Object.assign(app.dataset, {
    tab,
    stage: getStage(state),
    present: isPresenting,
    lessons: isLessonsOpen,
  });
  if (sample) app.style.setProperty("--aspect", sample.width / sample.height);
  getElement("tab-lab").ariaPressed = String(tab === "attack");
  getElement("tab-survival").ariaPressed = String(tab === "defences");
  getElement("tab-lessons").ariaPressed = String(isLessonsOpen);
  getElement("present").textContent = isPresenting ? "Show controls" : "Present";
  getElement("equation").ariaPressed = String(state.isEquationLayout);
  getElement("offline").hidden = !state.isOffline;
  getElement("invite").hidden = !config?.joinLink;
  if (config?.joinLink) renderJoinUrl(config.joinLink);
  const loginDialog = getElement("login");
  if (!isLoginRequired) loginDialog.close();
  else if (!loginDialog.open) loginDialog.showModal();
}

async function submitPassword(event) {
  event.preventDefault();
  const errorText = await logIn(getElement("password").value).then(
    (isAccepted) => (isAccepted ? "" : "That is not the password; try again."),
    () => "The server did not answer; try again.",
  );
  getElement("login-problem").textContent = errorText;
  getElement("password").value = "";
}

/** Leaves the enlarged panel, or else presentation mode. An open dialog handles Escape itself. */
function handleEscape({ key }) {
  if (key !== "Escape" || document.querySelector("dialog[open]")) return;
  if (state.enlargedPanel) updateState({ enlargedPanel: null });
  else if (state.isPresenting) updateState({ isPresenting: false });
}

function closeOnBackdropClick({ target, currentTarget: dialog, clientX: x, clientY: y }) {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  if (target === dialog && (x < left || x > right || y < top || y > bottom)) dialog.close();
}

export function initAppShell() {
  getElement("tab-lab").onclick = () =>
    updateState({ tab: "attack", isLessonsOpen: state.isLessonsOpen && state.tab !== "attack" });
  getElement("tab-survival").onclick = () =>
    updateState({ tab: "defences", frameIndex: null, comparedResults: [] });
  getElement("present").onclick = () =>
    updateState({ isPresenting: !state.isPresenting, tab: "attack" });
  getElement("equation").onclick = () =>
    updateState({ isEquationLayout: !state.isEquationLayout, comparedResults: [], tab: "attack" });
  document.addEventListener("keydown", handleEscape);
  for (const button of getElement("app").querySelectorAll("[data-opens]")) {
    button.onclick = () => getElement(button.dataset.opens).showModal();
  }
  for (const dialog of getElement("app").querySelectorAll("dialog.dismissible")) {
    dialog.onclick = closeOnBackdropClick;
  }
  getElement("login").onsubmit = submitPassword;
  // Rendering reopens the dialog if it was dismissed while a login is still required.
  getElement("login").onclose = () => renderAppShell(state);
}
