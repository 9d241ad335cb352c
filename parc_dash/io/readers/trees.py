"""Tables from a hierarchy of groups, as in HDF5, NetCDF and TDMS."""
# MERGED DOCSTRING: Tables from variables whose axes have names, as in NetCDF.
# MERGED DOCSTRING: Tables from named and nested arrays whose axes have no names, as in a MATLAB workspace.

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parc_dash.exceptions import ParcError
from parc_dash.io import keywords
from parc_dash.io.column_statistics import MIN_RUN_LENGTH, is_linear
from parc_dash.io.options import format_list
from parc_dash.io.readers.variables import (
    Tree,
    Variable,
    Variables,
    collect_scalars,
    convert_to_column,
)
from parc_dash.io.table import MAX_RECORDINGS, Column, Table, check_table_size, make_unique_titles

_RUN_NAME = re.compile(
    r"(run|trial|rep|repeat|sweep|shot)[ _-]?\d+|[^\W\d]\w*([ _]-?\d+[.p]\d+|=-?\d.*)",
    re.IGNORECASE,
)
"""A dataset that is a run of its own, such as `run3`, `mu_0.25` or `U=2`."""


def build_group_tables(tree: Tree, source: str) -> list[Table]:
    """Return a table for each of several sibling groups of like layout, or else one for all.

    Like the sheets of a workbook, such groups may be runs or channels, unless they are named as
    channels. Everything outside them goes with each.
    """
    tables: list[Table] = []
    for label, part in _split_siblings(tree):
        name = f"{source} [{label}]" if label else source
        variables = flatten_tree(part)
        series = [variable for variable in variables.values() if variable.values.size > 1]
        if series and all(len(v.dimensions) == v.values.ndim for v in series):
            built = _build_dimension_tables(variables, name)
        else:
            built = build_array_tables(part, name)
        tables += [replace(table, label=label) for table in built]
        if len(tables) > MAX_RECORDINGS:
            raise ParcError(f"{source} holds more than the limit of {MAX_RECORDINGS:,} runs.")
    return tables


def _split_siblings(tree: Tree) -> Iterator[tuple[str, Tree]]:
    """Yield the name of each like group, and the tree with that group's members in its place."""
    tree = _wrap_run_datasets(tree)
    groups = {name: member for name, member in tree.items() if isinstance(member, dict)}
    names_by_layout: dict[frozenset[str], list[str]] = {}
    for name, group in groups.items():
        layout = frozenset(_list_series(group))
        if layout and not keywords.CHANNEL.fullmatch(name):
            names_by_layout.setdefault(layout, []).append(name)
    siblings = max(names_by_layout.values(), key=len, default=[])
    if len(siblings) > 1:
        shared = dict(tree)
        for name in siblings:
            del shared[name]
        for name in sorted(siblings, key=_compute_sort_key):
            for label, part in _split_siblings(groups[name]):
                yield f"{name} {label}".strip(), shared | part
        return
    for name, group in groups.items():
        if len(parts := list(_split_siblings(group))) > 1:
            yield from ((label, tree | {name: part}) for label, part in parts)
            return
    yield "", tree


def _wrap_run_datasets(tree: Tree) -> Tree:
    """Put each dataset that is a run into a group of its own, with its attributes.

    Its name says that it is one, or else an attribute that gives it a parameter value of its own.
    """
    variables = {name: member for name, member in tree.items() if isinstance(member, Variable)}
    parameters = {
        name.rpartition(".")[0]: measure
        for name, measure in collect_scalars(variables).items()
        if keywords.PARAMETER.fullmatch(name.rpartition(".")[2])
    }
    swept = parameters if len(set(parameters.values())) > 1 else {}
    runs = {
        name: {"value": variable}
        for name, variable in variables.items()
        if variable.values.ndim and (name in swept or _RUN_NAME.fullmatch(name))
    }
    if len(runs) < 2:
        return tree
    others = {}
    for name, member in tree.items():
        owner, _, key = name.rpartition(".")
        if owner in runs:
            runs[owner][key] = member
        else:
            others[name] = member
    return others | runs


def _list_series(tree: Tree, path: str = "") -> Iterator[str]:
    for name, member in tree.items():
        if isinstance(member, dict):
            yield from _list_series(member, f"{path}{name}/")
        elif member.values.size >= MIN_RUN_LENGTH:
            yield f"{path}{name}"


def _compute_sort_key(name: str) -> list[str | float]:
    """Sort `run2` before `run10`, since HDF5 lists names in no useful order."""
    parts = re.split(r"(\d+(?:\.\d+)?)", name)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


type Axis = tuple[str, int]
"""A dimension's name and length. Groups may use one name for dimensions of several lengths."""

_CHANNEL_DIMENSION = re.compile(r"[ijkxyz]\d?|n[a-z]?|ch|.*\d", re.IGNORECASE)
"""Names of indices and of coordinates in space, which are as short as a parameter's symbol."""
_MAP_DIMENSION = re.compile(r"lat(itude)?|lon(gitude)?|p?lev(el)?", re.IGNORECASE)


def _build_dimension_tables(variables: Variables, source: str) -> list[Table]:
    """Return a table along the time dimension, for each index of the dimensions that list runs.

    Along any other dimension, each index is a channel.
    """
    time_axis = _find_time_axis(variables, source)
    series = {name: v for name, v in variables.items() if time_axis in _get_axes(v)}
    if complex_names := [name for name, v in series.items() if v.values.dtype.kind == "c"]:
        raise ParcError(f"{source}: {complex_names[0]} is complex. Save its two parts separately.")
    other_axes = dict.fromkeys(axis for v in series.values() for axis in _get_axes(v))
    run_axes = [axis for axis in other_axes if axis != time_axis and _is_run_axis(axis, variables)]
    if math.prod(length for _, length in run_axes) > MAX_RECORDINGS:
        raise ParcError(f"{source} holds more than the limit of {MAX_RECORDINGS:,} runs.")
    unused = [
        name
        for name, variable in variables.items()
        if variable.values.size >= MIN_RUN_LENGTH and not other_axes.keys() & _get_axes(variable)
    ]
    notes = (
        f"{source}: left out {format_list(unused, max_items=6)}, on another time base.",
    ) * bool(unused)
    settings = {
        name: variable
        for name, variable in variables.items()
        if variable.values.ndim and set(_get_axes(variable)) <= set(run_axes)
    }
    constants, tables = collect_scalars(variables), []
    for number, indices in enumerate(product(*(range(length) for _, length in run_axes)), start=1):
        selection = dict(zip(run_axes, indices, strict=True))
        stepped = collect_scalars(
            {name: _select_indices(v, selection) for name, v in settings.items()}
        )
        selected = {name: _select_indices(variable, selection) for name, variable in series.items()}
        channel_count = sum(v.values.size // time_axis[1] for v in selected.values())
        check_table_size(source, time_axis[1], channel_count)
        titles, columns, units = zip(*_split_channels(selected, time_axis, variables), strict=True)
        names = make_unique_titles(titles)
        tables.append(
            Table(
                f"{source} [run {number}]" if run_axes else source,
                dict(zip(names, columns, strict=True)),
                1 + np.arange(time_axis[1]),
                units=dict(zip(names, units, strict=True)),
                metadata=constants | stepped,
                swept_keys=tuple(stepped),
                notes=notes if number == 1 else (),
            )
        )
    return tables


def is_time_variable(name: str, variable: Variable) -> bool:
    """Return whether a variable's declaration, type or name says that it is a time or an age."""
    return (
        variable.is_time
        or variable.values.dtype.kind in "Mm"
        or bool(keywords.TIME.fullmatch(name) or keywords.AGE.fullmatch(name))
    )


def _find_time_axis(variables: Variables, source: str) -> Axis:
    """Return the axis of time with the most samples, or else the longest axis."""
    cell_counts: Counter[Axis] = Counter()
    timed = set()
    for name, variable in variables.items():
        axes = _get_axes(variable)
        if len(axes) == 1 and is_time_variable(name, variable):
            timed.add(axes[0])
        elif variable.values.dtype.kind in "fiuc":
            cell_counts.update(dict.fromkeys(axes, variable.values.size))
    if not cell_counts:
        raise ParcError(f"{source}: found no array of numbers.")
    timed |= {axis for axis in cell_counts if keywords.TIME.fullmatch(axis[0])}
    if candidates := [axis for axis in cell_counts if axis in timed and axis[1] >= MIN_RUN_LENGTH]:
        return max(candidates, key=lambda axis: (cell_counts[axis], axis[1]))
    longest = max(cell_counts, key=lambda axis: (axis[1], cell_counts[axis]))
    if _MAP_DIMENSION.fullmatch(longest[0]):
        raise ParcError(f"{source} has no dimension of time with {MIN_RUN_LENGTH} or more steps.")
    return longest


def _is_run_axis(axis: Axis, variables: Variables) -> bool:
    """Return whether a dimension is named after runs or a parameter, or has a parameter on it."""
    dimension = axis[0]
    names = [name for name, variable in variables.items() if _get_axes(variable) == [axis]]
    is_setting = keywords.SETTING.fullmatch(dimension) and dimension in names
    return bool(
        any(map(keywords.PARAMETER.fullmatch, [dimension, *names]))
        or keywords.RUN.fullmatch(dimension.removesuffix("s"))
        or re.fullmatch(r"(ensemble_?)?member|realization|experiment|case", dimension)
        or (is_setting and not _CHANNEL_DIMENSION.fullmatch(dimension))
    )


def _split_channels(
    series: Variables, time_axis: Axis, variables: Variables
) -> Iterator[tuple[str, Column, str]]:
    """Yield the title, samples and unit of each channel, named by its coordinates."""
    for name, variable in series.items():
        if variable.values.dtype.kind == "b":
            continue
        axes = _get_axes(variable)
        values = np.moveaxis(variable.values, axes.index(time_axis), -1)
        axes.remove(time_axis)
        labels = product(*(_get_labels(axis, variables) for axis in axes))
        for label, channel in zip(labels, values.reshape(-1, time_axis[1]), strict=True):
            title = " ".join([name, *label])
            if variable.is_time and not keywords.TIME.fullmatch(title):
                title = f"time {title}"
            yield title, convert_to_column(channel), variable.unit


def _get_labels(axis: Axis, variables: Variables) -> list[str]:
    """Return the text or the coordinate that names each index of a dimension."""
    along = {name: v.values for name, v in variables.items() if _get_axes(v) == [axis]}
    for values in along.values():
        if values.dtype.kind in "SUT":
            return list(convert_to_column(values))
    return [str(value) for value in along.get(axis[0], range(1, axis[1] + 1))]


def _get_axes(variable: Variable) -> list[Axis]:
    return list(zip(variable.dimensions, variable.values.shape, strict=True))


def _select_indices(variable: Variable, indices: dict[Axis, int]) -> Variable:
    axes = _get_axes(variable)
    values = variable.values[(*(indices.get(axis, slice(None)) for axis in axes), ...)]
    dimensions = tuple(axis[0] for axis in axes if axis not in indices)
    return replace(variable, values=values, dimensions=dimensions)


def build_array_tables(tree: Mapping[str, Any], source: str) -> list[Table]:
    """Make a table of nested arrays, or one for each item of a list of like recordings."""
    lists: dict[str, list[Any]] = {}
    shared = dict(_iter_leaves(tree, "", lists))
    run_counts = dict.fromkeys(
        len(v.values) for k, v in shared.items() if _is_parameter_vector(k, v.values)
    )
    for name, variable in list(shared.items()):
        if (axis := _find_run_axis(variable.values, run_counts)) is not None:
            runs = np.moveaxis(shared.pop(name).values, axis, 0)
            lists[name] = [Variable(run, variable.unit) for run in runs]
    if not lists:
        return [_build_array_table(source, shared)]
    count, *others = {len(each) for each in lists.values()}
    if others:
        raise ParcError(
            f"{source}: {format_list(list(lists))} hold different numbers of recordings."
        )
    stepped = tuple(
        name
        for name, variable in _shorten_names(shared).items()
        if _is_parameter_vector(name, variable.values) and len(variable.values) == count
    )
    found = []
    for index in range(count):
        selected = {
            name: Variable(v.values[index, ...], v.unit) if v.values.shape == (count,) else v
            for name, v in shared.items()
        }
        own = dict(_iter_leaves({name: items[index] for name, items in lists.items()}, "", None))
        table = _build_array_table(f"{source} [run {index + 1}]", selected | own)
        found.append(replace(table, swept_keys=stepped))
    return found


def flatten_tree(tree: Mapping[str, Any]) -> Variables:
    """Return the variables at every depth, each under the shortest name that is unique."""
    return _shorten_names(dict(_iter_leaves(tree, "", None)))


def _is_parameter_vector(path: str, array: NDArray[Any]) -> bool:
    """Return whether an array is a vector that is named as a parameter would be."""
    name = _get_last_name(path)
    is_named = keywords.SETTING.fullmatch(name) and not keywords.TIME.fullmatch(name)
    return array.ndim == 1 and bool(is_named)


def _find_run_axis(array: NDArray[Any], run_counts: Iterable[int]) -> int | None:
    """Return the axis along which an array goes with a short list of the parameter's values."""
    for count in run_counts if array.ndim > 1 else ():
        if count in array.shape and count**2 < array.size:
            return array.shape.index(count)
    return None


def _iter_leaves(
    node: Any, path: str, lists: dict[str, list[Any]] | None
) -> Iterator[tuple[str, Variable]]:
    """Yield each plain array with its path. Lists of like recordings go into `lists` instead."""
    if isinstance(node, np.ndarray) and type(node).__name__.startswith("Matlab"):
        return  # an object or a function, which only MATLAB can open
    if isinstance(node, np.ndarray) and node.dtype.names:
        node = {name: node[name] for name in node.dtype.names}
    elif isinstance(node, np.ndarray) and node.dtype.hasobject:
        node = list(node.ravel())
    if isinstance(node, Mapping):
        for key, value in node.items():
            yield from _iter_leaves(value, f"{path}.{key}" if path else key, lists)
    elif isinstance(node, list) and lists is not None and _is_run_list(node):
        lists[path] = node
    elif isinstance(node, list):
        for index, value in enumerate(node, start=1):
            yield from _iter_leaves(value, f"{path}{{{index}}}", lists)
    else:
        variable = node if isinstance(node, Variable) else Variable(np.asarray(node))
        if variable.values.dtype.kind in "fiucbMmUST" and variable.values.size:
            yield path, variable.squeeze()


def _is_run_list(items: list[Any]) -> bool:
    """Tell a list of recordings from a list of a clock and the signals that go with it."""
    shapes = set()
    for item in items:
        long = [
            (k, v.values)
            for k, v in _iter_leaves(item, "", None)
            if v.values.size >= MIN_RUN_LENGTH
        ]
        if not long or (len(long) == 1 and long[0][1].ndim == 1 and _is_time_vector(long[0][1])):
            return False
        shapes.add(tuple((key, each.size // max(each.shape)) for key, each in long))
    return len(items) > 1 and len(shapes) == 1


def _is_time_vector(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "fiu" and is_linear(array.astype(float))


def _build_array_table(source: str, variables: Variables) -> Table:
    """Make columns of the arrays that are as long as the clock or the longest, however they lie."""
    variables = _shorten_names(variables)
    series = {
        name: variable.values
        for name, variable in variables.items()
        if variable.values.ndim and variable.values.dtype.kind in "fiucMm"
    }
    clocks = [
        array
        for name, array in series.items()
        if keywords.TIME.fullmatch(name) and array.size >= MIN_RUN_LENGTH
    ]
    length = max((max(array.shape) for array in clocks or series.values()), default=0)
    if length < 2:
        raise ParcError(f"{source}: found no array of numbers.")
    titles: list[str] = []
    columns: list[Column] = []
    units, notes = [], []
    for name, variable in variables.items():
        array, subject = variable.values, f"{source}: {name or 'the array'}"
        if length not in array.shape:
            continue
        if array.dtype.kind == "b":
            notes.append(f"{subject} holds only true and false, and was left out.")
            continue
        if array.ndim > 2 or array.dtype.kind == "c":
            raise ParcError(
                f"{subject} must be a real vector or matrix, not {array.dtype} of shape "
                f"{array.shape}."
            )
        check_table_size(source, length, len(columns) + array.size // length)
        if array.ndim == 2 and len(array) != length:
            notes.append(
                f"{subject} is transposed, and was read as {len(array)} channels of {length:,} "
                "samples."
            )
        channels = np.atleast_2d(array.T if len(array) == length else array)
        numbered = [f"{name or 'column'} {i + 1}" for i in range(len(channels))]
        titles += numbered if len(channels) > 1 else [name]
        columns += map(convert_to_column, channels)
        units += [variable.unit] * len(channels)
    if unused := [
        k for k, v in series.items() if length not in v.shape and v.size >= MIN_RUN_LENGTH
    ]:
        notes.append(
            f"{source}: left out {format_list(unused, max_items=6)}, not {length:,} samples long."
        )
    titles = make_unique_titles(titles)
    return Table(
        source,
        dict(zip(titles, columns, strict=True)),
        1 + np.arange(length),
        units=dict(zip(titles, units, strict=True)),
        metadata=collect_scalars(variables),
        notes=tuple(notes),
    )


def _shorten_names(variables: Variables) -> Variables:
    """Replace each path by its last name, where no other path ends in that."""
    names = {path: _get_last_name(path) for path in variables}
    counts = Counter(names.values())
    return {names[p] if counts[names[p]] == 1 else p: v for p, v in variables.items()}


def _get_last_name(path: str) -> str:
    return re.split(r"\.(?![\d\s]|$)", path)[-1]  # the point in `PM2.5` separates nothing
