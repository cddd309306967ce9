// Starts learning, and shows the score beside its baseline and the last one, with what it rests on.

import { post } from "../api.js";
import { button, h, panel, refiller } from "../dom.js";

/** @param {import("../store.js").Store} store @param {string} firstStep @param {() => void} [onLearn] */
export function learningPanel(store, firstStep, onLearn) {
  const content = h("div", { class: "stack" });
  const refill = refiller(content);
  const isLearning = () => store.state.assistant.jobs.includes("learn");

  async function learn() {
    await store.settled();
    await post("learn");
    onLearn?.();
    await store.settled();
  }

  function render() {
    const { scores, assistant } = store.state;
    refill([scores, isLearning(), assistant.error], () => [
      h(
        "div",
        { class: "row" },
        button(isLearning() ? "Learning…" : "Learn", learn, "L", "primary grow"),
        isLearning() && button("Stop", () => post("stop")),
      ),
      assistant.error && h("p", { class: "fault", role: "alert" }, assistant.error),
      ...(scores.length ? scoreOf(scores[scores.length - 1], scores.at(-2)) : [h("p", { class: "note" }, firstStep)]),
      scores.length > 0 &&
        h(
          "p",
          { class: "note" },
          h("a", { href: "report", target: "_blank" }, "Open the report"),
          ". The run folder is ",
          h("code", {}, store.session.run),
        ),
    ]);
  }

  store.on("status", render);
  render();
  /** @type {Shortcut} */
  const shortcut = { keys: ["l"], title: "Learn from the present labels", hint: "learn", run: learn };
  return { element: panel("Model", content), shortcut };
}

/** @param {Score} score @param {Score | undefined} last */
function scoreOf(score, last) {
  const figure = (/** @type {number | null | undefined} */ value) => value?.toFixed(2) ?? "–";
  const cell = (/** @type {string} */ title, /** @type {number | null | undefined} */ value, kind = "") =>
    h("div", { class: kind }, h("dt", {}, title), h("dd", {}, figure(value)));
  const interval = score.interval ? `The 95% interval is ${score.interval.map(figure).join(" to ")}. ` : "";
  const [basis, ...cautions] = score.basis;
  return [
    h(
      "dl",
      { class: "score" },
      cell(score.title, score.value, "now"),
      cell("Baseline", score.baseline),
      cell("Last time", last?.title === score.title ? last.value : null),
    ),
    h("p", { class: "note" }, `${interval}The baseline is ${score.baseline_title}. ${basis}`),
    cautions.length > 0 && h("ul", { class: "cautions" }, ...cautions.map((text) => h("li", {}, text))),
  ];
}
