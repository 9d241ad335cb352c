"""The sweep: panels precomputed over the range of ε, so that a drag of ε needs no request.

A frame holds the panels' own content at one value of ε. Frames come in refinement levels: level 0
covers the range coarsely, and each further level halves the gaps. Within a level, each frame is
stored as a patch to the previous one.
"""

import gzip
import json
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from parc_dash.config import format_value
from parc_dash.dashboard.context import FrameContext
from parc_dash.dashboard.panels import PANELS
from parc_dash.dashboard.server import cache
from parc_dash.dashboard.server.jobs import QueueClass
from parc_dash.dashboard.state import ModelSpec, State
from parc_dash.dashboard.tasks import predictions
from parc_dash.dashboard.tasks.base import Task, register_task
from parc_dash.dashboard.tasks.model_analysis import analyze_branches, search_for_crisis

FRAME_COUNT = 201
"""About one frame for each pixel of the slider's track."""
LEVELS = (slice(0, None, 8), slice(4, None, 8), slice(2, None, 4), slice(1, None, 2))
"""The frame indices of each level."""
CUMULATIVE_FRAME_COUNTS = list(accumulate(len(range(FRAME_COUNT)[level]) for level in LEVELS))


def get_parameter_values(state: State, level: int) -> list[float]:
    """Return the values of ε in `level`, all of which are positions of the slider."""
    low, high, step = state.source.slider_range
    step_counts = np.linspace(low / step, high / step, FRAME_COUNT)[LEVELS[level]].round()
    return [float(f"{step_count * step:.14g}") for step_count in step_counts]


def get_sweep_id(state: State) -> str:
    """Return the identifier of the sweep for `state`, or "" until the model has been analysed."""
    if cache.get_value(analyze_branches.get_key(state)) is None:
        return ""
    return f"{cache.make_key(_get_sweep_inputs(state))}-{_has_crisis_result(state):d}"


def make_level_task(state: State, level: int, panel_names: list[str]) -> Task[bytes]:
    """Return the task that renders `level` for those of `panel_names` that follow the sweep."""
    names = sorted(
        name for name in PANELS.keys() & panel_names if PANELS[name].drag_mode == "sweep"
    )
    queue_class = QueueClass.SHORT if state.is_lightweight and level == 0 else QueueClass.PREFETCH
    task = replace(render_level, queue_class=queue_class)
    return task.with_args(str(level), f"{_has_crisis_result(state):d}", *names)


def _get_sweep_inputs(state: State) -> tuple[ModelSpec, int]:
    return state.model_spec, state.view.variable


def _has_crisis_result(state: State) -> bool:
    """Return whether the crisis search has ended, which changes the text of the frames."""
    return cache.get_value(search_for_crisis.get_key(state)) is not None


@register_task("Computing ahead", _get_sweep_inputs)
def render_level(
    spec: ModelSpec, variable: int, level: str, has_crisis_result: str, *panel_names: str
) -> bytes:
    """Return a level as gzipped JSON: a list of [ε, patch to the contents by panel name]."""
    state = State.from_spec(spec, variable)
    values = get_parameter_values(state, int(level))
    analyses = [analyze_branches, *[search_for_crisis] * int(has_crisis_result)]
    known_results: dict[str, object] = {task.name: task.get_result(state) for task in analyses}
    frames, previous_contents, scales = [], None, predictions.get_data_scales(state)
    for value, runs in zip(values, predictions.compare_at_parameters(state, values), strict=True):
        known_results[predictions.compare_runs.name] = runs
        context = FrameContext(state.with_parameter(value), known_results)
        context.scales = scales
        contents = {name: PANELS[name].render(context) for name in panel_names}
        frames.append((format_value(value), compute_patch(previous_contents, contents)))
        previous_contents = contents
        for dependency in context.dependencies:
            if not dependency.task.uses_parameter:
                known_results[dependency.task.name] = dependency.progress.value
    return gzip.compress(json.dumps(frames, separators=(",", ":")).encode(), 4)


def compute_patch(old: Any, new: Any) -> Any:
    """Return the patch with which `applyPatch` in assets/patch.js turns `old` into `new`.

    If both have the same keys or length, it holds a patch for each key or index that differs.
    Otherwise it is `[new]`.
    """
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        return {key: compute_patch(old[key], new[key]) for key in new if old[key] != new[key]}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return compute_patch(dict(enumerate(old)), dict(enumerate(new)))
    return [new]
