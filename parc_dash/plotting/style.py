"""Builders of traces, axes and layouts, as plain dictionaries in Plotly's JSON schema.

A colour is written `$name` and resolved to the CSS variable `--name`, so one palette serves the
page and the plots in both themes. Roles also differ in line style or symbol, not in colour alone.
`**options` are further Plotly attributes.
"""

import base64
import html
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from parc_dash.arrays import Array

Attributes = dict[str, Any]
Trace = dict[str, Any]
Figure = dict[str, Any]
Range = tuple[float, float]

ACTUAL_LINE: Attributes = {"color": "$actual", "width": 4}
PREDICTED_LINE: Attributes = {"color": "$predicted", "width": 1.8, "dash": "6px,3px"}
GUIDE_LINE: Attributes = {"color": "$guide", "width": 1, "dash": "dot"}
LINES_BY_ROLE = {"Actual": ACTUAL_LINE, "Predicted": PREDICTED_LINE}
RIGHT_AXIS: Attributes = {"overlaying": "y", "side": "right", "showgrid": False}
"""Options of a second y axis over the same plotting area."""
HIDDEN_IN_DRAG: Attributes = {"meta": {"hiddenInDrag": True}}
"""Marks a trace that is valid only at the computed ε, which the browser hides during a drag."""
COLUMN_SIZES = {"single": (325, 270), "double": (673, 340)}
"""Width and height of a journal figure, 86 or 178 mm wide, in pixels of 1/96 inch."""
PRINT_SCALE = 0.8
"""Scale of fonts and line widths in a journal figure, which gives about 8-point type."""
_MAX_FLOAT64_SIZE = 48


def encode_array(values: ArrayLike) -> dict[str, str]:
    """Encode a Plotly typed array: float32 if it is long and float32 resolves its range."""
    array, dtype = np.asarray(values, float), "f8"
    if array.size > _MAX_FLOAT64_SIZE:
        low, high = float(np.fmin.reduce(array, None)), float(np.fmax.reduce(array, None))
        magnitude = max(-low, high)
        if high - low > 1e-3 * magnitude and magnitude < 1e30:
            dtype = "f4"
    return {"dtype": dtype, "bdata": base64.b64encode(array.astype(f"<{dtype}").tobytes()).decode()}


def split_xy(points: Array) -> tuple[Array, Array]:
    """Return the first two columns of `points`."""
    return points[:, 0], points[:, 1]


def join_with_gaps(segments: Iterable[ArrayLike]) -> Array:
    """Concatenate coordinates with NaN after each segment, so that one trace draws them all."""
    return np.concatenate([np.empty(0), *(np.append(segment, np.nan) for segment in segments)])


def make_line(name: str, x: ArrayLike, y: ArrayLike, line: Attributes, **options: Any) -> Trace:
    """Return a line trace. NaN leaves a gap."""
    return {"name": name, **make_export(x, y), "mode": "lines", "line": line} | options


def make_markers(
    name: str, x: ArrayLike, y: ArrayLike, color: str, symbol: str, size: float, **options: Any
) -> Trace:
    """Return a marker trace. The option `text` labels each marker."""
    marker: Attributes = {"color": color, "symbol": symbol, "size": size}
    if "open" in symbol or "thin" in symbol or "line" in symbol:
        marker["line"] = {"color": color, "width": 1.6}
    trace = {"name": name, **make_export(x, y), "mode": "markers", "marker": marker}
    if "text" in options:
        trace |= {"mode": "markers+text", "textposition": "top center"}
    return trace | options


def make_rug(name: str, x: ArrayLike, y: float, color: str, symbol: str, size: float) -> Trace:
    """Return a row of markers at the arbitrary height `y`. Only `x` is exported."""
    trace = make_markers(name, x, np.full(np.size(x), y), color, symbol, size, cliponaxis=False)
    return with_exports(trace, make_export(x))


def make_polygon(name: str, x: ArrayLike, y: ArrayLike, color: str) -> Trace:
    """Return a filled polygon with no outline."""
    return make_line(name, x, y, {"width": 0}, fill="toself", fillcolor=color, hoverinfo="skip")


def make_band(name: str, x: ArrayLike, low: ArrayLike, high: ArrayLike, color: str) -> Trace:
    """Return the shaded area between two curves, where both are finite."""
    rows = np.array([x, low, high], float)
    x, low, high = rows[:, np.isfinite(rows[1:]).all(axis=0)]
    trace = make_polygon(name, np.append(x, x[::-1]), np.append(low, high[::-1]), color)
    return with_exports(trace, make_export(x, low, ", low"), make_export(x, high, ", high"))


def make_interval_band(name: str, x_range: ArrayLike, y_range: ArrayLike) -> Trace:
    """Return a vertical strip that shades an interval. Only `x_range` is exported."""
    low, high = np.transpose([y_range, y_range])
    return with_exports(make_band(name, x_range, low, high, "$third-wash"), make_export(x_range))


def make_vlines(name: str, x: ArrayLike, y_range: ArrayLike, line: Attributes) -> Trace:
    """Return vertical lines as a trace, which unlike a shape can move without a relayout."""
    y = np.tile(np.append(y_range, np.nan), np.size(x))
    return with_exports(make_line(name, np.repeat(x, 3), y, line, hoverinfo="skip"), make_export(x))


def make_cursor(name: str, x: float, y_range: ArrayLike) -> Trace:
    """Return the line at the current value of a control. The browser moves the one named ε."""
    trace = make_vlines(name, x, y_range, {"color": "$text", "width": 1.5})
    return with_exports(trace | {"showlegend": False, "meta": {"follows": name}})


def make_guide(name: str, x: ArrayLike, y: ArrayLike) -> Trace:
    """Return a dotted reference line, which has no legend entry and is not exported."""
    return with_exports(make_line(name, x, y, GUIDE_LINE, showlegend=False, hoverinfo="skip"))


def make_heatmap(name: str, x: Array, y: Array, z: Array, title: str) -> Trace:
    """Return a heat map with cell edges `x` and `y` and a colour bar `title`. NaN is left empty."""
    return {
        "type": "heatmap",
        "name": name,
        "x": x.tolist(),
        "y": y.tolist(),
        "z": [[None if np.isnan(value) else value for value in row] for row in z.tolist()],
        "colorbar": {"title": {"text": title, "side": "right"}, "thickness": 10},
        "hovertemplate": "%{z}<extra></extra>",
    }


def make_export(x: ArrayLike, y: ArrayLike | None = None, suffix: str = "") -> Attributes:
    """Encode a data series. In a CSV export, `suffix` is appended to the trace's name."""
    series = {"x": encode_array(x)} | ({} if y is None else {"y": encode_array(y)})
    return {**series, "suffix": suffix} if suffix else series


def with_exports(trace: Trace, *exports: Attributes) -> Trace:
    """Return `trace` with the series that CSV export writes instead of its drawn coordinates."""
    return trace | {"meta": {**trace.get("meta", {}), "results": list(exports)}}


def move_to_subplot(*traces: Trace, share_y: bool = False) -> list[Trace]:
    """Return the traces on the second subplot's axes, without legend entries."""
    axes = {"xaxis": "x2", "yaxis": "y" if share_y else "y2", "showlegend": False}
    return [trace | axes for trace in traces]


def make_axis(
    title: str, limits: ArrayLike | None = None, *, log: bool = False, **options: Any
) -> Attributes:
    """Return an axis, with a fixed range if `limits` is given. `title` is escaped."""
    axis: Attributes = {"title": {"text": escape_label(title)}}
    if log:
        axis["type"] = "log"
    if limits is not None:
        limits = np.asarray(limits, float)
        axis["range"] = (np.log10(limits) if log else limits).tolist()
    return axis | options


def pad_range(low: float, high: float, fraction: float = 0.08) -> Range:
    """Widen a range at each end by `fraction` of its width, or of |high| if it has no width."""
    margin = fraction * (high - low) or fraction * abs(high) or 1
    return low - margin, high + margin


def make_annotation(text: str, x: float, y: float, **options: Any) -> Attributes:
    """Return a muted text annotation."""
    return {"text": text, "x": x, "y": y, "showarrow": False, "font": {"color": "$muted"}} | options


def make_subplot_title(text: str) -> Attributes:
    """Return an annotation inside the top edge of the second subplot."""
    position = {"xref": "x2 domain", "yref": "paper", "yanchor": "top"}
    return make_annotation(text, 0.5, 1, bgcolor="$veil", **position)


def make_training_shade(training_values: Sequence[float]) -> Attributes:
    """Return the layout shape that shades the range of the training values."""
    fill = {"type": "rect", "fillcolor": "$training-wash", "line": {"width": 0}, "layer": "below"}
    x0, x1 = min(training_values), max(training_values)
    return {**fill, "x0": x0, "x1": x1, "yref": "paper", "y0": 0, "y1": 1}


def make_figure(traces: list[Trace], **layout: Any) -> Figure:
    """Return a figure."""
    return {"data": traces, "layout": layout}


def escape_label(text: str) -> str:
    """Escape user text, so that Plotly does not parse it as HTML, TeX or a hover template."""
    return html.escape(text, quote=False).replace("%", "&#37;").replace("$", "&#36;")


def format_error(error: float) -> str:
    """Format an error to two significant digits, without an exponent."""
    if error < 1e-7:
        return "below 0.0000001"
    return np.format_float_positional(error, 2, fractional=False, trim="-")


def format_signs(text: str) -> str:
    """Replace hyphens in numbers with U+2212, and drop the leading zero of negative exponents."""
    return re.sub(r"-(?=[\d.])", "−", text.replace("e-0", "e-"))
