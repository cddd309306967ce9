// A grid of any number of clips, with a cursor and a selection. Only the rows in view are in the page.

import { h } from "../dom.js";
import { clamp } from "../format.js";
import { Thumbnails } from "./thumbnails.js";

const GAP = 10;
const CAPTION = 50;
const WIDTHS = [150, 200, 280, 400];

export class Grid {
  /** @type {number[]} */ items = [];
  /** @type {Set<number>} */ selection = new Set();
  /** The cursor's place among `items`. */ cursor = 0;
  columns = 1;
  #anchor = 0;
  #size = 1;
  #cellWidth = 0;
  #rowHeight = 1;
  /** @type {Map<number, HTMLElement>} */ #cells = new Map();
  #thumbnails = new Thumbnails();
  #floor = h("div", { class: "floor" });
  element = h(
    "div",
    {
      class: "grid",
      role: "listbox",
      tabindex: 0,
      "aria-label": "Clips",
      "aria-multiselectable": "true",
      "data-home": true,
    },
    this.#floor,
  );

  /** @param {(item: number, cell: HTMLElement) => void} caption @param {() => void} onMove */
  constructor(caption, onMove) {
    this.caption = caption;
    this.onMove = onMove;
    this.element.addEventListener("scroll", () => this.#render(false));
    new ResizeObserver(() => this.#measure()).observe(this.element);
  }

  /** @returns {number | undefined} */
  get current() {
    return this.items[this.cursor];
  }

  /** The clips that a key acts on: the selection, or else the one at the cursor. */
  get chosen() {
    return this.selection.size ? [...this.selection] : this.items.slice(this.cursor, this.cursor + 1);
  }

  get pageLength() {
    return this.columns * Math.max(1, Math.floor(this.element.clientHeight / this.#rowHeight));
  }

  /** @param {number[]} items */
  show(items) {
    this.items = items;
    this.#measure();
    this.moveTo(0);
  }

  /** @param {number} by */
  resize(by) {
    this.#size = clamp(this.#size + by, 0, WIDTHS.length - 1);
    this.#measure();
    this.#reveal();
  }

  /** @param {number} place @param {"alone" | "extend" | "keep"} selecting */
  moveTo(place, selecting = "alone") {
    this.cursor = clamp(place, 0, Math.max(0, this.items.length - 1));
    if (selecting === "extend") {
      this.selection = new Set(
        this.items.slice(Math.min(this.#anchor, this.cursor), Math.max(this.#anchor, this.cursor) + 1),
      );
    } else {
      this.#anchor = this.cursor;
      if (selecting === "alone") this.selection.clear();
    }
    this.#reveal();
    this.refresh();
    this.onMove();
  }

  /** Moves past the chosen clips. */
  advance() {
    const last = this.selection.size ? this.items.findLastIndex((item) => this.selection.has(item)) : this.cursor;
    this.moveTo(last + 1);
  }

  toggle() {
    if (this.current !== undefined && !this.selection.delete(this.current)) this.selection.add(this.current);
    this.moveTo(this.cursor, "keep");
  }

  selectAll() {
    this.selection = new Set(this.items);
    this.moveTo(this.cursor, "keep");
  }

  refresh() {
    this.#render(true);
  }

  #reveal() {
    const top = Math.floor(this.cursor / this.columns) * this.#rowHeight;
    const { element } = this;
    element.scrollTop = clamp(
      element.scrollTop,
      Math.min(top, top + this.#rowHeight + GAP - element.clientHeight),
      top,
    );
  }

  #measure() {
    const width = this.element.clientWidth - GAP;
    this.columns = Math.max(1, Math.floor(width / (WIDTHS[this.#size] + GAP)));
    this.#cellWidth = Math.floor(width / this.columns) - GAP;
    this.#rowHeight = Math.round((this.#cellWidth * 9) / 16) + CAPTION + GAP;
    this.#floor.style.height = `${Math.ceil(this.items.length / this.columns) * this.#rowHeight + GAP}px`;
    this.#floor.style.setProperty("--width", `${this.#cellWidth}px`);
    this.#floor.style.setProperty("--height", `${this.#rowHeight - GAP}px`);
    this.refresh();
  }

  /** @param {boolean} all Whether the cells that are there already may have changed. */
  #render(all) {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.floor(scrollTop / this.#rowHeight) * this.columns;
    const stop = (Math.ceil((scrollTop + clientHeight) / this.#rowHeight) + 1) * this.columns;
    const inView = this.items.slice(first, stop);
    for (const [item, cell] of this.#cells) {
      if (inView.includes(item)) continue;
      cell.remove();
      this.#cells.delete(item);
      this.#thumbnails.forget(item);
    }
    inView.forEach((item, offset) => {
      const known = this.#cells.get(item);
      if (all || !known) this.#update(known ?? this.#add(item), item, first + offset);
    });
    this.element.setAttribute("aria-activedescendant", this.current === undefined ? "" : `clip-${this.current}`);
  }

  /** @param {number} item */
  #add(item) {
    const frame = h("div", { class: "thumbnail" });
    const onclick = (/** @type {MouseEvent} */ event) => this.#click(item, event);
    const cell = h(
      "div",
      { class: "cell", id: `clip-${item}`, role: "option", onclick },
      frame,
      h("div", { class: "caption" }),
    );
    this.#floor.append(cell);
    this.#cells.set(item, cell);
    this.#thumbnails.show(item, frame);
    return cell;
  }

  /** @param {HTMLElement} cell @param {number} item @param {number} place */
  #update(cell, item, place) {
    cell.style.left = `${GAP + (place % this.columns) * (this.#cellWidth + GAP)}px`;
    cell.style.top = `${GAP + Math.floor(place / this.columns) * this.#rowHeight}px`;
    cell.classList.toggle("cursor", place === this.cursor);
    cell.ariaSelected = String(this.selection.has(item));
    cell.ariaPosInSet = String(place + 1);
    cell.ariaSetSize = String(this.items.length);
    this.caption(item, cell);
  }

  /** @param {number} item @param {MouseEvent} event */
  #click(item, event) {
    const adds = event.ctrlKey || event.metaKey;
    if (adds && !this.selection.size && this.current !== undefined && this.current !== item)
      this.selection.add(this.current);
    this.moveTo(this.items.indexOf(item), event.shiftKey ? "extend" : adds ? "keep" : "alone");
    if (adds) this.toggle();
  }
}
