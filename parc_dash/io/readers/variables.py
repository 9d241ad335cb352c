"""Arrays with the units, dimensions and attributes that self-describing formats give them."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import xarray

from parc_dash.io.table import Column
from parc_dash.io.units import Measure, is_unit

type Variables = dict[str, Variable]
type Tree = dict[str, Any]
"""A group's members by name: variables, arrays, other trees, or lists of these."""

_UNIT_KEYS = ("units", "unit", "unit_string", "ni_unitdescription", "yunits")
_PACKING_KEYS = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")
_STORAGE_KEY = re.compile(r"_.*|valid_m(in|ax)|missing_value|scale_factor|add_offset|(NI|wf)_.*")
"""Attributes that say how the samples are stored, and nothing about the experiment."""
_MEASURE = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) ?(\S*)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Variable:
    """An array and what its file says about it."""

    values: NDArray[Any]
    unit: str = ""
    dimensions: tuple[str, ...] = ()
    """The name of each axis, if the format has such names."""
    is_time: bool = False
    """Whether the file declares it as a time coordinate."""

    def squeeze(self) -> Variable:
        """Return it without the axes of length 1."""
        axes = zip(self.dimensions, self.values.shape, strict=False)
        dimensions = tuple(name for name, length in axes if length != 1)
        return replace(self, values=np.squeeze(self.values), dimensions=dimensions)


def decode_variable(
    values: NDArray[Any], attributes: Mapping[str, Any], dimensions: tuple[str, ...] = ()
) -> Variable:
    """Apply the CF conventions: fill values, valid ranges, scale factors and reference times."""
    unit = get_unit(attributes)
    if values.dtype.kind not in "fiu":
        return Variable(values, unit, dimensions)
    is_invalid = _find_invalid(values, attributes)
    packing = {key: attributes[key] for key in _PACKING_KEYS if key in attributes}
    if packing := {k: v for k, v in packing.items() if k == "_Unsigned" or not isinstance(v, str)}:
        values = _decode_cf(values, packing, decode_times=False)
    if is_invalid.any():
        values = np.where(is_invalid, np.nan, values)
    step_unit, since, _ = unit.partition(" since ")
    if since:
        values = _decode_times(values, unit, str(attributes.get("calendar", "standard")))
        unit = "" if values.dtype.kind == "M" else step_unit
    is_time = bool(since) or str(attributes.get("axis")) == "T"
    return Variable(values, unit, dimensions, is_time=is_time)


def get_unit(attributes: Mapping[str, Any]) -> str:
    """Return the unit that the attributes state. CF's `1`, for no dimension, is no unit."""
    by_key = {key.casefold(): value for key, value in attributes.items()}
    units = (by_key[key].strip() for key in _UNIT_KEYS if isinstance(by_key.get(key), str))
    return next((unit for unit in units if unit not in ("", "1")), "")


def normalize_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes with text as `str`, and with one-element arrays as scalars."""
    normalized = {}
    for key, value in attributes.items():
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.ravel()[0]
        normalized[key] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return normalized


def parse_attributes(attributes: Mapping[str, Any], prefix: str = "") -> dict[str, Variable]:
    """Return the attributes that state one number, such as `1000` or `"2 kHz"`."""
    variables = {}
    for key, value in attributes.items():
        number, unit = value, ""
        match = _MEASURE.fullmatch(value.strip()) if isinstance(value, str) else None
        if match and (not match[2] or is_unit(match[2])):
            number, unit = float(match[1]), match[2]
        is_number = isinstance(number, int | float | np.integer | np.floating)
        if is_number and not _STORAGE_KEY.fullmatch(key) and key.casefold() not in _UNIT_KEYS:
            variables[f"{prefix}{key}"] = Variable(np.asarray(number), unit)
    return variables


def collect_scalars(variables: Mapping[str, Variable]) -> dict[str, Measure]:
    """Return the variables that hold one finite number."""
    return {
        # The shortest decimal gives a float32 as it was typed, and not as it was stored.
        name: Measure(float(str(variable.values.ravel()[0])), variable.unit)
        for name, variable in variables.items()
        if variable.values.size == 1
        and variable.values.dtype.kind in "fiu"
        and np.isfinite(variable.values).all()
    }


def convert_to_column(values: NDArray[Any]) -> Column:
    """Copy a vector as floats, dates, durations or text."""
    if values.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8", "replace")
    if values.dtype.kind in "UT":
        return values.astype(object)
    return np.array(values, None if values.dtype.kind in "Mm" else float)


def _find_invalid(values: NDArray[Any], attributes: Mapping[str, Any]) -> NDArray[np.bool]:
    """Return where stored values are outside their valid range.

    Limits of another type than the values are ignored, since they may refer to unpacked values.
    """
    is_invalid = np.zeros(values.shape, bool)
    limits = attributes.get("valid_range")
    if not isinstance(limits, np.ndarray) or limits.shape != (2,):
        limits = attributes.get("valid_min"), attributes.get("valid_max")
    for limit, compare in zip(limits, (np.less, np.greater), strict=True):
        if limit is not None and type(limit) is values.dtype.type and "_Unsigned" not in attributes:
            is_invalid |= compare(values, limit)
    return is_invalid


def _decode_times(values: NDArray[Any], unit: str, calendar: str) -> NDArray[Any]:
    """Return dates, or else the numbers themselves, which are then evenly spaced in `unit`.

    Numbers stay for model calendars such as `360_day`, for months and years, and for fractions of
    a second, which dates would round.
    """
    has_fractions = unit.startswith(("s", "ms", "milli")) and (values % 1 > 0).any()
    if has_fractions or re.match(r"nano|ns ", unit):
        return values
    coder = xarray.coders.CFDatetimeCoder(use_cftime=False, time_unit="us")
    try:
        return _decode_cf(values, {"units": unit, "calendar": calendar}, decode_times=coder)
    except ValueError, OverflowError:
        return values


def _decode_cf(values: NDArray[Any], attributes: dict[str, Any], decode_times: Any) -> NDArray[Any]:
    dataset = xarray.Dataset({"values": ("index", values.ravel(), attributes)})
    with warnings.catch_warnings(action="ignore"):
        decoded = xarray.decode_cf(dataset, decode_times=decode_times, decode_timedelta=False)
        return decoded["values"].to_numpy().reshape(values.shape)
