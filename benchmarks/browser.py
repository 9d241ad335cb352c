"""Frame rates, page weight and latencies, in headless Chromium on the server's machine."""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import parc_dash as parc
from benchmarks.releases import FIRST_RELEASE, CpuMeter, run_server
from benchmarks.tables import benchmark, format_duration
from testbed.browser_harness import (
    VIEWPORT,
    Server,
    drag_slider,
    enter_value,
    launch_chromium,
    wait_until_ready,
)
from testbed.random_walk import run_random_walk

COUNT_PAINTS = """key => {
  Object.assign(window, {painted: new Set(), frameCount: 0, isDragging: false});
  const on = (type, fields) => addEventListener(type, () => Object.assign(window, fields()), true);
  on("pointerdown", () => ({isDragging: true, startTime: performance.now()}));
  on("pointerup", () => ({isDragging: false, endTime: performance.now()}));
  document.addEventListener("parc:drawn", ({detail}) => isDragging && painted.add(detail[key]));
  (function countFrame() { frameCount += isDragging; requestAnimationFrame(countFrame); })();
}"""
WATCH_FOR_PAINT = """([key, value]) => {
  window.isDrawn = false;
  document.removeEventListener("parc:drawn", window.listener);
  window.listener = ({detail}) => { window.isDrawn ||= detail[key] === value; };
  document.addEventListener("parc:drawn", window.listener);
}"""

EMPTY_PAGE = """
import sys, dash
from werkzeug.serving import make_server
app = dash.Dash()
app.layout = [dash.dcc.Graph(figure={"data": [{"y": [1, 2]}]}) for _ in range(4)]
server = make_server("127.0.0.1", 0, app.server, threaded=True)
print(f"http://127.0.0.1:{server.port}/", flush=True)
server.serve_forever()
"""


def _drag_by_touch(page, key, start, stop, seconds):
    """Drag with a touch gesture that the browser synthesises, with no round trip for each move."""
    box = page.locator(f"#slider-{key} .dash-slider-track").bounding_box()
    distance = (stop - start) * box["width"]
    path = {"x": box["x"] + start * box["width"], "y": box["y"] + box["height"] / 2}
    path |= {"xDistance": distance, "speed": round(abs(distance) / seconds)}
    page.context.new_cdp_session(page).send(
        "Input.synthesizeScrollGesture", path | {"gestureSourceType": "touch"}
    )


def _measure_paint_rates(browser, url, key, start, stop, latency, drag=drag_slider):
    """Return the distinct painted positions and the animation frames, per second of a drag."""
    page = browser.new_page(viewport=VIEWPORT, has_touch=drag is _drag_by_touch)
    page.goto(url)
    wait_until_ready(page)
    page.wait_for_timeout(2500)
    network = page.context.new_cdp_session(page)
    network.send("Network.enable")
    unlimited = {"offline": False, "downloadThroughput": -1, "uploadThroughput": -1}
    network.send("Network.emulateNetworkConditions", unlimited | {"latency": latency})
    page.evaluate(COUNT_PAINTS, key)
    drag(page, key, start, stop, 4)
    rates = page.evaluate("[painted.size, frameCount].map(n => 1000 * n / (endTime - startTime))")
    page.close()
    return rates


@benchmark("dragging")
def measure_dragging():
    """Count the different positions that a drag paints, now and in the first release."""
    yield (
        "Drag at m = 300",
        "Paints a second",
        "Range",
        "The browser's frames",
        f"Paints at {FIRST_RELEASE}",
    )
    cases = {
        "ε": ("eps", 0.95, 0.05, 0),
        "ε, with 150 ms of latency": ("eps", 0.95, 0.05, 150),
        "ε, by a finger": ("eps", 0.95, 0.05, 0, _drag_by_touch),
        "ρ": ("rho", 0.03, 0.4, 0),
        "k_b": ("kb", 0.1, 0.5, 0),
        "α": ("alpha", 0.98, 0.4, 0),
        "σ": ("sigma", 0.03, 0.3, 0),
        "m": ("m", 0.1, 0.45, 0),
    }
    with launch_chromium() as browser, run_server() as current, run_server(FIRST_RELEASE) as first:
        for index, (name, arguments) in enumerate(cases.items()):
            queries = [f"?seed={3 * index + trial}" for trial in range(3)]  # so none is cached
            urls = [*(current.url + query for query in queries), first.url + queries[0]]
            results = np.array([_measure_paint_rates(browser, url, *arguments) for url in urls])
            rates, first_paints = results[:3], results[3, 0]
            (paints, frames), (low, _, high) = np.median(rates, axis=0), np.sort(rates[:, 0])
            yield (
                name,
                f"{paints:.1f}",
                f"{low:.1f} to {high:.1f}",
                f"{frames:.0f}",
                f"{first_paints:.1f}",
            )


def _measure_transfer_size(browser, server, host):
    page = browser.new_page(viewport=VIEWPORT, extra_http_headers={"X-Forwarded-For": "127.0.0.1"})
    page.goto(server.url.replace("127.0.0.1", host))
    wait_until_ready(page)
    page.wait_for_timeout(3000)
    total = sum(page.evaluate("performance.getEntries().map(entry => entry.transferSize ?? 0)"))
    page.close()
    return f"{total / 1e6:.2f} MB"


def _measure_heap_size(page):
    session = page.context.new_cdp_session(page)
    session.send("HeapProfiler.collectGarbage")
    usage = session.send("Runtime.getHeapUsage")
    return f"{(usage['usedSize'] + usage.get('backingStorageSize', 0)) / 1e6:.1f}"


@benchmark("weight")
def measure_page_weight():
    """Measure a first visit with its whole sweep, and a tab's memory as the network changes."""
    yield "What", "Now", FIRST_RELEASE
    with (
        # Chromium offers Brotli and Zstandard to loopback, as over HTTPS, but not to an alias.
        launch_chromium(
            "--host-resolver-rules=MAP lab.test 127.0.0.1", "--no-proxy-server"
        ) as browser,
        run_server(warm_up=True, open_access=True) as current,
        run_server(FIRST_RELEASE, open_access=True) as first,
    ):
        CpuMeter(current).wait_until_idle()
        for name, host in (("HTTPS", "127.0.0.1"), ("plain HTTP", "lab.test")):
            sizes = (_measure_transfer_size(browser, server, host) for server in (current, first))
            yield f"First load, compressed as over {name}", *sizes
        page, sizes = browser.new_page(viewport=VIEWPORT), []
        page.goto(current.url)
        for change in range(1, 201):
            enter_value(page, "rho", 0.1 + change / 500)
            sizes += [_measure_heap_size(page)] if change % 50 == 0 or change == 10 else []
        yield "MB in a tab after 10, 50, 100, 150 and 200 networks", ", ".join(sizes), ""


@benchmark("one_state")
def check_state_consistency():
    """Perform random actions, and count those after which the page matches its URL."""
    yield "Seed", "Steps that ended on one state"
    with launch_chromium() as browser, run_server() as server:
        for seed in (1, 2):
            page = browser.new_page(viewport=VIEWPORT)
            page.goto(server.url)
            wait_until_ready(page)
            steps = list(run_random_walk(page, seed, 250))
            yield seed, f"{len(steps)} of 250"
            page.close()


def _wait_for_plots(page):
    page.wait_for_function(
        "() => [...document.querySelectorAll('.js-plotly-plot')].filter(plot => "
        "plot.querySelector('.trace')).length >= 4"
    )


@benchmark("waiting")
def time_page_loads():
    """Time a cold start, and then each user action."""
    yield "From", "To", "Time"
    with launch_chromium() as browser:
        for name, options in (
            (
                "A do-nothing Dash page with four plots",
                {"command": [sys.executable, "-c", EMPTY_PAGE]},
            ),
            ("parc-dash", {"warm_up": True}),
        ):
            times = []
            for _ in range(3):
                with tempfile.TemporaryDirectory() as directory:
                    page, start_time = browser.new_page(viewport=VIEWPORT), time.perf_counter()
                    with Server(Path(directory), workers=4, **options) as server:
                        page.goto(server.url)
                        _wait_for_plots(page)
                        times.append(time.perf_counter() - start_time)
                        page.close()
            yield f"{name}: cold start", "four plots drawn", format_duration(np.median(times))
        with run_server(warm_up=True) as server:
            CpuMeter(server).wait_until_idle()
            yield from _time_user_actions(browser.new_page(viewport=VIEWPORT), server.url)


def _time_action(action, wait=lambda: None):
    start_time = time.perf_counter()
    action()
    wait()
    return format_duration(time.perf_counter() - start_time)


def _time_user_actions(page, url):
    def time_until_plotted(action, panel):
        selector = f"#panel-{panel}:not(.stale) :is(.trace, .hm)"
        script = "selector => document.querySelector(selector)"
        return _time_action(action, partial(page.wait_for_function, script, arg=selector))

    def time_until_painted(action, key, value):
        page.evaluate(WATCH_FOR_PAINT, [key, value])
        return _time_action(action, partial(page.wait_for_function, "() => window.isDrawn"))

    def download(selector):
        with page.expect_download():
            page.click(selector)

    page.goto(url)
    wait_until_ready(page)
    yield "Reload", "four plots drawn", _time_action(page.reload, partial(_wait_for_plots, page))
    for key, value in (("eps", "3.6"), ("rho", "0.3"), ("m", "1000"), ("m", "2000")):
        wait_until_ready(page)
        page.fill(f"#box-{key}", value)
        commit = partial(page.press, f"#box-{key}", "Enter")
        yield f"Typing {key} = {value}", "first picture", time_until_painted(commit, key, value)
    for name in ("torus", "rossler", "lorenz", "ikeda", "food-chain"):
        select = partial(page.select_option, "#box-preset", name)
        yield f"Choosing `{name}`", "first picture", time_until_painted(select, "preset", name)
        page.wait_for_timeout(500)
    open_explorer = partial(page.goto, url + "lyapunov")
    yield "Opening the explorer", "coarse heat map", time_until_plotted(open_explorer, "heatmap")
    wait_until_ready(page)
    page.click("#panel-curve summary")
    for file_format in ("SVG", "PNG", "CSV"):
        save = partial(download, f"#panel-curve [data-action=save-{file_format.lower()}]")
        yield f"Clicking {file_format}", "file saved", _time_action(save)
    open_lesson = partial(page.goto, url + "lessons/transition")
    yield "Opening a lesson", "first plot", time_until_plotted(open_lesson, "series")
    for row_count in (1000, 1_000_000):
        page.goto(url + "data")
        wait_until_ready(page)
        with tempfile.TemporaryDirectory() as directory:
            (path := Path(directory) / "runs.csv").write_bytes(_make_recordings_csv(row_count))
            upload = partial(page.set_input_files, "#files", path)
            yield f"Uploading {row_count:,} rows", "preview", time_until_plotted(upload, "preview")
        run = partial(page.click, "#panel-answer [data-action=run]")
        yield "Running their forecast", "answer", time_until_plotted(run, "backtest")
    save_report = partial(download, "#panel-answer a[href$='report.html']")
    yield "Clicking Report", "file saved", _time_action(save_report)


def _make_recordings_csv(row_count):
    dt = 0.05 if row_count < 50_000 else 0.002
    recordings = parc.simulate("stuart-landau", [3.65, 3.7, 3.75, 3.8], row_count // 4, dt=dt)
    lines = (
        f"{recording.parameter},{step * dt:.3f},{x:.6f},{y:.6f}\n"
        for recording in recordings
        for step, (x, y) in enumerate(recording.values[:, :2].tolist())
    )
    return ("parameter,time,x,y\n" + "".join(lines)).encode()
