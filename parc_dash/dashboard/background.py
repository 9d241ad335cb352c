"""The function that job workers call, and the warm-up tasks that are queued at start-up.

Importing this module registers every task.
"""

from contextlib import suppress
from importlib.metadata import version
from typing import Any

import brotli

from parc_dash.dashboard import sweep
from parc_dash.dashboard.context import BlockingContext
from parc_dash.dashboard.pages.workbenches import FIRST_SCREEN_PANELS
from parc_dash.dashboard.server import cache, jobs
from parc_dash.dashboard.server.backends import CacheUnavailableError
from parc_dash.dashboard.server.jobs import JobSpec, ProgressReporter, QueueClass
from parc_dash.dashboard.state import ModelSpec, State, parse_state
from parc_dash.dashboard.tasks.base import Task, register_task, resolve_task, select_model
from parc_dash.datasets.presets import PRESETS
from parc_dash.plotting.markup import PLOTLY_JS_PATH

PLOTLY_VERSION = version("plotly")


def run_job(spec: JobSpec, report_progress: ProgressReporter) -> object:
    """Run the task that `spec` names, and return its result."""
    state = parse_state(spec.query, spec.visitor, wait=True)
    return resolve_task(spec).run(state, report_progress, *spec.args)


def queue_warm_up() -> None:
    """Queue the warm-up tasks whose results are not cached, the default preset's first."""
    states = [parse_state({"preset": name}) for name in PRESETS]
    calls: list[tuple[Task[Any], State]] = [(precompute_first_screen, state) for state in states]
    calls.insert(1, (compress_plotly, states[0]))
    with suppress(CacheUnavailableError):
        new_jobs = {
            key: task.create_job(state, "server")
            for task, state in calls
            if cache.get_value(key := task.get_key(state), skip_memory=True) is None
        }
        jobs.update_queue(new_jobs, {})


@register_task("Getting ready", select_model, QueueClass.WARM_UP)
def precompute_first_screen(spec: ModelSpec) -> bool:
    """Cache all that the main page's first screen needs, including its sweep."""
    context = BlockingContext(state := State.from_spec(spec))
    for panel in FIRST_SCREEN_PANELS:
        panel.render(context)
    panel_names = [panel.name for panel in FIRST_SCREEN_PANELS]
    for level in range(len(sweep.LEVELS)):
        sweep.make_level_task(state, level, panel_names).get_result(state)
    return True


@register_task("Compressing Plotly", lambda _: PLOTLY_VERSION, QueueClass.WARM_UP)
def compress_plotly(plotly_version: str) -> bytes:
    """Return plotly.js at maximum Brotli compression: 25% smaller, but too slow for a request."""
    data: bytes = brotli.compress(PLOTLY_JS_PATH.read_bytes(), lgwin=24)
    return data
