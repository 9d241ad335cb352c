"""A system's own equations in the place of a trained model, so that the same analysis applies."""
# MERGED DOCSTRING: The bifurcation diagram of a true system, by the methods that give a trained model's.

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from parc_dash.arrays import Array, Matrix, Series, State, States, Tangents
from parc_dash.dynamics.bifurcations import find_bifurcations
from parc_dash.dynamics.continuation import NoFixedPointError, continue_branch
from parc_dash.dynamics.diagrams import (
    ORBIT_DIAGRAM_COLUMNS,
    BifurcationDiagram,
    build_curve,
    compute_orbit_diagram,
    continue_hopf_cycles,
)
from parc_dash.dynamics.maps import ObservedMap
from parc_dash.dynamics.periodic_orbits import continue_cycle, find_cycle
from parc_dash.models.base import LearnedMap
from parc_dash.models.model import Model
from parc_dash.recording import Recording
from parc_dash.systems.system import System


@dataclass(frozen=True, eq=False)
class _ExactMap(ObservedMap):
    """The equations in the place of a learned map. As there, states are of about unit size."""

    system: System
    centre: Array
    scale: Array
    posterior = None

    @property
    def reservoir(self) -> Self:
        return self

    def run_open_loop(self, histories: Sequence[Series], _: Sequence[float]) -> States:
        return np.zeros((len(self.centre), len(histories)))  # the last sample says it all

    def step_open_loop(self, _: States, samples: Series, parameters: Array) -> States:
        return self._standardise(self.system.run(samples.T, parameters, 1)[1].T).T

    def observe(self, states: Array) -> Array:
        return self.centre + self.scale * states

    def step(self, state: State, parameter: float) -> State:
        return self._standardise(self.system.step(self.observe(state), parameter))

    def compute_jacobian(self, state: State, parameter: float) -> Matrix:
        own = self.system.compute_jacobian(self.observe(state), parameter)
        return own * self.scale / self.scale[:, None]

    def propagate_tangents(
        self, states: States, tangents: Tangents, parameters: Array | float
    ) -> tuple[States, Tangents]:
        scale = self.scale[:, None, None]
        stepped, carried = self.system.propagate_tangents(
            self.observe(states.T).T, scale * tangents, parameters
        )
        return self._standardise(stepped.T).T, carried / scale

    def run(self, states: States, parameters: Array, steps: int) -> tuple[Array, States]:
        outputs, ends = self.system.run(self.observe(states.T).T, parameters, steps)
        return outputs, self._standardise(ends.T).T

    def _standardise(self, values: Array) -> Array:
        return (values - self.centre) / self.scale


def build_exact_model(system: System, recordings: Sequence[Recording]) -> Model:
    """Return the model that has learned the recordings perfectly. It can be run and analysed."""
    values = np.concatenate([each.values for each in recordings])
    scale = np.fmax(4 * values.std(axis=0), 1e-6 * system.variable_scales)
    return Model(
        cast(LearnedMap, _ExactMap(system, values.mean(axis=0), scale)), tuple(recordings), 1
    )


_MAX_PLOTTED_EXCESS = 200
"""The equations hold far from the data. Only an orbit this many extents away is running off."""


def compute_true_diagram(
    system: System, bounds: tuple[float, float], recordings: Sequence[Recording]
) -> BifurcationDiagram:
    """Compute the diagram from the equations. Orbits start where the nearest recording ends."""
    model = build_exact_model(system, recordings)
    exact, rests, cycles = model.map, [], []
    with suppress(NoFixedPointError):
        reach = (
            min(*bounds, model.central_fixed_point[1]),
            max(*bounds, model.central_fixed_point[1]),
        )
        branch = continue_branch(exact, *model.central_fixed_point, reach, max_step=0.04)
        bifurcations = find_bifurcations(exact, branch)
        rests = [build_curve(exact, branch, None, bifurcations)]
        cycles = [
            each for hopf in bifurcations for each in continue_hopf_cycles(exact, hopf, bounds)
        ]
    typical = recordings[len(recordings) // 2].parameter
    if not cycles and bounds[0] < typical < bounds[1]:
        start = model.initialise_states(np.array([typical]))[:, 0]
        if cycle := find_cycle(
            exact, exact.compute_orbit(start, typical, model.envelope.window_steps), typical
        ):
            followed = continue_cycle(cycle, bounds, bounds[1] - bounds[0], while_stable=False)
            ends = find_bifurcations(cycle.return_map, followed)
            cycles.append(build_curve(exact, followed, cycle.return_map, ends))
    parameters = np.linspace(*bounds, ORBIT_DIAGRAM_COLUMNS)
    starts, curves = model.initialise_states(parameters), [*rests, *cycles]
    extrema = compute_orbit_diagram(
        exact,
        starts,
        parameters,
        model.envelope,
        is_flow=system.is_flow,
        max_excess=_MAX_PLOTTED_EXCESS,
    )
    for signs in system.sign_symmetries:
        centres = [each.low + each.high for each in rests]
        if any(
            (np.abs(each * signs - each) > 1e-6 * model.channel_scales).any() for each in centres
        ):
            curves += [each.reflect(signs.tolist()) for each in (*rests, *cycles)]
    return BifurcationDiagram(tuple(curves), parameters, extrema)
