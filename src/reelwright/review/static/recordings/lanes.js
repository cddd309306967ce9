// Gives the timeline a recording's lanes: the labels, the model's events, and its confidence.

import { percent } from "../format.js";

/** @param {import("./editor.js").Editor} editor @returns {Lane[]} */
export function recordingLanes(editor) {
  const { store, intervals, answers, player, event: selected } = editor;
  /** @type {Bar[]} */
  const labels = intervals.events.map((event) => ({
    ...intervals.span(event),
    text: intervals.isLearnt(event) ? event.labels[0] : `${event.labels[0]}, not learnt until reviewed`,
    colour: store.colour(event.labels[0]),
    look: intervals.isLearnt(event) ? "solid" : "outline",
    selected: event === selected,
    pick: () => editor.select({ event }),
    move: (to) => editor.move(event, to),
  }));
  for (const [name, begun] of editor.running) {
    const span = { start: Math.min(begun, player.seconds), end: Math.max(begun, player.timeOf(player.frame + 1)) };
    labels.push({ ...span, text: `${name}…`, colour: store.colour(name), look: "outline" });
  }
  const open = new Set(editor.openProposals);
  /** @type {Bar[]} */
  const proposals = editor.proposals.map((proposal) => ({
    start: proposal.start,
    end: proposal.end,
    text: open.has(proposal) ? `${proposal.label}? ${percent(proposal.confidence)}` : proposal.label,
    colour: store.colour(proposal.label),
    look: open.has(proposal) ? "outline" : "faint",
    selected: proposal === editor.proposal,
    pick: open.has(proposal) ? () => editor.select({ proposal }) : undefined,
  }));
  const colours = answers?.classes.map((name) => store.colour(store.presentName(name))) ?? [];
  const curve = answers
    ? {
        step: answers.step,
        percent: answers.percent,
        colour: (/** @type {number} */ step) => colours[answers.likeliest[step]],
      }
    : undefined;
  return [
    { title: "Your labels", bars: labels, hatched: intervals.unreviewed },
    {
      title: "Model",
      bars: proposals,
      empty: answers ? "It found no event here." : "Its events appear here once it has learnt and seen this recording.",
    },
    { title: "Confidence", curve },
  ];
}
