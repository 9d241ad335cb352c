"""Lyapunov exponents from the tangent map, for a whole batch of orbits at once.

Tangent vectors are carried along each orbit and made orthonormal again after every step. The
mean logarithm of their stretching gives the exponents (Benettin and others, 1980).
"""
# MERGED DOCSTRING: The largest Lyapunov exponent the direct way: watching two nearby trajectories part.

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from parc_dash.arrays import Array, States, Tangents
from parc_dash.dynamics.maps import Map

EXPONENT_FLOOR = -600.0
"""Stands for any exponent at or below it, including −∞, where a perturbation vanishes outright."""

TangentStep = Callable[[States, Tangents, int], tuple[States, Tangents]]
"""Takes states, their tangent vectors and the number of the step, and returns the next ones."""


@dataclass(frozen=True, eq=False)
class LyapunovExponents:
    """The leading Lyapunov exponents of a batch of orbits, per step and to base e."""

    log_growth: Array
    """The logarithm of each step's stretching: (steps, count, batch)."""
    final_states: States
    """Where the orbits ended."""

    @property
    def values(self) -> Array:
        """The exponents, largest first: (count, batch)."""
        return -np.sort(-self.log_growth.mean(axis=0), axis=0)

    def compute_finite_time(self, window: int) -> Array:
        """Return the largest exponent over consecutive windows of steps: (windows, batch)."""
        window = min(window, len(self.log_growth))
        whole = self.log_growth[len(self.log_growth) % window :, 0]
        means: Array = whole.reshape(-1, window, whole.shape[1]).mean(axis=1)
        return means

    @property
    def standard_error(self) -> Array:
        """The standard error of the largest exponent, from eight stretches of each orbit."""
        stretches = self.compute_finite_time(max(1, len(self.log_growth) // 8))
        error: Array = stretches.std(axis=0) / np.sqrt(max(1, len(stretches) - 1))
        return error

    @property
    def has_converged(self) -> NDArray[np.bool_]:
        """Whether the error, and the shift between the orbit's halves, are within 0.01 or 5%."""
        halves = self.compute_finite_time(max(1, len(self.log_growth) // 2))
        allowed = np.maximum(0.01, 0.05 * np.abs(self.values[0]))
        converged: NDArray[np.bool_] = (
            np.maximum(self.standard_error, np.ptp(halves, axis=0) / 2) < allowed
        )
        return converged


def compute_lyapunov_exponents(
    advance: TangentStep, states: States, *, count: int = 1, steps: int, warmup: int
) -> LyapunovExponents:
    """Measure the `count` leading exponents over `steps`, after `warmup` steps that are dropped."""
    size, batch = states.shape
    start = np.linalg.qr(np.random.default_rng(0).standard_normal((size, min(count, size))))[0]
    tangents = np.repeat(start[:, :, None], batch, axis=2).astype(states.dtype)
    stretches = np.empty((warmup + steps, start.shape[1], batch))
    with np.errstate(all="ignore"):
        for step in range(warmup + steps):
            states, tangents = advance(states, tangents, step)
            tangents, stretches[step] = _orthonormalise(tangents)
        return LyapunovExponents(np.fmax(np.log(stretches[warmup:]), EXPONENT_FLOOR), states)


def restore_infinities(exponents: ArrayLike) -> Array:
    """Return exponents with −∞ in place of the number that stands for it."""
    return np.where(np.asarray(exponents) < 0.9 * EXPONENT_FLOOR, -np.inf, exponents)


def make_tangent_step(system: Map, parameters: Array | float) -> TangentStep:
    """Return the `Advance` of a map at fixed values of its parameter."""
    return lambda states, tangents, _: system.propagate_tangents(states, tangents, parameters)


def compute_kaplan_yorke_dimension(exponents: Array) -> float | None:
    """Return the dimension at which the sum of the exponents reaches zero.

    None means that more exponents are needed: their sum is still positive.
    """
    sums = np.cumsum(np.append(0, exponents))
    if sums[-1] >= 0:
        return None
    whole = int(np.flatnonzero(sums >= 0)[-1])
    return float(whole + sums[whole] / -exponents[whole])


def compute_entropy_rate(exponents: Array) -> float:
    """Return the sum of the positive exponents (Pesin): a lower bound if all given are positive."""
    return float(exponents[exponents > 0].sum())


def _orthonormalise(tangents: Tangents) -> tuple[Tangents, Array]:
    """Return orthonormal tangents and the factor by which each had grown."""
    if tangents.shape[1] > 1:
        basis, triangle = np.linalg.qr(tangents.transpose(2, 0, 1))
        growth = np.abs(np.diagonal(triangle, axis1=1, axis2=2)).T
        # QR refills a direction that has vanished, which would hide that it is gone for good.
        return np.ascontiguousarray(basis.transpose(1, 2, 0)) * (growth > 0), growth
    lengths: NDArray[Any] = np.sqrt(np.einsum("ikb,ikb->kb", tangents, tangents))
    if lengths.min() > 1e-17:
        return tangents / lengths, lengths
    lengths = np.asarray(np.hypot.reduce(tangents))  # the squares would underflow
    return tangents / np.where(lengths > 0, lengths, 1), lengths


_DISTANCE_FLOOR = 1e-16
_MIN_FITTED_DISTANCE, _MAX_FITTED_DISTANCE = 1e-13, 1e-2
"""Distances between these are above rounding error and small enough to grow exponentially."""


@dataclass(frozen=True, eq=False)
class Separation:
    """The distance between pairs of trajectories, and the exponential fitted to it."""

    distances: Array
    """(pairs, steps)."""
    fitted_steps: int
    """For how many steps, from the start, a typical pair was counted."""
    slope: float
    intercept: float


def measure_separation(
    advance: TangentStep, states: States, *, pair_count: int = 8, steps: int = 300
) -> Separation:
    """Follow several pairs, one after another along the orbit of `states`, two equal columns.

    Each pair is first held at a fixed small distance, so that it lines up with the direction of
    fastest growth, and is then let go. The slope is the total growth of the logarithm over the
    total time, with each pair counted until it leaves the range of exponential growth.
    """
    size, clock = len(states), 0
    nothing = np.empty((size, 0, 2))
    direction = np.random.default_rng(0).standard_normal(size)

    def run(gap: float | None, count: int) -> Array:
        nonlocal states, clock, direction
        distances = np.empty(count)
        for index in range(count):
            if gap is not None:
                states[:, 1] = states[:, 0] + gap * direction / np.linalg.norm(direction)
            difference = states[:, 1] - states[:, 0]
            distances[index] = np.linalg.norm(difference)
            states, clock = advance(states, nothing, clock)[0], clock + 1
            if gap is not None and (states[:, 1] != states[:, 0]).any():
                direction = states[:, 1] - states[:, 0]
        return distances

    states = states.copy()
    run(1e-8, 400)
    gap = 1e-10 if run(None, 30)[-1] > 1e-8 else 1e-4  # leave room to grow, or to shrink
    rows = []
    for _ in range(pair_count):
        run(gap, 40)
        states[:, 1] = states[:, 0] + gap * direction / np.linalg.norm(direction)
        rows.append(run(None, steps))
    distances = np.array(rows)
    usable = np.logical_and.accumulate(
        (distances > _MIN_FITTED_DISTANCE) & (distances < _MAX_FITTED_DISTANCE), axis=1
    )
    lengths = np.minimum(usable.sum(axis=1), steps - 1)
    ends = distances[np.arange(pair_count), lengths]
    if lengths.mean() < 2:
        return Separation(distances, 0, EXPONENT_FLOOR, float(np.log(gap)))
    growth = np.log(np.maximum(ends, _DISTANCE_FLOOR) / gap)
    slope = float(growth.sum() / lengths.sum())
    return Separation(distances, round(lengths.mean()) + 1, slope, float(np.log(gap)))
