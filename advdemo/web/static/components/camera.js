// The Camera button. A phone opens its camera app, which needs no HTTPS; a laptop opens a dialog.

import { UserError } from "../api/retry.js";
import { showError } from "../store/state.js";
import { getElement } from "../utils/dom.js";

const WEBCAM_CONSTRAINTS = { video: { width: { ideal: 1280 } } };

async function openWebcam() {
  try {
    getElement("webcam-view").srcObject =
      await navigator.mediaDevices.getUserMedia(WEBCAM_CONSTRAINTS);
    getElement("webcam").showModal();
  } catch {
    showError(
      new UserError("The camera could not be opened; allow it in the browser, or upload a photo."),
    );
  }
}

function captureImage(onCapture) {
  const video = getElement("webcam-view");
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
  canvas.getContext("2d").drawImage(video, 0, 0);
  canvas.convertToBlob().then((blob) => onCapture(new File([blob], "Webcam")));
  getElement("webcam").close();
}

/** Attaches the camera's handlers. `onCapture` receives each webcam image as a File. */
export function initCamera(onCapture) {
  const isTouchDevice = matchMedia("(pointer: coarse)").matches;
  const video = getElement("webcam-view");
  const shutter = getElement("shutter");
  getElement("camera").hidden = !isTouchDevice && !navigator.mediaDevices;
  getElement("camera").onclick = isTouchDevice
    ? () => getElement("camera-file").click()
    : openWebcam;
  video.onplaying = () => (shutter.disabled = false);
  shutter.onclick = () => captureImage(onCapture);
  getElement("webcam").onclose = () => {
    shutter.disabled = true;
    for (const track of video.srcObject.getTracks()) track.stop();
    video.srcObject = null;
  };
}
