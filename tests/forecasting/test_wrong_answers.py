"""Systems and faults on which an answer can be confidently wrong, each with its exact value."""

from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter

import parc_dash as parc
from parc_dash.datasets.random_experiments import draw_experiment
from parc_dash.forecasting.preprocessing import preprocess
from parc_dash.inference.outcomes import DiagnosticCode
from testbed.literature_experiments import TUNING_EXPERIMENTS
from testbed.systems import make_flow, make_map
from tests.support import make_ring_downs

CASES = Path(__file__).parents[3] / "shared" / "cases"
BISTABLE_VALUES = (-0.15, -0.1, -0.05, 0)


def compute_bistable_rates(x, y, m):
    """Return r′ = r(m + r² − r⁴), whose large cycle ends in a fold at m = −¼."""
    growth = m + (x * x + y * y) - (x * x + y * y) ** 2
    return growth * x - 2 * y, growth * y + 2 * x


def assert_covers(transitions, kind, value):
    assert transitions[0].kind == kind
    assert transitions[0].interval[0] < value < transitions[0].interval[1]


def test_a_typed_bistable_oscillator_ends_in_a_fold_of_cycles():
    keys = {"start": [1, 0], "train": BISTABLE_VALUES[:3], "range": (-0.6, 0)}
    example = parc.preset(parc.equations(compute_bistable_rates, **keys))
    transitions = parc.find_transitions(
        parc.train(example.recordings(), example.settings), (-0.6, 0)
    )
    assert [known[:2] for known in example.known] == [
        ("cycle-fold", pytest.approx(-0.25, abs=1e-5))
    ]
    assert_covers(transitions, "cycle-fold", -0.25)
    assert [transition.onset for transition in transitions] == ["jump"]


def test_the_fixed_point_of_a_bistable_oscillator_is_not_reported_unless_it_was_recorded():
    system = make_flow(compute_bistable_rates, 2, 0.13, start=(1, 0))
    kicked = parc.simulate(system, BISTABLE_VALUES, 100, runs=5, kick=0.15)
    result = parc.forecast(kicked, (-0.45, 0))
    assert_covers(result.transitions, "cycle-fold", -0.25)
    assert len(result.transitions) == 1
    steady = parc.find_transitions(
        parc.train(parc.simulate(system, BISTABLE_VALUES, 1000)), (-0.7, 0)
    )
    assert (steady, steady.doubts[0].cause) == ([], DiagnosticCode.AMBIGUOUS_KIND)


@pytest.mark.parametrize("stated", [None, 0.04])
def test_intervals_allow_for_an_error_in_the_logged_parameter(stated):
    errors = {0.2: 0.03, 0.4: -0.05, 0.6: 0.04, 0.8: -0.04}
    logged = [
        parc.Recording(r.parameter + errors[r.parameter], r.values, r.dt)
        for r in make_ring_downs(0.02)
    ]
    result = parc.forecast(logged, (0.2, 1.4), parameter_error=stated)
    assert_covers(result.transitions, "neimark-sacker", 1)


def test_a_negative_parameter_error_is_refused():
    with pytest.raises(parc.ParcError, match="parameter_error is a standard deviation"):
        parc.forecast(make_ring_downs(), (0.2, 1.4), parameter_error=-0.1)


def test_intervals_allow_for_a_dependence_that_is_no_polynomial():
    system = make_map(lambda x, eps: (2.1 + 1 / eps) * x * (1 - x), start=(0.6,))
    recordings = parc.simulate(system, [1.3, 1.45, 1.6], 14, runs=30, kick=0.1)
    for transitions in (
        parc.forecast(recordings, (0.9, 1.8), parameter_error=0).transitions,
        parc.find_transitions(parc.train(recordings, parc.NextGeneration()), (0.9, 1.8)),
    ):
        assert_covers(transitions, "flip", 1 / 0.9)


def test_two_equal_real_eigenvalues_are_no_hopf_bifurcation():
    system = make_flow(lambda x, y, eps: (eps * x - x**3, eps * y - y**3), 2, 0.1, start=(0, 0))
    random = np.random.default_rng(0)
    recordings = [
        parc.Recording(r.parameter, random.normal(r.values, 0.002), r.dt)
        for r in parc.simulate(system, [-1, -0.75, -0.5], 100, runs=5, kick=0.7)
    ]
    result = parc.forecast(recordings, (-1.2, 0.5))
    assert_covers(result.transitions, "pitchfork", 0)
    assert result.transitions[0].frequency is None


@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in (1, 2, 3))])
def test_many_channels_that_slow_alike_have_no_frequency(seed):
    random = np.random.default_rng(seed)
    recordings = [
        parc.Recording(a, lfilter([1], [1, -a], random.normal(size=(1500, 64)), axis=0))
        for a in (0.6, 0.7, 0.8, 0.9)
    ]
    result = parc.forecast(recordings, (0.6, 1.2))
    (transition,) = (*result.transitions, *result.guesses)
    assert (transition.frequency, transition.parameter) == (None, pytest.approx(1, abs=0.07))


def test_no_range_is_called_safe_across_a_transition_among_the_recordings():
    recordings = parc.simulate("logistic", [2.8, 2.9, 3.05, 3.1], 30, runs=20, kick=0.1)
    result = parc.forecast(recordings, (2.6, 3.3))
    assert_covers(result.transitions, "flip", 3)
    assert (result.safe, result.advice) == (None, [])


def test_held_out_recordings_of_a_forced_system_are_preprocessed_like_the_others():
    (experiment,) = [
        experiment for experiment in TUNING_EXPERIMENTS if experiment.spec.name == "Driven pendulum"
    ]
    recordings, held = (
        experiment.simulate_recordings("kicked", 0.005, 0),
        experiment.get_parameters("kicked")[1],
    )
    data = preprocess(recordings)
    assert data.transform(recordings)[0].values == pytest.approx(data.full_recordings[0].values)
    (test,) = parc.forecast(recordings, experiment.get_bounds("kicked"), hold_out=[held]).held_out
    patterns = preprocess([r for r in recordings if r.parameter != held]).transform(recordings)
    first = next(r for r in patterns if r.parameter == pytest.approx(held))
    assert np.isin(test.actual[0], first.values).all()


def test_the_divergence_of_reservoirs_at_a_synchronisation_is_no_crisis():
    def couple(x, y, eps):
        first, second = 4 * x * (1 - x), 4 * y * (1 - y)
        return first + eps * (second - first), second + eps * (first - second)

    recordings = parc.simulate(make_map(couple, 2, (0.3, 0.6)), [0.2, 0.22, 0.24], 3000)
    result = parc.forecast(recordings, (0.2, 0.3))
    assert (result.status, result.doubts[0].cause) == ("unreliable", DiagnosticCode.BREAKDOWN)


def test_a_reservoir_on_noisy_recordings_gives_the_answer_of_the_forecast():
    recordings = make_ring_downs(0.1)
    transitions = parc.find_transitions(parc.train(recordings), (0.2, 1.3))
    assert transitions[0].interval == parc.forecast(recordings, (0.2, 1.3)).transitions[0].interval
    assert "Noise biases a reservoir" in transitions[0].note


@pytest.mark.skipif(not CASES.exists(), reason="the cases are not beside the checkout")
@pytest.mark.parametrize(
    ("name", "bounds", "kind", "value"),
    [
        ("bistable-kicked", (-0.45, 0), "cycle-fold", -0.25),
        ("parameter-error", (1.5, 2.3), "neimark-sacker", 2),
        ("reciprocal-parameter", (0.9, 1.8), "flip", 1 / 0.9),
        ("double-real", (-1.2, 0.5), "pitchfork", 0),
    ],
)
def test_recorded_cases(name, bounds, kind, value):
    assert_covers(parc.forecast(parc.read(CASES / f"{name}.csv"), bounds).transitions, kind, value)


def test_a_cycle_whose_multiplier_rises_is_not_called_clear():
    experiment = draw_experiment(231)
    assert (experiment.kind, experiment.style) == ("cycle-fold", "transient")
    result = parc.forecast(experiment.recordings, experiment.bounds)
    assert (result.status, result.doubts[0].cause) == ("unreliable", DiagnosticCode.LITTLE_MARGIN)


def test_a_cycle_that_shrinks_into_a_corner_has_an_interval_that_covers():
    experiment = draw_experiment(312)
    assert (experiment.name, experiment.faults) == ("supercritical Hopf", ("corner",))
    result = parc.forecast(experiment.recordings, experiment.bounds)
    assert_covers(result.transitions, "neimark-sacker", experiment.critical_value)
