"""Solving f(x, ε) = x."""
# MERGED DOCSTRING: Following a fixed point as the parameter changes, through folds.
# MERGED DOCSTRING: One fixed point and its leading eigenvalues at many values of ε, for the price of a few.

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from parc_dash.arrays import Array, Complex, Matrix, Series, State, States
from parc_dash.dynamics.linear_algebra import (
    Solver,
    build_solver,
    compute_batch_eigenvalues,
    compute_leading_eigenvalues,
    match_eigenvalues,
    select_jacobian,
)
from parc_dash.dynamics.maps import (
    Map,
    ObservedMap,
    Operator,
    compute_parameter_derivative,
    compute_rms,
)
from parc_dash.exceptions import ParcError

NEWTON_TOLERANCE = 1e-10
ROUNDING_LIMIT = 1e-7
"""A correction this small that no longer shrinks is rounding error, and counts as converged."""
_JACOBIAN_REUSE_RATIO = 0.2
"""While corrections shrink this fast, a new Jacobian would cost more than it saves."""
_MIN_GUESS_DISTANCE = 1.5
"""Guesses within so many standard deviations lead to the same fixed point."""


class NoFixedPointError(ParcError):
    """The fixed point that was asked for does not exist or could not be reached."""


def find_fixed_point(system: Map, guess: State, parameter: float, iterations: int = 25) -> State:
    """Find a fixed point near `guess` by Newton's method, damped to stay near it.

    A step is accepted when it shortens the next Newton correction (Deuflhard's test), which
    unlike the residual does not depend on how the equations are scaled.
    """
    state = np.asarray(guess, dtype=float)
    tolerance = NEWTON_TOLERANCE * max(1, compute_rms(state))
    for _ in range(iterations):
        solve = build_solver(select_jacobian(system, state, parameter), 1)

        def correction_at(point: State, solve: Solver = solve) -> State:
            return solve(point - system.step(point, parameter))

        correction = correction_at(state)
        length = compute_rms(correction)
        if not np.isfinite(length):
            break
        for damping in 0.5 ** np.arange(iterations // 2):
            trial = state + damping * correction
            if compute_rms(following := correction_at(trial)) < max(length, tolerance):
                break
        else:
            if length < tolerance * ROUNDING_LIMIT / NEWTON_TOLERANCE:
                return state
            break
        state = trial
        while (
            tolerance <= compute_rms(following) < _JACOBIAN_REUSE_RATIO * length
        ):  # the old Jacobian still serves
            state, length = state + following, compute_rms(following)
            following = correction_at(state)
        if compute_rms(following) < tolerance:
            return np.asarray(state + following)
    raise NoFixedPointError(f"Newton's method found no fixed point at ε = {parameter:g}.")


def find_slow_points(series: Series, count: int = 4) -> Series:
    """Return well-separated samples at which a trajectory moves least: guesses at fixed points."""
    scaled = series / (series.std(axis=0) + np.finfo(float).tiny)
    speeds = np.linalg.norm(np.diff(scaled, axis=0), axis=1)
    chosen: list[int] = []
    while len(chosen) < count and np.isfinite(speeds).any():
        chosen.append(int(speeds.argmin()))
        speeds[np.linalg.norm(scaled[:-1] - scaled[chosen[-1]], axis=1) < _MIN_GUESS_DISTANCE] = (
            np.inf
        )
    return series[chosen]


_MAX_POINTS = 200
_MIN_STEP = 1e-4
_MAX_EIGENVALUE_SHIFT, _NEAR_CIRCLE_DISTANCE = 0.15, 0.1
"""An eigenvalue so near the circle may move so far in a step, and still be recognised."""
_MAX_CORRECTION_FRACTION = 0.2
"""A correction longer than this share of the step may have reached another branch."""
_FORCED_STEP_FRACTION = 1 / 16
"""Eigenvalues that collide move fast in any step, so this share of a full one is accepted."""


class ArclengthScales(NamedTuple):
    """The changes of state (root mean square) and of ε that count as one unit of arclength."""

    state: float
    parameter: float


@dataclass(frozen=True, eq=False)
class FixedPoint:
    """A fixed point with its leading eigenvalues."""

    state: State
    parameter: float
    eigenvalues: Complex

    @property
    def unstable_count(self) -> int:
        """How many eigenvalues lie outside the unit circle."""
        return int((np.abs(self.eigenvalues) > 1).sum())


@dataclass(frozen=True, eq=False)
class Branch:
    """Fixed points in their order along a curve."""

    points: tuple[FixedPoint, ...]
    scales: ArclengthScales
    start_index: int = 0
    """The point that it was followed from. The next one has a higher ε."""

    @cached_property
    def parameters(self) -> Array:
        """ε at each point."""
        return np.array([point.parameter for point in self.points])

    @cached_property
    def eigenvalue_tracks(self) -> Complex:
        """The leading eigenvalues by identity: (points, tracks), NaN where one is not leading."""
        tracks = np.full((len(self.points), sum(len(p.eigenvalues) for p in self.points)), np.nan)
        table, used = tracks.astype(complex), 0
        before, labels = np.empty(0, complex), np.empty(0, np.intp)
        for row, point in zip(table, self.points, strict=True):
            old, new = match_eigenvalues(before, point.eigenvalues)
            current = np.full(len(point.eigenvalues), -1)
            current[new] = labels[old]
            fresh = np.flatnonzero(current < 0)
            current[fresh] = used + np.arange(len(fresh))
            used += len(fresh)
            row[current] = point.eigenvalues
            before, labels = point.eigenvalues, current
        return table[:, :used]


class ArclengthCorrector:
    """Pulls guesses back onto the curve f(x, ε) = x (pseudo-arclength continuation).

    A position is (x, ε) in one vector.
    """

    def __init__(self, system: Map, size: int, scales: ArclengthScales) -> None:
        self.system, self._parameter_scale = system, scales.parameter
        self._weights = np.append(np.full(size, scales.state**-2 / size), scales.parameter**-2)
        self._solve: Solver | None = None
        self._cached_jacobian: tuple[Array, Operator] | None = None

    def compute_norm(self, change: Array) -> float:
        """Return the length of a change of position."""
        return float(np.sqrt(change @ (self._weights * change)))

    def compute_tangent(self, position: Array, heading: Array) -> Array:
        """Return the curve's unit tangent at `position`, on the side of `heading`."""
        self._solve = self._linearise(position, heading)
        tangent = self._solve(np.append(np.zeros(len(position) - 1), 1))
        return tangent / self.compute_norm(tangent)

    def correct(self, guess: Array, heading: Array) -> Array | None:
        """Return the position where the plane through `guess` across `heading` meets the curve.

        The last factorisation is reused for as long as it converges. None means failure.
        """
        for fresh in (False, True, True):
            if fresh or self._solve is None:
                self._solve = self._linearise(guess, heading)
            position, lengths = guess, [np.inf, np.inf]
            for _ in range(16):
                state = position[:-1]
                residual = self.system.step(state, position[-1]) - state
                off_plane = (self._weights * heading) @ (position - guess)
                if not residual.any() and not off_plane:
                    return position  # where two branches cross, the matrix is singular
                correction = self._solve(np.append(residual, off_plane))
                lengths.append(self.compute_norm(correction))
                stalled = not lengths[-1] < min(0.5, lengths[-3] / 4)
                if lengths[-1] < (ROUNDING_LIMIT if stalled else NEWTON_TOLERANCE):
                    return position - correction
                if stalled:
                    break
                position = position - correction
            if fresh:
                guess = position
        return None

    def build_fixed_point(self, position: Array) -> FixedPoint:
        """Return the fixed point at `position` with its eigenvalues."""
        state, parameter = position[:-1], float(position[-1])
        return FixedPoint(
            state, parameter, compute_leading_eigenvalues(self._get_jacobian(position))
        )

    def _get_jacobian(self, position: Array) -> Operator:
        if self._cached_jacobian is None or self._cached_jacobian[0] is not position:
            self._cached_jacobian = (
                position,
                select_jacobian(self.system, position[:-1], position[-1]),
            )
        return self._cached_jacobian[1]

    def _linearise(self, position: Array, heading: Array) -> Solver:
        response = compute_parameter_derivative(
            self.system, position[:-1], position[-1], self._parameter_scale
        )
        return build_solver(self._get_jacobian(position), 1, (response, self._weights * heading))


def continue_branch(
    system: Map,
    state: State,
    parameter: float,
    bounds: tuple[float, float],
    *,
    max_step: float = 0.1,
    scales: ArclengthScales | None = None,
    should_continue: Callable[[FixedPoint], bool] = lambda _: True,
) -> Branch:
    """Follow the fixed point `state` both ways from `parameter`, which lies within `bounds`.

    Each direction ends on a bound, at the first point that `within` rejects (which is kept), or
    where the curve cannot be followed. Steps are measured in `scales`, by default the size of
    the state and the width of the range. They shrink where the curve bends or eigenvalues near
    the unit circle move quickly.
    """
    scales = scales or ArclengthScales(max(1, compute_rms(state)), bounds[1] - bounds[0])
    corrector, start = ArclengthCorrector(system, len(state), scales), np.append(state, parameter)
    first = corrector.build_fixed_point(start)

    def one_way(sign: int) -> list[FixedPoint]:
        points = [first]

        def accept(position: Array, insist: bool) -> bool:
            point = corrector.build_fixed_point(position)
            if (
                not insist
                and _measure_eigenvalue_shift(points[-1].eigenvalues, point.eigenvalues)
                > _MAX_EIGENVALUE_SHIFT
            ):
                return False
            points.append(point)
            return True

        for _ in _iter_positions(corrector, start, sign, bounds, max_step, accept):
            if not should_continue(points[-1]):
                break
        return points[1:]

    lower = one_way(-1)[::-1]
    return Branch((*lower, first, *one_way(+1)), scales, len(lower))


def continue_fixed_point(system: Map, state: State, parameter: float, target: float) -> State:
    """Return the fixed point at `target` on the branch through `state` at `parameter`."""
    if abs(target - parameter) <= 1e-12 * abs(parameter):
        return state
    sign = 1 if target > parameter else -1
    bounds = (min(parameter, target), max(parameter, target))
    scales = ArclengthScales(
        max(1, compute_rms(state)), max(bounds[1] - bounds[0], 1e-4 * abs(parameter))
    )
    corrector = ArclengthCorrector(system, len(state), scales)
    furthest = parameter
    for position in _iter_positions(corrector, np.append(state, parameter), sign, bounds, 1.0):
        if position[-1] == target:
            return position[:-1]
        furthest = max(furthest, position[-1], key=lambda value: sign * value)
    raise NoFixedPointError(
        f"The fixed point cannot be followed to ε = {target:g}: it ends near ε = {furthest:.4g}."
    )


def _iter_positions(
    corrector: ArclengthCorrector,
    position: Array,
    sign: int,
    bounds: tuple[float, float],
    max_step: float,
    accept: Callable[[Array, bool], bool] = lambda position, insist: True,
) -> Iterator[Array]:
    """Yield positions along the curve. `accept` may ask for a shorter step unless we insist."""
    if position[-1] == bounds[sign > 0]:
        return
    along_parameter = np.append(np.zeros(len(position) - 1), bounds[1] - bounds[0])
    heading = corrector.compute_tangent(position, sign * along_parameter)
    step = max_step
    for _ in range(_MAX_POINTS):
        if step < _MIN_STEP or not np.isfinite(heading).all():
            return
        guess = position + step * heading
        bound = float(np.clip(guess[-1], *bounds))
        last = bound != guess[-1]
        if last:
            guess = position + heading * (bound - position[-1]) / heading[-1]
        new = corrector.correct(guess, along_parameter if last else heading)
        if new is not None and last:
            new[-1] = bound
        if (
            new is None
            or corrector.compute_norm(new - guess) > _MAX_CORRECTION_FRACTION * step
            or not bounds[0] <= new[-1] <= bounds[1]
            or not accept(new, step < _FORCED_STEP_FRACTION * max_step)
        ):
            step /= 2
            continue
        yield new
        if last:
            return
        heading = corrector.compute_tangent(new, heading)
        position, step = new, min(max_step, 1.5 * step)


def _measure_eigenvalue_shift(before: Complex, after: Complex) -> float:
    """Return the longest move of an eigenvalue that is near the unit circle or crosses it."""
    old, new = match_eigenvalues(before, after)
    distances = np.abs([before[old], after[new]]) - 1
    near = (np.abs(distances).min(axis=0) < _NEAR_CIRCLE_DISTANCE) | (distances.prod(axis=0) < 0)
    return float(np.abs(before[old] - after[new])[near].max(initial=0))


_CHORD_CONTRACTION, _MAX_CHORD_ITERATIONS = 0.5, 14
"""Corrections that shrink this fast from the first one on cannot lead to another branch."""
_MIN_CHORD_BATCH = 3
"""Fewer values than this are quicker one by one."""


def sweep_fixed_point(
    system: ObservedMap, state: State, parameter: float, targets: Array
) -> list[FixedPoint | NoFixedPointError]:
    """Return the fixed point at each target on the branch through `state`, or why there is none."""
    states = _solve_in_batches(system, state, parameter, targets)
    points: dict[int, FixedPoint | NoFixedPointError] = {}
    if states:
        solved, values = np.column_stack(list(states.values())), targets[list(states)]

        def multiply(rows: Matrix) -> Matrix:
            return system.propagate_tangents(solved, rows.T[:, None], values)[1][:, 0].T

        eigenvalues = compute_batch_eigenvalues(
            multiply,
            len(state),
            len(values),
            lambda i: system.compute_jacobian(solved[:, i], float(values[i])),
        )
        for index, leading in zip(states, eigenvalues, strict=True):
            points[index] = FixedPoint(states[index], float(targets[index]), leading)
    return [
        points.get(index) or _continue_to_target(system, state, parameter, target)
        for index, target in enumerate(targets.tolist())
    ]


def _continue_to_target(
    system: ObservedMap, state: State, parameter: float, target: float
) -> FixedPoint | NoFixedPointError:
    try:
        state = continue_fixed_point(system, state, parameter, target)
    except NoFixedPointError as error:
        return error
    return FixedPoint(
        state, target, compute_leading_eigenvalues(select_jacobian(system, state, target))
    )


def _solve_in_batches(
    system: ObservedMap, state: State, parameter: float, targets: Array
) -> dict[int, State]:
    """Work outwards on each side, as far as one factorisation at a time carries the targets."""
    found: dict[int, State] = {}
    order = np.argsort(np.abs(targets - parameter))
    for ahead in (order[targets[order] < parameter], order[targets[order] >= parameter]):
        known, at = state, parameter
        while len(ahead) >= _MIN_CHORD_BATCH:
            if not len(reached := _run_chord_method(system, known, at, targets[ahead]).T):
                break
            found |= dict(zip(ahead.tolist(), reached, strict=False))
            known, at, ahead = reached[-1], targets[ahead[len(reached) - 1]], ahead[len(reached) :]
    return found


@np.errstate(all="ignore")
def _run_chord_method(
    system: ObservedMap, state: State, parameter: float, targets: Array
) -> States:
    """Run Newton's method with the Jacobian at `state`, and return the first ones that converge."""
    solve = build_solver(system.compute_jacobian(state, parameter), 1)
    states, last = np.tile(state[:, None], len(targets)), np.full(len(targets), np.inf)
    tolerance = NEWTON_TOLERANCE * max(1, compute_rms(state))
    for _ in range(_MAX_CHORD_ITERATIONS):
        corrections = solve(states - system.run(states, targets[: len(last)], 1)[1])
        lengths = np.sqrt(np.square(corrections).mean(axis=0))
        count = np.logical_and.accumulate(
            lengths < np.maximum(_CHORD_CONTRACTION * last, tolerance)
        ).sum()
        states, last = (states + corrections)[:, :count], lengths[:count]
        if (last < tolerance).all():
            break
    return states[:, np.logical_and.accumulate(last < tolerance)]
