"""Small systems with known answers."""

import numpy as np

import parc_dash as parc
from testbed.systems import make_map

HENON = make_map(lambda x, y, a: (1 - a * x * x + y, 0.3 * x), 2)
DELAYED_LOGISTIC = make_map(lambda x, y, r: (r * x * (1 - y), x), 2)


def train_preset(name, **changes):
    preset = parc.preset(name)
    return parc.train(preset.recordings(), preset.settings.replace(**changes))


def make_ring_downs(noise=0, seed=0, variables=2):
    """Return decays of a linear oscillator whose damping vanishes at ε = 1."""
    rng, times, recordings = np.random.default_rng(seed), 0.1 * np.arange(400), []
    for eps in np.repeat([0.2, 0.4, 0.6, 0.8], 3):
        start = rng.uniform(0.5, 1) * np.exp(1j * rng.uniform(0, 6))
        trajectory = start * np.exp((0.2 * (eps - 1) + 2j) * times)
        values = np.column_stack([trajectory.real, trajectory.imag])[:, :variables]
        errors = noise * values.std() * rng.standard_normal(values.shape)
        recordings.append(parc.Recording(eps, values + errors, 0.1))
    return recordings
