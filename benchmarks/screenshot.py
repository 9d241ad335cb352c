"""The README's screenshot."""

import tempfile
from pathlib import Path

from benchmarks.tables import DOCS_DIRECTORY, benchmark
from testbed.browser_harness import VIEWPORT, Server, launch_chromium, wait_until_ready


@benchmark("screenshot")
def take_screenshot():
    """Save a screenshot of the main page."""
    with (
        tempfile.TemporaryDirectory() as directory,
        Server(Path(directory)) as server,
        launch_chromium() as browser,
    ):
        page = browser.new_page(viewport=VIEWPORT)
        page.goto(server.url)
        wait_until_ready(page)
        page.screenshot(path=DOCS_DIRECTORY / "screenshot.png")
    return []
