"""Render contexts, through which a panel reads the state and the results of tasks."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from parc_dash.dashboard.server import cache, dispatch, jobs
from parc_dash.dashboard.server.backends import CacheUnavailableError
from parc_dash.dashboard.server.jobs import JobProgress, QueueClass
from parc_dash.dashboard.state import NotApplicableError, State
from parc_dash.dashboard.tasks import model_analysis, predictions
from parc_dash.dashboard.tasks.base import Task, resolve_task
from parc_dash.exceptions import ParcError
from parc_dash.inference import results
from parc_dash.inference.signals import DataScales

DragTarget = Literal["none", "parameter", "model"]
"""What the user is changing: nothing, ε, or a setting. Jobs that it would outdate do not start."""

_INTERACTIVE_TIMEOUT_SECONDS = 1.0
"""How long a request waits for its queued interactive jobs, so that a drag still paints."""
_POLL_INTERVAL_SECONDS = 0.01


class ResultPendingError(Exception):
    """A task that the panel requires has no result yet."""


class Dependency(NamedTuple):
    """A task that a panel has requested."""

    task: Task[Any]
    progress: JobProgress
    is_silent: bool = False
    """Whether another panel shows its progress bar and its message."""


@dataclass
class RenderContext(ABC):
    """A state, and access to task results. Subclasses differ in how they obtain a result."""

    state: State
    dependencies: list[Dependency] = field(default_factory=list, init=False)
    _progress_by_task: dict[str, JobProgress] = field(default_factory=dict, init=False)

    @abstractmethod
    def _resolve(self, task: Task[Any]) -> JobProgress: ...

    @cached_property
    def scales(self) -> DataScales:
        """The scales of the training data."""
        return predictions.get_data_scales(self.state)

    def get_progress(self, task: Task[Any]) -> JobProgress:
        """Record `task` as a dependency and return its progress, resolving it once per context."""
        if task.name not in self._progress_by_task:
            self._progress_by_task[task.name] = self._resolve(task)
        self.dependencies.append(Dependency(task, self._progress_by_task[task.name]))
        return self._progress_by_task[task.name]

    def get_result[Result](self, task: Task[Result]) -> Result | None:
        """Return the final or partial result of `task`, or None if it has neither."""
        value: Result | None = self.get_progress(task).value
        return value

    def require_result[Result](self, task: Task[Result]) -> Result:
        """Return the final or partial result, or raise `ResultPendingError` or the task's error."""
        progress = self.get_progress(task)
        if progress.status == "failed":
            raise ParcError(progress.message)
        if progress.value is None:
            raise ResultPendingError
        value: Result = progress.value
        return value

    def silence_dependencies(self, except_task: Task[Any] | None = None) -> None:
        """Keep polling the tasks requested so far, but hide their progress bars and messages."""
        self.dependencies[:] = [
            Dependency(task, progress, is_silent=task is not except_task)
            for task, progress, _ in self.dependencies
        ]

    def discard_result(self, task: Task[Any]) -> None:
        """Delete the cached result of `task`, so that it can run again."""
        cache.delete_value(task.get_key(self.state))
        self._progress_by_task.pop(task.name, None)

    def require_analysis(self) -> results.Result:
        """Return the model's analysis, which `is_pending` until any crisis search has ended."""
        result = self.require_result(model_analysis.analyze_branches)
        return (result.is_pending and self.get_result(model_analysis.search_for_crisis)) or result

    def get_analysis(self) -> results.Result | None:
        """Return what `require_analysis` does, or None if the branch analysis has no result."""
        return self.get_result(model_analysis.analyze_branches) and self.require_analysis()


@dataclass
class RequestContext(RenderContext):
    """The context of an HTTP request. `submit_jobs` queues the tasks that were not cached."""

    tab: str
    drag_target: DragTarget = "none"
    switches: Mapping[str, bool] = field(default_factory=dict)
    """By task name: True if the user has started the task, and False if they have cancelled it."""
    retry: Collection[str] = ()
    """The names of the failed tasks to run again."""
    backlog: float = field(default=0, init=False)
    """The result of `jobs.measure_backlog` at the last `submit_jobs`."""
    _subscriptions: jobs.JobQueue = field(default_factory=dict, init=False)
    _cancellations: dict[str, Collection[str]] = field(default_factory=dict, init=False)
    _start_time: float = field(default_factory=time.monotonic, init=False)

    def submit_jobs(self) -> None:
        """Queue the requested jobs, and unsubscribe this tab from those that `state` outdates."""
        queue, requested, subscriber = self._queue, self._subscriptions, self._tab_subscriber
        for key, job in queue.items():
            if subscriber in job.subscribers and self._is_obsolete(key, job.spec):
                self._cancellations[key] = [subscriber]
        has_new_subscription = any(
            key not in queue or job.subscribers - queue[key].subscribers
            for key, job in requested.items()
        )
        if has_new_subscription or self._cancellations:
            dispatch.notify_supervisor(jobs.update_queue(requested, self._cancellations))
        else:
            dispatch.notify_supervisor(len(requested.keys() & jobs.list_startable(queue)))
        self._subscriptions, self._cancellations, self.backlog = {}, {}, jobs.measure_backlog(queue)
        del self._queue

    def _is_obsolete(self, key: str, spec: jobs.JobSpec) -> bool:
        """Return whether the task of `spec` has another key under `state`, or does not apply."""
        try:
            return resolve_task(spec).get_key(self.state) != key
        except NotApplicableError:
            return True

    @cached_property
    def _queue(self) -> jobs.JobQueue:
        return jobs.read_queue()

    @property
    def _tab_subscriber(self) -> str:
        return f"{self.state.visitor}:{self.tab}"  # the client chooses `tab`, but not `visitor`

    def _resolve(self, task: Task[Any]) -> JobProgress:
        is_interactive = task.queue_class is QueueClass.INTERACTIVE
        try:
            if is_interactive and self.state.is_lightweight:
                return JobProgress("done", task.get_result(self.state), 1)
            key = task.get_key(self.state)
            progress = _get_cached_progress(key) or self._subscribe(task, key)
            if is_interactive and key in self._subscriptions:
                return self._wait_for_result(key) or progress
        except CacheUnavailableError as error:
            return JobProgress("queued", queue_position=1, message=str(error))
        return progress

    def _subscribe(self, task: Task[Any], key: str) -> JobProgress:
        """Subscribe to the job with cache key `key` if it may run now, and return its progress."""
        is_manual, switch = task.queue_class is QueueClass.MANUAL, self.switches.get(task.name)
        subscriber = self.state.visitor if is_manual else self._tab_subscriber
        if switch is False:
            self._cancellations[key] = [subscriber]
            return JobProgress("cancelled")
        if task.name in self.retry:
            jobs.clear_failure(key)
        if message := jobs.get_failure(key):
            return JobProgress("failed", message=message)
        if key not in self._queue or subscriber not in self._queue[key].subscribers:
            if is_manual and not switch:
                return JobProgress("offered", message=task.prompt)
            if self._is_outdated_by_drag(task) and task.queue_class is not QueueClass.INTERACTIVE:
                return JobProgress("waiting")
        if task.prerequisite:
            progress = self.get_progress(task.prerequisite)
            if progress.status in ("failed", "cancelled"):
                return progress
        job = self._subscriptions[key] = task.create_job(self.state, subscriber)
        return jobs.get_progress({**self._subscriptions, **self._queue}, key, job)

    def _is_outdated_by_drag(self, task: Task[Any]) -> bool:
        target = self.drag_target
        return target == "model" or (target == "parameter" and task.uses_parameter)

    def _wait_for_result(self, key: str) -> JobProgress | None:
        self.submit_jobs()
        deadline = self._start_time + _INTERACTIVE_TIMEOUT_SECONDS
        while not (progress := _get_cached_progress(key)) and time.monotonic() < deadline:
            time.sleep(_POLL_INTERVAL_SECONDS)
        return progress


@dataclass
class FrameContext(RenderContext):
    """The context of a frame of the sweep. It runs interactive tasks, and queues nothing."""

    known_results: Mapping[str, object]
    """Precomputed results, by task name."""

    def _resolve(self, task: Task[Any]) -> JobProgress:
        if task.name in self.known_results:
            return JobProgress("done", self.known_results[task.name], 1)
        if task.queue_class is not QueueClass.INTERACTIVE:
            return JobProgress("waiting")
        if task.uses_parameter:  # not cached, since a sweep has hundreds of values of ε
            return JobProgress("done", task.run(self.state, lambda *_: None), 1)
        return JobProgress("done", task.get_result(self.state), 1)


class BlockingContext(RenderContext):
    """A context that runs every task synchronously, for use within a job."""

    def _resolve(self, task: Task[Any]) -> JobProgress:
        return JobProgress("done", task.get_result(self.state), 1)


def _get_cached_progress(key: str) -> JobProgress | None:
    value = cache.get_value(key)
    if isinstance(value, ParcError):
        return JobProgress("failed", message=str(value), is_final=True)
    return None if value is None else JobProgress("done", value, 1)
