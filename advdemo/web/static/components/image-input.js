// The image, example, model and label inputs, and the privacy notice.

import {
  openExample,
  openImageFile,
  openResultFile,
  scoreExternalImage,
  setImageSize,
  setLabelFile,
  setModel,
} from "../store/image-actions.js";
import { deleteAllPhotos } from "../store/session-deletion.js";
import { state } from "../store/state.js";
import { getElement, onFileSelected, setSelectOptions, setText } from "../utils/dom.js";
import { formatCount } from "../utils/format.js";
import { memoizeLast } from "../utils/memoize.js";
import { initCamera } from "./camera.js";
import { scrollToVerdict } from "./run-status.js";

function formatDuration(hours) {
  return hours < 1 ? formatCount(Math.ceil(60 * hours), "minute") : formatCount(hours, "hour");
}

/** Describes where uploads go. Even "localhost" may be a forwarded port, so it claims no more. */
export function describeRetention({ keepHours }) {
  const retention = `until ${formatDuration(keepHours)} after its last use`;
  return `Your photo goes to the server at ${location.hostname}, ${retention}.`;
}

/** Fills an example select and a model select from the server's config. */
export function renderSourceSelects(exampleSelect, modelSelect, { examples, models }) {
  setSelectOptions(exampleSelect, [["", "Examples"], ...Object.entries(examples)]);
  exampleSelect.options[0].disabled = true;
  const modelChoices = Object.entries(models).map(([name, { title }]) => [name, title]);
  setSelectOptions(modelSelect, modelChoices);
}

const renderConfig = memoizeLast((config) => {
  renderSourceSelects(getElement("example"), getElement("model"), config);
  setText("privacy-text", describeRetention(config));
});

export function renderImageInput({ config, source, sample, settings, loadingText }) {
  renderConfig(config);
  // During a load, the selects keep the requested values.
  if (loadingText) return;
  getElement("example").value = source?.example ?? "";
  getElement("model").value = settings.model;
  getElement("labels").hidden = !sample?.usesLabelImages;
  getElement("drop-labels").hidden = !source?.labels;
  // Downscaling destroys a perturbation, and only a PNG can contain one.
  getElement("own-size").hidden = !(sample?.nativeSize && /\.png$/i.test(source.title));
  setText("own-size", `Use its own size, ${sample?.nativeSize}`);
}

function openTransferredFile(event, { files }) {
  if (!files.length) return;
  event.preventDefault();
  openImageFile(files[0]);
}

export function initImageInput() {
  onFileSelected(getElement("photo-file"), openImageFile);
  onFileSelected(getElement("camera-file"), openImageFile);
  onFileSelected(getElement("labels-file"), setLabelFile);
  onFileSelected(getElement("reopen"), openResultFile);
  onFileSelected(getElement("judge"), (file) => {
    scrollToVerdict();
    scoreExternalImage(file);
  });
  initCamera(openImageFile);
  getElement("example").onchange = ({ target }) => openExample(target.value);
  getElement("model").onchange = ({ target }) => setModel(target.value);
  getElement("drop-labels").onclick = () => setLabelFile(null);
  getElement("own-size").onclick = () => setImageSize(state.sample.nativeSize);
  getElement("delete").onclick = deleteAllPhotos;
  document.addEventListener("paste", (event) => openTransferredFile(event, event.clipboardData));
  document.addEventListener("drop", (event) => openTransferredFile(event, event.dataTransfer));
  document.addEventListener("dragover", (event) => event.preventDefault());
}
