// Lists the classes with their keys and counts, and makes and renames them.

import { button, h, panel, refiller } from "../dom.js";
import { askForClass } from "./class_picker.js";

/** @param {import("../store.js").Store} store @param {(name: string) => void} use It gives the class to what is selected. */
export function classesPanel(store, use) {
  const list = h("div", { class: "classes" });
  const refill = refiller(list);
  const create = () => askForClass(store, { title: "New class" });

  /** @param {string} old */
  async function rename(old) {
    const name = await askForClass(store, { title: "Rename the class", old });
    if (name !== null && name !== old) store.forgetHistory();
    await store.settled();
  }

  /** @param {string} name @param {number} place @param {number} uses */
  function entry(name, place, uses) {
    return h(
      "div",
      { class: "class", "--colour": store.colour(name) },
      h(
        "button",
        { type: "button", title: name, onclick: () => use(name) },
        h("span", { class: "swatch" }, place < 10 ? String((place + 1) % 10) : ""),
        h("span", { class: "name" }, name),
        h("span", { class: "count" }, uses.toLocaleString("en")),
      ),
      h(
        "button",
        { type: "button", class: "more", "aria-label": `Rename or remove ${name}`, onclick: () => rename(name) },
        "⋯",
      ),
    );
  }

  function render() {
    const uses = new Map(store.state.classes.map((name) => [name, 0]));
    store.items.forEach((_, item) => {
      for (const row of store.rows(item)) for (const name of row.labels) uses.set(name, (uses.get(name) ?? 0) + 1);
    });
    const counted = store.state.classes.map((name) => /** @type {const} */ ([name, uses.get(name) ?? 0]));
    refill(counted, () =>
      counted.length
        ? counted.map(([name, number], place) => entry(name, place, number))
        : [h("p", { class: "note" }, "There are no classes yet. Make one for each thing that you want to tell apart.")],
    );
  }

  async function pick() {
    const name = await askForClass(store, { title: "Label as", search: true });
    if (name !== null) use(name);
  }

  store.on("rows", render);
  store.on("classes", render);
  render();
  /** @type {Shortcut[]} */
  const shortcuts = [
    { keys: ["c"], title: "Label by typing a class's name", run: pick },
    { keys: ["n"], title: "Make a class", hint: "new class", run: create },
  ];
  return { element: panel("Classes", list, button("New class", create, "N")), shortcuts };
}

/** Turns a command on a class into one on its digit key.
 * @param {import("../store.js").Store} store @param {(name: string) => void} run */
export function byKey(store, run) {
  return (/** @type {number} */ place) => {
    if (place < store.state.classes.length) run(store.state.classes[place]);
    else store.tell("That key has no class yet. Press N to make one.", false);
  };
}
