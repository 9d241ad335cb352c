"""Tasks: memoized functions that panels request, and that are queued as jobs if they are slow."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from parc_dash.dashboard.server import cache
from parc_dash.dashboard.server.jobs import Job, JobSpec, ProgressReporter, QueueClass
from parc_dash.dashboard.state import ModelSpec, State

TASKS: dict[str, Task[Any]] = {}


def ignore_progress(fraction: float, partial_result: object) -> None:
    """Discard a progress report."""


@dataclass(frozen=True)
class Task[Result](cache.Memoized[Result]):
    """A memoized function whose arguments are selected from the page's `State`.

    The function receives only those arguments, and they are its cache key, so it cannot depend on
    state that the key omits. To report progress, it takes a `ProgressReporter` named `report`.
    """

    label: str
    """The text beside its progress bar."""
    select_inputs: Callable[[State], Any]
    """Returns the function's first argument, or a tuple of its first arguments."""
    queue_class: QueueClass = QueueClass.LONG
    uses_parameter: bool = False
    """Whether ε is the next argument."""
    prerequisite: Task[Any] | None = None
    """A task that this one calls. Its job must end before this one's starts."""
    prompt: str = ""
    """Describes the Run button of a manual task."""
    args: tuple[str, ...] = ()
    """The last arguments, which are not part of the state."""
    is_locked: ClassVar[bool] = False  # the queue deduplicates jobs; nested calls take the lock

    @property
    def name(self) -> str:
        """The function's name, which identifies the task in jobs and in the browser."""
        return self.function.__name__

    def with_args(self, *args: str) -> Self:
        """Return a copy with these `args`."""
        return replace(self, args=args)

    def get_key(self, state: State) -> str:
        """Return the cache key of the result for `state`."""
        return self.make_key(*self._select_args(state), *self.args)

    def get_queue_class(self, state: State) -> QueueClass:
        """Return `queue_class`, except that a short task is long for a heavyweight model."""
        if self.queue_class is QueueClass.SHORT and not state.is_lightweight:
            return QueueClass.LONG
        return self.queue_class

    def create_job(self, state: State, subscriber: str) -> Job:
        """Return the job that computes the result for `state`."""
        spec = JobSpec(self.name, self.args, state.query, state.visitor)
        key = self.prerequisite.get_key(state) if self.prerequisite else ""
        return Job(spec, self.get_queue_class(state), {subscriber}, key, self.uses_parameter)

    def get_result(self, state: State) -> Result:
        """Return the result for `state`, computing it in this thread on a cache miss."""
        return self(*self._select_args(state), *self.args)

    def run(self, state: State, report: ProgressReporter, *args: str) -> Result:
        """Compute the result for `state` and `args`, bypassing its cache entry."""
        parameters = inspect.signature(self.function).parameters
        options = {"report": report} if "report" in parameters else {}
        return self.function(*self._select_args(state), *args, **options)

    def _select_args(self, state: State) -> tuple[object, ...]:
        inputs = self.select_inputs(state)
        args = inputs if isinstance(inputs, tuple) else (inputs,)
        return (*args, state.parameter) if self.uses_parameter else args


def register_task[Result](
    label: str,
    select_inputs: Callable[[State], Any],
    queue_class: QueueClass = QueueClass.LONG,
    **options: Any,
) -> Callable[[Callable[..., Result]], Task[Result]]:
    """Return a decorator that makes a function a `Task` with these fields, and lists it."""

    def register(function: Callable[..., Result]) -> Task[Result]:
        TASKS[function.__name__] = Task(function, label, select_inputs, queue_class, **options)
        return TASKS[function.__name__]

    return register


def collect_results[Item](
    results: Iterable[Item], count: int, report: ProgressReporter
) -> tuple[Item, ...]:
    """Gather `count` results, and report the partial tuple after each one."""
    collected: tuple[Item, ...] = ()
    for result in results:
        collected += (result,)
        report(len(collected) / count, collected)
    return collected


def resolve_task(spec: JobSpec) -> Task[Any]:
    """Return the task that `spec` names."""
    return TASKS[spec.task_name].with_args(*spec.args)


def select_model(state: State) -> ModelSpec:
    """Select the argument of a task that depends only on the trained model."""
    return state.model_spec
