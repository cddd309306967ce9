// Holds the labels. An edit shows at once, and counts as saved only when the server has it on disk.

import { Refusal, post } from "./api.js";

export const UNREVIEWED = "unreviewed";
const IDLE_MS = 1000;
const BUSY_MS = 200;
const NOTICE_MS = 4000;
const TIMEOUT_MS = 20000;

/** @typedef {"rows" | "classes" | "status" | "advice"} Topic */

export class Store {
  /** @type {Batch[]} */ unsaved = [];
  /** @type {Batch[]} */ undoable = [];
  /** @type {Batch[]} */ redoable = [];
  /** @type {"up" | "gone" | "replaced"} */ connection = "up";
  /** @type {{text: string, isError: boolean} | null} */ message = null;
  /** @type {Row[][]} What the server has. */ #saved = [];
  /** @type {Map<number, Row[]>} */ #pending = new Map();
  #events = new EventTarget();
  #wake = () => {};

  /** @param {Session} session */
  constructor(session) {
    this.session = session;
    this.items = session.items;
    this.state = session.state;
    this.#take(session.state);
  }

  /** @param {Topic} topic @param {() => unknown} listener */
  on(topic, listener) {
    this.#events.addEventListener(topic, listener);
  }

  /** @param {Topic} topic */
  #emit(topic) {
    this.#events.dispatchEvent(new Event(topic));
  }

  /** @param {number} item */
  rows(item) {
    return this.#pending.get(item) ?? this.#saved[item];
  }

  /** @param {number} item */
  isUnsaved(item) {
    return this.#pending.has(item);
  }

  /** @param {string} label */
  colour(label) {
    const place = this.state.classes.indexOf(label);
    return place < 0 ? "#9aa3b2" : this.session.colours[place % this.session.colours.length];
  }

  /** An error or a lasting notice stays until it is dismissed.
   * @param {string | null} text @param {boolean} [isError] @param {boolean} [lasts] */
  tell(text, isError = true, lasts = isError) {
    const message = (this.message = text ? { text, isError } : null);
    if (message && !lasts) setTimeout(() => this.message === message && this.tell(null), NOTICE_MS);
    this.#emit("status");
  }

  /** Replaces the rows of some items, as one step to undo. Returns whether edits are taken now.
   * @param {string} title @param {[item: number, rows: Row[]][]} changes */
  edit(title, changes) {
    const edits = changes
      .map(([item, after]) => ({ item, before: this.rows(item), after }))
      .filter(({ before, after }) => JSON.stringify(before) !== JSON.stringify(after));
    if (!this.#takesEdits()) return false;
    if (edits.length) {
      this.redoable = [];
      this.#send({ title, edits }, this.undoable);
    }
    return true;
  }

  /** After a class has got another name, the earlier edits no longer fit the rows. */
  forgetHistory() {
    this.undoable = [];
    this.redoable = [];
  }

  /** Returns the present name of a class that a model predicts. @param {string} label */
  presentName(label) {
    const { classes, renamed } = this.state;
    return !classes.includes(label) && Object.hasOwn(renamed, label) ? renamed[label] : label;
  }

  /** Lets an edit be undone that the server has made by itself. @param {Batch} batch */
  remember(batch) {
    this.redoable = [];
    this.undoable.push(batch);
  }

  /** Undoes the last batch of `from`, and returns what that changes. @param {"undoable" | "redoable"} from */
  reverse(from) {
    const batch = this.#takesEdits() ? this[from].pop() : undefined;
    if (!batch) return undefined;
    const edits = batch.edits.map(({ item, before, after }) => ({ item, before: after, after: before }));
    this.#send({ title: batch.title, edits }, from === "undoable" ? this.redoable : this.undoable);
    const where = edits.length === 1 ? ` in ${this.items[edits[0].item].name}` : "";
    this.tell(`${from === "undoable" ? "Undone" : "Redone"}${where}: ${batch.title}.`, false);
    return batch;
  }

  #takesEdits() {
    return this.connection === "up" && !this.state.fault;
  }

  /** @param {Batch} batch @param {Batch[]} history */
  #send(batch, history) {
    history.push(batch);
    this.unsaved.push(batch);
    this.#showPending();
    this.#emit("status");
    this.#wake();
  }

  #showPending() {
    this.#pending = new Map(this.unsaved.flatMap(({ edits }) => edits.map(({ item, after }) => [item, after])));
    this.#emit("rows");
  }

  /** Resolves once all edits so far are saved or refused, and the page has the server's latest state. */
  async settled() {
    for (let answers = 0; answers < 2 || this.unsaved.length; answers++) {
      const answered = new Promise((done) => this.#events.addEventListener("answer", done, { once: true }));
      this.#wake();
      await answered;
      if (this.connection !== "up") throw new Error("The server does not answer.");
    }
  }

  /** Saves and polls by turns. With one request at a time, no old answer can overtake an edit. */
  async run() {
    for (;;) {
      let woken = false;
      this.#wake = () => void (woken = true);
      await this.#exchange();
      this.#emit("status");
      this.#events.dispatchEvent(new Event("answer"));
      if (this.connection === "up" && (woken || this.unsaved.length)) continue;
      await new Promise((resume) => {
        this.#wake = () => resume(null);
        setTimeout(resume, this.state.assistant.jobs.length ? BUSY_MS : IDLE_MS);
      });
    }
  }

  async #exchange() {
    const batch = this.unsaved.at(0);
    let state;
    try {
      state = await post(
        "sync",
        { revision: this.state.revision, edits: batch?.edits },
        AbortSignal.timeout(TIMEOUT_MS),
      );
    } catch (error) {
      return this.#fail(error, batch);
    }
    this.connection = "up";
    if (batch) this.unsaved.shift();
    this.#take(state, Boolean(batch));
  }

  /** @param {unknown} error @param {Batch | undefined} batch */
  #fail(error, batch) {
    if (!(error instanceof Refusal) || error.status === 403) {
      this.connection = error instanceof Refusal ? "replaced" : "gone";
      return;
    }
    this.connection = "up";
    this.tell(batch ? `Not saved: ${batch.title}. ${error.message}` : error.message);
    if (!batch) return;
    this.unsaved.shift();
    this.undoable = this.undoable.filter((one) => one !== batch);
    this.redoable = this.redoable.filter((one) => one !== batch);
    this.#showPending();
  }

  /** @param {State} state */
  #take(state, savedSome = false) {
    const before = this.state;
    this.state = state;
    const changed = Object.entries(state.rows);
    for (const [item, rows] of changed) this.#saved[Number(item)] = rows;
    if (JSON.stringify(state.classes) !== JSON.stringify(before.classes)) this.#emit("classes");
    if (changed.length || savedSome) this.#showPending();
    if (state.assistant.version !== before.assistant.version) this.#emit("advice");
    if (state.notice) this.tell(state.notice, false, true);
  }
}
