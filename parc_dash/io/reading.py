"""Reading users' files as recordings."""

import hashlib
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from parc_dash.display import render_html
from parc_dash.exceptions import ParcError
from parc_dash.io import keywords
from parc_dash.io.columns import (
    Roles,
    Signals,
    assign_roles,
    check_columns_exist,
    check_variables_vary,
    extract_signals,
    select_titles,
)
from parc_dash.io.files import FilePath, open_files
from parc_dash.io.options import Answer, FileValues, ReadOptions, format_list
from parc_dash.io.parameter import (
    ParameterSource,
    assign_parameter_role,
    check_second_parameter,
    find_parameter,
    resolve_file_values,
)
from parc_dash.io.readers import dataframes
from parc_dash.io.readers.dataframes import DataFrameLike, is_dataframe
from parc_dash.io.resampling import UniformSegment, build_uniform_segments
from parc_dash.io.runs import align_variables, join_channels, split_into_runs, unify_units
from parc_dash.io.table import Caution, Table
from parc_dash.io.units import Measure
from parc_dash.io.wide_tables import reshape_table
from parc_dash.recording import Labels, Quantity, Recording

_MOST_NOTES, _MOST_SUMMARY_ROWS = 30, 30


class ReadingWarning(UserWarning):
    """Samples were filled in, left out or converted, or they look wrong."""


class SourceFile(NamedTuple):
    """A file, or a sheet or section of one, and its value of the parameter if it has just one."""

    name: str
    parameter: float | None


class Reading(list[Recording]):
    """A list of recordings that also says how the files were understood. Print it to see.

    Attributes
    ----------
    roles
        The role of each column of the first file.
    files
        Each file's name and value of the parameter.
    candidates
        What `parameter_from` could choose.
    notes
        What was skipped, converted or repaired.
    """

    def __init__(
        self,
        recordings: Iterable[Recording],
        roles: Roles,
        files: list[SourceFile],
        candidates: Mapping[str, str],
        notes: list[str],
    ) -> None:
        super().__init__(recordings)
        self.roles, self.files, self.candidates = roles, files, candidates
        self.notes = _merge_notes(notes, [each.name for each in files])

    @property
    def cautions(self) -> tuple[str, ...]:
        """The notes on samples that were changed or left out, or that look wrong."""
        return tuple(each for each in self.notes if isinstance(each, Caution))

    @property
    def labels(self) -> Labels:
        """The names and units, which every recording carries too."""
        return self[0].labels

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the variables, with their units."""
        return tuple(map(self.labels.format_variable, range(self[0].values.shape[1])))

    def summarize(self) -> list[list[str]]:
        """Return a table with a row for each value of the parameter."""
        groups: dict[str, list[Recording]] = {}
        for each in sorted(self, key=lambda each: each.point):
            ends = dict.fromkeys(f"{each.parameters[end]:.8g}" for end in (0, -1))
            second = "".join(f", {value:.8g}" for value in each.point[1:])
            groups.setdefault(" to ".join(ends) + second, []).append(each)
        rows = [
            [
                value,
                f"{len(group):,}",
                f"{sum(map(len, group)):,}",
                ", ".join(sorted({self.labels.format_duration(r.dt) for r in group})[:3]),
            ]
            for value, group in groups.items()
        ]
        if (more := len(rows) - _MOST_SUMMARY_ROWS) > 0:
            rows[_MOST_SUMMARY_ROWS:] = [[f"and {more:,} more", "", "", ""]]
        title = ", ".join(map(str, self.labels.parameters[: len(self[0].point)]))
        return [[title, "Runs", "Samples", "Time step"], *rows]

    def describe_columns(self) -> str:
        """Say what each column was taken for."""
        return f"Columns: {', '.join(f'{title} ({role})' for title, role in self.roles.items())}."

    def describe_files(self) -> list[str]:
        """Say which value of the parameter each file was given."""
        pairs = [
            f"{name}: {self.labels.format_parameter(at, 8)}."
            for name, at in self.files
            if at is not None
        ]
        return pairs[:_MOST_SUMMARY_ROWS]

    def _repr_html_(self) -> str:
        return render_html(
            self.describe_columns(), self.summarize(), [*self.describe_files(), *self.notes]
        )

    def __str__(self) -> str:
        table = ["".join(f"{cell:>16}" for cell in row) for row in self.summarize()]
        return "\n".join([self.describe_columns(), *self.describe_files(), *table, *self.notes])


def read(
    files: FilePath | DataFrameLike | Iterable[FilePath] | Iterable[DataFrameLike],
    parameters: FileValues | Sequence[tuple[float, float]] | None = None,
    *,
    parameter_from: str | None = None,
    columns: Mapping[str, str] | None = None,
    dt: float | None = None,
    decimal: str | None = None,
    time_format: str | None = None,
    match: str | None = None,
    same_value: str | None = None,
) -> Reading:
    """Read recordings from files or DataFrames.

    Files may be text, spreadsheets, NumPy, MATLAB, Octave, WAV, NetCDF, HDF5, TDMS or Parquet.
    Nothing that could change the answer is guessed. Where the files leave a doubt, the error
    names the candidates and the argument that settles it.

    Parameters
    ----------
    files
        One long table with a parameter column, or one file for each value of the parameter.
    parameters
        The value for each file or sheet: a list in their order, or a mapping from their names.
        For two parameters, each value is a tuple.
    parameter_from
        The column, the number stated in the files, or the part of their names that holds it.
    columns
        Roles by column name: `parameter`, `second`, `time`, `age`, `run`, `variable` or
        `ignored`. An age is a time that counts backwards.
    dt
        The time step, in place of what the files say. With neither, it is 1.
    decimal
        "." or ",".
    time_format
        "day-first", "month-first" or "year-first"; "hours-minutes" or "minutes-seconds".
    match
        "position", if the files hold the same variables in the same order under other names.
    same_value
        Whether files at one value of the parameter are "runs", or "channels" of one run.

    Raises
    ------
    Question
        If the files can be read in more than one way.
    ParcError
        Naming the file and the row of anything that cannot be read.

    Warns
    -----
    ReadingWarning
        If a gap was bridged, a recording was split or resampled, or units were converted.
    """
    firsts, seconds = _split_pairs(parameters)
    options = ReadOptions(
        firsts, parameter_from, columns or {}, dt, decimal, time_format, match, same_value, seconds
    )
    reading = interpret_tables(load_tables(files, decimal), options)
    if reading.cautions:
        warnings.warn(" ".join(reading.cautions), ReadingWarning, stacklevel=2)
    return reading


def _split_pairs(given: Any) -> tuple[FileValues | None, FileValues | None]:
    """Split values that are all pairs into those of the first parameter and of the second."""
    values = list(given.values()) if isinstance(given, Mapping) else given
    if not isinstance(values, list | tuple) or not values:
        return given, None
    if not all(isinstance(each, tuple) and len(each) == 2 for each in values):
        return given, None
    first, second = zip(*values, strict=True)
    if isinstance(given, Mapping):
        return dict(zip(given, first, strict=True)), dict(zip(given, second, strict=True))
    return first, second


def load_tables(files: Any, decimal: str | None) -> list[Table]:
    """Return the tables in one or more paths or data frames."""
    if is_dataframe(files):
        return reshape_table(dataframes.read_dataframe(files, "The DataFrame"))
    given = [files] if isinstance(files, str) or not isinstance(files, Iterable) else list(files)
    if given and all(map(is_dataframe, given)):
        tables = (
            dataframes.read_dataframe(frame, f"DataFrame {i}") for i, frame in enumerate(given, 1)
        )
        return [part for table in tables for part in reshape_table(table)]
    if not all(isinstance(each, str | os.PathLike) for each in given):
        raise ParcError("Give paths or DataFrames. Make an array into a Recording.")
    return open_files(given, decimal)


def interpret_tables(tables: Sequence[Table], options: ReadOptions) -> Reading:
    """Turn tables into recordings."""
    check_columns_exist(tables, options)
    notes = [note for each in tables for note in each.notes]
    roles = [assign_roles(each, options) for each in tables]
    parameter = find_parameter(tables, roles, options)
    roles = [
        assign_parameter_role(*each, parameter.column) for each in zip(tables, roles, strict=True)
    ]
    check_second_parameter(tables, roles, options)
    parts, seconds = [], resolve_file_values(tables, options.second_parameters)
    for table, own, value, second in zip(tables, roles, parameter.values, seconds, strict=True):
        check_variables_vary(table, own, options)
        parts.append(extract_signals(table, own, value, options, notes, second))
    parts = align_variables(join_channels(parts, options, notes), options, notes)
    parts, parameter = _unify_parameter_unit(parts, parameter, options, notes)
    stretches = [
        stretch
        for each in parts
        for stretch in build_uniform_segments(
            split_into_runs(each, notes), assume_even=options.dt is not None, notes=notes
        )
    ]
    steps, time_unit = _resolve_time_steps(stretches, options, notes)
    name, unit = parameter.quantity
    name = name if name and not keywords.PARAMETER.fullmatch(name) else "ε"
    names, units = zip(*parts[0].variables, strict=True)
    labels = Labels(names, units, name, unit, time_unit, *_get_second_quantity(tables, roles))
    recordings = [
        Recording(place, each.values, step, labels)
        for each, place, step in zip(
            stretches, _get_parameter_values(stretches), steps, strict=True
        )
    ]
    if all(each.ramp is None and each.parameter == recordings[0].parameter for each in recordings):
        raise tables[0].build_error(
            f"every row has the single parameter value {recordings[0].parameter:g}. Add "
            "recordings at other values.",
            0,
        )
    notes += _describe_duplicates(stretches, labels)
    if parameter.origin:
        notes.append(f"The values of the parameter were taken from {parameter.origin}.")
    if ignored := select_titles(roles[0], "ignored"):
        notes.append(f"Columns that are not used: {', '.join(ignored)}.")
    files = [SourceFile(t.source, value) for t, value in zip(tables, parameter.values, strict=True)]
    return Reading(recordings, roles[0], files, parameter.candidates, notes)


def _get_parameter_values(stretches: list[UniformSegment]) -> list[Any]:
    """Return each stretch's ε, or its pair of values."""
    if all(each.run.signals.second is None for each in stretches):
        return [each.parameter for each in stretches]
    places = []
    for each in stretches:
        table, second = each.run.signals.table, each.run.signals.second
        if second is None:
            raise table.build_error(
                "it has no value of the second parameter, though other files do."
            )
        if np.ptp(each.parameter):
            raise table.build_error("with two parameters, neither may be ramped.")
        row = each.run.rows[0]
        places.append((each.parameter[0], np.broadcast_to(second, len(table.line_numbers))[row]))
    return places


def _get_second_quantity(tables: Sequence[Table], roles: list[Roles]) -> Quantity:
    pairs = zip(tables, roles, strict=True)
    names = {
        table.get_quantity(each) for table, own in pairs for each in select_titles(own, "second")
    }
    if len({each.unit for each in names}) > 1:
        raise tables[0].build_error("the files give the second parameter in different units.")
    return min(names, default=Quantity(""))


def _unify_parameter_unit(
    parts: list[Signals], parameter: ParameterSource, options: ReadOptions, notes: list[str]
) -> tuple[list[Signals], ParameterSource]:
    name, unit = parameter.quantity
    units = [unit if each.parameter_unit is None else each.parameter_unit for each in parts]
    unit, factors = unify_units(name or "The parameter", units, parts, options, notes)
    scaled = [
        each if factor == 1 else replace(each, parameter=factor * each.parameter)
        for each, factor in zip(parts, factors, strict=True)
    ]
    return scaled, replace(parameter, quantity=parameter.quantity._replace(unit=unit))


def _resolve_time_steps(
    stretches: list[UniformSegment], options: ReadOptions, notes: list[str]
) -> tuple[list[float], str]:
    """Return each stretch's time step, and the unit of all of them."""
    if options.dt is not None:
        return [float(options.dt)] * len(stretches), ""
    parts = [each.run.signals for each in stretches]
    found = [
        signals.stated_step
        or Measure(each.step or 1, signals.time_column.unit if signals.time_column else "")
        for each, signals in zip(stretches, parts, strict=True)
    ]
    untimed = [
        each
        for each in parts
        if not each.stated_step and (not each.time_column or each.time_column.is_sample_index)
    ]
    units, steps = [each.unit for each in found], np.array([each.value for each in found])
    if len(untimed) == len(parts):
        notes.append("No time is given, so the time step is 1 and frequencies are per sample.")
    elif untimed:
        doubt = "it gives no time step, though other files do."
        raise untimed[0].table.build_question(doubt, [Answer("dt")])
    elif any(each.stated_step for each in parts):
        notes.append("The time step is the one that the files state.")
    if np.ptp(steps) < 1e-3 * steps.min() and len(set(units) - {""}) == 1:
        units = [max(units)] * len(units)  # equal steps leave no doubt about an unstated unit
    unit, factors = unify_units("Time", units, parts, options, notes)
    steps *= factors
    if 0 < np.ptp(steps) < 1e-3 * steps.min():  # they differ only by the rounding of the stamps
        steps[:] = np.average(steps, weights=[len(each.values) ** 2 for each in stretches])
    return [float(f"{each:.9g}") for each in steps], unit


def _describe_duplicates(stretches: list[UniformSegment], labels: Labels) -> list[str]:
    """Point out recordings that are the same to the last digit, as when a file was saved twice."""
    groups: dict[bytes, list[str]] = {}
    several = len({each.run.signals.table.source for each in stretches}) > 1
    for each in stretches:
        if np.ptp(sample := each.values[:: 1 + len(each.values) // 2000], axis=0).any():
            source = each.run.signals.table.source
            name = source if several else f"the run at {labels.format_parameter(each.parameter[0])}"
            groups.setdefault(hashlib.sha256(sample.tobytes()).digest(), []).append(name)
    return [
        Caution(f"The same samples are in {format_list(names, max_items=6)}. Was one saved twice?")
        for names in groups.values()
        if len(names) > 1
    ]


def _merge_notes(notes: list[str], sources: list[str]) -> tuple[str, ...]:
    """Say once what holds for several files, and put the cautions first."""
    places: dict[tuple[type[str], str], list[str]] = {}
    known = set(sources)
    for note in sorted(dict.fromkeys(notes), key=lambda each: not isinstance(each, Caution)):
        source, _, text = note.partition(": ")
        if source in known:
            places.setdefault((type(note), text), []).append(source)
        else:
            places[type(note), note] = []
    merged = [
        kind(f"{format_list(names, max_items=3)}: {text}" if names else text)
        for (kind, text), names in places.items()
    ]
    if (more := len(merged) - _MOST_NOTES) > 0:
        merged[_MOST_NOTES:] = [f"There are {more:,} more notes."]
    return tuple(merged)
