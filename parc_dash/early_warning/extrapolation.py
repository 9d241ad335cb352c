"""When an eigenvalue may reach the unit circle, from how fast it has moved so far."""

from typing import NamedTuple

import numpy as np
lazy import scipy

from parc_dash.arrays import Array
from parc_dash.early_warning.detrending import ArmaFit
from parc_dash.early_warning.surrogates import compute_modulus_gradients
from parc_dash.inference.extrapolation import Measurements, Trend

_MIN_WINDOWS, _MAX_WINDOWS = 4, 10
"""Windows, between which the length and the memory of the series choose."""
_DECAY_TIMES_PER_WINDOW = 15
"""In one window."""
_FOLD_PROBABILITY = 0.7
"""The chance that an eigenvalue near 1 heads for a fold, and not for a crossing of branches."""
_MIN_CROSSING_FRACTION = 0.7
"""The share of the curves that must get to the circle."""
_TIME_EXPONENT_PRIOR = {1.0: 0.55, 2.0: 0.2, 3.5: 0.15, 6.0: 0.1}
"""The conditions may move as each of these powers of time, with this prior probability."""
_SCATTER_PRIOR = {0.0: 0.85, 0.01: 0.05, 0.03: 0.05, 0.1: 0.03, 0.3: 0.02}
"""The probability of each scatter between windows, as a fraction of the range of their values."""
_RATIO_PRIOR = {0.01: 0.15, 0.03: 0.3, 0.1: 0.3, 0.3: 0.2, 1.0: 0.05}
"""The probability of each ratio of successive terms in the series of a trend."""
_MAX_ABRUPT_PROBABILITY = 0.5
"""If the last of them is this likely, the drift is too uneven for a date."""


class TimeEstimate(NamedTuple):
    """The likeliest time and a 90% interval."""

    median: float
    earliest: float
    latest: float


def estimate_transition_time(fit: ArmaFit, eigenvalue: complex, bias: Array) -> TimeEstimate | None:
    """Measure the distance from the circle in separate windows, and extrapolate it.

    Before a fold that distance falls as the root of the time that is left, so its square is
    extrapolated. Time runs from 0 to 1 over the samples. None means that the drift is too uneven,
    or too faint, to be followed.
    """
    times, margins, errors = measured = _measure_margins(fit, eigenvalue, bias)
    if len(times) < _MIN_WINDOWS:
        return None
    arrivals, sudden = _draw_crossing_times(measured)
    if not eigenvalue.imag and eigenvalue.real > 0:
        smooth = np.maximum(np.polyval(np.polyfit(times, margins, 2, w=1 / errors), times), errors)
        folds, sudden = _draw_crossing_times(
            Measurements(times, smooth * (2 * margins - smooth), 2 * smooth * errors)
        )
        arrivals = np.where(
            np.random.default_rng(1).random(len(folds)) < _FOLD_PROBABILITY, folds, arrivals
        )
    if sudden or np.isfinite(arrivals).mean() < _MIN_CROSSING_FRACTION:
        return None
    return TimeEstimate(*np.quantile(arrivals[np.isfinite(arrivals)], [0.5, 0.05, 0.95]).tolist())


def _draw_crossing_times(measured: Measurements) -> tuple[Array, bool]:
    """Return draws of the time at which a quantity gets to 0, and whether its fall is sudden."""
    times, values, errors = measured
    trends = {
        pace: Trend.fit(times**pace, values, np.diag(errors**2), _SCATTER_PRIOR, _RATIO_PRIOR)
        for pace in _TIME_EXPONENT_PRIOR
    }
    shares = scipy.special.softmax(
        [np.log(_TIME_EXPONENT_PRIOR[k]) + each.log_evidence for k, each in trends.items()]
    )
    draws = np.array([each.find_zeros(1) ** (1 / pace) for pace, each in trends.items()])
    chosen = np.random.default_rng(0).choice(len(shares), len(draws.T), p=shares)
    return draws[chosen, np.arange(len(chosen))], bool(shares[-1] > _MAX_ABRUPT_PROBABILITY)


def _measure_margins(fit: ArmaFit, eigenvalue: complex, bias: Array) -> Measurements:
    """Return 1 − |μ| in each window, by one more Gauss-Newton step there."""
    count, length = sum(fit.order), len(fit.errors)
    memories = np.count_nonzero(fit.errors) * max(1 - abs(eigenvalue), 1e-9)
    windows = int(np.clip(memories // _DECAY_TIMES_PER_WINDOW, _MIN_WINDOWS, _MAX_WINDOWS))
    rows, followed = [], eigenvalue
    for own in np.array_split(np.flatnonzero(fit.errors), windows)[::-1]:
        time = float(own.mean() / (length - 1))
        values, gradients = compute_modulus_gradients(
            (fit.get_coefficients(time - 0.5) - bias)[: fit.order.ar]
        )
        index = int(np.abs(values - followed).argmin())
        if bool(values[index].imag) != bool(eigenvalue.imag):
            break  # before it met another eigenvalue it was another mode
        followed = values[index]
        sign = 1 if eigenvalue.imag else np.sign(followed.real * eigenvalue.real)
        regressors, errors = fit.regressors[:count, own], fit.errors[own]
        gradient = sign * np.pad(gradients[index], (0, fit.order.ma))
        influence = np.linalg.lstsq(regressors @ regressors.T, gradient)[0] @ regressors
        margin = 1 - sign * abs(followed) - influence @ errors
        rows.append((time, margin, np.linalg.norm(influence * errors) + 1e-12))
    return Measurements(*np.reshape(rows[::-1], (-1, 3)).T)
