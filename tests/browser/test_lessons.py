import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from parc_dash.dashboard.lessons import LESSONS
from testbed.browser_harness import enter_value, scroll_to_panel, wait_until_ready

ANSWERS = {
    "reservoir": "No, it strays",
    "transition": "It comes to rest",
    "eigenvalues": "Two",
    "torus": "It mixes two rhythms",
    "failure": "No, it cannot",
    "edge-of-chaos": "The chaos disappears",
    "collapse": "A fall with no recovery",
    "ramp": "A larger one",
    "one-record": "It stays where it is",
}


def assert_accessible(page):
    serious_violations = [
        (violation["id"], violation["nodes"][0]["html"])
        for violation in Axe().run(page).response["violations"]
        if violation["impact"] in ("serious", "critical")
    ]
    assert serious_violations == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("name", LESSONS)
def test_each_lesson_grades_a_wrong_and_a_correct_answer(visit, name):
    page = visit(f"lessons/{name}", wait=False)
    wrong = next(text for text in LESSONS[name].choices.values() if text != ANSWERS[name])
    expect(page.locator(".sentence .words").first).not_to_be_empty()
    lesson = LESSONS[name]
    expect(page.locator(".cover:visible")).to_have_count(len({*lesson.covered} & {*lesson.panels}))
    expect(page.locator(".steps")).to_contain_text(f"{list(LESSONS).index(name) + 1} of 9")
    for answer, feedback in ((wrong, "Not so."), (ANSWERS[name], "Right.")):
        page.get_by_role("button", name=answer, exact=True).click()
        expect(page.locator("#quiz")).to_contain_text(feedback)
    expect(page.locator(".cover:visible")).to_have_count(0)
    for plot in page.locator(".panel").all():
        expect(plot).to_be_in_viewport(ratio=0.9)
    assert_accessible(page)


def test_the_grade_persists_and_the_explanation_is_shown_only_for_the_experiment(visit):
    page = visit("lessons/transition")
    assert not re.search(r"3\.62|true transition", page.inner_text("main"))
    page.click("text=It comes to rest")
    expect(page.locator(".explanation")).to_be_visible()
    expect(page.locator("#placing")).to_contain_text("3.62")
    enter_value(page, "eps", 3.7)
    page.reload()
    expect(page.locator("#quiz")).to_contain_text("Right. With ε = 3.5 ")
    expect(page.locator(".explanation")).to_be_hidden()
    page.click("text=Back to the experiment")
    expect(page.locator(".explanation")).to_be_visible()
    page.click("text=All lessons")
    expect(page.locator(".lessons .done")).to_contain_text(["Learning a transition"])


@pytest.mark.parametrize("name", LESSONS)
def test_answering_changes_only_keys_that_have_a_control(name):
    lesson = LESSONS[name]
    assert set(lesson.experiment) <= {*lesson.controls, *next(iter(lesson.views.values()), ())}


def test_on_a_phone_the_slider_stays_visible_and_is_large_enough_to_touch(visit):
    page = visit("lessons/torus", viewport={"width": 390, "height": 844}, has_touch=True)
    thumb = page.locator("#slider-eps [role=slider]")
    for name in ("phase", "eigenvalues"):
        scroll_to_panel(page, name)
        expect(thumb).to_be_in_viewport(ratio=1)
    assert thumb.bounding_box()["width"] >= 28


def test_on_a_projector_the_unit_circle_is_large(visit):
    page = visit("lessons/torus?projector=1", viewport={"width": 1280, "height": 800})
    assert page.locator("#panel-eigenvalues .js-line").first.bounding_box()["width"] > 150


@pytest.mark.parametrize(("theme", "width"), [("light", 1366), ("dark", 390)])
@pytest.mark.parametrize("path", ["", "lyapunov", "data", "lessons"])
def test_pages_are_accessible_and_fit_the_screen(visit, path, theme, width):
    page = visit(path, color_scheme=theme, viewport={"width": width, "height": 800})
    if path == "data":
        page.click("text=Try example data")
        page.wait_for_selector("#panel-preview .trace")
        wait_until_ready(page)
    assert_accessible(page)
