"""The panel registry. A panel is a titled box on a page, and the function that fills it."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, TypedDict

from markupsafe import Markup

from parc_dash.dashboard.context import RenderContext, ResultPendingError
from parc_dash.dashboard.state import NotApplicableError
from parc_dash.exceptions import ParcError
from parc_dash.plotting.style import Figure


class PanelContent(TypedDict, total=False):
    """What a panel shows. The browser inserts `text` and `rows` as text, never as HTML."""

    figure: Figure
    text: str
    rows: list[list[str]]
    """A table whose first row is its header."""
    markup: Markup
    """Controls or links, escaped by `render_tag`."""
    link: str
    """The query string of the page's link to the main page."""
    values: dict[str, str]
    """Values that the result determines, for controls to display, by URL key."""
    changes: dict[str, str]
    """URL keys to set, if the user has just requested this result."""
    reopen: bool
    """Whether the page layout must be rebuilt."""
    tone: Literal["good", "bad"]
    """Styles the text as a correct answer or as a failure."""


PanelRenderer = Callable[[RenderContext], PanelContent]
DragMode = Literal["sweep", "keep", "dim"]
"""What a panel shows while ε is dragged: the frames of the precomputed sweep; its last figure, with
the cursor moved and `HIDDEN_IN_DRAG` traces hidden; or its last content, dimmed."""


@dataclass(frozen=True)
class Panel:
    """A registered panel."""

    name: str
    """Its id in requests and lessons. Its element's id is `panel-<name>`."""
    title: str
    help: str
    renderer: PanelRenderer
    has_plot: bool
    is_wide: bool
    drag_mode: DragMode
    click_keys: Mapping[str, str]
    """The URL key that a click on the plot sets, by axis: "x" or "y"."""

    def render(self, context: RenderContext) -> PanelContent | None:
        """Return the content or an error message, or None while a required result is pending."""
        if context.state.has_rejected_equations:  # the cache has evicted the page's experiment
            return {"reopen": True}
        try:
            return self.renderer(context)
        except ResultPendingError:
            return None
        except NotApplicableError as error:
            return {"text": str(error)}
        except ParcError as error:
            return {"text": str(error), "tone": "bad"}
        except Exception:
            logging.getLogger(__name__).exception("The %s panel failed.", self.name)
            return {"text": "This could not be computed with these settings.", "tone": "bad"}


PANELS: dict[str, Panel] = {}


def register_panel(
    name: str,
    title: str,
    *,
    plot: bool = True,
    wide: bool = False,
    drag: DragMode = "dim",
    **click_keys: str,
) -> Callable[[PanelRenderer], PanelRenderer]:
    """Register a renderer as `PANELS[name]`. Its docstring is the help text that users read."""

    def register(renderer: PanelRenderer) -> PanelRenderer:
        help_text = " ".join((renderer.__doc__ or "").split())
        PANELS[name] = Panel(name, title, help_text, renderer, plot, wide, drag, click_keys)
        return renderer

    return register
