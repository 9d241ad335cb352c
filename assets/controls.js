// Two-way binding between the state and the sliders, text inputs and selects.
import { createElement, listen, selectAll } from "./dom.js";
import { postJson } from "./http.js";
import { setInputValue } from "./markup.js";
import { applyChanges, openQuery } from "./navigation.js";
import { getPageMetadata, getQuery, getValue, pickKeys, updateState } from "./state.js";

const EQUATIONS_DEBOUNCE_MS = 900;

// By key. They distinguish a user's move from Dash's echo of a position that was set here.
const sliderPositions = new Map();
const pendingValidations = new Map(); // by key: a token for the latest validation request
// From the last loaded page, for a change that is made while the next page is loading.
let persistentValues = {};
let sourceKeys = [];
let debounceTimer = null;

function getControl(key) {
  return document.querySelector(`.control[data-key="${CSS.escape(key)}"]`);
}

function getInput(key) {
  return document.getElementById(`box-${key}`);
}

/** Return `{ low, high, step }`, or null if the page has no slider for `key`. */
export function getSliderRange(key) {
  const { low, high, step } = getControl(key)?.dataset ?? {};
  if (low === undefined) return null;
  return { low: Number(low), high: Number(high), step: Number(step) };
}

export function clampToRange(value, { low, high }) {
  return Math.min(high, Math.max(low, value));
}

/** Return `value` as text without the rounding error of binary floating point. */
function formatNumber(value, digits = 14) {
  return String(Number(value.toPrecision(digits)));
}

/** Return `value` as text, rounded to the slider's step, or else to three significant digits. */
export function snapToStep(key, value) {
  const step = getSliderRange(key)?.step;
  return step ? formatNumber(Math.round(value / step) * step) : formatNumber(value, 3);
}

/** Return the changes that set `key`. Raw weights determine ρ, so setting ρ also rescales them. */
export function makeChanges(key, value) {
  const needsRescaling = key === "rho" && getValue("scaling") === "raw";
  return needsRescaling ? { rho: value, scaling: "rescaled" } : { [key]: value };
}

export function showInputValue(key, value) {
  setInputValue(getInput(key), value);
}

/** Show `value` in the input and on the slider of `key`, without changing the state. */
export function showControlValue(key, value) {
  if (!getControl(key) || value === undefined) return;
  showInputValue(key, value);
  const range = getSliderRange(key);
  const position = range && clampToRange(parseFloat(value), range);
  if (Number.isFinite(position) && position !== sliderPositions.get(key)) {
    sliderPositions.set(key, position);
    dash_clientside.set_props(`slider-${key}`, { value: position });
  }
}

export function handleSliderMove(position, sliderId) {
  const key = sliderId.replace("slider-", "");
  if (!sliderPositions.has(key) || position === sliderPositions.get(key)) return;
  sliderPositions.set(key, position);
  updateState(makeChanges(key, formatNumber(position)), { isTransient: true });
}

/** Give each slider's thumb an accessible name. Dash renders thumbs late and without one. */
function labelThumbs(remainingAttempts = 100) {
  let isIncomplete = false;
  for (const control of selectAll(".control[data-position]")) {
    const thumb = control.querySelector("[role=slider]");
    thumb?.setAttribute("aria-label", control.dataset.name);
    isIncomplete ||= !thumb;
  }
  if (isIncomplete && remainingAttempts) setTimeout(labelThumbs, 100, remainingAttempts - 1);
}

function commitValue(key, value) {
  const { eps, reservoir } = getQuery();
  const metadata = getPageMetadata();
  if (metadata) {
    sourceKeys = metadata.source_keys;
    persistentValues = Object.fromEntries(
      metadata.persistent_keys.map((name) => [name, getValue(name)]),
    );
  }
  if (key === "preset") {
    openQuery({ ...persistentValues, preset: value, reservoir });
  } else if (key === "reservoir") {
    openQuery({ ...pickKeys(sourceKeys), eps, reservoir: value }); // each kind has its own settings
  } else if (key === "parameter_from") {
    updateState({ parameter_from: value, parameters: undefined });
  } else {
    applyChanges(makeChanges(key, value));
  }
}

/** Commit typed text if the server accepts it. Only dashboard/number_input.py parses numbers. */
async function validateAndCommit(key, text) {
  const metadata = getPageMetadata();
  const token = Symbol(key);
  pendingValidations.set(key, token);
  updateState({}); // makes the scheduler mark the page as busy
  const query = { ...getQuery(), [key]: text };
  const { errors = {}, values = {} } = await postJson("check", { query }).catch(() => ({}));
  if (pendingValidations.get(key) !== token) return;
  pendingValidations.delete(key);
  if (metadata !== getPageMetadata()) return;
  if (errors[key]) {
    showControlValue(key, getValue(key));
    showError(key, `${errors[key]} It stays at ${getValue(key)}.`);
  } else {
    commitValue(key, values[key] ?? text);
  }
}

export function isValidating() {
  return pendingValidations.size > 0;
}

function clearError(key) {
  getControl(key)?.querySelector(".problem")?.remove();
  getInput(key)?.removeAttribute("aria-describedby");
}

function showError(key, textContent) {
  clearError(key);
  const id = `problem-${key}`;
  const message = createElement("p", { id, className: "problem", role: "alert", textContent });
  getInput(key).after(message);
  getInput(key).setAttribute("aria-describedby", id);
  message.scrollIntoView({ block: "nearest" });
}

/** Commit the table of parameter values by file. Detected values are omitted to shorten the URL. */
function commitFileValues() {
  const values = selectAll(".values input").map(({ value, dataset }) =>
    value === dataset.found ? "" : value.trim().replaceAll(";", "?"),
  );
  updateState({ parameters: values.some(Boolean) ? `${values.join(";")};` : undefined });
}

document.addEventListener("change", ({ target }) => {
  if (target.matches(".values input")) return commitFileValues();
  const key = target.closest(".control[data-key]")?.dataset.key;
  if (!key || target !== getInput(key)) return;
  if ("verbatim" in target.dataset) updateState({ [key]: target.value });
  else if (target.matches("select, .markup *")) commitValue(key, target.value.trim());
  else validateAndCommit(key, target.value.trim());
});

// The equations form is validated whenever typing pauses.
document.addEventListener("input", ({ target }) => {
  clearTimeout(debounceTimer);
  if (!("verbatim" in target.dataset) || getValue("editing") !== "1") return;
  debounceTimer = setTimeout(() => {
    if (target.isConnected) updateState({ [target.closest(".control").dataset.key]: target.value });
  }, EQUATIONS_DEBOUNCE_MS);
});

listen("changed", ({ resultKeys }) => {
  for (const key of resultKeys) {
    showControlValue(key, getValue(key));
    clearError(key);
    pendingValidations.delete(key); // this change supersedes text that is being validated
  }
});

listen("opened", () => {
  sliderPositions.clear();
  for (const { dataset } of selectAll(".control[data-position]")) {
    sliderPositions.set(dataset.key, Number(dataset.position));
  }
  labelThumbs();
});
