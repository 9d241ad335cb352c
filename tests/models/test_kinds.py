"""What every kind of reservoir must do, and the equations of the two that have no network."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import parc_dash as parc
from parc_dash.models.monomials import Monomials, count_monomials
from parc_dash.models.registry import DEFAULT_SETTINGS, RESERVOIR_DEFAULTS

KINDS = [
    parc.Hyperparameters(size=40, density=0.2, ridge=1e-4),
    parc.NextGeneration(degree=3, ridge=1e-4),
    parc.NextGeneration(degree=2, delays=3, spacing=2, ridge=1e-4),
    parc.DelayLine(size=30, feedback=0.6, ridge=1e-4),
    parc.StateSpace(degree=3, hidden=0),
]


def test_every_kind_is_public_and_is_tested_here():
    assert {each.kind.name for each in KINDS} == set(DEFAULT_SETTINGS)
    for each in DEFAULT_SETTINGS.values():
        assert type(each).__name__ in parc.__all__
    assert all(
        {"ridge", "noise", "seed"} <= each.get_field_specs().keys() for each in RESERVOIR_DEFAULTS
    )
    with pytest.raises(parc.ParcError, match="such as NextGeneration"):
        parc.train(parc.simulate("logistic", [2.7], 9), "delay-line")


@pytest.fixture(params=KINDS, ids=lambda each: each.kind.name)
def model(request, recordings):
    return parc.train(recordings, request.param)


def test_the_jacobian_matches_finite_differences(model):
    states = model.initialise_states(np.array([3.6, 3.7]))
    state, nudges = states[:, 1], 1e-6 * np.eye(len(states))
    differences = [model.map.step(state + h, 3.7) - model.map.step(state - h, 3.7) for h in nudges]
    jacobian = model.map.compute_jacobian(state, 3.7)
    np.testing.assert_allclose(jacobian, np.transpose(differences) / 2e-6, atol=1e-7)
    tangents = np.random.default_rng(0).normal(size=(len(states), 3, 2))
    stepped, carried = model.map.propagate_tangents(states, tangents, np.array([3.6, 3.7]))
    np.testing.assert_allclose(stepped[:, 1], model.map.step(state, 3.7), atol=1e-12)
    np.testing.assert_allclose(carried[..., 1], jacobian @ tangents[..., 1], atol=1e-10)
    (multiply,) = model.map.linearise(state[None], 3.7)
    np.testing.assert_allclose(multiply(tangents[..., 1]), carried[..., 1], atol=1e-10)


def test_a_batch_of_runs_is_the_map_applied_again_and_again(model):
    states = model.initialise_states(np.array([3.6, 3.7]))
    outputs, ends = model.map.run(states, np.array([3.6, 3.7]), 20)
    orbit = model.map.compute_orbit(states[:, 0], 3.6, 20)
    np.testing.assert_allclose(outputs[0], model.map.observe(orbit[:-1]), atol=1e-10)
    np.testing.assert_allclose(ends[:, 0], orbit[-1], atol=1e-10)


def test_it_predicts_what_follows_a_history(model, recordings):
    predicted = model.predict(3.65, 3, recordings[0].slice_samples(0, 300))
    np.testing.assert_allclose(predicted, recordings[0].values[300:303], atol=2e-3)


def test_its_file_holds_all_of_it(model, tmp_path):
    parc.save(model, tmp_path / "model.npz")
    loaded = parc.load(tmp_path / "model.npz")
    assert loaded.settings == model.settings
    np.testing.assert_allclose(loaded.predict(3.6, 100), model.predict(3.6, 100), atol=1e-10)


@pytest.mark.parametrize("settings", RESERVOIR_DEFAULTS, ids=lambda each: each.kind.name)
def test_defaults_do_not_depend_on_units(settings):
    settled, found = parc.simulate("stuart-landau", [3.65, 3.70, 3.75]), []
    for gain, level, unit, origin in ((1, 0, 1, 0), (3, 2.5, 1, 0), (1e-4, 0, -0.01, 1550)):
        data = [
            parc.Recording(origin + unit * r.parameter, level + gain * r.values) for r in settled
        ]
        bounds = origin + unit * np.array([3.4, 3.8])
        (hopf,) = parc.find_transitions(parc.train(data, settings), bounds)
        found.append((hopf.parameter - origin) / unit)
    assert found[1] == pytest.approx(found[0], abs=1e-6)
    assert found == pytest.approx([3.625] * 3, abs=5e-4)


def test_the_monomials_are_all_there():
    x, p = np.array([2.0, 3, 5]), 7.0
    wanted = [
        np.prod(factors) * p**power
        for power in (0, 1)
        for count in range(4 - power)
        for factors in combinations_with_replacement(x, count)
    ]
    assert sorted(Monomials(3, 3, 1)(np.append(x, [p, 1]))) == sorted(wanted)
    assert count_monomials(3, 3, 1) == len(wanted)
    with pytest.raises(parc.ParcError, match="features of 4 variables; the limit"):
        parc.train(parc.preset("cycle").recordings(), parc.NextGeneration(degree=9, delays=6))


def test_polynomial_features_learn_a_polynomial_map_exactly():
    preset = parc.preset("logistic")
    model = parc.train(preset.recordings(), preset.settings_for("next-generation"))
    assert model.eigenvalues(3.4) == pytest.approx([2 - 3.4], abs=1e-8)
    found = parc.find_transitions(model, (2.6, 3.5))
    assert [each.parameter for each in found] == pytest.approx([3, 1 + 6**0.5], abs=1e-6)


def test_the_delay_line_solves_its_delay_equation(recordings):
    settings = parc.DelayLine(size=8, feedback=0.7, separation=0.3)
    node, random = settings.build_reservoir(recordings).neurons, np.random.default_rng(0)
    before, inputs = random.uniform(-1, 1, 8), random.normal(size=6)
    levels = [before[-1]]
    for delayed, drive in zip(before, node.mask @ inputs, strict=True):
        target = np.tanh(0.7 * delayed + drive)
        solved = solve_ivp(
            lambda _, x, y=target: y - x, (0, 0.3), levels[-1:], rtol=1e-11, atol=1e-12
        )
        levels.append(solved.y[0, -1])
    np.testing.assert_allclose(node.advance(before, inputs), levels[1:], atol=1e-9)


def test_the_general_features_train_on_recordings_with_long_tails():
    keys = {"start": [0.9], "train": [0.18, 0.2, 0.22], "range": [0.15, 0.3]}
    fishery = parc.preset(parc.equations(lambda x, p: x * (1 - x) - p, **keys))
    model = parc.train(fishery.recordings(), fishery.settings_for("next-generation"))
    (fold,) = parc.find_transitions(model, fishery.bounds)
    assert fold.parameter == pytest.approx(0.25, abs=1e-5)
