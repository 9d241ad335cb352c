"""Forecasts from rigs with several modes and faulty sensors, and what is shown of their modes."""

import json

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.signal import lfilter

import parc_dash as parc
from parc_dash.datasets.random_rigs import draw_rig
from parc_dash.inference.outcomes import DiagnosticCode
from testbed.measured_data import DATA_DIRECTORY

CASES_DIRECTORY = DATA_DIRECTORY.parent / "cases"
needs_data = pytest.mark.skipif(not DATA_DIRECTORY.exists(), reason="the files are not available")


def simulate_ring_downs(build_matrix, parameters, channel_count=2, steps=400):
    """Return noisy ring-downs of ẋ = build_matrix(ε)·x, seen through fixed random sensors."""
    rng, recordings = np.random.default_rng(0), []
    mixing = rng.normal(size=(len(build_matrix(0)), channel_count))
    for eps in np.repeat(parameters, 2):
        step, states = expm(0.25 * build_matrix(eps)), [rng.normal(size=len(mixing))]
        for _ in range(steps):
            states.append(step @ states[-1])
        values = states @ mixing + rng.normal(0, 0.02, (steps + 1, channel_count))
        recordings.append(parc.Recording(eps, values, 0.25))
    return recordings


def build_structure(stiffness, damping):
    """Return the first-order matrix of q̈ + diag(damping)·q̇ + stiffness·q = 0."""
    identity = np.eye(len(stiffness))
    return np.block([[0 * identity, identity], [-np.array(stiffness), -damping * identity]])


def build_fading_rig(eps):
    """The middle mode, of angular frequency 2, loses its damping at ε = 1."""
    return build_structure(np.diag([0.3, 4, 20]), np.array([0.03, 0.3 * (1 - eps), 0.1]))


def assert_covers(result, kind, critical_value):
    (transition,) = result.transitions
    assert transition.kind == kind
    assert transition.interval[0] < critical_value < transition.interval[1]
    return transition


def test_random_rigs_get_the_right_frequency_and_intervals_that_cover():
    experiments = [draw_rig(seed).experiment for seed in range(20, 32)]
    covers = []
    for experiment in experiments:
        result = parc.forecast(experiment.recordings, experiment.bounds)
        assert experiment.find_gross_error(result.status, result.transitions) is None
        covers += [
            t.interval[0] < experiment.critical_value < t.interval[1]
            for t in result.transitions[:1]
        ]
    assert sum(covers) >= 0.8 * sum(bool(experiment.kind) for experiment in experiments) > 0


def test_frequencies_that_merge_flutter_while_the_damping_is_constant():
    def build_matrix(eps):
        return build_structure([[1, eps, 0], [-eps, 3, 0], [0, 0, 20]], 0.1)

    result = parc.forecast(simulate_ring_downs(build_matrix, [0.4, 0.55, 0.7, 0.85]), (0.4, 1.3))
    transition = assert_covers(result, "neimark-sacker", np.sqrt(1 + 2 * 0.1**2))
    assert 2 * np.pi * transition.frequency == pytest.approx(np.sqrt(2), rel=0.03)
    assert [mode.decay_rates for mode in result.modes] == [pytest.approx([0.05] * 4, rel=0.05)] * 3


@pytest.mark.parametrize("channel_count", [1, 3])
def test_frequencies_that_only_cross_do_not_flutter(channel_count):
    def build_matrix(eps):
        return build_structure(np.diag([(1 + 0.7 * eps) ** 2, 3, 20]), 0.1)

    recordings = simulate_ring_downs(build_matrix, [0.1, 0.25, 0.4, 0.55, 0.7], channel_count)
    assert parc.forecast(recordings, (0.1, 1.3)).status == "none"


def test_a_frequency_that_falls_to_zero_is_not_called_clear():
    def build_matrix(eps):
        return build_structure(np.diag([1 - eps, 4, 9, 20]), 0.1)

    result = parc.forecast(simulate_ring_downs(build_matrix, [0.2, 0.4, 0.6, 0.8]), (0.2, 1.3))
    assert result.doubts[0].cause is DiagnosticCode.AMBIGUOUS_KIND
    assert result.guesses[0].parameter == pytest.approx(1, abs=0.02)


def test_a_noise_driven_fold_behind_a_sensor_lag():
    rng, parameters, dt = np.random.default_rng(1), np.array([-1, -0.8, -0.6, -0.4, -0.25]), 0.1
    states = [np.sqrt(-parameters)]
    for noise in rng.normal(0, 0.05 * np.sqrt(dt), (8500, 5)):
        states.append(states[-1] - dt * (parameters + states[-1] ** 2) + noise)
    values = lfilter([0.4], [1, -0.6], states, axis=0)[500:].T
    recordings = [parc.Recording(*pair, dt) for pair in zip(parameters, values, strict=True)]
    assert_covers(parc.forecast(recordings, (-1, 0.6)), "fold", 0)


def test_a_hammer_blow_after_a_quiet_start_changes_nothing():
    recordings = simulate_ring_downs(build_fading_rig, [0.2, 0.4, 0.6, 0.8], steps=1000)
    quiet = np.random.default_rng(1).normal(0, 0.02, (15, 2))
    delayed = [parc.Recording(r.parameter, np.vstack([quiet, r.values]), r.dt) for r in recordings]
    transition = assert_covers(parc.forecast(delayed, (0.2, 1.3)), "neimark-sacker", 1)
    assert transition.parameter == pytest.approx(1, abs=0.02)


def test_a_line_that_sustains_itself_at_the_last_value_is_named():
    recordings = simulate_ring_downs(build_fading_rig, [0.2, 0.4, 0.6, 0.8, 1.1])
    result = parc.forecast(recordings, (0.2, 1.3))
    assert DiagnosticCode.SUSTAINED_LINE in [doubt.cause for doubt in result.doubts]
    assert (result.transitions, result.safe) == ((), None)


def test_a_frequency_band_restricts_the_analysis():
    recordings = simulate_ring_downs(build_fading_rig, [0.2, 0.4, 0.6, 0.8])
    whole, critical, other, empty = (
        parc.forecast(recordings, (0.2, 1.3), frequency_band=band)
        for band in (None, (0.35, 0.28), (0.5, 1), (1, 2))
    )
    assert [len(result.modes) for result in (whole, critical, other, empty)] == [3, 1, 1, 0]
    for result in (whole, critical):
        assert assert_covers(result, "neimark-sacker", 1).frequency == pytest.approx(
            1 / np.pi, 0.01
        )
    assert other.reason.endswith("at frequencies from 0.5 to 1.")
    assert empty.doubts[0].cause is DiagnosticCode.EMPTY_BAND
    assert "0.31" in empty.reason


@pytest.mark.parametrize("band", [(1, 1), (-1, 2), (1,), (0, np.inf), "low"])
def test_a_bad_frequency_band_is_named(band):
    with pytest.raises(parc.ParcError, match="frequency_band"):
        parc.forecast(
            simulate_ring_downs(build_fading_rig, [0.2, 0.4]), (0, 1), frequency_band=band
        )


def test_an_unreliable_forecast_shows_its_modes_in_every_form():
    result = parc.forecast(simulate_ring_downs(build_fading_rig, [0.2, 0.4]), (0.2, 1.3))
    assert result.doubts[0].cause is DiagnosticCode.TWO_VALUES
    assert result.modes[1].decay_rates == pytest.approx([0.12, 0.09], rel=0.03)
    stored = json.loads(json.dumps(result.as_dict(), allow_nan=False))["modes"][1]
    assert stored["decay_rates"] == result.modes[1].decay_rates.tolist()
    assert "Mode at 0.318: decay rate 0.1" in str(result)
    for name in ("modes", "poles", "spectra"):
        assert "Mode 2: 0.318" in [trace.name for trace in result.plot(name).data]
    spectra = result.spectra
    variances = np.trapezoid(spectra.densities, spectra.frequencies)
    assert variances.mean() == pytest.approx(2, rel=0.1)  # of two standardised channels


@pytest.mark.parametrize("channel_count", [1, 8])
def test_advice_does_not_ask_for_what_was_recorded(channel_count):
    recordings = simulate_ring_downs(build_fading_rig, [0, 0.01, 0.02], channel_count)
    result = parc.forecast(recordings, (0, 0.1))
    text = " ".join([result.reason, *result.advice])
    assert result.status == "unreliable"
    assert "Repeat the ring-downs" in text
    assert "would show its stability" not in text
    assert ("second sensor" in text) == (channel_count == 1)


def test_ring_downs_are_advised_for_ambient_and_steady_recordings():
    rng, phases = np.random.default_rng(0), 0.3 * np.arange(900)
    ambient = [
        parc.Recording(eps, lfilter([1], [1, -0.8], rng.normal(size=900))) for eps in range(3)
    ]
    steady = [parc.Recording(eps, np.sin(phases)) for eps in range(3)]
    assert "or record ring-downs" in " ".join(parc.forecast(ambient, (0, 9)).advice)
    assert "Ring-downs after a small" in " ".join(parc.forecast(steady, (0, 3)).advice)


def test_period_doubling_of_a_forced_system_from_its_subharmonic():
    rng, times, recordings = np.random.default_rng(0), np.arange(2500), []
    for eps in (1.1, 1.2, 1.3, 1.4):
        phases = 0.03 * eps * times + rng.uniform(0, 7)
        subharmonic = 0.1 * np.sqrt(eps - 1) * np.cos(phases / 2 + 4 * eps)
        values = np.column_stack([np.cos(phases), np.cos(phases - 0.3) + subharmonic])
        recordings.append(parc.Recording(eps, values + rng.normal(0, 0.005, values.shape)))
    assert_covers(parc.forecast(recordings, (0.7, 1.4)), "period-doubling", 1)


@needs_data
def test_the_diode_circuit():
    recordings = parc.read(sorted((DATA_DIRECTORY / "diode-circuit").glob("*.CSV")))
    (transition,) = parc.forecast(recordings[5:], (278, 286)).transitions
    assert transition.kind == "period-doubling"
    assert transition.interval[0] < 283
    assert transition.interval[1] > 282
    assert parc.forecast(recordings[:5], (276, 286)).doubts[0].cause is DiagnosticCode.LITTLE_MARGIN


@needs_data
def test_the_multi_mode_cases():
    merging, four, rough = (
        parc.forecast(parc.read(CASES_DIRECTORY / f"{name}.csv"), bounds)
        for name, bounds in (
            ("merging-modes", (0.4, 1.3)),
            ("four-modes", (0.2, 1.3)),
            ("rough-ringdowns", (5, 22)),
        )
    )
    assert_covers(merging, "neimark-sacker", 1.00995)
    frequency = assert_covers(four, "neimark-sacker", 1).frequency
    assert 2 * np.pi * frequency == pytest.approx(3, rel=0.02)
    assert rough.status == "none"
    assert rough.modes[0].decay_rates == pytest.approx([3, 1.8, 1.1, 0.65, 0.55, 0.85, 1], rel=0.35)


@needs_data
def test_the_rijke_tube_is_forecast_from_its_mode_and_not_from_its_tone():
    pressure = np.load(DATA_DIRECTORY / "rijke-tube" / "ramp_9.npz")["pressure"]
    pieces = np.split(pressure[:240_000], 8)
    recordings = [parc.Recording(1.5 + 3 * k, piece, 1e-4) for k, piece in enumerate(pieces)]
    transition = assert_covers(parc.forecast(recordings, (1.5, 30)), "neimark-sacker", 24.5)
    assert 155 < transition.frequency < 170
