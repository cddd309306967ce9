// Holds what is selected in the open recording, and turns the user's commands into edits.

import { Intervals, rounded } from "./intervals.js";

export class Editor {
  /** @type {Answers | null} */ answers = null;
  /** @type {Proposal | null} */ proposal = null;
  /** @type {Map<string, number>} The events that were begun and not yet ended, with their starts. */ running =
    new Map();
  /** @type {(Place & {pickedBy: string}) | null} The stretch that was offered last. */ suggested = null;
  /** @type {Map<string, Proposal>} */ #proposals = new Map();
  /** Rows are new objects after every save, so the selected one is known by its content. */ #selected = "";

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

  get intervals() {
    const { item, info } = this.player;
    const rows = info ? this.store.rows(item) : [];
    const shared = info ? this.store.items[item].shared : [];
    const cells = shared.flatMap((name) =>
      rows.flatMap((row) => (name in row.cells ? [[name, row.cells[name]]] : [])).slice(0, 1),
    );
    return new Intervals(rows, info?.seconds ?? 0, Object.fromEntries(cells));
  }

  get event() {
    return this.#selected ? (this.intervals.events.find((row) => identity(row) === this.#selected) ?? null) : null;
  }

  /** The model's events, or those that came with the data while it has none. Equal ones stay the same object. */
  get proposals() {
    return (this.answers?.events ?? this.intervals.imported).map((found) => {
      const proposal = { ...found, label: this.store.presentName(found.label) };
      const key = JSON.stringify(proposal);
      if (!this.#proposals.has(key)) this.#proposals.set(key, proposal);
      return this.#proposals.get(key) ?? proposal;
    });
  }

  get openProposals() {
    const { intervals } = this;
    return this.proposals.filter((one) => intervals.isOpen(one));
  }

  /** The offered stretch, while its recording is open. */
  get stretch() {
    return this.suggested?.item === this.player.item ? this.suggested : null;
  }

  /** A key acts on what is selected only while that is in the picture. @param {Span} span */
  #isInView({ start, end }) {
    const { player } = this;
    const margin = start === end ? 1 : 0;
    return player.frameAt(start - margin) <= player.frame && player.seconds <= end + margin;
  }

  /** @param {{event?: Row, proposal?: Proposal}} [what] */
  select({ event, proposal } = {}) {
    this.#selected = event ? identity(event) : "";
    this.proposal = proposal ?? null;
    if (event || proposal) this.timeline.range = null;
    this.onChange();
  }

  cancel() {
    this.running.clear();
    this.suggested = null;
    this.timeline.select(null);
  }

  /** @param {string} title @param {Intervals} after @param {Row} [selected] */
  #commit(title, after, selected) {
    if (!this.player.info || !this.store.edit(title, [[this.player.item, after.rows]])) return false;
    this.timeline.range = null;
    this.select({ event: selected });
    return true;
  }

  /** @param {Span} span @param {string} name */
  #mark(span, name) {
    const { intervals, suggested } = this;
    const wasSuggested =
      suggested?.item === this.player.item && span.start < suggested.end && span.end >= suggested.start;
    return this.#commit(
      `Mark ${name}`,
      intervals.replace(null, intervals.newRow(span, name, "person", wasSuggested ? suggested.pickedBy : "person")),
    );
  }

  /** Gives a class to what is selected. With nothing selected, it begins an event at this frame, or ends it. @param {string} name */
  label(name) {
    const { event, player, running } = this;
    const begun = running.get(name);
    if (begun !== undefined) {
      const span = {
        start: Math.min(begun, player.seconds),
        end: player.timeOf(player.frameAt(Math.max(begun, player.seconds)) + 1),
      };
      if (this.#mark(span, name)) running.delete(name);
    } else if (this.timeline.range) this.#mark(this.timeline.range, name);
    else if (this.proposal && this.#isInView(this.proposal)) this.accept(name);
    else if (event && this.#isInView(this.intervals.span(event)))
      this.#change(`Relabel as ${name}`, event, { labels: [name] });
    else if (player.info) {
      running.set(name, player.seconds);
      this.select();
    }
    this.onChange();
  }

  /** @param {string} name */
  markPoint(name) {
    this.#mark({ start: this.player.seconds, end: this.player.seconds }, name);
  }

  /** @param {string} title @param {Row} event @param {Partial<Row>} changes */
  #change(title, event, changes) {
    const row = { ...event, ...changes, origin: "person" };
    this.#commit(title, this.intervals.replace(event, row), row);
  }

  /** @param {Row} event @param {Span} to */
  move(event, { start, end }) {
    const present = this.intervals.events.find((row) => identity(row) === identity(event));
    if (present) this.#change(`Move ${event.labels[0]}`, present, { start: rounded(start), end: rounded(end) });
    this.onChange();
  }

  /** Puts an edge of the selected event at this frame. @param {"start" | "end"} edge */
  setEdge(edge) {
    const { event, player } = this;
    if (!event) return;
    const span = this.intervals.span(event);
    const to = { ...span, [edge]: player.timeOf(player.frame + Number(edge === "end")) };
    if (span.start === span.end) this.move(event, { start: player.seconds, end: player.seconds });
    else if (to.start < to.end) this.move(event, to);
  }

  /** Cuts the selected event, or else the one at the playhead, before this frame. */
  split() {
    const { intervals } = this;
    const at = this.player.seconds;
    const holds = (/** @type {Row | null} */ row) => row && row.start < at && at < intervals.span(row).end;
    const event = [this.event, ...intervals.events].find(holds);
    if (!event) return this.store.tell("Move the playhead into an event to split it.", false);
    const second = { ...event, start: at };
    this.#commit(`Split ${event.labels[0]}`, intervals.replace(event, { ...event, end: at }, second), second);
  }

  remove() {
    const { event } = this;
    if (event) this.#commit(`Delete ${event.labels[0]}`, this.intervals.replace(event));
  }

  /** @param {boolean} isReviewed */
  setReviewed(isReviewed) {
    const { intervals, stretch } = this;
    const range = this.timeline.range ?? stretch;
    if (!range)
      return this.store.tell(
        "Select some time first: drag on the timeline, press I and O, or Ctrl+A for all of it.",
        false,
      );
    const reviewed =
      range === stretch && stretch.pickedBy === "model" ? intervals.reviewPicked(range) : intervals.review(range);
    if (range === stretch) this.suggested = null;
    this.#commit(
      isReviewed ? "Mark as reviewed" : "Mark as unreviewed",
      isReviewed ? reviewed : intervals.unreview(range),
    );
  }

  /** @param {string} [name] Another class than the model's. */
  accept(name) {
    this.#answer((proposal, intervals) => {
      const label = name ?? proposal.label;
      const row = intervals.newRow(proposal, label, label === proposal.label ? "accepted" : "person", "model");
      return this.#commit(`Accept ${label}`, intervals.replace(null, row));
    });
  }

  reject() {
    this.#answer((proposal, intervals) => this.#commit(`Reject ${proposal.label}`, intervals.reject(proposal)));
  }

  /** With no proposal in the picture it only goes to one, since nobody should answer for what they have not seen.
   * @param {(proposal: Proposal, intervals: Intervals) => boolean} edit */
  #answer(edit) {
    const { proposal } = this;
    if (!proposal) return this.stepProposal(1);
    if (!this.#isInView(proposal)) return this.watch(proposal);
    if (edit(proposal, this.intervals))
      this.#visitProposal(this.openProposals.find(({ start }) => start >= proposal.start));
  }

  /** @param {1 | -1} direction */
  stepProposal(direction) {
    const found = neighbour(this.openProposals, this.proposal, this.player.seconds, direction);
    if (found) this.#visitProposal(found);
    else
      this.store.tell(
        this.proposals.length
          ? "No open proposal lies that way in this recording."
          : "There are no proposals yet. Press Learn first.",
        false,
      );
  }

  /** @param {Proposal | undefined} proposal */
  #visitProposal(proposal) {
    this.select({ proposal });
    if (proposal) this.watch(proposal);
  }

  /** @param {1 | -1} direction */
  stepEvent(direction) {
    const event = neighbour(this.intervals.events, this.event, this.player.seconds, direction);
    if (!event) return;
    this.select({ event });
    this.timeline.reveal(this.intervals.span(event));
    this.player.seek(this.player.frameAt(event.start));
  }

  /** Plays a span, or else what is selected. @param {Span | null} [span] */
  watch(
    span = this.timeline.range ?? this.proposal ?? (this.event && this.intervals.span(this.event)) ?? this.stretch,
  ) {
    if (!span) return;
    this.timeline.reveal(span);
    this.player.play(span.start < span.end ? span : { start: Math.max(0, span.start - 1), end: span.end + 1 });
  }
}

/** @param {Row} row */
function identity({ start, end, labels }) {
  return JSON.stringify([start, end, labels]);
}

/**
 * @template {{start: number, end: number | null}} T
 * @param {T[]} sorted @param {T | null} current @param {number} seconds @param {1 | -1} direction
 * @returns {T | undefined}
 */
function neighbour(sorted, current, seconds, direction) {
  const place = current ? sorted.indexOf(current) : -1;
  if (place >= 0) return sorted[place + direction];
  return direction > 0
    ? sorted.find(({ start, end }) => start >= seconds || (end ?? Infinity) > seconds)
    : sorted.findLast(({ start }) => start < seconds);
}
