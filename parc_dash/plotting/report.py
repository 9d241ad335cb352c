"""A forecast's findings as one HTML file that needs nothing else."""

import json
from urllib.parse import quote

from markupsafe import Markup

from parc_dash.plotting.findings import SECTION_TITLES, Findings, FindingsV1, ReportSection
from parc_dash.plotting.markup import ASSETS_DIRECTORY, PLOTLY_JS_PATH, render_tag

_MODULE_NAMES = ("dom.js", "legends.js", "overlay.js", "plots.js")
"""assets/plots.js, and the modules that it imports."""
_DRAW_SCRIPT = """import { drawFigure } from "plots.js";
for (const plot of document.querySelectorAll(".plot"))
  drawFigure(plot, JSON.parse(plot.dataset.figure));"""


def render_report(found: Findings | FindingsV1) -> str:
    """Return the findings as a page with its scripts and styles inside it."""
    titles = {"answer": "The answer", **SECTION_TITLES, "read": "What was read"}
    if not found.numbers.get("held_out"):
        del titles["held_out"]
    sections = [
        _render_section(title, found.render_section(name)) for name, title in titles.items()
    ]
    if record := found.numbers.get("provenance"):
        rows = [["What", "Value"], *([key, json.dumps(value)] for key, value in record.items())]
        sections.append(_render_section("To reproduce it", ReportSection(rows=rows)))
    styles = "".join(
        (ASSETS_DIRECTORY / name).read_text("utf-8") for name in ("palette.css", "page.css")
    )
    head = Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width">')
    head += render_tag("title", "Forecast · parc-dash") + render_tag("style", Markup(styles))
    body = render_tag(
        "main", render_tag("h1", "Forecast of a transition"), *sections, class_="prose roomy stack"
    )
    return "<!doctype html>" + str(
        render_tag("html", render_tag("head", head), render_tag("body", body, _render_scripts()), lang="en")
    )


def _render_scripts() -> Markup:
    """Return Plotly, an import map that embeds the modules as data URLs, and the drawing code."""
    imports = {}
    for name in _MODULE_NAMES:
        # A data URL cannot resolve a relative import, so those become bare specifiers.
        source = (ASSETS_DIRECTORY / name).read_text("utf-8").replace('from "./', 'from "')
        imports[name] = f"data:text/javascript,{quote(source)}"
    return (
        render_tag("script", Markup(PLOTLY_JS_PATH.read_text("utf-8")))
        + render_tag("script", Markup(json.dumps({"imports": imports})), type="importmap")
        + render_tag("script", Markup(_DRAW_SCRIPT), type="module")
    )


def _render_section(title: str, content: ReportSection) -> Markup:
    parts = [render_tag("div", render_tag("h2", title), class_="heading")]
    if "figure" in content:
        parts.append(render_tag("div", class_="key"))
        parts.append(render_tag("div", class_="plot", data_figure=json.dumps(content["figure"])))
    if rows := content.get("rows"):
        lines = (
            render_tag("tr", *(render_tag("td" if index else "th", cell) for cell in row))
            for index, row in enumerate(rows)
        )
        parts.append(render_tag("div", render_tag("table", *lines), class_="table"))
    words = render_tag("p", content.get("text", ""), class_="words")
    return render_tag("section", *parts, words, class_="panel" + " plotted" * ("figure" in content))
