"""Random test rigs with known answers: several lightly damped modes, seen through faulty sensors.

Unlike in `random_experiments`, the mode that loses stability need be neither the slowest nor the
strongest, and the frequencies span up to two decades. The rigs are linear, apart from any dry
friction. Rates and frequencies are per sample.
"""

from typing import NamedTuple

import numpy as np
lazy import scipy

from parc_dash.arrays import Array, Complex, Matrix
from parc_dash.datasets.random_experiments import (
    ParameterDesign,
    RandomExperiment,
    RecordingStyle,
    apply_faults,
)

RIG_CLASSES = ("fading damping", "merging frequencies", "none")
RIG_FAULTS = (
    "parameter error", "tone", "sensor filter", "quantisation", "offsets", "drift", "friction",
)  # fmt: skip
_MAX_SAMPLES = 100_000
"""In all the recordings of one rig."""


class RandomRig(NamedTuple):
    """An experiment, and its true poles −γ + iω per unit of time: (values, modes)."""

    experiment: RandomExperiment
    poles: Complex


def draw_rig(seed: int) -> RandomRig:
    """Return the rig for `seed`, with 2 to 5 modes, 1 to 8 channels and two faults."""
    rng = np.random.default_rng([31_577, seed])
    name = RIG_CLASSES[rng.choice(3, p=[0.6, 0.2, 0.2])]
    style: RecordingStyle = "ambient" if rng.random() < 0.5 else "transient"
    options = RIG_FAULTS[:-1] if style == "ambient" or name == RIG_CLASSES[1] else RIG_FAULTS
    faults = tuple(options[index] for index in sorted(rng.choice(len(options), 2, replace=False)))
    design = ParameterDesign.draw(faults, rng)
    unfolding = design.draw_unfolding(name != "none", rng)
    fractions = design.positions / design.positions[-1]

    # The first mode is the critical one. Neighbouring frequencies differ by at least 30%.
    count = int(rng.integers(2, 6))
    steps = rng.uniform(np.log(1.3), np.log(100) / (count - 1), count)
    frequencies = rng.permutation(rng.uniform(0.6, 2) * np.exp(steps[0] - steps.cumsum()))
    ratios = np.exp(rng.uniform(np.log(0.005), np.log(0.05), count))
    rates = frequencies * ratios * (1 + np.outer(fractions, rng.uniform(-0.3, 0.3, count)))
    rates[:, 0] = frequencies[0] * rng.uniform(0.02, 0.08) * unfolding / unfolding.max()
    shifted = frequencies * (1 + np.outer(fractions, rng.uniform(-0.08, 0.08, count)))
    matrices = [
        [_build_oscillator(rate, frequency) for rate, frequency in zip(*row, strict=True)]
        for row in zip(rates, shifted, strict=True)
    ]
    if name == "merging frequencies":
        split, rate = rng.uniform(0.2, 0.4), frequencies[0] * rng.uniform(0.005, 0.025)
        for blocks, margin in zip(matrices, unfolding / unfolding.max(), strict=True):
            blocks[0] = _build_coupled_pair(rate, frequencies[0], split, 0.9 * margin)
        rates[:, 0] = rate

    max_steps, run_count = _MAX_SAMPLES // len(fractions), 1
    length = min(max_steps, int(max(3000, rng.uniform(100, 400) / rates[0, 0])))
    if style == "transient":
        length = min(max_steps, int(max(200, rng.uniform(1.5, 4) / rates[0, 0])))
        run_count = min(int(rng.integers(1, 5)), max_steps // length)
    sizes = [len(block) for block in matrices[0]]
    gains = np.repeat(10 ** rng.uniform(-0.5, 0.5, count), sizes)
    mixing = gains[:, None] * rng.standard_normal((sum(sizes), rng.integers(1, 9)))
    friction = rng.uniform(0.03, 0.15) * rates[0, 0] * ("friction" in faults)
    scales = np.repeat(np.sqrt(rates[-1]), sizes) if style == "ambient" else None
    systems = [np.asarray(scipy.linalg.block_diag(*blocks)) for blocks in matrices]
    states = [_simulate(system, scales, friction, (run_count, length), rng) for system in systems]
    noise = float(rng.choice([0.01, 0.02, 0.05, 0.1, 0.2]))
    outputs = apply_faults(np.array(states) @ mixing, faults, noise, rng)

    dt = float(10 ** rng.uniform(-4, 0))
    experiment = RandomExperiment(
        name, style, faults, noise, count - 1, None if name == "none" else "neimark-sacker",
        "jump" if friction else None, frequencies[0] / (2 * np.pi * dt),
        *design.draw_units(outputs, dt, rng),
    )  # fmt: skip
    poles = np.linalg.eigvals(systems)
    return RandomRig(experiment, poles[poles.imag > 0].reshape(len(systems), -1) / dt)


def _build_oscillator(rate: float, frequency: float) -> Matrix:
    return np.array([[-rate, -frequency], [frequency, -rate]])


def _build_coupled_pair(rate: float, frequency: float, split: float, margin: float) -> Matrix:
    """Return q̈ + 2γq̇ + ω²[[1 + δ, p], [−p, 1 − δ]]q = 0 in first-order form, for δ = `split`.

    It is unstable for p² > δ² + (2γ/ω)², and p falls short of that by the fraction `margin`.
    """
    load = np.hypot(split, 2 * rate / frequency) * (1 - margin)
    stiffness, identity = np.array([[1 + split, load], [-load, 1 - split]]), np.eye(2)
    return np.block([
        [0 * identity, frequency * identity],
        [-frequency * stiffness, -2 * rate * identity],
    ])  # fmt: skip


def _simulate(
    system: Matrix, forcing: Array | None, friction: float, shape: tuple[int, int],
    rng: np.random.Generator,
) -> Array:  # fmt: skip
    """Return states (runs, steps, dimension): under white `forcing`, or else after a kick.

    Dry friction takes `friction` from the amplitude of the first mode at each step.
    """
    poles, vectors = np.linalg.eig(system)
    if forcing is None:
        starts = rng.standard_normal((shape[0], 1, len(system))) @ np.linalg.inv(vectors).T
        times = np.arange(shape[1])[:, None]
        states = (starts * np.exp(poles * times) @ vectors.T).real
        if friction:
            lost = friction * np.expm1(system[0, 0] * times) / system[0, 0]
            states[..., :2] *= (1 - lost / np.hypot(states[..., :1], states[..., 1:2])).clip(0)
        return np.asarray(states)
    noise = forcing * rng.standard_normal((2 * shape[1], len(system))) @ np.linalg.inv(vectors).T
    pairs = zip(np.exp(poles), noise.T, strict=True)
    modal = np.array([scipy.signal.lfilter([1], [1, -pole], inputs) for pole, inputs in pairs])
    return np.asarray((vectors @ modal).real.T[None, shape[1] :])
