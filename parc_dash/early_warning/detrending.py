"""The linear map behind small fluctuations, with coefficients that drift.

Seen through one variable and through measurement noise, a linear system that noise drives is
xₜ = Σ aₖxₜ₋ₖ + eₜ + Σ mₖeₜ₋ₖ, and its eigenvalues are the roots of zᵖ − Σ aₖzᵖ⁻ᵏ. The terms in m
take up the measurement noise, which would otherwise pass for damping. Every coefficient is a
straight line in time, fitted by prediction error with Gauss-Newton steps.
"""
# MERGED DOCSTRING: Removing what is no fluctuation: a curved mean, seasons, level shifts and spikes.
# MERGED DOCSTRING: Left in, each of them looks like a slow mode. Yet a slow mode looks like each of them too. So a
# MERGED DOCSTRING: term is kept only if it predicts the series better than an autoregression does without it.

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
lazy import scipy

from parc_dash.arrays import Array, Complex, Indices, Mask, Matrix

MAX_ORDER = 4
"""The most eigenvalues that a fit has."""
_MAX_ITERATIONS, _MAX_STEP, _MIN_IMPROVEMENT = 15, 0.3, 0.3
"""Gauss-Newton takes so many steps, of at most this size, until one gains this little in χ²."""
MAX_MA_ROOT = 0.985
"""The largest root of the terms in m, whose filter must forget its start."""
_MAX_SELECTION_SAMPLES, _EXCERPT_COUNT = 20_000, 10
"""So many samples, in so many stretches, settle the order of a longer series."""
MIN_SAMPLES_PER_TERM = 15
"""The fewest samples."""
_NOISE_WINDOW_COUNT, _MIN_NOISE_WINDOW = 8, 25


class ArmaOrder(NamedTuple):
    """How many earlier samples, and how many earlier errors, predict the next sample."""

    ar: int
    ma: int


_ORDERS = [ArmaOrder(p, q) for p in range(1, MAX_ORDER + 1) for q in sorted({0, p - 1, p})][:-1]
"""A map that is kicked, a flow that is sampled, and either through a noisy sensor."""


@dataclass(frozen=True, eq=False)
class Fluctuations:
    """What is left of a series without its trend. `values` may be a batch: (..., samples)."""

    values: Array
    known: Mask

    @classmethod
    def from_gapped(cls, values: Array, known: Mask) -> Self:
        """Bridge the gaps with straight lines, which keep a filter running but are never fitted."""
        if known.all():
            return cls(values, known)
        have, rows = np.flatnonzero(known), np.arange(len(known))
        place = np.interp(rows, have, np.arange(len(have)))
        before, after, share = have[place.astype(int)], have[np.ceil(place).astype(int)], place % 1
        return cls(values[..., before] * (1 - share) + values[..., after] * share, known)

    @cached_property
    def times(self) -> Array:
        """Time, from −½ at the first sample to ½ at the last."""
        return np.linspace(-0.5, 0.5, len(self.known))

    def take_excerpts(self, most: int) -> tuple[Indices, Fluctuations]:
        """Return the rows and the values of evenly spread stretches that add up to `most`."""
        if (length := len(self.known)) <= most:
            return np.arange(length), self
        each = most // _EXCERPT_COUNT
        rows = np.linspace(0, length - each, _EXCERPT_COUNT).astype(int)[:, None] + np.arange(each)
        known = self.known[rows] & (np.arange(each) > 0)
        return rows.ravel(), Fluctuations(self.values[rows.ravel()], known.ravel())

    def find_usable(self, lags: int) -> Mask:
        """Return which samples are known, with so many before them."""
        run: Array = np.convolve(self.known, np.ones(lags + 1))[: len(self.known)]
        return run > lags + 0.5

    @cached_property
    def max_lags(self) -> int:
        """The highest order that the length and the gaps allow."""
        lags = np.arange(1, MAX_ORDER + 1)
        counts = np.array([self.find_usable(each).sum() for each in lags.tolist()])
        return int((counts >= np.maximum(counts[0] / 2, MIN_SAMPLES_PER_TERM * lags)).sum()) or 1

    def fit_autoregression(self, weights: Array) -> tuple[Array, Array]:
        """Return the filter that best whitens the values, and what it leaves of them."""
        past = stack_lags(self.values, self.max_lags) * weights
        whitening = np.append(
            1, -solve_normal_equations(past @ past.T, past @ (self.values * weights))
        )
        return whitening, np.convolve(self.values, whitening)[: len(self.known)]

    @cached_property
    def noise_scale(self) -> Array:
        """The size of the forcing at each sample, averaged over its neighbours."""
        usable = self.find_usable(self.max_lags).astype(float)
        squares = usable * self.fit_autoregression(usable)[1] ** 2
        width = max(_MIN_NOISE_WINDOW, len(usable) // _NOISE_WINDOW_COUNT)
        sums = np.stack([squares, usable]) + 1e-3 * np.array([[squares.mean()], [usable.mean()]])
        for _ in range(2):
            sums = scipy.ndimage.uniform_filter1d(sums, width, mode="constant")
        loudness: Array = np.sqrt(sums[0] / sums[1])
        return loudness

    def compute_weights(self, lags: int) -> Array:
        """Return the factors that give each error the same variance, or 0 where there is none."""
        return self.find_usable(lags) / self.noise_scale


@dataclass(frozen=True, eq=False)
class ArmaFit:
    """Coefficients at the middle of a series and their change across it, for each of a batch."""

    order: ArmaOrder
    middle: Array
    change: Array
    regressors: Array
    """Weighted derivatives of each prediction in `middle` and `change`: (..., both, samples)."""
    errors: Array
    """Weighted."""
    gram: Array

    def get_coefficients(self, place: float) -> Array:
        """Return the coefficients at a time, counted as `Fluctuations.places` does."""
        return self.middle + place * self.change

    def compute_eigenvalues(self, place: float) -> Complex:
        """Return the eigenvalues at a time."""
        return compute_roots(self.get_coefficients(place)[..., : self.order.ar])

    def compute_standard_errors(self, gradients: Array) -> Array:
        """Return the standard errors of sums (..., sums, both), whatever each error's variance."""
        influence = solve_normal_equations(self.gram[..., None, :, :], gradients) @ self.regressors
        errors: Array = np.linalg.norm(influence * self.errors[..., None, :], axis=-1)
        return errors

    @property
    def covariance(self) -> Matrix:
        """Of `middle` and `change`, for a single series."""
        influence = solve_normal_equations(self.gram, self.regressors.T) * self.errors[:, None]
        return np.asarray(influence.T @ influence)


def fit_arma(series: Fluctuations, removed: Callable[[Indices], Matrix]) -> ArmaFit:
    """Choose the order by the Bayesian information criterion, and fit it.

    `removed` gives the trend's terms at some rows. Removing them leaves a hole in the spectrum,
    which the restricted likelihood keeps a higher order from being credited for.
    """
    rows, part = series.take_excerpts(_MAX_SELECTION_SAMPLES)
    usable, design = part.find_usable(series.max_lags), removed(rows).T
    data = part.values, usable / series.noise_scale[rows], series.times[rows]
    count, kept = int(usable.sum()), part.known / series.noise_scale[rows]

    def cost(order: ArmaOrder, middle: Array, misfit: float) -> float:
        white = scipy.signal.lfilter(*get_polynomials(order, middle), design) * kept
        hole = np.log(np.linalg.eigvalsh(white @ white.T).clip(1e-9)).sum()
        # A term in m is cheaper, since to overlook measurement noise is the worse mistake.
        price = sum(order) * np.log(count) + 2 * (order.ar - order.ma)
        return float((count - len(design)) * np.log(misfit) + hole + price)

    orders = [
        each
        for each in _ORDERS[1:]
        if each.ar <= series.max_lags and sum(each) * MIN_SAMPLES_PER_TERM <= count
    ]
    rivals = ((order, *_fit_order(order, *data)) for order in (_ORDERS[0], *orders))
    order, middle, _ = min(rivals, key=lambda each: cost(*each))
    return step_gauss_newton(
        order, middle, series.values, series.compute_weights(order.ar), series.times
    )


def step_gauss_newton(
    order: ArmaOrder, start: Array, values: Array, weights: Array, places: Array
) -> ArmaFit:
    """Take one Gauss-Newton step from constant coefficients. It is exact without terms in m."""
    own, echo = get_polynomials(order, start)
    heard = scipy.signal.lfilter([1], echo, values) if order.ma else values
    errors = scipy.signal.lfilter(own, [1], heard)
    parts = [stack_lags(heard, order.ar)]
    if order.ma:
        parts.append(stack_lags(scipy.signal.lfilter([1], echo, errors), order.ma))
    level = np.concatenate(parts, axis=-2) * weights
    regressors, errors = np.concatenate([level, level * places], axis=-2), errors * weights
    gram = regressors @ regressors.swapaxes(-1, -2)
    moves = solve_normal_equations(gram, (regressors @ errors[..., None])[..., 0])
    errors -= (moves[..., None, :] @ regressors)[..., 0, :]
    count = sum(order)
    return ArmaFit(order, start + moves[..., :count], moves[..., count:], regressors, errors, gram)


def get_polynomials(order: ArmaOrder, coefficients: Array) -> tuple[Array, Array]:
    """Return the polynomials 1 − Σ aₖz⁻ᵏ and 1 + Σ mₖz⁻ᵏ."""
    return np.append(1, -coefficients[: order.ar]), np.append(1, coefficients[order.ar :])


def clip_roots(coefficients: Array, radius: float) -> Array:
    """Return aₖ whose eigenvalues have been drawn in to a radius, if they lay outside it."""
    found = compute_roots(coefficients) if len(coefficients) else np.zeros(0)
    if not (np.abs(found) > radius).any():
        return coefficients
    return np.asarray(-np.poly(found * radius / np.maximum(radius, np.abs(found)))[1:].real)


def compute_roots(coefficients: Array) -> Complex:
    """Return the eigenvalues that belong to aₖ of shape (..., order)."""
    count = coefficients.shape[-1]
    companion = np.zeros((*coefficients.shape, count)) + np.eye(count, k=-1)
    companion[..., 0, :] = coefficients
    return np.linalg.eigvals(companion).astype(complex)


def stack_lags(values: Array, count: int) -> Array:
    """Return the values 1 to `count` samples earlier, and 0 before the start: (..., count, n)."""
    past = np.zeros((*values.shape[:-1], count, values.shape[-1]))
    for lag in range(1, count + 1):
        past[..., lag - 1, lag:] = values[..., :-lag]
    return past


def _fit_order(
    order: ArmaOrder, values: Array, weights: Array, places: Array
) -> tuple[Array, float]:
    """Return the coefficients at the middle, and the sum of squares. It is inf if they roam."""
    count = order.ar
    found = step_gauss_newton(ArmaOrder(count, 0), np.zeros(count), values, weights, places)
    if not order.ma:
        return found.middle, float(found.errors @ found.errors) + 1e-300
    start = np.append(found.middle, np.zeros(order.ma))
    for _ in range(_MAX_ITERATIONS):
        found = step_gauss_newton(order, start, values, weights, places)
        move = found.middle - start
        gain = move @ found.gram[: len(move), : len(move)] @ move
        if gain < _MIN_IMPROVEMENT and np.abs(move).max() < _MAX_STEP:
            return start, float(found.errors @ found.errors + gain)
        start = start + move * min(1, _MAX_STEP / np.abs(move).max())
        start[count:] = -clip_roots(-start[count:], MAX_MA_ROOT)
    return start, np.inf


def solve_normal_equations(gram: Array, right: Array) -> Array:
    """Solve normal equations for right sides along the last axis, even if they are singular."""
    ridge = 1e-13 * np.trace(gram, axis1=-2, axis2=-1)[..., None, None] + 1e-300
    inverse = np.linalg.inv(gram + ridge * np.eye(gram.shape[-1]))
    solved: Array = np.einsum("...ij,...j->...i", inverse, right)
    return solved


MIN_PAIR_COUNT = 12
_DIFFERENCE_ORDER, _MIN_FLUCTUATION = 4, 1e-9
"""Differences of this order that are below this share of the range are no fluctuations."""
_MAX_PIECES, _MAX_TERMS = 48, 10
"""Of the spline, and of seasons and shifts together."""
_MIN_PIECE_LENGTH, _PIECE_CORRELATION_TIMES = 20, 10
"""A spline's piece spans so many samples, and can afford to span only so many memories."""
_CORRELATION_CUTOFF = 0.05
"""The autocorrelation at which a memory ends."""
_SEASON_COST, _SHIFT_COST = 5, 3
"""What each costs in the criterion, in weights: its own, and those of the search for it."""
MIN_SEASON_CYCLES = 4
"""Anything slower is left to the spline."""
_SPIKE_FACTOR, _SPIKE_WINDOW = 6, 41
"""A spike departs from its neighbours by so many robust standard deviations of so many others."""
_MAX_FIT_SAMPLES, _BLOCK_ROWS = 40_000, 50_000
"""Samples that the terms are fitted to, and that they are evaluated at in one go."""


@dataclass(frozen=True)
class TrendTerms:
    """The terms of a trend."""

    length: int
    pieces: int = 0
    """Of a cubic spline. None of them makes a straight line."""
    seasons: tuple[float, ...] = ()
    """In cycles per sample. The size of each may change steadily."""
    shifts: tuple[int, ...] = ()
    """The first sample at each new level."""

    @property
    def cost(self) -> float:
        """The number of weights, as the criterion counts them."""
        spline = self.pieces + 3 if self.pieces else 2
        return spline + _SEASON_COST * len(self.seasons) + _SHIFT_COST * len(self.shifts)

    def build_design(self, rows: Indices) -> Matrix:
        """Return each term at some samples: (rows, terms)."""
        places = rows / (self.length - 1)
        degree = 3 if self.pieces else 1
        knots = np.pad(np.linspace(0, 1, max(1, self.pieces) + 1), degree, "edge")
        spline = scipy.interpolate.BSpline.design_matrix(places, knots, degree, extrapolate=True)
        phases = 2 * np.pi * rows[:, None] * np.array(self.seasons)
        waves = np.hstack([np.cos(phases), np.sin(phases)])
        levels = rows[:, None] >= np.array(self.shifts)
        return np.hstack([spline.toarray(), waves, waves * (places[:, None] - 0.5), levels])


@dataclass(frozen=True, eq=False)
class Detrended:
    """A series as a trend and the fluctuations about it."""

    terms: TrendTerms
    trend: Array
    series: Fluctuations
    spike_count: int = 0

    @cached_property
    def whitened(self) -> tuple[Array, Array]:
        """The filter that whitens the fluctuations, and what it leaves in units of its loudness."""
        weights = self.series.compute_weights(self.series.max_lags)
        whitening, errors = self.series.fit_autoregression(weights)
        return whitening, errors * weights


def can_detrend(values: Array) -> bool:
    """Tell whether there are neighbouring samples enough, and more to them than a smooth curve."""
    known = np.isfinite(values)
    if (known[1:] & known[:-1]).sum() < MIN_PAIR_COUNT:
        return False
    present = values[known]
    rough = np.abs(np.diff(present, _DIFFERENCE_ORDER))
    return bool(
        np.quantile(rough, 0.8)
        > max(_MIN_FLUCTUATION * np.ptp(present), 1e-13 * np.abs(present).max())
    )


def detrend(values: Array) -> Detrended:
    """Choose the terms one by one, by the Bayesian information criterion. NaN marks a gap."""
    given = np.isfinite(values)
    known = given & ~_find_spikes(values, given)
    level, ladder = values[known].mean(), _list_piece_counts(int(known.sum()))
    search = _TrendSelector(Fluctuations.from_gapped(values - level, known))
    terms, cost = search.select_terms([TrendTerms(len(values), each) for each in ladder])
    for _ in range(_MAX_TERMS):
        rival, lower = search.select_terms(list(_propose_terms(search.fit_terms(terms))))
        if lower >= cost:
            break
        terms, cost = search.select_terms([replace(rival, pieces=n) for n in ladder])
    # A spline that is finer than it must be takes nothing from a short memory, and misses less.
    spacing = max(
        _MIN_PIECE_LENGTH,
        _PIECE_CORRELATION_TIMES
        * _estimate_correlation_time(search.fit_terms(terms).series, _CORRELATION_CUTOFF),
    )
    pieces = max(terms.pieces, min(_MAX_PIECES, int(known.sum()) // spacing))
    found = search.fit_terms(replace(terms, pieces=pieces))
    return replace(found, trend=found.trend + level, spike_count=int((given & ~known).sum()))


def subtract_trend(terms: TrendTerms, rows: Indices, values: Array, known: Mask) -> Array:
    """Return a batch of series at some rows, less the nearest sum of the terms to each."""
    design = terms.build_design(rows)
    return np.asarray(
        values - _solve_least_squares(design[known], values[..., known].T).T @ design.T
    )


def compute_autocorrelation(series: Fluctuations) -> Array:
    """Return the autocorrelation at each lag from 0."""
    values = series.values * series.known / series.noise_scale
    length = scipy.fft.next_fast_len(2 * len(values), real=True)
    powers = np.abs(scipy.fft.rfft(np.stack([values, series.known]), length)) ** 2
    sums, pairs = scipy.fft.irfft(powers, length)
    means = sums[: len(values)] / np.maximum(pairs[: len(values)], 1)
    return np.asarray(means / means[0])


def _estimate_correlation_time(series: Fluctuations, level: float) -> int:
    """Return the first lag at which the autocorrelation is below a level."""
    return int(np.argmax(np.append(compute_autocorrelation(series), -np.inf) < level))


class _TrendSelector:
    """Compares sets of terms on the same samples, with the same weights."""

    def __init__(self, series: Fluctuations) -> None:
        self.series, (self.rows, self.part) = series, series.take_excerpts(_MAX_FIT_SAMPLES)
        self.weights = self.part.compute_weights(self.part.max_lags)

    def select_terms(self, rivals: list[TrendTerms]) -> tuple[TrendTerms, float]:
        costs = [self._compute_bic(each) for each in rivals]
        return rivals[int(np.argmin(costs))], min(costs)

    def fit_terms(self, terms: TrendTerms) -> Detrended:
        values, known = self.series.values, self.series.known.copy()
        rows = np.flatnonzero(known)
        if len(rows) > _MAX_FIT_SAMPLES:
            rows = np.sort(np.random.default_rng(0).choice(rows, _MAX_FIT_SAMPLES, replace=False))
        weights = _solve_least_squares(terms.build_design(rows), values[rows])
        blocks = np.array_split(np.arange(len(values)), 1 + len(values) // _BLOCK_ROWS)
        trend = np.concatenate([terms.build_design(each) @ weights for each in blocks])
        for shift in terms.shifts:  # its place may be off by one
            known[shift - 1 : shift + 1] = False
        return Detrended(terms, trend, Fluctuations.from_gapped(values - trend, known))

    def _compute_bic(self, terms: TrendTerms) -> float:
        values, known = self.part.values, self.part.known
        design, count = terms.build_design(self.rows), np.count_nonzero(self.weights)
        weights = _solve_least_squares(design[known], values[known])
        left = Fluctuations.from_gapped(values - design @ weights, known)
        whitening = left.fit_autoregression(self.weights)[0]
        white = scipy.signal.lfilter(whitening, [1], np.column_stack([values, design]), axis=0)
        white *= self.weights[:, None]
        errors = white[:, 0] - white[:, 1:] @ _solve_least_squares(white[:, 1:], white[:, 0])
        return float(count * np.log(errors @ errors + 1e-300) + terms.cost * np.log(count))


def _list_piece_counts(samples: int) -> list[int]:
    counts = (0, 1, 2, 4, 8, 16, 32, _MAX_PIECES)
    return [each for each in counts if each <= max(1, samples // _MIN_PIECE_LENGTH)]


def _propose_terms(found: Detrended) -> Iterator[TrendTerms]:
    """Propose the clearest seasons and shifts in what a trend leaves."""
    terms, errors = found.terms, found.whitened[1]
    for each in (errors, found.series.values * found.series.known):
        yield replace(terms, seasons=(*terms.seasons, _find_peak_frequency(each)))
    sums = np.cumsum(errors)
    width = max(2, len(errors) // (4 * max(4, terms.pieces)))
    bend = sums - scipy.ndimage.uniform_filter1d(sums, 2 * width + 1, mode="nearest")
    for row in {int(np.abs(errors).argmax()), int(np.abs(bend).argmax()) + 1}:
        shifts = (*terms.shifts, min(max(row, MAX_ORDER), len(errors) - 1))
        for pieces in {terms.pieces, terms.pieces // 4}:  # the spline may have stood in for it
            yield replace(terms, pieces=pieces, shifts=shifts)


def _find_peak_frequency(values: Array) -> float:
    """Return the frequency of the tallest peak, in cycles per sample."""
    length = scipy.fft.next_fast_len(4 * len(values), real=True)
    heights = np.log(np.abs(np.fft.rfft(values, length)) + 1e-300)
    # An alternation that grows is the very thing that is sought, so it is never a season.
    first = min(4 * MIN_SEASON_CYCLES, len(heights) // 4)
    top = first + int(heights[first : -first or None].argmax())
    left, middle, right = heights[top - 1 : top + 2]
    shift = (right - left) / (2 * max(2 * middle - left - right, abs(right - left), 1e-300))
    return float((top + shift) / length)


def _find_spikes(values: Array, known: Mask) -> Mask:
    """Return which samples lie far from the median of the five around them."""
    present, spikes = values[known], np.zeros(len(values), bool)
    away = np.abs(present - scipy.ndimage.median_filter(present, 5, mode="mirror"))
    # Two strides, since an alternation hides in one and a smooth curve has no distance to a median.
    strides = np.diff(present, prepend=present[1]), present - np.roll(present, 2)
    moves = np.abs(strides).max(axis=0)
    usual = scipy.ndimage.median_filter(moves, _SPIKE_WINDOW, mode="mirror")
    grain = moves[moves > 0].min(initial=np.inf)
    spikes[known] = away > _SPIKE_FACTOR * np.maximum(usual, grain) / 1.45
    return spikes


def _solve_least_squares(design: Matrix, values: Array) -> Array:
    gram = design.T @ design
    gram += 1e-10 * gram.trace() / len(gram) * np.eye(len(gram))
    return np.asarray(np.linalg.solve(gram, design.T @ values))
