// Shows what is open, what the model is doing, and whether the edits are on disk.

import { button, h } from "../dom.js";
import { baseName, count, percent } from "../format.js";
import { toggleTheme } from "./theme.js";

/** @param {import("../store.js").Store} store @param {() => void} help */
export function header(store, help) {
  const { data, out } = store.session;
  const doing = h("span", {});
  const bar = h("progress", { "aria-label": "The model's progress" });
  const activity = h("div", { class: "activity" }, doing, bar);
  const saved = h("span", { class: "saved", role: "status", title: out });
  const undo = button("Undo", () => store.reverse("undoable"), "Z");
  const redo = button("Redo", () => store.reverse("redoable"));

  function render() {
    const now = store.connection === "up" ? store.state.assistant.activity : null;
    activity.hidden = !now;
    if (now) doing.textContent = now.share === null ? `${now.title}…` : `${now.title}: ${percent(now.share)}`;
    if (now?.share == null) bar.removeAttribute("value");
    else bar.value = now.share;
    const [state, text] = saveState(store);
    saved.dataset.state = state;
    if (saved.textContent !== text) saved.textContent = text;
    undo.disabled = !store.undoable.length;
    undo.title = store.undoable.at(-1)?.title ?? "";
    redo.disabled = !store.redoable.length;
  }

  store.on("status", render);
  render();
  return h(
    "header",
    {},
    h("h1", {}, h("img", { src: "icon.svg", alt: "" }), "reelwright"),
    h("span", { class: "source", title: data }, baseName(data)),
    h("div", { class: "spacer" }, activity),
    saved,
    undo,
    redo,
    button("Theme", toggleTheme),
    button("Keys", help, "?"),
  );
}

/** @param {import("../store.js").Store} store */
function saveState(store) {
  const waiting = store.unsaved.length;
  if (store.connection !== "up") return ["failed", waiting ? `${count(waiting, "edit")} not saved` : "Disconnected"];
  if (store.state.fault) return ["failed", "Cannot save"];
  return waiting ? ["saving", "Saving…"] : ["saved", `Saved to ${baseName(store.session.out)}`];
}
