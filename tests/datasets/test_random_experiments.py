from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import parc_dash as parc
from parc_dash.datasets.random_experiments import SCENARIOS, NormalFormCoefficients, draw_experiment

COEFFICIENTS = NormalFormCoefficients(rate=0.05, angular_frequency=0.3, shear=0.2, power=2)


def run_scenario(scenario, mu, start):
    """Return the late part of an orbit, by SciPy's integrator for a flow: (dimension, samples)."""

    def evaluate(state):
        return scenario.rule(state[:, None], np.array([mu]), COEFFICIENTS)[:, 0]

    if scenario.is_flow:
        times = np.linspace(1900, 2000, 500)
        return solve_ivp(lambda _, x: evaluate(x), (0, 2000), start, t_eval=times, rtol=1e-6).y
    states = [start]
    for _ in range(2000):
        states.append(evaluate(states[-1]))
    return np.transpose(states[-100:])


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda s: f"{s.name}, {s.side}, {s.onset}")
def test_the_recorded_state_lasts_up_to_the_transition_and_not_beyond(scenario):
    start = np.ravel(scenario.attractor(np.array([0.3])))

    def measure_departure(mu):
        with np.errstate(all="ignore"):
            orbit = np.asarray(run_scenario(scenario, mu, start + 1e-3))
        sizes = np.linalg.norm(orbit, axis=0) if orbit.size else np.inf
        return (
            np.abs(sizes - np.linalg.norm(start)).min()
            if scenario.side > 0
            else np.max(np.abs(sizes - np.linalg.norm(start)))
        )

    before, beyond = (measure_departure(sign * 0.3 * scenario.side) for sign in (1, -1))
    assert before < 0.02 < 0.2 < beyond


@pytest.mark.parametrize("seed", range(6))
def test_a_seed_determines_an_experiment_whose_transition_is_in_range(seed):
    first, second = draw_experiment(seed), draw_experiment(seed)
    assert np.array_equal(first.recordings[-1].values, second.recordings[-1].values)
    assert first.bounds[0] < first.critical_value < first.bounds[1]
    assert len({recording.parameter for recording in first.recordings}) >= 3


def test_each_type_of_gross_error():
    experiment = replace(
        draw_experiment(0), kind="flip", onset="gentle", critical_value=3, frequency=0.5, distance=1
    )
    right = parc.Transition("flip", 3.3, 0.5, "undetermined", (3.2, 3.4))
    for changes, expected in (
        ({}, None),
        ({"kind": "fold"}, "kind"),
        ({"frequency": 0.25}, "frequency"),
        ({"onset": "jump"}, "onset"),
        ({"interval": (3.26, 3.4)}, "value"),
    ):
        assert experiment.find_gross_error("transition", [replace(right, **changes)]) == expected
    assert experiment.find_gross_error("none", []) == "missed"
    assert experiment.find_gross_error("unreliable", []) is None
