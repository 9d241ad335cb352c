"""Runs of a model and of the true system on the same linear ramp of ε, with the same noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from parc_dash.arrays import Array, Mask, State
from parc_dash.dynamics.bifurcations import Bifurcation
from parc_dash.dynamics.continuation import Branch
from parc_dash.dynamics.envelope import ESCAPE_THRESHOLD
from parc_dash.dynamics.maps import ObservedMap, run_ramp
from parc_dash.exceptions import ParcError
from parc_dash.inference.diagram import truncate_at_collapse
from parc_dash.inference.outcomes import Transition
from parc_dash.inference.results import Result
from parc_dash.models.model import Model

RAMP_RUN_COUNT = 64
_MIN_STEPS, _MAX_STEPS = 20, 20_000
"""Limits on the length of the forward ramp."""
_DEFAULT_STEPS, _DEFAULT_STEP_LIMITS = 1500, (300, 8000)
"""Step counts for a `speed` of None: the default, and the bounds on a count that is derived from
`_TARGET_E_FOLDS`."""
_TARGET_E_FOLDS = 12
"""The growth of the critical mode by the end of the forward ramp, without a `speed`."""
_TIPPING_DISTANCE = 0.5
"""A run has tipped when it is this many standard deviations from the fixed point."""


@dataclass(frozen=True, eq=False)
class Ramp:
    """A linear change of ε through a transition, from the side of a stable fixed point if any."""

    model: Model
    parameters: Array
    """ε at each step of the forward ramp."""
    initial_state: State
    transition: Transition | None
    fixed_points: Branch | None
    """The branch of fixed points, if the runs start on it."""
    speed: float
    """In widths of the result's `bounds` per 1,000 steps."""

    @classmethod
    def from_result(cls, model: Model, result: Result, speed: float | None) -> Ramp:
        """Ramp through the nearest transition. The default `speed` shows the bifurcation delay."""
        if not result.is_learned:
            raise ParcError(result.reason)
        transition, (low, high) = next(iter(result.transitions), None), result.bounds
        training_centre, crossing = sum(result.branches.training) / 2, None
        if transition:
            target = transition.parameter
            same_kind = [c for c in result.branches.crossings if c.kind == transition.kind]
            crossing = min(same_kind, key=lambda c: abs(c.parameter - target), default=None)
        else:
            target = max(low, high, key=lambda bound: abs(bound - training_centre))
        steps, branch = float(_DEFAULT_STEPS), None
        if crossing:
            first, last = _choose_endpoints(crossing, result, training_centre)
            start, branch = model.find_fixed_point(first), result.branches.fixed_points
            if not crossing.is_turning_point:
                growth = abs(crossing.crossing_speed * (last - target) ** 2 / (last - first)) / 2
                steps = float(np.clip(_TARGET_E_FOLDS / growth, *_DEFAULT_STEP_LIMITS))
        else:
            first, last = training_centre, high if target > training_centre else low
            start = model.initialise_states(np.array([first]))[:, 0]
        steps_at_unit_speed = 1000 * abs(last - first) / (high - low)
        step_count = int(
            np.clip(steps_at_unit_speed / speed if speed else steps, _MIN_STEPS, _MAX_STEPS)
        )
        parameters = np.linspace(first, last, step_count)
        return cls(model, parameters, start, transition, branch, steps_at_unit_speed / step_count)

    @property
    def can_tip(self) -> bool:
        """Whether the ramp crosses a bifurcation of a fixed point, or a crisis."""
        return bool(self.fixed_points or (self.transition and self.transition.kind == "crisis"))

    def run_round_trip(self, system: ObservedMap | None, noise: float) -> Array:
        """Run `system`, or the model if it is None, forwards and back: (2, steps, variables)."""
        schedule = np.append(self.parameters, self.parameters[::-1])
        (run,) = self._run(system, schedule, noise, 1)
        if not system and not self.fixed_points and self.can_tip:
            run[len(truncate_at_collapse(run, self.model.envelope)) :] = np.nan
        return np.asarray(run.reshape(2, len(self.parameters), -1))

    def compute_tipping_probability(
        self, system: ObservedMap | None, noise: float, run_count: int = RAMP_RUN_COUNT
    ) -> Array:
        """Return the fraction of runs that have tipped by each step of the forward ramp."""
        has_tipped = self._detect_tipping(self._run(system, self.parameters, noise, run_count))
        return np.asarray(np.logical_or.accumulate(has_tipped, axis=1).mean(axis=0))

    def find_median_tipping_value(self, probabilities: Array) -> float | None:
        """Return the ε at which the tipping `probabilities` reach ½, if they do."""
        is_past_median = probabilities >= 0.5
        return float(self.parameters[is_past_median.argmax()]) if is_past_median[-1] else None

    def _run(self, system: ObservedMap | None, schedule: Array, noise: float, count: int) -> Array:
        scales, learned = self.model.channel_scales, self.model.map
        shape = (len(schedule) - 1, count, len(scales))
        perturbations = np.random.default_rng(0).normal(0, noise * scales, shape)
        start = learned.observe(self.initial_state) if system else self.initial_state
        states = start[:, None].repeat(count, axis=1)
        return run_ramp(system or learned, states, schedule[1:], perturbations)

    @np.errstate(all="ignore")
    def _detect_tipping(self, outputs: Array) -> Mask:
        if not self.fixed_points:
            return ~(self.model.envelope.compute_excess(outputs) < ESCAPE_THRESHOLD)
        deviations = (outputs - self._fixed_point_outputs) / self.model.channel_scales
        return ~(np.square(deviations).mean(axis=2) < _TIPPING_DISTANCE**2)

    @cached_property
    def _fixed_point_outputs(self) -> Array:
        """The model's fixed point at each step. Past a fold it keeps its value at the fold."""
        assert self.fixed_points
        values, start = self.fixed_points.parameters, self.fixed_points.start_index
        reversals = np.flatnonzero(np.diff(values) <= 0)
        segment = slice(
            reversals[reversals < start].max(initial=-1) + 1,
            reversals[reversals >= start].min(initial=len(values)) + 1,
        )
        states = np.array([point.state for point in self.fixed_points.points[segment]])
        outputs = self.model.map.observe(states)
        return np.transpose([np.interp(self.parameters, values[segment], y) for y in outputs.T])


def _choose_endpoints(
    crossing: Bifurcation, result: Result, training_centre: float
) -> tuple[float, float]:
    """Return an ε on the stable side of `crossing`, and one at least as far on the other side."""
    critical, (low, high) = crossing.parameter, result.bounds
    is_rising = (
        critical > training_centre if crossing.is_turning_point else crossing.crossing_speed > 0
    )
    other_critical_values = [
        transition.parameter
        for transition in result.transitions
        if not result.branches.are_coincident(transition.parameter, critical)
    ]
    below = max(
        [low, *((critical + other) / 2 for other in other_critical_values if other < critical)]
    )
    above = min(
        [high, *((critical + other) / 2 for other in other_critical_values if other > critical)]
    )
    stable, unstable = (below, above) if is_rising else (above, below)
    max_distance = abs(unstable - critical)
    return critical + float(np.clip(stable - critical, -max_distance, max_distance)), unstable
