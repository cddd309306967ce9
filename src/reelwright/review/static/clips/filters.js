// Chooses which clips the grid shows, and in what order.

import { button, field, fill, h, panel } from "../dom.js";

const ORDERS = {
  next: "Most worth labelling",
  random: "Random",
  listed: "As listed",
  doubted: "Probably wrong labels",
  unsure: "Least sure first",
  sure: "Most sure first",
  similar: "More like this",
};
/** @typedef {keyof typeof ORDERS} Order */

/** It scatters the items in the same way in every tab. @param {number} item */
function scatter(item) {
  const mixed = Math.imul((item + 1) ^ ((item + 1) >>> 16), 0x7feb352d);
  const again = Math.imul(mixed ^ (mixed >>> 15), 0x846ca68b);
  return (again ^ (again >>> 16)) >>> 0;
}

export class Filters {
  #name = h("input", { type: "search", placeholder: "Part of a name" });
  #label = h("select");
  #prediction = h("select");
  #finding = h("select");
  #least = h("input", {
    type: "number",
    min: 0,
    max: 100,
    step: 5,
    placeholder: "0",
    "aria-label": "Least confidence, in percent",
  });
  #most = h("input", {
    type: "number",
    min: 0,
    max: 100,
    step: 5,
    placeholder: "100",
    "aria-label": "Most confidence, in percent",
  });
  order = h(
    "select",
    {},
    ...Object.entries(ORDERS).map(([value, title]) => h("option", { value, hidden: value === "similar" }, title)),
  );
  /** @type {number[]} */ #similar = [];
  /** Who picked the clips of the present view. */ picker = "person";

  /** @param {import("./clips.js").Clips} clips @param {() => void} onChange */
  constructor(clips, onChange) {
    this.clips = clips;
    this.onChange = onChange;
    const confidence = h(
      "div",
      { class: "field" },
      h("span", {}, "Confidence, %"),
      h("div", { class: "row" }, this.#least, "to", this.#most),
    );
    const fields = [
      field("Label", this.#label),
      field("Prediction", this.#prediction),
      confidence,
      field("Findings of check", this.#finding),
      field("Name", this.#name),
    ];
    this.element = panel(
      "Filter",
      ...fields,
      button("Show all", () => this.show(this.#order === "doubted" ? "listed" : this.#order)),
    );
    for (const element of [this.element, this.order]) element.addEventListener("input", onChange);
    this.offerChoices();
    this.order.value = clips.store.items.every((_, item) => clips.labels(item)) ? "listed" : "next";
  }

  get #order() {
    return /** @type {Order} */ (this.order.value);
  }

  focus() {
    this.#label.focus();
  }

  /** Drops the filters, and takes this order. @param {Order} order @param {number[]} [similar] */
  show(order, similar) {
    for (const control of [this.#name, this.#label, this.#prediction, this.#finding, this.#least, this.#most])
      control.value = "";
    this.#similar = similar ?? this.#similar;
    this.order.value = order;
    this.onChange();
  }

  offerChoices() {
    const { store, advice } = this.clips;
    const named = (/** @type {Iterable<string>} */ names) => [...new Set(names)].map((name) => [`=${name}`, name]);
    offer(this.#label, [
      ["none", "Not labelled"],
      ["some", "Labelled"],
      ["accepted", "Accepted predictions"],
      ...named(store.state.classes),
    ]);
    offer(this.#prediction, [
      ["disputed", "Differs from the label"],
      ...named(store.items.flatMap((_, item) => this.clips.prediction(item)?.labels ?? [])),
    ]);
    offer(this.#finding, [
      ["some", `Has a finding (${new Set(advice.findings.map(({ item }) => item)).size})`],
      ...named(advice.findings.map(({ code }) => code)),
    ]);
  }

  /** Whether new advice could change the view. */
  get followsModel() {
    return (
      !["random", "listed", "similar"].includes(this.#order) || this.#filtersByModel || Boolean(this.#finding.value)
    );
  }

  get #filtersByModel() {
    return Boolean(this.#prediction.value || this.#least.value || this.#most.value);
  }

  /** Returns the clips to show, in their order. */
  apply() {
    const order = this.#order;
    // What is left over after the model's choice is no fair sample either.
    const followsAdvice = order === "next" ? this.clips.advice.next.length > 0 : !["random", "listed"].includes(order);
    const byPerson = order === "listed" || Boolean(this.#name.value || this.#finding.value);
    this.picker = followsAdvice || this.#filtersByModel ? "model" : byPerson ? "person" : "random";
    return this.#ordered().filter(this.#test());
  }

  #ordered() {
    const { clips } = this;
    const all = [...clips.store.items.keys()];
    const by = (/** @type {(item: number) => number} */ key) => {
      const keys = all.map(key);
      return all.sort((a, b) => keys[a] - keys[b]);
    };
    const confidence = (/** @type {number} */ item) => clips.prediction(item)?.confidence;
    const unlabelledFirst = () => by((item) => scatter(item) + (clips.labels(item) ? 2 ** 32 : 0));
    const orders = {
      listed: () => all,
      random: unlabelledFirst,
      next: () => [...new Set([...clips.advice.next.filter((item) => !clips.labels(item)), ...unlabelledFirst()])],
      doubted: () => clips.advice.doubted.filter((item) => clips.isDisputed(item)),
      unsure: () => by((item) => confidence(item) ?? 2),
      sure: () => by((item) => -(confidence(item) ?? -1)),
      similar: () => this.#similar,
    };
    return orders[this.#order]();
  }

  #test() {
    const { clips } = this;
    const [name, label, predicted, finding] = [
      this.#name.value.toLowerCase(),
      this.#label.value,
      this.#prediction.value,
      this.#finding.value,
    ];
    const [least, most] = [this.#least.value, this.#most.value];
    /** @type {Record<string, (item: number) => unknown>} */
    const labelTests = {
      none: (item) => !clips.labels(item),
      some: (item) => clips.labels(item),
      accepted: (item) => clips.store.rows(item)[0].origin === "accepted",
    };
    /** @type {[string, (item: number) => unknown][]} */
    const tests = [
      [name, (item) => clips.store.items[item].name.toLowerCase().includes(name)],
      [label, labelTests[label] ?? ((item) => clips.labels(item)?.includes(label.slice(1)))],
      [
        predicted,
        (item) =>
          predicted === "disputed"
            ? clips.isDisputed(item)
            : clips.prediction(item)?.labels.includes(predicted.slice(1)),
      ],
      [finding, (item) => clips.findings(item).some(({ code }) => finding === "some" || code === finding.slice(1))],
      [least, (item) => (clips.prediction(item)?.confidence ?? -1) >= Number(least) / 100],
      [most, (item) => (clips.prediction(item)?.confidence ?? Infinity) <= Number(most) / 100],
    ];
    const active = tests.filter(([value]) => value);
    return (/** @type {number} */ item) => active.every(([, test]) => test(item));
  }
}

/** @param {HTMLSelectElement} select @param {string[][]} choices */
function offer(select, choices) {
  const chosen = select.value;
  if (select.dataset.choices === (select.dataset.choices = JSON.stringify(choices))) return;
  fill(
    select,
    ...[["", "Any"], ...choices].map(([value, title]) => h("option", { value, selected: value === chosen }, title)),
  );
}
