"""Forecasts on held-out systems, on data with no transition, and on measured data."""

import os
import re
import time
from collections import Counter, defaultdict
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy

import parc_dash as parc
from benchmarks.baselines import extrapolate_indicators, predict_with_sindy
from benchmarks.tables import benchmark, format_duration, map_parallel
from testbed.classic_systems import CLASSIC_SYSTEMS
from testbed.literature_experiments import HELD_OUT_EXPERIMENTS
from testbed.measured_data import DATA_DIRECTORY, load_wind_tunnel
from testbed.null_data import NULL_BOUNDS, make_null_recordings

NOISE_LEVELS, SEEDS = (0, 0.02, 0.05, 0.1), range(int(os.environ.get("SEED_COUNT", 3)))
RECORDING_CLASSES = (
    "Hopf, fold, flip: kicked or settled",
    "Hopf, fold, flip: noise-driven",
    "Period doubling, forced or not: kicked",
    "Transcritical, pitchfork: kicked",
    "Transcritical, pitchfork: noise-driven",
)
_SUMMARY_HEADER = (
    "Data sets", "Answered", "Wrong kind", "Median error", "Median width", "Cover",
    "Interval score",
)  # fmt: skip


class ForecastScore(NamedTuple):
    """In fractions of the extrapolation distance. A missing or wrong kind has infinite error."""

    error: float = np.inf
    width: float = np.inf
    covers: bool = False
    interval_score: float = np.inf
    """The width plus 20 times the distance of ε_c from the interval (Gneiting and Raftery)."""


class DatasetKey(NamedTuple):
    """The index of a held-out experiment, and the arguments of its `simulate_recordings`."""

    experiment_index: int
    protocol: str
    noise: float
    seed: int

    @property
    def experiment(self):
        """The `LiteratureExperiment`."""
        return HELD_OUT_EXPERIMENTS[self.experiment_index]

    @property
    def row_labels(self):
        """The table rows in which the data set counts: its recording class, and the total."""
        kind = self.experiment.kind
        if kind == "period-doubling":
            return RECORDING_CLASSES[2], "**All**"
        index = 3 * (kind in ("transcritical", "pitchfork")) + (self.protocol == "noise-driven")
        return RECORDING_CLASSES[index], "**All**"


def _score_forecast(result, kind, critical_value, distance):
    if not result.transitions:
        return ForecastScore()
    transition = result.transitions[0]
    low, high = (np.array(transition.interval) - critical_value) / distance
    error = abs(transition.parameter - critical_value) / distance
    return ForecastScore(
        error if transition.kind == kind else np.inf,
        high - low,
        low <= 0 <= high,
        high - low + 20 * max(0, low, -high),
    )


def _format_median(fractions):
    median = np.median(fractions)
    return f"{median:.1%}" if np.isfinite(median) else "none"


def _summarize_scores(scores):
    errors, widths, covers, interval_scores = np.transpose(scores)
    is_answered = np.isfinite(widths)
    return (
        len(scores),
        f"{is_answered.mean():.0%}",
        int((is_answered & np.isinf(errors)).sum()),
        _format_median(errors),
        _format_median(widths),
        f"{covers[is_answered].mean():.0%}",
        _format_median(interval_scores),
    )


@cache
def _evaluate_held_out(function):
    """Merge the dictionaries that `function(index)` returns for the held-out experiments."""
    results = map_parallel(function, [(index,) for index in range(len(HELD_OUT_EXPERIMENTS))])
    return {key: value for result in results for key, value in result.items()}


def _score_experiment(index):
    experiment, scores = HELD_OUT_EXPERIMENTS[index], {}
    for protocol, noise, seed in product(experiment.protocols, NOISE_LEVELS, SEEDS):
        recordings = experiment.simulate_recordings(protocol, noise, seed)
        result = parc.forecast(recordings, experiment.get_bounds(protocol))
        scores[DatasetKey(index, protocol, noise, seed)] = _score_forecast(
            result, experiment.kind, experiment.critical_value, experiment.get_distance(protocol)
        )
    return scores


@benchmark("held_out")
def score_held_out():
    """Forecast every held-out system with each protocol and noise level, and three seeds."""
    yield "Recordings", "Noise", *_SUMMARY_HEADER
    scores = _evaluate_held_out(_score_experiment)
    for label, noise in product((*RECORDING_CLASSES, "**All**"), NOISE_LEVELS):
        keys = [key for key in scores if key.noise == noise and label in key.row_labels]
        yield label, f"{noise:.0%}", *_summarize_scores([scores[key] for key in keys])


def _measure_baseline_errors(index):
    """Return each baseline's error by variant, for the seeds that observe all variables."""
    experiment, errors = HELD_OUT_EXPERIMENTS[index], {}
    if experiment.group == "forced":
        return errors
    kind, critical_value = experiment.kind, experiment.critical_value
    for protocol, seed in product(experiment.protocols, SEEDS[:2]):
        recordings = experiment.simulate_recordings(protocol, 0.05, seed)
        is_smooth = experiment.spec.is_flow and protocol != "noise-driven"
        errors[DatasetKey(index, protocol, 0.05, seed)] = [
            {
                variant: min((abs(value - critical_value) for value in values), default=np.inf)
                / experiment.get_distance(protocol)
                for variant, values in estimates.items()
            }
            for estimates in (
                extrapolate_indicators(recordings, kind, protocol),
                predict_with_sindy(recordings, kind, experiment.get_bounds(protocol), is_smooth),
            )
        ]
    return errors


@benchmark("held_out_rivals")
def compare_baselines():
    """Compare with each baseline's best variant, selected post hoc for each kind and protocol."""
    errors, groups = _evaluate_held_out(_measure_baseline_errors), defaultdict(list)
    for key in errors:
        groups[key.experiment.kind, key.protocol, key.experiment.spec.is_flow].append(key)
    best_errors = [{}, {}]
    for keys, baseline in product(groups.values(), (0, 1)):
        variants = errors[keys[0]][baseline]
        columns = [[errors[key][baseline][variant] for key in keys] for variant in variants]
        best_errors[baseline].update(zip(keys, min(columns, key=np.median), strict=True))
    yield "Recordings", "Data sets", "parc-dash", "Classical", "PySINDy"
    parc_errors = {key: score.error for key, score in _evaluate_held_out(_score_experiment).items()}
    for label in (*RECORDING_CLASSES, "**All**"):
        keys = [key for key in errors if label in key.row_labels]
        columns = [[method[key] for key in keys] for method in (parc_errors, *best_errors)]
        yield label, len(keys), *map(_format_median, columns)


def _score_classic_system(index, noise):
    system = CLASSIC_SYSTEMS[index]
    critical_value = system.compute_critical_value()
    result = parc.forecast(system.simulate_recordings(noise, seed=index), system.bounds)
    distance = min(abs(parameter - critical_value) for parameter in system.parameters)
    return _score_forecast(result, system.kind, critical_value, distance)


@benchmark("classics")
def score_classic_systems():
    """Forecast each classic system once at each noise level."""
    yield "Noise", *_SUMMARY_HEADER
    for noise in (0, 0.02, 0.05):
        jobs = [(index, noise) for index in range(len(CLASSIC_SYSTEMS))]
        yield f"{noise:.0%}", *_summarize_scores(map_parallel(_score_classic_system, jobs))


def _classify_null_recordings(index):
    name, recordings = make_null_recordings(index)
    return name, parc.forecast(recordings, NULL_BOUNDS).status


@benchmark("no_transition")
def count_null_statuses():
    """Count the statuses on data sets that have no transition."""
    results = map_parallel(_classify_null_recordings, [(index,) for index in range(2000, 2200)])
    counts, totals = Counter(results), Counter(status for _, status in results)
    statuses = ("none", "unreliable", "transition")
    yield "Data", *(f"`{status}`" for status in statuses)
    for name in dict(results):
        yield name, *(counts[name, status] for status in statuses)
    yield "**All**", *(totals[status] for status in statuses)


@benchmark("flutter")
def forecast_flutter():
    """Forecast from the wind-tunnel recordings, if `DATA_DIRECTORY` exists."""
    if not DATA_DIRECTORY.exists():
        return
    yield "Recordings", "What is true", "Status", "Answer or best guess", "90% interval"
    ring_downs, onset = load_wind_tunnel("ring-downs"), "A jump from 23.7 to 24.1"
    rig_recordings = parc.read(DATA_DIRECTORY / "flutter-rig" / "flutter.csv")
    for label, expected, recordings, bounds in (
        ("Ring-downs, 15.0 to 23.7", onset, ring_downs, (15, 30)),
        ("Ring-downs, 15.0 to 21.5", onset, ring_downs[:4], (15, 30)),
        ("Settled, 17.1 to 20.6", "A fold below 14.2", load_wind_tunnel("cycles"), (10, 21)),
        ("Settled, 14.9 to 17.3", "A fold near 14.7", rig_recordings, (13, 18)),
    ):
        result, cells = parc.forecast(recordings, bounds), ("none", "")
        if transition := next(iter((*result.transitions, *result.guesses)), None):
            low, high = transition.interval
            cells = f"{transition.kind}, {transition.parameter:.1f}", f"{low:.1f} to {high:.1f}"
        yield label, expected, f"`{result.status}`", *cells


def _make_oscillator_problem(parameters, row_count, is_noise_driven=False):
    """Return two-channel recordings of an oscillator with zero damping at ε = 1, and bounds."""
    rng, recordings = np.random.default_rng(0), []
    for eps in parameters:
        forcing = [1, 1j] @ rng.normal(size=(2, row_count // len(parameters)))
        forcing[1:] *= is_noise_driven
        response = scipy.signal.lfilter([1], [1, -np.exp(0.05 * (eps - 1) + 0.25j)], forcing)
        samples = np.column_stack([response.real, response.imag])
        recordings.append(parc.Recording(eps, samples + rng.normal(0, 0.05, samples.shape)))
    return recordings, (0, 1.4)


def _profile_forecast(recordings, bounds):
    start_time = time.perf_counter()
    status = parc.forecast(recordings, bounds).status
    seconds = time.perf_counter() - start_time
    peak_kilobytes = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return f"`{status}`", format_duration(seconds), f"{peak_kilobytes // 1024} MB"


@benchmark("forecast_speed")
def time_forecasts():
    """Time forecasts, with both cores."""
    parameters = np.linspace(0.2, 0.8, 4)
    doubling = next(
        experiment for experiment in HELD_OUT_EXPERIMENTS if experiment.kind == "period-doubling"
    )
    problems = {
        "10,000 samples of ring-downs": _make_oscillator_problem(parameters.repeat(12), 10_000),
        "10,000 of a settled oscillation": (
            parc.simulate("stuart-landau", [3.65, 3.7, 3.75, 3.8], 2500),
            (3.4, 3.9),
        ),
        "9,600 of a kicked cycle, one variable": (
            doubling.simulate_recordings("kicked", 0.05, 2),
            doubling.get_bounds("kicked"),
        ),
        "60,000 at 30 values of ε": _make_oscillator_problem(
            np.linspace(0.2, 0.8, 30).repeat(100), 60_000
        ),
        "60,000 at 3,000 values of ε": _make_oscillator_problem(
            np.linspace(0.2, 0.8, 3000), 60_000
        ),
        "1,000,000, noise-driven": _make_oscillator_problem(parameters, 1_000_000, True),
    }
    yield "Recordings", "Status", "Time", "Peak memory"
    for label, problem in problems.items():
        yield label, *map_parallel(_profile_forecast, [problem])[0]  # in a new process
