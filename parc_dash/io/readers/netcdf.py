"""NetCDF: the classic format, and the conventions that it shares with NetCDF-4, which is HDF5."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import scipy

from parc_dash.exceptions import ParcError
from parc_dash.io.readers import trees
from parc_dash.io.readers.variables import (
    Tree,
    decode_variable,
    normalize_attributes,
    parse_attributes,
)
from parc_dash.io.table import ReadBudget, Table

_AUXILIARY_KEYS = ("bounds", "climatology", "ancillary_variables")
"""Attributes that name the variables which hold another's cell bounds, errors or quality flags."""
_DEFAULT_FILL_VALUES = {np.int16: -32_767, np.int32: -2_147_483_647}
"""Of unwritten integers. The one for floats is large enough to be recognised in any format."""


class RawVariable(NamedTuple):
    """A variable as it is stored."""

    values: NDArray[Any]
    attributes: dict[str, Any]
    dimensions: tuple[str, ...]


def read_classic_netcdf(path: Path, source: str) -> list[Table]:
    """Read a NetCDF file of the classic or the 64-bit offset format."""
    with path.open("rb") as file:
        if file.read(4) == b"CDF\x05":
            raise ParcError(
                f"{source} is in NetCDF's CDF-5 format, which is not supported. Convert it with "
                "`nccopy -k nc4`."
            )
        file.seek(0)
        dataset: Any = scipy.io.netcdf_file(file, mmap=False)
    budget, variables = ReadBudget(source), {}
    for name, variable in dataset.variables.items():
        budget.reserve(variable.data.size, variable.data.nbytes)
        # SciPy lists the attributes only in `_attributes`, and decodes names as Latin-1.
        variables[name.encode("latin-1").decode(errors="replace")] = RawVariable(
            variable.data, normalize_attributes(variable._attributes), variable.dimensions
        )
    tree = decode_group(variables, normalize_attributes(dataset._attributes))
    return trees.build_group_tables(tree, source)


def decode_group(variables: Mapping[str, RawVariable], attributes: Mapping[str, Any]) -> Tree:
    """Return a group's decoded variables, and the numbers among its attributes and theirs."""
    auxiliary = {
        name
        for variable in variables.values()
        for key in _AUXILIARY_KEYS
        for name in str(variable.attributes.get(key, "")).split()
    }
    tree: Tree = parse_attributes(attributes)
    for name, (values, own_attributes, dimensions) in variables.items():
        is_flag = not own_attributes.keys().isdisjoint({"flag_values", "flag_masks"})
        if name in auxiliary or is_flag or not values.size:
            continue
        if dimensions and values.dtype == "S1":  # the last axis runs along each string
            values = np.ascontiguousarray(values).view(f"S{values.shape[-1]}")[..., 0]
            dimensions = dimensions[:-1]
        default_fill = _DEFAULT_FILL_VALUES.get(values.dtype.type)
        if dimensions and default_fill and (values == default_fill).any():
            own_attributes = {"_FillValue": default_fill} | own_attributes
        if values.dtype.names:
            fields = values.dtype.names
            tree[name] = {key: decode_variable(values[key], {}) for key in fields}
        else:
            tree[name] = decode_variable(values, own_attributes, dimensions)
        tree |= parse_attributes(own_attributes, prefix=f"{name}.")
    return tree
