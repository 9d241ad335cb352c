"""Exceptions with user-facing messages, and the argument checks that raise them."""

import numbers

import numpy as np
from numpy.typing import ArrayLike
lazy import psutil

from parc_dash.arrays import Array, copy_readonly


class ParcError(ValueError):
    """The input or the settings are invalid. The message names the cause and a remedy."""


class TransientError(ParcError):
    """A failure caused by the server's state rather than the input, so a retry may succeed."""


def check_finite(values: ArrayLike, name: str) -> Array:
    """Return `values` as a read-only array. Raise ParcError unless they are finite and real."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        row = np.argwhere(np.atleast_1d(np.ma.getmaskarray(values)))[0, 0]
        raise ParcError(f"{name} are masked at row {row}. Cut the recording there, or fill it in.")
    try:
        array = None if np.iscomplexobj(values) else copy_readonly(values)
    except TypeError, ValueError:
        array = None
    if array is None:
        raise ParcError(f"{name} must be real numbers in a regular array.")
    if not np.isfinite(array).all():
        location = f" at row {np.argwhere(~np.isfinite(array))[0, 0]}" if array.ndim else ""
        raise ParcError(f"{name} must be finite, but there is NaN or infinity{location}.")
    return array


def check_shape(array: Array, *shape: int) -> Array:
    """Return a read-only copy of a loaded array. Raise ValueError unless finite and of `shape`."""
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"Expected finite numbers of shape {shape}.")
    return copy_readonly(array)


def check_number(value: object, name: str) -> float:
    """Convert a number or its text to a float. Raise ParcError unless it is finite."""
    try:
        result = float(str(value).replace("−", "-"))
    except ValueError:
        result = np.nan
    if not np.isfinite(result):
        raise ParcError(f"{name} must be a number, not “{str(value)[:40]}”.")
    return result


def check_integer(value: int, name: str, low: int, high: int) -> int:
    """Return `value`. Raise ParcError unless it is an integer in [`low`, `high`]."""
    if not isinstance(value, numbers.Integral) or not low <= value <= high:
        raise ParcError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")
    return int(value)


def check_memory(count: int, advice: str) -> None:
    """Raise ParcError if `count` float64 values exceed the available memory."""
    if (required := 8 * count) > (free := psutil.virtual_memory().available):
        sizes = f"{required / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB are free"
        raise ParcError(f"This needs {sizes}. {advice}")


def check_range(bounds: ArrayLike) -> tuple[float, float]:
    """Return two distinct finite `bounds`, in either order, as (low, high)."""
    ends = check_finite(bounds, "The range")
    if ends.shape != (2,) or ends[0] == ends[1]:
        raise ParcError("The range must be two different numbers, such as (3.4, 3.8).")
    return float(ends.min()), float(ends.max())


def check_frequency_band(band: ArrayLike | None) -> tuple[float, float] | None:
    """Return the ends of `band` in ascending order. Raise ParcError unless they are frequencies."""
    if band is None:
        return None
    ends = check_finite(band, "frequency_band")
    if ends.shape != (2,) or ends.min() < 0 or ends[0] == ends[1]:
        raise ParcError(
            f"frequency_band must be two different frequencies of at least 0, not {ends.tolist()}."
        )
    return float(ends.min()), float(ends.max())
