// Downloading a plot as an SVG or PNG image, or its data as CSV.
import { getSliderRange } from "./controls.js";
import { createElement } from "./dom.js";
import { hasLegendEntry, unescapeLabel } from "./legends.js";
import { getAxis } from "./overlay.js";
import { isDataTrace, mapValues } from "./plots.js";
import { getPageMetadata, getValue } from "./state.js";

const SCREEN_PNG_SCALE = 3;
const PRINT_PNG_SCALE = 600 / 96; // 600 dpi

/** Quote a label. One that a spreadsheet would evaluate as a formula gets a leading apostrophe. */
function toCsvField(label) {
  const text = unescapeLabel(label).replace(/^[=+\-@\t\r]/, "'$&");
  return `"${text.replaceAll('"', '""')}"`;
}

/** Return what to export for a trace: its `meta.results` (see plotting/style.py), or itself. */
function getExportedSeries(trace) {
  if (!trace.meta?.results) return isDataTrace(trace) ? [trace] : [];
  return trace.meta.results.map((series) => ({
    ...series,
    name: trace.name + (series.suffix ?? ""),
  }));
}

/** Return `[x, y, z]` for each point. A heat map's `x` and `y` are cell edges on log axes. */
function listPoints({ x, y, z }) {
  if (!z) return Array.from(x, (value, index) => [value, y ? y[index] : "", ""]);
  const getCentre = (edges, index) => Math.sqrt(edges[index] * edges[index + 1]);
  return z.flatMap((values, row) =>
    values.map((value, column) => [getCentre(x, column), getCentre(y, row), value ?? NaN]),
  );
}

function formatCsv(plot) {
  const lines = ["series,x,y,z,x is,y is"];
  const getTitle = (axisId) => toCsvField(getAxis(plot.layout, axisId).title.text);
  for (const trace of plot.data) {
    for (const series of getExportedSeries(trace)) {
      const name = toCsvField(series.name);
      const titles = [getTitle(trace.xaxis ?? "x"), series.y ? getTitle(trace.yaxis ?? "y") : ""];
      for (const point of listPoints(series)) {
        if (!point.some(Number.isNaN)) lines.push([name, ...point, ...titles].join());
      }
    }
  }
  return `\ufeff${lines.join("\n")}\n`;
}

/** Return the figure as it is displayed, with Plotly's legend in place of the HTML one. */
function toExportFigure({ data, layout, clientWidth, clientHeight }) {
  const pinnedIndex = data.findIndex((trace) => trace.meta?.pinned && trace.x.length);
  return {
    data: data.map((trace, index) =>
      index === pinnedIndex
        ? { ...trace, name: "Pinned", showlegend: true }
        : { ...trace, showlegend: hasLegendEntry(trace) },
    ),
    layout: {
      ...layout,
      width: Math.max(clientWidth, 560),
      height: Math.max(clientHeight, 300) + 40,
      showlegend: true,
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
    },
  };
}

/** Copy part of a figure with its line widths, sizes and margins multiplied by `scale`. */
function scaleSizes(value, scale, key = "") {
  if (typeof value === "number") return /^(width|size|[lrtb])$/.test(key) ? value * scale : value;
  if (Array.isArray(value)) return value.map((item) => scaleSizes(item, scale));
  if (value?.constructor !== Object) return value;
  return mapValues(value, (child, childKey) => scaleSizes(child, scale, childKey));
}

/** Fit a figure to a journal's column: undo the page's magnification, and apply `printScale`. */
function fitToColumn(figure, [width, height, printScale]) {
  const { data, layout } = scaleSizes(figure, (printScale * 13) / figure.layout.font.size);
  return { data, layout: { ...layout, width, height } };
}

function getFileStem(panel) {
  const parts = [panel.dataset.panel];
  if (getSliderRange("eps")) {
    parts.push(getValue("preset") ?? "data", "eps", document.getElementById("box-eps").value);
  }
  if (panel.classList.contains("pending")) parts.push("unfinished");
  return parts.join("-").replace(/[^\w.-]/g, "");
}

/** Download the plot of the element `panel`. `format` is "svg", "png" or "csv". */
export function exportPlot(panel, format) {
  const plot = panel.querySelector(".plot");
  if (!plot.data || panel.classList.contains("stale")) return;
  const filename = getFileStem(panel);
  if (format === "csv") {
    const href = URL.createObjectURL(new Blob([formatCsv(plot)], { type: "text/csv" }));
    createElement("a", { href, download: `${filename}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 10_000);
    return;
  }
  const columnSize = getPageMetadata().column_sizes[panel.querySelector(".size").value];
  const figure = columnSize ? fitToColumn(toExportFigure(plot), columnSize) : toExportFigure(plot);
  const { width, height } = figure.layout;
  const pngScale = columnSize ? PRINT_PNG_SCALE : SCREEN_PNG_SCALE;
  const scale = format === "png" ? pngScale : 1;
  Plotly.downloadImage(figure, { format, filename, width, height, scale });
}
