// The verdict, the notice, the progress bar, and the Run and Stop buttons.

import { setModel } from "../store/image-actions.js";
import { startRun, stopRun } from "../store/run-actions.js";
import { updateState } from "../store/state.js";
import { createElement, getElement, setText } from "../utils/dom.js";
import { formatNumber } from "../utils/format.js";
import { memoizeLast } from "../utils/memoize.js";
import { describeBaselineMismatch } from "../utils/result-comparison.js";

/** The number of characters that fit on the verdict's two lines at its default font size. */
const MAX_SHORT_VERDICT_LENGTH = 130;
const PLACEMENT_HINT = "Drag the ring to place the sticker, and its dot to resize it.";
const ESTIMATE_HINT = "This is the estimate that the attack steered by. ";
const DELETION_PENDING_TEXT =
  "Your photos are deleted from this browser, but are still on the server. " +
  "This page keeps asking it to delete them, and goes on if you open it again.";

function describeProgress({ job, result, config, isOffline }) {
  const seconds = Math.round(job.secondsLeft);
  const timeLeft = seconds > 2 ? `At most about ${formatNumber(seconds)} s to go. ` : "";
  if (isOffline) return { verdict: "Waiting for the connection…" };
  if (job.isStopping) return { verdict: "Stopping…" };
  if (job.queuePosition) {
    return {
      verdict: `Waiting: you are number ${job.queuePosition} in the queue.`,
      remarks: timeLeft,
    };
  }
  return {
    verdict: result?.verdict ?? `Starting ${config.methods[job.options.method].title}…`,
    remarks: `${timeLeft}Stop keeps the best result so far.`,
  };
}

function describeComparison(results) {
  const lines = results.map(
    ({ number, title, summary, norm }) => `${number} · ${title}: ${summary}, ${norm}`,
  );
  return {
    verdict: lines.join("\n"),
    remarks: describeBaselineMismatch(results) || "Untick one to go back.",
  };
}

function describeFrame({ frames, chart }, frameIndex) {
  const { step, outcome, estimated } = frames[frameIndex];
  return {
    verdict: `At ${chart.axis} ${formatNumber(step)}: ${outcome}.`,
    remarks: `${estimated ? ESTIMATE_HINT : ""}Drag to the end for the result.`,
  };
}

function describeGoal({ sample, erasedClass, selectedPoint, settings }) {
  if (erasedClass) return `hide ${selectedPoint ? "this" : "the"} ${erasedClass} from the AI`;
  const hasTarget = sample.options.includes("target") && settings.target;
  return hasTarget ? `make the AI see “${settings.target}”` : "fool the AI";
}

/** Returns {kind, verdict, remarks}; `kind` becomes the verdict's `data-state`. */
function getRunStatus(state) {
  const { loadingText, error, job, result, sample, frameIndex, config, settings } = state;
  if (error && !error.isDuringJob) return { kind: "error", verdict: error.message };
  if (loadingText) {
    return {
      kind: "loading",
      verdict: loadingText,
      remarks: "A model that is not bundled is downloaded once.",
    };
  }
  if (state.isComparing) return { kind: "compared", ...describeComparison(state.comparedResults) };
  if (job && state.isWatchingJob) return { kind: "running", ...describeProgress(state) };
  if (result && frameIndex !== null)
    return { kind: "scrubbed", ...describeFrame(result, frameIndex) };
  if (result) return { kind: result.state, verdict: result.verdict, remarks: result.remarks };
  if (!sample) return { kind: "ready", verdict: "Add a photo, or choose an example." };
  const hasPlacement = config.methods[settings.method].options.includes("place");
  const remarks = hasPlacement ? `${PLACEMENT_HINT} ${sample.note}` : sample.note;
  return { kind: "ready", verdict: `Press Run to ${describeGoal(state)}.`, remarks };
}

/** Renders the verdict, with a result's perturbation size in a separate, lighter span. */
const renderVerdict = memoizeLast((verdict, isFinished) => {
  const match = isFinished ? verdict.match(/^(?<outcome>.*,)(?<size> with .*)$/) : null;
  const { outcome, size } = match?.groups ?? { outcome: verdict, size: "" };
  getElement("verdict").replaceChildren(outcome, createElement("span", {}, size));
});

/** Scrolls the verdict into view: on a phone, the control that was used may be far from it. */
export const scrollToVerdict = () => getElement("outcome").scrollIntoView({ block: "nearest" });

/** Returns a function that scrolls to the verdict whenever it gets a new, truthy value. */
function createScrollTrigger() {
  return memoizeLast((value) => {
    if (value) scrollToVerdict();
  });
}

const scrollOnError = createScrollTrigger();
const scrollOnJobStart = createScrollTrigger();
const scrollOnResult = createScrollTrigger();
const scrollOnComparison = createScrollTrigger();

/** Renders the reason for the model until there is a result. A warning stays with the result. */
function renderModelAdvice({ reason, warning }, kind) {
  let text = "";
  if (warning && kind !== "loading" && kind !== "compared") text = warning;
  else if (reason && kind === "ready") text = reason;
  setText("advice-text", text);
  getElement("advice").hidden = !text;
  getElement("advice").classList.toggle("is-warning", Boolean(warning));
  getElement("suggest").hidden = !warning;
}

/** Renders the notice line. It also takes errors during a job, whose progress fills the verdict. */
function renderNotice({ error, notice, isDeletionPending }) {
  const errorText = error?.isDuringJob ? error.message : null;
  const text = errorText ?? (isDeletionPending ? DELETION_PENDING_TEXT : notice);
  setText("notice-text", text ?? "");
  getElement("notice").hidden = !text;
  getElement("notice").classList.toggle("is-error", Boolean(errorText));
  getElement("dismiss").hidden = text === DELETION_PENDING_TEXT;
}

export function renderRunStatus(state) {
  const { job, loadingText, sample } = state;
  const { kind, verdict, remarks = "" } = getRunStatus(state);
  getElement("verdict").dataset.state = kind;
  getElement("verdict").classList.toggle("long", verdict.length > MAX_SHORT_VERDICT_LENGTH);
  renderVerdict(verdict, kind === "fooled" || kind === "done");
  setText("remarks", remarks);
  renderNotice(state);
  getElement("sizing").hidden = kind !== "ready";
  renderModelAdvice(state.source?.advice ?? {}, kind);
  // A run that started during a load would use the previous image.
  for (const button of [getElement("run"), ...getElement("presets").querySelectorAll("button")]) {
    button.disabled = Boolean(job || loadingText || !sample);
  }
  getElement("stop").hidden = !job;
  getElement("stop").disabled = Boolean(job?.isStopping);
  // An indeterminate bar's animation would take CPU time from the attack.
  Object.assign(getElement("progress"), { hidden: !job, value: job?.preview?.progress ?? 0 });
  scrollOnError(state.error);
  scrollOnJobStart(job?.options);
  scrollOnResult(state.result?.number);
  scrollOnComparison(kind === "compared");
}

export function initRunStatus() {
  getElement("run").onclick = () => startRun();
  getElement("stop").onclick = stopRun;
  getElement("suggest").onclick = () => setModel();
  getElement("dismiss").onclick = () => updateState({ notice: null, error: null });
}
