from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import parc_dash as parc
from parc_dash.datasets.presets import PRESETS
from parc_dash.exceptions import ParcError
from parc_dash.systems.built_in import get_system


@pytest.mark.parametrize(
    "preset", {p.system: p for p in PRESETS.values()}.values(), ids=lambda p: p.name
)
def test_the_map_agrees_with_the_trajectory_and_its_jacobian_with_differences(preset):
    system, parameter = preset.system, preset.training[0]
    state = system.find_attractor_state(parameter)
    assert system.step(state, parameter) == pytest.approx(
        system.compute_trajectory(state, parameter, 1)[0], abs=1e-4
    )
    nudges = 1e-6 * np.eye(len(state))
    columns = [
        system.step(state + h, parameter) - system.step(state - h, parameter) for h in nudges
    ]
    np.testing.assert_allclose(
        system.compute_jacobian(state, parameter), np.transpose(columns) / 2e-6, atol=1e-7
    )


def test_simulated_stuart_landau_solves_the_equation_in_its_complex_form():
    (recording,) = parc.simulate("stuart-landau", [0.9], steps=200)
    start = recording.values[0, ::2] + 1j * recording.values[0, 1::2]

    def rates(_, z):
        return (1 + np.array([2j, 7j]) - abs(z) ** 2) * z + 0.9 * (z[::-1] - z)

    z = solve_ivp(rates, (0, 199 * 0.05), start, "DOP853", rtol=1e-11, atol=1e-11).y[:, -1]
    assert recording.values[-1] == pytest.approx(
        np.column_stack([z.real, z.imag]).ravel(), abs=1e-7
    )


def test_the_food_chain_starts_on_its_chaotic_attractor():
    assert all(r.values[:, 2].min() > 0.5 for r in parc.simulate("food-chain", [0.97, 0.98, 0.99]))


@pytest.mark.parametrize("parameter", [-6.61, 0.5])
def test_an_orbit_that_runs_away_is_given_up_after_bounded_work(parameter):
    rossler, calls = get_system("rossler"), []
    counted = replace(rossler, rule=lambda *given: calls.append(1) or rossler.rule(*given))
    with pytest.raises(ParcError, match="runs away"):
        counted.compute_trajectory(rossler.find_attractor_state(2.4), parameter, 30_000)
    assert len(calls) < 300_000
