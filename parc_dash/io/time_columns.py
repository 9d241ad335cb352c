"""Columns of ages, which count backwards in time, as in an ice or sediment core."""
# MERGED DOCSTRING: Finding the column that holds the time, and reading it.

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from parc_dash.arrays import Array
from parc_dash.io import column_statistics, keywords, timestamps
from parc_dash.io.options import ReadOptions, format_list, suggest_role
from parc_dash.io.table import Table
from parc_dash.io.units import get_seconds_per_unit

_TIME_PART_RANGES = {"M": (1, 12), "D": (1, 366), "h": (0, 24), "m": (0, 60), "s": (0, 61)}
"""The values that a part of a time can take under a larger part, by NumPy's unit."""


def find_time_parts(table: Table, titles: list[str]) -> dict[str, str]:
    """Return NumPy's unit for each column that holds one part of the time, or nothing.

    A name alone is no proof: `min` may be a minimum, and `Mo` molybdenum.
    """
    named = {
        unit: title
        for pattern, unit in keywords.CALENDAR.items()
        for title in reversed(titles)
        if title in table.numeric_titles and pattern.fullmatch(title)
    }
    neighbour_count = len(named.keys() & {"h", "s"})
    has_maximum = any(title.casefold() == "max" for title in table.columns)
    if named.get("m", "").casefold() == "min" and neighbour_count <= has_maximum:
        del named["m"]
    parts: dict[str, str] = {}
    for unit, title in named.items():
        column, (low, high) = table.columns[title], _TIME_PART_RANGES.get(unit, (0, np.inf))
        if not parts or not ((column < low) | (column > high)).any():
            parts[title] = unit
    # Only the smallest part may have a fraction, and a month never does.
    integer_titles = {*list(parts)[:-1], *(title for title in parts if parts[title] == "M")}
    if len(parts) < 2 or any((table.columns[title] % 1 > 0).any() for title in integer_titles):
        return {}
    return parts


_TIME_UNIT = re.compile(rf"{keywords.GEOLOGICAL_UNIT.pattern}|\b(years?|yrs?|days?)\b", re.I)


def is_age(table: Table, title: str) -> bool:
    """Return whether the title or unit of a column proves that it counts backwards."""
    words = _get_title_words(table, title)
    return title in table.numeric_titles and bool(
        keywords.BEFORE_PRESENT.search(words)
        or (keywords.AGE.search(words) and keywords.GEOLOGICAL_UNIT.search(words))
    )


def find_age_candidates(table: Table, titles: list[str]) -> list[str]:
    """Return the monotonic columns that may count backwards, the most likely first."""
    patterns = (keywords.AGE, keywords.GEOLOGICAL_UNIT, keywords.DEPTH)
    ordered = [title for title in titles if is_age(table, title)] + [
        title
        for pattern in patterns
        for title in titles
        if title in table.numeric_titles and pattern.search(_get_title_words(table, title))
    ]
    return [
        title
        for title in dict.fromkeys(ordered)
        if column_statistics.is_mostly_monotonic(table.columns[title])
        and not column_statistics.is_piecewise_constant(table.columns[title])
    ]


def choose_age_column(table: Table, titles: list[str], time_titles: list[str]) -> str | None:
    """Return the column among `titles` that is an age, if any.

    A column that may be an age raises a Question, unless one of `time_titles` certainly counts
    forwards: a series that is read in the wrong direction speeds up where it should slow down.
    """
    if not (candidates := find_age_candidates(table, titles)):
        return None
    if is_age(table, title := candidates[0]):
        return title
    if set(time_titles) - set(candidates):
        return None
    raise table.build_question(
        f"{title} could be an age, which counts backwards, or a time, which counts forwards.",
        [
            *suggest_role("age", title),
            *suggest_role("time", title),
            *suggest_role("variable", title),
        ],
    )


def parse_age_unit(table: Table, title: str) -> tuple[str, str]:
    """Return the unit of duration and the unit of age, such as `yr` and `yr BP`."""
    words = _get_title_words(table, title)
    unit = match[0] if (match := _TIME_UNIT.search(words)) else ""
    datum = match[0] if (match := keywords.BEFORE_PRESENT.search(words)) else ""
    return unit, f"{unit} {datum}".strip()


def _get_title_words(table: Table, title: str) -> str:
    """Return the title and unit with a space between words, as in `age cal yr BP`."""
    text = f"{title} {table.units.get(title, '')}".replace("_", " ").replace("B.P.", "BP")
    text = re.sub(r"(?i)(cal|age)(?=k?yr|ka\b|kabp)", r"\1 ", text)
    return re.sub(r"(?i)(cal|age|yrs?|years?|[km][ay])(?=bp\b|b2k\b)", r"\1 ", text).strip()


_MAX_TIME_NONLINEARITY = 0.25
"""A rising first column that bends less than this may be a clock with uneven steps."""


class TimeColumn(NamedTuple):
    """The time of each row."""

    times: Array
    unit: str
    is_sample_index: bool = False
    """Whether it only counts the samples, and leaves the step to be stated elsewhere."""
    epoch: np.datetime64 | None = None
    """The date at which it reads 0, if it has dates."""
    age_unit: str | None = None
    """If `times` are negated ages, their unit with its datum, such as `yr BP`."""


def find_time_columns(table: Table, titles: list[str]) -> list[str]:
    """Return the columns among `titles` whose name or contents say that they hold the time."""
    return [*find_time_parts(table, titles), *(t for t in titles if _is_time_column(table, t))]


def choose_time_columns(
    table: Table, chosen: list[str], free: list[str], options: ReadOptions
) -> list[str]:
    """Return the column that holds the time, the columns that hold its parts, or none."""
    if not chosen and (decimal_years := [t for t in free if _is_decimal_year(table, t)]):
        return decimal_years[:1]
    parts = find_time_parts(table, [*chosen, *free])
    if parts and set(chosen) <= set(parts):
        return list(parts)
    found = (
        chosen
        or [title for title in free if _is_time_column(table, title)]
        or _find_unnamed_time_columns(table, free)
    )
    days = [each for each in {*found, *free} if timestamps.is_date(table.columns[each])]
    days = [each for each in days if not _has_time_of_day(table, each)]
    hours = [each for each in found if timestamps.is_time_of_day(table.columns[each])]
    clocks = [[title] for title in found]
    if len(days) == 1 and hours:
        clocks = [[*days, hours[0]], *([each] for each in found if each not in (*days, hours[0]))]
    if len(clocks) < 2:
        return clocks[0] if clocks else []
    if chosen:
        raise table.build_error(f"{format_list(chosen)} cannot both be the time.")
    # A date that stays the same for many rows adds nothing to a finer clock.
    clocks = [
        c for c in clocks if not column_statistics.is_piecewise_constant(table.columns[c[-1]])
    ] or clocks
    clocks = [
        c for c in clocks if column_statistics.find_changes(table.columns[c[-1]]).size
    ] or clocks
    clocks.sort(key=lambda each: table.columns[each[0]].dtype.kind != "f")
    read = [read_time_column(table, each, options) for each in clocks]
    if not all(_has_same_steps(read[0], other) for other in read[1:]):
        titles = [each[-1] for each in clocks]
        doubt = f"{format_list(titles)} could each be the time, and they do not agree."
        raise table.build_question(doubt, suggest_role("time", *titles))
    return clocks[0]


def find_redundant_time_columns(table: Table, clock: list[str], free: list[str]) -> list[str]:
    """Return the other columns that only keep time or count rows."""
    time_titles = find_time_columns(table, [*clock, *free])
    return [
        title
        for title in free
        if title in time_titles
        or (
            clock
            and title in table.numeric_titles
            and column_statistics.measure_nonlinearity(table.columns[title]) < 1e-3
        )
    ]


def read_time_column(table: Table, titles: Sequence[str], options: ReadOptions) -> TimeColumn:
    """Return the times in the column or columns that `choose_clock` gave."""
    column, title = table.columns[titles[0]], titles[0]
    if len(titles) > 1 and column.dtype.kind == "f":
        units = find_time_parts(table, list(titles))
        return _convert_to_time_column(
            timestamps.combine_time_parts({units[t]: table.columns[t] for t in titles})
        )
    if _is_decimal_year(table, title):
        return TimeColumn(column, "year")
    if column.dtype.kind == "f" and (unpacked := timestamps.parse_packed_times(column)) is not None:
        return TimeColumn(unpacked, "s")
    if column.dtype.kind != "f" or timestamps.is_packed_date(column):
        return _convert_to_time_column(
            timestamps.parse_timestamps(table, titles, options.time_format)
        )
    name, unit = table.get_quantity(title)
    if not get_seconds_per_unit(unit):  # the name may be the unit, or end in it
        unit = name.replace(" ", "_").rpartition("_")[2].casefold()
    unit = unit if get_seconds_per_unit(unit) else ""
    unit = "s" if get_seconds_per_unit(unit) == 1 else unit
    counted = (
        not unit and not _is_time_column(table, title) and column_statistics.is_row_counter(column)
    )
    return TimeColumn(column, unit, counted)


def read_age_column(table: Table, title: str) -> TimeColumn:
    """Return a clock that runs forwards, from a column of ages."""
    if title not in table.numeric_titles:
        raise table.build_error(f"{title} has the role age, so it must hold numbers.")
    unit, age_unit = parse_age_unit(table, title)
    return TimeColumn(-table.columns[title], unit, age_unit=age_unit)


def _convert_to_time_column(times: timestamps.ElapsedTimes) -> TimeColumn:
    return TimeColumn(times.seconds, "s", epoch=times.epoch)


def _is_decimal_year(table: Table, title: str) -> bool:
    """Return whether a column holds years with a fraction, and not the fraction alone."""
    return (
        title in table.numeric_titles
        and bool(keywords.DECIMAL_YEAR.fullmatch(table.get_quantity(title).name))
        and bool((table.columns[title] > 1).any())
    )


def _is_time_column(table: Table, title: str) -> bool:
    """Tell whether a column holds dates, or has the name or the unit of a clock and runs as one."""
    column, (name, unit) = table.columns[title], table.get_quantity(title)
    if column.dtype.kind != "f":
        return timestamps.has_timestamps(column) or bool(keywords.TIME.fullmatch(name))
    if _is_decimal_year(table, title):
        return True
    if name.casefold() == "t" and (name == "T" or unit):  # T may as well be a temperature
        return bool(get_seconds_per_unit(unit)) and column_statistics.is_mostly_monotonic(column)
    return bool(keywords.TIME.fullmatch(name)) and column_statistics.is_mostly_monotonic(column)


def _has_time_of_day(table: Table, title: str) -> bool:
    return any(
        ":" in cell and not cell.endswith(" 00:00:00") for cell in table.columns[title][:100]
    )


def _find_unnamed_time_columns(table: Table, free: list[str]) -> list[str]:
    """Return the columns that rise as only a clock does, preferring any to a count of the rows."""
    numeric = [title for title in free if title in table.numeric_titles]
    if len(numeric) < 2:
        return []
    even = [title for title in numeric if column_statistics.is_linear(table.columns[title])]
    if even:
        return [
            each for each in even if not column_statistics.is_row_counter(table.columns[each])
        ] or even[:1]
    first = table.columns[numeric[0]]
    if (
        min(
            column_statistics.measure_nonlinearity(first),
            column_statistics.measure_nonlinearity(first[::-1]),
        )
        < _MAX_TIME_NONLINEARITY
    ):
        answers = [*suggest_role("time", numeric[0]), *suggest_role("variable", numeric[0])]
        raise table.build_question(f"{numeric[0]} could be the time or a variable.", answers)
    return []


def _has_same_steps(first: TimeColumn, second: TimeColumn) -> bool:
    """Tell whether two clocks have the same steps, apart from where either restarts."""
    steps = [
        np.diff(each.times) * (get_seconds_per_unit(each.unit) or 1) for each in (first, second)
    ]
    usual = np.nanmedian(np.abs(steps[0]))
    return bool(np.mean(np.abs(steps[0] - steps[1]) <= 0.01 * usual) > 0.8)
