// The metric and loss charts, with the scrubber and the Play button that select a frame.

import { state, updateState } from "../store/state.js";
import { getElement, setText } from "../utils/dom.js";
import { formatNumber } from "../utils/format.js";
import { createChartLegends, createLossChart, createMetricChart } from "./chart.js";

const PLAYBACK_INTERVAL_MILLISECONDS = 300;
const OUTPUT_IDS = ["chart", "chart-key", "loss-chart", "loss-key", "position"];
const STEP_BY_KEY = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };

let playbackTimer = null;

const getLastFrameIndex = () => state.result.frames.length - 1;

function seekToFrame(index) {
  updateState({
    error: null,
    frameIndex: index >= getLastFrameIndex() ? null : Math.max(0, index),
  });
}

function pausePlayback() {
  clearInterval(playbackTimer);
  playbackTimer = null;
  getElement("play").textContent = "Play";
}

function startPlayback() {
  getElement("play").textContent = "Pause";
  seekToFrame(state.frameIndex ?? 0);
  playbackTimer = setInterval(() => {
    if (state.frameIndex !== null) seekToFrame(state.frameIndex + 1);
    if (state.frameIndex === null) pausePlayback();
  }, PLAYBACK_INTERVAL_MILLISECONDS);
}

function renderCharts(chart, cursorIndex) {
  const { metricItems, lossItems } = createChartLegends(chart, cursorIndex);
  getElement("chart").replaceChildren(...createMetricChart(chart, cursorIndex));
  getElement("chart-key").replaceChildren(...metricItems);
  getElement("loss-chart").replaceChildren(...createLossChart(chart, cursorIndex));
  getElement("loss-key").replaceChildren(...lossItems);
}

export function renderTimeline({ result, frameIndex, isComparing }) {
  const scrubber = getElement("scrubber");
  const hasChart = result && !isComparing;
  scrubber.disabled = !hasChart || result.frames.length < 2;
  getElement("play").disabled = scrubber.disabled;
  if (scrubber.disabled) pausePlayback();
  if (!hasChart) {
    for (const id of OUTPUT_IDS) getElement(id).replaceChildren();
    return;
  }
  const { chart, sweep } = result;
  const cursorIndex = frameIndex ?? chart.x.length - 1;
  // The scrubber's unit is steps, as on the chart's x axis; it snaps to the recorded frames.
  Object.assign(scrubber, { max: chart.xMax ?? chart.x.at(-1), value: chart.x[cursorIndex] });
  scrubber.ariaValueText = `${chart.axis} ${formatNumber(chart.x[cursorIndex])}`;
  if (sweep && frameIndex === null) {
    setText("position", `ε ${sweep.x[sweep.resultIndex]}`);
    renderCharts(sweep, sweep.resultIndex);
  } else {
    setText("position", scrubber.ariaValueText);
    renderCharts(chart, cursorIndex);
  }
}

export function initTimeline() {
  const scrubber = getElement("scrubber");
  scrubber.oninput = () => {
    pausePlayback();
    const distances = state.result.chart.x.map((step) => Math.abs(step - scrubber.valueAsNumber));
    seekToFrame(distances.indexOf(Math.min(...distances)));
  };
  scrubber.onkeydown = (event) => {
    const step = STEP_BY_KEY[event.key];
    if (!step) return;
    event.preventDefault();
    pausePlayback();
    seekToFrame((state.frameIndex ?? getLastFrameIndex()) + step);
  };
  getElement("play").onclick = () => (playbackTimer ? pausePlayback() : startPlayback());
}
