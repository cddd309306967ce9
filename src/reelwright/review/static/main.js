// Starts the page: it puts the task's view into the shell.

import { explain, get } from "./api.js";
import { clipsView } from "./clips/view.js";
import { fill, h } from "./dom.js";
import { baseName } from "./format.js";
import { objectsView } from "./objects/view.js";
import { recordingsView } from "./recordings/view.js";
import { banners } from "./shell/banners.js";
import { header } from "./shell/header.js";
import { hintBar, listenForKeys, showShortcuts } from "./shell/shortcuts.js";
import { restoreTheme } from "./shell/theme.js";
import { Store } from "./store.js";

const VIEWS = { classify: clipsView, events: recordingsView, segment: objectsView };

/** @param {Session} session */
function start(session) {
  const store = new Store(session);
  const view = VIEWS[session.task](store);
  const help = () => showShortcuts(shortcuts);
  /** @type {Shortcut[]} */
  const shortcuts = [
    ...view.shortcuts,
    { keys: ["z", "Ctrl+z"], title: "Undo", hint: "undo", run: () => store.reverse("undoable") },
    { keys: ["Shift+z", "Ctrl+Shift+z", "Ctrl+y"], title: "Redo", run: () => store.reverse("redoable") },
    { keys: ["?"], title: "Show all keys", hint: "all keys", run: help },
  ];
  document.title = `${baseName(session.out)} · reelwright review`;
  fill(
    document.body,
    header(store, help),
    banners(store),
    h("aside", { class: "left", "aria-label": "Classes and videos" }, ...view.left),
    h("main", {}, ...view.centre),
    h("aside", { class: "right", "aria-label": "Details and the model" }, ...view.right),
    hintBar(shortcuts),
  );
  document.body.className = "shell";
  listenForKeys(shortcuts);
  addEventListener("unhandledrejection", (event) => store.tell(explain(event.reason)));
  addEventListener("beforeunload", (event) => store.unsaved.length && event.preventDefault());
  view.start();
  store.run();
}

restoreTheme();
get("session").then(start, (error) => fill(document.body, h("p", { class: "empty", role: "alert" }, explain(error))));
