"""Each reason for giving no answer, and what an answer may claim."""

import numpy as np
import pytest

import parc_dash as parc
from parc_dash.datasets.random_experiments import draw_experiment
from parc_dash.inference.outcomes import Diagnostic, DiagnosticCode
from tests.support import make_ring_downs, train_preset

pytestmark = pytest.mark.filterwarnings("ignore:The model has not learned")


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("paper-cycle", {"parameter_gain": 0}, DiagnosticCode.INSENSITIVE),
        ("paper-cycle", {"ridge": 1e3}, DiagnosticCode.WRONG_AMPLITUDE),
        ("paper-cycle", {"ridge": 1e-3}, DiagnosticCode.COARSE),
        ("logistic", {"parameter_gain": 10}, DiagnosticCode.ERRATIC),
        ("paper-torus", {"parameter_gain": 0.1}, DiagnosticCode.UNCONFIRMED),
    ],
    ids=str,
)
def test_poor_settings_give_a_diagnostic_and_no_value(name, changes, cause):
    result = parc.find_transitions(train_preset(name, **changes), parc.preset(name).bounds)
    assert (result.status, result.doubts[0].cause) == ("unreliable", cause)


def test_a_second_flip_that_does_not_exist_is_left_out():
    transitions = parc.find_transitions(train_preset("logistic", parameter_gain=1.5), (2.6, 3.3))
    assert len(transitions.result.evidence.branches.crossings) == 2
    (flip,) = (*transitions, *transitions.result.guesses)
    assert flip.interval[0] < 3 < flip.interval[1]


def test_single_value_and_constant_recordings_fail_validation(recordings):
    flat = [parc.Recording(eps, np.ones(50)) for eps in (1, 2)]
    for data, cause in (
        (recordings[:2], DiagnosticCode.ONE_VALUE),
        (flat, DiagnosticCode.CONSTANT),
    ):
        assert parc.find_transitions(parc.train(data), (0, 4)).doubts == (Diagnostic(cause),)


def test_a_clear_range_needs_a_stability_margin():
    model = parc.train(make_ring_downs(), parc.NextGeneration(degree=2))
    assert parc.find_transitions(model, (0, 0.83)).status == "none"
    close = parc.find_transitions(model, (0, 0.97))
    assert (close.status, close.doubts[0].cause) == ("unreliable", DiagnosticCode.LITTLE_MARGIN)
    assert parc.find_transitions(model, (-9, 0.83)).doubts[0].cause == DiagnosticCode.OUT_OF_REACH


def train_with_extra_channel(extra):
    """Train polynomial features on the ring-downs and the additional channel `extra`."""
    data = [
        parc.Recording(
            r.parameter, np.column_stack([r.values, sign * np.array(extra(r.values[0, 0]))]), r.dt
        )
        for r in make_ring_downs()
        for sign in (1, -1)
    ]
    return parc.train(data, parc.NextGeneration(degree=3, noise=0))


def test_a_model_that_diverges_fails_validation():
    result = parc.find_transitions(
        train_with_extra_channel(lambda x: x * 1.01 ** np.arange(400)), (0, 1.4)
    )
    assert (result.learned, result.doubts[0].cause) == (False, DiagnosticCode.DIVERGES)


def test_a_crossing_behind_an_unstable_mode_is_no_transition():
    def relax_into_well(start):
        values = [0.2 * start]
        for _ in range(399):
            values.append(values[-1] + 0.05 * (values[-1] - values[-1] ** 3))
        return values

    result = parc.find_transitions(train_with_extra_channel(relax_into_well), (0, 1.4))
    assert (result, result.doubts[0].cause) == ([], DiagnosticCode.CONTRADICTED)


def test_a_linear_system_has_no_onset():
    (hopf,) = parc.find_transitions(parc.train(make_ring_downs()), (0, 1.4))
    assert (hopf.parameter, hopf.onset) == (pytest.approx(1, abs=0.01), "undetermined")


@pytest.mark.slow
def test_find_transitions_agrees_with_the_forecast():
    covered = 0
    for seed in range(10):
        result = parc.forecast(make_ring_downs(0.02, seed, variables=1), (0, 1.4))
        for (hopf,) in (result.transitions, parc.find_transitions(result.model, (0, 1.4))):
            assert (hopf.kind, hopf.onset) == ("neimark-sacker", "undetermined")
            assert hopf.interval == pytest.approx((1, 1), abs=0.01)
            covered += hopf.interval[0] < 1 < hopf.interval[1]
    assert covered >= 14  # of 20; a 90% interval falls short of this once in 80 tries


def test_two_reservoirs_with_the_same_error_are_outvoted():
    model = train_preset(
        "vanderpol", seed=523, size=80, spectral_radius=2.4751300333877335,
        leak_rate=0.6316746073636161, parameter_gain=2.080301492400925,
    )  # fmt: skip
    result = parc.find_transitions(model, parc.preset("vanderpol").bounds)
    assert (result, result.doubts[0].cause) == ([], DiagnosticCode.UNCONFIRMED)


@pytest.mark.parametrize(
    ("value", "interval", "expected"),
    [
        (1550.10312, (1550.1021, 1550.1043), ("1550.1031", "1550.1021", "1550.1043")),
        (3.624056, (3.55, 3.71), ("3.62", "3.55", "3.71")),
        (-24_071.3, (-25_200, -22_950), ("-24100", "-25200", "-22900")),
        (2.52e-9, (2.3e-9, 2.74e-9), ("2.5e-9", "2.3e-9", "2.8e-9")),
    ],
)
def test_only_the_digits_that_the_interval_supports_are_printed(value, interval, expected):
    assert parc.Transition("fold", value, interval=interval).rounded_values == expected


@pytest.mark.parametrize("cause", DiagnosticCode)
def test_every_code_formats_a_message(cause):
    message = Diagnostic(cause, (1, 2), 0.5, "flip").format_message(parc.Labels(parameter="{wind}"))
    assert message.endswith((".", "flip"))
    assert "{" not in message.replace("{wind}", "")


def test_a_torus_that_one_reservoir_makes_chaotic_has_no_crisis():
    model = train_preset(
        "paper-torus",
        spectral_radius=1.341030949944069,
        parameter_gain=0.9656635774991889,
        seed=259,
    )
    result = parc.find_transitions(model, (0.8, 1.1))
    assert result.doubts[0].cause in (DiagnosticCode.UNCONFIRMED, DiagnosticCode.BREAKDOWN)
    assert "crisis" not in [transition.kind for transition in result]


def test_a_pair_that_is_lost_among_the_leading_eigenvalues_supports_no_claim():
    experiment = draw_experiment(915013)
    transitions = parc.find_transitions(parc.train(experiment.recordings), experiment.bounds)
    assert transitions.learned
    assert experiment.find_gross_error(transitions.status, transitions) is None
