"""One drifting series: its trend, its eigenvalues through time, and the classical indicators."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from parc_dash.arrays import Array, Complex
from parc_dash.early_warning.results import Watch
from parc_dash.early_warning.tracking import EigenvalueSnapshot
from parc_dash.io.timeline import Timeline
from parc_dash.plotting import style
from parc_dash.plotting.eigenvalues import UNIT_CIRCLE, make_complex_axes
from parc_dash.plotting.style import Figure, Trace

_MAX_BLOCKS = 1500
"""The most stretches that a curve is drawn from."""
_ESTIMATE_LINE = {"color": "$predicted", "width": 1.8}
_FUTURE_LINE = {"color": "$faint", "width": 1}
_BIFURCATION_LABELS = {"fold": (0.8, 0.2), "flip": (-0.8, 0.2), "Hopf": (0, 0.85)}


@dataclass(frozen=True, eq=False)
class DriftPlotData:
    """As much of a `Watch` as its figures show, however long the series is."""

    status: str
    summary: str
    table: list[list[str]]
    notes: list[str]
    variable_label: str
    """Of the variable, with its unit."""
    timeline: Timeline
    """Only its clock and its labels are of use."""
    series: Array
    """Rows of times and values."""
    indicators: Array
    """Rows of times, the trend, the variance and the autocorrelation."""
    track: list[EigenvalueSnapshot]
    interval: tuple[float, float] | None
    transition_time: float | None

    @classmethod
    def from_watch(cls, watch: Watch) -> Self:
        """Follow the eigenvalues, and thin the curves."""
        line, smooth = watch.timeline, np.empty((4, 0))
        if watch.evidence:
            smooth = np.array([watch.times, watch.evidence.detrended.trend, *watch.indicators])
        return cls(
            watch.status,
            watch.summary,
            watch.table,
            watch.notes,
            line.labels.format_variable(watch.variable),
            replace(line, values=line.values[[0, -1]], dt=line.duration or line.dt),
            _downsample_extrema(line.values[:, watch.variable], line.dt),
            smooth[:, :: 1 + smooth.shape[1] // _MAX_BLOCKS].copy(),
            watch.track,
            watch.interval,
            watch.time,
        )

    def get_track_until(self, share: float) -> list[EigenvalueSnapshot]:
        """Return the moments up to a share of the series, and at least the first."""
        end = (share + 0.01) * self.timeline.duration
        return [each for each in self.track if each.time <= end] or self.track[:1]

    def get_timestamps(self, moments: list[EigenvalueSnapshot]) -> Array:
        """Return what the user's clock reads at some moments."""
        return self.timeline.clock([each.time for each in moments])


def plot_record(chart: DriftPlotData, share: float = 1) -> Figure:
    """Draw the series, faint after the chosen moment, with its trend and any date."""
    clock, (times, values) = chart.timeline.clock, chart.series
    now = (
        chart.get_track_until(share)[-1].time
        if share < 1 and chart.track
        else chart.timeline.duration
    )
    known = values[np.isfinite(values)]
    span = style.pad_range(known.min(), known.max()) if len(known) else (0, 1)
    seen, fitted = times <= now, chart.indicators[0] <= now
    traces = [
        style.make_line(
            "Recorded", clock(times[seen]), values[seen], style.ACTUAL_LINE | {"width": 1}
        ),
        style.make_line("Later", clock(times[~seen]), values[~seen], _FUTURE_LINE),
        style.make_line(
            "Trend", clock(chart.indicators[0, fitted]), chart.indicators[1, fitted], _ESTIMATE_LINE
        ),
        style.make_cursor("Now", float(clock(now)), span),
    ]
    end = chart.timeline.duration
    if chart.interval and chart.transition_time and share == 1:
        ends, look = clock(chart.interval), {"color": "$third", "width": 1.8}
        low, high = np.transpose([span, span])
        shade = style.make_band("Transition, 90%", ends, low, high, "$third-wash")
        traces += [
            style.with_exports(shade, style.make_export(ends)),
            style.make_vlines("Likeliest", clock(chart.transition_time), span, look),
        ]
        end = max(end, min(chart.interval[1], 3 * end), chart.transition_time)
    return style.make_figure(
        traces,
        xaxis=_make_time_axis(chart, end),
        yaxis=style.make_axis(style.escape_label(chart.variable_label), span),
    )


def plot_eigenvalue_track(chart: DriftPlotData, share: float = 1) -> Figure:
    """Draw the eigenvalues at one moment on the complex plane, with their doubt and their trail."""
    *before, now = chart.get_track_until(share)

    def marks(name: str, values: Complex, colour: str, symbol: str, size: float) -> Trace:
        return style.make_markers(name, values.real, values.imag, colour, symbol, size)

    earlier = np.array([each.eigenvalues[0] for each in before], complex)
    traces = [
        UNIT_CIRCLE,
        marks("The largest, earlier", earlier, "$third", "circle-open", 5),
        marks("Also possible", now.draws.ravel(), "$faint", "circle", 13),
        marks("Now", now.eigenvalues, "$predicted", "circle", 8),
    ]
    ways = [
        {"text": text, "x": x, "y": y, "showarrow": False, "font": {"color": "$muted"}}
        for text, (x, y) in _BIFURCATION_LABELS.items()
    ]
    return style.make_figure(traces, **make_complex_axes(1.15), annotations=ways)


def plot_modulus_track(chart: DriftPlotData, share: float = 1) -> Figure:
    """Draw the size of the largest eigenvalue against time, up to the chosen moment."""
    past = chart.get_track_until(share)
    times, (size, low, high) = (
        chart.get_timestamps(past),
        np.transpose([each.modulus for each in past]),
    )
    traces = [
        style.make_guide("|μ| = 1", chart.timeline.clock([0, chart.timeline.duration]), (1, 1)),
        style.make_band("90% interval", times, low, high, "$predicted-wash"),
        style.make_line("Largest eigenvalue", times, size, _ESTIMATE_LINE, mode="lines+markers"),
    ]
    return style.make_figure(
        traces, xaxis=_make_time_axis(chart), yaxis=style.make_axis("size |μ|", (0, 1.1))
    )


def plot_recent_spectrum(chart: DriftPlotData, share: float = 1) -> Figure:
    """Draw the spectrum of the latest fluctuations beside that of the fitted map."""
    now, unit = chart.get_track_until(share)[-1], chart.timeline.labels.frequency_unit
    powers = np.concatenate([each.measured_spectrum for each in chart.track])
    low, high = np.quantile(powers[powers > 0], [0.005, 1])
    traces = [
        style.make_line(
            "Measured", now.frequencies, now.measured_spectrum, style.ACTUAL_LINE | {"width": 2.5}
        ),
        style.make_line(
            "From the eigenvalues", now.frequencies, now.fitted_spectrum, style.PREDICTED_LINE
        ),
    ]
    return style.make_figure(
        traces,
        xaxis=style.make_axis(f"frequency ({style.escape_label(unit) or 'per unit of time'})"),
        yaxis=style.make_axis("power density", (low / 2, 2 * high), log=True, dtick=1),
    )


def plot_indicators(chart: DriftPlotData, share: float = 1) -> Figure:
    """Draw the rolling variance and lag-1 autocorrelation, up to the chosen moment."""
    top = float(np.nanmax(chart.indicators[2], initial=0)) or 1
    times, _, variance, likeness = chart.indicators[
        :, chart.indicators[0] <= chart.get_track_until(share)[-1].time
    ]
    clock = chart.timeline.clock(times)
    traces = [
        style.make_line("Variance", clock, variance, {"color": "$third", "width": 1.8}),
        style.make_line("Lag-1 autocorrelation", clock, likeness, style.PREDICTED_LINE, yaxis="y2"),
    ]
    return style.make_figure(
        traces,
        xaxis=_make_time_axis(chart),
        yaxis=style.make_axis("variance", (0, 1.1 * top)),
        yaxis2=style.make_axis(
            "autocorrelation", (-1, 1), overlaying="y", side="right", showgrid=False,
            tickmode="linear", dtick=0.5,
        ),
        margin={"r": 60},
    )  # fmt: skip


PLOT_FUNCTIONS = {
    "series": plot_record,
    "eigenvalues": plot_eigenvalue_track,
    "modulus": plot_modulus_track,
    "spectrum": plot_recent_spectrum,
    "indicators": plot_indicators,
}
"""All but the first need a track."""


def _make_time_axis(chart: DriftPlotData, end: float | None = None) -> Trace:
    span = chart.timeline.clock([0, 1.01 * (end or chart.timeline.duration)])
    return style.make_axis(style.escape_label(chart.timeline.axis_label), span)


def _downsample_extrema(values: Array, dt: float) -> Array:
    """Return rows of times and values. A long series keeps the extremes of each stretch."""
    if len(values) <= 2 * _MAX_BLOCKS:
        return np.array([dt * np.arange(len(values)), values])
    starts = np.arange(_MAX_BLOCKS) * len(values) // _MAX_BLOCKS
    extremes = [np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)]
    return np.array([dt * starts.repeat(2), np.ravel(extremes, "F")])
