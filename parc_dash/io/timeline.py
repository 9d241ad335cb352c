"""One long series on an even grid of times, with NaN where there is no sample."""
# MERGED DOCSTRING: Reading one drifting series from a file, which may hold many.

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from parc_dash.arrays import Array, Indices, Series, copy_readonly
from parc_dash.exceptions import ParcError, check_finite
from parc_dash.io import column_statistics
from parc_dash.io.columns import (
    Roles,
    assign_roles,
    check_columns_exist,
    check_variables_vary,
    extract_signals,
    is_label,
    read_times,
    select_titles,
)
from parc_dash.io.options import Answer, Question, ReadOptions, format_list
from parc_dash.io.runs import TableRun, split_into_runs
from parc_dash.io.table import MAX_CELLS, Caution, Table
from parc_dash.recording import Labels, Quantity

MAX_TIMELINE_VARIABLES = 32
"""Variables, each of which is fitted by itself."""
_MAX_JITTER = 0.25
"""Steps by which the interval between two samples may differ from a whole number of them."""
_PAUSE, _PARTS = 6, 8
"""An interval of so many usual ones is a gap. The step suits the sparsest of so many parts."""
_MAX_GRID_POINTS_PER_SAMPLE = 50
"""Times on the grid for each sample."""


@dataclass(frozen=True, eq=False)
class Timeline:
    """Samples at the times 0, dt, 2dt and so on."""

    values: Series
    dt: float
    labels: Labels
    origin: float = 0
    """What the user's clock reads at time 0."""
    epoch: np.datetime64 | None = None
    """The date at time 0, if there are dates. Times are then in days."""
    notes: tuple[str, ...] = ()
    age_unit: str | None = None
    """If the user's clock is an age, its unit with its datum. `origin` is then the negated age."""

    @classmethod
    def from_samples(
        cls,
        values: ArrayLike,
        dt: float,
        times: ArrayLike | None = None,
        labels: Labels | None = None,
    ) -> Self:
        """Check samples, and put them on a grid if they have `times` of their own."""
        labels = labels or Labels()
        samples, step = _check_samples(values), check_finite(dt, "dt")
        if step.ndim or step <= 0:
            raise ParcError("dt must be one positive number. Give each sample's own as times.")
        if times is None:
            return cls(samples, float(step), labels)
        stamps, epoch = np.asarray(times), None
        if stamps.shape != (len(samples),):
            raise ParcError(f"times must have one value for each of the {len(samples):,} samples.")
        if stamps.dtype.kind == "M":
            epoch, labels = stamps.min().astype("M8[s]"), replace(labels, time_unit="days")
            stamps = (stamps - epoch) / np.timedelta64(1, "D")
        order = np.argsort(clock := check_finite(stamps, "The times"), kind="stable")
        origin = float(clock.min())
        gridded, spacing, notes = _snap_to_grid(samples[order], clock[order] - origin)
        return cls(gridded, spacing, labels, origin, epoch, notes)

    @property
    def duration(self) -> float:
        """The time of the last sample."""
        return (len(self.values) - 1) * self.dt

    def summarize(self) -> list[list[str]]:
        """Return a table with a row for each variable."""
        counts = np.isfinite(self.values).sum(axis=0).tolist()
        times = [
            self.format_time(0),
            self.format_time(self.duration),
            self.labels.format_duration(self.dt, 4),
        ]
        return [
            ["Variable", "Samples", "Missing", "From", "To", "Time step"],
            *(
                [
                    self.labels.format_variable(index),
                    f"{count:,}",
                    f"{len(self.values) - count:,}",
                    *times,
                ]
                for index, count in enumerate(counts)
            ),
        ]

    def truncate(self, reading: float) -> Self:
        """Return the samples up to a time on `clock`, or down to an age."""
        readings = self.clock(self.dt * np.arange(len(self.values)))
        excess = self._direction * (readings - check_finite(reading, "The last time"))
        count = int((excess <= 1e-6 * np.ptp(readings[:2])).sum())
        if count < 2:
            raise ParcError(
                f"The series starts at {self.format_time(0)}, so nothing is left of it."
            )
        return replace(self, values=self.values[:count])

    def clock(self, times: ArrayLike) -> Array:
        """Return what the user's clock reads at these times. A date is a year with a fraction."""
        if self.epoch is None or not self._spans_years:
            return np.asarray(self._direction * (self.origin + np.asarray(times, float)))
        days = (self.epoch - np.datetime64("2000")) / np.timedelta64(1, "D") + np.asarray(times)
        return np.asarray(2000 + days / 365.2425)

    @property
    def axis_label(self) -> str:
        """What `clock` gives, with its unit."""
        if self.age_unit is not None:
            return str(Quantity("age", self.age_unit))
        if self.epoch is None:
            return self.labels.time_axis
        return "year" if self._spans_years else f"days from {self.format_time(0)}"

    def format_time(self, time: float) -> str:
        """Write a time as the user's clock or calendar shows it, to about 1% of the record."""
        grain = max(self.duration / 200, 1e-300)
        if self.epoch is None:
            digits = -math.floor(math.log10(max(grain, self.dt / 2)))
            rounded = round(self.origin + time, max(digits, 0) if self.dt <= 1 else digits)
            if self.age_unit is not None:
                return f"age {0 - rounded:.12g} {self.age_unit}".rstrip()
            if self.labels.time_unit == "year":
                return f"the year {rounded:.12g}"
            return f"t = {self.labels.format_duration(rounded, 12)}"
        unit = "M" if grain > 20 else "D" if grain > 0.3 else "m" if grain > 1e-3 else "s"
        date = self.epoch + np.timedelta64(round(86_400 * time), "s")
        return str(date.astype(f"M8[{unit}]")).replace("T", " ")

    @property
    def _direction(self) -> int:
        return 1 if self.age_unit is None else -1

    @property
    def _spans_years(self) -> bool:
        return self.duration > 3 * 365


def _check_samples(values: ArrayLike) -> Series:
    try:
        samples = np.ma.filled(np.ma.asarray(values).astype(float, casting="same_kind"), np.nan)
    except TypeError, ValueError:
        raise ParcError(
            "values must be real numbers in a regular array, with NaN for a gap."
        ) from None
    if samples.ndim not in (1, 2) or not samples.size:
        raise ParcError(
            f"values must have shape (steps,) or (steps, variables), not {samples.shape}."
        )
    samples = samples.reshape(len(samples), -1)
    if samples.shape[1] > MAX_TIMELINE_VARIABLES:
        raise ParcError(
            f"There are {samples.shape[1]:,} variables, and at most {MAX_TIMELINE_VARIABLES} can be watched. "
            "Each sample must be a row, and each variable a column."
        )
    if samples.size > MAX_CELLS:
        raise ParcError(f"{samples.size:,} numbers are past the limit of {MAX_CELLS:,}.")
    return copy_readonly(np.where(np.isfinite(samples), samples, np.nan))


def _snap_to_grid(values: Series, times: Array) -> tuple[Series, float, tuple[str, ...]]:
    """Give each time of a grid its nearest sample.

    Nothing is interpolated or averaged. Either would make the sparse parts of a series seem to
    have another memory than the dense parts, which is the very thing that is measured.
    """
    intervals = np.diff(times)
    if not (moving := intervals[intervals > 0]).size:
        raise ParcError("The samples all have the same time.")
    parts = np.array_split(moving, max(1, min(_PARTS, len(moving) // 20)))
    usual = max(float(np.median(each)) for each in parts)
    counts = np.round(intervals / usual)
    notes: tuple[str, ...] = ()
    if counts.all() and np.abs(intervals / usual - counts)[counts < 3].max(initial=0) < _MAX_JITTER:
        step = float(intervals[counts < 3].sum() / counts[counts < 3].sum())
        slots, rows = np.append(0, np.round(intervals / step).cumsum()), np.arange(len(times))
    else:
        step = max(float(each[each <= _PAUSE * np.quantile(each, 0.75)].mean()) for each in parts)
        slots, rows = _find_nearest_samples(
            np.where(np.isnan(values).all(axis=1), np.nan, times / step)
        )
        notes = (
            Caution(
                f"The times are uneven. Each step of {step:.3g} took its nearest sample, which "
                f"left out {len(times) - len(rows):,}."
            ),
        )
    if (length := slots.max(initial=0) + 1) > min(
        _MAX_GRID_POINTS_PER_SAMPLE * len(times), MAX_CELLS
    ):
        raise ParcError(
            f"The times leave a gap of {intervals.max():.6g} where their usual step is {step:.6g}. "
            "Check them, or watch the samples on one side of it."
        )
    gridded = np.full((int(length), values.shape[1]), np.nan)
    gridded[slots.astype(int)] = values[rows]
    return copy_readonly(gridded), float(f"{step:.9g}"), notes


def _find_nearest_samples(places: Array) -> tuple[Array, Indices]:
    """Return the whole numbers that some place is nearest to, and the nearest place to each."""
    order = np.argsort(np.abs(places - places.round()), kind="stable")[: np.isfinite(places).sum()]
    slots, first = np.unique(places.round()[order], return_index=True)
    return slots, order[first]


_MAX_SUGGESTED_RECORDS = 8
"""Records that a question lists."""


@dataclass(frozen=True, eq=False)
class RecordSet:
    """The separate series in some tables, by name."""

    runs: dict[str, TableRun]
    roles: Roles
    """Of the first table's columns."""
    notes: list[str]
    options: ReadOptions

    @classmethod
    def from_tables(cls, tables: Sequence[Table], options: ReadOptions) -> RecordSet:
        """Split tables wherever a label changes or the clock restarts."""
        check_columns_exist(tables, options)
        notes = [note for each in tables for note in each.notes]
        runs: dict[str, TableRun] = {}
        prepared = [(table, _assign_series_roles(table, options)) for table in tables]
        for table, roles in prepared:
            check_variables_vary(table, roles, options)
            for run in split_into_runs(extract_signals(table, roles, 0, options, notes), notes):
                labels = (
                    _format_run_label(table, title, run) for title in select_titles(roles, "run")
                )
                name = ", ".join([*[table.source] * (len(tables) > 1), *labels])
                if not name or name in runs:
                    name = f"{name} #{len(runs) + 1}".strip()
                runs[name] = run
        if ignored := select_titles(prepared[0][1], "ignored"):
            notes.append(f"Columns that are not used: {format_list(ignored)}.")
        return cls(runs, prepared[0][1], notes, options)

    @property
    def names(self) -> list[str]:
        """What `record` can be: the records if there are several, and otherwise the variables."""
        if len(self.runs) > 1:
            return list(self.runs)
        return [each.name for each in next(iter(self.runs.values())).signals.variables]

    def build_timeline(self, record: str | None) -> Timeline:
        """Return one record, or one variable of the only record. None asks if there is a doubt."""
        several = len(self.runs) > 1
        index = self._find_index(record) if several or record else None
        run = list(self.runs.values())[index or 0 if several else 0]
        columns = slice(None) if several or index is None else slice(index, index + 1)
        signals, clock = run.signals, run.signals.time_column
        names, units = zip(*list(signals.variables)[columns], strict=True)
        times, dt, unit = run.times, 1.0, clock.unit if clock else ""
        if self.options.dt is not None or signals.stated_step:
            times, (dt, unit) = None, signals.stated_step or (float(self.options.dt or 1), "")
        if times is not None and clock and clock.epoch is not None:
            times = clock.epoch + (1e6 * times).round().astype("m8[us]")
        labels = Labels(names, units, time_unit=unit)
        found = Timeline.from_samples(run.values[:, columns], dt, times, labels)
        age_unit = clock.age_unit if clock and times is not None else None
        return replace(found, age_unit=age_unit, notes=(*dict.fromkeys(self.notes), *found.notes))

    def _find_index(self, record: str | None) -> int:
        """Find a record by its name, or by enough of the words in it."""
        names = self.names
        if record in names:
            return names.index(record)
        fitting = [each for each in names if _split_words(record or "") <= _split_words(each)]
        if len(fitting) == 1:
            return names.index(fitting[0])
        doubt = f"There are {len(fitting)} records, and one can be watched at a time."
        if record:
            doubt = f"{len(fitting) or 'No'} records go by “{record[:80]}”."
        raise Question(
            doubt, [Answer("record", each) for each in (fitting or names)[:_MAX_SUGGESTED_RECORDS]]
        )


def _assign_series_roles(table: Table, options: ReadOptions) -> Roles:
    """Return the roles of the columns, where a parameter can only tell records apart."""
    chosen = {table.find_column(name) for name in options.columns}
    roles = assign_roles(table, options)
    for title in select_titles(roles, "parameter") + select_titles(roles, "second"):
        roles[title] = (
            "run" if column_statistics.is_piecewise_constant(table.columns[title]) else "ignored"
        )
    labels = [
        t
        for t in select_titles(roles, "ignored")
        if t not in chosen and t not in table.numeric_titles
    ]
    if labels and (clock := read_times(table, roles, options)):
        times = clock.times
        if len(np.unique(times)) < 0.9 * len(times):  # so something must tell the records apart
            timed = np.isfinite(times)
            roles |= {title: "run" for title in labels if is_label(table.columns[title][timed])}
    return roles


def _format_run_label(table: Table, title: str, run: TableRun) -> str:
    value = table.columns[title][run.rows.min()]
    return f"{title} {value:.10g}" if title in table.numeric_titles else f"{title} {value.strip()}"


def _split_words(text: str) -> set[str]:
    return set(re.findall(r"[^\s,=\[\]]+", text.casefold()))
