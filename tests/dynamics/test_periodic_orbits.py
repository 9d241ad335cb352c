import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import fsolve

from parc_dash.dynamics.bifurcations import find_bifurcations
from parc_dash.dynamics.periodic_orbits import continue_cycle, find_cycle
from parc_dash.systems.built_in import KNOWN_TRANSITIONS, get_system
from testbed.systems import make_flow
from tests.support import train_preset


def find_stable_cycle(system, start, parameter):
    state = system.compute_trajectory(np.array(start, float), parameter, 1500, 1e-8)[-1]
    return find_cycle(system, system.compute_orbit(state, parameter, 250), parameter)


def find_instability(cycle, bounds):
    branch = continue_cycle(cycle, bounds, bounds[1] - bounds[0])
    (point,) = find_bifurcations(cycle.return_map, branch)
    return point


def make_rotation(growth):
    """Return a flow with angular frequency 1.7 and the radial growth rate `growth(r², ε)`."""

    def rule(x, y, eps):
        rate = growth(x * x + y * y, eps)
        return rate * x - 1.7 * y, rate * y + 1.7 * x

    return rule


def test_period_and_multiplier_of_a_cycle_with_a_non_integer_period():
    cycle = find_stable_cycle(
        make_flow(make_rotation(lambda r2, eps: eps - r2), 2, 0.2), [0.5, 0], 0.1
    )
    period = 2 * np.pi / 1.7
    assert cycle.period * 0.2 == pytest.approx(period, rel=1e-6)
    assert cycle.multipliers == pytest.approx([np.exp(-0.2 * period)], rel=1e-5)


def test_fold_of_cycles():
    system = make_flow(make_rotation(lambda r2, eps: eps + r2 - r2 * r2), 2, 0.2)
    point = find_instability(find_stable_cycle(system, [1, 0], -0.1), (-0.4, -0.1))
    assert (point.kind, point.is_turning_point) == ("fold", True)
    assert point.parameter == pytest.approx(-0.25, abs=1e-6)


def test_torus_bifurcation():
    rotate = make_rotation(lambda r2, eps: 1 - r2)

    def rule(x, y, z, w, eps):
        rate = eps - 0.3 * (x * x + y * y) - z * z - w * w
        return *rotate(x, y, eps), rate * z - 0.4 * w, rate * w + 0.4 * z

    cycle = find_stable_cycle(make_flow(rule, 4, 0.2), [1, 0, 0.1, 0], 0.2)
    point = find_instability(cycle, (0.2, 0.43))
    assert point.kind == "neimark-sacker"
    assert (point.parameter, point.rotation_number) == pytest.approx((0.3, 0.4 / 1.7), abs=1e-6)


def test_the_logistic_two_cycle_doubles_at_one_plus_root_six():
    cycle = find_stable_cycle(get_system("logistic"), [0.3], 3.2)
    assert (cycle.period, cycle.multipliers[0]) == pytest.approx((2, 4 + 2 * 3.2 - 3.2**2))
    assert find_instability(cycle, (3.2, 3.5)).parameter == pytest.approx(1 + 6**0.5, abs=1e-9)


def test_rossler_period_doubling_agrees_with_shooting_on_the_equations():
    system = get_system("rossler")

    def compute_residuals(unknowns):
        x, z, period, c = unknowns

        def compute_rates(_, state):
            u, tangent = state[:3], state[3:].reshape(3, 3)
            jacobian = np.array([[0, -1, -1], [1, 0.2, 0], [u[2], 0, u[0] - c]])
            return [*system.rule(*u, c), *(jacobian @ tangent).ravel()]

        end = solve_ivp(
            compute_rates,
            (0, period),
            [x, 0, z, *np.eye(3).ravel()],
            "DOP853",
            rtol=1e-10,
            atol=1e-10,
        ).y[:, -1]
        return [*(end[:3] - [x, 0, z]), np.linalg.det(end[3:].reshape(3, 3) + np.eye(3))]

    *_, period, c = fsolve(compute_residuals, [-4, 0.03, 5.77, 2.83])
    assert KNOWN_TRANSITIONS["rossler"][0][1:3] == pytest.approx((c, 0.5 / period), abs=1e-5)
    cycle = find_stable_cycle(system, system.initial_state, 2.6)
    assert find_instability(cycle, (2.6, 3.0)).parameter == pytest.approx(c, abs=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_newton_iteration_finds_the_doubled_cycle_of_a_reservoir(seed):
    model, parameters = train_preset("rossler", seed=seed), np.array([2.9])
    state = model.map.run(model.initialise_states(parameters), parameters, 8000)[1][:, 0]
    cycle = find_cycle(model.map, model.map.compute_orbit(state, 2.9, 400), 2.9)
    assert cycle.return_map.return_count == 2
    assert cycle.orbit.end_state == pytest.approx(cycle.point.state, abs=1e-9)
