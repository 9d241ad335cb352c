"""Lyapunov exponents, saturation and forecast skill of a reservoir against its spectral radius ρ.

`scan` covers a range of radii, and `point` is a scan of the selected `radius` alone.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from parc_dash.arrays import Array
from parc_dash.dynamics.lyapunov import Separation, restore_infinities
from parc_dash.models.scan_results import (
    DEFAULT_RADII,
    SATURATION_THRESHOLD,
    ExponentGrid,
    ForecastSkill,
    RadiusScan,
)
from parc_dash.plotting import style
from parc_dash.plotting.style import Attributes, Figure, Range, Trace

_AXIS_BOTTOM = -3.0
_MIN_AXIS_BOTTOM = -30.0
_CLIP_EXPONENT = _AXIS_BOTTOM - 1
"""Lower exponents are clipped to this, so that a curve to −∞ leaves the plot at a finite slope."""
_EXPONENT_TITLE = "exponent (per step)"
_RADIUS_RANGE = (0.93 * DEFAULT_RADII[0], 1.07 * DEFAULT_RADII[-1])
_PERCENT_RANGE = (-3, 103)
_SCAN_LINE: Attributes = {"color": "$third", "width": 2.4}
_THIN_LINE = _SCAN_LINE | {"width": 1}
_PEAK_LINE: Attributes = {"color": "$text", "width": 2}
_PEAK_MARKER = {"color": "$text", "symbol": "line-ns", "size": 8, "line": _PEAK_LINE}
_POINT_MARKER = ("$predicted", "circle", 9)


def plot_exponent_overview(
    radii: Array, free: Array, driven: Array, radius: float, closed_loop: float | None
) -> Figure:
    """Plot the free and driven exponents against ρ, and the closed-loop exponent at `radius`."""
    top = max(1.2, float(np.ceil(2 * max(free.max(), driven.max())) / 2 + 0.2))
    y_range = (_AXIS_BOTTOM - 0.1, top)
    y = [] if closed_loop is None else [closed_loop]
    text = [style.format_signs(f" {exponent:.2g}") for exponent in y]
    marker = style.make_markers("Closed loop", [radius] * len(y), y, *_POINT_MARKER, text=text)
    marker |= {"textposition": "top right", **style.HIDDEN_IN_DRAG}
    driven_line = {"color": "$fourth", "width": 2.4, "dash": "dashdot"}
    traces = [
        style.make_guide("Zero", (0, radii[-1]), (0, 0)),
        _clip_exponents(style.make_line("Free", radii, free, _SCAN_LINE), free),
        _clip_exponents(style.make_line("Driven", radii, driven, driven_line), driven),
        style.make_cursor("ρ", radius, y_range),
        _clip_exponents(marker, y, _AXIS_BOTTOM),
    ]
    xaxis = style.make_axis("spectral radius ρ", style.pad_range(0, radii[-1], 0.01))
    return style.make_figure(traces, xaxis=xaxis, yaxis=style.make_axis(_EXPONENT_TITLE, y_range))


def plot_exponent_scan(
    scans: Sequence[RadiusScan],
    point: RadiusScan | None = None,
    window: int = 100,
    radius: float = np.nan,
    mean_field: Array | None = None,
) -> Figure:
    """Plot the largest exponent of `scans[0]` against ρ, and faintly that of the other seeds.

    The band holds 80% of the finite-time exponents over `window` steps.
    """
    scan, radii, exponents = scans[0], scans[0].radii, scans[0].exponents
    is_scatter = scan.mode == "closed-loop"
    point_x, point_y = (point.radii, point.exponents) if point else (radii[:0], radii[:0])
    # Unlike a line, a marker below the axis leaves no visible sign, so the axis grows to hold it.
    marker_y = np.append(point_y, exponents if is_scatter else [])
    bottom = float(np.nanmin(marker_y[marker_y > _MIN_AXIS_BOTTOM], initial=_AXIS_BOTTOM))
    y_range = (1.04 * bottom, max(1.3, float(np.nanmax(exponents, initial=0)) + 0.7))

    x = style.join_with_gaps(radii for _ in scans[1:])
    y = style.join_with_gaps(other.exponents for other in scans[1:])
    others = style.make_line("Other seeds", x, y, {"color": "$faint", "width": 1})
    others = _clip_exponents(others | _get_scan_style(scan, "$faint", 4), y, bottom - 1)
    x, y = _merge_scans(scan, point, lambda source: source.exponents)
    curve = style.make_line(f"{scan.mode.capitalize()} exponent", x, y, _SCAN_LINE)
    curve = _clip_exponents(curve | _get_scan_style(scan), y, bottom - 1)
    x, y = radii[~scan.measured.has_converged], exponents[~scan.measured.has_converged]
    unconverged = style.make_markers("Not converged", x, y, "$third", "circle-open", 6)
    selected = style.make_markers("At this ρ", point_x, point_y, *_POINT_MARKER)
    zeros = scan.zero_crossings
    traces = [] if is_scatter else [_make_window_band(scan, window)]
    traces += [
        style.make_guide("Zero", DEFAULT_RADII[[0, -1]], (0, 0)),
        others,
        curve,
        _clip_exponents(unconverged, y),
        style.make_markers("Zero crossing", zeros, 0 * zeros, "$text", "x-thin", 8),
        style.make_cursor("ρ", radius, y_range),
        _make_peak_bracket(scan),
        _clip_exponents(selected, point_y, bottom - 1),
    ]
    if mean_field is not None:
        line = style.ACTUAL_LINE | {"width": 1.6, "dash": "dash"}
        traces.append(style.make_line("Mean field", radii, mean_field, line))
    yaxis = style.make_axis(_EXPONENT_TITLE, y_range)
    return style.make_figure(traces, xaxis=_make_radius_axis(), yaxis=yaxis)


def _make_window_band(scan: RadiusScan, window: int) -> Trace:
    quantiles = np.quantile(scan.measured.compute_finite_time(window), [0.1, 0.9], axis=0)
    low, high = np.maximum(quantiles, _CLIP_EXPONENT)
    return style.with_exports(
        style.make_band("80% of windows", scan.radii, low, high, "$third-wash"),
        style.make_export(scan.radii, restore_infinities(quantiles[0]), ", low"),
        style.make_export(scan.radii, restore_infinities(quantiles[1]), ", high"),
    )


def _make_peak_bracket(scan: RadiusScan) -> Trace:
    x = np.ravel(scan.peak_range or [])
    y = np.full(len(x), np.nanmax(scan.exponents, initial=-np.inf) + 0.4)
    trace = style.make_line("Peak", x, y, _PEAK_LINE, marker=_PEAK_MARKER)
    trace["text"] = [f"{radius:.2g}" for radius in np.unique(x)]
    trace |= {"mode": "lines+markers+text", "textposition": ["middle left", "middle right"]}
    return style.with_exports(trace, style.make_export(x))


def plot_saturation(scan: RadiusScan, point: RadiusScan | None, radius: float) -> Figure:
    """Plot the percentage of saturated neurons against ρ, and the activations at `radius`."""
    x, y = _merge_scans(
        scan, point, lambda s: np.where(np.isfinite(s.exponents), s.saturation, np.nan)
    )
    radii, percent = (point.radii, 100 * point.saturation) if point else (x[:0], x[:0])
    curve = style.make_line(f"Beyond ±{SATURATION_THRESHOLD}", x, 100 * y, _SCAN_LINE)
    traces = [
        curve | _get_scan_style(scan),
        style.make_cursor("ρ", radius, _PERCENT_RANGE),
        style.make_markers("At this ρ", radii, percent, *_POINT_MARKER),
        *style.move_to_subplot(_make_histogram(point), share_y=True),
    ]
    return style.make_figure(
        traces,
        xaxis=_make_radius_axis(domain=[0, 0.58]),
        xaxis2=style.make_axis("activation at this ρ", (-1.05, 1.05), domain=[0.64, 1], nticks=3),
        yaxis=style.make_axis("neurons (%)", _PERCENT_RANGE),
    )


def plot_activations(point: RadiusScan) -> Figure:
    """Plot the histogram of the neurons' states at one ρ."""
    return style.make_figure(
        [_make_histogram(point) | {"showlegend": False}],
        xaxis=style.make_axis("state of a neuron", (-1.05, 1.05), nticks=3),
        yaxis=style.make_axis("neurons (%)", _PERCENT_RANGE),
    )


def _make_histogram(point: RadiusScan | None) -> Trace:
    edges = np.linspace(-1, 1, 21)
    states = np.empty(0) if point is None else point.activations.ravel().clip(-1, 1)
    percentages = 100 * np.histogram(states, edges)[0] / (len(states) or np.nan)
    x, y = np.repeat(edges, 2), np.pad(np.repeat(percentages, 2), 1)
    trace = style.make_line(
        "Activations", x, y, _THIN_LINE, fill="tozeroy", fillcolor="$third-wash"
    )
    return style.with_exports(trace, style.make_export((edges[1:] + edges[:-1]) / 2, percentages))


def plot_separation(separation: Separation) -> Figure:
    """Plot the distance between nearby trajectories against time, with its exponential fit."""
    pair_count, step_count = separation.distances.shape
    y_range = (1e-16, 1e2)
    x = np.tile(np.arange(step_count + 1), pair_count)
    y = style.join_with_gaps(separation.distances)
    pairs = style.make_line("Pairs of trajectories", x, np.maximum(y, y_range[0]), _THIN_LINE)
    fit_x = np.array([0, max(separation.fitted_steps - 1, 0)])
    fit_y = np.exp(separation.intercept + separation.slope * fit_x)
    fit = style.make_line("Fit", fit_x, fit_y, {"color": "$text", "width": 2.4, "dash": "dash"})
    return style.make_figure(
        [style.with_exports(pairs, style.make_export(x, y)), fit],
        xaxis=style.make_axis("step", (0, step_count)),
        yaxis=style.make_axis("distance", y_range, log=True, exponentformat="power"),
        margin={"l": 66},
    )


def plot_exponent_heatmap(
    grid: ExponentGrid,
    scan: RadiusScan | None,
    point: RadiusScan | None,
    radius: float,
    gain: float,
) -> Figure:
    """Plot the largest exponent over ρ and the gain g, with the peak of `scan` at `gain`.

    Without input the exponent depends only on gρ, which extends the peak to a ridge over all gains.
    """
    x, y = _compute_cell_edges(grid.radii), _compute_cell_edges(grid.gains)
    heatmap = style.make_heatmap("Exponent", x, y, grid.exponents.round(4), "exponent")
    heatmap |= {"zmin": -1, "zmax": 1, "colorscale": [[0, "$cold"], [0.5, "$neutral"], [1, "$hot"]]}
    peak_range = np.ravel((scan and scan.peak_range) or [])
    peak_text = " to ".join(dict.fromkeys(f"{limit:.2g}" for limit in peak_range))
    gains = np.append(grid.gains, np.nan) if scan and scan.mode == "free" else np.array([gain])
    x, y = np.outer(peak_range, gain / gains).ravel(), np.tile(gains, len(peak_range))
    name = f"Peak: ρ = {peak_text} at this gain" if scan else "Peak"
    ridge = style.make_line(name, x, y, {"color": "$text", "width": 1.6, "dash": "dot"})
    if len(gains) == 1:
        ridge |= {"mode": "lines+markers", "marker": _PEAK_MARKER}
    exponent = point.exponents[0] if point else np.nan
    text = style.format_signs(f"{exponent:z.2f}") if exponent > _MIN_AXIS_BOTTOM else ""
    marker = style.make_markers("Chosen", [radius], [gain], "$text", "circle-open", 12, text=[text])
    xaxis = _make_radius_axis((grid.radii[0], grid.radii[-1]))
    yaxis = style.make_axis("gain g", grid.gains[[0, -1]], log=True, tickvals=[0.25, 0.5, 1, 2, 4])
    return style.make_figure([heatmap, ridge, marker], xaxis=xaxis, yaxis=yaxis)


def _compute_cell_edges(centres: Array) -> Array:
    """Return the cell edges of a geometric progression of `centres`."""
    half_step = np.sqrt(centres[1] / centres[0])
    return np.append(centres / half_step, centres[-1] * half_step)


def plot_skill(skills: Sequence[ForecastSkill], radius: float, zero_crossings: Array) -> Figure:
    """Plot forecast horizon and critical-value error against ρ, with the exponent's zeros."""
    radii, horizons, errors = np.array([(s.radius, s.horizon, s.error) for s in skills]).T
    y_range, guide_line = (-80, 2150), style.GUIDE_LINE | {"width": 1.6}
    error_curve = style.make_line("Error", radii, errors, {"color": "$fourth", "width": 2})
    error_curve |= {"mode": "lines+markers", "marker": {"symbol": "diamond", "size": 8}}
    traces = [
        style.make_vlines("Exponent crosses 0", zero_crossings, y_range, guide_line),
        style.make_line("Horizon", radii, horizons, style.PREDICTED_LINE, mode="lines+markers"),
        error_curve | {"yaxis": "y2"},
        style.make_rug("No critical value", radii[np.isnan(errors)], 2080, "$fourth", "x-thin", 7),
        style.make_cursor("ρ", radius, y_range),
    ]
    error_axis = style.make_axis("error in critical ε", (1e-8, 1), log=True, exponentformat="power")
    return style.make_figure(
        traces,
        xaxis=_make_radius_axis(),
        yaxis=style.make_axis("horizon (steps)", y_range),
        yaxis2=error_axis | style.RIGHT_AXIS | {"tickmode": "linear", "dtick": 2},
        margin={"r": 62},
    )


def plot_leading_exponents(point: RadiusScan) -> Figure:
    """Plot the leading part of the Lyapunov spectrum against rank."""
    exponents, name = point.spectra[0], f"{point.mode.capitalize()} exponents"
    ranks, x_range = np.arange(1, len(exponents) + 1), (0, len(exponents) + 1)
    markers = style.make_markers(name, ranks, exponents, "$third", "circle", 7)
    markers = _clip_exponents(markers, exponents, _MIN_AXIS_BOTTOM)
    return style.make_figure(
        [style.make_guide("Zero", x_range, (0, 0)), markers],
        xaxis=style.make_axis("rank", x_range),
        yaxis=style.make_axis(_EXPONENT_TITLE),
    )


def _clip_exponents(trace: Trace, exponents: ArrayLike, minimum: float = _CLIP_EXPONENT) -> Trace:
    """Return `trace` with `exponents` drawn no lower than `minimum`, but exported unclipped."""
    export = {"x": trace["x"], "y": style.encode_array(restore_infinities(exponents))}
    clipped = style.encode_array(np.maximum(exponents, minimum))
    return style.with_exports(trace | {"y": clipped}, export)


def _merge_scans(
    scan: RadiusScan, point: RadiusScan | None, get_values: Callable[[RadiusScan], Array]
) -> tuple[Array, Array]:
    """Return the radii and values of `scan`, with those of `point` inserted if it is in range."""
    scans = [scan]
    if point and DEFAULT_RADII[0] <= point.radii[0] <= DEFAULT_RADII[-1]:
        scans.insert(0, point)
    radii, rows = np.unique(np.concatenate([s.radii for s in scans]).round(9), return_index=True)
    return radii, np.concatenate([get_values(s) for s in scans])[rows]


def _get_scan_style(scan: RadiusScan, color: str = "$third", size: int = 6) -> Attributes:
    """Return markers instead of a line in closed loop, where each radius is a separate model."""
    marker = {"color": color, "symbol": "circle", "size": size}
    return {"mode": "markers", "marker": marker} if scan.mode == "closed-loop" else {}


def _make_radius_axis(limits: Range = _RADIUS_RANGE, **options: Any) -> Attributes:
    ticks: Attributes = {"tickvals": [0.1, 0.3, 1, 3, 10], "tickangle": 0}
    return style.make_axis("spectral radius ρ", limits, log=True, **ticks, **options)
