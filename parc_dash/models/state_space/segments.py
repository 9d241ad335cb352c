"""Recordings cut into stretches that run side by side, with a first guess at their states."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from parc_dash.arrays import Array, Indices, Mask, Matrix, Series
from parc_dash.dynamics.spectra import estimate_period

MAX_GROUPS = 6
"""More values of ε than this are pooled with their neighbours, wherever each is judged alone."""
_MAX_SEGMENT_LENGTH = 256
"""Long stretches measure a slow decay best. Shorter ones serve if half would be padding."""
_MIN_HIDDEN_SCALE = 1e-6
"""A hidden coordinate is never scaled up from less than this share of the spread."""


@dataclass(frozen=True, eq=False)
class Segments:
    """Samples as (steps, channels, stretches), in rising order of ε and padded at their ends."""

    samples: Array
    parameters: Array
    mask: Array
    """1 for a sample and 0 for padding: (steps, stretches), as is `parameters`."""
    groups: Indices
    """Stretches at about the same ε share a group."""

    @classmethod
    def from_series(cls, series: Sequence[Series], parameters: Sequence[Array]) -> Self:
        """Cut each series, and its scaled ε, into equal parts."""
        lengths = np.array([len(each) for each in series])
        for longest in _MAX_SEGMENT_LENGTH >> np.arange(5):
            counts = -(-lengths // longest)
            steps = int((-(-lengths // counts)).max())
            if steps * counts.sum() <= 2 * lengths.sum():
                break
        offsets = np.cumsum(lengths) - lengths
        edges = [
            o + np.arange(c + 1) * n // c for o, n, c in zip(offsets, lengths, counts, strict=True)
        ]
        starts, stops = (
            np.concatenate([e[part] for e in edges]) for part in (np.s_[:-1], np.s_[1:])
        )
        values = np.concatenate(parameters)
        middles = values[(starts + stops) // 2]
        order = np.argsort(middles, kind="stable")
        rows = starts[order] + np.arange(steps)[:, None]
        present, rows = rows < stops[order], np.minimum(rows, stops[order] - 1)
        distinct, ranks = np.unique(middles[order], return_inverse=True)
        groups = ranks * min(MAX_GROUPS, len(distinct)) // len(distinct)
        samples = np.ascontiguousarray(np.concatenate(series)[rows].transpose(0, 2, 1))
        return cls(samples, values[rows], present.astype(float), groups)

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def membership(self) -> Matrix:
        """1 where a stretch belongs to a group: (groups, stretches)."""
        return np.eye(self.groups[-1] + 1)[:, self.groups]

    @cached_property
    def period(self) -> float:
        """Steps in a typical oscillation, estimated from up to 200 of the stretches."""
        counts, chosen = (
            self.mask.sum(axis=0).astype(int),
            range(0, len(self), 1 + len(self) // 200),
        )
        return estimate_period(*(self.samples[: counts[index], :, index] for index in chosen))

    def take(self, chosen: Indices | slice) -> Self:
        """Return some of the stretches."""
        parts = (self.samples, self.parameters, self.mask)
        samples, parameters, present = (np.ascontiguousarray(a[..., chosen]) for a in parts)
        return type(self)(samples, parameters, present, self.groups[chosen])

    def split(self, steps: int, least: int) -> Self:
        """Cut each stretch into parts of at most `steps`, keeping those of at least `least`."""
        parts = -(-len(self.samples) // steps)
        steps = -(-len(self.samples) // parts)
        rows = np.arange(steps)[:, None] + steps * np.arange(parts)
        inside, rows = rows < len(self.samples), np.minimum(rows, len(self.samples) - 1)

        def cut(array: Array) -> Array:
            return np.reshape(np.moveaxis(array[rows], 1, -1), (steps, *array.shape[1:-1], -1))

        present = cut(self.mask) * np.tile(inside, len(self))
        pieces = type(self)(
            cut(self.samples), cut(self.parameters), present, self.groups.repeat(parts)
        )
        kept = (present.sum(axis=0) >= least) | (np.arange(len(pieces)) % parts == 0)
        return pieces.take(np.flatnonzero(kept))

    def choose_subset(self, size: int) -> Indices:
        """Choose stretches with about `size` samples in all, the liveliest of each few in a row.

        Ring-downs are mostly rest, which says little about the form of the equations.
        """
        count = max(2, size // len(self.samples) // (self.groups[-1] + 1))
        liveliness, chosen = self.samples.var(axis=0).sum(axis=0), []
        for group in map(np.flatnonzero, self.membership):
            parts = np.array_split(group, min(count, len(group)))
            chosen += [part[liveliness[part].argmax()] for part in parts]
        return np.array(chosen)

    def get_windows(self, length: int) -> tuple[Matrix, Mask]:
        """Return the samples from each step on, (steps, stretches, length·channels), and a mask."""
        view = np.lib.stride_tricks.sliding_window_view(self.samples, length, axis=0)
        steps, _, count, _ = view.shape
        return view.transpose(0, 2, 3, 1).reshape(steps, count, -1), self.mask[length - 1 :] > 0


def fit_embedding(stretches: Segments, hidden: int, length: int) -> Matrix:
    """Return the matrix that takes a window of samples and a 1 to the state at its start.

    The state is that first sample, and the leading components of what it leaves unexplained in the
    rest of the window. It is then projected on the window's own leading components, which
    averages the noise out of the first sample too. One is spare, for a mean that moves with ε.
    """
    windows, whole = stretches.get_windows(length)
    rows, channels = windows[whole], stretches.samples.shape[1]
    mean = rows.mean(axis=0)
    covariance = np.atleast_2d(np.cov(rows.T, bias=True))
    first = np.eye(len(mean))[:, :channels]
    basis = np.linalg.eigh(covariance)[1][:, ::-1][:, : channels + hidden + 1]
    first = basis @ basis.T @ first
    explained = np.linalg.lstsq(first.T @ covariance @ first, first.T @ covariance @ basis)[0]
    rest = basis - first @ explained
    sizes, directions = np.linalg.eigh(rest.T @ covariance @ rest)
    extra = (rest @ directions / np.sqrt(np.maximum(sizes, _MIN_HIDDEN_SCALE**2)))[:, ::-1][
        :, :hidden
    ]
    matrix = np.hstack([first, extra])
    return np.vstack([matrix, np.append(mean[:channels], np.zeros(hidden)) - mean @ matrix])
