"""Opening a user's files, each by the reader that suits it."""

import os
import re
import zipfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

lazy import chardet

from parc_dash.exceptions import ParcError
from parc_dash.io.readers import (
    hdf5,
    matlab,
    netcdf,
    numpy_files,
    parquet,
    spreadsheets,
    tdms,
    text,
    wav,
)
from parc_dash.io.table import MAX_BYTES, MAX_RECORDINGS, MAX_ROWS, Table
from parc_dash.io.wide_tables import reshape_table

FilePath = str | os.PathLike[str]
MAX_FILES = 500

type Reader = Callable[[Path, str], list[Table]]

_READERS_BY_SIGNATURE: dict[bytes, Reader] = {
    rb"\x93NUMPY": numpy_files.read_npy,
    rb"(RIFF|RIFX|RF64)....WAVE": wav.read_wav,
    rb".{124}(\0[\x01\x02]IM|[\x01\x02]\0MI)": matlab.read_matlab,
    rb"CDF[\x01\x02\x05]": netcdf.read_classic_netcdf,
    rb"(.{512}|.{1024}|.{2048}|.{4096})?\x89HDF\r\n\x1a\n": hdf5.read_hdf5,
    rb"TDSm...\0": tdms.read_tdms,
    rb"PAR1\x15": parquet.read_parquet,
}
"""By the signature at the start of a file, since suffixes vary and mislead."""
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_BINARY_SUFFIXES = re.compile(r"\.(xls[xm]?|ods|np[yz]|wav|nc4?|h5|hdf5|tdms|parquet)")
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "latin-1"]
"""A header's few letters cannot tell one code page from another, so only the commonest is tried."""


def open_files(
    files: FilePath | Iterable[FilePath], decimal: str | None = None, names: Sequence[str] = ()
) -> list[Table]:
    """Return the tables in the files, which the user knows by `names` if those are given."""
    given = [files] if isinstance(files, str | os.PathLike) else files
    paths = [Path(each) for each in given]
    if not 0 < len(paths) <= MAX_FILES:
        raise ParcError(f"Give from 1 to {MAX_FILES} files.")
    tables: list[Table] = []
    for path, name in zip(paths, names or _get_display_names(paths), strict=True):
        stem = name.removesuffix(Path(name).suffix) if Path(name).suffix[1:2].isalpha() else name
        tables += [
            part
            for each in _read_file(path, name, decimal)
            for part in reshape_table(replace(each, label=f"{stem} {each.label}".strip()))
        ]
        if (
            sum(len(each.line_numbers) for each in tables) > MAX_ROWS
            or len(tables) > MAX_RECORDINGS
        ):
            raise ParcError(
                f"The files hold more than the limit of {MAX_ROWS:,} rows or "
                f"{MAX_RECORDINGS:,} tables in all."
            )
    return tables


def _get_display_names(paths: Sequence[Path]) -> list[str]:
    """Return the files' names, with their folders if those are what tells them apart."""
    names = [each.name for each in paths]
    if len(set(names)) == len(set(paths)):
        return names
    shared = os.path.commonpath([each.absolute() for each in paths])
    return [each.absolute().relative_to(shared).as_posix() for each in paths]


def _read_file(path: Path, source: str, decimal: str | None) -> list[Table]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ParcError(f"{source} is larger than the limit of {MAX_BYTES // 2**20} MB.")
        if reader := _find_binary_reader(path, source, decimal):
            return reader(path, source)
        contents = _read_as_utf8(path, source)
        if matlab.is_octave(contents):
            return matlab.parse_octave(contents, source)
        return text.parse_text(contents, source, decimal)
    except ParcError, MemoryError:
        raise
    except RecursionError:
        raise ParcError(f"{source} cannot be read: its contents are nested too deeply.") from None
    except OSError as error:
        cause = (error.strerror or str(error)[:200]).replace(str(path), source)
        raise ParcError(f"{source} cannot be read: {cause}") from None
    except Exception as error:  # each library has its own ways of failing on a damaged file
        detail = str(error)[:200].replace(str(path), source) or type(error).__name__
        raise ParcError(f"{source} cannot be read, and may be damaged: {detail}") from None


def _find_binary_reader(path: Path, source: str, decimal: str | None) -> Reader | None:
    with path.open("rb") as file:
        head = file.read(2**13)
    for signature, reader in _READERS_BY_SIGNATURE.items():
        if re.match(signature, head, re.DOTALL):
            return reader
    members = []
    if head.startswith(b"PK") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    if head.startswith(_OLE_SIGNATURE) or {"content.xml", "xl/workbook.xml"} & set(members):
        return partial(spreadsheets.read_workbook, decimal=decimal)
    if any(name.endswith(".npy") for name in members):
        return numpy_files.read_npz
    # Version 4 has no signature, and `save -ascii` and Octave write text under the same suffix.
    is_version_4 = source.lower().endswith(".mat") and b"\0" in head[:4]
    return matlab.read_matlab if is_version_4 else None


def _read_as_utf8(path: Path, source: str) -> bytes:
    """Return the text in a file, or refuse it as binary."""
    contents = path.read_bytes()
    unpadded = contents.rstrip(b"\0")  # loggers allocate their files in advance
    detected = chardet.detect(unpadded, include_encodings=_ENCODINGS, max_bytes=MAX_BYTES)
    if encoding := detected["encoding"]:
        return contents.decode(encoding, errors="replace").encode()
    if _BINARY_SUFFIXES.fullmatch(suffix := Path(source).suffix.lower()):
        raise ParcError(f"{source} is damaged, or is another binary format than {suffix}.")
    raise ParcError(
        f"{source} is in a binary format that is not supported ({detected['mime_type']}). Export "
        "it as text, a spreadsheet, NumPy, MATLAB, WAV, NetCDF, HDF5, TDMS or Parquet."
    )
