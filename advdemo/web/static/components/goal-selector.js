// The radio chips that select the class to erase, or a classifier's target class.

import { setErasedClass, updateGoal } from "../store/option-actions.js";
import { updateState } from "../store/state.js";
import { createElement, getElement, toCssColour } from "../utils/dom.js";
import { memoizeLast } from "../utils/memoize.js";

const COLLAPSED_CHIP_COUNT = 3;

let isExpanded = false;

function createChip(groupName, value, text, colour) {
  const input = createElement("input", { type: "radio", name: groupName, value });
  const label = createElement("label", { className: "chip" }, input, text);
  if (colour) label.style.setProperty("--colour", toCssColour(colour));
  return label;
}

const renderChips = memoizeLast((sample) => {
  const { classSummaries, classes, colours, classNames, targets, recommendedOptions } = sample;
  const recommendedChips = classSummaries.filter(([name]) => name === recommendedOptions.erase);
  const otherChips = classSummaries.filter(([name]) => name !== recommendedOptions.erase);
  getElement("chips").replaceChildren(
    ...[...recommendedChips, ...otherChips].map(([name, text]) =>
      createChip("erase", name, text, colours[classes.indexOf(name)]),
    ),
    createChip("erase", "", "Nothing: confuse it everywhere"),
  );
  getElement("class-names").replaceChildren(
    ...classNames.map((value) => createElement("option", { value })),
  );
  getElement("target-chips").replaceChildren(
    ...targets.map((name) => createChip("offered-target", name, name)),
    createChip("offered-target", "", "anything else"),
  );
  isExpanded = false;
});

export function renderGoalSelector({ sample, erasedClass, settings }) {
  getElement("erase").hidden = !sample?.options.includes("erase");
  if (!sample) return;
  renderChips(sample);
  getElement("targets").hidden = !sample.options.includes("target");
  for (const input of getElement("targets").querySelectorAll("input")) {
    input.checked = input.value === (settings.target ?? "");
  }
  const inputs = [...getElement("chips").querySelectorAll("input")];
  for (const input of inputs) input.checked = input.value === (erasedClass ?? "");
  const collapsedInputs = inputs
    .filter((input) => input.value)
    .sort((a, b) => Number(b.checked) - Number(a.checked))
    .slice(0, COLLAPSED_CHIP_COUNT);
  for (const input of inputs) {
    input.parentNode.hidden = !(isExpanded || input.checked || collapsedInputs.includes(input));
  }
  getElement("all-chips").hidden = inputs.every((input) => !input.parentNode.hidden);
}

export function initGoalSelector() {
  getElement("chips").onchange = ({ target }) => setErasedClass(target.value || null);
  getElement("targets").onchange = ({ target }) => updateGoal({}, { target: target.value || null });
  getElement("all-chips").onclick = () => {
    isExpanded = true;
    getElement("chips").querySelector(":checked")?.focus();
    updateState({ error: null });
  };
}
