"""Early warnings from one drifting series: on simulations, on heart cells, and against ewstools."""

import warnings
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
from scipy import optimize, signal, special, stats

import parc_dash as parc
from benchmarks.tables import benchmark, format_duration, map_parallel, time_functions
from parc_dash.early_warning.tracking import compute_rolling_indicators
from testbed.drifting_systems import (
    FLIP,
    FOLD,
    HELD_OUT_SYSTEMS,
    HOPF,
    TUNING_SYSTEMS,
    simulate_drift,
)
from testbed.measured_data import DATA_DIRECTORY
from testbed.null_data import make_null_series

HEART_DIRECTORY = DATA_DIRECTORY / "heart-cells"
_KIND_GROUPS = {"Fold": [FOLD], "Hopf": [HOPF], "Flip": [FLIP], "**All**": [FOLD, HOPF, FLIP]}
_FINAL_FRACTION = 0.8
"""The fraction of the distance to the critical value at which a series ends."""


def _run_watch(values, times=None):
    result = parc.watch(values, times=times, progress=lambda _: None)
    earliest, latest = result.interval or (np.nan, np.nan)
    return {
        "status": result.status, "predicted_kind": result.kind, "score": result.score,
        "time": result.time or np.nan, "earliest": earliest, "latest": latest,
    }  # fmt: skip


def _run_ewstools(values, window=0.25):
    import ewstools

    with warnings.catch_warnings(action="ignore"):
        series = ewstools.TimeSeries(values)
        series.detrend()
        series.compute_var(window)
        series.compute_auto(window)
        return series


def _run_watch_and_ewstools(values):
    series = _run_ewstools(values, 0.5)
    series.compute_ktau()
    return _run_watch(values) | series.ktau


def _simulate_finite_runs(name, fractions, run_count, seed):
    """Simulate a drift, and discard the runs that diverge after a noise-induced transition."""
    with np.errstate(all="ignore"):
        runs = simulate_drift(name, fractions, run_count, seed)
    return runs[np.isfinite(runs).all(axis=1)]


def _evaluate_held_out(function, fractions, run_count, seed, noise=0):
    """Return a data frame of `function(values)` for runs of every held-out system."""
    jobs, kinds, rng = [], [], np.random.default_rng(seed)
    for name, system in HELD_OUT_SYSTEMS.items():
        for values in _simulate_finite_runs(name, fractions, run_count, seed):
            noise_scale = noise * np.diff(values[:200]).std()
            jobs.append((values + rng.normal(0, noise_scale, len(values)),))
            kinds.append(system.kind)
    return pd.DataFrame(map_parallel(function, jobs)).assign(kind=kinds)


def _compute_auc(positives, negatives):
    """Return the area under the ROC curve."""
    return stats.mannwhitneyu(positives, negatives).statistic / (len(positives) * len(negatives))


@benchmark("drift_long")
def score_long_series():
    """Score `watch` on 8,000 samples of a linear or a cubic drift."""
    yield (
        "Drift", "Kind", "Series", "Warning of the right kind",
        "Dated", "Interval covers", "Too late", "Median error of the time left",
    )  # fmt: skip
    for drift, exponent, noise in (
        ("steady", 1, 0),
        ("steady, noisy sensor", 1, 0.5),
        ("cubic", 3, 0),
    ):
        fractions = _FINAL_FRACTION * np.linspace(0, 1, 8000) ** exponent
        table = _evaluate_held_out(_run_watch, fractions, 20, 0, noise)
        true_time = 7999 / _FINAL_FRACTION ** (1 / exponent)
        for label in _KIND_GROUPS if drift == "steady" else ["**All**"]:
            rows = table[table["kind"].isin(_KIND_GROUPS[label])]
            timed = rows.dropna()
            masks = (
                (rows["status"] == "warning") & (rows["predicted_kind"] == rows["kind"]),
                rows["time"].notna(),
                (timed["earliest"] <= true_time) & (true_time <= timed["latest"]),
                timed["earliest"] > true_time,
            )
            error = ((timed["time"] - true_time).abs() / (true_time - 7999)).median()
            yield drift, label, len(rows), *(f"{mask.mean():.0%}" for mask in masks), f"{error:.0%}"


@benchmark("drift_short")
def score_short_series():
    """Rank drifting series of 500 samples against stationary ones from the same systems."""
    drifting = _evaluate_held_out(
        _run_watch_and_ewstools, np.linspace(0, _FINAL_FRACTION, 500), 50, 1
    )
    stationary = _evaluate_held_out(_run_watch_and_ewstools, np.zeros(500), 50, 2)
    yield (
        "Kind", "1 − AUC: score", "Trend of variance", "Trend of autocorrelation",
        "Ratio to the better",
    )  # fmt: skip
    for label, kinds in _KIND_GROUPS.items():
        positives, negatives = (rows[rows["kind"].isin(kinds)] for rows in (drifting, stationary))
        error, *baseline_errors = (
            1 - _compute_auc(positives[key], negatives[key]) for key in ("score", "variance", "ac1")
        )
        # The autocorrelation decreases before a flip, so allow its trend either sign.
        baseline_errors[1] = min(baseline_errors[1], 1 - baseline_errors[1])
        cells = (f"{value:.3f}" for value in (error, *baseline_errors))
        yield label, *cells, f"{error / min(baseline_errors):.2f}"


def _make_training_rows(index):
    """Return rows of the label (1 if drifting) and the score's features, for one tuning system."""
    rng, name = np.random.default_rng([5, index]), list(TUNING_SYSTEMS)[index % len(TUNING_SYSTEMS)]
    if is_standard := rng.random() < 0.4:
        length, start, end, exponent = 500, 0, _FINAL_FRACTION, 1
    else:
        length = int(rng.choice([120, 250, 500]))
        start, end = rng.uniform(-0.3, 0.5), rng.uniform(0.65, 0.98)
        exponent = rng.choice([1, 1, 2, 4])
    profile, rows = np.linspace(0, 1, length) ** exponent, []
    for label in (0, 1):
        fractions = np.interp(label * profile, [0, 1], [max(start, 0), end])
        for values in _simulate_finite_runs(name, fractions, 3, 2 * index + label):
            spectrum = np.fft.rfft(rng.normal(size=4 * length))
            frequencies = np.arange(1, len(spectrum) + 1)
            coloured_noise = np.fft.irfft(spectrum / frequencies ** rng.uniform(0.5, 1))
            background = rng.uniform(0, 3) * stats.zscore(coloured_noise[:length])
            background += rng.normal(0, rng.uniform(0, 0.5), length)
            has_background = not is_standard and rng.random() < 0.6
            values += has_background * np.diff(values[:60]).std() * background
            rows.append([label, *parc.watch(values, progress=lambda _: None).evidence.features])
    return rows


@benchmark("drift_weights")
def fit_score_weights():
    """Fit the score's weights in `parc_dash.early_warning` by logistic regression."""
    table = np.vstack(map_parallel(_make_training_rows, [(index,) for index in range(660)]))
    signed_features = (2 * table[:, :1] - 1) * table[:, 1:]
    solution = optimize.minimize(
        lambda weights: -special.log_expit(signed_features @ weights).mean(), 0 * signed_features[0]
    )
    yield "Series", "Weights"
    yield len(table), ", ".join(f"{weight:.2f}" for weight in solution.x)


def _classify_null_series(index):
    length, rng = (300, 500, 2000, 8000)[index % 4], np.random.default_rng(index)
    name, values = make_null_series(10_000 + index, length)
    times = np.arange(length)
    if index % 5 == 0:  # a rising sample rate, which mimics critical slowing down if interpolated
        times = times[rng.random(length) < np.linspace(0.5, 1, length)]
    return name, _run_watch(values[times], times)["status"]


@benchmark("drift_harmless")
def count_null_statuses():
    """Count the statuses on 400 null series of 300 to 8,000 samples."""
    results = map_parallel(_classify_null_series, [(index,) for index in range(400)])
    counts, totals = Counter(results), Counter(status for _, status in results)
    statuses = ("warning", "calm", "unreliable")
    yield "Series", *map(str.title, statuses)
    for name in dict(results):
        yield name.capitalize(), *(counts[name, status] for status in statuses)
    yield "**All**", *(totals[status] for status in statuses)


@benchmark("drift_heart")
def score_heart_cells():
    """Score each record of heart cells on its first 64% to 100%, as Bury and others do."""
    if not HEART_DIRECTORY.is_dir():
        return
    onsets = pd.read_csv(HEART_DIRECTORY / "transitions.csv", index_col="tsid")["transition"]
    records, rows = pd.read_csv(HEART_DIRECTORY / "beats.csv").groupby(["type", "tsid"]), []
    for (kind, record_id), record in records:
        intervals = record["IBI (s)"].to_numpy()[: onsets[record_id] if kind == "pd" else None]
        for fraction in np.linspace(0.64, 1, 10):
            metadata = {
                "doubles": kind == "pd",
                "is_complete": fraction == 1,
                "end": len(intervals),
            }
            rows.append(_run_watch(intervals[: round(fraction * len(intervals))]) | metadata)
    table = pd.DataFrame(rows)
    positives, negatives = table[table["doubles"]], table[~table["doubles"]]
    yield "What", "Measured"
    yield "Area under the curve", f"{_compute_auc(positives['score'], negatives['score']):.3f}"
    flip_count = (positives["is_complete"] & (positives["predicted_kind"] == FLIP)).sum()
    yield "Whole records that double: kind is flip", f"{flip_count} of 12"
    for label, group in (("double", positives), ("do not", negatives)):
        warning_count = (group["is_complete"] & (group["status"] == "warning")).sum()
        yield f"Whole records that {label}: warning", f"{warning_count} of 12"
    timed = positives.dropna()
    late_count = (timed["earliest"] > timed["end"]).sum()
    yield "Dated warnings whose earliest time is too late", f"{late_count} of {len(timed)}"


def _compare_indicators(values):
    """Return the cells for ewstools' time, and for the maximum difference from its indicators."""
    series = _run_ewstools(values)
    indicators = compute_rolling_indicators(series.state["residuals"].to_numpy(), len(values) // 4)
    (seconds,) = time_functions(lambda: (series.compute_var(), series.compute_auto()))
    difference = np.nanmax(np.abs(np.transpose(indicators) - series.ews.to_numpy()))
    return format_duration(seconds), f"{difference:.0e}"


@benchmark("drift_speed")
def time_watch():
    """Time `watch`, and the rolling indicators against ewstools'."""
    yield (
        "Samples", "`watch`", "With a season, shifts and a noisy sensor", "Indicators",
        "ewstools", "Largest difference",
    )  # fmt: skip
    for length in (500, 8000, 1_000_000):
        rng, t = np.random.default_rng(0), np.arange(length)
        clean = signal.lfilter([1], [1, -0.5], rng.normal(size=length)) + 5 * (t / length) ** 2
        corrupted = clean + 3 * np.sin(t / 4) + 4 * (3 * t // length) + rng.normal(size=length)
        calls = partial(_run_watch, clean), partial(_run_watch, corrupted)
        times = time_functions(*calls, repeats=1 if length > 10_000 else 5)
        times += time_functions(partial(compute_rolling_indicators, clean, length // 4))
        comparison = _compare_indicators(clean) if length < 10_000 else ("", "")
        yield f"{length:,}", *map(format_duration, times), *comparison
