"""Model-free statistics of recordings: their scales, their noise and their stationarity.

Throughout, `scales` are the standard deviations of the channels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
lazy import scipy

from parc_dash.arrays import Array, Indices, Series
from parc_dash.dynamics.envelope import Envelope
from parc_dash.dynamics.periodic_orbits import MIN_FLOW_PERIOD
from parc_dash.dynamics.spectra import estimate_period
from parc_dash.recording import Labels, Recording, group_by_parameter

MAX_GROUP_COUNT = 8
"""The classical estimates pool the values of ε into this many groups. A ramp is cut likewise."""
MIN_SUSTAINED_RATIO, _MIN_STEADY_RATIO, _MIN_STEADY_STATE_RATIO = 0.5, 0.8, 0.9
"""The least `compute_amplitude_ratio` of sustained motion, a steady tail and a steady state."""
_MAX_INCOHERENT_CORRELATION, _MIN_COHERENT_CORRELATION = 0.55, 0.6
"""Limits of `compute_late_correlation` for a series that loses its phase, and one that keeps it."""
_MIN_COHERENCE_SAMPLES = 100
_MAJORITY = 0.7
"""The fraction of the recordings that must pass a test, since noise can make a short one fail."""
_TRANSIENT_FACTOR, _ORBIT_TOLERANCE = 1.3, 0.005
"""A series starts with a transient if its start is further from its orbit than
factor × (the distance of its end) + tolerance, in standard deviations."""
_MAX_NOISE_FRACTION = 0.8
"""If this fraction of the variance is unpredictable, the remainder could be due to chance."""


@dataclass(frozen=True, eq=False)
class DataScales:
    """The scales of the training data. They set the axes of plots, which therefore stay fixed."""

    envelope: Envelope
    dt: float
    period: float
    """The dominant period, in steps."""
    labels: Labels

    @classmethod
    def from_recordings(cls, recordings: Sequence[Recording]) -> Self:
        """Measure the envelope and the dominant period of `recordings`."""
        series, first = [recording.values for recording in recordings], recordings[0]
        period = min(estimate_period(*subsample(series, 12)), 1000)
        return cls(Envelope.from_series(*series), first.dt, period, first.labels)

    @property
    def is_flow(self) -> bool:
        """Whether the data look like a sampled flow rather than a map."""
        return self.period >= MIN_FLOW_PERIOD

    @property
    def is_discrete(self) -> bool:
        """Whether time is only a count of a map's steps."""
        return self.dt == 1 and not self.is_flow and not self.labels.time_unit

    @property
    def run_steps(self) -> int:
        """The length of a plotted run."""
        return int(np.clip(20 * self.period, 1200, 6000)) if self.is_flow else 600

    @property
    def detail_steps(self) -> int:
        """The number of initial steps that are plotted in full: a few periods."""
        return int(min(self.run_steps, 6 * self.period if self.is_flow else 40))


def subsample[Item](items: Sequence[Item], count: int) -> Sequence[Item]:
    """Return every nth item, for the largest n that leaves at least `count` of them."""
    return items[:: max(1, len(items) // count)]


def select_even_indices(length: int, count: int) -> Indices:
    """Return up to `count` evenly spaced indices from 0 to `length` − 1, including both."""
    return np.unique(np.linspace(0, length - 1, count).round().astype(np.intp))


def group_recordings(recordings: Sequence[Recording]) -> tuple[Array, list[list[Recording]]]:
    """Return the mean ε and the recordings of up to `MAX_GROUP_COUNT` groups of adjacent values."""
    by_value = list(group_by_parameter(recordings).values())
    parts = np.array_split(np.arange(len(by_value)), min(len(by_value), MAX_GROUP_COUNT))
    groups = [[recording for index in part for recording in by_value[index]] for part in parts]
    means = []
    for group in groups:  # an average of offsets is exact if the group has one value
        offsets = [recording.parameter - group[0].parameter for recording in group]
        means.append(group[0].parameter + np.average(offsets, weights=list(map(len, group))))
    return np.array(means), groups


def estimate_noise_variance(series: Series, order: int = 8) -> float:
    """Return an upper bound on the noise variance, from the residuals of an autoregression."""
    series = series[:1000] - series[:1000].mean(axis=0)
    order = min(order, len(series) // (4 * series.shape[1]))
    if order == 0:
        return 0.0
    past = np.hstack([series[lag : lag - order] for lag in range(order)])
    residuals = series[order:] - past @ np.linalg.lstsq(past, series[order:])[0]
    return float(np.median(np.square(residuals)) / 0.455)  # the median of χ²(1)


def has_noise(recordings: Sequence[Recording], scales: Array) -> bool:
    """Tell whether an autoregression with cubic terms leaves residuals above 0.1% of `scales`."""
    runs = [recording.values[:1000] / scales for recording in recordings[:100]]
    order = int(np.clip(min(max(map(len, runs)) // 4, 32 // len(scales)), 1, 8))
    windows = np.concatenate([
        np.lib.stride_tricks.sliding_window_view(run - runs[0].mean(axis=0), order + 1, axis=0)
        for run in runs
        if len(run) > order
    ])[:2000]  # fmt: skip
    past, last = windows[..., :-1].reshape(len(windows), -1), windows[..., -2]
    design = np.column_stack([np.ones(len(past)), past, last**2, last**3])
    residuals = windows[..., -1] - design @ np.linalg.lstsq(design, windows[..., -1])[0]
    return bool(residuals.std() > 1e-3)


def compute_late_correlation(series: Series) -> float:
    """Return the highest autocorrelation at long lags: near 1 for a steady oscillation."""
    centred = series[:20_000] - series[:20_000].mean(axis=0)
    length = len(centred)
    power = np.square(np.abs(np.fft.rfft(centred, 2 * length, axis=0))).sum(axis=1)
    correlation = np.fft.irfft(power)[:length] / np.arange(length, 0, -1)
    late = correlation[length // 4 : length // 2 + 1]
    return float(late.max() / correlation[0]) if correlation[0] else 0.0


def compute_amplitude_ratio(series: Series) -> float:
    """Return the smaller over the larger of the RMS amplitudes of the first and last third."""
    early, late = map(math.sqrt, _compute_end_variances(series))
    return min(early, late) / max(early, late) if max(early, late) else 0.0


def is_noise_driven(series: Series) -> bool:
    """Tell whether `series` keeps its amplitude but loses its phase, as with noise or chaos."""
    return (
        len(series) >= _MIN_COHERENCE_SAMPLES
        and compute_amplitude_ratio(series) > MIN_SUSTAINED_RATIO
        and compute_late_correlation(series) < _MAX_INCOHERENT_CORRELATION
    )


def is_decaying(series: Series) -> bool:
    """Tell whether the amplitude falls to under half, and leaves no steady oscillation."""
    early, late = _compute_end_variances(series)
    tail = series[len(series) // 2 :]
    return late < MIN_SUSTAINED_RATIO**2 * early and not _is_steady(tail, _MIN_STEADY_RATIO)


def are_decaying(recordings: Sequence[Recording], scales: Array) -> bool:
    """Tell whether most of the first 20 recordings decay to a fixed point."""
    return bool(np.mean([is_decaying(run.values / scales) for run in recordings[:20]]) > _MAJORITY)


def is_steady_state(recordings: Sequence[Recording], scales: Array) -> bool:
    """Tell whether the recordings are steady oscillations, with no transient at their start."""
    runs = [recording.values / scales for recording in subsample(recordings, 30)]
    if np.mean([_is_steady(run, _MIN_STEADY_STATE_RATIO) for run in runs]) <= _MAJORITY:
        return False
    early, late = np.mean([_measure_orbit_distances(run) for run in subsample(runs, 8)], axis=0)
    return bool(early < _TRANSIENT_FACTOR * late + _ORBIT_TOLERANCE)


def is_white_noise(recordings: Sequence[Recording], scales: Array) -> bool:
    """Tell whether the recordings are little more than white noise about a constant."""
    runs = [recording.values[:1000] / scales for recording in subsample(recordings, 30)]
    variance = sum(run.var(axis=0).mean() for run in runs)
    return sum(map(estimate_noise_variance, runs)) > _MAX_NOISE_FRACTION * variance


def _is_steady(series: Series, min_amplitude_ratio: float) -> bool:
    """Tell whether `series` keeps both its amplitude and its phase."""
    return (
        compute_amplitude_ratio(series) > min_amplitude_ratio
        and compute_late_correlation(series) > _MIN_COHERENT_CORRELATION
    )


def _measure_orbit_distances(series: Series) -> tuple[float, float]:
    """Return the distances of the start and the end from the late orbit, in a delay embedding."""
    lag = int(np.clip(estimate_period(series) / 4, 1, len(series) // 12 + 1))
    points = np.hstack([series[: -2 * lag], series[lag:-lag], series[2 * lag :]])
    count = min(max(len(points) // 8, 1), 200)
    orbit = points[len(points) // 2 : -count][-1000:]
    if lag > 1 and len(orbit) > 3:  # upsample a flow
        spline = scipy.interpolate.CubicSpline(np.arange(len(orbit)), orbit)
        orbit = spline(np.arange(0, len(orbit) - 1, 1 / 32))
    tree = scipy.spatial.KDTree(orbit)
    early, late = (float(np.mean(tree.query(end)[0])) for end in (points[:count], points[-count:]))
    return early, late


def _compute_end_variances(series: Series) -> tuple[float, float]:
    """Return the variances of the first and the last third, each summed over the channels."""
    first, _, last = np.array_split(series, 3) if len(series) >= 3 else [series] * 3
    return float(first.var(axis=0).sum()), float(last.var(axis=0).sum())
