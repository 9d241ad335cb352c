// A plot's legend, as HTML above it. Plotly's legend takes a row for each entry on a narrow plot,
// and is laid out again at every redraw. Exported images still use Plotly's.
import { createElement } from "./dom.js";

const CIRCLE_PATH = "M-1 0a1 1 0 1 0 2 0a1 1 0 1 0-2 0";
const SYMBOL_PATHS = {
  circle: CIRCLE_PATH,
  "circle-dot": `${CIRCLE_PATH}M-.15 0h.3`,
  square: "M-1-1h2v2h-2z",
  diamond: "M0-1.3L1.3 0L0 1.3L-1.3 0z",
  "triangle-up": "M0-1L1.1.8H-1.1z",
  star: "M0-1.3L.8 1.1L-1.2-.4H1.2L-.8 1.1z",
  "x-thin": "M-1-1L1 1M-1 1L1-1",
  asterisk: "M-1.2 0H1.2M0-1.2V1.2M-.9-.9L.9.9M-.9.9L.9-.9",
  "line-ew": "M-1.3 0H1.3",
  "line-ns": "M0-1.3V1.3",
};
const DASH_ARRAYS = { dot: "2 3", dash: "7 4", dashdot: "7 3 2 3", solid: "none" };

/** Return the SVG path of a Plotly marker symbol, with a radius of about 1. */
export function getSymbolPath(symbol) {
  return SYMBOL_PATHS[symbol.replace("-open", "")];
}

function createSvgElement(tagName, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function createSwatch({ mode, line = {}, marker = {}, fill, fillcolor }, scale) {
  const paths = [];
  if (fill === "toself") {
    paths.push({ d: "M-11-5h22v10h-22z", fill: fillcolor });
  } else if (mode.includes("lines")) {
    paths.push({
      d: "M-11 0H11",
      stroke: line.color,
      "stroke-width": line.width / scale,
      "stroke-dasharray": DASH_ARRAYS[line.dash] ?? line.dash ?? "none",
    });
  }
  if (mode.includes("markers")) {
    const { symbol = "circle", size = 6 * scale, color = line.color } = marker;
    const radius = Math.min(4, Math.max(1.5, size / scale / 2));
    paths.push({
      d: getSymbolPath(symbol),
      transform: `scale(${radius})`,
      stroke: color,
      "stroke-width": 1.4 / radius,
      fill: symbol.includes("open") ? "none" : color,
    });
  }
  const viewBox = mode.includes("lines") ? "-11 -6 22 12" : "-6 -6 12 12";
  const children = paths.map((attributes) => createSvgElement("path", attributes));
  return createSvgElement("svg", { viewBox, "aria-hidden": true }, ...children);
}

/** Return the text of a label that was escaped for Plotly. DOMParser runs no scripts. */
export function unescapeLabel(label) {
  return new DOMParser().parseFromString(label, "text/html").body.textContent;
}

/** Return the group that a trace is hidden with: "Name" for "Name", "Name, …" and "Name peaks". */
export function getLegendGroup(trace) {
  return trace.name.split(/,| peaks$/)[0];
}

export function hasLegendEntry(trace) {
  return Boolean(trace.mode) && trace.showlegend !== false && trace.y.some(Number.isFinite);
}

/** Fill the legend of `plot`. A click on an entry calls `onToggle` with its group. */
export function renderLegend(plot, traces, scale, hiddenGroups, onToggle) {
  const legend = plot.previousElementSibling;
  const listedTraces = traces.filter(hasLegendEntry);
  const styles = listedTraces.map(({ name, line, marker }) => [name, line, marker]);
  const signature = JSON.stringify([styles, [...hiddenGroups]]);
  if (legend.dataset.signature === signature) return;
  legend.dataset.signature = signature;
  const focusedIndex = [...legend.children].indexOf(document.activeElement);
  const entries = listedTraces.map((trace) => {
    const group = getLegendGroup(trace);
    const entry = createElement("button", { type: "button" });
    entry.ariaPressed = !hiddenGroups.has(group);
    entry.append(createSwatch(trace, scale), unescapeLabel(trace.name));
    entry.addEventListener("click", () => onToggle(group));
    return entry;
  });
  legend.replaceChildren(...entries);
  entries[focusedIndex]?.focus();
}
