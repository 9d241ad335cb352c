"""HDF5 files, including those of NetCDF-4 and of pandas."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray
lazy import pyfive

from parc_dash.io.column_statistics import MIN_RUN_LENGTH
from parc_dash.io.readers import trees
from parc_dash.io.readers.hdf5_file import (
    MAX_STRING_BYTES,
    Hdf5File,
    Hdf5Node,
    UnsupportedDatasetError,
)
from parc_dash.io.readers.netcdf import RawVariable, decode_group
from parc_dash.io.readers.trees import is_time_variable
from parc_dash.io.readers.variables import Tree, Variable
from parc_dash.io.table import Table

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


def read_hdf5(path: Path, source: str) -> list[Table]:
    """Read an HDF5 file."""
    file = Hdf5File(path, source)
    tree = _read_group(file, file.root)
    if file.skipped and not any(
        variable.values.size >= MIN_RUN_LENGTH and not is_time_variable(name, variable)
        for name, variable in trees.flatten_tree(tree).items()
    ):
        raise file.build_skipped_error()
    return file.add_skipped_note(trees.build_group_tables(tree, source))


def _read_group(file: Hdf5File, group: Hdf5Node) -> Tree:
    attributes = file.read_attributes(group)
    pandas_type = str(attributes.get("pandas_type", ""))
    if pandas_type.endswith("table"):
        file.skipped[group.name] = "pandas' table format, which needs unpickling; use to_parquet"
        return {}
    variables, subgroups = {}, {}
    for name, member in file.list_members(group):
        if isinstance(member, pyfive.Group):
            subgroups[name] = member
            continue
        try:
            if variable := _read_dataset(file, name, member):
                variables[name] = variable
        except UnsupportedDatasetError as error:
            file.skipped[name] = str(error)
    if pandas_type in ("frame", "series"):
        return _decode_pandas(variables)
    members = {name: _read_group(file, subgroup) for name, subgroup in subgroups.items()}
    return decode_group(variables, attributes) | members


def _read_dataset(file: Hdf5File, name: str, dataset: Hdf5Node) -> RawVariable | None:
    """Return a dataset of numbers or text, with the names of its dimension scales."""
    attributes = file.read_attributes(dataset)
    if str(attributes.get("NAME")).startswith(_BARE_DIMENSION):
        return None
    if dataset.dtype.kind == "V" and not dataset.dtype.names:  # references, or opaque bytes
        return None
    if dataset.dtype.names and dataset.dtype.hasobject:
        raise UnsupportedDatasetError("records with fields of variable length")
    values = file.read_values(dataset)
    if values.dtype.kind == "O":
        values = values.astype(f"S{MAX_STRING_BYTES}")
    elif (dataset.dtype.metadata or {}).get("enum") == {"FALSE": 0, "TRUE": 1}:
        values = values.astype(bool)
    dimensions: tuple[str, ...] = ()
    if attributes.get("CLASS") == "DIMENSION_SCALE":
        dimensions = (name, *(f"{name} {axis}" for axis in range(1, values.ndim)))
    elif "DIMENSION_LIST" in attributes:
        scales = dataset.attrs["DIMENSION_LIST"]
        if all(len(references) for references in scales):
            dimensions = tuple(file.get_name(refs[0].address_of_reference) for refs in scales)
    return RawVariable(values, attributes, dimensions)


def _decode_pandas(variables: dict[str, RawVariable]) -> Tree:
    """Return the index and columns that `to_hdf` wrote in its default, fixed format."""
    tree: Tree = {}
    if index := variables.get("axis1") or variables.get("index"):
        name, values = str(index.attributes.get("name")), _cast_times(index, "kind")
        is_named = name != "N."  # None, pickled
        if is_named or values.dtype.kind in "fmM":
            tree[name if is_named else "time"] = Variable(values)
    if series := variables.get("values"):
        tree["value"] = Variable(series.values)
    for key, block in variables.items():
        if items := variables.get(key.removesuffix("_values") + "_items"):
            columns = _cast_times(block, "value_type").T
            for title, column in zip(items.values.tolist(), columns, strict=True):
                tree[title.decode() if isinstance(title, bytes) else str(title)] = Variable(column)
    return tree


def _cast_times(variable: RawVariable, type_key: str) -> NDArray[Any]:
    """Return integers as the dates or durations that the attribute `type_key` says they are."""
    type_name = str(variable.attributes.get(type_key))
    if not type_name.startswith(("datetime64", "timedelta64")):
        return variable.values
    kind, _, unit = type_name.rstrip("]").partition("[")
    return variable.values.view(f"{kind}[{unit.partition(',')[0] or 'ns'}]")
