// Knows each clip's labels and what the model says of it, and edits the labels.

import { get } from "../api.js";
import { count } from "../format.js";
import { UNREVIEWED } from "../store.js";

export class Clips {
  /** @type {ClipAdvice} */ advice = { predictions: [], next: [], doubted: [], findings: [] };
  /** @type {Map<number, Finding[]>} */ #findings = new Map();
  #asked = 0;

  /** @param {import("../store.js").Store} store */
  constructor(store) {
    this.store = store;
  }

  async fetchAdvice() {
    const ticket = ++this.#asked;
    const advice = await get("advice");
    if (ticket !== this.#asked) return;
    this.advice = { ...this.advice, ...advice };
    this.#findings = Map.groupBy(this.advice.findings, ({ item }) => item);
  }

  /** Returns null for a clip that nobody has labelled. @param {number} item */
  labels(item) {
    const rows = this.store.rows(item).filter((row) => !row.labels.includes(UNREVIEWED));
    return rows.length ? [...new Set(rows.flatMap((row) => row.labels))] : null;
  }

  /** @param {number} item */
  prediction(item) {
    const found = this.advice.predictions[item];
    return found
      ? { labels: [...new Set(found[0].map((name) => this.store.presentName(name)))], confidence: found[1] }
      : null;
  }

  /** @param {number} item */
  findings(item) {
    return this.#findings.get(item) ?? [];
  }

  /** Tells whether the clip has a label, and the model another. @param {number} item */
  isDisputed(item) {
    const labels = this.labels(item);
    const predicted = this.prediction(item)?.labels;
    if (!labels || !predicted) return false;
    return labels.length !== predicted.length || labels.some((name) => !predicted.includes(name));
  }

  /**
   * A clip keeps the record of who first picked it, since correcting its label makes it no fairer a sample.
   * @param {string} title @param {number[]} items
   * @param {(item: number) => string[] | null} labelsOf
   * @param {string} origin @param {string} picker
   */
  set(title, items, labelsOf, origin, picker) {
    /** @param {number} item @returns {[number, Row[]]} */
    const change = (item) => {
      const labels = labelsOf(item);
      const rows = this.store.rows(item);
      if (!labels) return [item, rows.map((row) => ({ ...row, labels: [UNREVIEWED], origin: "", picked_by: "" }))];
      const picked_by = this.labels(item) ? rows[0].picked_by : picker;
      return [item, rows.map((row) => ({ ...row, labels, origin, picked_by }))];
    };
    return this.store.edit(`${title} (${count(items.length, "clip")})`, items.map(change));
  }
}
