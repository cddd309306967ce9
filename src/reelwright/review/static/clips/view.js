// The view for clips: a grid that is labelled by keyboard.

import { post } from "../api.js";
import { button, field, h, panel, refiller } from "../dom.js";
import { count } from "../format.js";
import { byKey, classesPanel } from "../shell/classes.js";
import { learningPanel } from "../shell/learning.js";
import { caption } from "./captions.js";
import { Clips } from "./clips.js";
import { Filters } from "./filters.js";
import { Grid } from "./grid.js";
import { inspector } from "./inspector.js";

const FIRST_STEP = "Label a few clips of each class, and press Learn. The model then proposes labels for the rest.";

/** @param {import("../store.js").Store} store @returns {View} */
export function clipsView(store) {
  const clips = new Clips(store);
  const filters = new Filters(clips, reorder);
  const grid = new Grid((item, cell) => caption(clips, item, cell), render);
  const details = inspector(clips, { accept, similar });
  const classes = classesPanel(store, label);
  const learning = learningPanel(store, FIRST_STEP, () => (mayReorder = true));
  const summary = h("span", { class: "note summary" });
  const stale = button("The model has a new order", reorder, "R", "notice");
  const nothing = h("p", { class: "empty" });
  const offers = h("div", { class: "stack" });
  const refillOffers = refiller(offers);
  const offersPanel = panel("What to do next", offers);
  /** The grid never shuffles under the user's hands: only while they have not touched it since it was ordered, or since Learn. */
  let mayReorder = true;

  function reorder() {
    grid.show(filters.apply());
    stale.hidden = true;
    mayReorder = true;
  }

  function render() {
    const labelled = store.items.filter((_, item) => clips.labels(item)).length;
    const parts = [`${labelled.toLocaleString("en")} of ${count(store.items.length, "clip")} labelled`];
    if (grid.items.length < store.items.length) parts.push(`${grid.items.length.toLocaleString("en")} shown`);
    if (grid.selection.size) parts.push(`${grid.selection.size.toLocaleString("en")} selected`);
    summary.textContent = parts.join(" · ");
    nothing.hidden = grid.items.length > 0;
    nothing.textContent =
      filters.order.value === "doubted"
        ? "The model doubts no label here. It says more after Learn."
        : "No clip passes these filters.";
    details.show(grid.current);
    const next = clips.advice.next.some((item) => !clips.labels(item));
    const doubted = clips.advice.doubted.filter((item) => clips.isDisputed(item)).length;
    offersPanel.hidden = !next && !doubted;
    refillOffers([next, doubted], () => [
      next && button("Label what teaches the most", () => filters.show("next"), "W"),
      doubted > 0 && button(`Check ${count(doubted, "label")} that may be wrong`, () => filters.show("doubted"), "D"),
    ]);
  }

  async function takeAdvice() {
    await clips.fetchAdvice();
    filters.offerChoices();
    if (filters.followsModel && mayReorder && !grid.selection.size) {
      // The user may be watching the clip at the cursor, and the next key is meant for it.
      grid.show([...new Set([...grid.chosen, ...filters.apply()])]);
      stale.hidden = true;
    } else if (filters.followsModel) stale.hidden = false;
    grid.refresh();
    render();
  }

  /** @param {string} name */
  function label(name) {
    if (clips.set(`Label as ${name}`, grid.chosen, () => [name], "person", filters.picker)) grid.advance();
  }

  /** @param {string} name */
  function toggleLabel(name) {
    const allHave = grid.chosen.every((item) => clips.labels(item)?.includes(name));
    const labelsOf = (/** @type {number} */ item) => {
      const labels = [...(clips.labels(item) ?? []).filter((one) => one !== name), ...(allHave ? [] : [name])];
      return labels.length ? labels : null;
    };
    clips.set(`${allHave ? "Remove" : "Add"} ${name}`, grid.chosen, labelsOf, "person", filters.picker);
  }

  /** Among several clips, those that have a label keep it. */
  function accept() {
    const { chosen } = grid;
    if (!chosen.some((item) => clips.prediction(item)))
      return store.tell("There is no prediction to accept yet. Press Learn first.", false);
    const open = chosen.filter(
      (item) =>
        clips.prediction(item)?.labels.length &&
        (!clips.labels(item) || (chosen.length === 1 && clips.isDisputed(item))),
    );
    if (clips.set("Accept", open, (item) => clips.prediction(item)?.labels ?? null, "accepted", filters.picker))
      grid.advance();
  }

  /** It waits for features that are missing, for as long as the same clips are chosen. */
  async function similar() {
    const items = grid.chosen;
    let waited = false;
    while (items.length && String(items) === String(grid.chosen)) {
      const found = (await post("similar", { items })).items;
      if (found) {
        if (String(items) === String(grid.chosen)) filters.show("similar", found);
        break;
      }
      store.tell("The features of this clip are being computed. Stay on it to see those that are like it.", false);
      waited = true;
      await new Promise((resume) => setTimeout(resume, 500));
    }
    if (waited) store.tell(null);
  }

  /** @type {[string, string, () => number][]} */
  const moves = [
    ["ArrowRight", "Next clip", () => grid.cursor + 1],
    ["ArrowLeft", "Previous clip", () => grid.cursor - 1],
    ["ArrowDown", "A row down", () => grid.cursor + grid.columns],
    ["ArrowUp", "A row up", () => grid.cursor - grid.columns],
    ["PageDown", "A page down", () => grid.cursor + grid.pageLength],
    ["PageUp", "A page up", () => grid.cursor - grid.pageLength],
    ["Home", "First clip", () => 0],
    ["End", "Last clip", () => Infinity],
  ];
  /** @type {Shortcut[]} */
  const shortcuts = [
    { keys: ["#"], title: "Label as that class, and move on", hint: "label", run: byKey(store, label) },
    { keys: ["Shift+#"], title: "Add or remove a further class", run: byKey(store, toggleLabel) },
    { keys: ["a"], title: "Accept the prediction", hint: "accept", run: accept },
    {
      keys: ["Delete", "Backspace"],
      title: "Remove the label",
      run: () => clips.set("Remove the label", grid.chosen, () => null, "", filters.picker),
    },
    ...classes.shortcuts,
    ...moves.map(([key, title, to]) => ({ keys: [key], title, repeats: true, run: () => grid.moveTo(to(), "keep") })),
    { keys: ["Space"], title: "Select the clip, or not", hint: "select", run: () => grid.toggle() },
    ...moves.map(([key, title, to]) => ({
      keys: [`Shift+${key}`],
      title: `${title}, selecting`,
      repeats: true,
      run: () => grid.moveTo(to(), "extend"),
    })),
    { keys: ["Ctrl+a"], title: "Select all that pass the filters", run: () => grid.selectAll() },
    { keys: ["Escape"], title: "Select none", run: () => grid.moveTo(grid.cursor) },
    { keys: ["m"], title: "More like this, or like these", hint: "more like this", run: similar },
    { keys: ["w"], title: "Show what is most worth labelling", run: () => filters.show("next") },
    { keys: ["d"], title: "Show the labels that are probably wrong", run: () => filters.show("doubted") },
    { keys: ["f"], title: "Go to the filters", hint: "filter", run: () => filters.focus() },
    { keys: ["r"], title: "Apply the filters and the order again", run: reorder },
    { keys: ["+", "="], title: "Larger thumbnails", run: () => grid.resize(1) },
    { keys: ["-"], title: "Smaller thumbnails", run: () => grid.resize(-1) },
    ...details.shortcuts,
    learning.shortcut,
  ];

  store.on("rows", () => {
    grid.refresh();
    render();
  });
  store.on("classes", () => {
    filters.offerChoices();
    grid.refresh();
  });
  store.on("advice", takeAdvice);
  for (const type of ["keydown", "pointerdown", "wheel"]) addEventListener(type, () => (mayReorder = false), true);
  const sizes = [button("Larger", () => grid.resize(1), "+"), button("Smaller", () => grid.resize(-1), "−")];
  return {
    left: [classes.element, filters.element],
    centre: [
      h(
        "div",
        { class: "toolbar" },
        field("Order", filters.order),
        summary,
        stale,
        h("span", { class: "spacer" }),
        ...sizes,
      ),
      nothing,
      grid.element,
    ],
    right: [details.element, learning.element, offersPanel],
    shortcuts,
    start() {
      reorder();
      grid.element.focus();
      if (store.state.assistant.version) takeAdvice();
    },
  };
}
