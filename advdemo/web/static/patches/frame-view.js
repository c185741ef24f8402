// A figure that displays an image with the model's prediction, without zoom or pan.

import { createProbabilityBar } from "../components/panel.js";
import { describeCanvas, drawAnnotations } from "../rendering/annotations.js";
import { createOverlayImage, resetCanvas, toCanvas } from "../rendering/pixels.js";
import { createElement } from "../utils/dom.js";
import { memoizeLast } from "../utils/memoize.js";

export class FrameView {
  #getOverlay = memoizeLast((...args) => toCanvas(createOverlayImage(...args)));
  #renderBars = memoizeLast((bars) =>
    this.bars.replaceChildren(...(bars ?? []).map(createProbabilityBar)),
  );
  /** The last two arguments only invalidate the cache when the body is resized. */
  #drawIfChanged = memoizeLast((size, source, annotations, _bodyWidth, _bodyHeight) => {
    const layout = this.computeLayout(size);
    const context = resetCanvas(this.canvas, layout);
    context.drawImage(source, 0, 0, layout.canvasWidth, layout.canvasHeight);
    drawAnnotations(context, annotations ?? [], layout);
  });

  constructor(id, onResize) {
    this.title = createElement("figcaption");
    this.canvas = createElement("canvas", { role: "img" });
    this.body = createElement("div", { className: "picture" }, this.canvas);
    this.bars = createElement("ol", { className: "bars" });
    this.element = createElement("figure", { id }, this.title, this.body, this.bars);
    new ResizeObserver(onResize).observe(this.body);
  }

  /** Returns the image's scale on the canvas, in CSS pixels. The body has its aspect ratio. */
  computeLayout({ width, height }) {
    const { clientWidth: canvasWidth, clientHeight: canvasHeight } = this.body;
    return {
      scale: canvasWidth / width,
      left: 0,
      top: 0,
      width,
      height,
      canvasWidth,
      canvasHeight,
    };
  }

  /** Displays `prediction` over `pixels`, or only the title if there is no prediction. */
  render(title, sample, prediction, pixels, opacity) {
    if (this.title.textContent !== title) this.title.textContent = title;
    this.canvas.hidden = !prediction;
    this.#renderBars(prediction?.bars);
    if (!prediction) return;
    this.canvas.ariaLabel = describeCanvas([title, prediction.caption], prediction.annotations);
    const overlay = this.#getOverlay(sample, pixels, prediction, opacity, prediction.remainingMask);
    this.drawImage(sample, overlay, prediction.annotations);
  }

  drawImage(size, source, annotations) {
    this.#drawIfChanged(size, source, annotations, this.body.clientWidth, this.body.clientHeight);
  }
}
