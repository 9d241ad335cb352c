"""Server faults while a page is open. Each fault must end in recovery or a clear message."""

import shutil
from contextlib import suppress

import pytest
from playwright.sync_api import expect

from testbed.browser_harness import (
    Server,
    enter_value,
    find_free_port,
    get_trace_values,
    kill_tree,
    run_celery_worker,
    run_redis,
    scroll_to_panel,
    wait_until_ready,
)


def assert_series_matches(page, model, parameter):
    actual = get_trace_values(page, "series", "Predicted")
    assert actual == pytest.approx(model.predict(parameter, len(actual))[:, 0], abs=1e-6)


def test_the_page_survives_killed_workers_a_corrupt_cache_and_a_restart_during_a_drag(
    visit, model, tmp_path
):
    with Server(tmp_path, host="127.0.0.1", url_prefix="/lab/", access_key="word") as server:
        page = visit("data" + server.key_query, server=server, allow_errors=True)
        page.click("text=Try example data")
        page.wait_for_selector("#panel-preview .trace")
        upload_url = page.url
        page.goto(server.url)
        wait_until_ready(page)

        for child in server.process.children():  # the web processes and the supervisor
            child.kill()
        enter_value(page, "eps", 3.6)
        assert_series_matches(page, model, 3.6)

        for entry in list((tmp_path / "cache").rglob("*.val")):
            with suppress(FileNotFoundError):
                entry.write_bytes(entry.read_bytes()[:-9] + b"damaged")
        enter_value(page, "eps", 3.61)
        assert_series_matches(page, model, 3.61)

        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        enter_value(page, "eps", 3.62)
        assert_series_matches(page, model, 3.62)

        track = page.locator("#slider-eps .dash-slider-track").bounding_box()
        page.mouse.move(track["x"] + track["width"] / 2, track["y"] + 2)
        page.mouse.down()
        server.stop()
        page.mouse.move(track["x"] + track["width"] / 4, track["y"] + 2, steps=5)
        page.mouse.up()
        expect(page.locator("#notices")).to_contain_text("cannot be reached")
        assert "stale" in page.get_attribute("#panel-series", "class")
        server.start()
        wait_until_ready(page)
        assert_series_matches(page, model, float(page.input_value("#box-eps")))
        expect(page.locator("#notices")).to_be_empty()

        page.goto(upload_url)
        expect(page.locator("#panel-understood")).to_contain_text("3.74")


def test_a_changed_access_key_is_reported_and_the_request_is_retried(visit, model):
    page = visit(allow_errors=True)
    page.route("**/panels", lambda route: route.fulfill(status=401, body="<p>Enter the key"))
    page.fill("#box-eps", "3.7")
    page.press("#box-eps", "Enter")
    expect(page.locator("#notices")).to_contain_text("The access key has changed.")
    page.unroute("**/panels")
    wait_until_ready(page)
    assert_series_matches(page, model, 3.7)
    expect(page.locator("#notices")).to_be_empty()


def test_an_unanswered_request_times_out_and_is_sent_again(visit, model):
    page, unanswered = visit(), []
    page.route("**/panels", lambda route: unanswered.append(route), times=1)
    enter_value(page, "eps", 3.7)
    assert unanswered
    assert_series_matches(page, model, 3.7)


@pytest.mark.slow
def test_a_preset_selected_during_a_restart_loads_afterwards(visit, tmp_path):
    with Server(tmp_path) as server:
        page = visit(server=server, allow_errors=True)
        server.stop()
        page.select_option("#box-preset", "logistic")
        expect(page.locator("#notices")).to_contain_text("cannot be reached")
        server.start()
        expect(page.locator("#verdict")).to_contain_text("flip")


def list_workers(server):
    """Return the processes that run jobs, which the supervisor's fork server has started."""
    descendants = server.process.children(recursive=True)
    return [process for process in descendants if server.process in process.parents()[2:]]


def test_a_killed_job_is_run_again(visit, tmp_path):
    with Server(tmp_path) as server:
        page = visit("?preset=logistic&members=60", server=server)
        panel = scroll_to_panel(page, "ensemble")
        panel.get_by_text("Run").click()
        expect(panel.locator("progress[value]")).to_be_attached()
        assert list_workers(server)
        for worker in list_workers(server):
            worker.kill()
        expect(panel).to_contain_text("of 60 reservoirs")


def test_a_long_job_shows_progress_and_times_out(visit, tmp_path):
    with Server(tmp_path, job_seconds=4) as server:
        page = visit("?m=2000&sigma=1&rho=5", server=server, wait=False)
        expect(page.locator(".sentence progress")).to_be_visible()
        expect(page.locator("#verdict")).to_contain_text("stopped after 4 s")


def test_celery_runs_the_jobs_and_recovers_from_a_redis_restart(visit, model, tmp_path):
    port = find_free_port()
    with (
        run_redis(tmp_path, port) as (url, redis),
        Server(tmp_path, redis_url=url) as server,
        run_celery_worker(server),
    ):
        page = visit(server=server)
        assert "cycle of period" in page.inner_text("#verdict")  # computed by a job
        assert not list_workers(server)
        assert not (tmp_path / "cache").exists()

        kill_tree(redis)
        page.fill("#box-eps", "3.7")
        page.press("#box-eps", "Enter")
        expect(page.locator(".sentence")).to_contain_text("cannot reach Redis")
        assert_series_matches(page, model, 3.7)

        with run_redis(tmp_path, port):
            expect(page.locator("#verdict")).to_contain_text("cycle of period")
