"""The model file: a NumPy archive of plain arrays and one JSON header, with no pickle.

It holds the weights themselves and not just the seed, so that it does not depend on how a later
release draws its random numbers.
"""

import json
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from parc_dash.exceptions import ParcError, check_shape
from parc_dash.io.atomic import write_atomically
from parc_dash.io.files import FilePath
from parc_dash.io.table import check_unpacked_size
from parc_dash.models.model import Model
from parc_dash.models.plane import PlaneModel, SliceModel, TrainingRegion
from parc_dash.models.registry import ECHO_STATE, get_default_settings
from parc_dash.models.scaling import PlaneScaling, Scaling
from parc_dash.recording import Labels, Recording, check_compatible

FORMAT_VERSION = 2
_HEADER_KEY = "parc_dash_model"
_CORRUPTION_ERRORS = (
    ValueError, KeyError, TypeError, IndexError, EOFError, zipfile.BadZipFile, zlib.error,
    MemoryError,  # an array's header can claim any shape
)  # fmt: skip


class ModelHeader(pydantic.BaseModel, frozen=True, allow_inf_nan=False):
    """What a model file says besides its arrays."""

    version: int
    settings: dict[str, Any]
    dt: float
    memory: int | None = pydantic.Field(ge=1, le=100_000)
    variables: tuple[str, ...]
    bounds: tuple[float, float] | None
    reservoir: str = ECHO_STATE
    parameter_scaling: tuple[float, pydantic.PositiveFloat] | None = None
    """The offset and the span. Version 1 has none, and feeds in ε − ε_b."""
    units: tuple[str, ...] = ()
    parameter: str = "ε"
    parameter_unit: str = ""
    time_unit: str = ""
    provenance: dict[str, Any] | None = None
    second: str = ""
    second_unit: str = ""
    second_scaling: tuple[float, pydantic.PositiveFloat] | None = None
    """Only a model of two parameters has it."""


def save(
    model: Model | PlaneModel,
    path: FilePath,
    variables: Sequence[str] = (),
    bounds: Sequence[float] | None = None,
) -> None:
    """Write a model with its recordings, and their names and units.

    `variables` names the variables anew, and `bounds` is the range that the page opens with. For
    a line through a model of two parameters, the whole model is written.
    """
    if not isinstance(model, Model | PlaneModel):
        raise ParcError(_describe_wrong_type(model))
    if isinstance(model, SliceModel):
        model = model.plane
    ends = None if bounds is None or min(bounds) == max(bounds) else (min(bounds), max(bounds))
    labels = replace(model.labels, variables=tuple(variables) or model.labels.variables)
    reservoir, scaling = model.map.reservoir, model.map.reservoir.scaling
    header = ModelHeader(
        version=FORMAT_VERSION, settings=dict(model.settings), dt=model.dt, memory=model.memory_steps,
        bounds=ends, reservoir=model.settings.kind.name,
        parameter_scaling=(scaling.offset, scaling.span), provenance=model.provenance,
        second_scaling=scaling.second if isinstance(scaling, PlaneScaling) else None,
        **asdict(labels),
    )  # fmt: skip
    arrays: dict[str, Any] = {
        _HEADER_KEY: header.model_dump_json(),
        **reservoir.export_arrays(),
        "centre": scaling.centre,
        "scale": scaling.scale,
        "readout": model.map.readout,
        "lengths": [len(each) for each in model.recordings],
        "parameters": np.concatenate([each.parameters for each in model.recordings]),
        "values": np.concatenate([each.values for each in model.recordings]),
    }
    if header.second_scaling:
        arrays["points"] = [each.point for each in model.recordings]
    with write_atomically(Path(path)) as file:
        np.savez_compressed(file, **arrays)


def _describe_wrong_type(value: object) -> str:
    """Return the error message for a `value` that was passed to `save` and is not a model."""
    if value is None:
        return "save needs a model, but got None. `result.model` is None if no model was fitted."
    advice = " Pass `result.model`." if hasattr(value, "model") else ""
    return f"save needs a model, but got an object of type {type(value).__name__}.{advice}"


def load(path: FilePath) -> Model | PlaneModel:
    """Read a model that `save`, the command line or the page has written."""
    return load_with_header(Path(path), Path(path).name)[0]


def is_model_file(path: Path) -> bool:
    """Tell a model file from an archive of recordings."""
    try:
        with zipfile.ZipFile(path) as archive:
            return f"{_HEADER_KEY}.npy" in archive.namelist()
    except zipfile.BadZipFile:
        return False


def load_with_header(
    path: Path, name: str, max_bytes: int = 2**32
) -> tuple[Model | PlaneModel, ModelHeader]:
    """Read a model file, checking everything in it: compiled code will index with its arrays."""
    try:
        check_unpacked_size(path, name, max_bytes)
        with path.open("rb") as file:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        if (version := json.loads(str(arrays[_HEADER_KEY]))["version"]) > FORMAT_VERSION:
            raise ParcError(
                f"it is in format {version}, from a newer parc-dash; upgrade to open it."
            )
        header = ModelHeader.model_validate_json(str(arrays[_HEADER_KEY]))
        return _build_model(arrays, header), header
    except ParcError as error:
        raise ParcError(f"{name} cannot be opened: {error}") from None
    except OSError as error:
        raise ParcError(f"{name} cannot be opened: {error.strerror}.") from None
    except _CORRUPTION_ERRORS:
        raise ParcError(f"{name} is not a parc-dash model, or it is damaged.") from None


def _build_model(arrays: dict[str, Any], header: ModelHeader) -> Model | PlaneModel:
    settings = get_default_settings(header.reservoir).replace(**header.settings)
    cuts = np.cumsum(arrays["lengths"])[:-1]
    second = header.second_scaling
    places: Any = map(tuple, arrays["points"]) if second else np.split(arrays["parameters"], cuts)
    parts = zip(places, np.split(arrays["values"], cuts), strict=True)
    labels = Labels(**{each.name: getattr(header, each.name) for each in fields(Labels)})
    recordings = check_compatible(
        (Recording(place, values, header.dt, labels) for place, values in parts),
        parameter_count=2 if second else 1,
    )
    variables = recordings[0].values.shape[1]
    centre, scale = (check_shape(arrays[key], variables) for key in ("centre", "scale"))
    offset, span = header.parameter_scaling or (header.settings["parameter_offset"], 1)
    own = centre, scale, offset, span
    reservoir = settings.restore_reservoir(
        PlaneScaling(*own, second) if second else Scaling(*own), arrays
    )
    readout = check_shape(arrays["readout"], reservoir.output_count, reservoir.size)
    if second:
        TrainingRegion.from_recordings(recordings)
    kind = PlaneModel if second else Model
    return kind(reservoir.with_readout(readout), recordings, header.memory, header.provenance)
