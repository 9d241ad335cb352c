"""The lessons. Each is a Markdown file here with a TOML header, and is found by itself."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Lesson:
    """Some text, a few live panels, and a question that the computation answers."""

    name: str
    text: str
    title: str
    summary: str
    state: Mapping[str, str]
    """The URL keys that it opens with."""
    controls: list[str]
    sentences: list[str]
    """The text panels above the plots."""
    panels: list[str]
    question: str
    experiment: Mapping[str, str]
    """The URL keys that answering sets."""
    measure: str
    """The function in `panels/teaching.py` that says what happened."""
    choices: Mapping[str, str]
    """The answers on offer, by the outcome that would make each right."""
    explanation: str
    """Describes the plots of the experiment, and is shown only with them."""
    further: str
    """What to try next. It holds wherever the sliders are."""
    covered: Sequence[str] = ()
    """Panels that would give the answer away, and are shown only once the student has guessed."""
    views: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Buttons that set URL keys, which appear once the student has guessed."""
    sliders: Mapping[str, tuple[float, float, float]] = field(default_factory=dict)
    """Low, high and step, where a control's usual slider does not suit."""


def _load_lesson(path: Path) -> Lesson:
    _, header, text = path.read_text("utf-8").split("+++\n", 2)
    text = re.sub(r"\$([.,])", r"\1$", text)  # or a line could break between the two
    return Lesson(path.stem.partition("-")[2], text, **tomllib.loads(header))


LESSONS = {
    each.name: each for each in map(_load_lesson, sorted(Path(__file__).parent.glob("*.md")))
}
