"""The change of a fit if the system has a corner at its fixed point, as quadratic drag v·|v| has.

A polynomial follows such a system closely at the recorded amplitudes, and still has the wrong
eigenvalues at the fixed point x*. So the terms (x − x*)·‖x − x*‖ are added to every equation as
nuisance parameters, in one Gauss-Newton step. Their size is averaged over by the evidence, and has
a prior probability of being zero.
"""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
lazy import scipy

from parc_dash.arrays import Array, Matrix
from parc_dash.dynamics.continuation import NoFixedPointError, find_fixed_point
from parc_dash.dynamics.maps import Map
from parc_dash.models.monomials import Monomials
from parc_dash.models.state_space.fitting import FitState, invert_positive_definite
from parc_dash.models.state_space.predictor import PolynomialDynamics

_CORNER_PROBABILITY = 0.25
_WEIGHT_DEVIATIONS = np.geomspace(1e-3, 0.1, 5)
"""Equally probable standard deviations of the corner terms' weights, in standardised units."""
_MAX_DISTANCE = 0.5
"""A fixed point counts as recorded if a state comes within this many standard deviations of it."""


@dataclass(frozen=True, eq=False)
class _TermsWithCorner:
    """The monomials, and then the corner terms. Those have zero weights, and so no gradient."""

    monomials: Monomials
    group_parameters: Array
    fixed_points: Matrix
    """One column for each of `group_parameters`."""
    parameter_count = 1

    def __len__(self) -> int:
        return len(self.monomials) + len(self.fixed_points)

    def __call__(self, inputs: Array) -> Array:
        centres = [np.interp(inputs[-2], self.group_parameters, row) for row in self.fixed_points]
        offsets = inputs[:-2] - centres
        return np.vstack([self.monomials(inputs), offsets * np.linalg.norm(offsets, axis=0)])

    def differentiate(self, weights: Matrix) -> Array:
        own = self.monomials.differentiate(weights[:, : len(self.monomials)])
        return np.pad(own, ((0, 0), (0, 0), (0, len(self.fixed_points))))


@dataclass(frozen=True, eq=False)
class _DynamicsMap(Map):
    dynamics: PolynomialDynamics

    def step(self, state: Array, parameter: float) -> Array:
        return self.dynamics.step(state, parameter)

    def compute_jacobian(self, state: Array, parameter: float) -> Matrix:
        return np.asarray(self.dynamics.differentiate(state[:, None], parameter)[0][0])


def estimate_corner_effect(
    fit: FitState, group_parameters: Array, covariance: Matrix
) -> tuple[Array, Matrix]:
    """Return the posterior mean and covariance of the change in the unknowns of `fit`.

    `covariance` is that of the unknowns without a corner. Both results are zero unless every group
    of recordings comes near a stable fixed point.
    """
    track, field = fit.run, fit.run.predictor.dynamics
    size, term_count = field.weights.shape
    if (fixed_points := _find_recorded_fixed_points(fit, group_parameters)) is None:
        return np.zeros(len(covariance)), np.zeros(covariance.shape)
    terms = cast(Monomials, _TermsWithCorner(field.monomials, group_parameters, fixed_points))
    extended = PolynomialDynamics(terms, np.pad(field.weights, ((0, 0), (0, size))), field.is_flow)
    predictor = replace(track.predictor, dynamics=extended)
    equations = replace(track, predictor=predictor).build_normal_equations(fit.start_estimates)
    is_corner = np.zeros(len(predictor.unknowns), bool)
    is_corner[: extended.weights.size] = np.tile(np.arange(len(terms)) >= term_count, size)

    # Eliminate the other unknowns by a Schur complement.
    information, scores = equations.totals[0], equations.scores
    response = -covariance @ information[~is_corner][:, is_corner]
    reduced = (
        information[is_corner][:, is_corner] + information[is_corner][:, ~is_corner] @ response
    )
    scores = scores[:, is_corner] + scores[:, ~is_corner] @ response
    score = scores.sum(axis=0) - (fit.prior.precisions * track.predictor.unknowns) @ response
    curvatures, directions = np.linalg.eigh(reduced)
    curvatures, scores = np.maximum(curvatures, 1e-9), (scores - scores.mean(axis=0)) @ directions
    # Correlated errors make the segments scatter more than the information says.
    dispersion = max(1, float(np.mean(np.square(scores).sum(axis=0) / curvatures)))
    curvatures, score = curvatures / dispersion, score @ directions / dispersion

    variances = 1 / (curvatures + _WEIGHT_DEVIATIONS[:, None] ** -2)
    means = variances * score
    log_factors = (means * score + np.log(variances / _WEIGHT_DEVIATIONS[:, None] ** 2)).sum(1) / 2
    prior_odds = _CORNER_PROBABILITY / (1 - _CORNER_PROBABILITY) / len(_WEIGHT_DEVIATIONS)
    weights = scipy.special.softmax(np.append(log_factors + np.log(prior_odds), 0))[:-1]
    mean = weights @ means
    scatter = np.diag(weights @ variances) + (means.T * weights) @ means - np.outer(mean, mean)
    response = response @ directions
    return response @ mean, response @ scatter @ response.T


def _find_recorded_fixed_points(fit: FitState, group_parameters: Array) -> Matrix | None:
    """Return the stable fixed point of each group as a column, or None if some group has none."""
    system, stretches = _DynamicsMap(fit.run.predictor.dynamics), fit.run.segments
    if np.iscomplexobj(stretches.parameters):
        return None
    found = []
    for group, parameter in enumerate(group_parameters.tolist()):
        is_used = (stretches.mask > 0) & (stretches.groups == group)
        states = fit.run.states.transpose(0, 2, 1)[is_used]
        try:
            state = find_fixed_point(system, np.median(states, axis=0), parameter)
        except NoFixedPointError:
            return None
        modulus = np.abs(np.linalg.eigvals(system.compute_jacobian(state, parameter))).max()
        if modulus >= 1 or np.linalg.norm(states - state, axis=1).min() > _MAX_DISTANCE:
            return None
        found.append(state)
    return np.transpose(found)


def compute_posterior_arrays(fit: FitState) -> dict[str, Any]:
    """Return the posterior's arrays, with the gains integrated out."""
    stretches, predictor, equations = fit.run.segments, fit.run.predictor, fit.equations
    precisions, count = fit.prior.precisions, predictor.dynamics.weights.size
    total = equations.information.sum(axis=0) + np.diag(precisions)
    covariance, scores = invert_positive_definite(total)[0], stretches.membership @ equations.scores
    shifts = (equations.scores - equations.scores.mean(axis=0)) @ covariance[:, :count]
    degrees = np.tile(predictor.dynamics.monomials.degrees, (len(predictor.dynamics.weights), 1))
    linear = np.append((degrees[:, 0] <= 1) & (degrees[:, 1] == 0), np.zeros(predictor.gains.size))
    held_out, local, local_covariances = [], [], []
    for information, score in zip(equations.information, scores, strict=True):
        others = invert_positive_definite(total - information)[0]
        held_out.append(-others @ score)
        loosened = invert_positive_definite(others + np.diag(linear))[0]
        local_covariances.append(invert_positive_definite(loosened + information)[0])
        local.append(local_covariances[-1] @ (score + loosened @ held_out[-1]))
    means = (
        (stretches.parameters.real * stretches.mask).sum(axis=0),
        stretches.mask.sum(axis=0),
    )
    group_parameters = (stretches.membership @ means[0]) / (stretches.membership @ means[1])
    shift, extra = estimate_corner_effect(fit, group_parameters, covariance)
    return {
        "white": fit.whiteness.is_nearly_white,
        "covariance": (covariance + extra)[:count, :count],
        "scatter": shifts.T @ shifts,
        "values_of_groups": group_parameters,
        "held_out": np.array(held_out)[:, :count],
        "local": (local + shift)[:, :count],
        "local_covariances": (local_covariances + extra)[:, :count, :count],
    }
