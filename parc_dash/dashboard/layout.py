"""The building blocks of pages: header, links, buttons, panel cards and page frames."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

from dash import html
from dash.development.base_component import Component
from markupsafe import Markup

from parc_dash.dashboard.controls import to_components
from parc_dash.dashboard.lessons import LESSONS
from parc_dash.dashboard.panels.base import Panel
from parc_dash.dashboard.server.config import get_config
from parc_dash.plotting.markup import render_button, render_select, render_tag
from parc_dash.plotting.style import COLUMN_SIZES

_MAX_QUERY_LENGTH = 2000
"""A longer query goes in the URL's fragment, as in assets/state.js."""
_NAVIGATION = {
    "": "Reservoir",
    "lyapunov": "Edge of chaos",
    "data": "Your data",
    "equations": "Your equations",
    "lessons": "Lessons",
}


def build_link(text: str, path: str, **attributes: object) -> Markup:
    """Return a link to `path`, which is relative to the app's URL prefix."""
    return render_tag("a", text, href=get_config().prefix + path, **attributes)


def format_url(path: str, query: Mapping[str, str]) -> str:
    """Return the relative URL that opens the page at `path` with `query`."""
    text = urlencode(query)
    return f"{path}{'#' if len(text) > _MAX_QUERY_LENGTH else '?'}{text}"


def build_header(path: str) -> Component:
    """Return the navigation bar, with the section that contains `path` marked as current."""
    section = path.split("/")[0]
    links = (
        build_link(text, target, aria_current=target == section and "page")
        for target, text in _NAVIGATION.items()
    )
    tagline = render_tag("span", "A model learns from safe recordings where a system tips. ")
    lesson_link = build_link("New here? Start with lesson 1.", f"lessons/{next(iter(LESSONS))}")
    toggles = render_button("Projector", "projector"), render_button("Light or dark", "theme")
    children = to_components(
        render_tag("span", "parc-dash", class_="brand"),
        render_tag("nav", *links, aria_label="Pages"),
        Markup() if path else render_tag("p", tagline, lesson_link, class_="welcome"),
        render_tag("div", *toggles, class_="display"),
    )
    return html.Header(children)


def build_button_row(*buttons: Markup) -> Markup:
    """Return `buttons` in a row."""
    return render_tag("div", *buttons, class_="buttons")


def build_choice_buttons(
    changes_by_label: Mapping[str, Mapping[str, str]], active_keys: Sequence[str]
) -> Markup:
    """Return buttons that set URL keys. One is pressed while the state has its `active_keys`."""
    buttons = (
        render_button(
            label,
            "choose",
            data_changes=json.dumps(changes),
            data_active_when=json.dumps({key: changes[key] for key in active_keys}),
        )
        for label, changes in changes_by_label.items()
    )
    return build_button_row(*buttons)


def build_content_button(text: str, action: str) -> Markup:
    """Return a button that is disabled while its panel has no content."""
    return render_button(text, action, disabled=True, data_needs_content=True)


def build_details(summary: str, controls: Iterable[Component | Markup]) -> Component:
    """Return `controls` in a section that is initially collapsed."""
    return html.Details([html.Summary(summary), *to_components(*controls)], className="more")


def build_summary(panel: Panel, *, first: bool = True, covered: bool = False) -> Markup:
    """Return a text panel without a heading. The `first` on a page also shows the notices."""
    return render_tag(
        "div",
        render_tag("p", id="notices", role="alert") if first else "",
        render_tag("p", id=panel.name, class_="words", aria_live="polite"),
        render_tag("p", class_="pinned"),
        render_tag("div", class_="progress"),
        class_="sentence" + " later" * covered,
        data_panel=panel.name,
        data_eager=True,
        data_drag_mode=panel.drag_mode,
    )


def build_card(panel: Panel, *extras: Markup, eager: bool = False, covered: bool = False) -> Markup:
    """Return the empty card that assets/panels.js fills, with `extras` in its heading.

    Unless `eager`, the panel is computed only while it is on screen. If `covered`, it is hidden
    until the lesson's question has been answered.
    """
    # A plot's progress bar is in the heading, where it neither hides nor moves the plot.
    progress = render_tag("div", class_="progress")
    heading = render_tag("h2", panel.title), progress if panel.has_plot else "", *extras
    legend = render_tag("div", class_="key")
    plot = render_tag("div", class_="plot", role="group", aria_label=panel.title)
    cover = render_tag("p", "Make your prediction to uncover this plot.", class_="cover")
    return render_tag(
        "section",
        render_tag("div", *heading, _build_help(panel), class_="heading"),
        legend + plot if panel.has_plot else render_tag("div", class_="table", tabindex=0),
        render_tag("p", class_="words", tabindex=None if panel.has_plot else 0),
        render_tag("div", class_="markup"),
        "" if panel.has_plot else progress,
        cover if covered else "",
        id=f"panel-{panel.name}",
        class_="panel" + " wide" * panel.is_wide + " plotted" * panel.has_plot,
        data_panel=panel.name,
        data_eager=eager,
        data_drag_mode=panel.drag_mode,
        data_click_x=panel.click_keys.get("x"),
        data_click_y=panel.click_keys.get("y"),
    )


def _build_help(panel: Panel) -> Markup:
    """Return the popover with the panel's help text and, for a plot, its download buttons."""
    buttons = (build_content_button(name, f"save-{name.lower()}") for name in ("SVG", "PNG", "CSV"))
    sizes = {"": "as shown", **{name: f"{name} column" for name in COLUMN_SIZES}}
    size_select = render_select(sizes, "", class_="size", aria_label="Size")
    downloads = render_tag("p", "Download ", *buttons, size_select) if panel.has_plot else ""
    label = f"How to read: {panel.title}"
    summary = render_tag("summary", "?", title="How to read this", aria_label=label)
    body = render_tag("div", render_tag("p", panel.help), downloads)
    return render_tag("details", summary, body, class_="help")


def build_grid(*cards: Markup) -> Markup:
    """Return `cards` in two columns."""
    return render_tag("div", *cards, class_="grid")


def build_first_screen(summary: Panel, *cards: Markup) -> Markup:
    """Return the text panel `summary` above a grid of `cards` that fills the window."""
    return render_tag("div", build_summary(summary), build_grid(*cards), class_="first-screen")


def build_sidebar_page(
    title: str, controls: Iterable[Component | Markup], *results: Markup, about: str = ""
) -> Component:
    """Return a page with `controls` beside `results`. Without `about`, the title is invisible."""
    attributes: dict[str, Any] = {"aria-label": "Controls"}
    sidebar = html.Section(to_components(*controls), className="controls", **attributes)
    introduction = render_tag("h1", title) + render_tag("p", about)
    heading = render_tag("div", introduction, class_="about" if about else "visually-hidden")
    children = to_components(heading, sidebar, render_tag("div", *results, class_="results"))
    return html.Main(children, className="sidebar-page")


def build_text_page(*children: Component | Markup, wide: bool = False) -> Component:
    """Return a page with a single column."""
    return html.Main(to_components(*children), className="prose" + " roomy" * wide)
