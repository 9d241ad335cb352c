"""A real server on loopback and a real Chromium, for the tests and the benchmarks."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
from playwright.sync_api import sync_playwright

from testbed.programs import require_program

TIMEOUT_SECONDS = 300
"""The wait for a page. Jobs run at low priority, so they are slow on a busy machine."""
VIEWPORT = {"width": 1440, "height": 900}
SERVE_COMMAND = [sys.executable, "-c", "from parc_dash.cli import main; main()", "serve"]
_SITECUSTOMIZE = """
import multiprocessing, sys

class EmulatedSys(type(sys)):
    @property
    def platform(self):
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return {platform!r} if caller.startswith("parc_dash") else vars(sys)["platform"]

sys.__class__ = EmulatedSys
multiprocessing.set_start_method({start_method!r})
"""


class Server:
    """`parc-dash serve` with private directories. `settings` become PARC_* variables."""

    def __init__(self, directory, command=SERVE_COMMAND, **settings):
        self.directory, self.command, self.port = directory, command, 0
        settings = {
            "data_dir": directory / "data",
            "cache_dir": directory / "cache",
            "workers": 2,
            "warm_up": False,
        } | settings
        variables = {f"PARC_{name.upper()}": str(value) for name, value in settings.items()}
        self.environment = os.environ | variables

    def start(self):
        """Start the server process, and wait until it prints its address."""
        self.directory.mkdir(exist_ok=True)
        with (self.directory / "log").open("a") as log:
            self.process = psutil.Popen(
                [*self.command, "--port", str(self.port)],
                env=self.environment,
                cwd=self.directory,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        first_line = self.process.stdout.readline()
        match = re.search(r"http://[^:]+:(\d+)(/[^?\s]*)(\S*)", first_line)
        assert match, self.log
        self.port, self.key_query = int(match[1]), match[3]
        self.url = f"http://127.0.0.1:{self.port}{match[2]}"
        return self

    def stop(self):
        """Kill the server and its child processes."""
        kill_tree(self.process)
        self.process.stdout.close()

    @property
    def log(self):
        """The text that the server has logged."""
        return (self.directory / "log").read_text()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


def emulate_platform(platform, directory):
    """Return environment variables under which every Python process takes `platform`'s code path.

    parc_dash sees it as `sys.platform`, and multiprocessing has its default start method.
    """
    start_method = "forkserver" if platform == "linux" else "spawn"
    source = _SITECUSTOMIZE.format(platform=platform, start_method=start_method)
    (directory / "sitecustomize.py").write_text(source)
    paths = filter(None, [str(directory), os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(paths)}


def wait_until(predicate, timeout=TIMEOUT_SECONDS):
    """Poll `predicate`, and return its first true result."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"The condition was still false after {timeout} s."
        time.sleep(0.05)
    return result


def wait_for_port(port):
    """Wait until `port` on loopback accepts connections."""

    def is_listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    wait_until(is_listening)


def kill_tree(process):
    """Kill `process` and all its descendants."""
    with suppress(psutil.NoSuchProcess):
        process.suspend()
        for member in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


@contextmanager
def run_in_background(command, **options):
    """Run `command` for the duration of the context."""
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        kill_tree(process)


def find_free_port():
    """Return an unused TCP port on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def run_redis(directory, port=None):
    """Yield the URL and the process of a Redis that is set up as in compose.yaml."""
    port = port or find_free_port()
    options = f"--bind 127.0.0.1 --port {port} --maxmemory 500mb --maxmemory-policy volatile-lru"
    with run_in_background(
        [require_program("redis-server"), *options.split(), "--save", ""], cwd=directory
    ) as redis:
        wait_for_port(port)
        yield f"redis://127.0.0.1:{port}/0", redis


def run_celery_worker(server, *wrapper):
    """Run a Celery worker with the environment of `server`, inside the `wrapper` command."""
    command = ["-m", "celery", "-A", "parc_dash.dashboard.server.celery_app", "worker"]
    return run_in_background(
        [*wrapper, sys.executable, *command], env=server.environment, cwd=server.directory
    )


@contextmanager
def launch_chromium(*arguments):
    """Run headless Chromium with these extra command-line `arguments`."""
    path = os.environ.get("CHROMIUM") or require_program(
        "chromium", "chromium-browser", "google-chrome"
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=arguments)
        yield browser
        browser.close()


def wait_until_ready(page, timeout=TIMEOUT_SECONDS):
    """Wait until every visible panel shows the final result for the current state."""
    page.wait_for_timeout(80)
    page.wait_for_selector("body[data-state=ready]", timeout=1000 * timeout)
    page.wait_for_timeout(80)


def wait_for_sweep(page):
    """Wait until the page has loaded every level of its sweep."""
    wait_until_ready(page)
    page.wait_for_selector("body[data-sweep=complete]", timeout=1000 * TIMEOUT_SECONDS)


def drag_slider(page, key, start, stop, seconds):
    """Drag a slider between two fractions of its track at up to 60 moves a second, and release."""
    box = page.locator(f"#slider-{key} .dash-slider-track").bounding_box()
    x, y = box["x"] + start * box["width"], box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    start_time = time.perf_counter()
    while (fraction := (time.perf_counter() - start_time) / seconds) < 1:
        page.mouse.move(x + fraction * (stop - start) * box["width"], y)
        move_seconds = time.perf_counter() - start_time - fraction * seconds
        time.sleep(max(0, 1 / 60 - move_seconds))
    page.mouse.move(x + (stop - start) * box["width"], y)
    page.mouse.up()


def get_slider_range(page, key):
    """Return the lowest and highest value of the slider with this URL `key`."""
    control = page.locator(f".control[data-key={key}]")
    return [float(control.get_attribute(f"data-{bound}")) for bound in ("low", "high")]


def get_trace_values(page, panel, name, axis="y"):
    """Return the values of a trace as Plotly holds them."""
    return page.evaluate(
        "([panel, name, axis]) => Array.from(document.querySelector(`#panel-${panel} .plot`)"
        ".data.find(trace => trace.name === name)[axis])",
        [panel, name, axis],
    )


def enter_value(page, key, value):
    """Type `value` into the box with this URL `key`, and press Enter."""
    page.fill(f"#box-{key}", str(value))
    page.press(f"#box-{key}", "Enter")
    wait_until_ready(page)


def scroll_to_panel(page, panel):
    """Scroll `panel` into view, and wait until it is final."""
    page.locator(f"#panel-{panel}").scroll_into_view_if_needed()
    wait_until_ready(page)
    return page.locator(f"#panel-{panel}")
