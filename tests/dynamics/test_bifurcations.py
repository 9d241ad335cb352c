import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parc_dash.dynamics.bifurcations import find_bifurcations
from parc_dash.dynamics.continuation import (
    continue_branch,
    find_fixed_point,
)
from parc_dash.systems.built_in import KNOWN_TRANSITIONS, get_system
from testbed.systems import make_map
from tests.support import DELAYED_LOGISTIC, HENON


def locate_bifurcations(system, guess, parameter, bounds):
    state = find_fixed_point(system, np.array(guess, float), parameter)
    return find_bifurcations(system, continue_branch(system, state, parameter, bounds))


def make_spiral_map(angle, cubic):
    """Return z ↦ (1 + ε + cubic·|z|²)·exp(i·angle)·z, whose cycle has radius √(−ε/cubic)."""

    def rule(x, y, eps):
        gain = 1 + eps + cubic * (x * x + y * y)
        cos, sin = np.cos(angle), np.sin(angle)
        return gain * (cos * x - sin * y), gain * (sin * x + cos * y)

    return make_map(rule, 2)


def test_delayed_logistic_map():
    (point,) = locate_bifurcations(DELAYED_LOGISTIC, [0.4, 0.4], 1.7, (1.5, 2.4))
    assert (point.kind, point.onset) == ("neimark-sacker", "gentle")
    assert point.parameter == pytest.approx(2, abs=1e-9)
    assert point.rotation_number == pytest.approx(1 / 6)
    assert point.normal_form.coefficient == pytest.approx(-1 - np.sqrt(3) * 1j, abs=1e-5)


def test_logistic_flip_and_the_amplitude_of_its_two_cycle():
    (point,) = locate_bifurcations(get_system("logistic"), [0.6], 2.5, (2.2, 3.3))
    assert (point.kind, point.onset) == ("flip", "gentle")
    assert point.parameter == pytest.approx(3, abs=1e-9)
    r = 3.001
    assert abs(point.estimate_amplitudes(r)[0]) == pytest.approx(
        np.sqrt((r - 3) * (r + 1)) / (2 * r), rel=2e-3
    )
    assert point.estimate_amplitudes(2.999)[0] == 0


def test_henon_flip():
    (point,) = locate_bifurcations(HENON, [1, 0.3], 0.2, (0.1, 0.6))
    assert point.parameter == pytest.approx(0.75 * 0.7**2, abs=1e-9)


def test_subcritical_flip():
    system = make_map(lambda x, eps: (-(1 + eps) * x - x**3,))
    (point,) = locate_bifurcations(system, [0], -0.1, (-0.3, 0.23))
    assert (point.kind, point.onset) == ("flip", "jump")


def test_a_branch_is_continued_through_both_folds_of_a_hysteresis_loop():
    system = make_map(lambda x, eps: (x + 0.1 * (eps + x - x**3),))
    folds = locate_bifurcations(system, [-1.3], -0.9, (-1, 1))
    assert [(f.kind, f.onset, f.is_turning_point) for f in folds] == [("fold", "jump", True)] * 2
    assert [f.parameter for f in folds] == pytest.approx(np.array([2, -2]) / 27**0.5, abs=1e-9)
    assert abs(folds[0].normal_form.coefficient) == pytest.approx(0.1 * 3**0.5, rel=1e-5)


@given(st.floats(0.05, 1.4), st.floats(0.1, 5), st.sampled_from([-1, 1]))
def test_the_normal_form_gives_the_onset_and_radius_of_a_spiral(angle, cubic, sign):
    (point,) = locate_bifurcations(make_spiral_map(angle, sign * cubic), [0, 0], -0.1, (-0.2, 0.17))
    assert point.onset == ("jump" if sign > 0 else "gentle")
    assert point.rotation_number == pytest.approx(angle / (2 * np.pi))
    assert np.abs(point.estimate_amplitudes(-sign * 0.01)) == pytest.approx(
        np.sqrt(0.01 / cubic), rel=1e-4
    )


@pytest.mark.parametrize(
    ("system", "guess", "caveat"),
    [
        (make_spiral_map(np.pi / 2, -1), [0, 0], "1:4 resonance"),
        (make_spiral_map(2 * np.pi / 3, -1), [0, 0], "1:3 resonance"),
        (make_spiral_map(0.5, 0), [0, 0], "nonlinear term vanishes"),
        (make_map(lambda x, eps: ((1 + eps) * x - x**3,)), [0], "does not turn back"),
    ],
)
def test_resonant_and_degenerate_cases_have_a_caveat(system, guess, caveat):
    (point,) = locate_bifurcations(system, guess, -0.1, (-0.2, 0.17))
    assert point.onset == "undetermined"
    assert caveat in point.normal_form.caveat


def test_opposite_crossings_in_one_step_are_both_found():
    system = make_map(lambda x, y, eps: (-(1 + eps) * x + x**3, (1.001 - eps) * y), 2)
    bifurcations = locate_bifurcations(system, [0, 0], -0.1, (-0.2, 0.17))
    assert [(b.kind, round(b.parameter, 8)) for b in bifurcations] == [("flip", 0), ("fold", 0.001)]


@pytest.mark.parametrize(
    ("name", "start", "bounds", "onset"),
    [
        ("stuart-landau", 3.5, (3.4, 3.8), "gentle"),
        ("stuart-landau", 1.1, (0.83, 1.2), "undetermined"),
        ("van-der-pol", 0.8, (0.53, 0.9), "gentle"),
        ("lorenz", 23, (22, 26), "jump"),
    ],
)
def test_true_systems_have_their_exact_hopf_points(name, start, bounds, onset):
    system = get_system(name)
    x = np.sqrt(8 / 3 * 22)
    guess = [x, x, 22] if name == "lorenz" else [0] * 4
    points = sorted(
        locate_bifurcations(system, guess, start, bounds), key=lambda b: b.rotation_number
    )
    known = [
        k
        for k in KNOWN_TRANSITIONS[name]
        if k.kind == "neimark-sacker" and bounds[0] < k.parameter < bounds[1]
    ]
    assert [b.parameter for b in points] == pytest.approx([k.parameter for k in known], rel=2e-5)
    assert [b.rotation_number / system.dt for b in points] == pytest.approx(
        [k.frequency for k in known], rel=1e-5
    )
    assert len(known) == 2 or points[0].onset == onset


def test_the_reservoirs_predicted_amplitude_matches_a_long_run(model):
    branch = continue_branch(model.map, *model.central_fixed_point, (3.5, 3.75))
    (point,) = find_bifurcations(model.map, branch)
    parameter = point.parameter + 0.01
    predicted = np.abs(model.map.readout @ point.estimate_amplitudes(parameter))
    measured = np.ptp(model.predict(parameter, 20_000)[-500:], axis=0) / 2
    assert predicted == pytest.approx(measured, rel=0.05)
    assert model.map.compute_orbit(point.point.state, point.parameter, 3)[-1] == pytest.approx(
        point.point.state, abs=1e-8
    )
