"""The modal model on random multi-mode rigs: its forecasts, and its decay rates against pyOMA2.

FIRST_SEED and DRAW_COUNT are as for `calibration`. PYOMA_PYTHON is the path of a Python that has
pyOMA-2 installed. Without it that comparison is skipped.
"""

import itertools
import json
import os
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import parc_dash as parc
from benchmarks.calibration import DRAW_COUNT, FIRST_SEED, score_result, summarize_scores
from benchmarks.tables import benchmark, format_duration, map_parallel
from parc_dash.datasets.random_rigs import RIG_CLASSES, RIG_FAULTS, draw_rig
from parc_dash.inference.signals import group_recordings
from parc_dash.models.modal.tracking import fit_modal_model

PEER_RIG_COUNT, PEER_BLOCK_ROWS = 12, (20, 60)
_FREQUENCY_TOLERANCE = 0.05


def forecast_rig(seed):
    """Return the experiment without its recordings, the score of its forecast, and the time."""
    experiment, start_time = draw_rig(seed).experiment, time.perf_counter()
    result = parc.forecast(experiment.recordings, experiment.bounds)
    seconds = time.perf_counter() - start_time
    return replace(experiment, recordings=[]), score_result(experiment, result), seconds


@benchmark("rigs")
def summarize_rigs():
    """Summarise by the mechanism, the excitation and the fault. Each forecast has one core."""
    trials = map_parallel(forecast_rig, [(FIRST_SEED + index,) for index in range(DRAW_COUNT // 2)])
    yield "Class", "Rigs", "Answered", "Gross errors", "Cover", "Median time", "Longest time"
    for name in (*RIG_CLASSES, "transient", "ambient", *RIG_FAULTS, "**With a transition**"):
        group = [
            (score, seconds)
            for rig, score, seconds in trials
            if name == rig.name
            or (rig.kind and name in (rig.style, *rig.faults, "**With a transition**"))
        ]
        scores, times = zip(*group, strict=True)
        durations = map(format_duration, (np.median(times), max(times)))
        yield name, len(group), *summarize_scores(scores), *durations


def _measure_rate_error(true_pole, estimates):
    """Return the relative error of the median decay rate of the `estimates` at that frequency.

    Each column of `estimates` is one model order, and gives the pole that is nearest to the truth.
    """
    distances = np.nan_to_num(np.abs(estimates - true_pole), nan=np.inf)
    nearest = np.take_along_axis(estimates, distances.argmin(axis=0)[None], 0)[0]
    matches = nearest[np.abs(nearest.imag / true_pole.imag - 1) < _FREQUENCY_TOLERANCE]
    return abs(np.median(matches.real) / true_pole.real - 1) if len(matches) else np.inf


def _identify_with_parc(rig):
    """Return the seconds taken, and the error of each true mode's decay rate at each value."""
    recordings, start_time = rig.experiment.recordings, time.perf_counter()
    modes = fit_modal_model(*group_recordings(recordings)).modes
    poles = [2j * np.pi * mode.frequencies - mode.decay_rates for mode in modes]
    seconds, errors = time.perf_counter() - start_time, []
    for recording, true_poles in zip(recordings, rig.poles, strict=True):
        pairs = zip(modes, poles, strict=True)
        estimates = [
            [np.nan],
            *(row[mode.parameters == recording.parameter] for mode, row in pairs),
        ]
        errors += [_measure_rate_error(p, np.concatenate(estimates)[:, None]) for p in true_poles]
    return seconds, errors


def _identify_with_peer(rig, peer, block_rows, has_errors):
    """Return the same. The peer is told the number of modes, and tries up to six more states."""
    total, errors, order = 0, [], 2 * rig.poles.shape[1]
    for recording, true_poles in zip(rig.experiment.recordings, rig.poles, strict=True):
        with tempfile.TemporaryDirectory() as directory:
            np.save(path := Path(directory) / "record.npy", recording.values)
            print(json.dumps([str(path), order + 6, block_rows, has_errors]), file=peer.stdin)
            seconds, real, imaginary = json.loads(peer.stdout.readline())
        estimates = (np.array(real) + 1j * np.array(imaginary))[:, order:] / recording.dt
        total, errors = (
            total + seconds,
            errors + [_measure_rate_error(p, estimates) for p in true_poles],
        )
    return total, errors


@benchmark("modal_peer")
def compare_with_pyoma():
    """Identify the modes of ambient rigs, which is what operational modal analysis is for."""
    if not (python := os.environ.get("PYOMA_PYTHON")):
        return
    fit_modal_model(*group_recordings(draw_rig(0).experiment.recordings))  # the imports, untimed
    rigs = (draw_rig(seed) for seed in itertools.count(FIRST_SEED))
    rigs = itertools.islice((r for r in rigs if r.experiment.style == "ambient"), PEER_RIG_COUNT)
    command = [python, str(Path(__file__).parent / "scripts" / "run_pyoma2.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    environment, rows = os.environ | {"OPENBLAS_NUM_THREADS": str(os.process_cpu_count())}, []
    with subprocess.Popen(command, text=True, bufsize=1, env=environment, **pipes) as peer:
        for rig in rigs:
            # The errors of the larger model would take minutes, so only the smaller one is timed.
            small, large = PEER_BLOCK_ROWS
            rows.append([
                _identify_with_parc(rig),
                _identify_with_peer(rig, peer, small, has_errors=True),
                _identify_with_peer(rig, peer, large, has_errors=False),
            ])  # fmt: skip
    names = "parc-dash", f"pyOMA2, {small} block rows", f"pyOMA2, {large} block rows, no errors"
    yield "Method", "Modes", "Found", "Median error of the decay rate", "Within 25%", "Time"
    for name, results in zip(names, zip(*rows, strict=True), strict=True):
        errors = np.concatenate([errors for _, errors in results])
        fractions = np.isfinite(errors).mean(), np.median(errors), np.mean(errors < 0.25)
        seconds = sum(seconds for seconds, _ in results)
        yield name, len(errors), *(f"{value:.1%}" for value in fractions), format_duration(seconds)
