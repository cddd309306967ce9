// The view for recordings: a player over a timeline of events.

import { get, post } from "../api.js";
import { h } from "../dom.js";
import { clock, count } from "../format.js";
import { Player } from "../player/player.js";
import { Timeline } from "../player/timeline.js";
import { transport } from "../player/transport.js";
import { byKey, classesPanel } from "../shell/classes.js";
import { learningPanel } from "../shell/learning.js";
import { videoList } from "../shell/video_list.js";
import { Editor } from "./editor.js";
import { isEvent, isUnreviewed } from "./intervals.js";
import { recordingLanes } from "./lanes.js";
import { selectionPanel } from "./selection.js";
import { suggestionsPanel } from "./suggestions.js";

const FIRST_STEP =
  "Mark every event in a few minutes of video, mark those minutes as reviewed, and press Learn. The model then proposes events in the rest.";

/** @param {import("../store.js").Store} store @returns {View} */
export function recordingsView(store) {
  const player = new Player();
  const timeline = new Timeline(player, () => editor.select());
  const editor = new Editor(store, player, timeline, render);
  const controls = transport(player, ...timeline.buttons());
  const classes = classesPanel(store, (name) => editor.label(name));
  const videos = videoList(store, "Recordings", describe, open);
  const selection = selectionPanel(editor);
  const learning = learningPanel(store, FIRST_STEP);
  const suggestions = suggestionsPanel(store, visit);
  const progress = h("span", { class: "summary" });

  /** @param {number} item */
  function describe(item) {
    const rows = store.rows(item);
    const gaps = rows.filter(isUnreviewed);
    if (gaps.some((row) => !row.start && row.end === null)) return "Not looked at";
    return `${count(rows.filter(isEvent).length, "event")} · ${gaps.length ? "partly reviewed" : "reviewed"}`;
  }

  function render() {
    timeline.offered = editor.stretch;
    timeline.setLanes(recordingLanes(editor));
    selection.render();
    const { intervals } = editor;
    progress.textContent = player.info
      ? `${clock(intervals.reviewedSeconds, 0)} of ${clock(intervals.seconds, 0)} reviewed`
      : "";
  }

  /** @param {number} item */
  async function open(item) {
    const opening = player.open(item);
    if (editor.running.size)
      store.tell(`The ${[...editor.running.keys()].join(" and ")} that you began had no end, and was dropped.`, false);
    editor.answers = null;
    editor.cancel();
    if (!(await opening)) return;
    timeline.reset();
    render();
    timeline.element.focus();
    // Neither may hold up the player, and the model's panel reports its faults.
    post(`videos/${item}/focus`).catch(() => {});
    if (store.state.assistant.version) fetchAnswers().catch(() => {});
  }

  async function fetchAnswers() {
    const { item } = player;
    /** @type {Answers | {}} */ const found = await get(`videos/${item}/advice`);
    if (item !== player.item || JSON.stringify(found) === JSON.stringify(editor.answers)) return;
    editor.answers = "events" in found ? found : null;
    render();
  }

  /** @param {Place} place @param {string} pickedBy */
  async function visit(place, pickedBy) {
    if (place.item !== player.item) await videos.open(place.item);
    if (!player.info || place.item !== player.item) return;
    const middle = (place.start + place.end) / 2;
    const event = editor.intervals.events.find(
      (row) => row.start <= middle && middle <= editor.intervals.span(row).end,
    );
    const span = { start: place.start, end: Math.min(place.end, player.info.seconds) };
    editor.cancel();
    if (pickedBy) editor.suggested = { ...place, ...span, pickedBy };
    if (pickedBy || event) editor.select(pickedBy ? {} : { event });
    else timeline.select(span);
    editor.watch(place);
  }

  /** @type {Shortcut[]} */
  const shortcuts = [
    ...controls.shortcuts,
    {
      keys: ["#"],
      title: "Begin or end an event of that class, or label the selection",
      hint: "mark",
      run: byKey(store, (name) => editor.label(name)),
    },
    { keys: ["Shift+#"], title: "Mark an instant", run: byKey(store, (name) => editor.markPoint(name)) },
    ...classes.shortcuts,
    ...timeline.shortcuts(),
    { keys: ["r"], title: "Mark the selected time as reviewed", hint: "reviewed", run: () => editor.setReviewed(true) },
    { keys: ["u"], title: "Mark the selected time as unreviewed", run: () => editor.setReviewed(false) },
    { keys: ["ArrowDown"], title: "Next event", repeats: true, run: () => editor.stepEvent(1) },
    { keys: ["ArrowUp"], title: "Previous event", repeats: true, run: () => editor.stepEvent(-1) },
    { keys: ["[", "Shift+i"], title: "Begin the event at this frame", run: () => editor.setEdge("start") },
    { keys: ["]", "Shift+o"], title: "End the event with this frame", run: () => editor.setEdge("end") },
    { keys: ["s"], title: "Split the event before this frame", run: () => editor.split() },
    { keys: ["Delete", "Backspace"], title: "Delete the event", run: () => editor.remove() },
    { keys: ["Enter"], title: "Play the selection", run: () => editor.watch() },
    { keys: ["Escape"], title: "Select nothing", run: () => editor.cancel() },
    { keys: ["."], title: "Next proposal", hint: "proposal", run: () => editor.stepProposal(1) },
    { keys: [","], title: "Previous proposal", run: () => editor.stepProposal(-1) },
    { keys: ["a"], title: "Accept the proposal", hint: "accept", run: () => editor.accept() },
    { keys: ["x"], title: "Reject the proposal", hint: "reject", run: () => editor.reject() },
    ...suggestions.shortcuts,
    ...videos.shortcuts,
    learning.shortcut,
  ];

  store.on("rows", render);
  store.on("classes", render);
  store.on("advice", () => Promise.all([fetchAnswers(), suggestions.fetchAdvice()]));
  player.addEventListener("change", () => editor.running.size && render());
  const key = (/** @type {string} */ kind, /** @type {string} */ text) => h("span", {}, h("i", { class: kind }), text);
  const legend = h(
    "div",
    { class: "legend note" },
    key("hatched", "Nobody has looked: not learnt from"),
    key("plain", "Reviewed, with no event: background"),
    h("span", { class: "spacer" }),
    progress,
  );
  return {
    left: [classes.element, videos.element],
    centre: [player.element, controls.element, timeline.element, legend],
    right: [selection.element, learning.element, suggestions.element],
    shortcuts,
    start() {
      videos.start();
      if (store.state.assistant.version) suggestions.fetchAdvice();
    },
  };
}
