// Lists the videos of a view that shows one at a time, and remembers the open one in the address.

import { fill, h, panel } from "../dom.js";
import { clamp } from "../format.js";

const NEAR = 50;

/**
 * @param {import("../store.js").Store} store
 * @param {string} title
 * @param {(item: number) => string} describe
 * @param {(item: number) => unknown} onOpen
 */
export function videoList(store, title, describe, onOpen) {
  const search = h("input", {
    type: "search",
    placeholder: "Find by name",
    "aria-label": "Find a video by name",
    oninput: render,
  });
  const list = h("div", { class: "videos" });
  let current = 0;
  let shown = "";

  /** @param {number} item */
  async function open(item) {
    current = clamp(item, 0, store.items.length - 1);
    history.replaceState(null, "", `${location.pathname}${location.search}#${current}`);
    render();
    list.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
    await onOpen(current);
  }

  function render() {
    const typed = search.value.toLowerCase();
    const found = [...store.items.keys()].filter((item) => store.items[item].name.toLowerCase().includes(typed));
    const first = Math.max(0, found.indexOf(current) - NEAR);
    const near = found.slice(first, first + 2 * NEAR).map((item) => ({ item, state: describe(item) }));
    if (shown === (shown = JSON.stringify([current, near]))) return;
    const entry = (/** @type {{item: number, state: string}} */ { item, state }) =>
      h(
        "button",
        {
          type: "button",
          "aria-current": item === current && "true",
          title: store.items[item].name,
          onclick: () => open(item),
        },
        h("span", { class: "name path" }, h("bdi", {}, store.items[item].name)),
        h("span", { class: "note" }, state),
      );
    const more = found.length - near.length;
    fill(
      list,
      ...near.map(entry),
      (more > 0 || !found.length) && h("p", { class: "note" }, more ? `And ${more} more.` : "No name has that."),
    );
  }

  store.on("rows", render);
  /** @type {Shortcut[]} */
  const shortcuts = [
    { keys: ["PageDown"], title: "Next video", run: () => open(current + 1) },
    { keys: ["PageUp"], title: "Previous video", run: () => open(current - 1) },
  ];
  const element = panel(title, store.items.length > 8 && search, list);
  element.classList.add("fills");
  return { element, shortcuts, open, start: () => open(Number(location.hash.slice(1)) || 0) };
}
