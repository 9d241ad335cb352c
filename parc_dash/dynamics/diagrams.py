"""Bifurcation diagrams: what the outputs do at each value of the parameter."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from parc_dash.arrays import Array, Mask, States
from parc_dash.dynamics.bifurcations import Bifurcation
from parc_dash.dynamics.continuation import Branch, NoFixedPointError
from parc_dash.dynamics.envelope import Envelope, select_runner
from parc_dash.dynamics.maps import ObservedMap
from parc_dash.dynamics.periodic_orbits import (
    MIN_AMPLITUDE_FRACTION,
    MIN_FLOW_PERIOD,
    Cycle,
    PoincareSection,
    ReturnMap,
    continue_cycle,
    solve_cycle,
)

ORBIT_DIAGRAM_COLUMNS = 96
"""Values of ε at which a diagram's orbits are run."""
_MAX_PLOTTED_EXCESS = 3
"""An orbit so many extents from the data is not drawn, unless another `reach` is given."""


@dataclass(frozen=True, eq=False)
class DiagramCurve:
    """A branch of fixed points or cycles, by the lowest and highest value of each output."""

    is_cycle: bool
    parameters: Array
    low: Array
    high: Array
    stable: Mask

    def reflect(self, signs: Sequence[int]) -> Self:
        """Return the branch with some of its outputs negated."""
        ends = np.sort([self.low * signs, self.high * signs], axis=0)
        return replace(self, low=ends[0], high=ends[1])


@dataclass(frozen=True, eq=False)
class BifurcationDiagram:
    """Branches from continuation, and the orbit diagram from simulation."""

    curves: tuple[DiagramCurve, ...]
    parameters: Array
    extrema: Array
    """A flow's last turning points, or a map's last values: (parameters, count, variables).

    NaN where there are fewer, and where the orbit collapsed.
    """


def build_curve(
    system: ObservedMap,
    branch: Branch,
    laps: ReturnMap | None = None,
    bifurcations: Iterable[Bifurcation] = (),
) -> DiagramCurve:
    """Describe a branch of fixed points, or with `laps` a branch of cycles.

    The bifurcations are inserted as stable points, so that stability changes at the right place.
    """
    places = [
        (float(index), each, not each.unstable_count) for index, each in enumerate(branch.points)
    ]
    places += [
        (each.branch_position, each.point, not each.other_unstable_count) for each in bifurcations
    ]
    _, points, stable = zip(*sorted(places, key=lambda place: place[0]), strict=True)
    outputs = [
        system.observe(Cycle(laps, point).orbit.states if laps else point.state[None])
        for point in points
    ]
    low, high = (np.array([end(each, axis=0) for each in outputs]) for end in (np.min, np.max))
    parameters = np.array([point.parameter for point in points])
    return DiagramCurve(laps is not None, parameters, low, high, np.array(stable))


def continue_hopf_cycles(
    system: ObservedMap, hopf: Bifurcation, bounds: tuple[float, float]
) -> list[DiagramCurve]:
    """Follow the cycle, stable or not, that a sampled flow sheds at a Hopf point, if it can be."""
    if hopf.kind != "neimark-sacker" or hopf.rotation_number > 1 / MIN_FLOW_PERIOD:
        return []
    width, rest, mode = bounds[1] - bounds[0], hopf.point.state, hopf.normal_form.eigenvector
    gains = system.observe(np.eye(len(rest))) - system.observe(np.zeros(len(rest)))
    normal = gains[:, np.abs(mode @ gains).argmax()]
    laps = ReturnMap(
        system, 1, PoincareSection(normal, float(rest @ normal)), 1 / hopf.rotation_number
    )
    rising = (-1j * mode * abs(mode @ normal) / (mode @ normal)).real
    for offset in (0.01 * width, -0.01 * width):
        parameter = hopf.parameter + offset
        estimate = float(np.linalg.norm(hopf.estimate_amplitudes(parameter)))
        radii = [estimate] if np.isfinite(estimate) else [0.4, 0.2, 0.1]
        for radius in radii if bounds[0] < parameter < bounds[1] else []:
            with suppress(NoFixedPointError):
                # One lap brings the guess onto the slow directions, where Newton's method works.
                cycle = solve_cycle(laps, laps.step(rest + radius * rising, parameter), parameter)
                if (
                    radius
                    and cycle.amplitude * np.sqrt(len(rest)) > MIN_AMPLITUDE_FRACTION * radius
                ):
                    near = hopf.parameter + 0.05 * offset
                    side = (near, bounds[1]) if offset > 0 else (bounds[0], near)
                    branch = continue_cycle(cycle, side, width / 2, while_stable=False)
                    return [build_curve(system, branch, laps)]
    return []


@np.errstate(all="ignore")
def compute_orbit_diagram(
    system: ObservedMap,
    states: States,
    parameters: Array,
    envelope: Envelope,
    *,
    is_flow: bool,
    max_excess: float = _MAX_PLOTTED_EXCESS,
) -> Array:
    """Run one orbit at each parameter value until it has settled, and return `Diagram.extrema`."""
    count, runner = 48, select_runner(system, states, parameters, envelope)
    for _ in range(3):
        states = runner.run(states, parameters, max(1000, 2 * envelope.window_steps))[1]
    outputs = system.run(states, parameters, 3 * envelope.window_steps if is_flow else count)[0]
    extrema = np.full((len(parameters), count, outputs.shape[2]), np.nan)
    for row in np.flatnonzero(envelope.compute_excess(outputs).max(axis=1) < max_excess):
        for variable, signal in enumerate(outputs[row].T):
            values = (_find_local_extrema(signal) if is_flow else signal)[-count:]
            extrema[row, : len(values), variable] = values
    return extrema


def _find_local_extrema(signal: Array) -> Array:
    """Return the local extrema, each refined by a parabola; the last value if there are none."""
    left, middle, right = signal[:-2], signal[1:-1], signal[2:]
    turns = (middle - left) * (right - middle) < 0
    slope, curvature = (right - left)[turns] / 2, (left - 2 * middle + right)[turns]
    values: Array = middle[turns] - slope * slope / (2 * curvature)
    return values if len(values) else signal[-1:]
