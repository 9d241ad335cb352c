import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import signal

import parc_dash as parc
from parc_dash.cli import main
from parc_dash.datasets.samples import make_pasture_csv, simulate_pasture
from parc_dash.early_warning.detrending import detrend
from parc_dash.early_warning.tracking import (
    compute_modulus_gradients,
    compute_rolling_indicators,
    fit_arma,
)
from testbed.drifting_systems import simulate_drift
from testbed.null_data import make_null_series

HEART_DIRECTORY = Path(__file__).parents[3] / "shared/data/heart-cells"


def simulate_mode(moduli, angle, seed=0):
    """Return a series whose eigenvalue has these moduli, at a fixed angle."""
    random, state, values = np.random.default_rng(seed), 0, []
    for modulus in moduli:
        state = modulus * np.exp(1j * angle) * state + complex(*random.normal(size=2))
        values.append(state.real)
    return np.array(values)


def make_red_noise(length, coefficient=0.6, seed=0):
    return signal.lfilter([1], [1, -coefficient], np.random.default_rng(seed).normal(size=length))


@pytest.mark.parametrize("seed", range(5))
def test_the_gradient_of_a_modulus_matches_finite_differences(seed):
    coefficients = np.random.default_rng(seed).normal(0, 0.5, 4)
    values, gradients = compute_modulus_gradients(coefficients)
    for index, step in enumerate(1e-7 * np.eye(4)):
        perturbed = np.roots(np.append(1, -coefficients - step))
        nearest = perturbed[np.abs(values[:, None] - perturbed).argmin(axis=1)]
        assert (abs(nearest) - abs(values)) / 1e-7 == pytest.approx(gradients[:, index], abs=1e-4)


def test_measurement_noise_does_not_bias_the_eigenvalue():
    detrended = detrend(
        make_red_noise(20_000, 0.8) + 1.5 * np.random.default_rng(1).normal(size=20_000)
    )
    fit = fit_arma(detrended.series, detrended.terms.build_design)
    # The lag-1 autocorrelation is only 0.44.
    assert fit.compute_eigenvalues(0) == pytest.approx([0.8], abs=0.03)


@pytest.mark.parametrize(
    ("angle", "kind"),
    [(0, "fold"), (np.pi, "flip"), (0.9, "neimark-sacker"), (2.2, "neimark-sacker")],
)
def test_the_angle_gives_the_kind_and_the_drift_rate_gives_the_time(angle, kind):
    fractions = np.linspace(0, 0.8, 6000)
    margins = 0.5 * (np.sqrt(1 - fractions) if kind == "fold" else 1 - fractions)
    results = [parc.watch(simulate_mode(1 - margins, angle, seed), dt=0.5) for seed in range(5)]
    assert {(result.status, result.kind) for result in results} == {("warning", kind)}
    intervals = [result.interval for result in results if result.interval]
    assert sum(low < 3750 < high for low, high in intervals) >= max(3, len(intervals) - 1)
    if angle:
        assert np.median([result.frequency for result in results]) == pytest.approx(
            angle / np.pi, rel=0.03
        )


@pytest.mark.parametrize("name", ["Double well", "Brusselator", "Ricker"])
def test_nonlinear_systems_are_warned_of(name):
    (series,) = simulate_drift(name, np.linspace(0, 0.8, 4000), 1)
    assert parc.watch(series).status == "warning"


def test_stationary_series_rarely_warn():
    statuses = [parc.watch(make_null_series(index, 600)[1]).status for index in range(52)]
    assert statuses.count("warning") <= 3
    assert statuses.count("calm") > 30


def test_stronger_forcing_raises_the_score_but_gives_no_warning():
    stormy, grazed = (
        parc.watch(simulate_pasture(is_grazed=is_grazed)) for is_grazed in (False, True)
    )
    assert (stormy.status, stormy.time, grazed.status) == ("calm", None, "warning")
    assert parc.watch(make_red_noise(2000)).score < stormy.score < grazed.score
    assert "stronger forcing" in str(stormy)


def test_no_unit_or_origin_changes_the_answer():
    values = simulate_mode(np.linspace(0.3, 0.85, 2000), np.pi)
    plain, scaled = parc.watch(values), parc.watch(5e3 - 1e-3 * values, dt=60)
    assert scaled.score == pytest.approx(plain.score, abs=1e-4)
    assert scaled.interval == pytest.approx(60 * np.array(plain.interval), rel=1e-3)


def test_a_snapshot_depends_only_on_earlier_samples():
    values = make_red_noise(1000)
    other = np.append(values[:500], 50 + 9 * make_red_noise(500, -0.9))
    first, second = (parc.watch(series).track for series in (values, other))
    early = [(a, b) for a, b in zip(first, second, strict=True) if a.time < 500]
    assert len(early) == 10
    assert all(np.array_equal(a.eigenvalues, b.eigenvalues) for a, b in early)
    assert second[-1].eigenvalues[0].real < 0 < first[-1].eigenvalues[0].real


def test_the_interval_of_a_modulus_covers():
    moduli = [parc.watch(make_red_noise(800, seed=seed)).track[-1].modulus for seed in range(12)]
    assert sum(low < 0.6 < high for _, low, high in moduli) >= 7
    assert np.median([high - low for _, low, high in moduli]) < 0.25


def test_the_fitted_spectrum_is_that_of_the_closed_form():
    last = parc.watch(make_red_noise(8000), dt=0.5).track[-1]
    expected = 2 * 0.5 / np.abs(1 - 0.6 * np.exp(-1j * np.pi * last.frequencies)) ** 2
    assert last.fitted_spectrum == pytest.approx(expected, rel=0.2)
    assert np.median(last.measured_spectrum / expected) == pytest.approx(1, abs=0.1)


def test_an_oversampled_series_keeps_its_time_scale():
    result = parc.watch(simulate_mode(1 - 0.02 * np.sqrt(np.linspace(1, 0.1, 120_000)), 0))
    assert result.step > 3
    assert result.interval[0] < 133_333 < result.interval[1]


def test_the_time_of_a_fold_is_not_extrapolated_linearly():
    """The margin falls as the root of the time left, so a line through it is a third too late."""
    moduli = 1 - 0.5 * np.sqrt(np.linspace(1, 0.1, 30_000))
    times = [parc.watch(simulate_mode(moduli, 0, seed)).time for seed in range(3)]
    assert np.median(times) == pytest.approx(33_333, rel=0.12)


def test_more_variables_make_no_more_false_alarms():
    values = np.column_stack([make_red_noise(400, seed=seed) for seed in range(12)])
    min_p_value = min(parc.watch(column).p_value for column in values.T)
    assert parc.watch(values).p_value > 4 * min_p_value


def test_a_rising_gap_rate_is_not_slowing():
    random = np.random.default_rng(0)
    values = np.where(
        random.random(3000) < np.linspace(0, 0.4, 3000), np.nan, make_red_noise(3000, 0.3)
    )
    assert parc.watch(values).evidence.moduli == pytest.approx((0.3, 0.3), abs=0.12)


def test_a_season_a_shift_and_a_spike_are_named_and_removed():
    steps = np.arange(1500)
    trend = 4 * np.sin(2 * np.pi * steps / 12) + 9 * (steps >= 900) + 5 * (steps / 1500) ** 2
    result = parc.watch(trend + make_red_noise(1500, 0.4) + 60 * (steps == 300))
    assert result.status == "calm"
    assert "period of 12; a shift of level at t = 900; 1 spike" in str(result)
    assert (result.evidence.detrended.trend - trend).std() < 0.6


def test_a_rising_sample_rate_is_not_slowing():
    for seed in range(4):
        random = np.random.default_rng(seed)
        rows = np.flatnonzero(random.random(6000) < np.linspace(0.2, 0.9, 6000))
        assert parc.watch(make_red_noise(6000, 0.85, seed)[rows], times=rows).status == "calm"


def test_the_indicators_agree_with_pandas():
    series = pd.Series(make_red_noise(300))
    indicators, windows = compute_rolling_indicators(series.to_numpy(), 75), series.rolling(75)
    np.testing.assert_allclose(indicators.variance, windows.var())
    np.testing.assert_allclose(indicators.autocorrelation, windows.apply(pd.Series.autocorr))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (make_red_noise(30), "30 samples are too few"),
        ([1.0], "too few"),
        (np.ones(500), "no fluctuations"),
        (np.linspace(0, 1, 500) ** 2, "no fluctuations"),
        (np.where(np.arange(500) % 2, make_red_noise(500), np.nan), "without a gap"),
    ],
)
def test_an_unreliable_result_has_a_reason_and_a_plot(values, message):
    result = parc.watch(values)
    assert (result.status, result.time) == ("unreliable", None)
    assert message in str(result)
    assert 0 <= result.score <= 1
    assert result.needed is None or result.needed >= 60
    assert result.plot().data
    json.dumps(result.as_dict(), allow_nan=False)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([], {}, "shape"),
        (["a", "b"], {}, "real numbers"),
        (np.ones((3, 500)), {}, "must be a row"),
        (make_red_noise(100), {"dt": 0}, "positive"),
        (make_red_noise(100), {"times": np.arange(99)}, "one value for each"),
        (make_red_noise(100), {"times": np.append(np.arange(99), 1e9)}, "leave a gap"),
    ],
)
def test_invalid_input_raises_a_specific_error(values, options, message):
    with pytest.raises(parc.ParcError, match=message):
        parc.watch(values, **options)


def test_of_several_variables_the_one_that_slows_is_named():
    frame = pd.DataFrame(
        {
            "quiet": make_red_noise(2000),
            "beat (ms)": simulate_mode(np.linspace(0.2, 0.8, 2000), np.pi),
        }
    )
    result = parc.watch(frame)
    assert (result.status, result.kind, result.as_dict()["variable"]) == ("warning", "flip", "beat")
    assert parc.watch(frame, record="quiet").status == "calm"
    for name in ("series", "eigenvalues", "modulus", "spectrum", "indicators"):
        assert result.plot(name, time=1000).data


def test_the_command_reads_dates_gaps_and_seasons(tmp_path):
    (path := tmp_path / "pasture.csv").write_text(make_pasture_csv())
    answer = json.loads(CliRunner().invoke(main, ["watch", str(path), "--json"]).stdout)
    assert (answer["status"], answer["kind"], answer["dt"]) == ("warning", "fold", 7)
    assert answer["interval"][0] < 7 * 1999 * 1.104 < answer["interval"][1]  # May's fold
    assert "period of 365 days" in " ".join(answer["notes"])
    assert "1996-01" in CliRunner().invoke(main, ["watch", str(path), "--until", "1996"]).stdout


@pytest.mark.parametrize("layout", ["blocks", "interleaved", "untidy"])
def test_one_record_is_chosen_from_a_file_of_many(tmp_path, layout):
    north, south = make_red_noise(200).round(3), make_red_noise(200, seed=1).round(3)
    rows = [
        (1800 + i, site, x)
        for site, counts in (("north", north), ("south", south))
        for i, x in enumerate(counts)
    ]
    lines = [",".join(map(str, row)) for row in (sorted(rows) if layout == "interleaved" else rows)]
    if layout == "untidy":
        lines = [",,-", *lines[:250], lines[250].replace("south", '" South"'), *lines[251:]]
    (path := tmp_path / "sites.csv").write_text("\n".join(["year,site,count", *lines]))
    with pytest.raises(parc.Question, match="record='site north' or record='site south'"):
        parc.watch(path)
    timeline = parc.watch(path, record="South").timeline
    assert (timeline.values[:, 0].tolist(), timeline.format_time(3)) == (
        south.tolist(),
        "the year 1803",
    )


def test_ages_run_backwards(tmp_path):
    frame = pd.DataFrame({"age (yr BP)": 10.0 * np.arange(300), "d18O": make_red_noise(300)})
    assert parc.watch(frame).timeline.values[:, 0].tolist() == make_red_noise(300)[::-1].tolist()


@pytest.mark.skipif(not HEART_DIRECTORY.is_dir(), reason="The heart cells' records are not here.")
def test_heart_cells_head_for_a_flip():
    ends = pd.read_csv(HEART_DIRECTORY / "transitions.csv", index_col="tsid")["transition"]
    records = pd.read_csv(HEART_DIRECTORY / "beats.csv").groupby(["type", "tsid"])["IBI (s)"]
    doubling = [
        parc.watch(beats.to_numpy()[: ends[n]]) for (kind, n), beats in records if kind == "pd"
    ]
    others = [parc.watch(beats.to_numpy()) for (kind, _), beats in records if kind == "neutral"]
    assert sum(result.kind == "flip" for result in doubling) >= 10
    assert sum(result.status == "warning" for result in others) <= 1
