"""NumPy's .npy and .npz files. Python objects in them are left unopened."""

import math
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from numpy.lib import format as npy
from numpy.typing import NDArray

from parc_dash.exceptions import ParcError
from parc_dash.io.options import format_list
from parc_dash.io.readers import trees
from parc_dash.io.table import ReadBudget, Table, check_unpacked_size


def read_npy(path: Path, source: str) -> list[Table]:
    """Read one array."""
    with path.open("rb") as file:
        array = _read_array(file, ReadBudget(source))
    if array is None:
        raise ParcError(f"{source} holds Python objects, which are never opened.")
    return trees.build_array_tables({"": array}, source)


def read_npz(path: Path, source: str) -> list[Table]:
    """Read an archive of arrays."""
    check_unpacked_size(path, source)
    budget, members = ReadBudget(source), {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                members[name.removesuffix(".npy")] = _read_array(member, budget)
    tables = trees.build_array_tables(members, source)
    if objects := [name for name, array in members.items() if array is None]:
        note = f"{source}: left out {format_list(objects)}, since Python objects are never opened."
        tables[0] = replace(tables[0], notes=(*tables[0].notes, note))
    return tables


def _read_array(file: IO[bytes], budget: ReadBudget) -> NDArray[Any] | None:
    """Return the array in a .npy stream, or None if it holds Python objects."""
    try:
        is_version_1 = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    except ValueError:  # NumPy's own message may advise allowing pickles
        raise ValueError("the header of an array is damaged.") from None
    if dtype.hasobject:
        return None
    budget.reserve(math.prod(shape), math.prod(shape) * dtype.itemsize)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)
