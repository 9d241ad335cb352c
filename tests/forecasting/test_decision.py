"""Each kind of answer, and each reason for giving none."""

import numpy as np
import pytest

import parc_dash as parc
from parc_dash.inference.outcomes import DiagnosticCode
from testbed.classic_systems import CLASSIC_SYSTEMS
from testbed.literature_experiments import TUNING_EXPERIMENTS
from testbed.systems import make_map
from tests.support import make_ring_downs

EXPERIMENTS = {experiment.spec.name: experiment for experiment in TUNING_EXPERIMENTS}


def assert_first_covers(result, kind, exact):
    transition = result.transitions[0]
    assert transition.kind == kind
    assert transition.interval[0] < exact < transition.interval[1]
    return transition


@pytest.mark.parametrize(
    ("name", "style", "noise", "seed", "width"),
    [
        ("Greitzer's compressor", "kicked", 0.05, 2, 0.2),
        ("Cubic map", "noise-driven", 0.05, 0, 0.5),
        ("Cubic map", "settled", 0.05, 0, 0.2),
        ("Semenov's explosion", "kicked", 0.05, 0, 0.3),
        ("Cubic Chua circuit", "kicked", 0.05, 0, 0.5),
        ("SIS epidemic", "kicked", 0.02, 0, 0.2),
        ("Buckling beam", "kicked", 0.05, 0, 0.2),
        ("Driven pendulum", "kicked", 0.005, 0, 0.6),
    ],
)
def test_noisy_recordings_give_a_narrow_interval_that_covers(name, style, noise, seed, width):
    experiment = EXPERIMENTS[name]
    result = parc.forecast(
        experiment.simulate_recordings(style, noise, seed), experiment.get_bounds(style)
    )
    transition = assert_first_covers(result, experiment.kind, experiment.critical_value)
    assert np.ptp(transition.interval) < width * abs(
        experiment.get_parameters(style)[0] - experiment.critical_value
    )
    assert not result.safe[0] < experiment.critical_value < result.safe[1]


def test_a_pitchfork_beside_a_variable_that_follows_the_parameter():
    system, random = (
        make_map(lambda x, y, eps: (x * (y - x * x), (y + eps) / 2), 2),
        np.random.default_rng(0),
    )
    data = [
        parc.Recording(eps, run + random.normal(0, 0.002, run.shape))
        for eps in np.repeat([0.7, 0.8, 0.9], 20)
        for run in [
            system.compute_trajectory(random.uniform(-0.15, 0.15, 2) + np.array([0, eps]), eps, 30)
        ]
    ]
    (transition,) = parc.forecast(data, (0.7, 1.2)).transitions
    assert (transition.kind, transition.parameter) == ("pitchfork", pytest.approx(1, abs=0.01))


def test_a_fold_of_cycles():
    (case,) = [entry for entry in CLASSIC_SYSTEMS if entry.name == "Bautin"]
    transition = parc.forecast(case.simulate_recordings(0, seed=1), case.bounds).transitions[0]
    assert transition.kind == "cycle-fold"
    assert transition.interval[0] < -0.25 < transition.interval[1]


def test_a_fold_of_cycles_in_noise_is_not_taken_for_a_hopf_bifurcation():
    (case,) = [entry for entry in CLASSIC_SYSTEMS if entry.name == "Bautin"]
    for seed in (0, 1, 17):
        result = parc.forecast(case.simulate_recordings(0.02, seed), case.bounds)
        if result.transitions:
            assert_first_covers(result, "cycle-fold", -0.25)
        else:
            assert result.doubts[0].cause is DiagnosticCode.AMBIGUOUS_KIND
            assert [guess.kind for guess in result.guesses] == ["cycle-fold"]


def test_a_torus():
    """A period-2 orbit of one map, beside a rotation whose radius grows from ε = 1 on."""

    def step_map(x, y, z, eps):
        gain = (1 + 0.2 * (eps - 1)) / (1 + 0.1 * (y * y + z * z))
        return 3.2 * x * (1 - x), gain * (0.28 * y - 0.96 * z), gain * (0.96 * y + 0.28 * z)

    system, random = make_map(step_map, 3), np.random.default_rng(0)
    starts = random.uniform([0.45, -0.5, -0.5], [0.85, 0.5, 0.5], (20, 3))
    data = [
        parc.Recording(e, system.compute_trajectory(s, e, 40))
        for e in (0.4, 0.6, 0.8)
        for s in starts
    ]
    assert_first_covers(parc.forecast(data, (0.4, 1.3)), "torus", 1)


def test_a_crisis():
    data = parc.simulate("logistic", [3.88, 3.92, 3.96], 3000)
    assert_first_covers(parc.forecast(data, (3.96, 4.1)), "crisis", 4)


def test_white_noise_steady_states_and_two_values_are_not_called_clear():
    phases = 0.3 * np.arange(900)[:, None] + [0, 1]
    waves = [parc.Recording(eps, np.sin(phases)) for eps in (0.2, 0.5, 0.8)]
    for recordings, cause in (
        (make_ring_downs(30), DiagnosticCode.ONLY_NOISE),
        (waves, DiagnosticCode.STEADY_STATE),
        (make_ring_downs()[:6], DiagnosticCode.TWO_VALUES),
    ):
        result = parc.forecast(recordings, (0.2, 0.83))
        assert (result.status, result.doubts[0].cause) == ("unreliable", cause)


def test_a_clear_range_is_said_to_hold_for_the_recorded_channels():
    result = parc.forecast(make_ring_downs(0.02), (0.2, 0.9))
    assert result.reason.startswith("The recorded channels show no approach to a transition")
    assert (result.status, result.safe) == ("none", (0.2, 0.9))


def test_the_next_value_lies_between_the_data_and_the_interval_and_is_the_one_advised():
    shifted = [parc.Recording(1550 + r.parameter, r.values, r.dt) for r in make_ring_downs(0.02)]
    result = parc.forecast(shifted, (1550.2, 1551.3))
    assert 1550.8 < result.next_value < result.safe[1] <= result.transitions[0].interval[0]
    assert result.advice[-1].startswith("Record next at ε = ")
    assert float(result.advice[-1].split("= ")[1][:-1]) == pytest.approx(
        result.next_value, abs=1e-3
    )
