"""`Table`, which every reader returns, and the size limits that readers enforce."""

import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parc_dash.exceptions import ParcError
from parc_dash.io import keywords
from parc_dash.io.options import Answer, Question
from parc_dash.io.units import Measure, parse_quantity
from parc_dash.recording import Quantity

MAX_BYTES = 250 * 2**20
MAX_UNPACKED_BYTES = 4 * MAX_BYTES
"""The limit on a file's decompressed size. No table within the other limits exceeds it."""
MAX_ROWS = 10_000_000
MAX_CELLS = 60_000_000
MAX_COLUMNS = 200
MAX_RECORDINGS = 20_000
_MAX_ARRAYS_AND_GROUPS = 200_000

type Column = NDArray[Any]
"""Floats with NaN for an empty cell, `datetime64`, `timedelta64`, or strings as objects."""
type RowIndices = NDArray[np.integer[Any]]
type _OptionalRow = int | np.integer[Any] | None


class Caution(str):
    """A note that samples were changed or omitted, or appear to be invalid."""


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length from a file, sheet or section, before roles are assigned."""

    source: str
    """The table's name in messages."""
    columns: Mapping[str, Column]
    line_numbers: RowIndices
    """The 1-based line of the file for each row."""
    label: str = ""
    """The file and sheet names, which may contain the parameter value."""
    units: Mapping[str, str] = field(default_factory=dict)
    """Units by column title, for titles that do not include one."""
    metadata: Mapping[str, Measure] = field(default_factory=dict)
    """Scalars that the file stores outside its columns."""
    swept_keys: tuple[str, ...] = ()
    """The keys of `metadata` whose values differ between the sections of the file."""
    break_rows: tuple[int, ...] = ()
    """Indices of the rows that follow a line of text or a repeated header."""
    notes: tuple[str, ...] = ()

    @property
    def numeric_titles(self) -> list[str]:
        """The titles of the float columns."""
        return [title for title, column in self.columns.items() if column.dtype.kind == "f"]

    def with_notes(self, *notes: str) -> Table:
        """Return a copy with `notes` appended."""
        return replace(self, notes=(*self.notes, *notes))

    def get_quantity(self, title: str) -> Quantity:
        """Return the name and unit of a column."""
        unit = self.units.get(title)
        return Quantity(title, unit) if unit else parse_quantity(title)

    def find_column(self, name: str) -> str | None:
        """Return the only title that matches `name`: exactly, ignoring case, or ignoring units."""
        for normalize in (str, str.casefold, lambda title: parse_quantity(title).name.casefold()):
            matches = [title for title in self.columns if normalize(title) == normalize(name)]
            if len(matches) == 1:
                return matches[0]
        return None

    def format_location(self, row: _OptionalRow = None) -> str:
        """Return `source`, with the line number of the row at index `row` if given."""
        return self.source if row is None else f"{self.source}, row {self.line_numbers[row]}"

    def build_error(self, message: str, row: _OptionalRow = None) -> ParcError:
        """Return an error whose message starts with the location."""
        return ParcError(f"{self.format_location(row)}: {message}")

    def build_question(
        self, message: str, answers: Iterable[Answer], row: _OptionalRow = None
    ) -> Question:
        """Return a question whose message starts with the location."""
        return Question(f"{self.format_location(row)}: {message}", list(answers))


def make_unique_titles(names: Iterable[str]) -> list[str]:
    """Return titles in which empty and duplicate names include their 1-based column number."""
    titles: list[str] = []
    for number, name in enumerate(names, start=1):
        title = " ".join(name.split())[:80] or f"column {number}"
        titles.append(f"{title} #{number}" if title in titles else title)
    return titles


def is_time_title(title: str) -> bool:
    """Return whether a title, without its unit, is a name for time."""
    return bool(keywords.TIME.fullmatch(parse_quantity(title).name))


def check_table_size(source: str, row_count: int, column_count: int) -> None:
    """Raise ParcError if a table exceeds `MAX_COLUMNS`, `MAX_ROWS` or `MAX_CELLS`."""
    for count, limit, noun in (
        (column_count, MAX_COLUMNS, "columns"),
        (row_count, MAX_ROWS, "rows"),
        (row_count * column_count, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise ParcError(f"{source} has {count:,} {noun}, more than the limit of {limit:,}.")


def check_byte_count(source: str, byte_count: int, max_bytes: int) -> None:
    """Raise ParcError if the decompressed size `byte_count` exceeds `max_bytes`."""
    if byte_count > max_bytes:
        raise ParcError(f"{source} unpacks to more than the limit of {max_bytes // 2**20} MB.")


def check_unpacked_size(path: Path, source: str, max_bytes: int = MAX_UNPACKED_BYTES) -> None:
    """Check the total size in a zip file's directory. `zipfile` never reads beyond these sizes."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_byte_count(source, sum(info.file_size for info in archive.infolist()), max_bytes)


class ReadBudget:
    """Running totals of the sizes that one file declares, checked before each array is read."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._cell_count = self._byte_count = self._reservation_count = 0

    def reserve(self, cell_count: int, byte_count: int) -> None:
        """Add an array or a group to the totals, and raise ParcError if they exceed a limit."""
        self._cell_count += cell_count
        self._byte_count += byte_count
        self._reservation_count += 1
        if self._cell_count > MAX_CELLS:
            raise ParcError(f"{self._source} holds more than the limit of {MAX_CELLS:,} numbers.")
        check_byte_count(self._source, self._byte_count, MAX_UNPACKED_BYTES)
        if self._reservation_count > _MAX_ARRAYS_AND_GROUPS:
            raise ParcError(f"{self._source} holds too many separate arrays and groups.")
