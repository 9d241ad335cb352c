"""The modal model: the modes and tones of a system, each at several values of ε."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal, Self

import numpy as np

from parc_dash.arrays import Array, Complex, Mask, Matrix
from parc_dash.models.modal.amplitude_effects import LinearRates, estimate_linear_rates
from parc_dash.models.modal.refinement import Pole
from parc_dash.recording import Labels

type ModeKind = Literal["real", "oscillating", "alternating"]

_MIN_DAMPING_Z_SCORE = 3
"""The least z-score of a mode's decay rates together. A real mode needs it at each value on
average, since a random walk has a mean z-score of 1.5 (Dickey and Fuller, 1979)."""
_MIN_DECLINE = 0.7
"""The least `Pole.decline` of a ring-down."""
_MAX_DETERMINISM = 0.1
"""The largest `PoleSet.determinism` of fluctuations that are driven by noise. It is tripled if
some weaker mode rings down, since a transient is deterministic too."""
_MAX_LOCKING_ORDER = 6


@dataclass(frozen=True, eq=False)
class ModeTrack:
    """One mode or tone, at each value of ε at which it was identified."""

    parameters: Array
    poles: tuple[Pole, ...] = field(repr=False)
    dt: float = field(repr=False)
    channels: Matrix = field(repr=False)
    """Maps a pole's shape to the units of the recordings: (components, variables)."""

    @property
    def frequencies(self) -> Array:
        """In cycles per unit of time."""
        return np.asarray(self.collect("angle") / (2 * np.pi * self.dt))

    @property
    def frequency_errors(self) -> Array:
        """The standard errors of `frequencies`."""
        errors = self.collect("error") * (self.kind == "oscillating")
        return np.asarray(errors / (2 * np.pi * self.dt))

    @property
    def decay_rates(self) -> Array:
        """The rate γ in the amplitude's envelope exp(−γt), free of friction and nonlinearity."""
        return self.linear_rates.values / self.dt

    @property
    def decay_rate_errors(self) -> Array:
        """The standard errors of `decay_rates`."""
        return np.sqrt(np.diag(self.linear_rates.covariance)) / self.dt

    @property
    def shapes(self) -> Complex:
        """Each variable's complex amplitude, relative to the largest: (values, variables)."""
        shapes = self.collect("shape") @ self.channels
        largest = np.take_along_axis(shapes, np.abs(shapes).argmax(axis=1)[:, None], 1)
        return np.asarray(shapes / largest)

    def as_dict(self) -> dict[str, Any]:
        """Return the public arrays in a JSON-serialisable form."""
        names = "parameters", "frequencies", "frequency_errors", "decay_rates", "decay_rate_errors"
        arrays = {name: getattr(self, name) for name in names}
        arrays |= {"shape_amplitudes": np.abs(self.shapes), "shape_phases": np.angle(self.shapes)}
        return {name: array.tolist() for name, array in arrays.items()}

    def describe(self, labels: Labels) -> str:
        """Return the median frequency, and any decay rates at the two outermost values of ε."""
        text = labels.format_frequency(float(f"{np.median(self.frequencies):.3g}"))
        rates = (
            f"{self.decay_rates[end]:.3g} ± {self.decay_rate_errors[end]:.2g} "
            f"at {labels.format_parameter(self.parameters[end], 5)}"
            for end in sorted({0, len(self.poles) - 1})
        )
        return f"{text}: decay rate {' and '.join(rates)}" if self.is_damped else text

    def collect(self, name: str) -> Any:
        """Return the field `name` of each pole, as an array."""
        return np.array([getattr(pole, name) for pole in self.poles])

    @cached_property
    def kind(self) -> ModeKind:
        """The type of the least damped pole. An angle that cannot be told from 0 or π is that."""
        pole = min(self.poles, key=lambda pole: pole.rate)
        tolerance = max(3 * pole.error, pole.rate)
        if pole.angle < min(tolerance, np.pi / 2):
            return "real"
        return "alternating" if np.pi - pole.angle < tolerance else "oscillating"

    @property
    def power(self) -> float:
        """The variance that it contributes to the standardised channels, summed over ε."""
        return float(self.collect("variance").sum())

    @property
    def is_ring_down(self) -> bool:
        """Whether the mode's power falls in the course of a run."""
        return bool(np.median(self.collect("decline")) > _MIN_DECLINE)

    @cached_property
    def is_damped(self) -> bool:
        """Whether it is a mode. Otherwise it is a tone, a limit cycle, an offset or a drift."""
        z_scores = (self.collect("rate") / self.collect("error")).clip(-5, 5)
        z_scores *= ~self.collect("is_steady")
        count = 1 if self.kind == "real" else len(z_scores)
        return bool(z_scores.mean() * np.sqrt(count) > _MIN_DAMPING_Z_SCORE)

    @cached_property
    def linear_rates(self) -> LinearRates:
        """The decay rates per step, with their covariance."""
        if not self.is_damped:
            return LinearRates(self.collect("rate"), np.diag(self.collect("error") ** 2))
        return estimate_linear_rates(self.poles, self.kind == "real")

    @property
    def is_sustained(self) -> Mask:
        """For each pole, whether it grows, or has a steady amplitude far above that elsewhere."""
        variances, is_steady = self.collect("variance"), self.collect("is_steady")
        is_large = variances > 3 * np.median(variances[~is_steady].tolist() or np.inf)
        return np.asarray(
            (is_steady & is_large) | (self.collect("rate") < -3 * self.collect("error"))
        )


@dataclass(frozen=True, eq=False)
class ModalModel:
    """A linear map at each recorded value of ε."""

    parameters: Array
    modes: tuple[ModeTrack, ...] = ()
    """In ascending order of frequency."""
    tones: tuple[ModeTrack, ...] = ()
    """Spectral lines with no measurable damping."""
    fixed_points: Matrix = field(default_factory=lambda: np.empty((0, 0)))
    """In the coordinates of the poles' shapes: (values, components)."""
    determinism: float = 0

    @property
    def is_linear(self) -> bool:
        """Whether the motion is a ring-down or is driven by noise, and so is not chaos."""
        strongest = max(self.modes, key=attrgetter("power"), default=None)
        limit = _MAX_DETERMINISM * (3 if self.has_ring_downs else 1)
        return bool(strongest and (strongest.is_ring_down or self.determinism < limit))

    @property
    def has_ring_downs(self) -> bool:
        """Whether the recordings show the recovery from a disturbance."""
        total = sum(mode.power for mode in self.modes)
        return sum(mode.power for mode in self.modes if mode.is_ring_down) > total / 20

    @cached_property
    def cycle(self) -> ModeTrack | None:
        """The fundamental of tones that hold most of the variance, and so may be a limit cycle."""
        if sum(tone.power for tone in self.tones) <= sum(mode.power for mode in self.modes):
            return None
        cycle = max(self.tones, key=attrgetter("power"))
        for tone in self.tones[::-1]:
            if abs(2 * np.median(tone.frequencies) / np.median(cycle.frequencies) - 1) < 0.02:
                cycle = tone
        return cycle

    @property
    def state_count(self) -> int:
        """The dimension of a state-space model. A cycle and all that is locked to it need three."""
        tracks = [t for t in (*self.modes, *self.tones) if self.find_locking_order(t) is None]
        return 3 * bool(self.cycle) + sum(1 + (track.kind == "oscillating") for track in tracks)

    def find_locking_order(self, mode: ModeTrack) -> int | None:
        """Return k if the frequency of `mode` is k/2 times that of `cycle`.

        It is then a Floquet mode of that cycle, with a negative multiplier if k is odd.
        """
        if not self.cycle:
            return None
        angles = mode.collect("angle")
        tolerances = 2 * mode.collect("error") + np.abs(mode.collect("rate")) / 3
        half = np.interp(mode.parameters, self.cycle.parameters, self.cycle.collect("angle")) / 2
        order = round(np.median(angles / half))
        excess = np.median(np.abs(angles - order * half) - np.minimum(tolerances, half / 4))
        return order if excess < 0 and order <= _MAX_LOCKING_ORDER else None

    def restrict_to_band(self, low: float, high: float) -> Self:
        """Keep the modes and tones whose frequency enters the band at some value of ε."""
        modes, tones = (
            tuple(t for t in tracks if ((low <= t.frequencies) & (t.frequencies <= high)).any())
            for tracks in (self.modes, self.tones)
        )
        return replace(self, modes=modes, tones=tones)
