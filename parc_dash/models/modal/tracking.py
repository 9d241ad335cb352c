"""The fit of a modal model: poles are identified at each value of ε, and linked across them."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations_with_replacement

import numpy as np
lazy import scipy

from parc_dash.arrays import Array, Series
from parc_dash.models.modal.identification import PoleSet, identify_poles
from parc_dash.models.modal.modes import ModalModel, ModeTrack
from parc_dash.models.modal.refinement import Pole
from parc_dash.recording import Recording
from parc_dash.threads import map_in_threads

_MAX_CHANNELS = 12
"""More channels than this are reduced to their leading principal components."""
_MAX_BROAD_RATE = 0.4
"""A pole that is no resonance and decays faster than this per step is kept only as the slowest."""
_MAX_LINK_COST = 6
"""The largest `_compute_link_cost` between two poles of one mode."""


def fit_modal_model(parameters: Array, groups: Sequence[Sequence[Recording]]) -> ModalModel:
    """Identify the poles of each group of recordings, which share a time step, and link them."""
    centred, means = zip(*map(_centre_group, groups), strict=True)
    covariance = np.mean([np.cov(np.concatenate(runs).T, bias=True) for runs in centred], axis=0)
    covariance = np.atleast_2d(covariance)
    scales = np.sqrt(np.diag(covariance))
    scales[scales == 0] = 1
    basis = np.eye(len(scales))
    if len(scales) > _MAX_CHANNELS:
        variances, basis = np.linalg.eigh(covariance / np.outer(scales, scales))
        basis = basis[:, -_MAX_CHANNELS:]
        scales = scales * np.sqrt(variances[-_MAX_CHANNELS:].mean())
    projection = basis / scales[:, None]

    def identify(runs: Sequence[Series]) -> PoleSet:
        with suppress(np.linalg.LinAlgError):
            return identify_poles([run @ projection for run in runs])
        return PoleSet([], 0)

    pole_sets, dt = map_in_threads(identify, centred), groups[0][0].dt
    tracks = [
        ModeTrack(parameters[list(chain)], tuple(chain.values()), dt, basis.T * scales)
        for chain in _link_poles(parameters, [_drop_background(poles) for poles, _ in pole_sets])
    ]
    tracks = [track for track in tracks if _is_reproducible(track, parameters)]
    tracks.sort(key=lambda track: (np.median(track.frequencies), np.median(track.collect("rate"))))
    damped = [track for track in tracks if track.is_damped]
    fixed_points = np.array(means) @ projection
    for track in damped:
        fixed_points[np.searchsorted(parameters, track.parameters)] -= track.collect("displacement")
    return ModalModel(
        parameters,
        tuple(track for track in damped if not _is_harmonic(track, damped)),
        tuple(track for track in tracks if not track.is_damped and track.kind != "real"),
        fixed_points,
        float(np.median([pole_set.determinism for pole_set in pole_sets])),
    )


def _centre_group(group: Sequence[Recording]) -> tuple[list[Series], Array]:
    """Subtract the regression of the samples on ε, a cubic if ε varies. Also return their mean."""
    values = np.concatenate([run.values for run in group])
    parameters, mean = np.concatenate([run.parameters for run in group]), values.mean(axis=0)
    values = values - mean
    if span := np.ptp(parameters):
        design = np.vander((parameters - parameters.mean()) / span, 4)
        values -= design @ np.linalg.lstsq(design.T @ design, design.T @ values)[0]
    return np.split(values, np.cumsum(list(map(len, group)))[:-1]), mean


def _drop_background(poles: Sequence[Pole]) -> list[Pole]:
    """Keep the resonances and the slowest other poles. The rest are coloured noise or a sensor."""
    rates = [pole.rate for pole in poles if pole.rate > 3 * pole.error]
    broad = [pole.rate for pole in poles if pole.rate > 3 * pole.error and not pole.is_resonance]
    limit = max(min(rates, default=np.inf), min(4 * min(broad, default=np.inf), _MAX_BROAD_RATE))
    return [pole for pole in poles if pole.is_resonance or pole.rate <= limit]


def _link_poles(parameters: Array, pole_sets: Sequence[Sequence[Pole]]) -> list[dict[int, Pole]]:
    """Extend the chains at each value by the assignment of least cost. A chain may skip values."""
    chains = list[dict[int, Pole]]()
    for index, poles in enumerate(pole_sets):
        costs = np.zeros((len(poles), len(chains) + len(poles)))
        for column, chain in enumerate(chains):
            *earlier, last = chain
            angle = chain[last].angle
            if earlier:  # half the recent change persists, which keeps crossing modes apart
                slope = (angle - chain[earlier[-1]].angle) / np.ptp(parameters[[earlier[-1], last]])
                angle += slope * (parameters[index] - parameters[last]) / 2
            # A long chain takes precedence over a short one, which may be spurious.
            penalty = 1 / len(chain) - _MAX_LINK_COST
            costs[:, column] = [_compute_link_cost(chain[last], angle, p) + penalty for p in poles]
        for row, column in np.transpose(scipy.optimize.linear_sum_assignment(costs)).tolist():
            if costs[row, column] < 0:
                chains[column][index] = poles[row]
            else:
                chains.append({index: poles[row]})
    return chains


def _compute_link_cost(previous: Pole, expected_angle: float, pole: Pole) -> float:
    """Sum the squared changes of angle, rate, power and shape, each over its typical size."""
    rates = np.abs([previous.rate, pole.rate]) + np.multiply(2, [previous.error, pole.error])
    width = 0.15 * max(pole.angle, previous.angle) + rates.min() / 2
    return float(
        ((pole.angle - expected_angle) / width) ** 2
        + np.log(rates[0] / rates[1]) ** 2 / 1.5
        + np.log(pole.variance / previous.variance) ** 2 / 12
        + 3 * (1 - abs(np.vdot(previous.shape, pole.shape)) ** 2)
    )


def _is_reproducible(track: ModeTrack, parameters: Array) -> bool:
    """Tell whether a pole recurs at several values, or is a clear resonance at an outer one."""
    if len(track.poles) >= max(2, min(3, len(parameters) / 2)):
        return True
    return any(
        5 * pole.error < pole.rate < pole.angle / 10 and parameter in parameters[[0, -1]]
        for parameter, pole in zip(track.parameters, track.poles, strict=True)
    )


def _is_harmonic(track: ModeTrack, modes: Sequence[ModeTrack]) -> bool:
    """Tell whether a mode is a product of two or three stronger ones, made by a nonlinearity.

    Its frequency is then a sum or difference of theirs, and its decay rate the sum of theirs.
    """
    matches = []
    for parameter, pole in zip(track.parameters, track.poles, strict=True):
        others = [
            other
            for mode in modes
            for value, other in zip(mode.parameters, mode.poles, strict=True)
            if value == parameter and other.variance > 5 * pole.variance
        ]
        parents = [complex(other.rate, sign * other.angle) for other in others for sign in (1, -1)]
        pairs = np.sum(list(combinations_with_replacement(parents, 2)) or np.empty((0, 2)), axis=1)
        sums = np.append(pairs, 3 * np.array(parents))
        offsets = np.abs(np.abs(np.angle(np.exp(1j * sums.imag))) - pole.angle)
        misfits = np.hypot(offsets, (sums.real - pole.rate) / 2)
        # What a non-exponential decay leaves over lies within the line of its parent.
        is_residue = any(
            abs(other.angle - pole.angle) < other.rate / 2 and other.variance > 50 * pole.variance
            for other in others
            if other.is_resonance
        )
        matches.append(is_residue or (misfits < 0.25 * pole.rate + 2 * pole.error).any())
    return bool(np.mean(matches) > 0.7)
