import pytest
from playwright.sync_api import expect

from testbed.browser_harness import (
    TIMEOUT_SECONDS,
    VIEWPORT,
    Server,
    launch_chromium,
    wait_until_ready,
)

expect.set_options(timeout=1000 * TIMEOUT_SECONDS)


@pytest.fixture(scope="session")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def server(browser, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture
def visit(browser, server):
    """Open a path in a new browser profile. Fail on console errors and on external requests."""
    shared_server, contexts, errors = server, [], []

    def record_message(message, server):
        # A test's own server stops before its pages close.
        is_disconnection = server is not shared_server and "net::ERR_" in message.text
        if message.type in ("error", "warning") and not is_disconnection:
            errors.append(message.text)

    def record_request(request, server):
        if not request.url.startswith((f"http://127.0.0.1:{server.port}/", "blob:", "data:")):
            errors.append(request.url)

    def visit(path="", server=shared_server, wait=True, allow_errors=False, **options):
        contexts.append(browser.new_context(**{"viewport": VIEWPORT} | options))
        page = contexts[-1].new_page()
        if not allow_errors:
            page.on("console", lambda message: record_message(message, server))
            page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: record_request(request, server))
        page.goto(server.url + path)
        if wait:
            wait_until_ready(page)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not errors
