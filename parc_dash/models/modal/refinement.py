"""The estimate of one pole and its error from its modal coordinate f, by instrumental variables.

f(t + 1) = λ·f(t) is solved with the prediction of f from the past as the instrument. That is
uncorrelated with later noise, so measurement noise and a sensor's filter cause no bias.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy import scipy

from parc_dash.arrays import Array, Complex, Indices

AMPLITUDE_EXPONENTS = (-1, 1, 2)
"""A decay rate may vary as these powers of the amplitude: by dry friction, by quadratic drag, and
by a smooth nonlinearity. The first power of a real coordinate keeps its sign."""
_INSTRUMENT_FILTERS = ((2, 2), (1, 1), (4, 1), (16, 1), (0, 0))
"""The band-pass filters that are tried on the instrument: each pole's half-width in decay rates,
and the number of poles."""
_MAX_TONE_KURTOSIS = 1.4
"""E|z|⁴/(E|z|²)² is 1 for a tone, and 2 for a resonance that is driven by noise."""
_MIN_ERROR = 1e-12
"""The rounding error of a pole of exact data."""
_SMOOTHING_BINS = 9
"""The residual's spectrum is averaged over this many bins, since the fit empties one."""


class AmplitudeEffect(NamedTuple):
    """The regression of the decay rate on each of the `AMPLITUDE_EXPONENTS` of the amplitude."""

    slopes: Array
    errors: Array
    means: Array
    """The mean of each power of the amplitude, as it is weighted in the estimate of the rate."""
    error_ratios: Array
    """The factor by which each term reduces the error of the rate, by explaining its residual."""


@dataclass(frozen=True, eq=False)
class Pole:
    """One eigenvalue λ of the linearised system. Of a conjugate pair, only the upper is listed."""

    rate: float
    """The decay rate −ln|λ| per step."""
    angle: float
    """arg λ, from 0 to π."""
    error: float
    """The standard error of `rate`, and of `angle` if λ is complex."""
    shape: Complex
    """The response of each channel, with a norm of 1."""
    variance: float
    """The variance that the mode contributes, summed over the channels."""
    decline: float
    """The logarithm of the power in the first half of the runs, over that in the second."""
    is_steady: bool
    """Whether the amplitude is constant, as that of a tone or a limit cycle."""
    amplitude_effect: AmplitudeEffect
    displacement: Array
    """The mean of the channels minus their fixed point, as far as this mode causes it."""
    displacement_error: float
    """The standard error of the fixed point, along the mode."""

    @property
    def is_resonance(self) -> bool:
        """Whether it surely makes a peak in the spectrum, with a damping ratio below a quarter."""
        return self.rate + self.error < min(self.angle, 2) / 4


class _Solution(NamedTuple):
    """The estimate of λ with one filter of the instrument. The arrays are spectra."""

    eigenvalue: complex
    smoothing: tuple[complex, ...]
    """The poles of the filter."""
    weights: Complex
    """The instrument w, scaled so that the estimate is Σ w̄·f(t + 1)."""
    residual: Complex
    residual_power: Array
    variance: float


@dataclass(frozen=True, eq=False)
class ModalCoordinate:
    """One modal coordinate f, at each row of the concatenated runs."""

    expected: Complex
    """The prediction of `current` from the past."""
    current: Complex
    following: Complex
    ages: Indices
    """The number of earlier rows in the same run."""

    @np.errstate(all="ignore")
    def estimate_pole(self, eigenvalue: complex, shape: Complex) -> Pole:
        """Refine `eigenvalue` with the instrument of least mean squared error.

        The narrowest one is the least biased by coloured noise that the model lacks. So whatever
        chance cannot explain of another's difference from it is bias, as in Hausman's test.
        """
        is_real, solutions = not eigenvalue.imag, list[_Solution]()
        for bandwidth, order in _INSTRUMENT_FILTERS:
            rate = max(abs(np.log(abs(eigenvalue))), 1 / len(self.ages))
            smoothing = complex(np.exp(1j * np.angle(eigenvalue) - bandwidth * rate))
            solutions.append(self._solve((smoothing,) * order, is_real))
            eigenvalue = solutions[0].eigenvalue
        moduli, variances = np.abs([(s.eigenvalue, s.variance) for s in solutions]).T
        variances += (np.square(moduli - moduli[0]) - 4 * np.abs(variances[0] - variances)).clip(0)
        best = solutions[np.argmin(variances)]
        eigenvalue, mean = best.eigenvalue, self.current.mean()
        inflation = _measure_inflation(best.weights, best.residual)
        error = float(np.sqrt(inflation * variances.min()) / abs(eigenvalue))
        fixed_point = (self.following.mean() - eigenvalue * mean) / (1 - eigenvalue)
        squares = np.square(np.abs(self.expected - mean))
        kurtosis, rate = np.mean(squares**2) / squares.mean() ** 2, float(-np.log(abs(eigenvalue)))
        # The fixed point of an undamped coordinate is undefined.
        powers = np.abs(self.current - fixed_point * (rate > 3 * error)) ** 2
        is_early = self.ages < self.ages.mean()
        decline = float(np.log(powers[is_early].mean() / powers[~is_early].mean()))
        drift = np.sqrt(best.residual_power[0]) / len(self.ages)
        return Pole(
            rate=rate,
            angle=abs(float(np.angle(eigenvalue))),
            error=max(error, _MIN_ERROR),
            shape=shape,
            variance=float(squares.mean()),
            decline=decline,
            is_steady=bool(kurtosis < _MAX_TONE_KURTOSIS and decline < rate * self.ages.mean()),
            amplitude_effect=self._regress_on_amplitude(best, fixed_point, is_real, inflation),
            displacement=(shape * (mean - fixed_point)).real * (1 if is_real else np.sqrt(2)),
            displacement_error=float(drift / abs(1 - eigenvalue)),
        )

    @cached_property
    def _spectra(self) -> tuple[Complex, Complex]:
        return self._transform(self.current), self._transform(self.following)

    def _transform(self, values: Complex) -> Complex:
        return scipy.fft.fft(values - values.mean(), scipy.fft.next_fast_len(len(values)))

    def _filter_instrument(self, values: Complex, smoothing: tuple[complex, ...]) -> Complex:
        """Return the spectrum of `values` after a filter that restarts with each run."""
        for pole in smoothing:
            values = scipy.signal.lfilter([1], [1, -pole], values)
            if self.ages[-1] + 1 < len(values):
                carried = np.append(0, values)[np.arange(len(values)) - self.ages]
                values -= carried * np.cumprod(np.full(self.ages.max() + 1, pole))[self.ages]
        return self._transform(values)

    def _solve(self, smoothing: tuple[complex, ...], is_real: bool) -> _Solution:
        current, following = self._spectra
        weights = self._filter_instrument(self.expected, smoothing)
        weights /= np.vdot(weights, current).conj()
        estimate = np.vdot(weights, following)
        eigenvalue = complex(estimate.real if is_real else estimate)
        residual = following - eigenvalue * current
        power = _smooth_power(residual, is_real)
        variance = float(np.square(np.abs(weights)) @ power)
        return _Solution(eigenvalue, smoothing, weights, residual, power, variance)

    def _regress_on_amplitude(
        self, solution: _Solution, fixed_point: complex, is_real: bool, inflation: float
    ) -> AmplitudeEffect:
        """Add the term f·|f|^k to the regression, for one exponent k at a time."""
        pair = np.array([self.expected, self.current]) - fixed_point
        squares, rows = np.square(np.abs(pair)), []
        # Friction's direction is unknown at amplitudes below the noise.
        floor = np.mean(np.abs(self.expected - self.current) ** 2) + 1e-4 * squares.mean()
        for exponent in AMPLITUDE_EXPONENTS:
            factors = (squares + floor * (exponent < 0)) ** (exponent / 2)
            instrument, term = pair * (pair if is_real and exponent == 1 else factors)
            weights = self._filter_instrument(instrument, solution.smoothing)
            term = self._transform(term)
            weights -= solution.weights * np.vdot(weights, self._spectra[0]).conj()
            weights /= np.conj(np.vdot(weights, term) * solution.eigenvalue)
            slope, power = np.vdot(weights, solution.residual), solution.residual_power
            errors = np.sqrt(inflation * np.square(np.abs([weights, solution.weights])) @ power)
            mean, rate_error = np.vdot(solution.weights, term), errors[1]
            if abs(slope) > 2 * errors[0]:  # the term is then a large part of the residual
                excess = (term - mean * self._spectra[0]) * solution.eigenvalue
                residual = solution.residual - slope * excess
                power = _smooth_power(residual, is_real) * _measure_inflation(weights, residual)
                errors = np.sqrt(np.square(np.abs([weights, solution.weights])) @ power)
            rows.append((-slope.real, errors[0], mean.real, errors[1] / rate_error))
        return AmplitudeEffect(*np.transpose(rows))


def _smooth_power(residual: Complex, is_real: bool) -> Array:
    """Return the spectrum S for which Σ|w|²·S is the variance of Re Σ w̄·e over circular shifts."""
    power = scipy.ndimage.uniform_filter1d(np.abs(residual) ** 2, _SMOOTHING_BINS, mode="wrap")
    return np.asarray(np.abs(power) / (1 if is_real else 2))


def _measure_inflation(weights: Complex, residual: Complex) -> float:
    """Return the factor in the variance if errors and weights peak together, as after a blow."""
    squared_weights, squared_errors = np.abs(scipy.fft.ifft([weights, residual])) ** 2
    weighted_mean = squared_weights @ squared_errors / squared_weights.sum()
    return float(max(1, weighted_mean / squared_errors.mean()))
