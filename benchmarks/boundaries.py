"""Stability boundaries in two parameters, and bifurcation delay on a parameter ramp."""

from functools import partial
from itertools import product

import numpy as np

import parc_dash as parc
from benchmarks.tables import benchmark, format_duration, map_parallel, time_functions
from parc_dash.api import analyze_model
from parc_dash.datasets.ramps import Ramp
from testbed.two_parameter_systems import TWO_PARAMETER_SYSTEMS

_SETTINGS_BY_LABEL = {"the default": None, "`NextGeneration`": parc.NextGeneration()}
_DETUNING_BOUNDS = (3.2, 4.2), (4.8, 5.2)


def _score_boundary(boundary, compute_critical_value, second_values, first_values):
    """Return the maximum error, the coverage and the band width of the curve that spans the range.

    The error and the width are fractions of the extrapolation distance. All are NaN with no curve.
    """
    grid = np.linspace(second_values[0], second_values[-1], 9)
    expected = compute_critical_value(grid)
    distances = np.abs(expected[:, None] - first_values).min(axis=1)
    for curve in boundary:
        order = np.argsort(curve.points[:, 1])
        if np.allclose(curve.points[order[[0, -1]], 1], grid[[0, -1]]):
            predicted = np.interp(grid, *curve.points[order].T[::-1])
            inner, outer = (
                edge[:, 0] - compute_critical_value(edge[:, 1])
                for edge in (curve.inner, curve.outer)
            )
            error = np.max(np.abs(predicted - expected) / distances)
            width = np.median(np.abs(outer - inner)) / distances.mean()
            return error, np.mean(inner * outer <= 0), width
    return np.nan, np.nan, np.nan


def _summarize_scores(scores):
    errors, coverages, widths = np.transpose(scores)
    has_curve = np.isfinite(errors)
    if not has_curve.any():
        return f"0 of {len(errors)}", "", "", "", ""
    return (
        f"{has_curve.sum()} of {len(errors)}",
        f"{np.median(errors[has_curve]):.1%}",
        f"{errors[has_curve].max():.1%}",
        f"{coverages[has_curve].mean():.0%}",
        f"{np.median(widths[has_curve]):.1%}",
    )


def _score_detuning(kind, seed):
    preset = parc.preset("detuning")
    settings = parc.Hyperparameters() if kind == "default" else preset.settings_for(kind)
    model = parc.train(preset.recordings(), settings.replace(seed=seed))
    boundary = parc.find_boundary(model, *_DETUNING_BOUNDS)
    return _score_boundary(
        boundary, lambda q: (1 + q**2 / 4) / 2, _DETUNING_BOUNDS[1], preset.training_values
    )


def _score_noisy_system(name, settings_label, seed):
    case, rng = TWO_PARAMETER_SYSTEMS[name], np.random.default_rng(seed)
    points = list(product(case.first_values, case.second_values))
    runs = parc.simulate(case.build_system(), points, seed=seed, **case.simulation_options)
    noise = 0.02 * np.vstack([run.values for run in runs]).std(axis=0)
    recordings = [parc.Recording(run.point, rng.normal(run.values, noise), run.dt) for run in runs]
    model = parc.train(recordings, _SETTINGS_BY_LABEL[settings_label])
    boundary = parc.find_boundary(model, case.bounds, case.second_values[::2])
    return _score_boundary(
        boundary, case.compute_critical_value, case.second_values, case.first_values
    )


@benchmark("boundaries")
def score_boundaries():
    """Score the boundary across the whole trained range of the second parameter."""
    yield "System", "Model", "Whole curves", "Median error", "Worst", "Band covers", "Its width"
    for kind in ("echo-state", "default", "delay-line"):
        scores = map_parallel(_score_detuning, [(kind, seed) for seed in range(10)])
        label = "`Hyperparameters`" if kind == "default" else f"the preset's {kind}"
        yield "`detuning`, clean", label, *_summarize_scores(scores)
    for name, label in product(TWO_PARAMETER_SYSTEMS, _SETTINGS_BY_LABEL):
        scores = map_parallel(_score_noisy_system, [(name, label, seed) for seed in range(20, 30)])
        yield f"{name}, 2% noise", label, *_summarize_scores(scores)


@benchmark("boundary_speed")
def time_boundary():
    """Time the preset's boundary, including the training of its validation models."""
    preset = parc.preset("detuning")

    def train_model(kind):
        return parc.train(preset.recordings(), preset.settings_for(kind))

    def find_boundary(kind):
        return parc.find_boundary(train_model(kind), *_DETUNING_BOUNDS)

    yield "Reservoir", "Train", "`find_boundary`"
    for kind in ("echo-state", "next-generation", "delay-line"):
        calls = partial(train_model, kind), partial(find_boundary, kind)
        training_time, total_time = time_functions(*calls, repeats=3)
        cells = map(format_duration, (training_time, total_time - training_time))
        yield f"{kind}, {train_model(kind).size}", *cells


def _measure_delays(name, kind, speed, seed):
    """Return the median bifurcation delay in ε of the true system, and of the model."""
    preset = parc.preset(name)
    model = parc.train(preset.recordings(), preset.settings_for(kind).replace(seed=seed))
    ramp = Ramp.from_result(model, analyze_model(model, preset.bounds), speed)
    critical_value = preset.match_known_transition(ramp.transition).parameter
    medians = (
        ramp.find_median_tipping_value(ramp.compute_tipping_probability(system, 0.002, 32))
        for system in (preset.system, None)
    )
    return [abs(median - critical_value) if median else np.nan for median in medians]


@benchmark("ramp_delays")
def score_ramp_delays():
    """Ramp through a Hopf point, and find where half of the runs have left the fixed point."""
    yield "Preset", "Reservoir", "Speed", "True delay in ε", "The model's", "Worst error"
    for name, speeds in (("cycle", (0.05, 0.075, 0.1)), ("vanderpol", (0.05, 0.1, 0.2))):
        for kind, speed in product(("echo-state", "next-generation"), speeds):
            jobs = [(name, kind, speed, seed) for seed in range(2)]
            expected, learned = np.transpose(map_parallel(_measure_delays, jobs))
            cells = (f"{np.median(delays):.4f}" for delays in (expected, learned))
            yield f"`{name}`", kind, speed, *cells, f"{np.abs(learned / expected - 1).max():.1%}"
