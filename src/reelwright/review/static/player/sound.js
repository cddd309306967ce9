// Plays a video's sound in pieces, and keeps it on the player's clock.

import { getBytes } from "../api.js";

const PIECE_SECONDS = 4;
const MOST_DRIFT_SECONDS = 0.12;

export class Sound {
  /** @type {AudioContext | undefined} */ #context;
  /** @type {Map<number, AudioBufferSourceNode | null>} null stands for a piece that is on its way. */ #pieces =
    new Map();
  /** The audio clock's time at the video's start. */ #origin = 0;

  /** @param {number} item @param {number} seconds Where the picture is now. */
  follow(item, seconds) {
    const context = (this.#context ??= new AudioContext());
    if (Math.abs(context.currentTime - this.#origin - seconds) > MOST_DRIFT_SECONDS) {
      this.stop();
      this.#origin = context.currentTime - seconds;
    }
    if (context.state !== "running") return void context.resume();
    const now = Math.floor(seconds / PIECE_SECONDS);
    for (const piece of [now, now + 1]) if (!this.#pieces.has(piece)) this.#play(context, item, piece);
    this.#pieces.delete(now - 2);
  }

  /** @param {AudioContext} context @param {number} item @param {number} piece */
  async #play(context, item, piece) {
    const pieces = this.#pieces.set(piece, null);
    const start = piece * PIECE_SECONDS;
    // The pictures report a fault of the file or the server.
    const bytes = await getBytes(`videos/${item}/sound?start=${start}&seconds=${PIECE_SECONDS}`).catch(() => null);
    if (!bytes?.byteLength || pieces !== this.#pieces) return;
    const values = new Float32Array(bytes);
    const buffer = context.createBuffer(1, values.length - 1, values[0]);
    buffer.copyToChannel(values.subarray(1), 0);
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(context.destination);
    const due = this.#origin + start;
    source.start(Math.max(due, context.currentTime), Math.max(0, context.currentTime - due));
    pieces.set(piece, source);
  }

  stop() {
    for (const source of this.#pieces.values()) source?.stop();
    this.#pieces = new Map();
  }
}
