// Gives a player its buttons, its clock and its keys.

import { button, h } from "../dom.js";
import { clamp, clock } from "../format.js";

const RATES = [0.1, 0.25, 0.5, 1, 2, 4, 8, 16];

/** @param {import("./player.js").Player} player @param {Node[]} more */
export function transport(player, ...more) {
  const toggle = () => (player.isPlaying ? player.pause() : player.play());
  const play = button("Play", toggle, "Space", "play");
  const time = h("output", { class: "time", "aria-live": "off", "aria-label": "Time" });
  const frame = h("output", { class: "note frame", "aria-live": "off", "aria-label": "Frame" });
  const options = RATES.map((rate) => h("option", { value: rate }, `${rate}×`));
  const speed = h(
    "select",
    { "aria-label": "Speed", onchange: (event) => setRate(Number(event.target.value)) },
    ...options,
  );
  const mute = button("Mute", toggleSound, "M");

  /** @param {number} rate */
  function setRate(rate) {
    player.rate = rate;
    render();
  }

  function toggleSound() {
    player.isMuted = !player.isMuted;
    render();
  }

  /** @param {number} frames */
  function step(frames) {
    player.pause();
    player.seek(player.frame + frames);
  }

  /** It moves by a frame at least, however slow the video. @param {1 | -1} seconds */
  function jump(seconds) {
    const frame = player.frameAt(player.seconds + seconds);
    player.seek(frame === player.frame ? frame + seconds : frame);
  }

  const faster = (/** @type {number} */ by) =>
    setRate(RATES[clamp(RATES.indexOf(player.rate) + by, 0, RATES.length - 1)]);

  function render() {
    const { info } = player;
    /** @type {Text} */ (play.firstChild).data = player.isPlaying ? "Pause" : "Play";
    /** @type {Text} */ (mute.firstChild).data = player.isMuted ? "Unmute" : "Mute";
    play.disabled = !info;
    mute.hidden = !info?.sound;
    time.textContent = info ? `${clock(player.seconds)} / ${clock(info.seconds, 0)}` : "";
    frame.textContent = info ? `frame ${player.frame}` : "";
    if (speed.value !== String(player.rate)) speed.value = String(player.rate);
  }

  player.addEventListener("change", render);
  render();
  /** @type {Shortcut[]} */
  const shortcuts = [
    { keys: ["Space"], title: "Play or pause", hint: "play", run: toggle },
    { keys: ["ArrowRight"], title: "One frame on", hint: "frame", repeats: true, run: () => step(1) },
    { keys: ["ArrowLeft"], title: "One frame back", repeats: true, run: () => step(-1) },
    { keys: ["Shift+ArrowRight"], title: "One second on", repeats: true, run: () => jump(1) },
    { keys: ["Shift+ArrowLeft"], title: "One second back", repeats: true, run: () => jump(-1) },
    { keys: ["Home"], title: "To the start", run: () => player.seek(0) },
    { keys: ["End"], title: "To the end", run: () => player.seek(Infinity) },
    { keys: ["k"], title: "Play faster", run: () => faster(1) },
    { keys: ["j"], title: "Play slower", run: () => faster(-1) },
    { keys: ["m"], title: "Sound on or off", run: toggleSound },
  ];
  return {
    element: h("div", { class: "transport" }, play, speed, mute, time, frame, h("span", { class: "spacer" }), ...more),
    shortcuts,
  };
}
