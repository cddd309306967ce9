// Opens a modal dialog, which is gone from the page once it closes.

import { button, h } from "../dom.js";

/** @param {string} title @param {string} kind @param {Node[]} content */
export function openDialog(title, kind, ...content) {
  const dialog = h("dialog", { class: kind, "aria-label": title, onclose: (event) => event.target.remove() });
  dialog.append(
    h("h2", {}, title),
    ...content,
    button("Close", () => dialog.close(), "Esc", "close"),
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
