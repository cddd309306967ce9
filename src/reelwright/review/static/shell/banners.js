// Says what has gone wrong, and what to do about it.

import { button, h, refiller } from "../dom.js";
import { count } from "../format.js";

/** @param {import("../store.js").Store} store */
export function banners(store) {
  const element = h("div", { class: "banners", role: "alert" });
  const refill = refiller(element);
  store.on("status", () => {
    const { message } = store;
    const blocking = blocker(store);
    refill([blocking, message], () => [
      blocking && h("p", { class: "banner error" }, blocking),
      message &&
        h(
          "p",
          { class: `banner ${message.isError ? "error" : "notice"}` },
          h("span", {}, message.text),
          button("Dismiss", () => store.tell(null)),
        ),
    ]);
  });
  addEventListener("keydown", (event) => event.key === "Escape" && store.tell(null));
  return element;
}

/** Returns why no edit is taken now, if that is so. @param {import("../store.js").Store} store */
function blocker(store) {
  const waiting = store.unsaved.length;
  const state = waiting ? `The page has ${count(waiting, "edit")} that the file lacks.` : "All your edits are saved.";
  if (store.connection === "gone") {
    return `The server is gone, so editing is off. ${state} The page goes on if the connection returns. Otherwise run the command again, and open its new address.`;
  }
  if (store.connection === "replaced")
    return `The command was started again. ${state} Open the address that it printed.`;
  return store.state.fault && `${store.state.fault} Editing is off until the file can be read again.`;
}
