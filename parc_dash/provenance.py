"""What it takes to reproduce a result."""

import hashlib
from collections.abc import Iterable
from typing import Any

lazy import numpy as np
lazy from numpy.typing import ArrayLike

lazy from parc_dash.recording import Recording

VERSION = "0.2.0"


def hash_recordings(recordings: Iterable[Recording]) -> str:
    """Return the SHA-256 of the samples, their values of ε and their time steps, in order."""
    return hash_arrays(
        part
        for each in recordings
        for part in ([each.dt, *each.values.shape, *each.point[1:]], each.parameters, each.values)
    )


def hash_arrays(parts: Iterable[ArrayLike]) -> str:
    """Return the SHA-256 of some numbers."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(np.ascontiguousarray(part, "<f8").data)
    return digest.hexdigest()


def build_provenance(seed: int, settings: Iterable[tuple[str, Any]], sha256: str) -> dict[str, Any]:
    """Return the record that reports, JSON answers and model files carry."""
    return {"version": VERSION, "seed": seed, "settings": dict(settings), "input_sha256": sha256}
