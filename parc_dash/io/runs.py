"""Making several files agree: channels that belong together, the same variables, one unit each."""
# MERGED DOCSTRING: Cutting a table into its runs.

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from parc_dash.arrays import Array, Indices, Series
from parc_dash.io import column_statistics, keywords
from parc_dash.io.columns import Signals
from parc_dash.io.options import Answer, ReadOptions, format_list, suggest_role
from parc_dash.io.table import MAX_RECORDINGS, Caution, Column, RowIndices
from parc_dash.io.units import find_common_unit
from parc_dash.recording import Quantity


def join_channels(
    parts: Sequence[Signals], options: ReadOptions, notes: list[str]
) -> list[Signals]:
    """Join files that each hold other channels of one run."""
    groups: dict[object, list[Signals]] = {}
    for each in parts:
        value = each.parameter if isinstance(each.parameter, float) else id(each)
        rest, channels = keywords.CHANNEL.subn("", each.table.label.casefold())
        second = () if each.second is None else np.unique(each.second).tolist()
        groups.setdefault((value, *second, rest if channels else None), []).append(each)
    joined = []
    for group in groups.values():
        if len(group) > 1 and _are_channels(group, options):
            joined.append(_merge_channels(group))
            notes.append("Files at one value of the parameter were joined as channels of one run.")
        else:
            joined += group
    return joined


def _are_channels(group: list[Signals], options: ReadOptions) -> bool:
    if options.same_value:
        return options.same_value == "channels"
    tags = _find_distinguishing_tags(group)
    names = [name.name.casefold() for each in group for name in each.variables]
    if len(set(names)) == len(names) or (
        len(set(tags)) > 1 and all(keywords.CHANNEL.search(each.table.label) for each in group)
    ):
        return True
    counted = all(_is_counter_tag(tag) for tag in tags)
    if (
        counted
        or len({len(each.table.line_numbers) for each in group}) > 1
        or len(names) > len(group)
    ):
        return False
    raise group[0].table.build_question(
        f"this and {format_list([each.table.source for each in group[1:]])} have the same value of the "
        "parameter. They could be separate runs, or channels of one.",
        [Answer("same_value", word) for word in ("runs", "channels")],
    )


def _is_counter_tag(tag: str) -> bool:
    word = tag.strip("0123456789_-() ").casefold()
    return bool(keywords.REPEAT.fullmatch(word) or keywords.COUNTER.fullmatch(word))


def _find_distinguishing_tags(group: list[Signals]) -> list[str]:
    """Return the words in which the names of the files differ."""
    words = [re.findall(r"[^\W_]+", each.table.source) for each in group]
    shared = set.intersection(*map(set, words))
    return [" ".join(word for word in each if word not in shared) for each in words]


def _merge_channels(group: list[Signals]) -> Signals:
    first, variables = group[0], {}
    names = [name for each in group for name in each.variables]
    for tag, each in sorted(
        zip(_find_distinguishing_tags(group), group, strict=True), key=lambda pair: pair[0]
    ):
        times = [
            part.time_column.times if part.time_column else np.empty(0) for part in (first, each)
        ]
        if (
            len(each.table.line_numbers) != len(first.table.line_numbers)
            or each.stated_step != first.stated_step
            or not np.array_equal(times[0], times[1], equal_nan=True)
        ):
            raise each.table.build_question(
                f"it seems to be another channel of {first.table.source}, but their times differ.",
                [Answer("same_value", "runs")],
            )
        if channel := keywords.CHANNEL.search(each.table.label):
            tag = channel[0]
        for name, column in each.variables.items():
            own = tag if len(each.variables) == 1 else f"{tag} {name.name}"
            variables[name if len(set(names)) == len(names) else Quantity(own, name.unit)] = column
    return replace(first, variables=variables)


def align_variables(
    parts: Sequence[Signals], options: ReadOptions, notes: list[str]
) -> list[Signals]:
    """Give every file the variables of the first, in its order and in one unit each."""
    orders = [_match_variables(each, parts[0], options) for each in parts]
    variables: list[dict[Quantity, Array]] = [{} for _ in parts]
    for names in zip(*orders, strict=True):
        units = [name.unit for name in names]
        unit, factors = unify_units(names[0].name, units, parts, options, notes)
        for own, each, name, factor in zip(variables, parts, names, factors, strict=True):
            column = each.variables[name]
            own[Quantity(names[0].name, unit)] = column if factor == 1 else factor * column
    return [replace(each, variables=own) for each, own in zip(parts, variables, strict=True)]


def unify_units(
    name: str, units: list[str], parts: Sequence[Signals], options: ReadOptions, notes: list[str]
) -> tuple[str, list[float]]:
    """Return a unit for something that each file holds, and each file's factor to it."""
    stated = [each for each in units if each]
    first = dict(zip(units[::-1], parts[::-1], strict=True))
    places = [f"{unit or 'no stated unit'} in {each.table.source}" for unit, each in first.items()]
    doubt = f"{name} is in {format_list(places[::-1])}."
    if stated and len(stated) < len(units):
        if options.match != "position":
            raise parts[0].table.build_question(
                f"{doubt} Are they alike?", [Answer("match", "position")]
            )
        units = [each or stated[0] for each in units]
    if (found := find_common_unit(units)) is None:
        raise parts[0].table.build_error(f"{doubt} Convert them to one unit.")
    if any(factor != 1 for factor in found[1]):
        notes.append(Caution(f"{doubt} All were converted to {found[0]}."))
    return found


def _match_variables(signals: Signals, first: Signals, options: ReadOptions) -> list[Quantity]:
    own, wanted = list(signals.variables), list(first.variables)
    if options.match == "position" and len(own) == len(wanted):
        return own
    for spell in (str, lambda each: each.name, lambda each: each.name.casefold()):
        by_name = {spell(each): each for each in own}
        if len(by_name) == len(own) == len(wanted) and set(by_name) == set(map(spell, wanted)):
            return [by_name[spell(each)] for each in wanted]
    doubt = (
        f"its variables are {format_list([*map(str, own)])}, but those of {first.table.source} are "
        f"{format_list([*map(str, wanted)])}."
    )
    if len(own) == len(wanted):
        raise signals.table.build_question(doubt, [Answer("match", "position")])
    extra = {each.name for each in own} ^ {each.name for each in wanted}
    raise signals.table.build_question(
        doubt, [Answer("columns", "ignored", x) for x in sorted(extra)]
    )


@dataclass(frozen=True, eq=False)
class TableRun:
    """Rows that were recorded in one go, in the order of time. They may still have holes."""

    signals: Signals
    rows: RowIndices
    parameter: Array
    """At each row."""
    values: Series
    times: Array | None


def split_into_runs(signals: Signals, notes: list[str]) -> list[TableRun]:
    """Start a run wherever the parameter or the run's label changes, or the clock restarts."""
    table, times = signals.table, signals.time_column.times if signals.time_column else None
    parameter = np.broadcast_to(signals.parameter, len(table.line_numbers))
    rows: RowIndices = np.arange(len(parameter), dtype=np.int32)
    if times is not None and (untimed := ~np.isfinite(times)).any():
        lines = format_list([str(each) for each in table.line_numbers[untimed][:100]], max_items=5)
        notes.append(Caution(f"{table.source}: left out row {lines}, with no time."))
        rows = rows[~untimed]
    skips = np.flatnonzero(np.diff(table.line_numbers) > 1) + 1 if times is None else rows[:0]
    if len(skips) == 1 and len(rows) - skips[0] < column_statistics.MIN_RUN_LENGTH < skips[0]:
        line = table.line_numbers[skips[0]]  # most likely totals, and there is no time to tell by
        notes.append(Caution(f"{table.source}: left out the rows from {line}, below a gap."))
        rows = rows[: skips[0]]
    keys: list[Column] = [] if signals.run_codes is None else [signals.run_codes]
    keys += [] if _is_ramp(parameter, times) else [parameter]
    if np.count_nonzero(_mark_key_changes(keys, rows)) > len(rows) / 3:
        # The recordings are interleaved, as when the table has been sorted by time.
        ranks: list[Column] = keys if times is None else [times, *keys]
        order = np.lexsort([each[rows] for each in ranks])
        rows = rows[order]
    starts = _mark_key_changes(keys, rows)
    if times is None:
        starts |= np.isin(rows[1:], table.break_rows)
    else:
        steps = np.diff(times[rows])
        if np.count_nonzero(steps < 0) > np.count_nonzero(steps > 0):
            notes.append(f"{table.source}: the newest row is first, so the rows were reversed.")
            rows, starts, steps = rows[::-1], starts[::-1], -steps[::-1]
        _check_repeated_times(signals, steps[~starts])
        usual = np.median(np.abs(steps[:: 1 + len(steps) // 100_001]))
        restarts = (steps < -4 * usual) & ~starts
        if usual and _is_timer_overflow(signals, rows, np.flatnonzero(restarts)):
            notes.append(f"{table.source}: the clock comes round while the signal carries on.")
            times = times.copy()
            times[rows[1:]] += np.cumsum(np.where(restarts, usual - steps, 0))
        else:
            starts = starts | restarts
    if starts.sum() >= MAX_RECORDINGS:
        raise table.build_error(
            f"there are more than the limit of {MAX_RECORDINGS:,} separate runs."
        )
    runs, parts = [], np.split(rows, np.flatnonzero(starts) + 1)
    usual = np.median([len(each) for each in parts])
    for own in parts:
        if len(own) < max(2, min(column_statistics.MIN_RUN_LENGTH, usual / 5)):
            raise table.build_error(
                "its parameter, run or time does not fit its neighbours, and leaves a recording "
                f"of only {len(own)} row{'s' * (len(own) > 1)}.",
                own[-1],
            )
        values = np.column_stack([each[own] for each in signals.variables.values()])
        runs.append(
            TableRun(signals, own, parameter[own], values, None if times is None else times[own])
        )
    return runs


def _mark_key_changes(keys: list[Column], rows: RowIndices) -> Column:
    changed = np.zeros(len(rows) - 1, bool)
    for key in keys:
        changed |= np.diff(key[rows]) != 0
    return changed


def _is_timer_overflow(signals: Signals, rows: RowIndices, restarts: Indices) -> bool:
    """Tell a counter that wraps from new runs: a smooth signal takes no notice of it."""
    places = restarts[(restarts > 0) & (restarts < len(rows) - 2)]
    if len(places) < 3:
        return False
    for column in signals.variables.values():
        before, over, after = (
            np.nanmean(np.abs(column[rows[places + i + 1]] - column[rows[places + i]]))
            for i in (-1, 0, 1)
        )
        if not over <= min(1.5 * before, 1.5 * after, 0.5 * np.nanstd(column)):
            return False
    return True


def _is_ramp(parameter: Array, times: Array | None) -> bool:
    """Tell a parameter that drifts within a recording from one that is set for each."""
    starts = column_statistics.find_changes(parameter)
    distinct = len(np.unique(parameter[np.append(0, starts)]))
    if distinct > len(parameter) / column_statistics.MIN_RUN_LENGTH:
        return True
    often = distinct > 40 and len(starts) > len(parameter) / 200
    return often and times is not None and bool((np.diff(times) > 0).mean() > 0.99)


def _check_repeated_times(signals: Signals, steps: Array) -> None:
    """Ask if every time has several rows, and some column may say what each of them is."""
    repeats = np.diff(np.flatnonzero(steps[:10_000]))
    if len(repeats) and (count := int(np.median(repeats))) > 1:
        columns = signals.table.columns
        labels = [t for t, each in columns.items() if len(set(each[:1000].tolist())) == count]
        if labels := [
            each
            for each in labels
            if not column_statistics.is_piecewise_constant(columns[each][:1000])
        ]:
            raise signals.table.build_question(
                f"each time has {count} rows, which {format_list(labels, 'or')} tells apart. If they "
                "are different variables, give each its own column.",
                [*suggest_role("parameter", *labels), *suggest_role("run", *labels)],
            )
