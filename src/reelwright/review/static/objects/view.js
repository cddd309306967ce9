// The view for objects: click or box them on a frame, track them, and save their masks.

import { count } from "../format.js";
import { Player } from "../player/player.js";
import { Timeline } from "../player/timeline.js";
import { transport } from "../player/transport.js";
import { videoList } from "../shell/video_list.js";
import { objectsPanel, stepsPanel } from "./panels.js";
import { Pointer } from "./pointer.js";
import { promptsOf } from "./prompts.js";
import { Tracker } from "./tracker.js";

/** @param {import("../store.js").Store} store @returns {View} */
export function objectsView(store) {
  const player = new Player({ masks: true });
  const timeline = new Timeline(player, render);
  const tracker = new Tracker(store, player, timeline, render);
  const pointer = new Pointer(player, (values, isOff) => tracker.add(values, isOff));
  const controls = transport(player, ...timeline.buttons());
  const videos = videoList(store, "Videos", describe, open);
  const objects = objectsPanel(tracker);
  const steps = stepsPanel(tracker);

  /** @param {number} item */
  function describe(item) {
    const [row] = store.rows(item);
    const prompted = new Set(promptsOf(row).map(({ object }) => object)).size;
    return row.masks ? "Masks saved" : prompted ? `${count(prompted, "object")}, no masks saved` : "No masks";
  }

  /** @param {[number, number][] | undefined} runs @param {string} text @param {Bar["look"]} look @returns {Bar[]} */
  function bars(runs, text, look) {
    return (runs ?? []).map(([first, stop]) => ({
      start: player.timeOf(first),
      end: player.timeOf(stop),
      text,
      look,
      colour: "#7ba0ff",
    }));
  }

  function render() {
    /** @type {Bar[]} */
    const clicks = tracker.prompts.map(({ frame, object }) => {
      const time = player.timeOf(frame);
      return {
        start: time,
        end: time,
        text: "",
        colour: tracker.colour(object),
        look: "solid",
        pick: () => tracker.choose(object),
      };
    });
    timeline.setLanes([
      { title: "Saved", bars: bars(tracker.masks?.saved, "Saved masks", "solid"), empty: "No masks are saved yet." },
      { title: "Draft", bars: bars(tracker.masks?.tracked, "Tracked, and not yet accepted", "outline") },
      { title: "Your clicks", bars: clicks },
    ]);
    objects.render();
    steps.render();
    showPrompts();
  }

  function showPrompts() {
    const here = tracker.prompts.filter(({ frame }) => frame === player.frame);
    pointer.show(here.map((prompt) => ({ prompt, colour: tracker.colour(prompt.object) })));
  }

  /** @param {number} item */
  async function open(item) {
    const opening = player.open(item);
    tracker.masks = null;
    tracker.choose(1);
    if (!(await opening)) return;
    timeline.reset();
    timeline.element.focus();
    await tracker.update();
  }

  function cancel() {
    pointer.cancel();
    timeline.select(null);
  }

  /** @type {Shortcut[]} */
  const shortcuts = [
    ...controls.shortcuts,
    { keys: ["#"], title: "Choose that object", hint: "object", run: (place) => tracker.choose(place + 1) },
    { keys: ["n"], title: "Begin a new object", hint: "new object", run: () => tracker.addObject() },
    ...pointer.shortcuts(),
    {
      keys: ["Delete", "Backspace"],
      title: "Remove the object's clicks on this frame",
      hint: "remove clicks",
      run: () => tracker.clearFrame(),
    },
    { keys: ["ArrowDown"], title: "Next frame with clicks", run: () => tracker.stepPrompt(1) },
    { keys: ["ArrowUp"], title: "Previous frame with clicks", run: () => tracker.stepPrompt(-1) },
    ...timeline.shortcuts(),
    { keys: ["Escape"], title: "Select nothing", run: cancel },
    { keys: ["t"], title: "Track the objects", hint: "track", run: () => tracker.track() },
    {
      keys: ["Ctrl+s"],
      title: "Accept the draft, and save its masks and tracks",
      hint: "save",
      run: () => tracker.save(),
    },
    ...videos.shortcuts,
  ];

  store.on("rows", () => tracker.update());
  store.on("advice", () => tracker.update());
  store.on("status", steps.render);
  player.addEventListener("change", showPrompts);
  return {
    left: [objects.element, videos.element],
    centre: [player.element, controls.element, timeline.element],
    right: [steps.element],
    shortcuts,
    start: videos.start,
  };
}
