"""Load tests of a class. All traffic is on loopback, and every loop has a deadline."""

import tempfile
import threading
import time
from contextlib import ExitStack
from functools import cache
from urllib.parse import urlsplit

import numpy as np

from benchmarks.releases import FIRST_RELEASE, CpuMeter, measure_memory, run_server
from benchmarks.students import DRAG_SECONDS, Student, generate_drags
from benchmarks.tables import benchmark, format_duration
from testbed.browser_harness import (
    VIEWPORT,
    drag_slider,
    get_slider_range,
    launch_chromium,
    run_celery_worker,
    run_redis,
    wait_until_ready,
)


@cache
def _record_page_requests():
    """Return the (path, body) of each request with which Chromium loads the page's layout."""
    requests = []
    with run_server() as server, launch_chromium() as browser:
        page = browser.new_page(viewport=VIEWPORT)
        page.on("request", lambda sent: requests.append((urlsplit(sent.url).path, sent.post_data)))
        page.goto(server.url)
        wait_until_ready(page)
    return [(path, body) for path, body in requests if path not in ("/panels", "/sweep")]


def _drag_in_browser(server, seed, seconds):
    """Yield once the page has loaded, and again after `seconds` of drags."""
    with launch_chromium() as browser:
        page = browser.new_page(viewport=VIEWPORT)
        page.goto(f"{server.url}?seed={seed}")
        wait_until_ready(page)
        yield
        start_time = time.monotonic()
        for drag in generate_drags(seed, seconds):
            low, high = get_slider_range(page, drag.key)
            time.sleep(max(0, start_time + drag.start_time - time.monotonic()))
            start, stop = ((value - low) / (high - low) for value in (drag.start, drag.stop))
            drag_slider(page, drag.key, start, stop, DRAG_SECONDS)
        time.sleep(max(0, start_time + seconds - time.monotonic()))
        yield


def _replay_drags(server, seed, seconds):
    """Do what `_drag_in_browser` does, with a `Student` in place of the browser."""
    student = Student(server.port, _record_page_requests(), seed)
    student.open_page()
    student.poll(time.monotonic() + 3)
    yield
    student.run_drags(time.monotonic(), seconds)
    yield


def _measure_cpu_time(commit, run_student, seed=1, seconds=60):
    """Return the server's CPU seconds between the two yields of `run_student`."""
    with run_server(commit) as server:
        meter, phases, done = (
            CpuMeter(server),
            run_student(server, seed, seconds),
            threading.Event(),
        )
        next(phases)
        meter.wait_until_idle()
        initial_seconds = meter.read()

        def sample_processes():  # a job's process may exit within 0.1 s
            while not done.wait(0.01):
                meter.read()

        threading.Thread(target=sample_processes).start()
        next(phases)
        done.set()
        phases.close()
        return meter.read() - initial_seconds


@benchmark("one_student")
def measure_student_load():
    """Measure the server's CPU time for a minute of drags, now and in the first release."""
    yield f"In Chromium, {FIRST_RELEASE}", "In Chromium, now", "Share", "Replayed, now"
    _record_page_requests()
    first, current = (
        _measure_cpu_time(commit, _drag_in_browser) for commit in (FIRST_RELEASE, None)
    )
    replayed = _measure_cpu_time(None, _replay_drags)
    yield f"{first:.1f} s", f"{current:.1f} s", f"{current / first:.0%}", f"{replayed:.1f} s"


def _run_class(student_count, seconds, celery_worker_count):
    """Return the students, the last of whom runs forecasts, and the memory in MB every 10 s."""
    page_requests = _record_page_requests()
    with ExitStack() as stack:
        settings, processes = {}, []
        if celery_worker_count:
            directory = stack.enter_context(tempfile.TemporaryDirectory())
            url, redis = stack.enter_context(run_redis(directory))
            settings |= {"redis_url": url, "job_slots": 2 * celery_worker_count}
            processes.append(redis)
        server = stack.enter_context(run_server(**settings))
        for _ in range(celery_worker_count):
            processes.append(stack.enter_context(run_celery_worker(server)))
        numbers = range(1, student_count + 2)
        students = [Student(server.port, page_requests, number) for number in numbers]
        for student in students[:-1]:
            student.open_page()
            student.poll(time.monotonic() + 1)
        start_time = time.monotonic()
        targets = [student.run_drags for student in students[:-1]] + [students[-1].run_forecasts]
        threads = [threading.Thread(target=run, args=(start_time, seconds)) for run in targets]
        for thread in threads:
            thread.start()
        memory_samples = []
        while time.monotonic() < start_time + seconds:
            time.sleep(10)
            memory_samples.append(measure_memory(server.process, *processes))
        for thread in threads:
            thread.join()
    return students, memory_samples


def measure_class(student_count, seconds, celery_worker_count=0):
    """Run one class, and return its row of the table."""
    students, memory_samples = _run_class(student_count, seconds, celery_worker_count)

    def collect(attribute):
        return np.concatenate([getattr(student, attribute) for student in students])

    completions, releases = collect("completion_latencies"), collect("release_latencies")
    return (
        student_count,
        f"{celery_worker_count} Celery" if celery_worker_count else "local",
        f"{seconds} s",
        sum(student.failure_count for student in students),
        len(completions),
        f"{(collect('analysis_latencies') <= 5).sum() / len(completions):.0%}",
        f"{(completions <= 5).mean():.0%}",
        f"{(collect('level_counts') > 0).mean():.0%}",
        f"{format_duration(np.median(releases))}, {format_duration(np.quantile(releases, 0.95))}",
        f"{np.median(collect('paint_rates')):.0f}",
        students[-1].forecast_count,
        ", ".join(f"{third.max():.0f}" for third in np.array_split(memory_samples, 3)),
    )


@benchmark("classroom")
def simulate_classroom():
    """Measure classes of 20 and of 30 students with local workers, and of 20 with Celery."""
    yield (
        "Students",
        "Workers",
        "Duration",
        "Failed",
        "Changed networks",
        "Critical value in 5 s",
        "All finished in 5 s",
        "Drags of ε from the sweep",
        "Exact picture: median, 95%",
        "Paints a second, other drags",
        "Forecasts done",
        "Peak MB by thirds",
    )
    for case in ((20, 60), (30, 600), (20, 60, 1), (20, 60, 2)):
        yield measure_class(*case)
