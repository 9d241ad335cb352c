"""Numeric metadata in file headers, and the time step that it may state."""

import math
import re
from collections.abc import Iterable, Mapping

from parc_dash.io import keywords
from parc_dash.io.options import Answer, format_list
from parc_dash.io.table import Table
from parc_dash.io.units import Measure, is_unit_or_prefix, parse_quantity, to_base_unit

_ENTRY_PATTERNS = {
    is_comma_separated: re.compile(
        r"(?P<key>[^\W\d][\w ()\[\]/.-]{0,40}?)[\"']?\s*[=:,;|\s][\s,;\"']{0,8}"
        rf"(?P<value>[-+]?(\d+({mark}\d+)?|\.\d+)(e[-+]?\d+)?)(?![-/:.]?\d)"
        r"(?=[\"']?[\s,;|]?[\"']?(?P<unit>[^\s\d,;|()\"'=:]+(?![^,;|\t]*=))?)",
        re.IGNORECASE,
    )
    for is_comma_separated, mark in ((True, r"\."), (False, r"[.,]"))
}
"""Match `key = value unit`. A comma is a decimal mark unless it separates fields."""


def parse_metadata(lines: Iterable[str], separator: str | None) -> dict[str, Measure]:
    """Return each number that follows a name, as in `Sample rate: 2 kHz` or `Rf=1.1K`.

    `separator` is the file's field delimiter, which determines whether a comma is a decimal mark.
    """
    metadata = {}
    for line in lines:
        line = re.sub(r"^([\d.]+ ?\w+)/sample", r"dt = \1", line)
        is_comma_separated = separator == "," and not re.search(r"[=:]\s*\d+,\d", line)
        for match in _ENTRY_PATTERNS[is_comma_separated].finditer(line[:500]):
            name, unit = parse_quantity(match["key"].strip())
            value, suffix = float(match["value"].replace(",", ".")), match["unit"] or ""
            if is_unit_or_prefix(suffix):
                unit = unit or suffix
            if math.isfinite(value):
                metadata[name] = Measure(value, unit)
    return metadata


def find_time_steps(metadata: Mapping[str, Measure]) -> dict[str, Measure]:
    """Return the time step of each entry that states a step or a sampling rate, by key."""
    steps = {}
    for key, (value, unit) in metadata.items():
        name = re.sub(r"[ _](s|hz)$", "", key.rpartition(".")[2], flags=re.IGNORECASE)
        scale, base_unit = to_base_unit(re.sub(r"(?<=^[munµμ])S$", "s", unit))
        if value > 0 and keywords.STEP.fullmatch(name) and (not unit or base_unit == "s"):
            steps[key] = Measure(value * scale, base_unit)
        elif value > 0 and keywords.RATE.fullmatch(name):
            steps[key] = Measure(1 / (value * scale), "s" if unit else "")
    return steps


def get_stated_step(table: Table) -> Measure | None:
    """Return the time step in a table's metadata, if any. Raise Question if entries conflict."""
    steps = find_time_steps(table.metadata)
    first = next(iter(steps.values()), None)
    if first and not all(math.isclose(s.value, first.value, rel_tol=1e-3) for s in steps.values()):
        candidates = format_list([f"{step.value:g} by {key}" for key, step in steps.items()], "or")
        raise table.build_question(f"the time step is {candidates}.", [Answer("dt")])
    return first
