"""WAV files."""

import io
import struct
import warnings
from pathlib import Path

import numpy as np
lazy import scipy

from parc_dash.exceptions import ParcError
from parc_dash.io.table import Caution, Table, check_table_size
from parc_dash.io.units import Measure

_UNSET_SIZES = (0, 2**32 - 1)
"""What a recorder leaves in the header if it is interrupted, or writes to a pipe."""


def read_wav(path: Path, source: str) -> list[Table]:
    """Read a WAV file, with full scale as 1 so that files of any bit depth agree."""
    contents, notes = bytearray(path.read_bytes()), []
    if contents.startswith(b"RIFF") and _complete_header(contents):
        notes.append(Caution(f"{source}: its header gives no length, so all of it was read."))
    with warnings.catch_warnings(record=True, action="always") as caught:
        rate, samples = scipy.io.wavfile.read(io.BytesIO(contents))
    if any("EOF" in str(warning.message) for warning in caught):
        notes.append(Caution(f"{source} is shorter than its header says."))
    if not samples.size:
        raise ParcError(f"{source} holds no samples.")
    channels = samples.reshape(len(samples), -1).T
    check_table_size(source, len(samples), len(channels))
    scale, offset = 1.0, 0.0
    if samples.dtype.kind != "f":
        scale = 2.0 ** (8 * samples.itemsize - 1)
        offset = scale * (samples.dtype.kind == "u")
    columns = {
        f"channel {number}": (channel.astype(float) - offset) / scale
        for number, channel in enumerate(channels, start=1)
    }
    facts = {"sample rate": Measure(rate, "Hz")}
    return [Table(source, columns, 1 + np.arange(len(samples)), metadata=facts, notes=tuple(notes))]


def _complete_header(contents: bytearray) -> bool:
    """Fill in unset sizes and drop an incomplete last frame. Return whether a size was unset."""
    offset, frame_bytes = 12, 0
    while offset + 8 <= len(contents):
        chunk_id, size = struct.unpack_from("<4sI", contents, offset)
        if chunk_id == b"fmt ":
            (frame_bytes,) = struct.unpack_from("<H", contents, offset + 20)
        elif chunk_id == b"data" and frame_bytes:
            available = (len(contents) - offset - 8) // frame_bytes * frame_bytes
            is_unset = size in _UNSET_SIZES
            if is_unset or size > available:
                del contents[offset + 8 + available :]
            if is_unset:
                struct.pack_into("<I", contents, offset + 4, available)
            if is_unset or int.from_bytes(contents[4:8], "little") <= offset:
                struct.pack_into("<I", contents, 4, len(contents) - 8)
            return is_unset
        offset += 8 + size + size % 2
    raise ValueError("in its WAV header, the format or data chunk is missing or has size 0.")
