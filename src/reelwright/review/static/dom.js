// Builds elements. Strings only ever become text nodes, so a name or a label cannot become markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | null | ((event: any) => unknown)>} [attributes]
 *   `onclick` and its like listen, and names that begin with two dashes are CSS variables.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else if (value !== false && value !== null) element.setAttribute(name, value === true ? "" : String(value));
  }
  fill(element, ...children);
  return element;
}

/** Replaces an element's children. The control that had the focus hands it to the one in its place.
 * @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  const controls = () => [...element.querySelectorAll("button, a, summary")];
  const focused = element.firstChild ? controls().findIndex((one) => one === document.activeElement) : -1;
  element.replaceChildren(...children.filter((child) => typeof child === "string" || child instanceof Node));
  if (focused >= 0) /** @type {HTMLElement | undefined} */ (controls()[focused])?.focus();
}

/** Returns a function that fills the element, but only when `state` has changed, so that no click is lost.
 * @param {Element} element */
export function refiller(element) {
  let last = "";
  return (/** @type {unknown} */ state, /** @type {() => Child[]} */ children) => {
    const now = JSON.stringify(state);
    if (now !== last) fill(element, ...children());
    last = now;
  };
}

/** @param {string} title @param {() => unknown} run @param {string} [key] @param {string} [kind] */
export function button(title, run, key, kind = "") {
  return h(
    "button",
    { type: "button", class: kind, onclick: run },
    title,
    key && h("kbd", { "aria-hidden": "true" }, key),
  );
}

/** @param {string} title @param {Child[]} children */
export function panel(title, ...children) {
  return h("section", { class: "panel", "aria-label": title }, h("h2", {}, title), ...children);
}

/** @param {string} title @param {HTMLElement} control */
export function field(title, control) {
  control.ariaLabel = title; // or a list's name would hold all its options
  return h("label", { class: "field" }, h("span", {}, title), control);
}
