// The lesson sidebar, which replaces the controls so that the panels stay visible.

import { callApi, uploadBytes } from "../api/client.js";
import { loadAndRun } from "../store/image-actions.js";
import { showError, state, updateState } from "../store/state.js";
import { createElement, getElement, setSelectOptions } from "../utils/dom.js";
import { memoizeLast } from "../utils/memoize.js";

/** Wraps HTML that the server rendered from Markdown, with raw HTML escaped. */
const createMarkdownBlock = (innerHTML) => createElement("div", { innerHTML });

async function runExperiment(imagePath, experiment) {
  const { source, options, defence, opensMap, title } = experiment;
  const getSource = async () =>
    source ?? { image: await uploadBytes(await callApi(imagePath)), title };
  await loadAndRun(getSource, options, defence);
  if (opensMap) updateState({ tab: "map" });
}

const renderLesson = memoizeLast((lesson, lessonIndex) => {
  const buttons = lesson.experiments.map((experiment, experimentIndex) => {
    const onclick = ({ currentTarget }) => {
      for (const button of buttons) button.ariaCurrent = String(button === currentTarget);
      runExperiment(`lessons/${lessonIndex}/${experimentIndex}/image`, experiment);
    };
    return createElement(
      "button",
      { type: "button", className: "experiment", onclick },
      experiment.title,
    );
  });
  const outcomeItems = lesson.experiments
    .filter(({ outcome }) => outcome)
    .map(({ title, outcome }) =>
      createElement("li", {}, createElement("b", {}, `${title}: `), outcome),
    );
  getElement("lesson").replaceChildren(
    createMarkdownBlock(lesson.question),
    createElement("h2", {}, "Predict"),
    createMarkdownBlock(lesson.predict),
    createElement("h2", {}, "Try it"),
    createElement("div", { className: "experiments" }, ...buttons),
    createElement(
      "details",
      {},
      createElement("summary", {}, "What happens, and why"),
      createElement("ul", {}, ...outcomeItems),
      createMarkdownBlock(lesson.explanation),
    ),
  );
});

/** Fetches the lessons whenever the sidebar opens, since a restarted server may have new ones. */
const fetchLessonsOnOpen = memoizeLast((isOpen) => {
  if (isOpen) callApi("lessons").then(({ lessons }) => updateState({ lessons }), showError);
});

export function renderLessons({ lessons, isLessonsOpen, lessonIndex }) {
  fetchLessonsOnOpen(isLessonsOpen);
  if (!lessons) return;
  const index = Math.min(lessonIndex, lessons.length - 1);
  const choices = lessons.map(({ title }, i) => [i, `${i + 1}. ${title}`]);
  setSelectOptions(getElement("lesson-menu"), choices);
  getElement("lesson-menu").value = index;
  renderLesson(lessons[index], index);
}

export function initLessons() {
  getElement("tab-lessons").onclick = () => updateState({ isLessonsOpen: !state.isLessonsOpen });
  getElement("lesson-close").onclick = () => updateState({ isLessonsOpen: false });
  getElement("lesson-menu").onchange = ({ target }) =>
    updateState({ lessonIndex: target.selectedIndex });
}
