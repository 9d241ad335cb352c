"""A student's drags, and an HTTP client that replays them as assets/scheduler.js would."""

import gzip
import http.client
import json
import threading
import time
from typing import NamedTuple

import numpy as np

from parc_dash.dashboard.pages.workbenches import FIRST_SCREEN_PANELS
from parc_dash.dashboard.sweep import CUMULATIVE_FRAME_COUNTS

DRAG_SECONDS = 0.5
IDLE_MS = 250
SLIDER_RANGES = {
    "eps": (3.4, 3.8, 0.001),
    "rho": (0.05, 0.9, 0.01),
    "kb": (0.2, 1, 0.01),
    "alpha": (0.6, 1, 0.01),
    "sigma": (0.01, 0.1, 0.005),
}
INITIAL_VALUES = {"eps": 3.64, "rho": 0.18, "kb": 0.52, "alpha": 1.0, "sigma": 0.03}
LEVEL_COUNT = next(
    index + 1
    for index, frame_count in enumerate(CUMULATIVE_FRAME_COUNTS)
    if frame_count / 3 / DRAG_SECONDS > 40
)
"""The levels of the sweep that the page loads if each drag covers a third of the slider."""
DRAG_MODES = {panel.name: panel.drag_mode for panel in FIRST_SCREEN_PANELS}


class Drag(NamedTuple):
    """A move of one slider from `start` to `stop`, which takes `DRAG_SECONDS`."""

    start_time: float
    key: str
    start: float
    stop: float

    def format_value(self, fraction):
        """Return the slider's position after `fraction` of the drag."""
        step = SLIDER_RANGES[self.key][2]
        return f"{round((self.start + fraction * (self.stop - self.start)) / step) * step:.6g}"


def generate_drags(seed, seconds):
    """Return the drags of a student who moves ε every 2 s and a hyperparameter every 15 s."""
    rng, values, drags = np.random.default_rng(seed), dict(INITIAL_VALUES), []
    moves = [(start_time, "eps") for start_time in np.arange(rng.uniform(0, 2), seconds, 2)]
    for start_time in np.arange(rng.uniform(0, 15), seconds, 15):
        moves.append((start_time, str(rng.choice(list(SLIDER_RANGES)[1:]))))
    for start_time, key in sorted(moves):
        if drags:
            start_time = max(start_time, drags[-1].start_time + DRAG_SECONDS + 0.1)
        drags.append(Drag(start_time, key, values[key], rng.uniform(*SLIDER_RANGES[key][:2])))
        values[key] = drags[-1].stop
    return drags


class Student:
    """Sends the requests that a browser would, and records the latencies."""

    def __init__(self, port, page_requests, number):
        self.port, self.page_requests, self.number = port, page_requests, number
        self.cookie, self.query, self.responses = {}, {}, {}
        self.poll_time = self.throttle_seconds = 0
        self.sweep_id, self.level_count = "", 0
        self.failure_count = self.forecast_count = 0
        self.model_change_time, self.is_analysis_pending = None, False
        # Seconds from a change of model to its critical value, and to all panels and level 0.
        self.analysis_latencies, self.completion_latencies = [], []
        # For each drag of ε: seconds from its release to the exact result, and the levels loaded.
        self.release_latencies, self.level_counts = [], []
        self.paint_rates = []  # for each drag of a hyperparameter

    def fetch(self, path, body=None):
        """Send one request, count it if it fails, and return the status and the body."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        headers = {"Content-Type": "application/json", "Accept": "text/html", **self.cookie}
        headers["Accept-Encoding"] = "gzip"  # over plain HTTP, browsers accept nothing better
        try:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            if cookie := response.getheader("Set-Cookie"):
                self.cookie = {"Cookie": cookie.split(";")[0]}
            self.failure_count += response.status >= 300
            return response.status, response.read()
        except OSError:
            self.failure_count += 1
            return 0, b""
        finally:
            connection.close()

    def _post(self, path, panels, **fields):
        message = {"tab": str(self.number), "query": self.query, "panels": list(panels), **fields}
        return self.fetch(path, json.dumps(message))

    def request_panels(self, panels, drag_target="none", **fields):
        """Request `panels`, and record their responses and the time of the next poll."""
        status, data = self._post("/panels", panels, drag_target=drag_target, **fields)
        if status != 200:
            return
        data = data if data.startswith(b"{") else gzip.decompress(data)
        self.failure_count += b"could not be computed" in data or b'"status":"failed"' in data
        response = json.loads(data)
        self.responses |= response["panels"]
        self.throttle_seconds = response["throttle_ms"] / 1000
        delays_ms = filter(None, (panel["poll_ms"] for panel in response["panels"].values()))
        self.poll_time = time.monotonic() + min(delays_ms, default=IDLE_MS) / 1000
        if response["sweep_id"] != self.sweep_id:
            self.sweep_id, self.level_count = response["sweep_id"], 0
            if self.sweep_id:
                threading.Thread(target=self._load_sweep, args=[self.sweep_id], daemon=True).start()

    def _load_sweep(self, sweep_id):
        panels, attempt = [name for name, mode in DRAG_MODES.items() if mode == "sweep"], 0
        while self.sweep_id == sweep_id and self.level_count < LEVEL_COUNT:
            status, data = self._post("/sweep", panels, level=self.level_count)
            if status == 200:
                self.level_count, attempt = self.level_count + (self.sweep_id == sweep_id), 0
            else:
                delay_ms = (status == 202 and json.loads(data)["poll_ms"]) or 2000
                time.sleep(delay_ms / 1000 * (1 + min(attempt, 20) / 4))
                attempt += 1

    def poll(self, deadline, drag_target="none"):
        """Poll the pending panels until the monotonic time `deadline`."""
        while (now := time.monotonic()) < deadline:
            pending = {name: panel for name, panel in self.responses.items() if panel["pending"]}
            if self.is_analysis_pending and self.sweep_id:
                self.analysis_latencies.append(now - self.model_change_time)
                self.is_analysis_pending = False
            is_complete = not pending and self.level_count and drag_target == "none"
            if self.model_change_time and is_complete:
                self.completion_latencies.append(now - self.model_change_time)
                self.model_change_time = None
            if drag_target == "parameter":
                pending = {
                    name: panel
                    for name, panel in pending.items()
                    if DRAG_MODES[name] == "keep"
                    and not all(task["uses_parameter"] for task in panel["tasks"])
                }
            if pending and now >= self.poll_time:
                etags = {name: panel["etag"] for name, panel in pending.items()}
                self.request_panels(pending, drag_target, etags=etags)
            else:
                is_waiting = pending or self.model_change_time
                time.sleep(min(deadline - now, 0.025 if is_waiting else np.inf))

    def perform_drag(self, drag):
        """Move a slider, and release it."""
        start_time, paint_count, is_parameter = time.monotonic(), 0, drag.key == "eps"
        end_time = start_time + DRAG_SECONDS
        request_time = start_time if self.throttle_seconds > 0.35 else 0
        if is_parameter:
            self.level_counts.append(self.level_count)
        elif self.model_change_time:
            self.completion_latencies.append(np.inf)
        while (fraction := (time.monotonic() - start_time) / DRAG_SECONDS) < 1:
            if is_parameter and self.level_count:
                self.poll(end_time, "parameter")
            elif time.monotonic() >= request_time + self.throttle_seconds:
                self.query = self.query | {drag.key: drag.format_value(fraction)}
                request_time = time.monotonic()
                self.request_panels(DRAG_MODES, "parameter" if is_parameter else "model")
                paint_count += 1
            time.sleep(1 / 60)
        self.query = self.query | {drag.key: drag.format_value(1)}
        self.request_panels(DRAG_MODES)
        if is_parameter:
            self.release_latencies.append(time.monotonic() - end_time)
        else:
            self.model_change_time, self.is_analysis_pending = end_time, True
            self.paint_rates.append(paint_count / DRAG_SECONDS)

    def open_page(self):
        """Load the page, and choose a seed that no other student has."""
        for path, body in self.page_requests:
            self.fetch(path, body)
        self.query = {"seed": str(self.number)}
        self.request_panels(DRAG_MODES)

    def run_drags(self, start_time, seconds):
        """Perform the student's drags, and allow 6 s more for the last results."""
        for drag in generate_drags(self.number, seconds):
            self.poll(start_time + drag.start_time)
            self.perform_drag(drag)
        self.poll(start_time + seconds + 6)
        if self.model_change_time:
            self.completion_latencies.append(np.inf)
        self.sweep_id = ""

    def run_forecasts(self, start_time, seconds):
        """Keep one forecast running at all times."""
        self.fetch("/")
        while time.monotonic() < start_time + seconds:
            self.query = json.loads(self.fetch("/uploads/example/recordings", "")[1])
            self.responses = {"answer": {"pending": True}}
            while self.responses["answer"]["pending"] and time.monotonic() < start_time + seconds:
                self.request_panels(["answer"], switches={"forecast": True})
                time.sleep(max(0, self.poll_time - time.monotonic()))
            self.forecast_count += not self.responses["answer"]["pending"]
