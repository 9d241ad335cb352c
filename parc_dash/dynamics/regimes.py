"""Naming what a map settles into at one parameter value."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
lazy import scipy

from parc_dash.arrays import Array, State, States
from parc_dash.dynamics.continuation import ROUNDING_LIMIT, NoFixedPointError, find_fixed_point
from parc_dash.dynamics.envelope import Envelope
from parc_dash.dynamics.linear_algebra import compute_leading_eigenvalues, select_jacobian
from parc_dash.dynamics.lyapunov import (
    EXPONENT_FLOOR,
    compute_lyapunov_exponents,
    make_tangent_step,
)
from parc_dash.dynamics.maps import ObservedMap, compute_rms
from parc_dash.dynamics.periodic_orbits import MIN_FLOW_PERIOD, Cycle, choose_section, find_cycle
from parc_dash.dynamics.spectra import estimate_period

RegimeName = Literal["fixed point", "cycle", "torus", "chaos", "collapse"]

_MAX_CONTRACTING_GROWTH, _MIN_CHAOTIC_GROWTH = -1, 5
"""The e-folds of growth over a run between which the sign of an exponent is in doubt."""
_MAX_CONVERGENCE_RATIO = 0.995
"""An orbit whose distance from a stable point shrinks by this factor is on its way there."""
_MIN_PATH_LENGTH, _MAX_NET_DISPLACEMENT = 0.05, 0.7
"""On a torus, passes travel this share of its size, and end under this share of that away."""
_MIN_GAP_SUM, _MIN_AXIS_RATIO = 0.3, 0.6
"""Gaps between neighbouring passes add up to six times their spread on a torus, and to far less on
a cycle of several loops. Near a resonance they do on a torus too, but there they lie on a ring."""
_MIN_SURFACE_GAP = 0.012
"""2,000 points leave gaps above this share of its size on a surface, and far less on a curve."""


@dataclass(frozen=True, eq=False)
class Regime:
    """The long-term behaviour at one parameter value."""

    name: RegimeName
    exponents: Array
    """The leading Lyapunov exponents per step; none after a collapse."""
    state: State
    """A state on the attractor, or as near to it as the run came."""
    cycle: Cycle | None = None
    """The cycle with its period and multipliers, where it could be solved for."""


def classify_regime(
    system: ObservedMap,
    state: State,
    parameter: float,
    envelope: Envelope,
    *,
    steps: int = 3000,
    max_excess: float = 1.0,
) -> Regime:
    """Run from `state` and name the regime.

    Close to a transition a run settles too slowly to judge by eye, so fixed points and cycles
    are solved for and judged by their multipliers. What remains is judged by its exponents.
    An orbit that leaves `envelope` by more than `reach` times its extent has collapsed.
    """
    parameters, reaches = np.array([[parameter], [max_excess]])
    return classify_regimes(system, state[:, None], parameters, envelope, steps, reaches)[0]


def classify_regimes(
    system: ObservedMap, states: States, parameters: Array, envelope: Envelope, steps: int,
    reaches: Array,
) -> list[Regime]:  # fmt: skip
    """Do the same for a batch, whose long runs are made together."""
    window, found = max(200, 2 * envelope.window_steps), dict[int, Regime]()
    ends, left = states.copy(), list(range(len(parameters)))
    for wait in (1, steps):  # an orbit that is near its cycle already is spared the wait
        outputs, waited = system.run(states[:, left], parameters[left], wait)
        within = envelope.compute_excess(outputs[:, wait // 2 :]).max(axis=1) <= reaches[left]
        for index, state, inside in zip(left, waited.T, within, strict=True):
            regime, ends[:, index] = _detect_collapse_or_cycle(
                system, state, parameters[index], window, inside
            )
            if regime and (regime.cycle or wait == steps):
                found[index] = regime
        if not (left := [index for index in left if index not in found]):
            return [found[index] for index in range(len(parameters))]
    measured = _measure_exponents(system, ends[:, left], parameters[left], steps)
    for index, exponents, growth, last in zip(left, *measured, strict=True):
        if (
            not np.isfinite(last).all()
            or envelope.compute_excess(system.observe(last)) > reaches[index]
        ):
            found[index] = Regime("collapse", np.empty(0), ends[:, index])
        elif growth > _MIN_CHAOTIC_GROWTH:
            found[index] = Regime("chaos", exponents, last)
        else:
            found[index] = _classify_regular_motion(
                system, last, float(parameters[index]), exponents, window
            )
    return [found[index] for index in range(len(parameters))]


def _detect_collapse_or_cycle(
    system: ObservedMap, state: State, parameter: float, window: int, inside: bool
) -> tuple[Regime | None, State]:
    """Run for one window. Return the collapse or the cycle that it shows, and its last state."""
    with np.errstate(all="ignore"):
        tail = system.compute_orbit(state, parameter, window)
    if not inside or not np.isfinite(tail).all():
        return Regime("collapse", np.empty(0), state), tail[-1]
    if cycle := find_cycle(system, tail, float(parameter)):
        return Regime("cycle", _compute_cycle_exponents(cycle), cycle.point.state, cycle), tail[-1]
    return None, tail[-1]


def _classify_regular_motion(
    system: ObservedMap, state: State, parameter: float, exponents: Array, window: int
) -> Regime:
    """Name a motion that is not chaotic, and whose cycle could not be solved for."""
    with suppress(NoFixedPointError):
        later = system.compute_orbit(state, parameter, window + 1)
        rest = find_fixed_point(system, later.mean(axis=0), parameter)
        moduli = np.abs(compute_leading_eigenvalues(select_jacobian(system, rest, parameter)))
        before, after = (compute_rms((part - rest).ravel()) for part in np.array_split(later, 2))
        if moduli[0] < 1 and after < max(_MAX_CONVERGENCE_RATIO * before, ROUNDING_LIMIT):
            return Regime("fixed point", _compute_floored_log(moduli[:3]), rest)
    name: RegimeName = "torus" if _is_torus(system, state, parameter) else "cycle"
    return Regime(name, exponents, state)


def _measure_exponents(
    system: ObservedMap, states: States, parameters: Array, steps: int
) -> tuple[Array, Array, Array]:
    """Return by rows the leading exponents, the e-folds that a nudge grew by, and the last state.

    Weak chaos needs a longer run to stand clear of a torus, so an exponent near zero gets one.
    """
    warmup = steps // 10
    first = compute_lyapunov_exponents(
        make_tangent_step(system, parameters), states, count=3, steps=steps, warmup=warmup
    )
    exponents, last = first.values.copy(), first.final_states
    growth = exponents[0] * steps
    if (unsure := (growth > _MAX_CONTRACTING_GROWTH) & (growth <= _MIN_CHAOTIC_GROWTH)).any():
        advance = make_tangent_step(system, parameters[unsure])
        again = compute_lyapunov_exponents(advance, last[:, unsure], steps=3 * steps, warmup=warmup)
        exponents[0, unsure], last[:, unsure] = again.values[0], again.final_states
        growth[unsure] = 3 * steps * again.values[0]
    return np.sort(exponents.T)[:, ::-1], growth, last.T


def _compute_cycle_exponents(cycle: Cycle) -> Array:
    along_orbit = [0.0] if cycle.return_map.section else []
    across = _compute_floored_log(np.abs(cycle.multipliers)) / cycle.period
    return (
        np.append(along_orbit, across)[:3]
        if len(across)
        else np.array(along_orbit or [EXPONENT_FLOOR])
    )


@np.errstate(divide="ignore")
def _compute_floored_log(moduli: Array) -> Array:
    return np.maximum(np.log(moduli), EXPONENT_FLOOR)


def _is_torus(system: ObservedMap, state: State, parameter: float) -> bool:
    """Tell a torus from a closed curve, or from a slow spiral towards one.

    A second exponent near zero cannot do it: a cycle close to its birth has one too.
    """
    states = system.compute_orbit(state, parameter, 2000)
    size = compute_rms(states.std(axis=0))
    if estimate_period(system.observe(states)) >= MIN_FLOW_PERIOD:
        # Passes through a section go round a loop on a torus, and creep one way on a spiral.
        passes = choose_section(system, states).find_crossings(states)[1]
        path = sum(map(compute_rms, np.diff(passes, axis=0)))
        if (
            path <= _MIN_PATH_LENGTH * size
            or compute_rms(passes[-1] - passes[0]) >= _MAX_NET_DISPLACEMENT * path
        ):
            return False
        nearest = np.sort(scipy.spatial.distance.cdist(passes, passes))[:, 1]
        strewn = np.median(nearest) * len(passes) > _MIN_GAP_SUM * np.linalg.norm(
            passes.std(axis=0)
        )
        axes = np.append(np.linalg.svd(passes - passes.mean(axis=0), compute_uv=False), 0)
        return bool(strewn or axes[1] > _MIN_AXIS_RATIO * axes[0])
    gaps = scipy.spatial.distance.cdist(states[-100:], states[:-100]).min(axis=1)
    return bool(np.median(gaps) / np.sqrt(len(state)) > _MIN_SURFACE_GAP * size)
