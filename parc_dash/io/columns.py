"""Assigning a role to each column of a table, and extracting the signals by those roles."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from parc_dash.arrays import Array, Indices
from parc_dash.io import keywords, time_columns
from parc_dash.io.column_statistics import (
    MIN_RUN_LENGTH,
    is_constant,
    is_linear,
    is_piecewise_constant,
)
from parc_dash.io.metadata import get_stated_step
from parc_dash.io.options import ReadOptions, Role, format_list, suggest_role, suggest_roles
from parc_dash.io.table import Caution, Column, Table
from parc_dash.io.time_columns import TimeColumn
from parc_dash.io.timestamps import has_timestamps
from parc_dash.io.units import Measure
from parc_dash.recording import Quantity

Roles = dict[str, Role]

_FILL_VALUES = (-99.9, -99.99, -127, -999, -999.9, -999.99, -9999, -9999.9, -99_999, 999_999, 1e20)
"""Conventional sentinels for a missing sample."""
_OVERLOAD_THRESHOLD = 9e36
"""Instruments and NetCDF mark a missing sample with a magnitude above this."""
_EDGE_ROWS, _OUTLIER_DISTANCE, _MIN_INTERIOR_ROWS = 2, 5, 100
"""A value within `_EDGE_ROWS` of an end is an outlier if it lies `_OUTLIER_DISTANCE` times the
range of the interior rows outside that range. The test needs `_MIN_INTERIOR_ROWS` of them."""


@dataclass(frozen=True, eq=False)
class Signals:
    """The variables of one table, with the time, run and parameter values of each row."""

    table: Table
    variables: dict[Quantity, Array]
    """NaN marks a missing sample."""
    parameter: Array | float
    parameter_unit: str | None
    """None unless the parameter is a column."""
    second: Array | float | None
    """The second parameter, if there is one."""
    run_codes: Indices | None
    """One integer per combination of the run labels and the second parameter."""
    time_column: TimeColumn | None
    stated_step: Measure | None
    """The time step in the file's metadata."""

    @property
    def row_count(self) -> int:
        """The number of rows in the table."""
        return len(self.table.line_numbers)

    @property
    def times(self) -> Array | None:
        """The time of each row, if there is a time column."""
        return self.time_column.times if self.time_column else None

    @property
    def time_unit(self) -> str:
        """The unit of `times`, which is empty if unknown."""
        return self.time_column.unit if self.time_column else ""


def select_titles(roles: Roles, *selected: Role) -> list[str]:
    """Return the titles of the columns that have each of the `selected` roles in turn."""
    return [title for role in selected for title in roles if roles[title] == role]


def check_columns_exist(tables: Sequence[Table], options: ReadOptions) -> None:
    """Raise ParcError if `options.columns` names a column that no table has."""
    for name in options.columns:
        if not any(table.find_column(name) for table in tables):
            titles = format_list(list(tables[0].columns))
            raise tables[0].build_error(f"there is no column “{name}”, only {titles}.")


def find_overridden_titles(table: Table, options: ReadOptions) -> set[str | None]:
    """Return the titles of the columns whose role `options.columns` sets."""
    return {table.find_column(name) for name in options.columns}


def assign_roles(table: Table, options: ReadOptions) -> Roles:
    """Return each column's role: the user's choice, or that which its title or contents imply."""
    overrides = {options.parameter_from or "": "parameter", **options.columns}
    roles: Roles = {
        title: cast(Role, role)
        for name, role in overrides.items()
        if (title := table.find_column(name))
    }

    def list_unassigned() -> list[str]:
        return [title for title in table.columns if title not in roles]

    roles |= {title: "ignored" for title in list_unassigned() if _is_empty(table.columns[title])}
    if "parameter" not in roles.values():
        titles = [title for title in list_unassigned() if keywords.PARAMETER.fullmatch(title)]
        if len(titles) > 1:
            message = f"{format_list(titles)} could each be the parameter."
            answers = suggest_role("parameter", *titles) + suggest_role("second", titles[1])
            raise table.build_question(message, answers)
        roles |= dict.fromkeys(titles, "parameter")
    roles |= {t: "run" for t in list_unassigned() if _is_run_column(t, table.columns[t])}
    uncertainties = [title for title in list_unassigned() if _is_uncertainty(table, title)]
    roles |= dict.fromkeys(uncertainties, "ignored")
    roles |= _assign_time_roles(table, roles, list_unassigned(), options)
    has_times = bool(select_titles(roles, "time", "age"))
    if "variable" not in roles.values() and not set(list_unassigned()) & set(table.numeric_titles):
        roles |= dict.fromkeys(uncertainties, "variable")  # nothing else was measured
    for title in list_unassigned():
        is_numeric = table.columns[title].dtype.kind == "f"
        roles[title] = "variable" if is_numeric else _choose_text_role(table, title, has_times)
    if len(titles := select_titles(roles, "parameter")) == 2 and "second" not in roles.values():
        roles[titles[1]] = "second"
    if select_titles(roles, "parameter")[1:] or select_titles(roles, "second")[1:]:
        names = format_list(select_titles(roles, "parameter", "second"))
        raise table.build_error(f"{names} cannot all be parameters. Choose up to two.")
    return {title: roles[title] for title in table.columns}


def _assign_time_roles(
    table: Table, roles: Roles, unassigned: list[str], options: ReadOptions
) -> Roles:
    """Return the roles of the time or age column, and `ignored` for redundant time columns."""
    times = select_titles(roles, "time")
    # A title such as `yr BP` counts backwards under the role `time` too.
    ages = select_titles(roles, "age") or [t for t in times if time_columns.is_age(table, t)]
    if ages and len(conflicting := list(dict.fromkeys(times + ages))) > 1:
        raise table.build_error(f"{format_list(conflicting)} cannot both be the time.")
    if not times and not ages:
        time_candidates = time_columns.find_time_columns(table, unassigned)
        age = time_columns.choose_age_column(table, unassigned, time_candidates)
        ages = [age] if age else []
    chosen = ages or time_columns.choose_time_columns(table, times, unassigned, options)
    others = [title for title in unassigned if title not in chosen]
    unused = time_columns.find_redundant_time_columns(table, chosen, others)
    if time_columns.find_age_candidates(table, chosen) or ages:
        unused += time_columns.find_age_candidates(table, unassigned)  # depth, other chronologies
    role: Role = "age" if ages else "time"
    return {title: role if title in chosen else "ignored" for title in (*unused, *chosen)}


def _choose_text_role(table: Table, title: str, has_times: bool) -> Role:
    """Return `run` or `ignored` for a non-numeric column, or raise Question if it may matter."""
    column = table.columns[title]
    if message := _describe_ambiguous_text(title, column):
        raise table.build_question(message, suggest_roles(title, "ignored", "run"))
    if has_times or has_timestamps(column) or not is_label(column):
        return "ignored"
    if is_piecewise_constant(column):
        return "run"
    message = f"{title} may tell which run each row belongs to."
    raise table.build_question(message, suggest_roles(title, "run", "ignored"))


def _describe_ambiguous_text(title: str, column: Column) -> str:
    """Return the reason why a text column cannot safely be ignored, or an empty string."""
    cells = set(column[:200].tolist()) if column.dtype.kind == "O" else set()
    if keywords.VARIABLE.fullmatch(title) and is_label(column):
        return f"{title} seems to say which variable a row holds. Give each its own column."
    if len(cells) > min(len(column), 200) / 2 and not has_timestamps(column):
        example = max(cells)
        if re.fullmatch(r"\D*[\s:=(]-?\d[\d.]*|-?\d[\d.]*\D+", example):
            return f"{title} holds text such as “{example[:40]}”, which may be samples."
    return ""


def _is_uncertainty(table: Table, title: str) -> bool:
    """Return whether a column holds error bars. An `error` that changes sign is a signal."""
    if title not in table.numeric_titles:
        return False
    if keywords.CONFIDENCE_LIMIT.fullmatch(title):
        return True
    column = table.columns[title]
    return bool(keywords.UNCERTAINTY.fullmatch(title)) and len(set(column[column < 0])) < 2


def _is_empty(column: Column) -> bool:
    return column.dtype.kind == "f" and bool(np.isnan(column).all())


def _is_run_column(title: str, column: Column) -> bool:
    """Return whether a column's title means a run, or means an identifier and it is a label."""
    is_numeric = column.dtype.kind == "f"
    if is_numeric and (column[:5000] % 1 > 0).any():
        return False
    if keywords.RUN.fullmatch(title):
        return not (is_numeric and is_linear(column) and not is_piecewise_constant(column))
    return bool(keywords.IDENTIFIER.fullmatch(title)) and is_label(column)


def is_label(column: Column) -> bool:
    """Return whether a column is categorical: several values, each on many rows, none empty."""
    values = set(column[:200_000].tolist())
    return "" not in values and (
        is_piecewise_constant(column) or 1 < len(values) <= min(len(column), 200_000) / 20
    )


def read_times(table: Table, roles: Roles, options: ReadOptions) -> TimeColumn | None:
    """Return the times in the columns with the role `time` or `age`, if there are any."""
    if ages := select_titles(roles, "age"):
        return time_columns.read_age_column(table, ages[0])
    titles = select_titles(roles, "time")
    return time_columns.read_time_column(table, titles, options) if titles else None


def extract_signals(
    table: Table, roles: Roles, parameter: float | None, options: ReadOptions, notes: list[str],
    second: float | None = None,
) -> Signals:  # fmt: skip
    """Extract the columns by role. A `parameter` or `second` of None is read from its column."""
    _check_variables_vary(table, roles, options)
    time_column, row_count = read_times(table, roles, options), len(table.line_numbers)
    if time_column and time_column.age_unit is not None:
        (title,) = select_titles(roles, "age")
        notes.append(f"{title} is an age, so time runs from its largest value to its smallest.")
    has_time = np.isfinite(time_column.times) if time_column else np.ones(row_count, bool)
    variables = {}
    for title in select_titles(roles, "variable"):
        quantity, samples = table.get_quantity(title), _read_variable(table, title, notes)
        variables[Quantity(title) if quantity in variables else quantity] = samples
    if not variables:
        raise table.build_error("no column is left to be a variable.")
    if time_column and options.dt is None and (titles := select_titles(roles, "time")):
        _check_not_events(table, titles[0], time_column.times, variables)
    run_codes = None
    for title in select_titles(roles, "run", "second"):
        names, codes = np.unique(_fill_forward(table, title, has_time), return_inverse=True)
        if title not in table.numeric_titles:  # "North " and "north" are one label
            codes = np.unique([n.strip().casefold() for n in names], return_inverse=True)[1][codes]
        run_codes = codes if run_codes is None else run_codes * (codes.max() + 1) + codes
    needs_step = options.dt is None and (not time_column or time_column.is_sample_index)
    step = get_stated_step(table) if needs_step else None
    titles = select_titles(roles, "second") if second is None else []
    seconds = _read_parameter_column(table, titles[0], has_time) if titles else second
    if parameter is not None:
        return Signals(table, variables, parameter, None, seconds, run_codes, time_column, step)
    (title,) = select_titles(roles, "parameter")
    values, unit = _read_parameter_column(table, title, has_time), table.get_quantity(title).unit
    return Signals(table, variables, values, unit, seconds, run_codes, time_column, step)


def _check_variables_vary(table: Table, roles: Roles, options: ReadOptions) -> None:
    """Raise Question for a constant variable, which is a dead sensor or a setting."""
    overridden = find_overridden_titles(table, options)
    titles = [title for title in select_titles(roles, "variable") if title not in overridden]
    if constants := [title for title in titles if is_constant(table.columns[title])]:
        subject = f"{format_list(constants)} {'are' if constants[1:] else 'is'}"
        answers = suggest_role("ignored", *constants) + suggest_role("variable", constants[0])
        raise table.build_question(f"{subject} constant from here to the end.", answers, 0)


def _check_not_events(
    table: Table, title: str, times: Array, variables: dict[Quantity, Array]
) -> None:
    """Raise Question if a variable is the interval between `times`, as for heartbeats."""
    steps = np.diff(times[:2000])
    rows = np.flatnonzero(steps > 0)
    if len(rows) < 20 or (step_variation := _compute_variation(steps[rows])) < 1e-4:
        return
    for name, column in variables.items():
        for shift in (0, 1):
            if _compute_variation(column[rows + shift] / steps[rows]) < 0.3 * step_variation:
                reason = f"{name} is the interval between the times in {title}"
                answers = suggest_role("ignored", title)
                raise table.build_question(f"{reason}, so each row is one step.", answers)


def _compute_variation(values: Array) -> float:
    """Return the interdecile range over the median, which a few gaps do not affect."""
    low, median, high = np.quantile(values, [0.1, 0.5, 0.9])
    return float((high - low) / abs(median)) if median else np.inf


def _read_variable(table: Table, title: str, notes: list[str]) -> Array:
    """Return a variable's samples, with NaN for infinity, sentinels and outliers at the ends."""
    _check_numeric(table, title)
    column = table.columns[title]
    for key, (fill, _) in table.metadata.items():
        if keywords.MISSING_VALUE.fullmatch(key) and fill and (column == fill).any():
            notes.append(Caution(f"{table.source}: {fill:g} in {title} was taken as missing."))
            column = np.where(column == fill, np.nan, column)
    for value in (np.fmin.reduce(column), np.fmax.reduce(column)):
        is_overload = abs(value) >= _OVERLOAD_THRESHOLD
        if is_overload or np.isclose(value, _FILL_VALUES, rtol=1e-7, atol=0).any():
            masked = np.where(column == value, np.nan, column)
            low, high = np.fmin.reduce(masked), np.fmax.reduce(masked)
            if is_overload or abs(value - (low + high) / 2) > 1.5 * (high - low):
                notes.append(Caution(f"{table.source}: {value:g} in {title} was taken as missing."))
                column = masked
    return _mask_edge_outliers(table, title, column, notes)


def _mask_edge_outliers(table: Table, title: str, column: Array, notes: list[str]) -> Array:
    """Set outliers at the ends to NaN. They are sample counts, rates or truncated lines."""
    interior, edge_rows = column[_EDGE_ROWS:-_EDGE_ROWS], np.r_[:_EDGE_ROWS, -_EDGE_ROWS:0]
    if len(interior) < _MIN_INTERIOR_ROWS:
        return column
    low, high = np.fmin.reduce(interior), np.fmax.reduce(interior)
    distances = np.maximum(low - column[edge_rows], column[edge_rows] - high)
    outlier_rows = edge_rows[(distances > _OUTLIER_DISTANCE * (high - low)) & (high > low)]
    if outlier_rows.size:
        numbers = format_list([f"{value:g}" for value in column[outlier_rows]])
        message = f"left out {numbers} at an end of {title}, far from the rest."
        notes.append(Caution(f"{table.source}: {message}"))
        column = column.copy()
        column[outlier_rows] = np.nan
    return column


def _read_parameter_column(table: Table, title: str, has_time: Column) -> Array:
    _check_numeric(table, title)
    return _fill_forward(table, title, has_time)


def _check_numeric(table: Table, title: str) -> None:
    if (column := table.columns[title]).dtype.kind != "f":
        raise table.build_error(f"{title} holds text such as “{column[0]}”, and no numbers.", 0)


def _fill_forward(table: Table, title: str, has_time: Column) -> Column:
    """Fill empty cells from above, if values appear once per run or are equal across the gap."""
    column = table.columns[title]
    is_empty = column == "" if column.dtype.kind == "O" else ~np.isfinite(column)
    if not is_empty.any():
        return column
    rows = np.arange(len(column))
    above = column[np.maximum.accumulate(np.where(is_empty, 0, rows))]
    below = column[np.minimum.accumulate(np.where(is_empty, rows[-1], rows)[::-1])[::-1]]
    is_sparse = not is_empty[0] and (~is_empty).mean() <= 1 / MIN_RUN_LENGTH
    ambiguous = is_empty & has_time & ((above != below) | (rows == 0))
    if not is_sparse and ambiguous.any():
        message = f"{title} is empty or not a number. Fill it in."
        raise table.build_error(message, ambiguous.argmax())
    return above
