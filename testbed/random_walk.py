"""A seeded random sequence of user actions, after each of which the page must match its URL."""

import random
import re
from functools import partial
from urllib.parse import parse_qsl, urlsplit

import numpy as np

from parc_dash.dashboard.pages import PAGES
from parc_dash.dashboard.state import parse_state
from parc_dash.dashboard.tasks import predictions, radius_scans
from testbed.browser_harness import (
    drag_slider,
    enter_value,
    get_slider_range,
    get_trace_values,
    wait_until_ready,
)

PRESET_NAMES = ("paper-cycle", "cycle", "torus", "logistic", "rossler", "paper-small")
TYPED_RANGES = {"rho": (0.05, 0.9), "kb": (0.2, 1), "alpha": (0.7, 1), "sigma": (0.03, 0.1)}
READ_CONTROLS = """() => [...document.querySelectorAll(".control[data-key]")].map(({dataset}) => {
  const thumb = document.querySelector(`#slider-${dataset.key} [role=slider]`);
  const text = document.getElementById(`box-${dataset.key}`).value;
  return [dataset.key, text, thumb && [+thumb.ariaValueNow, +dataset.low, +dataset.high]];
})"""
IS_IN_VIEWPORT = """name => {
  const box = document.querySelector(`#panel-${name}:not(.blank)`)?.getBoundingClientRect();
  return box && box.bottom > 60 && box.top < innerHeight - 60;
}"""


def _is_visible(page, selector):
    return page.locator(selector).first.is_visible()


def _list_visible_sliders(page, keys):
    return [key for key in keys if _is_visible(page, f"#slider-{key}")]


def _drag_slider(page, rng):
    if key := rng.choice(_list_visible_sliders(page, ("eps", "eps", "rho", "kb")) or [""]):
        page.locator(f"#slider-{key}").scroll_into_view_if_needed()
        start, stop = (rng.uniform(0.03, 0.97 if key == "eps" else 0.3) for _ in range(2))
        drag_slider(page, key, start, stop, 0.3)


def _type_value(page, rng):
    if keys := _list_visible_sliders(page, (*TYPED_RANGES, "eps")):
        key = rng.choice(keys)
        bounds = TYPED_RANGES.get(key) or get_slider_range(page, key)
        enter_value(page, key, f"{rng.uniform(*bounds):.4f}" if rng.random() < 0.8 else "-1e99")


def _click_button(action, page, _):
    if _is_visible(page, f"[data-action={action}]"):
        page.click(f"[data-action={action}]")


def _interrupt_playback(page, rng):
    if _is_visible(page, "[data-action=play]"):
        page.click("[data-action=play]")
        page.wait_for_timeout(rng.randrange(100, 700))
        clicks = (partial(_click_button, action) for action in ("play", "reset"))
        rng.choice([*clicks, _select_preset, _reload_page])(page, rng)


def _select_preset(page, rng):
    if _is_visible(page, "#box-preset"):
        page.select_option("#box-preset", rng.choice(PRESET_NAMES))


def _scroll_page(page, rng):
    page.evaluate("y => scrollTo(0, y)", rng.choice([0, 0, 700, 1300]))


def _navigate_back(page, _):
    if page.evaluate("navigation.canGoBack"):
        page.go_back()


def _reload_page(page, _):
    page.reload()


def _open_page(page, rng):
    name = rng.choice(["Reservoir"] * 4 + ["Edge of chaos", "Lessons"])
    page.click(f"header nav >> text={name}")
    if name == "Lessons":
        page.click(f".lessons li:nth-child({rng.choice([2, 3, 4])}) a")


ACTIONS = {
    "drag": _drag_slider,
    "type": _type_value,
    "play": _interrupt_playback,
    "reset": partial(_click_button, "reset"),
    "pin": partial(_click_button, "pin"),
    "scroll": _scroll_page,
    "back": _navigate_back,
    "reload": _reload_page,
    "preset": _select_preset,
    "page": _open_page,
}


def assert_page_matches_url(page):
    """Compare the controls, the summary and the plots with results computed from the URL alone."""
    url = urlsplit(page.url)
    query = {**PAGES[url.path.strip("/")].defaults, **dict(parse_qsl(url.query))}
    state = parse_state(query)
    assert not state.rejections
    expected, controls = state.to_query(), page.evaluate(READ_CONTROLS)
    for key, text, slider in controls:
        assert text == expected[key] or float(text) == float(expected[key]), (key, text)
        if slider:
            position, low, high = slider
            assert abs(position - np.clip(float(text), low, high)) < 1e-9, (key, slider)
    if not controls:
        return
    summary = page.locator(".sentence .words").first.inner_text()
    if _is_visible(page, "#stability"):
        scan = radius_scans.measure_at_radius.get_result(state).scan
        assert f"At ρ = {scan.radii[0]:.3g} " in summary
        assert np.allclose(get_trace_values(page, "curve", "At this ρ"), scan.exponents)
        return
    assert re.match(f"At ε = {state.parameter:.7g} |The model has not learned", summary), summary
    _assert_eigenvalue_matches(page, state, "Leading")
    if _is_visible(page, "#panel-series .main-svg"):
        series = predictions.compare_runs.get_result(state).predicted.series
        actual = get_trace_values(page, "series", "Predicted")
        assert np.allclose(actual[:20], series[:20, 0], atol=1e-5)
    for name in ("diagram", "modulus"):
        if page.evaluate(IS_IN_VIEWPORT, name):
            assert get_trace_values(page, name, "ε", "x")[0] == state.parameter
    if "pin" in query:
        pinned_state = parse_state(dict(parse_qsl(query["pin"])))
        _assert_eigenvalue_matches(page, pinned_state, "Pinned: Leading")
    assert _is_visible(page, "text=Unpin") == ("pin" in query)


def _assert_eigenvalue_matches(page, state, trace_name):
    if _is_visible(page, "#panel-eigenvalues .main-svg"):
        expected = predictions.compare_runs.get_result(state).eigenvalues
        actual = get_trace_values(page, "eigenvalues", trace_name, "x")
        assert np.allclose(actual[:1], expected[:1].real, atol=1e-7)


def run_random_walk(page, seed, step_count):
    """Yield the name of each action, after performing it and checking the page."""
    rng = random.Random(seed)
    for _ in range(step_count):
        name = rng.choice([*ACTIONS, "drag", "type"])
        ACTIONS[name](page, rng)
        wait_until_ready(page)
        assert_page_matches_url(page)
        yield name
