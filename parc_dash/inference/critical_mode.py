"""The mode that loses stability, and its margin: its distance from the unit circle at each ε."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from parc_dash.arrays import Array, Matrix, State
from parc_dash.dynamics.continuation import (
    Branch,
    FixedPoint,
    NoFixedPointError,
    continue_fixed_point,
    find_fixed_point,
)
from parc_dash.dynamics.maps import compute_rms
from parc_dash.dynamics.periodic_orbits import Cycle, ReturnMap
from parc_dash.inference.branches import AttractorPath
from parc_dash.inference.extrapolation import (
    MIN_VALUE_COUNT,
    SYSTEMATIC_ERROR,
    Estimate,
    Indicator,
    Measurements,
)
from parc_dash.inference.uncertainty import ErrorModel, Mode
from parc_dash.inference.validation import Z_THRESHOLD
from parc_dash.models.model import Model

POSITION_RESOLUTION = 0.003
"""The least error of the fixed point's position, in standard deviations of the motion."""


class ModeGeometry(NamedTuple):
    """The fixed point along a real mode, in standard deviations of the motion about it."""

    parameters: Array
    positions: Array
    covariance: Matrix
    quadratic: Estimate
    """b in u̇ = −m(u − bu²) at the middle value, where u is the deviation and m the margin."""
    contrast: Estimate
    """b at the edge minus b at the innermost value. A change of coordinates leaves it unchanged."""

    @property
    def is_moving(self) -> bool:
        """Whether the fixed point moves by more than one standard deviation."""
        return bool(abs(self.positions[-1] - self.positions[0]) > 1)


@dataclass(frozen=True, eq=False)
class CriticalMode:
    """One eigenvalue of the recorded state, beyond the data and among them."""

    model: Model
    errors: ErrorModel
    extrapolated: Sequence[Mode]
    """The mode along the branch, from where it is nearest to the unit circle back to the data."""
    recorded: Sequence[Mode]
    """The mode at the recorded values, from the edge inwards."""
    parameter_error: float | None

    @cached_property
    def target(self) -> int:
        """±1 if the eigenvalue heads for that point of the unit circle, and 0 for a complex pair.

        A frequency that cannot be told from zero is zero. Errors scatter n equal eigenvalues √n
        times as far as they move one.
        """
        critical = self.extrapolated[0]
        if critical.eigenvalue.imag:
            _, margins, errors = self._measure_margins(0).measurements
            scatter = np.sqrt(len(self.recorded[0].point.eigenvalues)) * errors[0]
            if critical.eigenvalue.imag > max(Z_THRESHOLD * scatter, abs(margins[0]) / 10):
                return 0
        return 1 if critical.eigenvalue.real > 0 else -1

    @cached_property
    def margins(self) -> Indicator:
        """The distances from the unit circle, up to the value at which recovery is fastest.

        Past that value another mode, or another law, has taken over.
        """
        margins = self.errors.correct_margins(self._measure_margins(self.target), self.recorded[0])
        if self.parameter_error is None and self.model.map.posterior:
            margins = replace(margins, scatter_probability=self._estimate_scatter_probability())
        if margins.significance < Z_THRESHOLD:
            return margins
        values, errors = np.abs(margins.values), margins.measurements.errors
        fastest = np.flatnonzero(values + Z_THRESHOLD * errors >= values.max())[-1]
        used = slice(max(MIN_VALUE_COUNT, fastest + 1))
        margins = replace(margins, parameters=margins.parameters[used], values=margins.values[used])
        return replace(margins, covariance=margins.covariance[used, used])

    def _estimate_scatter_probability(self) -> float:
        """Return the probability of an error in ε, from how smoothly the state or frequency varies.

        Either is usually measured far more precisely than the margin. The more precise is used.
        """
        modes, channels = self.recorded, len(self.model.channel_scales)
        states = np.array([mode.point.state[:channels] for mode in modes])
        direction = np.pad(states[-1] - states[0], (0, len(modes[0].point.state) - states.shape[1]))
        quantities = [[(direction @ m.point.state, direction @ m.state_gradient) for m in modes]]
        if not self.target:
            quantities.append([(m.eigenvalue.imag, m.gradient.imag) for m in modes])
        parameters = np.array([mode.parameter for mode in modes])
        measured = (
            self.errors.measure(modes, *map(np.array, zip(*rows, strict=True)))
            for rows in quantities
        )
        indicators = (Indicator("position or frequency", parameters, *m, None) for m in measured)
        return max(indicators, key=attrgetter("precision")).estimate_scatter_probability()

    def _measure_margins(self, target: int) -> Indicator:
        """Return the margins from the point `target` = ±1, or from the unit circle if it is 0."""
        modes = self.recorded
        eigenvalues = np.array([mode.eigenvalue or 1e-300 for mode in modes], complex)
        gradients = np.array([mode.gradient for mode in modes])
        if target and (eigenvalues.imag > np.abs(target - eigenvalues.real) / 5).any():
            # A focus becomes a node on the way, and only the pair's product is smooth in ε.
            partners = list(map(_get_partner, modes))
            first = target - eigenvalues
            second = target - np.array([partner.eigenvalue for partner in partners])
            partner_gradients = np.array([partner.gradient for partner in partners])
            margins = first * second
            gradients = -(second[:, None] * gradients + first[:, None] * partner_gradients)
        elif target >= 0 and (np.abs(np.angle(eigenvalues)) * target < 1).all():
            # In a sampled flow it is the decay rate, and not the eigenvalue, that is linear in ε.
            margins, gradients = -np.log(eigenvalues), -gradients / eigenvalues[:, None]
        else:
            margins, gradients = 1 - target * eigenvalues, -target * gradients
        values, covariance = self.errors.measure(modes, margins.real, gradients.real)
        parameters = np.array([mode.parameter for mode in modes])
        return Indicator("margin", parameters, values, covariance, self.parameter_error)

    @cached_property
    def geometry(self) -> ModeGeometry:
        """The map's reduction to the coordinate along the mode, at each value of `margins`."""
        model, modes = self.model, self.recorded[: len(self.margins.values)]
        middle, size = modes[len(modes) // 2], len(modes[0].point.state)
        outputs = model.map.observe(np.eye(size)) - model.map.observe(np.zeros(size))
        direction = middle.eigenvectors[1].real @ outputs / model.channel_scales
        direction /= np.linalg.norm(direction) * model.channel_scales
        runs = model.get_recordings_at(middle.parameter)
        motion = np.concatenate([run.values - run.values.mean(axis=0) for run in runs]) @ direction
        projection = outputs @ direction / (motion.std() or 1)
        positions, covariance = self.errors.measure(
            modes,
            np.array([projection @ mode.point.state for mode in modes]),
            np.array([projection @ mode.state_gradient for mode in modes]),
        )
        covariance += POSITION_RESOLUTION**2 * np.eye(len(modes))
        edge, centre, inner = (
            _compute_quadratic(mode, projection) for mode in (modes[0], middle, modes[-1])
        )
        posterior = model.map.posterior
        quadratics = (
            Estimate(float(row[0]), posterior.compute_standard_error(row[1:]) if posterior else 0)
            for row in (centre, edge - inner)
        )
        return ModeGeometry(self.margins.parameters, positions, covariance, *quadratics)

    @cached_property
    def amplitudes(self) -> Indicator:
        """The squared amplitude of the cycle at each value of `margins`."""
        modes = self.recorded[: len(self.margins.values)]
        squares = np.square([Cycle(mode.return_map, mode.point).amplitude for mode in modes])
        covariance = np.diag(np.square(SYSTEMATIC_ERROR * squares))
        return replace(self.margins, values=squares, covariance=covariance)

    def compute_decay_rates(self) -> tuple[Measurements, Measurements] | None:
        """Return the rates as measured and along the model's branch, if it has a posterior."""
        if not (posterior := self.model.map.posterior):
            return None

        def compute_rates(modes: Sequence[Mode]) -> tuple[Array, Array, Matrix]:
            eigenvalues = np.array([mode.eigenvalue or 1e-300 for mode in modes], complex)
            periods = self.model.dt * np.array([mode.period for mode in modes])
            gradients = np.array([mode.gradient for mode in modes]).T / (eigenvalues * periods)
            parameters = np.array([mode.parameter for mode in modes])
            return parameters, -np.log(np.abs(eigenvalues)) / periods, -gradients.real.T

        parameters, rates, gradients = compute_rates(self.recorded)
        rates, covariance = self.errors.measure(self.recorded, rates, gradients)
        modes = sorted([*self.extrapolated, *self.recorded], key=lambda mode: mode.parameter)
        grid, curve, gradients = compute_rates(modes)
        errors = np.array(list(map(posterior.compute_standard_error, gradients)))
        measured = Measurements(parameters, rates, np.sqrt(np.diag(covariance)))
        return measured, Measurements(grid, curve, errors)


def _compute_quadratic(mode: Mode, projection: Array) -> Array:
    """Return b for u = `projection`·state, and then its gradient. All are NaN for a focus.

    One step of u̇ = −m(u − bu²) is u ↦ μu + bμ(1 − μ)u² to second order.
    """
    eigenvalue, (left, right) = mode.eigenvalue, (vector.real for vector in mode.eigenvectors)
    right, left = right / (projection @ right), left * (projection @ right) / (left @ right)
    stencil, weights = mode.point.state + np.outer([-0.1, 0, 0.1], right), np.array([50, -100, 50])
    rows = np.array([[left @ mode.return_map.step(state, mode.parameter)] for state in stencil])
    if mode.posterior:
        gradients = left @ mode.posterior.sensitivity(stencil, mode.parameter)[..., 1:]
        rows = np.hstack([rows, gradients])
    quadratic = weights @ rows / (eigenvalue * (1 - eigenvalue)).real
    is_real = eigenvalue.imag < (1 - eigenvalue.real) / 3
    return np.asarray(quadratic * (1 if is_real else np.nan))


def find_critical_mode(
    model: Model, path: AttractorPath, errors: ErrorModel, parameter_error: float | None
) -> CriticalMode | None:
    """Return the mode that loses stability on `path`, or else the one that comes nearest to it."""
    system = path.cycle.return_map if path.cycle else ReturnMap(model.map, 1)
    side, end = path.interval, path.events[0].bifurcation if path.events else None
    points = _list_outward_points(path.branch, side.direction) if path.branch else []
    points = points or ([path.cycle.point] if path.cycle else [])
    if not points:
        return None
    if path.branch_point:
        critical, eigenvalue = path.branch_point.start, path.branch_point.start.eigenvalues[0]
    elif end and (not path.cycle or end.system is system):
        critical, eigenvalue = end.point, end.eigenvalue
    else:
        beyond = [point for point in points if side.get_distance(point.parameter) >= 0]
        critical = max(beyond or points, key=lambda point: abs(point.eigenvalues[0]))
        eigenvalue = critical.eigenvalues[0]
    modes = [Mode(system, critical, complex(eigenvalue), model.map.posterior)]
    for point in points[::-1]:
        if side.get_distance(point.parameter) < side.get_distance(critical.parameter):
            modes.append(_move_mode(modes[-1], point))
    recorded = continue_mode(modes[-1], errors.parameters[:: -side.direction])
    return CriticalMode(model, errors, modes, recorded, parameter_error) if recorded[1:] else None


def continue_mode(mode: Mode, parameters: Array) -> list[Mode]:
    """Continue `mode` to each of `parameters`, leaving out those that it cannot reach.

    Each step starts from the nearest known value, so that no other eigenvalue comes between.
    """
    solved_modes, system = {mode.parameter: mode}, mode.return_map
    for parameter in parameters[np.abs(parameters - mode.parameter).argsort()].tolist():
        start = solved_modes[min(solved_modes, key=lambda value: abs(value - parameter))]
        if parameter not in solved_modes:
            with suppress(NoFixedPointError):
                point = FixedPoint.from_state(system, _solve_nearby(start, parameter), parameter)
                solved_modes[parameter] = _move_mode(start, point)
    return [
        solved_modes[parameter] for parameter in parameters.tolist() if parameter in solved_modes
    ]


def _solve_nearby(mode: Mode, parameter: float) -> State:
    """Return the mode's fixed point at `parameter`. Plain Newton is tried first on a cycle."""
    system, (state, start) = mode.return_map, (mode.point.state, mode.parameter)
    if system.section:
        with suppress(NoFixedPointError):
            solution = find_fixed_point(system, state, parameter, iterations=4)
            if compute_rms(solution - state) < Cycle(system, mode.point).amplitude:
                return solution
    return continue_fixed_point(system, state, start, parameter)


def _list_outward_points(branch: Branch, direction: int) -> list[FixedPoint]:
    """Return the points from the origin of `branch` up to where it turns back in ε."""
    points = list(branch.points[branch.start_index :: direction])
    steps = direction * np.diff([point.parameter for point in points])
    return points[: 1 + np.logical_and.accumulate(steps > 0).sum()]


def _move_mode(mode: Mode, point: FixedPoint) -> Mode:
    nearest = point.eigenvalues[np.abs(point.eigenvalues - mode.eigenvalue).argmin()]
    return replace(mode, point=point, eigenvalue=complex(nearest.real, abs(nearest.imag)))


def _get_partner(mode: Mode) -> Mode:
    """Return the conjugate of a complex mode, or the mode nearest to a real one."""
    others = mode.point.eigenvalues[mode.point.eigenvalues != mode.eigenvalue]
    if not len(others):  # only the leading eigenvalues are known, so the pair has been lost
        raise np.linalg.LinAlgError(f"The eigenvalue {mode.eigenvalue} has no partner.")
    nearest = others[np.abs(others - mode.eigenvalue.conjugate()).argmin()]
    return replace(mode, eigenvalue=complex(nearest))
