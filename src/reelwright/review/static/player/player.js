// Plays a video frame by frame on a canvas. The browser decodes no video, so every frame and time is reelwright's own.

import { explain, get, getBytes } from "../api.js";
import { h } from "../dom.js";
import { clamp } from "../format.js";
import { Frames } from "./frames.js";
import { Sound } from "./sound.js";

const BLOCK = 12;
const MOST_SHOWN_FPS = 32;
const BLOCKS_AHEAD = 3;
const SIDES = [240, 360, 480, 720, 1080];

export class Player extends EventTarget {
  item = -1;
  /** @type {VideoInfo | null} It is null while a video opens, and if it cannot. */ info = null;
  times = new Float64Array(1);
  frame = 0;
  rate = 1;
  isPlaying = false;
  isMuted = false;
  canvas = h("canvas", { role: "img", "aria-label": "The video" });
  /** It has the picture's shape, so that what is laid over it fits. */
  picture = h("div", { class: "picture" }, this.canvas);
  #status = h("p", { class: "screen-status", role: "status" });
  element = h("div", { class: "screen" }, this.picture, this.#status);
  /** @type {Frames | null} */ #frames = null;
  /** @type {Blob | undefined} */ #drawn;
  #sound = new Sound();
  #seconds = 0;
  #stopAt = Infinity;
  #lastTick = 0;
  #goesBack = false;
  #hasFailed = false;
  #ticket = 0;

  /** @param {{loops?: boolean, masks?: boolean}} options */
  constructor(options = {}) {
    super();
    this.options = options;
  }

  /** Resolves to whether the video is open now. @param {number} item */
  async open(item) {
    const ticket = ++this.#ticket;
    this.close();
    this.item = item;
    this.#say("Opening…", "busy");
    try {
      const info = await get(`videos/${item}`);
      const times = new Float64Array(await getBytes(`videos/${item}/timestamps`));
      if (ticket !== this.#ticket) return false;
      this.info = info;
      this.times = times;
      this.refresh();
      this.#changed();
    } catch (error) {
      if (ticket === this.#ticket) this.#say(explain(error), "failed");
    }
    return ticket === this.#ticket && Boolean(this.info);
  }

  close() {
    this.#frames?.close();
    this.#frames = this.info = null;
    this.frame = 0;
    this.picture.hidden = true;
    delete this.canvas.dataset.frame;
    this.pause();
  }

  /** Fetches the pictures anew, as after their masks have changed. */
  refresh() {
    if (!this.info) return;
    const [width, height] = this.info.size;
    const scale = Math.min(this.element.clientWidth / width, this.element.clientHeight / height) * devicePixelRatio;
    const side = SIDES.find((one) => one >= scale * Math.min(width, height)) ?? SIDES[SIDES.length - 1];
    this.#frames?.close();
    this.#frames = new Frames(this.item, `side=${side}&masks=${Boolean(this.options.masks)}`);
    this.#hasFailed = false;
    this.#update();
  }

  get seconds() {
    return this.times[this.frame];
  }

  /** Returns when a frame begins. The one after the last begins at the video's end. @param {number} frame */
  timeOf(frame) {
    return frame < this.times.length ? this.times[Math.max(0, frame)] : (this.info?.seconds ?? 0);
  }

  /** Returns the frame that is in view at a time. @param {number} seconds */
  frameAt(seconds) {
    let low = 0;
    for (let high = this.times.length - 1; low < high; ) {
      const middle = Math.ceil((low + high) / 2);
      if (this.times[middle] <= seconds + 1e-6) low = middle;
      else high = middle - 1;
    }
    return low;
  }

  /** Returns the nearest edge between two frames, as the later frame's number. @param {number} seconds */
  edgeNear(seconds) {
    const frame = this.frameAt(seconds);
    return seconds - this.timeOf(frame) > this.timeOf(frame + 1) - seconds ? frame + 1 : frame;
  }

  /** @param {number} frame */
  seek(frame) {
    if (!this.info) return;
    this.#goesBack = frame < this.frame && frame > this.frame - BLOCK;
    this.frame = clamp(frame, 0, this.times.length - 1);
    this.#seconds = this.seconds;
    this.#stopAt = Infinity;
    this.#hasFailed = false;
    this.#update();
    this.#changed();
  }

  /** @param {Span} [span] */
  play(span) {
    if (!this.info) return;
    this.seek(span ? this.frameAt(span.start) : this.frame < this.times.length - 1 ? this.frame : 0);
    this.#stopAt = span?.end ?? Infinity;
    if (this.isPlaying) return;
    this.isPlaying = true;
    this.#lastTick = performance.now();
    const run = (this.#run = () => {
      if (!this.isPlaying || run !== this.#run) return;
      this.#tick();
      requestAnimationFrame(run);
    });
    run();
    this.#changed();
  }

  #run = () => {};

  pause() {
    this.isPlaying = false;
    this.#sound.stop();
    this.#changed();
  }

  /** At high speeds only every few frames are shown. */
  get #step() {
    if (!this.isPlaying || !this.info) return 1;
    return Math.max(1, Math.round((this.rate * this.info.frames) / this.info.seconds / MOST_SHOWN_FPS));
  }

  #tick() {
    if (!this.info || !this.#frames) return;
    const now = performance.now();
    const seconds = this.#seconds + (Math.min(now - this.#lastTick, 100) / 1000) * this.rate;
    this.#lastTick = now;
    const end = Math.min(this.#stopAt, this.info.seconds);
    if (seconds >= end) {
      if (this.options.loops) return this.seek(0);
      this.pause();
      return this.seek(this.frameAt(end - 1e-4));
    }
    const due = this.frameAt(seconds);
    const frame = Math.max(this.frame, due - (due % this.#step));
    // The clock waits for a frame that is late, so that nothing passes unseen.
    if (this.#frames.get(frame)) {
      this.#seconds = seconds;
      if (frame !== this.frame) {
        this.frame = frame;
        this.#changed();
      }
    }
    const isAudible = this.info.sound && this.rate === 1 && !this.isMuted && this.#seconds === seconds;
    if (isAudible) this.#sound.follow(this.item, seconds);
    else this.#sound.stop();
    this.#update();
  }

  #update() {
    const frames = this.#frames;
    if (!frames || this.#hasFailed) return;
    const blob = frames.get(this.frame);
    if (blob) this.#draw(blob, this.frame);
    else this.#say("Decoding…", "busy");
    const wanted = frames.isBusy ? null : this.#missing(frames);
    if (!wanted) return;
    frames.fetch(...wanted).then(
      () => this.#update(),
      (error) => {
        if (frames !== this.#frames) return;
        this.#hasFailed = true;
        this.pause();
        this.#say(explain(error), "failed");
      },
    );
  }

  /** @param {Frames} frames @returns {[first: number, count: number, step: number] | null} */
  #missing(frames) {
    if (!frames.get(this.frame)) {
      // A step back costs a seek, which the frames before it can share.
      const first = this.#goesBack ? Math.max(0, this.frame - BLOCK + 1) : this.frame;
      return [first, this.frame - first + 1, 1];
    }
    const step = this.#step;
    const stop = Math.min(this.times.length, this.frame + step * (this.isPlaying ? BLOCKS_AHEAD * BLOCK : 3));
    for (let frame = this.frame - (this.frame % step) + step; frame < stop; frame += step) {
      if (!frames.get(frame)) return [frame, this.isPlaying ? BLOCK : 4, step];
    }
    return null;
  }

  /** @param {Blob} blob @param {number} frame */
  async #draw(blob, frame) {
    if (blob === this.#drawn) return this.#say("", "");
    this.#drawn = blob;
    const order = ++this.#decodes;
    const ticket = this.#ticket;
    const bitmap = await createImageBitmap(blob);
    if (order > this.#lastDrawn && ticket === this.#ticket && this.info) {
      this.#lastDrawn = order;
      if (this.canvas.width !== bitmap.width || this.canvas.height !== bitmap.height) {
        Object.assign(this.canvas, { width: bitmap.width, height: bitmap.height });
      }
      this.picture.style.setProperty("--shape", String(bitmap.width / bitmap.height));
      this.canvas.getContext("2d")?.drawImage(bitmap, 0, 0);
      this.canvas.dataset.frame = String(frame);
      this.picture.hidden = false;
      if (frame === this.frame) this.#say("", "");
    }
    bitmap.close();
  }

  #decodes = 0;
  #lastDrawn = 0;

  /** @param {string} text @param {string} state */
  #say(text, state) {
    if (this.#status.textContent !== text) this.#status.textContent = text;
    this.element.dataset.state = state;
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }
}
