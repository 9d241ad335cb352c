"""Tasks on a visitor's upload: previewing it, forecasting from it, and early warning."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, cycle, repeat

import numpy as np

from parc_dash import api
from parc_dash.arrays import Array
from parc_dash.dashboard.number_input import parse_number, parse_number_list
from parc_dash.dashboard.server.jobs import ProgressReporter, QueueClass
from parc_dash.dashboard.server.storage import (
    FINDINGS_FILE,
    MODEL_FILE,
    CorruptItemError,
    StoredItem,
    resolve_item,
)
from parc_dash.dashboard.state import State
from parc_dash.dashboard.tasks.base import ignore_progress, register_task
from parc_dash.datasets.samples import simulate_pasture
from parc_dash.exceptions import ParcError, TransientError
from parc_dash.forecasting.preprocessing import preprocess, preprocess_plane
from parc_dash.inference.extrapolation import MIN_VALUE_COUNT
from parc_dash.inference.outcomes import Diagnostic, DiagnosticCode
from parc_dash.io.files import open_files
from parc_dash.io.options import CHOICES, Answer, Question, ReadOptions
from parc_dash.io.parameter import NoParameterError
from parc_dash.io.reading import Reading, SourceFile, interpret_tables
from parc_dash.io.table import Table
from parc_dash.io.timeline import RecordSet, Timeline
from parc_dash.models.serialization import save
from parc_dash.plotting.drift import DriftPlotData
from parc_dash.plotting.findings import FINDINGS_ADAPTER, Findings, FindingsV1
from parc_dash.plotting.style import Figure
from parc_dash.plotting.trajectories import plot_preview
from parc_dash.recording import Labels

_BAND_KEYS = ("band_low", "band_high")
FORECAST_KEYS = ("low", "high", "low2", "high2", "hold_out", "parameter_error", *_BAND_KEYS)
"""The URL keys that specify what to forecast."""
_READ_KEYS = ("upload", "parameters", "parameter_from", "dt", "holds", "record", "until", *CHOICES)
"""The URL keys that specify which files to read and how, apart from `role0`, `role1`, …."""


@dataclass(frozen=True)
class UploadSpec:
    """An upload, with the URL keys that a task on it depends on."""

    item: StoredItem
    query: dict[str, str]

    @property
    def owner(self) -> str:
        """The prefix of cache keys that depend on the upload."""
        return self.item.owner


@dataclass(frozen=True)
class UploadPreview:
    """How the files were interpreted, up to the first error."""

    roles: dict[str, str] = field(default_factory=dict)
    """The role of each column, by its title."""
    files: list[SourceFile] = field(default_factory=list)
    error_message: str = ""
    answers: tuple[Answer, ...] = ()
    """The options that resolve the error, if it is a `Question`."""
    candidates: dict[str, str] = field(default_factory=dict)
    """The possible sources of the parameter."""
    rows: list[list[str]] = field(default_factory=list)
    notes: tuple[str, ...] = ()
    figure: Figure | None = None
    labels: Labels = field(default_factory=Labels)
    suggested_range: tuple[float, float] = (0, 1)
    second: float | None = None
    """The default value of the second parameter along the forecast's path, if there is one."""
    is_drifting: bool = False
    """Whether the files are read as drifting series with no parameter."""
    records: list[str] = field(default_factory=list)
    """The names of the drifting series to choose from."""


def select_read_query(state: State, *extra_keys: str) -> dict[str, str]:
    """Return the non-empty URL keys that specify how to read the upload, and `extra_keys`.

    They are sorted, since their JSON determines the name of a stored result.
    """
    return {
        key: value
        for key, value in sorted(state.query.items())
        if value and (key in _READ_KEYS or key in extra_keys or re.fullmatch(r"role\d+", key))
    }


def get_upload(state: State) -> StoredItem:
    """Return the upload that the URL names."""
    return resolve_item(state.visitor, state.query.get("upload", ""))


def get_result_item(state: State) -> StoredItem:
    """Return the item that stores the forecast for this URL."""
    digest = hashlib.sha256(json.dumps(select_read_query(state, *FORECAST_KEYS)).encode())
    return StoredItem(state.visitor, digest.hexdigest()[:24])


def _select_upload(state: State, *extra_keys: str) -> UploadSpec:
    return UploadSpec(get_upload(state), select_read_query(state, *extra_keys))


def split_file_values(text: str) -> list[str]:
    """Split the URL's `parameters` into one text for each file, which is empty if none was typed.

    The page separates them with semicolons. A list with no semicolon has commas or spaces.
    """
    if not text.strip():
        return []
    parts = text.split(";") if ";" in text else re.split(r"\s*,\s*|\s+", text.strip())
    return [part.strip() for part in parts]


def _open_tables(upload: UploadSpec) -> list[Table]:
    file_names = upload.item.read_manifest().get("files", [])
    paths = [upload.item.get_verified_path(str(index)) for index in range(len(file_names))]
    return open_files(paths, ReadOptions(decimal=upload.query.get("decimal")).decimal, file_names)


def _parse_options(query: dict[str, str], tables: list[Table]) -> ReadOptions:
    texts = split_file_values(query.get("parameters", ""))
    file_names = chain((table.source for table in tables), repeat("a file"))
    parameters = [
        parse_number(text, f"The value for {file_name}") if text else None
        for text, file_name in zip(texts, file_names, strict=False)
    ]
    while len(parameters) > len(tables) and parameters[-1] is None:
        parameters.pop()
    titles = {f"role{index}": title for index, title in enumerate(tables[0].columns)}
    return ReadOptions(
        parameters or None,
        query.get("parameter_from"),
        {title: query[key] for key, title in titles.items() if key in query},
        parse_number(query["dt"], "The time step") if "dt" in query else None,
        second_parameters=None,
        **{name: query.get(name) for name in CHOICES},
    )


def _suggest_range(reading: Reading) -> tuple[float, float]:
    """Return the recorded range of the parameter, extended by its width on each side."""
    low = min(float(np.min(recording.parameters)) for recording in reading)
    high = max(float(np.max(recording.parameters)) for recording in reading)
    digits = 2 - int(np.floor(np.log10(high - low)))
    return round(2 * low - high, digits), round(2 * high - low, digits)


def _build_timeline(query: dict[str, str], records: RecordSet) -> Timeline:
    timeline = records.build_timeline(query.get("record"))
    if "until" in query:
        return timeline.truncate(parse_number(query["until"], "The last time"))
    return timeline


def _iter_forecast_previews(query: dict[str, str], tables: list[Table]) -> Iterator[UploadPreview]:
    reading = interpret_tables(tables, _parse_options(query, tables))
    preview = UploadPreview(dict(reading.roles), reading.files, candidates=dict(reading.candidates))
    yield preview
    if reading[0].second is not None:
        preview = replace(preview, second=float(f"{preprocess_plane(reading)[0].centre[1]:.6g}"))
    elif len(preprocess(reading).parameters) < MIN_VALUE_COUNT:
        raise ParcError(Diagnostic(DiagnosticCode.TWO_VALUES).format_message(reading.labels))
    yield replace(
        preview,
        rows=reading.summarize(),
        notes=tuple(map(str, reading.notes)),
        figure=plot_preview(reading),
        labels=reading.labels,
        suggested_range=_suggest_range(reading),
    )


def _iter_watch_previews(query: dict[str, str], tables: list[Table]) -> Iterator[UploadPreview]:
    yield UploadPreview(dict.fromkeys(tables[0].columns, ""), is_drifting=True)
    records = RecordSet.from_tables(tables, _parse_options(query, tables))
    yield (preview := UploadPreview(dict(records.roles), is_drifting=True, records=records.names))
    note = "It is taken as one drifting series. If a column is a parameter, give it that role."
    yield replace(preview, rows=_build_timeline(query, records).summarize(), notes=(note,))


def _iter_previews(upload: UploadSpec) -> Iterator[UploadPreview]:
    """Yield increasingly complete previews, so that the last one survives an error."""
    tables, content_kind = _open_tables(upload), upload.query.get("holds")
    files = [SourceFile(table.source, None) for table in tables]
    yield UploadPreview(dict.fromkeys(tables[0].columns, ""), files)
    if content_kind != "series":
        try:
            yield from _iter_forecast_previews(upload.query, tables)
            return
        except NoParameterError:
            if content_kind:
                raise
    yield from _iter_watch_previews(upload.query, tables)


@register_task("Reading", _select_upload)
def preview_upload(upload: UploadSpec) -> UploadPreview:
    """Read the files, to show their interpretation and to reject early what cannot be forecast."""
    previews = [UploadPreview()]
    try:
        previews.extend(_iter_previews(upload))
    except TransientError:
        raise
    except Question as question:
        message = f"{question.doubt} Say which below."
        return replace(previews[-1], error_message=message, answers=question.answers)
    except ParcError as error:
        return replace(previews[-1], error_message=str(error))
    return previews[-1]


def parse_endpoints(inputs: State | UploadSpec, preview: UploadPreview) -> Array:
    """Return the start and the end of the forecast's path, of shape (2, parameter count)."""
    defaults = dict(zip(("low", "high"), preview.suggested_range, strict=True))
    if preview.second is not None:
        defaults |= dict.fromkeys(("low2", "high2"), preview.second)
    names = cycle(("The start of the range", "The end of the range"))
    values = [
        parse_number(inputs.query.get(key) or str(default), next(names))
        for key, default in defaults.items()
    ]
    start, end = endpoints = np.reshape(values, (-1, 2)).T
    if (start == end).all():
        raise ParcError("The two ends of the range must differ.")
    return endpoints


def parse_hold_out(inputs: State | UploadSpec) -> list[float]:
    """Return the parameter values whose recordings are held out."""
    return parse_number_list(inputs.query.get("hold_out", ""), "A value to hold out")


def parse_parameter_error(inputs: State | UploadSpec) -> float | None:
    """Return the stated standard deviation of the logged parameter, if there is one."""
    if not (text := inputs.query.get("parameter_error", "").strip()):
        return None
    if (value := parse_number(text, "The parameter's error")) < 0:
        raise ParcError(f"The parameter's error is a standard deviation, so it cannot be {text}.")
    return value


def parse_frequency_band(inputs: State | UploadSpec) -> tuple[float, float] | None:
    """Return the band of the modes to analyse, if there is one. Its lower end defaults to 0."""
    low, high = (inputs.query.get(key, "").strip() for key in _BAND_KEYS)
    if not (low or high):
        return None
    band = (
        parse_number(low or "0", "The lowest frequency"),
        parse_number(high, "The highest frequency"),
    )
    if not 0 <= band[0] < band[1]:
        raise ParcError(
            f"The frequency band must rise from 0 or more, not from {low or 0} to {high}."
        )
    return band


@register_task(
    "Forecasting",
    lambda state: (_select_upload(state, *FORECAST_KEYS), get_result_item(state)),
    QueueClass.MANUAL,
    prompt="Check what was read and the range, then run the forecast. It takes some seconds.",
)
def forecast(
    upload: UploadSpec, result_item: StoredItem, report: ProgressReporter = ignore_progress
) -> bool:
    """Forecast from `upload`, and store the result as `result_item`, which outlives the cache."""
    tables = _open_tables(upload)
    reading = interpret_tables(tables, _parse_options(upload.query, tables))
    read_query = {key: value for key, value in upload.query.items() if key not in FORECAST_KEYS}
    endpoints = parse_endpoints(upload, preview_upload(UploadSpec(upload.item, read_query)))
    result = api.forecast(
        reading,
        endpoints.squeeze(),
        hold_out=parse_hold_out(upload),
        parameter_error=parse_parameter_error(upload),
        frequency_band=parse_frequency_band(upload),
        progress=lambda fraction: report(fraction, None),
    )
    findings = Findings.from_forecast(result, reading)
    metadata = {"query": upload.query, "summary": findings.summary}
    with result_item.create(metadata, parent=upload.item) as directory:
        (directory / FINDINGS_FILE).write_text(findings.model_dump_json(), "utf-8")
        if result.model:
            save(result.model, directory / MODEL_FILE, bounds=endpoints[:, 0].tolist())
    return True


def read_findings(item: StoredItem) -> Findings | FindingsV1:
    """Return the findings of a stored result, after verifying all of its files."""
    for file_name in item.read_manifest().get("sums", ()):
        item.get_verified_path(file_name)
    try:
        return FINDINGS_ADAPTER.validate_json(item.get_verified_path(FINDINGS_FILE).read_bytes())
    except ValueError:
        raise CorruptItemError from None


@register_task(
    "Watching",
    lambda state: _select_upload(state) if "upload" in state.query else state.view.pasture,
)
def watch_series(
    series: UploadSpec | str, report: ProgressReporter = ignore_progress
) -> DriftPlotData:
    """Test an upload, or the lesson's pasture of that name, for critical slowing down."""
    if isinstance(series, UploadSpec):
        tables = _open_tables(series)
        records = RecordSet.from_tables(tables, _parse_options(series.query, tables))
        timeline = _build_timeline(series.query, records)
    else:
        timeline = simulate_pasture(is_grazed=series == "first")
    result = api.watch(timeline, progress=lambda fraction: report(0.7 * fraction, None))
    return DriftPlotData.from_watch(result)
