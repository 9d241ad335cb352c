"""Between the units of the data and those of a reservoir."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from parc_dash.arrays import Array, Series
from parc_dash.recording import Recording


@dataclass(frozen=True, eq=False)
class Scaling:
    """u = (values − centre)/scale, and p = (ε − offset)/span."""

    centre: Array
    scale: Array
    offset: float
    span: float

    parameter_count: ClassVar[int] = 1

    @classmethod
    def from_recordings(
        cls, recordings: Sequence[Recording], standardise: bool = True, offset: float | None = None
    ) -> Scaling:
        """Give each variable mean 0 and variance 1, and run p from −½ to ½ over the recordings.

        With `standardise` off the values stay as they are, and with an `offset` ε keeps its unit.
        """
        variables = recordings[0].values.shape[1]
        centre, scale, span = np.zeros(variables), np.ones(variables), 1.0
        if standardise:
            # Reducing along a narrow array's long axis is slow, and a product is not.
            values = np.concatenate([each.values for each in recordings])
            ones = np.ones(len(values))
            centre = ones @ values / len(values)
            values -= centre
            scale = np.sqrt(ones @ np.square(values, out=values) / len(values))
            scale[scale <= 1e-13 * np.abs(centre)] = 1
        if offset is None:
            every = _concatenate_parameters(recordings)
            offset, span = float(every.min() + every.max()) / 2, float(np.ptp(every)) or 1
        if recordings[0].second is None:
            return cls(centre, scale, offset, span)
        low, high = (end([each.point for each in recordings], axis=0) for end in (np.min, np.max))
        spans = span * (high - low) / (high - low)[0]  # both move the reservoir alike
        return PlaneScaling(centre, scale, offset, span, ((low + high)[1] / 2, spans[1]))

    @property
    def input_count(self) -> int:
        """The length of (u, p, 1)."""
        return len(self.centre) + self.parameter_count + 1

    def encode_parameters(self, recording: Recording) -> NDArray[Any]:
        """Return p at each sample."""
        return np.asarray(self.scale_parameter(recording.parameters))

    def encode_recordings(self, recordings: Sequence[Recording]) -> Array:
        """Return (u, p, 1) for each sample, one recording after the other."""
        values = np.concatenate([each.values for each in recordings])
        return self.encode(values, _concatenate_parameters(recordings))

    def scale_parameter(self, parameters: Array | float) -> Array | float:
        """Return p."""
        return (parameters - self.offset) / self.span

    def encode(self, values: Array, parameters: Array | float) -> Array:
        """Return (u, p, 1) along the last axis, for `values` of shape (..., variables)."""
        inputs = np.ones((*values.shape[:-1], values.shape[-1] + 2))
        inputs[..., :-2] = (values - self.centre) / self.scale
        inputs[..., -2] = self.scale_parameter(parameters)
        return inputs

    def encode_histories(self, histories: Sequence[Series], parameters: Sequence[float]) -> Array:
        """Return (steps, inputs, histories). Shorter histories start later, after zeros."""
        longest = max(map(len, histories))
        inputs = np.zeros((longest, len(self.centre) + 2, len(histories)))
        for column, (history, parameter) in enumerate(zip(histories, parameters, strict=True)):
            inputs[longest - len(history) :, :, column] = self.encode(history, parameter)
        return inputs

    def decode(self, outputs: Array) -> Array:
        """Return outputs of shape (..., variables) in the units of the data."""
        return self.centre + self.scale * outputs


@dataclass(frozen=True, eq=False)
class PlaneScaling(Scaling):
    """The same with a second parameter q. Where one array holds both, it is as p + iq."""

    second: tuple[float, float]
    """Its offset and its span."""

    parameter_count: ClassVar[int] = 2

    def encode_parameters(self, recording: Recording) -> NDArray[Any]:
        """Return p + iq at each sample."""
        offset, span = self.second
        return np.asarray(
            super().encode_parameters(recording) + 1j * (recording.point[1] - offset) / span
        )

    def encode_recordings(self, recordings: Sequence[Recording]) -> Array:
        """Return (u, p, q, 1) for each sample, one recording after the other."""
        seconds = np.concatenate([self.encode_parameters(each).imag for each in recordings])
        return np.insert(super().encode_recordings(recordings), -1, seconds, axis=1)


def _concatenate_parameters(recordings: Sequence[Recording]) -> Array:
    return np.concatenate([each.parameters for each in recordings])


def split_parameters(places: NDArray[Any] | float) -> list[Any]:
    """Return p alone, or p and q."""
    return [np.real(places), np.imag(places)] if np.iscomplexobj(places) else [places]
