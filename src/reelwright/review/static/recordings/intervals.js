// Edits a recording's rows. All time is reviewed but that of the rows labelled `unreviewed`, as training reads it.

import { UNREVIEWED } from "../store.js";

const BACKGROUND = "background";
const REJECTED = "rejected: ";
const PREDICTED = "predicted: ";
const TOUCH = 1e-5;
/** A point counts only in reviewed time, so marking one reviews this much to either side. */
const POINT_MARGIN = 0.5;

/** @param {Row} row */
export const isUnreviewed = (row) => row.labels[0] === UNREVIEWED;
/** @param {Row} row */
export const isEvent = (row) => !isUnreviewed(row) && row.labels[0] !== BACKGROUND;

/** @param {Span} a @param {Span} b */
const overlap = (a, b) => Math.min(a.end, b.end) - Math.max(a.start, b.start);

/** @param {Span} span @param {Span[]} cuts @returns {Span[]} */
function without(span, cuts) {
  let pieces = [span];
  for (const cut of cuts.filter((one) => overlap(one, span) > 0)) {
    pieces = pieces
      .flatMap(({ start, end }) => [
        { start, end: Math.min(end, cut.start) },
        { start: Math.max(start, cut.end), end },
      ])
      .filter(({ start, end }) => end - start > TOUCH);
  }
  return pieces;
}

/** Each edit returns new intervals, and leaves these as they are. */
export class Intervals {
  /** @param {Row[]} rows @param {number} seconds @param {Record<string, string>} cells Those that every new row gets. */
  constructor(rows, seconds, cells) {
    this.rows = rows;
    this.seconds = seconds;
    this.cells = cells;
  }

  /** @param {Row} row @returns {Span} */
  span(row) {
    return { start: row.start, end: row.end ?? Math.max(row.start, this.seconds) };
  }

  get events() {
    return this.rows.filter(isEvent).sort((a, b) => a.start - b.start);
  }

  get unreviewed() {
    return this.rows.filter(isUnreviewed).map((row) => this.span(row));
  }

  /** The events that came with the data as a model's output. Their rows are unreviewed. @returns {Proposal[]} */
  get imported() {
    const rows = this.rows.filter((row) => row.origin.startsWith(PREDICTED));
    return rows.map((row) => ({
      ...this.span(row),
      label: row.origin.slice(PREDICTED.length),
      confidence: Number(row.cells.confidence) || 0,
    }));
  }

  /** Training passes over an event that lies wholly in unreviewed time, as one may that was typed into the list. @param {Row} row */
  isLearnt(row) {
    const { start, end } = this.span(row);
    return !this.unreviewed.some((gap) => gap.start <= start && start < gap.end && end <= gap.end);
  }

  /** Reviews a stretch that the model picked, and records that. @param {Span} span */
  reviewPicked(span) {
    return this.replace(null, this.newRow(span, BACKGROUND, "person", "model"));
  }

  get reviewedSeconds() {
    return without({ start: 0, end: this.seconds }, this.unreviewed).reduce(
      (sum, { start, end }) => sum + end - start,
      0,
    );
  }

  /** @param {Span} span @param {string} label @param {string} origin @returns {Row} */
  newRow({ start, end }, label, origin, picked_by = "") {
    return {
      start: rounded(start),
      end: rounded(end),
      labels: [label],
      origin,
      picked_by,
      masks: "",
      cells: this.cells,
    };
  }

  /** A recording with no row would drop out of the list, so it gets one that says that nothing happens. @param {Row[]} rows */
  #with(rows) {
    const nothing = { ...this.newRow({ start: 0, end: 0 }, BACKGROUND, "person"), end: null };
    const kept = rows.filter((row) => JSON.stringify(row) !== JSON.stringify(nothing));
    return new Intervals(kept.length ? kept.sort((a, b) => a.start - b.start) : [nothing], this.seconds, this.cells);
  }

  /** @param {Row} row @param {Span} span */
  #placed(row, { start, end }) {
    return { ...row, start: rounded(start), end: end >= this.seconds - TOUCH ? null : rounded(end) };
  }

  /** Returns the time that marking a span also reviews. @param {Span} span */
  #seen({ start, end }) {
    return start < end
      ? { start, end }
      : { start: Math.max(0, start - POINT_MARGIN), end: Math.min(this.seconds, end + POINT_MARGIN) };
  }

  /** @param {Span} span */
  review(span) {
    const cut = (/** @type {Row} */ row) =>
      isUnreviewed(row) && overlap(this.span(row), span) > 0
        ? without(this.span(row), [span]).map((piece) => this.#placed(row, piece))
        : [row];
    return this.#with(this.rows.flatMap(cut));
  }

  /** The time of events stays reviewed. @param {Span} span */
  unreview(span) {
    let rows = this.rows.filter(
      (row) => !(row.origin.startsWith(REJECTED) && overlap(this.#seen(this.span(row)), span) > 0),
    );
    for (let piece of without(
      span,
      this.events.map((row) => this.#seen(this.span(row))),
    )) {
      const joined = rows.filter((row) => isUnreviewed(row) && !row.origin && overlap(this.span(row), piece) > -TOUCH);
      const spans = [piece, ...joined.map((row) => this.span(row))];
      piece = { start: Math.min(...spans.map(({ start }) => start)), end: Math.max(...spans.map(({ end }) => end)) };
      rows = [
        ...rows.filter((row) => !joined.includes(row)),
        this.#placed(joined[0] ?? this.newRow(piece, UNREVIEWED, ""), piece),
      ];
    }
    return this.#with(rows);
  }

  /**
   * Puts rows in the place of one, or of none. Time that this frees is background only amid reviewed time. Next to
   * unreviewed time it is unreviewed again, so that a slip of the hand never teaches that nothing happened there.
   * @param {Row | null} old @param {Row[]} rows
   */
  replace(old, ...rows) {
    const seen = rows.map((row) => this.#seen(this.span(row)));
    let result = this.#with([...this.rows.filter((row) => row !== old), ...rows]);
    for (const span of seen) result = result.review(span);
    for (const freed of old ? without(this.#seen(this.span(old)), seen) : []) {
      const isAll = freed.start <= 0 && freed.end >= this.seconds;
      if (isAll || result.unreviewed.some((span) => overlap(span, freed) > -TOUCH)) result = result.unreview(freed);
    }
    return result;
  }

  /** @param {Proposal} proposal */
  reject(proposal) {
    return this.replace(null, this.newRow(proposal, BACKGROUND, REJECTED + proposal.label, "model"));
  }

  /** Tells whether a proposal still wants an answer: no label or rejection covers it. @param {Proposal} proposal */
  isOpen(proposal) {
    const own = this.#seen(proposal);
    return !this.rows.some((row) => {
      const other = this.#seen(this.span(row));
      const shared = overlap(own, other);
      if (shared <= 0 || isUnreviewed(row)) return false;
      if (row.labels[0] === proposal.label || row.origin === REJECTED + proposal.label)
        return shared >= 0.5 * (own.end - own.start);
      return isEvent(row) && shared >= 0.7 * (Math.max(own.end, other.end) - Math.min(own.start, other.start));
    });
  }
}

/** The list holds microseconds. @param {number} seconds */
export function rounded(seconds) {
  return Number(seconds.toFixed(6));
}
