"""Bayesian extrapolation of a quantity that vanishes at the transition.

The quantity is a power series in ε whose coefficients shrink by a common ratio, and each logged
value of ε may be in error. Neither the ratio nor that error is known, so the posterior is a mixture
of Gaussian linear models, weighted by their marginal likelihoods.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, Self

import numpy as np
lazy import scipy

from parc_dash.arrays import Array, Matrix

Z_90 = 1.645
"""The half-width of a 90% normal interval, in standard errors."""
MIN_VALUE_COUNT = 3
"""Fewer values of ε show no curvature."""
MAX_EXTRAPOLATION = 5
"""Nothing is reported further from the recorded values of ε than this many times their span."""
DRAW_COUNT = 1000
_TERM_COUNT = 5
_RATIO_PRIOR = {0.03: 0.3, 0.1: 0.44, 0.3: 0.24, 1: 0.02}
"""The probability of each ratio of successive terms, with ε measured in recorded spans."""
_SCATTER, _SCATTER_PROBABILITY = 0.12, 0.2
"""An unstated error in the logged ε has this size, as a fraction of the span, and probability."""
_SMALL_SCATTER = 0.04
"""Scatter of this size, which a model's own critical value tolerates, has a probability of 0.1."""
SYSTEMATIC_ERROR = 0.02
"""The bias that no fit shows, as a fraction of the distance from the data to the transition."""
_DISAGREEMENT_WEIGHT = 0.3
"""The fraction of the difference between two estimates that counts as an error of both."""


class Estimate(NamedTuple):
    """A model's own critical value, with its standard error."""

    value: float
    error: float


class Measurements(NamedTuple):
    """A quantity at some values of ε, with its standard errors."""

    parameters: Array
    values: Array
    errors: Array


@dataclass(frozen=True, eq=False)
class Trend:
    """Posterior draws of a power series."""

    centre: float
    span: float
    coefficients: Matrix
    """The coefficients of ascending powers of (ε − centre)/span: (terms, draws)."""
    log_evidence: float
    scatters: Array
    """The error in ε of each draw, as a fraction of the span."""
    fitted: Matrix
    """Each draw's values at the true ε of the measurements: (draws, measurements)."""

    @classmethod
    def fit(
        cls, parameters: Array, values: Array, covariance: Matrix,
        scatter_prior: Mapping[float, float], ratio_prior: Mapping[float, float] = _RATIO_PRIOR,
        degree: int = 1,
    ) -> Self:  # fmt: skip
        """Fit `values`, whose measurement errors have this `covariance`.

        `scatter_prior` gives the probability of each additional standard deviation, as a fraction
        of the range of `values`. The coefficients shrink from the term of this `degree` on.
        """
        centre, span = (parameters.max() + parameters.min()) / 2, float(np.ptp(parameters))
        design = np.vander((parameters - centre) / span, _TERM_COUNT, increasing=True)
        scale = float(np.hypot(np.ptp(values), np.sqrt(np.diag(covariance).mean())))
        ratios, scatters = np.transpose(list(product(ratio_prior, scatter_prior)))
        priors = np.outer(list(ratio_prior.values()), list(scatter_prior.values())).ravel()
        # The leading terms get a wide prior, and each higher term a geometric one.
        orders = np.arange(_TERM_COUNT) - degree
        deviations = scale * np.where(np.arange(_TERM_COUNT) > 1, ratios[:, None] ** orders, 3)
        jitter = np.square(scale * np.maximum(scatters, 1e-6))
        noise = covariance + jitter[:, None, None] * np.eye(len(values))
        cross = design * deviations[:, None] ** 2
        marginal, centred = cross @ design.T + noise, values - values.mean()
        misfits = np.linalg.solve(marginal, centred) @ centred
        log_evidences = np.log(priors) - (misfits + np.linalg.slogdet(marginal)[1]) / 2

        random = np.random.default_rng(0)
        cumulative = np.cumsum(scipy.special.softmax(log_evidences))
        chosen = np.searchsorted(cumulative, (random.permutation(DRAW_COUNT) + 0.5) / DRAW_COUNT)
        # Matheron's rule turns a draw from the prior into one from the posterior.
        draws = deviations[chosen] * random.standard_normal((DRAW_COUNT, _TERM_COUNT))
        white = random.standard_normal((DRAW_COUNT, len(values)))
        residuals = centred - draws @ design.T - np.matvec(np.linalg.cholesky(noise)[chosen], white)
        draws += np.vecmat(residuals, np.linalg.solve(marginal, cross)[chosen])
        draws[:, 0] += values.mean()
        curves = draws @ design.T
        shrinkage = jitter[chosen, None] / (jitter[chosen, None] + np.diag(covariance))
        log_evidence = float(scipy.special.logsumexp(log_evidences))
        fitted = curves + shrinkage * (values - curves)
        return cls(float(centre), span, draws.T, log_evidence, scatters[chosen], fitted)

    def evaluate(self, parameters: Array) -> Matrix:
        """Return every draw at `parameters`: (draws, parameters)."""
        powers = np.vander((parameters - self.centre) / self.span, _TERM_COUNT, increasing=True)
        return np.asarray(self.coefficients.T @ powers.T)

    def compute_band(self, parameters: Array) -> Measurements:
        """Return the median curve, with the standard error that matches the central 90%."""
        low, median, high = np.quantile(self.evaluate(parameters), [0.05, 0.5, 0.95], axis=0)
        return Measurements(parameters, median, (high - low) / (2 * Z_90))

    def find_zeros(self, edge: float) -> Array:
        """Return where each draw reaches zero beyond the outermost recorded value `edge`.

        That is `edge` for a draw that has crossed already, and NaN for one that turns back or
        crosses more than a span beyond `MAX_EXTRAPOLATION`.
        """
        distance = np.sign(edge - self.centre) * self.span * (MAX_EXTRAPOLATION + 1)
        grid = edge + distance * np.linspace(0, 1, 150) ** 2
        curves = self.evaluate(grid) * np.sign(np.median(self.coefficients[0]))
        falling = np.logical_and.accumulate(np.diff(curves) < 0, axis=1)
        crossed = falling & (curves[:, 1:] <= 0) & (curves[:, :1] > 0)
        rows = np.flatnonzero(crossed.any(axis=1))
        columns = crossed[rows].argmax(axis=1)
        above, below = curves[rows, columns], curves[rows, columns + 1]
        zeros = np.where(curves[:, 0] > 0, np.nan, edge)
        zeros[rows] = grid[columns] + np.diff(grid)[columns] * above / (above - below)
        return np.asarray(zeros)


@dataclass(frozen=True, eq=False)
class Indicator:
    """A quantity that vanishes at a transition, as measured at each recorded value of ε."""

    quantity: str
    parameters: Array
    """From the edge that faces the transition inwards."""
    values: Array
    covariance: Matrix
    parameter_error: float | None
    """The standard deviation of the logged ε, or None to estimate it from the scatter."""
    scatter_probability: float = _SCATTER_PROBABILITY
    """In that case, the prior probability that ε has an error."""

    @classmethod
    def from_measurements(
        cls, quantity: str, parameters: Array, values: Array, errors: Array,
        parameter_error: float | None,
    ) -> Self:  # fmt: skip
        """Order independent measurements from the end at which they are smaller."""
        order = slice(None, None, 1 if values[0] < values[-1] else -1)
        variances = np.square(errors + 1e-9 * np.abs(values).max())
        covariance = np.diag(variances[order])
        return cls(quantity, parameters[order], values[order], covariance, parameter_error)

    @property
    def measurements(self) -> Measurements:
        """The values with their standard errors."""
        return Measurements(self.parameters, self.values, np.sqrt(np.diag(self.covariance)))

    @property
    def significance(self) -> float:
        """The z-score of the decline towards the edge, by generalised least squares."""
        distances = np.abs(self.parameters - self.parameters[0])
        design = np.column_stack([np.ones(len(distances)), distances / distances.max()])
        weighted = np.linalg.solve(self.covariance, design)
        covariance = np.linalg.inv(design.T @ weighted)
        slope = (covariance @ weighted.T @ self.values)[1]
        return float(np.sign(self.values.mean()) * slope / np.sqrt(covariance[1, 1]))

    @property
    def robust_significance(self) -> float:
        """The same, but at most the t-statistic of the values' own scatter about a line."""
        distances = np.abs(self.parameters - self.parameters[0])
        weights = 1 / np.hypot(self.measurements.errors, np.ptp(self.values) / 10)
        line, covariance = np.polyfit(distances, self.values, 1, w=weights, cov=True)
        return float(min(self.significance, line[0] / np.sqrt(covariance[0, 0] + 1e-300)))

    @property
    def precision(self) -> float:
        """The squared range of the values, over the sum of their variances."""
        return float(np.ptp(self.values) ** 2 / np.trace(self.covariance))

    def estimate_scatter_probability(self) -> float:
        """Return the probability of an error in ε, from how smoothly the values vary."""
        return float(np.clip(np.mean(self.fit_trend().scatters > 0), 0.01, 0.99))

    @property
    def scatter_prior(self) -> Mapping[float, float]:
        """The prior of the error in ε, as a fraction of the recorded span."""
        if self.parameter_error is None:
            probability = self.scatter_probability
            return {0: 0.9 * (1 - probability), _SMALL_SCATTER: 0.1, _SCATTER: 0.9 * probability}
        return {self.parameter_error / float(np.ptp(self.parameters)): 1}

    def raise_to(self, exponent: float, quantity: str = "") -> Self:
        """Return the signed power of the values, with the covariance by the delta method."""
        slopes = self._compute_power_slopes(exponent)
        powers = np.sign(self.values) * np.abs(self.values) ** exponent
        covariance = self.covariance * np.outer(slopes, slopes)
        return replace(self, quantity=quantity, values=powers, covariance=covariance)

    def _compute_power_slopes(self, exponent: float) -> Array:
        sizes = np.maximum(np.abs(self.values), self.measurements.errors)
        return np.asarray(exponent * sizes ** (exponent - 1))

    def fit_trend(self, exponent: float = 1, degree: int = 1) -> Trend:
        """Fit a series to the values raised to `exponent`. The evidence is that of the values."""
        power, slopes = self.raise_to(exponent), self._compute_power_slopes(exponent)
        trend = Trend.fit(
            self.parameters, power.values, power.covariance, self.scatter_prior, degree=degree
        )
        return replace(trend, log_evidence=trend.log_evidence + float(np.log(slopes).sum()))

    def draw_zeros(self, trend: Trend, *, count_crossed: bool = False) -> Array:
        """Return the zeros of `trend` beyond the edge, with NaN for a draw that has none.

        All are NaN unless most draws have one or, with `count_crossed`, have crossed already.
        """
        zeros = trend.find_zeros(float(self.parameters[0]))
        has_crossed = zeros == self.parameters[0]
        zeros[has_crossed] = np.nan
        fraction = np.mean(np.isfinite(zeros) | (has_crossed & count_crossed))
        return zeros if fraction > 0.5 else zeros * np.nan

    def draw_critical_values(
        self, estimate: Estimate, trend: Trend, max_curvature: float = np.inf
    ) -> Array:
        """Return draws of the critical value, from a model's `estimate` and the zeros of `trend`.

        The model assumes that ε is exact, so it replaces the draws with little or no scatter.
        Those are centred on the precision-weighted mean of the two estimates, which share their
        data and so gain no precision. Their variance grows by the disagreement, and by the cubic
        term in ε that the model lacks, whose coefficient is of the order of c₂²/c₁. The ratio
        |c₂/c₁| counts up to `max_curvature`, since a margin bends even if the equations do not.
        """
        zeros, edge = self.draw_zeros(trend), self.parameters[0]
        is_exact = (trend.scatters <= _SMALL_SCATTER) | np.isnan(zeros).all()
        (value, error), gap = estimate, 0.0
        if np.isfinite(zeros[is_exact]).sum() > DRAW_COUNT / 50:
            low, median, high = np.nanquantile(zeros[is_exact], [0.05, 0.5, 0.95])
            trend_error, gap = (high - low) / (2 * Z_90), median - value
            variances = np.square([error, trend_error])
            # If they contradict each other, then either may be the one with an unknown error.
            variances += max(0, gap**2 / 4 - variances.sum())
            value, error = value + gap * variances[0] / variances.sum(), variances.min() ** 0.5
        slope, curvature = np.median(trend.coefficients[1:3], axis=1)
        nodes = np.array([edge, self.parameters.mean(), self.parameters[-1]])
        ratio = min(abs(curvature / slope), max_curvature)
        cubic = ratio**2 * np.prod(value - nodes) / trend.span**2
        deviations = np.hypot(
            np.linalg.norm([error, _DISAGREEMENT_WEIGHT * gap, cubic]), trend.scatters * trend.span
        )
        # A distance is a rate over its slope, so its error is a factor. Near the edge it is a
        # shift instead, and the inverse hyperbolic sine joins the two.
        ratios = (value - edge) / deviations
        normal = np.random.default_rng(0).standard_normal(DRAW_COUNT) / np.hypot(1, ratios)
        return np.where(is_exact, edge + deviations * np.sinh(np.arcsinh(ratios) + normal), zeros)
