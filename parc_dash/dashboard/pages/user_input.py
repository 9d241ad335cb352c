"""The page for forecasting from the user's own recordings."""
# MERGED DOCSTRING: The page on which a visitor types a system of their own.

import math
from datetime import UTC, datetime

from dash import html
from dash.development.base_component import Component
from markupsafe import Markup

from parc_dash.dashboard import layout
from parc_dash.dashboard.controls import build_control, to_components
from parc_dash.dashboard.pages.base import Page
from parc_dash.dashboard.panels import configuration, user_data
from parc_dash.dashboard.server import jobs, storage
from parc_dash.dashboard.server.config import get_config
from parc_dash.dashboard.state import State
from parc_dash.dashboard.tasks.user_data import forecast
from parc_dash.exceptions import TransientError
from parc_dash.io.table import MAX_BYTES
from parc_dash.plotting.markup import render_button, render_tag
from parc_dash.systems.tape import FUNCTIONS


def _build_data_layout(state: State) -> Component:
    chooser = render_tag(
        "div",
        render_tag(
            "label",
            "Drop files here, or choose them: ",
            render_tag("input", type="file", id="files", multiple=True, data_limit=MAX_BYTES),
        ),
        layout.build_button_row(
            render_button("Try example data", "example", data_name="recordings"),
            layout.build_link("Download it", "example.csv", class_="button", download=True),
            render_button("Try a drifting series", "example", data_name="series"),
        ),
        render_tag("p", id="notices", role="alert"),
        render_tag("p", id="save-status", role="alert"),
        class_="dropzone",
    )
    parts: list[Component | Markup] = [
        render_tag("h1", "Forecast from your own data"),
        render_tag(
            "p",
            "Bring recordings from three or more safe values of one control parameter: one table "
            "with a parameter column, or one file per value, such as Rv_54.25.txt. Or bring one "
            "long series in which conditions drift. Text, spreadsheet, NumPy, MATLAB, WAV, "
            f"NetCDF, HDF5, TDMS and Parquet files work, up to {MAX_BYTES // 2**20} MB. A saved "
            "model opens here too.",
        ),
        chooser,
    ]
    if "upload" in state.query:
        checks = layout.build_grid(
            layout.build_card(user_data.understood, eager=True),
            layout.build_card(user_data.preview, eager=True),
        )
        evidence = (
            layout.build_card(each, eager=True)
            for each in (
                user_data.recovery,
                user_data.classical,
                user_data.learned,
                user_data.backtest,
                user_data.held_out,
            )
        )
        forecasting = layout.build_card(user_data.answer, eager=True), layout.build_grid(*evidence)
        parts += [
            checks,
            render_tag("div", *forecasting, class_="forecasting"),
            _build_drift_section(state),
        ]
    return layout.build_text_page(*parts, _render_stored_items(state), wide=True)


def _build_drift_section(state: State) -> Component:
    """Return what stands in for the forecast while the file is taken as a drifting series."""
    plots = (
        user_data.record,
        user_data.walk,
        user_data.latest_spectrum,
        user_data.approach,
        user_data.indicators,
    )
    slider = to_components(
        build_control("moment", state), layout.build_summary(user_data.moment, first=False)
    )
    parts = to_components(
        layout.build_card(user_data.alarm, eager=True),
        html.Div(slider, className="through-time"),
        layout.build_grid(*(layout.build_card(each, eager=True) for each in plots)),
    )
    return html.Div(parts, className="watching")


def _render_stored_items(state: State) -> Markup:
    """List the visitor's uploads and results, with when each expires."""
    rows = []
    for item in storage.list_items(state.visitor):
        remove = render_button("Delete", "delete", data_name=item.name)
        expiry = render_tag("span", _format_expiry(item.expiry_time), class_="meaning")
        entry, shared = _render_item_link(item)
        share = "" if shared else render_button("Share", "share", data_name=item.name)
        rows.append(render_tag("li", entry, expiry, share, " ", remove, data_item=item.name))
    for order in jobs.list_manual_jobs(state.visitor):
        if order.task_name == forecast.name:
            path = layout.format_url("data", order.query)
            rows.append(
                render_tag(
                    "li",
                    layout.build_link(
                        "A forecast that had not finished when this page opened", path
                    ),
                )
            )
    keep_days = get_config().keep_days
    retention = "until you delete them" if keep_days is None else f"for {keep_days:g} days"
    note = (
        f"Files and results stay on this server {retention}, and only this browser can open "
        "them, unless you share one. Deleting a shared link ends the sharing."
    )
    return render_tag(
        "section",
        render_tag("h2", "Your files"),
        render_tag("p", note),
        render_tag("ul", *rows) if rows else "",
        class_="kept",
    )


def _format_expiry(expiry: float) -> str:
    if math.isinf(expiry):
        return " "
    return datetime.fromtimestamp(expiry, UTC).strftime(" kept until %Y-%m-%d %H:%M UTC ")


def _render_item_link(item: storage.StoredItem) -> tuple[Markup, bool]:
    """Return an item's link, and whether it is no thing to share."""
    try:
        contents = item.read_manifest()
    except TransientError:
        return render_tag("span", "A damaged upload or result"), True
    if link := contents.get("link"):
        path = layout.format_url("" if "data" in link else "data", link)
        return render_tag(
            "span",
            layout.build_link("A shared link", path, class_="shared"),
            " ",
            render_button("Copy", "copy-link"),
        ), True
    if "summary" in contents:
        text, path = (
            f"Forecast: {contents['summary']}",
            layout.format_url("data", contents["query"]),
        )
    elif "model" in contents:
        text, path = f"Model: {contents['model'][0]}", f"?data={item.name}"
    else:
        return _render_upload_link(item, ", ".join(contents["files"])[:400]), False
    return layout.build_link(text[:400], path), False


def _render_upload_link(item: storage.StoredItem, text: str) -> Markup:
    """Return a link that opens an upload with its stored corrections."""
    query, warning = {"upload": item.name}, Markup()
    try:
        query |= item.read_corrections()
    except TransientError as error:
        warning = render_tag("span", f" {error}", class_="meaning")
    return (
        layout.build_link(text, layout.format_url("data", query), data_upload=item.name) + warning
    )


DATA_PAGE = Page("data", "Your data", _build_data_layout)

_EQUATION_FIELDS = {
    "equations": (
        "Equations",
        "One on each line: x' = for a flow, x[n+1] = for a map, or a = to name a term. Use "
        f"+ - * / ^, pi, and {', '.join(FUNCTIONS)}.",
    ),
    "parameter": ("Control parameter", "The name of what is varied."),
    "constants": ("Constants", "Such as a = 1, b = 8/3. There may be none."),
    "start": ("Start", "A value for each variable, from which it reaches the state of interest."),
    "train": (
        "Training values",
        "Three or more values of the parameter, on the safe side. With fewer than five, those "
        "midway between them are recorded too.",
    ),
    "range": ("Range", "Two values, between which to look for a transition."),
    "name": ("Name", "For the menu."),
    "dt": ("Time step", "Leave it empty to have it chosen."),
    "second": ("Second parameter", "To map the safe region, name one of the constants."),
    "second_train": ("Its training values", "Two to five."),
    "second_range": ("Its range", "Two values."),
}
_BRUSSELATOR = {
    "parameter": "b",
    "equations": "x' = a - (b + 1)*x + x^2*y\ny' = b*x - x^2*y",
    "constants": "a = 1",
    "start": "x = 1, y = 2",
    "train": "2.1, 2.15, 2.2",
    "range": "1.8, 2.3",
}


def _render_equation_field(key: str, value: str) -> Markup:
    label, meaning = _EQUATION_FIELDS[key]
    common = {
        "id": f"box-{key}",
        "spellcheck": "false",
        "autocapitalize": "off",
        "data_verbatim": True,
    }
    entry = (
        render_tag("textarea", value, rows=max(4, min(value.count("\n") + 2, 20)), **common)
        if key == "equations"
        else render_tag("input", type="text", value=value, autocomplete="off", **common)
    )
    parts = (
        render_tag("label", label, for_=f"box-{key}"),
        entry,
        render_tag("p", meaning, class_="meaning"),
    )
    return render_tag("div", *parts, class_="control", data_key=key)


def _build_equations_layout(state: State) -> Component:
    chooser = render_tag(
        "label", "Or open a system file: ", render_tag("input", type="file", id="system-file")
    )
    return layout.build_text_page(
        render_tag("h1", "Put your own equations under the sliders"),
        render_tag(
            "p",
            "They are solved at the training values, and a reservoir learns from those recordings "
            "alone. Its prediction is then set beside the truth. The address holds it all, so you "
            "can hand it out.",
        ),
        render_tag(
            "div",
            *(_render_equation_field(k, state.query.get(k, "")) for k in _EQUATION_FIELDS),
            class_="system",
        ),
        layout.build_summary(configuration.preparation),
        layout.build_button_row(
            render_button("Open with the sliders", "open-system", class_="primary"), chooser
        ),
        wide=True,
    )


EQUATIONS_PAGE = Page(
    "equations", "Your equations", _build_equations_layout, {"editing": "1", **_BRUSSELATOR}
)
PREPARING_PAGE = Page("", "Your equations", _build_equations_layout, {"editing": "preparing"})
"""Stands in for any page whose equations have a mistake, or have yet to be prepared."""
