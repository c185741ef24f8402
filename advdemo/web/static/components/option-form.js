// Builds a form field for each option in the server's config, and the preset buttons.

import { setImageSize } from "../store/image-actions.js";
import { applyPreset, setMethod, setOptions } from "../store/option-actions.js";
import { isOptionApplicable, isSameValue } from "../store/options.js";
import { startRun } from "../store/run-actions.js";
import { createElement, getElement, setSelectOptions, setText } from "../utils/dom.js";
import { memoizeLast } from "../utils/memoize.js";

/** Options that other components control. */
const EXCLUDED_OPTIONS = ["model", "method", "erase", "at", "brush", "stop_at"];
/** Options whose values are summarized beside "More options". */
const SUMMARIZED_OPTIONS = ["against", "into", "label", "size"];

let fields = null;

function createNumberInputs({ name, title, range, slider, isInteger }) {
  const input = createElement("input", {
    type: "number",
    min: range[0],
    max: range[1],
    step: isInteger ? 1 : "any",
  });
  if (!slider) return [input];
  const [min, max, step] = slider;
  const rangeInput = createElement("input", { type: "range", min, max, step });
  rangeInput.ariaLabel = `Slider for ${title}`;
  rangeInput.oninput = () => setOptions({ [name]: rangeInput.value });
  return [rangeInput, input];
}

function createClassNameInputs({ placeholder }) {
  const input = createElement("input", {
    type: "text",
    placeholder: placeholder ?? "",
    autocomplete: "off",
  });
  input.setAttribute("list", "class-names");
  // With the text selected, typing replaces the old name.
  input.onfocus = () => input.select();
  input.onclick = () => input.select();
  return [input];
}

/** Each returns the inputs for one kind of option, with the primary input last. */
const INPUT_FACTORIES = {
  number: createNumberInputs,
  class: createClassNameInputs,
  text: () => [createElement("input", { type: "text" })],
  switch: () => [createElement("input", { type: "checkbox" })],
  menu: () => [createElement("select")],
};

function createField(option) {
  const { name, title, description, kind } = option;
  const inputs = INPUT_FACTORIES[kind](option);
  const input = Object.assign(inputs.at(-1), { id: `${name}-input`, name });
  input.setAttribute("aria-describedby", `${name}-about`);
  if (name === "size") input.onchange = () => setImageSize(input.value || null);
  else
    input.oninput = () => setOptions({ [name]: kind === "switch" ? input.checked : input.value });
  const label = createElement("label", { htmlFor: input.id }, title);
  const help = createElement("small", { id: `${name}-about` }, description);
  const element = createElement("div", { id: name, className: "option" }, label, ...inputs, help);
  return { option, element, inputs };
}

function createPresetButton({ title, options }) {
  const timeEstimate = createElement("small", { id: `forecast-${title.replace(/\W/g, "")}` });
  const button = createElement("button", { type: "button" }, title);
  button.setAttribute("aria-describedby", timeEstimate.id);
  button.onclick = () => {
    applyPreset(options);
    startRun();
  };
  const element = createElement("div", {}, button, timeEstimate);
  Object.assign(element.dataset, { title, method: options.method });
  return element;
}

function createPresetGroups(presets) {
  const groupTitles = new Set(presets.map(({ description }) => description));
  return [...groupTitles].map((title) => {
    const buttons = presets
      .filter(({ description }) => description === title)
      .map(createPresetButton);
    const heading = createElement("span", {}, title);
    return createElement("div", { role: "group", ariaLabel: title }, heading, ...buttons);
  });
}

function getContainerId({ name, slider, scope }) {
  if (name === "target") return "goal-options";
  return slider && scope === "method" ? "method-options" : "more-options";
}

/** Adds the form's elements to the page, and returns its fields. */
function buildForm({ options, presets }) {
  getElement("method").onchange = ({ target }) => setMethod(target.value);
  getElement("presets").replaceChildren(...createPresetGroups(presets));
  // Any change of options clears `stop_at`.
  getElement("drop-stop").onclick = () => setOptions({});
  const newFields = options.filter(({ name }) => !EXCLUDED_OPTIONS.includes(name)).map(createField);
  for (const { option, element } of newFields) getElement(getContainerId(option)).append(element);
  return newFields;
}

const renderMethodSelect = memoizeLast((methods, supportedNames = Object.keys(methods)) => {
  const groups = new Map();
  for (const [value, { title, group: label }] of Object.entries(methods)) {
    if (!groups.has(label)) groups.set(label, createElement("optgroup", { label }));
    const disabled = !supportedNames.includes(value);
    groups.get(label).append(createElement("option", { value, disabled }, title));
  }
  getElement("method").replaceChildren(...groups.values());
});

/** Returns a select's choices, plus `value` if a link or a result brought an unlisted one. */
function listChoices({ choices, placeholder }, value, defences) {
  const allChoices = [["", placeholder], ...choices];
  if (!value || choices.some(([choice]) => isSameValue(choice, value))) return allChoices;
  const [name, strength] = String(value).split(":");
  const { descriptionPrefix, unit } = defences[name] ?? {};
  return [
    ...allChoices,
    [value, descriptionPrefix ? `${descriptionPrefix} ${unit.replace("{}", strength)}` : value],
  ];
}

function renderField(
  { option, element, inputs },
  { config, settings, sample, error, loadingText },
) {
  const value = settings[option.name] ?? "";
  element.hidden = !isOptionApplicable(config, settings, sample, option);
  // While a size loads, its select keeps the requested value.
  if (option.name === "size" && loadingText) return;
  if (option.kind === "menu")
    setSelectOptions(inputs[0], listChoices(option, value, config.defences));
  for (const input of inputs) {
    if (option.kind === "switch") input.checked = Boolean(value);
    else if (input.value !== String(value)) input.value = value;
  }
  const isInvalid = error?.option === option.name;
  inputs.at(-1).ariaInvalid = String(isInvalid);
  const details = element.closest("details");
  if (isInvalid && details) details.open = true;
}

export function renderOptionForm(state) {
  const { config, settings, sample } = state;
  fields ??= buildForm(config);
  for (const field of fields) renderField(field, state);
  renderMethodSelect(config.methods, sample?.methods);
  for (const preset of getElement("presets").querySelectorAll("[data-method]")) {
    preset.hidden = Boolean(sample) && !sample.methods.includes(preset.dataset.method);
    setText(preset.lastChild.id, sample?.presetDurations?.[preset.dataset.title] ?? "");
  }
  getElement("method").value = settings.method;
  setText("method-about", config.methods[settings.method].summary);
  getElement("stop-at").hidden = (settings.stop_at ?? null) === null;
  setText("stop-at-text", `Stops after ${settings.stop_at}, where it was stopped before.`);
  const summaries = fields
    .filter(({ option, element }) => SUMMARIZED_OPTIONS.includes(option.name) && !element.hidden)
    .filter(({ option }) => settings[option.name])
    .map(({ option }) => `${option.title}: ${settings[option.name]}`);
  setText("more-chosen", summaries.join(", "));
}
