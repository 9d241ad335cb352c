"""Preprocessing: artifact removal, resampling to one time step, and splitting into runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
lazy import scipy

from parc_dash.arrays import Array, Series
from parc_dash.dynamics.spectra import estimate_period
from parc_dash.exceptions import ParcError
from parc_dash.forecasting.artifacts import (
    remove_offsets,
    remove_spikes,
    split_at_kicks,
    trim_pretrigger,
)
from parc_dash.forecasting.forcing import DriveSampler, find_drives
from parc_dash.inference.signals import (
    MAX_GROUP_COUNT,
    group_recordings,
    is_steady_state,
    select_even_indices,
    subsample,
)
from parc_dash.io.column_statistics import MIN_RUN_LENGTH
from parc_dash.models.plane import TrainingRegion
from parc_dash.recording import (
    MAX_VARIABLES,
    Labels,
    Recording,
    check_compatible,
    group_by_parameter,
    group_by_point,
)

_MAX_SAMPLES, _MAX_VALUE_COUNT = 40_000, 30
"""More samples or values of ε than these improve neither a regression nor a free-run test."""
_MIN_KEPT_LENGTH, _PREFERRED_LENGTH = 60, 400
"""The length of a truncated recording: at least the first, and the second if the budget allows."""
_MIN_RAMP_PIECE_LENGTH = 40
_MAX_IDENTIFIED_SAMPLES, _SAMPLES_PER_BAND_PERIOD = 400_000, 4
"""For the modal model, oversampled recordings are reduced to about this many samples, or else to
this many in each period of the highest frequency that was asked for."""
_SAMPLES_PER_PERIOD, _SAMPLES_PER_SHORTEST_PERIOD = 24, 7
"""The samples required per dominant period, and per shortest period that carries power."""
_MIN_RUN_SAMPLES, _MIN_TOTAL_SAMPLES = 60, 1500
"""The samples that resampling must leave in the longest run at each ε, and in total."""
_NOISE_FLOOR_FACTOR, _MIN_SIGNAL_FRACTION, _BANDWIDTH_QUANTILE = 6, 0.3, 0.995
"""The signal is the power above this multiple of the median, if that is at least this fraction of
the total. Its bandwidth is the frequency at this quantile."""
_NEGLIGIBLE_NOISE = 1e-4
"""Noise below this fraction of the standard deviation needs no anti-aliasing filter."""


@dataclass(frozen=True, eq=False)
class PreprocessedData:
    """Recordings that are ready for training, with the preprocessing that was fitted to them."""

    full_recordings: tuple[Recording, ...]
    channel_scales: Array
    period: float
    """The dominant period, in steps."""
    drive_sampler: DriveSampler | None
    """For a forced system, the stroboscopic sampler that makes each period of the drive one
    step."""
    notes: tuple[str, ...]
    unsampled_recordings: tuple[Recording, ...]
    """The recordings without their artifacts, before they were resampled and split."""

    @property
    def labels(self) -> Labels:
        """The names and units."""
        return self.full_recordings[0].labels

    @property
    def dt(self) -> float:
        """The common time step."""
        return self.full_recordings[0].dt

    @cached_property
    def recordings(self) -> tuple[Recording, ...]:
        """The subset of `full_recordings` that a regression or a free run needs."""
        return select_training_data(self.full_recordings)

    @cached_property
    def parameters(self) -> Array:
        """The distinct values of ε in `recordings`, in ascending order."""
        return np.unique([recording.parameter for recording in self.recordings])

    @cached_property
    def is_steady_state(self) -> bool:
        """Whether the recordings are steady oscillations, with no transient."""
        return is_steady_state(self.recordings, self.channel_scales)

    def group_for_identification(
        self, max_frequency: float | None = None
    ) -> tuple[Array, list[list[Recording]]]:
        """Return the mean ε and the runs of each group of adjacent values, for the modal model.

        The time step that suits the dominant period could remove a weak mode of high frequency. So
        the runs are resampled only if they are very long, or as far as `max_frequency` allows.
        """
        runs = self.unsampled_recordings
        coarsest, duration = max(run.dt for run in runs), sum(len(run) * run.dt for run in runs)
        dt = min(self.dt, duration / _MAX_IDENTIFIED_SAMPLES)
        if max_frequency:
            dt = min(1 / (_SAMPLES_PER_BAND_PERIOD * max_frequency), _limit_time_step(runs))
        dt = coarsest * max(1, int(dt / coarsest + 1e-6))
        pieces: Sequence[Recording] = self.full_recordings
        if abs(dt / self.dt - 1) > 1e-6:
            period = self.period * self.dt / dt
            pieces = _split_ramps(_resample_and_split(runs, dt, self.channel_scales, period))
        pieces = [trim_pretrigger(piece, self.channel_scales) for piece in pieces]
        return group_recordings([piece for piece in pieces if len(piece) >= MIN_RUN_LENGTH])

    def transform(self, recordings: Sequence[Recording]) -> list[Recording]:
        """Apply the fitted preprocessing to other recordings of the same experiment."""
        cleaned = remove_spikes(recordings)[0]
        if self.drive_sampler:
            cleaned = self.drive_sampler.transform(cleaned)
        runs = _resample_and_split(cleaned, self.dt, self.channel_scales, self.period)
        return [run for run in runs if len(run) >= MIN_RUN_LENGTH]


def preprocess(recordings: Iterable[Recording]) -> PreprocessedData:
    """Check `recordings`, remove their artifacts, resample them, and split kicks and ramps."""
    runs, notes = remove_spikes(check_compatible(recordings, same_dt=False))
    _compute_channel_scales(runs)  # rejects bad input before the slower steps
    runs, offset_notes = remove_offsets(runs)
    notes += offset_notes
    sampler = None
    if drives := find_drives(runs):
        names = " and ".join(runs[0].labels.get_quantity(drive).name for drive in drives)
        notes.append(f"{names} is taken as the drive, so each step is one of its periods.")
        sampler = DriveSampler.fit(runs, drives)
        runs = sampler.transform(runs)
    scales, labels = _compute_channel_scales(runs), runs[0].labels
    dt, period = _choose_time_step(runs, scales)
    if any(abs(run.dt / dt - 1) > 1e-6 for run in runs):
        step_text = labels.format_duration(dt)
        notes.append(f"The recordings were resampled to a time step of {step_text}.")
    parts = _resample_and_split(runs, dt, scales, period)
    if (count := len(parts) - len(runs)) > 0:
        notes.append(f"The recordings were cut at {count:,} sudden disturbance{'s' * (count > 1)}.")
    pieces = _split_ramps(parts)
    usable = [piece for piece in pieces if len(piece) >= MIN_RUN_LENGTH]
    kept_values = {piece.parameter for piece in usable}
    if lost := next((piece for piece in pieces if piece.parameter not in kept_values), None):
        hint = " Is its array transposed?" if lost.values.shape[1] > len(lost) else ""
        raise ParcError(
            f"The recording at {lost.labels.format_parameter(lost.parameter)} has only {len(lost)} "
            f"samples at a time step of {dt:g}. Each needs at least {MIN_RUN_LENGTH}.{hint}"
        )
    if short_count := len(pieces) - len(usable):
        notes.append(f"{short_count:,} recordings were too short to use at that step.")
    return PreprocessedData(tuple(usable), scales, period, sampler, tuple(notes), tuple(runs))


def preprocess_plane(recordings: Sequence[Recording]) -> tuple[TrainingRegion, tuple[str, ...]]:
    """Preprocess recordings of two parameters, by numbering their points. Also return the notes."""
    corrected, notes = remove_offsets(recordings)  # only this step needs the actual points
    groups, labels = group_by_point(corrected), recordings[0].labels
    # This rejects collinear points before the slower steps.
    TrainingRegion.from_recordings(Recording(point, [0], labels=labels) for point in groups)
    numbered = replace(labels, parameter="point number", parameter_unit="")
    data = preprocess(
        recording.with_parameter(number, numbered)
        for number, group in enumerate(groups.values(), start=1)
        for recording in group
    )
    points = list(groups)
    labels = replace(data.labels, parameter=labels.parameter, parameter_unit=labels.parameter_unit)
    restored = (
        Recording(points[round(run.parameter) - 1], run.values, run.dt, labels)
        for run in data.recordings
    )
    return TrainingRegion.from_recordings(restored), (*notes, *data.notes)


def select_training_data(recordings: Sequence[Recording]) -> tuple[Recording, ...]:
    """Return the subset of `recordings` that is sufficient to train a regression."""
    return tuple(limit_samples(recordings, _MAX_SAMPLES))


def limit_samples(recordings: Sequence[Recording], sample_count: int) -> list[Recording]:
    """Keep about `sample_count` samples, divided evenly among values of ε and then among runs."""
    groups = list(group_by_parameter(recordings).values())
    if len(groups) <= _MAX_VALUE_COUNT and sum(map(len, recordings)) <= sample_count:
        return list(recordings)
    groups = [groups[index] for index in select_even_indices(len(groups), _MAX_VALUE_COUNT)]
    budget, truncated_runs = max(_MIN_KEPT_LENGTH, sample_count // len(groups)), []
    for group in groups:
        max_length, remaining = max(_PREFERRED_LENGTH, budget // len(group)), budget
        for run in group:
            if remaining >= min(len(run), _MIN_KEPT_LENGTH):
                length = min(max_length, remaining, len(run))
                # A run's transient is at its start, and the middle of a ramp is at its mean ε.
                start = 0 if run.ramp is None else (len(run) - length) // 2
                truncated_runs.append(run.slice_samples(start, start + length))
                remaining -= length
    return truncated_runs


def _compute_channel_scales(runs: Sequence[Recording]) -> Array:
    """Return each channel's standard deviation. Raise `ParcError` if no forecast is possible."""
    if (channel_count := runs[0].values.shape[1]) > MAX_VARIABLES:
        raise ParcError(f"There are {channel_count} variables; the limit is {MAX_VARIABLES}.")
    if len({run.parameter for run in runs}) == 1 and all(run.ramp is None for run in runs):
        raise ParcError(
            f"Every recording is at the single parameter value {runs[0].parameter:g}. "
            "A forecast needs at least two values, and three or more to be tested."
        )
    values = np.concatenate([run.values[:: 1 + 2 * (len(run) // 200_000)] for run in runs])
    if (constant := np.flatnonzero(np.ptp(values, axis=0) == 0)).size:
        name = runs[0].labels.format_variable(int(constant[0]))
        raise ParcError(f"Variable {constant[0] + 1}, {name}, is constant. Leave it out.")
    return np.asarray(values.std(axis=0))


def _choose_time_step(runs: Sequence[Recording], scales: Array) -> tuple[float, float]:
    """Return a multiple of the coarsest time step, and the dominant period in those steps."""
    periods = [_estimate_periods(run, scales) for run in subsample(runs, 12)]
    period, shortest_period = np.median(periods, axis=0).tolist()
    max_dt = min(
        period / _SAMPLES_PER_PERIOD,
        shortest_period / _SAMPLES_PER_SHORTEST_PERIOD,
        _limit_time_step(runs),
    )
    coarsest = max(run.dt for run in runs)
    dt = coarsest * max(1, int(max_dt / coarsest))
    return dt, period / dt


def _limit_time_step(runs: Sequence[Recording]) -> float:
    """Return the longest time step that leaves enough samples."""
    durations = [len(run) * run.dt for run in runs]
    # Only the longest run at each ε counts, so that a fragment left by a gap cannot set the step.
    longest = {runs[i].parameter: durations[i] for i in np.argsort(durations).tolist()}
    return min(min(longest.values()) / _MIN_RUN_SAMPLES, sum(durations) / _MIN_TOTAL_SAMPLES)


def _estimate_periods(run: Recording, scales: Array) -> Array:
    """Return the dominant period and the shortest one above the noise, in units of time."""
    series = run.values[:200_000] / scales
    if run.ramp is not None:  # a mean that follows ε is not an oscillation
        basis = np.polynomial.chebyshev.chebvander(np.linspace(-1, 1, len(series)), MAX_GROUP_COUNT)
        series = series - basis @ np.linalg.lstsq(basis, series)[0]
    period = min(estimate_period(series), len(series))
    return run.dt * np.array([period, _estimate_bandwidth_period(series)])


def _estimate_bandwidth_period(series: Series) -> float:
    """Return the steps in the shortest period that has power above the noise."""
    # Subtracting the line between the ends keeps a transient from leaking into every frequency.
    detrended = series - np.linspace(series[0], series[-1], len(series))
    power = np.square(np.abs(scipy.fft.rfft(detrended, axis=0)[1:])).sum(axis=1)
    if not len(power):
        return 2
    signal = np.cumsum(np.maximum(power - _NOISE_FLOOR_FACTOR * np.median(power), 0))
    if signal[-1] <= _MIN_SIGNAL_FRACTION * power.sum():
        return 2
    return float(len(series) / (1 + np.searchsorted(signal, _BANDWIDTH_QUANTILE * signal[-1])))


def _resample_and_split(
    runs: Sequence[Recording], dt: float, scales: Array, period: float
) -> list[Recording]:
    return [part for run in runs for part in split_at_kicks(resample(run, dt), scales, period)]


def resample(recording: Recording, dt: float) -> Recording:
    """Low-pass filter and interpolate. A filter that would only distort clean data is skipped."""
    ratio = dt / recording.dt
    if abs(ratio - 1) < 1e-6:
        return Recording(recording.parameters, recording.values, dt, recording.labels)
    values, parameters = recording.values, recording.parameters
    half_width = int(3 * ratio)
    if ratio >= 2 and len(values) > 8 * half_width and _is_noisy(values):
        taps = scipy.signal.firwin(2 * half_width + 1, 1 / ratio)
        values = scipy.signal.oaconvolve(values, taps[:, None], "valid", axes=0)
        parameters = parameters[half_width:-half_width]
    positions = np.arange(0, len(values) - 1 + 1e-9, ratio)
    if abs(ratio - round(ratio)) < 1e-6 or len(values) < 6:
        values = values[positions.round().astype(int)]
    else:
        values = scipy.interpolate.make_interp_spline(np.arange(len(values)), values, k=5)(
            positions
        )
    parameters = np.interp(positions, np.arange(len(parameters)), parameters)
    return Recording(parameters, values, dt, recording.labels)


def _is_noisy(values: Series) -> bool:
    """Tell noise from a smooth curve by the size of the sixth difference."""
    noise = np.median(np.abs(np.diff(values[:20_000], 6, axis=0)), axis=0) / 20
    return bool((noise > _NEGLIGIBLE_NOISE * values.std(axis=0)).any())


def _split_ramps(runs: Sequence[Recording]) -> list[Recording]:
    """Split each ramp into pieces that count as separate values of ε."""
    span = np.ptp([extreme(run.parameters) for run in runs for extreme in (np.min, np.max)] or 0)
    pieces = []
    for run in runs:
        if run.ramp is None:
            pieces.append(run)
            continue
        count = round(MAX_GROUP_COUNT * np.ptp(run.ramp) / span)
        count = max(1, min(count, len(run) // _MIN_RAMP_PIECE_LENGTH))
        edges = np.linspace(0, len(run), count + 1).astype(int).tolist()
        pieces += [run.slice_samples(start, stop) for start, stop in pairwise(edges)]
    return pieces
