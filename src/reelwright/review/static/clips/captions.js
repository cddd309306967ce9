// Shows a clip's labels as solid chips and the model's answer as a dashed one, so that the two never look alike.

import { fill, h } from "../dom.js";
import { percent } from "../format.js";

/** @param {import("./clips.js").Clips} clips @param {number} item */
export function chips(clips, item) {
  const { store } = clips;
  const labels = clips.labels(item);
  const prediction = clips.prediction(item);
  const predicted = prediction && (prediction.labels.join(", ") || "no class");
  return [
    ...(labels ?? []).map((name) => h("span", { class: "chip", title: name, "--colour": store.colour(name) }, name)),
    prediction &&
      (!labels || clips.isDisputed(item)) &&
      h(
        "span",
        {
          class: "chip predicted",
          title: `The model says ${predicted}`,
          "--colour": store.colour(prediction.labels[0]),
        },
        `${predicted}? ${percent(prediction.confidence)}`,
      ),
    !labels && !prediction && h("span", { class: "note" }, "Not labelled"),
  ];
}

/** @param {import("./clips.js").Clips} clips @param {number} item @param {HTMLElement} cell */
export function caption(clips, item, cell) {
  const { store } = clips;
  const { name } = store.items[item];
  const findings = clips
    .findings(item)
    .map(({ code }) => code)
    .join(", ");
  const labels = clips.labels(item);
  cell.classList.toggle("unsaved", store.isUnsaved(item));
  const state = JSON.stringify([labels, clips.prediction(item), findings, store.state.classes]);
  if (cell.dataset.state === state) return;
  cell.dataset.state = state;
  fill(
    /** @type {Element} */ (cell.lastElementChild),
    h("div", { class: "chips" }, ...chips(clips, item)),
    h(
      "div",
      { class: "row" },
      h("span", { class: "name path note", title: name }, h("bdi", {}, name)),
      findings && h("span", { class: "finding" }, findings),
    ),
  );
}
