// Playing and stepping through the frames.
import { createIcon, createIconButton, html, setChildren } from "core/dom.js";

function startPlayback(viewer) {
  const startMs = performance.now(), first = viewer.index, token = (viewer.playing = {});
  viewer.cancelDraft();
  viewer.invalidate("frame");
  requestAnimationFrame(function advanceFrame() {
    if (viewer.playing !== token) return;
    const index = (first + Math.floor((performance.now() - startMs) / viewer.case.frame_ms)) % viewer.frames.length;
    if (index !== viewer.index) viewer.showFrame(index);
    requestAnimationFrame(advanceFrame);
  });
}

export function createPlaybackControls(viewer) {
  const count = viewer.frames.length, createStepper = (offset) => () => viewer.goToFrame(viewer.index + offset);
  const togglePlayback = () => (viewer.playing ? viewer.goToFrame(viewer.index) : startPlayback(viewer));
  viewer.shortcuts.push(
    { keys: [" "], text: "Play or pause", onPress: togglePlayback },
    { keys: ["ArrowLeft"], text: "Previous frame", onPress: createStepper(-1), repeats: true },
    { keys: ["ArrowRight"], text: "Next frame", onPress: createStepper(1), repeats: true },
    { keys: ["PageUp"], text: "Ten frames back", onPress: createStepper(-10), repeats: true },
    { keys: ["PageDown"], text: "Ten frames on", onPress: createStepper(10), repeats: true },
    { keys: ["Home"], text: "First frame", onPress: createStepper(-count) },
    { keys: ["End"], text: "Last frame", onPress: createStepper(count) },
  );
  const playButton = createIconButton("play", "Play", "Space", togglePlayback), counter = html("output", { id: "counter" });
  const slider = html("input", {
    id: "slider", type: "range", min: 1, max: count, "aria-label": "Frame",
    oninput: () => viewer.goToFrame(slider.value - 1),
  });
  viewer.addListener("frame", () => {
    const name = viewer.playing ? "Pause" : "Play";
    if (playButton.ariaLabel !== name) setChildren(playButton, createIcon(name.toLowerCase())).ariaLabel = name;
    slider.value = viewer.index + 1;
    counter.textContent = `${viewer.index + 1} / ${count}`;
  });
  return html("div", { id: "playback", hidden: count === 1 },
    playButton, createIconButton("back", "Previous frame", "←", createStepper(-1)),
    createIconButton("forward", "Next frame", "→", createStepper(1)), slider, counter);
}
