// Pointer and keyboard gestures: slider drags, and clicks and drags on a plot that set URL keys.
import { makeChanges, snapToStep } from "./controls.js";
import { captureEvents, emit } from "./dom.js";
import { stopPlayback } from "./playback.js";
import { getDataCoordinates } from "./plots.js";
import { updateState } from "./state.js";

const MAX_CLICK_DISTANCE_PX = 4;
const DOUBLE_CLICK_MS = 250;

let draggedId = null; // a slider's id, or "plot"
let isKeyRepeating = false; // whether a key is held down on the slider of ε
let press = null; // { plot, x, y } of the pointer that is down
let clickTimer = null;

export function isDragging() {
  return Boolean(draggedId);
}

/** Return whether the user is moving the slider of ε, by pointer or by a repeating key. */
export function isDraggingParameter() {
  return draggedId === "slider-eps" || isKeyRepeating;
}

/** Return `{ clickX, clickY }`: the URL keys that the axes of `plot` set, if any. */
function getAxisKeys(plot) {
  return plot?.closest("[data-panel]")?.dataset ?? {};
}

/** Handle a click anywhere in the plotting area, since Plotly reports only those on data points. */
function handlePlotClick(plot, event) {
  if (clickTimer) {
    // A double click resets the zoom, and sets no key.
    clearTimeout(clickTimer);
    clickTimer = null;
    return;
  }
  const point = getDataCoordinates(plot, event);
  const { clickX, clickY } = getAxisKeys(plot);
  if (!point || !clickX) return;
  const changes = makeChanges(clickX, snapToStep(clickX, point.x));
  if (clickY) changes[clickY] = snapToStep(clickY, point.y);
  clickTimer = setTimeout(() => {
    clickTimer = null;
    updateState(changes);
  }, DOUBLE_CLICK_MS);
}

captureEvents(["keydown", "keyup"], ({ target, repeat }) => {
  isKeyRepeating = repeat && Boolean(target.closest("#slider-eps"));
});
addEventListener(
  "blur",
  () => {
    isKeyRepeating = false;
  },
  true,
);

captureEvents(["pointerdown"], ({ target, clientX, clientY }) => {
  draggedId = target.closest("[id^=slider-]")?.id;
  press = { plot: target.closest(".draglayer")?.closest(".plot"), x: clientX, y: clientY };
});

// This follows the listeners above, so that the scheduler sees no gap between playback and a drag.
captureEvents(["pointerdown", "keydown"], ({ target }) => {
  if (target.closest?.("[data-key=eps]")) stopPlayback();
});

// The plot of the parameter plane cannot be zoomed. A drag on it sets both parameters instead.
captureEvents(["pointermove"], (event) => {
  const { clickX, clickY } = getAxisKeys(press?.plot);
  const point = event.buttons && clickY === "eps2" && getDataCoordinates(press.plot, event);
  if (!point) return;
  draggedId = "plot";
  const changes = { [clickX]: snapToStep(clickX, point.x), [clickY]: snapToStep(clickY, point.y) };
  updateState(changes, { isTransient: true });
});

captureEvents(["pointerup", "pointercancel"], (event) => {
  if (draggedId) setTimeout(emit, 0, "released"); // after the slider has reported its last position
  const { plot, x, y } = press ?? {};
  draggedId = null;
  press = null;
  if (event.type !== "pointerup" || !plot) return;
  const distance = Math.hypot(event.clientX - x, event.clientY - y);
  if (distance <= MAX_CLICK_DISTANCE_PX) handlePlotClick(plot, event);
});
