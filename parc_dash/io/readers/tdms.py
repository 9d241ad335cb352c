"""National Instruments' TDMS files, as LabVIEW and DAQmx write them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
lazy import nptdms

from parc_dash.io.readers import trees
from parc_dash.io.readers.trees import is_time_variable
from parc_dash.io.readers.variables import Tree, Variable, get_unit, parse_attributes
from parc_dash.io.table import Caution, ReadBudget, Table


def read_tdms(path: Path, source: str) -> list[Table]:
    """Read the scaled channels of each group, timed by their waveform properties."""
    budget = ReadBudget(source)
    with path.open("rb") as stream:  # given a path, npTDMS would also read the index file beside it
        for group in nptdms.TdmsFile.read_metadata(stream).groups():
            for channel in group.channels():
                budget.reserve(len(channel), 8 * len(channel))
        stream.seek(0)
        file = nptdms.TdmsFile.read(stream)
    tree: Tree = parse_attributes(file.properties)
    tree |= {group.name: _read_group(group) for group in file.groups()}
    tables = trees.build_group_tables(tree, source)
    if file.file_status.incomplete_final_segment:
        note = Caution(f"{source} ends in an incomplete segment.")
        tables[0] = replace(tables[0], notes=(*tables[0].notes, note))
    return tables


def _read_group(group: Any) -> Tree:
    """Return the channels of a group, with one dimension for each time base."""
    channels = [channel for channel in group.channels() if len(channel)]
    waveform_by_length = {len(c): c for c in reversed(channels) if _is_waveform(c)}
    tree: Tree = parse_attributes(group.properties)
    time_bases, timed_dimensions = {}, set()
    for channel in channels:
        # A channel without waveform properties shares those of one that is as long.
        waveform = channel if _is_waveform(channel) else waveform_by_length.get(len(channel))
        step = waveform.properties["wf_increment"] if waveform is not None else None
        dimension, values = f"{len(channel)} samples at {step}", channel[:]
        if values.dtype.hasobject:
            values = values.astype(np.dtypes.StringDType())
        variable = Variable(values, get_unit(channel.properties), (dimension,))
        tree |= {channel.name: variable, **parse_attributes(channel.properties, f"{channel.name}.")}
        if is_time_variable(channel.name, variable) and channel.name != "T":
            timed_dimensions.add(dimension)
        elif waveform is not None:
            time_bases[dimension] = waveform
    for number, dimension in enumerate(key for key in time_bases if key not in timed_dimensions):
        name = f"time #{number + 1}" if number or "time" in tree else "time"
        tree[name] = _build_time_variable(time_bases[dimension], dimension)
    return tree


def _is_waveform(channel: Any) -> bool:
    return bool(channel.properties.get("wf_increment", 0) > 0)


def _build_time_variable(waveform: Any, dimension: str) -> Variable:
    properties = waveform.properties
    times = properties["wf_increment"] * np.arange(len(waveform), dtype=float)
    times += properties.get("wf_start_offset", 0)
    return Variable(times, properties.get("wf_xunit_string") or "s", (dimension,), is_time=True)
