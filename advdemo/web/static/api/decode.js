// Decodes the server's responses. Pixels stay raw bytes, so no browser colour-manages them.

import { memoizeLast } from "../utils/memoize.js";

const COMPRESSED_FIELDS = [
  "original",
  "perturbation",
  "labels",
  "confidence",
  "remainingMask",
  "changeMap",
];

export function decodeBase64(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

async function inflateBase64(text) {
  const stream = new Response(decodeBase64(text)).body;
  const inflated = new Response(stream.pipeThrough(new DecompressionStream("deflate")));
  return new Uint8Array(await inflated.arrayBuffer());
}

/** Returns a copy of `message` with each of `fields` that it has inflated to a Uint8Array. */
export async function inflateFields(message, fields = COMPRESSED_FIELDS) {
  const entries = fields
    .filter((field) => message[field])
    .map(async (field) => [field, await inflateBase64(message[field])]);
  return { ...message, ...Object.fromEntries(await Promise.all(entries)) };
}

export async function decodeSample(message) {
  const groundTruth = message.groundTruth && (await inflateFields(message.groundTruth));
  return { ...(await inflateFields(message)), groundTruth };
}

/** Decodes one step of an attack, and reconstructs its `image` from the perturbation. */
export async function decodeFrame(message, sample) {
  const { perturbation: pixels, ...frame } = await inflateFields(message);
  // The perturbation is encoded modulo 256, and a Uint8Array wraps likewise.
  for (let i = 0; i < pixels.length; i++) pixels[i] += sample.original[i];
  return { ...frame, image: pixels };
}

const decodeFrames = (messages, sample) =>
  Promise.all(messages.map((message) => decodeFrame(message, sample)));

/** Decodes a goal's overlays. Every preview repeats them, and reuse saves two panels a redraw. */
const decodeGoal = memoizeLast(async (json) => {
  const message = JSON.parse(json);
  const [before, target] = await Promise.all([
    inflateFields(message.before),
    inflateFields(message.target),
  ]);
  return { ...message, before, target };
});

/** Decodes a finished result or the preview of a running job. */
export async function decodeResult(message, sample) {
  const frames = await decodeFrames(message.frames, sample);
  return { ...message, goal: await decodeGoal(JSON.stringify(message.goal)), sample, frames };
}

/** Returns all frames of `result`, given the message with those before its final one. */
export async function decodeHistory(message, result) {
  return [...(await decodeFrames(message.frames, result.sample)), result.frames.at(-1)];
}

export const decodeSensitivity = (message) => inflateFields(message, Object.keys(message));
