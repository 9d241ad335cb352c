"""How a text file separates its cells and writes its numbers."""
# MERGED DOCSTRING: Where the table in a text file starts, and what the lines above it say.
# MERGED DOCSTRING: Text files that hold several tables, one below another, each with its own header.

import csv
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from parc_dash.exceptions import ParcError
from parc_dash.io import keywords
from parc_dash.io.metadata import find_time_steps, parse_metadata
from parc_dash.io.options import Answer, Question
from parc_dash.io.units import Measure, get_seconds_per_unit, is_unit, parse_quantity

OVER_RANGE_MARKERS = frozenset(
    sign + word
    for word in ("inf", "infinity", "∞", "over", "overload", "ovld", "ovf", "ol")
    for sign in ("", "+", "-")
)
"""How an instrument marks a sample beyond its range, in lower case."""
MISSING_MARKERS = OVER_RANGE_MARKERS | frozenset(
    "|nan|-nan|+nan|na|n/a|null|none|-|--|---|***|****|*****"  # noqa: SIM905
    "|#n/a|#div/0!|#value!|#ref!|#num!|#name?|#null!|#nv|#wert!".split("|")
)
"""How a cell says that it has no value, in lower case."""
MAX_CELL_LINES = 6
"""Lines that a quoted cell may run over."""

BLANK_CHARACTERS = ' \t,;|"\x1a\x00'
"""The characters of a row that holds nothing."""
_COMMENT = re.compile(
    r'[\s"]*(%|@|//|```|#(?!(N/A|NV|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!|WERT!)))'
)
_NUMBER = {
    mark: re.compile(rf"[-+]?(\d+[{mark}]?\d*|[{mark}]\d+)([eEdD][-+]?\d+)?") for mark in ".,"
}
_GROUPED_NUMBER = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([ ,']\d{3})+(\.\d+)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([ .']\d{3})+(,\d+)?"),
}
"""Numbers with thousands separators."""
AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
"""Its mark could be a decimal mark or a thousands separator."""
_TO_PYTHON_FLOAT = str.maketrans(",dD", ".ee")
_NUMBER_START = re.compile(
    r"(?!.*:|\d+([-/. ])\w+\1\d+$|\d{4}-\d\d($|-)|\d{8}[T_]\d)[-+($€£ ]*[.,]?\d"
)
_PROSE = re.compile(r"[^\d\s.,;'+-][,;]? \D{0,40}\d")
"""A word or a unit, and then another number."""


@dataclass(frozen=True)
class Dialect:
    """A separator and a decimal mark."""

    separator: str | None
    """None stands for any run of white space."""
    decimal: str

    def split(self, line: str) -> list[str]:
        """Return the cells of a line."""
        text = line if self.separator else " ".join(line.split())
        if '"' in text:
            cells = next(csv.reader([text], delimiter=self.separator or " ", skipinitialspace=True))
        else:
            cells = text.split(self.separator or " ")
        return [cell.strip().removeprefix("'").removesuffix("'") for cell in cells]

    def parse_number(self, cell: str) -> float | None:
        """Return the number in a cell, if it holds one."""
        if _NUMBER[self.decimal].fullmatch(cell):
            return float(cell.translate(_TO_PYTHON_FLOAT))
        if _GROUPED_NUMBER[self.decimal].fullmatch(cell):
            return float(re.sub(rf"[^-\d{self.decimal}]", "", cell).replace(",", "."))
        return None

    def parse_cell(self, cell: str) -> float | None:
        """Return the number in a cell, NaN if it is missing, infinity if over range, else None."""
        if (word := cell.casefold()) in MISSING_MARKERS:
            return math.inf if word in OVER_RANGE_MARKERS else math.nan
        return self.parse_number(cell)


def is_blank(line: str) -> bool:
    """Tell whether a line holds nothing but separators."""
    return not line.strip(BLANK_CHARACTERS)


def is_comment(line: str) -> bool:
    """Tell whether a line starts with a comment sign, and not with a spreadsheet's error."""
    return bool(_COMMENT.match(line))


def is_number_like(cell: str) -> bool:
    """Tell whether a cell starts like a number and is no date, clock time or prose."""
    return bool(_NUMBER_START.match(cell)) and not _PROSE.search(cell.lstrip("-+($€£ "))


def iter_records(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield each row with the index of its first line. A quoted cell may hold line breaks."""
    index = 0
    while index < len(lines):
        count, line = 1, lines[index]
        if line.count('"') % 2 and re.search(r'(^|[,;\t| ])"', line):
            later = enumerate(lines[index + 1 : index + MAX_CELL_LINES], start=2)
            count = next((count for count, each in later if each.count('"') % 2), 1)
        yield index, " ".join(lines[index : index + count])
        index += count


def detect_dialect(
    source: str, text: bytes, sample: list[str], decimal: str | None, header: str
) -> Dialect:
    """Choose the separator and decimal mark under which the most cells of `sample` are numbers."""

    def score(dialect: Dialect) -> float:
        cells = [cell for line in sample for cell in dialect.split(line) if cell]
        return sum(dialect.parse_number(cell) is not None for cell in cells) / max(len(cells), 1)

    def usual(separator: str) -> bool:
        return 2 * sum(separator in line.strip(" ") for line in sample) > len(sample)

    # A tab or a semicolon on most lines is the separator, even if few of the cells are numbers.
    for separators in (("\t", ";"), (",", "|", None)):
        candidates = [
            Dialect(separator, mark)
            for separator in separators
            for mark in decimal or ".,"
            if (separator != mark or '"' in "".join(sample)) and (not separator or usual(separator))
        ]
        if candidates and score(best := max(candidates, key=score)):
            return best if decimal else _resolve_decimal(source, text, best, sample, header)
    raise ParcError(f"{source}: found no table of numbers.")


def _resolve_decimal(
    source: str, text: bytes, best: Dialect, sample: list[str], header: str
) -> Dialect:
    """Return `best` with the decimal mark that the numbers prove, or raise a Question."""
    answers = [Answer("decimal", mark) for mark in ".,"]
    if all(re.fullmatch(r"\s*[-+]?\d+(,\d+)?([eE][-+]?\d+)?\s*", line) for line in sample):
        pairs = [line.strip() for line in sample if "," in line]
        if pairs and not header:
            doubt = f"“{pairs[0]}” could be two whole numbers or one with a decimal comma."
            raise Question(f"{source}: {doubt}", answers)
        if pairs:
            best = Dialect(",", ".") if "," in header else Dialect(None, ",")
    rows = [best.split(line) for line in sample]
    if best.separator != "," and not _find_marked_numbers(rows):
        rows += _find_grouped_rows(text, best, len(rows[0]))
    marked = _find_marked_numbers(rows)
    with_comma, with_point = ([cell for cell in marked if mark in cell] for mark in ",.")
    if not all(map(AMBIGUOUS_NUMBER.fullmatch, with_comma)):
        is_decimal = all(Dialect(None, ",").parse_number(cell) is not None for cell in marked)
        return Dialect(best.separator, ",") if is_decimal else best
    if with_comma and with_point:
        return Dialect(best.separator, ".")
    if with_comma or _may_group_with_points(rows, with_point, best.separator):
        name, example = ("comma", with_comma[0]) if with_comma else ("point", with_point[0])
        doubt = f"the {name} in “{example}” could be a decimal mark or a thousands separator."
        raise Question(f"{source}: {doubt}", answers)
    return best


def _find_marked_numbers(rows: list[list[str]]) -> list[str]:
    return [cell for row in rows for cell in row if is_number_like(cell) and {*cell} & {*".,"}]


def _find_grouped_rows(text: bytes, dialect: Dialect, width: int) -> list[list[str]]:
    """Return rows from anywhere in `text` that may hold a thousands separator."""
    rows = []
    for match in islice(re.finditer(rb"[.,]\d{3}(?![\d.:]).*", text), 200):
        start = text.rfind(b"\n", 0, match.start()) + 1
        line = text[start : min(match.end(), start + 2**16)].decode(errors="ignore")
        row = dialect.split(line)
        if len(row) == width and not is_comment(line) and not row[0][:1].isalpha():
            rows.append(row)
    return rows


def _may_group_with_points(rows: list[list[str]], cells: list[str], separator: str | None) -> bool:
    """Return whether the points in `cells`, which are all that `rows` have, may separate thousands.

    It takes a sign of that: semicolons, or integers such as 987 in the same column as 1.012.
    """
    if not cells or separator == "," or not all(map(AMBIGUOUS_NUMBER.fullmatch, cells)):
        return False
    return separator == ";" or any(
        any(map(AMBIGUOUS_NUMBER.fullmatch, column))
        and any(re.fullmatch(r"-?\d{3}", cell) for cell in column)
        for column in zip(*rows, strict=False)
    )


_MAX_HEADER_ROWS = 8
"""How far above the data the names may stand."""
MAX_METADATA_ROWS = 40
"""A column that ends within this many rows holds settings or remarks, and no samples."""


@dataclass(frozen=True)
class TextLayout:
    """The shape of a table, and its header."""

    dialect: Dialect
    column_count: int
    numeric_columns: tuple[int, ...]
    """The columns that hold numbers."""
    timestamp_columns: tuple[int, ...]
    """The other columns whose cells start with a digit, as dates and clock times do."""
    comma_columns: tuple[int, ...]
    """The columns in which a sampled number has a comma."""
    empty_columns: tuple[int, ...]
    """The columns that are empty in every row that was sampled."""
    names: list[str]
    units: list[str]
    preamble: list[str]
    """The lines above the first row of data."""
    skipped_line_count: int
    """How many of those are neither names nor units."""
    metadata: dict[str, Measure]


def detect_layout(source: str, head: list[str], sample: list[str], dialect: Dialect) -> TextLayout:
    """Describe a table from its first lines and from a sample of its later ones."""
    rows = [dialect.split(line) for line in sample]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    usual = zip(*(row for row in rows if len(row) == width), strict=True)
    columns = [[cell for cell in each if cell.casefold() not in MISSING_MARKERS] for each in usual]
    numeric = tuple(
        index
        for index, cells in enumerate(columns)
        if cells and 2 * sum(map(is_number_like, cells)) >= len(cells)
    )
    if not numeric:
        raise ParcError(f"{source}: found no column of numbers.")
    filled = [index for index, cells in enumerate(columns) if cells]
    stamps = [
        index
        for index in filled
        if index not in numeric
        and sum(not cell[0].isdigit() for cell in columns[index]) <= len(columns[index]) // 10
    ]
    first = _find_first_data_row(source, head, dialect, numeric, stamps)
    names, units = _find_names_and_units(head[:first], dialect, filled)
    titles = first - bool(names) - bool(units)
    width = max(width, len(names))
    names, units = ([*each, *[""] * width][:width] for each in (names, units))
    vacant = tuple(index for index in range(width) if index not in filled)
    # Oscilloscopes put their settings in columns of their own, beside the header or the samples.
    spare = [i for i in vacant if not names[i]]
    beside = [
        "\t".join(cell for index, cell in enumerate(dialect.split(line)) if index in spare)
        for line in head[first : first + MAX_METADATA_ROWS]
    ]
    beside += [f"{names[index]}\t{units[index]}" for index in vacant]
    facts = parse_metadata(head[:first], dialect.separator) | parse_metadata(beside, "\t")
    units = [re.sub(r"^[\[(](.*)[\])]$", r"\1", each).strip("- ") for each in units]
    with_commas = tuple(index for index in numeric if "," in "".join(columns[index]))
    return TextLayout(
        dialect, width, numeric, tuple(stamps), with_commas, vacant, names, units, head[:first],
        titles, facts,
    )  # fmt: skip


def _find_first_data_row(
    source: str, head: list[str], dialect: Dialect, numeric: tuple[int, ...], stamps: list[int]
) -> int:
    """Return the first row of data. A damaged row counts, so that it is reported later."""
    rows = [[] if is_comment(line) else dialect.split(line) for line in head]

    def is_data(index: int) -> bool:
        row = rows[index]
        if len(row) <= numeric[0] or any(row[i][:1].isalpha() for i in stamps if i < len(row)):
            return False
        cells = [row[i] for i in numeric if i < len(row)]
        numbers = [cell for cell in cells if dialect.parse_number(cell) is not None]
        if dialect.parse_number(cells[0]) is not None or all(
            c.casefold() in MISSING_MARKERS for c in cells
        ):
            return any(cells)
        has_timestamp = any(row[i][:1].isdigit() for i in stamps if i < len(row))
        if has_timestamp and index > 0 and is_header(index - 1):
            return True
        # A header may have whole numbers for names, as an oscilloscope's channels do.
        fractions = not all(cell.isdigit() for cell in numbers)
        return (
            fractions
            and len(numbers) == len(numeric) - 1
            and (cells[0].casefold() in MISSING_MARKERS or (index > 0 and is_header(index - 1)))
            and not _has_time_title(row)
        )

    def is_header(index: int) -> bool:
        row = rows[index]
        return len(row) > numeric[-1] and all(
            row[i].casefold() not in MISSING_MARKERS and not is_number_like(row[i]) for i in numeric
        )

    for first, row in enumerate(rows):
        near = range(first, min(first + 5, len(rows)))
        if (
            is_data(first)
            and 2 * sum(map(is_data, near)) > len(near)
            and not any(map(is_header, near))
            and (len(row) > numeric[-1] or (first and is_header(first - 1)))
        ):
            counted = len(row) > 1 and row == [str(i) for i in range(len(row))]  # pandas' names
            return first + (counted and not "".join(rows[near[-1]][:1]).isdigit())
    raise ParcError(f"{source}: found no table of numbers in the first {len(head):,} lines.")


def _find_names_and_units(
    above: list[str], dialect: Dialect, filled: list[int]
) -> tuple[list[str], list[str]]:
    """Return the row of names and the row of units under it. Either may be empty."""
    rows = [
        cells
        for line in above[-_MAX_HEADER_ROWS:]
        if (cells := _split_header_line(line, dialect, filled))
    ]
    for index in reversed(range(len(rows))):
        row = rows[index]
        if index and _is_unit_row(row, rows[index - 1], filled):
            return rows[index - 1], row
        named = sum(bool(row[i]) for i in filled if i < len(row))
        if named >= max(1, len(filled) - 1) and (row[filled[0]] or index < 2):
            return row, []
    return [], []


def _split_header_line(line: str, dialect: Dialect, filled: list[int]) -> list[str]:
    """Return the cells of a line that could be part of the header, or none."""
    text = line.strip('"').lstrip("#%/ ") if is_comment(line) else line
    text, width = re.sub(r'^\((".*")\)$', r"\1", text.strip("\r")), filled[-1] + 1
    options = [dialect.split(text)] if dialect.separator else []
    if options and options[0][0].endswith("=") and len(options[0]) == width + 1:
        options = [options[0][1:]]  # the key of a setting that has a value for each column
    if not re.search(r"[=:]\s*[-+.]?\d|^@", text) and (not options or len(options[0]) == 1):
        spaced = [re.split(r"\s{2,}|\t", text.strip()), Dialect(None, ".").split(text)]
        spaced.append(re.split(r"\s+(?![\[(\s])", text.strip()))
        options += [[c.strip('"') for c in cells] for cells in spaced if len(cells) == width]
        if text.count('"') == 2 * width - 2:  # R leaves the row names without a title
            options.append(["", *spaced[1]])
    for cells in options:
        own = [cells[index] for index in filled if index < len(cells)]
        stated = find_time_steps(parse_metadata(["\t".join(own)], "\t"))
        counts = [cell for cell in own if cell.isdigit()]
        values = (
            len(set(counts)) < len(counts)
            or any(re.match(r"\d+:\d", cell) for cell in own)
            or (
                not _has_time_title(own)
                and any(is_number_like(c) and not c.isdigit() and not is_unit(c) for c in own)
            )
        )
        if len(own) == len(filled) and re.search(r"\w", "".join(own)) and not stated and not values:
            return cells
    return []


def _is_unit_row(row: list[str], names: list[str], filled: list[int]) -> bool:
    """Tell a row of units from a row of names that stands under a title or a row of groups."""
    pairs = [(names[index], row[index]) for index in filled]
    if sum(bool(name) for name, _ in pairs) < max(1, len(pairs) - 1):
        return False
    if any(
        _has_time_title([name.lower()]) and get_seconds_per_unit(unit.strip("[]()"))
        for name, unit in pairs
    ):
        return True
    cells = [unit for _, unit in pairs if unit]
    if any(_has_time_title([c]) and not get_seconds_per_unit(c) for c in cells) or any(
        map(keywords.PARAMETER.fullmatch, cells)
    ):
        return False
    return 2 * sum(cell[0] in "[(" or is_unit(cell) for cell in cells) >= len(cells)


def _has_time_title(cells: list[str]) -> bool:
    return any(keywords.TIME.fullmatch(parse_quantity(cell).name) for cell in cells)


_MIN_TABLE_ROWS = re.compile(rb"(?:.*+\n){20}")
"""Fewer consecutive rows of numbers may be part of a preamble."""
_MAX_HEADER_BYTES = 2**14
_TEXT_LINES = re.compile(rb'\n(?:(?![ \t"]*+[-+]?\.?\d).*+\n)++')
"""Consecutive lines that do not start with a number, after the preceding line break."""


def find_table_offsets(text: bytes) -> list[int]:
    """Return the offset at which each table starts, its title and header included."""
    offsets, previous_stop = [0], 0
    names: list[str] = []
    for start, stop in _find_numeric_blocks(text):
        row = text[start : text.index(b"\n", start)].decode()
        dialect = Dialect(next((mark for mark in "\t;," if mark in row), None), ".")
        above = text[max(previous_stop, start - _MAX_HEADER_BYTES) : start].splitlines(True)
        # Rows after a blank line may still belong to the previous table.
        lines = [line.decode(errors="ignore").removesuffix("\n") for line in above]
        numeric = [i for i, line in enumerate(lines) if _is_numeric_row(line, dialect)]
        first = max(numeric, default=-1) + 1
        header = [line for line in lines[first:] if not is_blank(line)]
        filled = [index for index, cell in enumerate(dialect.split(row)) if cell]
        block_names = [name for name in _find_names_and_units(header, dialect, filled)[0] if name]
        if len(set(map(str.casefold, block_names)) - MISSING_MARKERS) > 1:
            if names and block_names != names:
                offsets.append(start - sum(map(len, above[first:])))
            names = block_names
        previous_stop = stop
    return offsets


def _find_numeric_blocks(text: bytes) -> Iterator[tuple[int, int]]:
    """Yield the offsets that bound each long block of rows that start with a number."""
    start = 0 if re.match(rb'[ \t"]*[-+]?\.?\d', text) else text.find(b"\n") + 1
    for match in _TEXT_LINES.finditer(text):
        if _MIN_TABLE_ROWS.match(text, start, match.start() + 1):
            yield start, match.start() + 1
        start = match.end()
    if _MIN_TABLE_ROWS.match(text, start):
        yield start, len(text)


def _is_numeric_row(line: str, dialect: Dialect) -> bool:
    cells = [cell for cell in dialect.split(line) if cell]
    return len(cells) > 1 and 2 * sum(map(is_number_like, cells)) > len(cells)
