"""The Flask routes: panels, the sweep, validation, plotly.js, and file transfers.

These are not Dash callbacks. Dash discards the response to a superseded callback, does not report
a failed request, and would hold files in memory as base64.
"""

import gzip
import io
import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import IO

import flask
import pydantic
from werkzeug.exceptions import RequestEntityTooLarge
lazy from plotly.io.json import to_json_plotly

from parc_dash.config import format_value
from parc_dash.dashboard import sources
from parc_dash.dashboard.background import PLOTLY_VERSION, compress_plotly
from parc_dash.dashboard.protocol import QueryRequest, SweepRequest, ValidationResponse
from parc_dash.dashboard.rendering import INVALID_REQUEST_MESSAGE, get_sweep_level, render_panels
from parc_dash.dashboard.server import cache, maintenance, storage
from parc_dash.dashboard.server.auth import get_visitor_id
from parc_dash.dashboard.server.config import get_config
from parc_dash.dashboard.server.storage import StoredItem
from parc_dash.dashboard.state import MAX_RESERVOIR_SIZE, parse_state
from parc_dash.dashboard.tasks import predictions
from parc_dash.dashboard.tasks.user_data import FORECAST_KEYS, read_findings, select_read_query
from parc_dash.datasets.samples import format_recordings_csv, make_pasture_csv, make_sample_csv
from parc_dash.exceptions import ParcError
from parc_dash.io.files import MAX_FILES
from parc_dash.io.table import MAX_BYTES
from parc_dash.models.serialization import is_model_file, load_with_header
from parc_dash.plotting.markup import PLOTLY_JS_PATH
from parc_dash.plotting.report import render_report
from parc_dash.systems.definition import SystemDefinition

_PLOTLY_MAX_AGE_SECONDS = 365 * 24 * 3600
_MAX_FILE_NAME_LENGTH = 120

page_routes = flask.Blueprint("page", __name__)
file_routes = flask.Blueprint("files", __name__)


class UploadRequest(flask.Request):
    """A request that spools uploads to the data directory, and not to the temporary directory."""

    def _get_file_stream(self, *_: object, **__: object) -> IO[bytes]:
        return tempfile.SpooledTemporaryFile(2**19, dir=str(get_config().data_directory))


@page_routes.app_errorhandler(pydantic.ValidationError)
def _report_invalid_request(_: pydantic.ValidationError) -> tuple[dict[str, str], int]:
    return {"error": INVALID_REQUEST_MESSAGE}, 400


@file_routes.errorhandler(ParcError)
def _report_user_error(error: ParcError) -> tuple[dict[str, str], int]:
    return {"error": str(error)}, 400


@file_routes.errorhandler(OSError)
def _report_storage_error(error: OSError) -> tuple[dict[str, str], int]:
    flask.current_app.logger.error("%s failed: %s", flask.request.path, error)
    return {"error": f"The server cannot use its data directory: {error.strerror}."}, 507


@file_routes.errorhandler(RequestEntityTooLarge)
def _report_size_limit(_: RequestEntityTooLarge) -> tuple[dict[str, str], int]:
    return {"error": f"The limit is {MAX_BYTES // 2**20} MB and {MAX_FILES} files at a time."}, 413


@page_routes.post("/panels")
def send_panels() -> flask.Response:
    """Respond to a `PanelsRequest`. Plotly's encoder writes NaN as null, unlike Flask's."""
    response = render_panels(flask.request.get_json(force=True, silent=True), get_visitor_id())
    return flask.Response(to_json_plotly(response), mimetype="application/json")


@page_routes.post("/sweep")
def send_sweep_level() -> flask.Response:
    """Respond to a `SweepRequest` with the level as cached, or with 202 and `SweepPending`."""
    level = get_sweep_level(SweepRequest.model_validate_json(flask.request.data), get_visitor_id())
    if isinstance(level, bytes):
        return flask.Response(level, 200, {"Content-Encoding": "gzip"}, "application/json")
    return flask.make_response(level, 202)


@page_routes.post("/check")
def validate_query() -> ValidationResponse:
    """Parse and validate typed values, before the page commits them to its state."""
    state = parse_state(_read_query(), get_visitor_id())
    errors = {key: rejection.reason for key, rejection in state.rejections.items()}
    return ValidationResponse(errors=errors, values=state.to_query())


@cache.Memoized
def _gzip_plotly(plotly_version: str) -> bytes:
    return gzip.compress(PLOTLY_JS_PATH.read_bytes(), 5)


@page_routes.get("/plotly.js")
def send_plotly_script() -> flask.Response:
    """Send plotly.js, which is 75% of a first visit, in the best encoding that is ready."""
    accepted, encoding = flask.request.accept_encodings, "br"
    data = accepted["br"] and compress_plotly.peek(PLOTLY_VERSION)
    if not data and accepted["gzip"]:  # over plain HTTP, browsers accept nothing better
        encoding, data = "gzip", _gzip_plotly(PLOTLY_VERSION)
    if not data:
        return flask.send_file(PLOTLY_JS_PATH, max_age=_PLOTLY_MAX_AGE_SECONDS)
    cache_control = f"public, max-age={_PLOTLY_MAX_AGE_SECONDS}"
    headers = {"Content-Encoding": encoding, "Cache-Control": cache_control}
    return flask.Response(data, mimetype="text/javascript", headers=headers)


@file_routes.post("/uploads")
def upload_files() -> dict[str, str]:
    """Store the posted files, and return the query that opens them."""
    request = flask.request
    request.max_content_length, request.max_form_parts = MAX_BYTES, MAX_FILES
    files = [
        (PurePosixPath(file.filename or "file").name[-_MAX_FILE_NAME_LENGTH:], file.stream)
        for file in request.files.getlist("files")
    ]
    if not files:
        raise ParcError("Choose one or more files.")
    return _store_upload(files, request.content_length or MAX_BYTES)


@file_routes.post("/uploads/example/<any(recordings, series):name>")
def upload_example(name: str) -> dict[str, str]:
    """Store an example file as an upload, and return the query that opens it."""
    if name == "series":
        return _store_upload([("pasture.csv", io.BytesIO(make_pasture_csv().encode()))], 0)
    query = _store_upload([("example.csv", io.BytesIO(make_sample_csv().encode()))], 0)
    query |= {"low": "3.4", "high": "3.8"}
    _get_item(query["upload"]).save_corrections(_select_corrections(query))
    return query


@file_routes.post("/uploads/exercise")
def create_exercise() -> dict[str, str]:
    """Store a system's recordings as a shared upload, which does not reveal its equations."""
    state = parse_state(_read_query(), get_visitor_id())
    if state.has_rejected_equations or not state.source.preset:
        raise ParcError("An exercise is made from a system's equations.")
    data = format_recordings_csv(predictions.get_recordings(state)).encode()
    query = dict(zip(("low", "high"), map(format_value, state.source.bounds), strict=True))
    query |= _store_upload([("exercise.csv", io.BytesIO(data))], len(data))
    item = _get_item(query["upload"])
    item.save_corrections(_select_corrections(query))
    storage.create_link(item, "upload", query)
    return query


@file_routes.post("/uploads/<name>/corrections")
def save_corrections(name: str) -> dict[str, str]:
    """Store the posted query's reading and forecast options with the visitor's upload `name`."""
    _get_item(name).save_corrections(_select_corrections(_read_query()))
    return {}


@file_routes.post("/uploads/<name>/share")
def share_item(name: str) -> dict[str, str]:
    """Create a link to an upload with its corrections, or to a model on the main page."""
    item, query = _get_item(name), _read_query()
    manifest = item.read_manifest()
    if "files" in manifest:
        is_open = query.get("upload") == name
        corrections = _select_corrections(query) if is_open else item.read_corrections()
        storage.create_link(item, "upload", corrections)
    elif storage.MODEL_FILE in manifest.get("sums", [storage.MODEL_FILE]):
        storage.create_link(item, "data", {})
    else:
        raise ParcError("This forecast has no model to share. Share its upload.")
    return query


@file_routes.post("/uploads/<name>/delete")
def delete_item(name: str) -> dict[str, list[str]]:
    """Delete a result, or an upload with the results that were computed from it."""
    return {"deleted": [item.name for item in maintenance.delete_item(_get_item(name))]}


@file_routes.post("/system")
def parse_system_file() -> dict[str, str]:
    """Return the fields of the equations form for the posted TOML file."""
    definition = SystemDefinition.from_toml(flask.request.data.decode("utf-8-sig", "replace"))
    return {"name": "", "constants": "", **sources.format_definition(definition)}


@file_routes.get("/example.csv")
def download_example() -> flask.Response:
    """Send the example file, which shows the expected format."""
    return _send_attachment(make_sample_csv(), "example.csv")


@file_routes.get("/results/<name>/<any('model.npz', 'numbers.json', 'report.html'):file_name>")
def download_result(name: str, file_name: str) -> flask.Response:
    """Send the model, the numbers or the report of the result `name`."""
    item = _get_item(name)
    if file_name == storage.MODEL_FILE:
        return flask.send_file(item.get_verified_path(file_name), as_attachment=True)
    findings = read_findings(item)
    if file_name == "report.html":
        return _send_attachment(render_report(findings), file_name)
    return _send_attachment(json.dumps(findings.numbers, indent=2), file_name)


def _read_query() -> dict[str, str]:
    return QueryRequest.model_validate_json(flask.request.data).query


def _get_item(name: str) -> StoredItem:
    return StoredItem(get_visitor_id(), name)


def _select_corrections(query: dict[str, str]) -> dict[str, str]:
    """Return the entries of `query` that control how an upload is read and forecast."""
    options = select_read_query(parse_state(query), *FORECAST_KEYS)
    return {key: value for key, value in options.items() if key != "upload"}


def _send_attachment(text: str, file_name: str) -> flask.Response:
    return flask.send_file(io.BytesIO(text.encode()), as_attachment=True, download_name=file_name)


def _store_upload(files: Sequence[tuple[str, IO[bytes]]], byte_count: int) -> dict[str, str]:
    """Store (file name, stream) pairs as recordings or a model. Return the query that opens it."""
    name, manifest = storage.generate_name(), {"files": [file_name for file_name, _ in files]}
    with _get_item(name).create(manifest, byte_count) as directory:
        for index, (_, stream) in enumerate(files):
            with (directory / str(index)).open("wb") as target:
                shutil.copyfileobj(stream, target)
        first_path = directory / "0"
        if len(files) > 1 or not is_model_file(first_path):
            return {"upload": name}
        model = load_with_header(first_path, files[0][0], max_bytes=2 * MAX_BYTES)[0]
        if model.size > MAX_RESERVOIR_SIZE:
            raise ParcError(f"The page opens models of at most {MAX_RESERVOIR_SIZE:,} neurons.")
        first_path.rename(directory / storage.MODEL_FILE)
        manifest["model"] = manifest.pop("files")
    return {"data": name}
