// Fetches and decodes live predictions for an image, the clip or the camera. Each `fetch*Frame`
// returns null if the server dropped the frame.

import { callApi, callApiWithUploads } from "../api/client.js";
import { decodeBase64, decodeFrame, decodeSample, inflateFields } from "../api/decode.js";
import { UserError } from "../api/retry.js";
import { createElement } from "../utils/dom.js";

/** A dead connection may never fail. A request that waits for a model download is repeated. */
const REQUEST_TIMEOUT_SECONDS = 20;
const CAMERA_CONSTRAINTS = { video: { facingMode: "environment", width: { ideal: 640 } } };
const CAMERA_JPEG_QUALITY = 0.9;

const clipMessageByIndex = new Map();

/** Decodes a prediction, and its JPEG into RGB bytes as `image`. */
async function decodeJpegPrediction({ jpeg, ...prediction }) {
  const bitmap = await createImageBitmap(new Blob([decodeBase64(jpeg)]));
  const { width, height } = bitmap;
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.drawImage(bitmap, 0, 0);
  bitmap.close();
  const { data } = context.getImageData(0, 0, width, height);
  const image = new Uint8Array(3 * width * height);
  for (let i = 0; i < width * height; i++) {
    for (let c = 0; c < 3; c++) image[3 * i + c] = data[4 * i + c];
  }
  return { ...(await inflateFields(prediction)), image };
}

async function decodeVideoFrame(message) {
  if (message.dropped) return null;
  const [before, after] = await Promise.all(
    [message.before, message.after].map(
      (prediction) => prediction && decodeJpegPrediction(prediction),
    ),
  );
  return { ...message, before, after };
}

export async function fetchLiveSample(source, model, signal) {
  const { sample } = await callApiWithUploads("samples", {
    json: { source, options: { model } },
    signal,
  });
  return decodeSample(sample);
}

export async function fetchImageFrame(json, sample, signal) {
  const timeoutSeconds = REQUEST_TIMEOUT_SECONDS;
  const message = await callApiWithUploads("live/image", { json, timeoutSeconds, signal });
  if (message.dropped) return null;
  // The clean prediction is the same for every placement, so it is decoded and drawn once.
  sample.cleanPrediction ??= { ...(await inflateFields(message.before)), image: sample.original };
  const after = await decodeFrame(message.after, sample);
  return { ...message, sample, before: sample.cleanPrediction, after };
}

export async function fetchClipFrame(index, signal) {
  const message =
    clipMessageByIndex.get(index) ??
    (await callApi(`live/clip/${index}`, { timeoutSeconds: REQUEST_TIMEOUT_SECONDS, signal }));
  if (!message.dropped) clipMessageByIndex.set(index, message);
  return decodeVideoFrame(message);
}

export async function fetchCameraFrame(video, maxSideLength, model, signal) {
  if (video.readyState < video.HAVE_CURRENT_DATA) return null;
  const scale = Math.min(1, maxSideLength / Math.max(video.videoWidth, video.videoHeight));
  const width = Math.round(video.videoWidth * scale);
  const height = Math.round(video.videoHeight * scale);
  const canvas = createElement("canvas", { width, height });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.imageSmoothingQuality = "medium";
  context.drawImage(video, 0, 0, width, height);
  // `toBlob` waits for idle time, which a page with a playing video rarely has.
  const body = decodeBase64(canvas.toDataURL("image/jpeg", CAMERA_JPEG_QUALITY).split(",")[1]);
  const headers = { "Content-Type": "image/jpeg" };
  const path = `live/camera?${new URLSearchParams({ model })}`;
  const timeoutSeconds = REQUEST_TIMEOUT_SECONDS;
  return decodeVideoFrame(await callApi(path, { body, headers, timeoutSeconds, signal }));
}

export async function openCameraStream() {
  if (!navigator.mediaDevices) {
    throw new UserError("A browser gives its live camera only to HTTPS or localhost; use a photo.");
  }
  return navigator.mediaDevices.getUserMedia(CAMERA_CONSTRAINTS).catch(() => {
    throw new UserError("The camera could not be opened; allow it in the browser, or use a photo.");
  });
}
