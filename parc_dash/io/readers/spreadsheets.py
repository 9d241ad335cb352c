"""Refusing a workbook whose sheets are nearly empty, before calamine allocates every cell."""
# MERGED DOCSTRING: Spreadsheets. Each visible sheet is read as the text that it would be saved as.

import datetime
import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from xml.parsers import expat

lazy import xlrd
lazy from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from parc_dash.exceptions import ParcError
from parc_dash.io.options import format_list
from parc_dash.io.readers import text
from parc_dash.io.table import MAX_CELLS, Table, check_unpacked_size

MAX_SHEET_CELLS = 15_000_000
_MAX_SPARSITY, _MAX_SPARSE_CELLS = 20, 2_000_000
"""Sheets may span this many times the cells that they fill, or this many cells in any case."""
_XLSX_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)')


@dataclass
class _Extent:
    """How far a sheet's filled cells reach from A1, and how many they are."""

    row_count: int = 0
    column_count: int = 0
    filled_count: int = 0

    def add_cells(self, row: int, column: int, count: int) -> None:
        """Include `count` filled cells that end at `row` and `column`, which count from 1."""
        self.row_count, self.column_count = max(self.row_count, row), max(self.column_count, column)
        self.filled_count += count

    @property
    def cell_count(self) -> int:
        return self.row_count * self.column_count


def _check_extents(path: Path, source: str) -> None:
    """Refuse a stray cell far from the table, and a sheet that is past the limit."""
    extents = list(_measure_sheets(path))
    cell_count = sum(extent.cell_count for extent in extents)
    if cell_count > max(_MAX_SPARSE_CELLS, _MAX_SPARSITY * sum(e.filled_count for e in extents)):
        largest = max(extents, key=lambda extent: extent.cell_count)
        raise ParcError(
            f"{source}: a sheet reaches out to {_format_column(largest.column_count)}"
            f"{largest.row_count}, but is nearly empty. Delete the stray cells."
        )
    if cell_count > MAX_CELLS or any(e.cell_count > MAX_SHEET_CELLS for e in extents):
        raise ParcError(
            f"{source} spans more than the limit of {MAX_SHEET_CELLS:,} cells in a sheet or "
            f"{MAX_CELLS:,} in all. Delete any stray cells, or save it as CSV."
        )


def _measure_sheets(path: Path) -> Iterator[_Extent]:
    if not zipfile.is_zipfile(path):
        yield from _measure_xls(path)
        return
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name == "content.xml":
                yield from _measure_ods(archive, name)
            elif re.fullmatch(r"xl/worksheets/[^/]+\.xml", name, re.IGNORECASE):
                yield _measure_xlsx(archive, name)


def _measure_xls(path: Path) -> Iterator[_Extent]:
    with xlrd.open_workbook(
        path, io.StringIO(), ragged_rows=True, on_demand=True, ignore_workbook_corruption=True
    ) as book:
        for index in range(book.nsheets):
            sheet = book.sheet_by_index(index)
            yield _Extent(sheet.nrows, sheet.ncols, sum(map(sheet.row_len, range(sheet.nrows))))
            book.unload_sheet(index)


def _measure_xlsx(archive: zipfile.ZipFile, name: str) -> _Extent:
    extent, tail = _Extent(), b""
    with archive.open(name) as sheet:
        while block := sheet.read(2**22):
            if cells := _XLSX_CELL.findall(tail + block):
                letters = max({column for column, _ in cells}, key=lambda c: (len(c), c))
                column = sum(26**i * (letter - 64) for i, letter in enumerate(letters[::-1]))
                extent.add_cells(max(int(row) for _, row in cells), column, len(cells))
            tail = block[-200:]
    return extent


def _measure_ods(archive: zipfile.ZipFile, name: str) -> list[_Extent]:
    """Count rows and cells with their repetitions, by which ODS writes empty ranges."""
    extents = [_Extent()]
    row = column = row_repeats = 0

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row, column, row_repeats
        if tag == "table:table":
            extents.append(_Extent())
            row = 0
        elif tag == "table:table-row":
            row_repeats = int(attributes.get("table:number-rows-repeated", 1))
            row, column = row + row_repeats, 0
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            repeats = int(attributes.get("table:number-columns-repeated", 1))
            column += repeats
            if any(key.startswith(("office:", "table:formula")) for key in attributes):
                extents[-1].add_cells(row, column, repeats * row_repeats)

    parser = expat.ParserCreate()
    parser.StartElementHandler = start_element
    with archive.open(name) as content:
        parser.ParseFile(content)
    return extents


def _format_column(number: int) -> str:
    """Return a column's letters: A for 1, AA for 27."""
    quotient, remainder = divmod(number - 1, 26)
    return (_format_column(quotient) if quotient else "") + chr(ord("A") + remainder)


_EXCEL_EPOCH = datetime.datetime(1899, 12, 31)


def read_workbook(path: Path, source: str, decimal: str | None) -> list[Table]:
    """Return a table for each visible sheet that holds numbers."""
    check_unpacked_size(path, source)
    _check_extents(path, source)
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    texts, skipped = {}, []
    for sheet in book.sheets_metadata:
        if sheet.visible != SheetVisibleEnum.Visible:
            skipped.append(f"{sheet.name} (hidden)")
        elif sheet.typ == SheetTypeEnum.WorkSheet:
            cells = book.get_sheet_by_name(sheet.name, load_merged_cells=False)
            if (cells.total_height + 1) * (cells.total_width + 1) > MAX_SHEET_CELLS:
                raise ParcError(
                    f"{source}: the sheet {sheet.name} spans more than the limit of "
                    f"{MAX_SHEET_CELLS:,} cells. Delete any stray cells, or save it as CSV."
                )
            rows = cells.to_python(skip_empty_area=False, preserve_errors=True)
            texts[sheet.name] = "\n".join("\t".join(map(_format_cell, row)) + "\t" for row in rows)
    # A sheet of remarks or settings has few rows that start with a number or a date.
    counts = {name: len(re.findall(r"^[^\w\n]*+\d", each, re.M)) for name, each in texts.items()}
    if max(counts.values(), default=0) < 6:
        counts = {name: len(re.findall(r"\t-?\d.*", each)) for name, each in texts.items()}
    names = [name for name, count in counts.items() if count >= min(6, max(counts.values()))]
    if not names:
        raise ParcError(f"{source}: found no visible sheet.")
    found = []
    for name in names:
        part = name if len(names) > 1 else ""
        own = text.parse_text(
            texts[name].encode(), f"{source} [{part}]" if part else source, decimal
        )
        found += [replace(each, label=part) for each in own]
    if skipped := [*(name for name in texts if name not in names and texts[name]), *skipped]:
        note = f"{source}: left out the sheets {format_list(skipped)}."
        found[0] = replace(found[0], notes=(*found[0].notes, note))
    return found


def _format_cell(cell: object) -> str:
    """Write a cell on one line. A whole number gets no point, so it suits either decimal mark."""
    if type(cell) is float:
        return repr(cell).removesuffix(".0")
    if isinstance(cell, datetime.datetime) and cell.year <= 1900:
        cell = (
            cell - _EXCEL_EPOCH
        )  # a duration of over a day, in a cell that is formatted as a time
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(abs(cell.total_seconds()), 60)
        return f"{'-' * (cell.days < 0)}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    if type(cell).__name__ == "CellError":
        return "#N/A"
    return " ".join(str(cell).replace('"', "″").split())
