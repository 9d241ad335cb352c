"""Lyapunov exponents of one network at many spectral radii.

Three different exponents go by the name:

- free: the network runs with no input;
- driven: it listens to the recordings, and a negative value means that it forgets its start;
- closed loop: the trained map, whose exponents should match those of the true system.

The gain g is the neurons' slope, r ← (1 − α)r + α·tanh(g·(Ar + input)). With no input only the
product gρ matters.
"""
# MERGED DOCSTRING: Scans that go on past a radius at which no model can be trained, and scans over the gain too.
# MERGED DOCSTRING: The largest exponent of an infinitely large, dense, free network with zero-mean weights.

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
lazy import scipy

from parc_dash.arrays import Array, Matrix, States, Tangents
from parc_dash.dynamics.lyapunov import (
    EXPONENT_FLOOR,
    LyapunovExponents,
    TangentStep,
    compute_lyapunov_exponents,
    make_tangent_step,
)
from parc_dash.exceptions import ParcError, check_finite, check_integer, check_memory
from parc_dash.models.echo_state.adjacency import RecurrentMatrix, draw_graph
from parc_dash.models.echo_state.reservoir import Hyperparameters
from parc_dash.models.scan_results import ExponentGrid, RadiusScan, ScanMode
from parc_dash.models.training import RandomStream, train
from parc_dash.recording import Recording, check_compatible

MAX_RADII = 2000
_SNAPSHOT_COUNT = 16
_PEAK_COPY_COUNT = 5
"""How often the tangent vectors, or their growth, are in memory at once."""


@dataclass(frozen=True, eq=False)
class OrbitBatch:
    """A batch of orbits that are ready to be measured."""

    advance: TangentStep
    states: States


def lyapunov(
    radii: ArrayLike,
    mode: ScanMode = "free",
    settings: Hyperparameters | None = None,
    recordings: Sequence[Recording] | None = None,
    *,
    gain: ArrayLike = 1.0,
    count: int = 1,
    steps: int = 2000,
) -> RadiusScan:
    """Measure the leading Lyapunov exponents of one network, rescaled to each spectral radius.

    Parameters
    ----------
    radii
        The values of ρ. The free and driven exponents are computed for all of them together.
    mode
        Which exponent: `free`, `driven` or `closed-loop`.
    settings
        The network. Its own `spectral_radius` is not used.
    recordings
        What drives or trains the reservoir. The middle training value is used.
    gain
        The neurons' slope: one number, or one for each radius.
    count
        How many exponents to find at each radius.
    steps
        How long to measure, after a further quarter as many steps of warm-up.

    Examples
    --------
    >>> lyapunov([0.5]).exponents.round(2)  # a quiet network contracts at the rate ln ρ
    array([-0.69])
    """
    settings = settings or Hyperparameters()
    radii, gains = check_finite(radii, "radii").ravel(), check_finite(gain, "gain").ravel()
    if not 0 < len(radii) <= MAX_RADII or len(gains) not in (1, len(radii)):
        raise ParcError(f"Give 1 to {MAX_RADII:,} radii, and one gain or one for each radius.")
    if min(radii.min(), gains.min()) < 0 or max(radii.max(), gains.max()) > 1000:
        raise ParcError("Radii and gains must be from 0 to 1,000.")
    if mode not in get_args(ScanMode):
        raise ParcError(f"mode must be one of {', '.join(get_args(ScanMode))}, not {mode!r}.")
    count = check_integer(count, "count", 1, settings.size)
    steps = check_integer(steps, "steps", 16, 50_000_000 // (count * len(radii)))
    gains, together = (
        np.broadcast_to(gains, radii.shape),
        1 if mode == "closed-loop" else len(radii),
    )
    tangents = _PEAK_COPY_COUNT * settings.size * count * together
    kept = len(radii) * (_PEAK_COPY_COUNT * steps * count + _SNAPSHOT_COUNT * settings.size)
    check_memory(tangents + kept, "Ask for fewer radii or fewer exponents at a time.")

    def measure(columns: Any, dtype: DTypeLike) -> tuple[Array, Array]:
        orbits = start_orbits(radii[columns], gains[columns], mode, settings, recordings, dtype)
        return _measure_growth(orbits, count, steps)

    if mode == "closed-loop":
        parts = [measure([index], float) for index in range(len(radii))]
        growth, activations = (np.concatenate(each, axis=2) for each in zip(*parts, strict=True))
    else:
        # Single precision is twice as fast, and its rounding is far below the sampling error.
        # It cannot hold the tiny slopes of deep saturation, so those radii are run again.
        growth, activations = measure(slice(None), np.float32)
        deep = np.flatnonzero(growth.min(axis=(0, 1)) < -12)
        if len(deep):
            growth[..., deep], activations[..., deep] = measure(deep, float)
    note = ""
    if draw_graph(settings).radius == 0:
        note = "This network has no loops, so its spectral radius is 0 however it is scaled."
    return RadiusScan(mode, radii, LyapunovExponents(growth, activations[-1]), activations, note)


def start_orbits(
    radii: Array,
    gains: Array,
    mode: ScanMode,
    settings: Hyperparameters,
    recordings: Sequence[Recording] | None,
    dtype: DTypeLike = float,
) -> OrbitBatch:
    """Set up one orbit for each radius. In closed loop, all take the first radius and gain."""
    if mode == "free":
        return _start_open_loop(radii, gains, settings, None, dtype)
    if recordings is None:
        raise ParcError(f"The {mode} exponent needs recordings.")
    recordings = check_compatible(recordings)
    values = np.unique([each.parameter for each in recordings])
    middle = values[len(values) // 2]
    if mode == "closed-loop":
        model = train(recordings, fold_gain(settings, radii[0], gains[0]))
        return OrbitBatch(
            make_tangent_step(model.map, middle),
            model.initialise_states(np.full(len(radii), middle)),
        )
    reservoir = settings.replace(spectral_radius=0).build_reservoir(recordings)
    signal = np.concatenate([each.values for each in recordings if each.parameter == middle])
    forcing = reservoir.scaling.encode(signal[:20_000], middle) @ reservoir.input_weights.T
    return _start_open_loop(radii, gains, settings, forcing, dtype)


def fold_gain(settings: Hyperparameters, radius: float, gain: float) -> Hyperparameters:
    """Return the settings whose plain tanh neurons behave like neurons of the given gain."""
    return settings.replace(
        spectral_radius=gain * radius if draw_graph(settings).radius else 0,
        input_scale=gain * settings.input_scale,
        bias_scale=gain * settings.bias_scale,
    )


def _start_open_loop(
    radii: Array, gains: Array, settings: Hyperparameters, forcing: Matrix | None, dtype: DTypeLike
) -> OrbitBatch:
    network, leak = draw_graph(settings), settings.leak_rate
    links = RecurrentMatrix(network.adjacency * (1 / (network.radius or 1)), dtype)
    shape = (settings.size, len(radii))
    scale = np.ascontiguousarray(np.broadcast_to(gains * radii, shape), dtype)
    exponent_scale, slope_scale = -2 * scale, leak * scale
    forcing_scale = (-2 * gains).astype(dtype)
    pushes = None if forcing is None else forcing.astype(dtype)[:, :, None]
    limit = 40 if np.dtype(dtype) == np.float32 else 640

    def advance(states: States, tangents: Tangents, step: int) -> tuple[States, Tangents]:
        # With e = exp(−2x) and s = 2/(1 + e): tanh x = s − 1, and its slope is e·s², which
        # stays accurate where 1 − tanh² would round to zero.
        e = links @ states
        e *= exponent_scale
        if pushes is not None:
            e += pushes[step % len(pushes)] * forcing_scale
        np.exp(e.clip(-limit, limit, out=e), out=e)
        s = e + 1
        np.divide(2, s, out=s)
        e *= s
        e *= s
        e *= slope_scale
        s -= 1
        carried = links @ tangents
        carried *= e[:, None]
        if leak == 1:
            return s, carried
        return states + leak * (s - states), carried + (1 - leak) * tangents

    start = RandomStream.INITIAL_STATE.create_generator(settings.seed).uniform(
        -1, 1, (settings.size, 1)
    )
    return OrbitBatch(advance, np.ascontiguousarray(np.broadcast_to(start, shape), dtype))


def _measure_growth(orbits: OrbitBatch, count: int, steps: int) -> tuple[Array, Array]:
    warmup, snapshots = steps // 4, []
    moments = set(np.linspace(warmup, warmup + steps - 1, _SNAPSHOT_COUNT).astype(int).tolist())

    def advance(states: States, tangents: Tangents, step: int) -> tuple[States, Tangents]:
        if step in moments:
            snapshots.append(states)
        return orbits.advance(states, tangents, step)

    measured = compute_lyapunov_exponents(
        advance, orbits.states, count=count, steps=steps, warmup=warmup
    )
    return measured.log_growth, np.array(snapshots, np.float32)


POINTS_PER_OCTAVE = {"free": (1, 4, 8), "driven": (1, 2, 4), "closed-loop": (0.5, 1, 2)}


def scan_with_gaps(
    radii: Array, gain: Array | float, mode: ScanMode, settings: Hyperparameters,
    data: Sequence[Recording] | None, **options: int,
) -> RadiusScan:  # fmt: skip
    """Scan as `lyapunov` does. A closed loop that cannot be trained leaves a gap of NaN."""
    if mode != "closed-loop" or len(radii) == 1:
        return lyapunov(radii, mode, settings, data, gain=gain, **options)
    growth = np.full((options["steps"], 1, len(radii)), np.nan)
    activations = np.full((1, settings.size, len(radii)), np.nan)
    for index, slope in enumerate(np.broadcast_to(gain, len(radii))):
        with suppress(ParcError):
            one = lyapunov(radii[index], mode, settings, data, gain=slope, **options)
            growth[..., index], activations[..., index] = (
                one.measured.log_growth[..., 0],
                one.activations[-1, :, 0],
            )
    return RadiusScan(mode, radii, LyapunovExponents(growth, activations[-1]), activations)


def generate_exponent_grids(
    mode: ScanMode, settings: Hyperparameters, data: Sequence[Recording] | None
) -> Iterator[ExponentGrid]:
    """Yield the largest exponent over gain and ρ, on finer and finer grids."""
    for level, per_octave in enumerate(POINTS_PER_OCTAVE[mode]):
        gains = 2 ** np.linspace(-2, 2, int(4 * per_octave) + 1)
        radii = 2 ** np.linspace(-3, 5, int(8 * per_octave) + 1)
        gain, radius = (each.ravel() for each in np.meshgrid(gains, radii, indexing="ij"))
        steps = 400 if level else 100
        if mode == "free":  # only the product matters, so most cells are repeats
            products, cells = np.unique((gain * radius).round(9), return_inverse=True)
            exponents = scan_with_gaps(
                products, 1, mode, settings, data, steps=2 * steps
            ).exponents[cells]
        else:
            exponents = scan_with_gaps(radius, gain, mode, settings, data, steps=steps).exponents
        yield ExponentGrid(gains, radii, exponents.reshape(len(gains), -1))


def compute_mean_field_exponent(gain: float) -> float:
    """Return λ = ½·ln(g²E[sech⁴(√q·z)]), where q = g²E[tanh²(√q·z)] and z is standard normal.

    After Molgedey, Schuchhardt and Schuster (1992). The averages use the trapezoid rule over the
    few units in which sech is not negligible. Gauss-Hermite nodes would step over them at large g.
    """
    if gain <= 1 + 1e-6:
        return float(np.log(gain)) if gain > 0 else EXPONENT_FLOOR

    def mean_sech(power: int, variance: float) -> float:
        x = np.linspace(-1, 1, 401) * min(20, 9 * np.sqrt(variance))
        density = np.exp(-x * x / (2 * variance)) / np.sqrt(2 * np.pi * variance)
        return float(np.trapezoid(density / np.cosh(x) ** power, x))

    variance = scipy.optimize.brentq(
        lambda q: gain**2 * (1 - mean_sech(2, q)) / q - 1, 1e-7, gain**2
    )
    return float(np.log(gain**2 * mean_sech(4, variance)) / 2)
