// Plays the clip at the cursor in full, with all that is known of it.

import { button, h, panel, refiller } from "../dom.js";
import { Player } from "../player/player.js";
import { chips } from "./captions.js";

const SETTLE_MS = 150;
/** @type {Record<string, string>} */
const ORIGINS = { given: "came with the data", person: "was set here", accepted: "is an accepted prediction" };

/** @param {import("./clips.js").Clips} clips @param {{accept: () => void, similar: () => void}} actions */
export function inspector(clips, actions) {
  const player = new Player({ loops: true });
  const facts = h("div", { class: "stack" });
  const refill = refiller(facts);
  const element = panel("Clip", player.element, facts);
  /** @type {number | undefined} */ let shown;
  let timer = 0;
  let plays = !matchMedia("(prefers-reduced-motion: reduce)").matches;
  player.isMuted = true;

  /** @param {number | undefined} item */
  function show(item) {
    element.hidden = item === undefined;
    if (item !== shown) {
      shown = item;
      player.close();
      clearTimeout(timer);
      if (item !== undefined) timer = setTimeout(() => open(item), SETTLE_MS);
    }
    if (item === undefined) return;
    const [row] = clips.store.rows(item);
    refill([item, row, clips.prediction(item), clips.findings(item), clips.store.state.classes], () => [
      h("strong", { class: "wraps" }, clips.store.items[item].name),
      h(
        "div",
        { class: "chips" },
        ...chips(clips, item),
        row.origin in ORIGINS && h("span", { class: "note" }, ORIGINS[row.origin]),
      ),
      h(
        "dl",
        { class: "cells" },
        ...Object.entries(row.cells).flatMap(([name, cell]) => [h("dt", {}, name), h("dd", {}, cell)]),
      ),
      ...clips.findings(item).map(({ code, text }) => h("p", { class: "caution" }, `${code}: ${text}`)),
      h(
        "div",
        { class: "row" },
        clips.prediction(item) && button("Accept", actions.accept, "A"),
        button("More like this", actions.similar, "M"),
      ),
    ]);
  }

  /** @param {number} item */
  async function open(item) {
    if (!(await player.open(item))) return;
    if (item !== shown) player.close();
    else if (plays) player.play();
  }

  function togglePlay() {
    plays = !player.isPlaying;
    if (plays) player.play();
    else player.pause();
  }

  function enlarge() {
    player.element.classList.toggle("large");
    player.refresh();
  }

  player.element.addEventListener("click", enlarge);
  /** @type {Shortcut[]} */
  const shortcuts = [
    { keys: ["p"], title: "Play or pause the clip", run: togglePlay },
    { keys: ["v"], title: "View the clip large, or small again", hint: "view large", run: enlarge },
    { keys: ["s"], title: "Sound on or off", run: () => (player.isMuted = !player.isMuted) },
  ];
  return { element, show, shortcuts };
}
