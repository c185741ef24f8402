// Fetches one result's decision map in chunks, and the prediction at the selected point.

import { decodeFrame, inflateFields } from "../api/decode.js";
import { sleep } from "../api/retry.js";
import { fetchResultResource } from "../store/result-actions.js";

const DROPPED_RETRY_DELAY_MILLISECONDS = 100;

export class DecisionMapController {
  /** The finest map received so far. */
  map = null;
  errorMessage = null;
  /** The selected [x, y], in multiples of the perturbation and of a random direction. */
  selectedPoint = [1, 0];
  /** The image and prediction of the last point that the server evaluated. */
  frame = null;
  #nextChunkIndex = 0;
  #runningLoops = new Set();

  /** Fetching continues while `isVisible(this)`, and calls `onChange` after each response. */
  constructor(result, isVisible, onChange) {
    this.result = result;
    this.isVisible = isVisible;
    this.onChange = onChange;
  }

  get isFrameCurrent() {
    return String(this.frame?.point) === String(this.selectedPoint);
  }

  /** Starts the request loops that are not already running. */
  resumeFetching() {
    const needsChunk = () => !this.map?.isFinished;
    const needsFrame = () => this.map && !this.isFrameCurrent;
    this.#runLoop("map", needsChunk, () => this.#fetchNextChunk());
    this.#runLoop("frame", needsFrame, () => this.#fetchFrame());
  }

  async #runLoop(name, shouldContinue, fetchNext) {
    if (this.#runningLoops.has(name)) return;
    this.#runningLoops.add(name);
    try {
      while (this.isVisible(this) && !this.errorMessage && shouldContinue()) {
        await fetchNext();
        this.onChange();
      }
    } catch (error) {
      this.errorMessage = error.message;
      this.onChange();
    }
    this.#runningLoops.delete(name);
  }

  async #fetchNextChunk() {
    try {
      const message = await fetchResultResource(this.result, `map/${this.#nextChunkIndex}`);
      const chunk = await inflateFields(message, ["pixels"]);
      this.#nextChunkIndex++;
      // A restarted server begins again, so the finer map is kept until it catches up.
      const isFiner = chunk.pointCount >= (this.map?.pointCount ?? 0);
      this.map = isFiner
        ? { ...this.map, ...chunk }
        : { ...this.map, isFinished: chunk.isFinished };
    } catch (error) {
      if (error.missing !== "map") throw error;
      this.#nextChunkIndex = 0;
    }
  }

  async #fetchFrame() {
    const point = this.selectedPoint;
    const query = new URLSearchParams({ along: point[0], across: point[1] });
    const message = await fetchResultResource(this.result, `point?${query}`);
    // The server drops a request while another of this client's is using the model.
    if (message.dropped) await sleep(DROPPED_RETRY_DELAY_MILLISECONDS);
    else this.frame = { ...(await decodeFrame(message, this.result.sample)), point };
  }
}
