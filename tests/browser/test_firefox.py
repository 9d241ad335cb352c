"""The features that depend most on the browser, in Firefox through its Marionette protocol."""

import os

import pytest
from marionette_driver import By, Wait
from marionette_driver.marionette import Marionette

from parc_dash.datasets.samples import make_sample_csv
from testbed.browser_harness import find_free_port
from testbed.programs import require_program

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def firefox(tmp_path):
    binary = os.environ.get("FIREFOX") or require_program("firefox-esr", "firefox")
    download_preferences = {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}
    driver = Marionette(
        bin=binary,
        port=find_free_port(),
        headless=True,
        prefs=download_preferences | {"browser.download.alwaysOpenPanel": False},
        workspace=str(tmp_path),
        gecko_log=str(tmp_path / "firefox.log"),
    )
    driver.start_session()
    driver.set_window_rect(width=1440, height=1000)
    yield driver
    driver.cleanup()


def test_dragging_history_download_and_upload(firefox, server, tmp_path):
    def find_element(selector):
        return firefox.find_element(By.CSS_SELECTOR, selector)

    def wait_until(condition):
        script = f"const $ = (css) => document.querySelector(css); return {condition}"
        Wait(firefox, timeout=90).until(lambda _: firefox.execute_script(script), message=condition)

    def assert_parameter_shown(value):
        wait_until(f"$('#verdict')?.textContent.includes('ε = {value} ')")
        wait_until("$('[data-state=ready][data-sweep=complete]')")
        assert find_element("#box-eps").get_property("value") == value

    firefox.navigate(server.url)
    assert_parameter_shown("3.64")
    mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
    mouse.pointer_move(0, 0, origin=find_element("#slider-eps [role=slider]")).pointer_down()
    mouse.pointer_move(-100, 0, duration=600, origin="pointer").perform()
    wait_until("$('#panel-series canvas')")
    firefox.actions.release()
    wait_until("location.search.startsWith('?eps=3.')")
    dragged_value = firefox.get_url().partition("=")[2]
    assert float(dragged_value) < 3.55
    assert_parameter_shown(dragged_value)

    firefox.go_back()
    assert_parameter_shown("3.64")
    firefox.go_forward()
    assert_parameter_shown(dragged_value)

    find_element("#panel-series summary").click()
    for extension, signature in (("csv", b"\xef\xbb\xbfseries"), ("png", b"\x89PNG")):
        find_element(f"#panel-series [data-action=save-{extension}]").click()
        path = tmp_path / f"series-paper-cycle-eps-{dragged_value}.{extension}"
        Wait(firefox, timeout=30).until(lambda _, path=path: path.exists() and path.stat().st_size)
        assert path.read_bytes().startswith(signature)

    (tmp_path / "mine.csv").write_text(make_sample_csv())
    firefox.navigate(server.url + "data")
    wait_until("$('[data-state=ready] #files')")
    find_element("#files").send_keys(str(tmp_path / "mine.csv"))
    wait_until("$('#panel-preview .trace')")
    assert "mine.csv" in find_element(".kept").text
