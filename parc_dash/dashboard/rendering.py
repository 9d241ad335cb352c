"""Responding to a page's requests for its panels and for the levels of its sweep."""

from contextlib import suppress

import pydantic

from parc_dash.dashboard import protocol, sweep
from parc_dash.dashboard.context import Dependency, RequestContext
from parc_dash.dashboard.panels import PANELS
from parc_dash.dashboard.panels.base import Panel, PanelContent
from parc_dash.dashboard.server.backends import CacheUnavailableError
from parc_dash.dashboard.server.jobs import QueueClass
from parc_dash.dashboard.state import State, parse_state

INVALID_REQUEST_MESSAGE = "The request was not understood."
_MIN_THROTTLE_MS, _THROTTLE_PER_BACKLOG_MS, _MAX_THROTTLE_MS = 90, 300, 600
"""The interval between a drag's requests grows with the backlog, so that queued jobs go first."""
_SHORT_POLL_MS, _LONG_POLL_MS, _MAX_POLL_MS = 100, 250, 1200
"""The poll interval for a short job and for a slow one, and its limit in a long queue."""


def render_panels(message: object, visitor: str) -> protocol.PanelsResponse:
    """Render the panels of `message`, a `PanelsRequest`. An invalid message gets only a notice."""
    try:
        request = protocol.PanelsRequest.model_validate(message)
    except pydantic.ValidationError:
        return protocol.PanelsResponse(
            panels={}, notices=[INVALID_REQUEST_MESSAGE], sweep_id="", throttle_ms=_MIN_THROTTLE_MS
        )
    state = parse_state(request.query, visitor)
    context = RequestContext(
        state, request.tab, request.drag_target, request.switches, request.retry
    )
    panels = {
        name: _render_panel(PANELS[name], context, request.etags.get(name))
        for name in request.panels
        if name in PANELS
    }
    notices = state.notices
    try:
        context.submit_jobs()
    except CacheUnavailableError as error:
        task_messages = {task["message"] for panel in panels.values() for task in panel["tasks"]}
        notices += {str(error)} - task_messages
    throttle_ms = _MIN_THROTTLE_MS + int(_THROTTLE_PER_BACKLOG_MS * context.backlog)
    return protocol.PanelsResponse(
        panels=panels,
        notices=notices,
        sweep_id=sweep.get_sweep_id(state),
        throttle_ms=min(_MAX_THROTTLE_MS, throttle_ms),
    )


def get_sweep_level(request: protocol.SweepRequest, visitor: str) -> bytes | protocol.SweepPending:
    """Return a level of the sweep as gzipped JSON if it is cached, and otherwise queue it."""
    state = parse_state(request.query, visitor)
    if request.level >= len(sweep.LEVELS) or state.has_rejected_equations:
        return protocol.SweepPending(poll_ms=None)
    context = RequestContext(state, request.tab)
    progress = context.get_progress(sweep.make_level_task(state, request.level, request.panels))
    with suppress(CacheUnavailableError):  # `render_panels` reports it
        context.submit_jobs()
    if progress.status == "done":
        return bytes(progress.value)
    is_slow = request.level > 0 or not state.is_lightweight
    poll_ms = _compute_poll_delay(progress.status, progress.queue_position, is_slow)
    return protocol.SweepPending(poll_ms=poll_ms or None)


def _render_panel(
    panel: Panel, context: RequestContext, client_etag: str | None
) -> protocol.PanelResponse:
    context.dependencies.clear()
    content = panel.render(context)
    dependencies = {dependency.task.name: dependency for dependency in context.dependencies}
    tasks = [
        _describe_task(dependency, content, context.state)
        for dependency in dependencies.values()
        if dependency.progress.status != "done"
    ]
    etag = " ".join(
        f"{task.name}:{progress.fraction:.3f}:{progress.status == 'failed'}"
        for task, progress, _ in dependencies.values()
    )
    is_pending = any(task["status"] in ("waiting", "queued", "running") for task in tasks)
    is_unchanged = is_pending and etag == client_etag
    delays_ms = (
        _compute_poll_delay(task["status"], task["queue_position"], task["is_slow"])
        for task in tasks
    )
    return protocol.PanelResponse(
        content=None if is_unchanged else content,
        unchanged=is_unchanged,
        etag=etag,
        tasks=tasks,
        pending=is_pending,
        poll_ms=min(filter(None, delays_ms), default=0),
    )


def _describe_task(
    dependency: Dependency, content: PanelContent | None, state: State
) -> protocol.TaskStatus:
    task, progress, is_silent = dependency
    is_message_in_content = content is not None and content.get("text") == progress.message
    return protocol.TaskStatus(
        name=task.name,
        label=task.label,
        uses_parameter=task.uses_parameter,
        is_slow=not is_silent and task.get_queue_class(state) is not QueueClass.SHORT,
        status=progress.status,
        fraction=progress.fraction,
        queue_position=progress.queue_position,
        message="" if is_silent or is_message_in_content else progress.message,
        is_final=is_silent or progress.is_final,
    )


def _compute_poll_delay(status: str, queue_position: int, is_slow: bool) -> int:
    """Return the milliseconds until the next poll, or 0 unless the job is queued or running."""
    if status not in ("queued", "running"):
        return 0
    return min(_MAX_POLL_MS, (_LONG_POLL_MS if is_slow else _SHORT_POLL_MS) * (1 + queue_position))
