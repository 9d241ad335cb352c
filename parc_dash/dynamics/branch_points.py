"""Transcritical and pitchfork points, where two branches of fixed points cross or nearly do.

The Lyapunov–Schmidt reduction gives the force g(a, ε) that holds a state at coordinate a along its
critical eigenvector, so that fixed points are zeros of g. Branches cross at a saddle of g where
g = 0. Any error in the map separates them into a near miss or two folds, but the saddle persists.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import Literal, NamedTuple

import numpy as np

from parc_dash.arrays import Array, Matrix, State
from parc_dash.dynamics.continuation import (
    NEWTON_TOLERANCE,
    Branch,
    FixedPoint,
    NoFixedPointError,
    find_fixed_point,
)
from parc_dash.dynamics.linear_algebra import (
    build_solver,
    compute_eigenvectors,
    compute_leading_eigenvalues,
    match_eigenvalues,
    select_jacobian,
)
from parc_dash.dynamics.maps import ObservedMap, compute_parameter_derivative, compute_rms

_MAX_ITERATIONS = 12
_MIN_EIGENVALUE = 0.2
"""A smaller eigenvalue is too far from 1 to extrapolate, and may be a reservoir's own."""
_MAX_QUADRATIC = 0.03
"""A smaller ½∂²g/∂a² counts as zero, if g is mostly odd."""


class BranchPoint(NamedTuple):
    """A saddle of g.

    g is in units of the restoring force at the start of the search, at a distance of one standard
    deviation of the data or of the saddle, whichever is greater.
    """

    parameter: float
    imperfection: float
    """g at the saddle. It is 0 if the branches cross."""
    kind: Literal["transcritical", "pitchfork"]
    """It is a pitchfork if g is odd in a."""
    gradients: Matrix
    """The derivatives of the first two in the map's weights: (2, weights)."""
    start: FixedPoint
    """The stable point from which it was found, with only the critical eigenvalue."""


def extrapolate_real_eigenvalue(
    system: ObservedMap, branch: Branch, end: float
) -> tuple[FixedPoint, float] | None:
    """Find a real eigenvalue whose tangent reaches 1 between the branch's origin and ε = `end`.

    Returns the first stable point that has one, with only that eigenvalue, and where it reaches 1.
    """
    origin = branch.points[branch.start_index].parameter
    outward = branch.points[branch.start_index :: 1 if end > origin else -1]
    for near, far in takewhile(lambda pair: not pair[0].unstable_count, pairwise(outward)):
        # A focus becomes a node only shortly before a real eigenvalue reaches 1, so bisect.
        for _ in range(_MAX_ITERATIONS * (not far.eigenvalues[0].imag and far.unstable_count > 0)):
            if not near.eigenvalues[0].imag or far.eigenvalues[0].real < 0:
                break
            middle = _solve_midpoint(system, near, far)
            near, far = (near, middle) if middle.unstable_count else (middle, far)
        found = []
        for old, new in zip(*match_eigenvalues(near.eigenvalues, far.eigenvalues), strict=True):
            before, after = near.eigenvalues[old], far.eigenvalues[new]
            # Errors can turn a repeated real eigenvalue into a pair that hardly rotates.
            is_real = max(abs(before.imag), abs(after.imag)) <= (1 - before.real) / 10
            if is_real and _MIN_EIGENVALUE < before.real < after.real:
                fraction = float((1 - before.real) / (after - before).real)
                critical = near.parameter + fraction * (far.parameter - near.parameter)
                if abs(critical - origin) < abs(end - origin):
                    found.append(
                        (replace(near, eigenvalues=near.eigenvalues[[old]].real + 0j), critical)
                    )
        if found:
            return min(found, key=lambda pair: abs(pair[1] - origin))
    return None


def _solve_midpoint(system: ObservedMap, near: FixedPoint, far: FixedPoint) -> FixedPoint:
    parameter = (near.parameter + far.parameter) / 2
    try:
        state = find_fixed_point(system, (near.state + far.state) / 2, parameter)
    except NoFixedPointError:
        return far
    return FixedPoint(
        state, parameter, compute_leading_eigenvalues(select_jacobian(system, state, parameter))
    )


@np.errstate(all="ignore")
def find_branch_point(
    system: ObservedMap, start: FixedPoint, guess: float, output_scales: Array, error: float,
    sensitivity: Callable[[Array, float], Array] | None = None,
) -> BranchPoint | None:  # fmt: skip
    """Solve ∇g = 0 by Newton's method from ε = `guess`. Return None if no saddle is found.

    `start` is a stable point whose first eigenvalue is the critical one, `output_scales` are the
    standard deviations of the data, and `error` is the map's relative error. `sensitivity` is as in
    `Posterior`.
    """
    margin, distance = 1 - start.eigenvalues[0].real, guess - start.parameter
    step = float(np.clip(30 * error**0.5, 1e-6, 3e-3))
    jacobian = select_jacobian(system, start.state, start.parameter)
    right, left = (vector.real for vector in compute_eigenvectors(jacobian, 1 - margin))
    seen = system.observe(start.state + right) - system.observe(start.state)
    unit = compute_rms(seen / output_scales)
    right, left = right / unit, left * unit
    border = (-right, np.append(left, 0))
    # The search begins where the tangent of the branch is at `guess`.
    velocity = build_solver(jacobian, 1)(
        compute_parameter_derivative(system, start.state, start.parameter, distance)
    )
    state: State = start.state - distance * velocity
    position, stencil = (
        np.array([left @ (state - start.state), 1.0], float),
        step * np.array([-1, 0, 1]),
    )

    def hold(shift: float, at: float) -> Array:
        """Return the state that is held `shift` from `position` at ε = `at`, and then g."""
        held = np.append(state + shift * right, 0)
        for _ in range(_MAX_ITERATIONS):
            residual = system.step(held[:-1], at) - held[:-1] - held[-1] * right
            offset = left @ (held[:-1] - start.state) - position[0] - shift
            held -= (correction := solve(np.append(residual, offset)))
            if not compute_rms(correction) > NEWTON_TOLERANCE / 10:
                break
        return held

    def compute_force(shift: float, at: float, *, with_gradient: bool = False) -> Array:
        """Return g, and then its derivatives in the weights."""
        held = hold(shift, at)
        if not (sensitivity and with_gradient):
            return np.asarray(held[-1:] / margin)
        forcing = np.pad(sensitivity(held[None, :-1], at)[0, :, 1:], ((0, 1), (0, 0)))
        response = build_solver(select_jacobian(system, held[:-1], at), 1, border)(-forcing)
        return np.asarray(np.append(held[-1], response[-1]) / margin)

    def differentiate(*, with_gradient: bool = False) -> tuple[Array, Array, Array]:
        """Return g, ∇g and the Hessian, each with the last axis of `compute_force`."""
        parameters = parameter + distance * stencil
        forces = np.array([
            [compute_force(a, at, with_gradient=with_gradient) for at in parameters]
            for a in stencil
        ])  # fmt: skip
        slopes = np.array(np.gradient(forces, step, axis=(0, 1), edge_order=2))
        curvatures = np.array(np.gradient(slopes, step, axis=(1, 2)))
        return forces[1, 1], slopes[:, 1, 1], curvatures[:, :, 1, 1]

    for _ in range(_MAX_ITERATIONS):
        parameter = start.parameter + distance * position[1]
        solve = build_solver(select_jacobian(system, state, parameter), 1, border)
        state = hold(0, parameter)[:-1]
        _, slope, hessian = differentiate()
        if not np.linalg.det(hessian[..., 0]) < 0:
            return None
        correction = np.linalg.solve(hessian[..., 0], slope[:, 0])
        if np.abs(correction).max() < 1e-4:
            break
        position -= correction / max(1, 2 * abs(correction[1]))
    else:
        return None
    force, slope, hessian = differentiate(with_gradient=True)
    shifts = -np.linalg.solve(hessian[..., 0], slope)
    force[0] += slope[:, 0] @ shifts[:, 0] / 2
    size = max(1.0, abs(float(position[0])))
    ahead, behind = (compute_force(shift, parameter)[0] - force[0] for shift in (1, -1))
    is_odd = abs(ahead + behind) < abs(ahead - behind)
    is_symmetric = bool(is_odd and abs(hessian[0, 0, 0]) / 2 * size < _MAX_QUADRATIC)
    rows = np.array([distance * shifts[1], force / size])
    offset, imperfection = rows[:, 0].tolist()
    kind: Literal["transcritical", "pitchfork"] = "pitchfork" if is_symmetric else "transcritical"
    return BranchPoint(float(parameter + offset), imperfection, kind, rows[:, 1:], start)
