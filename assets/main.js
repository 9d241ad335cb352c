// The entry point: binds the buttons, registers Dash's clientside callbacks, and starts Dash.
import { handleSliderMove } from "./controls.js";
import { listen, selectAll } from "./dom.js";
import { exportPlot } from "./exports.js";
import { getExperiment } from "./lessons.js";
import { applyChanges, beginPageLoad, finishPageLoad, openPage, openQuery } from "./navigation.js";
import { acceptNextTuningResult } from "./panels.js";
import { togglePin } from "./pins.js";
import { togglePlayback } from "./playback.js";
import { switchTask } from "./scheduler.js";
import { getPageMetadata, getUrlQuery, pickKeys, updateState } from "./state.js";
import { createExercise, deleteItem, shareItem, uploadExample } from "./uploads.js";

const FORECAST_TASK = "forecast";
const TUNING_TASK = "tune_settings";

/** Click handlers by `data-action`. Each receives the button. */
const ACTIONS = {
  theme: toggleTheme,
  projector: () => updateState({ projector: getUrlQuery().projector === "1" ? undefined : "1" }),
  reseed: () => updateState({ seed: String(Math.floor(Math.random() * 1e6)) }),
  reset: resetSettings,
  choose: ({ dataset }) => applyChanges(JSON.parse(dataset.changes)),
  play: togglePlayback,
  pin: togglePin,
  run: ({ dataset }) => runTask(dataset.task),
  cancel: ({ dataset }) => switchTask(dataset.task, false),
  tune: startTuning,
  "open-system": () => openPage("", pickKeys(getPageMetadata().source_keys)),
  copy: (button) => copyText(button.closest("[data-panel]").querySelector(".words")),
  "copy-link": (button) => copyLink(button.previousElementSibling),
  "save-svg": (button) => exportPlot(button.closest("[data-panel]"), "svg"),
  "save-png": (button) => exportPlot(button.closest("[data-panel]"), "png"),
  "save-csv": (button) => exportPlot(button.closest("[data-panel]"), "csv"),
  experiment: () => applyChanges(getExperiment()),
  guess: ({ dataset }) => applyChanges({ ...getExperiment(), guess: dataset.guess }),
  example: ({ dataset }) => uploadExample(dataset.name),
  exercise: createExercise,
  share: ({ dataset }) => shareItem(dataset.name),
  delete: ({ dataset }) => deleteItem(dataset.name),
};

function toggleTheme() {
  updateState({ theme: document.documentElement.dataset.theme === "dark" ? "light" : "dark" });
}

/** Remove all settings from the query but the kind of reservoir and the source of recordings. */
function resetSettings() {
  const sourceKeys = getUrlQuery().equations ? getPageMetadata().source_keys : ["preset", "data"];
  openQuery(pickKeys(["reservoir", ...sourceKeys]));
}

function runTask(name) {
  if (name === TUNING_TASK) acceptNextTuningResult();
  switchTask(name, true);
}

function startTuning() {
  document.getElementById("panel-tune").scrollIntoView({ block: "center" });
  runTask(TUNING_TASK);
}

function copyText(element) {
  getSelection().selectAllChildren(element);
  // The Clipboard API needs a secure context, which a lab server on plain HTTP is not.
  if (navigator.clipboard) navigator.clipboard.writeText(element.textContent);
  else document.execCommand("copy");
}

function copyLink(link) {
  link.textContent = link.href;
  copyText(link);
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-action]");
  if (button) ACTIONS[button.dataset.action](button);
  if (!target.isConnected || target.download) return;
  for (const help of selectAll("details.help[open]")) {
    if (!help.contains(target)) help.open = false;
  }
});

// A click on a mode forecasts from its frequency band.
listen("selected", (changes) => {
  if (!changes) return;
  updateState(changes);
  runTask(FORECAST_TASK);
});

document.addEventListener("keydown", ({ key }) => {
  if (key !== "Escape") return;
  for (const help of selectAll("details.help[open]")) {
    if (help.contains(document.activeElement)) help.querySelector("summary").focus();
    help.open = false;
  }
});

// Dash looks up clientside callbacks by name in this global; see dashboard/app.py. It is started
// here, and not by its inline script, which would run before this deferred module.
dash_clientside.parc = { beginPageLoad: () => beginPageLoad(), finishPageLoad, handleSliderMove };
new DashRenderer();
