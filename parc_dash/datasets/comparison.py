"""Running a true system and a trained model side by side from the same history."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from parc_dash.arrays import Array, Complex, Series, State
from parc_dash.dynamics.continuation import (
    FixedPoint,
    NoFixedPointError,
    find_fixed_point,
    sweep_fixed_point,
)
from parc_dash.dynamics.linear_algebra import compute_eigenvalues, compute_leading_eigenvalues
from parc_dash.dynamics.lyapunov import compute_lyapunov_exponents, make_tangent_step
from parc_dash.dynamics.regimes import Regime
from parc_dash.exceptions import ParcError
from parc_dash.inference.branches import Branches
from parc_dash.inference.diagram import classify_model_regime
from parc_dash.inference.signals import DataScales
from parc_dash.models.model import Model
from parc_dash.recording import Recording
from parc_dash.systems.system import System

MAX_FORECAST_HORIZON = 2000
_MAX_TRANSIENT_STEPS = 24_000
_STEADY_LENGTH_FACTOR = 2.5
"""How many times as long as the first run the settled motion is watched."""
_BLOCK_COUNT = 6
_MIN_VISIBLE_DIFFERENCE = 0.05
"""A difference that shows in a plot, as a share of the data's extent."""


@dataclass(frozen=True, eq=False)
class FreeRun:
    """One free run."""

    series: Series
    eigenvalues: Complex
    """The leading ones at the fixed point, if that is known."""
    fixed_point: Array | None = None
    """As it is observed."""
    transient_fraction: float = 0.5
    """The share of the run in which its start may still be felt."""
    fixed_point_state: State | None = None
    final_state: State | None = None
    """A model's own states at the fixed point and at the end."""

    @cached_property
    def attracting_point(self) -> Array | None:
        """The fixed point, if it is stable and the run keeps closing in on it."""
        if self.fixed_point is None or abs(self.eigenvalues[0]) >= 1:
            return None
        return self.fixed_point if self._is_converging(1) else None

    @property
    def has_converged(self) -> bool:
        """Whether it nears rest about as fast as the eigenvalues say, so nothing can stop it."""
        steps = len(self.series) / _BLOCK_COUNT
        return self.attracting_point is not None and self._is_converging(
            abs(self.eigenvalues[0]) ** (steps / 2)
        )

    @property
    def steady_series(self) -> Series:
        """What remains of the motion after the transient, or nothing if it comes to rest."""
        later = self.series[int(self.transient_fraction * len(self.series)) :]
        return (
            later
            if self.attracting_point is None
            else np.broadcast_to(self.attracting_point, later.shape)
        )

    def _is_converging(self, factor: float) -> bool:
        assert self.fixed_point is not None
        squares = np.square(self.series - self.fixed_point) @ np.ones(len(self.fixed_point))
        starts = np.arange(_BLOCK_COUNT) * len(squares) // _BLOCK_COUNT
        distances = np.sqrt(np.maximum.reduceat(squares, starts))[1:]
        there = distances[1:] < 1e-5 * (1 + np.abs(self.fixed_point).max())
        return bool(((distances[1:] < factor * distances[:-1]) | there).all())


@dataclass(frozen=True, eq=False)
class Comparison:
    """What the model and the system do after ε is switched to a new value."""

    predicted: FreeRun
    actual: FreeRun | None
    """None where nothing is known, or where the true system runs away."""
    fixed_point_error: str = ""
    """Why the model has no fixed point here."""

    @property
    def eigenvalues(self) -> Complex:
        """The leading ones at the model's fixed point."""
        return self.predicted.eigenvalues


def compare_runs(model: Model, system: System | None, parameter: float, steps: int) -> Comparison:
    """Carry on from the nearest training recording for `steps` steps."""
    history = model.get_recordings_at(parameter)[0]
    truths = [run_true_system(system, history, parameter, steps)] if system else None
    return compare_run_batch(model, np.array([parameter]), steps, truths)[0]


def compare_run_batch(
    model: Model, parameters: Array, steps: int, truths: list[FreeRun | None] | None
) -> list[Comparison]:
    """Run the model at many values of ε in one batch, and set each run beside its truth.

    Without `truths`, a recording made at the very ε serves as the actual series.
    """
    starts, actual = model.initialise_states(parameters), truths or [None] * len(parameters)
    for index, parameter in enumerate([] if truths else parameters.tolist()):
        if model.is_training_value(parameter):
            recording = model.get_recordings_at(parameter)[0]
            lead = max(1, min(200, len(recording) // 4))
            actual[index] = FreeRun(recording.values[lead : lead + steps], np.empty(0, complex))
            starts[:, index] = model.compute_states_after([recording.values[:lead]], [parameter])[
                :, 0
            ]
    try:
        points = sweep_fixed_point(model.map, *model.central_fixed_point, parameters)
    except NoFixedPointError as error:
        points = [error] * len(parameters)
    outputs, ends = model.map.run(starts, parameters, steps)
    results = []
    for series, end, point, truth in zip(outputs, ends.T, points, actual, strict=True):
        run = FreeRun(series, np.empty(0, complex), final_state=end)
        if isinstance(point, FixedPoint):
            seen = model.map.observe(point.state)
            run = replace(
                run, eigenvalues=point.eigenvalues, fixed_point=seen, fixed_point_state=point.state
            )
        results.append(Comparison(run, truth, "" if isinstance(point, FixedPoint) else str(point)))
    return results


def run_true_system(
    system: System, history: Recording, parameter: float, steps: int
) -> FreeRun | None:
    """Carry on from `history` by the equations. Return None if the system runs away."""
    try:
        series = system.compute_trajectory(history.values[-1], parameter, steps, 3e-8)
    except ParcError:
        return None
    with suppress(NoFixedPointError), np.errstate(all="ignore"):
        rest = find_fixed_point(system, series[-steps // _BLOCK_COUNT :].mean(axis=0), parameter)
        return FreeRun(
            series, compute_leading_eigenvalues(system.compute_jacobian(rest, parameter)), rest
        )
    return FreeRun(series, np.empty(0, complex))


def compute_true_steady_state(
    system: System, now: FreeRun, parameter: float, frame: DataScales
) -> FreeRun | None:
    """Run the true system on from `now` until its transient has gone."""
    if now.has_converged:
        return now
    wait, steps = (
        _estimate_transient_steps(now, frame),
        int(_STEADY_LENGTH_FACTOR * frame.run_steps),
    )
    later = run_true_system(
        system, Recording(parameter, now.series, frame.dt), parameter, wait + steps
    )
    return later and replace(later, series=later.series[wait:].copy(), transient_fraction=0)


@dataclass(frozen=True, eq=False)
class SteadyState:
    """The model at one ε, once transients have gone."""

    run: FreeRun
    regime: Regime
    eigenvalues: Complex
    """All of them; none if there is no fixed point."""

    def is_distinct_from(self, first: FreeRun, frame: DataScales) -> bool:
        """Tell whether the end of a first run does not yet look like this."""
        if self.regime.name in ("chaos", "torus"):
            return False
        end = first.series[-len(first.series) // _BLOCK_COUNT :]
        if self.regime.name == "collapse":
            return bool(frame.envelope.compute_excess(first.series).max() < _MIN_VISIBLE_DIFFERENCE)
        gaps = (
            np.abs(edge(end, axis=0) - edge(self.run.steady_series, axis=0))
            for edge in (np.min, np.max)
        )
        return any(
            (each > _MIN_VISIBLE_DIFFERENCE * (frame.envelope.high - frame.envelope.low)).any()
            for each in gaps
        )


def compute_steady_state(
    model: Model, branches: Branches, parameter: float, now: FreeRun, frame: DataScales
) -> SteadyState:
    """Name the regime that the run `now` leads to, and watch its lasting motion.

    A cycle is solved for, so the run starts on it. Other motion has to be waited for.
    """
    everything, rest = now.eigenvalues, now.fixed_point_state
    if rest is not None:
        everything = compute_eigenvalues(model.map.compute_jacobian(rest, parameter))
    if rest is None or not now.has_converged:
        regime = classify_model_regime(model, branches, parameter, start=now.final_state)
        start, wait = (
            (regime.state, 0)
            if regime.cycle
            else (now.final_state, _estimate_transient_steps(now, frame))
        )
        assert start is not None
        steps = wait + int(_STEADY_LENGTH_FACTOR * frame.run_steps)
        series = model.map.run(start[:, None], np.array([parameter]), steps)[0][0, wait:].copy()
        now = replace(now, series=series, transient_fraction=0)
        if regime.cycle:
            now = replace(now, fixed_point=None)
        if rest is None or now.attracting_point is None:
            return SteadyState(now, regime, everything)
    exponents = np.log(np.abs(everything[:3]) + np.finfo(float).tiny)
    return SteadyState(now, Regime("fixed point", exponents, rest), everything)


def _estimate_transient_steps(run: FreeRun, frame: DataScales) -> int:
    """Return the steps after a run in which its slowest eigenvalue is still felt."""
    slowest = np.abs(np.abs(run.eigenvalues) - 1).min(initial=1)
    return int(min(max(2.5 / max(slowest, 1e-9), 100 * frame.period), _MAX_TRANSIENT_STEPS))


def measure_forecast_horizon(model: Model, system: System, parameter: float) -> float:
    """Return the median number of steps until the error reaches 0.4 of the data's spread.

    The eight forecasts start from a stretch of the true orbit that training has not seen.
    """
    lead, starts, steps = 100, 8, MAX_FORECAST_HORIZON
    start = model.get_recordings_at(parameter)[0].values[-1]
    truth = system.compute_trajectory(start, parameter, starts * lead * 3 + steps, 1e-10)
    cuts = lead * (3 * np.arange(starts) + 2)
    states = model.compute_states_after(
        [truth[cut - lead : cut] for cut in cuts], [parameter] * starts
    )
    predicted = model.map.run(states, np.full(starts, parameter), steps)[0]
    actual = np.array([truth[cut : cut + steps] for cut in cuts])
    errors = np.sqrt(np.square((predicted - actual) / model.channel_scales).mean(axis=2))
    return float(np.median(np.logical_and.accumulate(errors < 0.4, axis=1).sum(axis=1)))


def compare_lyapunov_exponents(
    model: Model, system: System, parameter: float, steps: int = 2000
) -> tuple[Array, Array]:
    """Return the learned and the true Lyapunov exponents per unit time, each from 24 orbits.

    Orbits that collapse are left out. With none left, the exponents are NaN.
    """
    states = model.sample_states(parameter, 24)
    envelope = model.compute_envelope(parameter)
    count = min(3, len(system.variables))
    results = []
    for each, starts in ((model.map, states), (system, model.map.observe(states.T).T)):
        measured = compute_lyapunov_exponents(
            make_tangent_step(each, parameter), starts, count=count, steps=steps, warmup=steps // 8
        )
        kept = envelope.compute_excess(each.observe(measured.final_states.T)) < 0.25
        mean = measured.values[:, kept].mean(axis=1) if kept.any() else np.full(count, np.nan)
        results.append(mean / model.dt)
    return results[0], results[1]
