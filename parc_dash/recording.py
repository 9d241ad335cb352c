"""The names and units that travel with recordings, and how they are written."""
# MERGED DOCSTRING: A time series recorded at one value of the control parameter.

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from parc_dash.arrays import Array, Series
from parc_dash.exceptions import ParcError, check_finite


class Quantity(NamedTuple):
    """What was measured, and in which unit if that is known."""

    name: str
    unit: str = ""

    def __str__(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name


@dataclass(frozen=True)
class Labels:
    """What the numbers in a recording are. An empty unit is one that is not known.

    Examples
    --------
    >>> labels = Labels(("pitch",), ("rad",), "wind", "m/s", "s")
    >>> labels.variable(0), labels.at(14.9), labels.time_axis
    ('pitch (rad)', 'wind = 14.9 m/s', 'time (s)')
    """

    variables: tuple[str, ...] = ()
    units: tuple[str, ...] = ()
    parameter: str = "ε"
    parameter_unit: str = ""
    time_unit: str = ""
    second: str = ""
    """The name of the second parameter, where there is one."""
    second_unit: str = ""

    def __post_init__(self) -> None:
        for key in ("variables", "units"):  # a list would not do, since labels never change
            given = getattr(self, key)
            object.__setattr__(self, key, (given,) if isinstance(given, str) else tuple(given))

    def get_quantity(self, index: int) -> Quantity:
        """Return a variable's name and unit. Those with no name are x1, x2 and so on."""
        name = self.variables[index] if index < len(self.variables) else f"x{index + 1}"
        return Quantity(name, self.units[index] if index < len(self.units) else "")

    def format_variable(self, index: int) -> str:
        """Return the name of a variable with its unit."""
        return str(self.get_quantity(index))

    @property
    def parameters(self) -> tuple[Quantity, Quantity]:
        """The first parameter and the second, which is δ if it has no name."""
        second = Quantity(self.second or "δ", self.second_unit)
        return Quantity(self.parameter, self.parameter_unit), second

    def format_point(self, values: Iterable[float], digits: int = 6) -> str:
        """Write a value of each of the two parameters for a sentence."""
        pairs = zip(self.parameters, values, strict=True)
        return ", ".join(f"{name} = {at:.{digits}g} {unit}".rstrip() for (name, unit), at in pairs)

    def format_parameter(self, value: float, digits: int = 6) -> str:
        """Write a value of the parameter for a sentence."""
        return f"{self.parameter} = {value:.{digits}g} {self.parameter_unit}".rstrip()

    def format_range(self, first: float, last: float, digits: int = 6) -> str:
        """Write a range of the parameter for a sentence."""
        ends = f"{first:.{digits}g} to {last:.{digits}g}"
        return f"{self.parameter} = {ends} {self.parameter_unit}".rstrip()

    def format_duration(self, value: float, digits: int = 6) -> str:
        """Write a length of time for a sentence."""
        return f"{value:.{digits}g} {self.time_unit}".rstrip()

    def format_frequency(self, value: float) -> str:
        """Write a frequency for a sentence or a table."""
        return f"{value:.5g} {self.frequency_unit}".rstrip()

    @property
    def frequency_unit(self) -> str:
        """The unit of cycles per unit of time."""
        known = {"": "", "s": "Hz", "ms": "kHz", "days": "per day", "weeks": "per week"}
        return known.get(self.time_unit, f"per {self.time_unit}")

    @property
    def parameter_axis(self) -> str:
        """The parameter with its unit."""
        return str(Quantity(self.parameter, self.parameter_unit))

    @property
    def time_axis(self) -> str:
        """Time with its unit."""
        return str(Quantity("time", self.time_unit))


MAX_VARIABLES = 64
"""The most that a forecast takes."""


@dataclass(frozen=True, eq=False, init=False)
class Recording:
    """Evenly spaced samples taken at one value of the control parameter ε.

    Parameters
    ----------
    parameter
        The value of ε, or one value per sample if it was ramped. The attribute is then their mean.
        A tuple of two is a value of each of two parameters. The attribute `second` has the other.
    values
        Shape (steps, variables), or (steps,) for one variable. Copied and made read-only.
    dt
        Time between samples. Frequencies are reported in cycles per unit of this time.
    labels
        Names and units, for plots, sentences and the model file.

    Examples
    --------
    >>> Recording(parameter=3.65, values=[0.0, 0.5, 1.0], dt=0.05).values.shape
    (3, 1)
    """

    parameter: float
    values: Series
    dt: float
    ramp: Array | None
    """ε at each sample, if it varies."""
    labels: Labels
    second: float | None

    def __init__(
        self, parameter: ArrayLike, values: ArrayLike, dt: float = 1.0, labels: Labels | None = None
    ) -> None:
        pair = isinstance(parameter, tuple) and len(parameter) == 2
        parameter, step, second = check_finite(parameter, "parameter"), check_finite(dt, "dt"), None
        if pair and parameter.ndim == 1:
            parameter, second = np.asarray(parameter[0]), float(parameter[1])
        if step.ndim or step <= 0 or parameter.size == 0:
            raise ParcError("dt must be one positive number, and parameter must not be empty.")
        varies = bool(np.ptp(parameter))
        middle = float(parameter.mean() if varies else parameter.flat[0])
        values = check_finite(values, f"The values at parameter {middle:g}")
        if values.ndim not in (1, 2) or values.size == 0:
            raise ParcError(f"values must have shape (steps, variables), not {values.shape}.")
        if values.ndim == 2 and values.shape[1] > max(MAX_VARIABLES, 2 * len(values)):
            raise ParcError(
                f"values has shape {values.shape}, and seems to be transposed. Give each sample "
                "a row and each variable a column, as in values.T."
            )
        if parameter.shape not in ((), (len(values),)):
            raise ParcError(
                f"parameter must be one number, or one for each of {len(values)} samples."
            )
        object.__setattr__(self, "parameter", middle)
        object.__setattr__(self, "ramp", parameter if varies else None)
        object.__setattr__(self, "values", values.reshape(len(values), -1))
        object.__setattr__(self, "dt", float(step))
        object.__setattr__(self, "labels", labels or Labels())
        object.__setattr__(self, "second", second)

    @property
    def parameters(self) -> Array:
        """ε at each sample."""
        return np.broadcast_to(self.parameter if self.ramp is None else self.ramp, len(self))

    @property
    def point(self) -> tuple[float, ...]:
        """The value of each parameter."""
        return (self.parameter,) if self.second is None else (self.parameter, self.second)

    def with_parameter(self, parameter: float, labels: Labels) -> Recording:
        """Return the same samples, not copied, as if they were made at a value of one parameter."""
        moved = copy(self)
        vars(moved).update(parameter=parameter, ramp=None, second=None, labels=labels)
        return moved

    def with_values(self, values: ArrayLike) -> Recording:
        """Return other samples, as many, that were made at the same times and values."""
        place = self.parameters if self.second is None else self.point
        return Recording(place, values, self.dt, self.labels)

    def slice_samples(self, start: int, stop: int) -> Recording:
        """Return the samples from `start` up to `stop`."""
        rows = slice(start, stop)
        place = self.parameters[rows] if self.second is None else self.point
        return Recording(place, self.values[rows], self.dt, self.labels)

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        shape, place = self.values.shape, ", ".join(f"{each:g}" for each in self.point)
        place = place if self.second is None else f"({place})"
        return f"Recording(parameter={place}, values=<{shape}>, dt={self.dt:g})"


def select_nearest(recordings: Sequence[Recording], parameter: float) -> list[Recording]:
    """Return the recordings at the value of ε that is nearest to `parameter`."""
    values = np.array([each.parameter for each in recordings])
    distinct = np.unique(values)
    nearest = distinct[np.abs(distinct - parameter).argmin()]
    return [recordings[index] for index in np.flatnonzero(values == nearest).tolist()]


def group_by_parameter(recordings: Iterable[Recording]) -> dict[float, list[Recording]]:
    """Group recordings by their value of ε, in rising order."""
    return {point[0]: group for point, group in group_by_point(recordings).items()}


def group_by_point(recordings: Iterable[Recording]) -> dict[tuple[float, ...], list[Recording]]:
    """Group recordings by the values of all their parameters, in rising order."""
    ordered = sorted(recordings, key=lambda each: each.point)
    return {point: list(group) for point, group in groupby(ordered, lambda each: each.point)}


def check_compatible(
    recordings: Iterable[Recording], *, same_dt: bool = True, parameter_count: int | None = 1
) -> tuple[Recording, ...]:
    """Return the recordings, or refuse them unless they share variables and a time step.

    They must have so many `parameters`, or with None the same number.
    """
    given = tuple(recordings) if isinstance(recordings, Iterable) else ()
    if not given or not all(isinstance(each, Recording) for each in given):
        raise ParcError("Give a list of one or more Recording objects.")
    first = given[0]
    for index, each in enumerate(given):
        name = f"Recording {index} (parameter {each.parameter:g})"
        if len(each.point) != len(first.point):
            raise ParcError(f"{name} and recording 0 differ in their number of parameters.")
        if each.values.shape[1] != first.values.shape[1]:
            raise ParcError(
                f"{name} has {each.values.shape[1]} variables, "
                f"but recording 0 has {first.values.shape[1]}."
            )
        for own, wanted in (
            (each.labels.variables, first.labels.variables),
            (each.labels.units, first.labels.units),
            (each.labels.parameter_unit, first.labels.parameter_unit),
            (each.labels.time_unit, first.labels.time_unit),
        ):
            if any(own) and any(wanted) and own != wanted:
                raise ParcError(
                    f"{name} is labelled {own!r}, but recording 0 is labelled {wanted!r}. Read "
                    "the files in one call, which matches their columns and converts their units."
                )
        if same_dt and abs(each.dt / first.dt - 1) > 1e-6:
            raise ParcError(
                f"{name} has dt = {each.dt:g}, but recording 0 has dt = {first.dt:g}. "
                "Resample them to one time step."
            )
    if parameter_count not in (None, len(first.point)):
        needed = "one parameter" if parameter_count == 1 else "two parameters, given as a tuple"
        raise ParcError(f"This needs recordings with {needed}.")
    return given
