"""Planning the recordings of a system that nobody has tuned for. Only training values are run."""
# MERGED DOCSTRING: An experiment for any system, designed from runs among its training values alone.

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple, cast

import numpy as np

from parc_dash.arrays import Array, Indices, Mask, State
from parc_dash.datasets.presets import Preset
from parc_dash.datasets.simulation import simulate_cached
from parc_dash.dynamics.envelope import Envelope
from parc_dash.exceptions import ParcError
from parc_dash.forecasting.backtesting import CrossValidator
from parc_dash.inference.branches import has_separating_orbits
from parc_dash.inference.validation import validate_model
from parc_dash.models.echo_state.reservoir import Hyperparameters
from parc_dash.models.training import train
from parc_dash.recording import Recording
from parc_dash.systems.building import bind_second_parameter, run_pilot
from parc_dash.systems.parser import ParsedEquations
from parc_dash.systems.system import System
from parc_dash.threads import limit_blas_threads

_TOTAL_SAMPLES, _TOTAL_CHAOS_SAMPLES = 4500, 12_000
"""In all. Short runs keep them from crowding onto the attractor."""
_RECOVERY_STEPS = 40
"""Samples in which the return to rest is watched."""
_MAX_NONLINEARITY = 0.25
"""The share of a kick by which the recovery may differ from a linear one."""
_KICK_GRID = 2.0 ** np.arange(-14, 7, 0.5)
"""The kicks that are tried, as shares of a variable's size."""
_SMALL_KICK, _LARGE_KICK, _MIN_AMPLITUDE_RATIO = 0.25, 1.0, 0.85
"""The kick of an oscillation, in spreads. One that shrinks this much across the training values
may come to rest, so its kicks must reach the middle."""
_KICK_REDUCTION, _MAX_KICK_ATTEMPTS = 0.6, 10
_MAX_FINAL_EXCESS = 0.6
"""A run that ends further from the attractor than this share of the data's extent has left it."""


class RecordingPlan(NamedTuple):
    """The arguments of `simulate`."""

    steps: int
    runs: int
    kick: tuple[float, ...]


@np.errstate(all="ignore")
def plan_recordings(system: System, values: tuple[float, ...]) -> RecordingPlan:
    """Choose kicks that reach well into the nonlinear range, and from which every run returns."""
    training = system.definition.train
    read = ParsedEquations(system.variables, system.is_flow, system.rule)
    pilots = [run_pilot(system.definition, read, each) for each in training]
    swings = [np.linalg.norm(each.states.std(axis=0) / system.variable_scales) for each in pilots]
    share = _LARGE_KICK if min(swings) < _MIN_AMPLITUDE_RATIO * max(swings) else _SMALL_KICK
    kicks = [
        _choose_fixed_point_kick(system, pilot.states[0], at)
        if pilot.is_fixed_point
        else share * pilot.states.std(0)
        for pilot, at in zip(pilots, training, strict=True)
    ]
    kick = np.median(kicks, axis=0)
    kick = np.where(kick > 1e-6 * system.variable_scales, kick, 0.1 * system.variable_scales)
    samples, steps = _TOTAL_SAMPLES, 40 if system.is_flow else 6
    if any(
        not p.is_fixed_point
        and has_separating_orbits(system, p.states[:: len(p.states) // 4].T, at, 300)
        for p, at in zip(pilots, training, strict=True)
    ):
        samples, steps, kick = _TOTAL_CHAOS_SAMPLES, 500 if system.is_flow else 12, 0.1 * kick
    elif system.is_flow and all(each.is_fixed_point for each in pilots):
        steps = 20
    homes = np.vstack([each.states for each in pilots])
    for _ in range(_MAX_KICK_ATTEMPTS):
        plan = RecordingPlan(
            steps,
            max(2, samples // (steps * len(values))),
            tuple(float(f"{each:.2g}") for each in kick),
        )
        with suppress(ParcError):
            recordings = simulate_cached(system, values, *plan)
            if _are_all_in_basin(system, recordings, homes):
                return plan
        kick = _KICK_REDUCTION * kick
    raise ParcError(
        f"{system.title} does not recover from even a small kick. Choose training values further "
        "from the transition."
    )


def _choose_fixed_point_kick(system: System, rest: State, parameter: float) -> Array:
    """Return the kick of each variable at which the recovery stops being linear."""
    count, own = len(rest), np.arange(len(rest))
    kicks = system.variable_scales[:, None, None] * np.outer([1, -1], _KICK_GRID)
    starts = (rest + kicks[..., None] * np.eye(count)[:, None, None]).reshape(-1, count).T
    runs = system.run(starts, np.full(starts.shape[1], parameter), _RECOVERY_STEPS)[0] - rest
    runs = runs.reshape(*kicks.shape, _RECOVERY_STEPS, count)
    linear = runs[:, :1, :1] * (kicks / kicks[:, :1, :1])[..., None, None]
    bends = np.abs(runs - linear).max(axis=(1, 3))  # (kicked variable, rung, bent variable)

    def rungs(straight: Mask) -> Indices:
        counts: Indices = np.logical_and.accumulate(straight, axis=1).sum(axis=1)
        return np.where(counts > 0, counts - 1, 0)

    # A variable's scale is where it bends its own recovery. No kick may bend another by more.
    scales = kicks[own, 0, rungs(bends[own, :, own] < _MAX_NONLINEARITY * kicks[:, 0])]
    chosen = rungs((bends < _MAX_NONLINEARITY * scales).all(axis=2))
    # One that bends nothing goes as far as the others take it.
    bending = chosen < len(_KICK_GRID) - 1
    reach = np.abs(runs[own, 0, chosen][bending]).max(axis=(0, 1), initial=0)
    kick: Array = kicks[own, 0, chosen]
    kick[~bending] = reach[~bending]
    return kick


def _are_all_in_basin(system: System, recordings: Sequence[Recording], homes: Array) -> bool:
    """Tell whether the runs, if carried on, all stay near where they belong."""
    ends = np.array([each.values[-1] for each in recordings]).T
    parameters = np.array([each.parameter for each in recordings])
    later = system.run(ends, parameters, 150)[1].T
    first = np.array([each.values[0] for each in recordings])
    return bool(
        (Envelope.from_series(first, homes).compute_excess(later) < _MAX_FINAL_EXCESS).all()
    )


_BASE_SETTINGS = Hyperparameters(spectral_radius=1e-4, noise=0, washout=1)
"""Every variable is seen, so memory adds nothing but a second way to guess ε."""
_INPUT_AMPLITUDES, _PARAMETER_AMPLITUDES = (0.06, 0.15, 0.35, 0.85, 2), (0.012, 0.04, 0.08)
"""How far a neuron is moved by the variables, and by ε across the training values."""
_MIN_TRAINING_VALUES = 5
"""With fewer, nothing shows how the system bends with ε, so values midway are recorded too."""
_RIDGES = np.array([1.5e-14, 3e-13, 1e-11])


@limit_blas_threads()
def design_experiment(system: System) -> Preset:
    """Choose the recordings and the network. The true transitions are left open."""
    if seconds := system.definition.second_train:
        row = design_experiment(bind_second_parameter(system, seconds[len(seconds) // 2]))
        return replace(row, system=system, runs=max(2, row.runs // 2))
    training, (low, high) = system.definition.train, system.definition.range
    if len(training) < _MIN_TRAINING_VALUES:
        middles = (float(f"{(a + b) / 2:.14g}") for a, b in pairwise(training))
        training = tuple(sorted({*training, *middles}))
    bounds = min(low, training[0]), max(high, training[-1])
    below, above = training[0] - low, high - training[-1]
    edge = training[0] if below > above else training[-1]
    plan = plan_recordings(system, training)
    preset = _tune_settings(
        Preset("", system.title, system, (), training, bounds, edge, _BASE_SETTINGS, *plan)
    )
    if _is_learnable(preset):
        return preset
    # Kicks that all but leave the basin let the least error of a model carry it out.
    gentler = _tune_settings(replace(preset, kick=tuple(each / 2 for each in plan.kick)))
    return gentler if _is_learnable(gentler) else preset


def _tune_settings(preset: Preset) -> Preset:
    system, training = preset.system, preset.training_values
    validation = replace(
        CrossValidator.from_recordings(
            preset.recordings(), preset.simulate_validation_runs(training)
        ),
        is_steady_state=False,
    )
    trials = []
    for swing, push in product(_INPUT_AMPLITUDES, _PARAMETER_AMPLITUDES):
        scale = float(f"{swing / np.sqrt(len(system.variables)):.2g}")
        settings = _BASE_SETTINGS.replace(
            input_scale=scale, parameter_gain=float(f"{push / scale:.2g}")
        )
        trials.append(validation.tune_ridge(settings, _RIDGES))
    best = min(trials, key=lambda each: each.score).settings
    return replace(preset, settings=cast(Hyperparameters, best))


def _is_learnable(preset: Preset) -> bool:
    try:
        return validate_model(train(preset.recordings(), preset.settings)).is_learned
    except ParcError:
        return False
