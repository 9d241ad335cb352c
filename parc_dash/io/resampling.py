"""Converting runs to uniformly sampled segments with no missing samples.

A gap is interpolated only if cross-validation on the existing samples shows that interpolation is
about as accurate as a measurement. Otherwise the run is split at the gap.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from parc_dash.arrays import Array, Indices, Series
from parc_dash.exceptions import ParcError
from parc_dash.io.column_statistics import (
    MIN_RUN_LENGTH,
    estimate_interpolation_error,
    interpolate_cubic,
)
from parc_dash.io.columns import Signals
from parc_dash.io.options import Answer, format_list, suggest_role
from parc_dash.io.runs import TableRun
from parc_dash.io.table import MAX_RECORDINGS, Caution, Column
from parc_dash.io.timestamps import TimeGrid, find_time_grid

_MAX_INTERPOLATED_GAP = 5
"""The number of samples in the longest gap that may be interpolated."""
_MAX_SMOOTH_ERROR, _MAX_NOISY_ERROR = 0.01, 0.2
"""The interpolation error allowed in any signal and in a noisy one, in standard deviations."""
_GAP_FACTOR = 6
"""An uneven step is a gap if it exceeds this multiple of the 95th percentile of the steps."""


@dataclass(frozen=True, eq=False)
class UniformSegment:
    """Evenly spaced samples of a run, with none missing."""

    run: TableRun
    parameter: Array
    values: Series
    step: float | None
    """In the unit of the run's times; None if it has none."""


@dataclass
class _RepairLog:
    """The repairs that were made to one table, mostly as line numbers in its file."""

    duplicate_lines: list[int] = field(default_factory=list)
    interpolated_lines: list[int] = field(default_factory=list)
    split_lines: list[int] = field(default_factory=list)
    resampled_steps: list[float] = field(default_factory=list)
    discarded_count: int = 0
    """The number of samples in segments that were too short to keep."""

    def iter_messages(self) -> Iterator[str]:
        for lines, template in (
            (self.duplicate_lines, "left out row {}, which repeats the one before."),
            (self.interpolated_lines, "bridged a short gap by interpolation at row {}."),
            (self.split_lines, "split or trimmed a recording at the gap at row {}."),
        ):
            if lines:
                yield template.format(format_list([*map(str, sorted(set(lines)))], max_items=5))
        if count := self.discarded_count:
            yield f"left out {count:,} samples between gaps, in pieces too short to use."
        if steps := sorted(set(self.resampled_steps)):
            text = format_list([f"{step:g}" for step in steps], max_items=5)
            yield f"the times are uneven, so the samples were resampled to a step of {text}."


def build_uniform_segments(
    runs: Sequence[TableRun], *, assume_even: bool, notes: list[str]
) -> list[UniformSegment]:
    """Interpolate, split or resample the runs of one table. `assume_even` disables resampling."""
    segments: list[UniformSegment] = []
    log = _RepairLog()
    for run in runs:
        run = _drop_duplicate_rows(_trim_empty_rows(run, log), log)
        grid = None if run.times is None else find_time_grid(run.times, run.values)
        if grid or assume_even or run.times is None:
            segments += _fill_or_split_gaps(run, grid or TimeGrid(1), log)
        else:
            segments += _resample_run(run, run.times, log)
    row_count = sum(len(run.rows) for run in runs)
    complete_count = sum(int(np.isfinite(run.values).all(axis=1).sum()) for run in runs)
    kept_count = max(complete_count, sum(len(segment.values) for segment in segments))
    is_too_sparse = kept_count < row_count / 2 or log.discarded_count > row_count / 5
    if is_too_sparse or not 0 < len(segments) <= MAX_RECORDINGS:
        raise _build_missing_data_error(runs[0].signals)
    notes += [Caution(f"{runs[0].signals.table.source}: {text}") for text in log.iter_messages()]
    return segments


def _get_line_numbers(run: TableRun, indices: Column) -> list[int]:
    return list(run.signals.table.line_numbers[run.rows[indices]].tolist())


def _select_rows(run: TableRun, indices: Column) -> TableRun:
    times = None if run.times is None else run.times[indices]
    return TableRun(
        run.signals, run.rows[indices], run.parameter[indices], run.values[indices], times
    )


def _trim_empty_rows(run: TableRun, log: _RepairLog) -> TableRun:
    """Drop leading and trailing rows that have a time and no sample, such as a logger's events."""
    filled = np.flatnonzero(np.isfinite(run.values).any(axis=1))
    if len(filled) < 2 or np.ptp(filled) + 1 == len(run.rows):
        return run
    log.split_lines += _get_line_numbers(run, np.setdiff1d([0, len(run.rows) - 1], filled[[0, -1]]))
    return _select_rows(run, np.arange(filled[0], filled[-1] + 1))


def _drop_duplicate_rows(run: TableRun, log: _RepairLog) -> TableRun:
    """Drop rows that were written twice, unless coarse timestamps also repeat for distinct rows."""
    if run.times is None or not (repeats := 1 + np.flatnonzero(np.diff(run.times) == 0)).size:
        return run
    if not (run.values[repeats] == run.values[repeats - 1]).all():
        return run
    log.duplicate_lines += _get_line_numbers(run, repeats)
    return _select_rows(run, np.delete(np.arange(len(run.rows)), repeats))


def _fill_or_split_gaps(run: TableRun, grid: TimeGrid, log: _RepairLog) -> Iterator[UniformSegment]:
    """Yield the segments of an evenly sampled run: interpolate short gaps and split at the rest."""
    step = None if run.times is None else grid.step
    is_complete = np.isfinite(run.values).all(axis=1)
    if grid.indices is None and is_complete.all():
        yield UniformSegment(run, run.parameter, run.values, step)
        return
    indices = np.arange(len(run.rows)) if grid.indices is None else grid.indices
    if not (complete := np.flatnonzero(is_complete)).size:
        return
    widths = np.diff(indices[complete]) - 1
    max_width = _find_max_fillable_gap(indices[complete], run.values[complete], widths)
    is_split = widths > max_width
    log.split_lines += _get_line_numbers(run, complete[:-1][is_split] + 1)
    log.split_lines += _get_line_numbers(run, np.array([0, -1])[~is_complete[[0, -1]]])
    log.interpolated_lines += _get_line_numbers(run, complete[:-1][(widths > 0) & ~is_split] + 1)
    for group in np.split(complete, np.flatnonzero(is_split) + 1):
        if len(group) < MIN_RUN_LENGTH:
            log.discarded_count += len(group)
            continue
        rows = slice(group[0], group[-1] + 1)
        sampled, times = indices[rows] - indices[group[0]], np.arange(np.ptp(indices[group]) + 1)
        values = np.full((len(times), run.values.shape[1]), np.nan)
        values[sampled] = run.values[rows]
        for column in values.T:
            if not (is_finite := np.isfinite(column)).all():
                estimates = interpolate_cubic(
                    times[is_finite], column[is_finite, None], times[~is_finite]
                )
                column[~is_finite] = estimates[:, 0]
        yield UniformSegment(run, np.interp(times, sampled, run.parameter[rows]), values, step)


def _find_max_fillable_gap(indices: Indices, values: Series, widths: Indices) -> int:
    """Return the widest gap, up to the largest of `widths`, that can be interpolated accurately."""
    width, limit = 0, min(int(widths.max(initial=0)), _MAX_INTERPOLATED_GAP)
    while width < limit and _can_interpolate(indices, values, width + 1):
        width += 1
    return width


def _can_interpolate(times: Column, values: Series, width: int) -> bool:
    """Return whether the error is small, or is only noise and so hardly grows with `width`."""
    error = estimate_interpolation_error(times, values, width)
    return error < _MAX_SMOOTH_ERROR or (
        error < _MAX_NOISY_ERROR
        and estimate_interpolation_error(times, values, width + 2) < 1.6 * error
    )


def _resample_run(run: TableRun, timestamps: Array, log: _RepairLog) -> Iterator[UniformSegment]:
    """Yield the segments of an unevenly sampled run, interpolated to a uniform step."""
    table, steps = run.signals.table, np.diff(timestamps)
    median, long_step = np.quantile(steps, [0.5, 0.95])
    step = max(median, steps[steps <= _GAP_FACTOR * abs(long_step)].mean() / 4)
    is_irregular = np.abs(steps - median) > 0.4 * median
    if (steps < 0).any() or step <= 0 or (is_irregular.sum() < 3 and (steps == 0).any()):
        row = int(steps.argmin())
        message = f"the time moves by {steps[row]:.6g} here, where its usual step is {median:.6g}."
        raise table.build_error(message, run.rows[row + 1])
    # Thin out closely spaced samples, since interpolating through them amplifies their noise.
    indices = np.flatnonzero(np.isfinite(run.values).all(axis=1))
    bins = np.round(4 * (timestamps[indices] - timestamps[0]) / step)
    indices = indices[np.unique(bins, return_index=True)[1]]
    indices = indices[np.diff(timestamps[indices], prepend=-np.inf) > step / 20]
    all_rows, run = run.rows, _select_rows(run, indices)
    times, step = timestamps[indices] - timestamps[0], np.float64(_round_down(step))
    # A signal that is smoother against the row index than against time was sampled evenly.
    error = estimate_interpolation_error(times, run.values)
    index_error = estimate_interpolation_error(np.arange(len(times), dtype=float), run.values)
    if error > _MAX_NOISY_ERROR or index_error < error / 2 or np.mean(steps == 0) > 0.05:
        raise table.build_question(
            f"the times are uneven, with steps from {steps.min():.6g} to {steps.max():.6g}, and "
            "the samples cannot be resampled reliably. If they were in fact evenly spaced, give "
            "the step.",
            [Answer("dt")],
            all_rows[np.abs(steps - np.median(steps)).argmax() + 1],
        )
    splits = 1 + np.flatnonzero(np.diff(times) > _GAP_FACTOR * long_step)
    log.split_lines += _get_line_numbers(run, splits)
    log.resampled_steps.append(step)
    for start, stop in pairwise([0, *splits, len(times)]):
        sampled = times[start:stop]
        targets = sampled[0] + step * np.arange(int(np.ptp(sampled) / step + 1e-9) + 1)
        if min(len(sampled), len(targets)) < MIN_RUN_LENGTH:
            log.discarded_count += len(sampled)
            continue
        values = interpolate_cubic(sampled, run.values[start:stop], targets)
        parameter = np.interp(targets, sampled, run.parameter[start:stop])
        yield UniformSegment(run, parameter, values, step)


def _round_down(step: float) -> float:
    """Round down to 1, 2 or 5 times a power of ten, so that similar runs get the same step."""
    power = 10 ** np.floor(np.log10(1.001 * step))
    mantissa = max(digit for digit in (1, 2, 5) if digit * power <= 1.001 * step)
    return float(f"{power * mantissa:.1g}")


def _build_missing_data_error(signals: Signals) -> ParcError:
    """Return an error that names the sparsest variable, or else blames the gaps in time."""
    fractions = {q.name: np.isnan(column).mean() for q, column in signals.variables.items()}
    name = max(fractions, key=lambda name: fractions[name])
    if fractions[name] > 0.01:
        message = f"{name} is empty in {fractions[name]:.0%} of the rows, which leaves too little."
        row = np.isnan(list(signals.variables.values())[list(fractions).index(name)]).argmax()
        return signals.table.build_question(message, suggest_role("ignored", name), row)
    return signals.table.build_error(
        "the times have so many gaps that too little is left between them. To take the rows as "
        "evenly spaced, ignore the time column."
    )
