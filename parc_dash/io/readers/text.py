"""Delimited text, whatever its separator and whatever stands above or among its rows."""
# MERGED DOCSTRING: Converting the rows of a text table, block by block.
# MERGED DOCSTRING: pandas converts a block in which every line is a plain row. Any other block is cut into smaller
# MERGED DOCSTRING: ones, and only the smallest is gone through line by line, so one odd line costs almost nothing.
# MERGED DOCSTRING: Logs of a serial port, whose rows may start with a timestamp or label each number.

import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from parc_dash.exceptions import ParcError
from parc_dash.io import keywords
from parc_dash.io.metadata import parse_metadata
from parc_dash.io.options import format_list
from parc_dash.io.readers import text_layout
from parc_dash.io.readers.text_layout import (
    MAX_METADATA_ROWS,
    Dialect,
    TextLayout,
    detect_layout,
    find_table_offsets,
    is_blank,
    is_comment,
)
from parc_dash.io.table import (
    MAX_COLUMNS,
    MAX_ROWS,
    Caution,
    Column,
    RowIndices,
    Table,
    check_table_size,
    make_unique_titles,
)
from parc_dash.recording import Quantity

_HEAD_LINES, _SAMPLED_LINES = 2000, 200
_MAX_SAMPLE_CHARACTERS = 4000
"""Characters of a line that are enough to see how it is written."""
_CHARACTER_SUBSTITUTIONS = {
    "\r\n": "\n",
    "\r": "\n",
    "\ufeff": "",
    "−": "-",
    "\xa0": " ",
    "\u202f": " ",
}
_BLANK_LINES = re.compile(rb"\n[\n%b]*\n" % text_layout.BLANK_CHARACTERS.encode())


def parse_text(text: bytes, source: str, decimal: str | None = None) -> list[Table]:
    """Return the tables in UTF-8 text: one for each header, and each section of other settings."""
    text = _normalize_text(text)
    if (line_count := text.count(b"\n")) > MAX_ROWS + _HEAD_LINES:
        check_table_size(source, line_count, 1)
    sample = _sample_lines(text)
    if log := _parse_serial_log(text, sample, source):
        parsed = _parse_table(log.text, _sample_lines(log.text), source, decimal, titles=log.titles)
        return [replace(table, notes=(*table.notes, *log.notes)) for table in parsed]
    if len(offsets := find_table_offsets(text)) == 1:
        return _parse_table(text, sample, source, decimal)
    parsed, first_line = [], 1
    for number, (start, stop) in enumerate(pairwise([*offsets, len(text)]), start=1):
        part, name = text[start:stop], f"{source} [table {number}]"
        parsed += _parse_table(part, _sample_lines(part), name, decimal, first_line=first_line)
        first_line += part.count(b"\n")
    return parsed


def _normalize_text(text: bytes) -> bytes:
    """Return `text` with plain line ends, signs and spaces, and without trailing blank rows."""
    for odd, plain in _CHARACTER_SUBSTITUTIONS.items():
        text = text.replace(odd.encode(), plain.encode())
    if b"\0" in text:  # a C string's terminator, written out with its line
        text = re.sub(rb"(?m)^\0++|(?<!\0)\0++$", b"", text)
    end = text.find(b"\n", len(text.rstrip(b"\n" + text_layout.BLANK_CHARACTERS.encode())))
    return text + b"\n" if end < 0 else text[: end + 1]


def _parse_table(
    text: bytes,
    sample: list[str],
    source: str,
    decimal: str | None,
    *,
    first_line: int = 1,
    titles: Sequence[str] = (),
) -> list[Table]:
    """Parse text with one header, or with `titles` in place of a header."""
    line_count = text.count(b"\n")
    starts = [0, *(each.end() for each in islice(re.finditer(b"\n", text), _HEAD_LINES))]
    lines = [text[a : min(b - 1, a + 2**16)].decode(errors="ignore") for a, b in pairwise(starts)]
    head = [(index, line) for index, line in text_layout.iter_records(lines) if not is_blank(line)]
    header = next((line for _, line in reversed(head[:50]) if re.match(r"\W*[^\W\d]", line)), "")
    shortened = [line[:_MAX_SAMPLE_CHARACTERS] for line in sample]
    style = text_layout.detect_dialect(source, text, shortened, decimal, header)
    width = max(len(style.split(line)) for line in sample)
    if width > max(MAX_COLUMNS // 4, 2 * line_count):
        return _parse_transposed(text, source, style)
    layout = detect_layout(source, [line for _, line in head], sample, style)
    if titles:
        layout = replace(layout, names=list(titles), units=[""] * len(titles))
    first = head[len(layout.preamble)][0]
    # The last separator of a row adds an empty column, which is dropped.
    trailing = layout.column_count - 1 in layout.empty_columns and not layout.names[-1]
    check_table_size(source, line_count - first, layout.column_count - trailing)
    parts = list(_parse_blocks(source, text, starts[first], first + first_line, layout))
    columns = [np.concatenate([part.columns.pop(0) for part in parts]) for _ in layout.names]
    table = _build_table(
        source, columns, np.concatenate([part.line_numbers for part in parts]), layout
    )
    return _split_sections(table, [each for part in parts for each in part.text_lines], layout)


def _sample_lines(text: bytes) -> list[str]:
    """Return rows from all over the later half of the non-blank lines, past any preamble."""
    text = _BLANK_LINES.sub(b"\n", text)
    places = np.linspace(len(text) // 2, len(text) - 1, _SAMPLED_LINES).astype(int).tolist()
    ends = sorted({text.find(b"\n", place) for place in places})
    starts = [text.rfind(b"\n", 0, end) + 1 for end in ends]
    lines = [
        text[a : min(b, a + 2**16)].decode(errors="ignore")
        for a, b in zip(starts, ends, strict=True)
    ]
    return [line for line in lines if not is_blank(line) and not is_comment(line)]


def _build_table(source: str, columns: list[Column], lines: Column, layout: TextLayout) -> Table:
    titles, kept = make_unique_titles(layout.names), {}
    notes: list[str] = []
    for index, (title, column) in enumerate(zip(titles, columns, strict=True)):
        if index not in layout.empty_columns:
            kept[title] = column
        elif (column[min(MAX_METADATA_ROWS, len(column) // 4) :] != "").any():
            kept[title] = _parse_sparse_column(column, layout.dialect)
        elif layout.names[index]:
            kept[title] = np.full(len(column), np.nan)
    for title, column in kept.items():
        if column.dtype.kind == "f" and (over_range := np.isinf(column)).any():
            column[over_range] = np.nan
            notes.append(Caution(f"{source}: over-range samples in {title} were taken as missing."))
    if layout.skipped_line_count:
        notes.append(
            f"{source}: skipped {layout.skipped_line_count} line{'s' * (layout.skipped_line_count > 1)} above the table."
        )
    units = dict(zip(titles, layout.units, strict=True))
    return Table(source, kept, lines, units=units, metadata=layout.metadata, notes=tuple(notes))


def _parse_sparse_column(column: Column, style: Dialect) -> Column:
    """Convert a column that is mostly empty, if what it does hold is numbers."""
    filled = np.flatnonzero(column != "")
    numbers = [style.parse_cell(cell.strip()) for cell in column[filled]]
    if None in numbers:
        return column
    converted = np.full(len(column), np.nan)
    converted[filled] = numbers
    return converted


def _split_sections(
    table: Table, remarks: list[tuple[int, str]], layout: TextLayout
) -> list[Table]:
    """Cut the table wherever a remark restates one of its facts with another value."""
    facts, stepped = {0: dict(table.metadata)}, set()
    breaks, skipped, current = set(), [], dict(table.metadata)
    rows = np.searchsorted(table.line_numbers, [line for line, _ in remarks]).tolist()
    for row, (line, text) in zip(rows, remarks, strict=True):
        stated = parse_metadata([text], layout.dialect.separator)
        changed = {key for key, value in stated.items() if current.get(key, value) != value}
        changed = {key for key in changed if not keywords.BOOKKEEPING.fullmatch(key)}
        current = current | stated
        if row < len(table.line_numbers) and (changed or row in facts):
            facts[row] = current
            stepped |= changed
        elif not is_comment(text) and not stated and text not in layout.preamble:
            skipped.append(str(line))
        breaks.add(row)
    if skipped:
        note = Caution(
            f"{table.source}: skipped the text in row {format_list(skipped, max_items=5)}."
        )
        table = replace(table, notes=(*table.notes, note))
    if len(facts) == 1:
        return [replace(table, break_rows=tuple(sorted(breaks)))]
    cuts = np.array(sorted(breaks))
    return [
        replace(
            table,
            source=f"{table.source} [from row {table.line_numbers[start]}]",
            columns={title: column[start:stop] for title, column in table.columns.items()},
            line_numbers=table.line_numbers[start:stop],
            metadata=facts[start],
            swept_keys=tuple(sorted(stepped)),
            break_rows=tuple(cuts[slice(*np.searchsorted(cuts, [start, stop]))] - start),
        )
        for start, stop in pairwise([*facts, len(table.line_numbers)])
    ]


def _parse_transposed(text: bytes, source: str, style: Dialect) -> list[Table]:
    """Read a table that lies on its side, by writing it out the right way up."""
    lines = [line for line in text.decode().split("\n") if not is_blank(line)]
    longest = max(map(len, lines))
    channels = [line for line in lines if 10 * len(line) > longest]
    first = style.split(channels[0])
    check_table_size(source, len(first), len(channels))
    rows = [first, *map(style.split, channels[1:])]
    if len(lengths := {len(row) for row in rows}) > 1:
        raise ParcError(
            f"{source}: each row seems to be a channel, but they hold from {min(lengths):,} to "
            f"{max(lengths):,} cells."
        )
    remarks = [f"# {line}" for line in lines if 10 * len(line) <= longest]
    upright = "\n".join(["\t".join(cells) + "\t" for cells in zip(*rows, strict=True)])
    (table,) = parse_text(upright.encode(), source, style.decimal)
    note = f"{source}: the table is transposed, so each row was read as a channel."
    return [replace(table, metadata=parse_metadata(remarks, style.separator), notes=(note,))]


_BLOCK_BYTES = (2**22, 2**16)
_PANDAS_NA_VALUES = {"NaN"} | {
    spell(word)
    for word in text_layout.MISSING_MARKERS - text_layout.OVER_RANGE_MARKERS
    for spell in (str, str.upper)
}


@dataclass
class _RowBlock:
    """Some rows of a table, and the lines of text that stood among them."""

    line_numbers: RowIndices
    columns: list[Column]
    text_lines: list[tuple[int, str]] = field(default_factory=list)


def _parse_blocks(
    source: str, text: bytes, start: int, line: int, layout: TextLayout, level: int = 0
) -> Iterator[_RowBlock]:
    """Convert `text` from the offset `start`, which is on line number `line`."""
    while start < len(text):
        stop = text.find(b"\n", start + _BLOCK_BYTES[level]) + 1 or len(text)
        for _ in range(text_layout.MAX_CELL_LINES):
            if text.count(b'"', start, stop) % 2 == 0:
                break
            stop = text.find(b"\n", stop) + 1 or len(text)
        part = text[start:stop]
        count = part.count(b"\n")
        if block := _parse_with_pandas(part, line, count, layout):
            yield block
        elif level == 0:
            yield from _parse_blocks(source, part, 0, line, layout, 1)
        else:
            yield _parse_line_by_line(source, part.decode(), line, layout)
        start, line = stop, line + count


def _parse_with_pandas(part: bytes, line: int, count: int, layout: TextLayout) -> _RowBlock | None:
    separator, numeric = layout.dialect.separator, list(layout.numeric_columns)
    if b"\0" in part:  # pandas would end the cell there
        return None
    # A first row of the right width makes pandas refuse any longer one.
    first = (separator or " ").join("0" * layout.column_count).encode() + b"\n"
    try:
        frame = pd.read_csv(
            io.BytesIO(first + part),
            sep=separator or r"\s+",
            decimal=layout.dialect.decimal,
            header=None,
            dtype={i: float if i in numeric else object for i in range(layout.column_count)},
            na_values=dict.fromkeys(numeric, _PANDAS_NA_VALUES),  # type: ignore[arg-type]
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=separator != "\t",
            low_memory=False,
        ).iloc[1:]
    except ValueError:
        return None
    columns = [
        frame[i].to_numpy() if i in numeric else frame[i].fillna("").to_numpy(object)
        for i in range(layout.column_count)
    ]
    holes = np.isnan(np.array([columns[i] for i in numeric]))
    # Such a row may be blank, a remark or, between spaces, short of a cell that could be any.
    doubtful = holes.all(axis=0) if separator else holes.any(axis=0)
    # Where the first column is text, pandas takes a comment or a row of totals for a row.
    remark = (
        rb"(?i)\n([#%/]|total|sum|mean|average)" if 0 in layout.timestamp_columns else rb"\n[#%/]"
    )
    if len(frame) != count or (0 not in numeric and re.search(remark, b"\n" + part)):
        return None
    lines = np.arange(line, line + count, dtype=np.int32)
    if doubtful.any():
        texts = part.split(b"\n")
        if not all(text_layout.is_blank(texts[each].decode()) for each in np.flatnonzero(doubtful)):
            return None
        return _RowBlock(lines[~doubtful], [each[~doubtful] for each in columns])
    return _RowBlock(lines, columns)


def _parse_line_by_line(source: str, text: str, first: int, layout: TextLayout) -> _RowBlock:
    lines, rows, remarks = [], [], []
    repeated = {line.strip() for line in layout.preamble}
    keys = {layout.dialect.split(line)[0] for line in layout.preamble} - {"", layout.names[0]}
    for index, line in text_layout.iter_records(text.split("\n")):
        if text_layout.is_blank(line):
            continue
        cells = layout.dialect.split(re.sub(r"\s+#\W.*", "", line))
        known = line.strip() in repeated or (cells[0] in keys and not cells[0][0].isdigit())
        if known or text_layout.is_comment(line) or _is_text_line(cells, layout):
            remarks.append((first + index, line))
        else:
            lines.append(first + index)
            rows.append(_parse_row(f"{source}, row {first + index}", cells, layout))
    columns = [
        np.array([row[i] for row in rows], float if i in layout.numeric_columns else object)
        for i in range(layout.column_count)
    ]
    return _RowBlock(np.array(lines, np.int32), columns, remarks)


def _is_text_line(cells: list[str], layout: TextLayout) -> bool:
    """Tell a line of text from a damaged row, and from a header that is not the first one."""
    filled = [cell for cell in cells if cell]
    if (
        not filled
        or filled[0].casefold() in text_layout.MISSING_MARKERS
        or not filled[0][0].isalpha()
    ):
        return False
    if 0 in layout.numeric_columns + layout.timestamp_columns and keywords.SUMMARY.fullmatch(
        cells[0]
    ):
        return True
    if layout.dialect.separator and len(filled) == 1 < layout.column_count - len(
        layout.empty_columns
    ):
        return True
    return "=" in "".join(filled) and not text_layout.is_number_like(filled[0])


def _parse_row(place: str, cells: list[str], layout: TextLayout) -> list[float | str]:
    short = (
        len(cells) < layout.column_count - len(layout.empty_columns)
        and not layout.dialect.separator
    )
    if short or (
        len(cells) > layout.column_count
        and any(cells[layout.column_count - bool(layout.empty_columns) :])
    ):
        raise ParcError(
            f"{place}: there are {len(cells)} cells, where other rows have {layout.column_count}."
        )
    row: list[float | str] = [*(cells + [""] * layout.column_count)[: layout.column_count]]
    for index in layout.numeric_columns:
        cell = str(row[index])
        number = layout.dialect.parse_cell(cell)
        # Among numbers such as 0,912, the point in 1.012 is more likely a typo than a separator.
        mixed = index in layout.comma_columns and layout.dialect.decimal == "," and "." in cell
        if number is None or (mixed and text_layout.AMBIGUOUS_NUMBER.fullmatch(cell)):
            raise ParcError(
                f"{place}: “{cell[:40]}” in {layout.names[index] or f'column {index + 1}'} "
                f"is not a number with the decimal mark “{layout.dialect.decimal}”."
            )
        row[index] = number
    return row


_SERIAL_TIMESTAMP = r"(?m)^\d\d?:\d\d:\d\d(?:[.,:]\d+)? -?> ?"
"""The time at which the computer displayed a row, as in `10:00:00.030 -> `."""
_SERIAL_FIELD = re.compile(
    r"[\s,;|>]*+(?P<name>[^\W\d][^:=,;|\t]{0,40}?) *[:=]\s*+"
    r"(?P<value>[-+]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:e[-+]?\d+)?|-?inf|nan|ovf)"
    r"(?: ?(?P<unit>[^\s\d,;|:=.-][^\s,;|:=]{0,9}+)(?! *[:=]))?(?![^\s,;|])",
    re.IGNORECASE,
)
"""A labelled number, as in `angle:1.5` or `T = 20.5 °C`."""
_MIN_LABELLED_FRACTION = 0.8


class _SerialLog(NamedTuple):
    """A log rewritten as a plain table, with every line at its original line number."""

    text: bytes
    titles: list[str]
    """From the labels in the rows. Empty if the rows have none."""
    notes: list[str]


def _parse_serial_log(text: bytes, sample: list[str], source: str) -> _SerialLog | None:
    """Remove the timestamps and labels from `text`, or return None if `sample` has neither."""
    notes: list[str] = []
    if any(re.match(_SERIAL_TIMESTAMP, line) for line in sample):
        text = re.sub(_SERIAL_TIMESTAMP.encode(), b"", text)
        sample = [re.sub(_SERIAL_TIMESTAMP, "", line) for line in sample]
        notes.append(f"{source}: left out the serial monitor's timestamps.")
    counts = Counter(_parse_serial_fields(line)[0] for line in sample if not is_blank(line))
    labels, count = counts.most_common(1)[0] if counts else ((), 0)
    if not labels or count < _MIN_LABELLED_FRACTION * counts.total():
        return _SerialLog(text, [], notes) if notes else None
    lines, skipped, has_started = text.decode().split("\n"), [], False
    for index, line in enumerate(lines):
        row_labels, values = _parse_serial_fields(line)
        if row_labels == labels:
            lines[index], has_started = "\t".join(values), True
        elif not is_blank(line) and not is_comment(line):
            lines[index] = f"# {line}"
            skipped += [str(index + 1)] * has_started
    if skipped:
        notes.append(
            Caution(f"{source}: skipped the text in row {format_list(skipped, max_items=5)}.")
        )
    return _SerialLog("\n".join(lines).encode(), [str(Quantity(*label)) for label in labels], notes)


def _parse_serial_fields(line: str) -> tuple[tuple[tuple[str, str], ...], list[str]]:
    """Return the names with their units, and the values, if the line holds nothing else."""
    labels, values, offset = [], [], 0
    while field := _SERIAL_FIELD.match(line, offset):
        labels.append((field["name"], field["unit"] or ""))
        values.append(field["value"].replace(",", "."))
        offset = field.end()
    return (tuple(labels), values) if is_blank(line[offset:]) else ((), [])
