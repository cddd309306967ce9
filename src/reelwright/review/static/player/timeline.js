// A timeline under a player. It zooms, selects a range of frames, and lets bars be picked and dragged.

import { button, h } from "../dom.js";
import { clamp } from "../format.js";
import { GUTTER, OVERVIEW, Painter, RULER, isOnLevel, layOut } from "./timeline_drawing.js";

const GRIP = 5;
const FEWEST_FRAMES = 8;
const FIRST_VIEW_SECONDS = 120;

export class Timeline {
  /** @type {Span | null} */ range = null;
  /** @type {Span | null} It is drawn like the range, while there is none. */ offered = null;
  view = { start: 0, end: 1 };
  element = h("canvas", {
    class: "timeline",
    tabindex: 0,
    role: "application",
    "aria-label": "Timeline",
    "data-home": true,
  });
  /** @type {import("./timeline_drawing.js").Placed[]} */ #lanes = [];
  /** @type {((seconds: number, x: number) => void) | null} */ #onMove = null;
  /** @type {(() => void) | null} */ #onRelease = null;
  #isDue = false;
  #lastFrame = -1;

  /** @param {import("./player.js").Player} player @param {() => void} onRange */
  constructor(player, onRange) {
    this.player = player;
    this.onRange = onRange;
    const { element } = this;
    player.addEventListener("change", () => this.#follow());
    addEventListener("theme", () => this.#redraw());
    new ResizeObserver(() => this.#redraw()).observe(element);
    element.addEventListener("pointerdown", (event) => this.#press(event));
    element.addEventListener("pointermove", (event) => this.#move(event));
    element.addEventListener("pointerup", () => this.#onRelease?.());
    element.addEventListener("lostpointercapture", () => (this.#onMove = this.#onRelease = null));
    element.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
  }

  get #seconds() {
    return this.player.info?.seconds ?? 1;
  }

  reset() {
    this.range = null;
    this.#show(0, FIRST_VIEW_SECONDS);
  }

  /** @param {Lane[]} lanes */
  setLanes(lanes) {
    this.#lanes = layOut(lanes);
    const last = this.#lanes[this.#lanes.length - 1];
    this.element.style.height = `${last.top + last.height}px`;
    this.#redraw();
  }

  /** @param {Span | null} range */
  select(range) {
    this.range = range;
    this.onRange();
    this.#redraw();
  }

  /** Brings a span into view, at a zoom at which it can be seen. @param {Span} span */
  reveal({ start, end }) {
    const now = this.view.end - this.view.start;
    const length = clamp(now, 1.2 * (end - start), Math.max(30, 60 * (end - start)));
    if (length !== now || start < this.view.start || end > this.view.end)
      this.#show((start + end - length) / 2, length);
  }

  /** @param {number} factor @param {number} around */
  zoom(factor, around = this.player.seconds) {
    const { start, end } = this.view;
    const length = clamp(
      (end - start) / factor,
      (FEWEST_FRAMES * this.#seconds) / this.player.times.length,
      this.#seconds,
    );
    this.#show(around - ((around - start) / (end - start)) * length, length);
  }

  buttons() {
    return [button("Zoom in", () => this.zoom(2), "+"), button("Out", () => this.zoom(0.5), "−")];
  }

  /** @returns {Shortcut[]} */
  shortcuts() {
    const { player } = this;
    const after = () => player.timeOf(player.frame + 1);
    const from = () => this.select({ start: player.seconds, end: Math.max(after(), this.range?.end ?? 0) });
    const upTo = () => this.select({ start: Math.min(player.seconds, this.range?.start ?? Infinity), end: after() });
    return [
      { keys: ["i"], title: "Select from this frame", hint: "from", run: from },
      { keys: ["o"], title: "Select up to and with this frame", hint: "to", run: upTo },
      { keys: ["Ctrl+a"], title: "Select the whole video", run: () => this.select({ start: 0, end: this.#seconds }) },
      { keys: ["+", "="], title: "Zoom in, also with the wheel", repeats: true, run: () => this.zoom(2) },
      { keys: ["-"], title: "Zoom out", repeats: true, run: () => this.zoom(0.5) },
    ];
  }

  /** @param {number} start @param {number} length */
  #show(start, length) {
    const shown = Math.min(length, this.#seconds);
    const first = clamp(start, 0, this.#seconds - shown);
    this.view = { start: first, end: first + shown };
    this.#redraw();
  }

  #follow() {
    const { start, end } = this.view;
    const { seconds, frame } = this.player;
    const hasLeft = frame !== this.#lastFrame && (seconds < start || seconds > end);
    if (hasLeft && !this.#onMove) this.#show(seconds - 0.1 * (end - start), end - start);
    this.#lastFrame = frame;
    this.#redraw();
  }

  /** @param {number} seconds */
  x(seconds) {
    const { start, end } = this.view;
    return GUTTER + ((seconds - start) / (end - start)) * (this.element.clientWidth - GUTTER);
  }

  /** @param {number} x */
  #timeAt(x) {
    const { start, end } = this.view;
    return clamp(start + ((x - GUTTER) / (this.element.clientWidth - GUTTER)) * (end - start), 0, this.#seconds);
  }

  /** @param {number} seconds */
  #snap(seconds) {
    return this.player.timeOf(this.player.edgeNear(seconds));
  }

  /** A selected bar wins where two share an edge. @param {number} x @param {number} y */
  #hit(x, y) {
    const near = this.#lanes
      .flatMap(({ bars }) => bars.filter((one) => isOnLevel(one, y)).map(({ bar }) => bar))
      .filter((bar) => bar.pick && x >= this.x(bar.start) - GRIP && x <= this.x(bar.end) + GRIP);
    const bar =
      near.find((one) => one.selected) ??
      near.find((one) => x >= this.x(one.start) && x <= this.x(one.end)) ??
      near.at(0);
    if (!bar) return null;
    const [left, right] = [this.x(bar.start), this.x(bar.end)];
    const grip = Math.min(GRIP, (right - left) / 3);
    const part = !bar.move || left === right ? "body" : x < left + grip ? "start" : x > right - grip ? "end" : "body";
    return { bar, part };
  }

  /** @param {PointerEvent} event */
  #press({ button: pressed, offsetX, offsetY, pointerId }) {
    const { player } = this;
    if (pressed !== 0 || !player.info || offsetX < GUTTER) return;
    this.element.setPointerCapture(pointerId);
    const hit = this.#hit(offsetX, offsetY);
    if (offsetY < OVERVIEW) {
      this.#onMove = (_, x) => {
        const seconds = clamp((x - GUTTER) / (this.element.clientWidth - GUTTER), 0, 1) * this.#seconds;
        const length = this.view.end - this.view.start;
        this.#show(seconds - length / 2, length);
        player.seek(player.frameAt(seconds));
      };
    } else if (offsetY < RULER) {
      this.#onMove = (seconds) => player.seek(player.frameAt(seconds));
    } else {
      return hit ? this.#dragBar(hit.bar, hit.part, offsetX) : this.#dragRange(offsetX);
    }
    this.#onMove(this.#timeAt(offsetX), offsetX);
  }

  /** @param {number} from */
  #dragRange(from) {
    const { player } = this;
    const anchor = this.#snap(this.#timeAt(from));
    this.select(null);
    player.seek(player.frameAt(this.#timeAt(from)));
    this.#onMove = (seconds, x) => {
      const other = this.#snap(seconds);
      if (other === anchor || (Math.abs(x - from) < GRIP && !this.range)) return;
      this.select({ start: Math.min(anchor, other), end: Math.max(anchor, other) });
      player.seek(player.frameAt(seconds));
    };
  }

  /** @param {Bar} bar @param {string} part @param {number} from */
  #dragBar(bar, part, from) {
    const { player } = this;
    const { start, end } = bar;
    const grabbed = this.#timeAt(from);
    /** @type {Span | null} */ let to = null;
    this.#onMove = (seconds, x) => {
      if (!bar.move || (Math.abs(x - from) < GRIP / 2 && !to)) return;
      const shift = clamp(seconds - grabbed, -start, Math.max(0, this.#seconds - end));
      if (part === "start") to = { start: Math.min(this.#snap(seconds), player.timeOf(player.edgeNear(end) - 1)), end };
      else if (part === "end")
        to = { start, end: Math.max(this.#snap(seconds), player.timeOf(player.edgeNear(start) + 1)) };
      else to = { start: this.#snap(start + shift), end: this.#snap(end + shift) };
      Object.assign(bar, to);
      player.seek(player.frameAt(part === "end" ? to.end - 1e-4 : to.start));
    };
    this.#onRelease = () => {
      if (to) return bar.move?.(to);
      bar.pick?.();
      player.seek(player.frameAt(start === end ? start : grabbed));
    };
  }

  /** @param {PointerEvent} event */
  #move({ offsetX, offsetY }) {
    if (this.#onMove) return this.#onMove(this.#timeAt(offsetX), offsetX);
    const hit = this.#hit(offsetX, offsetY);
    const overBar = hit?.part === "body" ? (hit.bar.move ? "grab" : "pointer") : "ew-resize";
    this.element.style.cursor = hit ? overBar : offsetX < GUTTER ? "" : offsetY < RULER ? "col-resize" : "crosshair";
  }

  /** @param {WheelEvent} event */
  #wheel(event) {
    event.preventDefault();
    const length = this.view.end - this.view.start;
    const sideways = event.shiftKey
      ? event.deltaX || event.deltaY
      : Math.abs(event.deltaX) > Math.abs(event.deltaY)
        ? event.deltaX
        : 0;
    if (sideways) this.#show(this.view.start + (sideways / this.element.clientWidth) * length, length);
    else this.zoom(2 ** (-clamp(event.deltaY, -150, 150) / 250), this.#timeAt(event.offsetX));
  }

  #redraw() {
    if (this.#isDue) return;
    this.#isDue = true;
    requestAnimationFrame(() => {
      this.#isDue = false;
      const { element } = this;
      const [width, height] = [element.clientWidth, element.clientHeight];
      const pixels = { width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio) };
      if (element.width !== pixels.width || element.height !== pixels.height) Object.assign(element, pixels);
      const context = element.getContext("2d");
      if (!context || width <= GUTTER) return;
      context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
      const { start, end } = this.view;
      const x = (/** @type {number} */ seconds) => GUTTER + ((seconds - start) / (end - start)) * (width - GUTTER);
      new Painter(context, { width, height, seconds: this.#seconds, view: this.view, x }).draw(
        this.#lanes,
        this.range ?? this.offered,
        this.player.seconds,
      );
    });
  }
}
