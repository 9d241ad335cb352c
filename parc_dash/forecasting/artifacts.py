"""Removal of what no model should explain: sensor spikes, sensor offsets and external kicks."""

from collections.abc import Sequence

import numpy as np
lazy import scipy

from parc_dash.arrays import Array, Series
from parc_dash.inference.signals import is_decaying
from parc_dash.io.column_statistics import MIN_RUN_LENGTH
from parc_dash.recording import Recording, group_by_point

_MEDIAN_WIDTH, _NEIGHBOURHOOD_WIDTH, _STEP_RANK = 7, 31, 5
"""A spike is a deviation from the median of 7 samples, relative to the 5th largest of 31 steps."""
_SPIKE_FACTOR, _KICK_FACTOR = 6, 5
"""The factor by which each must exceed its neighbourhood. Gaussian noise stays far below it."""
_MIN_ARTIFACT_SIZE = 0.1
"""An artifact below this fraction of the standard deviation is harmless."""
_MAX_ARTIFACT_FRACTION = 0.01
"""Events in more than this fraction of the samples are part of the dynamics."""
_AUTOREGRESSION_ORDER, _KICK_WIDTH = 4, 3
"""The order of the predictor that detects kicks, and the samples over which a filter smears one."""
_MIN_OFFSET, _MIN_RUN_COUNT = 0.01, 6
"""The least offset that is removed, in standard deviations, and the runs needed to detect it."""
_MAX_LISTED_SPIKES = 3


def remove_spikes(recordings: Sequence[Recording]) -> tuple[list[Recording], list[str]]:
    """Replace each spike by the median of its neighbours. Also return a note that lists them."""
    cleaned, spikes = [], list[tuple[float, int, int]]()
    for recording in recordings:
        values, previous_count = recording.values.copy(), len(spikes)
        for channel, column in enumerate(values.T if len(values) >= _NEIGHBOURHOOD_WIDTH else ()):
            spikes += [(recording.parameter, channel, row) for row in _despike_column(column)]
        cleaned.append(recording.with_values(values) if len(spikes) > previous_count else recording)
    if not spikes:
        return cleaned, []
    labels, unlisted_count = recordings[0].labels, len(spikes) - _MAX_LISTED_SPIKES
    listed = "; ".join(
        f"sample {row + 1:,} of {labels.get_quantity(channel).name} "
        f"at {labels.format_parameter(parameter)}"
        for parameter, channel, row in spikes[:_MAX_LISTED_SPIKES]
    )
    suffix = f", and {unlisted_count:,} more" if unlisted_count > 0 else ""
    return cleaned, [f"Left out as spikes: {listed}{suffix}."]


def _despike_column(column: Array) -> list[int]:
    """Replace the spikes of one channel in place, and return their indices."""
    median = scipy.ndimage.median_filter(column, _MEDIAN_WIDTH, mode="nearest")
    steps = np.abs(np.diff(column, prepend=column[1]))
    envelope = scipy.ndimage.rank_filter(steps, -_STEP_RANK, _NEIGHBOURHOOD_WIDTH, mode="mirror")
    envelope = np.maximum(envelope, steps[steps > 0].min(initial=np.inf))  # the quantisation step
    thresholds = np.maximum(_SPIKE_FACTOR * envelope, _MIN_ARTIFACT_SIZE * median.std())
    heights = np.abs(column - median) / thresholds
    # Peaks of the dynamics have all heights, so those above half the threshold count too.
    if (heights > 0.5).sum() > max(2, _MAX_ARTIFACT_FRACTION * len(column)):
        return []
    rows = np.flatnonzero(heights > 1)
    column[rows] = median[rows]
    return list(rows.tolist())


def remove_offsets(recordings: Sequence[Recording]) -> tuple[list[Recording], list[str]]:
    """Remove sensor offsets that differ between runs at the same ε. Also return a note of any."""
    groups = [group for group in group_by_point(recordings).values() if len(group) > 1]
    runs, counts = [run for group in groups for run in group], list(map(len, groups))
    is_usable = all(len(run) >= _NEIGHBOURHOOD_WIDTH and run.ramp is None for run in runs)
    if not is_usable or len(runs) < max(_MIN_RUN_COUNT, len(recordings)):
        return list(recordings), []
    third, fourth, second_half = np.transpose(list(map(_compute_late_means, runs)), (1, 0, 2))
    group_means = [means.mean(axis=0) for means in np.split(fourth, np.cumsum(counts)[:-1])]
    sizes = np.median(np.abs(fourth - np.repeat(group_means, counts, axis=0)), axis=0)
    scales = np.median([run.values.std(axis=0) for run in runs], axis=0)
    # A level that is due to the dynamics still changes within the run.
    # An oscillation whose period divides a quarter differs only between windows of other lengths.
    drifts = np.median(np.abs([fourth - third, fourth - second_half]), axis=1).max(axis=0)
    has_offset = sizes > np.maximum(_SPIKE_FACTOR * drifts, _MIN_OFFSET * scales)
    has_offset &= sizes < scales  # levels further apart than the amplitude are different states
    if not has_offset.any():
        return list(recordings), []
    points = np.array([run.point for run in runs])
    design = np.column_stack([points - points[0], np.ones(len(runs))])
    residuals = fourth - design @ np.linalg.lstsq(design, fourth)[0]
    offsets = dict(zip(runs, residuals * has_offset, strict=True))
    corrected = [run.with_values(run.values - offsets[run]) for run in recordings]
    labels, channels = recordings[0].labels, np.flatnonzero(has_offset).tolist()
    names = " and ".join(labels.get_quantity(channel).name for channel in channels)
    return corrected, [f"The zero of {names} shifts between runs at one value, and was corrected."]


def _compute_late_means(recording: Recording) -> list[Array]:
    """Return the Hann-weighted means of the third quarter, the fourth, and both together."""
    quarters = np.array_split(recording.values, 4)[2:]
    parts = (*quarters, np.concatenate(quarters))
    return [np.average(part, 0, np.hanning(len(part) + 2)[1:-1]) for part in parts]


def trim_pretrigger(recording: Recording, scales: Array) -> Recording:
    """Start a ring-down at its peak, if a quiet stretch and the blow itself come before that."""
    series = recording.values / scales
    sizes = np.linalg.norm(series - np.median(series, axis=0), axis=1)
    peak = int(sizes.argmax())
    is_late = _KICK_WIDTH < peak < len(series) // 2
    if is_late and _KICK_FACTOR * np.median(sizes[: peak // 2]) < sizes[peak]:
        return (
            recording.slice_samples(peak, len(series)) if is_decaying(series[peak:]) else recording
        )
    return recording


def split_at_kicks(recording: Recording, scales: Array, period: float) -> list[Recording]:
    """Split `recording` at each kick, which no model can predict. `period` is in steps."""
    kicks = _find_kicks(recording.values / scales, max(20, int(1.5 * period)))
    if not 0 < len(kicks) <= max(1, 3 * _MAX_ARTIFACT_FRACTION * len(recording)):
        return [recording]
    starts = [0, *(kick + _KICK_WIDTH for kick in kicks)]
    stops = [*(kick - _KICK_WIDTH for kick in kicks), len(recording)]
    return [
        recording.slice_samples(start, stop)
        for start, stop in zip(starts, stops, strict=True)
        if stop - start >= MIN_RUN_LENGTH
    ]


def _find_kicks(series: Series, window: int) -> list[int]:
    """Return the samples whose prediction error far exceeds those of the `window` before them.

    A sharp peak of the dynamics may do so too. So a kick must also have no similar error near it,
    or start a lasting excursion.
    """
    order = max(1, min(_AUTOREGRESSION_ORDER, 16 // series.shape[1]))
    if len(series) < 2 * window + 20 * order:
        return []
    centred = series - series.mean(axis=0)
    past = np.hstack([centred[lag : lag - order] for lag in range(order)])
    weights = np.linalg.lstsq(past.T @ past, past.T @ centred[order:])[0]
    errors = np.pad(np.linalg.norm(centred[order:] - past @ weights, axis=1), (order, 0))
    running_max = scipy.ndimage.maximum_filter1d(errors, window, origin=(window - 1) // 2)
    thresholds = (_KICK_FACTOR * running_max[:-_KICK_WIDTH]).clip(min=_MIN_ARTIFACT_SIZE)
    is_outlier = errors[_KICK_WIDTH:] > thresholds
    rows = np.flatnonzero(is_outlier[window:]) + window + _KICK_WIDTH

    def is_kick(row: int) -> bool:
        later = slice(row + order + _KICK_WIDTH, row + order + _KICK_WIDTH + 3 * window)
        nearby = np.append(errors[max(0, row - 3 * window) : row - _KICK_WIDTH], errors[later])
        if errors[row : later.start].max() > _KICK_FACTOR * nearby.max():
            return True
        before, after = series[row - window : row - _KICK_WIDTH], series[later][: window // 2]
        if not len(after):
            return False
        excursion = np.median(np.linalg.norm(after - before.mean(axis=0), axis=1))
        return bool(excursion > _KICK_FACTOR / 2 * np.linalg.norm(before.std(axis=0)))

    onsets = rows[np.diff(rows, prepend=-window) > 2 * _KICK_WIDTH].tolist()
    return list(filter(is_kick, onsets))
