// Holds the open video's prompts and masks, and asks the model for more.

import { get, post } from "../api.js";
import { promptsOf, withPrompts } from "./prompts.js";

const MOST_OBJECTS = 254;

export class Tracker {
  object = 1;
  /** @type {MaskInfo | null} */ masks = null;
  /** The prompts whose masks were last asked for, so that a fault is not asked for again and again. */ #asked = "";

  /**
   * @param {import("../store.js").Store} store @param {import("../player/player.js").Player} player
   * @param {import("../player/timeline.js").Timeline} timeline @param {() => void} onChange
   */
  constructor(store, player, timeline, onChange) {
    this.store = store;
    this.player = player;
    this.timeline = timeline;
    this.onChange = onChange;
  }

  get row() {
    return this.player.info ? this.store.rows(this.player.item)[0] : null;
  }

  get prompts() {
    return this.row ? promptsOf(this.row) : [];
  }

  get draft() {
    return this.masks?.draft ?? "none";
  }

  /** The frames that would be tracked. */
  get frames() {
    const { range } = this.timeline;
    const { player } = this;
    return range
      ? { first: player.edgeNear(range.start), stop: player.edgeNear(range.end) }
      : { first: 0, stop: player.info?.frames ?? 0 };
  }

  /** @param {number} object */
  colour(object) {
    const { colours } = this.store.session;
    return colours[(object - 1) % colours.length];
  }

  /** @param {number} object */
  choose(object) {
    this.object = object;
    this.onChange();
  }

  /** The objects that have prompts or saved masks. */
  get objects() {
    return [...new Set([...(this.masks?.objects ?? []), ...this.prompts.map(({ object }) => object)])];
  }

  addObject() {
    this.choose(Math.min(MOST_OBJECTS, Math.max(0, ...this.objects) + 1));
  }

  /** @param {string} title @param {import("./prompts.js").Prompt[]} prompts */
  #set(title, prompts) {
    if (this.row) this.store.edit(title, [[this.player.item, [withPrompts(this.row, prompts)]]]);
  }

  /** A box starts the object's mask on this frame anew. A click corrects the mask that is there.
   * @param {number[]} values @param {boolean} isOff */
  add(values, isOff) {
    const { object } = this;
    const { frame } = this.player;
    const isBox = values.length === 4;
    const kept = this.prompts.filter((one) => !isBox || one.frame !== frame || one.object !== object);
    this.#set(isBox ? "Box" : "Click", [...kept, { frame, object, values, isOff }]);
  }

  clearFrame() {
    this.#set(
      "Remove clicks",
      this.prompts.filter(({ frame, object }) => frame !== this.player.frame || object !== this.object),
    );
  }

  /** @param {1 | -1} direction */
  stepPrompt(direction) {
    const ahead = this.prompts.map(({ frame }) => direction * (frame - this.player.frame)).filter((gap) => gap > 0);
    if (ahead.length) this.player.seek(this.player.frame + direction * Math.min(...ahead));
  }

  /** Shows the masks as they are now, and asks for those that are missing. */
  async update() {
    const { item } = this.player;
    if (!this.row || this.store.isUnsaved(item)) return this.onChange();
    const wanted = `${item} ${this.row.cells.prompts}`;
    /** @type {MaskInfo} */ const masks = await get(`videos/${item}/masks`);
    if (item !== this.player.item) return;
    const isFirst = !this.masks;
    this.masks = masks;
    if (isFirst && masks.objects.length && !this.prompts.length) this.addObject(); // so that a box replaces none
    this.onChange();
    if (!masks.unmasked) return this.player.refresh();
    if (this.#asked !== wanted) await this.#ask("segment");
    this.#asked = wanted;
  }

  track() {
    return this.prompts.length && !this.store.state.assistant.jobs.includes("track") && this.#ask("track", this.frames);
  }

  async save() {
    if (this.draft !== "current") return;
    const { item } = this.player;
    const before = this.store.rows(item);
    await this.#ask("save");
    this.store.remember({ title: "Save masks", edits: [{ item, before, after: this.store.rows(item) }] });
    await this.update();
  }

  /** @param {string} job @param {object} [body] */
  async #ask(job, body) {
    const { item } = this.player;
    await this.store.settled();
    await post(`videos/${item}/${job}`, body);
    await this.store.settled();
  }
}
