// The sweep: frames of the panels that dashboard/sweep.py precomputes over the range of ε.
import { getSliderRange } from "./controls.js";
import { listen } from "./dom.js";
import { postJson, RETRY_DELAY_MS, sleep, TAB_ID } from "./http.js";
import { applyPatch } from "./patch.js";
import { getModelKey, getPageMetadata, getQuery, getValue } from "./state.js";

const REFINEMENT_WAIT_MS = 1000; // how long the finer levels may keep the page busy
const TARGET_FRAMES_PER_SECOND = 40;
const MAX_DRAG_GAP_SECONDS = 0.25; // a longer interval between moves is a pause, and is not counted
const SPEED_MEMORY_SECONDS = 3;

// { id, modelKey, frames: Map(value → { value, panels }), levelCounts: Map(panel name → count),
//   createdAt, isLoading }
let currentSweep = null;

// Exponentially weighted sums over the user's drags of ε. Their ratio is the speed of a drag.
let dragDistance = 0; // in slider widths
let dragSeconds = 0;
let lastMove = null;

function recordMove() {
  const { low, high } = getSliderRange("eps");
  const move = { time: performance.now() / 1000, position: getValue("eps") / (high - low) };
  const elapsedSeconds = lastMove ? move.time - lastMove.time : Infinity;
  if (elapsedSeconds < MAX_DRAG_GAP_SECONDS) {
    const decay = Math.exp(-elapsedSeconds / SPEED_MEMORY_SECONDS);
    dragDistance = decay * dragDistance + Math.abs(move.position - lastMove.position);
    dragSeconds = decay * dragSeconds + elapsedSeconds;
  }
  lastMove = move;
}

/** Return how many levels reach the target frame rate. A fast drag would skip finer frames. */
function countRequiredLevels() {
  const frameCounts = getPageMetadata().frame_counts;
  const index = frameCounts.findIndex(
    (frameCount) => frameCount * dragDistance > TARGET_FRAMES_PER_SECOND * dragSeconds,
  );
  return index < 0 ? frameCounts.length : index + 1;
}

/** Poll for a level's `[value, patch]` pairs. Return none if it fails or `sweep` is superseded. */
async function fetchLevel(sweep, level, panels) {
  const request = { tab: TAB_ID, query: getQuery(), panels, level };
  for (let attempt = 0; sweep === currentSweep && sweep.modelKey === getModelKey(); attempt++) {
    const response = await postJson("sweep", request).catch(() => ({ poll_ms: RETRY_DELAY_MS }));
    if (Array.isArray(response)) return response;
    if (!response.poll_ms) return [];
    await sleep(response.poll_ms * (1 + Math.min(attempt, 20) / 4));
  }
  if (sweep === currentSweep) currentSweep = null;
  return [];
}

async function loadLevel(sweep, level, panelNames) {
  sweep.isLoading = true;
  let contents;
  for (const [value, patch] of await fetchLevel(sweep, level, panelNames)) {
    contents = applyPatch(contents, patch);
    sweep.frames.set(value, { value, panels: { ...sweep.frames.get(value)?.panels, ...contents } });
  }
  for (const name of panelNames) sweep.levelCounts.set(name, level + 1);
  sweep.isLoading = false;
}

/** Switch to the sweep that the server has named for a model. Only one sweep is held in memory. */
export function selectSweep(id, modelKey) {
  if (!id || !getSliderRange("eps")) {
    currentSweep = null;
  } else if (id !== currentSweep?.id || modelKey !== currentSweep.modelKey) {
    const createdAt = performance.now();
    currentSweep = { id, modelKey, frames: new Map(), levelCounts: new Map(), createdAt };
  }
}

/**
 * Start loading the coarsest level that any of the panels lacks, and call `onLoad` once it is in.
 * Return whether the page should wait for it: always for level 0, and briefly for a finer level
 * unless `isServerBusy`.
 */
export function loadNextLevel(modelKey, panelNames, isServerBusy, onLoad) {
  const sweep = currentSweep;
  document.body.dataset.sweep = "none";
  if (sweep?.modelKey !== modelKey || !panelNames.length) return false;
  const levelCounts = panelNames.map((name) => sweep.levelCounts.get(name) ?? 0);
  const level = Math.min(...levelCounts);
  if (!sweep.isLoading && level < countRequiredLevels()) {
    const missingNames = panelNames.filter((_, index) => levelCounts[index] === level);
    loadLevel(sweep, level, missingNames).then(onLoad);
  }
  document.body.dataset.sweep = sweep.isLoading ? "loading" : "complete";
  const isRecent = performance.now() - sweep.createdAt < REFINEMENT_WAIT_MS;
  return sweep.isLoading && (level === 0 || (!isServerBusy && isRecent));
}

/** Return the frame nearest to ε = `value` that has all loaded panels of `panelNames`, or null. */
export function findNearestFrame(modelKey, panelNames, value) {
  if (currentSweep?.modelKey !== modelKey) return null;
  const loadedNames = panelNames.filter((name) => currentSweep.levelCounts.has(name));
  let nearest = null;
  for (const frame of currentSweep.frames.values()) {
    const isNearer = !nearest || Math.abs(frame.value - value) < Math.abs(nearest.value - value);
    if (isNearer && loadedNames.every((name) => name in frame.panels)) nearest = frame;
  }
  return nearest;
}

listen("changed", ({ resultKeys, isTransient }) => {
  if (isTransient && resultKeys.join() === "eps") recordMove();
});
