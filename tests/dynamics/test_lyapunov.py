import numpy as np
import pytest

from parc_dash.dynamics.lyapunov import (
    LyapunovExponents,
    compute_entropy_rate,
    compute_kaplan_yorke_dimension,
    compute_lyapunov_exponents,
    make_tangent_step,
)
from parc_dash.systems.built_in import get_system
from tests.support import HENON


@pytest.mark.parametrize(
    ("system", "parameter", "start", "published", "tolerance"),
    [
        (get_system("lorenz"), 28, [1, 1, 1], [0.9056, 0, -14.5723], 0.015),
        (get_system("rossler"), 5.7, [1, -3, 0], [0.0714, 0, -5.3943], 0.01),
        (HENON, 1.4, [0, 0], [0.41922, -1.62319], 0.003),
        (get_system("logistic"), 4 - 1e-12, [0.3], [np.log(2)], 0.002),
    ],
    ids=["lorenz", "rossler", "henon", "logistic"],
)
def test_published_spectra(system, parameter, start, published, tolerance):
    starts = system.compute_trajectory(np.array(start, float), parameter, 64 * 53, 1e-8)[
        52::53
    ].T * (1 - 1e-9)
    result = compute_lyapunov_exponents(
        make_tangent_step(system, parameter), starts, count=3, steps=2000, warmup=200
    )
    values = result.values.mean(axis=1) / system.dt
    assert values == pytest.approx(published, abs=tolerance)
    assert values[0] == pytest.approx(published[0], rel=0.03)


def test_a_run_that_is_still_drifting_is_not_converged():
    def advance(states, tangents, step):
        return states, tangents * np.exp([0.1, step / 400])

    result = compute_lyapunov_exponents(advance, np.zeros((1, 2)), steps=400, warmup=0)
    assert result.has_converged.tolist() == [True, False]
    assert result.compute_finite_time(100)[:, 1] == pytest.approx(
        [0.125, 0.375, 0.625, 0.875], abs=2e-3
    )


def test_dimension_and_entropy():
    lorenz = np.array([0.9056, 0, -14.5723])
    assert compute_kaplan_yorke_dimension(lorenz) == pytest.approx(2.0621, abs=1e-4)
    assert compute_kaplan_yorke_dimension(np.array([-0.1, -1])) == 0
    assert compute_kaplan_yorke_dimension(np.array([0.3, -0.1])) is None
    assert compute_entropy_rate(np.array([0.3, 0.1, -1])) == pytest.approx(0.4)


def test_the_error_is_the_scatter_of_independent_runs():
    runs = LyapunovExponents(np.random.default_rng(0).normal(0.3, 2, (800, 1, 500)), np.empty(0))
    assert np.sqrt(np.square(runs.standard_error).mean()) == pytest.approx(
        2 / np.sqrt(800), rel=0.05
    )
