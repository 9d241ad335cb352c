"""Spectra, and the dominant period of a time series."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from parc_dash.arrays import Array, Matrix, Series, copy_readonly
from parc_dash.recording import Recording

RESOLUTION_BINS = 2.66
"""The window's full width at half maximum: the least separation of two resolved equal peaks."""
_ZERO_PADDING_FACTOR = 4
_LOG_BIN_COUNT, _MIN_FFT_LENGTH = 400, 16_384
_BLACKMAN_HARRIS = np.array([0.35875, -0.48829, 0.14128, -0.01168])


@dataclass(frozen=True, eq=False)
class Spectrum:
    """An amplitude spectrum, scaled so that A·sin(2πft) has a peak of height A."""

    frequencies: Array
    amplitudes: Array

    def find_peaks(self, count: int = 3, min_fraction: float = 0.05) -> list[tuple[float, float]]:
        """Return (frequency, amplitude) of the highest peaks above `min_fraction` of the maximum.

        Each peak is interpolated between bins by a parabola in the log amplitude.
        """
        mirrored = np.concatenate([self.amplitudes[1:2], self.amplitudes, self.amplitudes[-2:-1]])
        logs = np.log(mirrored + np.finfo(float).tiny)
        left, middle, right = logs[:-2], logs[1:-1], logs[2:]
        is_high = self.amplitudes > min_fraction * self.amplitudes.max()
        is_maximum = (middle > left) & (middle >= right)
        bins = np.flatnonzero(is_maximum & is_high & (self.frequencies > 0))
        bins = bins[np.argsort(-middle[bins])[:count]]
        slope, curvature = (right - left)[bins] / 2, (left - 2 * middle + right)[bins]
        shift = -slope / curvature
        frequencies = self.frequencies[bins] + shift * self.frequencies[1]
        amplitudes = np.exp(middle[bins] + slope * shift / 2)
        return list(zip(frequencies.tolist(), amplitudes.tolist(), strict=True))


def compute_spectrum(signal: Array, dt: float) -> Spectrum:
    """Return the spectrum of a scalar `signal` without its mean, in a Blackman-Harris window."""
    window = _get_window(len(signal))
    centred = signal - window @ signal / window.sum()
    # Halve the Nyquist component, which equals its negative frequency and would count twice.
    signs = (-1.0) ** np.arange(len(signal))
    centred -= signs * (window @ (signs * centred)) / (2 * window.sum())
    length = _ZERO_PADDING_FACTOR * len(signal)
    amplitudes = 2 * np.abs(np.fft.rfft(window * centred, length)) / window.sum()
    return Spectrum(np.fft.rfftfreq(length, dt), amplitudes)


@lru_cache(maxsize=4)
def _get_window(length: int) -> Array:
    """Return the window at the sample midpoints, without the slow import of `scipy.signal`."""
    phases = 2 * np.pi * (np.arange(length) + 0.5) / length
    return copy_readonly(np.cos(np.outer(phases, np.arange(4))) @ _BLACKMAN_HARRIS)


@dataclass(frozen=True, eq=False)
class StackedSpectra:
    """Power spectral densities at several values of ε, on one logarithmic grid of frequencies."""

    parameters: Array
    frequencies: Array
    densities: Matrix
    """Summed over the standardised channels: (parameters, frequencies)."""

    @classmethod
    def from_groups(cls, parameters: Array, groups: Sequence[Sequence[Recording]]) -> Self:
        """Average the periodograms of up to 50 runs of each group over bins of equal log width."""
        runs = [[run.values - run.values.mean(axis=0) for run in group[:50]] for group in groups]
        dt = groups[0][0].dt
        variances = np.mean([np.square(np.concatenate(group)).mean(axis=0) for group in runs], 0)
        longest = min(max(map(len, group)) for group in runs)
        edges = np.geomspace(min(1 / longest, 0.1), 0.5, _LOG_BIN_COUNT + 1)
        densities = []
        for group in runs:
            cumulative = np.zeros(len(edges))
            for run in group:  # only the end is tapered, since a ring-down is largest at its start
                window = np.sin(np.pi / 2 * np.minimum(np.linspace(10, 0, len(run)), 1)) ** 2
                length = max(2 * len(run), _MIN_FFT_LENGTH)
                transform = np.fft.rfft(run * window[:, None], length, axis=0)
                power = np.square(np.abs(transform)) @ (1 / np.where(variances, variances, 1))
                grid = (np.arange(len(power)) + 0.5) / length
                cumulative -= (
                    np.interp(edges, grid, power[::-1].cumsum()[::-1] - power) * 2 / length
                )
            densities.append(np.diff(cumulative) / np.diff(edges) * dt / sum(map(len, group)))
        return cls(parameters, np.sqrt(edges[1:] * edges[:-1]) / dt, np.array(densities))


def estimate_period(*runs: Series) -> float:
    """Return the dominant period, in steps, of `runs`, each of shape (steps, variables).

    The autocorrelation ρ of a sinusoid is cos(2π·lag/period), so arccos ρ is interpolated to the
    lag at which ρ = 0.2. That is exact for a sinusoid, robust to white noise, and a few decay times
    for a relaxation. The variables have equal weights. If all are constant, the period is infinite.
    """
    variances = sum(len(run) * run.var(axis=0) for run in runs) / sum(map(len, runs))
    floor = np.maximum(1e-9 * np.abs(runs[0]).max(axis=0), 1e-6 * np.sqrt(np.max(variances)))
    if not (is_varying := np.sqrt(variances) > floor).any():
        return np.inf
    weights = is_varying / np.where(is_varying, variances, 1) / is_varying.sum() / 2
    lags, phases, target = [0], [0.0], np.arccos(0.2)
    while phases[-1] < target and (lag := 2 * lags[-1] or 1) <= max(map(len, runs)) / 2:
        increments = [run[lag:] - run[:-lag] for run in runs]
        decorrelation = sum(np.einsum("tv,tv->v", delta, delta) for delta in increments) @ weights
        lags.append(lag)
        phases.append(float(np.arccos(max(-1, 1 - decorrelation / sum(map(len, increments))))))
    if len(lags) == 2 or phases[-1] < target:
        return 2 * np.pi * lags[-1] / phases[-1] if phases[-1] else np.inf
    return float(2 * np.pi * np.interp(target, phases[-2:], lags[-2:]) / target)
