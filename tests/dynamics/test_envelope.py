from dataclasses import replace

import numpy as np
import pytest

import parc_dash as parc
from parc_dash.dynamics.envelope import select_runner

PARAMETERS = np.full(8, 3.7)


def train_model(**overrides):
    recordings = parc.simulate("stuart-landau", [3.65, 3.70, 3.75], steps=600)
    model = parc.train(recordings, parc.Hyperparameters(size=60, density=0.2, **overrides))
    return model, model.sample_states(3.7, len(PARAMETERS))


@pytest.mark.parametrize("leak_rate", [1, 0.4])
def test_single_precision_runs_the_same_map(leak_rate):
    model, states = train_model(leak_rate=leak_rate)
    runner = select_runner(model.map, states, PARAMETERS, model.envelope)
    (outputs, ends), (exact, exact_ends) = (
        m.run(states, PARAMETERS, 30) for m in (runner, model.map)
    )
    assert 1e-9 < np.abs(outputs - exact).max() < 1e-3
    assert ends.dtype == float
    assert ends == pytest.approx(exact_ends, abs=1e-3)


def test_a_readout_that_amplifies_rounding_stays_in_double_precision():
    model, states = train_model()
    null_vector = np.linalg.svd(states.T)[2][-1]  # orthogonal to all of `states`
    ill_conditioned = replace(model.map, readout=model.map.readout + 1e5 * null_vector)
    assert ill_conditioned.observe(states.T) == pytest.approx(model.map.observe(states.T), abs=1e-8)
    assert select_runner(ill_conditioned, states, PARAMETERS, model.envelope) is ill_conditioned
