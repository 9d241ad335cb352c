"""Boundary crises, located from the escape times of chaotic transients.

Past a boundary crisis the chaos is transient: every orbit eventually escapes, to a fixed point or
out of the attractor's envelope. The critical value is bracketed from that side, and extrapolated
from the nearest parameter values at which escapes are observed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from parc_dash.arrays import Array, Mask, States
from parc_dash.dynamics.envelope import ESCAPE_THRESHOLD, Envelope, select_runner
from parc_dash.dynamics.maps import BatchRunner, ObservedMap

_MAX_CONVERGED_DEVIATION, _MIN_CHAOTIC_DEVIATION = 0.1, 0.5
"""Bounds on an orbit's standard deviation in one window, relative to that of the attractor."""
_BRACKET_FRACTION = 0.25
"""The fraction of the bracket that is kept for the next round of a search."""
_MIN_FITTED_ESCAPES, _MAX_FITTED_ESCAPES = 4, 16
"""The scaling law has three unknowns, and holds only for the escapes nearest to the crisis."""


@dataclass(frozen=True, eq=False)
class EscapeTimes:
    """The lifetimes of a set of orbits on a chaotic set. Each array has one row per orbit."""

    parameters: Array
    lifetimes: Array
    """In steps. They are right-censored for orbits that did not escape."""
    exit_points: Array
    """The output at which an orbit converged or left the envelope; NaN if it survived."""

    @property
    def has_escaped(self) -> Mask:
        """Whether each orbit left the chaotic set."""
        return np.isfinite(self.exit_points[:, 0])

    @classmethod
    def concatenate(cls, parts: Sequence[EscapeTimes]) -> EscapeTimes:
        """Pool several sets of orbits."""
        columns = zip(*((p.parameters, p.lifetimes, p.exit_points) for p in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def compute_binned_statistics(self, edges: Array) -> tuple[Array, Array]:
        """Return the surviving fraction and the mean lifetime in the bins of ε between `edges`.

        Lifetimes are exponential, so the maximum-likelihood mean under censoring is the total
        observed time per escape. Either value is NaN in a bin that has no data for it.
        """

        def sum_by_bin(weights: Array | None) -> Array:
            return np.histogram(self.parameters, edges, weights=weights)[0].astype(float)

        orbit_counts, escape_counts = sum_by_bin(None), sum_by_bin(self.has_escaped.astype(float))
        with np.errstate(divide="ignore", invalid="ignore"):
            means = np.where(escape_counts > 0, sum_by_bin(self.lifetimes) / escape_counts, np.nan)
            return 1 - escape_counts / orbit_counts, means


@dataclass(frozen=True, eq=False)
class CrisisEstimate:
    """The result of a search for a crisis in one map."""

    parameter: float | None
    """The critical value, or None if the chaos persisted over the whole interval."""
    exit_points: Array
    """Those of the orbits nearest to the critical value: (orbits, variables)."""
    escape_times: EscapeTimes
    resolution: float = 0
    """The spacing of the parameter values in the last round."""


@np.errstate(all="ignore")
def measure_escape_times(
    system: BatchRunner, states: States, parameters: Array, envelope: Envelope, window_count: int
) -> EscapeTimes:
    """Run each orbit until it escapes, for at most `window_count * envelope.window_steps` steps."""
    window_steps, scales = envelope.window_steps, envelope.channel_scales
    lifetimes = np.zeros(len(parameters))
    exit_points = np.full((len(parameters), len(envelope.low)), np.nan)
    active = np.arange(len(parameters))
    for window in range(window_count):
        outputs, states = system.run(states, parameters[active], window_steps)
        is_outside = envelope.compute_excess(outputs) > ESCAPE_THRESHOLD
        has_left, exit_steps = is_outside.any(axis=1), is_outside.argmax(axis=1)
        deviations = (outputs.std(axis=1) / scales)[:, np.isfinite(scales)]
        is_chaotic = (deviations > _MIN_CHAOTIC_DEVIATION).all(axis=1) & ~has_left
        has_converged = (deviations < _MAX_CONVERGED_DEVIATION).all(axis=1) & ~has_left
        lifetimes[active[is_chaotic]] = (window + 1) * window_steps
        lifetimes[active[has_left]] = window * window_steps + exit_steps[has_left]
        exit_points[active[has_left]] = outputs[has_left, np.maximum(exit_steps[has_left] - 1, 0)]
        exit_points[active[has_converged]] = outputs[has_converged, -1]
        survives = ~(has_left | has_converged)
        active, states = active[survives], states[:, survives]
        if not len(active):
            break
    lifetimes[active] = window_count * window_steps
    return EscapeTimes(parameters, lifetimes, exit_points)


def find_crisis(
    system: ObservedMap,
    states: States,
    safe: float,
    far: float,
    envelope: Envelope,
    *,
    sample_unstable_manifolds: Callable[[float], States] | None = None,
    rounds: int = 4,
    steps: int = 3000,
) -> CrisisEstimate:
    """Search from ε = `safe`, where `states` lie on the attractor, towards ε = `far`.

    Each round runs every state at a different ε, in a bracket that shrinks onto the nearest escape.

    `sample_unstable_manifolds(ε)` returns states just off the saddles in the attractor. A saddle's
    unstable manifold bounds the attractor and escapes first. In the Lorenz system a typical orbit
    approaches it so rarely that typical orbits alone would misplace the crisis by 1.
    """
    count, window_count = states.shape[1], max(4, steps // envelope.window_steps)
    near, parts = safe, []
    nearest: float | None = None
    exit_points = np.empty((0, len(envelope.low)))
    runner = select_runner(system, states, np.full(count, safe), envelope)
    for round_index in range(rounds):
        parameters = np.linspace(near, far, count + 1)[1:]
        # Rotate the states, or a value of ε that recurs would count the same orbit twice.
        starts, is_on_manifold = np.roll(states, round_index, axis=1), np.zeros(count, bool)
        seeds = sample_unstable_manifolds((near + far) / 2) if sample_unstable_manifolds else None
        if seeds is not None and seeds.size:
            is_on_manifold[::2] = True
            starts[:, is_on_manifold] = seeds[:, np.arange(is_on_manifold.sum()) % seeds.shape[1]]
        times = measure_escape_times(runner, starts, parameters, envelope, window_count)
        # The step change of ε alone can eject an orbit. So an escape in the first window counts
        # only if all orbits further from `safe` escape too.
        is_in_tail = np.logical_and.accumulate(times.has_escaped[::-1])[::-1]
        is_early = times.lifetimes < envelope.window_steps
        is_valid = times.has_escaped & (is_on_manifold | ~is_early | (is_in_tail & is_in_tail[-3]))
        is_counted = ~is_on_manifold & (is_valid | ~times.has_escaped)
        parts.append(
            EscapeTimes(
                parameters[is_counted], times.lifetimes[is_counted], times.exit_points[is_counted]
            )
        )
        if is_valid.any():
            nearest = float(parameters[is_valid][0])
            exit_points = np.vstack([times.exit_points[is_valid][:8], exit_points])[:8]
        if nearest is None:
            break
        width = min(_BRACKET_FRACTION * abs(far - near), abs(nearest - safe))
        near, far = nearest + np.sign(safe - nearest) * width, nearest
    times = EscapeTimes.concatenate(parts)
    if nearest in times.parameters[times.has_escaped]:  # otherwise a manifold orbit determined it
        nearest = extrapolate_crisis(times, safe)
    return CrisisEstimate(nearest, exit_points, times, float(abs(parameters[1] - parameters[0])))


def extrapolate_crisis(times: EscapeTimes, safe: float) -> float:
    """Return the ε between the escapes and `safe` at which the mean lifetime τ diverges.

    A finite run misses the rarest escapes, so the nearest observed one lies past the crisis. Near
    it τ ∝ |ε − ε_c|^−γ with γ ≥ ½ (Grebogi, Ott and Yorke, 1986). With exponential lifetimes and
    the prefactor integrated out, n escapes among orbits observed for times T have the likelihood
    Π dᵞ / (Σ T·dᵞ)ⁿ, where d = |ε − ε_c|. The result is the posterior median of ε_c, for γ uniform
    on [½, 2].
    """
    sign = np.sign(times.parameters[times.has_escaped][0] - safe)
    distances = sign * (times.parameters - safe)
    escapes = np.sort(distances[times.has_escaped])[:_MAX_FITTED_ESCAPES]
    nearest, furthest = escapes[[0, -1]]
    if len(escapes) < _MIN_FITTED_ESCAPES or nearest == furthest:
        return float(safe + sign * nearest)
    width = min(furthest - nearest, nearest)
    candidates = nearest - width * (np.arange(400)[:, None] + 0.5) / 400
    gammas, is_fitted = np.linspace(0.5, 2, 16)[:, None], distances <= furthest
    rates = np.maximum(distances[is_fitted] - candidates, 0) ** gammas[..., None]
    exposure = rates @ (times.lifetimes[is_fitted] + 1)
    log_likelihood = gammas * np.log(escapes - candidates).sum(axis=1)
    log_likelihood -= len(escapes) * np.log(exposure)
    cumulative = np.exp(log_likelihood - log_likelihood.max()).sum(axis=0).cumsum()
    return float(safe + sign * candidates[np.searchsorted(cumulative, cumulative[-1] / 2), 0])
