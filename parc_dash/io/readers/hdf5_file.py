"""Access to an HDF5 file through pyfive, within the size limits and without leaving the file."""

import io
import math
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pyfive

from parc_dash.exceptions import ParcError
from parc_dash.io.options import format_list
from parc_dash.io.readers.variables import normalize_attributes
from parc_dash.io.table import Caution, ReadBudget, Table
lazy from parc_dash.io.readers.hdf5_links import EXTERNAL_LINK, PatchedFile

type Hdf5Node = Any
"""A group or a dataset of pyfive."""

MAX_STRING_BYTES = 200
"""Variable-length strings are cut to this, since many elements may share one long string."""
_CONTIGUOUS, _CHUNKED, _VIRTUAL = 1, 2, 3
_DEFLATE, _SHUFFLE, _CHECKSUM = 1, 2, 3
_FILTER_NAMES = {
    4: "SZIP", 6: "scale-offset", 307: "bzip2", 32000: "LZF", 32001: "Blosc", 32004: "LZ4",
    32015: "Zstandard",
}  # fmt: skip
_REPACK_ADVICE = "`h5repack --low=0 --high=1 -f GZIP=1` converts it"
_UNSUPPORTED_LAYOUT = f"a type or an HDF5 1.10 chunk layout that is not supported; {_REPACK_ADVICE}"


class UnsupportedDatasetError(Exception):
    """A dataset cannot be read, though the rest of its file can. The message says why."""


class Hdf5File:
    """An open file, and the members of it that had to be skipped."""

    def __init__(self, path: Path, source: str) -> None:
        self.source = source
        self.skipped: dict[str, str] = {}
        """The reason for each member that could not be read."""
        self._budget = ReadBudget(source)
        self._locations: dict[int, tuple[Hdf5Node, str]] = {}
        # Given a file on disk, pyfive reads the wrong bytes after a user block, such as MATLAB's.
        self._contents = path.read_bytes()
        self.root = PatchedFile(io.BytesIO(self._contents))

    def list_members(self, group: Hdf5Node) -> Iterator[tuple[str, Hdf5Node]]:
        """Yield the members of a group that have not been seen under another name."""
        for name in self.index_members(group):
            if (member := self.open_member(group, name)) is not None:
                yield name, member

    def index_members(self, group: Hdf5Node) -> list[str]:
        """Record the address of each new member of a group, and return their names."""
        names = []
        # pyfive exposes addresses only in `_links`. A soft link has a path in place of one.
        for name, address in group._recurrent.items():
            if address == EXTERNAL_LINK:
                self.skipped[name] = "links to other files are never followed"
            elif not isinstance(address, str) and address not in self._locations:
                self._locations[address] = group, name
                names.append(name)
        return names

    def open_member(self, group: Hdf5Node, name: str) -> Hdf5Node | None:
        """Return a group or a dataset, or None for anything else."""
        self._budget.reserve(0, 0)
        try:
            with warnings.catch_warnings(action="ignore"):
                member = group.get_lazy_view(name)
        except TypeError:  # a dataset with no dataspace, which holds nothing
            return None
        except AssertionError, NotImplementedError, RuntimeError:
            self.skipped[name] = _UNSUPPORTED_LAYOUT
            return None
        return member if isinstance(member, pyfive.Group | pyfive.Dataset) else None

    def get_name(self, address: int) -> str:
        """Return the name of an indexed member, or an empty string."""
        return self._locations[address][1] if address in self._locations else ""

    def dereference(self, address: int) -> Hdf5Node | None:
        """Return the indexed member at an address."""
        return self.open_member(*self._locations[address]) if address in self._locations else None

    def read_attributes(self, node: Hdf5Node) -> dict[str, Any]:
        """Return the attributes whose type pyfive supports."""
        with warnings.catch_warnings(action="ignore"):
            return normalize_attributes(node.attrs)

    def read_addresses(self, dataset: Hdf5Node) -> NDArray[np.uint64]:
        """Return the addresses in a dataset of references."""
        if dataset.id.layout_class == _CONTIGUOUS:  # pyfive reads these only from a file on disk
            self._budget.reserve(count := math.prod(dataset.shape), 8 * count)
            offset = self.root.userblock_size + dataset.id.data_offset
            return np.frombuffer(self._contents, "<u8", count, offset).reshape(dataset.shape)
        values = self.read_values(dataset)
        if values.dtype.hasobject:
            addresses = [reference.address_of_reference for reference in values.flat]
            return np.array(addresses, np.uint64).reshape(values.shape)
        return values.view("<u8")

    def read_values(self, dataset: Hdf5Node) -> NDArray[Any]:
        """Return a dataset's values, with NaN in the chunks that were never written."""
        cell_count, storage = math.prod(dataset.shape), dataset.id
        item_bytes = MAX_STRING_BYTES if dataset.dtype.hasobject else dataset.dtype.itemsize
        self._budget.reserve(cell_count, cell_count * item_bytes)
        if not cell_count:
            return np.empty(dataset.shape)
        is_unallocated = storage.layout_class == _CONTIGUOUS and storage.data_offset == 2**64 - 1
        if is_unallocated or storage.layout_class == _VIRTUAL:
            raise UnsupportedDatasetError("never written, or stored in other files")
        try:
            if storage.layout_class == _CHUNKED:
                return self._read_chunks(dataset)
            return np.asarray(dataset[()])
        except AssertionError, NotImplementedError, RuntimeError:
            raise UnsupportedDatasetError(_UNSUPPORTED_LAYOUT) from None

    def add_skipped_note(self, tables: list[Table]) -> list[Table]:
        """Return the tables with a caution that names the skipped members, if there are any."""
        if not self.skipped:
            return tables
        note = Caution(f"{self.source}: left out {self._describe_skipped()}.")
        return [replace(tables[0], notes=(*tables[0].notes, note)), *tables[1:]]

    def build_skipped_error(self) -> ParcError:
        """Return the refusal of a file in which the skipped members hold all the samples."""
        return ParcError(f"{self.source}: cannot read {self._describe_skipped()}.")

    def _describe_skipped(self) -> str:
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in self.skipped.items():
            names_by_reason.setdefault(reason, []).append(name)
        return "; ".join(
            f"{format_list(v, max_items=4)} ({reason})" for reason, v in names_by_reason.items()
        )

    def _read_chunks(self, dataset: Hdf5Node) -> NDArray[Any]:
        filters = [entry["filter_id"] for entry in dataset.id.filter_pipeline or ()]
        if unknown := set(filters) - {_DEFLATE, _SHUFFLE, _CHECKSUM}:
            name = _FILTER_NAMES.get(min(unknown), f"number {min(unknown)}")
            raise UnsupportedDatasetError(f"the filter {name} is not supported; {_REPACK_ADVICE}")
        if filters.count(_DEFLATE) > 1:
            raise UnsupportedDatasetError(f"compressed twice; {_REPACK_ADVICE}")
        chunks = dataset.id.index
        # A variable-length element takes 16 bytes in a chunk, and a checksum takes 4.
        item_bytes = 16 if dataset.dtype.hasobject else dataset.dtype.itemsize
        chunk_bytes = math.prod(dataset.chunks) * item_bytes + 4
        self._budget.reserve(0, max(0, chunk_bytes * len(chunks) - dataset.size * item_bytes))
        for origin in chunks if _DEFLATE in filters else ():
            filter_mask, stored = dataset.id.read_direct_chunk(origin)
            if not filter_mask >> filters.index(_DEFLATE) & 1:
                inflated = zlib.decompressobj().decompress(stored, chunk_bytes + 1)
                if len(inflated) > chunk_bytes:
                    raise ValueError(f"a chunk of {dataset.name} unpacks to more than its size.")
        sizes = dataset.chunks
        grid = (math.ceil(length / size) for length, size in zip(dataset.shape, sizes, strict=True))
        if len(chunks) >= math.prod(grid):
            return np.asarray(dataset[()])
        if dataset.dtype.kind not in "fiu" or not chunks:
            raise UnsupportedDatasetError("never written in full")
        values = np.full(dataset.shape, np.nan)
        for origin in chunks:
            region = tuple(slice(a, a + size) for a, size in zip(origin, sizes, strict=True))
            values[region] = dataset[region]
        return values
