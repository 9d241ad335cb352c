"""Eigenvalue tracking by a time-varying ARMA model, and the classical rolling indicators.

Observed through one noisy variable, a noise-driven linear system is xₜ = Σ aₖxₜ₋ₖ + eₜ + Σ mₖeₜ₋ₖ,
and its eigenvalues are the roots of zᵖ − Σ aₖzᵖ⁻ᵏ. The moving-average terms mₖ absorb the
measurement noise, which would otherwise look like damping. Every coefficient is linear in time, and
is fitted by prediction error with Gauss-Newton steps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy import scipy

from parc_dash.arrays import Array, Complex, Indices, Matrix
from parc_dash.early_warning.detrending import (
    MAX_ORDER,
    MIN_SAMPLES_PER_TERM,
    Fluctuations,
    can_detrend,
    detrend,
    solve_normal_equations,
    stack_lags,
)

_MAX_ITERATIONS, _MAX_STEP, _MIN_IMPROVEMENT = 15, 0.3, 0.3
"""The limits of Gauss-Newton: its iterations, its step, and the gain in χ² at convergence."""
MAX_MA_ROOT = 0.985
"""The largest modulus of a moving-average root, so that its inverse filter is stable."""
_MAX_SELECTION_SAMPLES = 20_000
"""The order of a longer series is selected on excerpts of this total length."""
_SNAPSHOT_COUNT = 20
_MAX_HISTORY = 10_000
"""The most samples that one snapshot uses."""
_DRAW_COUNT, _BIN_COUNT = 60, 64
_RECENT_FRACTION = 0.3
"""The fraction of those samples, at their end, whose spectrum is measured."""


class ArmaOrder(NamedTuple):
    """The numbers of autoregressive and moving-average terms."""

    ar: int
    ma: int


_ORDERS = [ArmaOrder(p, q) for p in range(1, MAX_ORDER + 1) for q in sorted({0, p - 1, p})][:-1]
"""The orders of a noise-driven map and of a sampled flow, with and without measurement noise."""


@dataclass(frozen=True, eq=False)
class ArmaFit:
    """Coefficients at the middle of a series and their change across it, for each of a batch."""

    order: ArmaOrder
    middle: Array
    change: Array
    regressors: Array
    """Weighted derivatives of each prediction in `middle` and `change`: (..., terms, samples)."""
    errors: Array
    """The weighted prediction errors."""
    gram: Array

    def get_coefficients(self, time: float) -> Array:
        """Return the coefficients at `time`, on the scale of `Fluctuations.times`."""
        return self.middle + time * self.change

    def compute_eigenvalues(self, time: float) -> Complex:
        """Return the eigenvalues at `time`."""
        return compute_roots(self.get_coefficients(time)[..., : self.order.ar])

    def compute_standard_errors(self, gradients: Array) -> Array:
        """Return the sandwich standard errors of linear combinations: (..., count, terms)."""
        influence = solve_normal_equations(self.gram[..., None, :, :], gradients) @ self.regressors
        return np.asarray(np.linalg.norm(influence * self.errors[..., None, :], axis=-1))

    @property
    def covariance(self) -> Matrix:
        """The sandwich covariance of `middle` and `change`, for a single series."""
        influence = solve_normal_equations(self.gram, self.regressors.T) * self.errors[:, None]
        return np.asarray(influence.T @ influence)


def fit_arma(series: Fluctuations, build_design: Callable[[Indices], Matrix]) -> ArmaFit:
    """Choose the order by the Bayesian information criterion, and fit it.

    `build_design` gives the trend's terms at some rows. Removing them leaves a notch in the
    spectrum, and the restricted likelihood (REML) keeps a higher order from being credited for
    fitting it.
    """
    rows, excerpt = series.take_excerpts(_MAX_SELECTION_SAMPLES)
    usable, design = excerpt.find_usable(series.max_lags), build_design(rows).T
    data = excerpt.values, usable / series.noise_scale[rows], series.times[rows]
    count, weights = int(usable.sum()), excerpt.known / series.noise_scale[rows]

    def compute_bic(order: ArmaOrder, middle: Array, misfit: float) -> float:
        whitened = scipy.signal.lfilter(*get_polynomials(order, middle), design) * weights
        log_determinant = np.log(np.linalg.eigvalsh(whitened @ whitened.T).clip(1e-9)).sum()
        # An MA term has a lower penalty, since omitting measurement noise is the worse error.
        penalty = sum(order) * np.log(count) + 2 * (order.ar - order.ma)
        return float((count - len(design)) * np.log(misfit) + log_determinant + penalty)

    orders = [
        order
        for order in _ORDERS[1:]
        if order.ar <= series.max_lags and sum(order) * MIN_SAMPLES_PER_TERM <= count
    ]
    fits = ((order, *_fit_order(order, *data)) for order in (_ORDERS[0], *orders))
    order, middle, _ = min(fits, key=lambda fit: compute_bic(*fit))
    full_weights = series.compute_weights(order.ar)
    return step_gauss_newton(order, middle, series.values, full_weights, series.times)


def step_gauss_newton(
    order: ArmaOrder, start: Array, values: Array, weights: Array, times: Array
) -> ArmaFit:
    """Take one Gauss-Newton step from constant coefficients. It is exact with no MA terms."""
    ar, ma = get_polynomials(order, start)
    filtered = scipy.signal.lfilter([1], ma, values) if order.ma else values
    errors = scipy.signal.lfilter(ar, [1], filtered)
    parts = [stack_lags(filtered, order.ar)]
    if order.ma:
        parts.append(stack_lags(scipy.signal.lfilter([1], ma, errors), order.ma))
    constant = np.concatenate(parts, axis=-2) * weights
    regressors, errors = np.concatenate([constant, constant * times], axis=-2), errors * weights
    gram = regressors @ regressors.swapaxes(-1, -2)
    steps = solve_normal_equations(gram, (regressors @ errors[..., None])[..., 0])
    errors -= (steps[..., None, :] @ regressors)[..., 0, :]
    count = sum(order)
    return ArmaFit(order, start + steps[..., :count], steps[..., count:], regressors, errors, gram)


def _fit_order(
    order: ArmaOrder, values: Array, weights: Array, times: Array
) -> tuple[Array, float]:
    """Return the mid-series coefficients, and the sum of squares or ∞ if they do not converge."""
    count = order.ar
    fit = step_gauss_newton(ArmaOrder(count, 0), np.zeros(count), values, weights, times)
    if not order.ma:
        return fit.middle, float(fit.errors @ fit.errors) + 1e-300
    start = np.append(fit.middle, np.zeros(order.ma))
    for _ in range(_MAX_ITERATIONS):
        fit = step_gauss_newton(order, start, values, weights, times)
        step = fit.middle - start
        improvement = step @ fit.gram[: len(step), : len(step)] @ step
        if improvement < _MIN_IMPROVEMENT and np.abs(step).max() < _MAX_STEP:
            return start, float(fit.errors @ fit.errors + improvement)
        start = start + step * min(1, _MAX_STEP / np.abs(step).max())
        start[count:] = -clip_roots(-start[count:], MAX_MA_ROOT)
    return start, np.inf


def get_polynomials(order: ArmaOrder, coefficients: Array) -> tuple[Array, Array]:
    """Return the polynomials 1 − Σ aₖz⁻ᵏ and 1 + Σ mₖz⁻ᵏ."""
    return np.append(1, -coefficients[: order.ar]), np.append(1, coefficients[order.ar :])


def clip_roots(coefficients: Array, radius: float) -> Array:
    """Return the coefficients aₖ with each eigenvalue outside `radius` scaled onto it."""
    roots = compute_roots(coefficients) if len(coefficients) else np.zeros(0)
    if not (np.abs(roots) > radius).any():
        return coefficients
    return np.asarray(-np.poly(roots * radius / np.maximum(radius, np.abs(roots)))[1:].real)


def compute_roots(coefficients: Array) -> Complex:
    """Return the eigenvalues that belong to aₖ of shape (..., order)."""
    count = coefficients.shape[-1]
    companion = np.zeros((*coefficients.shape, count)) + np.eye(count, k=-1)
    companion[..., 0, :] = coefficients
    return np.linalg.eigvals(companion).astype(complex)


def compute_modulus_gradients(coefficients: Array) -> tuple[Complex, Array]:
    """Return each root μ and ∂|μ|/∂aₖ, from dμ = Σ μᵖ⁻ᵏ daₖ / Π (μ − ν) over the other roots ν."""
    count, roots = coefficients.shape[-1], compute_roots(coefficients)
    separations = np.prod(roots[..., None] - roots[..., None, :] + np.eye(count), axis=-1)
    factors = np.exp(-1j * np.angle(roots)) / np.where(separations, separations, 1e-12)
    return roots, (factors[..., None] * roots[..., None] ** np.arange(count)[::-1]).real


@dataclass(frozen=True, eq=False)
class EigenvalueSnapshot:
    """The fit at one time, from earlier samples only."""

    time: float
    """Counted from the first sample."""
    eigenvalues: Complex
    """Per step of the fit, the largest first."""
    draws: Complex
    """Draws from their sampling distribution: (draws, eigenvalues)."""
    frequencies: Array
    measured_spectrum: Array
    """The spectral density of the latest fluctuations."""
    fitted_spectrum: Array
    """The spectral density of the fitted model, at the middle of those fluctuations."""

    @property
    def modulus(self) -> tuple[float, float, float]:
        """The largest |μ|, and its 90% interval."""
        low, high = np.quantile(np.abs(self.draws).max(axis=1), [0.05, 0.95]).tolist()
        return float(abs(self.eigenvalues[0])), low, high


def track_eigenvalues(
    values: Array, dt: float, start: float, min_samples: int
) -> list[EigenvalueSnapshot]:
    """Detrend and fit afresh at evenly spaced times that follow at least `min_samples`."""
    ends = np.ceil(np.arange(1, _SNAPSHOT_COUNT + 1) / _SNAPSHOT_COUNT * len(values)).astype(int)
    histories = ((end, values[max(0, end - _MAX_HISTORY) : end]) for end in ends.tolist())
    return [
        _compute_snapshot(history, dt, start + (end - 1) * dt)
        for end, history in histories
        if np.isfinite(history).sum() >= min_samples and can_detrend(history)
    ]


def _compute_snapshot(values: Array, dt: float, time: float) -> EigenvalueSnapshot:
    """Return the fit at the last sample of `values`."""
    detrended = detrend(values)
    fit = fit_arma(detrended.series, detrended.terms.build_design)
    count, order = sum(fit.order), fit.order.ar
    to_end = np.hstack([np.eye(order, count), np.eye(order, count) / 2])
    mean, covariance = fit.get_coefficients(0.5)[:order], to_end @ fit.covariance @ to_end.T
    random = np.random.default_rng(0)
    draws = random.multivariate_normal(mean, covariance, _DRAW_COUNT, check_valid="ignore")
    recent = slice(-max(16, int(_RECENT_FRACTION * len(values))), None)
    latest, errors = (
        detrended.series.values[recent],
        (fit.errors * detrended.series.noise_scale)[recent],
    )
    frequencies, measured = scipy.signal.welch(
        latest, 1 / dt, nperseg=min(2 * _BIN_COUNT, len(latest) // 2), detrend=False
    )
    measured[[0, -1]] *= 2  # Welch's one-sided density halves a fold's or flip's peak
    ar, ma = get_polynomials(fit.order, fit.get_coefficients(0.5 - _RECENT_FRACTION / 2))
    response = scipy.signal.freqz(ma, ar, frequencies, fs=1 / dt)[1]
    variance = errors @ errors / (np.count_nonzero(errors) or 1)
    eigenvalues = fit.compute_eigenvalues(0.5)
    ranked = eigenvalues[np.argsort(-np.abs(eigenvalues), kind="stable")]
    fitted = 2 * dt * variance * np.abs(response) ** 2
    return EigenvalueSnapshot(time, ranked, compute_roots(draws), frequencies, measured, fitted)


class RollingIndicators(NamedTuple):
    """Indicators over a trailing window. NaN until it is full, and where it is mostly gaps."""

    variance: Array
    autocorrelation: Array
    """At a lag of one sample."""


@np.errstate(all="ignore")
def compute_rolling_indicators(values: Array, window: int) -> RollingIndicators:
    """Return the sample variance and the lag-1 Pearson correlation of each window."""
    is_finite = np.isfinite(values)
    centred = np.where(is_finite, values - values[is_finite].mean(), 0)
    paired = np.append(False, is_finite[1:] & is_finite[:-1])
    later, earlier = centred * paired, np.roll(centred, 1) * paired

    def sum_windows(terms: Array, width: int) -> Array:
        running = np.append(0, np.cumsum(terms))
        sums = running[window:] - running[window - width : -width]
        return np.append(np.full(window - 1, np.nan), sums)

    count, pairs = sum_windows(is_finite * 1.0, window), sum_windows(paired * 1.0, window - 1)
    variance = (sum_windows(centred**2, window) - sum_windows(centred, window) ** 2 / count) / (
        count - 1
    )
    x, y = sum_windows(earlier, window - 1), sum_windows(later, window - 1)
    xx, yy, xy = (
        sum_windows(terms, window - 1) for terms in (earlier**2, later**2, earlier * later)
    )
    correlation = (xy - x * y / pairs) / np.sqrt((xx - x * x / pairs) * (yy - y * y / pairs))
    is_valid = pairs >= max(2, float(np.nanmax(pairs)) / 4)
    return RollingIndicators(*np.where(is_valid, [variance, correlation], np.nan))
