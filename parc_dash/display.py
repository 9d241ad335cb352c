"""How results show themselves in a notebook. Plotly is loaded only when one is plotted."""
# MERGED DOCSTRING: A progress bar for a terminal or a notebook.

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from typing import Any

lazy from tqdm import tqdm

lazy from parc_dash.plotting.notebook import plot_result


class Plottable:
    """A result that has figures."""

    def plot(self, panel: str | None = None, **options: Any) -> Any:
        """Return one of the page's figures, as a Plotly figure that can be edited.

        Parameters
        ----------
        panel
            Which one. docs/notebooks.md lists them, and so does the error for a wrong name.
        **options
            `column` is "single" or "double", for the size and type of a journal's column. A
            model's figures also take `parameter`, `bounds`, `variable` and `truth`, and a
            watch's take the `time` up to which they show.
        """
        return plot_result(self, panel, **options)


def render_html(
    sentence: str, rows: Sequence[Sequence[str]] = (), notes: Iterable[str] = ()
) -> str:
    """Return a sentence, a table whose first row is its header, and notes. All stay text."""

    def text(cell: str) -> str:
        return escape(cell).replace("$", "<span>$</span>")  # a notebook reads $…$ as mathematics

    lines = (
        "".join(f"<td>{text(c)}</td>" if index else f"<th>{text(c)}</th>" for c in row)
        for index, row in enumerate(rows)
    )
    table = f"<table><tr>{'</tr><tr>'.join(lines)}</tr></table>" if len(rows) > 1 else ""
    return f"<p><b>{text(sentence)}</b></p>{table}" + "".join(
        f"<p>{text(n)}</p>" for n in notes if n
    )


@contextmanager
def show_progress(label: str) -> Iterator[Callable[..., None]]:
    """Yield a function that takes the share done. The bar appears after a second, if watched."""
    if not (sys.stderr and sys.stderr.isatty()) and "ipykernel" not in sys.modules:
        yield lambda *_: None
        return
    with tqdm(total=1.0, desc=label, delay=1, leave=False, bar_format="{l_bar}{bar}|") as bar:

        def show(share: float, *_: object) -> None:
            bar.update(share - bar.n)

        yield show
