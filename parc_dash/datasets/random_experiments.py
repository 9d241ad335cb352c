"""Random experiments with known answers, for calibrating the inference pipeline.

An experiment is a normal form with unfolding parameter μ, coupled to stable modes and observed
through a random quadratic change of coordinates. μ is a nonlinear function of the logged parameter
ε. It is 0 at the transition and ±1 at the nearest recording, so the nonlinear terms matter at
amplitudes of order 1. The stable modes force the normal form but are not forced by it, which keeps
the critical value exact. Rates and frequencies are per sample.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
lazy import scipy

from parc_dash.arrays import Array
from parc_dash.inference.outcomes import Transition
from parc_dash.recording import Recording

type RecordingStyle = Literal["transient", "steady", "ambient"]

FAULTS = (
    "parameter error", "stated parameter error", "tone", "sensor filter", "quantisation",
    "offsets", "corner",
)  # fmt: skip
_DETERMINISTIC_SAMPLES, _AMBIENT_SAMPLES = 1600, 5000
"""Samples at each value of ε."""
_SETTLING_STEPS = 600


class NormalFormCoefficients(NamedTuple):
    """The constants of a normal form."""

    rate: float
    """The growth rate of the critical mode at μ = 1."""
    angular_frequency: float
    shear: float
    """The frequency shift per unit of nonlinear damping."""
    power: int
    """Nonlinear damping grows as |x|^power: 2 for a smooth system and 1 for a corner."""


class Scenario(NamedTuple):
    """A normal form, and the side of its transition on which it is recorded."""

    name: str
    kind: str | None
    onset: str | None
    rule: Callable[[Array, Array, NormalFormCoefficients], Array]
    """Maps states (dimension, batch) and μ to ẋ, or to the next state of a map."""
    side: int
    """The sign of μ at the recordings."""
    attractor: Callable[[Array], list[Array]]
    """Maps |μ| to a state on or near the recorded attractor."""
    styles: tuple[RecordingStyle, ...]
    is_flow: bool = True
    allows_corner: bool = False


def _rotate(state: Array, growth: Array | float, angular_frequency: Array | float) -> Array:
    return np.array([
        growth * state[0] - angular_frequency * state[1],
        growth * state[1] + angular_frequency * state[0],
    ])  # fmt: skip


def _compute_supercritical_hopf(state: Array, mu: Array, c: NormalFormCoefficients) -> Array:
    damping = c.rate * np.hypot(*state) ** c.power
    return _rotate(state, c.rate * mu - damping, c.angular_frequency + c.shear * damping)


def _compute_subcritical_hopf(state: Array, mu: Array, c: NormalFormCoefficients) -> Array:
    intensity = np.hypot(*state) ** c.power
    growth = c.rate * (mu + intensity - intensity**2 / 8)
    return _rotate(state, growth, c.angular_frequency + c.shear * c.rate * intensity)


def _compute_cycle_fold(state: Array, mu: Array, c: NormalFormCoefficients) -> Array:
    """Return Bautin's normal form, whose cycles have r² = 1 ± √(−μ)/3."""
    excess = np.square(state).sum(axis=0) - 1
    growth = c.rate * (-mu / 9 - excess**2)
    return _rotate(state, growth, c.angular_frequency + c.shear * c.rate * excess)


def _compute_period_doubling(state: Array, mu: Array, c: NormalFormCoefficients) -> Array:
    """Return a cycle of radius 4 whose transverse plane makes half a turn in each period."""
    radius = np.hypot(state[0], state[1])
    phase, transverse = (state[0] + 1j * state[1]) / radius, radius - 4 + 1j * state[2]
    contraction, growth = c.angular_frequency / 4, c.rate * mu / 2
    velocity = (growth - contraction + 0.5j * c.angular_frequency) * transverse
    velocity += contraction * phase * transverse.conj()
    velocity -= c.rate / 2 * np.abs(transverse) ** 2 * transverse
    return np.vstack([_rotate(state, velocity.real / radius, c.angular_frequency), velocity.imag])


def _compute_supercritical_flip(state: Array, mu: Array, c: NormalFormCoefficients) -> Array:
    return -state * np.exp(c.rate * (mu - np.abs(state) ** c.power))


def _compute_subcritical_flip(state: Array, mu: Array, c: NormalFormCoefficients) -> Array:
    intensity = np.abs(state) ** c.power
    return -state * np.exp(c.rate * (mu + intensity - intensity**2 / 8))


def _compute_fold(state: Array, mu: Array, c: NormalFormCoefficients) -> Array:
    return c.rate * (-mu - state**2) / 2


def _compute_transcritical(state: Array, mu: Array, c: NormalFormCoefficients) -> Array:
    return c.rate * state * (mu - state)


def _compute_pitchfork(state: Array, mu: Array, c: NormalFormCoefficients) -> Array:
    return c.rate * state * (mu - np.abs(state) ** c.power)


_POINT_STYLES: tuple[RecordingStyle, ...] = ("transient", "ambient")
_CYCLE_STYLES: tuple[RecordingStyle, ...] = ("transient", "steady")
# fmt: off
SCENARIOS = (
    Scenario("supercritical Hopf", "neimark-sacker", "gentle", _compute_supercritical_hopf, -1,
             lambda mu: [0 * mu, 0 * mu], _POINT_STYLES, allows_corner=True),
    Scenario("supercritical Hopf", "neimark-sacker", "gentle", _compute_supercritical_hopf, 1,
             lambda mu: [np.sqrt(mu), 0 * mu], _CYCLE_STYLES, allows_corner=True),
    Scenario("subcritical Hopf", "neimark-sacker", "jump", _compute_subcritical_hopf, -1,
             lambda mu: [0 * mu, 0 * mu], _POINT_STYLES, allows_corner=True),
    Scenario("fold", "fold", "jump", _compute_fold, -1, lambda mu: [np.sqrt(mu)], _POINT_STYLES),
    Scenario("flip", "flip", "gentle", _compute_supercritical_flip, -1,
             lambda mu: [0 * mu], _POINT_STYLES, is_flow=False, allows_corner=True),
    Scenario("flip", "flip", "gentle", _compute_supercritical_flip, 1,
             lambda mu: [np.sqrt(mu)], _CYCLE_STYLES, is_flow=False, allows_corner=True),
    Scenario("flip", "flip", "jump", _compute_subcritical_flip, -1,
             lambda mu: [0 * mu], _POINT_STYLES, is_flow=False, allows_corner=True),
    Scenario("transcritical", "transcritical", "gentle", _compute_transcritical, -1,
             lambda mu: [0 * mu], _POINT_STYLES),
    Scenario("transcritical", "transcritical", "gentle", _compute_transcritical, 1,
             lambda mu: [mu], _POINT_STYLES),
    Scenario("pitchfork", "pitchfork", "gentle", _compute_pitchfork, -1,
             lambda mu: [0 * mu], _POINT_STYLES, allows_corner=True),
    Scenario("pitchfork", "pitchfork", "gentle", _compute_pitchfork, 1,
             lambda mu: [np.sqrt(mu)], _POINT_STYLES),
    Scenario("period doubling", "period-doubling", "gentle", _compute_period_doubling, -1,
             lambda mu: [4 + 0 * mu, 0 * mu, 0 * mu], ("transient",)),
    Scenario("period doubling", "period-doubling", "gentle", _compute_period_doubling, 1,
             lambda mu: [4 + np.sqrt(mu), 0 * mu, 0 * mu], _CYCLE_STYLES),
    Scenario("fold of cycles", "cycle-fold", "jump", _compute_cycle_fold, -1,
             lambda mu: [np.sqrt(1 + np.sqrt(mu) / 3), 0 * mu], _CYCLE_STYLES),
)
# fmt: on
EXPERIMENT_CLASSES = (*dict.fromkeys(scenario.name for scenario in SCENARIOS), "none")


@dataclass(frozen=True, eq=False)
class RandomExperiment:
    """Recordings, the range to search, and the true transition."""

    name: str
    """One of `EXPERIMENT_CLASSES`."""
    style: RecordingStyle
    faults: tuple[str, ...]
    noise: float
    """The standard deviation of the measurement noise, as a fraction of each channel's."""
    stable_mode_count: int
    kind: str | None
    """None if there is no transition within `bounds`."""
    onset: str | None
    frequency: float | None
    recordings: list[Recording]
    bounds: tuple[float, float]
    parameter_error: float | None
    """The standard deviation of the logged parameter, if the experimenter knows it."""
    critical_value: float
    distance: float
    """From the nearest true parameter value to `critical_value`."""

    def find_gross_error(self, status: str, transitions: Sequence[Transition]) -> str | None:
        """Return the type of gross error in a result's nearest transition, if it has one."""
        if not transitions:
            return "missed" if status == "none" and self.kind else None
        nearest = transitions[0]
        if nearest.kind != self.kind:
            return "kind"
        if not nearest.has_same_mode(replace(nearest, frequency=self.frequency)):
            return "frequency"
        if nearest.onset not in (self.onset, "undetermined"):
            return "onset"
        low, high = nearest.limits
        distance_outside = max(low - self.critical_value, self.critical_value - high)
        return "value" if distance_outside > self.distance / 4 else None


class ParameterDesign(NamedTuple):
    """Where an experiment is recorded. The transition is at 0, and the nearest recording at 1."""

    span: float
    positions: Array
    logged: Array
    """The positions as they were written down, with any error."""
    stated_error: float | None

    @classmethod
    def draw(cls, faults: Sequence[str], rng: np.random.Generator) -> Self:
        """Draw 3 to 6 evenly spaced positions, which span 1 to 5 times their distance."""
        span = 1 / rng.uniform(0.2, 1)
        positions = 1 + span * np.linspace(0, 1, rng.integers(3, 7))
        error, logged = rng.uniform(0.05, 0.25) * (positions[1] - 1), positions.copy()
        if {"parameter error", "stated parameter error"} & set(faults):
            logged += rng.normal(0, error, len(positions))
        return cls(span, positions, logged, error if "stated parameter error" in faults else None)

    def draw_unfolding(self, has_transition: bool, rng: np.random.Generator) -> Array:
        """Return |μ| at `positions`. Its slope changes by up to a factor of 2 from 0 to the last.

        With no transition, μ changes by at most 15%, and would need over six spans to vanish.
        """
        log_ratio, scaled = rng.uniform(-0.7, 0.7), self.positions / self.positions[-1]
        forms = (
            scaled,
            np.expm1(log_ratio * scaled) / log_ratio,
            scaled / (1 + np.expm1(-log_ratio / 2) * scaled),
            np.tanh(abs(log_ratio) * (scaled + 0.5)) - np.tanh(abs(log_ratio) / 2),
        )
        unfolding: Array = forms[rng.integers(len(forms))]
        if not has_transition:
            return 2 * (1 + rng.uniform(-0.15, 0.15) * (self.positions - 1) / self.span)
        return unfolding / float(unfolding[0])

    def draw_units(
        self, outputs: Array, dt: float, rng: np.random.Generator
    ) -> tuple[list[Recording], tuple[float, float], float | None, float, float]:
        """Draw an origin and a scale for ε. Return the last five fields of `RandomExperiment`."""
        distance = float(10 ** rng.uniform(-2, 2))
        critical_value, scale = distance * rng.uniform(-20, 20), distance * rng.choice([-1, 1])
        ends = critical_value + scale * np.array([self.logged.max(), -rng.uniform(0.5, 2)])
        recordings = [
            Recording(critical_value + scale * position, run, dt)
            for position, runs in zip(self.logged, outputs, strict=True)
            for run in runs
        ]
        error = self.stated_error and float(self.stated_error * distance)
        return recordings, (float(ends.min()), float(ends.max())), error, critical_value, distance


def draw_experiment(seed: int) -> RandomExperiment:
    """Return the experiment for `seed`. Each of `EXPERIMENT_CLASSES` is equally likely."""
    rng = np.random.default_rng([29_411, seed])
    name = EXPERIMENT_CLASSES[rng.integers(len(EXPERIMENT_CLASSES))]
    options = [scenario for scenario in SCENARIOS if name in (scenario.name, "none")]
    scenario = options[rng.integers(len(options))]
    style = scenario.styles[rng.integers(len(scenario.styles))]
    faults = _draw_faults(scenario, rng)

    design = ParameterDesign.draw(faults, rng)
    positions, span = design.positions, design.span
    unfolding = design.draw_unfolding(name != "none", rng)

    angular_frequency = 2 * np.pi / rng.uniform(14, 32)
    rate = rng.uniform(0.3, 1) * min(0.08, 0.25 / unfolding.max())
    if scenario.is_flow and len(scenario.attractor(unfolding)) > 1:
        rate *= angular_frequency
    power = 1 if "corner" in faults else 2
    coefficients = NormalFormCoefficients(rate, angular_frequency, rng.uniform(-0.5, 0.5), power)
    stable_mode_count = int(rng.integers(5))
    states = _simulate(scenario, style, coefficients, unfolding, stable_mode_count, rng)
    critical_dimension = len(scenario.attractor(unfolding))
    outputs = _observe(states, critical_dimension, (positions - 1) / span, rng)
    noise = float(rng.choice([0, 0, 0.01, 0.02, 0.05, 0.1]))
    outputs = apply_faults(outputs, faults, noise, rng)

    dt = float(10 ** rng.uniform(-3, 1)) if scenario.is_flow else 1.0
    kind, frequency = scenario.kind, _get_frequency(scenario, angular_frequency, dt)
    return RandomExperiment(
        name, style, faults, noise, stable_mode_count, None if name == "none" else kind,
        scenario.onset, frequency, *design.draw_units(outputs, dt, rng),
    )  # fmt: skip


def _draw_faults(scenario: Scenario, rng: np.random.Generator) -> tuple[str, ...]:
    weights = np.array([1, 1, 1, 1, 1, 1, 2.5 * scenario.allows_corner])
    count = rng.choice(3, p=[0.25, 0.55, 0.2])
    chosen = rng.choice(len(FAULTS), count, replace=False, p=weights / weights.sum())
    faults = [FAULTS[index] for index in sorted(chosen)]
    return tuple(faults[1:] if faults == list(FAULTS[:2]) else faults)


def _get_frequency(scenario: Scenario, angular_frequency: float, dt: float) -> float | None:
    frequency = angular_frequency / (2 * np.pi)
    by_kind = {
        "neimark-sacker": frequency, "cycle-fold": frequency, "period-doubling": frequency / 2,
        "flip": 0.5,
    }  # fmt: skip
    return by_kind.get(scenario.kind or "", 0) / dt or None


def _draw_stable_modes(count: int, slowest_rate: float, rng: np.random.Generator) -> Array:
    """Return the one-step matrix of `count` modes, each of them real or oscillating."""
    blocks = [np.empty((0, 0))]
    for _ in range(count):
        modulus, angle = np.exp(-slowest_rate * rng.uniform(1, 4)), rng.uniform(0.1, 1.2)
        rotation = _rotate(np.eye(2), np.cos(angle), np.sin(angle))
        blocks.append(modulus * (rotation if rng.random() < 0.5 else np.eye(1)))
    return np.asarray(scipy.linalg.block_diag(*blocks))


def _simulate(
    scenario: Scenario, style: RecordingStyle, coefficients: NormalFormCoefficients,
    unfolding: Array, stable_mode_count: int, rng: np.random.Generator,
) -> Array:  # fmt: skip
    """Return states of shape (values, runs, steps, dimension), the normal form's first."""
    steps = _AMBIENT_SAMPLES if style == "ambient" else _DETERMINISTIC_SAMPLES
    runs = 1
    if style == "transient":
        length = int(np.clip(rng.uniform(2, 4) / coefficients.rate, 40, 400))
        runs, steps = steps // length, length
    mu = scenario.side * unfolding.repeat(runs)
    critical = np.array(scenario.attractor(np.abs(mu)))
    linear = _draw_stable_modes(
        stable_mode_count, 2 * coefficients.rate * unfolding.max() + 0.02, rng
    )
    stable = np.zeros((len(linear), len(mu)))
    coupling = coefficients.rate * rng.normal(0, 0.3, (len(critical), len(linear)))
    # The unstable cycle beside a fold of cycles is nearer than any other basin boundary.
    basin_scale = 0.3 if scenario.kind == "cycle-fold" else 1

    def advance(state: Array) -> Array:
        def evaluate(point: Array) -> Array:
            return scenario.rule(point, mu, coefficients)

        if not scenario.is_flow:
            return evaluate(state)
        first = evaluate(state)
        second = evaluate(state + first / 2)
        third = evaluate(state + second / 2)
        return state + (first + 2 * second + 2 * third + evaluate(state + third)) / 6

    orbit = [critical]
    for _ in range(_SETTLING_STEPS * (scenario.styles != _POINT_STYLES) + 32):
        orbit.append(advance(orbit[-1]))
    critical = np.array(orbit[-32:])[rng.integers(32, size=len(mu)), :, range(len(mu))].T
    if style == "transient":
        kick = basin_scale * rng.uniform(0.3, 0.7) / np.sqrt(len(critical))
        critical = critical + kick * rng.uniform(-1, 1, critical.shape)
        stable = kick * rng.uniform(-1, 1, stable.shape)
    forcing = (style == "ambient") * rng.uniform(0.05, 0.12) * np.sqrt(2 * coefficients.rate)
    states = np.empty((steps, len(critical) + len(stable), len(mu)))
    for row, noise in zip(states, forcing * rng.standard_normal(states.shape), strict=True):
        row[: len(critical)], row[len(critical) :] = critical, stable
        critical = advance(critical) + basin_scale * coupling @ stable + noise[: len(critical)]
        stable = linear @ stable + noise[len(critical) :]
    return states.transpose(2, 0, 1).reshape(len(unfolding), runs, steps, -1)


def _observe(
    states: Array, critical_dimension: int, fractions: Array, rng: np.random.Generator
) -> Array:
    """Return 1 to 4 channels. Each mixes all coordinates and their squares, and drifts with ε."""
    dimension = states.shape[-1]
    channel_count = min(dimension, int(rng.integers(1, 5)))
    mixing = rng.normal(0, 0.5, (dimension, channel_count))
    rotation = np.linalg.qr(rng.standard_normal((critical_dimension, critical_dimension)))[0]
    mixing[:critical_dimension] = rotation[:, np.arange(channel_count) % critical_dimension]
    mixing[:critical_dimension, critical_dimension:] *= rng.uniform(-1, 1)
    quadratic = rng.normal(0, 0.06, (dimension, dimension)) / np.abs(states).max()
    outputs = (states + np.square(states) @ quadratic) @ mixing
    drift = rng.integers(2) * rng.normal(0, 0.3, channel_count)
    return np.asarray(outputs + drift * fractions[:, None, None, None])


def apply_faults(
    outputs: Array, faults: tuple[str, ...], noise: float, rng: np.random.Generator
) -> Array:
    """Pass (values, runs, steps, channels) through a sensor with these faults."""
    scale = np.sqrt(outputs.var(axis=2).mean(axis=(0, 1)))
    per_run = (*outputs.shape[:2], 1, outputs.shape[3])
    if "sensor filter" in faults:
        pole = np.exp(-1 / rng.uniform(0.5, 2))
        start = pole * outputs[:, :, :1]
        outputs = scipy.signal.lfilter([1 - pole], [1, -pole], outputs, axis=2, zi=start)[0]
    if "tone" in faults:
        phases = rng.uniform(0.3, 2.5) * np.arange(outputs.shape[2])[:, None]
        phases = phases + rng.uniform(0, 2 * np.pi, (*per_run[:3], 1))
        outputs = outputs + scale * rng.uniform(0.05, 0.3, len(scale)) * np.sin(phases)
    if "offsets" in faults:
        outputs = outputs + scale * rng.uniform(0.02, 0.15) * rng.standard_normal(per_run)
    if "drift" in faults:
        walk = rng.standard_normal(outputs.shape[:3]).cumsum(axis=2) / np.sqrt(outputs.shape[2])
        is_drifting = np.arange(len(scale)) == rng.integers(len(scale))
        outputs = outputs + scale * is_drifting * rng.uniform(0.5, 3) * walk[..., None]
    outputs = outputs + scale * noise * rng.standard_normal(outputs.shape)
    if "quantisation" in faults:
        quantum = np.ptp(outputs, axis=(0, 1, 2)) / 2 ** rng.integers(6, 10)
        outputs = quantum * np.round(outputs / quantum)
    gain = 10 ** rng.uniform(-2, 2, len(scale))
    return np.asarray(gain * (outputs + rng.normal(0, 3, len(scale))))
