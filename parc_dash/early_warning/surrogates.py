"""The test for critical slowing down in one variable, against surrogates with fixed eigenvalues."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
lazy import scipy

from parc_dash.arrays import Array, Complex, Mask
from parc_dash.early_warning.detrending import (
    Detrended,
    Fluctuations,
    compute_autocorrelation,
    detrend,
    subtract_trend,
)
from parc_dash.early_warning.extrapolation import TimeEstimate, estimate_transition_time
from parc_dash.early_warning.tracking import (
    MAX_MA_ROOT,
    ArmaFit,
    clip_roots,
    compute_modulus_gradients,
    fit_arma,
    get_polynomials,
    step_gauss_newton,
)

WatchKind = Literal["fold", "flip", "neimark-sacker"]

_SURROGATE_COUNT = 199
_MAX_SURROGATE_SAMPLES, _BATCH_SAMPLES = 10_000, 200_000
"""A longer series has shorter surrogates, since a z-score does not depend on the length."""
_EVALUATION_TIME = 0.3
"""When the eigenvalues are evaluated: near the end (½), but not where the fit is least certain."""
_MIN_RELATIVE_MODULUS = 0.6
"""An eigenvalue is considered if its modulus is at least this fraction of the largest."""
_OVERSAMPLED_CORRELATION, _MIN_STRIDE, _MIN_AVERAGED_LENGTH = 0.8, 4, 1000
"""Blocks are averaged if the autocorrelation stays this high for this many lags, leaving at least
this many values."""
_SCORE_WEIGHTS = (-1.70, 0.82, 0.56, 0.22, 0.98, 0.23, 0.47)
"""The weights of `SlowingEvidence.features`, from the logistic regression on simulated series in
the `drift_weights` benchmark."""
_LATE_TIME_EXPONENT, _MAX_SCORED_MODULUS = 4, 0.98
"""The power of time that weights late growth, and the modulus at which the score saturates."""
_Z_SATURATION = 8
"""The z-score above which the score grows only logarithmically, which preserves its order."""


class ModulusTrend(NamedTuple):
    """The eigenvalue whose modulus grows most significantly, for each series of a batch."""

    eigenvalue: Complex
    change: Array
    """The growth of its modulus from the first sample to the last."""
    error: Array
    """The standard error of `change`."""

    @property
    def z_score(self) -> Array:
        """`change` in standard errors."""
        return self.change / self.error


def estimate_modulus_trend(fit: ArmaFit) -> ModulusTrend:
    """Differentiate each modulus with respect to time, and select the most significant."""
    count = fit.order.ar
    coefficients = fit.get_coefficients(_EVALUATION_TIME)[..., :count]
    roots, gradients = compute_modulus_gradients(coefficients)
    changes = np.einsum("...rk,...k->...r", gradients, fit.change[..., :count])
    padding = [(0, 0)] * (gradients.ndim - 1) + [(sum(fit.order), fit.order.ma)]
    errors = fit.compute_standard_errors(np.pad(gradients, padding)) + 1e-300
    is_dominant = np.abs(roots) >= _MIN_RELATIVE_MODULUS * np.abs(roots).max(axis=-1, keepdims=True)
    best = np.where(is_dominant, changes / errors, -np.inf).argmax(axis=-1)
    chosen = (*np.indices(best.shape), best)
    return ModulusTrend(roots[chosen], changes[chosen], errors[chosen])


@dataclass(frozen=True, eq=False)
class Surrogates:
    """The same analysis of simulated series whose eigenvalues are constant."""

    z_scores: Array
    bias: Array
    """The mean shift of the coefficients that detrending and fitting cause."""


def simulate_surrogates(detrended: Detrended, fit: ArmaFit, seed: int) -> Surrogates:
    """Drive the mid-series map with the fit's errors, each with a random sign (wild bootstrap).

    That preserves the noise scale at every time, the gaps, and the effect of detrending.
    """
    series, order = detrended.series, fit.order
    stride = -(-len(series.known) // _MAX_SURROGATE_SAMPLES)
    rows = np.arange(0, len(series.known), stride)
    known, noise_scale = series.known[rows], series.noise_scale[rows]
    usable, random = series.find_usable(order.ar)[rows], np.random.default_rng(seed)
    innovations = noise_scale * np.where(
        usable, fit.errors[rows], random.standard_normal(len(rows))
    )
    ar = clip_roots(fit.middle[: order.ar], 1 - 2 / len(rows))
    stationary = np.append(ar, -clip_roots(-fit.middle[order.ar :], MAX_MA_ROOT))
    weights = Fluctuations(innovations, known).find_usable(order.ar) / noise_scale
    burn_in = len(rows) // 4
    innovations, scores, middles = np.append(innovations[:burn_in][::-1], innovations), [], []
    batch_count = 1 + _SURROGATE_COUNT * len(rows) // _BATCH_SAMPLES
    for batch in np.array_split(range(_SURROGATE_COUNT), batch_count):
        forcing = innovations * (2 * random.integers(2, size=(len(batch), len(innovations))) - 1)
        values = scipy.signal.lfilter(*get_polynomials(order, stationary)[::-1], forcing)[
            :, burn_in:
        ]
        residuals = Fluctuations.from_gapped(
            subtract_trend(detrended.terms, rows, values, known), known
        )
        refit = step_gauss_newton(order, stationary, residuals.values, weights, residuals.times)
        scores.append(estimate_modulus_trend(refit).z_score)
        middles.append(refit.middle)
    return Surrogates(
        np.concatenate(scores), (np.vstack(middles).mean(axis=0) - stationary) / stride
    )


@dataclass(frozen=True, eq=False)
class SlowingEvidence:
    """The fit to one variable. Times are in samples of the original series."""

    start: float
    """The time of the first value that was fitted."""
    stride: int
    """How many samples each of those values averages."""
    values: Array
    detrended: Detrended
    eigenvalue: complex
    """The eigenvalue whose modulus grows most significantly, near the end of the series."""
    moduli: tuple[float, float]
    """Its modulus at the start and at the end."""
    error: float
    """The standard error of their difference."""
    z_score: float
    """That difference in standard errors, standardised by the surrogates."""
    surrogate_z_scores: Array
    """The same for each surrogate."""
    log_variance_growth: float
    """The logarithm of the factor by which the variance grows from the start to the end."""
    transition_time: TimeEstimate | None

    @property
    def kind(self) -> WatchKind:
        """The bifurcation that lies in the eigenvalue's direction."""
        if self.eigenvalue.imag:
            return "neimark-sacker"
        return "fold" if self.eigenvalue.real > 0 else "flip"

    @cached_property
    def features(self) -> Array:
        """The inputs of `score`. They include the variance, which improves the ranking."""
        series, is_fold = self.detrended.series, self.kind == "fold"
        late_times = (series.times + 0.5) ** _LATE_TIME_EXPONENT
        steps = np.diff(series.values, prepend=series.values[0])  # insensitive to a drift
        growths = (
            _fit_variance_growth(signal, series.known, late_times)
            for signal in (series.values, steps)
        )
        proximity = -np.log1p(-np.clip(self.moduli[1], 0, _MAX_SCORED_MODULUS))
        z = _Z_SATURATION * np.arcsinh(self.z_score / _Z_SATURATION)
        return np.array([1, is_fold, z, *growths, proximity * is_fold, proximity * (not is_fold)])

    @property
    def score(self) -> float:
        """From 0 to 1. No warning depends on it."""
        return float(scipy.special.expit(self.features @ _SCORE_WEIGHTS))


def analyze_variable(column: Array, seed: int) -> SlowingEvidence:
    """Detrend one variable, fit its ARMA model, and compare the fit with its surrogates."""
    finite_rows = np.flatnonzero(np.isfinite(column))
    values = column[finite_rows[0] : finite_rows[-1] + 1]
    detrended = detrend(values)
    if (stride := _choose_stride(detrended.series)) > 1:
        values = _average_blocks(np.where(detrended.series.known, values, np.nan), stride)
        detrended = detrend(values)
    series = detrended.series
    fit = fit_arma(series, detrended.terms.build_design)
    trend, null = estimate_modulus_trend(fit), simulate_surrogates(detrended, fit, seed)
    eigenvalue, change = complex(trend.eigenvalue), float(trend.change)
    mean, deviation = null.z_scores.mean(), null.z_scores.std()
    z_score = float((trend.z_score - mean) / deviation)
    start, span = float(finite_rows[0] + (stride - 1) / 2), stride * (len(values) - 1)
    estimate = estimate_transition_time(fit, eigenvalue, null.bias) if z_score > 1 else None
    first = abs(eigenvalue) - (0.5 + _EVALUATION_TIME) * change
    last = abs(eigenvalue) + (0.5 - _EVALUATION_TIME) * change
    return SlowingEvidence(
        start, stride, values, detrended, eigenvalue, (first, last), float(trend.error), z_score,
        (null.z_scores - mean) / deviation,
        _fit_variance_growth(series.values, series.known, series.times),
        estimate and TimeEstimate(*(start + time * span for time in estimate)),
    )  # fmt: skip


def _choose_stride(series: Fluctuations) -> int:
    """Return the block length over which the fluctuations change only by white noise, or 1."""
    max_stride = len(series.known) // _MIN_AVERAGED_LENGTH
    if max_stride < _MIN_STRIDE:
        return 1
    correlations = compute_autocorrelation(series)[1 : max_stride + 1]
    if (level := correlations[:2].max()) < 5 / np.sqrt(series.known.sum()):
        return 1
    lag = 1 + int(np.argmax(np.append(correlations, -1) < _OVERSAMPLED_CORRELATION * level))
    return min(max_stride, lag) if lag >= _MIN_STRIDE else 1


def _average_blocks(values: Array, stride: int) -> Array:
    blocks = values[: len(values) // stride * stride].reshape(-1, stride)
    counts = np.isfinite(blocks).sum(axis=1)
    return np.where(counts >= counts.max() / 2, np.nansum(blocks, axis=1) / counts.clip(1), np.nan)


def _fit_variance_growth(values: Array, known: Mask, times: Array) -> float:
    """Fit |values| ∝ exp(rate × times) by gamma regression, and return the variance's rate."""
    magnitudes, times = np.abs(values[known]), times[known]

    def compute_loss(rate: float) -> float:
        return float(np.log(magnitudes @ np.exp(-rate * times)) + rate * times.mean())

    return 2 * float(
        scipy.optimize.minimize_scalar(compute_loss, bounds=(-4, 4), method="bounded").x
    )
