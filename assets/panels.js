// Showing one panel's response: its figure, table, text and the progress of its tasks.
import { copyDisplayOptionsToLinks } from "./display.js";
import { createElement, selectAll, setText } from "./dom.js";
import { BASE_PATH } from "./http.js";
import { patchMarkup } from "./markup.js";
import { reloadPage } from "./navigation.js";
import { clearPlot, drawFigure } from "./plots.js";
import { getModelKey, updateState } from "./state.js";

const RUN_LABELS = { offered: "Run", cancelled: "Run again", failed: "Try again" }; // by status

let tuningModelKey = null;

/**
 * Let the next tuning result for the current model update the state. A cached result must not,
 * or Back would lead straight to the tuned state again.
 */
export function acceptNextTuningResult() {
  tuningModelKey = getModelKey();
}

function applyTuningResult(changes) {
  if (tuningModelKey === getModelKey()) updateState(changes);
  tuningModelKey = null;
}

function createTable([header, ...rows]) {
  const table = createElement("table");
  const headerRow = table.createTHead().insertRow();
  for (const textContent of header) {
    headerRow.append(createElement("th", { textContent, scope: "col" }));
  }
  const body = table.createTBody();
  for (const row of rows) {
    body.insertRow().append(...row.map((textContent) => createElement("td", { textContent })));
  }
  return table;
}

function describeTask({ label, status, queue_position: position, message }) {
  if (message || status === "failed") return message;
  if (status === "queued" && position) return `${label}: number ${position} in the queue`;
  return status === "cancelled" ? `${label}: cancelled.` : `${label}…`;
}

function needsProgressRow({ message, status, is_final, is_slow }) {
  if (message) return true;
  return status === "failed" ? !is_final : is_slow && status !== "waiting";
}

function createProgressRow({ name, label }) {
  const row = createElement("div");
  const button = createElement("button", { type: "button" });
  const bar = createElement("progress", { max: 1, ariaLabel: label });
  row.append(createElement("span"), bar, button);
  row.dataset.name = name;
  button.dataset.task = name;
  return row;
}

/** Update a row for each task. Rows are reused, so that no button is replaced during a click. */
function showProgress(panel, allTasks) {
  const container = panel.querySelector(".progress");
  const tasks = allTasks.filter(needsProgressRow);
  for (const row of [...container.children]) {
    if (tasks.some(({ name }) => name === row.dataset.name)) continue;
    if (row.contains(document.activeElement)) {
      panel.tabIndex = -1;
      panel.focus({ preventScroll: true });
    }
    row.remove();
  }
  for (const task of tasks) {
    const row =
      container.querySelector(`[data-name="${task.name}"]`) ??
      container.appendChild(createProgressRow(task));
    const [text, bar, button] = row.children;
    const runLabel = RUN_LABELS[task.status];
    text.textContent = describeTask(task);
    bar.hidden = Boolean(runLabel);
    if (task.fraction) bar.value = task.fraction;
    else bar.removeAttribute("value");
    button.textContent = runLabel ?? "Cancel";
    button.hidden = task.is_final;
    button.className = task.status === "offered" ? "primary" : "";
    button.dataset.action = runLabel ? "run" : "cancel";
  }
}

/** Show a PanelResponse in the element `panel`. `isDraft` is passed to `drawFigure`. */
export function showResponse(panel, { content, tasks, pending, unchanged }, isDraft) {
  if (content?.reopen) {
    setTimeout(reloadPage);
    return;
  }
  if (content?.changes) setTimeout(applyTuningResult, 0, content.changes);
  showProgress(panel, tasks);
  panel.classList.toggle("pending", pending);
  if (unchanged) return;
  // While new content is pending, the previous content stays, dimmed.
  if (content || !pending) showContent(panel, content, isDraft);
  else panel.classList.add("stale");
}

/** Show `content` in the element `panel`, or empty the panel if it is null. */
export function showContent(panel, content, isDraft) {
  const { figure, text, rows, markup, link, tone } = content ?? {};
  const plot = panel.querySelector(".plot");
  panel.classList.remove("stale");
  panel.classList.toggle("bad", tone === "bad");
  panel.classList.toggle("blank", !figure);
  for (const button of selectAll("[data-needs-content]", panel)) {
    button.disabled = !(plot ? figure : content);
  }
  setText(panel.querySelector(".words"), text ?? "");
  panel.querySelector(".table")?.replaceChildren(...(rows?.length ? [createTable(rows)] : []));
  const markupContainer = panel.querySelector(".markup");
  if (markupContainer) patchMarkup(markupContainer, markup ?? "");
  const hasLink = link !== undefined;
  if (hasLink) document.getElementById("carry")?.setAttribute("href", `${BASE_PATH}?${link}`);
  if (hasLink || markup) copyDisplayOptionsToLinks();
  if (!plot) return;
  plot.style.setProperty("--rows", figure?.layout.meta?.rows ?? 1);
  if (figure) drawFigure(plot, figure, isDraft);
  else clearPlot(plot);
}
