"""The removal of the amplitude's effect from a mode's decay rates: friction and nonlinear damping.

This is the real part of the normal form on the mode's subspace, γ(a) = γ₀ + c·aᵏ. Neither the
exponent k nor the size of c is known, so γ₀ is averaged over both by their evidence.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
lazy import scipy

from parc_dash.arrays import Array, Matrix
from parc_dash.models.modal.refinement import AMPLITUDE_EXPONENTS, Pole

_LINEAR_PROBABILITY, _EFFECT_SCALES = 0.6, (0.05, 0.2, 0.6)
"""The prior probability that the amplitude has no effect on a decay rate, and otherwise the equally
probable standard deviations of that effect, as fractions of the lowest rate."""
_SLOPE_CORRELATION = 0.9
"""The prior correlation between the effects of the amplitude at two values of ε."""


class LinearRates(NamedTuple):
    """A mode's decay rates γ₀ per step, at each value of ε."""

    values: Array
    covariance: Matrix
    softening: float = 0
    """The probability that large amplitudes decay more slowly, minus that of the opposite."""
    friction: float = 0
    """The probability of dry friction."""


def estimate_linear_rates(poles: Sequence[Pole], is_real: bool) -> LinearRates:
    """Return the mean and the covariance of the mixture over all laws."""
    scores, laws = zip(*_generate_laws(poles, is_real), strict=True)
    weights = scipy.special.softmax(scores)
    values, covariances, softenings, frictions = map(np.array, zip(*laws, strict=True))
    deviations = values - (mean := weights @ values)
    covariance = np.tensordot(weights, covariances, 1) + (deviations.T * weights) @ deviations
    return LinearRates(mean, covariance, float(weights @ softenings), float(weights @ frictions))


def _generate_laws(poles: Sequence[Pole], is_real: bool) -> Iterator[tuple[float, LinearRates]]:
    """Yield the log posterior weight of each law, and the rates that it implies."""
    rates, errors = np.array([(pole.rate, pole.error) for pole in poles]).T
    yield np.log(_LINEAR_PROBABILITY), LinearRates(rates, np.diag(errors**2))
    effects = np.array([pole.amplitude_effect for pole in poles]).T
    if not (np.isfinite(effects).all() and effects[:, 1].all()):
        return
    lowest = int(np.hypot(rates, errors).argmin())
    correlation = _SLOPE_CORRELATION + (1 - _SLOPE_CORRELATION) * np.eye(len(rates))
    prior = (1 - _LINEAR_PROBABILITY) / len(AMPLITUDE_EXPONENTS) / len(_EFFECT_SCALES)
    for exponent, effect in zip(AMPLITUDE_EXPONENTS, effects, strict=True):
        slopes, slope_errors, means, error_ratios = effect
        size = abs(means[lowest])
        if is_real and exponent == 1:  # the term has a sign, so the shapes must be aligned
            signs = np.copysign(1, [pole.shape.real @ poles[0].shape.real for pole in poles])
            slopes, means = signs * slopes, signs * means
            size = np.hypot(size, np.sqrt(poles[lowest].variance))
        for scale in _EFFECT_SCALES:
            kernel = correlation * (scale * np.hypot(rates, errors)[lowest] / size) ** 2
            marginal = kernel + np.diag(slope_errors**2)
            gain = np.linalg.solve(marginal, kernel).T
            estimate, covariance = gain @ slopes, gain * slope_errors**2
            z_score = estimate.sum() / np.sqrt(abs(covariance.sum()))
            misfit = slopes @ np.linalg.solve(marginal, slopes) + np.linalg.slogdet(marginal)[1]
            misfit -= np.sum(np.square(slopes / slope_errors) + 2 * np.log(slope_errors))
            score = np.log(prior) - misfit / 2
            if exponent < 0:  # friction can only add damping
                score += np.log(2) + scipy.special.log_ndtr(z_score)
            covariance = covariance * np.outer(means, means) + np.diag(error_ratios * errors) ** 2
            softening = scipy.special.erf(-np.sign(exponent) * z_score / np.sqrt(2))
            yield score, LinearRates(rates - estimate * means, covariance, softening, exponent < 0)
