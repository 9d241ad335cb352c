"""Stochastic systems whose parameter drifts towards a bifurcation."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy import exp, sin, tanh
from scipy import optimize

_BURN_IN_SAMPLES = 100


class DriftingSystem(NamedTuple):
    """A system whose first variable is observed."""

    kind: str
    rule: Callable
    start: tuple
    initial_parameter: float
    unstable_parameter: float
    """Any value past the bifurcation."""
    noise: float
    """The intensity of the additive process noise."""
    dt: float = 0
    """The sampling interval of a flow, or 0 for a map."""


FOLD, HOPF, FLIP = "fold", "neimark-sacker", "flip"
TUNING_SYSTEMS = {
    "May's grazing": DriftingSystem(FOLD, lambda x, p: [x * (1 - x) - p * x * x / (0.01 + x * x)], (0.8,), 0.15, 0.3, 0.01, 0.5),
    "Double well": DriftingSystem(FOLD, lambda x, p: [x - x**3 + p], (-1,), 0, 0.5, 0.03, 0.15),
    "Harvested Ricker": DriftingSystem(FOLD, lambda x, p: [x * exp(0.75 - 0.1 * x) - p * x * x / (x * x + 0.5625)], (7.5,), 0, 3, 0.05),
    "Tilted pendulum": DriftingSystem(FOLD, lambda x, v, p: [v, p - sin(x) - 2.5 * v], (0.3, 0), 0.3, 1.2, 0.02, 1),
    "Hopf normal form": DriftingSystem(HOPF, lambda x, y, p: [p * x - y - x * (x * x + y * y), x + p * y - y * (x * x + y * y)], (0, 0), -1, 0.2, 0.02, 0.3),
    "Rosenzweig-MacArthur": DriftingSystem(HOPF, lambda x, y, p: [4 * x * (1 - x / 1.7) - p * x * y / (1 + 0.15 * p * x), 0.5 * p * x * y / (1 + 0.15 * p * x) - 2 * y], (0.8, 0.4), 12, 17, 0.005, 0.25),
    "Brusselator": DriftingSystem(HOPF, lambda x, y, p: [1 - (p + 1) * x + x * x * y, p * x - x * x * y], (1, 1), 1, 2.2, 0.01, 0.5),
    "Delayed logistic": DriftingSystem(HOPF, lambda x, y, p: [p * x * (1 - y), x], (0.3, 0.3), 1.4, 2.1, 0.005),
    "Logistic": DriftingSystem(FLIP, lambda x, p: [p * x * (1 - x)], (0.55,), 2.3, 3.1, 0.005),
    "Ricker": DriftingSystem(FLIP, lambda x, p: [x * exp(p * (1 - x))], (1,), 0.7, 2.1, 0.02),
    "Hénon": DriftingSystem(FLIP, lambda x, y, p: [1 - p * x * x + y, 0.3 * x], (1.2, 0.36), 0.1, 0.4, 0.01),
}  # fmt: skip
HELD_OUT_SYSTEMS = {
    "Lake phosphorus": DriftingSystem(FOLD, lambda x, p: [p - x + x**4 / (0.25 + x**4)], (0.1,), 0.1, 0.4, 0.008, 0.4),
    "Stommel's ocean": DriftingSystem(FOLD, lambda x, p: [p - x * (1 + 6.2 * (1 - x) ** 2)], (0.15,), 0.8, 1.5, 0.015, 0.1),
    "Pull-in of a capacitor": DriftingSystem(FOLD, lambda x, v, p: [v, p / (1 - x) ** 2 - x - 3 * v], (0.05, 0), 0.04, 0.2, 0.004, 1),
    "Neuron map": DriftingSystem(FOLD, lambda x, p: [tanh(1.6 * x - p)], (0.9,), -0.2, 0.5, 0.01),
    "Selkov's glycolysis": DriftingSystem(HOPF, lambda x, y, p: [-x + 0.08 * y + x * x * y, p - 0.08 * y - x * x * y], (1.1, 0.85), 1.1, 0.7, 0.004, 0.5),
    "FitzHugh-Nagumo": DriftingSystem(HOPF, lambda v, w, p: [v - v**3 / 3 - w + p, 0.08 * (v + 0.7 - 0.8 * w)], (-1.2, -0.6), 0, 0.4, 0.005, 1.5),
    "Goodwin": DriftingSystem(HOPF, lambda x, y, z, p: [2 / (1 + z**p) - x, x - y, y - z], (1, 1, 1), 5, 18, 0.004, 0.5),
    "Maynard Smith map": DriftingSystem(HOPF, lambda x, y, p: [y, 0.5 * y + p - x * x], (0.3, 0.3), 0.2, 0.6, 0.005),
    "Sine map": DriftingSystem(FLIP, lambda x, p: [p * sin(np.pi * x)], (0.55,), 0.55, 0.75, 0.005),
    "Hassell": DriftingSystem(FLIP, lambda x, p: [p * x / (1 + x) ** 5], (0.3,), 4, 14, 0.005),
    "Cardiac restitution": DriftingSystem(FLIP, lambda x, p: [88 - 122 * exp(-(p - x) / 40)], (80,), 180, 100, 0.3),
    "Lozi": DriftingSystem(FLIP, lambda x, y, p: [1 - p * np.abs(x) + y, 0.2 * x], (1, 0.2), 0.25, 0.9, 0.01),
}  # fmt: skip
SYSTEMS = TUNING_SYSTEMS | HELD_OUT_SYSTEMS


def _find_stable_fixed_point(system, guess, parameter):
    """Return the fixed point near `guess`, or None if there is none or it is unstable."""

    def compute_residual(state):
        return np.array(system.rule(*state, parameter)) - (0 if system.dt else state)

    root = optimize.root(compute_residual, guess, tol=1e-12)
    eigenvalues = np.linalg.eigvals(np.atleast_2d(optimize.approx_fprime(root.x, compute_residual)))
    growth_rate = eigenvalues.real.max() if system.dt else np.abs(1 + eigenvalues).max() - 1
    is_near = np.abs(root.x - guess).max() < 0.2 * (1 + np.abs(guess).max())
    return root.x if np.abs(root.fun).max() < 1e-9 and growth_rate < 0 and is_near else None


@cache
def _locate_bifurcation(name):
    """Return the initial fixed point, and the critical value by bisection on its stability."""
    system = SYSTEMS[name]
    parameter = system.initial_parameter
    step = (system.unstable_parameter - parameter) / 200
    initial_state = state = _find_stable_fixed_point(
        system, np.array(system.start, float), parameter
    )
    while abs(step) > 1e-8:
        if (next_state := _find_stable_fixed_point(system, state, parameter + step)) is None:
            step /= 2
        else:
            state, parameter = next_state, parameter + step
    return initial_state, parameter


def simulate_drift(name, fractions, run_count, seed=0):
    """Return series of shape (run_count, len(fractions)).

    `fractions` gives the parameter at each sample: 0 is its initial value, 1 its critical value.
    """
    system, (initial_state, critical_value) = SYSTEMS[name], _locate_bifurcation(name)
    rng = np.random.default_rng([seed, list(SYSTEMS).index(name)])
    state, samples = np.repeat(initial_state[:, None], run_count, axis=1), []
    substep_count = 10 if system.dt else 1
    step = system.dt / substep_count
    fractions = np.append(np.zeros(_BURN_IN_SAMPLES), fractions)
    distance = critical_value - system.initial_parameter
    for parameter in system.initial_parameter + fractions * distance:
        for _ in range(substep_count):
            noise = system.noise * rng.standard_normal(state.shape)
            update = np.array(system.rule(*state, parameter))
            if step:  # Heun's method, since Euler's would shift a Hopf point
                noise *= step**0.5
                end_slope = np.array(system.rule(*(state + step * update + noise), parameter))
                update = state + step * (update + end_slope) / 2
            state = update + noise
        samples.append(state[0])
    return np.transpose(samples[_BURN_IN_SAMPLES:])
