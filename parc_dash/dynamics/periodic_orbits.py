"""Turning an oscillation into a fixed point, so that the same continuation applies to it.

A map's cycle of period k is a fixed point of the k-th iterate. A sampled flow's cycle is an
invariant curve whose period is no whole number of steps. It is a fixed point of the return map
to a section, with the crossing interpolated between iterates. Either way, the eigenvalues of
the new map are the Floquet multipliers, without the trivial 1 along the orbit.
"""
# MERGED DOCSTRING: Finding a stable oscillation and following it as the parameter changes.

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
lazy from scipy.sparse.linalg import aslinearoperator

from parc_dash.arrays import Array, Complex, Indices, Matrix, State
from parc_dash.dynamics.continuation import (
    ArclengthScales,
    Branch,
    FixedPoint,
    NoFixedPointError,
    continue_branch,
    find_fixed_point,
)
from parc_dash.dynamics.linear_algebra import compute_leading_eigenvalues, select_jacobian
from parc_dash.dynamics.maps import LinearMap, Map, ObservedMap, Operator, compute_rms
from parc_dash.dynamics.spectra import estimate_period

_NODES = np.arange(-4, 6)
"""The iterates, counted from the last one before the section, that the interpolation uses."""
_POWERS = np.arange(len(_NODES))
_LAGRANGE_BASIS = np.linalg.inv(np.vander(_NODES.astype(float), increasing=True))
_NEGLIGIBLE_SINGULAR_VALUE = 1e-5
"""Directions that one lap shrinks by this factor have no bearing on stability."""


@dataclass(frozen=True, eq=False)
class PoincareSection:
    """The plane normal·x = level, crossed in the direction of its normal."""

    normal: State
    level: float

    def interpolate_crossing(self, states: Array) -> tuple[float, Array, Array]:
        """Interpolate ten iterates that cross the plane between the fifth and the sixth.

        Returns the fraction of that step at which they cross, and the weights of the iterates
        that give the state and the velocity there.
        """
        heights = states @ self.normal - self.level
        time = heights[4] / (heights[4] - heights[5])
        for _ in range(5):  # Newton's method on the interpolating polynomial
            powers = time**_POWERS
            weights, rates = (
                powers @ _LAGRANGE_BASIS,
                (_POWERS[1:] * powers[:-1]) @ _LAGRANGE_BASIS[1:],
            )
            time -= (weights @ heights) / (rates @ heights)
        return float(time), weights, rates

    def find_crossing_indices(self, states: Array) -> Indices:
        """Return the index of the iterate before each crossing that can be interpolated."""
        heights = states @ self.normal - self.level
        return np.flatnonzero((heights[4:-5] < 0) & (heights[5:-4] >= 0)) + 4

    def find_crossings(self, states: Array) -> tuple[Array, Array]:
        """Return the times and the states at which a trajectory crosses."""
        before = self.find_crossing_indices(states)
        times, points = np.empty(len(before)), np.empty((len(before), states.shape[1]))
        for row, index in enumerate(before):
            time, weights, _ = self.interpolate_crossing(states[index + _NODES])
            times[row], points[row] = index + time, weights @ states[index + _NODES]
        return times, points


@dataclass(frozen=True, eq=False)
class ReturnOrbit:
    """One trip round a cycle."""

    states: Array
    """The iterates from the start on: (steps, dimension)."""
    period: float
    """In steps; NaN if the orbit did not come back."""
    weights: Array
    """The combination of the last iterates that gives the end of the trip."""
    velocity: State | None = None
    """The direction of travel through the section at the end."""

    @cached_property
    def end_state(self) -> State:
        """Where the trip ends."""
        end: State = self.weights @ self.states[-len(self.weights) :]
        return end


@dataclass(frozen=True, eq=False)
class ReturnMap(Map):
    """The map from one pass of a cycle to the next.

    With a section it stops at the `turns`-th crossing, and gives up at about twice the
    expected `period`. Without one it is the `turns`-th iterate.
    """

    system: Map
    return_count: int
    section: PoincareSection | None = None
    expected_period: float = 0

    @np.errstate(all="ignore")
    def compute_return_orbit(self, state: State, parameter: float) -> ReturnOrbit:
        """Go round once from `state`."""
        section = self.section
        if section is None:
            return ReturnOrbit(
                self.system.compute_orbit(state, parameter, self.return_count),
                self.return_count,
                np.ones(1),
            )
        states = state[None]
        for steps in (int(1.1 * self.expected_period) + 6, int(self.expected_period)):
            states = np.vstack(
                [states, self.system.compute_orbit(states[-1], parameter, steps)[1:]]
            )
            if len(before := section.find_crossing_indices(states)) >= self.return_count:
                last = before[self.return_count - 1]
                time, weights, rates = section.interpolate_crossing(states[last + _NODES])
                return ReturnOrbit(
                    states[: last + 6], last + time, weights, rates @ states[last + _NODES]
                )
        return ReturnOrbit(states, np.nan, np.full(1, np.nan))

    def step(self, state: State, parameter: float) -> State:
        """Return where the orbit from `state` comes round to; NaN if it does not."""
        return self.compute_return_orbit(state, parameter).end_state

    def compute_jacobian(self, state: State, parameter: float) -> Matrix:
        """Return the monodromy matrix M, or in high dimension its dominant part MVVᵀ."""
        images, basis = self._factorise_monodromy(state, parameter)
        return np.asarray(images @ basis.T)

    def build_jacobian_operator(self, state: State, parameter: float) -> Operator:
        """Return the same without multiplying it out."""
        images, basis = self._factorise_monodromy(state, parameter)
        return aslinearoperator(images) @ aslinearoperator(basis.T)

    def compute_sensitivities(
        self, state: State, parameter: float, forcing: Callable[[Array, float], Array]
    ) -> Matrix:
        """Return M, and beside it the derivatives in whatever else a step depends on.

        `forcing` gives a single step's derivatives in those: (steps, dimension, count).
        """
        lap, size = self.compute_return_orbit(state, parameter), len(state)
        pushes = np.pad(forcing(lap.states[:-1], parameter), ((0, 0), (0, 0), (size, 0)))
        steps = zip(self.system.linearise(lap.states[:-1], parameter), pushes, strict=True)
        forced: list[LinearMap] = [partial(_apply_forced_step, *each) for each in steps]
        return self._apply_monodromy(lap, forced, np.eye(*pushes.shape[1:]))

    def _factorise_monodromy(self, state: State, parameter: float) -> tuple[Matrix, Matrix]:
        """Return MV and V.

        One lap contracts all but a few directions to rounding error. V spans those few, so MVVᵀ
        has the multipliers of M (the Newton-Picard method of Lust and Roose). It also spans the
        residual and the response to ε, so that the steps of Newton's method are exact.
        """
        lap, size = self.compute_return_orbit(state, parameter), len(state)
        if np.isnan(lap.period):
            return np.zeros((size, 1)), np.zeros((size, 1))
        jacobians, rank = self.system.linearise(lap.states[:-1], parameter), 10
        while 3 * rank < size:
            probes = np.random.default_rng(0).standard_normal((size, rank))
            images = self._apply_monodromy(lap, jacobians, probes)
            if np.linalg.svd(images, compute_uv=False)[-1] < _NEGLIGIBLE_SINGULAR_VALUE:
                response = (
                    self.step(state, parameter + 1e-6 * (abs(parameter) or 1)) - lap.end_state
                )
                spanned = [images, np.nan_to_num(response), lap.end_state - state]
                basis = np.linalg.qr(np.column_stack(spanned))[0]
                return self._apply_monodromy(lap, jacobians, basis), basis
            rank *= 3
        return self._apply_monodromy(lap, jacobians, np.eye(size)), np.eye(size)

    def _apply_monodromy(
        self, lap: ReturnOrbit, jacobians: list[LinearMap], vectors: Matrix
    ) -> Matrix:
        """Multiply by M."""
        total = np.zeros(vectors.shape)
        weights = np.append(np.zeros(len(lap.states) - len(lap.weights)), lap.weights)
        for multiply, weight in zip(jacobians, weights[1:], strict=True):
            vectors = multiply(vectors)
            if weight:
                total += weight * vectors
        if self.section is not None and lap.velocity is not None:
            normal = self.section.normal  # arriving early or late moves the end along the orbit
            total -= np.outer(lap.velocity, normal @ total) / (normal @ lap.velocity)
        return total


def _apply_forced_step(multiply: LinearMap, push: Matrix, vectors: Matrix) -> Matrix:
    return multiply(vectors) + push


MIN_FLOW_PERIOD = 7
"""Steps per turn from which an orbit is treated as a sampled flow and interpolated."""
_MAX_RETURN_COUNT = 16
MIN_AMPLITUDE_FRACTION, _MIN_CONTINUED_FRACTION = 0.1, 0.15
"""A cycle under the first share of the size sought is the fixed point. One that is followed is
given up a little sooner, while its return map is still well defined."""
_ROUNDING_FLOOR = 1e-6
"""Multipliers, and shares of the largest swing, below this are rounding error."""
_RECURRENCE_TOLERANCE = 0.05
"""An orbit that comes back within this share of its size is worth Newton's method."""


@dataclass(frozen=True, eq=False)
class Cycle:
    """A periodic orbit: a fixed point of `laps`, whose eigenvalues are its Floquet multipliers."""

    return_map: ReturnMap
    point: FixedPoint

    @property
    def multipliers(self) -> Complex:
        """The leading Floquet multipliers, without a flow's trivial 1."""
        values = self.point.eigenvalues
        return values[np.abs(values) > _ROUNDING_FLOOR]

    @property
    def period(self) -> float:
        """In steps. For a sampled flow it is no whole number."""
        return self.orbit.period

    @cached_property
    def orbit(self) -> ReturnOrbit:
        """One trip round the cycle."""
        return self.return_map.compute_return_orbit(self.point.state, self.point.parameter)

    @property
    def amplitude(self) -> float:
        """The root-mean-square distance of its states from their mean."""
        return compute_rms(self.orbit.states.std(axis=0))


def find_cycle(system: ObservedMap, states: Array, parameter: float) -> Cycle | None:
    """Return the stable cycle that the orbit `states` is approaching, if there is one."""
    size = compute_rms(states.std(axis=0))
    for laps, guess in _iter_recurrences(system, states, _RECURRENCE_TOLERANCE * size):
        try:
            cycle = solve_cycle(laps, guess, parameter)
        except NoFixedPointError:
            continue
        if cycle.amplitude > MIN_AMPLITUDE_FRACTION * size and not cycle.point.unstable_count:
            return cycle
    return None


def solve_cycle(laps: ReturnMap, guess: State, parameter: float) -> Cycle:
    """Return the cycle near `guess`, stable or not."""
    state = find_fixed_point(laps, guess, parameter, iterations=10)
    multipliers = compute_leading_eigenvalues(select_jacobian(laps, state, parameter))
    return Cycle(laps, FixedPoint(state, parameter, multipliers))


def continue_cycle(
    cycle: Cycle, bounds: tuple[float, float], width: float, *, while_stable: bool = True,
    min_amplitude_fraction: float = _MIN_CONTINUED_FRACTION,
) -> Branch:  # fmt: skip
    """Follow a cycle over `bounds`, until it has nearly shrunk to a point or has lost stability.

    `width` is the change of ε that counts as large, and `min_size` a fraction of the first size.
    """

    def within(point: FixedPoint) -> bool:
        shrunk = Cycle(cycle.return_map, point).amplitude < min_amplitude_fraction * cycle.amplitude
        return not shrunk and not (while_stable and point.unstable_count)

    start, scales = cycle.point, ArclengthScales(4 * cycle.amplitude, width)
    return continue_branch(
        cycle.return_map,
        start.state,
        start.parameter,
        bounds,
        max_step=0.2,
        scales=scales,
        should_continue=within,
    )


def choose_section(system: ObservedMap, states: Array) -> PoincareSection:
    """Return the plane on which the smoothest output rises through its mean."""
    outputs = system.observe(states)
    turns = np.array([estimate_period(column[:, None]) for column in outputs.T])
    lively = np.isfinite(turns) & (
        outputs.std(axis=0) > _ROUNDING_FLOOR * outputs.std(axis=0).max()
    )
    variable = np.where(lively, turns, 0).argmax()
    size = states.shape[1]
    normal = (system.observe(np.eye(size)) - system.observe(np.zeros(size)))[:, variable]
    return PoincareSection(normal, float(states.mean(axis=0) @ normal))


def _iter_recurrences(
    system: ObservedMap, states: Array, tolerance: float
) -> Iterator[tuple[ReturnMap, State]]:
    """Yield the shortest few return maps under which the orbit nearly repeats, with a guess."""
    turn = estimate_period(system.observe(states))
    if not np.isfinite(turn):
        return
    section = choose_section(system, states) if turn >= MIN_FLOW_PERIOD else None
    times, points = section.find_crossings(states) if section else (np.arange(len(states)), states)
    best = tolerance
    for turns in range(1 if section else 2, min(_MAX_RETURN_COUNT + 1, len(points) - 1)):
        gap = max(compute_rms(points[-back] - points[-back - turns]) for back in (1, 2))
        if gap < best:
            best = gap * 0.9
            period = float(times[-1] - times[-1 - turns])
            yield ReturnMap(system, turns, section, period), points[-1]
