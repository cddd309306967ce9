// Loads moving thumbnails. Each is a strip of frames that slides behind a window, which costs the browser no decoding.

import { Refusal, getBytes } from "../api.js";
import { fill, h } from "../dom.js";

const STRIP_FRAMES = 16;
const LOOP_MS = 2000;
/** Browsers open six connections to a server, and saving a label must never wait for one. */
const AT_ONCE = 3;
const KEPT = 1000;
const SETTLE_MS = 80;

export class Thumbnails {
  /** @type {Map<number, string>} */ #urls = new Map();
  /** @type {Map<number, HTMLElement>} */ #waiting = new Map();
  /** @type {Map<number, AbortController>} */ #loading = new Map();
  #timer = 0;

  /** @param {number} item @param {HTMLElement} frame */
  show(item, frame) {
    const url = this.#urls.get(item);
    if (url) return play(frame, url);
    this.#waiting.set(item, frame);
    clearTimeout(this.#timer); // nothing is asked for while the grid flies past
    this.#timer = setTimeout(() => this.#loadMore(), SETTLE_MS);
  }

  /** @param {number} item */
  forget(item) {
    this.#waiting.delete(item);
    this.#loading.get(item)?.abort();
  }

  #loadMore() {
    for (const [item, frame] of this.#waiting) {
      if (this.#loading.size >= AT_ONCE) return;
      if (!this.#loading.has(item)) this.#load(item, frame);
    }
  }

  /** @param {number} item @param {HTMLElement} frame */
  async #load(item, frame) {
    const abort = new AbortController();
    this.#waiting.delete(item);
    this.#loading.set(item, abort);
    try {
      const url = URL.createObjectURL(
        new Blob([await getBytes(`videos/${item}/strip`, abort.signal)], { type: "image/jpeg" }),
      );
      this.#urls.set(item, url);
      play(frame, url);
      for (const [old, oldUrl] of [...this.#urls].slice(0, -KEPT)) {
        URL.revokeObjectURL(oldUrl);
        this.#urls.delete(old);
      }
    } catch (error) {
      if (error instanceof Refusal)
        fill(frame, h("span", { class: "unreadable", title: error.message }, "Cannot be read"));
    }
    this.#loading.delete(item);
    this.#loadMore();
  }
}

/** @param {HTMLElement} frame @param {string} url */
function play(frame, url) {
  const image = h("img", { src: url, alt: "", draggable: "false", decoding: "async", "--frames": STRIP_FRAMES });
  fill(frame, image);
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
  const timing = { duration: LOOP_MS, iterations: Infinity, easing: `steps(${STRIP_FRAMES})` };
  // In step with each other, all the strips need only a few repaints a second.
  image.animate({ transform: ["translateX(0)", "translateX(-100%)"] }, timing).startTime = 0;
}
