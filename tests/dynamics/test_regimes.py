import numpy as np
import pytest

from parc_dash.dynamics.envelope import Envelope
from parc_dash.dynamics.regimes import _is_torus, classify_regime
from parc_dash.systems.built_in import get_system
from tests.support import DELAYED_LOGISTIC, train_preset


@pytest.mark.parametrize(
    ("system", "start", "parameter", "name", "period"),
    [
        (get_system("logistic"), [0.3], 2.999, "fixed point", None),
        (get_system("logistic"), [0.3], 3.5, "cycle", 4),
        (get_system("logistic"), [0.3], 3.835, "cycle", 3),
        (get_system("logistic"), [0.3], 3.9, "chaos", None),
        (get_system("logistic"), [0.3], 4.01, "collapse", None),
        (DELAYED_LOGISTIC, [0.4, 0.4], 2.05, "cycle", None),
    ],
)
def test_regimes_of_maps(system, start, parameter, name, period):
    envelope = Envelope.from_series(np.linspace(0, 1, 9)[:, None].repeat(len(start), axis=1))
    regime = classify_regime(system, np.array(start), parameter, envelope)
    assert (regime.name, regime.cycle and regime.cycle.period) == (name, period)


@pytest.mark.parametrize("parameter", [3.5, 4.0, 4.15])
def test_a_multi_loop_cycle_is_not_a_torus(parameter):
    system = get_system("rossler")
    state = system.compute_trajectory(np.ones(3), parameter, 6000, 1e-8)[-1]
    assert not _is_torus(system, state, parameter)


@pytest.mark.parametrize("parameter", [0.96, 0.98, 0.99])
def test_a_torus_near_a_resonance_is_not_a_cycle(parameter):
    model, parameters = train_preset("torus"), np.array([parameter])
    start = model.map.run(model.initialise_states(parameters), parameters, 2000)[1]
    assert classify_regime(model.map, start[:, 0], parameter, model.envelope).name == "torus"
