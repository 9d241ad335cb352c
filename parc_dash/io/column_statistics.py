"""What a column's numbers look like: a clock, or a setting that is held for many rows."""
# MERGED DOCSTRING: Estimating samples between those that were recorded, and how well that can be done.

import numpy as np

from parc_dash.arrays import Array, Indices, Series
from parc_dash.io.table import Column

MIN_RUN_LENGTH = 6
"""Rows in the shortest recording that a forecast can use."""
_MAX_SETTING_LEVELS = 50
"""A staircase with more steps than this is a clock or a ramp."""


def find_changes(column: Column) -> Indices:
    """Return the rows at which a column takes another value. Empty cells do not count."""
    if column.dtype.kind != "f" or not (empty := np.isnan(column)).any():
        return np.flatnonzero(column[1:] != column[:-1]) + 1
    rows = np.flatnonzero(~empty)
    return rows[find_changes(column[rows])]


def is_piecewise_constant(column: Column) -> bool:
    """Tell whether a column takes several values and holds each for many rows."""
    starts = find_changes(column)
    if not 0 < len(starts) < len(column) / 2:
        return False
    return bool(np.median(np.diff(starts, prepend=0, append=len(column))) >= MIN_RUN_LENGTH)


def is_mostly_monotonic(column: Array) -> bool:
    """Tell whether a column mostly rises or mostly falls, as a clock that restarts does."""
    steps = np.diff(column)
    up, down = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(up + down and abs(up - down) >= 0.5 * (up + down))


def measure_nonlinearity(column: Array) -> float:
    """Return how far a rising column strays from a straight line, as a share of its rise.

    It may restart, and have gaps. The result is infinite for a column that does not rise.
    """
    column = column[np.isfinite(column)]
    steps = np.diff(column)
    back, forward = np.flatnonzero(steps < 0), np.count_nonzero(steps > 0)
    if forward < max(MIN_RUN_LENGTH - 1, 4 * len(back)) or forward < min(
        len(steps) / 2, _MAX_SETTING_LEVELS
    ):
        return np.inf
    usual = np.median(steps[:: 1 + len(steps) // 5000])
    if (steps[back] > -4 * usual).any():
        return np.inf
    if usual and np.mean(np.abs(steps - usual) < 1e-3 * usual) > 0.8:
        return 0
    edges = np.concatenate([[0], back + 1, [len(column)]])
    longest = np.diff(edges).argmax()
    run = column[edges[longest] : edges[longest + 1]]
    if len(find_changes(run)) < min(len(run) / 2, _MAX_SETTING_LEVELS):
        return np.inf
    line = np.linspace(run[0], run[-1], len(run))
    return float(np.abs(run - line).max() / (run[-1] - run[0]))


def is_linear(column: Array) -> bool:
    """Tell whether a column is as straight as rounded time stamps are."""
    return measure_nonlinearity(column) < 0.01


def is_row_counter(column: Array) -> bool:
    """Tell whether a rising column goes up by one from row to row."""
    return bool(np.mean(np.diff(column[:5000]) == 1) > 0.8)


_MAX_INTERPOLATION_TRIALS = 4000


def interpolate_cubic(times: Column, values: Series, at: Column) -> Series:
    """Evaluate the cubic through the two samples on each side of each time in `at`."""
    first = np.clip(np.searchsorted(times, at) - 2, 0, len(times) - 4)
    return _evaluate_lagrange(times, values, [first + offset for offset in range(4)], at)


def estimate_interpolation_error(times: Column, values: Series, width: int = 1) -> float:
    """Hide `width` samples in a row, at many places, and estimate the middle one.

    Returns the error of the worst variable as a share of its spread, or infinity if there are too
    few samples to tell.
    """
    if (places := len(times) - width - 3) < 4:
        return np.inf
    first = np.unique(np.linspace(0, places - 1, _MAX_INTERPOLATION_TRIALS).astype(int))
    hidden = first + 2 + width // 2
    nodes = [first + offset for offset in (0, 1, width + 2, width + 3)]
    errors = _evaluate_lagrange(times, values, nodes, times[hidden]) - values[hidden]
    spread = values[hidden].std(axis=0)
    return float((np.sqrt(np.square(errors).mean(axis=0)) / np.where(spread, spread, 1)).max())


def _evaluate_lagrange(times: Array, values: Series, nodes: list[Indices], at: Array) -> Series:
    result = np.zeros((len(at), values.shape[1]))
    for index, node in enumerate(nodes):
        weight = np.ones(len(at))
        for other in nodes[:index] + nodes[index + 1 :]:
            weight *= (at - times[other]) / (times[node] - times[other])
        result += weight[:, None] * values[node]
    return result
