"""Tables that give each run, or each value of the parameter, columns of its own."""
# MERGED DOCSTRING: Tables whose time is spread over calendar columns, or over one column for each month.

import re
from dataclasses import replace

import numpy as np

from parc_dash.io import keywords
from parc_dash.io.options import format_list
from parc_dash.io.table import Column, Table, check_table_size
from parc_dash.io.units import parse_quantity


def reshape_table(table: Table) -> list[Table]:
    """Return tables with one row for each time, from one whose columns are runs or months."""
    return split_side_by_side(stack_months(convert_month_names(table)))


_NUMBER = r"[-+]?\d+([.,]\d+)?(e[-+]?\d+)?"
_TAG = re.compile(
    r"\b(run|trial|rep|repeat|data[ _]?set)[ _]?#? ?\d+(?![^\W_])"
    rf"|[^\W\d]\w* ?= ?{_NUMBER}( ?[^\W\d]+$)?|^[-+]?\d+[.,]\d+$",
    re.IGNORECASE,
)
_DUPLICATE_SUFFIX = re.compile(r"( #|\.)\d+$")
"""What `unique_names` and pandas append to a repeated title."""

type ColumnGroups = dict[str, dict[str, str]]
"""For each run's tag, the title of each of its columns by the name without the tag."""


def split_side_by_side(table: Table) -> list[Table]:
    """Return a table for each run, or else the table. Other columns go with every run."""
    for find_groups in (_group_by_prefix, _group_by_tag, _group_by_repetition):
        groups = find_groups(table)
        if len(groups) > 1 and len({tuple(group) for group in groups.values()}) == 1:
            grouped = {title for group in groups.values() for title in group.values()}
            shared = {t: t for t in table.columns if t not in grouped and not _TAG.search(t)}
            return [_extract_run(table, tag, shared, group) for tag, group in groups.items()]
    return [table]


def _group_by_tag(table: Table) -> ColumnGroups:
    """Group titles such as `Position Run #2` or `x mu=1.5`."""
    groups: ColumnGroups = {}
    for title, column in table.columns.items():
        if (tag := _TAG.search(title)) and _find_filled_rows(column).any():
            name = title.replace(tag[0], "").replace("()", "").strip(" ,;:_@-.")
            groups.setdefault(tag[0], {})[name or "value"] = title
    return groups


def _group_by_prefix(table: Table) -> ColumnGroups:
    """Group titles such as `Latest: Time (s)`, where each prefix has a time column."""
    groups: ColumnGroups = {}
    for title, column in table.columns.items():
        prefix, _, name = title.partition(":")
        if name and _find_filled_rows(column).any():
            groups.setdefault(prefix.strip(), {})[name.strip()] = title
    return groups if all(any(map(_is_time_title, group)) for group in groups.values()) else {}


def _group_by_repetition(table: Table) -> ColumnGroups:
    """Group a header that repeats, time included, as in `t, x, t, x`."""
    titles_by_name: dict[str, list[str]] = {}
    for title in table.columns:
        titles_by_name.setdefault(_DUPLICATE_SUFFIX.sub("", title), []).append(title)
    repeated = {name: titles for name, titles in titles_by_name.items() if len(titles) > 1}
    if len(repeated) < 2 or not any(map(_is_time_title, repeated)):
        return {}
    groups: ColumnGroups = {}
    for name, titles in repeated.items():
        for number, title in enumerate(titles, start=1):
            groups.setdefault(f"run {number}", {})[name] = title
    return groups


def _extract_run(table: Table, tag: str, shared: dict[str, str], group: dict[str, str]) -> Table:
    """Return one run's columns, without the empty rows that pad it to the longest run."""
    filled = np.any([_find_filled_rows(table.columns[title]) for title in group.values()], axis=0)
    row_count = len(filled) - int(filled[::-1].argmax())
    titles = shared | group
    return replace(
        table,
        source=f"{table.source} [{tag}]",
        label=f"{table.label} {tag}",
        columns={name: table.columns[title][:row_count] for name, title in titles.items()},
        line_numbers=table.line_numbers[:row_count],
        units={name: table.units.get(title, "") for name, title in titles.items()},
    )


def _find_filled_rows(column: Column) -> Column:
    return np.asarray(column != "" if column.dtype.kind == "O" else ~np.isnan(column))


def _is_time_title(title: str) -> bool:
    return bool(keywords.TIME.fullmatch(parse_quantity(title).name))


def convert_month_names(table: Table) -> Table:
    """Replace the names in a column titled `Month` by the numbers 1 to 12."""
    columns = dict(table.columns)
    for title, column in table.columns.items():
        if column.dtype.kind == "O" and keywords.MONTH.fullmatch(title):
            numbers = {name: _parse_month(name) for name in set(column.tolist())}
            if all(numbers.values()):
                columns[title] = np.array([numbers[name] for name in column], float)
    return replace(table, columns=columns)


def stack_months(table: Table) -> Table:
    """Turn a table with a row for each year and a column for each month into one series."""
    titles = list(table.columns)
    year_title = next(filter(keywords.YEAR.fullmatch, table.numeric_titles), titles[0])
    if not (month_titles := _find_month_columns(table, year_title)):
        return table
    years = table.columns[year_title]
    steps = np.diff(years)
    order = slice(None, None, -1 if (steps < 0).sum() > (steps > 0).sum() else 1)
    other_titles = [title for title in titles if title not in (year_title, *month_titles)]
    # Other numbers after the months are summaries, such as the annual mean.
    summaries = [t for t in titles[titles.index(month_titles[0]) :] if t in other_titles]
    check_table_size(table.source, 12 * len(years), 2 + len(other_titles) - len(summaries))
    columns: dict[str, Column] = {
        title: table.columns[title][order].repeat(12)
        for title in other_titles
        if title not in summaries
    }
    columns["year"] = (years[order, None] + np.arange(12) / 12).ravel()
    columns["value"] = np.column_stack([table.columns[t] for t in month_titles])[order].ravel()
    note = f"{table.source}: the columns of the 12 months were read as one monthly series."
    note += f" Left out {format_list(summaries)}." if summaries else ""
    lines = table.line_numbers[order].repeat(12)
    return replace(
        table, columns=columns, line_numbers=lines, break_rows=(), notes=(*table.notes, note)
    )


def _find_month_columns(table: Table, year_title: str) -> list[str]:
    if year_title not in table.numeric_titles:
        return []
    titles = [title for title in table.numeric_titles if title != year_title]
    named = [title for title in titles if _parse_month(title)]
    if [_parse_month(title) for title in named] == list(range(1, 13)):
        return named
    # Without names, it takes 12 numbered or untitled columns after consecutive calendar years.
    years = table.columns[year_title]
    numbered = [title.lstrip("0") for title in titles[:12]] == [str(i) for i in range(1, 13)]
    untitled = titles == [f"column {index}" for index in range(2, 14)]
    consecutive = (np.abs(np.diff(years)) == 1).all() and 1600 < years.min() <= years.max() < 2200
    return titles[:12] if (numbered or untitled) and consecutive else []


def _parse_month(name: str) -> int | None:
    months = enumerate(keywords.MONTH_NAMES, start=1)
    return next((number for number, pattern in months if pattern.fullmatch(name.strip())), None)
