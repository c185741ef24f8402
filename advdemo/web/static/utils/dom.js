// Helpers for creating and updating DOM elements.

const DOWNLOAD_URL_LIFETIME_MILLISECONDS = 60_000;
const downloadUrls = new Set();

export const getElement = (id) => document.getElementById(id);

/** Creates an element. String children become text nodes, so they are never parsed as HTML. */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function revokeDownloadUrl(url) {
  URL.revokeObjectURL(url);
  downloadUrls.delete(url);
}

export const revokeDownloadUrls = () => downloadUrls.forEach(revokeDownloadUrl);

export function downloadBlob(blob, filename) {
  const href = URL.createObjectURL(blob);
  downloadUrls.add(href);
  createElement("a", { href, download: filename }).click();
  setTimeout(revokeDownloadUrl, DOWNLOAD_URL_LIFETIME_MILLISECONDS, href);
}

export const toCssColour = (channels) => `rgb(${channels.join(" ")})`;

/** Sets an element's text if it differs, so that a screen reader does not repeat it. */
export function setText(id, text) {
  const element = getElement(id);
  if (element.textContent !== text) element.textContent = text;
}

/** Sets a <select>'s [value, text] options if they differ, since it may be open. */
export function setSelectOptions(select, choices) {
  const json = JSON.stringify(choices);
  if (select.dataset.choices === json) return;
  select.dataset.choices = json;
  select.replaceChildren(
    ...choices.map(([value, text]) => createElement("option", { value }, text)),
  );
}

/** Calls `onFile` with each file that is selected in a file input, and resets the input. */
export function onFileSelected(input, onFile) {
  input.onchange = () => {
    if (input.files.length) onFile(input.files[0]);
    // The reset lets the same file fire another change event.
    input.value = "";
  };
}
