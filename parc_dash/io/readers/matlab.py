"""MATLAB's binary workspaces and Octave's text ones."""
# MERGED DOCSTRING: MATLAB's v7.3 workspaces, which are HDF5 files with the axes of each array reversed.

import io
import re
import warnings
import zlib
from pathlib import Path
from typing import Any, Literal

import numpy as np
lazy import pyfive
lazy import scipy

from parc_dash.exceptions import ParcError
from parc_dash.io.readers import trees
from parc_dash.io.readers.hdf5_file import Hdf5File, Hdf5Node, UnsupportedDatasetError
from parc_dash.io.table import MAX_BYTES, Table, build_size_error, check_table_size

_HEADER_BYTES, _COMPRESSED = 128, 15
_OCTAVE_VARIABLE = re.compile(rb"^# name: ([^\r\n]+)\r?\n# type: ([^\r\n]+)\r?\n((?:#.*\n)*)", re.M)


def read_matlab(path: Path, source: str) -> list[Table]:
    """Read a .mat file of version 4 to 7.3."""
    with warnings.catch_warnings(action="ignore"):
        version = scipy.io.matlab.matfile_version(str(path))[0]
        if version == 2:
            return _read_hdf5_workspace(path, source)
        if version == 1:
            _check_decompressed_size(path, source)
        contents = scipy.io.loadmat(str(path), simplify_cells=True)
    return trees.build_array_tables(
        {k: v for k, v in contents.items() if not k.startswith("__")}, source
    )


def _check_decompressed_size(path: Path, source: str) -> None:
    """Count what the compressed variables unpack to, without keeping any of it."""
    total = 0
    with path.open("rb") as file:
        order: Literal["little", "big"] = (
            "little" if file.read(_HEADER_BYTES)[-2:] == b"IM" else "big"
        )
        while tag := file.read(8):
            kind, left = int.from_bytes(tag[:4], order), int.from_bytes(tag[4:], order)
            end, stream = file.tell() + left, zlib.decompressobj()
            while kind == _COMPRESSED and (part := file.read(min(2**14, end - file.tell()))):
                total += len(stream.decompress(part))
                if total > MAX_BYTES:
                    raise build_size_error(source, MAX_BYTES)
            file.seek(end)


def is_octave(text: bytes) -> bool:
    """Tell whether text was written by Octave's `save`."""
    return bool(_OCTAVE_VARIABLE.search(text[:1000]))


def parse_octave(text: bytes, source: str) -> list[Table]:
    """Read the real scalars, ranges and matrices of an Octave workspace, fields included."""
    found: dict[str, Any] = {}
    variables = list(_OCTAVE_VARIABLE.finditer(text))
    for variable, following in zip(variables, [*variables[1:], None], strict=True):
        name, kind = variable[1].decode(), variable[2].decode().removeprefix("global ")
        body = text[variable.end() : following.start() if following else None]
        if "complex" in kind:
            raise ParcError(f"{source}: {name} is complex. Save its real and imaginary parts.")
        if kind == "cell" or not re.search(r"^(?!sparse|bool|null).*(scalar|matrix|range)$", kind):
            continue
        if name in found or name == "<cell-element>":
            raise ParcError(
                f"{source} holds cells, or several variables called {name}. Save it again with "
                "the option -v7."
            )
        if kind.endswith("range"):
            base, limit, step = map(float, body.split()[:3])
            count = int((limit - base) / step + 1e-9) + 1
            check_table_size(source, count, 1)
            found[name] = base + step * np.arange(count)
        elif b"ndims" in variable[3]:
            shape, _, cells = body.partition(b"\n")
            found[name] = _parse_numbers(cells).reshape([*map(int, shape.split())], order="F")
        elif body.strip():
            found[name] = _parse_numbers(body)
    return trees.build_array_tables(found, source)


def _parse_numbers(text: bytes) -> Any:
    return np.loadtxt(io.BytesIO(text.replace(b"NA", b"NaN")))


_REFERENCED_VALUES = "#refs#"
"""The group that holds the elements of all cell arrays and struct arrays."""


def _read_hdf5_workspace(path: Path, source: str) -> list[Table]:
    """Read the numeric arrays, structs and cells of a workspace."""
    file = Hdf5File(path, source)
    members = dict(file.list_members(file.root))
    if _REFERENCED_VALUES in members:
        file.index_members(members[_REFERENCED_VALUES])
    tree = {
        name: _read_value(file, name, members[name])
        for name in sorted(members)
        if not name.startswith("#")
    }
    if file.skipped and all(v.values.size == 1 for v in trees.flatten_tree(tree).values()):
        raise file.build_skipped_error()
    return file.add_skipped_note(trees.build_array_tables(tree, source))


def _read_value(file: Hdf5File, name: str, node: Hdf5Node | None) -> Any:
    """Return an array, a dictionary for a struct, a list for cells, or None for anything else."""
    if node is None:
        return None
    attributes = file.read_attributes(node)
    matlab_class = attributes.get("MATLAB_class")
    if "MATLAB_object_decode" in attributes or "MATLAB_sparse" in attributes:
        if matlab_class not in ("string", "function_handle"):
            kind = "sparse" if "MATLAB_sparse" in attributes else matlab_class
            file.skipped[name] = f"of MATLAB's class {kind}; save its numbers as plain arrays"
        return None
    if isinstance(node, pyfive.Group):
        return _read_struct(file, node)
    if attributes.get("MATLAB_empty") or matlab_class == "char":
        return None
    try:
        if matlab_class == "cell":
            cells = _read_cells(file, name, node)
            return cells[0] if len(cells) == 1 else cells  # as SciPy does for earlier versions
        values = file.read_values(node).T
    except UnsupportedDatasetError as error:
        file.skipped[name] = str(error)
        return None
    if values.dtype.names == ("real", "imag"):
        return values["real"] + 1j * values["imag"]
    return values.astype(bool) if matlab_class == "logical" else values


def _read_struct(file: Hdf5File, group: Hdf5Node) -> dict[str, Any] | list[dict[str, Any]]:
    """Return a struct's fields, or the elements of a struct array."""
    ordered = [np.asarray(name).tobytes().decode() for name in group.attrs.get("MATLAB_fields", ())]
    members = {name: file.open_member(group, name) for name in ordered or sorted(group)}
    fields = {name: member for name, member in members.items() if member is not None}
    # In a struct array, each field is a dataset of references that has no class of its own.
    if not fields or any("MATLAB_class" in member.attrs for member in fields.values()):
        return {name: _read_value(file, name, member) for name, member in fields.items()}
    columns = [_read_cells(file, name, member) for name, member in fields.items()]
    return [dict(zip(fields, element, strict=True)) for element in zip(*columns, strict=True)]


def _read_cells(file: Hdf5File, name: str, dataset: Hdf5Node) -> list[Any]:
    addresses = file.read_addresses(dataset).T.flat
    return [_read_value(file, name, file.dereference(int(address))) for address in addresses]
