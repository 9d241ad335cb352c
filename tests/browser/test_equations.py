import re

from playwright.sync_api import expect

from testbed.browser_harness import TIMEOUT_SECONDS, wait_until_ready

TIMEOUT = {"timeout": 1000 * TIMEOUT_SECONDS}


def test_typed_equations_open_on_the_main_page_and_become_an_exercise(visit, browser):
    page = visit("equations")
    page.fill("#box-equations", "x[n+1] = b*x(1 - x)")
    for key, text in {
        "name": "<i>Mine",
        "start": "x = 0.4",
        "train": "2.7, 2.8, 2.9",
        "range": "2.6, 3.2",
    }.items():
        page.fill(f"#box-{key}", text)
    expect(page.locator("#preparation")).to_contain_text("A * is missing", **TIMEOUT)
    page.fill("#box-equations", "x[n+1] = b*x*(1 - x)")
    page.click("text=Open with the sliders")
    expect(page.locator("#verdict")).to_contain_text(
        re.compile("flip at .*true value 3,"), **TIMEOUT
    )
    assert page.locator("#box-preset option:checked").inner_text() == "<i>Mine"
    page.select_option("#box-reservoir", "next-generation")
    page.wait_for_selector("#slider-degree")
    wait_until_ready(page)
    assert "At b = 2.9" in page.inner_text("#verdict")

    page.goto(page.url + "&beta=0.01")
    wait_until_ready(page)
    untuned_url = page.url
    page.click("[data-action=tune]")
    page.wait_for_url(lambda url: url != untuned_url, **TIMEOUT)
    assert "beta=" in page.url
    page.click("#panel-scores [data-action=run]", **TIMEOUT)
    page.wait_for_selector("#panel-scores .hm", state="attached", **TIMEOUT)
    wait_until_ready(page)
    page.click("#panel-scores summary")
    page.select_option("#panel-scores .size", "single")
    with page.expect_download() as download:
        page.click("#panel-scores [data-action=save-svg]")
    assert 'width="325"' in download.value.path().read_text("utf-8")

    page.click("[data-action=exercise]")
    link = page.locator("a.shared").evaluate("a => a.href", **TIMEOUT)
    assert "equations" not in link
    with browser.new_context() as student_context:
        student = student_context.new_page()
        student.goto(link)
        student.click("#panel-answer [data-action=run]", **TIMEOUT)
        expect(student.locator("#panel-answer .words")).to_contain_text("a flip near", **TIMEOUT)
        page.on("dialog", lambda dialog: dialog.accept())
        page.click("li:has(a.shared) [data-action=delete]")
        expect(page.locator("a.shared")).to_have_count(0, **TIMEOUT)
        student.reload()
        expect(student.locator("#panel-understood .words")).to_contain_text(
            "was deleted", **TIMEOUT
        )


def test_edit_starts_from_a_preset_and_a_file_fills_the_form(visit, tmp_path):
    page = visit("?preset=logistic")
    page.click("a:text-is('Edit')", **TIMEOUT)
    expect(page.locator("#box-equations")).to_have_value("x[n+1] = r*x*(1 - x)", **TIMEOUT)
    assert page.input_value("#box-constants") == ""
    (path := tmp_path / "own.toml").write_text(
        'parameter = "k"\nequations = ["u\' = k - u^2"]\nstart = { u = 1 }\n'
        "train = [1, 2, 3]\nrange = [-1, 3]\n"
    )
    page.set_input_files("#system-file", path)
    expect(page.locator("#preparation")).to_have_text("A flow in u.", **TIMEOUT)
