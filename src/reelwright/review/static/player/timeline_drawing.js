// Lays a timeline's lanes out, and draws them.

import { clock } from "../format.js";

export const GUTTER = 92;
export const OVERVIEW = 14;
export const RULER = OVERVIEW + 22;
const BAR = 24;
const PADDING = 4;
const CURVE = 44;
const MOST_LEVELS = 4;
const TICKS = [
  0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400,
];

/** @typedef {{lane: Lane, top: number, height: number, bars: {bar: Bar, top: number}[]}} Placed */
/** @typedef {{width: number, height: number, seconds: number, view: Span, x: (seconds: number) => number}} Scale */

/** Bars that overlap get a level each. @param {Lane[]} lanes @returns {Placed[]} */
export function layOut(lanes) {
  let top = RULER;
  return lanes.map((lane) => {
    /** @type {number[]} */ const ends = [];
    const bars = [...(lane.bars ?? [])]
      .sort((a, b) => a.start - b.start)
      .map((bar) => {
        const free = ends.findIndex((end) => end <= bar.start + 1e-3);
        const level = free < 0 ? Math.min(ends.length, MOST_LEVELS - 1) : free;
        ends[level] = Math.max(ends[level] ?? 0, bar.end);
        return { bar, top: top + PADDING + level * BAR };
      });
    const height = lane.curve ? CURVE : Math.max(1, ends.length) * BAR + 2 * PADDING - 2;
    top += height;
    return { lane, top: top - height, height, bars };
  });
}

/** @param {{top: number}} placed @param {number} y */
export function isOnLevel({ top }, y) {
  return y >= top && y < top + BAR;
}

export class Painter {
  /** @param {CanvasRenderingContext2D} context @param {Scale} scale */
  constructor(context, scale) {
    this.context = context;
    this.scale = scale;
    const style = getComputedStyle(context.canvas);
    this.ink = (/** @type {string} */ name) => style.getPropertyValue(`--${name}`);
    context.font = `12px ${style.fontFamily}`;
    context.textBaseline = "middle";
  }

  /** @param {Placed[]} lanes @param {Span | null} range @param {number} playhead */
  draw(lanes, range, playhead) {
    const { context, scale } = this;
    context.clearRect(0, 0, scale.width, scale.height);
    for (const { lane, top, height } of lanes) {
      this.#fill(this.ink("line"), 0, top, scale.width, 1);
      this.#text(lane.title, 10, top + Math.min(height / 2, 16), this.ink("muted"));
    }
    this.#overview(lanes, playhead);
    context.save();
    context.beginPath();
    context.rect(GUTTER, OVERVIEW, scale.width - GUTTER, scale.height);
    context.clip();
    this.#ruler();
    for (const placed of lanes) this.#lane(placed);
    if (range) {
      const [left, right] = [scale.x(range.start), scale.x(range.end)];
      this.#fill(this.ink("range"), left, OVERVIEW, right - left, scale.height);
      for (const x of [left, right]) this.#fill(this.ink("accent"), x - 0.5, OVERVIEW, 1, scale.height);
    }
    this.#fill(this.ink("text"), scale.x(playhead) - 1, OVERVIEW, 2, scale.height);
    context.restore();
  }

  /** @param {string} colour @param {number} x @param {number} y @param {number} width @param {number} height */
  #fill(colour, x, y, width, height) {
    this.context.fillStyle = colour;
    this.context.fillRect(x, y, width, height);
  }

  /** @param {string} text @param {number} x @param {number} y @param {string} colour */
  #text(text, x, y, colour) {
    this.context.fillStyle = colour;
    this.context.fillText(text, x, y);
  }

  /** Draws the whole video in small, with the part that is in view. @param {Placed[]} lanes @param {number} playhead */
  #overview([first], playhead) {
    const { width, seconds, view } = this.scale;
    const x = (/** @type {number} */ time) => GUTTER + (time / seconds) * (width - GUTTER);
    const band = (/** @type {string} */ colour, /** @type {Span} */ span, top = 3) =>
      this.#fill(colour, x(span.start), top, Math.max(1, x(span.end) - x(span.start)), OVERVIEW - 2 * top);
    band(this.ink("sunken"), { start: 0, end: seconds });
    for (const span of first?.lane.hatched ?? []) band(this.ink("hatch"), span);
    for (const { bar } of first?.bars ?? []) band(bar.colour, bar);
    band(this.ink("text"), { start: playhead, end: playhead }, 1);
    this.context.strokeStyle = this.ink("accent");
    this.context.lineWidth = 1.5;
    this.context.strokeRect(x(view.start) + 1, 1, Math.max(2, x(view.end) - x(view.start) - 2), OVERVIEW - 2);
  }

  #ruler() {
    const { view, x } = this.scale;
    const tick = TICKS.find((one) => x(one) - x(0) >= 76) ?? this.scale.seconds / 8;
    for (let number = Math.floor(view.start / tick); number * tick < view.end; number++) {
      this.#fill(this.ink("hatch"), x(number * tick), RULER - 14, 1, 14);
      this.#text(
        clock(number * tick, tick < 0.1 ? 2 : tick < 1 ? 1 : 0),
        x(number * tick) + 4,
        RULER - 10,
        this.ink("muted"),
      );
    }
  }

  /** @param {Placed} placed */
  #lane({ lane, top, height, bars }) {
    const { view } = this.scale;
    const isInView = (/** @type {Span} */ span) => span.end >= view.start && span.start <= view.end;
    for (const span of lane.hatched?.filter(isInView) ?? []) this.#hatch(span, top + 1, height - 1);
    for (const one of bars) if (isInView(one.bar)) this.#bar(one.bar, one.top);
    if (lane.curve) this.#curve(lane.curve, top + height - 2, height - 6);
    if (lane.empty && !bars.length && !lane.curve)
      this.#text(lane.empty, GUTTER + 8, top + height / 2, this.ink("muted"));
  }

  /** @param {Span} span */
  #edges({ start, end }) {
    const { x, width } = this.scale;
    return [Math.max(GUTTER - 8, x(start)), Math.min(width + 8, x(end))];
  }

  /** @param {Span} span @param {number} top @param {number} height */
  #hatch(span, top, height) {
    const { context } = this;
    const [left, right] = this.#edges(span);
    context.save();
    context.beginPath();
    context.rect(left, top, right - left, height);
    context.clip();
    this.#fill(this.ink("sunken"), left, top, right - left, height);
    context.beginPath();
    for (let x = left - height - (left % 8); x < right; x += 8) {
      context.moveTo(x, top + height);
      context.lineTo(x + height, top);
    }
    Object.assign(context, { strokeStyle: this.ink("hatch"), lineWidth: 1 });
    context.stroke();
    context.restore();
  }

  /** @param {Bar} bar @param {number} top */
  #bar(bar, top) {
    const { context } = this;
    const [left, right] = this.#edges(bar);
    const height = BAR - 3;
    context.save();
    context.beginPath();
    if (bar.start === bar.end) {
      for (const [dx, dy] of [
        [0, 0],
        [6, 0.5],
        [0, 1],
        [-6, 0.5],
      ])
        context.lineTo(left + dx, top + dy * height);
      context.closePath();
    } else {
      context.roundRect(left, top, Math.max(2, right - left - 1), height, 3);
    }
    Object.assign(context, { fillStyle: bar.colour, globalAlpha: { solid: 1, outline: 0.3, faint: 0.16 }[bar.look] });
    context.fill();
    context.globalAlpha = 1;
    if (bar.selected || bar.look === "outline") {
      context.setLineDash(bar.selected ? [] : [4, 2]);
      Object.assign(context, {
        strokeStyle: bar.selected ? this.ink("text") : bar.colour,
        lineWidth: bar.selected ? 2.5 : 1.5,
      });
      context.stroke();
    }
    if (right - left > 24) {
      context.clip();
      const colour = { solid: "#0b0e14", outline: this.ink("text"), faint: this.ink("muted") }[bar.look];
      this.#text(bar.text, Math.max(left, GUTTER) + 5, top + height / 2 + 1, colour);
    }
    context.restore();
  }

  /** A pixel that holds several steps shows the highest. @param {NonNullable<Lane["curve"]>} curve @param {number} floor @param {number} height */
  #curve({ step, percent, colour }, floor, height) {
    const { view, width } = this.scale;
    const perPixel = (view.end - view.start) / (width - GUTTER) / step;
    for (let x = 0; x < width - GUTTER; x++) {
      let best = Math.floor(view.start / step + x * perPixel);
      const stop = Math.min(percent.length, best + perPixel);
      for (let other = best + 1; other < stop; other++) if (percent[other] > percent[best]) best = other;
      if (best < percent.length) this.#fill(colour(best), GUTTER + x, floor, 1, (-height * percent[best]) / 100);
    }
  }
}
