// Fetches a video's frames as JPEGs, one request at a time, so that the server's decoder can go straight on.

import { getBytes } from "../api.js";

const KEPT = 900;

export class Frames {
  /** @type {Map<number, Blob>} */ #blobs = new Map();
  #abort = new AbortController();
  isBusy = false;

  /** @param {number} item @param {string} query */
  constructor(item, query) {
    this.item = item;
    this.query = query;
  }

  /** @param {number} frame */
  get(frame) {
    return this.#blobs.get(frame);
  }

  /** @param {number} first @param {number} count @param {number} step */
  async fetch(first, count, step) {
    this.isBusy = true;
    try {
      const path = `videos/${this.item}/frames?first=${first}&count=${count}&step=${step}&${this.query}`;
      const bytes = await getBytes(path, this.#abort.signal);
      const view = new DataView(bytes);
      for (let at = 0, frame = first; at < bytes.byteLength; frame += step) {
        const end = at + 4 + view.getUint32(at, true);
        this.#blobs.delete(frame);
        this.#blobs.set(frame, new Blob([bytes.slice(at + 4, end)], { type: "image/jpeg" }));
        at = end;
      }
      for (const old of [...this.#blobs.keys()].slice(0, -KEPT)) this.#blobs.delete(old);
    } finally {
      this.isBusy = false;
    }
  }

  close() {
    this.#abort.abort();
  }
}
