"""The poles of the recordings at one value of ε, and a test of whether their dynamics are linear.

Subspace identification gives a first estimate of every pole. A short filter of the future then
isolates each modal coordinate, from which that pole alone is refined.
"""

from collections.abc import Sequence
from itertools import islice, repeat
from typing import NamedTuple

import numpy as np
lazy import scipy

from parc_dash.arrays import Complex, Matrix, Series
from parc_dash.models.modal.refinement import ModalCoordinate, Pole
from parc_dash.models.modal.subspace import LagFeatures, Realisation, fit_realisation

_FILTER_DURATION = 0.25
"""The time constant of the filter that isolates a mode, as a fraction of the mode's decay time."""
_TWIN_OVERLAP, _TWIN_DISTANCE, _TWIN_SIMILARITY = 1.5, 5, 0.9
"""Two poles are one mode if their angles differ by less than the first times their summed rates,
they are nearer than the second times the lower rate, and their shapes correlate above the third."""
_MAX_TONE_ERROR = 5
"""The largest standard error of a tone's decay over all the samples, in e-folds."""
_DOMINANT_FRACTION = 0.5
"""A pole that holds this fraction of the variance is real, however uneven its decay."""
_NEIGHBOUR_COUNT, _CHUNK_COUNT = 1000, 8
"""The test for determinism uses this many pairs, and for raw samples this many chunks of rows."""


class PoleSet(NamedTuple):
    """The poles at one value of ε."""

    poles: list[Pole]
    determinism: float
    """The correlation between the prediction errors of neighbouring states. It is near 0 for a
    linear system and near 1 for chaos."""


def identify_poles(runs: Sequence[Series]) -> PoleSet:
    """Return the poles of `runs`, which have zero mean and a variance of about 1."""
    model = fit_realisation(runs)
    indices, filters = _design_filters(model)
    if not indices:
        return PoleSet([], 0)
    eigenvalues, shapes = model.eigenvalues[indices], model.responses[: runs[0].shape[1], indices]
    norms = np.linalg.norm(shapes, axis=0)
    filters *= norms * np.where(eigenvalues.imag, np.sqrt(2), 1)
    predictors = model.predictors @ (model.responses.T @ filters)
    features = model.features
    expected, current, following = _apply_filters(features, predictors, filters)
    expected += current.mean(axis=1, keepdims=True) - expected.mean(axis=1, keepdims=True)
    starts = features.rows[1]
    ages = np.arange(len(starts)) - np.searchsorted(starts, starts)
    coordinates = map(ModalCoordinate, expected, current, following, repeat(ages), strict=False)
    poles = (
        coordinate.estimate_pole(eigenvalue, shape)
        for coordinate, eigenvalue, shape in zip(
            coordinates, eigenvalues.tolist(), (shapes / norms).T, strict=True
        )
    )
    # A faint pole is spurious if neither its decay nor the lack of it can be measured.
    measured = [
        pole
        for pole in poles
        if np.isfinite(pole.decline + pole.error)
        and (
            pole.error < max(pole.rate / 2, _MAX_TONE_ERROR / len(ages))
            or pole.variance > _DOMINANT_FRACTION * np.square(np.concatenate(runs)).sum(1).mean()
        )
    ]
    return PoleSet(measured, _measure_determinism(features, expected, current))


def _apply_filters(features: LagFeatures, predictors: Complex, filters: Complex) -> Complex:
    """Return the predictions, the coordinates, and those one step later: (3, modes, rows).

    The products are real, with the two parts of each complex weight side by side.
    """
    backward, forward = (np.ascontiguousarray(w).view(float) for w in (predictors, filters))
    chunks = zip(features.generate_pasts(), features.generate_futures(), strict=True)
    outputs = [
        (past @ backward, future @ forward, following @ forward)
        for past, (future, following) in chunks
    ]
    return np.concatenate(outputs, axis=1).view(complex).mT.copy()


def _design_filters(model: Realisation) -> tuple[list[int], Complex]:
    """Return the states that are distinct modes, and filters that pass each and reject the rest.

    A ring-down that is not exponential is fitted by several overlapping poles of the same shape.
    Only the strongest of those is kept, so that its filter passes them all.
    """
    exponents, channel_count = np.log(model.eigenvalues + 1e-300), model.features.channel_count
    shapes = model.responses[:channel_count]
    strengths = np.linalg.norm(shapes, axis=0) * model.scales
    shapes = shapes / np.linalg.norm(shapes, axis=0)
    rates, angles = np.abs(exponents.real), exponents.imag
    is_twin = np.abs(angles[:, None] - angles) < _TWIN_OVERLAP * (rates[:, None] + rates)
    is_twin &= np.abs(exponents[:, None] - exponents) < _TWIN_DISTANCE * np.minimum.outer(
        rates, rates
    )
    is_twin &= np.abs(shapes.conj().T @ shapes) > _TWIN_SIMILARITY
    is_twin &= np.outer(model.eigenvalues.imag, model.eigenvalues.imag) > 0
    is_kept = ~(is_twin & (strengths > strengths[:, None])).any(axis=1)
    whitening = np.linalg.inv(model.noise_factor)
    responses, filters = whitening @ model.responses[:, is_kept], []
    indices = np.flatnonzero(is_kept & (model.eigenvalues.imag >= 0)).tolist()
    for index in indices:
        taper = 1 / (1 + np.square(model.features.lags * rates[index] / _FILTER_DURATION))
        weighted = responses.conj().T * (taper**2 + 1e-6)
        filters.append(np.linalg.solve(weighted @ responses, weighted)[is_kept[:index].sum()])
    return indices, (np.reshape(filters, (-1, len(whitening))) @ whitening).T


def _measure_determinism(features: LagFeatures, expected: Complex, current: Complex) -> float:
    """Test for determinism among the three strongest modes, and among the latest samples.

    The first finds it in an oversampled flow, and the second in a map with little autocorrelation.
    """
    strongest = np.argsort(-expected.var(axis=1))[:3]
    states = np.ascontiguousarray(expected[strongest].T).view(float)
    errors = np.ascontiguousarray(current[strongest].T).view(float) - states
    past = np.concatenate(list(islice(features.generate_pasts(), _CHUNK_COUNT)))
    samples = np.concatenate(list(islice(features.generate_samples(), _CHUNK_COUNT)))
    past, samples = past - past.mean(axis=0), samples - samples.mean(axis=0)
    residuals = samples - past @ np.linalg.lstsq(past.T @ past, past.T @ samples)[0]
    latest = past[:, : min(2 * features.channel_count, 6)]
    return max(_correlate_neighbours(states, errors), _correlate_neighbours(latest, residuals))


def _correlate_neighbours(points: Matrix, errors: Matrix) -> float:
    """Pair late `points` with their nearest early ones, and correlate the `errors` of the pairs.

    The correlation is reduced by three standard errors.
    """
    half = (len(points) + 1) // 2
    early = np.arange(0, half, 1 + half // (10 * _NEIGHBOUR_COUNT))
    late = np.arange(half - 1, len(points), 1 + half // _NEIGHBOUR_COUNT)
    nearest = early[scipy.spatial.KDTree(points[early]).query(points[late])[1]]
    norm = np.linalg.norm(errors[nearest]) * np.linalg.norm(errors[late])
    return float(np.vdot(errors[nearest], errors[late]) / (norm or 1) - 3 / np.sqrt(len(late)))
