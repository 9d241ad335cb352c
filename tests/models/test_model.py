"""The public interface of a trained model."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import parc_dash as parc


def test_eigenvalues_are_complete_ordered_and_cross_at_the_transition(model):
    below, above = model.eigenvalues(3.61), model.eigenvalues(3.64)
    assert below.shape == (300,)
    assert (np.diff(np.abs(below)) <= 0).all()
    # The true pair is exp(λ·dt), with λ = 1 − ε + √(ε² − 6.25) + 4.5i.
    expected = np.exp(0.05 * (1 - 3.61 + np.sqrt(3.61**2 - 6.25) + 4.5j))
    assert below[0] == pytest.approx(expected, abs=1e-4)
    assert abs(below[0]) < 1 < abs(above[0])


def test_the_fixed_point_is_invariant_and_matches_the_true_system(model):
    state = model.find_fixed_point(3.5)
    np.testing.assert_allclose(model.map.step(state, 3.5), state, atol=1e-9)
    assert np.abs(model.map.observe(state)).max() < 5e-3


@pytest.mark.parametrize("seed", range(4))
def test_default_settings_locate_the_hopf_bifurcation_from_steady_data(seed):
    """Steady orbits do not determine their radial stability, so training noise must."""
    recordings = parc.simulate("stuart-landau", [3.65, 3.70, 3.75])
    model = parc.train(recordings, parc.Hyperparameters(seed=seed))
    below, above = model.predict([3.61, 3.70], 4000)[:, -500:].std(axis=1)
    assert below.max() < 1e-4
    assert above == pytest.approx(recordings[1].values.std(axis=0), rel=0.02)
    assert parc.find_transitions(model, (3.4, 3.8))[0].parameter == pytest.approx(3.625, abs=1e-3)


def test_the_seed_determines_the_result(recordings):
    first, repeated, other = (
        parc.train(recordings, parc.Hyperparameters(size=50, density=0.1, seed=seed))
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first.map.readout, repeated.map.readout)
    assert not np.allclose(first.map.readout, other.map.readout)


RAMP = np.arange(20.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: parc.Hyperparameters(leak_rate=0), r"Leak rate α \(leak_rate\) must be"),
        (lambda m: parc.Hyperparameters(size=2.5), "whole number"),
        (lambda m: parc.Hyperparameters(ridge=float("nan")), "Ridge"),
        (lambda m: parc.Hyperparameters(rho=1), "no setting 'rho'"),
        (lambda m: parc.Recording(1, [0, np.nan]), "NaN or infinity at row 1"),
        (lambda m: parc.Recording(1, [[1, 2], [3]]), "regular array"),
        (lambda m: parc.Recording(1, RAMP, dt=0), "positive"),
        (lambda m: parc.train([]), "one or more"),
        (lambda m: parc.train([parc.Recording(1, [1.0])]), "one sample"),
        (lambda m: parc.train([parc.Recording(1, RAMP), parc.Recording(2, RAMP, 2)]), "dt = 2"),
        (lambda m: parc.train([parc.Recording(1, RAMP), *m.recordings]), "4 variables"),
        (lambda m: parc.train(m.recordings, m.settings.replace(ridge=0)), "singular"),
        (lambda m: m.predict(3.6, 0), "steps"),
        (lambda m: m.predict(3.6, 10**10), "steps"),
        (lambda m: m.predict(np.nan), "finite"),
        (lambda m: m.predict(3.6, history=parc.Recording(1, RAMP)), "4 variables"),
        (lambda m: parc.find_transitions(m, (3, 3)), "two different numbers"),
        (lambda m: parc.simulate("pendulum", [1]), "choose from"),
        (lambda m: parc.simulate("logistic", [5]), "infinity"),
    ],
)
def test_bad_input_names_its_cause(model, call, message):
    with pytest.raises(parc.ParcError, match=message):
        call(model)


def test_settings_and_data_are_immutable(model):
    with pytest.raises(ValueError, match="frozen"):
        model.settings.size = 3
    with pytest.raises(ValueError, match="read-only"):
        model.recordings[0].values[0] = 1


def test_importing_the_library_loads_no_web_framework():
    code = "import sys, parc_dash.cli; print({'dash', 'flask', 'plotly'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_request_that_exceeds_free_memory_is_rejected_before_it_runs(model, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=4e9))
    with pytest.raises(parc.ParcError, match=r"GB of memory, and 4\.0 GB are free"):
        model.predict(np.linspace(3.4, 3.8, 5_000_000), 1)
    with pytest.raises(parc.ParcError, match="fewer radii"):
        parc.lyapunov(np.ones(1000), settings=parc.Hyperparameters(size=3000), count=3000, steps=16)
