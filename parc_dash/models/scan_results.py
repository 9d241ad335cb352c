"""The results of scanning a network's spectral radius."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from parc_dash.arrays import Array
from parc_dash.display import Plottable, render_html
from parc_dash.dynamics.lyapunov import (
    LyapunovExponents,
    compute_entropy_rate,
    compute_kaplan_yorke_dimension,
)

ScanMode = Literal["free", "driven", "closed-loop"]

DEFAULT_RADII = np.geomspace(0.1, 20, 40)
"""From well inside order to deep saturation."""
SATURATION_THRESHOLD = 0.9
"""A neuron counts as saturated while its state is beyond ± this."""
_PLATEAU_TOLERANCE = 0.04
"""Exponents this close are level: two short runs in strong chaos differ by as much."""
_ZERO_TOLERANCE = 0.005
"""Noise about zero, as on a cycle or a torus, which crosses nothing."""


@dataclass(frozen=True, eq=False)
class RadiusScan(Plottable):
    """Lyapunov exponents against spectral radius, per step and to base e.

    An exponent of −600 stands for anything lower, including the −∞ of a network with no loops.
    """

    mode: ScanMode
    radii: Array
    measured: LyapunovExponents
    activations: Array
    """The neurons' states at a few moments: (moments, size, radii)."""
    note: str = ""

    def _repr_html_(self) -> str:
        columns = zip(
            self.radii, self.exponents, self.measured.standard_error, self.saturation, strict=True
        )
        rows = [[f"{r:.4g}", f"{e:+.4f}", f"{d:.4f}", f"{s:.1%}"] for r, e, d, s in columns]
        header = ["ρ", "Exponent", "Error", "Saturated"]
        return render_html(f"The {self.mode} exponent, per step.", [header, *rows], [self.note])

    @property
    def exponents(self) -> Array:
        """The largest exponent at each radius."""
        largest: Array = self.measured.values[0]
        return largest

    @property
    def spectra(self) -> Array:
        """The leading exponents, largest first: (radii, count)."""
        return self.measured.values.T

    @property
    def saturation(self) -> Array:
        """The share of saturated neurons at each radius, from 0 to 1."""
        share: Array = (np.abs(self.activations) > SATURATION_THRESHOLD).mean(axis=(0, 1))
        return share

    @property
    def is_neutral(self) -> NDArray[np.bool_]:
        """Whether the largest exponent at each radius cannot be told from zero."""
        neutral: NDArray[np.bool_] = np.abs(self.exponents) <= np.maximum(
            _ZERO_TOLERANCE, 2 * self.measured.standard_error
        )
        return neutral

    @property
    def dimensions(self) -> list[float | None]:
        """The Kaplan-Yorke dimension at each radius, if the exponents decide it.

        Where the largest is `neutral`, the formula would follow the sign of the noise.
        """
        return [
            None if neutral else compute_kaplan_yorke_dimension(each)
            for each, neutral in zip(self.spectra, self.is_neutral, strict=True)
        ]

    @property
    def peak_range(self) -> tuple[float, float] | None:
        """The lowest and highest radius of the curve's top, if it falls away on both sides.

        A cycle's exponent of zero at many radii is a plateau, and no peak.
        """
        values = np.nan_to_num(self.exponents, nan=-np.inf)
        top = np.flatnonzero(values >= values.max() - _PLATEAU_TOLERANCE)
        level = len(top) > 2 and abs(values.max()) < _PLATEAU_TOLERANCE
        before, after = self.exponents[: top[0]], self.exponents[top[-1] + 1 :]
        falls = all(
            (side < values.max() - 2 * _PLATEAU_TOLERANCE).any() for side in (before, after)
        )
        return (
            (float(self.radii[top[0]]), float(self.radii[top[-1]])) if falls and not level else None
        )

    @property
    def zero_crossings(self) -> Array:
        """The radii at which the largest exponent changes its sign.

        In closed loop each radius has a model of its own, so nothing lies between two of them.
        """
        if self.mode == "closed-loop":
            return np.empty(0)
        exponents, radii = self.exponents, np.log(self.radii)
        clear = np.flatnonzero(np.abs(exponents) > _ZERO_TOLERANCE)
        left, right = clear[:-1], clear[1:]
        changes = exponents[left] * exponents[right] < 0
        left, right = left[changes], right[changes]
        share = exponents[left] / (exponents[left] - exponents[right])
        crossings: Array = np.exp(radii[left] + share * (radii[right] - radii[left]))
        return crossings

    def as_dict(self) -> dict[str, Any]:
        """Return the results in a form that JSON can hold, each with one entry per radius."""
        return {
            "mode": self.mode,
            "radii": self.radii.tolist(),
            "exponents": self.exponents.tolist(),
            "errors": self.measured.standard_error.tolist(),
            "converged": self.measured.has_converged.tolist(),
            "saturation": self.saturation.tolist(),
            "spectra": self.spectra.tolist(),
            "kaplan_yorke": self.dimensions,
            "entropy_rate": [compute_entropy_rate(each) for each in self.spectra],
            "note": self.note,
        }


@dataclass(frozen=True, eq=False)
class ExponentGrid:
    """The largest exponent over a grid: (gains, radii)."""

    gains: Array
    radii: Array
    exponents: Array


@dataclass(frozen=True)
class ForecastSkill:
    """How well the model that is trained at one ρ predicts."""

    radius: float
    horizon: float
    """In steps; NaN if the model could not be trained."""
    error: float
    """Of the critical value; NaN if the model gives none."""
