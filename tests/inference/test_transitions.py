from dataclasses import replace

import numpy as np
import pytest

import parc_dash as parc
from parc_dash.api import analyze_model
from parc_dash.datasets.comparison import compare_lyapunov_exponents, compare_runs
from parc_dash.dynamics.crises import CrisisEstimate, EscapeTimes
from parc_dash.dynamics.envelope import Envelope
from parc_dash.dynamics.regimes import classify_regime
from parc_dash.inference import crises
from parc_dash.inference.branches import SearchInterval
from parc_dash.inference.checks import check_divergence
from parc_dash.inference.outcomes import DiagnosticCode
from parc_dash.inference.robustness import scan_seeds
from tests.support import train_preset

REFUSALS = (DiagnosticCode.UNCONFIRMED, DiagnosticCode.COARSE, DiagnosticCode.ERRATIC)


def test_the_paper_cycle_crossing_holds_on_consecutive_seeds(recordings):
    settings = parc.preset("paper-cycle").settings
    for each in scan_seeds(recordings, settings, (3.4, 3.8), 20):
        (found,) = each.transitions
        assert (found.kind, found.onset) == ("neimark-sacker", "gentle")
        assert found.parameter == pytest.approx(3.625, abs=0.005)
        assert found.frequency * 0.05 == pytest.approx(0.0358, abs=5e-5)


@pytest.mark.parametrize(
    ("name", "count", "tolerance"),
    [
        ("paper-torus", 2, 1e-2),
        pytest.param("paper-vanderpol", 1, 5e-3, marks=pytest.mark.slow),
        ("cycle", 1, 1e-5),
        ("torus", 2, 5e-5),
        ("vanderpol", 1, 2e-4),
        ("logistic", 1, 1e-4),
        ("rossler", 1, 0.028),
    ],
)
def test_presets_reach_their_accuracy(name, count, tolerance):
    preset, errors = parc.preset(name), []
    for seed in range(5):
        found = parc.find_transitions(train_preset(name, seed=seed), preset.bounds)
        known = [preset.match_known_transition(each) for each in found]
        assert len(set(known)) == len(found) == count
        assert [t.frequency for t in found] == pytest.approx([k.frequency for k in known], rel=0.01)
        errors.append(
            max(abs(t.parameter - k.parameter) for t, k in zip(found, known, strict=True))
        )
    assert np.median(errors) < tolerance


@pytest.mark.parametrize(
    ("name", "tolerance"), [("lorenz", 0.2), ("ikeda", 1.5e-3), ("food-chain", 5e-4)]
)
def test_crises(name, tolerance):
    preset = parc.preset(name)
    (found,) = [
        t for t in parc.find_transitions(train_preset(name), preset.bounds) if t.kind == "crisis"
    ]
    assert found.parameter == pytest.approx(
        preset.match_known_transition(found).parameter, abs=tolerance
    )
    assert found.interval[0] < preset.match_known_transition(found).parameter < found.interval[1]


def test_the_learned_lorenz_exponent():
    learned, _ = compare_lyapunov_exponents(
        train_preset("lorenz"), parc.preset("lorenz").system, 28
    )
    assert learned[0] == pytest.approx(0.9056, rel=0.03)


def test_collapses_through_different_exits_are_a_divergence_and_no_crisis(model):
    fates = EscapeTimes(np.empty(0), np.empty(0), np.empty((0, 4)))
    alike = [CrisisEstimate(3.9 + 1e-3 * i, np.ones((3, 4)), fates) for i in range(5)]
    apart = [
        replace(each, exit_points=each.exit_points * index) for index, each in enumerate(alike)
    ]
    same, different = (
        crises.pool_collapses(model, SearchInterval(3.75, 4), found[0], *found)[0].candidates[0]
        for found in (alike, apart)
    )
    assert (same.transition.parameter, same.is_divergence) == (pytest.approx(3.902), False)
    assert check_divergence(different, None).cause is DiagnosticCode.BREAKDOWN


@pytest.mark.parametrize(
    "changes",
    [
        {"parameter_gain": 0},
        {"size": 10, "density": 0.5},
        {"spectral_radius": 6},
        {"ridge": 1},
        {"input_scale": 0},
    ],
    ids=str,
)
def test_a_model_that_has_not_learned_gives_no_critical_value(changes):
    with pytest.warns(RuntimeWarning, match="has not learned the system: "):
        found = parc.find_transitions(train_preset("paper-cycle", **changes), (3.4, 3.8))
    assert (found, found.learned) == ([], False)


def test_one_training_value_is_not_enough(recordings):
    with pytest.warns(RuntimeWarning, match="single value"):
        assert parc.find_transitions(parc.train(recordings[:2]), (3.4, 3.8)) == []


def test_accidents_of_one_reservoir_are_left_out():
    settled = parc.simulate("van-der-pol", [0.55, 0.6, 0.65])
    found = parc.find_transitions(
        parc.train(
            settled,
            parc.preset("paper-cycle").settings.replace(
                seed=1000, noise=1e-3, ridge=1e-6, washout=100
            ),
        ),
        (0.5, 0.9),
    )
    assert (found, found.doubts[0].cause) == ([], DiagnosticCode.UNCONFIRMED)


def test_the_range_limits_the_answer_and_trust_limits_the_range(model):
    before = parc.find_transitions(model, (3.63, 3.8))
    assert (before, before.status) == ([], "none")
    assert len(parc.find_transitions(model, (3.63, 3.6))) == 1
    assert "too far from the data" in parc.find_transitions(model, (0, 3.8)).reason


@pytest.mark.parametrize(
    ("name", "parameter", "regime"),
    [
        ("cycle", 3.624, "fixed point"),
        ("cycle", 3.626, "cycle"),
        ("torus", 0.98, "torus"),
        ("rossler", 3.0, "cycle"),
        ("ikeda", 0.95, "chaos"),
        ("food-chain", 1.015, "collapse"),
    ],
)
def test_regimes_of_trained_maps(name, parameter, regime):
    model = train_preset(name)
    envelope, start = (
        Envelope.from_series(model.get_samples_at(parameter)),
        model.initialise_states(np.array([parameter])),
    )
    assert (
        classify_regime(model.map, start[:, 0], parameter, envelope, max_excess=0.5).name == regime
    )


def test_actual_and_predicted_share_their_history_and_their_regime(model):
    runs = compare_runs(model, parc.preset("paper-cycle").system, 3.61, 1200)
    assert np.abs(runs.actual.series - runs.predicted.series).max() < 2e-3
    # The run has barely begun to decay, so only the eigenvalues can tell that it will.
    assert runs.predicted.series[-100:].std() > 0.03
    assert runs.actual.attracting_point is not None
    assert runs.predicted.attracting_point is not None


def test_the_interval_of_a_crisis_grows_with_what_a_shorter_watch_changes(model):
    exits = np.zeros((1, 4))
    same = CrisisEstimate(4.0, exits, EscapeTimes(np.array([4.0]), np.array([9.0]), exits))
    shorter = replace(same, parameter=4.01)
    segment, _ = crises.pool_collapses(model, SearchInterval(3.75, 5), shorter, *[same] * 7)
    assert segment.candidates[0].transition.interval == pytest.approx((3.97, 4.03))


@pytest.mark.slow
def test_a_transition_among_the_recordings_stands_only_if_other_reservoirs_find_it():
    for seed in range(4):  # at this ρ a model can fit its data and still misplace the transition
        model = train_preset("paper-cycle", spectral_radius=2, parameter_gain=0.5, seed=seed)
        result = analyze_model(model, (3.4, 3.8))
        assert result.transitions or result.doubts[0].cause in REFUSALS
        assert not [found for found in result.transitions if found.parameter >= 3.65]
    across = parc.preset("cycle").recordings((3.55, 3.6, 3.7))
    found = parc.find_transitions(parc.train(across, parc.preset("cycle").settings), (3.4, 3.8))
    assert [each.parameter for each in found] == pytest.approx([3.625], abs=1e-4)


def test_a_readout_that_leans_on_how_short_recordings_start_has_not_learned():
    model = train_preset("logistic", leak_rate=0.4, parameter_gain=0.3)
    assert not analyze_model(model, (2.6, 3.2)).is_learned


@pytest.mark.parametrize("parameter", [0.971, 0.975])
def test_weak_chaos_is_not_taken_for_a_torus(parameter):
    model = train_preset("food-chain")
    start = model.initialise_states(np.array([parameter]))[:, 0]
    assert classify_regime(model.map, start, parameter, model.envelope, steps=1500).name == "chaos"
