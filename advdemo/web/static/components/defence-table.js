// The table that evaluates the displayed result under each defence and on another model.

import { loadAndRun } from "../store/image-actions.js";
import { fetchResultResource } from "../store/result-actions.js";
import { createElement, getElement, setSelectOptions } from "../utils/dom.js";
import { memoizeLast } from "../utils/memoize.js";

/** The last selected strength of each defence, which carries over to the next result. */
const strengthByDefence = {};

function createStrengthInput({ name, title, defaultStrength, strengthRange, choices }) {
  const lastStrength = strengthByDefence[name];
  if (choices) {
    const select = createElement("select", { ariaLabel: title });
    setSelectOptions(select, choices);
    if (choices.some(([value]) => value === lastStrength)) select.value = lastStrength;
    return select;
  }
  const [min, max, step] = strengthRange;
  const slider = createElement("input", { type: "range", min, max, step });
  slider.ariaLabel = `Strength of ${title}`;
  slider.value = lastStrength ?? defaultStrength;
  return slider;
}

function showEnlargedImage({ src, alt }) {
  const dialog = getElement("enlarged");
  dialog.replaceChildren(createElement("img", { src, alt }), createElement("p", {}, alt));
  dialog.showModal();
}

function createMeter(className, fraction, text) {
  const meter = createElement("span", { className: `meter ${className}` });
  meter.style.setProperty("--fraction", fraction);
  return createElement("small", {}, meter, text);
}

const createPercentMeter = (className, [fraction, percentage], text) =>
  createMeter(className, fraction, `${percentage} ${text}`);

function createCell(pngBase64, alt, children) {
  const image = createElement("img", { src: `data:image/png;base64,${pngBase64}`, alt });
  const button = createElement("button", { type: "button", title: "Enlarge" }, image);
  button.onclick = () => showEnlargedImage(image);
  const text = createElement("span", {}, ...children);
  return createElement("div", { className: "defence-result" }, button, text);
}

function createAttackedCell({ attackedPng, attackSummary, description, successFraction }) {
  const children = [attackSummary];
  if (successFraction)
    children.push(createPercentMeter("attack", successFraction, "of the attack works"));
  return createCell(attackedPng, `The attacked photo after ${description}`, children);
}

function createCleanCell({ cleanPng, cleanSummary, description, cleanAgreement, classAgreement }) {
  const children = classAgreement
    ? [
        createPercentMeter("clean", cleanAgreement, "of the photo is seen as before"),
        createPercentMeter("clean", classAgreement, "of the class is still seen"),
      ]
    : [createMeter("clean", cleanAgreement[0], cleanSummary)];
  return createCell(cleanPng, `The clean photo after ${description}`, children);
}

function createRow(defence, result) {
  const input = createStrengthInput(defence);
  const strengthLabel = createElement("output");
  const getDefenceSpec = () => `${defence.name}:${input.value}`;
  const adaptiveAttackButton = createElement(
    "button",
    { type: "button", hidden: true },
    "Attack through it",
  );
  adaptiveAttackButton.onclick = () => {
    const against = getDefenceSpec();
    loadAndRun(() => result.source, { ...result.options, stop_at: null, against }, against);
  };
  const controls = createElement("div", {}, input, strengthLabel);
  const header = createElement("th", { scope: "row" }, defence.title, controls);
  const attackedCell = createElement("td");
  const cleanCell = createElement("td");
  const buttonCell = createElement("td", {}, adaptiveAttackButton);
  const element = createElement("tr", {}, header, attackedCell, cleanCell, buttonCell);
  element.dataset.defence = defence.name;

  async function evaluateDefence() {
    const requestedSpec = getDefenceSpec();
    element.ariaBusy = "true";
    const path = `defence?${new URLSearchParams({ spec: requestedSpec })}`;
    const response = await fetchResultResource(result, path).catch((error) => ({ error }));
    if (requestedSpec !== getDefenceSpec()) return;
    element.ariaBusy = "false";
    adaptiveAttackButton.hidden = !defence.strengthRange || !response.successFraction;
    if (response.error) {
      attackedCell.replaceChildren(response.error.message);
      cleanCell.replaceChildren(
        createElement("button", { type: "button", onclick: evaluateDefence }, "Try again"),
      );
    } else {
      attackedCell.replaceChildren(createAttackedCell(response));
      cleanCell.replaceChildren(createCleanCell(response));
    }
  }

  /** Displays the strength, and marks the row's metrics as stale. */
  function renderStrength() {
    element.ariaBusy = "true";
    if (defence.strengthRange) strengthLabel.textContent = defence.unit.replace("{}", input.value);
  }

  input.oninput = renderStrength;
  input.onchange = () => {
    strengthByDefence[defence.name] = input.value;
    evaluateDefence();
  };
  renderStrength();
  return { name: defence.name, element, evaluateDefence };
}

/** Returns the config's defences, plus a transfer row if `model` has comparable models. */
function listDefences({ defences, models, transfer }, model) {
  const rows = Object.entries(defences).map(([name, defence]) => ({ name, ...defence }));
  const choices = models[model]?.transferModels ?? [];
  if (choices.length) rows.push({ name: transfer, title: "Another model", choices });
  return rows;
}

const renderTable = memoizeLast(async (result, config) => {
  getElement("survival-hint").hidden = Boolean(result);
  getElement("survival-table").hidden = !result;
  getElement("survival-rows").replaceChildren();
  getElement("enlarged").close();
  getElement("enlarged").replaceChildren();
  if (!result) return;
  // The defence that the run attacked, or that a lesson names, is highlighted and evaluated first.
  const [highlightedName, strength] =
    (result.defence ?? result.options.against)?.split(/:(.*)/) ?? [];
  if (highlightedName) strengthByDefence[highlightedName] = strength;
  const rows = listDefences(config, result.sample.model).map((defence) =>
    createRow(defence, result),
  );
  getElement("survival-rows").append(...rows.map(({ element }) => element));
  const highlightedRows = rows.filter(({ name }) => name === highlightedName);
  const otherRows = rows.filter(({ name }) => name !== highlightedName);
  for (const { element } of highlightedRows) {
    element.classList.add("highlighted");
    element.scrollIntoView({ block: "nearest" });
  }
  // Requests are sequential, so that leaving the tab cancels the rest and other jobs get CPU time.
  for (const { element, evaluateDefence } of [...highlightedRows, ...otherRows]) {
    if (element.isConnected) await evaluateDefence();
  }
});

export function renderDefenceTable({ result, tab, isComparing, config }) {
  const isActive = tab === "defences" && !isComparing && result?.id;
  renderTable(isActive ? result : null, config);
}
