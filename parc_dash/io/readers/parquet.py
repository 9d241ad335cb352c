"""Parquet files."""

from dataclasses import replace
from pathlib import Path
from typing import Any

lazy import pyarrow
lazy import pyarrow.compute
lazy import pyarrow.parquet

from parc_dash.exceptions import ParcError
from parc_dash.io.readers import dataframes
from parc_dash.io.readers.variables import (
    collect_scalars,
    get_unit,
    normalize_attributes,
    parse_attributes,
)
from parc_dash.io.table import ReadBudget, Table, check_table_size


def read_parquet(path: Path, source: str) -> list[Table]:
    """Read a Parquet file, with the index that pandas stored and any units in its metadata."""
    with path.open("rb") as file:
        metadata = pyarrow.parquet.read_metadata(file)
        _check_limits(metadata, source)
        # As dictionaries, repeated strings take no more memory than they do in the file.
        leaves = map(metadata.schema.column, range(metadata.num_columns))
        texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
        stored = pyarrow.parquet.ParquetFile(file, read_dictionary=texts).read(use_threads=False)
    stored = _expand_lists(stored.flatten(), source)
    for index, field in enumerate(stored.schema):
        if pyarrow.types.is_decimal(field.type):
            stored = stored.set_column(index, field.name, stored.column(index).cast("float64"))
    frame = stored.to_pandas(date_as_object=False, use_threads=False)
    attributes = _decode_metadata(stored.schema.metadata) | frame.attrs
    return [
        replace(
            dataframes.read_dataframe(frame, source),
            units={f.name: get_unit(_decode_metadata(f.metadata)) for f in stored.schema},
            metadata=collect_scalars(parse_attributes(attributes)),
        )
    ]


def _check_limits(metadata: Any, source: str) -> None:
    check_table_size(source, metadata.num_rows, metadata.num_columns)
    budget = ReadBudget(source)
    for row_group in map(metadata.row_group, range(metadata.num_row_groups)):
        chunks = map(row_group.column, range(row_group.num_columns))
        budget.reserve(sum(chunk.num_values for chunk in chunks), row_group.total_byte_size)


def _expand_lists(table: Any, source: str) -> Any:
    """Give each element of the list columns a row, where a row holds a whole run."""
    names = [field.name for field in table.schema if pyarrow.types.is_nested(field.type)]
    if not names:
        return table
    parents = pyarrow.compute.list_parent_indices(table[names[0]])
    check_table_size(source, len(parents), table.num_columns)
    expanded = table.drop_columns(names).take(parents)
    for name in names:
        if not pyarrow.compute.list_parent_indices(table[name]).equals(parents):
            raise ParcError(f"{source}: the lists in {names[0]} and {name} differ in length.")
        values = pyarrow.compute.list_flatten(table[name])
        if pyarrow.types.is_nested(values.type):
            raise ParcError(f"{source}: {name} holds nested lists. Give each variable a column.")
        expanded = expanded.append_column(name, values)
    return expanded


def _decode_metadata(metadata: dict[bytes, bytes] | None) -> dict[str, Any]:
    return normalize_attributes(
        {key.decode(errors="replace"): value for key, value in (metadata or {}).items()}
    )
