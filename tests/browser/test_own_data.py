import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from parc_dash.datasets.samples import make_sample_csv
from testbed.browser_harness import enter_value, get_trace_values, wait_until_ready


def test_an_upload_is_forecast_downloaded_and_opened_on_the_main_page(visit, tmp_path):
    (tmp_path / "runs.csv").write_text(make_sample_csv().replace("x1", "<img src=x>", 1))
    page = visit("data?theme=dark")
    page.set_input_files("#files", tmp_path / "runs.csv")
    expect(page.locator("#panel-understood")).to_contain_text("<img src=x>")
    page.select_option("#box-role0", "ignored")
    expect(page.locator("#panel-understood")).to_contain_text("one can be watched at a time")
    page.select_option("#box-role0", "parameter")
    page.click("#panel-answer [data-action=run]")
    page.click("#panel-answer >> text=Cancel")
    page.click("#panel-answer [data-action=run]")
    expect(page.locator("#panel-answer")).to_contain_text(
        re.compile(r"Hopf bifurcation near ε = 3\.62")
    )
    for label, name in (
        ("Report", "report.html"),
        ("Numbers", "numbers.json"),
        ("Model", "model.npz"),
    ):
        with page.expect_download() as download:
            page.get_by_role("link", name=label, exact=True).click()
        download.value.save_as(tmp_path / name)
    assert json.loads((tmp_path / "numbers.json").read_text())["status"] == "transition"
    report = page.context.browser.new_page()
    report.goto((tmp_path / "report.html").as_uri())
    expect(report.locator(".js-plotly-plot")).to_have_count(7)
    report.close()

    other_visitor = visit("data?" + page.url.partition("?")[2])
    expect(other_visitor.locator("#panel-understood")).to_contain_text("another browser")
    assert "runs.csv" not in other_visitor.inner_text("main")

    page.click("text=Open with the sliders")
    expect(page.locator("#verdict")).to_contain_text("Hopf bifurcation at 3.62")
    assert "theme=dark" in page.url
    wait_until_ready(page)
    assert get_trace_values(page, "series", "Actual")
    assert page.locator("img").count() == 0
    other_visitor.goto(page.url)
    expect(other_visitor.locator("#notices")).to_contain_text("another browser")

    other_visitor.click("text=Your data")
    other_visitor.set_input_files("#files", tmp_path / "model.npz")
    expect(other_visitor.locator("#verdict")).to_have_text(page.inner_text("#verdict"))


def test_a_click_on_a_mode_forecasts_from_its_band(visit, tmp_path):
    times, rng, rows = np.arange(800) / 10, np.random.default_rng(0), []
    for load in (0.2, 0.4, 0.6, 0.8):
        poles = np.array([-0.03 + 0.6j, -0.15 * (1 - load) + 2j, -0.2 + 6j])
        x = np.exp(np.outer(times, poles)).real.sum(axis=1) + rng.normal(0, 0.01, 800)
        rows += [f"{load},{time},{value:.4f}" for time, value in zip(times, x, strict=True)]
    (tmp_path / "rig.csv").write_text("\n".join(["parameter,time (s),x", *rows]))
    page = visit("data")
    page.set_input_files("#files", tmp_path / "rig.csv")
    page.click("#panel-answer [data-action=run]")
    expect(page.locator("#panel-answer")).to_contain_text("Hopf bifurcation near")
    expect(page.locator("#panel-modes .key")).to_contain_text("Mode 3: 0.955 Hz")
    assert get_trace_values(page, "modes", "Mode 3: 0.955 Hz") == pytest.approx([0.2] * 4, 0.1)

    point = page.locator("#panel-modes .scatterlayer .trace:has(.point)").nth(2).locator(".point")
    point.nth(1).scroll_into_view_if_needed()
    point.nth(1).click(force=True)
    expect(page.locator("#panel-answer")).to_contain_text("No transition")
    expect(page.locator("#box-band_high")).to_have_value("1.05")
    expect(page.locator("#panel-modes .key")).to_have_text("Mode 1: 0.955 Hz")
    enter_value(page, "band_low", 2)
    expect(page.locator("#panel-answer")).to_contain_text("must rise from 0 or more")
    for key in ("band_low", "band_high"):
        enter_value(page, key, "")
    expect(page.locator("#panel-answer")).to_contain_text("Hopf bifurcation near")


def write_ring_downs(directory, names):
    """Write a ring-down file for each of `names`, whose first sample is its 1-based index."""
    times = np.arange(300) / 10
    for index, name in enumerate(names, start=1):
        x = index * np.exp(-0.02 * index * times) * np.cos(2 * times)
        rows = np.column_stack([times, x, np.gradient(x)])
        np.savetxt(directory / name, rows, "%.5f", ",", header="time (s),x (mm),v", comments="")
    return [directory / name for name in names]


def test_each_file_has_an_editable_parameter_value(visit, tmp_path):
    page = visit("data")
    page.set_input_files(
        "#files", write_ring_downs(tmp_path, ["a_1.2.csv", "a_1.35.csv", "a_1.5.csv"])
    )
    expect(page.get_by_label("a_1.35.csv")).to_have_value("1.35")
    page.get_by_label("a_1.35.csv").fill("0,9")
    page.keyboard.press("Enter")
    expect(page.locator("#panel-preview .key")).to_contain_text("0.9")
    assert get_trace_values(page, "preview", "a = 0.9")[0] == 2
    expect(page.get_by_label("a_1.5.csv")).to_have_value("1.5")

    page.select_option("#box-role2", "ignored")
    wait_until_ready(page)
    for leave_page in (False, True):
        if leave_page:
            page.get_by_role("link", name="Your data").click()
        with page.expect_navigation():
            page.locator(".kept a").click()
        expect(page.get_by_label("a_1.35.csv")).to_have_value("0,9")
        expect(page.locator("#box-role2")).to_have_value("ignored")

    page.get_by_label("a_1.5.csv").fill("high")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("a_1.5.csv must be a number, not “high”")
    wait_until_ready(page)
    assert page.inner_text("main").count("must be a number") == 1
    assert page.locator("[data-action=run]").count() == 0


def test_a_question_is_answered_by_a_select_or_by_typed_values(visit, tmp_path):
    page = visit("data")
    page.set_input_files("#files", write_ring_downs(tmp_path, ["V150.csv", "V171.csv", "V237.csv"]))
    expect(page.locator("#panel-understood")).to_contain_text("lack a decimal point")
    page.select_option("#box-parameter_from", label="V in the names (150, 171 and 237)")
    expect(page.get_by_label("V237.csv")).to_have_value("237")
    page.select_option("#box-parameter_from", "")
    expect(page.get_by_label("V237.csv")).to_have_value("")
    page.get_by_label("V150.csv").focus()
    page.evaluate("window.inputs = [...document.querySelectorAll('.values input')]")
    for value in ("15", "17.1", "23.7"):
        page.keyboard.type(value, delay=250)  # responses arrive during the typing
        page.keyboard.press("Tab")
    expect(page.locator("#panel-preview .key")).to_contain_text("23.7")
    assert page.evaluate("inputs.every(input => input.isConnected)")
    traces = [get_trace_values(page, "preview", f"ε = {value}") for value in (15, 17.1, 23.7)]
    assert [trace[0] for trace in traces] == [1, 2, 3]


def test_deleting_one_upload_leaves_another_and_its_forecast(visit, server, tmp_path):
    page = visit("data")
    page.on("dialog", lambda dialog: dialog.accept())
    page.set_input_files(
        "#files", write_ring_downs(tmp_path, ["a_1.2.csv", "a_1.35.csv", "a_1.5.csv"])
    )
    expect(page.locator("#panel-preview .key")).to_contain_text("1.35")
    page.click("text=Try example data")
    expect(page.locator(".kept li")).to_have_count(2)
    page.click("#panel-answer [data-action=run]")
    expect(page.locator("#panel-answer progress")).to_be_visible()
    page.reload()
    page.locator(".kept li", has_text="a_1.2.csv").get_by_text("Delete").click()
    expect(page.locator(".kept li", has_text="a_1.2.csv")).to_have_count(0)
    expect(page.locator("#panel-answer")).to_contain_text("Hopf bifurcation near")
    name = page.url.partition("upload=")[2][:16]
    page.reload()
    expect(page.locator("#panel-answer")).to_contain_text("Hopf bifurcation near")
    page.locator(".kept li", has_text="Forecast").get_by_text("Delete").click()
    expect(page.locator("#panel-answer [data-action=run]")).to_be_visible()
    page.locator(".kept li").get_by_text("Delete").click()
    expect(page.locator("#panel-answer")).to_have_count(0)
    assert list(server.directory.rglob(f"*{name}*")) == []


def test_a_drifting_series_is_watched_and_the_time_slider_truncates_it(visit, tmp_path):
    page = visit("data")
    page.click("text=Try a drifting series")
    expect(page.locator("#panel-alarm")).to_contain_text("the way to a fold")
    expect(page.locator("#panel-answer")).to_be_hidden()
    wait_until_ready(page)
    (last,) = get_trace_values(page, "walk", "Now", "x")
    enter_value(page, "moment", 30)
    expect(page.locator("#moment")).to_contain_text("up to 1996")
    assert get_trace_values(page, "walk", "Now", "x")[0] < last - 0.2
    assert max(get_trace_values(page, "approach", "Largest eigenvalue", "x")) < 1997

    noise = np.random.default_rng(0).normal(size=(2, 400))
    sites = zip(("<b>north", "south"), noise, strict=True)
    rows = (f"{site},{year},{x:.3f}" for site, row in sites for year, x in enumerate(row, 1600))
    (tmp_path / "sites.csv").write_text("\n".join(["site,year,count", *rows]))
    page.set_input_files("#files", tmp_path / "sites.csv")
    page.select_option("#box-record", "site <b>north")
    expect(page.locator("#panel-alarm")).to_contain_text("Calm")
    wait_until_ready(page)
    assert get_trace_values(page, "record", "Recorded")[:3] == pytest.approx(noise[0, :3], abs=1e-3)
