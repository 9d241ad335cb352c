"""Figures of trajectories: time series, spectra, phase portraits, neurons and upload previews."""

from itertools import product

import numpy as np
from numpy.typing import ArrayLike
lazy import scipy

from parc_dash.arrays import Array, Indices, Series
from parc_dash.datasets.comparison import Comparison, FreeRun
from parc_dash.dynamics.periodic_orbits import PoincareSection
from parc_dash.dynamics.spectra import RESOLUTION_BINS, Spectrum, compute_spectrum
from parc_dash.inference.signals import DataScales
from parc_dash.plotting import style
from parc_dash.plotting.style import LINES_BY_ROLE, Figure, Range, Trace, split_xy
from parc_dash.recording import MAX_VARIABLES, Quantity, Recording

PERIODS_PER_BLOCK = 2.2
"""Length of one block of an envelope, so that it contains both peaks of a period-doubled cycle."""
_MAX_PREDICTION_INCREMENTS = 9
"""Most increments by which an axis grows to include a prediction that has no true run."""
_MODE_LINE = style.GUIDE_LINE | {"width": 1.5}
_PHASE_STYLES = {
    "Actual": (style.ACTUAL_LINE | {"width": 2.2}, ("$actual", "circle-open", 8)),
    "Predicted": ({"color": "$predicted", "width": 1}, ("$predicted", "x-thin", 5)),
}
"""The line and the marker of each role."""
_PREVIEW_STYLES = (("$training", "solid"), ("$third", "dash"), ("$fourth", "dot"))
_PREVIEW_PERIODS = 5
_MIN_PREVIEW_POINTS, _MAX_PREVIEW_POINTS = 40, 600


def compute_axis_range(
    scales: DataScales, variable: int, values: ArrayLike = (), max_increments: float = np.inf
) -> Range:
    """Return the padded range of a variable in the training data, extended to include `values`.

    It grows in increments of a third of its width, so most slider moves leave it unchanged.
    """
    low, high = style.pad_range(scales.envelope.low[variable], scales.envelope.high[variable], 0.25)
    increment = (high - low) / 3
    values = np.append(values, [low, high])
    excess = np.array([low - np.nanmin(values), np.nanmax(values) - high])
    below, above = np.minimum(np.ceil(excess / increment), max_increments) * increment
    return low - below, high + above


def _compute_run_range(comparison: Comparison, scales: DataScales, variable: int) -> Range:
    """Return the axis range for the actual run, or for the predicted run if there is none."""
    run = comparison.actual or comparison.predicted
    max_increments = np.inf if comparison.actual else _MAX_PREDICTION_INCREMENTS
    return compute_axis_range(scales, variable, run.series[:, variable], max_increments)


def _get_runs(comparison: Comparison) -> dict[str, FreeRun | None]:
    return {"Actual": comparison.actual, "Predicted": comparison.predicted}


def plot_series(comparison: Comparison, scales: DataScales, variable: int) -> Figure:
    """Plot the first few periods of both runs, and beside them the envelope of each whole run."""
    dt, detail = scales.dt, slice(0, scales.detail_steps, max(1, scales.detail_steps // 200))
    block_size = max(int(PERIODS_PER_BLOCK * scales.period) + 2, scales.run_steps // 50)
    traces: list[Trace] = []
    for role, run in _get_runs(comparison).items():
        values = run.series[:, variable] if run else np.empty(0)
        length, line = len(values), LINES_BY_ROLE[role]
        times = dt * np.arange(1, length + 1)
        traces.append(style.make_line(role, times[detail], values[detail], line))
        # The last block overlaps its predecessor, so that the envelope reaches the end of the run.
        starts = np.minimum(np.arange(0, length, block_size), max(0, length - block_size))
        rows = starts[:, None] + np.arange(min(block_size, length) or 1)
        blocks, centres = values[rows], times[rows].mean(axis=1)
        envelope = make_envelope(f"{role}, envelope", role, centres, blocks.max(1), blocks.min(1))
        traces += style.move_to_subplot(envelope, share_y=True)
    title = "step" if scales.is_discrete else scales.labels.time_axis
    y_range = _compute_run_range(comparison, scales, variable)
    return style.make_figure(
        traces,
        xaxis=style.make_axis(f"{title}: the start", (0, detail.stop * dt), domain=[0, 0.59]),
        xaxis2=style.make_axis(
            f"{title}: all", (0, scales.run_steps * dt), domain=[0.69, 1], nticks=3, tickangle=0
        ),
        yaxis=style.make_axis(scales.labels.format_variable(variable), y_range),
    )


def make_envelope(name: str, role: str, x: Array, maxima: Array, minima: Array) -> Trace:
    """Return the upper and lower envelopes of a run as one trace, in the line style of `role`."""
    x, y = np.concatenate([x, [np.nan], x]), np.concatenate([maxima, [np.nan], minima])
    return style.make_line(name, x, y, LINES_BY_ROLE[role])


def plot_spectrum(comparison: Comparison, scales: DataScales, variable: int) -> Figure:
    """Plot steady-state amplitude spectra, with labelled peaks and the eigenvalues' frequencies."""
    dt, eigenvalues = scales.dt, comparison.eigenvalues
    max_frequency = (min(0.52, 4 / scales.period) if scales.is_flow else 0.54) / dt
    data_range = float(scales.envelope.high[variable] - scales.envelope.low[variable]) or 1
    floor = 3e-5 * data_range
    curves, peak_labels = [], []
    for role, run in _get_runs(comparison).items():
        signal = run.steady_series[:, variable] if run else np.empty(0)
        curve, labels = _make_spectrum_traces(role, signal, dt, max_frequency, floor)
        curves.append(curve)
        peak_labels.append(labels)
    slow_modes = eigenvalues[(np.abs(eigenvalues) > 0.9) & (np.angle(eigenvalues) > 0)][:4]
    frequencies, y_range = np.angle(slow_modes) / (2 * np.pi) / dt, (floor / 1.5, 20 * data_range)
    modes = style.make_vlines("Eigenvalues", frequencies, y_range, _MODE_LINE)
    title = str(Quantity("amplitude", scales.labels.get_quantity(variable).unit))
    default_unit = "cycles per step" if scales.is_discrete else "cycles per unit time"
    unit = scales.labels.frequency_unit or default_unit
    xaxis = style.make_axis(f"frequency ({unit})", (0, max_frequency))
    yaxis = style.make_axis(title, y_range, log=True, minorloglabels="none", exponentformat="power")
    return style.make_figure([modes, *curves, *peak_labels], xaxis=xaxis, yaxis=yaxis)


def _make_spectrum_traces(
    role: str, signal: Array, dt: float, max_frequency: float, floor: float
) -> tuple[Trace, Trace]:
    """Return one run's spectrum and its peak labels. A constant signal is drawn at `floor`."""
    is_actual, line = role == "Actual", LINES_BY_ROLE[role]
    color = "$accent" if is_actual else "$predicted"

    def make_labels(peaks: Array, text: list[str], positions: list[str], marker: str) -> Trace:
        options: style.Attributes = {
            "text": text,
            "textposition": positions,
            "textfont": {"color": color},
        }
        trace = style.make_markers(
            f"{role} peaks", *split_xy(peaks), marker, "circle", 5, **options
        )
        return trace | {"showlegend": False}

    if len(signal) and np.ptp(signal) < floor:
        x_range = (0, max_frequency)
        curve = style.make_line(role, x_range, (floor, floor), line)
        anchor = np.array([[max_frequency, floor * (12 if is_actual else 1.3)]])
        label = make_labels(anchor, [f"{role.lower()}: at rest "], ["top left"], "$clear")
        export = style.make_export(x_range, (0, 0))
        return style.with_exports(curve, export), style.with_exports(label)
    x: Array = np.empty(0)
    y, peaks = x, x.reshape(0, 2)
    if len(signal):
        spectrum = compute_spectrum(signal, dt)
        rows = np.flatnonzero(spectrum.frequencies <= max_frequency)
        rows = rows[:: max(1, len(rows) // 700)]
        x, y = spectrum.frequencies[rows], spectrum.amplitudes[rows]
        threshold = 10 * max(floor, 3 * float(np.median(y)))  # a broadband spectrum gets no label
        peaks = _select_labelled_peaks(spectrum, threshold, 0.1 * max_frequency)
    frequencies, side = peaks[:, 0], "top" if is_actual else "bottom"
    text = [f" {f:.4g} " for f in frequencies]
    positions = [f"{side} {'left' if f > 0.8 * max_frequency else 'right'}" for f in frequencies]
    return style.make_line(role, x, y, line), make_labels(peaks, text, positions, color)


def _select_labelled_peaks(spectrum: Spectrum, min_amplitude: float, min_spacing: float) -> Array:
    """Return rows (frequency, amplitude) of the two tallest peaks and the lowest-frequency one.

    The last is small, but after a period doubling it is the new subharmonic.
    """
    peaks = [peak for peak in spectrum.find_peaks(8, min_fraction=0.01) if peak[1] > min_amplitude]
    selected: list[tuple[float, float]] = []
    for peak in peaks[:2] + sorted(peaks)[:1]:
        if all(abs(peak[0] - other[0]) > min_spacing for other in selected):
            selected.append(peak)
    return np.reshape(selected, (-1, 2))


def describe_spectrum(comparison: Comparison, scales: DataScales) -> str:
    """Return the caption of `plot_spectrum`: the window and the frequency resolution."""
    runs = _get_runs(comparison).values()
    lengths = [len(run.steady_series) for run in runs if run and run.attracting_point is None]
    if not lengths:
        return "A fixed point has no frequencies."
    resolution = float(f"{RESOLUTION_BINS / (min(lengths) * scales.dt):.2g}")
    return f"Blackman-Harris window; resolution {scales.labels.format_frequency(resolution)}."


def plot_phase_portrait(comparison: Comparison, scales: DataScales, variable: int) -> Figure:
    """Plot `variable` against the next one, and for a flow also a Poincaré section.

    A system with fewer than three variables is completed with delay coordinates.
    """
    count, runs = len(scales.envelope.low), _get_runs(comparison)
    delay = max(1, round(scales.period / 4)) if scales.is_flow else 1
    offsets = range(4 if count > 3 else 3)
    coordinates = [((variable + offset) % count, delay * (offset // count)) for offset in offsets]
    level = float(scales.envelope.low[variable] + scales.envelope.high[variable]) / 2
    traces: list[Trace] = []
    for role, run in runs.items():
        line, marker = _PHASE_STYLES[role]
        points = _embed_delays(run.steady_series if run else np.empty((0, count)), coordinates)
        if scales.is_flow and run and run.attracting_point is None:
            traces.append(style.make_line(role, *split_xy(points[-600:]), line))
        else:
            x, y = split_xy(points[-1:] if scales.is_flow else points[-600:])
            traces.append(style.make_markers(role, x, y, *marker))
        if scales.is_flow:
            crossings = PoincareSection(np.eye(len(offsets))[0], level).find_crossings(points)[1]
            x, y = crossings[:, -2:].T
            traces += style.move_to_subplot(style.make_markers(f"{role}, section", x, y, *marker))
    axes = []
    for column, lag in coordinates:
        suffix = f", {lag} step{'s' * (lag > 1)} on" if lag else ""
        limits = _compute_run_range(comparison, scales, column)
        axes.append(style.make_axis(scales.labels.format_variable(column) + suffix, limits))
    if not scales.is_flow:
        return style.make_figure(traces, xaxis=axes[0], yaxis=axes[1])
    is_stationary = all(run.attracting_point is not None for run in runs.values() if run)
    title = "At rest:<br>no section" if is_stationary else "Poincaré<br>section"
    return style.make_figure(
        traces,
        xaxis=axes[0] | {"domain": [0, 0.48]},
        yaxis=axes[1],
        xaxis2=axes[-2] | {"domain": [0.6, 1], "anchor": "y2"},
        yaxis2=axes[-1] | {"anchor": "x2", "side": "right"},
        annotations=[style.make_subplot_title(title)],
        margin={"r": 56},
    )


def _embed_delays(series: Series, coordinates: list[tuple[int, int]]) -> Series:
    """Return the delay embedding whose coordinates are the given pairs (column, lag)."""
    length = max(0, len(series) - max(lag for _, lag in coordinates))
    return np.column_stack([series[lag : lag + length, column] for column, lag in coordinates])


def plot_neuron_pair(states: Array, reference: Array) -> Figure:
    """Plot closed-loop states, of shape (steps, neurons), in the plane of two neurons.

    The pair is the first two Gram-Schmidt pivots of `reference`, the states at both ends of the
    parameter range, so it shows the widest orbit and does not change with ε.
    """
    centred = reference - reference.mean(axis=0)
    first = int(centred.std(axis=0).argmax())
    direction = centred[:, first] / (np.linalg.norm(centred[:, first]) or 1)
    residual_std = (centred - np.outer(direction, direction @ centred)).std(axis=0)
    residual_std[first] = -1
    pair = [first, int(residual_std.argmax())]
    reference_xy = split_xy(reference[:, pair])
    xaxis, yaxis = (
        style.make_axis(f"neuron {index + 1}", style.pad_range(column.min(), column.max(), 0.35))
        for index, column in zip(pair, reference_xy, strict=True)
    )
    traces = [
        style.make_markers("At the extremes of ε", *reference_xy, "$faint", "square", 3),
        style.make_markers("At this ε", *split_xy(states[:, pair]), "$predicted", "circle", 4),
    ]
    return style.make_figure(traces, xaxis=xaxis, yaxis=yaxis)


def plot_neuron_series(states: Array, scales: DataScales) -> Figure:
    """Plot the states of six neurons against time, in order of decreasing standard deviation."""
    order = np.argsort(-states.std(axis=0))
    neurons = order[np.unique(np.linspace(0, 0.7 * (len(order) - 1), 6).astype(int))]
    times = scales.dt * np.arange(1, len(states) + 1)
    styles = product(("solid", "dot", "dash"), ("$third", "$fourth"))
    lines = ({"color": color, "width": 1.8, "dash": dash} for dash, color in styles)
    traces = [
        style.make_line(f"Neuron {index + 1}", times, states[:, index], line)
        for index, line in zip(neurons, lines, strict=False)
    ]
    xaxis = style.make_axis(scales.labels.time_axis, (0, times[-1]))
    return style.make_figure(traces, xaxis=xaxis, yaxis=style.make_axis("state r", (-1.1, 1.1)))


def plot_preview(recordings: list[Recording]) -> Figure:
    """Plot a few periods of each variable, at the lowest, the median and the highest ε."""
    longest = {recording.parameter: recording for recording in sorted(recordings, key=len)}
    parameters = sorted(longest)
    indices = np.unique(np.linspace(0, len(parameters) - 1, 3).astype(int))
    selected = [longest[parameters[index]] for index in indices]
    labels, count = selected[0].labels, min(selected[0].values.shape[1], MAX_VARIABLES)
    traces, layout = [], {}
    for variable in range(count):
        suffix, top = str(variable + 1) if variable else "", 1 - variable / count
        subplot = {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}", "showlegend": not variable}
        period = np.median([r.dt * _estimate_period(r.values[:, variable]) for r in selected])
        for recording, (color, dash) in zip(selected, _PREVIEW_STYLES, strict=False):
            signal = recording.values[:, variable]
            line = {"color": color, "width": 1.4, "dash": dash}
            rows = _select_preview_rows(signal, _PREVIEW_PERIODS * period / recording.dt)
            name = style.escape_label(labels.format_parameter(recording.parameter, 5))
            times = recording.dt * (rows - rows[0])
            traces.append(style.make_line(name, times, signal[rows], line, **subplot))
        is_last = variable == count - 1
        x_title, y_title = labels.time_axis if is_last else "", labels.format_variable(variable)
        domain, anchor = [0 if is_last else top - 0.78 / count, top], f"x{suffix}"
        layout[f"xaxis{suffix}"] = style.make_axis(x_title, anchor=f"y{suffix}", nticks=6)
        layout[f"yaxis{suffix}"] = style.make_axis(y_title, domain=domain, anchor=anchor, nticks=4)
    return style.make_figure(traces, meta={"rows": count}, **layout)


def _estimate_period(signal: Array) -> float:
    """Return the dominant period in samples, robustly against drift, noise and spikes."""
    if len(signal) > 200:
        signal = scipy.ndimage.median_filter(signal[:1_000_000], 3)
    amplitudes = np.abs(np.fft.rfft(signal - np.linspace(signal[0], signal[-1], len(signal))))[1:]
    cycles = np.arange(1, len(amplitudes) + 1)
    # The amplitudes of a drift fall as 1/f, and those of white noise stay near their median.
    weights = np.maximum(amplitudes - 5 * np.median(amplitudes), 0) * np.sqrt(cycles)
    return float(len(signal) / cycles[weights.argmax()]) if weights.any() else 2


def _select_preview_rows(signal: Array, steps: float) -> Indices:
    """Return rows that span about `steps`, from where the amplitude reaches 30% of its maximum."""
    length = min(max(int(steps), _MIN_PREVIEW_POINTS), len(signal))
    block_size = max(1, length // _PREVIEW_PERIODS)
    blocks = signal[: len(signal) // block_size * block_size].reshape(-1, block_size)
    amplitudes = np.ptp(np.quantile(blocks, [0.1, 0.9], axis=1), axis=0)
    onset = block_size * int((amplitudes >= 0.3 * amplitudes.max()).argmax())
    start = min(onset, len(signal) - length)
    return np.arange(start, start + length, -(-length // _MAX_PREVIEW_POINTS))
