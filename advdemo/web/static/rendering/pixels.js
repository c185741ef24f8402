// Builds ImageData at the sample's size from RGB bytes. These run for every preview, so their
// per-pixel loops avoid function calls.

import { forEachOutlinePixel } from "../utils/masks.js";

const BLACK = [0, 0, 0];
const WHITE = [255, 255, 255];
const DASH_GAP_COLOUR = [110, 110, 110];
const ERASED_GREY_LEVEL = 100;
/** The overlay opacity from which the image is fully grey, and erased pixels are uniform. */
const FULL_DESATURATION_OPACITY = 0.7;

function createOpaqueImage({ width, height }) {
  const image = new ImageData(width, height);
  image.data.fill(255);
  return image;
}

/** Returns `amplification` times the difference from the sample's image, on mid-grey. */
export function createPerturbationImage(sample, pixels, amplification) {
  const image = createOpaqueImage(sample);
  const { data } = image;
  const { original } = sample;
  for (let i = 0; i < pixels.length / 3; i++) {
    for (let c = 0; c < 3; c++) {
      data[4 * i + c] = 128 + amplification * (pixels[3 * i + c] - original[3 * i + c]);
    }
  }
  return image;
}

export function createRgbImage(size, pixels) {
  const image = createOpaqueImage(size);
  const { data } = image;
  for (let i = 0; i < pixels.length / 3; i++) {
    for (let c = 0; c < 3; c++) data[4 * i + c] = pixels[3 * i + c];
  }
  return image;
}

/** Draws a line outside `mask`, so that it covers no thin object. A solid line has a black edge. */
function drawOutline(image, mask, colour, { isDashed }) {
  const lineWidth = Math.ceil(Math.max(image.width, image.height) / (isDashed ? 400 : 300));
  const dashLength = 3 * lineWidth;
  const setPixel = (x, y, value) => image.data.set(value, 4 * (y * image.width + x));
  const isGap = (x, y) =>
    isDashed && (Math.floor(x / dashLength) + Math.floor(y / dashLength)) % 2 === 1;
  if (!isDashed) forEachOutlinePixel(mask, image, lineWidth + 1, (x, y) => setPixel(x, y, BLACK));
  forEachOutlinePixel(mask, image, lineWidth, (x, y) =>
    setPixel(x, y, isGap(x, y) ? DASH_GAP_COLOUR : colour),
  );
}

/** Blends class colours over the image, which is desaturated so that it does not shift them. */
export function createOverlayImage(sample, pixels, prediction, opacity, outlineMask) {
  const { labels, changeMap: changeTypes } = prediction;
  if (!labels) return createRgbImage(sample, pixels);
  const image = createOpaqueImage(sample);
  const { data } = image;
  const { style } = sample;
  const palette = Array.from({ length: 256 }, (_, i) => sample.colours[i] ?? style.undefined);
  const tints = Float32Array.from(palette.flat(), (value) => opacity * value);
  const erasedMask = changeTypes?.map((changeType) => changeType === style.erased);
  const desaturation = Math.min(1, opacity / FULL_DESATURATION_OPACITY);
  for (let i = 0; i < labels.length; i++) {
    const grey = erasedMask?.[i] ? ERASED_GREY_LEVEL : pixels[3 * i + 1];
    for (let c = 0; c < 3; c++) {
      const background = desaturation * grey + (1 - desaturation) * pixels[3 * i + c];
      data[4 * i + c] = (1 - opacity) * background + tints[3 * labels[i] + c];
    }
  }
  if (erasedMask) drawOutline(image, erasedMask, WHITE, { isDashed: true });
  if (outlineMask) drawOutline(image, outlineMask, style.highlight, { isDashed: false });
  return image;
}

/** Fills each pixel with the colour and texture of its change type, over the dimmed image. */
export function createChangeMapImage(sample, { image: pixels, changeMap: changeTypes }) {
  const image = createOpaqueImage(sample);
  const { data } = image;
  const { width, style } = sample;
  for (let i = 0; i < pixels.length / 3; i++) {
    const fill = changeTypes?.[i] && style.changeStyles[changeTypes[i]];
    const tileRow = fill && fill.tile[Math.floor(i / width) % fill.tile.length];
    for (let c = 0; c < 3; c++) {
      data[4 * i + c] = fill
        ? fill.colour[c] * tileRow[(i % width) % tileRow.length]
        : style.dimming * pixels[3 * i + 1];
    }
  }
  return image;
}

/** Returns the [x, y] of every pixel that differs from the sample's image. */
export function findChangedPixels({ original, width }, pixels) {
  const points = [];
  for (let i = 0; i < pixels.length / 3; i++) {
    const isChanged = (c) => pixels[3 * i + c] !== original[3 * i + c];
    if (isChanged(0) || isChanged(1) || isChanged(2))
      points.push([i % width, Math.floor(i / width)]);
  }
  return points;
}

export function toCanvas(image) {
  const canvas = new OffscreenCanvas(image.width, image.height);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

/** Clears and resizes `canvas` for the screen's density, and returns a context in CSS pixels. */
export function resetCanvas(canvas, { canvasWidth, canvasHeight }) {
  const pixelRatio = window.devicePixelRatio;
  canvas.width = Math.round(canvasWidth * pixelRatio);
  canvas.height = Math.round(canvasHeight * pixelRatio);
  const context = canvas.getContext("2d");
  context.scale(pixelRatio, pixelRatio);
  return context;
}
