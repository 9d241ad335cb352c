"""Turning dates, clock times and durations into seconds.

Where a spelling can be read in several ways, each is tried on the whole column. One is taken only
if the others are impossible, give the same steps, or break a rhythm that it keeps.
"""
# MERGED DOCSTRING: Telling evenly spaced time stamps, however they were rounded, from uneven ones.

import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from functools import partial
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from parc_dash.arrays import Array, Indices, Series
from parc_dash.io.column_statistics import estimate_interpolation_error
from parc_dash.io.options import Answer, format_list
from parc_dash.io.table import Column, Table

_SECONDS_PER_DAY, _SECONDS_PER_HOUR = 86_400, 3600
_NUMERIC_DATE = r"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d?)(?!\d)[,_]?"
_NAMED_MONTH_DATE = r"(?i)^(\d\d?[-. /]+[a-z]{3,9}[-. /,]+|[a-z]{3,9}\.? \d\d?,? )(\d\d)(?![\d:])"
"""With a two-digit year, as in 03-May-88."""
_ENCLOSING_CHARACTERS = " '[]"
_SEPARATOR_SUBSTITUTIONS = {
    r"[_ T](\d\d)[-.](\d\d)[-.](\d\d)$": r" \1:\2:\3",
    r"^(\d{8})_(?=\d)": r"\1T",
    r"(:\d\d:\d\d)[:,](\d+)": r"\1.\2",
}
"""Times as they are written in the names of files, or with another mark before the fraction."""
_DATE_ORDERS = {"day-first": (2, 1, 0), "month-first": (2, 0, 1), "year-first": (0, 1, 2)}
_FORMAT_HINTS = {
    "day-first": "dd", "month-first": "mm[-/.]", "year-first": "yy", "hours-minutes": "hh?:",
    "minutes-seconds": "mm?:",
}  # fmt: skip
_TIME_OF_DAY = re.compile(r"-?(\d+ days?,? )?\d+:\d\d(:\d\d)?([.,]\d+)?( ?[ap]m)?", re.IGNORECASE)
_DATE = re.compile(
    r"([a-z]{3,9},? )?(\d{4}-\d\d$|\d{1,4}([-/.年] ?)\d\d?[-/.月] ?\d"
    r"|\d\d?[-. /]+[a-z]{3,9}[-. /,]+\d|[a-z]{3,9}\.? \d\d?,? \d|\d{8}[T_]\d)",
    re.IGNORECASE,
)


class ElapsedTimes(NamedTuple):
    """Seconds from some moment, which keeps their digits."""

    seconds: Array
    epoch: np.datetime64 | None = None
    """That moment, if the times have dates."""


def has_timestamps(column: Column) -> bool:
    """Tell whether a column that is not numbers holds dates, clock times or durations."""
    return column.dtype.kind in "Mm" or is_time_of_day(column) or is_date(column)


def is_time_of_day(column: Column) -> bool:
    """Tell whether a column holds times of day or durations, with no date."""
    return column.dtype.kind == "O" and bool(_TIME_OF_DAY.fullmatch(_get_first_cell(column)))


def is_date(column: Column) -> bool:
    """Tell whether a column holds dates, with or without a time of day."""
    return column.dtype.kind == "O" and bool(_DATE.match(_get_first_cell(column)))


def is_packed_date(column: Array) -> bool:
    """Tell whether numbers are dates without their separators, as in 20240131 or 202401310800."""
    ends = (f"{each:.1f}" for each in (np.nanmin(column), np.nanmax(column)))
    pattern = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d[0-5]\d([0-5]\d)?)?\.0"
    return all(re.fullmatch(pattern, each) for each in ends)


def parse_packed_times(column: Array) -> Array | None:
    """Return the seconds in times such as 93059, 93100, if that is what makes their steps even."""
    hours, minutes, rest = column[:5000] // 10_000, column[:5000] // 100 % 100, column[:5000] % 100
    if not ((hours < 24) & (minutes < 60) & (rest < 60) & (rest % 1 == 0)).all():
        return None
    result = _SECONDS_PER_HOUR * (column // 10_000) + 60 * (column // 100 % 100) + column % 100
    before, after = (np.count_nonzero(np.diff(each, 2)) for each in (column, result))
    return result if after < before else None


def combine_time_parts(parts: Mapping[str, Array]) -> ElapsedTimes:
    """Return the seconds in a time whose parts, by NumPy's unit, are in columns of their own."""
    count = len(next(iter(parts.values())))
    months = 12 * (parts.get("Y", np.full(count, 2000)) - 1970) + parts.get("M", 1) - 1
    total = np.nan_to_num(months).astype(int).astype("M8[M]").astype("M8[s]").astype(float)
    start = total[0]
    total -= start
    for unit in parts.keys() - {"Y", "M"}:
        size = np.array(1, f"m8[{unit}]") / np.timedelta64(1, "s")
        total += (parts[unit] - parts[unit][0]) * size
        start += (parts[unit][0] - (unit == "D")) * size
    dated = "Y" in parts and np.isfinite(start)
    return ElapsedTimes(total, np.datetime64(int(start), "s") if dated else None)


def parse_timestamps(table: Table, titles: Sequence[str], time_format: str | None) -> ElapsedTimes:
    """Return the seconds in a column of times, or in a column of dates and one of clock times."""
    column = table.columns[titles[0]]
    if column.dtype.kind in "Mm":
        stamps = column.astype(np.promote_types(column.dtype, f"{column.dtype.kind}8[us]"))
        first = stamps[~np.isnat(stamps)][:1]
        elapsed = np.asarray((stamps - first) / np.timedelta64(1, "s"), float)
        return ElapsedTimes(
            elapsed, first.astype("M8[us]")[0] if column.dtype.kind == "M" else None
        )
    if column.dtype.kind == "f":
        column = np.where(np.isnan(column), "", np.char.mod("%.0f", column))
    cells = pd.Series(column, dtype=object).str.strip(_ENCLOSING_CHARACTERS)
    for spelling, plain in _SEPARATOR_SUBSTITUTIONS.items():
        if re.search(spelling, _get_first_cell(column)):
            cells = cells.str.replace(spelling, plain, regex=True)
    for title in titles[1:]:
        cells = cells.str.removesuffix(" 00:00:00") + " " + table.columns[title]
        cells = cells.str.strip()
    readings = _select_parsers(cells, table.get_quantity(titles[0]).unit)
    if time_format in readings:
        readings = {time_format: readings[time_format]}
    filled = (cells != "").to_numpy()
    with warnings.catch_warnings(action="ignore"):
        results = {name: read(cells) for name, read in readings.items()}
    failures = {k: np.flatnonzero(np.isnan(each.seconds) & filled) for k, each in results.items()}
    possible = {name: results[name] for name, rows in failures.items() if not rows.size}
    if not possible:
        row = min(failures.values(), key=len)[0]
        raise table.build_error(f"“{cells[row][:40]}” in {titles[0]} is not a date or a time.", row)
    steps = {name: np.diff(each.seconds[filled]) for name, each in possible.items()}
    for name, own in steps.items():
        if all(_is_at_least_as_regular(own, other) for other in steps.values()):
            return possible[name]
    raise table.build_question(
        f"times such as “{_get_first_cell(cells.to_numpy())}” in {titles[0]} could be "
        f"{format_list(list(possible), 'or')}.",
        (Answer("time_format", name) for name in possible),
    )


def _get_first_cell(column: Column) -> str:
    return next(filter(None, (cell.strip(_ENCLOSING_CHARACTERS) for cell in column[:100])), "")


def _select_parsers(cells: Any, pattern: str) -> dict[str, Callable[[Any], ElapsedTimes]]:
    """Return the ways to read the cells. The header may give their `pattern`, as in mm:ss."""
    example = _get_first_cell(cells.to_numpy())
    if re.fullmatch(r"-?\d+:\d\d([.,]\d+)?", example):
        readings: dict[str, Callable[[Any], ElapsedTimes]] = {
            "hours-minutes": lambda each: _parse_times_of_day(
                each + ":00", (_SECONDS_PER_DAY, _SECONDS_PER_DAY / 2)
            ),
            "minutes-seconds": lambda each: _parse_times_of_day(
                each.str.replace(r"^(-?)(?=\d)", r"\g<1>0:", regex=True), (_SECONDS_PER_HOUR,)
            ),
        }
        if re.search("[.,]", example):
            del readings["hours-minutes"]
    elif _TIME_OF_DAY.fullmatch(example):
        return {"": partial(_parse_times_of_day, periods=(_SECONDS_PER_DAY, _SECONDS_PER_DAY / 2))}
    elif match := re.match(_NUMERIC_DATE, example):
        orders = list(_DATE_ORDERS)[: 2 if len(match[3]) == 4 else 3]
        readings = {name: partial(_parse_numeric_dates, order=name) for name in orders}
    elif re.match(_NAMED_MONTH_DATE, example):
        return {"": _parse_named_month_dates}
    else:
        return {"": _parse_dates}
    hinted = [name for name in readings if re.match(_FORMAT_HINTS[name], pattern, re.IGNORECASE)]
    return {name: readings[name] for name in hinted} or readings


def _parse_numeric_dates(cells: Any, order: str) -> ElapsedTimes:
    """Rewrite the dates with the year first, so that no library is left to guess their order."""
    years = _expand_years({cell[:12] for cell in cells}, _NUMERIC_DATE, 1 + _DATE_ORDERS[order][0])

    def rewrite(match: re.Match[str]) -> str:
        year, month, day = (match[1 + index] for index in _DATE_ORDERS[order])
        if int(month) > 12:
            return "?"
        return f"{years.get(year, year)}-{month:0>2}-{day:0>2}"

    return _parse_dates(cells.str.replace(_NUMERIC_DATE, rewrite, regex=True))


def _parse_named_month_dates(cells: Any) -> ElapsedTimes:
    years = _expand_years(cells, _NAMED_MONTH_DATE, 2)
    return _parse_dates(
        cells.str.replace(_NAMED_MONTH_DATE, lambda m: f"{m[1]}{years[m[2]]}", regex=True)
    )


def _expand_years(cells: Iterable[str], pattern: str, group: int) -> dict[str, int]:
    """Return the full year for each two-digit year that `group` of `pattern` matches.

    The years span as short a period as they can, and the first is not in the future.
    """
    matches = filter(None, map(re.compile(pattern).match, cells))
    if not (spellings := {match[group] for match in matches if len(match[group]) <= 2}):
        return {}
    years = sorted({int(spelling) for spelling in spellings})
    first = years[np.diff(years, prepend=years[-1] - 100).argmax()]
    latest = date.today().year + 1
    start = latest - (latest - first) % 100
    return {spelling: start + (int(spelling) - first) % 100 for spelling in spellings}


def _parse_dates(cells: Any) -> ElapsedTimes:
    """Read dates whose order is plain, trying the quickest way first."""
    stamps = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    for spelling in (None, "mixed"):
        left = cells[stamps.isna()]
        left = left[left.str.match(_DATE.pattern + r"|\d{12}", case=False)]
        if len(left):
            found = pd.to_datetime(left, format=spelling, utc=True, errors="coerce", yearfirst=True)
            stamps = stamps.fillna(found.dt.as_unit("us"))
    first = stamps.min()
    return ElapsedTimes(
        np.asarray((stamps - first).dt.total_seconds(), float), first.to_datetime64()
    )


def _parse_times_of_day(cells: Any, periods: Sequence[float]) -> ElapsedTimes:
    """Read durations or times of day, carrying on where the clock comes round."""
    if re.search("[ap]m$", _get_first_cell(cells.to_numpy()), re.IGNORECASE):
        times = _parse_dates(("2000-01-01 " + cells).where(cells != "", "")).seconds
    else:
        plain = cells.str.replace(r",(?=\d)", ".", regex=True).where(cells.str.contains(r"\d:"))
        times = np.asarray(pd.to_timedelta(plain, errors="coerce").dt.total_seconds(), float)
    known = np.flatnonzero(~np.isnan(times))
    steps = np.diff(times[known])
    if not steps.any():
        return ElapsedTimes(times)
    sign = 1 if 2 * np.count_nonzero(steps > 0) >= 0.9 * np.count_nonzero(steps) else -1
    usual, turns = np.median(np.abs(steps[sign * steps > 0])), np.zeros(len(steps))
    for period in reversed(periods):
        onward = sign * steps + period
        turns[(sign * steps < 0) & (onward > 0) & (onward < 1.5 * usual)] = sign * period
    times = times.copy()
    times[known[1:]] += np.cumsum(turns)
    return ElapsedTimes(times)


def _is_at_least_as_regular(steps: Array, other: Array) -> bool:
    """Tell whether one reading's steps are the same as another's, or more regular."""
    own, others = _find_regular_steps(steps), _find_regular_steps(other)
    if (own == others).all():
        return bool(np.allclose(steps[own], other[own], rtol=0, atol=1e-6))
    return bool(own[others].all())


def _find_regular_steps(steps: Array) -> Column:
    moving = steps[steps != 0]
    usual = np.median(moving) if moving.size else 0
    return np.asarray((np.abs(steps - usual) <= 0.4 * abs(usual)) | (steps == 0))


_MAX_JITTER = 0.35
"""Steps by which a stamp may be off. One missing sample puts some stamp off by half a step."""
_MAX_CLOCK_DRIFT = 0.002
"""The share of its duration by which a recording's clock may wander."""
_MIN_ROUNDING_STEPS = 5
"""Fewer odd steps than this are faults, and no pattern of rounding."""
_LONG_GAP_STEPS = 1000
"""Stands for the length of a gap that is too long to matter, or is no whole number of steps."""


class TimeGrid(NamedTuple):
    """Even times that the samples lie on."""

    step: float
    indices: Indices | None = None
    """The number of each sample's time, if some have no sample."""


def find_time_grid(times: Array, values: Series) -> TimeGrid | None:
    """Return the even times that were sampled, or None if the sampling was uneven."""
    steps, count = np.diff(times), np.arange(len(times))
    mean = steps.mean()
    if mean <= 0 or (steps < 0).any():
        return None
    if np.ptp(steps) < 1e-6 * mean:
        return TimeGrid(float(f"{mean:.9g}"))
    grain = _estimate_resolution(times)
    repeated = np.count_nonzero(steps == 0) >= _MIN_ROUNDING_STEPS
    lag = min(len(steps) // 4, 500) or 1 if repeated else 1
    usual = float(np.median(times[lag:] - times[:-lag])) / lag
    if usual <= 0:
        return None
    long = steps > 1.5 * usual + (grain[1:] if repeated else 0)
    room, rounding = _MAX_JITTER * usual, 0.6 * float(grain.max())
    if repeated:
        room += rounding
    elif long.sum() >= _MIN_ROUNDING_STEPS and not _has_missing_samples(values, long):
        # The stamps are nearly as coarse as the step, so rounding makes some steps look double.
        room = max(room, rounding)
    if not long.any() and np.abs(steps - mean).max() < 0.4 * mean:
        room = max(room, _MAX_CLOCK_DRIFT * mean * len(steps))
    if step := _fit_step(times, count, None, room):
        return None if _has_sampling_jitter(times, values, step, grain) else TimeGrid(step)
    if not long.any():
        return None
    usual = float(steps[~long].mean())
    counts = np.where(long, steps / usual, 1)
    apart = long & (
        repeated | (np.abs(counts - counts.round()) > _MAX_JITTER) | (counts > _LONG_GAP_STEPS)
    )
    slots = np.append(0, np.where(apart, _LONG_GAP_STEPS, counts.round()).astype(int).cumsum())
    if apart.sum() > max(_MIN_ROUNDING_STEPS, 0.02 * len(steps)):
        return None
    step = _fit_step(times, slots, np.append(0, apart.cumsum()), room)
    return TimeGrid(step, slots) if step else None


def _fit_step(times: Array, slots: Indices, pieces: Indices | None, room: float) -> float | None:
    """Return the step of the line through the stamps, if none is further from it than `room`.

    Each of the `pieces` has an offset of its own. The step has only the digits that the stamps fix.
    """

    def centred(numbers: Array) -> Array:
        if pieces is None:
            return np.asarray(numbers - numbers.mean())
        return np.asarray(numbers - (np.bincount(pieces, numbers) / np.bincount(pieces))[pieces])

    x, y = centred(slots.astype(float)), centred(times - times[0])
    step = float(x @ y / (x @ x))
    stray = np.abs(y - step * x)
    if stray.max() > room:
        return None
    doubt = float(stray.max() / np.abs(x).max()) / 2 + 1e-9 * step
    spellings = (float(f"{step:.{digits}g}") for digits in range(1, 11))
    return next(each for each in spellings if abs(each - step) <= doubt)


def _estimate_resolution(times: Array) -> Array:
    """Return the value of each stamp's last digit, be they written to fixed places or digits."""
    sample = times[:: 1 + len(times) // 2000]
    sample = np.abs(sample[sample != 0])

    def coarsest(sizes: Array) -> float:
        for power in range(0, -16, -1):
            units = sample / (sizes * 10.0**power)
            if np.abs(units - units.round()).max() < 1e-3:
                return 10.0**power
        return 0

    def size(numbers: Array) -> Array:
        return np.asarray(10.0 ** np.floor(np.log10(np.abs(numbers) + 1e-300) + 1e-12))

    largest = size(sample.max(keepdims=True))
    by_digits, by_places = coarsest(size(sample)) * size(times), coarsest(largest) * largest
    return np.asarray(np.maximum(by_digits, by_places))


def _has_missing_samples(values: Series, long: Column) -> bool:
    """Tell whether the signal itself moves further over the long steps than over those beside."""
    places = np.flatnonzero(long[1:-1])[:4000] + 1
    before, over, after = (
        np.nansum(np.abs(values[places + i + 1] - values[places + i]), axis=0) for i in (-1, 0, 1)
    )
    return bool((over > 0.7 * (before + after)).any())


def _has_sampling_jitter(times: Array, values: Series, step: float, grain: Array) -> bool:
    """Tell samples that were taken at jittered times from even ones with jittered stamps."""
    steps = np.diff(times)
    if (steps <= 0).any() or (np.abs(steps - step) <= 1.1 * grain[1:] + 0.01 * step).all():
        return False
    return estimate_interpolation_error(times, values) < 0.5 * estimate_interpolation_error(
        np.arange(len(times), dtype=float), values
    )
