import csv
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from testbed.browser_harness import (
    Server,
    drag_slider,
    enter_value,
    get_trace_values,
    scroll_to_panel,
    wait_for_sweep,
    wait_until_ready,
)

SLIDERS = ("m", "rho", "sigma", "alpha", "kb", "eps")
PANELS = ("series", "eigenvalues", "spectrum", "lyapunov")
RECORD_PAINTS = """window.paints = []; window.$ = (css) => document.querySelector(css);
document.addEventListener("parc:drawn", ({detail}) => paints.push(
  [detail.eps, $(".sentence .words").textContent, $("#box-eps").value]))"""


def test_the_first_screen_shows_a_trained_model_with_all_sliders_and_panels(visit):
    page = visit()
    expect(page.locator("#verdict")).to_have_text(
        re.compile(r"oscillates.*Hopf.*3\.62.*true value 3\.625, error")
    )
    for selector in [
        *(f"#slider-{key}" for key in SLIDERS),
        *(f"#panel-{name}" for name in PANELS),
    ]:
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)
    assert len(get_trace_values(page, "eigenvalues", "All")) == 300
    peak_frequencies = get_trace_values(page, "spectrum", "Predicted peaks", "x")
    assert peak_frequencies == pytest.approx([0.7162], abs=1e-3)
    for key in SLIDERS:
        expect(page.locator(f"#slider-{key} [role=slider]")).to_have_accessible_name(
            re.compile(r"\w")
        )


@pytest.mark.parametrize(("key", "start", "stop"), [("eps", 0.9, 0.2), ("rho", 0.05, 0.2)])
def test_a_drag_paints_intermediate_states_and_ends_on_its_last_position(visit, key, start, stop):
    page = visit()
    page.evaluate(
        "key => { window.paints = new Set(); "
        "document.addEventListener('parc:drawn', ({detail}) => paints.add(detail[key])); }",
        key,
    )
    drag_slider(page, key, start, stop, 2.5)
    wait_until_ready(page)
    assert page.evaluate("paints.size") > 2
    value = page.get_attribute(f"#slider-{key} [role=slider]", "aria-valuenow")
    assert float(page.input_value(f"#box-{key}")) == pytest.approx(float(value))
    reloaded = visit("?" + page.url.partition("?")[2])
    expected = get_trace_values(reloaded, "series", "Predicted")
    assert get_trace_values(page, "series", "Predicted") == expected
    assert reloaded.inner_text("#verdict") == page.inner_text("#verdict")


@pytest.mark.parametrize("path", ["?rho=0.3", "lessons/transition?guess=cycle"])
def test_dragging_and_playing_the_parameter_need_no_request(visit, path):
    page, requests = visit(path), []
    wait_for_sweep(page)
    page.evaluate(RECORD_PAINTS)
    page.on("request", lambda request: requests.append(request.url))
    track = page.locator("#slider-eps .dash-slider-track").bounding_box()
    page.mouse.move(track["x"] + 0.9 * track["width"], track["y"] + 2)
    page.mouse.down()
    page.mouse.move(track["x"] + 0.2 * track["width"], track["y"] + 2, steps=40)
    assert requests == []
    assert page.locator("#panel-series canvas").count() == 1
    page.mouse.up()
    wait_until_ready(page)
    assert page.locator("canvas").count() == 0
    if "lessons" not in path:
        page.click("text=Play")
        request_count, paint_count = len(requests), page.evaluate("paints.length")
        page.wait_for_function(f"() => paints.length > {paint_count + 20}")
        assert all(url.endswith("/sweep") for url in requests[request_count:])
    paints = page.evaluate("paints")
    assert len(paints) > 10
    assert all(f"At ε = {value} " in text and typed == value for value, text, typed in paints)


def test_keyboard_exact_values_and_history(visit):
    page = visit("?eps=3.624")
    assert "comes to rest" in page.inner_text("#verdict")
    page.locator("#slider-eps [role=slider]").press("ArrowRight")
    wait_until_ready(page)
    assert page.url.endswith("eps=3.625")
    enter_value(page, "eps", "3,70051")
    assert "ε = 3.70051 " in page.inner_text("#verdict")
    page.select_option("#box-preset", "logistic")
    expect(page.locator("#verdict")).to_contain_text("flip")
    page.go_back()
    expect(page.locator("#verdict")).to_contain_text("ε = 3.70051 ")
    page.go_back()
    expect(page.locator("#box-eps")).to_have_value("3.625")
    page.go_forward()
    expect(page.locator("#box-eps")).to_have_value("3.70051")


def test_a_failure_clears_the_previous_plot_and_the_page_recovers(visit):
    page = visit()
    enter_value(page, "sigma", 0)
    expect(page.locator("#panel-series")).to_contain_text("no loops")
    assert page.locator("#panel-series .trace").count() == 0
    enter_value(page, "sigma", "<b>x</b>")
    expect(page.locator("#problem-sigma")).to_contain_text("<b>x</b>")
    enter_value(page, "sigma", 0.1)
    assert page.locator("#panel-series .trace").count() > 0


def test_zoom_survives_a_slider_move(visit):
    page = visit()
    box = page.locator("#panel-spectrum .nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 50, box["y"] + 30)
    page.mouse.down()
    page.mouse.move(box["x"] + 200, box["y"] + 150, steps=4)
    page.mouse.up()
    get_x_range = "document.querySelector('#panel-spectrum .plot')._fullLayout.xaxis.range"
    zoomed_range = page.evaluate(get_x_range)
    drag_slider(page, "eps", 0.9, 0.7, 0.6)
    wait_until_ready(page)
    assert zoomed_range[0] > 0
    assert page.evaluate(get_x_range) == zoomed_range


def test_a_legend_entry_toggles_its_traces_and_is_exported(visit):
    page = visit()
    lines = page.locator("#panel-series .trace")
    entry = page.locator("#panel-series").get_by_role("button", name="Actual", exact=True)
    entry.click()
    enter_value(page, "eps", 3.7)
    expect(lines).to_have_count(2)
    entry.click()
    expect(lines).to_have_count(4)
    page.click("#panel-series summary")
    with page.expect_download() as download:
        page.click("#panel-series [data-action=save-svg]")
    assert ">Predicted</text>" in download.value.path().read_text()


def test_playback_and_a_click_on_the_diagram_set_the_parameter(visit):
    page = visit()
    page.click("text=Play")
    expect(page.locator("#box-eps")).to_have_value(re.compile(r"3\.5"))
    page.click("text=Pause")
    area = scroll_to_panel(page, "diagram").locator(".nsewdrag").bounding_box()
    page.mouse.click(area["x"] + 0.75 * area["width"], area["y"] + 0.3 * area["height"])
    expect(page.locator("#box-eps")).to_have_value(re.compile(r"^3\.(7|699|701)$"))


def test_the_ensemble_shows_progress_survives_a_reload_can_be_cancelled_and_reports_failures(visit):
    page = visit("?preset=paper-small&members=200")
    panel = scroll_to_panel(page, "ensemble")
    panel.get_by_text("Run").click()
    expect(panel).to_contain_text("reservoirs give no critical value")
    page.reload()
    panel.scroll_into_view_if_needed()
    panel.get_by_text("Cancel").click()  # the job outlived the reload
    expect(panel).to_contain_text("Training reservoirs: cancelled.")
    expect(panel.get_by_text("Run again")).to_be_focused()
    enter_value(page, "members", 5)
    panel.get_by_text("Run").click()
    expect(panel).to_contain_text("of 5 reservoirs")


def test_the_snippet_and_the_csv_reproduce_the_plotted_numbers(visit):
    page = visit(
        "?eps=3.61&rho=0.4&alpha=0.9&seed=5&var=2",
        permissions=["clipboard-read", "clipboard-write"],
    )
    plotted = get_trace_values(page, "series", "Predicted")
    page.click("#panel-series summary")
    for extension, signature in (
        ("svg", b"<svg"),
        ("png", b"\x89PNG"),
        ("csv", b"\xef\xbb\xbfseries"),
    ):
        with page.expect_download() as download:
            page.click(f"#panel-series [data-action=save-{extension}]")
        assert download.value.path().read_bytes().startswith(signature)
    assert download.value.suggested_filename == "series-paper-cycle-eps-3.61.csv"
    rows = list(csv.reader(download.value.path().read_text().splitlines()))
    assert rows[1][-2:] == ["time: the start", "x₂"]
    assert [float(row[2]) for row in rows if row[0] == "Predicted"] == plotted
    scroll_to_panel(page, "snippet").get_by_text("Copy", exact=True).click()
    namespace = {}
    exec(page.evaluate("navigator.clipboard.readText()"), namespace)
    np.testing.assert_allclose(namespace["predicted"][: len(plotted), 2], plotted, atol=1e-7)
    assert namespace["eigenvalues"][0].real == pytest.approx(
        get_trace_values(page, "eigenvalues", "Leading", "x")[0], abs=1e-8
    )
    assert "at {} (90% interval {} to {};".format(
        *namespace["transitions"][0].rounded_values
    ) in page.inner_text("#verdict")


def test_hidden_controls_projector_mode_and_pinning(visit):
    page = visit("?hide=m,sigma,more&projector=1&theme=dark")
    expect(page.locator("#slider-m")).to_be_hidden()
    expect(page.locator(".more")).to_be_hidden()
    assert page.evaluate("document.querySelector('.plot')._fullLayout.font.size") > 16
    pinned_series = get_trace_values(page, "series", "Predicted")
    page.click("[data-action=pin]")
    enter_value(page, "eps", 3.45)
    assert get_trace_values(page, "series", "Pinned: Predicted") == pinned_series
    assert get_trace_values(page, "series", "Predicted") != pinned_series
    assert "projector=1" in page.get_attribute("nav a >> nth=1", "href")


@pytest.mark.slow
def test_a_crisis_preset_draws_its_series_before_the_analysis_ends(visit, tmp_path):
    with Server(tmp_path) as fresh:  # the shared server may have cached the result
        page = visit("?preset=food-chain", server=fresh, wait=False)
        expect(page.locator("#panel-series .trace").first).to_be_attached()
        expect(page.locator(".sentence progress")).to_be_visible()
        wait_until_ready(page)
        assert "crisis at 0.999" in page.inner_text("#verdict")


def test_the_explorer_links_its_panels_and_passes_its_settings_to_the_main_page(visit):
    page = visit("lyapunov")
    assert "this is chaos" in page.inner_text("#stability")
    low, high = get_trace_values(page, "curve", "Peak", "x")
    expect(page.locator("#panel-heatmap .key")).to_contain_text(f"ρ = {low:.2g} to {high:.2g}")
    area = page.locator("#panel-heatmap .nsewdrag").bounding_box()
    page.mouse.click(area["x"] + area["width"] / 8, area["y"] + area["height"] / 4)
    expect(page.locator("#box-gain")).to_have_value("2")
    expect(page.locator("#stability")).to_contain_text(re.compile("ρ = 0.25 .* −0.69"))
    page.click("#carry")
    expect(page.locator("#box-rho")).to_have_value("0.5")
    page.go_back()
    page.click("text=Flooded")
    expect(page.locator("#stability")).to_contain_text(
        re.compile(r"ρ = [67]\..*is −\d.* (9\d|100)% of")
    )


def test_each_kind_of_reservoir_has_its_own_sliders(visit):
    page = visit("?preset=cycle&m=200")
    page.select_option("#box-reservoir", "next-generation")
    expect(page.locator("#slider-degree")).to_be_visible()
    expect(page.locator("#slider-rho")).to_have_count(0)
    expect(page.locator("#panel-lyapunov")).to_contain_text("only to the echo-state")
    enter_value(page, "degree", 3)
    expect(page.locator("#verdict")).to_contain_text("Hopf bifurcation at 3.62")
    assert len(get_trace_values(page, "eigenvalues", "All")) == 4
    page.select_option("#box-reservoir", "delay-line")
    expect(page.locator("#slider-theta")).to_be_visible()
    wait_until_ready(page)
    assert len(get_trace_values(page, "eigenvalues", "All")) == 200


def test_dragging_on_the_parameter_plane_updates_the_panels(visit):
    page = visit("?preset=detuning&reservoir=next-generation")
    assert get_trace_values(page, "plane", "Trained") == pytest.approx([4.8, 5, 5.2] * 3)
    for name in ("True", "Learned Hopf bifurcation"):
        x, y = (np.array(get_trace_values(page, "plane", name, axis), float) for axis in "xy")
        assert np.nanmax(np.abs(x - (1 + y**2 / 4) / 2)) < 0.005
    expect(page.locator("#verdict")).to_contain_text("Δω = 5 the model oscillates")
    box = page.locator("#panel-plane .nsewdrag").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 4, box["y"] + box["height"] / 4, steps=5)
    page.mouse.up()
    expect(page.locator("#verdict")).to_contain_text("the model comes to rest")
    second = float(page.input_value("#box-eps2"))
    assert second == pytest.approx(5.2, abs=0.01)
    expect(page.locator("#verdict")).to_contain_text(f"Δω = {second:g} ")
    expect(page.locator("#verdict")).to_contain_text("Hopf bifurcation at 3.8")
    page.select_option("#box-preset", "logistic")
    expect(page.locator("#verdict")).to_contain_text("flip")
    expect(page.locator("[data-action=play]")).to_have_count(1)
