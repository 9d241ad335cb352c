"""A system that is known by its equations, and how it becomes a map."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise, product
from typing import Any

import numpy as np

from parc_dash.arrays import Array, Matrix, Series, State, States, Tangents
from parc_dash.dynamics.maps import ObservedMap
from parc_dash.exceptions import ParcError
from parc_dash.recording import Labels
from parc_dash.systems.definition import SystemDefinition
from parc_dash.systems.integration import (
    EvaluationLimitError,
    build_rk4_step,
    differentiate_program,
    integrate_flow,
    iterate_map,
)
from parc_dash.systems.tape import Program

_MAX_EVALUATIONS_PER_SUBSTEP, _INITIAL_EVALUATION_BUDGET = 25, 20_000
"""Evaluations that a flow may take for each `substep` of time, and at first. An orbit that needs
more is moving far faster than any that the system was set up for, and only gets worse."""
_MAX_SYMMETRY_VARIABLES = 8
"""Variables among which a symmetry is looked for."""


@dataclass(frozen=True, eq=False, repr=False)
class System(ObservedMap):
    """A system with one control parameter. Make one with `equations`.

    As a map it advances by one sample, `dt`.
    """

    definition: SystemDefinition
    labels: Labels
    rule: Program
    """Takes the variables and then ε, and returns a flow's rates or a map's next state."""
    is_flow: bool
    dt: float
    settling_time: float
    substep: float
    """The longest Runge-Kutta step when a flow is used as a map."""
    variable_scales: Array
    """How large each variable is, for tolerances."""

    def __repr__(self) -> str:
        return self.definition.toml_text.strip()

    @property
    def title(self) -> str:
        """Its name."""
        return self.definition.name

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of its variables."""
        return self.labels.variables

    @property
    def initial_state(self) -> State:
        """A state from which it reaches the attractor of interest."""
        return np.array([self.definition.start[each] for each in self.variables])

    @cached_property
    def sign_symmetries(self) -> list[Array]:
        """Each choice of a sign for every variable, not all +1, that leaves the equations alike."""
        count, parameter = len(self.variables), self.definition.train[0]
        state = self.variable_scales * np.random.default_rng(0).uniform(0.3, 0.7, count)
        choices = np.array(
            list(product([1, -1], repeat=count) if count <= _MAX_SYMMETRY_VARIABLES else ())
        )
        here = self.rule(*state, parameter)
        return [
            signs
            for signs in choices[1:]
            if np.allclose(self.rule(*(signs * state), parameter), signs * here, 1e-12, 0)
        ]

    def step(self, state: State, parameter: float) -> State:
        """Advance by one sample."""
        return np.array(self._advance(self._substep_program, state.tolist(), float(parameter)))

    def compute_jacobian(self, state: State, parameter: float) -> Matrix:
        """Return the derivative of `step`."""
        starts = ([*state.tolist(), *each] for each in np.eye(len(state)).tolist())
        ends = [self._advance(self._tangent_program, each, float(parameter)) for each in starts]
        return np.array(ends)[:, len(state) :].T

    def propagate_tangents(
        self, states: States, tangents: Tangents, parameters: Array | float
    ) -> tuple[States, Tangents]:
        """Step a batch of states and apply each one's Jacobian to its tangent vectors."""
        ends = self._advance(self._tangent_program.array_function, [*states, *tangents], parameters)
        stepped, carried = np.empty(states.shape), np.empty(tangents.shape)
        for row, end in zip([*stepped, *carried], ends, strict=True):
            row[...] = end
        return stepped, carried

    @np.errstate(all="ignore")
    def run(self, states: States, parameters: Array, steps: int) -> tuple[Array, States]:
        """Return the samples from `states` on, (batch, steps, variables), and the next states."""
        if len(parameters) == 1:  # single numbers are far quicker than arrays of one
            outputs = self.compute_orbit(states[:, 0], parameters[0], steps)[:, :, None]
        else:
            outputs = np.concatenate([states[None], np.empty((steps, *states.shape))])
            for now, following in pairwise(outputs):
                ends = self._advance(self._substep_program.array_function, list(now), parameters)
                for row, end in zip(following, ends, strict=True):
                    row[...] = end
        return outputs[:-1].transpose(2, 0, 1), outputs[-1]

    def observe(self, states: Array) -> Array:
        """Return the states: every variable of a true system is seen."""
        return states

    def compute_trajectory(
        self, state: State, parameter: float, steps: int, tolerance: float = 1e-11
    ) -> Series:
        """Return the `steps` samples after `state`. A flow is integrated to `tolerance`."""
        return self._solve(state, parameter, self.dt * np.arange(steps + 1), tolerance)[1:]

    def find_attractor_state(self, parameter: float) -> State:
        """Return a state on the attractor that `start` leads to."""
        return np.array(_find_attractor_state(self, parameter))

    @np.errstate(all="ignore")
    def _solve(self, state: State, parameter: float, times: Array, tolerance: float) -> Series:
        def allowed(time: float) -> float:
            return _INITIAL_EVALUATION_BUDGET + _MAX_EVALUATIONS_PER_SUBSTEP * time / self.substep

        where = self.labels.format_parameter(parameter)
        try:
            values = (
                integrate_flow(
                    self.rule, state, parameter, times, tolerance, self.variable_scales, allowed
                )
                if self.is_flow
                else iterate_map(self.rule, state, parameter, int(times[-1]))
            )
        except EvaluationLimitError:
            raise ParcError(f"{self.title} runs away at {where}.") from None
        if not np.isfinite(values).all():
            raise ParcError(f"{self.title} runs off to infinity at {where}.")
        return values

    @cached_property
    def substep_count(self) -> int:
        """Runge-Kutta steps in one sample."""
        return int(np.ceil(self.dt / self.substep - 1e-9)) if self.is_flow else 1

    @cached_property
    def _substep_program(self) -> Program:
        return (
            build_rk4_step(self.rule, self.dt / self.substep_count) if self.is_flow else self.rule
        )

    @cached_property
    def _tangent_program(self) -> Program:
        return differentiate_program(self._substep_program)

    def _advance(
        self, once: Callable[..., Sequence[Any]], state: Sequence[Any], parameter: Array | float
    ) -> Sequence[Any]:
        for _ in range(self.substep_count):
            state = once(*state, parameter)
        return state


@lru_cache(maxsize=64)
def _find_attractor_state(system: System, parameter: float) -> State:
    times = np.array([0, system.settling_time])
    return np.array(system._solve(system.initial_state, parameter, times, 1e-8)[-1])
