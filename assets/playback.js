// The Play button, which moves ε back and forth over its slider's range.
import { clampToRange, getSliderRange, snapToStep } from "./controls.js";
import { emit, listen, selectAll } from "./dom.js";
import { getPageMetadata, getValue, updateState } from "./state.js";

const TRAVERSAL_MS = 8000; // from one end of the slider to the other
const MAX_STEP_MS = 100; // so that ε does not jump after the tab has been hidden

let direction = -1;
let animationFrameId = null; // null while stopped

export function isPlaying() {
  return animationFrameId !== null;
}

function scheduleStep(previousValue, previousTime) {
  animationFrameId = requestAnimationFrame((time) => {
    const range = getSliderRange("eps");
    const elapsedMs = Math.min(time - (previousTime ?? time), MAX_STEP_MS);
    const increment = (direction * (range.high - range.low) * elapsedMs) / TRAVERSAL_MS;
    const value = clampToRange(previousValue + increment, range);
    if (value === range.low) direction = 1;
    else if (value === range.high) direction = -1;
    scheduleStep(value, time);
    updateState({ eps: snapToStep("eps", value) }, { isTransient: true });
  });
}

function labelButtons(label) {
  for (const button of selectAll("[data-action=play]")) button.textContent = label;
}

export function stopPlayback() {
  if (!isPlaying()) return;
  cancelAnimationFrame(animationFrameId);
  animationFrameId = null;
  labelButtons("Play");
  emit("released");
}

export function togglePlayback() {
  if (isPlaying() || !getPageMetadata()) return stopPlayback();
  labelButtons("Pause");
  scheduleStep(parseFloat(getValue("eps")) || getSliderRange("eps").low);
}

// Anything else that sets ε stops the playback.
listen("leaving", stopPlayback);
listen("changed", ({ keys, isTransient }) => {
  if (keys.includes("eps") && !isTransient) stopPlayback();
});
