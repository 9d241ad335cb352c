// Drawing the traces that change during a drag on a canvas over Plotly's axes, which is far faster
// than a redraw by Plotly.
import { createElement, selectAll } from "./dom.js";
import { getSymbolPath } from "./legends.js";

const DASH_PATTERNS = { dot: [1, 1], dash: [3, 3], dashdot: [3, 1, 1, 1], solid: [] };
// By the two words of Plotly's `textposition`: [baseline, offset in pixels], and the alignment.
const TEXT_BASELINES = { top: ["bottom", -3], middle: ["middle", 0], bottom: ["top", 3] };
const TEXT_ALIGNMENTS = { left: "right", center: "center", right: "left" };
const MAX_COORDINATE_PX = 1e4;

const symbolCache = new Map(); // Path2D by symbol name

/** Return the layout's axis for the id that a trace uses, such as "x" or "y2". */
export function getAxis(layout, axisId) {
  return layout[axisId.replace(/^./, "$&axis")];
}

/** Stroke a polyline through `points`, in which null leaves a gap. */
function drawLine(context, points, { color, width, dash }) {
  context.beginPath();
  for (const [index, point] of points.entries()) {
    if (point && points[index - 1]) context.lineTo(...point);
    else if (point) context.moveTo(...point);
  }
  const dashUnit = Math.max(width, 3); // as in Plotly
  const pattern = DASH_PATTERNS[dash ?? "solid"]?.map((length) => length * dashUnit);
  context.setLineDash(pattern ?? dash.split(",").map(parseFloat));
  Object.assign(context, { strokeStyle: color, lineWidth: width });
  context.stroke();
}

function drawMarkers(context, points, { color, size, symbol, line }) {
  if (!symbolCache.has(symbol)) symbolCache.set(symbol, new Path2D(getSymbolPath(symbol)));
  const path = new Path2D();
  for (const [x, y] of points.filter(Boolean)) {
    path.addPath(symbolCache.get(symbol), { a: size / 2, d: size / 2, e: x, f: y });
  }
  context.setLineDash([]);
  Object.assign(context, { fillStyle: color, strokeStyle: color, lineWidth: line?.width });
  if (line) context.stroke(path);
  else context.fill(path);
}

function drawLabels(context, points, { text, textposition, textfont }, { font, plot_bgcolor }) {
  context.setLineDash([]);
  context.font = `${font.size}px ${font.family}`;
  context.fillStyle = textfont?.color ?? font.color;
  Object.assign(context, { strokeStyle: plot_bgcolor, lineWidth: 3 });
  for (const [index, point] of points.entries()) {
    if (!point || !text[index]) continue;
    const position = Array.isArray(textposition) ? textposition[index] : textposition;
    const [vertical, horizontal = "center"] = position.split(" ");
    const [textBaseline, offset] = TEXT_BASELINES[vertical];
    Object.assign(context, { textAlign: TEXT_ALIGNMENTS[horizontal], textBaseline });
    context.strokeText(text[index], point[0], point[1] + offset);
    context.fillText(text[index], point[0], point[1] + offset);
  }
}

function clampCoordinate(pixels) {
  return Math.max(-MAX_COORDINATE_PX, Math.min(MAX_COORDINATE_PX, pixels));
}

function drawTrace(context, trace, layout) {
  const xAxis = getAxis(layout, trace.xaxis ?? "x");
  const yAxis = getAxis(layout, trace.yaxis ?? "y");
  const points = Array.from(trace.x, (x, index) => {
    const point = [xAxis._offset + xAxis.c2p(x), yAxis._offset + yAxis.c2p(trace.y[index])];
    return Number.isFinite(point[0] + point[1]) ? point.map(clampCoordinate) : null;
  });
  context.save();
  context.beginPath();
  context.rect(xAxis._offset, yAxis._offset, xAxis._length, yAxis._length);
  context.clip();
  Object.assign(context, { lineJoin: "round", globalAlpha: trace.opacity ?? 1 });
  if (trace.mode.includes("lines")) drawLine(context, points, trace.line);
  if (trace.mode.includes("markers")) drawMarkers(context, points, trace.marker);
  if (trace.mode.includes("text")) drawLabels(context, points, trace, layout);
  context.restore();
}

export function canOverlay({ type, fill, mode, marker }) {
  return !type && !fill && (!mode.includes("markers") || Boolean(marker?.color));
}

/** Draw `traces` on the canvas, and hide Plotly's copies. An empty list removes the canvas. */
export function drawOverlay(plot, traces) {
  const hiddenClasses = traces.map(({ uid }) => `trace${uid}`);
  for (const { style, classList } of selectAll(".scatterlayer .trace", plot)) {
    style.visibility = hiddenClasses.some((name) => classList.contains(name)) ? "hidden" : "";
  }
  let canvas = plot.querySelector("canvas.overlay");
  if (!traces.length) return canvas?.remove();
  const layout = plot._fullLayout;
  if (!canvas) {
    const [width, height] = [layout.width * devicePixelRatio, layout.height * devicePixelRatio];
    canvas = plot.appendChild(createElement("canvas", { className: "overlay", width, height }));
    canvas.style.width = `${layout.width}px`;
  }
  const context = canvas.getContext("2d");
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, layout.width, layout.height);
  for (const trace of traces) if (trace.visible) drawTrace(context, trace, layout);
}
