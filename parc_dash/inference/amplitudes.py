"""The extrapolation of steady oscillations to the value of ε at which their amplitude vanishes.

A steady state does not show how stable it is, so no equations can be learned from it alone. But the
squared amplitude falls linearly to a supercritical Hopf point, flip or period doubling.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np
lazy import scipy

from parc_dash.arrays import Array
from parc_dash.inference.extrapolation import DRAW_COUNT, SYSTEMATIC_ERROR, Indicator, Trend
from parc_dash.inference.outcomes import FREQUENCY_TOLERANCE, Transition, TransitionKind
from parc_dash.inference.results import Baseline, Candidate
from parc_dash.inference.signals import group_recordings
from parc_dash.inference.validation import Z_THRESHOLD
from parc_dash.recording import Recording

_BANDWIDTH, _MIN_BIN_COUNT = 0.06, 3
"""A line's power is summed over this fraction of its frequency, or this many bins, to each side."""
_MAX_REMAINING_POWER = 0.5
"""Until the squared amplitude has fallen to this fraction, a fold of cycles cannot be excluded."""


def extrapolate_amplitude(
    recordings: Sequence[Recording], scales: Array, parameter_error: float | None,
    frequency_band: tuple[float, float] | None = None, is_stroboscopic: bool = False,
) -> Baseline:  # fmt: skip
    """Extrapolate the power of the main spectral line, or of its lowest subharmonic.

    `scales` are the standard deviations of the channels. The main line is the strongest one in
    any `frequency_band`. With `is_stroboscopic`, the channels are patterns of one
    unit, between which a subharmonic turns as its phase changes, so only their sum counts.
    """
    scales = np.full(len(scales), scales.max()) if is_stroboscopic else scales
    parameters, groups = group_recordings(recordings)
    band = np.multiply(frequency_band or (0, np.inf), recordings[0].dt)
    kind, frequencies, powers, errors = _find_slowest_line(groups, scales, band)
    squares, variances = 2 * powers.mean(axis=1), np.square(2 * errors / len(scales)).sum(axis=1)
    indicator = Indicator.from_measurements(
        "squared amplitude", parameters, squares, np.sqrt(variances), parameter_error
    )
    bias = np.square(SYSTEMATIC_ERROR / 2 * indicator.values[0]) * (1 + np.eye(len(squares)) / 4)
    indicator = replace(indicator, covariance=indicator.covariance + bias)
    baseline = Baseline.from_indicator(indicator)
    if baseline.zero is None:
        return baseline
    zeros = draw_amplitude_zeros(indicator)
    if np.isnan(zeros).all():
        return baseline
    low, zero, high = np.nanquantile(zeros, [0.05, 0.5, 0.95]).tolist()
    remaining = indicator.values[0] / indicator.values.max()
    frequency = frequencies[np.abs(parameters - zero).argmin()]
    if kind == "neimark-sacker":
        frequency = np.polynomial.Polynomial.fit(parameters, frequencies, 1)(zero)
    transition = Transition(
        kind, zero, float(frequency) / recordings[0].dt,
        "gentle" if remaining < 1 / 4 else "undetermined", (low, high),
        "From the shrinking of the steady oscillation.",
    )  # fmt: skip
    # Near its onset an oscillation keeps its shape, so every channel must shrink alike.
    peaks = powers.max(axis=0)
    mismatch = np.ptp((powers / peaks)[:, peaks > peaks.max() / 10], axis=1).max()
    is_distant = remaining > _MAX_REMAINING_POWER or (mismatch > 1 / 4 and not is_stroboscopic)
    # A zero that is this ill-defined means that the amplitudes follow no simple law.
    distance = max(abs(zero - indicator.parameters[0]), np.ptp(parameters) / 5)
    is_distant = is_distant or high - low > 2 * distance
    fold_probability = 1 if is_distant else _compute_fold_probability(indicator)
    candidate = Candidate(transition, indicator.significance, 1 - fold_probability, "cycle-fold")
    return replace(baseline, candidate=candidate)


def draw_amplitude_zeros(squares: Indicator) -> Array:
    """Return draws of where a squared amplitude vanishes, with NaN for those in which it does not.

    If the dynamics are not smooth at the fixed point, the amplitude itself is linear in ε. The two
    laws are weighted by their evidence, with log prior odds of 2 for the smooth one.
    """
    trends = squares.fit_trend(), squares.fit_trend(0.5)
    weights = scipy.special.softmax([trends[0].log_evidence + 2, trends[1].log_evidence])
    return np.concatenate([
        squares.draw_zeros(trend)[: round(weight * DRAW_COUNT)]
        for trend, weight in zip(trends, weights, strict=True)
    ])  # fmt: skip


def _compute_fold_probability(indicator: Indicator) -> float:
    """Fit ε as a power series in the squared amplitude, and return the probability of a fold."""
    parameters, squares, errors = indicator.measurements
    slope = np.ptp(parameters) / np.ptp(squares)
    trend = Trend.fit(squares, parameters, np.diag(slope * errors) ** 2, indicator.scatter_prior)
    steps = np.diff(trend.evaluate(np.linspace(squares[0], 0)))
    return float((steps * (parameters[0] - parameters[-1]) < 0).any(axis=1).mean())


def _find_slowest_line(
    groups: Sequence[Sequence[Recording]], scales: Array, band: Array
) -> tuple[TransitionKind, Array, Array, Array]:
    """Return the lowest subharmonic's kind of onset, cycles per step, powers and their errors."""
    spectra = [_compute_spectrum(max(group, key=len), scales) for group in groups]
    spectra = [(f, power * ((band[0] <= f) & (f <= band[1]))[:, None]) for f, power in spectra]
    frequencies = np.array(list(accumulate(spectra, _track_frequency, initial=0.0))[1:])
    kind: TransitionKind = "flip" if np.median(frequencies) > 0.495 else "neimark-sacker"
    powers, errors = _measure_powers(groups, frequencies, scales)
    while all(map(_has_line, spectra, frequencies / 2, strict=True)):
        lower, lower_errors = _measure_powers(groups, frequencies / 2, scales)
        # The window leaks up to 1e-5 of a line's power to half its frequency.
        threshold = np.maximum(
            2 * Z_THRESHOLD * lower_errors.sum(axis=1), 1e-5 * powers.sum(axis=1)
        )
        if not (lower.sum(axis=1) > threshold).all():
            break
        kind, frequencies, powers, errors = "period-doubling", frequencies / 2, lower, lower_errors
    return kind, frequencies, powers, errors


def _compute_spectrum(
    recording: Recording, scales: Array, taper: float = 0.5
) -> tuple[Array, Array]:
    """Return cycles per step, and the fraction of each channel's variance in each bin."""
    even = recording.values[: len(recording) // 2 * 2] / scales
    frequencies, density = scipy.signal.periodogram(even, window=("tukey", taper), axis=0)
    return frequencies, density * frequencies[1]


def _track_frequency(previous: float, spectrum: tuple[Array, Array]) -> float:
    """Return the line near `previous` if it has a tenth of the highest power, else the highest."""
    frequencies, total = spectrum[0], spectrum[1].sum(axis=1)
    nearby = total * (np.abs(frequencies - previous) < FREQUENCY_TOLERANCE * previous)
    total = nearby if nearby.max() > total.max() / 10 else total
    if total.argmax() == len(total) - 1:  # the line's other half lies beyond the Nyquist frequency
        return float(frequencies[-1])
    peak = np.abs(np.arange(len(total)) - total.argmax()) <= _MIN_BIN_COUNT
    return float(np.average(frequencies[peak], weights=total[peak] + 1e-300))


def _has_line(spectrum: tuple[Array, Array], frequency: float) -> bool:
    """Tell whether the spectrum peaks at just this frequency, and not only near it."""
    frequencies, power = spectrum
    if (band := np.abs(frequencies - frequency) < frequency / 2).sum() <= 2 * _MIN_BIN_COUNT:
        return False
    peak = frequencies[band][power[band].sum(axis=1).argmax()]
    return bool(abs(peak - frequency) < max(1.5 * frequencies[1], _BANDWIDTH / 10 * frequency))


def _measure_powers(
    groups: Sequence[Sequence[Recording]], frequencies: Array, scales: Array
) -> tuple[Array, Array]:
    """Return the variance in a line above the noise, and its error: (values, channels) each."""

    def measure(recording: Recording, frequency: float) -> Array:
        grid, power = _compute_spectrum(recording, scales)
        band = np.abs(grid - frequency) <= max(_BANDWIDTH * frequency, _MIN_BIN_COUNT * grid[1])
        # Hann's window confines a line to a few bins, even in a short recording.
        floor = np.median(_compute_spectrum(recording, scales, 1)[1], axis=0) / np.log(2)
        excess = (power[band] - floor).sum(axis=0)
        return np.array([excess, 2.5 * np.abs(excess) * floor + band.sum() * floor**2])

    rows = []
    for group, frequency in zip(groups, frequencies, strict=True):
        weights = np.array(list(map(len, group))) / sum(map(len, group))
        lines = np.array([measure(recording, frequency) for recording in group])
        longest, variance = max(group, key=len), weights**2 @ lines[:, 1]
        # A drifting amplitude shows as scatter between quarters of 12 or more cycles each.
        if (length := len(longest) // 4) * frequency >= 12:
            quarters = [longest.slice_samples(k * length, (k + 1) * length) for k in range(4)]
            scatter = np.var([measure(part, frequency)[0] for part in quarters], axis=0, ddof=1)
            variance = np.maximum(variance, scatter / 4 * weights.max())
        rows.append([weights @ lines[:, 0], np.sqrt(variance)])
    powers, errors = np.array(rows, float).swapaxes(0, 1)
    return powers, errors
