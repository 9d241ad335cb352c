"""The region that an attractor fills, against which other orbits are judged."""
# MERGED DOCSTRING: Choosing the arithmetic for long runs whose single steps do not matter.

from dataclasses import dataclass
from typing import Self

import numpy as np

from parc_dash.arrays import Array, Series, States
from parc_dash.dynamics.maps import BatchRunner, ObservedMap
from parc_dash.dynamics.spectra import estimate_period


@dataclass(frozen=True, eq=False)
class Envelope:
    """The extent of an attractor in each variable, and the time over which it shows that."""

    low: Array
    high: Array
    channel_scales: Array
    window_steps: int

    @classmethod
    def from_series(cls, *runs: Series) -> Self:
        """Measure the attractor that the runs lie on, leaving out the odd one that strays far."""
        series = np.concatenate(runs)
        window = int(np.clip(8 * estimate_period(series), 100, 2000))
        spread = np.where(np.ptp(series, axis=0) > 0, series.std(axis=0), np.inf)
        bottom, top = np.quantile(series[:: 1 + len(series) // 20_000 * 2], [0.01, 0.99], axis=0)
        slack = np.where(top > bottom, 0.15 * (top - bottom), np.inf)
        low, high = series.min(axis=0), series.max(axis=0)
        return cls(np.maximum(low, bottom - slack), np.minimum(high, top + slack), spread, window)

    def compute_excess(self, outputs: Array) -> Array:
        """Return how far outputs (..., variables) lie outside, as a share of the extent."""
        extents = np.where(self.high > self.low, self.high - self.low, np.inf)
        share = np.full(outputs.shape[:-1], -np.inf)
        # One variable at a time, since NumPy is slow to reduce a short last axis.
        for index, (middle, extent) in enumerate(
            zip((self.low + self.high) / 2, extents, strict=True)
        ):
            beyond = np.abs(outputs[..., index] - middle) / extent - 0.5 * (extent < np.inf)
            np.maximum(share, beyond, out=share)
        share[np.isnan(share)] = np.inf
        return share


_MAX_FLOAT32_ERROR = 1e-4
"""Rounding errors below this share of the outputs' spread are lost in a model's own."""


@np.errstate(all="ignore")
def select_runner(
    system: ObservedMap, states: States, parameters: Array, envelope: Envelope
) -> BatchRunner:
    """Return the map's rough form, unless a step from these states shows that it errs too much.

    A readout with large weights of opposite signs magnifies the rounding of the states.
    """
    rough = system.float32_runner
    exact, rounded = (each.run(states, parameters, 2)[0] for each in (system, rough))
    errors = np.sqrt(np.square((rounded - exact) / envelope.channel_scales).mean(axis=0))
    return rough if errors.max() < _MAX_FLOAT32_ERROR else system


ESCAPE_THRESHOLD = 0.25
"""An orbit this far outside the envelope has escaped."""
