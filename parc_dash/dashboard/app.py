"""The app factory: the Flask server, the index page and the Dash callbacks."""

import mimetypes
from contextlib import suppress
from importlib import import_module
from typing import Any

import dash
import flask
import pydantic
from dash import Input, Output, dcc, html
from flask_compress import Compress

from parc_dash.dashboard import background, layout, routes, sweep
from parc_dash.dashboard.controls import SLIDER_KEYS
from parc_dash.dashboard.pages import NOT_FOUND_PAGE, PAGES
from parc_dash.dashboard.pages.user_input import PREPARING_PAGE
from parc_dash.dashboard.protocol import PageMetadata, PageRequest
from parc_dash.dashboard.server import auth, cache, dispatch, jobs, maintenance, supervisor
from parc_dash.dashboard.server.backends import CacheUnavailableError, get_backend
from parc_dash.dashboard.server.config import get_config
from parc_dash.dashboard.state import SOURCE_KEYS, parse_state
from parc_dash.plotting.markup import ASSETS_DIRECTORY, render_tag
from parc_dash.plotting.style import COLUMN_SIZES, PRINT_SCALE
from parc_dash.threads import limit_threads_permanently

_INDEX_TEMPLATE = """<!DOCTYPE html>
<html lang="en">
<head>{%metas%}<title>{%title%}</title>{%css%}<link rel="icon" href="ASSETS/icon.svg"></head>
<body>{%app_entry%}<footer>{%config%}{%scripts%}{%renderer%}MODULE_TAGS</footer></body>
</html>"""
_MIME_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
"""The Windows registry can override these, and with `nosniff` a wrong type blocks the file."""


def create_app() -> dash.Dash:
    """Return the app, configured from the `PARC_*` environment variables."""
    _start_runtime()
    for suffix, mime_type in _MIME_TYPES.items():
        mimetypes.add_type(mime_type, suffix)
    prefix = get_config().prefix
    server = flask.Flask(__name__, static_folder=None)
    server.request_class = routes.UploadRequest
    server.config.update(MAX_CONTENT_LENGTH=2**18)
    app = dash.Dash(
        __name__,
        server=server,  # type: ignore[arg-type]
        title="parc-dash",
        update_title=None,
        url_base_pathname=prefix,
        assets_folder=str(ASSETS_DIRECTORY),
        assets_ignore=r"\.js$",  # Dash would load them as classic scripts
        external_scripts=[f"{prefix}plotly.js?v={background.PLOTLY_VERSION}"],
        index_string=_render_index(f"{prefix}assets"),
        suppress_callback_exceptions=True,
        enable_mcp=False,
        add_log_handler=False,
    )
    app.renderer = ""  # assets/main.js starts it, once the clientside callbacks are defined
    app.layout = html.Div([dcc.Store(id="location"), dcc.Store(id="page"), html.Div(id="content")])
    _register_callbacks(app)
    server.register_blueprint(routes.page_routes, url_prefix=prefix)
    server.register_blueprint(routes.file_routes, url_prefix=prefix)
    Compress(server)
    auth.install_access_control(server, list(app.csp_hashes()))
    return app


def _start_runtime() -> None:
    """Start the job supervisor, the cache and its maintenance, before the server forks."""
    dispatch.start_local_supervisor()
    limit_threads_permanently()  # the matrices are small, and each core has its own web process
    for module_name in supervisor.PRELOADED_MODULES:
        import_module(module_name)
    with suppress(CacheUnavailableError):  # the maintenance thread retries both
        cache.clear_if_stale()
        jobs.restore_if_lost({})
    if get_config().warm_up:
        background.queue_warm_up()
    get_backend().close()
    maintenance.start_maintenance()


def _render_index(assets_url: str) -> str:
    """Return Dash's index template, with tags for the icon and the ES modules.

    Preloading fetches all modules in parallel, and not in one round trip for each level of imports.
    They come last, so that they do not delay Plotly. Their URLs need no version, since Flask sends
    them with `Cache-Control: no-cache`.
    """
    tags = [
        render_tag("link", rel="modulepreload", href=f"{assets_url}/{path.name}")
        for path in sorted(ASSETS_DIRECTORY.glob("*.js"))
    ]
    tags.append(render_tag("script", type="module", src=f"{assets_url}/main.js"))
    return _INDEX_TEMPLATE.replace("ASSETS", assets_url).replace("MODULE_TAGS", "".join(tags))


def _register_callbacks(app: dash.Dash) -> None:
    def register_clientside(name: str, *dependencies: Any, on_load: bool = False) -> None:
        function = dash.ClientsideFunction("parc", name)  # defined in assets/main.js
        app.clientside_callback(function, *dependencies, prevent_initial_call=not on_load)  # type: ignore[no-untyped-call]

    outputs = Output("content", "children"), Output("page", "data")
    app.callback(*outputs, Input("location", "data"), prevent_initial_call=True)(_render_page)
    register_clientside(
        "beginPageLoad", Output("location", "data"), Input("content", "id"), on_load=True
    )
    register_clientside("finishPageLoad", Input("page", "data"))
    for slider in (f"slider-{key}" for key in SLIDER_KEYS):
        register_clientside("handleSliderMove", Input(slider, "value"), dash.State(slider, "id"))


def _render_page(message: object) -> tuple[Any, PageMetadata]:
    """Return the layout and the metadata for `message`, a `PageRequest`."""
    try:
        request = PageRequest.model_validate(message)
    except pydantic.ValidationError:
        request = PageRequest(path="?", query={})
    path = request.path.removeprefix(get_config().prefix).strip("/")
    page = PAGES.get(path, NOT_FOUND_PAGE)
    state = parse_state({**page.defaults, **request.query}, auth.get_visitor_id())
    if state.has_rejected_equations:
        path, page = "equations", PREPARING_PAGE
        state = parse_state({**request.query, **page.defaults}, state.visitor)
    metadata = PageMetadata(
        title=page.title,
        defaults=dict(page.defaults),
        values=state.to_query(),
        rejected_keys=list(state.rejections),
        persistent_keys=list(page.persistent_keys),
        source_keys=list(SOURCE_KEYS),
        column_sizes={name: (*size, PRINT_SCALE) for name, size in COLUMN_SIZES.items()},
        frame_counts=sweep.CUMULATIVE_FRAME_COUNTS,
    )
    return [layout.build_header(path), page.layout(state)], metadata
