// Offers the stretches that are worth reviewing next, and the labels that are probably wrong.

import { get } from "../api.js";
import { button, h, panel, refiller } from "../dom.js";
import { baseName, clock, count } from "../format.js";
import { isUnreviewed } from "./intervals.js";

const SHOWN = 5;

/** @param {import("../store.js").Store} store @param {(place: Place, pickedBy: string) => unknown} visit */
export function suggestionsPanel(store, visit) {
  const content = h("div", { class: "stack" });
  const refill = refiller(content);
  const element = panel("What to do next", content);
  /** @type {EventAdvice} */ let advice = { random: [], unsure: [], disputes: [], findings: [] };
  /** @type {Set<string>} */ const visited = new Set();
  const isNew = (/** @type {Place} */ place) => !visited.has(JSON.stringify(place));

  /** @param {Place} place */
  function isUnseen({ item, start, end }) {
    const shared = (/** @type {Row} */ row) => Math.max(0, Math.min(end, row.end ?? end) - Math.max(start, row.start));
    return (
      store
        .rows(item)
        .filter(isUnreviewed)
        .reduce((sum, row) => sum + shared(row), 0) >=
      (end - start) / 2
    );
  }

  /** @param {Place | undefined} place @param {string} pickedBy It is empty for a label to check. */
  function go(place, pickedBy) {
    if (!place) return store.tell("The model has nothing more to offer there. It says more after Learn.", false);
    visited.add(JSON.stringify(place));
    visit(place, pickedBy);
    render();
  }

  const random = () => advice.random.filter(isNew).find(isUnseen);
  const unsure = () => advice.unsure.filter(isNew).find(isUnseen);
  const disputes = () => advice.disputes.filter(isNew);

  /** @param {Dispute} dispute */
  function entry(dispute) {
    const claim =
      dispute.given === null ? `${dispute.label} may be missing` : `${dispute.given} may be ${dispute.label}`;
    const where = `${baseName(store.items[dispute.item].name)} at ${clock(dispute.start, 0)}`;
    return h(
      "button",
      { type: "button", class: "entry", onclick: () => go(dispute, "") },
      h("span", { class: "name" }, claim),
      h("span", { class: "name note" }, where),
    );
  }

  function render() {
    const open = disputes();
    element.hidden = !random() && !unsure() && !open.length && !advice.findings.length;
    refill([Boolean(random()), Boolean(unsure()), open, advice.findings], () => [
      // It comes first, as it taught as much as the model's choice did, and gives a fair score.
      random() && button("Review a random stretch", () => go(random(), "random"), "W"),
      unsure() && button("Review the least sure stretch", () => go(unsure(), "model"), "E"),
      open.length > 0 &&
        button(`Check ${count(open.length, "label")} that may be wrong`, () => go(disputes()[0], ""), "D"),
      ...open.slice(0, SHOWN).map(entry),
      ...advice.findings
        .slice(0, SHOWN)
        .map(({ item, text }) => h("p", { class: "caution" }, `${store.items[item].name}: ${text}`)),
    ]);
  }

  async function fetchAdvice() {
    advice = { ...advice, ...(await get("advice")) };
    render();
  }

  store.on("rows", render);
  render();
  /** @type {Shortcut[]} */
  const shortcuts = [
    { keys: ["w"], title: "Go to a random stretch that is unreviewed", run: () => go(random(), "random") },
    { keys: ["e"], title: "Go to where the model is least sure", run: () => go(unsure(), "model") },
    { keys: ["d"], title: "Go to the next label that is probably wrong", run: () => go(disputes()[0], "") },
  ];
  return { element, shortcuts, fetchAdvice };
}
