// Drawing figures with Plotly: the theme, fast updates during a drag, and zoom that survives them.
// The standalone report embeds this module and its imports, so they must not need Dash or a server.
import { emit, listen } from "./dom.js";
import { getLegendGroup, renderLegend } from "./legends.js";
import { canOverlay, drawOverlay, getAxis } from "./overlay.js";

const IS_TOUCH_SCREEN = matchMedia("(pointer: coarse)").matches;
const PLOTLY_CONFIG = {
  displaylogo: false,
  displayModeBar: IS_TOUCH_SCREEN ? false : "hover", // without hover it would cover the curves
  showSendToCloud: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d"]],
  doubleClick: "reset",
  showTips: false,
};
const AXIS_STYLE = {
  gridcolor: "$grid",
  linecolor: "$faint",
  showline: true,
  zeroline: false,
  ticklabelstandoff: 2,
};
const MIN_HEIGHT_PX = 100; // Plotly cannot lay out a plot that is all margin
const MIN_WIDTH_PX = 200;

const drawings = new Map(); // by plot element: { figure, traces, overlaidIndices }
const userOptions = new WeakMap(); // by plot element: { pinnedFigure, hiddenGroups }
const jsonCache = new WeakMap(); // the frames of a sweep share most of their objects

const resizeObserver = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (!target.isConnected || !target._fullLayout) continue;
    const { width, height } = target._fullLayout;
    const change = Math.abs(width - target.clientWidth) + Math.abs(height - target.clientHeight);
    if (change > 2) redrawPlot(target);
  }
});

function getUserOptions(plot) {
  if (!userOptions.has(plot)) userOptions.set(plot, { hiddenGroups: new Set() });
  return userOptions.get(plot);
}

function toJson(object) {
  if (!jsonCache.has(object)) jsonCache.set(object, JSON.stringify(object));
  return jsonCache.get(object);
}

export function mapValues(object, transform) {
  return Object.fromEntries(
    Object.entries(object).map(([key, value]) => [key, transform(value, key)]),
  );
}

function decodeArray({ dtype, bdata }) {
  const text = atob(bdata);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new (dtype === "f4" ? Float32Array : Float64Array)(bytes.buffer);
}

/** Copy part of a figure: decode arrays, read `$name` colours from `style`, and scale sizes. */
function resolveValues(value, style, scale, key = "") {
  if (typeof value === "string" && value.startsWith("$") && key.includes("color")) {
    return style.getPropertyValue(`--${value.slice(1)}`).trim();
  }
  if (typeof value === "number") return key === "width" || key === "size" ? value * scale : value;
  if (Array.isArray(value)) return value.map((item) => resolveValues(item, style, scale, key));
  if (value === null || typeof value !== "object") return value;
  if ("bdata" in value) return decodeArray(value);
  return mapValues(value, (child, childKey) => resolveValues(child, style, scale, childKey));
}

function applyTheme(layout, scale) {
  const themedLayout = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "$text" },
    paper_bgcolor: "$card",
    plot_bgcolor: "$card",
    showlegend: false,
    modebar: { orientation: "v", bgcolor: "$veil", color: "$muted", activecolor: "$text" },
    hovermode: "closest",
    dragmode: IS_TOUCH_SCREEN ? false : "zoom",
    uirevision: "constant",
    ...layout,
    margin: mapValues({ l: 56, r: 12, t: 8, b: 40, ...layout.margin }, (size) => size * scale),
  };
  for (const name of Object.keys(layout).filter((key) => /^[xy]axis/.test(key))) {
    const title = { standoff: 6, font: { size: 12 }, ...layout[name].title };
    // The user's zoom lasts for as long as the axis keeps its title.
    themedLayout[name] = { ...AXIS_STYLE, uirevision: title.text, ...layout[name], title };
  }
  return themedLayout;
}

/** Return whether a trace shows data, unlike a cursor, a guide line or a band. */
export function isDataTrace(trace) {
  return trace.hoverinfo !== "skip" || trace.mode === "markers";
}

function toPinnedTrace(trace) {
  return {
    ...trace,
    name: `Pinned: ${trace.name}`,
    meta: { results: trace.meta?.results, pinned: true },
    showlegend: false,
    opacity: 0.45,
    text: [],
    fill: "none",
    line: { ...trace.line, color: "$muted" },
    marker: { ...trace.marker, color: "$muted", line: { ...trace.marker?.line, color: "$muted" } },
  };
}

/** Return the pinned traces of `plot` whose axes have the same titles in `layout`. */
function getPinnedTraces(plot, layout) {
  const { pinnedFigure } = getUserOptions(plot);
  const hasSameTitle = (axisId) =>
    getAxis(pinnedFigure.layout, axisId)?.title.text === getAxis(layout, axisId)?.title.text;
  return (pinnedFigure?.data ?? []).filter(
    ({ xaxis = "x", yaxis = "y" }) => hasSameTitle(xaxis) && hasSameTitle(yaxis),
  );
}

/** Return the indices of the traces that differ from `drawing`, or null if its structure does. */
function findChangedTraces(drawing, layout, traces) {
  const describe = (list) => list.map(({ mode, xaxis, yaxis }) => [mode, xaxis, yaxis]).join();
  if (!drawing || toJson(layout) !== toJson(drawing.figure.layout)) return null;
  if (describe(traces) !== describe(drawing.traces)) return null;
  return [...traces.keys()].filter(
    (index) => toJson(traces[index]) !== toJson(drawing.traces[index]),
  );
}

function updateLegend(plot, traces, scale) {
  const { hiddenGroups } = getUserOptions(plot);
  renderLegend(plot, traces, scale, hiddenGroups, (group) => {
    if (!hiddenGroups.delete(group)) hiddenGroups.add(group);
    redrawPlot(plot);
  });
}

/**
 * Draw `figure` in the element `plot`. If `isDraft`, as during a drag, changed traces go on the
 * overlay where possible, until `flushOverlay` is called.
 */
export function drawFigure(plot, figure, isDraft = false) {
  const previous = drawings.get(plot);
  // Axes that a later result will determine stay as they are until then.
  if (isDraft && previous && figure.layout.meta?.provisional) {
    figure = { ...figure, layout: previous.figure.layout };
  }
  for (const trace of figure.data) trace.name ??= "";
  const traces = [...getPinnedTraces(plot, figure.layout), ...figure.data];
  const changedIndices = findChangedTraces(previous, figure.layout, traces);
  if (changedIndices?.length === 0 && (isDraft || !previous.overlaidIndices.size)) return;

  const style = getComputedStyle(document.documentElement);
  const scale = parseFloat(style.fontSize) / 16;
  const traceScale = scale > 1 ? 1.2 * scale : scale; // a projector blurs thin lines
  const resolveTrace = (index) => ({
    ...resolveValues(traces[index], style, traceScale),
    uid: `n${index}`,
    visible: !getUserOptions(plot).hiddenGroups.has(getLegendGroup(traces[index])),
  });

  if (isDraft && changedIndices?.every((index) => canOverlay(traces[index]))) {
    const overlaidIndices = new Set([...previous.overlaidIndices, ...changedIndices]);
    drawings.set(plot, { figure, traces, overlaidIndices });
    for (const index of changedIndices) plot.data[index] = resolveTrace(index);
    const overlaidTraces = plot.data.filter((_, index) => overlaidIndices.has(index));
    updateLegend(plot, plot.data, scale);
    drawOverlay(plot, overlaidTraces);
    return;
  }

  drawings.set(plot, { figure, traces, overlaidIndices: new Set() });
  const data = [...traces.keys()].map(resolveTrace);
  updateLegend(plot, data, scale);
  const layout = resolveValues(applyTheme(figure.layout, scale), style, scale);
  layout.width = Math.max(plot.clientWidth, MIN_WIDTH_PX * scale);
  layout.height = Math.max(plot.clientHeight, MIN_HEIGHT_PX * scale);
  Plotly.react(plot, data, layout, PLOTLY_CONFIG);
  plot.removeAllListeners("plotly_click");
  plot.on("plotly_click", ({ points }) => emit("selected", points[0].data.meta?.sets));
  drawOverlay(plot, []);
  resizeObserver.observe(plot);
}

export function redrawPlot(plot) {
  const drawing = drawings.get(plot);
  if (!drawing) return;
  drawings.delete(plot);
  drawFigure(plot, drawing.figure);
}

/** Have Plotly draw the traces that are on the overlay, if any. */
export function flushOverlay(plot) {
  if (drawings.get(plot)?.overlaidIndices.size) redrawPlot(plot);
}

export function clearPlot(plot) {
  if (!drawings.delete(plot)) return;
  resizeObserver.unobserve(plot);
  drawOverlay(plot, []);
  Plotly.purge(plot);
  renderLegend(plot, [], 1, new Set());
}

/** Move the cursor of ε to `value`, and empty the traces that hold only for the figure's own ε. */
export function moveCursor(plot, value) {
  const figure = drawings.get(plot)?.figure;
  if (!figure) return;
  const data = figure.data.map((trace) => {
    if (trace.meta?.hiddenInDrag) return { ...trace, x: [], y: [] };
    return trace.meta?.follows === "ε" ? { ...trace, x: [value, value, value] } : trace;
  });
  drawFigure(plot, { ...figure, data }, true);
}

/** Draw the data traces of `figure` in grey behind those of `plot`, or none if it is null. */
export function setPinnedFigure(plot, figure) {
  const options = getUserOptions(plot);
  if (!figure && !options.pinnedFigure) return;
  const traces = figure?.data.filter((trace) => trace.type !== "heatmap" && isDataTrace(trace));
  options.pinnedFigure = figure && { layout: figure.layout, data: traces.map(toPinnedTrace) };
  redrawPlot(plot);
}

/** Return the data coordinates `{ x, y }` of a pointer event in the first subplot, or null. */
export function getDataCoordinates(plot, event) {
  const { xaxis, yaxis } = plot._fullLayout ?? {};
  if (!xaxis) return null;
  const { left, top } = plot.getBoundingClientRect();
  const x = event.clientX - left - xaxis._offset;
  const y = event.clientY - top - yaxis._offset;
  if (x < 0 || x > xaxis._length || y < 0 || y > yaxis._length) return null;
  return { x: xaxis.p2d(x), y: yaxis.p2d(y) };
}

// Release the plots of the previous layout, which Plotly and this module would otherwise retain.
listen("opened", () => {
  for (const plot of drawings.keys()) if (!plot.isConnected) clearPlot(plot);
});
