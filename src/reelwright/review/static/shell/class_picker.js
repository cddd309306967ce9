// Asks for a class by its name. A name that is new makes a class.

import { explain, post } from "../api.js";
import { button, fill, h } from "../dom.js";
import { openDialog } from "./dialog.js";

const MOST_SHOWN = 8;

/**
 * @param {import("../store.js").Store} store
 * @param {{title: string, old?: string, search?: boolean}} purpose `old` is a class that gets another name.
 * @returns {Promise<string | null>}
 */
export function askForClass(store, { title, old, search }) {
  return new Promise((resolve) => {
    const input = h("input", { "aria-label": "The class's name", autocomplete: "off", value: old ?? "" });
    const list = h("ul", { class: "choices" });
    const fault = h("p", { class: "fault", role: "alert" });
    const remove = old === undefined ? [] : [button("Remove the class", () => choose(null))];
    const dialog = openDialog(title, "picker", input, list, fault, h("div", { class: "row" }, ...remove));
    /** @type {string[]} */ let choices = [];
    let active = 0;

    function render() {
      const typed = input.value.trim();
      const known = store.state.classes.filter((name) => name.toLowerCase().includes(typed.toLowerCase()));
      const exact = known.filter((name) => name.toLowerCase() === typed.toLowerCase());
      const found = search ? [...new Set([...exact, ...known])].slice(0, MOST_SHOWN) : [];
      choices = typed && !(search && exact.length) ? [...found, typed] : found;
      active = Math.max(0, Math.min(active, choices.length - 1));
      const verb =
        old !== undefined ? (exact.some((name) => name !== old) ? "Merge into" : "Rename to") : "Make the class";
      const entry = (/** @type {string} */ name, /** @type {number} */ place) =>
        h(
          "li",
          { class: place === active ? "active" : "", onclick: () => choose(name) },
          place < found.length ? name : `${verb} “${name}”`,
        );
      fill(list, ...choices.map(entry));
    }

    /** @param {string | null} name */
    async function choose(name) {
      try {
        if (old !== undefined) await store.settled(); // edits that are on their way still have the old name
        const known = old === undefined && name !== null && store.state.classes.includes(name);
        const answer = known ? { name } : await post("classes", { old, new: name });
        if (!known && old === undefined) await store.settled();
        resolve(answer.name);
        dialog.close();
      } catch (error) {
        fault.textContent = explain(error);
      }
    }

    input.addEventListener("input", () => {
      active = 0;
      render();
    });
    input.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && choices.length && !event.isComposing) choose(choices[active]);
      else if (event.key === "ArrowDown" || event.key === "ArrowUp") active += event.key === "ArrowDown" ? 1 : -1;
      else return;
      event.preventDefault();
      render();
    });
    dialog.addEventListener("close", () => resolve(null));
    input.select();
    render();
  });
}
