// Lies over the picture. It takes clicks and boxes, from the mouse or the keyboard, and shows those of this frame.

import { fill, h } from "../dom.js";
import { clamp } from "../format.js";

const DRAG_PIXELS = 5;

/** @typedef {[x: number, y: number]} Point It is in the video's own pixels. */

export class Pointer {
  element = h("div", { class: "prompts" });
  /** @type {Point | null} The keyboard's crosshair, once it has been used. */ #cross = null;
  /** @type {Point | null} */ #corner = null;
  /** @type {Point | null} */ #dragged = null;
  /** @type {{prompt: import("./prompts.js").Prompt, colour: string}[]} */ #shown = [];

  /** @param {import("../player/player.js").Player} player @param {(values: number[], isOff: boolean) => unknown} add */
  constructor(player, add) {
    this.player = player;
    this.add = add;
    player.picture.append(this.element);
    this.element.addEventListener("contextmenu", (event) => event.preventDefault());
    this.element.addEventListener("pointerdown", (event) => this.#press(event));
  }

  get #size() {
    return this.player.info?.size ?? [1, 1];
  }

  /** @param {number} x @param {number} y @returns {Point} */
  #inside(x, y) {
    const [width, height] = this.#size;
    return [clamp(Math.floor(x), 0, width - 1), clamp(Math.floor(y), 0, height - 1)];
  }

  /** @param {PointerEvent} event */
  #pointOf({ clientX, clientY }) {
    const { left, top, width, height } = this.element.getBoundingClientRect();
    return this.#inside(((clientX - left) / width) * this.#size[0], ((clientY - top) / height) * this.#size[1]);
  }

  /** @param {PointerEvent} down */
  #press(down) {
    const { element } = this;
    const from = this.#pointOf(down);
    this.player.pause();
    this.cancel();
    element.setPointerCapture(down.pointerId);
    element.onpointermove = (event) => {
      if (Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) < DRAG_PIXELS && !this.#corner) return;
      this.#corner = from;
      this.#dragged = this.#pointOf(event);
      this.#render();
    };
    element.onpointerup = () => {
      element.onpointermove = element.onpointerup = null;
      if (this.#corner) this.add(box(this.#corner, this.#dragged ?? from), false);
      else this.add(from, down.shiftKey || down.button === 2);
      this.cancel();
    };
  }

  cancel() {
    this.#cross = this.#corner = this.#dragged = null;
    this.#render();
  }

  /** Returns the crosshair after a move, in shares of the picture's width. @param {number} right @param {number} down */
  #nudge(right, down) {
    const [width, height] = this.#size;
    const [x, y] = this.#cross ?? [width / 2, height / 2];
    const pixels = (/** @type {number} */ share) => Math.sign(share) * Math.ceil(Math.abs(share) * width);
    this.#cross = this.#inside(x + pixels(right), y + pixels(down));
    this.#render();
    return this.#cross;
  }

  #setCorner() {
    const here = this.#nudge(0, 0);
    if (this.#corner) this.add(box(this.#corner, here), false);
    this.#corner = this.#corner ? null : here;
    this.#render();
  }

  /** @returns {Shortcut[]} */
  shortcuts() {
    /** @type {[string, string, number, number][]} */
    const moves = [
      ["w", "up", 0, -1],
      ["a", "left", -1, 0],
      ["s", "down", 0, 1],
      ["d", "right", 1, 0],
    ];
    return [
      ...moves.flatMap(([key, word, x, y]) => [
        { keys: [key], title: `Move the crosshair ${word}`, repeats: true, run: () => this.#nudge(x / 40, y / 40) },
        {
          keys: [`Shift+${key}`],
          title: `Move it a little ${word}`,
          repeats: true,
          run: () => this.#nudge(x / 400, y / 400),
        },
      ]),
      {
        keys: ["Enter"],
        title: "Click on the object, at the crosshair",
        run: () => this.add(this.#nudge(0, 0), false),
      },
      {
        keys: ["Shift+Enter"],
        title: "Click beside the object, at the crosshair",
        run: () => this.add(this.#nudge(0, 0), true),
      },
      { keys: ["b"], title: "Put a corner of a box at the crosshair", run: () => this.#setCorner() },
    ];
  }

  /** @param {{prompt: import("./prompts.js").Prompt, colour: string}[]} shown */
  show(shown) {
    if (JSON.stringify(shown) === JSON.stringify(this.#shown)) return;
    this.#shown = shown;
    this.#render();
  }

  #render() {
    const [width, height] = this.#size;
    const mark = (/** @type {string} */ kind, /** @type {number[]} */ [x, y, across = 0, down = 0], colour = "#fff") =>
      h("i", {
        class: kind,
        "--x": x / width,
        "--y": y / height,
        "--w": across / width,
        "--h": down / height,
        "--colour": colour,
      });
    const other = this.#dragged ?? this.#cross;
    fill(
      this.element,
      ...this.#shown.map(({ prompt, colour }) =>
        mark(prompt.values.length === 4 ? "box" : prompt.isOff ? "click off" : "click", prompt.values, colour),
      ),
      this.#corner && other && mark("box", box(this.#corner, other)),
      this.#cross && mark("cross", this.#cross),
    );
  }
}

/** @param {Point} a @param {Point} b */
function box(a, b) {
  return [Math.min(a[0], b[0]), Math.min(a[1], b[1]), Math.abs(a[0] - b[0]) + 1, Math.abs(a[1] - b[1]) + 1];
}
