// Keeping the panels in sync with the state: from the sweep while ε moves, otherwise by request.
//
// At most one request is in flight, and the next one carries the latest state. A drag therefore
// paints as fast as the server responds, and never builds up a backlog.
import { isValidating, showControlValue, showInputValue } from "./controls.js";
import { emit, listen, selectAll, showNotices } from "./dom.js";
import { isDragging, isDraggingParameter } from "./gestures.js";
import {
  increaseTimeout,
  postJson,
  RETRY_DELAY_MS,
  sleep,
  TAB_ID,
  UNREACHABLE_NOTICE,
  UnauthorizedError,
} from "./http.js";
import { updateQuiz } from "./lessons.js";
import { showContent, showResponse } from "./panels.js";
import { updatePinnedPanels } from "./pins.js";
import { isPlaying } from "./playback.js";
import { flushOverlay, moveCursor } from "./plots.js";
import {
  getModelKey,
  getPageMetadata,
  getQuery,
  getStateKey,
  getValue,
  saveToHistory,
} from "./state.js";
import { findNearestFrame, loadNextLevel, selectSweep } from "./sweep.js";
import { isSavingCorrections } from "./uploads.js";

const IDLE_MS = 250; // how long a slider must be still before slow jobs are started
const STALE_MS = 350; // how long a panel may be out of date before it is dimmed
const INITIAL_TIMEOUT_MS = 8000;
const UPDATE_INTERVAL_MS = 16;

// By name: { name, element, plot, dragMode, isVisible }, and from the panel's last response
// { response, stateKey, modelKey, pollAt }.
const panels = new Map();
const lastMoveAt = { model: -Infinity, parameter: -Infinity };
let pendingRequest = null; // { query, stateKey, modelKey, dragTarget, sentAt }
let timeoutMs = INITIAL_TIMEOUT_MS;
let failureCount = 0; // of consecutive requests
let updateTimer = null;
let switches = {}; // by task name: true if the user started the task, false if they cancelled it
const retriedTasks = []; // the failed tasks that the next request runs again
let throttleMs = 0; // the interval that the server asks for between the requests of a drag
let throttleStart = 0;
let currentFrame = null; // the frame of the sweep that is on screen

const visibilityObserver = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      const panel = panels.get(target.dataset.panel);
      if (panel?.element === target) panel.isVisible = isIntersecting;
    }
    updatePanels();
  },
  { threshold: 0.05 },
);

function isSweeping() {
  return isPlaying() || isDraggingParameter();
}

function isServerBusy() {
  return throttleMs > STALE_MS;
}

/** Return what the user is changing: "model", "parameter" (only ε) or "none". */
function getDragTarget() {
  const now = performance.now();
  if (now - lastMoveAt.model < IDLE_MS) return "model";
  return isSweeping() || now - lastMoveAt.parameter < IDLE_MS ? "parameter" : "none";
}

/** Return whether a fast task is about to improve `response`, so that a full redraw can wait. */
function isProvisional(response) {
  return response?.pending && !response.tasks.some((task) => task.is_slow);
}

/** While a frame is on screen, only a kept panel, which does not depend on ε, can be outdated. */
function isOutdated(panel, stateKey, modelKey) {
  if (!currentFrame) return panel.stateKey !== stateKey;
  return panel.dragMode === "keep" && panel.modelKey !== modelKey;
}

/** Return whether it is time to poll a pending panel whose tasks the drag does not outdate. */
function shouldPoll({ response, dragMode, pollAt }, dragTarget) {
  if (!response?.pending || dragTarget === "model" || performance.now() < pollAt) return false;
  if (dragTarget === "none") return true;
  const isKept = !currentFrame || dragMode === "keep";
  return isKept && response.tasks.some((task) => !task.uses_parameter);
}

/** Do whatever is due, and repeat every UPDATE_INTERVAL_MS for as long as the page is busy. */
function updatePanels() {
  clearTimeout(updateTimer);
  if (!getPageMetadata()) return;
  const now = performance.now();
  const [stateKey, modelKey, dragTarget] = [getStateKey(), getModelKey(), getDragTarget()];
  const isIdle = dragTarget === "none";
  const activePanels = [...panels.values()].filter(
    ({ element, isVisible }) => isVisible || "eager" in element.dataset,
  );

  const sweptNames = activePanels
    .filter((panel) => panel.dragMode === "sweep")
    .map((panel) => panel.name);
  const isLoadingSweep =
    dragTarget !== "model" && loadNextLevel(modelKey, sweptNames, isServerBusy(), updatePanels);
  const parameter = parseFloat(getValue("eps"));
  const frame = isSweeping() ? findNearestFrame(modelKey, sweptNames, parameter) : null;
  showFrame(frame, activePanels, modelKey);

  const outdatedPanels = activePanels.filter((panel) => isOutdated(panel, stateKey, modelKey));
  const duePanels = activePanels.filter(
    (panel) => outdatedPanels.includes(panel) || shouldPoll(panel, dragTarget),
  );
  if (!pendingRequest && duePanels.length && (isIdle || now >= throttleStart + throttleMs)) {
    requestPanels(duePanels, { query: getQuery(), stateKey, modelKey, dragTarget, sentAt: now });
  }
  if (pendingRequest && now - pendingRequest.sentAt > STALE_MS) {
    for (const { element } of outdatedPanels) element.classList.add("stale");
  }

  if (isIdle && !isDragging()) saveToHistory();
  if (isIdle && !pendingRequest) {
    for (const { plot, response } of panels.values()) {
      if (!isProvisional(response)) flushOverlay(plot);
    }
  }

  const isQuizPending = updateQuiz();
  const isPinPending = updatePinnedPanels(activePanels);
  const isBusy =
    !isIdle ||
    pendingRequest ||
    isLoadingSweep ||
    isQuizPending ||
    isPinPending ||
    isValidating() ||
    isSavingCorrections() ||
    activePanels.some(({ response }) => response?.pending);
  document.body.dataset.state = isBusy ? "busy" : "ready";
  if (isBusy || isDragging()) updateTimer = setTimeout(updatePanels, UPDATE_INTERVAL_MS);
}

/** Show a frame of the sweep with its own ε, or if `frame` is null, return to the state's ε. */
function showFrame(frame, activePanels, modelKey) {
  const previousFrame = currentFrame;
  currentFrame = frame;
  if (frame || previousFrame) showInputValue("eps", frame?.value ?? getValue("eps"));
  if (!frame || frame === previousFrame) return;
  for (const panel of activePanels) {
    panel.stateKey = null;
    const content = frame.panels[panel.name];
    if (content) {
      showContent(panel.element, content, true);
    } else if (panel.dragMode === "keep" && panel.modelKey === modelKey) {
      moveCursor(panel.plot, Number(frame.value));
    } else {
      panel.element.classList.add("stale");
    }
  }
  emit("drawn", { ...getQuery(), eps: frame.value });
}

async function requestPanels(duePanels, request) {
  pendingRequest = request;
  throttleStart = performance.now();
  const polledPanels = duePanels.filter((panel) => panel.stateKey === request.stateKey);
  const message = {
    tab: TAB_ID,
    query: request.query,
    panels: duePanels.map((panel) => panel.name),
    drag_target: request.dragTarget,
    switches,
    retry: retriedTasks.splice(0),
    etags: Object.fromEntries(polledPanels.map(({ name, response }) => [name, response.etag])),
  };
  const signal = AbortSignal.timeout(timeoutMs);
  const response = await postJson("panels", message, { signal }).catch((error) => ({ error }));
  if (request !== pendingRequest) return;
  if (response.panels) return handleResponse(request, response);

  if (signal.aborted) {
    timeoutMs = increaseTimeout(timeoutMs);
  } else {
    // A single failure is not reported: a web process may be restarting, or the tab closing.
    if (++failureCount > 1) showNotices([describeFailure(response.error)]);
    await sleep(RETRY_DELAY_MS);
  }
  if (request === pendingRequest) pendingRequest = null; // `updatePanels` sends the next attempt
}

function describeFailure(error) {
  const isUnauthorized = error instanceof UnauthorizedError;
  return isUnauthorized ? "The access key has changed. Reload the page." : UNREACHABLE_NOTICE;
}

function handleResponse({ query, stateKey, modelKey, dragTarget }, response) {
  pendingRequest = null;
  timeoutMs = INITIAL_TIMEOUT_MS;
  failureCount = 0;
  throttleMs = response.throttle_ms;
  selectSweep(response.sweep_id, modelKey);
  showNotices(response.notices);

  const entries = Object.entries(response.panels).filter(([name]) => panels.has(name));
  const delaysMs = entries.map(([, { poll_ms }]) => poll_ms).filter(Boolean);
  const defaultDelayMs = dragTarget === "none" ? IDLE_MS : 0;
  const pollAt = performance.now() + (delaysMs.length ? Math.min(...delaysMs) : defaultDelayMs);
  const status = { stateKey: currentFrame ? null : stateKey, modelKey, pollAt };
  for (const [name, panelResponse] of entries) {
    Object.assign(panels.get(name), status, { response: panelResponse });
  }
  // Send the next request before drawing, so that the server and the browser work in parallel.
  if (getDragTarget() === "model") updatePanels();

  for (const [name, panelResponse] of entries) {
    const { element, plot, dragMode } = panels.get(name);
    if (currentFrame && dragMode !== "keep") continue; // the sweep has moved on to another ε
    showResponse(element, panelResponse, dragTarget !== "none" || isProvisional(panelResponse));
    if (stateKey === getStateKey()) {
      const values = panelResponse.content?.values ?? {};
      for (const [key, value] of Object.entries(values)) showControlValue(key, value);
    }
    if (currentFrame) moveCursor(plot, Number(currentFrame.value));
  }
  if (!currentFrame) emit("drawn", query);
  updatePanels();
}

/** Start the task `name`, even after a failure, or cancel it. */
export function switchTask(name, shouldRun) {
  switches = { ...switches, [name]: shouldRun };
  if (shouldRun) retriedTasks.push(name);
  for (const panel of panels.values()) Object.assign(panel, { stateKey: null, modelKey: null });
  pendingRequest = null; // its response would not reflect the switch
  updatePanels();
}

listen("changed", ({ resultKeys, isTransient }) => {
  if (isTransient) {
    // A busy server is not sent the first step of a drag either.
    if (getDragTarget() === "none" && isServerBusy()) throttleStart = performance.now();
    lastMoveAt[resultKeys.join() === "eps" ? "parameter" : "model"] = performance.now();
  }
  if (resultKeys.some((key) => key !== "eps" && key !== "var")) switches = {};
  updatePanels();
});

listen("released", () => {
  Object.assign(lastMoveAt, { model: -Infinity, parameter: -Infinity });
  updatePanels();
});

listen("leaving", () => {
  for (const { element } of panels.values()) element.classList.add("stale");
  document.body.dataset.state = "busy";
  pendingRequest = null;
  currentFrame = null;
  switches = {};
  panels.clear();
  visibilityObserver.disconnect();
});

listen("opened", () => {
  for (const element of selectAll("[data-panel]")) {
    const { panel: name, dragMode } = element.dataset;
    panels.set(name, { name, element, plot: element.querySelector(".plot"), dragMode });
    element.classList.add("stale");
    visibilityObserver.observe(element);
  }
  updatePanels();
});
