// The pinned state: a query in the URL key `pin`, whose results are drawn in grey for comparison.
import { selectAll } from "./dom.js";
import { PanelLoader } from "./http.js";
import { stopPlayback } from "./playback.js";
import { setPinnedFigure } from "./plots.js";
import { getPageMetadata, getStateKey, getValue, parseQuery, updateState } from "./state.js";

const loader = new PanelLoader("pin", showPinnedContent, clearPinnedContent);

function isPinned() {
  return getValue("pin") !== undefined;
}

function getPinnedQuery() {
  return { ...getPageMetadata().defaults, ...parseQuery(getValue("pin")) };
}

function getSummaryPanel() {
  return document.querySelector(".first-screen .sentence");
}

/** Return a phrase that names the pinned network, and the pinned preset if it is another one. */
function describePinnedState() {
  const query = getPinnedQuery();
  const select = document.getElementById("box-preset");
  const presetOption = [...select.options].find(
    ({ value }) => value === (query.preset ?? "") && value !== select.value,
  );
  const networkButton = selectAll("[data-active-when]").find(({ dataset }) =>
    Object.entries(JSON.parse(dataset.activeWhen)).every(([key, value]) => query[key] === value),
  );
  const names = [networkButton, presetOption].filter(Boolean).map((node) => node.textContent);
  const condition = presetOption ? " wherever the axes are the same" : "";
  return names.length ? `${condition} (${names.join(", ")})` : condition;
}

function showPinnedContent(name, content) {
  const panel = document.querySelector(`[data-panel="${name}"]`);
  if (panel === getSummaryPanel()) {
    const text = `Pinned, in grey${describePinnedState()}: ${content?.text ?? ""}`;
    panel.querySelector(".pinned").textContent = text;
  } else {
    setPinnedFigure(panel.querySelector(".plot"), content?.figure);
  }
}

function clearPinnedContent() {
  for (const plot of selectAll(".plot")) setPinnedFigure(plot, null);
  for (const paragraph of selectAll(".pinned")) paragraph.textContent = "";
  for (const button of selectAll("[data-action=pin]")) {
    button.textContent = isPinned() ? "Unpin" : "Pin";
  }
}

/** Load the pinned state's summary and plots among `panels`. Return whether any is pending. */
export function updatePinnedPanels(panels) {
  const summary = isPinned() && getSummaryPanel();
  if (!summary) return loader.poll(null, []);
  const names = panels
    .filter(({ element, plot }) => element === summary || plot)
    .map((panel) => panel.name);
  return loader.poll({ ...getPinnedQuery(), var: getValue("var") }, names);
}

export function togglePin() {
  stopPlayback();
  const preset = getPageMetadata()?.values.preset;
  const query = { preset, ...Object.fromEntries(JSON.parse(getStateKey())) };
  if (!query.preset) delete query.preset;
  updateState({ pin: isPinned() ? undefined : new URLSearchParams(query).toString() });
}
