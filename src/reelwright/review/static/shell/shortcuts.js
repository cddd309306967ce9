// Runs the keyboard's shortcuts, and shows them.

import { h } from "../dom.js";
import { openDialog } from "./dialog.js";

/** @type {Record<string, string>} */
const SHOWN = {
  "#": "1…0",
  ArrowLeft: "←",
  ArrowRight: "→",
  ArrowUp: "↑",
  ArrowDown: "↓",
  Escape: "Esc",
  Delete: "Del",
};

/** Digits go by their place, since some layouts need Shift for them. @param {KeyboardEvent} event */
function nameOf(event) {
  const digit = /^(?:Digit|Numpad)(\d)$/.exec(event.code)?.[1];
  const isSign = event.key.length === 1 && !/[\p{L} ]/u.test(event.key) && !digit;
  const key = digit ? "#" : event.key === " " ? "Space" : event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const prefix = (event.ctrlKey || event.metaKey ? "Ctrl+" : "") + (event.shiftKey && !isSign ? "Shift+" : "");
  return { name: event.key === "#" && !digit ? "" : prefix + key, place: (Number(digit ?? 1) + 9) % 10 };
}

/** @param {KeyboardEvent} event */
function belongsToControl(event) {
  const target = /** @type {Element} */ (event.target);
  if (document.querySelector("dialog[open]") || target.matches("input, select")) return true;
  return target.matches("button, a, summary") && ["Enter", " "].includes(event.key);
}

/** @param {Shortcut[]} shortcuts */
export function listenForKeys(shortcuts) {
  const home = () => /** @type {HTMLElement | null} */ (document.querySelector("main [data-home]"))?.focus();
  addEventListener("keydown", (event) => {
    if (belongsToControl(event)) {
      if (["Escape", "Enter"].includes(event.key) && document.activeElement?.matches("aside input, main input")) home();
      if (event.key === "Escape" && document.activeElement?.matches("select")) home();
      return;
    }
    const { name, place } = nameOf(event);
    const shortcut = event.altKey ? undefined : shortcuts.find(({ keys }) => keys.includes(name));
    if (!shortcut) return;
    event.preventDefault();
    if (shortcut.repeats || !event.repeat) shortcut.run(place);
  });
  // After the mouse has used a control, the next key is meant for the videos again.
  let byPointer = false;
  addEventListener("pointerdown", () => (byPointer = true), true);
  addEventListener("keydown", () => (byPointer = false), true);
  for (const [type, controls] of [
    ["click", "button"],
    ["change", "select"],
  ]) {
    addEventListener(type, () => {
      if (byPointer && document.activeElement?.matches(`${controls}:not(dialog *)`)) home();
    });
  }
}

/** @param {string} keys */
function keyCaps(keys) {
  const parts = keys === "+" ? [keys] : keys.split("+");
  return parts.map((part) => h("kbd", {}, SHOWN[part] ?? (part.length === 1 ? part.toUpperCase() : part)));
}

/** @param {Shortcut[]} shortcuts */
export function hintBar(shortcuts) {
  const hints = shortcuts.filter(({ hint }) => hint);
  return h("footer", {}, ...hints.map(({ keys, hint }) => h("span", {}, ...keyCaps(keys[0]), hint)));
}

/** @param {Shortcut[]} shortcuts */
export function showShortcuts(shortcuts) {
  const rows = shortcuts.map(({ keys, title }) => h("div", {}, h("dt", {}, ...keyCaps(keys[0])), h("dd", {}, title)));
  openDialog("Keys", "keys", h("dl", { tabindex: 0 }, ...rows));
}
