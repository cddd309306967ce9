// Says in words what is selected on the timeline, and offers what can be done with it.

import { button, h, panel, refiller } from "../dom.js";
import { clock, count, percent } from "../format.js";

/** @param {Span} span */
function times({ start, end }) {
  return h(
    "p",
    { class: "time" },
    start === end ? clock(start) : `${clock(start)} to ${clock(end)} · ${(end - start).toFixed(2)} s`,
  );
}

/** @param {import("./editor.js").Editor} editor */
export function selectionPanel(editor) {
  const content = h("div", { class: "stack", "aria-live": "polite" });
  const refill = refiller(content);
  const { store } = editor;
  const note = (/** @type {string} */ text) => h("p", { class: "note" }, text);
  const chip = (/** @type {string} */ name, text = name, kind = "") =>
    h("div", { class: "chips" }, h("span", { class: `chip ${kind}`, "--colour": store.colour(name) }, text));
  const actions = (/** @type {Node[]} */ ...buttons) => h("div", { class: "row wraps" }, ...buttons);

  /** @param {number} open */
  function describe(open) {
    const { event, proposal, running } = editor;
    const { range } = editor.timeline;
    if (running.size) {
      return [
        ...[...running.keys()].map((name) => chip(name, `${name}…`, "predicted")),
        note("Press its key again on its last frame. Until then it is not saved. Esc drops it."),
      ];
    }
    if (range) {
      const buttons = [
        button("Reviewed", () => editor.setReviewed(true), "R"),
        button("Unreviewed", () => editor.setReviewed(false), "U"),
      ];
      return [
        times(range),
        note("Press a class's key to make this an event. Mark it as reviewed once it has no event left to label."),
        actions(...buttons),
      ];
    }
    if (proposal) {
      const buttons = [
        button("Accept", () => editor.accept(), "A"),
        button("Reject", () => editor.reject(), "X"),
        button("Replay", () => editor.watch(), "Enter"),
      ];
      const text = `${proposal.label}? ${percent(proposal.confidence)}`;
      return [
        chip(proposal.label, text, "predicted"),
        times(proposal),
        actions(...buttons),
        note("A class's key takes it as that class. Rejecting says that nothing happens here."),
      ];
    }
    if (event) {
      const buttons = [
        button("Split", () => editor.split(), "S"),
        button("Delete", () => editor.remove(), "Del"),
        button("Play", () => editor.watch(), "Enter"),
      ];
      const cells = Object.entries({ origin: event.origin, ...event.cells }).flatMap(([name, cell]) => [
        h("dt", {}, name),
        h("dd", {}, cell),
      ]);
      return [
        chip(event.labels[0]),
        times(editor.intervals.span(event)),
        h("dl", { class: "cells" }, ...cells),
        actions(...buttons),
        note("A class's key relabels it. Drag it, or press [ and ], to move its edges."),
      ];
    }
    if (editor.stretch) {
      const buttons = [
        button("Reviewed", () => editor.setReviewed(true), "R"),
        button("Replay", () => editor.watch(), "Enter"),
      ];
      return [
        times(editor.stretch),
        note("Mark every event in this stretch, and then mark it as reviewed."),
        actions(...buttons),
      ];
    }
    return [
      note("Press a class's key where an event begins, and again where it ends. Or drag on the timeline first."),
      open > 0 && button(`Go through ${count(open, "proposal")}`, () => editor.stepProposal(1), "."),
    ];
  }

  function render() {
    const open = editor.openProposals.length;
    refill(
      [
        editor.event,
        editor.proposal,
        editor.timeline.range,
        editor.stretch,
        [...editor.running],
        open,
        store.state.classes,
      ],
      () => describe(open),
    );
  }

  return { element: panel("Selection", content), render };
}
