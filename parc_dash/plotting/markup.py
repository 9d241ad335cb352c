"""Where the browser-side files are: inside the package when installed, beside it in a checkout."""
# MERGED DOCSTRING: Writing HTML in which users' text stays text.

from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from markupsafe import Markup

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
ASSETS_DIRECTORY = (
    _PACKAGE_DIRECTORY / "assets"
    if (_PACKAGE_DIRECTORY / "assets").is_dir()
    else _PACKAGE_DIRECTORY.parent / "assets"
)
PLOTLY_JS_PATH = Path(str(files("plotly") / "package_data" / "plotly.min.js"))

_VOID_ELEMENTS = ("input", "img", "br")


def render_tag(element: str, /, *children: str, **attributes: object) -> Markup:
    """Return an element. Children and attribute values are escaped unless they are `Markup`.

    `class_` and `aria_label` become `class` and `aria-label`. None and False are left out.
    """
    written = Markup("").join(
        Markup(' {}="{}"').format(
            name.rstrip("_").replace("_", "-"), "" if value is True else value
        )
        for name, value in attributes.items()
        if value is not None and value is not False
    )
    opening = Markup("<{}{}>").format(element, written)
    if element in _VOID_ELEMENTS:
        return opening
    return opening + Markup("").join(children) + Markup("</{}>").format(element)


def render_button(text: str, action: str, **attributes: object) -> Markup:
    """Return a button that runs one of `parc.actions` in the browser."""
    return render_tag("button", text, type="button", data_action=action, **attributes)


def render_select(options: Mapping[str, str], chosen: str, **attributes: object) -> Markup:
    """Return a menu of texts by value."""
    items = (
        render_tag("option", text, value=key, selected=key == chosen)
        for key, text in options.items()
    )
    return render_tag("select", *items, **attributes)
