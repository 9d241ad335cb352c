"""The list of lessons, and a page for each."""

import json
from functools import partial

from dash import dcc, html
from dash.development.base_component import Component
from markupsafe import Markup

from parc_dash.dashboard import layout
from parc_dash.dashboard.controls import build_control, to_components
from parc_dash.dashboard.lessons import LESSONS, Lesson
from parc_dash.dashboard.pages.base import Page
from parc_dash.dashboard.panels import PANELS
from parc_dash.dashboard.server.config import get_config
from parc_dash.dashboard.state import State, parse_state
from parc_dash.plotting.markup import render_button, render_tag

_DONE_MARK = render_tag("span", " •", render_tag("span", " done", class_="word"), class_="tick")


def _render_lesson_link(lesson: Lesson, text: str, **attributes: object) -> Markup:
    return layout.build_link(text, f"lessons/{lesson.name}", **attributes)


def _build_index_layout(_: State) -> Component:
    items = (
        render_tag(
            "li",
            _render_lesson_link(each, each.title),
            _DONE_MARK,
            render_tag("br"),
            each.summary,
            data_lesson=each.name,
        )
        for each in LESSONS.values()
    )
    introduction = (
        "Each takes a few minutes and needs no background beyond school algebra. Read, "
        "predict, then try."
    )
    return layout.build_text_page(
        render_tag("h1", "Lessons"),
        render_tag("p", introduction),
        render_tag("ol", *items, class_="lessons"),
    )


def _render_progress(lesson: Lesson) -> Markup:
    """Return "3 of 9", and a link to each lesson that shows whether it is done."""
    steps = (
        _render_lesson_link(
            each,
            Markup(number) + _DONE_MARK,
            title=each.title,
            data_lesson=each.name,
            aria_current=each is lesson and "page",
        )
        for number, each in enumerate(LESSONS.values(), start=1)
    )
    count = f"Lesson {list(LESSONS).index(lesson.name) + 1} of {len(LESSONS)}"
    return render_tag(
        "nav", render_tag("span", count), *steps, class_="steps", aria_label="Lessons"
    )


def _render_question(lesson: Lesson) -> Markup:
    # Answering puts back whatever the student has moved, so that the question stays fair.
    start = parse_state({**lesson.state, **lesson.experiment}).to_query()
    keys = (*lesson.controls, *lesson.experiment, *(k for v in lesson.views.values() for k in v))
    choices = (
        render_button(answer, "guess", id=f"guess-{index}", data_guess=outcome)
        for index, (outcome, answer) in enumerate(lesson.choices.items())
    )
    return render_tag(
        "section",
        render_tag("h2", "Predict, then try"),
        render_tag("p", lesson.question),
        layout.build_button_row(*choices),
        render_tag("p", id="quiz", aria_live="polite"),
        render_tag("p", lesson.explanation, class_="explanation"),
        render_tag("p", render_button("Back to the experiment", "experiment"), class_="return"),
        render_tag("p", lesson.further, class_="further"),
        class_="question",
        data_experiment=json.dumps({key: start[key] for key in keys}),
    )


def _render_navigation(lesson: Lesson) -> Markup:
    lessons = list(LESSONS.values())
    index = lessons.index(lesson)
    previous = [
        _render_lesson_link(each, "Previous", class_="button") for each in lessons[:index][-1:]
    ]
    following = [
        _render_lesson_link(each, f"Next: {each.title}", class_="button primary")
        for each in lessons[index + 1 :][:1]
    ] or [layout.build_link("Next: explore on your own", "", class_="button primary")]
    everything = layout.build_link("All lessons", "lessons", class_="button")
    return layout.build_button_row(*previous, everything, *following)


def _build_lesson_layout(lesson: Lesson, state: State) -> Component:
    text = lesson.text.replace("ASSETS/", f"{get_config().prefix}assets/")
    reading = dcc.Markdown(text, mathjax=True, className="reading")
    story = to_components(
        _render_progress(lesson), render_tag("h1", lesson.title), reading, _render_question(lesson)
    )
    sliders = [build_control(key, state, lesson.sliders.get(key)) for key in lesson.controls]
    if lesson.views:
        marks = [key for key in next(iter(lesson.views.values())) if key not in lesson.controls]
        sliders.append(
            render_tag(
                "div", layout.build_choice_buttons(lesson.views, marks), class_="later views"
            )
        )
    sentences = (
        layout.build_summary(PANELS[name], first=not index, covered=name in lesson.covered)
        for index, name in enumerate(lesson.sentences)
    )
    cards = (
        layout.build_card(PANELS[name], eager=True, covered=name in lesson.covered)
        for name in lesson.panels
    )
    stage = to_components(
        html.Div(to_components(*sliders), className="lesson-controls"),
        render_tag("div", *sentences, class_="sentences"),
        layout.build_grid(*cards),
    )
    parts = (
        html.Div(story, className="story"),
        html.Div(stage, className="stage"),
        _render_navigation(lesson),
    )
    return html.Main(to_components(*parts), className="lesson")


LESSON_PAGES = [
    Page("lessons", "Lessons", _build_index_layout),
    *(
        Page(
            f"lessons/{name}",
            each.title,
            partial(_build_lesson_layout, each),
            {**each.state, "lesson": name},
        )
        for name, each in LESSONS.items()
    ),
]
