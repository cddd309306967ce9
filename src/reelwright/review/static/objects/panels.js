// The side panels for objects: which object a click is for, and the steps from a mask to saved tracks.

import { post } from "../api.js";
import { button, h, panel, refiller } from "../dom.js";
import { count } from "../format.js";

/** @param {import("./tracker.js").Tracker} tracker */
export function objectsPanel(tracker) {
  const list = h("div", { class: "classes" });
  const refill = refiller(list);

  /** @param {number} object @param {number} frames */
  function entry(object, frames) {
    const parts = [
      h("span", { class: "swatch" }, String(object)),
      h("span", { class: "name" }, `Object ${object}`),
      h(
        "span",
        { class: "count" },
        !frames && tracker.masks?.objects.includes(object) ? "saved" : count(frames, "frame"),
      ),
    ];
    const chooser = h(
      "button",
      { type: "button", "aria-current": object === tracker.object && "true", onclick: () => tracker.choose(object) },
      ...parts,
    );
    return h("div", { class: "class", "--colour": tracker.colour(object) }, chooser);
  }

  function render() {
    const { prompts } = tracker;
    const framesOf = (/** @type {number} */ object) =>
      new Set(prompts.filter((one) => one.object === object).map(({ frame }) => frame)).size;
    const objects = [...new Set([tracker.object, ...tracker.objects])].sort((a, b) => a - b);
    refill([tracker.object, objects, prompts], () => objects.map((object) => entry(object, framesOf(object))));
  }

  return {
    element: panel(
      "Objects",
      list,
      button("New object", () => tracker.addObject(), "N"),
    ),
    render,
  };
}

/** @param {import("./tracker.js").Tracker} tracker */
export function stepsPanel(tracker) {
  const { store } = tracker;
  const content = h("div", { class: "stack" });
  const refill = refiller(content);
  const note = (/** @type {string} */ text) => h("p", { class: "note" }, text);

  function render() {
    const { jobs, error } = store.state.assistant;
    const { row, draft } = tracker;
    const isTracking = jobs.includes("track");
    const frames = tracker.frames;
    refill([isTracking, error, draft, row?.masks, frames, tracker.prompts.length > 0], () => {
      const track = button(
        isTracking ? "Tracking…" : `Track ${count(frames.stop - frames.first, "frame")}`,
        () => tracker.track(),
        "T",
        draft === "current" ? "grow" : "primary grow",
      );
      const save = button("Accept and save", () => tracker.save(), "Ctrl+S", draft === "current" ? "primary" : "");
      track.disabled = isTracking || !tracker.prompts.length;
      save.disabled = isTracking || draft !== "current";
      return [
        h("h3", {}, "1. Mask"),
        note(
          "Click on the object, or drag a box around it. To correct the mask, click on what it lacks, and Shift-click on what is too much.",
        ),
        h("h3", {}, "2. Track"),
        h("div", { class: "row" }, track, isTracking && button("Stop", () => post("stop"))),
        error && h("p", { class: "fault", role: "alert" }, error),
        note(
          "Select a part on the timeline to track only that. Where a mask goes wrong, correct it on that frame and track again.",
        ),
        h("h3", {}, "3. Save"),
        save,
        draft === "outdated" &&
          h("p", { class: "caution" }, "Your clicks have changed since the last tracking. Track again."),
        draft === "current" && note("These masks are the model's draft. Watch them, and save them if they are right."),
        row?.masks && h("p", { class: "note" }, "The saved masks are in ", h("code", {}, row.masks)),
      ];
    });
  }

  return { element: panel("Masks", content), render };
}
