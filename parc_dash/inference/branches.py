"""Continuation of one model's recorded attractor, outwards from each edge of its data."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from parc_dash.arrays import Array, States
from parc_dash.dynamics.bifurcations import (
    MAX_UNSTABLE_COUNT,
    Bifurcation,
    Onset,
    find_bifurcations,
)
from parc_dash.dynamics.branch_points import (
    BranchPoint,
    extrapolate_real_eigenvalue,
    find_branch_point,
)
from parc_dash.dynamics.continuation import (
    ROUNDING_LIMIT,
    Branch,
    FixedPoint,
    NoFixedPointError,
    continue_branch,
)
from parc_dash.dynamics.linear_algebra import compute_leading_eigenvalues, select_jacobian
from parc_dash.dynamics.lyapunov import compute_lyapunov_exponents, make_tangent_step
from parc_dash.dynamics.maps import Map, compute_rms
from parc_dash.dynamics.periodic_orbits import (
    MIN_AMPLITUDE_FRACTION,
    Cycle,
    ReturnMap,
    continue_cycle,
    find_cycle,
    solve_cycle,
)
from parc_dash.exceptions import check_range
from parc_dash.inference.extrapolation import MAX_EXTRAPOLATION
from parc_dash.inference.outcomes import CYCLE_KINDS, Transition
from parc_dash.inference.signals import are_decaying
from parc_dash.models.model import Model

type Attractor = Literal["fixed point", "cycle", "unresolved", "chaos"]
"""`unresolved` is a torus, or any other motion that is neither periodic nor chaotic."""

_COINCIDENCE = 0.3
"""Crossings within this fraction of their distance from the data are one event, split by error."""
_MAX_EXCURSION = 3
"""A branch is abandoned when it is this many extents of the data away from them."""
_NORMAL_FORM_TOLERANCE = 0.15
"""The relative difference in amplitude up to which the normal form describes a cycle."""
_MAX_DOUBLINGS = 3
_IMPERFECTION_PER_RESOLUTION, MAX_IMPERFECTION = 3000, 0.01
"""A regression's error grows by this factor from its data to a branch point, up to this limit."""
_MIN_SEPARATION = 2
"""E-folds by which nearby orbits must separate in a short run, for a model to count as chaotic."""


class SearchInterval(NamedTuple):
    """The values of ε from an outermost recorded one, `edge`, to the `end` of the search."""

    edge: float
    end: float

    @property
    def direction(self) -> int:
        """+1 if ε rises from `edge` to `end`, and otherwise −1."""
        return 1 if self.end > self.edge else -1

    def contains(self, parameter: float) -> bool:
        """Tell whether `parameter` lies between `edge` and `end`."""
        return min(self) <= parameter <= max(self)

    def get_distance(self, parameter: float) -> float:
        """Return how far `parameter` lies beyond `edge`. It is negative on the side of the data."""
        return self.direction * (parameter - self.edge)


class Event(NamedTuple):
    """A bifurcation of one model, and the transition that it stands for."""

    transition: Transition
    bifurcation: Bifurcation


class CycleBranch(NamedTuple):
    """A periodic orbit, the branch along which it was continued, and its losses of stability."""

    start: Cycle
    branch: Branch
    ends: tuple[Bifurcation, ...]


@dataclass(frozen=True, eq=False)
class AttractorPath:
    """The attractor at one edge of the data, and what becomes of it further out."""

    interval: SearchInterval
    attractor: Attractor
    events: tuple[Event, ...] = ()
    """In order from the edge. The first ends the attractor, and the others end its successors."""
    cycle: Cycle | None = None
    """The attractor, if it is periodic."""
    branch: Branch | None = None
    """The attractor's branch, or for a torus that of the fixed point inside it."""
    cycles: tuple[CycleBranch, ...] = ()
    """The periodic orbits that were continued."""
    branch_point: BranchPoint | None = None
    """Where another branch of fixed points comes nearest, unless a Hopf point or flip is first."""

    @property
    def stable_distance(self) -> float:
        """How far from the edge the model's attractor is known to be stable."""
        if self.events:
            return self.interval.get_distance(self.events[0].transition.parameter)
        if self.branch is None or self.attractor == "unresolved":
            return 0
        return max(map(self.interval.get_distance, self.branch.parameters.tolist()))

    def list_transitions(self, resolution: float) -> list[Transition]:
        """Return the transitions of a model whose `ModelValidation.resolution` is given."""
        point = self.branch_point
        if point is None or abs(point.imperfection) > get_imperfection_tolerance(resolution):
            return [event.transition for event in self.events]
        return [Transition(point.kind, point.parameter)]


@dataclass(frozen=True, eq=False)
class Branches:
    """All that continuation finds in one model."""

    bounds: tuple[float, float]
    training: tuple[float, float]
    searched: tuple[float, float]
    """`bounds`, extended to the training values and cut at the limit of extrapolation."""
    fixed_points: Branch | None = None
    """The branch through the fixed point nearest to the centre of the data."""
    crossings: tuple[Bifurcation, ...] = ()
    """Where that branch gains or loses stability."""
    paths: tuple[AttractorPath, ...] = ()
    interior: tuple[Event, ...] = ()
    """Crossings between the training values at which a recorded fixed point loses stability."""

    @classmethod
    def from_ranges(
        cls, bounds: ArrayLike, training_values: Array, max_extrapolation: float = MAX_EXTRAPOLATION
    ) -> Self:
        """Return the ranges with no branches. `max_extrapolation` is in training spans."""
        (low, high), (first, last) = check_range(bounds), training_values[[0, -1]].tolist()
        limit = max_extrapolation * (last - first) or high - low
        searched = (max(min(low, first), first - limit), min(max(high, last), last + limit))
        return cls((low, high), (first, last), searched)

    @property
    def sides(self) -> list[SearchInterval]:
        """The parts of `searched` below and above the training values."""
        sides = map(SearchInterval, self.training, self.searched, strict=True)
        return [side for side in sides if side.edge != side.end]

    @property
    def cycles(self) -> list[CycleBranch]:
        """The periodic orbits of all paths."""
        return [cycle for path in self.paths for cycle in path.cycles]

    @property
    def chaotic_sides(self) -> list[SearchInterval]:
        """The intervals that begin in chaos."""
        return [path.interval for path in self.paths if path.attractor == "chaos"]

    def list_transitions(self, resolution: float) -> list[Transition]:
        """Return this model's transitions, with no intervals and no checks."""
        outer = chain.from_iterable(path.list_transitions(resolution) for path in self.paths)
        return [*(event.transition for event in self.interior), *outer]

    def are_coincident(self, first: float, second: float) -> bool:
        """Tell whether two critical values are one event, which the model's error has split."""
        distance = min(abs(second - edge) for edge in self.training)
        return abs(first - second) <= _COINCIDENCE * distance


def get_imperfection_tolerance(resolution: float) -> float:
    """Return the largest imperfection of a branch point that a model's error can explain."""
    return min(MAX_IMPERFECTION, _IMPERFECTION_PER_RESOLUTION * resolution)


@np.errstate(all="ignore")
def follow_branches(
    model: Model, bounds: ArrayLike, resolution: float = 1,
    max_extrapolation: float = MAX_EXTRAPOLATION,
) -> Branches:  # fmt: skip
    """Continue the fixed point over `bounds`, and the attractor from each edge of the data.

    `resolution` is the model's error as a shift of ε, and sets the step of finite differences.
    """
    branches = follow_fixed_point(model, bounds, max_extrapolation)
    paths = [_follow_path(model, branches, side, resolution) for side in branches.sides]
    first, last = branches.training
    interior = [
        describe_crossing(model, crossing)
        for crossing in branches.crossings
        if first < crossing.parameter < last and _is_stable_side_recorded(model, crossing)
    ]
    return replace(branches, paths=tuple(paths), interior=tuple(interior))


@np.errstate(all="ignore")
def follow_fixed_point(
    model: Model, bounds: ArrayLike, max_extrapolation: float = MAX_EXTRAPOLATION
) -> Branches:
    """Continue the fixed point only, up to `max_extrapolation` training spans from the data."""
    branches = Branches.from_ranges(bounds, model.training_values, max_extrapolation)

    def is_near_data(point: FixedPoint) -> bool:
        excess = model.envelope.compute_excess(model.map.observe(point.state))
        return point.unstable_count <= MAX_UNSTABLE_COUNT and bool(excess < _MAX_EXCURSION)

    try:
        start = model.central_fixed_point
        branch = continue_branch(
            model.map, *start, branches.searched, max_step=0.2, should_continue=is_near_data
        )
    except NoFixedPointError:
        return branches
    crossings = _select_before_folds(find_bifurcations(model.map, branch), branch.start_index)
    # A crossing of an unstable point cannot be observed, unless it is part of a double one.
    observable = [crossing.parameter for crossing in crossings if not crossing.other_unstable_count]
    observable_crossings = [
        crossing
        for crossing in crossings
        if any(branches.are_coincident(crossing.parameter, other) for other in observable)
    ]
    return replace(branches, fixed_points=branch, crossings=tuple(observable_crossings))


def describe_crossing(model: Model, crossing: Bifurcation) -> Event:
    """Return the event of a bifurcation of the fixed point."""
    frequency = crossing.rotation_number / model.dt or None
    transition = Transition(crossing.kind, crossing.parameter, frequency, crossing.onset)
    return Event(transition, crossing)


def is_chaotic(model: Model, parameter: float) -> bool:
    """Tell whether nearby orbits of the model separate at the training value `parameter`."""
    steps = max(300, 2 * model.compute_envelope(parameter).window_steps)
    return has_separating_orbits(model.map, model.sample_states(parameter, 4), parameter, steps)


def has_separating_orbits(system: Map, states: States, parameter: float, steps: int) -> bool:
    """Tell whether orbits near `states` separate from them within `steps`."""
    tangent_step = make_tangent_step(system, parameter)
    exponents = compute_lyapunov_exponents(tangent_step, states, steps=steps, warmup=50)
    return bool(np.median(exponents.values) * steps > _MIN_SEPARATION)


def _select_before_folds(crossings: list[Bifurcation], origin: int) -> list[Bifurcation]:
    """Keep the crossings that are reached from the point `origin` without passing a fold."""
    folds = [crossing.branch_position for crossing in crossings if crossing.is_turning_point]
    low = max((index for index in folds if index < origin), default=-1)
    high = min((index for index in folds if index > origin), default=np.inf)
    return [crossing for crossing in crossings if low <= crossing.branch_position <= high]


def _is_stable_side_recorded(model: Model, crossing: Bifurcation) -> bool:
    """Tell whether the recordings on either side of `crossing` approach the fixed point."""
    index = int(np.searchsorted(model.training_values, crossing.parameter))
    neighbours = model.training_values[index - 1 : index + 1].tolist()
    return any(
        _is_attracted(model, _run_from_recording(model, value), value) for value in neighbours
    )


def _run_from_recording(model: Model, parameter: float) -> Array:
    """Return the states of a free run from the end of a recording at `parameter`."""
    start = model.initialise_states(np.array([parameter]))[:, 0]
    return model.map.compute_orbit(start, parameter, model.compute_envelope(parameter).window_steps)


def _follow_path(
    model: Model, branches: Branches, side: SearchInterval, resolution: float
) -> AttractorPath:
    """Identify the attractor that the recordings at `side.edge` approach, and continue it."""
    crossings = [crossing for crossing in branches.crossings if side.contains(crossing.parameter)]
    crossings.sort(key=lambda crossing: side.get_distance(crossing.parameter))
    events = tuple(describe_crossing(model, crossing) for crossing in crossings)
    width, orbit = float(np.ptp(branches.searched)), _run_from_recording(model, side.edge)
    cycle = find_cycle(model.map, orbit, side.edge)
    if not cycle and branches.fixed_points and _is_attracted(model, orbit, side.edge):
        point = _find_branch_point(model, branches.fixed_points, side, resolution)
        path = AttractorPath(side, "fixed point", events, branch=branches.fixed_points)
        if point and all(
            crossing.kind == "fold"
            for crossing in crossings
            if side.get_distance(crossing.parameter) < side.get_distance(point.parameter)
        ):
            return replace(path, branch_point=point)
        if crossings and crossings[0].kind == "flip" and crossings[0].onset == "gentle":
            return _follow_cycle(model, path, _find_doubled_cycle(model, crossings[0], side), width)
        return path
    # An oscillation can shrink into the fixed point only where that gains stability, and only at
    # a supercritical bifurcation. Any other crossing concerns a state that was not recorded.
    shrinks = bool(crossings) and side.direction * crossings[0].crossing_speed < 0
    shrinks = shrinks and crossings[0].onset != "jump"
    if cycle is None:
        if not shrinks and is_chaotic(model, side.edge):
            return AttractorPath(side, "chaos")
        return AttractorPath(side, "unresolved", events * shrinks, branch=branches.fixed_points)
    path = AttractorPath(side, "cycle", cycle=cycle)
    if not shrinks:
        if parent := _follow_parent_cycle(cycle, side, width):
            return_map = parent.start.return_map
            event = _describe_cycle_bifurcation(model, return_map, parent.ends[0], "gentle")
            return replace(path, events=(event,), cycles=(parent,))
        return _follow_cycle(model, path, cycle, width)
    if _has_normal_form_amplitude(crossings[0], cycle):
        return replace(path, events=events)
    # A cycle that is still stable at half its amplitude is assumed to vanish at the crossing.
    branch = continue_cycle(cycle, (min(side), max(side)), width, min_amplitude_fraction=0.5)
    last = branch.points[0 if side.direction < 0 else -1]
    if not last.unstable_count and Cycle(cycle.return_map, last).amplitude < cycle.amplitude / 2:
        return replace(path, events=events, branch=branch)
    return _follow_cycle(model, path, cycle, width)


def _find_branch_point(
    model: Model, branch: Branch, side: SearchInterval, resolution: float
) -> BranchPoint | None:
    """Search for a branch point if a real eigenvalue extrapolates to 1 within twice `side`."""
    approach = extrapolate_real_eigenvalue(model.map, branch, 2 * side.end - side.edge)
    if approach is None:
        return None
    posterior = model.map.posterior
    error, sensitivity = (1, posterior.sensitivity) if posterior else (resolution, None)
    point = find_branch_point(model.map, *approach, model.channel_scales, error, sensitivity)
    return point if point and side.get_distance(point.parameter) > 0 else None


def _is_attracted(model: Model, orbit: Array, parameter: float) -> bool:
    """Tell whether the fixed point at `parameter` attracts `orbit`, of shape (steps, size)."""
    try:
        state = model.find_fixed_point(parameter)
    except NoFixedPointError:
        return False
    modulus = abs(compute_leading_eigenvalues(select_jacobian(model.map, state, parameter))[0])
    early, late = (compute_rms((half - state).ravel()) for half in np.array_split(orbit, 2))
    # A small orbit contracts by modulus^steps. A large one may do so far more slowly.
    required = 1 - (1 - modulus ** (len(orbit) / 2)) / 10
    if modulus >= 1 or are_decaying(model.get_recordings_at(parameter), model.channel_scales):
        return bool(modulus < 1)
    return late < max(required * early, ROUNDING_LIMIT) and not is_chaotic(model, parameter)


def _follow_cycle(
    model: Model, path: AttractorPath, cycle: Cycle | None, width: float
) -> AttractorPath:
    """Continue `cycle` to its loss of stability, and then any cycles that double from it."""
    side = path.interval
    for _ in range(_MAX_DOUBLINGS):
        # With a posterior, only the first loss of stability can be tested on the recordings.
        if cycle is None or (path.events and model.posterior):
            break
        origin = cycle.point.parameter
        branch = continue_cycle(cycle, (min(origin, side.end), max(origin, side.end)), width)
        bifurcations = find_bifurcations(cycle.return_map, branch)
        ends = tuple(end for end in bifurcations if not end.other_unstable_count)
        cycles = (*path.cycles, CycleBranch(cycle, branch, ends))
        path = replace(path, branch=path.branch or branch, cycles=cycles)
        end = min(ends, key=lambda end: abs(end.parameter - origin), default=None)
        if end is None or (end.kind == "fold" and not end.is_turning_point):
            break  # the second case is a doubled cycle that merges into its parent
        doubled = _find_doubled_cycle(model, end, side) if end.kind == "flip" else None
        onset: Onset = "jump" if end.kind == "fold" else "gentle" if doubled else "undetermined"
        event = _describe_cycle_bifurcation(model, cycle.return_map, end, onset)
        path, cycle = replace(path, events=(*path.events, event)), doubled
    return path


def _describe_cycle_bifurcation(
    model: Model, return_map: ReturnMap, bifurcation: Bifurcation, onset: Onset
) -> Event:
    period = Cycle(return_map, bifurcation.point).period * model.dt
    kind, frequency = CYCLE_KINDS[bifurcation.kind], (bifurcation.rotation_number or 1) / period
    return Event(Transition(kind, bifurcation.parameter, frequency, onset), bifurcation)


def _follow_parent_cycle(cycle: Cycle, side: SearchInterval, width: float) -> CycleBranch | None:
    """Continue the unstable cycle from which `cycle` has doubled, if it gains stability."""
    count, period = cycle.return_map.return_count, cycle.return_map.expected_period
    if count % 2:
        return None
    return_map = replace(cycle.return_map, return_count=count // 2, expected_period=period / 2)
    state, parameter = cycle.point.state, cycle.point.parameter
    try:
        parent = solve_cycle(return_map, (state + return_map.step(state, parameter)) / 2, parameter)
    except NoFixedPointError:
        return None
    if parent.amplitude < MIN_AMPLITUDE_FRACTION * cycle.amplitude:
        return None  # it is the fixed point, which has been continued already
    branch = continue_cycle(parent, (min(side), max(side)), width, while_stable=False)
    ends = find_bifurcations(return_map, branch)
    flips = [end for end in ends if end.kind == "flip" and not end.other_unstable_count]
    flips.sort(key=lambda flip: abs(flip.parameter - parameter))
    return CycleBranch(parent, branch, (flips[0],)) if flips else None


def _has_normal_form_amplitude(hopf: Bifurcation, cycle: Cycle) -> bool:
    """Tell whether `cycle` has the amplitude of the normal form, and so needs no continuation."""
    expected = compute_rms(np.abs(hopf.estimate_amplitudes(cycle.point.parameter))) / np.sqrt(2)
    is_close = abs(cycle.amplitude - expected) < _NORMAL_FORM_TOLERANCE * expected
    return hopf.kind == "neimark-sacker" and bool(is_close)


def _find_doubled_cycle(model: Model, flip: Bifurcation, side: SearchInterval) -> Cycle | None:
    """Return the stable cycle just past a flip, where the multiplier is −1.05, if there is one."""
    parameter = float(flip.parameter + side.direction * 0.05 / abs(flip.crossing_speed))
    if not side.contains(parameter):
        return None
    window = model.compute_envelope(parameter).window_steps
    state = model.map.run(flip.point.state[:, None], np.array([parameter]), 25 * window)[1][:, 0]
    return find_cycle(model.map, model.map.compute_orbit(state, parameter, window), parameter)
