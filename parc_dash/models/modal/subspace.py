"""Subspace identification by canonical variate analysis (Larimore, 1990).

The part of the future that the past predicts is O·x, for the observability matrix O and the state
x. That holds for a ring-down as for ambient excitation, and whatever linear features of the past
and the future are used. Here they are means over blocks of lags that widen geometrically, as in a
multiple-tau correlator, so that one model of few features spans several decades of frequency.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from parc_dash.arrays import Array, Complex, Indices, Matrix, Series

_FEATURE_COUNT_BOUNDS, _SAMPLES_PER_FEATURE, _MAX_BLOCK_COUNT = (32, 128), 25, 64
"""The features of all channels together, and the most blocks of lags of one channel."""
_WINDOWS_PER_CHANNEL = 10
"""With fewer windows of lags than this in the data, the widest blocks correlate by chance."""
_MIN_PAST_FEATURES = 12
"""Rows with fewer recorded past samples are left out, since those cannot separate the modes."""
_NOISE_FLOOR = 1e-4
"""The noise variance that is assumed at least, so that faint harmonics do not become states."""
_CHANCE_LEVEL, _RING_DOWN_LEVEL = 2.2, 1.7
"""The largest singular value that chance gives, in units of √(features/rows), and the least that
counts as a state of a ring-down."""
_CHUNK_ROWS = 512
"""The features of this many rows fit in a core's cache."""


@dataclass(frozen=True, eq=False)
class LagFeatures:
    """The block means before and after each sample of some runs that has a complete future."""

    sums: Series
    """The cumulative sums of the concatenated runs, after a row of zeros."""
    lengths: Indices
    edges: Indices
    """The lags at which the blocks begin, and then the end of the last."""

    @classmethod
    def from_runs(cls, runs: Sequence[Series]) -> Self:
        """Choose as many blocks as the data support. They cover up to a third of a typical run."""
        lengths, channel_count = np.array(list(map(len, runs))), runs[0].shape[1]
        typical = np.quantile(lengths, 0.5, weights=lengths, method="inverted_cdf")
        total, min_size = lengths.sum(), _FEATURE_COUNT_BOUNDS[0]
        supported = max(total / _WINDOWS_PER_CHANNEL, min(total / 4, min_size)) / channel_count
        window = max(1, int(min(typical / 3, supported)))
        size = np.clip(total // _SAMPLES_PER_FEATURE, *_FEATURE_COUNT_BOUNDS)
        count = min(-(-size // channel_count), _MAX_BLOCK_COUNT, window)
        # Each block is wider than the last by a common ratio, and the first has one lag.
        widths = np.geomspace(1, 8, 400)[:, None] ** (np.arange(count) / np.sqrt(count) / 2)
        widths = widths[np.abs(widths.sum(axis=1) - window).argmin()]
        edges = np.append(0, np.minimum(widths.cumsum() + 1e-9, window).astype(np.intp))
        sums = np.concatenate([np.zeros((1, channel_count)), *runs]).cumsum(axis=0)
        return cls(sums, lengths, np.unique(edges))

    @property
    def channel_count(self) -> int:
        """The number of features in a block."""
        return int(self.sums.shape[1])

    @cached_property
    def widths(self) -> Indices:
        """The number of lags in each feature."""
        return np.diff(self.edges).repeat(self.channel_count)

    @property
    def lags(self) -> Indices:
        """The first lag of each feature."""
        return self.edges[:-1].repeat(self.channel_count)

    @cached_property
    def rows(self) -> Indices:
        """The index of each usable sample, and of the start of its run: (2, rows)."""
        ends = np.repeat(self.lengths.cumsum(), self.lengths)
        starts, rows = ends - self.lengths.repeat(self.lengths), np.arange(len(ends))
        lead = max(1, min(_MIN_PAST_FEATURES // self.channel_count, self.edges[-1] // 2))
        return np.array([rows, starts])[:, (rows >= starts + lead) & (rows + self.edges[-1] < ends)]

    def generate_pasts(self) -> Iterator[Matrix]:
        """Yield chunks of the past features, (rows, features). Samples before a run count as 0."""
        for rows, starts in self._generate_chunks():
            yield self._compute_means(np.maximum(rows - self.edges, starts), -1)

    def generate_futures(self) -> Iterator[tuple[Matrix, Matrix]]:
        """Yield the same chunks of the future features, and of those one sample later."""
        for rows, _ in self._generate_chunks():
            if rows[-1] - rows[0] == len(rows) - 1:  # within one run, the two differ by a row
                means = self._compute_means(np.vstack([rows, rows[-1] + 1]) + self.edges, 1)
                yield means[:-1], means[1:]
            else:
                bounds = rows + self.edges
                yield self._compute_means(bounds, 1), self._compute_means(bounds + 1, 1)

    def generate_samples(self) -> Iterator[Series]:
        """Yield the same chunks of the samples themselves."""
        for rows, _ in self._generate_chunks():
            yield self.sums[rows[:, 0] + 1] - self.sums[rows[:, 0]]

    def _generate_chunks(self) -> Iterator[Indices]:
        for first in range(0, self.rows.shape[1], _CHUNK_ROWS):
            yield self.rows[:, first : first + _CHUNK_ROWS, None]

    def _compute_means(self, bounds: Indices, sign: int) -> Matrix:
        sums = self.sums.take(bounds, axis=0).reshape(len(bounds), -1)
        means = sums[:, self.channel_count :] - sums[:, : -self.channel_count]
        means *= sign / self.widths
        return means


@dataclass(frozen=True, eq=False)
class Realisation:
    """A linear state-space model in modal coordinates, which includes tones and sensor poles."""

    features: LagFeatures
    eigenvalues: Complex
    responses: Complex
    """The future features of a unit of each coordinate: (features, states)."""
    predictors: Complex
    """Maps the past features to the expected coordinates: (features, states)."""
    scales: Array
    """The standard deviation of each coordinate."""
    noise_factor: Matrix
    """The Cholesky factor of the covariance of what the past does not predict of the future."""


def fit_realisation(runs: Sequence[Series]) -> Realisation:
    """Identify a model of `runs`, which have zero mean and a variance of about 1.

    Its order is the number of singular values above the largest that chance would give.
    """
    features = LagFeatures.from_runs(runs)
    halves = [[np.square(half).sum() for half in np.array_split(run, 2)] for run in runs]
    early, late = np.sum(halves, axis=0)
    # A ring-down needs every lag and its weaker states, to tell its decay from coloured noise.
    if not (is_ring_down := early > 2 * late):
        features = _truncate_lags(features)
    widths, row_count = features.widths, features.rows.shape[1]
    size = len(widths)
    products, means = np.zeros((4, size, size)), np.zeros((3, size))
    chunks = zip(features.generate_pasts(), features.generate_futures(), strict=True)
    for past, (future, following) in chunks:
        products += past.T @ past, future.T @ future, future.T @ past, following.T @ past
        means += past.sum(axis=0), future.sum(axis=0), following.sum(axis=0)
    means /= row_count
    centring = means[[0, 1, 1, 2], :, None] * means[[0, 1, 0, 0], None]
    past, future, cross, shifted = products / row_count - centring

    floor, dof = np.diag(_NOISE_FLOOR / widths), max(1, row_count - size)
    past_whitening = np.linalg.inv(np.linalg.cholesky(past + floor))
    cross, shifted = cross @ past_whitening.T, shifted @ past_whitening.T
    noise_factor = np.linalg.cholesky((future - cross @ cross.T) * row_count / dof + floor)
    # A block of n lags has n times fewer independent samples. These weights even out the errors.
    weights = widths**-0.25
    future_whitening = weights[:, None] * np.linalg.inv(noise_factor)
    left, values, right = np.linalg.svd(future_whitening @ cross * weights)
    threshold = (_RING_DOWN_LEVEL if is_ring_down else _CHANCE_LEVEL) * np.sqrt(size / dof)
    order = min(int((values > threshold).sum()), max(1, 2 * size // 3))
    instruments = (right[:order] * weights).T / values[:order]
    projection = left[:, :order].T @ future_whitening
    eigenvalues, vectors = np.linalg.eig(projection @ shifted @ instruments)
    states = np.linalg.solve(vectors, projection @ cross) + 0j
    responses, predictors = cross @ instruments @ vectors + 0j, past_whitening.T @ states.T
    scales = np.linalg.norm(states, axis=1)
    return Realisation(features, eigenvalues + 0j, responses, predictors, scales, noise_factor)


def _truncate_lags(features: LagFeatures) -> LagFeatures:
    """Keep twice the blocks of the autoregression that Akaike's criterion selects.

    Lags that predict nothing would raise the chance level, and so hide the broad modes.
    """
    channel_count, row_count = features.channel_count, features.rows.shape[1]
    gram = np.zeros((len(features.widths) + channel_count + 1,) * 2)
    for past, present in zip(features.generate_pasts(), features.generate_samples(), strict=True):
        chunk = np.hstack([np.ones((len(past), 1)), past, present])
        gram += chunk.T @ chunk
    floor = _NOISE_FLOOR / np.concatenate([[1], features.widths, np.ones(channel_count)])
    factor = np.linalg.cholesky(gram / row_count + np.diag(floor))[-channel_count:, 1:]
    blocks = factor.reshape(channel_count, -1, channel_count).swapaxes(0, 1)
    residuals = np.cumsum((blocks @ blocks.mT)[::-1], axis=0)[::-1]
    sizes = channel_count * np.arange(len(residuals))
    penalties = 2 * channel_count * sizes * row_count / np.maximum(row_count - sizes - 2, 1)
    block_count = int(np.argmin(row_count * np.linalg.slogdet(residuals)[1] + penalties))
    return replace(features, edges=features.edges[: 2 * max(block_count, 2) + 1])
