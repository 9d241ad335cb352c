"""The controls, the text, the plots and the URL must all show the same state."""

import csv

import pytest
from playwright.sync_api import expect

from testbed.browser_harness import enter_value, get_trace_values, scroll_to_panel, wait_until_ready
from testbed.random_walk import assert_page_matches_url, run_random_walk


def test_the_page_matches_its_url_after_every_random_action(visit):
    assert len(list(run_random_walk(visit(), seed=0, step_count=12))) == 12


@pytest.mark.parametrize("action", ["reset", "back", "preset", "typing"])
def test_setting_the_parameter_stops_playback(visit, action):
    page = visit()
    enter_value(page, "eps", 3.7)
    page.click("text=Play")
    expect(page.locator("#box-eps")).not_to_have_value("3.7")
    if action == "typing":
        page.click("#box-eps", click_count=3)
        page.keyboard.type("3.555\n", delay=100)
    else:
        {
            "reset": lambda: page.click("text=Reset"),
            "back": page.go_back,
            "preset": lambda: page.select_option("#box-preset", "cycle"),
        }[action]()
    wait_until_ready(page)
    assert_page_matches_url(page)
    assert page.input_value("#box-eps") == ("3.555" if action == "typing" else "3.64")


def test_a_pin_applies_to_panels_off_screen_and_to_other_presets(visit):
    page = visit("?eps=3.5", viewport={"width": 1440, "height": 400})
    scroll_to_panel(page, "phase")
    scroll_to_panel(page, "series")
    enter_value(page, "eps", 3.78)
    page.click("[data-action=pin]")
    page.select_option("#box-preset", "cycle")
    expect(page.locator(".pinned").first).to_contain_text("the paper's settings): At ε = 3.78 ")
    scroll_to_panel(page, "phase")
    amplitude = max(get_trace_values(page, "phase", "Pinned: Actual"))
    assert amplitude == pytest.approx(0.2345, abs=0.003)


def test_a_rejected_value_is_explained_at_its_input_and_changes_nothing(visit):
    page = visit("?m=200")
    scroll_to_panel(page, "snippet")
    enter_value(page, "m", 5000)
    expect(page.locator("#problem-m")).to_be_in_viewport()
    expect(page.locator("#box-m")).to_have_accessible_description(
        "The size must be a whole number from 2 to 2,000, not “5000”. It stays at 200."
    )
    assert (page.input_value("#box-m"), page.url[-6:]) == ("200", "?m=200")
    enter_value(page, "m", "2,000")
    expect(page.locator("#problem-m")).to_contain_text("could mean 2000 or 2")
    assert page.input_value("#box-m") == "200"
    enter_value(page, "m", "100,0")
    expect(page.locator("#problem-m")).to_have_count(0)
    assert (page.input_value("#box-m"), page.url[-6:]) == ("100", "?m=100")


def test_a_noncanonical_url_adds_no_history_entry(visit, server):
    page = visit("lessons")
    page.goto(server.url + "?preset=cycle&hide=m,sigma")
    enter_value(page, "eps", 3.7)
    for _ in range(2):
        page.go_back()
        wait_until_ready(page)
    assert page.url.endswith("lessons")
    for _ in range(2):
        page.go_forward()
        wait_until_ready(page)
    assert page.input_value("#box-eps") == "3.7"


def export_csv(page, panel):
    page.click(f"#panel-{panel} summary")
    with page.expect_download() as download:
        page.click(f"#panel-{panel} [data-action=save-csv]")
    page.keyboard.press("Escape")
    expect(page.locator(f"#panel-{panel} summary")).to_be_focused()
    table = {}
    for name, x, y, *_ in list(csv.reader(download.value.path().read_text().splitlines()))[1:]:
        table.setdefault(name, []).append((float(x), float(y or "nan")))
    legend = page.locator(f"#panel-{panel} .key button").all_inner_texts()
    assert [entry for entry in legend if not any(name.startswith(entry) for name in table)] == []
    return table


def test_a_csv_export_contains_results_and_no_guides_or_cursors(visit):
    page = visit("?eps=3.5")
    spectrum = export_csv(page, "spectrum")
    assert set(spectrum) == {"Eigenvalues", "Actual", "Predicted"}
    assert {y for _, y in spectrum["Predicted"]} == {0}
    exponents = export_csv(page, "lyapunov")
    assert set(exponents) == {"Free", "Driven", "Closed loop"}
    assert exponents["Free"][0] == pytest.approx((0.0108, -4.53), abs=0.02)  # ln ρ
    scroll_to_panel(page, "diagram")
    assert "ε" not in export_csv(page, "diagram")
    export_csv(visit("lyapunov"), "curve")


def test_the_preset_select_keeps_the_focus_across_page_loads(visit):
    page = visit("?preset=logistic")
    page.focus("#box-preset")
    for key, expected in (("ArrowDown", "rossler"), ("ArrowUp", "logistic")):
        page.keyboard.press(key)
        wait_until_ready(page)
        expect(page.locator("#box-preset")).to_be_focused()
        assert expected in page.url


@pytest.mark.parametrize("path", ["", "?projector=1", "lyapunov"])
def test_the_first_screen_fits_a_laptop(visit, path):
    page = visit(path, viewport={"width": 1280, "height": 800})
    for panel in page.locator(".first-screen .panel").all():
        expect(panel).to_be_in_viewport(ratio=1)


def test_the_explorer_keeps_its_settings_when_the_preset_changes(visit):
    page = visit("lyapunov?theme=dark&hide=gain&mode=driven&m=100")
    expect(page.get_by_role("heading", name="Why does a large ρ kill chaos?")).to_be_visible()
    page.click("text=Flooded")
    page.click(".more summary")
    page.select_option("#box-preset", "logistic")
    wait_until_ready(page)
    expect(page.get_by_role("button", pressed=True, name="Flooded")).to_be_visible()
    expect(page.locator("#slider-gain")).to_be_hidden()
    assert f"At ρ = {page.input_value('#box-rho')} (the raw" in page.inner_text("#stability")
    assert "driven exponent" in page.inner_text("#stability")
    assert "theme=dark&hide=gain" in page.get_attribute("#carry", "href")


def test_the_closed_loop_curve_contains_the_exponent_of_the_summary(visit):
    page = visit("lyapunov?mode=closed-loop&sigma=1&m=60&preset=logistic")
    radii, values = (get_trace_values(page, "curve", "Closed-loop exponent", axis) for axis in "xy")
    assert f"{abs(values[radii.index(3)]):.3f} per step" in page.inner_text("#stability")
