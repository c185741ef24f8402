// A ring over an image, with which a mouse, touches or keys move, resize and rotate a patch.

import { createElement } from "../utils/dom.js";
import { applyPinch, applyResizeDrag, clampPlacement } from "./placement.js";

const KEYBOARD_HELP =
  "Sticker. Arrows move it, plus and minus resize it, and comma and full stop turn it.";
/** The unit change of [x, y, diameter, degrees] for each key. */
const DELTA_BY_KEY = {
  ArrowLeft: [-1, 0, 0, 0],
  ArrowRight: [1, 0, 0, 0],
  ArrowUp: [0, -1, 0, 0],
  ArrowDown: [0, 1, 0, 0],
  "+": [0, 0, 1, 0],
  "=": [0, 0, 1, 0],
  "-": [0, 0, -1, 0],
  ",": [0, 0, 0, -1],
  ".": [0, 0, 0, 1],
};
const KEY_STEP = 5;

/** Returns the first two points. A single point is repeated, which makes a pinch a translation. */
const toPointPair = ([first, second = first]) => [first, second];

export class TransformHandle {
  /** The position of each active pointer, in image pixels. */
  #pointByPointer = new Map();
  #placement;
  #layout;
  #gestureStart;

  /** `onChange` receives each new placement. `children` are displayed inside the ring. */
  constructor(id, onChange, ...children) {
    this.onChange = onChange;
    this.resizeHandle = createElement("span", { className: "resize-handle" });
    this.ring = createElement("div", { id, className: "ring", tabIndex: 0, role: "application" });
    this.ring.ariaLabel = KEYBOARD_HELP;
    this.ring.append(...children, this.resizeHandle);
    this.element = createElement("div", { className: "transform-handle", hidden: true }, this.ring);
    this.element.onpointerdown = (event) => this.#handlePointerDown(event);
    this.ring.onpointermove = (event) => this.#handlePointerMove(event);
    this.ring.onlostpointercapture = ({ pointerId }) => {
      this.#pointByPointer.delete(pointerId);
      this.#startGesture({ isResizing: false });
    };
    this.ring.onkeydown = (event) => this.#handleKey(event);
  }

  /** Positions the ring on an image with `layout`, or hides it if `placement` is null. */
  render(placement, layout) {
    this.element.hidden = !placement;
    if (!placement) return;
    const [x, y, diameter, degrees = 0] = placement;
    const { left, top, scale } = layout;
    this.#placement = [x, y, diameter, degrees];
    this.#layout = layout;
    Object.assign(this.ring.style, {
      translate: `calc(${left + scale * x}px - 50%) calc(${top + scale * y}px - 50%)`,
      width: `${scale * diameter}px`,
      rotate: `${degrees}deg`,
    });
    this.ring.dataset.placement = placement;
  }

  /** Centres the patch on a pointer event's position. */
  moveToPointer(event) {
    this.#setPlacement([...this.#toImagePoint(event), ...this.#placement.slice(2)]);
  }

  #toImagePoint({ clientX, clientY }) {
    const bounds = this.element.getBoundingClientRect();
    const { left, top, scale } = this.#layout;
    return [(clientX - bounds.left - left) / scale, (clientY - bounds.top - top) / scale];
  }

  /** Records the gesture's start. Moves are relative to it, so rounding does not accumulate. */
  #startGesture({ isResizing }) {
    const points = [...this.#pointByPointer.values()];
    // During a drag, the whole image accepts a second touch.
    this.element.classList.toggle("dragging", points.length > 0);
    this.#gestureStart = { placement: this.#placement, points, isResizing };
  }

  #handlePointerDown(event) {
    if (event.button !== 0) return;
    this.ring.setPointerCapture(event.pointerId);
    this.#pointByPointer.set(event.pointerId, this.#toImagePoint(event));
    this.#startGesture({ isResizing: event.target === this.resizeHandle });
  }

  #handlePointerMove(event) {
    if (!this.#pointByPointer.has(event.pointerId)) return;
    this.#pointByPointer.set(event.pointerId, this.#toImagePoint(event));
    const { placement, points: startPoints, isResizing } = this.#gestureStart;
    const points = [...this.#pointByPointer.values()];
    if (isResizing && points.length === 1) {
      this.#setPlacement(applyResizeDrag(placement, startPoints[0], points[0]));
    } else {
      this.#setPlacement(applyPinch(placement, toPointPair(startPoints), toPointPair(points)));
    }
  }

  #handleKey(event) {
    const delta = DELTA_BY_KEY[event.key];
    if (!delta || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    const step = event.shiftKey && event.key.startsWith("Arrow") ? 1 : KEY_STEP;
    this.#setPlacement(this.#placement.map((value, i) => value + step * delta[i]));
  }

  #setPlacement(placement) {
    // Stored at once, since a key may repeat before the next render.
    this.#placement = clampPlacement(placement, this.#layout);
    this.onChange(this.#placement);
  }
}
