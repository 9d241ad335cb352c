"""The inference pipeline on random experiments: gross errors, coverage, and each check's effect.

The seeds are new in every run. Set FIRST_SEED to repeat one, and DRAW_COUNT for a shorter one.
"""

import os
import secrets
import warnings
from collections import Counter
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

import parc_dash as parc
from benchmarks.tables import benchmark, map_parallel
from parc_dash.datasets.random_experiments import (
    EXPERIMENT_CLASSES,
    FAULTS,
    RandomExperiment,
    draw_experiment,
)
from parc_dash.inference.checks import CANDIDATE_CHECKS, CLEARANCE_CHECKS, decide_result
from testbed.null_data import NULL_BOUNDS, make_null_recordings

FIRST_SEED = int(os.environ.get("FIRST_SEED", secrets.randbelow(10**9)))
DRAW_COUNT = int(os.environ.get("DRAW_COUNT", 600))
CHECKS = (*CANDIDATE_CHECKS, *CLEARANCE_CHECKS)


class Score(NamedTuple):
    """One result. The error and the width are fractions of the distance to the transition."""

    is_answer: bool
    gross_error: str | None
    covers: bool | None = None
    error: float = np.nan
    width: float = np.nan


class Trial(NamedTuple):
    """An experiment without its recordings, and the scores of one interface."""

    experiment: RandomExperiment
    score: Score
    without_check: dict[str, Score]


def score_result(experiment, result):
    """Compare a `Result` with the ground truth of `experiment`."""
    gross_error = experiment.find_gross_error(result.status, result.transitions)
    if not (result.transitions and experiment.kind):
        return Score(result.status != "unreliable", gross_error)
    transition, critical_value = result.transitions[0], experiment.critical_value
    (low, high), distance = transition.interval, experiment.distance
    error = abs(transition.parameter - critical_value) / distance
    return Score(True, gross_error, low <= critical_value <= high, error, (high - low) / distance)


def decide_without(excluded_check, evidence):
    """Decide again, with every check but `excluded_check`."""
    remaining = (
        [check for check in checks if check is not excluded_check]
        for checks in (CANDIDATE_CHECKS, CLEARANCE_CHECKS)
    )
    return decide_result(evidence, *remaining)


def run_experiment(seed):
    """Return the trials of `forecast`, and of `find_transitions` on the default reservoir."""
    experiment = draw_experiment(seed)
    recordings, bounds, error = experiment.recordings, experiment.bounds, experiment.parameter_error
    with warnings.catch_warnings(action="ignore"):
        results = (
            parc.forecast(recordings, bounds, parameter_error=error),
            parc.find_transitions(parc.train(recordings), bounds, parameter_error=error).result,
        )
    return [
        Trial(
            replace(experiment, recordings=[]),
            score_result(experiment, result),
            {
                check.__name__: score_result(experiment, decide_without(check, result.evidence))
                for check in CHECKS
            },
        )
        for result in results
    ]


@cache
def run_experiments():
    """Return the trials by interface."""
    seeds = [(seed,) for seed in range(FIRST_SEED, FIRST_SEED + DRAW_COUNT)]
    trials = zip(*map_parallel(run_experiment, seeds), strict=True)
    return dict(zip(("forecast", "find_transitions"), trials, strict=True))


def summarize_scores(scores):
    """Return the cells for the answers, the gross errors and the coverage."""
    covers = [score.covers for score in scores if score.covers is not None]
    return (
        f"{np.mean([score.is_answer for score in scores]):.0%}",
        sum(bool(score.gross_error) for score in scores),
        f"{sum(covers)} of {len(covers)}" if covers else "",
    )


@benchmark("calibration")
def summarize_by_class():
    """Summarise both interfaces by the kind of transition and by the measurement fault."""
    columns = ("Answered", "Gross errors", "Cover")
    yield (
        "Class",
        "Draws",
        *(
            f"{name}: {column.lower()}"
            for name in ("`forecast`", "`find_transitions`")
            for column in columns
        ),
    )
    for name in (*EXPERIMENT_CLASSES, *FAULTS, "no fault", "**All**"):
        groups = [
            [
                score
                for experiment, score, _ in trials
                if name in (experiment.name, *(experiment.faults or ["no fault"]), "**All**")
            ]
            for trials in run_experiments().values()
        ]
        yield name, len(groups[0]), *(cell for group in groups for cell in summarize_scores(group))


@benchmark("calibration_totals")
def summarize_by_interface():
    """Give the totals of each interface, with its gross errors by type."""
    yield "Interface", "Seeds", "Gross errors", "By type", "Cover", "Median error", "Median width"
    for name, trials in run_experiments().items():
        scores = [trial.score for trial in trials]
        gross_errors = Counter(score.gross_error for score in scores if score.gross_error)
        located = [score for score in scores if score.covers is not None]
        _, _, covers, relative_errors, widths = zip(*located, strict=True)
        yield (
            f"`{name}`",
            f"{FIRST_SEED} to {FIRST_SEED + DRAW_COUNT - 1}",
            f"{gross_errors.total() / len(scores):.1%}",
            ", ".join(f"{kind} {count}" for kind, count in gross_errors.most_common()),
            f"{np.mean(covers):.0%}",
            *(f"{np.median(values):.0%}" for values in (relative_errors, widths)),
        )


def list_false_positives(index):
    """Return, for each check, whether a null data set gets a wrong status without it."""
    name, recordings = make_null_recordings(index)
    evidence = parc.forecast(recordings, NULL_BOUNDS).evidence
    allowed = ("unreliable",) if name == "white noise" else ("unreliable", "none")
    return [decide_without(check, evidence).status not in allowed for check in (None, *CHECKS)]


@benchmark("ablation")
def ablate_checks():
    """Remove each check in turn, and count over both interfaces."""
    trials = [trial for group in run_experiments().values() for trial in group]
    jobs = [(index,) for index in range(2000, 2060)]
    false_positives = np.sum(map_parallel(list_false_positives, jobs), axis=0)
    yield "Without", "Answered", "Gross errors", "Cover", "Unfounded, of 60 that cannot tip"
    yield "nothing", *summarize_scores([trial.score for trial in trials]), false_positives[0]
    for check, count in zip(CHECKS, false_positives[1:], strict=True):
        scores = [trial.without_check[check.__name__] for trial in trials]
        yield f"`{check.__name__}`", *summarize_scores(scores), count
